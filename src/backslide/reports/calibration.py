"""A calibration as text for the terminal."""

import os

from backslide.calibration.agreement import Rate
from backslide.calibration.measure import Judged, Labellers, Measurement
from backslide.calibration.result import Calibration
from backslide.calibration.sheet import shown_parts
from backslide.reports.tabular import table_text
from backslide.text.format import dollars, one_line, p_value

_MOST_DISAGREEMENTS = 10
_SAID = {True: "pass", False: "fail", None: "no verdict"}


def calibration_text(result: Calibration) -> str:
    blocks = ["\n".join(_judge(one)) for one in result.measurements]
    if len(result.measurements) > 1:
        ranked = sorted(result.measurements, key=lambda one: -(one.kappa or 0))
        rows = [
            (x.judge, x.model, x.status, _kappa(x.kappa), _rate(x.tpr), _rate(x.tnr), dollars(x.cost_usd))
            for x in ranked
        ]
        blocks.append(
            table_text(("judge", "model", "status", "kappa", "true positive", "true negative", "cost"), rows)
        )
    closing = [*map(_labellers, result.labellers), *result.notes]
    closing += [f'"{name}" could not be measured: {why}' for name, why in result.unmeasured.items()]
    if result.file:
        closing.append(f"Wrote {os.path.relpath(result.file)}. Commit it, with the labels.")
    return "\n\n".join(filter(None, [*blocks, "\n".join(closing)]))


def _judge(one: Measurement) -> list[str]:
    table = one.confusion
    lines = [
        f'"{one.judge}" ({one.model}) {one.finding}',
        "",
        "               judge: pass  judge: fail",
        f"  people: pass {table.both_pass:>11}  {table.first_only:>11}",
        f"  people: fail {table.second_only:>11}  {table.both_fail:>11}",
        "",
        f"  True positive rate  {_rate(one.tpr)}",
        f"  True negative rate  {_rate(one.tnr)}",
    ]
    if bias := one.length_bias:
        gap = f"{100 * bias.gap:+.0f} points for the longer half of outputs with one label"
        lines.append(f"  Bias to length      {gap} (p {p_value(bias.p_value)})")
    lines += [f"  No readable verdict {one.unreadable}", f"  Cost                {dollars(one.cost_usd)}"]
    for judged in one.disagreements[:_MOST_DISAGREEMENTS]:
        lines += ["", *_disagreement(judged)]
    if (more := len(one.disagreements) - _MOST_DISAGREEMENTS) > 0:
        lines += ["", f"  ... and {more} more disagreements; --json gives all, in full."]
    return lines


def _disagreement(judged: Judged) -> list[str]:
    item, parts = judged.item, shown_parts(judged.item)
    told = {name: parts.get(name) for name in ("input", "output")} | {"judge": judged.reason, **item.notes}
    head = f"  {item.id}: people said {_SAID[item.truth]}, the judge {_SAID[judged.passed]}"
    return [head, *(f"    {name}: {one_line(text)}" for name, text in told.items() if text)]


def _labellers(pair: Labellers) -> str:
    differ = f" They differ on: {', '.join(pair.differ_on[:_MOST_DISAGREEMENTS])}" * bool(pair.differ_on)
    agreed = pair.count - len(pair.differ_on)
    names = f"{pair.first} and {pair.second}"
    return f"{names} agree on {agreed} of {pair.count} (kappa {_kappa(pair.kappa)}).{differ}"


def _rate(rate: Rate | None) -> str:
    return f"{rate.value:.0%} ({rate.low:.0%}-{rate.high:.0%}, n={rate.count})" if rate else "unknown"


def _kappa(kappa: float | None) -> str:
    return "undefined" if kappa is None else f"{kappa:.2f}"
