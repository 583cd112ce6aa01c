"""From frames of samples to the arrays that the tests work on."""

import numpy as np
import polars as pl

from backslide.gate.comparison import Comparison
from backslide.gate.evidence import PASSED, PROVIDER_ANSWERED, Draw, Evidence, outcome_in
from backslide.gate.measure import UNSCORED, Measure, MeasureKind, SampleRows
from backslide.gate.settings import Gate
from backslide.states import Outcome

NO_LOOK = 10**9  # as a sample's `needs`: no look is large enough to test it

_ERRED = pl.col("passed").is_null() & pl.col("score").is_null()
_VALUES = {
    "outcome": PASSED.cast(pl.Float64).fill_null(UNSCORED),
    "check": pl.when(_ERRED).then(UNSCORED).otherwise(pl.col("passed").cast(pl.Float64)),
    "score": pl.when(_ERRED).then(UNSCORED).otherwise(pl.col("score").cast(pl.Float64).round(3)),
}


class CopiedProbes(Exception):
    """A probe was answered from the application's own cache, so no request was varied."""


class Side:
    """One side's samples of the paired cases, sorted, so that nothing depends on the order they came in."""

    def __init__(self, evidence: Evidence, cases: pl.DataFrame) -> None:
        numbers = cases.lazy().select("case_id", "case")
        self.samples = (
            evidence.samples.lazy()
            .with_columns(pl.col("case_id", "outcome", "replies").cast(pl.String))
            .join(numbers, on="case_id")
            .drop("case_id", "full_outcome", strict=False)
            .sort("case", "sample")
            .with_row_index("row")
            .collect()
        )
        self.grades: dict[str, pl.DataFrame] = {}
        if len(evidence.grades):
            answered = self.samples.lazy().filter(PROVIDER_ANSWERED)
            grades = (
                evidence.grades.lazy()
                .join(numbers, on="case_id")
                .join(answered.select("case", "sample", "row"), on=["case", "sample"])
                .select("row", "grader", "passed", "score")
                .sort("row")
                .collect()
            )
            parts = grades.partition_by("grader", as_dict=True, include_key=False)
            self.grades = {name: part for (name,), part in parts.items()}

    def column(self, name: str) -> np.ndarray:
        return self.samples[name].cast(pl.Int64).to_numpy()

    def values(self, kind: MeasureKind, name: str | None) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `samples` that a measure applies to, and its value in each."""
        source = self.samples if name is None else self.grades.get(name)
        if source is None:
            return np.zeros(0, int), np.zeros(0)
        found = source.select(pl.col("row").cast(pl.Int64), value=_VALUES[kind].cast(pl.Float64)).drop_nulls()
        return found["row"].to_numpy(), found["value"].to_numpy()

    def copies_of(self, first: "Side") -> np.ndarray:
        """Which samples made no model call, and ended as one of `first` that did.

        Such a sample is taken for a copy from the application's own cache, and so for no independent draw.
        """
        if not (self.samples["replies"].has_nulls() and first.samples["replies"].count()):
            return np.zeros(len(self.samples), bool)
        called = first.samples.filter(pl.col("replies").is_not_null())
        silent = self.samples.filter(pl.col("replies").is_null(), outcome_in(Outcome.PASS, Outcome.FAIL))
        copies = silent.join(called, on=["case", "outcome"], how="semi")["row"]
        return np.isin(np.arange(len(self.samples)), copies.to_numpy())

    def has_score(self, name: str) -> bool:
        """Whether a check has scores other than 1 for a pass and 0 for a failure."""
        grades = self.grades[name]
        scores, passes = grades["score"].cast(pl.Float64), grades["passed"].cast(pl.Float64)
        return bool((scores.is_not_null() & scores.ne_missing(passes)).any())


class Pairs:
    """The paired cases of a run and its baseline."""

    def __init__(
        self,
        cases: pl.DataFrame,
        run: Evidence,
        baseline: Evidence,
        gate: Gate,
        probes: Evidence | None = None,
    ) -> None:
        self.cases = cases.filter("paired").sort("case_id").with_row_index("case")
        self.old = Side(baseline, self.cases)
        self.new = self.old if run is baseline else Side(run, self.cases)
        shared = sorted(self.old.grades.keys() & self.new.grades.keys())
        # With only one check, its test would repeat the test of the outcome.
        checks = shared if len(self.old.grades) > 1 else []
        self._measured: list[tuple[MeasureKind, str | None]] = [("outcome", None)]
        self._measured += [("check", name) for name in checks]
        self._measured += [
            ("score", name) for name in shared if self.old.has_score(name) or self.new.has_score(name)
        ]
        self._old_values = [self.old.values(*measure) for measure in self._measured]
        if (copies := self.old.copies_of(self.old)).any():
            self._old_values = [
                (rows[~copies[rows]], values[~copies[rows]]) for rows, values in self._old_values
            ]

        old_case = self.old.column("case")
        new_rows = self._rows(self.new, np.zeros(len(self.new.samples), int))
        measures = [
            Measure(kind, name, SampleRows.fresh(old_case[rows], values), new)
            for (kind, name), (rows, values), new in zip(
                self._measured, self._old_values, new_rows, strict=True
            )
        ]
        if probes:
            for measure, rows in zip(measures, self._probe_rows(Side(probes, self.cases)), strict=True):
                measure.old_probes = rows
        categories = self.cases["category"].cast(pl.String)
        category = categories.rank("dense").cast(pl.Int64).to_numpy() - 1
        names = categories.unique().sort().to_list()
        self.comparison = Comparison(
            gate, names, category, self.cases["bug"].to_numpy(), measures, run.random_code
        )

    def draw(self, draw: Draw, have: np.ndarray, want: np.ndarray) -> list[SampleRows]:
        """Draw until each case has `want` samples, numbering them on from the run's last."""
        first = int(np.bincount(self.new.column("case")).max())
        offset = int(self.new.column("sample").max()) + 1 - first
        short = np.flatnonzero(want > have)
        numbers = map(range, (have[short] + offset).tolist(), (want[short] + offset).tolist())
        drawn = draw(dict(zip(self.cases["case_id"].gather(short), numbers, strict=True)))
        side = Side(
            drawn if len(drawn.samples) else Evidence(self._no_samples(), drawn.grades.clear()), self.cases
        )
        return self._rows(side, side.column("sample") - offset + 1)

    def draw_probes(self, draw: Draw, have: np.ndarray, want: np.ndarray) -> list[SampleRows] | None:
        """Draw until each case has `want` probes. None if that was cut short."""
        short = np.flatnonzero(want > have)
        numbers = map(range, have[short].tolist(), want[short].tolist())
        drawn = draw(dict(zip(self.cases["case_id"].gather(short), numbers, strict=True)))
        if len(drawn.samples) != (want - have).sum():
            return None
        side = Side(drawn, self.cases)
        if side.copies_of(self.new).any():
            raise CopiedProbes
        return self._probe_rows(side)

    def _probe_rows(self, side: Side) -> list[SampleRows]:
        case, number = side.column("case"), side.column("sample") + 1
        values = (side.values(*measure) for measure in self._measured)
        return [SampleRows.fresh(case[rows], value)._replace(needs=number[rows]) for rows, value in values]

    def _no_samples(self) -> pl.DataFrame:
        return self.new.samples.drop("row", "case").clear().with_columns(case_id=pl.lit(None, pl.String))

    def _rows(self, side: Side, needs: np.ndarray) -> list[SampleRows]:
        case, twin = side.column("case"), self._twins(side)
        needs = np.where(side.copies_of(self.new), NO_LOOK, needs)
        found = []
        for measure, (old_rows, _) in zip(self._measured, self._old_values, strict=True):
            rows, values = side.values(*measure)
            place = np.searchsorted(old_rows, twin[rows])
            applied = np.append(old_rows, -2)[place] == twin[rows]
            found.append(SampleRows(case[rows], values, needs[rows], np.where(applied, place, -1)))
        return found

    def _twins(self, side: Side) -> np.ndarray:
        """For each sample, the baseline's row that it replays, or -1."""
        if not (side.samples["replies"].count() and self.old.samples["replies"].count()):
            return np.full(len(side.samples), -1)
        key = ["case", "replies"]
        originals = self.old.samples.group_by(key).agg(twin=pl.col("row").min().cast(pl.Int64))
        twins = side.samples.select(key).join(originals, on=key, how="left", maintain_order="left")
        return twins["twin"].fill_null(-1).to_numpy()
