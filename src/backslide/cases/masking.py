"""Take contact details, card numbers and keys out of logged text."""

import re
from collections import Counter
from typing import Any

_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]{0,20}PRIVATE KEY-----|\Z)"
    r"|(?<![\w-])(?:(?:sk|pk|rk)[-_](?:live_|test_|proj-|ant-|(?=[\w-]{0,60}[\dA-Z]))[\w-]{16,}"
    r"|(?:gh[pousr]|github_pat|hf|gsk|npm|whsec)_\w{20,}|(?:xox[abeprs]|glpat|xai)-[\w-]{10,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)",
    re.ASCII,
)
_SECRET_NAME = r"(?:api[ _-]?key|access[ _-]?key|secret(?:[ _-]?key)?|token|password|passwd|passcode)"
# What follows such a name is a secret if it is assigned to it, or has a digit, as no ordinary word does.
_NAMED_SECRET = re.compile(
    rf"""({_SECRET_NAME}["']?(?: ?= ?["']?|: ?["'])"""
    rf"""|(?:{_SECRET_NAME}(?:: ?| is:? )|\bbearer )(?=\S{{0,80}}\d))"""
    r"""(?!<[A-Z]+>)[^\s"'&,;]{6,}|(://[^\s:/@]{1,80}:)[^\s/@]{1,200}(?=@)""",
    re.IGNORECASE,
)
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]++(?:'[\w.+-]++)?@[\w-]++(?:\.[\w-]+)+")
_GAP = r"[ \u00a0\u202f.\u2010-\u2013-]"
_CARD = re.compile(
    rf"(?<!\d)(?:(?P<grouped>\d{{4}}(?:{_GAP}{{1,3}}\d{{4}}){{3}}|3\d{{3}}{_GAP}\d{{6}}{_GAP}\d{{4,5}})"
    r"|[2-6]\d{12,18})(?!\d)"
)
_PHONE = re.compile(
    r"(?<![0-9A-Za-z$€£#])(?<!\d[.,])(?<![0-9A-Z]-)(?:"
    rf"\+ ?\(?\d(?:{_GAP}?[()]?{_GAP}?\d){{7,14}}"
    rf"|(?:1{_GAP}?)?(?:\(\d{{3}}\){_GAP}?|\d{{3}}{_GAP})\d{{3}}{_GAP}?\d{{4}}"
    rf"|\(?(?!\d\d?[./-]\d\d?[./-]\d{{4}}(?!\d))0\d(?:\)?(?:{_GAP}|/| / )?\d){{7,12}}"
    rf"|\d{{3,5}}{_GAP}\d{{4}}{_GAP}\d{{4}}|[6-9]\d{{4}} \d{{5}}|\d{{10,11}}"
    r")(?![0-9A-Za-z]|[.,-]\d)"
    rf"|(?P<said>(?i:phone|call(?: me)?|mobile|cell|tel)\W{{1,3}}(?:(?:number|is|at|on)\W{{1,2}}){{0,2}})"
    rf"\d{{3,4}}{_GAP}?\d{{4}}(?!{_GAP}?\d)"
)
_REFERENCE = re.compile(
    r"\b(?:order|invoice|ticket|tracking|booking|isbn)\W+(?:(?:id|no|number|is)\W+){0,2}$", re.I
)


class Masker:
    """Patterns find these four kinds. Names and postal addresses are not found."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if not isinstance(value, str):
            return value
        text = _KEY.sub(lambda match: self._mark("key"), value)
        text = _NAMED_SECRET.sub(lambda match: (match[1] or match[2]) + self._mark("key"), text)
        if "@" in text:
            text = _EMAIL.sub(lambda match: self._mark("email"), text)
        return _PHONE.sub(self._phone, _CARD.sub(self._card, text))

    def _mark(self, kind: str) -> str:
        self.counts[kind] += 1
        return f"<{kind.upper()}>"

    def _card(self, match: re.Match[str]) -> str:
        """Digits in a card's groups are masked even with a typo in them."""
        return self._mark("card") if match["grouped"] or _passes_luhn(match[0]) else match[0]

    def _phone(self, match: re.Match[str]) -> str:
        before = match.string[max(0, match.start() - 30) : match.start()]
        if match[0].isdigit() and _REFERENCE.search(before):
            return match[0]
        return (match["said"] or "") + self._mark("phone")


def _passes_luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + n % 2), 10)) for n, digit in enumerate(digits[::-1])) % 10 == 0
