"""Grading the tools that a model called."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from backslide.case import Case
from backslide.grade import Grade, Grader, Sample
from backslide.graders.matching import difference
from backslide.graders.reading import as_data, as_list, fold, listed, quoted, ungradable

_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")


class ToolCall(NamedTuple):
    name: str
    arguments: Any = None  # None in an expectation: any will do


def tool_calls(
    *, ordered: bool = False, exact: bool = False, forbidden: Iterable[str] = (), loose_text: bool = False
) -> Grader:
    """Each call in `expect.tools` was made, and none in `forbidden` or `expect.forbidden_tools`.

    An empty `expect.tools` list means no call at all. With `exact`, further calls and arguments fail too.
    Text arguments are compared apart from case and spacing; with `loose_text`, apart from punctuation too.
    """
    never = as_list(forbidden if isinstance(forbidden, str) else sorted(forbidden))
    spelling = (lambda text: re.sub(r"[\W_]", "", fold(text))) if loose_text else fold

    def mismatch(wanted: ToolCall, made: ToolCall) -> str | None:
        if wanted.name != made.name:
            return "another tool"
        if wanted.arguments is None:
            return None
        return difference(wanted.arguments, made.arguments or {}, exact=exact, spelling=spelling)

    def problem(wanted: list[ToolCall], made: list[ToolCall]) -> str | None:
        fits = [[i for i, call in enumerate(made) if not mismatch(item, call)] for item in wanted]
        for item, options in zip(wanted, fits, strict=True):
            if not options:
                if near := [call for call in made if call.name == item.name]:
                    return f"{item.name}: {mismatch(item, near[0])}"
                return f"{item.name} was not called; called {listed(call.name for call in made) or 'nothing'}"
        if (lacking := _unmatched(fits)) is not None:
            return f"{wanted[lacking].name} was called too few times"
        if ordered and not _in_order(fits):
            return f"called in the order {listed(call.name for call in made)}"
        if len(made) > len(wanted) and (exact or not wanted):
            return f"expected {len(wanted)} calls, but called {listed(call.name for call in made)}"
        return None

    def grade(case: Case, output: Any, sample: Sample | None = None) -> bool | Grade | None:
        wanted, banned = _expected(case), never + as_list(case.expect.get("forbidden_tools"), ",;\n")
        if wanted is None and not banned:
            return None
        made = calls_made(output, sample)
        if used := [call.name for call in made if call.name in banned]:
            return Grade(False, reason=f"called the forbidden {listed(dict.fromkeys(used))}")
        reason = None if wanted is None else problem(wanted, made)
        return Grade(False, reason=reason) if reason else True

    identity = ("tool_calls", ordered, exact, never, loose_text)
    return Grader(grade, "tool_calls", identity, quick=True, validate=_expected)


def calls_made(output: Any, sample: Sample | None) -> list[ToolCall]:
    """The tool calls in the task's model calls, or else those that the task returned."""
    seen = [item for call in (sample.calls if sample else ()) for item in as_list(call.tool_calls)]
    if not seen:
        data = as_data(output)
        if isinstance(data, dict):
            data = data.get("tool_calls") or data.get("content") or data
        seen = data if isinstance(data, list) else [data]
        seen = [
            item for item in seen if isinstance(item, dict) and item.keys() & {"function", *_ARGUMENT_KEYS}
        ]
    return [call for item in seen if (call := _tool_call(item))]


def _tool_call(item: Any) -> ToolCall | None:
    """One call, in the shape of OpenAI, Anthropic or LangChain."""
    if isinstance(item, dict) and isinstance(item.get("function"), dict):
        item = item["function"]
    if not isinstance(item, dict) or not isinstance(item.get("name"), str):
        return None
    return ToolCall(item["name"], next((as_data(item[key]) for key in _ARGUMENT_KEYS if key in item), None))


def _expected(case: Case) -> list[ToolCall] | None:
    if (value := case.expect.get("tools")) in (None, ""):
        return None
    wanted = []
    for item in as_list(as_data(value), ",;\n"):
        call = ToolCall(item) if isinstance(item, str) else _tool_call(item)
        if not call or re.search(r'[{\["]', call.name) or not isinstance(call.arguments, dict | None):
            fix = 'Write a list of names, or of objects like {"name": "search", "arguments": {"q": "oslo"}}.'
            raise ungradable(case, f"{quoted(item)} in expect.tools is not a tool call", fix)
        wanted.append(call)
    return wanted


def _unmatched(fits: list[list[int]]) -> int | None:
    """An expectation left without a call of its own in a maximum matching (Kuhn's augmenting paths)."""
    owner: dict[int, int] = {}

    def place(item: int, tried: set[int]) -> bool:
        for call in fits[item]:
            if call not in tried:
                tried.add(call)
                if call not in owner or place(owner[call], tried):
                    owner[call] = item
                    return True
        return False

    return next((item for item in range(len(fits)) if not place(item, set())), None)


def _in_order(fits: list[list[int]]) -> bool:
    position = -1
    for options in fits:
        if not (later := [call for call in options if call > position]):
            return False
        position = later[0]
    return True
