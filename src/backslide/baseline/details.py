"""The `details` column of a stored comparison."""

from dataclasses import dataclass, field
from typing import Self

import orjson

from backslide.baseline.changes import Change
from backslide.grade import JudgeStatus


@dataclass(slots=True)
class Details:
    changes: list[Change] = field(default_factory=list)
    judges: list[JudgeStatus] = field(default_factory=list)
    alpha: float | None = None  # what pairwise judges left for the other tests, if they took a share
    random_code: bool = False  # The same replies were seen to give different outcomes.
    not_regraded: str = ""  # why a changed judge could not grade the baseline again
    baseline_checks: dict[str, dict[str, float | None]] = field(default_factory=dict)  # pass_rate, mean_score

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = orjson.loads(text)
        stored["changes"] = [Change(**change) for change in stored.get("changes", [])]
        stored["judges"] = [JudgeStatus(**status) for status in stored.get("judges", [])]
        return cls(**stored)
