"""`backslide cases`."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

from backslide.case import Case
from backslide.cli import BAD_INPUT, COULD_NOT_TELL
from backslide.cli.output import Json, StoreDir, SuiteFile, emit, say
from backslide.cli.run import Flag, run_with_progress
from backslide.errors import InputError
from backslide.jsontext import to_text
from backslide.options import Options
from backslide.reports.wording import plural

if TYPE_CHECKING:
    from backslide.cases.load import Dataset
    from backslide.suite import Suite

app = App(name="cases", help="List, import, add, freeze and audit cases.")

Cases = Annotated[
    str, Parameter(help="A case file, glob or folder, or the Python file that makes the suite.")
]
Text = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
_NAMES_SHOWN = 10
_NOT_ADDED = {
    "passes": "The suite passes this case: its graders miss the bug. Give --expected, or add a check.",
    "ungraded": "No check applies to this case. Give --expected or --expect.",
    "unknown": "The case could not be run or graded. Try again.",
}


@app.command(name="list")
def list_cases(cases: Cases, /, *, json: Json = False, store: StoreDir = None) -> None:
    """Show the cases as they are read."""
    dataset, _ = _load(cases)
    listed = dataset.cases(range(len(dataset)))
    if json:
        emit(listed)
        return
    visible = [case for case in listed if not case.holdout]
    widths = [max((len(getattr(case, name)) for case in visible), default=0) for name in ("id", "category")]
    for case in visible:
        expected = f"  ->  {_brief(case.expect, 40)}" if case.expect else ""
        asked = _brief(case.inputs or case.metadata, 60)
        say(f"{case.id:{min(widths[0], 30)}}  {case.category:{min(widths[1], 30)}}  {asked}{expected}")
    hidden = f", and {len(listed) - len(visible)} in the hold-out" * (len(visible) < len(listed))
    say(f"{plural(len(visible), 'case')}{hidden}.")


@app.command(name="import")
def import_logs(
    *logs: Path,
    to: Path = Path("drafts.jsonl"),
    suite: str | None = None,
    limit: int = 100,
    by: str | None = None,
    text: str | None = None,
    last_turn: Flag = False,
    trust_answers: Flag = False,
    tag: str | None = None,
    json: Json = False,
    store: StoreDir = None,
) -> None:
    """Draft cases from production logs, with contact details, card numbers and keys masked.

    Parameters
    ----------
    logs
        OpenAI-style request logs, LiteLLM's logs, OpenTelemetry GenAI spans or a ticket export.
    to
        The file that the drafts are added to.
    suite
        A suite or case file whose cases are not drafted again.
    limit
        The most drafts to add.
    by
        A field to sample across, which becomes the category.
    text
        The field that holds the user's message, if it is not found.
    last_turn
        Keep only the last message of a conversation.
    trust_answers
        Take each logged answer for the right one, except for complaints.
    tag
        A model that suggests each draft's failure mode.
    """
    from backslide.tasks.import_cases import import_cases

    if not logs:
        raise InputError("Name the logs to read, as in: backslide cases import requests.jsonl")
    result = import_cases(
        logs,
        to,
        existing=_load(suite)[0] if suite else None,
        limit=limit,
        by=by,
        text_field=text,
        last_turn=last_turn,
        trust_answers=trust_answers,
        tag_model=tag,
    )
    if json:
        emit(result)
        return
    say(f"Read {plural(result.read, 'request')}, of which {result.duplicates} repeat others or known cases.")
    say(f"Added {plural(result.added, 'draft')} to {result.file}, {result.complaints} from complaints.")
    masked = ", ".join(plural(count, kind) for kind, count in result.masked.items()) or "nothing"
    for note in (*result.notes, f"Masked {masked}. Names and postal addresses are not found."):
        say(note)
    say("Read the drafts and write their expected answers before you commit them.")


@app.command
def add(
    suite: SuiteFile,
    input: str | None = None,
    *,
    inputs: str | None = None,
    log: Path | None = None,
    entry: str | None = None,
    run: str | None = None,
    case: str | None = None,
    expected: Text = None,
    expect: str | None = None,
    category: str | None = None,
    id: str | None = None,
    note: str | None = None,
    to: Path | None = None,
    force: Flag = False,
    json: Json = False,
    store: StoreDir = None,
) -> int:
    """Run a failing input, and add it to the suite as an open bug.

    Parameters
    ----------
    input
        The task's only argument.
    inputs
        The task's arguments, as a JSON object.
    log
        Take the input from this log, masked.
    entry
        The id or line of the request in the log.
    run
        The stored run that has the case. By default the suite's latest.
    case
        Take the input from the stored case with this id.
    expected
        The right answer.
    expect
        What else the graders need, as a JSON object.
    category
        The case's category.
    id
        The case's id. By default one from its content.
    note
        What went wrong, or where it was reported.
    to
        The file to add it to. By default the suite's last.
    force
        Add it even if the suite does not fail on it.
    """
    from backslide.store.runs import open_store
    from backslide.suite_file import load_suite
    from backslide.tasks import add_bug as bugs

    if sum(given is not None for given in (input, inputs, log, case)) != 1:
        raise InputError("Give the failing input in one way: as text, or with --inputs, --log or --case.")
    loaded = load_suite(suite)
    if log is not None:
        found = bugs.from_log(loaded, log, entry)
    elif case is not None:
        found = bugs.from_store(loaded, open_store(store), run, case)
    else:
        found = Case(inputs={"input": input} if inputs is None else _object("--inputs", inputs))
    found.expect |= _object("--expect", expect or "{}") | ({} if expected is None else {"output": expected})
    found.metadata |= {"note": note} if note else {}
    bug = bugs.prepare_bug(loaded, replace(found, id=id or "", category=category or found.category), to)

    report = run_with_progress(bug.trial, Options(store=store, direct=True, compare=False))
    trial = bugs.judge_trial(report.views)
    added = force or trial.result == "fails"
    notes = bugs.add_bug(loaded, bug) if added else [f"{_NOT_ADDED[trial.result]} --force adds it as it is."]
    file = os.path.relpath(bug.file)
    if json:
        emit(
            {
                "added": added,
                "case_id": bug.case.id,
                "file": file,
                "run_id": report.run_id,
                **asdict(trial),
                "notes": notes,
            }
        )
    else:
        say(f"It failed {trial.failed} of {plural(trial.samples, 'sample')}.")
        for label, value in (("Output", trial.output), ("Reason", trial.reason)):
            if value is not None:
                say(f"  {label}: {_brief(value, 300)}")
        say(f"Added {bug.case.id} to {file} as an open bug." if added else "Nothing was added.")
        for line in notes:
            say(line)
    return 0 if added else COULD_NOT_TELL if trial.result == "unknown" else BAD_INPUT


@app.command
def freeze(
    suite: SuiteFile,
    /,
    *,
    share: float | None = None,
    accept_edits: Flag = False,
    json: Json = False,
    store: StoreDir = None,
) -> None:
    """Freeze a share of each category as a hold-out, or top it up.

    Parameters
    ----------
    share
        Up to 0.5. By default 0.2, or the share frozen before.
    accept_edits
        Accept that frozen cases were edited or removed. Each is counted.
    """
    from backslide.cases import holdout
    from backslide.suite_file import load_suite

    result = holdout.freeze(_dataset(load_suite(suite), check_frozen=not accept_edits), share)
    if json:
        emit(result)
        return
    say(f"Froze {result.newly_frozen} more: {result.frozen} of {plural(result.cases, 'case')} are held out.")
    if result.uncovered:
        say(f"No hold-out case in: {_some(result.uncovered)}.")
    if result.accepted_edits:
        say(f"Edits of frozen cases accepted so far: {result.accepted_edits}.")
    say(f"Commit {', '.join(map(os.path.relpath, result.files))}.")


@app.command
def audit(
    cases: Cases,
    /,
    *,
    training: Annotated[tuple[Path, ...], Parameter(show_default=False)] = (),
    strict: Flag = False,
    json: Json = False,
    store: StoreDir = None,
) -> int:
    """Find leaked, repeated, flaky and neglected cases.

    Parameters
    ----------
    training
        A fine-tuning file to look for the cases in. May be repeated.
    strict
        Exit with 1 if anything is found.
    """
    from backslide.store.files import store_root
    from backslide.store.runs import open_store
    from backslide.tasks.audit import audit as run_audit

    dataset, suite = _load(cases)
    opened = open_store(store) if suite and (store_root(store) / "runs").is_dir() else None
    result = run_audit(dataset, suite=suite.name if suite else None, store=opened, training=training)
    if json:
        emit(result)
    else:
        for finding in result.findings:
            say(f"{finding.kind}: {finding.message}")
            if names := finding.cases + [f"{finding.hidden} in the hold-out"] * bool(finding.hidden):
                say(f"  Cases: {_some(names)}")
            say(f"  {finding.fix}\n")
        say(f"{plural(len(result.findings), 'finding')} in {plural(result.cases, 'case')}.")
        for line in result.skipped:
            say(f"Not looked at: {line}")
    return int(strict and bool(result.findings))


def _load(target: str) -> tuple[Dataset, Suite | None]:
    from backslide.cases.load import load_cases
    from backslide.suite_file import load_suite

    if not target.endswith(".py") and ".py:" not in target:
        return load_cases(target, base=Path.cwd()), None
    suite = load_suite(target)
    return _dataset(suite), suite


def _dataset(suite: Suite, check_frozen: bool = True) -> Dataset:
    from backslide.cases.load import load_cases

    options: dict[str, Any] = {"task": suite.task, "columns": suite.columns, "types": suite.types}
    return load_cases(suite.cases, base=suite.home, check_frozen=check_frozen, **options)


def _object(option: str, text: str) -> dict[str, Any]:
    from backslide.cases.read_json import parse_json

    try:
        if isinstance(value := parse_json(text), dict):
            return value
    except ValueError:
        pass
    raise InputError(f"""{option} takes a JSON object, such as '{{"name": "value"}}'.""")


def _brief(value: Any, width: int) -> str:
    if isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    text = " ".join(to_text(value)[: 4 * width].split())
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more (see --json)" * (len(names) > _NAMES_SHOWN)
    return ", ".join(names[:_NAMES_SHOWN]) + more
