"""A grader gets the same arguments whether it is listed bare or under `customize`."""

from functools import partial

import pytest

from backslide import Case, InputError, Suite, graders
from backslide.grade import Grader, Sample, StoredGrade, outcome_of
from backslide.graders.calling import Parameters

CASE, SAMPLE = Case(expect={"output": "right"}), Sample(index=7)


def bare(function, case=CASE):
    positional, keywords = Parameters.of(Grader(function, "g")).arguments(case, "said", lambda: SAMPLE)
    return function(*positional, **keywords)


def customized(function, case=CASE):
    return graders.customize(function)(case, "said", SAMPLE)


@pytest.mark.parametrize("call", [bare, customized])
@pytest.mark.parametrize(
    ("function", "got"),
    [
        (lambda case, output: (case, output), (CASE, "said")),
        (lambda c, o, sample: (c, o, sample), (CASE, "said", SAMPLE)),
        (lambda case, text=None: (case, text), (CASE, "said")),
        (lambda *args: args, (CASE, "said")),
        (lambda case, output, expected=None: (output, expected), ("said", "right")),
        (lambda c, o, *, expected: (o, expected), ("said", "right")),
        (lambda case, output, /, expected=None: (output, expected), ("said", "right")),
        (lambda output, **kw: (output, kw), ("said", {})),
        (lambda output, *rest: (output, rest), ("said", ())),
        (lambda expected, output, strict=True: (expected, output, strict), ("right", "said", True)),
        (lambda output, case: (output, case), ("said", CASE)),
        (lambda case, *, output: (case, output), (CASE, "said")),
        (partial(lambda case, output, expected: (output, expected), expected="own"), ("said", "own")),
    ],
)
def test_each_parameter_gets_what_it_names(call, function, got):
    assert call(function) == got


@pytest.mark.parametrize("call", [bare, customized])
def test_a_case_without_a_reference_leaves_the_default(call):
    assert call(lambda output, expected="default": expected, Case()) == "default"
    assert call(lambda output, expected: [expected], Case()) == [None]


@pytest.mark.parametrize("call", [bare, customized])
@pytest.mark.parametrize(
    "function",
    [lambda actual, expected: 1, lambda actual, expected=None: 1, lambda output, gold: 1, lambda text: 1],
)
def test_a_parameter_that_could_get_the_wrong_value_is_refused(call, function):
    with pytest.raises(InputError, match="by name"):
        call(function)


def test_an_optional_reference_fails_a_wrong_output(tmp_path):
    def same(case, output, expected=None):
        return expected is None or output == expected

    cases = [Case("a", inputs={"x": 1}, expect={"output": "right"})]
    report = Suite("s", cases, lambda x: "wrong", [same], samples=1).run(direct=True, store=tmp_path)
    assert report.views.column("select outcome from samples") == ["fail"]


@pytest.mark.parametrize(
    ("passed", "outcome"),
    [([], "ungraded"), ([True], "pass"), ([True, None], "grader_error"), ([None, False, True], "fail")],
)
def test_a_failed_check_outweighs_an_error(passed, outcome):
    assert outcome_of([StoredGrade("g", "g", one) for one in passed]) == outcome
