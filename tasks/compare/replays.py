"""Checking whether the user's code is random. If it is, a worse outcome on the same replies proves nothing."""

from backslide.baseline.snapshot import Snapshot
from backslide.gate.evidence import outcome_in
from backslide.options import Host
from backslide.states import FAILED, Outcome, Phase
from backslide.tasks.run import Run
from backslide.tasks.sample.jobs import jobs_for
from backslide.tasks.sample.sampler import Sampler, meter_for
from backslide.tasks.sample.sinks import MemorySink

MOST_RECHECKS = 20


def code_is_random(run: Run, snapshot: Snapshot, host: Host | None) -> bool:
    """Whether a sample that failed on the baseline's own replies passes when it is run once more."""
    if not run.baseline or run.source or not snapshot.evidence.samples["replies"].count():
        return False
    passed = run.baseline.evidence.samples.filter(outcome_in(Outcome.PASS))
    failed = snapshot.evidence.samples.filter(outcome_in(*FAILED))
    worse = failed.join(passed, on="replies", how="semi").sort("sample", "case_id").head(MOST_RECHECKS)
    if worse.is_empty():
        return False
    wanted = dict(
        worse.group_by("case_id", maintain_order=True).agg("sample").select("case_id", "sample").rows()
    )
    sink, meter = MemorySink(), meter_for(run)
    meter.rehearse(sealed=False)  # Recordings only: nothing is sent.
    with Sampler(run, sink, host=host and Host(loop=host.loop), meter=meter) as again:
        # Not `draw`, which skips the samples that are already stored.
        again.pool.run(jobs_for(run, wanted, Phase.FIRST))
    return any(result.outcome == Outcome.PASS for result in sink.take())
