"""From production logs to a file of draft cases."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

from backslide.case import Case
from backslide.cases.load import Dataset, load_cases
from backslide.cases.problems import Problems
from backslide.curation.append import append_cases
from backslide.curation.drafts import draft_cases
from backslide.curation.logs import read_log
from backslide.curation.words import wording
from backslide.errors import InputError
from backslide.options import check_count

FAILURE_MODES = (
    "wrong_answer", "made_up_fact", "incomplete", "ignored_instruction", "wrong_refusal", "unsafe",
    "bad_format", "bad_tone", "none",
)  # fmt: skip
_TAGGING = "Name the main way in which the answer fails the user's request, or none if it does not fail."
_TAGGERS = 4


@dataclass(frozen=True, slots=True)
class Imported:
    file: str
    read: int
    duplicates: int
    added: int
    complaints: int
    masked: dict[str, int]
    tagged: int
    #: Records that could not be read, and drafts that could not be tagged.
    notes: list[str]


def import_cases(
    logs: Sequence[Path],
    to: Path,
    *,
    existing: Dataset | None = None,
    limit: int = 100,
    by: str | None = None,
    text_field: str | None = None,
    last_turn: bool = False,
    trust_answers: bool = False,
    tag_model: str | None = None,
) -> Imported:
    """Draft cases from logs into `to`. Those already there or in `existing` are skipped, as are bad lines."""
    check_count("--limit", limit, 100_000)
    for log in logs:
        if not log.is_file() or (to.exists() and log.samefile(to)):
            raise InputError(f"{log} is not a log file. Name the logs to read, and another file with --to.")
    there = (
        load_cases(to.absolute(), base=to.parent, whole_suite=False)
        if to.exists() and to.stat().st_size
        else None
    )
    known: set[str] = set()
    for dataset in filter(None, (existing, there)):
        for inputs in map(orjson.loads, dataset.frame["inputs"]):
            known.update(map(wording, (inputs, *inputs.values())))
    problems = Problems(most=None)
    drafts = draft_cases(
        chain.from_iterable(read_log(log, problems, text_field) for log in logs),
        limit=limit,
        by=by,
        known=known,
        last_turn=last_turn,
        trust_answers=trust_answers,
    )
    if not drafts.read:
        problems.raise_any()
        raise InputError("The logs hold no request. For spans, turn on the capture of message content.")
    notes = [f"Skipped {line}" for line in problems.lines()[:5]]
    if drafts.cases and tag_model:
        append_cases(to, drafts.cases, dry_run=True)
        notes += suggest_tags(drafts.cases, tag_model)
    if drafts.cases:
        append_cases(to, drafts.cases)
    return Imported(
        file=str(to),
        read=drafts.read,
        duplicates=drafts.duplicates,
        added=len(drafts.cases),
        complaints=sum("complaint" in case.metadata for case in drafts.cases),
        masked=drafts.masked,
        tagged=sum("failure_mode" in case.metadata for case in drafts.cases),
        notes=notes,
    )


def suggest_tags(cases: Sequence[Case], model: str, **params: Any) -> list[str]:
    """Sets `failure_mode` on each draft that has a logged answer. The model sees only masked text."""
    from backslide.graders.judging import client as llm
    from backslide.graders.judging.ask import Judge
    from backslide.graders.judging.verdict import Form, one_of, record

    llm.check_model(model, None, params.get("api_base"))
    judge = Judge(model, {"max_retries": 2, "timeout": 60} | params)
    form = Form(
        example=f'{{"reason": "...", "mode": "{" | ".join(FAILURE_MODES)}"}}',
        schema=record(reason="string", mode={"type": "string", "enum": list(FAILURE_MODES)}),
        keys=("mode",),
        decide=lambda verdict: one_of(verdict, "mode", FAILURE_MODES),
    )

    def tag(case: Case) -> str | None:
        sections = {"request": case.inputs["input"], "answer": case.metadata["logged_answer"]}
        try:
            mode = form.decide(judge.ask(_TAGGING, sections, form))
        except Exception as error:  # The provider's own words may quote the key.
            return type(error).__name__
        case.metadata |= {"failure_mode": mode, "failure_mode_source": f"model-labelled by {model}"}
        return None

    with ThreadPoolExecutor(_TAGGERS) as pool:
        errors = list(
            filter(None, pool.map(tag, [case for case in cases if "logged_answer" in case.metadata]))
        )
    return [f"Drafts left without a tag, after {errors[0]}: {len(errors)}."] if errors else []
