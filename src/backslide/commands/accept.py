"""Making a run the baseline, whole or one case at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from backslide.baseline.file import BaselineFile
from backslide.baseline.find import require_complete
from backslide.baseline.lines import Line, lines_of
from backslide.baseline.pairing import GraderChanges
from backslide.baseline.snapshot import Snapshot, hidden_id, snapshot_of
from backslide.errors import InputError
from backslide.options import UNGATED, Options
from backslide.store.files import Store
from backslide.store.runs import StoredRun, complete_runs, describe, find_run
from backslide.store.views import Views
from backslide.suite import Suite
from backslide.tasks.continuation import differences
from backslide.tasks.stage import prepare
from backslide.text.phrases import listed

_RUNS_TRIED = 20


@dataclass
class Accepted:
    file: Path
    run_id: str
    cases: int
    samples: int
    notes: list[str] = field(default_factory=list)


def run_to_accept(suite: Suite, store: Store, name: str | None, cases: Sequence[str] = ()) -> StoredRun:
    """The named run, or else the latest complete run of the current code. It must be full, or have run `cases`."""
    if name:
        run_id = find_run(store, name, suite.name)
        run = describe(Views(store, [run_id]), run_id)
        if run.suite != suite.name:
            raise InputError(f'Run {run_id} is of the suite "{run.suite}", not of "{suite.name}".')
        require_complete(run)
        return run
    usable = complete_runs(store, suite.name, full=not cases)
    why, prepared = "", {}
    for run in islice(usable, _RUNS_TRIED):
        selection = run.options.selection
        try:
            if selection not in prepared:
                prepared[selection] = prepare(suite, Options(selection=selection, gating=UNGATED), store, "")
        except InputError:
            if not selection.partial:
                raise
            continue
        dataset, rows = prepared[selection].dataset, prepared[selection].rows
        if set(cases).intersection(dataset.frame["case_id"]).difference(dataset.frame["case_id"][rows]):
            continue
        if not (changed := differences(prepared[selection], run)):
            return run
        why = why or f" Changed since run {run.run_id}: {listed(changed)}."
    raise InputError(
        f"There is no complete, full run of the current code.{why} Make one with `backslide run`."
    )


def accept(
    suite: Suite, store: Store, run_id: str, *, reason: str | None = None, shrink: bool = False
) -> Accepted:
    """Write the suite's baseline file from a run. Cases that the run did not select keep their lines.

    A baseline with more samples a case than the run is replaced only if `shrink`.
    """
    run, snapshot, lines = _read_run(suite, store, run_id)
    path = suite.baseline_file
    result = Accepted(path, run_id, len(lines), min(len(line["outcomes"]) for line in lines.values()))
    if path.exists():
        lines = _merged(BaselineFile.read(path), snapshot, lines, result, shrink)
    elif not run.is_full:
        raise InputError(f"Run {run_id} covers only some of the cases. The first baseline needs a full run.")
    header = BaselineFile.header_of(snapshot)
    if reason:
        header["reason"] = reason
        result.notes.append("The reason is kept in the file.")
    store.pin(run_id)
    BaselineFile(header, lines).write(path)
    result.cases = len(lines)
    result.notes += _must_pass_warnings(snapshot, lines)
    return result


def accept_cases(
    suite: Suite, store: Store, run_id: str, case_ids: Sequence[str], reason: str | None
) -> Accepted:
    """Approve an intended change: only these cases' lines are replaced, added or removed."""
    path = suite.baseline_file
    if not reason or not reason.strip():
        raise InputError('Say why the change is intended, as in --reason "The refund window is now 14 days".')
    if not path.exists():
        raise InputError(f"There is no baseline at {path} yet. Accept a whole run first.")
    _, snapshot, lines = _read_run(suite, store, run_id, case_ids)
    file, notes = BaselineFile.read(path), []
    _require_same_graders(GraderChanges.between(file.snapshot(path), snapshot))
    in_suite = set(snapshot.cases["case_id"])
    for case_id in case_ids:
        keys = (case_id, hidden_id(case_id))
        old = [file.lines.pop(key) for key in keys if key in file.lines]
        new = [lines[key] for key in keys if key in lines]
        if not new and (not old or case_id in in_suite):
            raise InputError(
                f'Run {run_id} has no samples of a case "{case_id}". Check the id, or run that case.'
            )
        for line in new:
            file.lines[line["case"]] = line | {"run_id": run_id, "reason": reason}
        before, after = (side[0]["outcomes"] if side else "none" for side in (old, new))
        notes.append(f"{case_id}: {before} -> {after}")
    store.pin(run_id)
    file.write(path)
    depth = min(len(line["outcomes"]) for line in lines.values())
    return Accepted(path, run_id, len(case_ids), depth, notes)


def _read_run(
    suite: Suite, store: Store, run_id: str, case_ids: Sequence[str] = ()
) -> tuple[StoredRun, Snapshot, dict[str, Line]]:
    views = Views(store, [run_id])
    if case_ids:
        unscored = set(views.column("select case_id from raw.case_metrics where scored = 0"))
        thin = [case_id for case_id in case_ids if case_id in unscored]
    else:
        thin = views.column(
            "select category from category_metrics where coverage < ?", suite.gate.min_coverage
        )
        if views.column("select task_errors = samples from run_metrics")[0]:
            raise InputError(
                f"The task failed on every sample of run {run_id}. See why: backslide show {run_id}"
            )
    if thin:
        raise InputError(
            f"Run {run_id} scored too few samples of {listed(sorted(thin))} to be a baseline. "
            f"See why with `backslide show {run_id}`, and draw the errors again with `backslide run --retry`."
        )
    snapshot = snapshot_of(views, run_id)
    return describe(views, run_id), snapshot, lines_of(snapshot)


def _merged(
    old: BaselineFile, snapshot: Snapshot, new: dict[str, Line], result: Accepted, shrink: bool
) -> dict[str, Line]:
    """The new lines, plus the old file's lines for cases that the run did not select."""
    changes = GraderChanges.between(old.snapshot(result.file), snapshot)
    lines = {key: _with_old_latency(old.lines.get(key), line) for key, line in new.items()}
    shallower = [len(old.lines[key]["outcomes"]) for key in lines if key in old.lines]
    if not shrink and shallower and (depth := sorted(shallower)[len(shallower) // 2]) > result.samples:
        raise InputError(
            f"The baseline has {depth} samples a case, and run {result.run_id} has {result.samples}. Keep its depth "
            f"with --samples {depth}, which draws only the missing ones, or shrink it with --samples {result.samples}."
        )
    skipped = snapshot.cases.filter(selected=False)
    unselected = {
        key: holdout
        for case_id, holdout in skipped.select("case_id", "holdout").rows()
        for key in (case_id, hidden_id(case_id))
    }
    selected = {
        key
        for case_id in snapshot.cases.filter("selected")["case_id"]
        for key in (case_id, hidden_id(case_id))
    }
    kept = {key: line for key, line in old.lines.items() if key in unselected}
    if not all(unselected[key] for key in kept):
        _require_same_graders(changes)
    if kept and changes.differing:
        result.notes.append(
            f"{len(kept):,} hold-out cases leave the baseline, as other graders checked them. "
            "Accept a run made with --holdout to bring them back."
        )
    elif kept:
        result.notes.append(f"{len(kept):,} cases that this run did not select keep their lines.")
        for key, line in kept.items():
            carried: Line = {"run_id": old.header["run_id"], **line}
            if unselected[key] and not line.get("holdout"):
                carried |= {"case": hidden_id(key), "holdout": True}
            lines[carried["case"]] = carried
    if removed := sorted(set(old.lines) - set(kept) - selected):
        result.notes.append(f"The baseline shrinks by {len(removed):,} removed cases: {listed(removed)}.")
    if changes.removed:
        result.notes.append(f"The baseline loses the removed graders: {listed(changes.removed)}.")
    return lines


def _with_old_latency(old: Line | None, new: Line) -> Line:
    """Keep the old latencies where they hardly moved, so that the file's diff shows what matters."""
    if old and len(before := old.get("latency_ms", [])) == len(now := new.get("latency_ms", [])):
        old_total, new_total = (sum(filter(None, side)) for side in (before, now))
        if now and abs(old_total - new_total) <= max(0.05 * old_total, 20 * len(now)):
            return new | {"latency_ms": before}
    return new


def _require_same_graders(changes: GraderChanges) -> None:
    if names := changes.differing:
        raise InputError(
            f"These graders differ from the baseline's: {listed(names)}. "
            "Old and new grades cannot share a file, so accept a full run."
        )


def _must_pass_warnings(snapshot: Snapshot, lines: dict[str, Line]) -> list[str]:
    must_pass = snapshot.cases.filter("must_pass", "selected", holdout=False)["case_id"].sort()
    marks = {case_id: set(lines[case_id]["outcomes"]) for case_id in must_pass}
    flaky = [case_id for case_id, seen in marks.items() if "P" in seen and seen & {"F", "T"}]
    failing = [case_id for case_id, seen in marks.items() if "P" not in seen]
    return [
        f"These must_pass cases {words}: {listed(ids)}."
        for words, ids in (
            ("are flaky, and will block unchanged runs", flaky),
            ("fail, and will block every run", failing),
        )
        if ids
    ]
