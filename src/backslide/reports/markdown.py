"""A report as a pull request's comment.

Prompts and outputs may hold customers' text, and reasons and errors quote them, so all four appear
only with `include_text`. Every other text that a user or a model wrote passes through `markdown_text`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from backslide.baseline.changes import ChangeKind
from backslide.gate.decision import FindingStatus
from backslide.reports import wording
from backslide.reports.baseline_text import FlipExample, find_baseline_text, flip_examples
from backslide.reports.reader import RunReader
from backslide.states import Verdict
from backslide.summary import Flip, Summary
from backslide.text.escape import inert, markdown_text
from backslide.text.format import one_line, p_value, percent
from backslide.text.phrases import plural

# GitHub takes 65,536 characters. The rest is left for what the Action adds.
MOST_BYTES = 60_000

_ICONS = {Verdict.PASS: "✅", Verdict.REGRESSION: "❌", Verdict.INCONCLUSIVE: "⚠️"}
_MARKS = {FindingStatus.REGRESSED: "❌ regressed", FindingStatus.UNDECIDED: "⚠️ not settled"}


def render(report: RunReader, *, include_text: bool = False, since: str | None = None) -> str:
    """Write the comment. With `since`, a git commit, it warns of edits to the baseline file since then."""
    summary = report.summary
    review = [change.message for change in summary.changes if change.kind == ChangeKind.GATE]
    if removed := summary.unpaired_ids("removed"):
        review.append(f"{plural(len(removed), 'case')} removed: {one_line(', '.join(removed[:50]))}")
    if since and summary.run.suite_file:
        from backslide.reports.baseline_edits import baseline_edits

        review += baseline_edits(Path(summary.run.suite_file).parent, since)
    outputs, changes = [], [change.message for change in summary.changes]
    if include_text:
        baseline = find_baseline_text(report)
        outputs = flip_examples(report, baseline, summary.worse[:10])
        summary = replace(summary, changes=baseline.changes)
        changes += filter(None, [baseline.note])
    for most in (25, 12, 6, 3, 1):
        text = "\n\n".join(_blocks(summary, review, changes, outputs, include_text, most)) + "\n"
        if len(text.encode()) <= MOST_BYTES:
            break
    return text


def _blocks(
    summary: Summary,
    review: list[str],
    changes: list[str],
    outputs: list[FlipExample],
    include_text: bool,
    most: int,
) -> Iterator[str]:
    verdict = summary.verdict
    yield f"## {_ICONS[verdict]} {wording.VERDICTS[verdict]} {markdown_text(wording.headline(summary))}"
    yield markdown_text(wording.scope(summary))
    if review:
        lines = ["[!WARNING]", "**This change alters what the gate checks.**", *_list(review, 10).split("\n")]
        yield "\n".join(f"> {line}" for line in lines)
    yield from _section("Blocked", wording.blocking(summary), min(most, 6))
    yield from _section("Not settled", wording.findings(summary, FindingStatus.UNDECIDED), min(most, 6))
    yield from _categories(summary, most)
    yield from _section("What changed", changes, 2 * most)
    yield from _diffs(summary, include_text, most)
    if worse := summary.worse:
        yield f"### {plural(len(worse), 'case')} got worse"
        yield from _flips(worse, include_text, min(most, 15))
    for flip in outputs[:most]:
        yield from _folded("Outputs of", flip.case_id, [_outputs(flip)])
    if better := summary.better:
        yield from _folded(f"{plural(len(better), 'case')} got better", "", _flips(better, False, most))
    yield from _section("To watch", wording.findings(summary, FindingStatus.WATCH), min(most, 3))
    yield from _section("Improved", wording.findings(summary, FindingStatus.IMPROVED), min(most, 3))
    bugs = [f"{bug.case_id} passes {percent(bug.pass_rate)}" for bug in summary.known_failures]
    yield from _section("Known failures (open bugs)", bugs, min(most, 5))
    errors = [
        f"{error.samples:,} x {error.outcome}, as in {error.case_id}" + f": {error.message}" * include_text
        for error in summary.errors
    ]
    yield from _section("Errors", errors, min(most, 5))
    yield from _section("Bill", wording.bill(summary), 5)
    yield from _folded("Checks, latency and notes", "", _figures(summary, most))


def _categories(summary: Summary, most: int) -> Iterator[str]:
    compared = summary.compared
    rows = summary.categories_worst_first
    names = [_name(row.category) for row in rows[:most]]
    cells = (
        [
            name,
            f"{row.cases:,}",
            *[percent(row.baseline_rate)] * compared,
            markdown_text(percent(row.pass_rate)),
            wording.interval(row),
            *[wording.change(row), p_value(row.p_value), _MARKS.get(row.mark, row.mark) if row.mark else ""]
            * compared,
        ]
        for name, row in zip([*names, "**All cases**"], [*rows[:most], summary.total], strict=True)
    )
    columns = ["Category", "Cases", *["Baseline"] * compared, "Pass", "95% range"]
    yield _table([*columns, *["Points", "p", ""] * compared], cells)
    yield from _more(len(rows) - most)
    yield from filter(None, [wording.pairing_note(summary)])


def _diffs(summary: Summary, include_text: bool, most: int) -> Iterator[str]:
    diffs = [change.diff.splitlines() for change in summary.changes if change.diff]
    if include_text:
        for lines in diffs:
            yield _diff(lines, 2 * most)
    elif diffs:
        yield "The text of the change, and the outputs, are in the HTML report."


def _flips(flips: list[Flip], reasons: bool, most: int) -> Iterator[str]:
    cells = (
        [
            _name(flip.case_id),
            _name(flip.category),
            percent(flip.baseline_rate),
            percent(flip.pass_rate),
            *[markdown_text(flip.reason or "", 200)] * reasons,
        ]
        for flip in flips[:most]
    )
    yield _table(["Case", "Category", "Baseline", "Now", *["Why"] * reasons], cells)
    yield from _more(len(flips) - most)


def _outputs(flip: FlipExample) -> str:
    lines = [f"  {line}" for line in flip.input.splitlines()[:10]]
    for sign, text in (("-", flip.before), ("+", flip.now)):
        lines += [f"{sign} {line}" for line in (text or "").splitlines()[:15]]
    return _diff(lines, 50)


def _figures(summary: Summary, most: int) -> Iterator[str]:
    cells = (
        [_name(check.grader), percent(check.pass_rate), wording.interval(check)]
        for check in summary.checks[:most]
    )
    if summary.checks:
        yield _table(["Check", "Pass", "95% range"], cells)
        yield from _more(len(summary.checks) - most)
    rates = [f"Rates: {', '.join(rates)}."] if (rates := wording.dashboard(summary.total)) else []
    yield _list([wording.latency(summary.total), *rates, *wording.notes(summary)], most)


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
