"""The same work through Backslide and its peers: whole processes, in alternating order.

    python benchmarks/peers [--work small large ...] [--peers pydantic-evals ...] [--rounds 5]

Needs Linux: the measured runs are in a network namespace that has only loopback.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from install import install

HERE = Path(__file__).parent
PEERS = ("pydantic-evals", "inspect", "promptfoo")
WORDS = ["where", "is", "my", "order", "refund", "parcel,", "please", "the", "invoice", "2027", "late?"]
LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 0x41))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


@dataclass(frozen=True)
class Work:
    cases: int
    tools: tuple[str, ...]
    provider: str | None = None
    warm: bool = False
    sync: bool = False
    samples: int = 3
    calls: int = 1  # in each sample


WORK = {
    "small": Work(50, ("backslide", "backslide, with a baseline", *PEERS)),
    "large": Work(10_000, ("backslide", "backslide, with a baseline", *PEERS)),
    "sync": Work(10_000, ("backslide", "pydantic-evals"), sync=True),
    "huge": Work(100_000, ("backslide, on Prefect", "backslide", "pydantic-evals")),
    "recording": Work(1000, ("backslide", "bare loop", *PEERS), "even"),
    "replayed": Work(1000, ("backslide", "inspect", "promptfoo"), "even", warm=True),
    "agents": Work(100, ("backslide", "bare loop", "inspect"), "even", samples=1, calls=30),
    "agents-replayed": Work(100, ("backslide", "inspect"), "even", warm=True, samples=1, calls=30),
    "uneven": Work(1500, ("backslide", "bare loop"), "uneven"),
    "prefect": Work(50, ("backslide, on Prefect", "backslide", "stock prefect", "pydantic-evals")),
}


def command(tool: str, home: Path) -> list[str]:
    if tool.startswith("backslide"):
        return [
            sys.executable,
            "-m",
            "backslide",
            "run",
            "with_backslide.py",
            *["--direct"] * ("Prefect" not in tool),
        ]
    if tool == "promptfoo":
        options = "eval -c promptfoo.json --repeat 3 -j 64 --no-table --no-progress-bar"
        return [str(home / "promptfoo/bin/promptfoo"), *options.split()]
    python = home / tool / "bin/python" if tool in PEERS else sys.executable
    return [str(python), f"with_{tool.replace('-', '_').replace(' ', '_')}.py"]


def lay_out(folder: Path, work: Work) -> None:
    shutil.copytree(HERE, folder)
    draw = random.Random(0)
    questions = [
        " ".join([f"question {n}", *draw.choices(WORDS, k=draw.randint(3, 60))]) for n in range(work.cases)
    ]
    rows = [
        {"id": f"case-{n}", "category": f"kind-{n % 11}", "question": question, "expected": question.upper()}
        for n, question in enumerate(questions)
    ]
    (folder / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "upper.js").write_text(
        "module.exports = class { id() { return 'upper' } "
        "async callApi(prompt) { return { output: prompt.toUpperCase() } } }"
    )
    config = {
        "prompts": ["{{question}}"],
        "providers": ["openai:chat:gpt-4o-mini" if work.provider else "file://upper.js"],
        "tests": [
            {"vars": {"question": row["question"]}, "assert": [{"type": "equals", "value": row["expected"]}]}
            for row in rows
        ],
    }
    (folder / "promptfoo.json").write_text(json.dumps(config))


def peak_with_children(pid: int) -> float:
    """The most megabytes that a process and its children held at once, read ten times a second."""
    peak = 0
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while True:
            peak = max(peak, process.memory_info().rss + sum(map(resident, process.children(recursive=True))))
            time.sleep(0.1)
    return peak / 2**20


def resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def measure(tool: str, work: Work, folder: Path, home: Path, port: str) -> tuple[float, float]:
    """Wall seconds, and the peak megabytes of the process with its children."""
    state = folder / "state"
    if not work.warm and tool != "stock prefect":
        shutil.rmtree(state, ignore_errors=True)
    (state / "PREFECT_HOME").mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        "PATH": f"{home}/promptfoo/bin:{os.environ['PATH']}",
        "CONCURRENCY": "64",
        "SAMPLES": str(work.samples),
        "CALLS": str(work.calls),
        "SYNC": "1" * work.sync,
        "OPENAI_API_KEY": "none",
        "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/{work.provider}/v1" if work.provider else "",
        **{name: str(state / name) for name in ("BACKSLIDE_STORE", "INSPECT_LOG_DIR", "INSPECT_CACHE_DIR")},
        **{name: str(state / name) for name in ("PROMPTFOO_CONFIG_DIR", "PREFECT_HOME")},
        **dict.fromkeys(("PROMPTFOO_DISABLE_TELEMETRY", "PROMPTFOO_DISABLE_UPDATE", "DO_NOT_TRACK"), "1"),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        **dict.fromkeys(("CI", "PYTHONDONTWRITEBYTECODE"), ""),
    }
    with (folder / "log").open("w") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command(tool, home), cwd=folder, env=environment, stdout=log, stderr=log)
        with ThreadPoolExecutor(1) as beside:
            together = beside.submit(peak_with_children, process.pid)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{tool} failed:\n{(folder / 'log').read_text()[-3000:]}")
    if "baseline" in tool and not (folder / "bench.baseline.jsonl").exists():
        accept = [sys.executable, "-m", "backslide", "accept", "with_backslide.py"]
        subprocess.run(accept, cwd=folder, env=environment, check=True, capture_output=True)
        return measure(tool, work, folder, home, port)
    return seconds, max(usage.ru_maxrss / 1024, together.result())


def compare(name: str, peers: list[str], rounds: int, home: Path, port: str) -> None:
    work = WORK[name]
    tools = [tool for tool in work.tools if tool not in PEERS or tool in peers]
    times: dict[str, list[tuple[float, float]]] = {tool: [] for tool in tools}
    with tempfile.TemporaryDirectory() as scratch:
        folders = {tool: Path(scratch) / str(n) for n, tool in enumerate(tools)}
        for tool, folder in folders.items():
            lay_out(folder, work)
            if work.warm or work.cases <= 50:
                measure(tool, work, folder, home, port)
        for turn in range(rounds):
            for tool in tools[:: -1 if turn % 2 else 1]:
                times[tool].append(measure(tool, work, folders[tool], home, port))
    for tool, taken in times.items():
        seconds, megabytes = zip(*taken, strict=True)
        spread = f"{min(seconds):.2f}-{max(seconds):.2f}"
        print(
            f"{name:16} {tool:28} {statistics.median(seconds):7.2f} s ({spread}) {max(megabytes):6.0f} MB",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--home", type=Path, default=Path.home() / ".cache" / "backslide-peers")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not given.inside:
        for peer in given.peers:
            install(peer, given.home)
        isolated = ["unshare", "--map-root-user", "--net", sys.executable, "-c", LOOPBACK_UP]
        os.execvp("unshare", [*isolated, str(HERE), *sys.argv[1:], "--inside"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, HERE / "provider.py"], **pipes) as provider:
        port = provider.stdout.readline().strip()
        for name in given.work:
            compare(name, given.peers, given.rounds, given.home, port)


main()
