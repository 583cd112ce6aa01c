"""What a grader is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from backslide.calls.record import Call
    from backslide.case import Case

Signal = Literal["format_failure", "wrong_refusal", "wrong_compliance", "escalated"]


@dataclass(slots=True)
class Grade:
    """A check's result. A score with no `passed` passes at the grader's threshold.

    `signals` feed the dashboard rates. A grade that has only signals is an observation, not a check.
    """

    passed: bool | None = None
    score: float | None = None
    reason: str | None = None
    signals: Mapping[Signal, bool] | None = None


@dataclass(slots=True)
class Sample:
    """How an output came about. A grader gets it by having a parameter named `sample`.

    `calls` are the task's model calls, `sandbox` is what the suite's sandbox yielded, and
    `baseline_output()` is the stored text of the baseline run's output for this case, if at hand.
    """

    index: int = 0
    calls: Sequence[Call] = ()
    latency_ms: float = 0.0
    cost_usd: float | None = None
    sandbox: Any = None
    baseline_output: Callable[[], str | None] = lambda: None


@dataclass(frozen=True, slots=True)
class Grader:
    """A grading function with its settings. Plain functions are wrapped in one by the suite.

    `function` takes `(case, output)` and optionally `sample`, and may be async. It returns a bool, a 0-1
    score, a `Grade`, a dict of named ones, or None for "does not apply". If it raises, that is a grader
    error.
    """

    function: Callable[..., Any]
    name: str
    #: Whatever decides the grades, as JSON-like values, patterns, classes and users' functions. It is
    #: fingerprinted in place of the source of `function`. None: fingerprint the source.
    identity: Any = None
    threshold: float = 0.5
    #: The model that it calls. Graders with one run last, and can be skipped on a failed sample.
    model: str | None = None
    #: It never waits or runs users' code, so it may run on the event loop.
    quick: bool = False
    #: Called on each case before any model call; raises InputError if the case cannot be graded.
    validate: Callable[[Case], object] | None = field(default=None, repr=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)
