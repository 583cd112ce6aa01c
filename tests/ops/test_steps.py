import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from backslide.errors import InputError
from backslide.flows.runtime.steps import run_flow


@pytest.fixture(params=["direct", "prefect"])
def run(request):
    direct = request.param == "direct"
    if not direct:
        request.getfixturevalue("configured")
    return lambda body: run_flow("steps", body, direct=direct, run_name="a {run}")


class Untouchable(list):
    def _refuse(self, *args):
        raise AssertionError("Prefect looked inside an argument")

    __iter__ = __repr__ = __reduce_ex__ = __len__ = __deepcopy__ = _refuse


def test_arguments_and_results_pass_untouched(run):
    thing = Untouchable()
    assert run(lambda steps: steps.call(lambda a, fn: a if a is fn else None, thing, fn=thing)) is thing


def test_map_keeps_order_and_width(run):
    four = threading.Barrier(4, timeout=30)
    threads = set()

    def add(item, amount):
        threads.add(threading.get_ident())
        four.wait()
        return item + amount

    assert run(lambda steps: steps.map(add, range(8), 10, stop=four.abort)) == list(range(10, 18))
    assert len(threads) == 4


def test_a_step_is_tried_again_unless_the_input_is_bad(run, capfd, caplog):
    tries = []
    bad = InputError("row 3")

    def flaky():
        tries.append("flaky")
        if len(tries) == 1:
            raise OSError("disk busy")

    def refuse():
        tries.append("refuse")
        raise bad

    with pytest.raises(InputError) as raised:
        run(lambda steps: (steps.call(flaky, retries=2), steps.call(refuse, retries=2)))
    assert raised.value is bad
    assert tries == ["flaky", "flaky", "refuse"]
    assert capfd.readouterr() == ("", "")
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), TimeoutError(), SystemExit(4)])
def test_whatever_a_mapped_step_raises_reaches_the_caller(run, error):
    def fail(item):
        raise error

    with pytest.raises(type(error)) as raised:
        run(lambda steps: steps.map(fail, [1, 2], stop=lambda: None))
    assert raised.value is error


def test_runs_under_an_event_loop_and_off_the_main_thread(run):
    def body(steps):
        steps.publish("page", "# Page")
        return steps.call(abs, -1)

    async def notebook():
        return run(body)

    assert asyncio.run(notebook()) == 1
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, [body, body])) == [1, 1]


def test_the_server_shows_named_steps_and_the_page_inside_a_parent_flow(configured):
    from prefect import flow

    name = f"run-{uuid4()}"

    def stage():
        pass

    def sample(shard):
        pass

    def body(steps):
        steps.call(stage)
        steps.map(sample, [1, 2], stop=lambda: None)
        steps.publish("Support bot_summary", "# Passed")

    @flow
    def parent():
        run_flow("child", body, direct=False, run_name=name, parameters={"suite": "suite.py"})

    parent()
    (run,) = configured.post("/flow_runs/filter", json={"flow_runs": {"name": {"any_": [name]}}}).json()
    assert (run["state_type"], run["parameters"]) == ("COMPLETED", {"suite": "suite.py"})
    assert run["parent_task_run_id"]
    of_run = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    (page,) = configured.post("/artifacts/filter", json=of_run).json()
    assert (page["key"], page["data"]) == ("support-bot-summary", "# Passed")
    deadline = time.monotonic() + 60
    while len(tasks := configured.post("/task_runs/filter", json=of_run).json()) < 3:
        assert time.monotonic() < deadline
        time.sleep(0.3)
    assert sorted(task["name"].split("-")[0] for task in tasks) == ["sample", "sample", "stage"]


def test_nothing_is_left_changed(configured):
    def state():
        return dict(os.environ), logging.getLogger().handlers[:], logging.getLogger("prefect").propagate

    before = state()
    run_flow("steps", lambda steps: None, direct=False, run_name="run")
    assert state() == before


def test_direct_loads_no_prefect_and_ctrl_c_stops_the_mapped_steps():
    script = """
import os, signal, sys, threading
import backslide.flows.runtime.connection
from backslide.flows.runtime.steps import run_flow

stopped = threading.Event()

def hang(item):
    if item:
        os.kill(os.getpid(), signal.SIGINT)
    stopped.wait(900)

signal.signal(signal.SIGINT, signal.default_int_handler)
import polars  # It installs a handler of its own.
try:
    run_flow("steps", lambda steps: steps.map(hang, [0, 1], stop=stopped.set), direct=True, run_name="run")
except KeyboardInterrupt:
    print("prefect" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=30) == "False\n"


def test_a_profile_names_the_server_and_sigterm_ends_the_flow_there(configured, stock_server, tmp_path):
    profile = f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{stock_server}"\n'
    (tmp_path / "profiles.toml").write_text(profile)
    script = """
import os, signal, threading
from backslide.flows.runtime.steps import run_flow

stopped = threading.Event()

def hang(item):
    if item:
        os.kill(os.getpid(), signal.SIGTERM)
    stopped.wait(900)

run_flow("steps", lambda steps: steps.map(hang, [0, 1], stop=stopped.set), direct=False, run_name="terminated")
"""
    environment = os.environ | {"PREFECT_HOME": str(tmp_path)}
    del environment["PREFECT_API_URL"]
    ended = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (-signal.SIGTERM, b"")
    runs = configured.post("/flow_runs/filter", json={"flow_runs": {"name": {"any_": ["terminated"]}}}).json()
    assert [run["state_type"] for run in runs] == ["CRASHED"]
    assert (tmp_path / "profiles.toml").read_text() == profile
