"""`backslide accept`."""

import os

from backslide.cli.output import Direct, Json, Names, StoreDir, SuiteFile, emit, say
from backslide.cli.run import run_with_progress
from backslide.errors import InputError
from backslide.options import UNGATED, Execution, Mode, Options
from backslide.text.phrases import plural


def accept(
    suite: SuiteFile,
    run: str | None = None,
    /,
    *,
    samples: int | None = None,
    case: Names = (),
    reason: str | None = None,
    direct: Direct = False,
    json: Json = False,
    store: StoreDir = None,
) -> None:
    """Make a run the baseline: a file beside the suite, to commit.

    Parameters
    ----------
    run
        By default, the latest complete, full run of the current code.
    samples
        Deepen the baseline to this many samples a case, drawing only the missing ones.
    case
        Approve the change in this case alone. May be repeated.
    reason
        Why the change is intended. It is kept in the file.
    """
    from backslide.commands import accept as baselines
    from backslide.store.runs import open_store
    from backslide.suite_file import load_suite

    loaded, opened = load_suite(suite), open_store(store)
    chosen = baselines.run_to_accept(loaded, opened, run, case)
    run_id = chosen.run_id
    if samples is not None and samples != chosen.samples_per_case:
        execution, selection = Execution(store, direct), chosen.options.selection
        options = Options(
            Mode.EXTEND, run_id, samples, selection=selection, execution=execution, gating=UNGATED
        )
        deeper = run_with_progress(loaded, options)
        if deeper.status != "complete":
            raise InputError(f"{deeper.summary.findings[0].message} The baseline is unchanged.")
        run_id = deeper.run_id
    if case:
        result = baselines.accept_cases(loaded, opened, run_id, case, reason)
    else:
        result = baselines.accept(loaded, opened, run_id, reason=reason, shrink=samples is not None)
    if chosen.verdict == "regression" and not case:
        result.notes.append("That run was blocked as a regression, so this lowers the baseline.")
    if json:
        emit(result)
        return
    say(
        f"Accepted {plural(result.cases, 'case')} x {plural(result.samples, 'sample')} from run {result.run_id}."
    )
    for note in result.notes:
        say(f"  {note}")
    say(f"Commit {os.path.relpath(result.file)}: it is all that CI needs for a verdict.")
