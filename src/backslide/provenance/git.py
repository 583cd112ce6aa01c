"""The commit that a run is on."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Checkout:
    commit: str | None = None
    dirty: bool | None = None


def project_root(folder: Path) -> Path:
    """The top of the git work tree, or the folder itself outside one."""
    return next((path for path in (folder, *folder.parents) if (path / ".git").exists()), folder)


def checkout(folder: Path) -> Checkout:
    """Dirty means that a file is changed or untracked. Both are unknown outside git."""
    if not (project_root(folder) / ".git").exists():
        return Checkout()
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch"]
    try:
        lines = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.splitlines()
    except (OSError, subprocess.CalledProcessError):
        return Checkout()
    commit = next(line.split()[2].decode() for line in lines if line.startswith(b"# branch.oid"))
    return Checkout(
        None if commit == "(initial)" else commit, any(not line.startswith(b"#") for line in lines)
    )
