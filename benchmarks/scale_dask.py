"""A CPU-bound task on one Dask worker and on two. Run on two idle cores: python benchmarks/scale_dask.py"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

SUITE = """
from backslide import Case, Suite, graders

def answer(number):
    sum(n * n for n in range({steps}))
    return str(number)

cases = [Case(f"c{{n}}", "sums", {{"number": n}}, {{"output": str(n)}}) for n in range({cases})]
suite = Suite("sums", cases, answer, [graders.exact_match()], samples=2, concurrency=2)
"""
SAMPLE_S = 0.25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=50, help="of CPU that the task takes in all")
    parser.add_argument("--prefect", action="store_true", help="include an embedded Prefect server")
    given = parser.parse_args()
    step_s = min(timeit.repeat("sum(n * n for n in range(10**6))", number=1, repeat=5)) / 10**6
    suite = SUITE.format(steps=int(SAMPLE_S / step_s), cases=max(2, int(given.seconds / SAMPLE_S / 2)))
    command = [
        sys.executable,
        "-m",
        "backslide",
        "run",
        "suite.py",
        "--json",
        *["--direct"] * (not given.prefect),
    ]
    seconds = {}
    with tempfile.TemporaryDirectory() as home:
        Path(home, "suite.py").write_text(suite)
        for workers in (1, 2):
            start = time.perf_counter()
            done = subprocess.run([*command, "--dask", str(workers)], cwd=home, capture_output=True)
            seconds[workers] = time.perf_counter() - start
            assert json.loads(done.stdout).get("pass_rate") == 1, done.stderr.decode()
            print(f"--dask {workers}: {seconds[workers]:.1f} s, whole process")
    print(f"speed-up: {seconds[1] / seconds[2]:.2f}x (target 1.6x)")


if __name__ == "__main__":
    main()
