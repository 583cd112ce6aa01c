"""The samples of one version of the application, and the exact test between two versions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

import numpy as np

from backslide.gate.exact import Counts, weighted_p
from backslide.states import SCORED, Outcome
from backslide.tasks.search.messages import DrawnSample

Version_contra = TypeVar("Version_contra", contravariant=True)


class SampleSource(Protocol[Version_contra]):
    def draw(self, version: Version_contra, cases: Sequence[str], samples: range, /) -> list[DrawnSample]: ...


class SampleSet:
    """The samples of one version, by case. Samples that replay the same model replies count once."""

    def __init__(self, rows: Iterable[DrawnSample] = ()) -> None:
        self._scored: dict[str, list[DrawnSample]] = defaultdict(list)
        self._replies: set[tuple[str, str | None]] = set()
        self.unscored: list[DrawnSample] = []
        self.add(rows)

    def add(self, rows: Iterable[DrawnSample]) -> None:
        for row in rows:
            key = (row.case_id, row.replies)
            if row.outcome not in SCORED:
                self.unscored.append(row)
            elif row.replies is None or key not in self._replies:
                self._replies.add(key)
                self._scored[row.case_id].append(row)

    def rows(self, cases: Iterable[str] | None = None) -> list[DrawnSample]:
        return [
            row for case in (list(self._scored) if cases is None else cases) for row in self._scored[case]
        ]

    def count(self, *cases: str) -> tuple[int, int]:
        """Passes and scored samples, of these cases or of all."""
        rows = self.rows(cases or None)
        return sum(row.outcome == Outcome.PASS for row in rows), len(rows)

    def rate(self, case: str) -> float:
        """The case's pass rate, with half a pass and half a failure added (Jeffreys) so it is never 0 or 1."""
        passes, samples = self.count(case)
        return (passes + 0.5) / (samples + 1)

    def crashes(self) -> set[str]:
        """The errors that the task raised, without locations and numbers, which differ between versions."""
        errors = (row.error or "" for row in self.rows() if row.outcome == Outcome.TASK_ERROR)
        return {re.sub(r" \([^()]*, line \d+\)$|\d+", "", error) for error in errors}

    def unusable(self, bad: "SampleSet | None" = None) -> str | None:
        """Why these samples cannot judge their version, or None. Crashes that `bad` has too count as failures."""
        rows = self.rows()
        errors = [row for row in self.unscored if row.outcome != Outcome.UNGRADED]
        if not rows or len(errors) > len(rows):
            cause = errors[0].error if errors else "No check applied."
            return f"its samples could not be scored: {cause}"
        if all(row.outcome == Outcome.TASK_ERROR for row in rows) and not (
            bad and self.crashes() & bad.crashes()
        ):
            return f"it only crashes: {rows[0].error}"
        return None


def drop_p(before: SampleSet, after: SampleSet, cases: Sequence[str]) -> float:
    """The gate's exact test: the chance of such a drop if the two versions behave alike."""
    counts = np.array([(*before.count(case), *after.count(case)) for case in cases])
    return weighted_p(Counts(*counts.T)).p
