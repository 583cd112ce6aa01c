"""Installs each peer apart from the project."""

import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

PYTHON_PEERS = {"pydantic-evals": "pydantic-evals==2.85.*", "inspect": "inspect-ai==0.3.299"}
PROMPTFOO = "promptfoo@0.126"


def install(peer: str, home: Path) -> None:
    folder = home / peer
    if (folder / "installed").exists():
        return
    if peer == "promptfoo":
        if not shutil.which("micromamba"):
            sys.exit(
                "promptfoo needs Node 22, which is installed with micromamba. Leave it out with --peers."
            )
        _run("micromamba", "create", "-yq", "-p", folder, "-c", "conda-forge", "nodejs=22")
        npm = f'PATH="$0/bin:$PATH" npm install -g --prefix "$0" --no-audit --no-fund --ignore-scripts {PROMPTFOO}'
        _run("sh", "-c", npm, folder)
    else:
        _run(sys.executable, "-m", "venv", folder)
        _run(folder / "bin/pip", "install", "-q", PYTHON_PEERS[peer], f"openai=={version('openai')}")
    (folder / "installed").touch()


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True)
