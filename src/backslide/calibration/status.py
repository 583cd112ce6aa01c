"""What is known of each judge's quality. It is kept in a small file beside the suite, to be committed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import orjson

from backslide.atomic import write_text
from backslide.calibration.agreement import Rate, true_pass_range
from backslide.errors import InputError

if TYPE_CHECKING:
    from backslide.suite import Suite

Status = Literal["calibrated", "poor", "out_of_date", "never_checked"]

FORMAT = 1
ENDING = "calibration.json"


@dataclass(frozen=True, slots=True)
class JudgeStatus:
    """`true_low` to `true_high` is where this judge's pass rate would lie if people gave the verdicts."""

    grader: str
    status: Status
    kappa: float | None
    true_low: float | None
    true_high: float | None
    message: str


def judge_statuses(
    suite: Suite, rulers: dict[str, str], pass_rates: dict[str, tuple[float, int]]
) -> list[JudgeStatus]:
    """One for each model-calling grader that has a ruler. A pass rate comes with its number of cases."""
    judges = [grader.name for grader in suite.named_graders() if grader.model and grader.name in rulers]
    known = read_results(suite) if judges else {}
    where = os.path.relpath(suite.file) if suite.file else "SUITE.py"
    # A poor judge under a name that the suite no longer has may only have been renamed.
    gone = next((one for name, one in known.items() if name not in judges and one["status"] == "poor"), None)
    return [
        _status(name, known.get(name, gone), rulers[name], pass_rates.get(name), where) for name in judges
    ]


def _status(
    name: str, found: dict[str, Any] | None, ruler: str, pass_rate: tuple[float, int] | None, where: str
) -> JudgeStatus:
    said = f'The judge "{name}"'
    if found is None:
        message = f"{said} has never been checked against people. Start with: backslide label {where}"
        return JudgeStatus(name, "never_checked", None, None, None, message)
    if found["ruler"] != ruler and found["status"] == "poor":
        message = (
            f"{said} was measured as poor and has changed since. It counts as poor until it is "
            f"calibrated again. Run: backslide calibrate {where}"
        )
        return JudgeStatus(name, "poor", None, None, None, message)
    if found["ruler"] != ruler:
        message = f"{said} or its model has changed since it was measured. Run: backslide calibrate {where}"
        return JudgeStatus(name, "out_of_date", None, None, None, message)
    message, low, high = f"{said} {found['finding']}", None, None
    measured = found["status"] != "never_checked" and found["tpr"] and found["tnr"]
    if measured and found["has_pass_rate"] and pass_rate and pass_rate[1]:
        low, high = true_pass_range(*pass_rate, Rate(**found["tpr"]), Rate(**found["tnr"]))
        message += (
            f" It passed {pass_rate[0]:.0%}; given its errors, the true rate is {low:.0%} to {high:.0%}."
        )
    return JudgeStatus(name, found["status"], found["kappa"], low, high, message)


def read_results(suite: Suite) -> dict[str, dict[str, Any]]:
    path = suite.beside(ENDING)
    if not path.exists():
        return {}
    try:
        content = orjson.loads(path.read_text(encoding="utf-8-sig"))
        needed = {"ruler", "status", "finding", "kappa", "tpr", "tnr", "has_pass_rate"}
        if content["format"] == FORMAT and all(needed <= one.keys() for one in content["judges"].values()):
            return content["judges"]
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(
        f"{path} is damaged, or is from a newer Backslide. Delete it, and run `backslide calibrate` again."
    )


def write_results(suite: Suite, results: Mapping[str, Mapping[str, Any]]) -> None:
    """Judges that were not measured this time keep their entry, while the suite still has them.

    Too few labels do not clear a judge that was poor.
    """
    names, known = {grader.name for grader in suite.named_graders()}, read_results(suite)
    poor = {name for name, one in known.items() if one["status"] == "poor"}
    new = {name: one for name, one in results.items() if name not in poor or one["status"] != "never_checked"}
    judges = {name: one for name, one in sorted({**known, **new}.items()) if name in names}
    text = orjson.dumps({"format": FORMAT, "judges": judges}, option=orjson.OPT_INDENT_2).decode()
    write_text(suite.beside(ENDING), text + "\n")
