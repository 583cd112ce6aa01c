"""Copies of the working tree with some edits undone."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from backslide.tasks.blame.edits import Undone
from backslide.tasks.blame.question import BlameQuestion
from backslide.tasks.search.copies import copy_or_link
from backslide.tasks.search.versions import DoesNotRun


@contextmanager
def tree_with(question: BlameQuestion, undone: Undone) -> Iterator[Path]:
    """Make a scratch copy of the project with these edits undone, and give its root."""
    if error := question.diff.syntax_error(undone):
        raise DoesNotRun(undone, error)
    root, store = question.root, question.today.store.root.absolute()
    edited = {root / file: content for file, content in question.diff.files(undone).items()}
    # These folders are always real ones, so that nothing is written through a link into the working tree.
    wanted = [*(root / file for file in question.used), question.today.suite.home / "suite", store]
    real = {folder for path in wanted for folder in path.parents if folder.is_relative_to(root)}
    with tempfile.TemporaryDirectory(prefix="backslide-blame-", ignore_cleanup_errors=True) as scratch:
        tree = Path(scratch).resolve() / root.name
        for folder in sorted(real):
            (tree / folder.relative_to(root)).mkdir(parents=True, exist_ok=True)
            for path in folder.iterdir() if folder.is_dir() else ():
                if path not in real and path not in edited and path != store and path.name != ".git":
                    copy_or_link(path, tree / path.relative_to(root))
        for path, content in edited.items():
            if content is not None:
                (target := tree / path.relative_to(root)).write_bytes(content)
                target.chmod(path.stat().st_mode if path.exists() else 0o644)
        yield tree
