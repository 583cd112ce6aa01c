"""A repository's history, and worktrees of it. Nothing here changes its files, index or refs, or runs a hook."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from backslide.errors import InputError
from backslide.provenance.git import GitError, git, git_bytes
from backslide.text.json import digest

_MOST_FILES, _MOST_BYTES = 2000, 50_000_000
_SUBMODULE = "160000"


@dataclass(frozen=True, slots=True)
class CommitInfo:
    commit: str
    author: str
    date: str
    subject: str


class Repository:
    def __init__(self, root: Path) -> None:
        if not shutil.which("git"):
            raise InputError("Bisect needs git, which is not installed.")
        self.root = root

    def git(self, *arguments: str | Path) -> str:
        return git(self.root, *arguments)

    def commit(self, revision: str) -> str | None:
        try:
            return self.git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except GitError:
            return None

    def fork(self, one: str, other: str) -> str | None:
        """The latest commit that both descend from, which may be one of them."""
        try:
            return self.git("merge-base", one, other)
        except GitError:
            return None

    def parents(self, commit: str) -> list[str]:
        return self.git("rev-parse", f"{commit}^@").split()

    def line(self, old: str, new: str) -> list[str]:
        """The commits from an ancestor to `new`, both included, by first parents wherever those lead to it."""
        rows = self.git("rev-list", "--parents", "--ancestry-path", f"{old}..{new}", "--").splitlines()
        parents = {commit: rest for commit, *rest in map(str.split, rows)}
        line = [new]
        while line[-1] != old:
            line.append(next(parent for parent in parents[line[-1]] if parent in parents or parent == old))
        return line[::-1]

    def describe(self, commit: str) -> CommitInfo:
        fields = self.git("log", "-1", "--no-show-signature", "--format=%H%n%an%n%as%n%s.", commit, "--")
        return CommitInfo(*fields[:-1].split("\n", 3))

    def changed(self, *commits: str) -> list[str]:
        """The files that differ between two commits."""
        return self._names("diff-tree", "-r", "--name-only", "-z", *commits)

    def edited(self) -> list[str]:
        """The tracked files with changes that are not committed."""
        return [row[3:] for row in self._names("status", "--porcelain", "-z", "--no-renames", "-uno")]

    def holds(self, commit: str, hashes: Mapping[str, str], home: Path) -> bool:
        """Whether the commit has the files that a run used, as far as git tracks them."""
        tracked = set(self._names("ls-files", "-z"))
        for path, wanted in hashes.items():
            if (name := Path(os.path.relpath(home / path, self.root)).as_posix()) in tracked:
                try:
                    content = git_bytes(self.root, "cat-file", "--filters", f"{commit}:{name}")
                except GitError:
                    return False
                if digest(content.replace(b"\r\n", b"\n")) != wanted:
                    return False
        return True

    @contextmanager
    def worktree(self, commit: str, folder: Path) -> Iterator[None]:
        """The commit's files in a new folder, with those of its submodules that are checked out today."""
        with ExitStack() as stack:
            stack.callback(self._remove, folder)
            self.git("worktree", "add", "--detach", folder, commit)
            for row in self._names("ls-tree", "-r", "-z", commit):
                about, _, name = row.partition("\t")
                if about.startswith(_SUBMODULE) and (self.root / name / ".git").exists():
                    inner = Repository(self.root / name)
                    stack.enter_context(inner.worktree(about.split()[2], folder / name))
            yield

    def copy_untracked(self, folder: Path, skip: Path) -> None:
        """Give a worktree what git does not track, such as `.env`: copies, or links to what is too large."""
        for source, small in self._untracked:
            target = folder / source.relative_to(self.root)
            if source == skip or not target.parent.is_dir() or os.path.lexists(target):
                continue
            with suppress(
                FileNotFoundError, PermissionError, shutil.Error
            ):  # Gone since, or not ours to read.
                if not small:
                    target.symlink_to(source)
                elif source.is_dir():
                    shutil.copytree(source, target, symlinks=True, ignore=_not_worth_copying)
                else:
                    shutil.copy2(source, target)

    @cached_property
    def _untracked(self) -> list[tuple[Path, bool]]:
        paths = [self.root / name for name in self._names("ls-files", "--others", "--directory", "-z")]
        return [(path, _is_small(path)) for path in paths if not _not_worth_copying(path.parent, [path.name])]

    def _remove(self, folder: Path) -> None:
        # With the folder gone, git forgets even a worktree that was half made, or has submodules.
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(GitError):  # It was never added.
            self.git("worktree", "remove", "--force", "--force", folder)

    def _names(self, *arguments: str) -> list[str]:
        return self.git(*arguments).split("\0")[:-1]


def _not_worth_copying(folder: str | Path, names: list[str]) -> list[str]:
    """Bytecode, and what is neither file nor folder, such as a socket."""
    paths = [Path(folder, name) for name in names]
    return [
        path.name for path in paths if path.name == "__pycache__" or not (path.is_file() or path.is_dir())
    ]


def _is_small(path: Path) -> bool:
    files = list(islice(path.rglob("*"), _MOST_FILES + 1)) if path.is_dir() else [path]
    return len(files) <= _MOST_FILES and sum(file.lstat().st_size for file in files) <= _MOST_BYTES
