"""Limits on what one sample may cost and how long it may take."""

from typing import Any

from backslide.case import Case
from backslide.grade import Grade, Grader, Sample


def max_cost(usd: float) -> Grader:
    """The task's model calls cost at most this. A replayed call counts at the price of its first draw."""

    def grade(case: Case, output: Any, sample: Sample) -> bool | Grade:
        if sample.cost_usd is None:
            why = next((call.unpriced for call in sample.calls if call.unpriced), None)
            raise ValueError(
                f"the cost is unknown: {why or 'give the model a price with Suite(models=Models(prices=...))'}"
            )
        return sample.cost_usd <= usd or Grade(False, reason=f"cost ${sample.cost_usd:.6g}, over ${usd:g}")

    return Grader(grade, "max_cost", ("max_cost", usd), quick=True)


def max_latency(*, seconds: float) -> Grader:
    def grade(case: Case, output: Any, sample: Sample) -> bool | Grade:
        took = sample.latency_ms / 1000
        return took <= seconds or Grade(False, reason=f"took {took:.3g} s, over {seconds:g} s")

    return Grader(grade, "max_latency", ("max_latency", seconds), quick=True)
