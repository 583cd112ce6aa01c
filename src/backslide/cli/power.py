"""`backslide power`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from backslide.cli.output import Json, StoreDir, SuiteFile, emit, say
from backslide.options import MAX_SAMPLES, check_count
from backslide.text.format import dollars
from backslide.text.phrases import plural

if TYPE_CHECKING:
    from backslide.gate.power import CategoryReach, Choice, Outlook

_MOST_CASES, _MOST_CATEGORIES = 1_000_000, 8


def power(
    suite: SuiteFile,
    /,
    *,
    samples: int | None = None,
    cases: int | None = None,
    json: Json = False,
    store: StoreDir = None,
) -> None:
    """Say what more cases or samples would catch, and cost. No model is called.

    It reads the suite's baseline or, where there is none, its latest run.

    Parameters
    ----------
    samples
        Also try this many samples a case.
    cases
        Also try this many cases in a typical category.
    """
    from backslide.commands.power import suite_outlook
    from backslide.suite_file import load_suite

    for name, value, most in (("--samples", samples, MAX_SAMPLES), ("--cases", cases, _MOST_CASES)):
        if value is not None:
            check_count(name, value, most)
    found = suite_outlook(load_suite(suite), store, samples=samples, cases=cases)
    if json:
        emit(found)
    else:
        _print(found)


def _print(found: Outlook) -> None:
    from backslide.reports.terminal import new_console, table

    def caught(row: Choice | CategoryReach) -> list[str]:
        return [str(row.broken_cases or "-"), "-" if row.drop is None else f"{row.drop * 100:.0f}"]

    def bill(samples: int, usd: float | None) -> str:
        return "-" if not samples else f"{samples:,}" if usd is None else f"{samples:,} ({dollars(usd)})"

    console = new_console()
    say(found.sensitivity or "")
    say(f"\nThe least that would be caught in a typical category ({found.typical_category}):")
    rows = [
        [
            row.change,
            f"{row.cases:,}",
            *caught(row),
            bill(row.samples_once, row.cost_once_usd),
            bill(row.samples_per_run, row.cost_per_run_usd),
        ]
        for row in found.choices
    ]
    console.print(table(["", "cases", "broken", "points", "samples, once", "samples a run"], rows))
    if len({(row.cases, row.drop) for row in found.categories}) > 1:
        say(f"\nThe weakest of {len(found.categories):,} categories, as they are:")
        weakest = [
            [row.category, f"{row.cases:,}", *caught(row)] for row in found.categories[:_MOST_CATEGORIES]
        ]
        console.print(table(["category", "cases", "broken", "points"], weakest))
    now = found.choices[0]
    say(
        f"\nEstimated from {plural(now.baseline_samples, 'sample')} a case, for a catch about four times in five."
        "\nbroken: cases that stop passing altogether. points: a drop spread over the category."
    )
    if now.cost_per_run_usd is None:
        say("The cost of a sample is unknown.")
    say("Replayed samples are free, and a second look comes on top.")
