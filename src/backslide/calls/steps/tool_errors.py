"""Telling from a tool's result that the tool failed."""

import ast
import re
from typing import Any

import orjson

# How tools and agent frameworks begin the text of a failure. "Errors: none" and "Error rate: 2%" are not one.
_FAILURE = re.compile(
    r"""\s*(?:
        [\[<(]?(?:(?-i:[\w.]+(?:Error|Exception))|error|exception|failed|failure)
        (?:\s*[:!(\])>\n-]|\.?\s*\Z|\.\s)
      | (?:tool\s|mcp\s|an?\s(?:unexpected\s)?)?error\s
        (?:occurred|\w+ing\b(?!\s(?:is|are)\b)|while|when|during|in\s|from\s|code|-?\d)
      | failed\sto\s
      | tool\s(?:execution|call)\s(?:failed|error)
      | traceback\s\(most\srecent\scall\slast\)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_ASKS_AGAIN = "Fix the errors and try again."  # how Pydantic AI ends the text of a failure
_LONGEST_REPR = 10_000


def reports_error(result: str) -> bool:
    """Whether a result begins like an error message, or is an object that has an error or a failed status."""
    if not result.lstrip().startswith(("{", '"')):
        return bool(_FAILURE.match(result[:200])) or result.rstrip().endswith(_ASKS_AGAIN)
    value = _as_data(result.strip())
    if isinstance(value, str):
        return bool(_FAILURE.match(value[:200]))
    if not isinstance(value, dict):
        return False
    return (
        any(value.get(name) for name in ("error", "errors", "isError", "is_error", "exception"))
        or any(value.get(name) is False for name in ("ok", "success"))
        or str(value.get("status")).lower() == "error"
    )


def _as_data(text: str) -> Any:
    """JSON, or the `str` of a Python value, which is what some frameworks send. None if it is neither."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            return ast.literal_eval(text) if len(text) <= _LONGEST_REPR else None
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return None
