"""What a suite asks of the gate."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Gate:
    max_drop: float | Mapping[str, float] = 5
    alpha: float = 0.05
    threshold: float | None = None
    second_look: bool = True
