"""How often the gate blocks simulated suites. Prints the tables of docs/gate.md; exits 1 on a missed target.

python benchmarks/gate.py [--trials 1000] [--plot docs/gate-power.svg] [TABLE ...]
"""

import argparse
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from gate_suites import Scenario, compare, measure, run_gate

import backslide
from backslide.gate.intervals import bootstrap_means
from backslide.gate.sensitivity import Noise, reach

RULES = ["Drop > 5 alone", "Paired t", "Paired bootstrap"]
SHAPES = [(1, 60), (3, 5), (3, 25), (6, 10), (8, 25), (20, 10), (40, 5), (40, 25)]
DEPTHS = (1, 3, 10)
#: Categories, cases in each, the change, and the least share blocked with a baseline of 3 and of 10 samples.
TARGETS = [
    (6, 10, "none", {}, None),
    (6, 10, "none, 60% flaky", {"flaky": 0.6}, None),
    (6, 10, "1 case broken", {"broken": 1}, (0, 0.85)),
    (6, 10, "2 cases broken", {"broken": 2}, (0.95, 0)),
    (6, 10, "a category x 0.7", {"factor": 0.7}, (0.7, 0.95)),
    (6, 10, "a category collapses", {"factor": 0}, (0, 0)),
    (8, 25, "none", {}, None),
    (8, 25, "3 cases broken", {"broken": 3}, (0.9, 0.98)),
    (8, 25, "a category x 0.8", {"factor": 0.8}, (0.8, 0.98)),
]
missed = []


def table(*names):
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def shares(values, digits=1):
    return " / ".join(f"{value * 100:.{digits}f}" for value in values)


def shape(scenario):
    return f"{scenario.categories} x {scenario.size}"


def targets(trials):
    table("Suite", "Change", *RULES, "**Backslide**", "Target", "Extra samples")
    for categories, size, change, settings, least in TARGETS:
        found = [
            measure(Scenario(categories, size, depth, **settings), trials, rivals=True) for depth in (3, 10)
        ]
        blocked, extra, *rivals = np.transpose(found)
        target = check(blocked, least, f"{categories} x {size}, {change}")
        others = (shares(rule, 0) for rule in rivals)
        row(f"{categories} x {size}", change, *others, f"**{shares(blocked)}**", target, shares(extra, 0))


def with_probes(trials):
    """The same suites and targets, where the baseline has probes."""
    table("Suite", "Change", "Blocked", "Target", "Extra samples")
    for categories, size, change, settings, least in TARGETS:
        found = [
            measure(Scenario(categories, size, depth, probes=True, **settings), trials) for depth in (3, 10)
        ]
        blocked, extra = np.transpose(found)
        target = check(blocked, least, f"{categories} x {size}, {change}, with probes")
        row(f"{categories} x {size}", change, shares(blocked), target, shares(extra, 0))


def check(blocked, least, name):
    """Note a missed target, and give the target's words."""
    if (blocked < least).any() if least else (blocked > 0.05).any():
        missed.append(name)
    return " / ".join(f"≥ {x * 100:.0f}" if x else "-" for x in least) if least else "≤ 5"


def false_alarms(trials):
    """Each cell is the worst of 1, 3 and 5 graders."""
    table("Suite", "Stopped, 20% flaky", "Stopped, 60% flaky", "Extra, 20% flaky", "Extra, 60% flaky")
    for categories, size in SHAPES:
        found = np.array(
            [
                measure(Scenario(categories, size, depth, flaky, graders), trials)
                for flaky, depth, graders in product((0.2, 0.6), DEPTHS, (1, 3, 5))
            ]
        )
        stopped, extra = found.reshape(2, 3, 3, 2).max(axis=2).transpose(2, 0, 1)
        if stopped.max() > 0.05 or extra[0].max() > 0.3:
            missed.append(f"{categories} x {size}, unchanged")
        row(f"{categories} x {size}", *map(shares, stopped), *(shares(values, 0) for values in extra))


def strains(trials):
    table("Suite", "Setting", "Stopped", "Extra samples")
    for categories, size, setting, settings in [
        (6, 10, "unchanged, with a noisy score as well", {"scored": True}),
        (6, 10, "unchanged, 2% of samples unscored", {"errors": 0.02}),
        (6, 10, "unchanged, repeats correlated 0.1", {"correlation": 0.1}),
        (6, 10, "unchanged, repeats correlated 0.3", {"correlation": 0.3}),
        (8, 25, "unchanged, repeats correlated 0.1", {"correlation": 0.1}),
        (8, 25, "unchanged, repeats correlated 0.3", {"correlation": 0.3}),
        (6, 10, "1 breaks and 1 is fixed, same category", {"broken": 1, "fixed": 1}),
        (6, 10, "2 break and 2 are fixed, same category", {"broken": 2, "fixed": 2}),
        (8, 25, "3 break and 3 are fixed, same category", {"broken": 3, "fixed": 3}),
        (6, 10, "2 break and 2 are fixed, four categories", {"broken": 2, "fixed": 2, "apart": True}),
        (8, 25, "3 break and 3 are fixed, six categories", {"broken": 3, "fixed": 3, "apart": True}),
        (6, 10, "2 cases broken, two categories", {"broken": 2, "apart": True}),
        (6, 10, "a category x 0.7, 5 graders", {"factor": 0.7, "graders": 5}),
        (6, 10, "a category x 0.7, 60% flaky", {"factor": 0.7, "flaky": 0.6}),
        (3, 5, "a category collapses", {"factor": 0}),
        (40, 5, "every case x 0.9", {"everywhere": 0.9}),
        (40, 25, "3 cases broken", {"broken": 3}),
    ]:
        stopped, extra = np.transpose(
            [measure(Scenario(categories, size, n, **settings), trials) for n in DEPTHS]
        )
        row(f"{categories} x {size}", setting, shares(stopped), shares(extra, 0))
    table("Suite", "Flaky", "Stopped, with all of the noise in code that runs on replayed replies")
    for (categories, size), flaky in product([(3, 5), (6, 10)], (0, 0.2)):
        stopped, _ = measure(Scenario(categories, size, 3, flaky, replayed=True), trials)
        row(f"{categories} x {size}", f"{flaky:.0%}", shares([stopped]))


def fixed_baseline(trials):
    """Many unchanged runs against each of 100 baselines."""
    table("Suite", "Flaky", "Median baseline", "Worst tenth of baselines")
    for (categories, size), flaky in product([(6, 10), (8, 25)], (0.2, 0.6)):
        rates = np.zeros((3, 100))
        for (index, depth), seed in product(enumerate(DEPTHS), range(100)):
            scenario, rng = Scenario(categories, size, depth, flaky), np.random.default_rng([seed, depth])
            chances, _ = scenario.chances(rng)
            old = scenario.sample(rng, chances, 0, depth)
            rates[index, seed] = np.mean(
                [run_gate(scenario, rng, old, chances)[0] for _ in range(trials // 10)]
            )
        worst = np.sort(rates)[:, -10:].mean(axis=1)
        row(f"{categories} x {size}", f"{flaky:.0%}", shares(np.median(rates, axis=1), 0), shares(worst, 0))


def sensitivity(trials):
    """Plant the regressions that a report says its suite can catch, and count how often it does."""
    table("Suite", "Broken cases stated", "Caught", "Drop stated, points", "Caught")
    for categories, size in [(3, 5), (6, 10), (8, 25), (1, 60)]:
        found = []
        for depth, probes in [*product(DEPTHS, [False]), (3, True)]:
            scenario, stated = Scenario(categories, size, depth, probes=probes), []
            for seed in range(51):
                rng = np.random.default_rng(seed)
                chances, _ = scenario.chances(rng)
                comparison = compare(scenario, *(scenario.sample(rng, chances, 0, n) for n in (depth, 3)))
                noise = Noise.of(comparison)
                least = reach(comparison.plan(can_draw=True), noise, size, 0.05, probed=probes)
                drop = least.drop or noise.rate
                stated.append((least.broken or size, drop, drop / noise.rate))
            broken, drop, cut = np.median(stated, axis=0)
            planted = replace(scenario, broken=int(broken)), replace(scenario, factor=1 - cut)
            found.append((broken / 100, measure(planted[0], trials)[0], drop, measure(planted[1], trials)[0]))
        row(shape(scenario), *(shares(column, 0) for column in np.transpose(found)))


def interval_coverage(trials):
    """The product's own SQL, on cases drawn from a population whose pass rate is known."""
    database, rng = duckdb.connect(), np.random.default_rng(0)
    for macro in ("wilson", "effective_size"):
        database.execute((Path(backslide.__file__).parent / "sql" / f"{macro}.sql").read_text())
    truth = np.repeat(np.arange(1, 100, 2) / 100, trials)[:, None]
    table("Cases", "Samples", "Correlation of repeats", "Mean coverage", "Least coverage")
    for samples, correlation in [(1, 1), (3, 0), (3, 0.5), (3, 0.9), (10, 0), (10, 0.5), (10, 0.9)]:
        covered = []
        for cases in (10, 30, 100):
            chances = np.broadcast_to(truth, (len(truth), cases))
            if 0 < correlation < 1:
                chances = rng.beta(chances * (1 / correlation - 1), (1 - chances) * (1 / correlation - 1))
            rates = rng.binomial(samples, chances) / samples
            runs = pl.DataFrame(
                {"truth": truth[:, 0], "rate": rates.mean(axis=1), "variance": rates.var(axis=1)}
            )
            database.register("runs", runs)
            query = f"""
                select avg((truth between wilson(rate, n, -1) and wilson(rate, n, 1))::int)
                from (select *, effective_size(rate, variance, {cases}, {cases * samples}) as n from runs)
                group by truth"""
            covered.append([share for (share,) in database.execute(query).fetchall()])
        if np.mean(covered, axis=1).min() < 0.93:
            missed.append(f"interval coverage, {samples} samples, correlation {correlation}")
        among = f"{correlation}" if samples > 1 else "-"
        row(
            "10 / 30 / 100",
            str(samples),
            among,
            shares(np.mean(covered, axis=1)),
            shares(np.min(covered, axis=1)),
        )

    table("Scores", "Coverage at 10 / 30 / 100 cases")
    for a, b in [(2, 2), (8, 2), (2, 0.2), (0.3, 0.3)]:
        covered = []
        for cases in (10, 30, 100):
            scores = {"trial": np.repeat(np.arange(trials), cases), "score": rng.beta(a, b, trials * cases)}
            found = bootstrap_means(pl.DataFrame(scores), ["trial"], "score")
            covered.append(((found["low"] <= a / (a + b)) & (a / (a + b) <= found["high"])).mean())
        row(f"Beta({a}, {b})", shares(covered))


def plot(trials, path):
    import matplotlib.pyplot as pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gate", "font.size": 9})
    figure, panels = pyplot.subplots(1, 2, figsize=(8.5, 3.6), sharey=True, layout="constrained")
    cuts = np.arange(0, 51, 10)
    changes = [
        ("Cases broken in one category", range(5), [{"broken": count} for count in range(5)]),
        ("Cut in one category's chances to pass, %", cuts, [{"factor": 1 - cut / 100} for cut in cuts]),
    ]
    for panel, (label, steps, settings) in zip(panels, changes, strict=True):
        found = 100 * np.array(
            [measure(Scenario(6, 10, 3, **each), trials, rivals=True) for each in settings]
        )
        deep = [100 * measure(Scenario(6, 10, 10, **each), trials)[0] for each in settings]
        for rule, blocked, colour in zip(RULES, found.T[2:], ("#d55e00", "#777777", "#009e73"), strict=True):
            panel.plot(steps, blocked, ".-", color=colour, linewidth=1, label=rule)
        panel.plot(steps, found[:, 0], "o-", color="#0072b2", linewidth=2.2, label="Backslide")
        panel.plot(steps, deep, "o--", color="#0072b2", markersize=3, label="Backslide, baseline of 10")
        panel.set(xlabel=label, xticks=steps)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Runs blocked, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    every = (targets, with_probes, false_alarms, strains, fixed_baseline, sensitivity, interval_coverage)
    tables = {function.__name__: function for function in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(tables))
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--plot", type=Path, help="draw the plot here; needs matplotlib")
    given = parser.parse_args()
    for name in given.tables or ([] if given.plot else tables):
        tables[name](given.trials)
    if given.plot:
        plot(given.trials, given.plot)
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)
