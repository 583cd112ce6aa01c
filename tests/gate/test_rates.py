"""Seeded simulations, with fewer trials than the benchmark and the same targets."""

import importlib
from pathlib import Path

import numpy as np
import pytest

from backslide.gate.comparison import Comparison
from backslide.gate.looks import Looks
from backslide.gate.measure import Measure
from backslide.gate.plan import CASE_SIZES, look_share
from backslide.gate.settings import Gate


@pytest.fixture
def suites(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("gate_suites")


@pytest.mark.parametrize(
    "shape, settings",
    [
        ((6, 10, 3), {}),
        ((3, 5, 10), {"graders": 3}),
        ((6, 10, 1), {"flaky": 0.6}),
        ((5, 12, 3), {"flaky": 0.6, "scored": True, "errors": 0.01}),
    ],
)
def test_unchanged_suites_pass(suites, shape, settings):
    scenario = suites.Scenario(*shape, **settings)
    stopped, extra = suites.measure(scenario, 400)
    assert stopped <= 0.05
    assert extra <= 0.3 or scenario.flaky > 0.2


@pytest.mark.parametrize(
    "shape, change, least",
    [
        ((6, 10, 3), {"broken": 2}, 0.95),
        ((6, 10, 10), {"broken": 1}, 0.85),
        ((6, 10, 3), {"factor": 0.7}, 0.7),
        ((8, 25, 3), {"broken": 3}, 0.9),
        ((8, 25, 3), {"factor": 0.8}, 0.8),
    ],
)
def test_regressions_block(suites, shape, change, least):
    assert suites.measure(suites.Scenario(*shape, **change), 250)[0] >= least


def test_bugs_that_were_lucky_in_the_baseline_raise_no_false_alarms(suites):
    scenario, chances, rng = suites.Scenario(2, 15, 3), np.full(30, 0.5), np.random.default_rng(0)
    blocked = 0
    for _ in range(200):
        (old,), (new,) = (scenario.sample(rng, chances, 0, 3) for _ in range(2))
        measures = [Measure("outcome", None, old, new)]
        comparison = Comparison(Gate(), ["a", "b"], scenario.category, np.ones(30, bool), measures)
        looks = Looks(comparison, lambda have, want: scenario.sample(rng, chances, have, want))
        looks.settle()
        blocked += any(question.answer != "cleared" for question in looks.questions)
    assert blocked <= 10


@pytest.mark.parametrize("shape", [(1, 60, 1), (6, 10, 3), (40, 25, 10)])
@pytest.mark.parametrize("can_draw", [True, False])
def test_every_look_of_every_test_adds_up_to_alpha(suites, shape, can_draw):
    scenario, rng = suites.Scenario(*shape, graders=3, scored=True), np.random.default_rng(0)
    chances, _ = scenario.chances(rng)
    comparison = suites.compare(scenario, *(scenario.sample(rng, chances, 0, n) for n in (shape[2], 3)))
    comparison.bug[:4], comparison.gate = True, Gate(max_cost_rise=10)
    plan = comparison.plan(can_draw)

    def spent(level, sizes):
        return sum(level * look_share(look, len(sizes)) for look in range(len(sizes)))

    total = plan.allowance("limit") + 4 * spent(plan.allowance("relapse"), plan.sizes(1, CASE_SIZES))
    for measure in comparison.measures:
        total += spent(plan.level(measure.kind, "overall"), plan.sizes(plan.cases))
        total += plan.categories * spent(plan.level(measure.kind, "category"), plan.sizes(scenario.size))
        total += plan.cases * spent(plan.level(measure.kind, "case"), plan.sizes(1, CASE_SIZES))
    assert total == pytest.approx(0.05)


def test_a_large_suite_is_settled_on_its_first_samples(suites):
    assert suites.measure(suites.Scenario(10, 10_000, 3), 1).tolist() == [0, 0]
    assert suites.measure(suites.Scenario(10, 10_000, 3, factor=0.92), 1).tolist() == [1, 0]
