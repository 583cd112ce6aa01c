"""A question that the gate asks about a drop, and how it ends."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Resolution = Literal["open", "cleared", "proven", "replay", "strict", "unscored", "cut_short", "capped"]
BLOCKING = ("proven", "replay", "strict")


@dataclass(slots=True)
class DropQuestion:
    """Did one measure drop, on these cases?"""

    measure: int
    scope: Literal["overall", "category", "case", "relapse"]
    category: int | None
    cases: np.ndarray
    level: float
    sizes: tuple[int, ...]  # samples a case at each look; probes a case, if it is asked of probes
    look: int = 0
    answer: Resolution = "open"
    p: float | None = None  # at the last look made
    drop: float = 0.0  # on all samples drawn; for a case, that of its category
    measuring: bool = False  # the case is proven, and its category's drop is being measured
    of_probes: bool = False
