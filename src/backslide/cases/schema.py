"""The contract of the staged cases: one row for each case, with its objects as JSON text."""

import polars as pl

from backslide.cases.limits import MAX_CASE_BYTES
from backslide.contract import Contract, Rule, required, unique

COLUMNS = {
    "case_id": pl.String,
    "category": pl.String,
    "difficulty": pl.String,
    "inputs": pl.String,
    "expect": pl.String,
    "metadata": pl.String,
    "holdout": pl.Boolean,
    "must_pass": pl.Boolean,
    "bug": pl.Boolean,
    "case_hash": pl.String,
}
_MAX_LABEL = 500
UNIQUE_ID = unique("case_id")


def _short_label(column: str, word: str) -> Rule:
    problem = f"the {word} is longer than {_MAX_LABEL} bytes. Shorten it."
    return Rule(column, pl.col(column).str.len_bytes() <= _MAX_LABEL, problem)


def _small_object(column: str) -> Rule:
    problem = f'"{column}" holds more than {MAX_CASE_BYTES:,} bytes. Move the content to an attachment.'
    return Rule(column, pl.col(column).str.len_bytes() <= MAX_CASE_BYTES, problem)


CASES = Contract(
    COLUMNS,
    [
        *required(*(name for name in COLUMNS if name != "difficulty")),
        *map(_small_object, ("inputs", "expect", "metadata")),
        UNIQUE_ID,
        _short_label("case_id", "id"),
        _short_label("category", "category"),
        _short_label("difficulty", "difficulty"),
    ],
)
