"""A table's contract: its columns and the rules that its rows keep, checked by pandera.

Importing pandera takes longer than a small run. So each rule is a Polars expression, which `Contract.holds`
evaluates directly and `Contract.schema` hands to pandera.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

if TYPE_CHECKING:
    from pandera.polars import DataFrameSchema


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """`test` is true or null for a row that keeps the rule. `problem` describes one that does not."""

    column: str
    test: pl.Expr
    problem: str


class Breach(NamedTuple):
    row: int
    rule: Rule


def unique(*key: str) -> Rule:
    """No two rows have the same key. The later one is at fault."""
    values = pl.struct(key) if len(key) > 1 else pl.col(key[0])
    return Rule(key[-1], values.is_first_distinct(), f"another row has the same {', '.join(key)}")


def required(*columns: str) -> list[Rule]:
    return [Rule(name, pl.col(name).is_not_null(), f"{name} is missing") for name in columns]


@dataclass(frozen=True, slots=True)
class Contract:
    columns: Mapping[str, pl.DataType | type[pl.DataType]]
    rules: Sequence[Rule]

    def holds(self, frame: pl.DataFrame) -> bool:
        """Whether the frame keeps the contract. This does not import pandera."""
        kept = pl.all_horizontal(rule.test.all() for rule in self.rules)
        return frame.schema == pl.Schema(self.columns) and frame.select(kept).item()

    def schema(self) -> DataFrameSchema:
        """The contract as a pandera schema. Each check is named by its rule's position."""
        import pandera.polars as pa

        checks: dict[str, list[pa.Check]] = {name: [] for name in self.columns}
        for position, rule in enumerate(self.rules):
            checks[rule.column].append(
                pa.Check(lambda data, test=rule.test: data.lazyframe.select(test), name=str(position))
            )
        columns = {name: pa.Column(kind, checks[name], nullable=True) for name, kind in self.columns.items()}
        return pa.DataFrameSchema(columns, strict=True, ordered=True)

    def breaches(self, frame: pl.DataFrame) -> list[Breach]:
        """Each rule that each row breaks, by row. Wrong columns are our own bug, and raise pandera's error."""
        from pandera.config import ValidationDepth, config_context
        from pandera.errors import SchemaErrors

        # The user's PANDERA_* variables are meant for their own schemas.
        with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            try:
                self.schema().validate(frame, lazy=True)
            except SchemaErrors as errors:
                if errors.failure_cases["index"].has_nulls():
                    raise
                failures = errors.failure_cases.select("index", pl.col("check").cast(int))
                return [Breach(row, self.rules[position]) for row, position in sorted(failures.rows())]
        return []
