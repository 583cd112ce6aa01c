"""Refusing a file that is past a limit before it is read.

A small workbook or Parquet file can unpack to more than fits in memory. Their readers then abort the process.
"""

import csv
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from backslide.cases.limits import MAX_CASES, MAX_CELLS, MAX_FILE_BYTES, TOO_MANY_CASES
from backslide.cases.source import Unreadable, open_text
from backslide.errors import InputError

_BLOCK = 1 << 23
_SPARSE_CELLS, _SPARSENESS = 2_000_000, 20
_FILLED_CELL = re.compile(rb"<(?:\w+:)?c\b[^>]*?\br=[\"']([A-Za-z]{1,3})(\d{1,10})[\"'][^>]*(?<!/)>\s*<(?!/)")
_FILLED_ROW = re.compile(
    rb"<(?:\w+:)?row\b[^>]*?\br=[\"'](\d{1,10})[\"'][^>]*>\s*<(?:\w+:)?c(?: [ts]=[^ >/]*)*>"
)
_SHARED_CELL = re.compile(rb"\bt=[\"']s[\"'][^>]*>\s*<(?:\w+:)?v>(\d{1,10})<")


def refuse_too_many_rows(paths: Sequence[Path]) -> None:
    """Count the cases of text and Parquet files without parsing them. What cannot be read counts as none."""
    sizes = {path: path.stat().st_size for path in paths}
    if sum(sizes.values()) < 2 * MAX_CASES and not any(path.suffix.lower() == ".parquet" for path in paths):
        return
    readable = [path for path, size in sizes.items() if size <= MAX_FILE_BYTES]
    if sum(map(_lines, readable)) > MAX_CASES and sum(map(_rows, readable)) > MAX_CASES:
        raise InputError(f"{', '.join(path.name for path in paths[:5])}: {TOO_MANY_CASES}")


def _lines(path: Path) -> int:
    """A quick count that is never below the number of rows."""
    if path.suffix.lower() == ".parquet":
        return _rows(path)
    with suppress(OSError), path.open("rb") as file:
        return 1 + sum(
            max(map(block.count, (b"\n", b"\r"))) for block in iter(lambda: file.read(_BLOCK), b"")
        )
    return 0


def _rows(path: Path) -> int:
    suffix = path.suffix.lower()
    with suppress(OSError, ValueError, csv.Error, pl.exceptions.PolarsError):
        if suffix == ".parquet":
            return int(pl.scan_parquet(path, glob=False).select(pl.len()).collect().item())
        with open_text(path, newline="") as file:
            if suffix in (".csv", ".tsv"):
                head = file.readline()
                return sum(map(any, csv.reader(file, delimiter=max(",;\t|", key=head.count))))
            if suffix in (".yaml", ".yml"):
                item = next((match[0] for line in file if (match := re.match(r" *- ", line))), "- ")
                return 1 + sum(line.startswith(item) for line in file)
            if suffix != ".xlsx":
                return sum(line.startswith("{") for line in file)
    return 0


def read_bounded_parquet(path: Path) -> pl.DataFrame:
    """Read a Parquet file, unless its footer or the length of its texts shows it to be too large."""
    import pyarrow.parquet as pq

    footer = pq.read_metadata(path)
    groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    if sum(chunk.num_values for chunk in chunks) > MAX_CELLS:
        raise Unreadable(f"it holds more than {MAX_CELLS:,} values. Split it.")
    _check_unpacked(sum(chunk.total_uncompressed_size for chunk in chunks))
    # A text that repeats is stored once, and Polars shares it too. Each case would get its own copy.
    frame = pl.read_parquet(path, glob=False)
    _check_unpacked(sum(map(_text_bytes, frame)))
    return frame


def _text_bytes(column: pl.Series) -> int:
    if column.dtype == pl.Struct:
        return sum(map(_text_bytes, column.struct.unnest()))
    if column.dtype in (pl.List, pl.Array):
        return _text_bytes(column.explode())
    if column.dtype in (pl.Categorical, pl.Enum):
        return int(column.cat.len_bytes().cast(pl.Int64).sum())
    if column.dtype in (pl.String, pl.Binary):
        return int(column.cast(pl.Binary).bin.size().cast(pl.Int64).sum())
    return 0


def check_workbook(path: Path) -> None:
    """The reader fills a grid up to each sheet's farthest cell, and copies a shared text for each use."""
    with zipfile.ZipFile(path) as archive:
        _check_unpacked(sum(member.file_size for member in archive.infolist()))
        names = archive.namelist()
        shared = b"".join(archive.read(name) for name in names if name.lower().endswith("sharedstrings.xml"))
        lengths = [len(text) for text in re.split(rb"<(?:\w+:)?si\b", shared)[1:]]
        text_bytes = 0
        for name in (name for name in names if name.lower().endswith(".xml")):
            filled, last_row, last_column = 0, 0, b"A"
            for block in _whole_cells(archive, name):
                cells = _FILLED_CELL.findall(block)
                filled += len(cells)
                last_row = max(
                    [last_row, *(int(row) for _, row in cells), *map(int, _FILLED_ROW.findall(block))]
                )
                last_column = max({last_column, *(column for column, _ in cells)}, key=_column_number)
                text_bytes += sum(
                    lengths[n] for n in map(int, _SHARED_CELL.findall(block)) if n < len(lengths)
                )
                _check_unpacked(text_bytes)
            area = last_row * _column_number(last_column)
            if area > MAX_CELLS or area > max(_SPARSE_CELLS, _SPARSENESS * filled):
                raise Unreadable(
                    f"a sheet reaches to column {last_column.decode()} and row {last_row}, which is {area:,} cells. "
                    "Delete any stray cell far from the table (Ctrl+End goes there), or save the sheet as CSV."
                )


def _whole_cells(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """A sheet's XML in blocks that end between two rows."""
    with archive.open(name) as file:
        rest = b""
        while block := file.read(_BLOCK):
            whole, end, rest = (rest + block).rpartition(b"row>")
            yield whole + end
        yield rest


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters.upper()[::-1]))


def _check_unpacked(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Unreadable(f"it unpacks to more than {MAX_FILE_BYTES:,} bytes. Split it.")
