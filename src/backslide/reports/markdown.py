"""A report as a pull request's comment.

Prompts and outputs may hold customers' text, and reasons and errors quote them, so all four appear
only with `include_text`. Every other text that a user or a model wrote passes through `markdown_text`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from backslide.report import Report
from backslide.reports import layout, wording
from backslide.reports.samples import find_earlier, flip_outputs
from backslide.reports.wording import Summary
from backslide.text.escape import inert, markdown_text
from backslide.text.format import one_line, percent
from backslide.text.phrases import plural

# GitHub takes 65,536 characters. The rest is left for what the Action adds.
MOST_BYTES = 60_000

_ICONS = {"pass": "✅", "regression": "❌", "inconclusive": "⚠️"}
_MARKS = {"regressed": "❌ regressed", "undecided": "⚠️ not settled", "watch": "watch", "improved": "improved"}


def render(report: Report, *, include_text: bool = False, since: str | None = None) -> str:
    """`since` is a git commit, with whose baseline file the present one is compared."""
    summary = report.to_dict()
    review = [change["message"] for change in summary["changes"] if change["kind"] == "gate"]
    if removed := layout.unpaired_ids(summary, "removed"):
        review.append(f"{plural(len(removed), 'case')} removed: {one_line(', '.join(removed[:50]))}")
    if since and summary["suite_file"]:
        from backslide.reports.baseline_edits import baseline_edits

        review += baseline_edits(Path(summary["suite_file"]).parent, since)
    outputs = []
    if include_text:
        earlier = find_earlier(report)
        outputs = flip_outputs(report, earlier, wording.worse_flips(summary)[:10])
        told = [{"message": earlier.note, "diff": None}] if earlier.note else []
        summary = summary | {"changes": earlier.changes + told}
    for most in (25, 12, 6, 3, 1):
        text = "\n\n".join(_blocks(summary, review, outputs, include_text, most)) + "\n"
        if len(text.encode()) <= MOST_BYTES:
            break
    return text


def _blocks(
    summary: Summary, review: list[str], outputs: list[Summary], include_text: bool, most: int
) -> Iterator[str]:
    verdict = summary["verdict"]
    yield f"## {_ICONS[verdict]} {wording.VERDICTS[verdict]} {markdown_text(wording.headline(summary))}"
    yield markdown_text(wording.scope(summary))
    if review:
        lines = ["[!WARNING]", "**This change alters what the gate checks.**", *_list(review, 10).split("\n")]
        yield "\n".join(f"> {line}" for line in lines)
    yield from _section("Blocked", layout.blocking(summary), min(most, 6))
    yield from _section("Not settled", wording.findings(summary, "undecided"), min(most, 6))
    yield from _categories(summary, most)
    yield from _changes(summary, include_text, most)
    if worse := wording.worse_flips(summary):
        yield f"### {plural(len(worse), 'case')} got worse"
        yield from _flips(worse, include_text, min(most, 15))
    for flip in outputs[:most]:
        yield from _folded("Outputs of", flip["case_id"], [_outputs(flip)])
    if better := wording.better_flips(summary):
        yield from _folded(f"{plural(len(better), 'case')} got better", "", _flips(better, False, most))
    yield from _section("To watch", wording.findings(summary, "watch"), min(most, 3))
    yield from _section("Improved", wording.findings(summary, "improved"), min(most, 3))
    bugs = [f"{bug['case_id']} passes {percent(bug['pass_rate'])}" for bug in summary["known_failures"]]
    yield from _section("Known failures (open bugs)", bugs, min(most, 5))
    errors = [
        f"{error['samples']:,} x {error['outcome']}, as in {error['case_id']}"
        + f": {error['message']}" * include_text
        for error in summary["errors"]
    ]
    yield from _section("Errors", errors, min(most, 5))
    yield from _section("Bill", wording.bill(summary), 5)
    yield from _folded("Checks, latency and notes", "", _figures(summary, most))


def _categories(summary: Summary, most: int) -> Iterator[str]:
    compared = summary["baseline_run_id"] is not None
    rows = layout.category_rows(summary)
    names = [_name(row["category"]) for row in rows[:most]]
    cells = (
        [
            name,
            f"{row['cases']:,}",
            *[percent(row["baseline_rate"])] * compared,
            markdown_text(percent(row["pass_rate"])),
            wording.interval(row),
            *[wording.points(row), wording.p_value(row["p_value"]), _MARKS.get(row["mark"], "")] * compared,
        ]
        for name, row in zip(
            [*names, "**All cases**"], [*rows[:most], layout.total_row(summary)], strict=True
        )
    )
    columns = ["Category", "Cases", *["Baseline"] * compared, "Pass", "95% range"]
    yield _table([*columns, *["Points", "p", ""] * compared], cells)
    yield from _more(len(rows) - most)
    yield from filter(None, [layout.pairing_note(summary)])


def _changes(summary: Summary, include_text: bool, most: int) -> Iterator[str]:
    yield from _section("What changed", [change["message"] for change in summary["changes"]], 2 * most)
    diffs = [change["diff"].splitlines() for change in summary["changes"] if change["diff"]]
    if include_text:
        for lines in diffs:
            yield _diff(lines, 2 * most)
    elif diffs:
        yield "The text of the change, and the outputs, are in the HTML report."


def _flips(flips: list[Summary], reasons: bool, most: int) -> Iterator[str]:
    cells = (
        [
            _name(flip["case_id"]),
            _name(flip["category"]),
            percent(flip["baseline_rate"]),
            percent(flip["pass_rate"]),
            *[markdown_text(flip["reason"] or "", 200)] * reasons,
        ]
        for flip in flips[:most]
    )
    yield _table(["Case", "Category", "Baseline", "Now", *["Why"] * reasons], cells)
    yield from _more(len(flips) - most)


def _outputs(flip: Summary) -> str:
    lines = [f"  {line}" for line in flip["input"].splitlines()[:10]]
    for sign, text in (("-", flip["before"]), ("+", flip["now"])):
        lines += [f"{sign} {line}" for line in (text or "").splitlines()[:15]]
    return _diff(lines, 50)


def _figures(summary: Summary, most: int) -> Iterator[str]:
    cells = (
        [_name(check["grader"]), percent(check["pass_rate"]), wording.interval(check)]
        for check in summary["checks"][:most]
    )
    if summary["checks"]:
        yield _table(["Check", "Pass", "95% range"], cells)
        yield from _more(len(summary["checks"]) - most)
    p50, p95 = (wording.duration(summary[name]) for name in ("latency_p50_ms", "latency_p95_ms"))
    rates = [f"Rates: {', '.join(rates)}."] if (rates := wording.dashboard(summary)) else []
    yield _list([f"Latency: p50 {p50}, p95 {p95}.", *rates, *wording.notes(summary)], most)


def _name(text: str) -> str:
    return (
        f"`{text}`"
        if re.fullmatch(r"\w[\w./:=+ -]{0,80}", text) and "::" not in text
        else markdown_text(text, 80)
    )


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = [":--" if name in ("Category", "Case", "Check", "Why", "") else "--:" for name in columns]
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, rule, *rows))


def _list(lines: Sequence[str], most: int) -> str:
    shown = [*(markdown_text(line, 600) for line in lines[:most]), *_more(len(lines) - most)]
    return "\n".join(f"- {line}" for line in shown)


def _section(title: str, lines: Sequence[str], most: int) -> list[str]:
    return [f"### {title}", _list(lines, most)] if lines else []


def _more(count: int) -> list[str]:
    return [f"And {count:,} more, in the HTML report."] * (count > 0)


def _folded(title: str, name: str, blocks: Iterable[str]) -> list[str]:
    """Markdown is not read inside <summary>, so a name stands in a paragraph of its own."""
    label = f"\n\n{title} {_name(name)}\n\n" if name else title
    return [f"<details><summary>{label}</summary>", *blocks, "</details>"]


def _diff(lines: list[str], most: int) -> str:
    text = inert("\n".join(lines[:most] + ["..."] * (len(lines) > most)))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}diff\n{text}\n{fence}"
