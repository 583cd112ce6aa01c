"""How often bisect names the planted commit among 32, when a fifth of the cases are flaky.

    python benchmarks/bisect_trials.py [TRIALS] [FIRST_SEED]

Each trial builds a git repository and runs the command on it. A category has 20 cases: 4 pass with a chance
drawn from 0.2-0.9, and the others with 0.99. From one commit on, one to three cases of the latter pass with 0.02
or, in every fourth trial, with 0.5. The application's draws are not seeded, and no stored run helps.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

COMMITS, CASES, FLAKY = 32, 20, 4
APP = """
import json, pathlib, random

CHANCES = json.loads((pathlib.Path(__file__).parent / "chances.json").read_text())

def answer(question):
    return "yes" if random.random() < CHANCES[question] else "no"
"""
SUITE = """
import app
from backslide import Suite, graders

suite = Suite(name="trial", cases="cases.csv", task=app.answer, graders=[graders.exact_match()])
"""


def trial(seed: int, folder: Path) -> tuple[bool, dict]:
    def git(*arguments: str) -> str:
        identity = ["-c", "user.name=trial", "-c", "user.email=trial@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()

    draw = random.Random(seed)
    names = [f"q{number}" for number in range(CASES)]
    chances = {name: draw.uniform(0.2, 0.9) if at < FLAKY else 0.99 for at, name in enumerate(names)}
    planted, broken = draw.randint(1, COMMITS), draw.sample(names[FLAKY:], draw.randint(1, 3))
    (folder / "app.py").write_text(APP)
    (folder / "suite.py").write_text(SUITE)
    rows = "".join(f"{name},refunds,{name},yes\n" for name in names)
    (folder / "cases.csv").write_text(f"id,category,input,expected\n{rows}")
    git("init", "-q", "-b", "main")
    for number in range(COMMITS + 1):
        if number == planted:
            chances |= dict.fromkeys(broken, 0.5 if seed % 4 == 3 else 0.02)
        (folder / "chances.json").write_text(json.dumps(chances))
        if number in (0, planted):
            git("add", ".")
        git("commit", "-q", "--allow-empty", "-m", f"Change {number}")
    command = f"-m backslide bisect suite.py --good HEAD~{COMMITS} --category refunds --direct --json"
    done = subprocess.run([sys.executable, *command.split()], cwd=folder, capture_output=True)
    result = json.loads(done.stdout)
    return result["commit"] == git("rev-parse", f"HEAD~{COMMITS - planted}"), result


def main(trials: int = 20, first_seed: int = 0) -> None:
    found, wrong, samples = 0, 0, []
    for seed in range(first_seed, first_seed + trials):
        with tempfile.TemporaryDirectory() as folder:
            right, result = trial(seed, Path(folder))
        found, wrong = found + right, wrong + (not right and result["commit"] is not None)
        samples.append(result["samples"])
        about = f"{result['outcome']}, {len(result['steps'])} commits, {result['samples']} samples"
        print(f"seed {seed}: {'right' if right else 'MISSED: ' + result['message']} ({about})", flush=True)
    print(
        f"Found {found} of {trials}, and named a wrong commit in {wrong}. Median samples: {median(samples):g}."
    )
    sys.exit(found < 0.95 * trials)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
