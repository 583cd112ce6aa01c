"""From an installed wheel: `backslide init`, `prefect deploy --all`, a process worker, and a run by cron.

python benchmarks/ops_wheel.py PYTHON

PYTHON is the interpreter of an environment in which Backslide's wheel is installed.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import httpx

from backslide.flows.deployments import CRON
from backslide.flows.runtime.connection import wait_for
from backslide.flows.runtime.local_server import local_server


def main(python: Path) -> None:
    backslide, prefect = [python.with_name("backslide")], [python, "-m", "prefect"]
    with (
        tempfile.TemporaryDirectory() as home,
        tempfile.TemporaryDirectory() as project,
        local_server(Path(home)) as server,
        chdir(project),
    ):
        wait_for(server)
        os.environ.update(
            PREFECT_HOME=f"{home}/client",
            PREFECT_API_URL=server.url,
            PREFECT_API_AUTH_STRING=server.auth,
            DO_NOT_TRACK="1",
        )
        for command in (["init"], ["run", "suite.py", "--direct"], ["accept", "suite.py"]):
            subprocess.run([*backslide, *command], check=True, stdout=subprocess.DEVNULL)
        file = Path("prefect.yaml")
        file.write_text(file.read_text().replace(CRON, "'* * * * *'"))
        for command in (["work-pool", "create", "backslide", "--type", "process"], ["deploy", "--all"]):
            subprocess.run(
                [*prefect, *command], check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
            )
        ended = {
            "flows": {"name": {"any_": ["backslide-nightly"]}},
            "flow_runs": {"end_time": {"is_null_": False}},
        }
        with subprocess.Popen([*prefect, "worker", "start", "--pool", "backslide"], cwd=home) as worker:
            try:
                for _ in range(200):
                    time.sleep(2)
                    user, _, password = server.auth.partition(":")
                    reply = httpx.post(
                        f"{server.url}/flow_runs/filter", json=ended, auth=(user, password), timeout=60
                    )
                    if runs := reply.json():
                        print(f"By cron: {runs[0]['auto_scheduled']}. {runs[0]['state']['message']}")
                        break
            finally:
                worker.terminate()
        query = "select trigger, status, verdict, with_holdout from runs order by started_at"
        subprocess.run([*backslide, "sql", query], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
