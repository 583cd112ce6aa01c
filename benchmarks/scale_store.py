"""What 2,000 stored runs cost a new run and a query of history. Run: python benchmarks/scale_store.py"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import polars as pl

from backslide.store.compaction import compact
from backslide.store.files import Store, parquet
from backslide.store.schema import TABLES
from backslide.store.views import Views

SUITE = """
import random
from backslide import Case, Suite, graders

def answer(number):
    return "wrong" if number % 10 == 0 and random.random() < 0.5 else str(number)

cases = [Case(f"c{{n}}", f"kind {{n % 5}}", {{"number": n}}, {{"output": str(n)}}) for n in range({cases})]
suite = Suite("echo", cases, answer, [graders.exact_match()])
"""
HISTORY = "select * from history where category = 'kind 1' order by started_at"


def backslide(home: Path, *arguments: str) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "backslide", *arguments], cwd=home, capture_output=True)
    assert done.returncode in (0, 1), done.stderr.decode()
    return time.perf_counter() - start


def fill(store: Store, runs: int) -> None:
    """Copies of the latest real run, four a day, under ids of their own."""
    model = store.run_ids()[-1]
    tables = {table: parts[0] for table in TABLES if (parts := list(store.read_parts(model, table)))}
    for number in range(runs):
        began = datetime(2020, 1, 1) + timedelta(hours=6 * number)
        run_id = f"{began:%Y%m%d-%H%M%S}-{number:06x}"
        changed = {"run_id": run_id, "comparison_id": run_id, "started_at": began}
        store.folder(run_id).mkdir()
        for table, frame in tables.items():
            values = {name: pl.lit(value) for name, value in changed.items() if name in frame.columns}
            store.part(run_id, table, "1").write_bytes(parquet(frame.with_columns(**values)))


def history(store: Store, runs: int) -> tuple[float, float]:
    """Seconds through Backslide's views and through a stock client, each from a new connection."""
    start = time.perf_counter()
    assert len(Views(store).rows(HISTORY)) >= runs
    middle = time.perf_counter()
    with duckdb.connect(store.root / "views.duckdb", read_only=True) as analyst:
        assert len(analyst.sql(HISTORY).fetchall()) >= runs
    return middle - start, time.perf_counter() - middle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("runs", 2000), ("cases", 50), ("repeats", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "suite.py").write_text(SUITE.format(cases=given.cases))
        run = ("run", "suite.py", "--direct")
        for command in (run, ("accept", "suite.py"), run):
            backslide(home, *command, "--store", "empty")
        store = Store(shutil.copytree(home / "empty", home / "full"))
        fill(store, given.runs)
        for state in ("loose", "compacted"):
            if state == "compacted":
                start = time.perf_counter()
                compact(store, wait=0)
                print(f"compaction: {time.perf_counter() - start:.1f} s")
            backslide(home, "show", "--store", "full")  # The copy's views are exported anew.
            for label, command in (("run", run), ("report", ("report", "--markdown", "report.md"))):
                pairs = [
                    [backslide(home, *command, "--store", name) for name in ("empty", "full")]
                    for _ in range(given.repeats)
                ]
                empty, full = map(statistics.median, zip(*pairs, strict=True))
                print(
                    f"{state}, {label}: {full:.2f} s against {empty:.2f} s, {full / empty:.2f}x (target 1.5x)"
                )
            tries = [history(store, given.runs) for _ in range(given.repeats if state == "compacted" else 1)]
            ours, stock = map(statistics.median, zip(*tries, strict=True))
            print(f"{state}, a category's history: {ours:.2f} s, stock client {stock:.2f} s (target 1 s)")


if __name__ == "__main__":
    main()
