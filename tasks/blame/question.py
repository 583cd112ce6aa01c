"""What blame is asked: which cases a blocked run lost, and which edits were made since its baseline."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from backslide.baseline.snapshot import Snapshot, files_of
from backslide.cases.select import draw_order
from backslide.errors import InputError
from backslide.gate.decision import FindingStatus
from backslide.options import Options
from backslide.provenance.files import changed_files, file_hash
from backslide.provenance.git import GitError, git, git_bytes, project_root
from backslide.report import Report
from backslide.states import Verdict
from backslide.store.files import Store
from backslide.store.kept_files import is_hidden, kept_file
from backslide.store.runs import StoredRun, complete_runs
from backslide.store.views import Views
from backslide.suite import Suite
from backslide.summary import Flip, Summary
from backslide.tasks.blame.edits import Diff
from backslide.tasks.run import Run
from backslide.tasks.search.blocked import latest_blocked
from backslide.tasks.stage import prepare
from backslide.text.json import digest
from backslide.text.phrases import listed

_MOST_SUSPECTS, _MOST_SCORED = 12, 30
_COMMITS_SEARCHED, _MOST_UNSEEN = 50, 200


@dataclass
class BlameQuestion:
    today: Run  # It is never sampled.
    blocked: StoredRun
    root: Path
    diff: Diff
    used: list[str]  # the files that the application uses, from the root
    lost: list[str]  # edited files whose accepted version cannot be found
    suspects: list[Flip]  # the cases that got worse, worst first
    scored: list[str]  # the cases on which the rest of the change is scored
    summary: Summary
    notes: list[str]
    edited_since: bool = False  # A file is no longer as the blocked run had it.


def list_edits(suite: Suite, store: Store, run_id: str | None, budget: float | None) -> BlameQuestion:
    """Find the blocked run, its broken cases and the edits. Raises InputError before any model call."""
    blocked = latest_blocked(store, suite.name, run_id)
    if blocked is None:
        raise InputError(
            f'No stored run of "{suite.name}" was blocked, so there is nothing to blame. '
            "Make a run first with `backslide run`."
        )
    if run_id is None:
        _refuse_if_mended(suite, store, blocked)
    today = prepare(
        suite, Options.of(budget=budget, baseline=blocked.options.gating.baseline), store, "blame"
    )
    if today.baseline is None:
        raise InputError("The suite has no baseline, so there are no edits to undo. Accept a good run first.")
    summary = Report(store, blocked.run_id).summary
    suspects, scored = _cases(today, summary)
    accepted = _accepted_since(today.baseline, blocked)
    if not (suspects := [flip for flip in suspects if flip.case_id not in accepted]):
        raise InputError(
            f"The cases that run {blocked.run_id} lost were accepted since, so there is nothing to blame. "
            "Make a new run with `backslide run`."
        )
    used = files_of(Views(store, [blocked.run_id]), blocked.run_id)
    root = project_root(suite.home)
    question = BlameQuestion(today, blocked, root, Diff(), [], [], suspects, scored, summary, [])
    if since := changed_files(used, suite.home):
        question.edited_since = True
        question.notes.append(
            f"Edited again since run {blocked.run_id}, and taken as it is now: {listed(since)}."
        )
    _add_files(question, today.baseline, used)
    if running := [service.url for service in suite.services if not service.command]:
        question.lost += running
        question.notes.append(
            f"The suite does not start the service at {listed(running)}, so its edits cannot be undone. "
            "Give the Service its command."
        )
    return question


def _refuse_if_mended(suite: Suite, store: Store, blocked: StoredRun) -> None:
    last = next(complete_runs(store, suite.name, full=True), blocked)
    passed = last.verdict == Verdict.PASS and last.baseline_run_id == blocked.baseline_run_id
    if not passed or last.started_at < blocked.started_at:
        return
    if not changed_files(files_of(Views(store, [last.run_id]), last.run_id), suite.home):
        raise InputError(
            f"Run {last.run_id} passed on the files as they are now, so there is nothing to blame. "
            f"To search all the same, add --run {blocked.run_id}."
        )


def _accepted_since(baseline: Snapshot, blocked: StoredRun) -> set[str]:
    """The cases that the baseline has from the blocked run or a later one. A run's id starts with its second."""
    run_id = pl.col("run_id")
    since = (run_id == blocked.run_id) | (run_id.str.head(15) > blocked.run_id[:15])
    return set(baseline.cases.filter(since)["case_id"])


def _cases(today: Run, summary: Summary) -> tuple[list[Flip], list[str]]:
    visible = today.dataset.frame.filter(holdout=False)
    known = set(visible["case_id"])
    named = {finding.case_id for finding in summary.findings_with(FindingStatus.REGRESSED)}
    worse = [flip for flip in summary.worse if flip.case_id in known]
    worse = [it for it in worse if it.category in summary.blocked_categories or it.case_id in named] or worse
    if not worse:
        raise InputError(
            f"Run {summary.run.run_id} was blocked, but no visible case passed less often than in its baseline. "
            "Blame follows pass rates, and not scores, costs or the hold-out."
        )
    # Each category takes its turn, so that none is crowded out.
    by_category = {
        flip.category: [it for it in worse[:1000] if it.category == flip.category] for flip in worse[:1000]
    }
    turns = {flip.case_id: turn for flips in by_category.values() for turn, flip in enumerate(flips)}
    suspects = sorted(worse[:1000], key=lambda flip: turns[flip.case_id])[:_MOST_SUSPECTS]
    ids = visible.filter(visible["category"].is_in([flip.category for flip in suspects]))["case_id"]
    return suspects, ids.gather(draw_order(ids, "blame").arg_sort()).head(_MOST_SCORED).to_list()


def _add_files(question: BlameQuestion, baseline: Snapshot, used: dict[str, str]) -> None:
    store, home, root = question.today.store, question.today.suite.home, question.root
    accepted = dict(baseline.files)
    if baseline.run_id in store.run_ids():  # The baseline's file lists only the nearest 200.
        accepted = files_of(Views(store, [baseline.run_id]), baseline.run_id) | accepted
    off_limits: list[str] = []
    for name in sorted(accepted.keys() | used.keys()):
        path, wanted = Path(os.path.normpath(home / name)), accepted.get(name)
        edited = file_hash(path) != wanted
        if not path.is_relative_to(root) or (is_hidden(name) and not _is_tracked(root, path)):
            off_limits += [name] * (edited and wanted is not None)
            continue
        question.used.append(file := path.relative_to(root).as_posix())
        if not edited:
            continue
        new = path.read_bytes() if path.is_file() else None
        old = _accepted_content(store, root, file, wanted) if wanted else None
        if old is None:
            # A file that the baseline's run did not open is new, unless its commit has it.
            old = next(_versions(root, file, [baseline.git_commit] if baseline.git_commit else []), None)
            question.lost += [file] * (wanted is not None)
        if (old is not None or wanted is None) and _plain(old) != _plain(new):
            question.diff.add(file, old, new)
    if question.lost:
        question.notes.append(
            f"The accepted version of {listed(question.lost)} is neither in git nor in the store, so some "
            "edits there cannot be undone. In CI, check out with fetch-depth: 0."
        )
    if off_limits:
        question.lost += off_limits
        question.notes.append(
            f"Edited, but left as it is, being outside the project or hidden and not in git: {listed(off_limits)}."
        )


def add_unseen_files(question: BlameQuestion) -> bool:
    """Add the other edits since the baseline's commit, and say whether there are any.

    A run does not see the files that a child program or a service reads.
    """
    today, root = question.today, question.root
    try:
        commit = _baseline_commit(question)
        options = ("--name-only", "-z", "--no-renames", "--diff-filter=MD", "--end-of-options")
        names = git(root, "diff", *options, commit, "--") if commit else ""
    except GitError:
        return False
    known = {*(root / file for file in question.used), *today.dataset.files, today.suite.baseline_file}
    before = len(question.diff.edits)
    for file in [name for name in names.split("\0")[:-1] if root / name not in known][:_MOST_UNSEEN]:
        path, old = root / file, next(_versions(root, file, [commit]), None)
        if old is not None and not path.is_symlink() and not path.is_dir():
            question.used.append(file)
            question.diff.add(file, old, path.read_bytes() if path.is_file() else None)
    return len(question.diff.edits) > before


def _baseline_commit(question: BlameQuestion) -> str:
    """The commit that the baseline was made on. If git has no such, the last one that changed the baseline file."""
    today, root = question.today, question.root
    with suppress(GitError):
        if commit := today.baseline and today.baseline.git_commit:
            return git(root, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}").strip()
    return git(root, "rev-list", "-1", "HEAD", "--", f":(literal){today.suite.baseline_file}").strip()


def _is_tracked(root: Path, path: Path) -> bool:
    with suppress(GitError):
        return bool(git(root, "ls-files", "--", f":(literal){path}"))
    return False


def _accepted_content(store: Store, root: Path, file: str, wanted: str) -> bytes | None:
    """Find the content with the baseline's hash: in the store, in git's index, or in the file's history."""
    if (kept := kept_file(store, wanted)) is not None:
        return kept
    commits = [""]
    with suppress(GitError):
        for start in ("HEAD", "--all"):  # Without --full-history, git skips the side of a merge that lost.
            listing = ("rev-list", "--full-history", f"-{_COMMITS_SEARCHED}", start)
            commits += git(root, *listing, "--", f":(literal){file}").split()
    versions = _versions(root, file, list(dict.fromkeys(commits)))
    return next((content for content in versions if digest(_plain(content) or b"") == wanted), None)


def _versions(root: Path, file: str, commits: list[str]) -> Iterator[bytes]:
    for commit in commits:
        with suppress(GitError):
            yield git_bytes(root, "cat-file", "--filters", "--end-of-options", f"{commit}:{file}")


def _plain(content: bytes | None) -> bytes | None:
    return content and content.replace(b"\r\n", b"\n")
