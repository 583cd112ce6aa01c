"""Making a run the baseline, whole or one case at a time."""

from dataclasses import dataclass, field
from pathlib import Path

from backslide.baseline.approval import Approval, draft_baseline
from backslide.baseline.file import BaselineFile
from backslide.baseline.lines import Line
from backslide.baseline.wear import wear_notes
from backslide.commands.accept_probes import (
    UNPROBED,
    ProbeSettings,
    firmness_notes,
    price_of_probes,
    probe_run,
    unprobed_cases,
)
from backslide.commands.accept_run import changed_since, read_run, run_to_accept
from backslide.errors import InputError
from backslide.states import Verdict
from backslide.store.files import Store
from backslide.store.kept_files import keep_files
from backslide.store.views import Views
from backslide.suite import Suite
from backslide.text.phrases import listed, plural

__all__ = ["Accepted", "Approval", "LineChange", "ProbeSettings", "accept", "run_to_accept"]

_WHOLE_RUN, _DEFAULT_PROBES = Approval(), ProbeSettings()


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


def accept(
    suite: Suite,
    store: Store,
    run_id: str,
    approval: Approval = _WHOLE_RUN,
    *,
    probing: ProbeSettings | None = _DEFAULT_PROBES,
    dry_run: bool = False,
) -> Accepted:
    """Write the suite's baseline file from a run, with the probes that it lacks unless `probing` is None.

    A dry run calls no model and writes nothing. It tells which lines would change, and what probes would cost.
    """
    path = suite.baseline_file
    if approval.cases and not (approval.reason or "").strip():
        raise InputError('Say why the change is intended, as in --reason "The refund window is now 14 days".')
    old = _read(path)
    if approval.partial and not old:
        raise InputError(f"There is no baseline at {path} yet. Accept a whole run first.")
    run, snapshot = read_run(suite, store, run_id, approval.cases)
    if not (old or run.is_full):
        raise InputError(f"Run {run_id} covers only some of the cases. The first baseline needs a full run.")

    draft = draft_baseline(old, path, snapshot, None, approval, suite.gate)
    on_probes = []
    if unprobed := unprobed_cases(draft):
        count, price = plural(len(unprobed), "case"), price_of_probes(Views(store, [run_id]), unprobed)
        if probing is None:
            on_probes = [f"No probes were drawn for {count}. {UNPROBED}"]
        elif changed := changed_since(suite, store, run):
            on_probes = [
                f"Run {run_id} cannot be probed, as this has changed since: {listed(changed)}. {UNPROBED} "
                "To have probes, make a new run and accept that."
            ]
        elif dry_run:
            on_probes = [f"Probing {count} would take {price}."]
        else:
            if probing.announce:
                probing.announce(f"Probing {count} to learn which are firm: {price}. --no-probes skips it.")
            probes, on_probes = probe_run(suite, store, run, unprobed, probing)
            draft = draft_baseline(old, path, snapshot, probes, approval, suite.gate)
            on_probes += firmness_notes(draft, unprobed)
    elif probing and not any("probes" in line or "calls" in line for line in draft.file.lines.values()):
        on_probes = [f"Backslide saw no model call, so there is nothing to probe. {UNPROBED}"]

    file = draft.file
    notes = [*draft.notes, *on_probes, *wear_notes(file.lines.values(), suite.gate)]
    if run.verdict == Verdict.REGRESSION and not approval.partial:
        notes.append("That run was blocked as a regression, so this lowers the baseline.")
    if not dry_run:
        if _read(path) != old:
            raise InputError(
                f"{path.name} changed while the probes were drawn, and is left as it is. "
                "Accept again: they are replayed."
            )
        store.pin(run_id)
        keep_files(store, snapshot.files, suite.home)
        if file != old:
            file.write(path)
    cases = len(draft.approved if approval.partial else file.lines)
    changes = _line_changes(old.lines if old else {}, file.lines)
    return Accepted(path, run_id, cases, draft.samples, notes, changes, draft.approved)


def _read(path: Path) -> BaselineFile | None:
    return BaselineFile.read(path) if path.exists() else None


def _line_changes(old: dict[str, Line], new: dict[str, Line]) -> list[LineChange]:
    changed = sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
    return [
        LineChange(key, *(side[key]["outcomes"] if key in side else None for side in (old, new)))
        for key in changed
    ]
