"""The variants flow: one suite over several prompts or models, compared case by case."""

from collections.abc import Sequence
from dataclasses import replace

from backslide.errors import InputError
from backslide.flows.evaluate import evaluate_with
from backslide.flows.runtime.steps import Steps, run_flow
from backslide.options import UNGATED, Host, Mode, Options
from backslide.store.files import store_root
from backslide.suite import Suite
from backslide.tasks.variants import VariantRow, check_variants, tabulate


def compare_variants(
    suite: Suite, names: Sequence[str] = (), options: Options | None = None, host: Host | None = None
) -> list[VariantRow]:
    """One row per variant, each paired with the first. The variants share the budget."""
    given, chosen = options or Options(), list(dict.fromkeys(names or suite.variants))
    check_variants(suite, chosen)

    def body(steps: Steps) -> list[VariantRow]:
        reports, spending = {}, given.spending
        for name in chosen:
            reports[name] = report = evaluate_with(
                steps, suite, replace(given, variant=name, gating=UNGATED, spending=spending), host
            )
            spending = spending.after(report.billed_usd)
        return steps.call(tabulate, reports)

    if given.mode in (Mode.RESUME, Mode.RETRY):
        raise InputError("Variants cannot be resumed. Run them again: the finished model calls are replayed.")
    return run_flow(
        "backslide-variants",
        body,
        direct=given.execution.direct,
        run_name=suite.name,
        store_root=store_root(given.execution.store),
    )
