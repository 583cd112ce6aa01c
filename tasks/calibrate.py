"""The steps of a calibration. The judges grade the labelled outputs in a run of their own, which gives them
the cache, meter and limits of any other run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from backslide.calibration import status
from backslide.calibration.judges import judges_of
from backslide.calibration.labels import ENDING, Item, read_items
from backslide.calibration.measure import Judged, labeller_agreement, measure
from backslide.calibration.result import Calibration
from backslide.calls.record import Call
from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grade, Grader, Sample
from backslide.graders.calling import wrap
from backslide.graders.comparison import is_relative, preference
from backslide.graders.judging.verdict import UnreadableVerdict
from backslide.report import Report
from backslide.suite import Suite

#: Past this share of failed calls, the outputs that were judged may not stand for the rest.
_MOST_FAILED = 0.1

_VERDICTS = """
    select source, case_id, bool_and(passed) as passed, min(error) as error,
        string_agg(reason, ' ' order by passed, grader) as reason
    from grades
    group by source, case_id
"""
_COSTS = """
    select grader,
        case when count(*) filter (cost_usd is null and error is null) = 0 then sum(cost_usd) end as usd
    from calls
    where role = 'judge'
    group by grader
"""


@dataclass
class Trial:
    """Each judge with the labelled outputs that it is to grade, by id. `own` are those of the suite."""

    suite: Suite
    items: list[Item]
    judges: dict[str, tuple[Grader, dict[str, Item]]]
    own: list[str]
    notes: list[str]


def read_labels(suite: Suite, names: Sequence[str], labels: Path | None, rivals: Suite | None) -> Trial:
    """Pair each judge with the labels that answer its question, before any call."""
    path, judges = labels or suite.beside(ENDING), judges_of(suite, names)
    if not path.exists():
        raise InputError(f"There are no labels at {path}. Make some with `backslide label`.")
    items = read_items(path)
    settled = [item for item in items if item.truth is not None]
    if len(judges) > 1 and not names and any(not item.judges for item in settled):
        raise InputError(
            f"{path} does not say whose question its labels answer. Name that judge with --judge, or several "
            f"if they share it: {', '.join(judge.name for judge in judges)}."
        )
    paired = {j.name: (j, {item.id: item for item in settled if item.is_for(j.name)}) for j in judges}
    notes = [
        f'"{name}" has no labels yet: backslide label --judge {name}'
        for name, x in paired.items()
        if not x[1]
    ]
    if not (paired := {name: pair for name, pair in paired.items() if pair[1]}):
        raise InputError(f"{path} has no labels for {judges[0].name} yet. Give some with `backslide label`.")
    if ties := sum(bool(item.labels) and item.truth is None for item in items):
        notes.append(
            f"Outputs left out because their labellers disagree: {ties}. A further label settles each."
        )
    own, shared = list(paired), next(iter(paired.values()))[1]
    if rivals:
        if any(theirs.keys() != shared.keys() for _, theirs in paired.values()):
            raise InputError(
                "The suite's judges have different labels. Say whose to compare on with --judge."
            )
        paired |= {f"{rivals.name}:{rival.name}": (rival, shared) for rival in judges_of(rivals)}
    return Trial(suite, items, paired, own, notes)


def as_suite(trial: Trial) -> Suite:
    """Its task hands back each labelled output, and its graders see the case that the output came from."""
    items = {item.id: item for _, theirs in trial.judges.values() for item in theirs.values()}
    suite = trial.suite
    return Suite(
        name=f"{suite.name} calibration",
        cases=[
            Case(item.id, item.category, {"item": item.id, "output": item.output}) for item in items.values()
        ],
        task=lambda item, output: output,
        graders=[_on_items(name, *pair) for name, pair in trial.judges.items()],
        samples=1,
        timeout=suite.timeout,
        concurrency=suite.concurrency,
        models=suite.models,
        file=suite.file,
    )


def _on_items(name: str, judge: Grader, items: dict[str, Item]) -> Grader:
    relative = is_relative(judge)

    def run(call: Callable[..., Any], case: Case, output: Any, sample: Sample) -> Any:
        if (item := items.get(case.id)) is None:
            return None
        calls = [Call(prompt=item.prompt, reply="...")] if item.prompt else []
        return call(item.case(), output, Sample(calls=calls, baseline_output=lambda: item.baseline))

    def finish(result: Any) -> Any:
        """Against the baseline no sample fails, but a loss is still a verdict that people can dispute."""
        lost = relative and isinstance(result, Grade) and (preference(result.reason) or 0) < 0.5
        return replace(result, passed=False) if lost else result

    def validate(case: Case) -> None:
        if judge.validate and case.id in items:
            judge.validate(items[case.id].case())

    # The identity is the judge's own, so that its ruler is the one that real runs have.
    identity = judge.function if judge.identity is None else judge.identity
    return replace(
        judge,
        name=name,
        function=wrap(judge, run, finish),
        identity=identity,
        validate=validate,
    )


def measure_judges(trial: Trial, report: Report) -> Calibration:
    """Hold each judge's verdicts against the labels. An outage is not held against a judge."""
    rows, snapshot = report.views.rows(_VERDICTS), report.snapshot()
    costs = {row["grader"]: row["usd"] for row in report.views.rows(_COSTS)}
    result = Calibration(report.run_id, [], labeller_agreement(trial.items), {}, trial.notes)
    for name, (judge, items) in trial.judges.items():
        graded = sorted((row for row in rows if row["source"] == name), key=lambda row: row["case_id"])
        failed = [
            row["error"] for row in graded if row["error"] and UnreadableVerdict.__name__ not in row["error"]
        ]
        judged = [
            Judged(
                items[row["case_id"]], None if row["error"] else row["passed"], row["error"] or row["reason"]
            )
            for row in graded
            if not row["error"] or UnreadableVerdict.__name__ in row["error"]
        ]
        if report.status != "complete":
            result.unmeasured[name] = f"the run was cut short; see `backslide show {report.run_id}`"
        elif len(failed) > _MOST_FAILED * len(graded):
            result.unmeasured[name] = (
                f"{len(failed)} of {len(graded)} outputs could not be judged: {failed[0]}"
            )
        elif not judged:
            result.unmeasured[name] = "it applies to none of the labelled outputs"
        else:
            result.measurements.append(
                measure(judged, name, judge.model, snapshot.ruler(name), costs.get(name))
            )
            if left_out := len(items) - len(judged):
                result.notes.append(
                    f'Outputs that "{name}" did not apply to or failed on, left out: {left_out}.'
                )
    return result


def save(trial: Trial, result: Calibration) -> None:
    """Record what was measured of the suite's own judges, for its reports and its gate."""
    own = {
        one.judge: one.to_dict() | {"has_pass_rate": not is_relative(trial.judges[one.judge][0])}
        for one in result.measurements
        if one.judge in trial.own
    }
    if own:
        status.write_results(trial.suite, own)
        result.file = trial.suite.beside(status.ENDING)
