"""How long the viewer's pages take, with many runs in the store and with many cases in a run.

    python benchmarks/viewer.py FOLDER [RUNS] [CASES]

The two stores are built in FOLDER if they are not there yet. Each page is asked for twice from a new server.
"""

import sys
import time
from datetime import datetime, timedelta
from pathlib import Path

import httpx
import polars as pl

from backslide import Case, Gate, Grade, Suite
from backslide.store.files import Store, new_id
from backslide.store.schema import TABLES
from backslide.viewer.server import serving


def two_runs(store: Path, count: int) -> None:
    """A baseline, and a run in which one case in 50 is broken."""
    edited = []

    def answer(question: str) -> str:
        broken = edited and int(question.split()[1]) % 50 == 0
        return f"{'Sorry' if broken else 'Yes'}: {question} " + "Some more words. " * 10

    def helps(case: Case, output: str) -> Grade:
        return Grade(output.startswith("Yes"), reason=f"opens with {output[:5]}")

    cases = [Case(f"case-{n}", f"category-{n % 20}", {"question": f"Question {n} ?"}) for n in range(count)]
    suite = Suite("large", cases, answer, [helps], gate=Gate(second_look=False))
    before = suite.run(store=store, direct=True)
    edited.append(True)
    suite.run(store=store, direct=True, baseline=before)


def copy_last_run(root: Path, copies: int) -> None:
    """Store the latest run again under earlier ids, an hour apart. Nothing is compacted."""
    store = Store(root)
    last = store.run_ids()[-1]
    parts = {table: list(store.read_parts(last, table)) for table in TABLES}
    for n in range(copies):
        started = datetime(2026, 1, 1) + timedelta(hours=n)
        run_id = new_id(started)
        for table, frames in parts.items():
            for frame in frames:
                store.write(run_id, table, frame.with_columns(started_at=pl.lit(started)))


def measure(root: Path) -> None:
    store = Store(root)
    *_, before, run = store.run_ids()
    pages = {
        "runs": "?",
        "the newest run": f"run?id={run}",
        "another run": f"run?id={before}",
        "its cases": f"api/cases?run={run}",
        "a search": f"api/cases?run={run}&q=sorry%20question",
        "one case": f"api/cases/one?run={run}&case=case-50",
        "two runs": f"columns?run={before}&run={run}",
        "their cases": f"api/columns?run={before}&run={run}",
        "history": "history?suite=large",
        "its grid": "api/history?suite=large",
        "a case over time": "case?suite=large&id=case-50",
    }
    started = time.perf_counter()
    with serving(store) as url, httpx.Client(timeout=120) as client:
        print(f"  starting: {time.perf_counter() - started:.2f} s")
        for name, path in pages.items():
            times = []
            for _ in range(2):
                wall, cpu = time.perf_counter(), time.process_time()
                client.get(url.replace("?", f"{path}&")).raise_for_status()
                times.append(
                    f"{time.perf_counter() - wall:5.2f} s ({time.process_time() - cpu:.2f} s of CPU)"
                )
            print(f"  {name:17} first {times[0]}, again {times[1]}")


def main(folder: Path, runs: int = 2000, cases: int = 100_000) -> None:
    if not (many_runs := folder / f"{runs}-runs").exists():
        two_runs(many_runs, 60)
        copy_last_run(many_runs, runs - 2)
    if not (many_cases := folder / f"{cases}-cases").exists():
        two_runs(many_cases, cases)
    for root in (many_runs, many_cases):
        print(root.name)
        measure(root)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
