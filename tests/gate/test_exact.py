from collections import defaultdict
from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from scipy import stats

from backslide.gate import exact
from backslide.gate.exact import Counts, case_p, count_p, weighted_p
from backslide.gate.intervals import bootstrap_means
from backslide.gate.measure import split_counts


def flips(broke, fixed):
    old = np.r_[np.ones(broke, int), np.zeros(fixed, int)]
    return Counts(old, np.ones_like(old), 1 - old, np.ones_like(old))


@pytest.mark.parametrize(
    "broke, fixed", [(3, 0), (9, 10), (209, 152), (900, 1), (5200, 3300), (30_000, 30_500)]
)
def test_one_sample_a_case_is_mcnemar(broke, fixed):
    expected = pytest.approx(stats.binom.cdf(fixed, broke + fixed, 0.5), rel=1e-6, abs=0)
    assert count_p(flips(broke, fixed)) == expected
    assert weighted_p(flips(broke, fixed)).p == expected


@pytest.mark.parametrize("row", [(3, 3, 0, 3), (9, 10, 4, 30), (1, 3, 2, 3), (0, 3, 0, 3), (3, 3, 1, 60)])
def test_one_case_is_fisher(row):
    old_passes, old, new_passes, new = row
    table = [[old_passes, old - old_passes], [new_passes, new - new_passes]]
    expected = pytest.approx(stats.fisher_exact(table, alternative="greater").pvalue)
    assert case_p(*row) == expected
    assert count_p(Counts(*np.array([row]).T)) == expected


def test_p_values_agree_with_every_relabelling_of_the_samples():
    pooled, old = [[1, 1, 1, 0, 0], [1, 0, 0, 0], [1, 1, 1, 1, 0, 0], [1, 1, 0]], np.array([2, 1, 3, 2])
    new, totals = np.array([len(case) for case in pooled]) - old, np.array([sum(case) for case in pooled])
    shares = np.array(
        list(product(*(map(sum, combinations(case, n)) for case, n in zip(pooled, new, strict=True))))
    )
    chances = defaultdict(float)
    for share, ways in zip(*np.unique(shares, axis=0, return_counts=True), strict=True):
        counts = Counts(totals - share, old, share, new)
        assert count_p(counts) == pytest.approx((shares.sum(axis=1) <= share.sum()).mean())
        chances[round(weighted_p(counts).p, 12)] += ways / len(shares)
    # An exact p-value is its own distribution function.
    assert np.cumsum([chances[p] for p in sorted(chances)]) == pytest.approx(sorted(chances))


@pytest.mark.parametrize("factor", [1.05, 1.0, 0.9, 0.3])
def test_the_transform_agrees_with_direct_convolution(monkeypatch, factor):
    rng = np.random.default_rng(1)
    chance, old, new = rng.uniform(0.2, 0.9, 150), rng.integers(1, 11, 150), rng.integers(1, 16, 150)
    counts = Counts(rng.binomial(old, chance), old, rng.binomial(new, chance * factor), new)
    found = []
    for most in (0, np.inf):
        monkeypatch.setattr(exact, "MOST_DIRECT", most)
        found.append([count_p(counts), *weighted_p(counts)])
    assert found[0] == pytest.approx(found[1], rel=1e-6, abs=0)


def test_scores_are_cut_between_their_clusters_whichever_run_they_are_from():
    case, value = np.array([0, 0, 0, 0, 0, 1, 1, 1]), np.array([0.9, 0.5, 0.88, 0.52, 0.45, 0.7, 0.7, 0.7])
    for old in map(np.array, product([True, False], repeat=len(case))):
        counts = split_counts(case[old], value[old], case[~old], value[~old], 2)
        assert counts.old_passes.tolist() == [(value[old] > 0.8).sum(), 0]
        assert counts.new_passes.tolist() == [(value[~old] > 0.8).sum(), 0]


def test_score_intervals():
    scores = np.random.default_rng(0).beta(4, 2, 5000)
    values = [*scores, *[1.0] * 20, *[1.0] * 15, *[0.0] * 25, None]
    frame = pl.DataFrame({"grader": ["a"] * 5000 + ["b"] * 20 + ["c"] * 40 + ["d"], "score": values})
    found = bootstrap_means(frame, ["grader"], "score")
    assert found.equals(bootstrap_means(frame.reverse(), ["grader"], "score"))
    large, agreeing, binary, empty = found.drop("grader").rows()
    assert large == pytest.approx(stats.norm.interval(0.95, scores.mean(), stats.sem(scores)), abs=5e-4)
    assert agreeing == pytest.approx((stats.beta.ppf(0.025, 20.5, 0.5), 1), abs=0.015)
    assert binary == pytest.approx(stats.beta.interval(0.95, 15.5, 25.5), abs=0.015)
    assert empty == (None, None)
