"""Calling a grader as a run would, to see whether an output passes."""

import dataclasses

from backslide import Case, Grade


def passes(grader, output, /, sample=None, **expect):
    result = grader(Case(id="c", expect=expect), output, **({"sample": sample} if sample else {}))
    if not isinstance(result, Grade):
        return result
    passed = result.score >= grader.threshold if result.passed is None else result.passed
    assert passed or result.reason, "a failure says why"
    return passed


def against(grader, expected, output):
    case = Case(expect={"output": expected})
    return passes(dataclasses.replace(grader, function=lambda _, given: grader(case, given)), output)
