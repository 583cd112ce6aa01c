"""What the embedded Prefect server costs, beside an empty stock flow, and eight runs started at once.

python benchmarks/ops_overhead.py

Each figure is the best of three. CPU seconds include the servers.
"""

import os
import subprocess
import sys
import tempfile
import time

OURS = """
from backslide.flows.steps import run_flow
run_flow("empty", lambda steps: steps.call(int), direct=False, run_name="empty")
"""
STOCK = """
from prefect import flow
flow(name="empty")(lambda: None)()
"""


def measure(script: str, home: str, at_once: int = 1) -> tuple[float, float]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= {"PREFECT_HOME": home, "DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    environment |= {"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300"}
    began, spent = time.perf_counter(), sum(os.times()[2:4])
    command = [sys.executable, "-c", script]
    runs = [subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) for _ in range(at_once)]
    for run in runs:
        _, errors = run.communicate()
        if run.returncode or (errors and script == OURS):
            raise RuntimeError(errors.decode())
    return time.perf_counter() - began, sum(os.times()[2:4]) - spent


if __name__ == "__main__":
    for name, script in (("Backslide, embedded", OURS), ("Stock flow", STOCK)):
        with tempfile.TemporaryDirectory() as home:
            first = measure(script, home)
            best = [min(column) for column in zip(*(measure(script, home) for _ in range(3)), strict=True)]
        print(
            f"{name}: {best[0]:.1f} s ({best[1]:.1f} CPU); the first time {first[0]:.1f} s ({first[1]:.1f} CPU)"
        )
    with tempfile.TemporaryDirectory() as home:
        print(f"Eight at once, all quiet and sound: {measure(OURS, home, at_once=8)[0]:.1f} s")
