"""The blame flow: list the edits, find cases that show the drop, halve the edits, and confirm."""

import textwrap
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from backslide.atomic import replacing
from backslide.errors import InputError
from backslide.flows.runtime.steps import Steps, run_flow
from backslide.provenance.git import environment_outside_hooks
from backslide.store.blame import Blame, BlameOutcome, write_blame
from backslide.store.files import store_root
from backslide.store.runs import open_store
from backslide.summary import Flip
from backslide.tasks.blame import search
from backslide.tasks.blame.conclusion import (
    Progress,
    doubt_outside,
    name_culprits,
    name_no_culprit,
    name_no_edit,
)
from backslide.tasks.blame.edits import Undone
from backslide.tasks.blame.question import BlameQuestion, add_unseen_files, list_edits
from backslide.tasks.blame.trees import tree_with
from backslide.tasks.search.suite import load_without_bytecode
from backslide.tasks.search.versions import DoesNotRun, OverBudget, Versions

MOST_CAUSES = 4
SEARCHES = 2  # An answer that new samples do not confirm is searched for again.


def blame(
    suite: str | Path,
    *,
    run: str | None = None,
    budget: float | None = None,
    patch: str | Path | None = None,
    store: str | None = None,
    direct: bool = False,
    on_trial: Callable[[str], None] = lambda line: None,
) -> Blame:
    """Find the edits that broke the latest blocked run. The arguments are those of `backslide blame`."""
    if patch and (
        Path(patch).suffix not in (".patch", ".diff") or not Path(patch).absolute().parent.is_dir()
    ):
        raise InputError(f"--patch {patch}: name a .patch or .diff file in a folder that exists.")
    environment = environment_outside_hooks()  # as it is before today's code has set anything
    loaded = load_without_bytecode(str(suite))

    def body(steps: Steps) -> Blame:
        question = steps.call(list_edits, loaded, open_store(store), run, budget)
        result = Blame(question.blocked.run_id, edits=len(question.diff.edits), notes=question.notes)
        undone: Undone = frozenset()
        place = partial(tree_with, question)
        with closing(Versions("blame", question.today, str(suite), place, environment, budget)) as versions:
            if result.edits:
                undone = _search(steps, question, versions, result, on_trial)
            else:
                name_no_edit(result, question)
            if result.outcome == BlameOutcome.OUTSIDE and steps.call(add_unseen_files, question):
                result = Blame(result.run_id, edits=len(question.diff.edits), notes=question.notes)
                undone = _search(steps, question, versions, result, on_trial)
        doubt_outside(result, question)
        if patch and undone:
            with replacing(Path(patch)) as draft:
                draft.write_bytes(question.diff.patch(undone))
            result.patch = str(Path(patch) if Path.cwd() == question.root else Path(patch).absolute())
        write_blame(question.today.store, result)
        steps.publish(f"backslide-blame-{loaded.name}", textwrap.indent(result.message, "    "))
        return result

    labels = {"suite": loaded.name}
    return run_flow(
        "backslide-blame",
        body,
        direct=direct,
        run_name=loaded.name,
        store_root=store_root(store),
        parameters=labels,
    )


def find_causes(
    steps: Steps, trials: search.Trials, suspects: Sequence[Flip], scored: Sequence[str], progress: Progress
) -> None:
    """Explain the broken cases a cause at a time. Those that a cause does not bring back start the next round."""
    progress.ends = trials.samples(trials.everything), trials.samples(frozenset())
    cases = list(dict.fromkeys([*scored, *(flip.case_id for flip in suspects)]))
    while (
        suspects and len(progress.causes) < MOST_CAUSES and (undone := progress.undone) != trials.everything
    ):
        witnesses = steps.call(search.find_witnesses, trials, suspects, undone)
        if witnesses is None:
            return
        for _ in range(SEARCHES):
            edits = steps.call(search.find_edits, trials, witnesses, undone)
            if (p := steps.call(search.confirm, trials, witnesses, undone, edits)) is not None:
                break
            trials.series += 1
        else:
            progress.unconfirmed = True
            return
        smaller = (trials.failures.get(undone | (edits - {edit})) for edit in sorted(edits))
        cause = search.Cause(edits, frozenset(), list(witnesses.good), p, next(filter(None, smaller), None))
        progress.causes.append(cause)
        progress.rest = None
        partners = steps.call(search.find_partners, trials, witnesses, undone, edits)
        progress.causes[-1] = cause = replace(cause, partners=partners)
        progress.rest = rest = steps.call(search.score_the_rest, trials, cases, progress.undone)
        back = [flip.case_id for flip in suspects if rest.count(flip.case_id)[0]]
        progress.causes[-1] = replace(cause, cases=back or cause.cases)
        suspects = [flip for flip in suspects if flip.case_id not in back]
        trials.series += 1


def _search(
    steps: Steps,
    question: BlameQuestion,
    versions: Versions[Undone],
    result: Blame,
    say: Callable[[str], None],
) -> Undone:
    """Fill in the result, and give the edits that it names."""
    edits = question.diff.edits

    def on_trial(undone: Undone, passes: bool | None) -> None:
        verdict = {True: "passes", False: "fails", None: "does not run"}[passes]
        which = f"{len(undone)} of {len(edits)} edits"
        if len(undone) == 1:
            which = f"only the edit at {edits[min(undone)]}"
        elif len(kept := trials.everything - undone) == 1:
            which = f"all but the edit at {edits[min(kept)]}"
        say(f"With {which} undone, it {verdict}.")

    trials, progress, stop = (
        search.Trials(versions, [edit.hunk for edit in edits], on_trial),
        Progress(),
        None,
    )
    try:
        find_causes(steps, trials, question.suspects, question.scored, progress)
        versions.forget_replies()
    except DoesNotRun as error:
        which = "With every edit undone, the" if error.version == trials.everything else "The"
        stop, result.error = f"{which} application cannot be tested.", error.reason
    except OverBudget as error:
        stop = str(error)
    except search.TooManyTrials:
        stop = f"The search gave up after {search.MOST_TRIALS} combinations. Try `backslide bisect`."
    if progress.causes:
        name_culprits(result, question, progress)
        more = stop or (
            progress.unconfirmed and "Other cases are still broken, and no edit was confirmed for them."
        )
        result.notes += [f"There may be more to find. {more}"] if more else []
    elif stop:
        result.message = stop
    else:
        name_no_culprit(result, question, progress)
    result.trials, result.samples, result.billed_usd = len(trials.tried), versions.samples, versions.bill
    return progress.undone
