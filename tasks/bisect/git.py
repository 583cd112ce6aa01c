"""A repository's history, and worktrees of it. Nothing here changes its files, index or refs, or runs a hook."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from backslide.errors import InputError
from backslide.provenance.git import GitError, git, git_bytes
from backslide.tasks.search.copies import copy_or_link
from backslide.tasks.search.versions import DoesNotRun
from backslide.text.json import digest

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
        for source in self._untracked:
            target = folder / source.relative_to(self.root)
            if source != skip and target.parent.is_dir() and not os.path.lexists(target):
                copy_or_link(source, target)

    @contextmanager
    def scratch_checkout(self, commit: str, skip: Path) -> Iterator[Path]:
        """Make a temporary worktree of the commit, with today's untracked files, and give its root."""
        with ExitStack() as stack:
            scratch = tempfile.TemporaryDirectory(prefix="backslide-bisect-", ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(scratch)).resolve() / self.root.name
            try:
                stack.enter_context(self.worktree(commit, folder))
            except GitError as error:
                raise DoesNotRun(commit, str(error)) from error
            self.copy_untracked(folder, skip)
            yield folder

    @cached_property
    def _untracked(self) -> list[Path]:
        return [self.root / name for name in self._names("ls-files", "--others", "--directory", "-z")]

    def _remove(self, folder: Path) -> None:
        # With the folder gone, git forgets even a worktree that was half made, or has submodules.
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(GitError):  # It was never added.
            self.git("worktree", "remove", "--force", "--force", folder)

    def _names(self, *arguments: str) -> list[str]:
        return self.git(*arguments).split("\0")[:-1]
