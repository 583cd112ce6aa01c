"""Renames values inside a recorded reply, in any protocol. In a stream, a value may be split over events."""

import re
import struct
import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from backslide.text.json import from_json, to_json

#: A model's thinking is signed, and its provider rejects a later request in which that was changed.
_SIGNED_FIELDS = frozenset({"thinking", "reasoningContent", "signature"})
#: These say which of a reply's texts an event adds to.
_PLACE_FIELDS = ("index", "output_index", "content_index", "contentBlockIndex")

_Slot = tuple[Any, Any]  # an object or a list, and the key or position at which it has a string
_Events = tuple[list[Any], Callable[[], bytes]]  # the events, and what writes them out again


def renamed(content: bytes, names: Mapping[str, str]) -> bytes:
    """The body with each old value in `names` replaced by its new one."""
    events, write = _frames(content) if content[:1] == b"\0" else _json_events(content)
    pattern = _pattern_of(names)
    texts: dict[object, list[_Slot]] = defaultdict(list)
    for event in events:
        for place, slot in _strings(event, (), pattern, names):
            texts[place].append(slot)
    for slots in texts.values():
        _rename_across(slots, pattern, names)
    return write()


def _pattern_of(names: Mapping[str, str]) -> re.Pattern[str]:
    """Matches the old values, except as part of a longer word or number."""
    start, end = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))", "(?![A-Za-z0-9])"
    each = (
        start * old[0].isalnum() + re.escape(old) + end * old[-1].isalnum()
        for old in sorted(names, key=len, reverse=True)
    )
    return re.compile("|".join(each))


def _strings(
    value: Any, place: tuple[Any, ...], pattern: re.Pattern[str], names: Mapping[str, str]
) -> Iterator[tuple[object, _Slot]]:
    """Each string of an event, with a name for its place that its other pieces in a stream share.

    An object's keys are never split, so they are renamed on the way.
    """
    if isinstance(value, dict):
        items = [(pattern.sub(lambda match: names[match[0]], key), item) for key, item in value.items()]
        value.clear()
        value.update(items)
        # A tool call's `type` is only in its first piece, so that field counts only at the top of an event.
        place += tuple(
            str(value.get(name)) for name in (_PLACE_FIELDS if place else ("type", *_PLACE_FIELDS))
        )
    for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
        if key in _SIGNED_FIELDS:
            continue
        # In a stream, a list's items have their own `index`, whatever their position.
        step = None if isinstance(item, dict) and "index" in item and isinstance(key, int) else key
        if isinstance(item, str):
            yield (*place, step), (value, key)
        elif isinstance(item, dict | list):
            yield from _strings(item, (*place, step), pattern, names)


def _rename_across(slots: list[_Slot], pattern: re.Pattern[str], names: Mapping[str, str]) -> None:
    """Rename in the text that the pieces make together. A new value goes where the old one began."""
    pieces = [holder[key] for holder, key in slots]
    matches = list(pattern.finditer(text := "".join(pieces)))
    if not matches:
        return
    characters = list(text)
    for match in matches:
        characters[match.start() : match.end()] = [names[match[0]], *[""] * (len(match[0]) - 1)]
    for (holder, key), piece, end in zip(slots, pieces, accumulate(map(len, pieces)), strict=True):
        holder[key] = "".join(characters[end - len(piece) : end])


def _json_events(content: bytes) -> _Events:
    """One JSON value, server-sent events, or JSON lines."""
    try:
        whole = from_json(content)
        return whole if isinstance(whole, list) else [whole], lambda: to_json(whole)
    except ValueError:
        lines = content.splitlines(keepends=True)
    found = {n: match for n, line in enumerate(lines) if (match := re.match(rb"(data: ?)?(\{.*\})", line))}
    events = [from_json(match[2]) for match in found.values()]

    def write() -> bytes:
        for (n, match), event in zip(found.items(), events, strict=True):
            lines[n] = (match[1] or b"") + to_json(event) + lines[n][match.end() :]
        return b"".join(lines)

    return events, write


def _frames(content: bytes) -> _Events:
    """AWS's event stream. A frame is two lengths, a checksum, its headers, its JSON and another checksum."""
    frames, at = [], 0
    while at < len(content):
        size, header_size = struct.unpack_from(">II", content, at)
        headers, payload = content[at + 12 : (split := at + 12 + header_size)], content[split : at + size - 4]
        outer = from_json(payload or b"{}")
        frames.append((headers, outer, from_json(b64decode(outer["bytes"])) if "bytes" in outer else outer))
        at += size

    def write() -> bytes:
        written = []
        for headers, outer, event in frames:
            payload = to_json(event if event is outer else {"bytes": b64encode(to_json(event)).decode()})
            frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
            frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
            written.append(frame + struct.pack(">I", zlib.crc32(frame)))
        return b"".join(written)

    return [event for _, _, event in frames], write
