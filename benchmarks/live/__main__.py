"""The gate's verdicts on 8 harmless and 4 harmful edits of one prompt, with a local model at temperature 0.

    llama-server -m smollm2-1.7b-instruct-q4_0.gguf --alias SmolLM2-1.7B-Instruct
    python benchmarks/live http://127.0.0.1:8080/v1 --replies replies.jsonl

The cases and edits are model-written, and were fixed before any of them was run. With `--source`, the gate
is that of another checkout. Give both the same `--replies`, and they see the same model.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from memo import Memo

from backslide.demo.server import recorded_model

HERE = Path(__file__).parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url", help="the server's OpenAI-compatible address")
    parser.add_argument("--replies", type=Path, required=True, help="where the model's replies are kept")
    parser.add_argument("--source", type=Path, help="the src folder of another checkout")
    parser.add_argument("--samples", default="3", help="first samples of each case, after an edit")
    given = parser.parse_args()
    memo = Memo(given.url, given.replies)

    with recorded_model(memo.complete) as server, tempfile.TemporaryDirectory() as scratch:
        accepted = Path(scratch, "accepted")
        accepted.mkdir()
        for name in ("suite.py", "cases.csv", "prompt.txt"):
            shutil.copy(HERE / name, accepted)
        env = {**os.environ, "TRIAL_URL": server.url}
        if given.source:
            env["PYTHONPATH"] = str(given.source.resolve())

        def backslide(folder: Path, *arguments: str) -> dict[str, Any]:
            command = [sys.executable, "-m", "backslide", *arguments, "--json"]
            return json.loads(subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE).stdout)

        first = backslide(accepted, "run", "suite.py", "--direct")
        memo.calls = 0
        backslide(accepted, "accept", "suite.py")
        print(f"The baseline passes {first['pass_rate']:.0%}, and accepting it took {memo.calls} calls.\n")
        print("| Edit | Kind | Passes | Worst category | Verdict | Calls |\n|---|---|---|---|---|---|")
        for edit in [*sorted(HERE.glob("harmless/*.txt")), *sorted(HERE.glob("harmful/*.txt"))]:
            # As on a new CI runner: the baseline is there, and the store is not.
            folder = Path(scratch, edit.stem)
            shutil.copytree(accepted, folder, ignore=shutil.ignore_patterns(".backslide"))
            shutil.copy(edit, folder / "prompt.txt")
            memo.calls = 0
            run = backslide(folder, "run", "suite.py", "--direct", "--samples", given.samples)
            worst = min(run["categories"], key=lambda row: row["pass_rate"] - row["baseline_rate"])
            move = f"{worst['category']} {worst['baseline_rate']:.0%} to {worst['pass_rate']:.0%}"
            cells = [edit.stem, edit.parent.name, f"{run['pass_rate']:.0%}", move, run["verdict"], memo.calls]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
