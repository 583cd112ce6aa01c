"""Fitting any grader to a suite: its name, the field it reads, the cases it applies to, its threshold."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grade, Grader, Sample
from backslide.graders.expectations import alternatives, near_miss, ungradable
from backslide.graders.reading import MISSING, as_data, pick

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

    call = with_sample(inner.function)

    def start(case: Case, output: Any, sample: Sample | None) -> Any:
        if (seen := narrowed(case)) is None:
            return None
        if field is not None:
            output = field(output) if callable(field) else pick(output, field)
        if output is MISSING:
            return Grade(False, reason=f"the output has no field {field}", signals={"format_failure": True})
        return call(seen, output, sample)

    def named(result: Any) -> Any:
        if prefix and isinstance(result, Mapping):
            return {f"{prefix}.{key}": value for key, value in result.items()}
        return result

    return dataclasses.replace(
        inner,
        function=wrapped(inner.function, start, named),
        name=prefix or inner.name,
        identity=(inner.function if inner.identity is None else inner.identity, field, when),
        threshold=inner.threshold if threshold is None else threshold,
        quick=inner.quick and not callable(field) and not callable(when),
        validate=validate,
    )


def with_sample(function: Callable[..., Any]) -> Callable[[Case, Any, Sample | None], Any]:
    """One way to call a grading function, whichever of case, output, expected and sample it asks for."""
    names = inspect.signature(function).parameters
    required = {name for name, parameter in names.items() if parameter.default is parameter.empty}
    by_name = "output" in names and required <= {"case", "output", "expected", "sample"}

    def call(case: Case, output: Any, sample: Sample | None) -> Any:
        known: dict[str, Any] = {"sample": sample or Sample()}
        if by_name:
            known |= {"case": case, "output": output, "expected": case.expect.get("output")}
        keywords = {name: value for name, value in known.items() if name in names}
        return function(**keywords) if by_name else function(case, output, **keywords)

    return call


def wrapped(
    inner: Callable[..., Any],
    start: Callable[[Case, Any, Sample | None], Any],
    finish: Callable[[Any], Any] = lambda result: result,
) -> Callable[..., Any]:
    """A grading function that is async if `inner` is, where `start` calls `inner` or decides without it."""

    def grade(case: Case, output: Any, sample: Sample | None = None) -> Any:
        return finish(start(case, output, sample))

    async def grade_async(case: Case, output: Any, sample: Sample | None = None) -> Any:
        result = start(case, output, sample)
        return finish(await result if inspect.isawaitable(result) else result)

    is_async = any(map(inspect.iscoroutinefunction, (inner, inspect.unwrap(inner), type(inner).__call__)))
    function = grade_async if is_async else grade
    function.__doc__ = inner.__doc__
    return function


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
