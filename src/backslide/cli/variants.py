"""`backslide variants`."""

from contextlib import suppress
from typing import Any

import orjson

from backslide.cli.output import Direct, Flag, Json, Names, StoreDir, SuiteFile, emit, say
from backslide.errors import InputError
from backslide.options import Host, Options
from backslide.reports import wording


def variants(
    suite: SuiteFile,
    /,
    *names: str,
    vary: Names = (),
    samples: int | None = None,
    smoke: Flag = False,
    budget: float | None = None,
    direct: Direct = False,
    json: Json = False,
    store: StoreDir = None,
) -> int:
    """Run a suite over several prompts or models, and compare each with the first.

    Parameters
    ----------
    names
        Some of the suite's variants. By default, all.
    vary
        PARAMETER=VALUE: a variant that passes this to the task. Repeat it for each value.
    samples
        Samples of each case.
    smoke
        Run a stable 30-60 cases that cover each category.
    budget
        Stop once all variants together have been billed this many US dollars.
    """
    from backslide.flows.variants import compare_variants
    from backslide.reports.progress import progress
    from backslide.suite_file import load_suite

    loaded = load_suite(suite)
    loaded.variants = {**loaded.variants, **{text: _setting(text) for text in vary}}
    options = Options.of(store=store, samples=samples, smoke=smoke, budget=budget, direct=direct)
    with progress() as update:
        rows = compare_variants(loaded, [*names, *vary], options, Host(progress=update))
    if json:
        emit(rows)
    else:
        _print(rows)
    return 3 if any(row["verdict"] == "inconclusive" for row in rows) else 0


def _setting(text: str) -> dict[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f'--vary takes PARAMETER=VALUE, as in --vary model=gpt-4o, not "{text}".')
    with suppress(ValueError):
        return {name: orjson.loads(value)}
    return {name: value}


def _print(rows: list[dict[str, Any]]) -> None:
    from backslide.reports.terminal import new_console, table

    def times(ratio: float | None) -> str:
        return "" if ratio is None else f" ({ratio:.2f}x)"

    cells = [
        [
            row["variant"],
            wording.percent(row["pass_rate"]),
            wording.interval(row),
            "-"
            if row.get("change") is None
            else f"{row['change'] * 100:+.1f} ± {(row['change_margin'] or 0) * 100:.1f}",
            f"{row['worse']} / {row['better']}" if "worse" in row else "-",
            wording.dollars(row["cost_mean_usd"] and row["cost_mean_usd"] * 1000)
            + times(row.get("cost_ratio")),
            wording.duration(row["latency_p50_ms"]) + times(row.get("latency_ratio")),
            wording.duration(row["latency_p95_ms"]),
        ]
        for row in rows
    ]
    columns = ["variant", "pass", "95% range", "change", "worse / better", "per 1,000", "p50", "p95"]
    new_console().print(table(columns, cells))
    for row in rows:
        for status, words in (("regressed", "worse"), ("improved", "better")):
            if where := ", ".join(row.get(status, ())):
                say(f"{row['variant']} is {words} than {rows[0]['variant']}, beyond noise, in: {where}.")
        if row["verdict"] == "inconclusive":
            say(
                f"{row['variant']} has too few scored samples to tell. See why: backslide show {row['run_id']}"
            )
    say(f"Read the cases: backslide compare {rows[0]['run_id']} {rows[-1]['run_id']}")
