"""What the gate is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import polars as pl

SCORED = ("pass", "fail", "task_error")  # The outcomes that count in a pass rate.


@dataclass(frozen=True, slots=True)
class Evidence:
    """The samples of one side of a comparison, in no particular order.

    samples: case_id, sample, outcome, replies, cost_usd, latency_ms, format_failure, wrong_refusal,
        escalated. `replies` names the task's model replies: two samples share it only if one is a
        replay of the other. It is null where that is unknown. The last three are nullable booleans.
    grades: case_id, sample, grader, passed, score. `passed` is null after a grader's error, and `score`
        is null for a plain check. A sample with a task error has no grades.
    """

    samples: pl.DataFrame
    grades: pl.DataFrame
    random_code: bool = False  # The same replies were seen to give this side different outcomes.


#: Given the sample numbers wanted of each case, draws them. It returns fewer when cut short.
Draw = Callable[[Mapping[str, range]], Evidence]
