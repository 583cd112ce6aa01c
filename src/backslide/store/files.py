"""The store's folder: where each file lies, and how it is published."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from backslide.atomic import replacing, write_text
from backslide.errors import InputError
from backslide.store.schema import FORMAT, TABLES

_SEED = "_schema"


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def new_id() -> str:
    """Sorts by time, to the second."""
    return f"{now():%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"


def store_root(given: str | os.PathLike[str] | None) -> Path:
    return Path(given or os.environ.get("BACKSLIDE_STORE") or ".backslide").expanduser().absolute()


class Store:
    """Each run has a folder of `TABLE-PART.parquet` files. Any number of processes may share a store."""

    def __init__(self, root: str | os.PathLike[str] | None = None, *, create: bool = False) -> None:
        self.root = store_root(root)
        self.cache = self.root / "cache"
        self.journals = self.root / "journals"
        marker = self.root / "format"
        if not marker.is_file():
            if not create and not (self.root / "runs" / _SEED).is_dir():
                raise InputError(
                    f"There is no store at {self.root}. Make a run first with `backslide run SUITE.py`, "
                    "or name the store with --store."
                )
            self._create(marker)
        found = marker.read_text(errors="replace").strip()
        if found != str(FORMAT):
            raise InputError(
                f"The store at {self.root} has format {found[:20]!r}, and this Backslide reads format "
                f"{FORMAT}. Upgrade Backslide, or name another store with --store."
            )
        for table in TABLES:
            # A glob that matches nothing cannot be bound, so each table has one file with no rows.
            if not self.part(_SEED, table, "0").exists():
                self.write(_SEED, table, [], part="0")

    def _create(self, marker: Path) -> None:
        ours = {"format", "runs", "cache", "journals"}
        if self.root.is_file():
            raise InputError(f"{self.root} is a file. Name a folder with --store.")
        if all(path.name in ours or path.name.endswith(".tmp") for path in self.root.glob("*")):
            write_text(self.root / ".gitignore", "*\n")
        for name in ours - {"format"}:
            # In a folder that holds other things too, only what is ours is hidden from git.
            write_text(self.root / name / ".gitignore", "*\n")
        write_text(marker, f"{FORMAT}\n")

    def folder(self, run_id: str) -> Path:
        return self.root / "runs" / run_id

    def part(self, run_id: str, table: str, part: str) -> Path:
        return self.folder(run_id) / f"{table}-{part}.parquet"

    def parts(self, run_id: str, table: str) -> list[Path]:
        return sorted(self.folder(run_id).glob(f"{table}-*.parquet"))

    def read_parts(self, run_id: str, table: str) -> Iterator[pl.DataFrame]:
        for path in self.parts(run_id, table):
            with path.open("rb") as file:
                yield pl.read_parquet(file)

    def run_ids(self) -> list[str]:
        return sorted(name for name in os.listdir(self.root / "runs") if name[0].isdigit())  # noqa: PTH208

    def patterns(self, table: str, run_ids: Sequence[str] | None) -> list[str]:
        """Globs for a table's files: those of the given runs, or of all."""
        folders = ["*"] if run_ids is None else [_SEED, *map(glob.escape, dict.fromkeys(run_ids))]
        return [f"{glob.escape(str(self.root))}/runs/{folder}/{table}-*.parquet" for folder in folders]

    def write(
        self, run_id: str, table: str, rows: pl.DataFrame | Sequence[Mapping[str, Any]], part: str = ""
    ) -> None:
        """Publish rows as one more file of the run. Missing columns are null, and `run_id` is filled in."""
        schema = TABLES[table]
        frame = rows if isinstance(rows, pl.DataFrame) else pl.DataFrame(list(rows), schema=schema)
        if frame.height:
            frame = frame.with_columns(run_id=pl.lit(run_id))
        if frame.schema != schema:
            frame = frame.select(
                (pl.col(name) if name in frame.columns else pl.lit(None)).cast(dtype).alias(name)
                for name, dtype in schema.items()
            )
        self.folder(run_id).mkdir(parents=True, exist_ok=True)
        with replacing(self.part(run_id, table, part or new_id())) as draft, draft.open("wb") as file:
            frame.write_parquet(file, compression="zstd", compression_level=1)
