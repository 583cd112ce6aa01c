"""Large jobs, and every command on a small and a large store: wall seconds and peak memory of whole processes.

python benchmarks/stress.py [jobs] [commands]
"""

import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUITE = """
import os, random
from backslide import Suite, graders

def answer(question):
    number = int(question.split()[-1])
    if size := {output_size}:
        return os.urandom((30_000_000 if number == 0 else size) // 2).hex()
    if random.random() < (0.6 if os.path.exists("broken") and number % {categories} == 1 else 0.05):
        return "I do not know"
    return question.upper()

suite = Suite("stress", "cases.jsonl", answer, [graders.exact_match()], samples={samples})
"""
RUN = "run suite.py --direct"
JOBS = {
    "100,000 samples": {"cases": 10_000, "samples": 10},
    "1,000,000 samples": {"cases": 10_000, "samples": 100},
    "1,000,000 samples of 333,334 cases": {"cases": 333_334},
    "400 outputs of 100 kB, one of 30 MB": {"cases": 400, "samples": 1, "output_size": 100_000},
    "4,000 outputs of 100 kB, one of 30 MB": {"cases": 4000, "samples": 1, "output_size": 100_000},
    "500 categories": {"cases": 10_000, "categories": 500},
}
COMMANDS = [
    RUN,
    "accept suite.py",
    RUN,
    "show",
    "show --case case-1",
    "compare stress.baseline.jsonl latest",
    "report --html run.html",
    "report --markdown run.md",
    "report --junit run.xml",
    "history",
    "sql 'from category_metrics'",
    "sql 'from regressions'",
    "cases list cases.jsonl",
    "cases audit suite.py",
    "power suite.py",
    "regrade suite.py --direct",
    f"{RUN} --smoke",
    f"{RUN} --estimate",
    "store compact",
]
MEMORY_CAP = 4 << 30


def lay_out(folder: Path, cases: int, samples: int = 3, categories: int = 8, output_size: int = 0) -> None:
    with (folder / "cases.jsonl").open("w") as file:
        for n in range(cases):
            text = f"where is my order {n}"
            row = {
                "id": f"case-{n}",
                "category": f"kind-{n % categories}",
                "question": text,
                "expected": text,
            }
            print(json.dumps(row), file=file)
    (folder / "suite.py").write_text(
        SUITE.format(samples=samples, categories=categories, output_size=output_size)
    )


def measure(folder: Path, command: str) -> str:
    started = time.perf_counter()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "backslide", *shlex.split(command)],
            cwd=folder,
            stdout=log,
            stderr=log,
            env=os.environ | {"CI": "", "PYTHONDONTWRITEBYTECODE": ""},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
        )
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"{command} failed:\n{(folder / 'log').read_text()[-2000:]}")
    cpu = usage.ru_utime + usage.ru_stime
    return f"{time.perf_counter() - started:6.2f} s ({cpu:6.2f} s CPU) {usage.ru_maxrss / 1024:5.0f} MB"


def jobs() -> None:
    for name, shape in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            lay_out(Path(folder), **shape)
            print(f"{name:42}{measure(Path(folder), RUN)}", flush=True)


def commands() -> None:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        folders = [Path(small), Path(large)]
        lay_out(folders[0], 200)
        lay_out(folders[1], 20_000)
        print(f"{'':42}{'200 cases':36}20,000 cases")
        for command in COMMANDS:
            print(f"{command:42}{'    '.join(measure(folder, command) for folder in folders)}", flush=True)
            if command.startswith("accept"):
                for folder in folders:
                    (folder / "broken").touch()


if __name__ == "__main__":
    for part in sys.argv[1:] or ["jobs", "commands"]:
        {"jobs": jobs, "commands": commands}[part]()
