"""Graders for JSON and other structured outputs."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import orjson

from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grade, Grader, Sample
from backslide.graders.matching import difference
from backslide.graders.reading import MISSING, as_data, pick, plain, quoted, unfenced, ungradable
from backslide.graders.repairs import was_repaired
from backslide.jsontext import to_json

Check = Callable[[str], str | None]  # JSON text in; what is wrong with it, or None, out


def valid_json(*, fenced: bool = False) -> Grader:
    """The output is a structure, or text that parses as JSON. `fenced` allows a code block around it."""
    return Grader(_format_grader(syntax_problem, fenced), "valid_json", ("valid_json", fenced), quick=True)


def json_schema(schema: Mapping[str, Any] | type, *, fenced: bool = False) -> Grader:
    """The output fits a JSON Schema, or a pydantic model, dataclass or TypedDict."""
    check = functools.cache(lambda: schema_check(schema))
    by_format = _format_grader(lambda text: syntax_problem(text) or check()(text), fenced)

    def grade(case: Case, output: Any, sample: Sample | None = None) -> Grade:
        # An instance has been validated, and its dump may not load again (aliases, excluded fields).
        if type(output) is schema and hasattr(schema, "model_validate"):
            return _graded(None, sample, check())
        return by_format(case, output, sample)

    identity = ("json_schema", schema, fenced)
    return Grader(
        grade, "json_schema", identity, quick=isinstance(schema, Mapping), validate=lambda _: check()
    )


def json_fields(*fields: str, exact: bool = False) -> Grader:
    """The output has the values of the reference object: all of its fields, or those named.

    Texts are compared apart from case and spacing. With `exact`, a field beyond them fails too.
    """

    def reference(case: Case) -> dict[str, Any] | None:
        if (expected := as_data(case.expect.get("output"))) in (None, ""):
            expected = {key: value for key, value in plain(case.expect).items() if key in fields}
        if not isinstance(expected, dict):
            problem = f"json_fields() needs an object as the reference answer, not {quoted(expected)}"
            raise ungradable(case, problem, 'Write it like {"city": "Oslo"}.')
        if fields:
            expected = {field: value for field in fields if (value := pick(expected, field)) is not MISSING}
        return expected or None

    def grade(case: Case, output: Any) -> Grade | None:
        if (expected := reference(case)) is None:
            return None
        if not isinstance(found := as_data(output), dict):
            return Grade(score=0.0, reason=f"not a JSON object: {quoted(found)}")
        checked = [
            difference(item, pick(found, key), exact=exact, path=key) for key, item in expected.items()
        ]
        if exact and not fields:
            checked += [f"{key} is not expected" for key in found if key not in expected]
        problems = [problem for problem in checked if problem]
        return Grade(score=checked.count(None) / len(checked), reason="; ".join(problems[:10]) or None)

    return Grader(grade, "json_fields", ("json_fields", fields, exact), 1.0, quick=True, validate=reference)


def syntax_problem(text: str) -> str | None:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError as error:
        return f"not JSON: {error}"
    return None


def schema_check(schema: Mapping[str, Any] | type) -> Check:
    return _json_schema_check(schema) if isinstance(schema, Mapping) else _model_check(schema)


def _json_schema_check(schema: Mapping[str, Any]) -> Check:
    import jsonschema
    import referencing

    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InputError(f"The JSON Schema is not valid at {error.json_path}: {error.message}.") from None
    # With a registry of its own, a $ref is never fetched from the network.
    validator = kind(schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)

    def check(text: str) -> str | None:
        error = jsonschema.exceptions.best_match(validator.iter_errors(orjson.loads(text)))
        return error and f"{error.json_path}: {error.message[-300:]}"

    return check


def _model_check(model: type) -> Check:
    import pydantic

    try:
        adapter: Any = pydantic.TypeAdapter(model)
    except pydantic.PydanticUserError as error:
        raise InputError(f"json_schema() takes a dict or a model class, not {model!r}: {error}") from None

    def check(text: str) -> str | None:
        try:
            adapter.validate_json(text)
        except pydantic.ValidationError as error:
            return "; ".join(f"{'.'.join(map(str, e['loc'])) or '$'}: {e['msg']}" for e in error.errors()[:5])
        return None

    return check


def _format_grader(check: Check, fenced: bool) -> Callable[..., Grade]:
    def grade(case: Case, output: Any, sample: Sample | None = None) -> Grade:
        if output is None:
            return _graded("the output is None", sample, check)
        text = output if isinstance(output, str) else to_json(output).decode()
        problem = check(unfenced(text) if fenced else text)
        if problem and not fenced and unfenced(text) != text:
            problem = "the JSON is inside a code block; pass fenced=True to allow that"
        return _graded(problem, sample, check)

    return grade


def _graded(problem: str | None, sample: Sample | None, check: Check) -> Grade:
    if problem:
        return Grade(False, reason=problem, signals={"format_failure": True})
    tests: list[Check] = [
        syntax_problem,
        lambda text: syntax_problem(unfenced(text)),
        lambda text: check(unfenced(text)),
    ]
    repaired = sample is not None and any(was_repaired(sample.calls, test) for test in tests)
    reason = "valid, but only after the application asked the model again" if repaired else None
    return Grade(True, reason=reason, signals={"format_failure": repaired})
