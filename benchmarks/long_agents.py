"""How peak memory and disk grow with the length of an agent's conversation.

    python benchmarks/long_agents.py [--cases 6] [--turns 15 150]

Each turn is one model call and a tool's result, of 2 kB together, in words that do not repeat. Each case has three
samples. Every command runs in a process of its own, and the provider in this one.
"""

import argparse
import os
import random
import string
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from provider import Provider, Reply

SUITE = """
import random, string
import httpx
from backslide import Case, Suite

client = httpx.Client(timeout=60)
TOOLS = [
    {{"type": "function", "function": {{"name": f"tool_{{n}}", "description": "Looks something up. " * 20}}}}
    for n in range(10)
]

def agent(number):
    messages = [{{"role": "system", "content": "Look into it."}}, {{"role": "user", "content": f"Ticket {{number}}"}}]
    for _ in range({turns}):
        request = {{"model": "gpt-4o-mini", "messages": messages, "tools": TOOLS}}
        reply = client.post("{url}/chat/completions", json=request).json()["choices"][0]["message"]
        found = "".join(random.Random(reply["content"]).choices(string.ascii_lowercase + "    ", k=1500))
        messages += [reply, {{"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": found}}]
    return "done"

def took_every_step(case, output, sample):
    return sum(step.kind == "tool" for step in sample.steps) == {turns}

cases = [Case(id=str(number), inputs={{"number": number}}) for number in range({cases})]
suite = Suite(name="long", cases=cases, task=agent, graders=[took_every_step], samples=3, timeout=3600)
"""
COMMANDS = {
    "run": ["run", "suite.py", "--direct"],
    "regrade": ["regrade", "suite.py", "--direct"],
    "report": ["report", "--html", "report.html"],
}


def peak_mb(arguments: list[str], folder: Path, env: dict[str, str]) -> float:
    command = [sys.executable, "-m", "backslide", *arguments]
    process = subprocess.Popen(command, cwd=folder, env=os.environ | env, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"backslide {' '.join(arguments)} ended with {os.waitstatus_to_exitcode(status)}")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def measure(turns: int, cases: int) -> dict[str, float]:
    def reply(body: dict) -> Reply:
        provider.requests.clear()  # It would keep every prompt.
        text = "".join(words.choices(string.ascii_lowercase + "    ", k=500))
        return Reply(text, tool_calls=[{"name": "tool_1", "arguments": {"page": len(body["messages"])}}])

    words, figures = random.Random(0), {}
    with Provider(reply) as provider, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "suite.py").write_text(SUITE.format(turns=turns, cases=cases, url=provider.url))
        for command, arguments in COMMANDS.items():
            figures[f"{command}: peak memory"] = peak_mb(arguments, folder, provider.env)
            # The views' file has one size whatever is stored, and would flatter the ratio.
            files = [path for path in folder.rglob("*") if path.is_file() and path.name != "views.duckdb"]
            figures[f"{command}: disk afterwards"] = sum(path.stat().st_size for path in files) / 1e6
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=6)
    parser.add_argument("--turns", type=int, nargs=2, default=[15, 150])
    options = parser.parse_args()
    short, long = (measure(turns, options.cases) for turns in options.turns)
    print(f"| MB | {options.turns[0]} turns | {options.turns[1]} turns | Ratio |\n|---|---|---|---|")
    for name in short:
        print(f"| {name} | {short[name]:.1f} | {long[name]:.1f} | {long[name] / short[name]:.2f} |")
