"""Rows of a query, for a terminal or a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from backslide.text.escape import inert
from backslide.text.format import one_line
from backslide.text.json import to_text
from backslide.text.phrases import plural

_MOST_ROWS, _MOST_CHARACTERS = 1000, 80
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def table_text(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    cells = [list(columns), *([_cell(value) for value in row] for row in rows[:_MOST_ROWS])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [
        all(isinstance(row[n], int | float | None) for row in rows[:_MOST_ROWS]) for n in range(len(columns))
    ]
    cells.insert(1, ["-" * width for width in widths])
    lines = [
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    ]
    cut = f"; the first {_MOST_ROWS:,} are shown, and --csv or --json give all" * (len(rows) > _MOST_ROWS)
    return "\n".join([*lines, f"({plural(len(rows), 'row')}{cut})"])


def write_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([spreadsheet_cell(value) for value in row] for row in rows)


def spreadsheet_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. A plain number stays as it is."""
    if isinstance(value, list | dict):
        return to_text(value)
    if not isinstance(value, str):
        return value
    formula = value.lstrip(" \n").startswith(_FORMULA_STARTS) and not value[1:].replace(".", "", 1).isdigit()
    return "'" * formula + inert(value)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    if value is None or isinstance(value, bool):
        return to_text(value)
    return inert(one_line(to_text(value) if isinstance(value, list | dict) else str(value), _MOST_CHARACTERS))
