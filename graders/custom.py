"""Fitting any grader to a suite: its name, the field it reads, the cases it applies to, its threshold."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grade, Grader, Sample
from backslide.graders.calling import wrap
from backslide.graders.expectations import alternatives, near_miss, ungradable
from backslide.graders.reading import MISSING, as_data, as_text, pick

_NEED_A_REFERENCE = ("exact_match", "number", "choice", "json_fields", "similarity")


def customize(
    grader: Grader | Callable[..., Any],
    *,
    name: str | None = None,
    field: str | Callable[[Any], Any] | None = None,
    when: str | Collection[str] | Callable[[Case], Any] | None = None,
    threshold: float | None = None,
) -> Grader:
    """A copy of a built-in grader or of your own function, with the changes given.

    `field` is a dotted path into the output, or a function of it; an output without it fails. For a path,
    the reference answer is the same field of `expect.output`, else `expect.FIELD`, else `expect.output`.
    `when` is a category, several, or a function of the case. Named checks get `name` as their prefix.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"A threshold is a score from 0 to 1, not {threshold}.")
    if not isinstance(grader, Grader):
        grader = Grader(grader, getattr(grader, "__name__", type(grader).__name__))
    inner = grader
    prefix = name or (f"{inner.name}.{field}" if isinstance(field, str) else None)
    if when is not None and not callable(when):
        when = sorted([when] if isinstance(when, str) else when)
    categories = {category.casefold() for category in when} if isinstance(when, list) else None

    def narrowed(case: Case) -> Case | None:
        if categories is not None and case.category.casefold() not in categories:
            return None
        if callable(when) and not when(case):
            return None
        return (
            _with_reference(case, field, inner.name in _NEED_A_REFERENCE) if isinstance(field, str) else case
        )

    def validate(case: Case) -> None:
        if inner.validate and (seen := narrowed(case)):
            inner.validate(seen)

    def part(output: Any) -> Any:
        return field(output) if callable(field) else pick(output, field or "")

    def baseline_part(baseline_output: Callable[[], str | None], is_text: bool) -> str | None:
        if (stored := baseline_output()) is None:
            return None
        return None if (found := part(stored if is_text else as_data(stored))) is MISSING else as_text(found)

    def run(call: Callable[..., Any], case: Case, output: Any, sample: Sample) -> Any:
        if (seen := narrowed(case)) is None:
            return None
        if field is not None:
            whole = output if sample.whole_output is None else sample.whole_output
            baseline = partial(baseline_part, sample.baseline_output, isinstance(output, str))
            output, sample = (
                part(output),
                dataclasses.replace(sample, whole_output=whole, baseline_output=baseline),
            )
        if output is MISSING:
            return Grade(False, reason=f"the output has no field {field}", signals={"format_failure": True})
        return call(seen, output, sample)

    def named(result: Any) -> Any:
        if prefix and isinstance(result, Mapping):
            return {f"{prefix}.{key}": value for key, value in result.items()}
        return result

    function = wrap(inner, run, named)
    if isinstance(field, str) and function.__doc__:
        function.__doc__ += f'\nLook only at the field "{field}" of the output.'
    return dataclasses.replace(
        inner,
        function=function,
        name=prefix or inner.name,
        identity=(inner.function if inner.identity is None else inner.identity, field, when),
        threshold=inner.threshold if threshold is None else threshold,
        quick=inner.quick and not callable(field) and not callable(when),
        validate=validate,
        needs=() if isinstance(field, str) else inner.needs,
    )


def _with_reference(case: Case, field: str, needed: bool) -> Case:
    wholes = [as_data(answer) for answer in alternatives(case.expect.get("output"))]
    parts = [part for whole in wholes if (part := pick(whole, field)) is not MISSING]
    if not parts and field != "output" and (own := pick(case.expect, field)) is not MISSING:
        parts = [own]
    keys = [*case.expect, *(key for whole in wholes if isinstance(whole, dict) for key in whole)]
    if needed and not parts and field not in keys and (slip := near_miss(field, keys)):
        problem = f'the grader reads the field "{field}", but the case has "{slip}"'
        raise ungradable(case, problem, "Spell them alike.")
    if not parts and not any(isinstance(whole, dict) for whole in wholes):
        return case
    reference = {"$one_of": parts} if len(parts) > 1 else next(iter(parts), None)
    return dataclasses.replace(case, expect={**case.expect, "output": reference})
