"""The gate where the baseline has probes. `bench` gives the first samples, and `probed` both sides' probes."""

import sys
from itertools import product
from math import comb
from pathlib import Path

import numpy as np
import pytest

from backslide.gate.decide import decide
from backslide.gate.evidence import Probes
from backslide.gate.exact import case_p
from backslide.gate.settings import Gate

FRAGILE = "PFPFFPPFPF"


@pytest.fixture
def probed(bench):
    """`old` and `new` give some cases' probes. The others' are as their first samples."""

    def verdict(old=(), new=(), gate=None, most=None, samples=3, **inputs):
        before, after = bench.before | dict(old), bench.before | bench.after | dict(new)
        bench.probes = 0

        def draw(wanted):
            bench.probes += sum(map(len, wanted.values()))
            return bench.evidence(after, wanted if most is None or bench.probes <= most else {})

        probes = Probes(bench.evidence(before, dict.fromkeys(before, range(10))), draw)
        bench.decision = decide(*bench.inputs(samples, samples, **inputs), gate or Gate(), bench.draw, probes)
        return bench.decision.verdict

    return verdict


def ids(count, category="a"):
    return [f"{category}{n}" for n in range(count)]


def test_an_unchanged_run_draws_nothing(bench, probed):
    assert (probed(), bench.probes, bench.extra) == ("pass", 0, 0)


def test_fragile_cases_that_flip_pass_at_little_cost(bench, probed):
    bench.after, fragile = dict.fromkeys(ids(3), "F"), dict.fromkeys(ids(3), FRAGILE)
    assert bench.decide() == "regression"
    bench.rounds.clear()
    assert probed(fragile, fragile) == "pass"
    assert bench.probes + bench.extra <= 0.3 * 180
    [watched] = bench.found("category", "watch")
    assert "dropped 30 points" in watched.message and "3 fragile cases flipped" in watched.message


@pytest.mark.parametrize("samples", [1, 3])
def test_firm_cases_that_break_block(bench, probed, samples):
    bench.after = dict.fromkeys(ids(2), "F")
    assert (probed(samples=samples), bench.named()) == ("regression", ["a"])
    assert "2 firm cases broke." in bench.found("category")[0].message


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize(("categories", "size"), [(1, 10), (6, 10), (26, 10), (6, 19)])
def test_one_broken_case_blocks_where_no_case_is_fragile(bench, probed, categories, size, samples):
    bench.before = {case: "P" for n in range(categories) for case in ids(size, chr(ord("a") + n))}
    bench.after = {"a0": "F"}
    assert (probed(samples=samples), bench.named()) == ("regression", ["a"])
    assert "1 firm case broke." in bench.found("category")[0].message


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize(("categories", "firm"), [(6, "P"), (20, "P"), (20, "PPPPPPPPPF")])
def test_a_firm_case_that_breaks_alone_blocks_beside_fragile_ones(bench, probed, categories, firm, samples):
    names = [chr(ord("a") + n) for n in range(categories)]
    bench.before = {case: "F" if case[1] == "9" else "P" for name in names for case in ids(10, name)}
    bench.after = {"a0": "F"}
    fragile = {f"{name}{n}": FRAGILE for name in names for n in (8, 9)}
    assert (probed(fragile | {"a0": firm}, fragile, samples=samples), bench.named()) == ("regression", ["a"])
    assert probed(fragile | {"a0": firm}, fragile | {"a0": FRAGILE}, samples=samples) == "pass"


def test_lucky_gains_do_not_hide_firm_losses(bench, probed):
    lucky = dict.fromkeys(["a7", "a8", "a9"], FRAGILE)
    bench.before |= dict.fromkeys(lucky, "F")
    bench.after = dict.fromkeys(ids(2), "F") | dict.fromkeys(lucky, "P")
    assert (probed(lucky, lucky), bench.named()) == ("regression", ["a"])


def test_firm_gains_offset_firm_losses(bench, probed):
    bench.before |= {"a8": "F", "a9": "F"}
    bench.after = {"a0": "F", "a1": "F", "a8": "P", "a9": "P"}
    assert probed() == "pass"


def test_a_large_drop_blocks_though_every_case_is_fragile(bench, probed):
    bench.after, fragile = dict.fromkeys(ids(5), "F"), dict.fromkeys(ids(10), FRAGILE)
    assert (probed(fragile, fragile), bench.named()) == ("regression", ["a"])


@pytest.mark.parametrize(
    "settings",
    [{"must_pass": ["a0"]}, {"bugs": ["a0"]}, {"gate": Gate(strict=True)}, {"gate": Gate(threshold=0.99)}],
)
def test_some_rules_hold_whatever_probes_say(bench, probed, settings):
    bench.after, fragile = {"a0": "F"}, {"a0": FRAGILE}
    assert probed(fragile, fragile) == "pass"
    assert probed(fragile, fragile, **settings) == "regression"


def test_proof_by_replay_holds_whatever_probes_say(bench, probed):
    bench.before["a0"] = lambda n: {"replies": f"r{n}"}
    bench.after["a0"] = lambda n: {"replies": f"r{n}", "outcome": "F"}
    assert (probed({"a0": FRAGILE}, {"a0": FRAGILE}), bench.probes) == ("regression", 0)


def test_cases_without_probes_are_tested_as_before(bench, probed):
    bench.after = dict.fromkeys(ids(2), "F")
    assert probed(dict.fromkeys(ids(2), "U"), dict.fromkeys(ids(2), "P")) == "regression"


@pytest.mark.parametrize("fault", [{"most": 3}, {"new": dict.fromkeys(ids(2), "E")}])
def test_probes_that_are_cut_short_or_unscored_could_not_tell(bench, probed, fault):
    bench.after = dict.fromkeys(ids(2), "F")
    assert probed(**fault) == "inconclusive"


def test_a_check_that_breaks_in_failing_cases_blocks(bench, probed):
    def grades(polite):
        return lambda n: {"outcome": "F", "grades": {"right": False, "polite": polite}}

    bench.before |= dict.fromkeys(ids(3), grades(True))
    bench.after = dict.fromkeys(ids(3), grades(False))
    assert probed() == "regression"
    assert {finding.measure for finding in bench.found("check")} == {"polite"}


def test_a_score_that_slips_everywhere_blocks(bench, probed):
    bench.before = dict.fromkeys(bench.before, lambda n: {"grades": {"quality": 0.9}})
    bench.after = dict.fromkeys(ids(10), lambda n: {"grades": {"quality": 0.75}})
    assert (probed(), bench.named()) == ("regression", ["a"])


def test_copies_from_the_applications_cache_are_not_independent_samples(bench):
    def cached(outcome, run):
        return lambda n: {"outcome": outcome, "replies": None if n else run}

    bench.before = dict.fromkeys(bench.before, cached("P", "old"))
    bench.after = dict.fromkeys(bench.before, cached("P", "new")) | dict.fromkeys(ids(2), cached("F", "new"))
    assert bench.decide() == "pass"
    bench.after |= dict.fromkeys(ids(10), cached("F", "new"))
    assert bench.decide() == "regression"


def test_copies_from_the_applications_cache_are_not_probes(bench):
    """Two cases failed by chance, and the cache repeats that for every probe."""

    def cached(outcome, run):
        return lambda n: {"outcome": outcome, "replies": None if n else run}

    bench.before = dict.fromkeys(bench.before, cached("P", "old"))
    bench.after = dict.fromkeys(bench.before, cached("P", "new")) | dict.fromkeys(ids(2), cached("F", "new"))
    old = bench.evidence(dict.fromkeys(bench.before, "P"), dict.fromkeys(bench.before, range(10)))
    copies = dict.fromkeys(bench.before, "P") | dict.fromkeys(ids(2), "F")
    probes = Probes(old, lambda wanted: bench.evidence(copies, wanted))
    decision = decide(*bench.inputs(), Gate(), bench.draw, probes)
    assert (decision.verdict, "a cache of its own" in decision.sensitivity) == ("pass", True)


@pytest.mark.parametrize("chances", [(0.9, 0.2), (0.5, 0.5), (0.99, 0.5), (0.7, 0.01)])
def test_probes_of_unequal_difficulty_keep_the_level(chances):
    """Eight probes pass with one chance and two with another, on both sides."""
    warm, cold = (
        [comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(n + 1)]
        for n, p in zip((8, 2), chances, strict=True)
    )
    passes = np.convolve(warm, cold)
    for level in (0.05, 0.005, 0.0005):
        pairs = product(range(11), repeat=2)
        assert (
            sum(passes[old] * passes[new] for old, new in pairs if case_p(old, 10, new, 10) <= level) <= level
        )


def test_published_harmless_edits_mostly_pass_and_broken_cases_block(shared, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.delitem(sys.modules, "gate_rewording", raising=False)
    from gate_rewording import Settings, measure, prompts

    folder = shared / "rewording"
    edit = prompts(folder, "baseline", "domain_expert", 0)
    stopped, extra = measure(Settings(folder, 100), edit, 6, 10)
    assert stopped <= 0.08 and extra <= 0.9
    assert measure(Settings(folder, 100), edit, 6, 10, broken=2)[0] >= 0.9
    assert measure(Settings(folder, 30, probes=False), edit, 6, 10)[0] >= 0.4
