"""The checks that a case names, in other tools' notations, as grader names and inline specs."""

import csv
import re
from datetime import timedelta
from typing import Any

from backslide.cases.problems import shown
from backslide.cases.readers.json import parse_json

Check = str | dict[str, Any]

# The assertion types that promptfoo recognises at the start of a cell. Any other text means `equals`.
_TYPES = frozenset(
    """answer-relevance bleu classifier contains contains-all contains-any contains-html contains-json
    contains-sql contains-xml context-faithfulness context-recall context-relevance conversation-relevance
    cost equals factuality finish-reason g-eval gleu guardrails icontains icontains-all icontains-any is-html
    is-json is-refusal is-sql is-valid-function-call is-valid-openai-function-call
    is-valid-openai-tools-call is-xml javascript latency levenshtein llm-rubric max-score meteor
    model-graded-closedqa model-graded-factuality moderation perplexity perplexity-score pi python regex
    rouge-n ruby search-rubric select-best similar starts-with tool-call-f1 trace-error-spans
    trace-span-count trace-span-duration webhook word-count""".split()  # noqa: SIM905
)
_ALIASES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_CELL = re.compile(r"(not-)?([a-z0-9-]+)(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
# pydantic-evals evaluators: the type here, and the argument that the short form sets.
_EVALUATORS = {
    "Equals": ("equals", "value"),
    "Contains": ("contains", "value"),
    "LLMJudge": ("llm-rubric", "rubric"),
    "IsInstance": ("is-instance", "type_name"),
    "MaxDuration": ("latency", "seconds"),
    "EqualsExpected": ("equals-expected", ""),
}


def parse_checks(value: Any) -> list[Check]:
    """Read a case's checks: a list, one check, or a cell of JSON or of comma-separated grader names."""
    if isinstance(value, str):
        text = value.strip()
        value = parse_json(text) if text.startswith(("[", "{")) else re.findall(r"[^,;\s][^,;]*", text)
    checks = list(value) if isinstance(value, list | tuple) else [value]
    for check in checks:
        if not isinstance(check, str) and not (
            isinstance(check, dict) and isinstance(check.get("type"), str)
        ):
            raise ValueError(f'{shown(check)} is not a check. Give the name of a grader, or a "type".')
    return [check.strip() if isinstance(check, str) else check for check in checks]


def parse_expected_cell(cell: Any) -> list[Check]:
    """promptfoo's `__expected`: `type: value`, `type(threshold): value`, or the text to be equalled."""
    text = str(cell).strip()
    if text.startswith("file://") and re.search(r"\.(py|[cm]?[jt]s)(:\w+)?$", text):
        return [{"type": "python" if ".py" in text else "javascript", "value": text}]
    match = _CELL.fullmatch(text)
    if not match or not (match[2] in _TYPES or (match[2] in _ALIASES and match[4] is not None)):
        return [{"type": "equals", "value": text}]
    negation, kind, threshold, value = match.groups()
    spec: dict[str, Any] = {"type": (negation or "") + _ALIASES.get(kind, kind)}
    if value := (value or "").strip():
        spec["value"] = value
        if kind.endswith(("-all", "-any")):
            spec["value"] = [item.strip() for item in next(csv.reader([value], skipinitialspace=True))]
    if threshold:
        spec["threshold"] = float(threshold)
    return [spec]


def parse_evaluators(value: Any) -> list[Check]:
    """pydantic-evals' `Name`, `Name: argument` or `Name: {arguments}`. A custom one keeps its name."""
    return [_evaluator(item) for item in (value if isinstance(value, list) else [value])]


def _evaluator(item: Any) -> Check:
    if isinstance(item, str):
        item = {item: {}}
    if not isinstance(item, dict) or len(item) != 1:
        raise ValueError(f"{shown(item)} is not an evaluator. Write `Name` or `Name: arguments`.")
    [(name, given)] = item.items()
    if name not in _EVALUATORS:
        return {"type": name} if given == {} else {"type": name, "value": given}
    kind, first = _EVALUATORS[name]
    arguments = dict(given) if isinstance(given, dict) else {first: given}
    if name == "Contains" and not arguments.pop("case_sensitive", True):
        kind = "icontains"
    if name == "MaxDuration" and first in arguments:
        return {"type": kind, "threshold": _seconds(arguments.pop(first)) * 1000, **arguments}
    return {"type": kind, **{"value" if key == first else key: item for key, item in arguments.items()}}


def _seconds(duration: Any) -> float:
    """pydantic-evals writes a number as it is, and a timedelta in ISO 8601, as in PT2S."""
    if isinstance(duration, int | float):
        return duration
    from pydantic import TypeAdapter

    try:
        return TypeAdapter(timedelta).validate_python(duration).total_seconds()
    except ValueError:
        raise ValueError(f"{shown(duration)} is not a duration. Write seconds, as in 2, or PT2S.") from None


def parse_tags(cell: Any) -> list[str]:
    """promptfoo's `__metadata:NAME[]`: commas separate, and `\\,` is a comma."""
    return [tag.strip().replace("\\,", ",") for tag in re.split(r"(?<!\\),", str(cell))]
