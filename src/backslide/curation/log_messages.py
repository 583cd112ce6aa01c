"""What the user and the assistant said, from the shapes in which SDKs and tracers write messages."""

import base64
import hashlib
import mimetypes
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from backslide.curation.log_entries import nested, parsed

NOT_LOGGED = "__REDACTED__"  # OpenInference's word for it
_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "aimessagechunk": "assistant"}
_LANGCHAIN_TYPES = {"human", "ai", "system", "tool", "function", "aimessagechunk"}
# Where a traced function's arguments or result usually have the text.
_INSIDE = {
    "user": ("messages", "contents", "question", "query", "input", "user_input", "user_message", "message",
             "prompt", "prompts", "text", "kwargs", "args"),
    "assistant": ("choices", "generations", "candidates", "messages", "output", "answer", "response", "reply",
                  "result", "message", "content", "text"),
}  # fmt: skip
_MEDIA = re.compile(r"image|audio|video|document|file|blob|uri|inline_?data|media", re.IGNORECASE)
_INLINE = ("data", "base64", "bytes", "content", "file_data")
_LINKS = ("url", "uri", "image_url", "file_url", "file_uri", "fileuri", "file_id")
_DATA_URL = re.compile(r"data:([\w/.+-]*)(?:;[\w=.-]+)*;base64,")
_LANGFUSE_MEDIA = re.compile(r"@@@langfuseMedia:[^@]{1,300}@@@")


@dataclass(frozen=True, slots=True)
class Media:
    """An image or other file in a message. Where the log has only its address or id, `name` is that."""

    name: str
    content: bytes | None = None
    is_image: bool = False


@dataclass(frozen=True, slots=True)
class LoggedMessage:
    role: str
    text: str
    media: tuple[Media, ...] = ()


def messages_in(value: Any, role: str) -> list[LoggedMessage]:
    """The user's and assistant's messages in a field. Bare text is said by `role`. Tool traffic is dropped."""
    found = _messages(value, role)
    return [
        each for each in found if each.role in ("user", "assistant") and (each.text.strip() or each.media)
    ]


def _messages(value: Any, role: str) -> Iterator[LoggedMessage]:
    if isinstance(value, list):
        if (
            len(value) == 2
            and isinstance(value[0], str)
            and value[0] in ("user", "assistant", "system", *_ROLES)
        ):
            yield _message(*value)  # LangChain's pair of role and content
        elif value and all(map(_is_part, value)):
            yield _message(role, value)
        else:
            for item in value:
                yield from _messages(item, role)
    elif isinstance(value, str):
        yield _message(role, value)
    elif isinstance(value, dict):
        yield from _from_object(nested(value) if "message.role" in value else value, role)


def _from_object(value: dict[str, Any], role: str) -> Iterator[LoggedMessage]:
    kind = str(value.get("type")).lower()
    if kind == "constructor" and isinstance(value.get("kwargs"), dict) and isinstance(value.get("id"), list):
        named = "".join(map(str, value["id"][-1:])).lower().removesuffix("message")  # as in HumanMessage
        yield from _from_object({"type": named} | value["kwargs"], role)
    elif "role" in value or kind in _LANGCHAIN_TYPES:
        body = value["data"] if isinstance(value.get("data"), dict) else value
        content = body.get("content") or body.get("parts") or body.get("contents")
        speaker = str(value.get("role") or kind)
        yield _message(speaker, content or (NOT_LOGGED if speaker == "user" else ""))
    elif _is_part(value):
        yield _message(role, value)
    elif not re.search("tool|function|reasoning|_call", kind):
        keys = ("message", *_INSIDE[role]) if isinstance(value.get("message"), dict) else _INSIDE[role]
        inner = (list(_messages(value[key], role)) for key in (*keys, "content") if key in value)
        yield from next(filter(None, inner), ())


def _is_part(value: Any) -> bool:
    kind = str(value.get("type")) if isinstance(value, dict) and "role" not in value else ""
    return kind.endswith("text") or (bool(kind) and list(value) == ["text"]) or bool(_MEDIA.search(kind))


def _message(role: str, content: Any) -> LoggedMessage:
    # Some tracers write a list of parts as JSON text.
    if isinstance(listed := parsed(content), list) and listed and all(map(_is_part, listed)):
        content = listed
    parts = list(_parts(content))
    text = "\n".join(part for part in parts if isinstance(part, str) and part)
    media = tuple(part for part in parts if isinstance(part, Media))
    return LoggedMessage(_ROLES.get(role.lower(), role.lower()), text, media)


def _parts(content: Any) -> Iterator[str | Media]:
    if isinstance(content, str):
        yield _LANGFUSE_MEDIA.sub("", content)
        yield from map(Media, _LANGFUSE_MEDIA.findall(content))
    elif isinstance(content, list):
        for part in content:
            yield from _parts(part)
    elif isinstance(content, dict):
        part = nested(content) if "message_content.type" in content else content
        part = part["message_content"] if isinstance(part.get("message_content"), dict) else part
        kind = str(part.get("type") or " ".join(key for key, value in part.items() if value))
        if _MEDIA.search(kind):
            yield _media(part, kind)
        elif "text" in kind or (kind == "content" and "type" not in part):
            yield from () if part.get("thought") else _parts(part.get("text") or part.get("content"))


def _media(part: dict[str, Any], kind: str) -> Media:
    """Decode a part's file, wherever in the part its SDK puts it. An address is never fetched."""
    found = dict(_texts(part))
    source = next((found[key] for key in (*_INLINE, *_LINKS) if found.get(key)), f"unnamed {kind}")
    mime = found.get("mime_type") or found.get("media_type") or found.get("mimetype") or ""
    if header := _DATA_URL.match(source):
        mime, source = header[1], source[header.end() :]
    elif "://" in source[:20] or source.startswith("@@@") or not any(map(found.get, _INLINE)):
        return Media(source[:2000])
    try:
        content = base64.b64decode("".join(source.split()).replace("-", "+").replace("_", "/"), validate=True)
    except ValueError:  # Tracers cut long values short.
        return Media(f"damaged {kind} {hashlib.sha256(source.encode(errors='replace')).hexdigest()[:16]}")
    named = re.fullmatch("[a-z0-9]{2,5}", found.get("format") or mime.rpartition("/")[2])
    suffix = mimetypes.guess_extension(mime) or (f".{named[0]}" if named else ".bin")
    is_image = "image" in f"{kind} {mime} {found.get('modality')}"
    return Media(hashlib.sha256(content).hexdigest()[:16] + suffix, content, is_image)


def _texts(value: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _texts(item)
        elif isinstance(item, str):
            yield key.lower(), item
