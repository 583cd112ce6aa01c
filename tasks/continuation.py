"""Building on an earlier run: resuming it, retrying its errors, deepening it or regrading its outputs."""

from dataclasses import replace
from typing import Any

import polars as pl

from backslide.baseline.pairing import with_ids_of
from backslide.baseline.snapshot import INLINE, Snapshot, files_of
from backslide.cases.dataset import Dataset
from backslide.errors import InputError
from backslide.gate.evidence import Evidence
from backslide.options import Options
from backslide.provenance.files import changed_files
from backslide.provenance.functions import grader_fingerprint, source_fingerprint
from backslide.store.files import Store
from backslide.store.runs import describe, newest_first
from backslide.store.views import Views
from backslide.suite import Suite
from backslide.tasks.compare.versions import MIXED
from backslide.tasks.run import Run
from backslide.tasks.sample.grading import Grading
from backslide.tasks.sample.sampler import HELD
from backslide.text.json import digest, fingerprint
from backslide.text.phrases import listed

_MAY_CHANGE = ("concurrency", "budget", "max_calls", "baseline", "threshold")


def identity(run: Run) -> dict[str, Any]:
    """With the hashes of its files, this is what makes two runs runs of the same thing."""
    cases = run.dataset.frame[run.rows].sort("case_id")
    listing = cases.select(
        pl.concat_str("case_id", "category", "case_hash", separator="\t").str.join("\n")
    ).item()
    graders = {bound.grader.name: grader_fingerprint(bound.grader) for bound in run.grading.graders}
    if run.grading.has_inline_judge:
        graders[INLINE] = fingerprint(run.suite.judge_model)
    settings = [run.suite.task_version, getattr(run.task, "keywords", None) if run.options.variant else None]
    return {
        "cases_hash": digest(listing.encode()),
        "graders": graders,
        "graders_hash": fingerprint(graders),
        "task_hash": fingerprint([source_fingerprint(run.task), settings]),
    }


def differences(run: Run, stored: dict[str, Any]) -> list[str]:
    """What has changed since a stored run with the same selection. Empty if it is of the current code."""
    found = changed_files(files_of(Views(run.store, [stored["run_id"]]), stored["run_id"]), run.suite.home)
    current = identity(run)
    names = {"cases_hash": "the cases", "graders_hash": "the graders", "task_hash": "the task"}
    return found + [words for name, words in names.items() if current[name] != stored[name]]


def refuse_if_changed(run: Run, stored: dict[str, Any]) -> None:
    if changed := differences(run, stored):
        raise InputError(
            f"Run {stored['run_id']} cannot be continued, because this has changed since: {listed(changed)}. "
            "Old and new results must not mix. Start a new run: the model calls that still apply are replayed."
        )


def options_from(store: Store, suite: Suite, given: Options) -> tuple[Options, dict[str, Any] | None]:
    """The options to run with, and the stored run to build on, if any."""
    if given.extend:
        return given, describe(Views(store, [given.extend]), given.extend)
    if not (given.resume or given.retry or given.failed):
        return given, None
    wanted = (
        run
        for run in newest_first(store, suite.name)
        if (run["status"] not in ("complete", MIXED) if given.resume else run["status"] == "complete")
        and (run["variant"] == given.variant or (given.resume and given.variant is None))
    )
    # A run of another machine may still be going there, or have results in its journal.
    last = next((run for run in wanted if not given.resume or store.began_here(run["run_id"])), None)
    if last is None:
        kind = "unfinished" if given.resume else "complete"
        here = " from this machine" if given.resume and store.bucket else ""
        raise InputError(
            f'The store at {store.name} has no {kind} run of "{suite.name}"{here}. Start a new run.'
        )
    if not (given.resume or given.retry):
        query = "select case_id from case_metrics where passes < samples"
        if not (ids := Views(store, [last["run_id"]]).column(query)):
            raise InputError(f"No case failed in run {last['run_id']}, so --failed selects nothing.")
        return replace(given, failed=False, selection=replace(given.selection, ids=tuple(ids))), None
    options = Options.of(**last["options"])
    if given.samples not in (None, options.samples) or (
        given.selection.partial and given.selection != options.selection
    ):
        raise InputError(f"Run {last['run_id']} keeps its own samples and cases. Leave those options out.")
    changed = {name: value for name in _MAY_CHANGE if (value := getattr(given, name)) is not None}
    mode = {name: getattr(given, name) for name in ("store", "direct", "dask", "resume", "retry")}
    # A resumed run keeps its options. A retry is a run of its own, which sends calls and has a verdict.
    mode["offline"] = given.offline or (given.resume and options.offline)
    # An unattended run may have stopped before its canary could vouch for the older recordings.
    mode["fresh"] = options.fresh or (given.resume and options.trigger != "manual")
    mode["compare"] = options.compare or given.retry
    return replace(options, **mode, **changed, extend=None), last


def resume(run: Run) -> None:
    """Samples that the stop cut off are set aside, to be drawn again. What they cost still counts."""
    for path in run.store.parts(run.run_id, "results"):
        if path.name.startswith(f"results-{HELD}"):
            run.store.rename(path, path.name.replace("results", "abandoned", 1))
    if describe(run.views, run.run_id)["status"] != "stopped":
        run.notes.append("The bill lacks any calls that were in flight when the run was interrupted.")
    run.continued = True
    run.spent_usd = (
        run.views.column("select sum(known_billed_usd) from spend where run_id = ?", run.run_id)[0] or 0.0
    )


def copy_results(run: Run, parent_id: str) -> None:
    """The parent's first samples become this run's, at no bill. A retry leaves out those with errors."""
    unbilled = pl.element().struct.with_fields(billed_usd=pl.lit(0.0), replayed=pl.lit(True))
    kept = (pl.col("phase") == "first") & (pl.col("sample") < run.samples)
    if run.options.retry:
        kept &= pl.col("outcome").is_in(["pass", "fail", "ungraded"])
    for part in run.store.read_parts(parent_id, "results"):
        copied = part.filter(kept).with_columns(
            pl.col("calls").list.eval(unbilled),
            billed_usd=pl.when(pl.col("calls").is_not_null()).then(0.0),
        )
        run.store.write(run.run_id, "results", copied)
    run.continued = True


def refuse_to_regrade_unseen(source: Snapshot, grading: Grading) -> None:
    """What a sandbox saw is not stored. Graders that may read it keep their grades, so must be unchanged."""
    changed = [
        bound.grader.name
        for bound in grading.graders
        if bound.may_read_sandbox
        and source.graders.get(bound.grader.name) != grader_fingerprint(bound.grader)
    ]
    if changed:
        raise InputError(
            f"These graders are new or edited, and may read the sandbox, which is not stored: {listed(changed)}. "
            "Start a new run: its model calls are replayed."
        )


def outputs_to_regrade(
    store: Store, source: Snapshot, dataset: Dataset, rows: pl.Series
) -> tuple[Snapshot, pl.Series]:
    """The source cut down to the selected cases that are unchanged, and their positions."""
    source = with_ids_of(source, dataset.frame)
    same = dataset.frame.with_row_index("row")[rows].join(
        source.cases.filter("selected"), on=["case_id", "case_hash"]
    )
    if same.is_empty():
        raise InputError(
            f"Run {source.run_id} has none of the suite's cases as they are now. Start a new run."
        )
    cases = source.cases.join(same, on="case_id", how="semi")
    wanted = source.evidence.samples.join(cases.select("case_id", "run_id"), on="case_id")
    stored = Views(store, cases["run_id"].unique().to_list()).frame(
        "select run_id, case_id, sample, output_type from raw.results where phase = 'first'"
    )
    found = stored.join(wanted, on=["run_id", "case_id", "sample"], how="semi")
    if found.height < wanted.height:
        raise InputError(f"The outputs of run {source.run_id} are not in the store at {store.name}.")
    if (found["output_type"] == "object").any():
        raise InputError(
            f"Run {source.run_id} has outputs that cannot be rebuilt exactly, as only text and plain JSON can. "
            "Start a new run: its model calls are replayed."
        )
    return replace(source, cases=cases, evidence=Evidence(wanted, source.evidence.grades)), same["row"].sort()
