"""The table of categories that every format shows.

A row's comparison is the one that the gate's sentence on it states, so a screen has one drop and one
p-value for each finding. It can differ from the row's pass rate, which is over the first samples of all cases.
"""

from dataclasses import dataclass

from backslide.gate.decision import Finding, FindingKind, FindingStatus
from backslide.summary import Figures, Summary
from backslide.text.format import p_value, percent
from backslide.text.phrases import plural

_CASE_CAUSES = {
    FindingKind.CASE: "one case",
    FindingKind.MUST_PASS: "a must-pass case",
    FindingKind.RELAPSE: "a fixed bug",
}


@dataclass(frozen=True, slots=True)
class TableRow:
    """One category, or all cases. The comparison's cells are "-" where nothing was compared."""

    figures: Figures
    before: str = "-"
    after: str = "-"
    change: str = "-"  # in points
    p: str = "-"
    cause: str | None = None  # the check, score or case that blocks the category, if its pass rate does not
    own_figures: bool = True  # False if the cells are those of that check or score

    @property
    def status(self) -> str:
        """As in "regressed: score tone", or empty."""
        mark = "not settled" if self.figures.mark == FindingStatus.UNDECIDED else self.figures.mark
        return ": ".join(filter(None, [mark, self.cause]))

    @property
    def differs(self) -> bool:
        """Whether the comparison ends at another figure than the row's pass rate."""
        return self.after not in ("-", percent(self.figures.pass_rate))


@dataclass(frozen=True, slots=True)
class CategoryTable:
    rows: list[TableRow]  # the worst first
    total: TableRow
    note: str | None  # what the comparison is over, if not the same samples as the pass rates

    @property
    def differs(self) -> bool:
        return any(row.differs for row in (*self.rows, self.total))


def category_table(summary: Summary, most: int) -> CategoryTable:
    """The table, with its `most` worst categories."""
    inside: dict[str | None, list[Finding]] = {}
    for finding in summary.findings:
        inside.setdefault(finding.category, []).append(finding)
    rows = [_row(row, _cause(inside.get(row.category, []))) for row in summary.categories_worst_first[:most]]
    total = _row(summary.total, None)
    return CategoryTable(rows, total, _note(summary, [*rows, total]))


def _cause(findings: list[Finding]) -> Finding | None:
    """The finding inside a category whose status and deciding figures the category's own took over."""
    own = next((one for one in findings if one.kind == FindingKind.CATEGORY), None)
    if own is None or own.status not in (FindingStatus.REGRESSED, FindingStatus.UNDECIDED):
        return None
    for one in findings:
        same = (one.status, one.deciding_drop, one.deciding_p) == (
            own.status,
            own.deciding_drop,
            own.deciding_p,
        )
        repeats_the_rate = (one.baseline_value, one.value) == (own.baseline_value, own.value)
        if one.kind in (FindingKind.CHECK, FindingKind.SCORE) and same and not repeats_the_rate:
            return one
        if one.kind in _CASE_CAUSES and same:
            return one
    return None


def _row(row: Figures, cause: Finding | None) -> TableRow:
    if cause and cause.kind not in _CASE_CAUSES and cause.baseline_value is not None:
        form = "{:.2f}".format if cause.kind == FindingKind.SCORE else percent
        start, end, change, p = _decided(cause, cause.baseline_value, cause.value or 0)
        return TableRow(row, form(start), form(end), change, p, f"{cause.kind} {cause.measure}", False)
    before, after = row.gated_baseline_rate, row.gated_rate
    if before is None or after is None:  # Its compared cases, if any, are all open bugs.
        before, after = row.baseline_rate, row.paired_rate
    name = _CASE_CAUSES.get(cause.kind) if cause else None
    if before is None or after is None:
        return TableRow(row, cause=name)
    if cause:
        return TableRow(row, percent(before), percent(after), _points(after - before), cause=name)
    start, end, change, p = _decided(row, before, after)
    return TableRow(row, percent(start), percent(end), change, p)


def _decided(tested: Figures | Finding, before: float, after: float) -> tuple[float, float, str, str]:
    """The two sides, the change and the p-value on which the gate decided, or else those of the first samples."""
    if (drop := tested.deciding_drop) is None:
        return before, after, _points(after - before), p_value(tested.p_value)
    is_first_drop = tested.status == FindingStatus.WATCH and abs(before - after - drop) < 1e-6
    p = tested.p_value if tested.deciding_p is None and is_first_drop else tested.deciding_p
    before = min(max(before, drop), 1 + min(drop, 0))  # More samples of the baseline may have moved it too.
    return before, before - drop, _points(-drop), p_value(p)


def _points(change: float) -> str:
    return "0" if abs(change) < 0.0005 else f"{change * 100:+.1f}"


def _note(summary: Summary, rows: list[TableRow]) -> str | None:
    total, parts = summary.total, []
    if total.paired_cases and total.paired_cases != total.cases:
        parts.append(f"are over the {plural(total.paired_cases, 'case')} that both sides scored")
    if total.gated_baseline_rate != total.baseline_rate and summary.known_failures:
        parts.append("leave out open bugs")
    drawn = {"second look": summary.second_look_samples, "probes": summary.probe_samples}
    if any(drawn.values()) and any(row.figures.deciding_drop is not None for row in rows):
        parts.append(f"count the {' and the '.join(filter(drawn.get, drawn))}, where the gate drew more")
    elif summary.luck and not parts and any(row.differs and row.own_figures for row in rows):
        parts.append("allow for how often each case flips under the baseline's probes")
    if not all(row.own_figures for row in rows):
        parts.append("are those of the check or score that a row names")
    if not parts:
        return None
    return f"The pass rate is over all cases' first samples. The figures compared {', and '.join(parts)}."
