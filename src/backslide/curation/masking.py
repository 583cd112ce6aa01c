"""Take contact details, card, account and identity numbers, and keys out of logged text."""

import re
from collections import Counter
from typing import Any

from backslide.text.keys import KEY_SHAPES

# A private key's block is taken even where it follows other text with no space.
_KEY = re.compile(
    rf"(?:(?<![\w-])|(?=-----))(?:{'|'.join(shape.loose for shape in KEY_SHAPES if shape.loose)})", re.ASCII
)
_KEY_NAME = r"(?:(?:api|access|secret|private|licen[cs]e)[ _-]?key|secret|token)"
_PASSWORD = r"(?:pass(?:word|wd|code|phrase)|pwd|密码|パスワード)"
_SECRET_NAME = rf"(?:{_KEY_NAME}|{_PASSWORD})"
_SECRET_FIELD = re.compile(rf"(?:{_SECRET_NAME}|authorization)$", re.IGNORECASE)
_UNSPACED = r"\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uac00-\ud7af\uff00-\uffef"
# A secret runs to the next space, less the sentence's punctuation. Any symbol may be part of it.
_SECRET = rf"""[^\s{_UNSPACED}]{{3,}}(?<![.,;"')\]}}])"""
# No ordinary word has a digit or one of these symbols in it.
_NO_WORD = r"(?=[^\s\d@#$%^&*_+=]{0,80}[\d@#$%^&*_+=])(?=\S{6})"
# Each has one group, the words that show the rest to be a secret.
_NAMED_SECRET = re.compile(
    "|".join(
        rf"({before})(?!<[A-Z]+>){secret}"
        for before, secret in (
            (rf"""{_SECRET_NAME}["']?(?: ?[=:] ?| is:? )\"""", r'[^"\n]{1,200}(?=")'),
            (rf"""{_SECRET_NAME}["']?(?: ?[=:] ?| is:? )'""", r"[^'\n]{1,200}(?=')"),
            (rf"[?&][\w-]{{0,30}}(?:{_SECRET_NAME}|key)=", r"""[^\s&"']{4,}"""),
            (
                rf"""{_SECRET_NAME} ?= ?|(?:{_PASSWORD}|api[ _-]?key)["']?(?: ?[:\uff1a]\s{{0,3}}|是)""",
                _SECRET,
            ),
            (r"""authorization["']?[:=] ?["']?(?:basic|bearer|token|digest|api-?key) """, _SECRET),
            (
                rf"""(?:{_SECRET_NAME}|\bbearer|authorization)["']?(?::| is:?| was| to|(?=\s))\s{{0,3}}""",
                _NO_WORD + _SECRET,
            ),
            (r"://[^\s:/@]{0,80}:", r"[^\s/]{1,200}(?=@)"),
        )
    ),
    re.IGNORECASE,
)
# In a script without spaces, an address ends where that script starts again.
_LETTER = rf"[^\W{_UNSPACED}]"
_LOCAL = rf"(?:{_LETTER}|[.+-]|%2[Bb])"
_EMAIL = re.compile(
    rf"(?<!{_LETTER})(?<![.+-])(?<!%(?=2[Bb])){_LOCAL}++(?:'{_LOCAL}++)?(?:@|\uff20|%(?:25)?40)"
    rf"(?:{_LETTER}|-)++(?:\.(?:{_LETTER}|-)+)+"
)
_GAP = r"[ \u00a0\u202f.\u2010-\u2013-]"
_CARD_GAP = rf"(?:{_GAP}|[\s/_])"
_CARD = re.compile(
    rf"(?<!\d)(?:(?P<grouped>\d{{4}}(?:{_GAP}{{1,3}}\d{{4}}){{3}}|3\d{{3}}{_CARD_GAP}\d{{6}}{_CARD_GAP}\d{{4,5}}"
    rf"|[3-6]\d{{3}}(?:{_CARD_GAP}{{1,3}}\d{{4}}){{2}}{_CARD_GAP}{{1,3}}\d{{3,4}})"
    rf"|[2-6]\d{{12,18}}|[2-6]\d{{3}}(?:(?:{_CARD_GAP}|,){{1,3}}\d{{4}}){{3}})(?!\d)"
)
_PHONE = re.compile(
    r"(?<![0-9A-Za-z$€£#])(?<!\d\.)(?:(?<!\d,)|(?<=\d{4},)|(?<=\D\d\d,))(?<![0-9A-Z]-)(?:"
    rf"\+ ?\(?\d(?:{_GAP}?[()]?{_GAP}?\d){{7,14}}"
    rf"|(?:1{_GAP}?)?(?:\(\d{{3}}\){_GAP}?|\d{{3}}{_GAP})\d{{3}}{_GAP}?\d{{4}}"
    rf"|\(?(?!\d\d?[./-]\d\d?[./-]\d{{4}}(?!\d))0\d(?:\)?(?:{_GAP}|/| / )?\d){{7,12}}"
    rf"|(?!(?:19|20)\d\d\D)\d{{3,5}}{_GAP}\d{{4}}{_GAP}\d{{4}}|[6-9]\d{{4}} \d{{5}}|\d{{10,11}}"
    r")(?![0-9A-WYZa-wyz]|[.-]\d|,\d\d?(?![ -]?\d))"
    r"|(?P<said>(?i:phone|call(?: me)?|text me|my number|whatsapp|mobile|cell|tel|fax)\W{1,3}"
    r"(?:(?:number|is|at|on)\W{1,2}){0,2})"
    rf"(?!\d{{4}}-\d\d-\d\d|\d\d?[.-]\d\d?[.-]\d{{4}})\d(?:{_GAP}?\d){{6,11}}(?!{_GAP}?\d)"
)
_REFERENCE = re.compile(
    r"\b(?:order|invoice|ticket|tracking|booking|isbn|ref|reference|serial|sku|confirmation)[ :#]{1,3}"
    r"(?:(?:id|no\.?|number|code|is)[ :#]{1,3}){0,2}$",
    re.IGNORECASE,
)
_SURELY_A_PHONE = re.compile(r"[+(].*|(?:1\D)?\d{3}\D\d{3}\D\d{4}")
_SSN = re.compile(rf"(?<![\w-])\d{{3}}({_GAP})\d\d\1\d{{4}}(?![\w]|[.-]\d)", re.ASCII)
_IDENTITY = re.compile(
    r"(?P<said>(?i:\b(?:ssn|social security|national (?:insurance|id)|passport|tax ?id|driver['’]?s? licen[cs]e|"
    r"aadhaar|nhs|cpf|dni|steuer-?id|(?:bank )?account number|routing number)\b|身份证号?码?)"
    r"\W{0,3}(?i:(?:number|no|is)\W{1,3}|是){0,2})"
    r"(?!\d{4}-\d\d-\d\d\b)[A-Z]{0,3}[ -]?\d(?:[ .-]?\d){5,17}(?: ?[A-Z]\b)?"
)
_IBAN = re.compile(r"(?<![A-Za-z0-9])[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?(?![A-Za-z0-9])")


class Masker:
    """Replaces keys, e-mail addresses, and phone, card and identity numbers with marks such as <EMAIL>.

    `counts` has how many of each it replaced. Names and postal addresses are left to `NameMasker`.
    """

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self(key): self._field(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if not isinstance(value, str):
            return value
        text = _KEY.sub(lambda match: self._mark("key"), value)
        text = _NAMED_SECRET.sub(lambda match: match[match.lastindex or 0] + self._mark("key"), text)
        text = _EMAIL.sub(lambda match: self._mark("email"), text)
        text = _IBAN.sub(lambda match: self._mark("iban") if _is_iban(match[0]) else match[0], text)
        text = _SSN.sub(lambda match: match[0] if _is_reference(match) else self._mark("ssn"), text)
        text = _IDENTITY.sub(lambda match: match["said"] + self._mark("id"), text)
        return _PHONE.sub(self._phone, _CARD.sub(self._card, text))

    def _field(self, name: Any, value: Any) -> Any:
        secret = isinstance(value, str) and value and _SECRET_FIELD.search(str(name))
        return self._mark("key") if secret else self(value)

    def _mark(self, kind: str) -> str:
        self.counts[kind] += 1
        return f"<{kind.upper()}>"

    def _card(self, match: re.Match[str]) -> str:
        """Mask a number with a valid check digit. One written in a card's groups is masked even with a typo."""
        return (
            self._mark("card")
            if (match["grouped"] and not _is_reference(match)) or _passes_luhn(match[0])
            else match[0]
        )

    def _phone(self, match: re.Match[str]) -> str:
        if _is_reference(match) and not match["said"] and not _SURELY_A_PHONE.fullmatch(match[0]):
            return match[0]
        return (match["said"] or "") + self._mark("phone")


def _is_reference(match: re.Match[str]) -> bool:
    """Whether the words before a number say that it is an order's or the like."""
    return bool(_REFERENCE.search(match.string[max(0, match.start() - 40) : match.start()]))


def _is_iban(text: str) -> bool:
    """Check the two check digits (ISO 13616)."""
    code = text.replace(" ", "")
    return int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1


def _passes_luhn(number: str) -> bool:
    digits = re.sub(r"\D", "", number)
    return sum(sum(divmod(int(digit) * (1 + n % 2), 10)) for n, digit in enumerate(digits[::-1])) % 10 == 0
