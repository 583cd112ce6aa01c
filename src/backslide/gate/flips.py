"""Telling firm cases from fragile ones, in words."""

import numpy as np

from backslide.gate.comparison import ROUNDING
from backslide.gate.measure import FIRM
from backslide.gate.probing import ProbeLooks
from backslide.text.phrases import plural


def flips_in_words(probing: ProbeLooks, measure: int, cases: np.ndarray) -> str:
    """Say, after a space, what kind of cases fell among these. A score has no firm cases, and gets no words."""
    if probing.comparison.measures[measure].kind == "score":
        return ""
    tally = probing.comparison.tally(measure)
    fell = cases[probing.probed[cases] & (tally.drop[cases] > ROUNDING)]
    old, new = (side.of(fell) for side in probing.seen(measure))
    firm, broke = old.firm, new.rate <= 1 - FIRM + ROUNDING
    failing = ~firm & broke & (new.probes >= 8)
    kinds = [
        (firm & broke, "firm case", "broke", "broke"),
        (
            firm & ~broke,
            "firm case",
            "slipped, but still passes at times",
            "slipped, but still pass at times",
        ),
        (
            failing,
            "fragile case",
            "now fails under nearly every probe",
            "now fail under nearly every probe",
        ),
        (
            ~firm & ~failing,
            "fragile case",
            "flipped; it also flips when the old prompt is laid out or sampled differently",
            "flipped; they also flip when the old prompt is laid out or sampled differently",
        ),
    ]
    return "".join(
        f" {plural(count, noun)} {one if count == 1 else many}."
        for chosen, noun, one, many in kinds
        if (count := int(chosen.sum()))
    )
