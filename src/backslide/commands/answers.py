"""People's answers in the place of the task, so that they are graded as a run: a human baseline."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from backslide.calibration.labels import open_table, rows_of
from backslide.case import Case
from backslide.cases.problems import shown
from backslide.errors import InputError
from backslide.graders.reading import as_text, fold
from backslide.options import UNGATED, Options
from backslide.suite import Suite
from backslide.tasks.stage import load_dataset

VARIANT = "people"

_case_id: ContextVar[str] = ContextVar("backslide_answered_case")


def read_answers(suite: Suite, path: Path) -> dict[str, Any]:
    """By case id. A row names its case by `id`, or by its only `input`. An empty `answer` is no answer."""
    dataset, source = load_dataset(suite), open_table(path)
    cases = dataset.cases(range(len(dataset)))
    ids, by_input = {case.id for case in cases}, dict[str, list[str]]()
    for case in cases:
        if len(case.inputs) == 1:
            by_input.setdefault(fold(as_text(*case.inputs.values())), []).append(case.id)
    answers: dict[str, Any] = {}
    for place, row in rows_of(source):
        if not as_text(answer := row.get("answer", row.get("output"))).strip():
            continue
        named = as_text(row.get("case_id", row.get("id"))).strip()
        found = (
            ([named] if named in ids else []) if named else by_input.get(fold(as_text(row.get("input"))), [])
        )
        if len(found) != 1:
            source.problem(
                place, 'it fits no single case. Give its "id", as `backslide cases list` shows it.'
            )
        elif found[0] in answers:
            source.problem(
                place, f"the case {shown(found[0])} is answered twice. Use one file for each person."
            )
        else:
            answers[found[0]] = answer
    source.problems.raise_any()
    if not answers:
        raise InputError(f'{path} has no answers. It needs the columns "id" (or "input") and "answer".')
    return answers


def answered_by(suite: Suite, answers: dict[str, Any], options: Options) -> tuple[Suite, Options]:
    """A variant of the suite, so that the run is never taken for one of the current code."""

    @contextmanager
    def answering(case: Case) -> Iterator[None]:
        _case_id.set(case.id)
        yield

    variants = {VARIANT: lambda **inputs: answers[_case_id.get()]}
    frame = load_dataset(suite).frame
    everyone = (
        set((frame if options.selection.holdout else frame.filter(holdout=False))["case_id"])
        <= answers.keys()
    )
    selection = replace(options.selection, ids=() if everyone else tuple(answers))
    return (
        replace(suite, variants=variants, sandbox=answering, task_version=None),
        replace(options, variant=VARIANT, samples=1, selection=selection, gating=UNGATED),
    )
