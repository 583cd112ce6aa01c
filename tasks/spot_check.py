"""The spot check: draw a few samples live, and see whether they agree with their recordings.

The live replies are not recorded and are not the run's samples. So an unchanged run still replays the very
draws of its baseline, and a run that goes fresh is not gated on the draws that raised the suspicion.
"""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from backslide.calls.meter import Meter
from backslide.calls.record import Call, Role
from backslide.calls.recordings import ModelVersion
from backslide.options import Host
from backslide.states import SCORED, Outcome
from backslide.tasks.run import Run
from backslide.tasks.sample.jobs import Job, first_jobs
from backslide.tasks.sample.result import Result
from backslide.tasks.sample.sampler import Sampler, meter_for
from backslide.tasks.sample.sinks import MemorySink
from backslide.tasks.shift import answers_of, find_shift
from backslide.text.json import to_json
from backslide.text.keys import scrub
from backslide.text.phrases import listed, plural

SHARE = 0.1  # of the run's samples
FEWEST = 4  # calls
MOST_FOR_CATEGORIES = 12  # The share is raised so that each category has a sample, up to this many.
REPEATS = 5  # A case has moved if it differs from its recordings this many more times, always in one way.
_MOST_SUSPECTS = 3


class SpotCheck:
    """`meter` is the run's. The check spends from its budget, and keeps to its pace.

    `suspects` narrows it to some recordings: their ids, each with its input hash. They are suspected of being worse
    than the model, so a case that now always passes counts as one that now always fails does.
    """

    def __init__(
        self,
        run: Run,
        meter: Meter,
        models: Sequence[ModelVersion],
        host: Host | None = None,
        suspects: Mapping[str, str] | None = None,
    ) -> None:
        self._run, self._meter, self._host = run, meter, Host(loop=host.loop) if host else None
        hashes = {row: run.dataset.input_hash(row) for row in run.rows}
        self._suspects = suspects
        if suspects is not None:
            wanted = set(suspects.values())
            hashes = {row: key for row, key in hashes.items() if key in wanted}
        recorded = {model: meter.recordings.ages(model, run.run_id) for model in models}
        self.models = [
            model for model, ages in recorded.items() if not ages.keys().isdisjoint(hashes.values())
        ]
        #: For each case that has recordings of these models, by its position: when the oldest was drawn.
        self.ages = {
            row: min(times)
            for row, key in hashes.items()
            if (times := [recorded[model][key] for model in self.models if key in recorded[model]])
        }
        self.drawn = self.compared = 0  # live samples, and those of them that were scored
        self.memoized = False  # The task answered from a cache of its own, so it could not be drawn live.
        self.error: str | None = None
        self._paid: list[Result] = []

    @property
    def names(self) -> str:
        return listed(sorted({model.model or model.base for model in self.models}))

    @property
    def oldest(self) -> float:
        return min(self.ages.values())

    def find_change(self, most: int | None = None) -> str | None:
        """Say how the model's answers have moved, or None. `most` caps the cases that are drawn."""
        rows, due = self._choose(most)
        jobs = first_jobs(self._run, rows)
        recorded = self._replay(jobs)
        firsts: dict[str, Job] = {}
        calls = 0
        for job in jobs:
            if (
                job.case.id in recorded
                and job.case.id not in firsts
                and (len(firsts) < due or calls < FEWEST)
            ):
                firsts[job.case.id] = job
                calls += sum(map(self._is_replay, recorded[job.case.id][0].calls))
        self.drawn = len(firsts)
        live = self._redraw(list(firsts.values()))
        copies = {
            case for case, now in live.items() if _task_called(recorded[case][0]) and not _task_called(now)
        }
        live = {case: now for case, now in live.items() if case not in copies}
        self.compared, self.memoized = len(live), bool(copies)
        if all(_answer(now) in map(_answer, recorded[case]) for case, now in live.items()):
            return None
        return self._moved_together(recorded, live) or self._moved_case(recorded, live, firsts)

    def bill(self) -> list[bytes]:
        """Journal lines for the check's live calls, which count towards the run's bill and nothing else."""
        rows = (
            {"case_id": paid.case_id, "holdout": paid.holdout, "calls": paid.calls} for paid in self._paid
        )
        return [scrub(to_json(row)) + b"\n" for row in rows]

    def _choose(self, most: int | None) -> tuple[list[int], int]:
        """Cases from each category in turn, and how many are due. The rest are for when those make too few calls.

        Each run takes other cases, so that in time all are checked.
        """
        run, dice = self._run, random.Random(self._run.run_id)
        categories, groups = run.dataset.frame["category"].to_list(), defaultdict(list)
        for row in dice.sample(list(self.ages), len(self.ages)):
            groups[categories[row]].append(row)
        share = round(SHARE * len(self.ages) * run.samples)
        due = min(max(share, min(len(groups), MOST_FOR_CATEGORIES)), most or len(self.ages))
        in_turn = [row for row in chain.from_iterable(zip_longest(*groups.values())) if row is not None]
        return in_turn[: max(due, FEWEST)], due

    def _replay(self, jobs: list[Job]) -> dict[str, list[Result]]:
        """Run today's code on the recordings, so that an edit is never taken for a change of model.

        Gives the scored samples that replayed one of the models, by case.
        """
        meter = meter_for(self._run, recordings=self._meter.recordings)
        meter.rehearse(sealed=False)
        replays = [result for result in self._draw(jobs, meter) if any(map(self._is_replay, result.calls))]
        # After an edit to a later step, the rest of a sample is live. It is recorded, and the run replays it.
        if partial := {(result.case_id, result.sample) for result in replays if result.outcome not in SCORED}:
            finished = self._draw(
                [job for job in jobs if (job.case.id, job.sample) in partial], self._live_meter()
            )
            self._note_paid(finished)
            replays += finished
        recorded = defaultdict(list)
        for result in replays:
            if result.outcome in SCORED:
                recorded[result.case_id].append(result)
        return recorded

    def _redraw(self, jobs: list[Job]) -> dict[str, Result]:
        """Draw one sample of each case with the models live. Gives those that were scored."""
        meter = self._live_meter()
        meter.run_id, meter.records = f"{meter.run_id} spot check", False
        meter.stale = {(model.base, model.model) for model in self.models}
        results = self._draw(jobs, meter)
        self._note_paid(results, Role.VERSION_CHECK)
        return {result.case_id: result for result in results if result.outcome in SCORED}

    def _moved_together(self, recorded: dict[str, list[Result]], live: dict[str, Result]) -> str | None:
        """The canary's test, which sees a shift in a model that is random."""
        shift = find_shift(answers_of(chain.from_iterable(recorded.values())), answers_of(live.values()))
        return f"{shift.what} moved when {plural(len(live), 'case')} were drawn live" if shift else None

    def _moved_case(
        self, recorded: dict[str, list[Result]], live: dict[str, Result], jobs: dict[str, Job]
    ) -> str | None:
        """Look for one case that reliably gives something other than its recordings.

        A case that always passed and now always fails is enough. Any other lasting difference counts only
        while the model shows no randomness, since a random one gives such runs of luck too often.
        """
        before = {case: {_answer(result) for result in recorded[case]} for case in live}
        steady = all(len(answers) == 1 for answers in before.values())
        moved = [
            case
            for case, now in live.items()
            if _passed(now) not in map(_passed, recorded[case]) and (self._suspects or not _passed(now))
        ]
        other = [case for case, now in live.items() if _answer(now) not in before[case] and case not in moved]
        moved, other = moved[:_MOST_SUSPECTS], other[:_MOST_SUSPECTS] if steady else []
        for _ in range(REPEATS):
            again = self._redraw([jobs[case] for case in moved + other])
            if any(_answer(now) != _answer(live[case]) for case, now in again.items()):
                other = []
            moved = [case for case in moved if case in again and _passed(again[case]) == _passed(live[case])]
            other = [case for case in other if case in again]
        if moved:
            then, now = ("failed", "passed") if _passed(live[moved[0]]) else ("passed", "failed")
            return f"a case that {then} in its recordings {now} {REPEATS + 1} times live"
        return f"a case gave one new answer {REPEATS + 1} times live" if other else None

    def _is_replay(self, call: Call) -> bool:
        if call.role == Role.TASK and (self._run.source or self._run.suite.task_version is not None):
            return False  # The task's output is taken whole from the store or the cache.
        if self._suspects is not None and call.recording not in self._suspects:
            return False
        return call.replayed and any(
            call.model == model.model and (call.endpoint or "").startswith(model.base)
            for model in self.models
        )

    def _live_meter(self) -> Meter:
        own = self._meter
        meter = meter_for(self._run, own.budget, own.recordings, own.paces)
        meter.versions, meter.known = own.versions, own.known
        return meter

    def _draw(self, jobs: list[Job], meter: Meter) -> list[Result]:
        if not jobs or self._meter.stopped:
            return []
        sink = MemorySink()
        with Sampler(self._run, sink, host=self._host, meter=meter) as sampler:
            sampler.pool.run(jobs)
        if meter.stopped and not meter.rehearsal:
            self._meter.stop(meter.stopped)
        return sink.take()

    def _note_paid(self, results: list[Result], role: Role | None = None) -> None:
        for result in results:
            live = [replace(call, role=role or call.role) for call in result.calls if not call.replayed]
            self.error = self.error or next((call.error for call in live if call.error), None)
            if live:
                self._paid.append(paid := replace(result))
                paid.calls = live


def _task_called(result: Result) -> bool:
    return any(call.role == Role.TASK for call in result.calls)


def _passed(result: Result) -> bool:
    return result.outcome == Outcome.PASS


def _answer(result: Result) -> tuple[bool, str | None]:
    return _passed(result), result.output
