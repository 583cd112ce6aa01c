"""How one run of a suite is made."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from backslide.cases.select import Selection
from backslide.errors import InputError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

MAX_SAMPLES = 1000
MAX_CONCURRENCY = 2000
TRIGGERS = ("manual", "schedule", "model_changed")


@dataclass(frozen=True, slots=True)
class Options:
    """None leaves a setting to the suite."""

    store: str | None = None
    baseline: str | None = None  # a run or a file; by default the suite's baseline file
    samples: int | None = None
    concurrency: int | None = None
    threshold: float | None = None
    selection: Selection = field(default_factory=Selection)
    failed: bool = False  # only the cases that failed in the last run
    variant: str | None = None
    direct: bool = False
    dask: str | None = None  # a number of local worker processes, or a scheduler's address
    fresh: bool = False
    offline: bool = False
    budget: float | None = None  # US dollars
    max_calls: int | None = None
    resume: bool = False
    retry: bool = False  # draw again only the samples of the last run that ended in an error
    extend: str | None = None  # a run whose samples are kept, so that only further ones are drawn
    regrade: str | None = None  # a run whose outputs are graded again, with no task call
    compare: bool = True  # False: report the rates, with no baseline and no gate
    trigger: str = "manual"

    def __post_init__(self) -> None:
        for name, most in (("samples", MAX_SAMPLES), ("concurrency", MAX_CONCURRENCY), ("max_calls", 10**9)):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), most)
        if self.budget not in (None, 0):
            check_positive("budget", self.budget, "US dollars")
        if self.trigger not in TRIGGERS:
            raise InputError(f"The trigger must be one of {', '.join(TRIGGERS)}, not {self.trigger!r}.")
        for first, second in (("fresh", "offline"), ("resume", "retry")):
            if getattr(self, first) and getattr(self, second):
                raise InputError(f"--{first} and --{second} contradict each other. Give one of them.")

    @classmethod
    def of(cls, **given: Any) -> Options:
        """From keywords, where those of `Selection` may stand among them, or from a stored run's options."""
        chosen = given.pop("selection", None) or {
            item.name: given.pop(item.name) for item in fields(Selection) if item.name in given
        }
        if isinstance(chosen, dict):
            chosen = Selection(**{name: _as_tuple(value) for name, value in chosen.items()})
        if unknown := set(given) - {item.name for item in fields(cls)}:
            raise InputError(f'A run has no option "{min(unknown)}". See docs/suites.md for those it has.')
        for name in ("store", "baseline"):
            if given.get(name) is not None:
                given[name] = getattr(given[name], "run_id", None) or os.fspath(given[name])
        return cls(selection=chosen, **given)


@dataclass(slots=True)
class Host:
    """What ties a run to the program that started it."""

    progress: Callable[[str, int, int], None] | None = None  # phase, samples done, samples in all
    loop: AbstractEventLoop | None = None
    cancelled: bool = False


def check_count(name: str, value: object, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
        raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")


def check_positive(name: str, value: object, unit: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InputError(f"{name} must be a number of {unit} above 0, not {value!r}.")


def _as_tuple(value: Any) -> Any:
    if isinstance(value, bool):
        return value
    return (value,) if isinstance(value, str) else tuple(value or ())
