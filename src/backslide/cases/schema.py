"""The contract of the cases frame, checked by pandera."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from backslide.cases.limits import MAX_CASE_BYTES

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
REPEATED = "field_uniqueness"
_light_modules: dict[str, Any] = {}
_lock = threading.Lock()


def violations(frame: pl.DataFrame) -> list[tuple[int, str]]:
    """Each row that breaks the contract, with the cause. For a repeated id the cause is `REPEATED`."""
    with _lock, _polars_only():
        from pandera.errors import SchemaErrors

        try:
            _schema().validate(frame, lazy=True)
        except SchemaErrors as errors:
            failures = errors.failure_cases
        else:
            return []
    return sorted(failures.select(pl.col("index").fill_null(0), "check").iter_rows())


def _schema() -> Any:
    import pandera.polars as pa

    def at_most(size: int, error: str) -> Any:
        return pa.Check(
            lambda data: data.lazyframe.select(pl.col(data.key).str.len_bytes() <= size), error=error
        )

    columns = {name: pa.Column(dtype) for name, dtype in COLUMNS.items()}
    for name, word in (("case_id", "id"), ("category", "category"), ("difficulty", "difficulty")):
        check = at_most(_MAX_LABEL, f"the {word} is longer than {_MAX_LABEL} bytes. Shorten it.")
        columns[name] = pa.Column(pl.String, check, unique=word == "id", nullable=word == "difficulty")
    for name in ("inputs", "expect", "metadata"):
        error = f'"{name}" holds more than {MAX_CASE_BYTES:,} bytes. Move the content to an attachment.'
        columns[name] = pa.Column(pl.String, at_most(MAX_CASE_BYTES, error))
    return pa.DataFrameSchema(columns, strict=True, ordered=True)


class _Refusal:
    """An import finder by which some packages look absent, to one thread."""

    def __init__(self, *names: str) -> None:
        self._names = names
        self._thread = threading.get_ident()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name in self._names and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


@contextmanager
def _polars_only() -> Iterator[None]:
    """pandera imports pandas, numpy and hypothesis wherever they are installed: most of a second.

    A copy imported without them cannot check pandas frames, so it is kept out of `sys.modules` between
    uses, and the user's own `import pandera` gets a whole one.
    """
    if "pandera" in sys.modules:
        yield
        return
    refusal = _Refusal("pandas", "numpy", "hypothesis")
    sys.meta_path.insert(0, refusal)
    sys.modules.update(_light_modules)
    try:
        yield
    finally:
        sys.meta_path.remove(refusal)
        for name in [name for name in list(sys.modules) if name.partition(".")[0] == "pandera"]:
            _light_modules[name] = sys.modules.pop(name)
