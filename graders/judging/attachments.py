"""Showing a judge the files that the task was given: text as text, and images and PDFs as themselves.

`with_files` turns each file into text or a data URL. `take_files` then lifts the URLs out of a finished text.
"""

import base64
import dataclasses
import re
from pathlib import Path, PurePath
from typing import Any

from backslide.graders.reading import decoded

MOST_BYTES = 20_000_000  # Providers take no more than about this in one file.
_KINDS = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"%PDF-": "application/pdf",
}
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]{64,}={0,2}\s*")
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w=-]+)*;base64,([A-Za-z0-9+/]*={0,2})")
UNSENDABLE = "data:application/octet-stream;base64,"


class UnseenAttachment(Exception):
    """The judge cannot be shown a file, so any verdict would be a guess."""


def with_files(value: Any, paths: bool = True) -> Any:
    """The value with each path, bytes or image in it replaced by the file's text, or by a data URL."""
    if hasattr(value, "model_dump") and not isinstance(value, type):
        value = value.model_dump()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        if value.keys() in ({"file"}, {"folder"}) and re.fullmatch("[0-9a-f]{16,64}", str(*value.values())):
            return UNSENDABLE  # A stored case has only the hash of its attachment.
        return {key: with_files(item, paths) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_files(item, paths) for item in value]
    if isinstance(value, PurePath) and paths:
        return _from_path(Path(value))
    if isinstance(value, bytes | bytearray):
        return _from_bytes(bytes(value))
    if isinstance(value, str) and _BASE64.fullmatch(value):
        digits = "".join(value.split())
        kind = _kind(base64.b64decode(digits[:16].ljust(16, "A")))
        return f"data:{kind};base64,{digits}" if kind else value
    return _from_bytes(value._repr_png_()) if hasattr(value, "_repr_png_") else value


def holds_file(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(holds_file, value.values() if isinstance(value, dict) else value))
    return isinstance(value, PurePath | bytes)


def take_files(text: str, files: list[str]) -> str:
    """The text with each data URL replaced by its content if that is text, or else moved to `files`."""

    def take(url: re.Match[str]) -> str:
        if not url[2] and url[0] != UNSENDABLE:
            return url[0]  # Text that only talks about data URLs.
        if url[1].startswith("text/"):
            return decoded(base64.b64decode(url[2] + "=="))
        if url[0] not in files:
            files.append(url[0])
        return f"[attachment {files.index(url[0]) + 1}]"

    return _DATA_URL.sub(take, text) if "data:" in text else text


def as_parts(files: list[str], model: str, takes: set[str]) -> list[dict[str, Any]]:
    """The files as parts of a chat message. `takes` holds "image" and "pdf", where the model reads those."""
    parts: list[dict[str, Any]] = []
    for number, url in enumerate(files, 1):
        kind = url[5 : url.index(";")]
        if kind not in _KINDS.values():
            raise UnseenAttachment(
                f"An attachment is not text, a PDF or a PNG, JPEG, GIF or WebP image of up to {MOST_BYTES:,} bytes, "
                "or its file is gone, so no judge can see it. Keep this judge from the case with customize(when=...)."
            )
        needed = "pdf" if kind == "application/pdf" else "image"
        if needed not in takes:
            raise UnseenAttachment(
                f"The judge must see an attachment ({kind}), and {model} is not known to take those. Use a model "
                f'that does or, if this one does, say so with takes=["{needed}"].'
            )
        file = {"filename": f"attachment-{number}.pdf", "file_data": url}
        parts.append({"type": "text", "text": f"[attachment {number}]"})
        parts.append(
            {"type": "file", "file": file}
            if needed == "pdf"
            else {"type": "image_url", "image_url": {"url": url}}
        )
    return parts


def _from_path(path: Path) -> Any:
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        if sum(file.stat().st_size for file in files) <= MOST_BYTES:
            return {file.relative_to(path).as_posix(): _from_path(file) for file in files}
    elif not path.exists():
        return str(path)  # It is a name, such as where the task is to write.
    elif path.stat().st_size <= MOST_BYTES:
        return _from_bytes(path.read_bytes())
    return UNSENDABLE


def _from_bytes(content: bytes) -> str:
    if len(content) > MOST_BYTES:
        return UNSENDABLE
    if kind := _kind(content):
        return f"data:{kind};base64,{base64.b64encode(content).decode()}"
    try:
        return decoded(content)
    except ValueError:
        return UNSENDABLE


def _kind(content: bytes) -> str | None:
    return next((kind for start, kind in _KINDS.items() if re.match(start, content, re.DOTALL)), None)
