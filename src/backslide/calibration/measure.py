"""A judge's verdicts compared with people's labels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from statistics import median
from typing import Any

from backslide.calibration.agreement import Confusion, Rate
from backslide.calibration.labels import Item
from backslide.grade import JudgeQuality
from backslide.text.json import to_text

#: Where Landis and Koch (1977) begin to call agreement substantial.
GOOD_KAPPA = 0.6
#: The hit rate that gives that kappa where passes and fails are equally many.
_GOOD_RATE = (1 + GOOD_KAPPA) / 2
ENOUGH_LABELS = 20
ENOUGH_OF_EACH = 3
MOST_UNREADABLE = 0.2


@dataclass(frozen=True, slots=True)
class Judged:
    """`passed` is None where the judge gave no verdict, and `reason` then says why."""

    item: Item
    passed: bool | None
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class LengthBias:
    """How much more often the judge passes the longer half of outputs that people labelled alike."""

    gap: float
    p_value: float


@dataclass(frozen=True, slots=True)
class Measurement:
    """How well one judge agrees with people.

    `tpr` is the share of people's passes that the judge passes, and `tnr` of their fails that it fails.
    """

    judge: str
    model: str | None
    fingerprint: str  # Of the rubric and the served model version. Files and `--json` call it "ruler".
    status: JudgeQuality
    finding: str
    kappa: float | None
    kappa_low: float
    kappa_high: float
    confusion: Confusion
    tpr: Rate | None
    tnr: Rate | None
    unreadable: int
    length_bias: LengthBias | None
    cost_usd: float | None
    has_pass_rate: bool = True  # A pairwise judge against the baseline has none: it fails no sample.
    disagreements: Sequence[Judged] = ()

    def to_dict(self) -> dict[str, Any]:
        """As the calibration file holds it, which is without the disagreements."""
        fields = asdict(replace(self, disagreements=()))
        del fields["disagreements"]
        return {"ruler" if name == "fingerprint" else name: value for name, value in fields.items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Measurement":
        from pydantic import TypeAdapter

        return TypeAdapter(cls).validate_python(stored | {"fingerprint": stored["ruler"]})


@dataclass(frozen=True, slots=True)
class Labellers:
    """How well two people agree on the outputs that both labelled. It is the ceiling for any judge."""

    first: str
    second: str
    count: int
    kappa: float | None
    differ_on: list[str]


def measure(
    judged: Sequence[Judged],
    judge: str,
    model: str | None = None,
    fingerprint: str = "",
    cost_usd: float | None = None,
) -> Measurement:
    """Compare verdicts with labels. An unreadable verdict is counted apart, as neither right nor wrong."""
    settled = [one for one in judged if one.item.truth is not None]
    read = [one for one in settled if one.passed is not None]
    table = Confusion.of((bool(one.item.truth) for one in read), (bool(one.passed) for one in read))
    sides = [[one for one in read if one.item.truth is truth] for truth in (True, False)]
    tpr, tnr = (
        Rate.of([one.passed == one.item.truth for one in side], [one.item.weight for one in side])
        for side in sides
    )
    low, high = table.kappa_interval()
    status, finding = _finding(table, (low, high), (tpr, tnr), len(settled) - len(read))
    return Measurement(
        judge=judge,
        model=model,
        fingerprint=fingerprint,
        status=status,
        finding=finding,
        kappa=table.kappa,
        kappa_low=low,
        kappa_high=high,
        confusion=table,
        tpr=tpr,
        tnr=tnr,
        unreadable=len(settled) - len(read),
        length_bias=_length_bias(sides),
        cost_usd=cost_usd,
        disagreements=[one for one in settled if one.passed != one.item.truth],
    )


def _finding(
    table: Confusion, interval: tuple[float, float], rates: tuple[Rate | None, Rate | None], unreadable: int
) -> tuple[JudgeQuality, str]:
    """The status, and a sentence that explains it. Few labels can prove a judge poor, but not good."""
    total = table.count + unreadable
    if unreadable >= ENOUGH_OF_EACH and unreadable > MOST_UNREADABLE * total:
        return "poor", f"is poor: it gave no readable verdict on {unreadable} of {total} labelled outputs."
    passes, fails = (rate.count if rate else 0 for rate in rates)
    agreed = f"it agrees with people on {table.both_pass + table.both_fail} of {table.count} outputs"
    if table.kappa is not None and passes and fails:
        agreed += f" (kappa {table.kappa:.2f}, 95% interval {interval[0]:.2f} to {interval[1]:.2f})"
    both_kinds = min(passes, fails) >= ENOUGH_OF_EACH
    often_wrong = any(rate.count >= ENOUGH_OF_EACH and rate.high < _GOOD_RATE for rate in rates if rate)
    if both_kinds and table.count >= ENOUGH_LABELS:
        if round(table.kappa or 0, 9) >= GOOD_KAPPA:
            return "calibrated", f"is calibrated: {agreed}."
    elif not (often_wrong or (both_kinds and interval[1] < GOOD_KAPPA)):
        return "never_checked", (
            f"has too few labels to be measured: {passes} passes and {fails} fails, and it takes "
            f"{ENOUGH_LABELS} with {ENOUGH_OF_EACH} of each kind. Draw more: backslide label --count N"
        )
    return "poor", f"is poor: {agreed}. Mend its rubric or take another model, and calibrate again."


def _length_bias(sides: Sequence[Sequence[Judged]]) -> LengthBias | None:
    """The Mantel-Haenszel risk difference and test, over people's passes and their fails.

    Holding the label fixed keeps a judge from being blamed where longer answers really are better.
    """
    from scipy.special import chdtrc

    excess = weight = variance = 0.0
    for side in filter(None, sides):
        lengths = [len(to_text(one.item.output)) for one in side]
        middle = median(lengths)
        longer = [one for one, length in zip(side, lengths, strict=True) if length > middle]
        if longer:
            size, passed, share = len(side), sum(bool(one.passed) for one in side), len(longer) / len(side)
            excess += sum(bool(one.passed) for one in longer) - passed * share
            weight += size * share * (1 - share)
            variance += share * (1 - share) * passed * (size - passed) / (size - 1)
    if not weight:
        return None
    return LengthBias(excess / weight, float(chdtrc(1, excess**2 / variance)) if variance else 1.0)


def labeller_agreement(items: Sequence[Item]) -> list[Labellers]:
    found = []
    for first, second in combinations(sorted({name for item in items for name in item.labels}), 2):
        if both := [item for item in items if first in item.labels and second in item.labels]:
            table = Confusion.of(
                (item.labels[first] for item in both), (item.labels[second] for item in both)
            )
            differ = [item.id for item in both if item.labels[first] != item.labels[second]]
            found.append(Labellers(first, second, len(both), table.kappa, differ))
    return found
