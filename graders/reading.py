"""Reading outputs and expectations, in whatever shape a task or a case file gives them."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from backslide.text.json import to_json, to_text

MISSING: Any = object()

_TRUTH = {"true": True, "yes": True, "y": True, "1": True, "pass": True}
_TRUTH |= {"false": False, "no": False, "n": False, "0": False, "fail": False}
_TYPOGRAPHY = str.maketrans("‘’“”", "''\"\"", "\u200b\u2060\ufeff\u00ad")
_MAX_BROKEN_STARTS = 1000


def plain(value: Any) -> Any:
    """Models, dataclasses, enums and tuples as JSON's own types."""
    return value if type(value) in (str, int, float, bool) else orjson.loads(to_json(value))


def as_text(value: Any) -> str:
    """None is the empty text, so that a task which returns nothing matches nothing."""
    if type(value) is str:
        return value
    return "" if value is None else to_text(plain(value))


def as_words(value: Any) -> str:
    """The text to search in: a structure's values, without its keys or JSON's escapes."""
    value = plain(value)
    if isinstance(value, dict | list):
        return "\n".join(map(as_words, value.values() if isinstance(value, dict) else value))
    return as_text(value)


def fold(text: str, case_sensitive: bool = False) -> str:
    """One spelling for text that reads the same: accents, quote marks, invisible characters, case."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    return " ".join((text if case_sensitive else text.casefold()).split())


def unstyled(text: str) -> str:
    """Folded, and without Markdown's emphasis. An asterisk between digits multiplies, and stays."""
    return fold(re.sub(r"(?<!\d)\*|\*(?!\d)|`|(?<![^\W_])_|_(?![^\W_])", "", text))


def without_thinking(text: str) -> str:
    """A reply without the reasoning that some models put before it."""
    return re.sub(r"\A\s*<think>.*?</think>", "", text, flags=re.DOTALL)


def unfenced(text: str) -> str:
    """The content of the text's only code block, or else the text."""
    parts = text.split("```")
    if len(parts) == 3 and not text.lstrip().startswith(("{", "[", '"')):
        return re.sub(r"\A[A-Za-z]*", "", parts[1])
    return text


def as_data(value: Any) -> Any:
    """A structured value. Text that holds a JSON object or array is parsed; other text stays text."""
    value = plain(value)
    if isinstance(value, str) and (text := unfenced(value).strip()).startswith(("{", "[")):
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            pass
    return value


def embedded_json(text: str, opening: str, decoder: json.JSONDecoder) -> Iterator[tuple[Any, int, int]]:
    """The outermost JSON values in prose that begin with the pattern `opening`, with their spans."""
    pattern, position, broken = re.compile(opening), 0, 0
    while broken < _MAX_BROKEN_STARTS and (start := pattern.search(text, position)):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (json.JSONDecodeError, RecursionError) as error:
            position, broken = max(getattr(error, "pos", 0), start.start() + 1), broken + 1
        else:
            yield value, start.start(), position


def pick(value: Any, path: str) -> Any:
    """The part at a dotted path such as `items.0.name`, or MISSING."""
    for step in [path] if isinstance(value, Mapping) and path in value else path.split("."):
        if isinstance(value, str):
            value = as_data(value)
        if isinstance(value, Mapping):
            value = value.get(step, MISSING)
        elif isinstance(value, list | tuple) and re.fullmatch(r"-?\d+", step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else MISSING
        elif value is None or isinstance(value, str | int | float) or type(value) in (list, tuple):
            value = MISSING
        else:
            value = getattr(value, step, MISSING)
        if value is MISSING:
            break
    return value


def as_list(value: Any, separators: str = "") -> list[Any]:
    """A list, also from a spreadsheet's cell: a JSON array, or text split only at `separators`."""
    if value is None:
        return []
    data = as_data(value)
    if isinstance(data, list):
        return data
    if isinstance(data, str) and separators:
        return [part.strip() for part in re.split(f"[{separators}]", data) if part.strip()]
    return [] if isinstance(data, str) and not data.strip() else [plain(value)]


def as_truth(value: Any) -> bool | None:
    """True or False as people and models write them, and None for anything else."""
    return _TRUTH.get(fold(as_text(value)))


def quoted(value: Any, limit: int = 120) -> str:
    """A value for a reason, shortened."""
    text = to_text(value)
    text = text if len(text) <= limit else f"{text[:limit]}..."
    return f'"{text}"' if isinstance(value, str) else text


def listed(values: Any) -> str:
    return ", ".join(quoted(value, 60) for value in values)
