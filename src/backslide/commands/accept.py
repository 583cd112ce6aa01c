"""Making a run the baseline, whole or one case at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import polars as pl

from backslide.baseline.file import BaselineFile, BaselineHeader
from backslide.baseline.find import require_complete
from backslide.baseline.graders import GraderChanges
from backslide.baseline.lines import Line, lines_of
from backslide.baseline.snapshot import Snapshot, hidden_id, probes_of, snapshot_of
from backslide.baseline.update import in_order_of, same_code, same_requests, same_results, updated_line
from backslide.baseline.wear import fall, with_wear, worn_down
from backslide.errors import InputError
from backslide.gate.evidence import Evidence
from backslide.gate.measure import BASELINE_PROBES, FEWEST_PROBES, FIRM
from backslide.gate.settings import Gate
from backslide.options import UNGATED, Execution, Host, Options, Spending
from backslide.states import RunStatus
from backslide.store.files import Store
from backslide.store.kept_files import keep_files
from backslide.store.runs import StoredRun, complete_runs, describe, find_run
from backslide.store.views import Views
from backslide.suite import Suite
from backslide.tasks.continuation import differences
from backslide.tasks.stage import prepare
from backslide.text.format import dollars, one_line
from backslide.text.phrases import listed, plural

_RUNS_TRIED = 20
_UNPROBED = "Without probes, a harmless rewording that flips a few cases may be blocked."
_FIRST_CALLS = """
    select case_id, cost_usd from raw.calls where phase = 'first' and role <> 'version_check' and error is null
"""
_PROBES_SPENT = """
    select
        count(*) filter (not replayed and error is null) as sent,
        case when count(*) filter (billed_usd is null) = 0 then sum(billed_usd) end as usd,
        (select mode(error) from raw.results where phase = 'probe') as error
    from raw.calls
    where phase <> 'first'
"""


@dataclass(frozen=True, slots=True)
class LineChange:
    """A case whose line changes, with its outcomes as letters. None is a side that lacks the case."""

    case: str
    before: str | None
    after: str | None


@dataclass
class Accepted:
    file: Path
    run_id: str
    cases: int
    samples: int
    notes: list[str] = field(default_factory=list)
    changes: list[LineChange] = field(default_factory=list)
    approved: list[str] = field(default_factory=list)  # the cases, where only some were accepted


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


@dataclass(frozen=True, slots=True)
class Approval:
    """What is accepted of a run. By default all of it."""

    cases: Sequence[str] = ()  # Only these.
    moved: bool = False  # Only the cases whose pass rate differs from the baseline's.
    reason: str | None = None  # why the change is intended
    shrink: bool = False  # The run may have fewer samples a case than the baseline.

    @property
    def partial(self) -> bool:
        return bool(self.cases or self.moved)


@dataclass(frozen=True, slots=True)
class ProbeSettings:
    """How `accept` draws probes."""

    execution: Execution = field(default_factory=lambda: Execution(direct=True))
    spending: Spending = field(default_factory=Spending)
    host: Host | None = None
    announce: Callable[[str], None] | None = None  # is told what they will cost, before any is drawn


def accept(
    suite: Suite,
    store: Store,
    run_id: str,
    approval: Approval = Approval(),
    *,
    probing: ProbeSettings | None = ProbeSettings(),
    dry_run: bool = False,
) -> Accepted:
    """Write the suite's baseline file from a run, with the probes that it lacks unless `probing` is None.

    A dry run calls no model and writes nothing. It tells which lines would change, and what probes would cost.
    """
    path = suite.baseline_file
    if approval.cases and not (approval.reason or "").strip():
        raise InputError('Say why the change is intended, as in --reason "The refund window is now 14 days".')
    old = BaselineFile.read(path) if path.exists() else None
    if approval.partial and not old:
        raise InputError(f"There is no baseline at {path} yet. Accept a whole run first.")
    run, snapshot = _read_run(suite, store, run_id, approval.cases)
    if not (old or run.is_full):
        raise InputError(f"Run {run_id} covers only some of the cases. The first baseline needs a full run.")

    def draft(probes: Evidence | None) -> tuple[BaselineFile, Accepted]:
        lines = lines_of(snapshot, probes)
        result = Accepted(path, run_id, len(lines), min(len(line["outcomes"]) for line in lines.values()))
        if old and approval.partial:
            return _with_cases(old, snapshot, lines, approval, suite.gate, result), result
        return _with_run(old, snapshot, lines, approval, suite.gate, result), result

    file, result = draft(None)
    if lacking := _lacking_probes(file, snapshot, result.approved if approval.partial else None):
        calls, usd = _cost_of_probes(Views(store, [run_id]), lacking)
        cost = f"about {plural(calls, 'model call')}" + ("" if usd is None else f" and {dollars(usd)}")
        if probing is None:
            result.notes.append(f"No probes were drawn for {plural(len(lacking), 'case')}. {_UNPROBED}")
        elif dry_run:
            result.notes.append(f"Probing {plural(len(lacking), 'case')} would take {cost}.")
        else:
            if probing.announce:
                probing.announce(
                    f"Probing {plural(len(lacking), 'case')} to learn which are firm: {cost}. --no-probes skips it."
                )
            probes, notes = _drawn_probes(suite, store, run, lacking, probing)
            file, result = draft(probes)
            result.notes += notes + _on_firmness(file, snapshot, lacking)
    elif probing and not any("probes" in line for line in file.lines.values()):
        result.notes.append(f"Backslide saw no model call, so there is nothing to probe. {_UNPROBED}")

    result.changes = _line_changes(old.lines if old else {}, file.lines)
    worn = pl.DataFrame(
        [(line["category"], float(line.get("worn", 0))) for line in file.lines.values()],
        ["category", "worn"],
        orient="row",
    )
    result.notes += [str(finding.message) for finding in worn_down(worn, suite.gate, {})]
    if not dry_run:
        if (BaselineFile.read(path) if path.exists() else None) != old:
            raise InputError(
                f"{path.name} changed while the probes were drawn, and is left as it is. "
                "Accept again: they are replayed."
            )
        store.pin(run_id)
        keep_files(store, snapshot.files, suite.home)
        if file != old:
            file.write(path)
    return result


def _with_run(
    old: BaselineFile | None,
    snapshot: Snapshot,
    lines: dict[str, Line],
    approval: Approval,
    gate: Gate,
    result: Accepted,
) -> BaselineFile:
    """The file after a whole run is accepted. Cases that the run did not select keep their lines."""
    header = BaselineFile.header_of(snapshot)
    result.notes += _must_pass_warnings(snapshot, lines)
    if approval.reason:
        header["reason"] = approval.reason
        result.notes.append("The reason is kept in the file.")
    if old is None:
        return BaselineFile(header, dict(sorted(lines.items())))
    _refuse_to_shrink(old, lines, approval, result)
    graders = GraderChanges.between(old.snapshot(result.file), snapshot)
    same = same_code(old.header, header)
    lines = {
        key: line if graders.differing else updated_line(old.lines.get(key), line, gate, same)
        for key, line in lines.items()
    }
    kept = _unselected_lines(old, snapshot, graders, result)
    moved = any(
        key in old.lines
        and old.lines[key]["hash"] == line["hash"]
        and not (same_results(old.lines[key], line) and same_requests(old.lines[key], line))
        for key, line in lines.items()
    )
    if same and not moved and not approval.reason:
        # Cases were only added, edited or removed. The header stays, as every branch would change it.
        header = old.header | {"gate": header["gate"]}
        for key, line in lines.items():
            if _is_new(old, key, line) or line.get("latency_ms") != old.lines[key].get("latency_ms"):
                lines[key] = _from_run(line, result.run_id, header)
    else:
        kept = {
            key: _from_run(line, line.get("run_id", old.header["run_id"]), header)
            for key, line in kept.items()
        }
    lines = with_wear({} if approval.reason or graders.differing else old.lines, lines | kept)
    result.cases = len(lines)
    return BaselineFile(header, in_order_of(old, lines))


def _is_new(old: BaselineFile, key: str, line: Line) -> bool:
    return key not in old.lines or old.lines[key]["hash"] != line["hash"]


def _from_run(line: Line, run_id: str, header: BaselineHeader) -> Line:
    """Name the run that a line came from, unless the header does."""
    return line if run_id == header["run_id"] else line | {"run_id": run_id}


def _with_cases(
    old: BaselineFile,
    snapshot: Snapshot,
    new: dict[str, Line],
    approval: Approval,
    gate: Gate,
    result: Accepted,
) -> BaselineFile:
    """The file after an intended change is approved: only those cases' lines are replaced, added or removed."""
    _require_same_graders(GraderChanges.between(old.snapshot(result.file), snapshot))
    same, lines = same_code(old.header, BaselineFile.header_of(snapshot)), dict(old.lines)
    in_suite, run_id = set(snapshot.cases["case_id"]), result.run_id
    moved = [
        case_id
        for case_id, key in (_keys(snapshot).items() if approval.moved else ())
        if key in old.lines and not _is_new(old, key, new[key]) and fall(old.lines[key], new[key])
    ]
    result.approved = list(dict.fromkeys([*approval.cases, *sorted(moved)]))
    for case_id in result.approved:
        keys = (case_id, hidden_id(case_id))
        before, now = (
            [lines.pop(key) for key in keys if key in lines],
            [new[key] for key in keys if key in new],
        )
        if not now and (not before or case_id in in_suite):
            raise InputError(
                f'Run {run_id} has no samples of a case "{case_id}". Check the id, or run that case.'
            )
        for line in now:
            probes = updated_line(old.lines.get(line["case"]), line, gate, same).get("probes")
            lines[line["case"]] = approved = line | {"run_id": run_id}
            if probes:
                approved["probes"] = probes
            if approval.reason:
                approved["reason"] = approval.reason
        outcomes = " -> ".join(side[0]["outcomes"] if side else "none" for side in (before, now))
        result.notes.append(f"{case_id if case_id in approval.cases else now[0]['case']}: {outcomes}")
    result.cases = len(result.approved)
    return BaselineFile(
        old.header, in_order_of(old, lines if approval.reason else with_wear(old.lines, lines))
    )


def _keys(snapshot: Snapshot) -> dict[str, str]:
    """The id that the file shows, for each case that the run selected."""
    cases = snapshot.cases.filter("selected").select("case_id", "holdout").rows()
    return {case_id: hidden_id(case_id) if holdout else case_id for case_id, holdout in cases}


def _line_changes(old: dict[str, Line], new: dict[str, Line]) -> list[LineChange]:
    changed = sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
    return [
        LineChange(key, *(side[key]["outcomes"] if key in side else None for side in (old, new)))
        for key in changed
    ]


def _lacking_probes(file: BaselineFile, snapshot: Snapshot, among: list[str] | None) -> list[str]:
    """The run's cases that made a model call in sight, and whose lines have no probes."""
    wanted = None if among is None else set(among)
    return sorted(
        case_id
        for case_id, key in _keys(snapshot).items()
        if (wanted is None or case_id in wanted)
        and "calls" in file.lines[key]
        and "probes" not in file.lines[key]
    )


def _cost_of_probes(views: Views, case_ids: list[str]) -> tuple[int, float | None]:
    """The calls and dollars that probes take if nothing is replayed, judges' included. None is unknown."""
    calls = views.frame(_FIRST_CALLS).filter(pl.col("case_id").is_in(case_ids))
    scale = BASELINE_PROBES / views.column("select samples_per_case from raw.runs")[0]
    usd = None if calls["cost_usd"].has_nulls() else float(calls["cost_usd"].sum()) * scale
    return round(len(calls) * scale), usd


def _drawn_probes(
    suite: Suite, store: Store, run: StoredRun, case_ids: list[str], probing: ProbeSettings
) -> tuple[Evidence | None, list[str]]:
    """Draw probes, and say what they cost. Whatever goes wrong, a baseline can still be written."""
    from backslide.flows.accept import draw_probes

    execution = replace(probing.execution, store=probing.execution.store or str(store.root))
    spending = replace(probing.spending, offline=probing.spending.offline or run.options.spending.offline)
    try:
        report = draw_probes(suite, run, case_ids, execution, spending, probing.host)
    except InputError:
        return None, [f"The code has changed since run {run.run_id}, so that run cannot be probed."]
    views = Views(store, [report.run_id])
    drawn = describe(views, report.run_id)
    if drawn.status == RunStatus.MIXED:
        return None, [
            f"The provider has changed the model since run {run.run_id}, so its probes were left out."
        ]
    [spent] = views.rows(_PROBES_SPENT)
    bill = "" if spent["usd"] is None else f", for {dollars(spent['usd'])}"
    notes = [f"Probes sent {plural(spent['sent'], 'model call')}{bill}, as run {report.run_id}."]
    probes = probes_of(views, report.run_id)
    if why := drawn.message or (None if len(probes.samples) >= FEWEST_PROBES else spent["error"]):
        notes.append(f"Probing stopped early: {one_line(why)}")
    return probes, notes


def _on_firmness(file: BaselineFile, snapshot: Snapshot, probed: list[str]) -> list[str]:
    keys = _keys(snapshot)
    lines = [file.lines[keys[case_id]] for case_id in probed]
    passing = [line["probes"]["outcomes"] for line in lines if "probes" in line and "P" in line["outcomes"]]
    firm = sum(marks.count("P") >= FIRM * len(marks.replace("U", "")) for marks in passing)
    notes = [f"Passing cases: {firm:,} firm, {len(passing) - firm:,} fragile."] if passing else []
    if missing := sum("probes" not in line for line in lines):
        notes.append(
            f"Probes are missing for {plural(missing, 'case')}. {_UNPROBED} Accept again to draw them."
        )
    return notes


def _read_run(
    suite: Suite, store: Store, run_id: str, case_ids: Sequence[str] = ()
) -> tuple[StoredRun, Snapshot]:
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
    return describe(views, run_id), snapshot_of(views, run_id)


def _refuse_to_shrink(
    old: BaselineFile, lines: dict[str, Line], approval: Approval, result: Accepted
) -> None:
    shallower = [len(old.lines[key]["outcomes"]) for key in lines if key in old.lines]
    if (
        not approval.shrink
        and shallower
        and (depth := sorted(shallower)[len(shallower) // 2]) > result.samples
    ):
        raise InputError(
            f"The baseline has {depth} samples a case, and run {result.run_id} has {result.samples}. Keep its depth "
            f"with --samples {depth}, which draws only the missing ones, or shrink it with --samples {result.samples}."
        )


def _unselected_lines(
    old: BaselineFile, snapshot: Snapshot, changes: GraderChanges, result: Accepted
) -> dict[str, Line]:
    """The old file's lines that stay because the run did not select their cases."""
    lines: dict[str, Line] = {}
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
            carried = line.copy()
            if unselected[key] and not line.get("holdout"):
                carried |= {"case": hidden_id(key), "holdout": True}
            lines[carried["case"]] = carried
    if removed := sorted(set(old.lines) - set(kept) - selected):
        result.notes.append(f"The baseline shrinks by {len(removed):,} removed cases: {listed(removed)}.")
    if changes.removed:
        result.notes.append(f"The baseline loses the removed graders: {listed(changes.removed)}.")
    return lines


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
