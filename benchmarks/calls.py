"""Whole-process seconds to record and to replay model calls, beside a bare asyncio loop that does neither.

    python benchmarks/calls.py [--cases 1000] [--rounds 3]

Each case has 3 samples, sent through the OpenAI SDK, 64 at once, to a loopback provider that takes 50 ms.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from provider import Provider, Reply, last_message

APP = """
import asyncio, os, openai

client, CASES = openai.AsyncOpenAI(), int(os.environ["CASES"])

async def answer(text):
    messages = [{"role": "user", "content": text}]
    reply = await client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    return reply.choices[0].message.content

async def main():
    waiting = iter(range(3 * CASES))
    async def work():
        for number in waiting:
            await answer(str(number))
    await asyncio.gather(*(work() for _ in range(64)))

if __name__ == "__main__":
    asyncio.run(main())
"""
SUITE = """
from app import CASES, answer
from backslide import Case, Suite, graders

cases = [Case(id=str(n), inputs={"text": str(n)}, expect={"output": str(n)}) for n in range(CASES)]
suite = Suite("calls", cases, answer, [graders.exact_match()], concurrency=64)
"""
RUN = ["-c", "from backslide.cli import main; main()", "run", "suite.py", "--direct"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    measured = defaultdict(list)
    with Provider(lambda body: Reply(last_message(body), delay=0.05)) as provider:
        env = {**os.environ, **provider.env, "CASES": str(given.cases)}
        for _ in range(given.rounds):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "app.py").write_text(APP)
                Path(folder, "suite.py").write_text(SUITE)
                env["BACKSLIDE_STORE"] = str(Path(folder, "store"))
                for name, arguments in [("bare loop", ["app.py"]), ("recording", RUN), ("replayed", RUN)]:
                    began, cpu, sent = time.perf_counter(), sum(os.times()[2:4]), len(provider.requests)
                    command = [sys.executable, *arguments]
                    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
                    wall, cpu = time.perf_counter() - began, sum(os.times()[2:4]) - cpu
                    measured[name].append((wall, cpu, len(provider.requests) - sent))
    print("| Work | Wall s | CPU s | Requests |\n|---|---|---|---|")
    for name, rounds in measured.items():
        wall, cpu, sent = map(median, zip(*rounds, strict=True))
        print(f"| {name} | {wall:.1f} | {cpu:.1f} | {sent:,.0f} |")


if __name__ == "__main__":
    main()
