"""A provider changes the model behind an alias: what `backslide serve` and the canary make of it.

python benchmarks/ops_drift.py LLMDRIFT_FOLDER [NIGHTS]

The folder has `cases.jsonl` and `outputs.jsonl.gz`, the prime-number task of Chen, Zaharia and Zou (2023).
GPT-4's recorded answers of March and June are served on loopback. Last, an unchanged provider that answers
at random from either month is put through NIGHTS nightly runs, to count the canary's false alarms.
"""

import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from backslide.flows.deployments import ScheduledSuite
from backslide.flows.nightly import nightly
from backslide.flows.runtime.steps import Steps
from backslide.store.files import Store
from backslide.store.views import Views
from backslide.tasks.scheduled.canary import FIRED

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from provider import Provider, Reply, last_message

MARCH, JUNE = "gpt-4-0314", "gpt-4-0613"
BACKSLIDE = Path(sys.executable).with_name("backslide")
SUITE = """
import os, httpx
from backslide import Suite

client = httpx.Client(base_url=os.environ["OPENAI_BASE_URL"], timeout=60)

def ask(question):
    body = {{"model": "gpt-4", "messages": [{{"role": "user", "content": question}}]}}
    return client.post("/chat/completions", json=body).json()["choices"][0]["message"]["content"]

def correct(case, output):
    text = "".join(f"[{{word}}]" for word in output.lower().replace(",", " ").replace(".", " ").split())
    return ("yes" if "[yes]" in text else "no" if "[no]" in text else None) == case.metadata["answer"].lower()

suite = Suite(name="primes", cases="cases.jsonl", task=ask, graders=[correct], samples={samples})
"""


def begin(cases: list[dict[str, str]], samples: int) -> None:
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    Path("suite.py").write_text(SUITE.format(samples=samples))
    for command in (["run", "suite.py", "--direct"], ["accept", "suite.py"]):
        subprocess.run([BACKSLIDE, *command], check=True, stdout=subprocess.DEVNULL)


def tell(trigger: str) -> None:
    query = """
        select verdict, category, round(baseline_rate * "cases") as before, round(pass_rate * "cases") as now
        from runs join regressions using (run_id) where trigger = ? order by run_id, category
    """
    for row in Views(Store()).rows(query, trigger):
        print("   ", row)


def wait(until, seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while not until():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.2)


def main(folder: Path, nights: int) -> None:
    cases = [json.loads(line) for line in (folder / "cases.jsonl").read_text().splitlines()]
    questions = {case["id"]: case["question"] for case in cases}
    with gzip.open(folder / "outputs.jsonl.gz") as lines:
        said = {(row["system"], questions[row["id"]]): row["output"] for row in map(json.loads, lines)}

    def month(provider: Provider, answers: str, named: str) -> None:
        provider.reply, provider.served_model = lambda body: said[answers, last_message(body)], named

    with Provider() as provider, Provider(lambda body: Reply(body={})) as hook:
        os.environ.update(provider.env, BACKSLIDE_NOTIFY_URL=hook.url, DO_NOT_TRACK="1")
        with tempfile.TemporaryDirectory() as project, chdir(project):
            month(provider, MARCH, MARCH)
            begin(cases, samples=1)
            checks = len(provider.requests)
            with subprocess.Popen([BACKSLIDE, "serve", "suite.py", "--watch-every", "20"]) as serving:
                try:
                    wait(lambda: len(provider.requests) > checks)
                    time.sleep(1)
                    month(provider, JUNE, JUNE)
                    checks = len(provider.requests)
                    wait(lambda: len(provider.requests) > checks)
                    checked = time.monotonic()
                    wait(lambda: hook.requests)
                    print(f"New version: notified {time.monotonic() - checked:.0f} s after the next check.")
                    for flip in (MARCH, JUNE):
                        month(provider, flip, flip)
                        checks = len(provider.requests)
                        wait(lambda checks=checks: len(provider.requests) > checks)
                    time.sleep(15)
                finally:
                    serving.terminate()
            print(f"After two more flips: exit code {serving.returncode}, {len(hook.requests)} notice(s).")
            tell("model_changed")

        with tempfile.TemporaryDirectory() as project, chdir(project):
            month(provider, MARCH, "gpt-4")
            begin(cases, samples=1)
            month(provider, JUNE, "gpt-4")
            print("Same version:", *nightly(Steps(), ScheduledSuite("suite.py")).report.to_dict()["notes"])
            tell("schedule")

        with tempfile.TemporaryDirectory() as project, chdir(project):
            rng = random.Random(0)
            provider.reply = lambda body: said[rng.choice((MARCH, JUNE)), last_message(body)]
            begin(rng.sample(cases, 60), samples=3)
            notes = (
                nightly(Steps(), ScheduledSuite("suite.py")).report.to_dict()["notes"] for _ in range(nights)
            )
            fired = sum(any(note.startswith(FIRED) for note in night) for night in notes)
            print(f"Unchanged and noisy: the canary fired on {fired} of {nights} nights.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if len(sys.argv) > 2 else 100)
