"""The samples of one commit, and what they say beside those of a good commit and a bad one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import log
from typing import Any, Literal

import numpy as np

from backslide.gate.evidence import SCORED
from backslide.gate.exact import Counts, weighted_p

CLEAR = log(1000)  # Wald's bound on the log likelihood ratio, for about one wrong step in a thousand
WORSE, NO_WORSE = 0.001, 0.05  # levels of the exact test against the good commit
MOST_TELLING = 20

Verdict = Literal["good", "bad"]


class Tally:
    """Takes rows of case_id, outcome, replies and error. A replay of a sample that it has counts once."""

    def __init__(self, rows: Iterable[dict[str, Any]] = ()) -> None:
        self._scored: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._replies: set[tuple[str, str]] = set()
        self.unscored: list[dict[str, Any]] = []
        self.add(rows)

    def add(self, rows: Iterable[dict[str, Any]]) -> None:
        for row in rows:
            key = (row["case_id"], row["replies"])
            if row["outcome"] not in SCORED:
                self.unscored.append(row)
            elif row["replies"] is None or key not in self._replies:
                self._replies.add(key)
                self._scored[row["case_id"]].append(row)

    def rows(self, cases: Iterable[str] | None = None) -> list[dict[str, Any]]:
        return [
            row for case in (list(self._scored) if cases is None else cases) for row in self._scored[case]
        ]

    def count(self, *cases: str) -> tuple[int, int]:
        """Passes and scored samples, of these cases or of all."""
        rows = self.rows(cases or None)
        return sum(row["outcome"] == "pass" for row in rows), len(rows)

    def rate(self, case: str) -> float:
        """Half a pass and half a failure are added (Jeffreys), so that no one sample is decisive."""
        passes, samples = self.count(case)
        return (passes + 0.5) / (samples + 1)

    def crashes(self) -> set[str]:
        """The errors that the task raised, less their places and figures, which differ between commits."""
        errors = (row["error"] or "" for row in self.rows() if row["outcome"] == "task_error")
        return {re.sub(r" \([^()]*, line \d+\)$|\d+", "", error) for error in errors}

    def unusable(self, bad: "Tally | None" = None) -> str | None:
        """Why these samples say nothing of their commit. To crash as the `bad` commit does is to fail."""
        rows = self.rows()
        errors = [row for row in self.unscored if row["outcome"] != "ungraded"]
        if not rows or len(errors) > len(rows):
            cause = errors[0]["error"] if errors else "No check applied."
            return f"its samples could not be scored: {cause}"
        if all(row["outcome"] == "task_error" for row in rows) and not (
            bad and self.crashes() & bad.crashes()
        ):
            return f"it only crashes: {rows[0]['error']}"
        return None


def drop_p(before: Tally, after: Tally, cases: Sequence[str]) -> float:
    """The gate's exact test: the chance of such a drop if the two commits behave alike."""
    counts = np.array([(*before.count(case), *after.count(case)) for case in cases])
    return weighted_p(Counts(*counts.T)).p


def varying(good: Tally, bad: Tally, cases: Sequence[str]) -> list[str]:
    """Those that have both passed and failed. The exact test is conditional on that, so stays valid."""
    totals = {case: np.add(good.count(case), bad.count(case)) for case in cases}
    return [case for case, (passes, samples) in totals.items() if 0 < passes < samples]


def dropped(good: Tally, bad: Tally, cases: Sequence[str]) -> list[str]:
    """The cases that fell at least half as far as the one that fell most, worst first."""
    gaps = {case: good.rate(case) - bad.rate(case) for case in cases}
    least = max(gaps.values()) / 2
    return sorted((case for case in cases if gaps[case] >= least > 0), key=lambda case: -gaps[case])


@dataclass(frozen=True, slots=True)
class Ends:
    """How the telling cases do at the good commit and at the bad one, on samples that did not select them."""

    cases: list[str]
    good: Tally
    bad: Tally

    def verdict(self, tally: Tally, *, last: bool = False) -> Verdict | None:
        """None until it is clear. A commit that has only a part of the drop is bad too."""
        ratio, p = self._log_ratio(tally), drop_p(self.good, tally, self.cases)
        if ratio <= -CLEAR or p <= WORSE:
            return "bad"
        return "good" if ratio >= CLEAR and (last or p > NO_WORSE) else None

    def _log_ratio(self, tally: Tally) -> float:
        """Of the likelihood at the good commit's rates to that at the bad one's (Wald, 1945)."""
        total = 0.0
        for case in self.cases:
            good, bad, (passes, samples) = self.good.rate(case), self.bad.rate(case), tally.count(case)
            if good > bad:
                total += passes * log(good / bad) + (samples - passes) * log((1 - good) / (1 - bad))
        return total
