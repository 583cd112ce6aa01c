import asyncio
import contextlib
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from backslide import Case, InputError, Suite


def test_the_sandbox_follows_the_task_into_threads(project):
    real, pool = [], ThreadPoolExecutor(2)
    outbox = contextvars.ContextVar("outbox", default=real)

    @contextlib.contextmanager
    def sandbox():
        outbox.set([])
        yield outbox.get()

    def send():
        outbox.get().append("mail")

    async def task():
        await asyncio.get_running_loop().run_in_executor(pool, send)
        thread = threading.Thread(target=send)
        thread.start()
        thread.join()

    def sent_two(case, output, sample):
        return len(sample.sandbox) == 2

    report = Suite("s", [Case("a")], task, [sent_two], samples=10, sandbox=sandbox).run(direct=True)
    assert (report.to_dict()["pass_rate"], real) == (1, [])


def test_a_task_cached_whole_cannot_have_a_sandbox():
    with pytest.raises(InputError, match="task_version or sandbox"):
        Suite("s", [Case("a")], print, sandbox=contextlib.nullcontext, task_version="1")


def test_regrading_never_grades_an_empty_sandbox(cli):
    cli("init", "--bare"), cli("run", "suite.py", "--direct")
    suite = Path("suite.py")
    suite.write_text(
        suite.read_text().replace("exact_match(), ", "exact_match(), graders.forbids('other'), ")
    )
    rates = {
        row["grader"]: row["pass_rate"]
        for row in cli("regrade", "suite.py", "--direct", "--json").json["checks"]
    }
    assert rates == {"exact_match": 1, "forbids": 0.75, "pages_only_for_outages": 1}
    suite.write_text(suite.read_text().replace("did not page", "silent"))
    refused = cli("regrade", "suite.py", "--direct")
    assert (refused.code, "pages_only_for_outages" in refused.err) == (2, True)
