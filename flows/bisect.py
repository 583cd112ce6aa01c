"""The bisect flow: compare the two ends, narrow the range with stored runs and then with new ones, and confirm."""

import textwrap
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from backslide.flows.runtime.steps import Steps, run_flow
from backslide.provenance.git import environment_outside_hooks
from backslide.store.files import store_root
from backslide.tasks.bisect.conclusion import blame_commits, blame_no_commit
from backslide.tasks.bisect.evidence import Ends
from backslide.tasks.bisect.question import BisectOptions, BisectQuestion, frame_question
from backslide.tasks.bisect.result import BisectResult, BisectStep, CommitVerdict
from backslide.tasks.bisect.sampling import compare_ends, confirm, try_commit
from backslide.tasks.bisect.stored import recall_stored_runs
from backslide.tasks.search.suite import load_without_bytecode
from backslide.tasks.search.versions import DoesNotRun, OverBudget, Versions

SEARCHES = 2  # A finding that new samples do not confirm is searched for again, without stored runs.
MOST_SKIPPED = 25


def bisect(
    suite: str | Path,
    *,
    good: str | None = None,
    bad: str = "HEAD",
    category: str | None = None,
    case: str | None = None,
    budget: float | None = None,
    store: str | None = None,
    direct: bool = False,
    on_step: Callable[[BisectStep], None] = lambda step: None,
) -> BisectResult:
    """Find the commit that broke a category or a case. The arguments are those of `backslide bisect`."""
    options = BisectOptions(str(suite), good, bad, category, case, budget, store)
    environment = environment_outside_hooks()  # as it is before today's code has set anything
    loaded = load_without_bytecode(options.suite)

    def body(steps: Steps) -> BisectResult:
        question = steps.call(frame_question, loaded, options)
        result = BisectResult(loaded.name, question.good, question.bad, question.category, question.notes)
        place = partial(question.repository.scratch_checkout, skip=question.today.store.root)
        with closing(
            Versions("bisect", question.today, options.suite, place, environment, budget)
        ) as commits:
            try:
                _find(_Search(steps, question, commits, result, on_step))
                commits.forget_replies()
            except DoesNotRun as error:
                option = {
                    question.good: " Name another with --good.",
                    question.bad: " Name another with --bad.",
                }
                result.message = (
                    f"Commit {str(error.version)[:8]} cannot be tested.{option.get(str(error.version), '')} "
                    f"The cause: {error.reason}"
                )
            except OverBudget as error:
                result.message = str(error)
        result.samples, result.billed_usd = commits.samples, commits.bill
        steps.publish(f"backslide-bisect-{loaded.name}", textwrap.indent(str(result), "    "))
        return result

    return run_flow(
        "backslide-bisect",
        body,
        direct=direct,
        run_name=loaded.name,
        store_root=store_root(store),
        parameters={"suite": loaded.name, "good": good or "baseline", "bad": bad},
    )


def _find(search: "_Search") -> None:
    steps, question, commits, result = search.steps, search.question, search.commits, search.result
    pair = steps.call(compare_ends, commits, question.good, question.bad, question.cases)
    if not pair.differs:
        result.outcome, result.message = steps.call(blame_no_commit, question, pair, commits.models)
        return
    ends = pair.ends()
    search.record(BisectStep(question.good, CommitVerdict.GOOD, *ends.good.count()))
    search.record(BisectStep(question.bad, CommitVerdict.BAD, *ends.bad.count()))
    for search.number in range(SEARCHES):
        line = search.narrow(question.good, question.bad, ends)
        whole = (line[0], line[-1]) == (question.good, question.bad)
        proof = pair if whole else steps.call(confirm, commits, line[0], line[-1], ends, search.number)
        if proof.differs:
            steps.call(blame_commits, result, question, line, proof, ends)
            return
    result.message = (
        "The bad commit does worse than the good one, but new samples confirmed no single drop between them. "
        "It may have come in small steps. Name the worst case with --case."
    )


@dataclass
class _Search:
    steps: Steps
    question: BisectQuestion
    commits: Versions[str]
    result: BisectResult
    on_step: Callable[[BisectStep], None]
    number: int = 0

    def record(self, step: BisectStep) -> CommitVerdict:
        self.result.steps.append(step)
        self.on_step(step)
        return step.verdict

    def narrow(self, good: str, bad: str, ends: Ends) -> list[str]:
        """The commits from the last good one to the first bad one. A merge is followed into its branch."""
        repository = self.question.repository
        line = self._halve(repository.line(good, bad), ends)
        for tip in repository.parents(line[1]) if len(line) == 2 else ():
            fork = repository.fork(line[0], tip)
            # A branch that began before a fix fails for want of it, and then only the merge can be named.
            if fork not in (None, tip) and self._try(tip, ends) == CommitVerdict.BAD:
                assert fork
                if fork == line[0] or self._try(fork, ends) == CommitVerdict.GOOD:
                    self.result.notes.append(f"It came in with the merge {line[1][:8]}.")
                    return self.narrow(fork, tip, ends)
        return line

    def _halve(self, line: list[str], ends: Ends) -> list[str]:
        if self.number == 0 and len(line) > 2:
            stored = self.steps.call(
                recall_stored_runs, self.question.today, line[1:-1], ends, self.commits.models
            )
            for step in sorted(stored, key=lambda step: step.verdict != CommitVerdict.GOOD):
                if step.commit in line[1:-1]:
                    line = _cut(line, step.commit, self.record(step))
        skipped: set[str] = set()
        while len(skipped) < MOST_SKIPPED and (commit := _middle(line, skipped)):
            if (verdict := self._try(commit, ends)) == CommitVerdict.SKIPPED:
                skipped.add(commit)
            line = _cut(line, commit, verdict)
        return line

    def _try(self, commit: str, ends: Ends) -> CommitVerdict:
        return self.record(self.steps.call(try_commit, self.commits, commit, ends, self.number))


def _cut(line: list[str], commit: str, verdict: CommitVerdict) -> list[str]:
    at = line.index(commit)
    return {CommitVerdict.GOOD: line[at:], CommitVerdict.BAD: line[: at + 1]}.get(verdict, line)


def _middle(line: list[str], skipped: set[str]) -> str | None:
    """The middle of the longest untried stretch, since commits that do not run tend to be neighbours."""
    tried = [0, *(at for at, commit in enumerate(line) if commit in skipped), len(line) - 1]
    start, end = max(pairwise(tried), key=lambda stretch: stretch[1] - stretch[0])
    return line[(start + end) // 2] if end - start > 1 else None
