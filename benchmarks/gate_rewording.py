"""How often the gate stops real prompt edits, on published outcomes. Exits 1 on a missed target.

python benchmarks/gate_rewording.py FOLDER [--suites 500] [--samples 3] [--no-probes] [TABLE ...]

FOLDER holds temperature.csv.gz, reworded.csv.gz and formats.csv.gz; docs/gate.md names their sources.
"""

import argparse
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from backslide.gate.comparison import Comparison
from backslide.gate.looks import Looks
from backslide.gate.measure import BASELINE_PROBES, Measure, SampleRows
from backslide.gate.settings import Gate

SHAPES = ((6, 10, 2), (8, 25, 3))  # categories, cases in each, cases to break
OTHER_SHAPES = ((3, 5, 2), (1, 60, 6), (20, 10, 2), (4, 50, 5))
#: A cell has 10 samples, so neighbouring temperatures are pooled.
POOLS = {0: (0, 0), 0.2: (0.1, 0.3), 0.5: (0.4, 0.6), 1: (0.8, 1)}
#: Which probes set the temperature. In the GPT-3.5 data the others can only repeat the application's own request.
WARM = np.arange(BASELINE_PROBES) < 8


@dataclass(frozen=True)
class Settings:
    folder: Path
    suites: int = 500
    samples: int = 3
    baseline: int = 3
    probes: bool = True


def pick(rng, category, categories, size, needs=()):
    """The rows of a random suite. Where the data has too few categories, each is split into several."""
    names = np.unique(category)
    chosen = rng.permutation(names)[:categories]
    while needs and not set(needs) & set(chosen):
        chosen = rng.permutation(names)[:categories]
    pools = [rng.permutation(np.flatnonzero(category == name)) for name in chosen]
    return np.concatenate([pools[n % len(pools)][n // len(pools) * size :][:size] for n in range(categories)])


@cache
def _temperatures(folder):
    table = pl.read_csv(folder / "temperature.csv.gz")
    rates = {
        (prompt, temperature): table.filter(
            pl.col("prompt") == prompt, pl.col("temperature").is_between(low - 0.01, high + 0.01)
        )
        .group_by("case_id")
        .agg(rate=pl.col("passes").sum() / pl.col("samples").sum())
        .sort("case_id")["rate"]
        .to_numpy()
        for prompt in table["prompt"].unique()
        for temperature, (low, high) in POOLS.items()
    }
    return table.unique("case_id").sort("case_id")["category"].to_numpy().astype(str), rates


def prompts(folder, before, after, temperature, needs=()):
    """An edit gives each case's chance to pass, before and after: as shipped (column 0), then under each probe."""
    category, rates = _temperatures(folder)

    def edit(rng, categories, size):
        rows = pick(rng, category, categories, size, needs)
        own, warm = ([rates[prompt, t][rows, None] for prompt in (before, after)] for t in (temperature, 1))
        return [np.c_[a, np.where(WARM, b, a)] for a, b in zip(own, warm, strict=True)]

    return edit


def wordings(folder, prompt):
    """These ran at temperature 1 only, so a probe is one more sample."""
    table = pl.read_csv(folder / "reworded.csv.gz").filter(model="gpt-35-turbo", prompt=prompt)
    table = table.pivot("wording", index=["category", "case_id"], values="passes").drop_nulls()
    category, sides = table["category"].to_numpy().astype(str), [table[w].to_numpy() / 10 for w in "AB"]

    def edit(rng, categories, size):
        rows = pick(rng, category, categories, size)
        return [np.repeat(side[rows, None], 1 + BASELINE_PROBES, axis=1) for side in sides]

    return edit


def templates(folder, model, shots):
    """The other templates with as many shots are the probes, and the two sides share none of them."""
    table = pl.read_csv(folder / "formats.csv.gz").filter(model=f"Qwen2.5-{model}-Instruct", shots=shots)
    table = table.pivot("template", index=["category", "case_id"], values="passed")
    category, passed = table["category"].to_numpy().astype(str), table.drop("category", "case_id").to_numpy()

    def edit(rng, categories, size):
        rows = passed[pick(rng, category, categories, size)].astype(float)
        halves = np.array_split(rng.permutation(passed.shape[1]), 2)
        return [rows[:, np.r_[half[0], np.resize(half[1:], BASELINE_PROBES)]] for half in halves]

    return edit


def draw(rng, chances, have, want, probes=False):
    """Rows for the samples, or the probes, numbered from `have` up to `want`."""
    more = np.broadcast_to(want - have, len(chances))
    case = np.repeat(np.arange(len(chances)), more)
    number = np.arange(len(case)) - (np.cumsum(more) - more - have)[case]
    passed = rng.random(len(case)) < chances[case, 1 + number % BASELINE_PROBES if probes else 0]
    rows = SampleRows.fresh(case, passed.astype(float))
    return rows._replace(needs=number + 1) if probes or np.any(have) else rows


def trial(rng, settings, edit, categories, size, broken):
    """Whether the gate stopped one random suite, and its extra calls a case."""
    passing = []
    while len(passing) < max(broken, 1):
        before, after = edit(rng, categories, size)
        old = draw(rng, before, 0, settings.baseline)
        passing = np.flatnonzero(np.bincount(old.case, old.value)[:size] > settings.baseline / 2)
    after[rng.choice(passing, broken, replace=False)] = 0
    outcome = Measure("outcome", None, old, draw(rng, after, 0, settings.samples))
    if settings.probes:
        outcome.old_probes = draw(rng, before, 0, BASELINE_PROBES, probes=True)
    category = np.repeat(np.arange(categories), size)
    names = [str(index) for index in range(categories)]
    looks = Looks(
        Comparison(Gate(), names, category, np.zeros(len(category), bool), [outcome]),
        lambda have, want: [draw(rng, after, have, want)],
        lambda have, want: [draw(rng, after, have, want, probes=True)],
    )
    looks.settle()
    return any(question.answer != "cleared" for question in looks.questions), looks.extra / len(category)


def measure(settings, edit, categories, size, broken=0):
    rng = np.random.default_rng([categories, size, broken])
    return np.mean(
        [trial(rng, settings, edit, categories, size, broken) for _ in range(settings.suites)], axis=0
    )


def harmless_edits(folder):
    """Each edit that has a target, and the share of suites that it may be stopped in."""
    for temperature in (0, 0.2, 1):
        for pair in (("baseline", "domain_expert"), ("domain_expert", "baseline")):
            name = f"GPT-3.5, {' to '.join(pair).replace('baseline', 'assistant').replace('domain_', '')}"
            yield f"{name}, temperature {temperature}", prompts(folder, *pair, temperature), 0.08
    for shots in (0, 1, 3):
        yield f"Qwen2.5-1.5B, another template, {shots}-shot", templates(folder, "1.5B", shots), 0.05
    for prompt in ("baseline", "chain_of_thought"):
        name = "plain" if prompt == "baseline" else "chain of thought"
        yield f"GPT-3.5, wording A to B, {name}", wordings(folder, prompt), 0.05


def percents(values):
    return " / ".join(f"{value * 100:.1f}" for value in values)


def targets(settings):
    print("\n| Edit | Stopped | Extra calls a case | Stopped, with cases broken too |\n|---|---|---|---|")
    for name, edit, most in harmless_edits(settings.folder):
        stopped, extra = np.transpose([measure(settings, edit, *shape[:2]) for shape in SHAPES])
        caught = np.array([measure(settings, edit, *shape)[0] for shape in SHAPES])
        calls = " / ".join(f"{value:.2f}" for value in extra)
        print(f"| {name} | {percents(stopped)} | {calls} | {percents(caught)} |", flush=True)
        most_extra = 0.7 if settings.samples == 1 else 0.3 * settings.samples
        if stopped.max() > most or extra.max() > most_extra or (caught < (0.9, 0.85)).any():
            yield name
    for temperature in (0, 1):
        edit = prompts(settings.folder, "chain_of_thought", "baseline", temperature, ("sat-math", "aqua-rat"))
        caught = np.array([measure(settings, edit, *shape[:2])[0] for shape in SHAPES])
        name = f"Chain of thought removed, temperature {temperature}"
        print(f"| {name} | {percents(caught)} | | |", flush=True)
        if (caught < (0.75, 0.95)).any():
            yield name


def held_out(settings):
    """Data and shapes that played no part in choosing the gate's constants. They have no targets."""
    folder = settings.folder
    print("\n| Edit | Suites | Stopped | Stopped, with cases broken too |\n|---|---|---|---|")
    for name, edit, shapes in [
        ("GPT-3.5, first line, temperature 0.5", prompts(folder, "baseline", "domain_expert", 0.5), SHAPES),
        ("Qwen2.5-0.5B, another template, 3-shot", templates(folder, "0.5B", 3), SHAPES),
        ("GPT-3.5, first line, temperature 0", prompts(folder, "baseline", "domain_expert", 0), OTHER_SHAPES),
        ("GPT-3.5, wording A to B, plain", wordings(folder, "baseline"), OTHER_SHAPES),
    ]:
        stopped = [measure(settings, edit, *shape[:2])[0] for shape in shapes]
        caught = [measure(settings, edit, *shape)[0] for shape in shapes]
        sizes = " / ".join(f"{categories} x {size} ({broken})" for categories, size, broken in shapes)
        print(f"| {name} | {sizes} | {percents(stopped)} | {percents(caught)} |", flush=True)
    return []


if __name__ == "__main__":
    tables = {"targets": targets, "held_out": held_out}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(tables))
    parser.add_argument("--suites", type=int, default=500)
    parser.add_argument("--samples", type=int, default=3, help="first samples a case")
    parser.add_argument("--baseline", type=int, default=3, help="the baseline's samples a case")
    parser.add_argument("--no-probes", dest="probes", action="store_false")
    given = vars(parser.parse_intermixed_args())
    chosen = given.pop("tables") or tables
    missed = [name for table in chosen for name in tables[table](Settings(**given))]
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)
