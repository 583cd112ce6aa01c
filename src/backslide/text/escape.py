"""Escaping that keeps a user's or a model's text from acting as markup or as a command."""

import re

from backslide.text.format import one_line

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MARKUP = re.compile(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])|^[-+#]|\$(?!\d)")
# GitHub finds mentions, references, emoji and links after it has read the escapes, so these are split instead.
_LINKED = re.compile(r"@(?=\S)|#(?=\d)|\bGH-(?=\d)|:(?=//|[\w+-]+:)|\bwww(?=\.)", re.IGNORECASE)


def inert(text: str) -> str:
    """Make text safe for a terminal or a CI log, by breaking up escape codes, `::name::` and `##[name]`."""
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    return re.sub(r"(?<![\w:])::(?=[a-z-]+[ :])", ": :", re.sub(r"##(?=\w*\[)", "# #", text))


def markdown_text(text: str, most: int = 400) -> str:
    """Escape text as one line of Markdown that makes no mention, link or image."""
    text = _LINKED.sub("\\g<0>\u200b", inert(one_line(text, most)))
    text = re.sub(r"^(\d+)([.)])(?= |$)", "\\1\u200b\\2", _MARKUP.sub(r"\\\g<0>", text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def workflow_command(name: str, message: str, **properties: object) -> str:
    """A line that GitHub's runner takes as this command, and as no other."""

    def escaped(value: object, special: str) -> str:
        return re.sub(f"[%\r\n{special}]", lambda found: f"%{ord(found[0]):02X}", str(value))

    given = ",".join(f"{key}={escaped(value, ':,')}" for key, value in properties.items())
    return f"::{name} {given}::{escaped(inert(message), '')}"


def xml_text(text: str) -> str:
    """Replace what XML 1.0 cannot hold: control characters, surrogates, U+FFFE and U+FFFF."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", inert(text))
