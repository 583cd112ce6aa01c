"""What a search and the process of one version say to each other, as a line of JSON each."""

from dataclasses import dataclass, field
from typing import Self

import orjson

from backslide.states import Outcome


@dataclass(frozen=True, slots=True)
class ServedModel:
    """A model that was asked for, and the version that the provider said it served."""

    model: str | None
    version: str | None


@dataclass(frozen=True, slots=True)
class DrawnSample:
    """`replies` identifies the model replies behind the sample, so that a replay can be recognised."""

    case_id: str
    outcome: Outcome
    replies: str | None = None
    error: str | None = None
    output: str | None = None


@dataclass(frozen=True, slots=True)
class DrawRequest:
    """Draw these sample numbers of each case. `spent` is what all versions have used of `budget`."""

    cases: list[str]
    samples: list[int]
    budget: float | None
    spent: float


@dataclass(slots=True)
class DrawReply:
    """The answer to a request. A process also sends one when it has loaded, or has failed to."""

    samples: list[DrawnSample] = field(default_factory=list)
    models: list[ServedModel] = field(default_factory=list)
    billed_usd: float = 0.0
    unpriced: bool = False  # Some call's price is unknown.
    over_budget: str | None = None
    error: str | None = None  # Why the version cannot be sampled.

    @classmethod
    def parse(cls, line: bytes) -> Self:
        fields = orjson.loads(line)
        samples = [DrawnSample(**row | {"outcome": Outcome(row["outcome"])}) for row in fields.pop("samples")]
        return cls(samples, [ServedModel(**row) for row in fields.pop("models")], **fields)
