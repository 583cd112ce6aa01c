import numpy as np
import polars as pl
import pytest

from backslide.tasks.scheduled.canary import choose_canary
from backslide.tasks.shift import find_shift


def cases(**sizes):
    rows = [(f"{name}-{n}", name, float(n)) for name, size in sizes.items() for n in range(size)]
    frame = pl.DataFrame(rows, schema=["case_id", "category", "drawn_at"], orient="row")
    return frame.with_columns(
        input_hash="case_id", difficulty=None, holdout=False, bug=False, must_pass=False
    )


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"a": 500, "b": 8, "c": 1}, {"a": 72, "b": 2, "c": 1}),
        ({"a": 40, "b": 40}, {"a": 15, "b": 15}),
        ({"a": 9, "b": 3}, {"a": 9, "b": 3}),
    ],
)
def test_the_canary_is_the_oldest_seventh_and_at_least_a_smoke_suite(sizes, expected):
    chosen = choose_canary(cases(**sizes).reverse(), cases(**sizes))
    assert set(chosen["case_id"]) == {f"{name}-{n}" for name, size in expected.items() for n in range(size)}


def test_cases_that_share_recordings_count_once():
    twins = cases(a=20).with_columns(input_hash=pl.lit("same"))
    assert choose_canary(twins, twins)["case_id"].to_list() == ["a-0"]


def side(rng, chances, length=100):
    ids = np.repeat(np.arange(len(chances)), 3)
    passed = rng.random(len(ids)) < chances[ids]
    lengths = rng.poisson(length + 50 * passed)
    return pl.DataFrame({"case_id": ids, "category": ids % 3, "passed": passed, "length": lengths})


def test_an_unchanged_noisy_model_fires_on_at_most_one_night_in_twenty():
    rng = np.random.default_rng(1)
    chances = rng.uniform(0.2, 0.8, 60)
    assert sum(find_shift(side(rng, chances), side(rng, chances)) is not None for _ in range(300)) <= 15


def test_changes_that_cancel_out_and_a_change_of_manner_alone_are_seen():
    rng = np.random.default_rng(2)
    before, after = np.tile([0.95, 0.5, 0.5], 12), np.tile([0.05, 0.95, 0.95], 12)
    assert find_shift(side(rng, before), side(rng, after)).what == "the pass rate of 0"
    sure = np.ones(30)
    assert find_shift(side(rng, sure), side(rng, sure, length=140)).what == "the length of the outputs"


def test_nothing_to_compare_is_no_change():
    new = side(np.random.default_rng(3), np.ones(30))
    assert find_shift(new.clear(), new) is None
    assert find_shift(new.clear(), new.clear()) is None
