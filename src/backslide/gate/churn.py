"""How well a harmless edit explains each case's results, compared with a harmful one.

A case has a steady rate: its chance to pass over all harmless variations of a prompt, which probes sample.
An edit moves that rate. A harmless edit moves it a little, as often up as down. The constants describe
these moves, and docs/gate.md gives their measured effect.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from backslide.gate.comparison import ROUNDING
from backslide.gate.measure import FIRM

LOG_ODDS = np.arange(-6, 6.1, 0.5)  # the steady rates that are told apart
RATES = 1 / (1 + np.exp(-LOG_ODDS))

#: The mean size of a harmless move in log odds, for a light, a middling and a heavy rewording.
HARMLESS_MOVES = (0.15, 0.4, 1.0)
#: Harm that is spread out leaves each case this share of its rate.
CUTS = (0.85, 0.7, 0.5)
#: The prior weights of the kinds of harm: a few cases break, many fall far, and each of the cuts.
HARM_WEIGHTS = np.array([0.12, 0.48, 0.15, 0.15, 0.1])
STEADY_SUITE = 0.03  # Below this share of cases whose probes disagree, the model expects less churn.
SLIDING_SHARE, SLIDE = 0.5, 8.0  # of the cases, and by how much in log odds


class Seen(NamedTuple):
    """One side's results, with one entry per case. A score counts as a part of a pass."""

    passes: np.ndarray  # on the application's own requests
    samples: np.ndarray
    probe_passes: np.ndarray
    probes: np.ndarray

    def of(self, cases: np.ndarray) -> "Seen":
        return Seen(*(column[cases] for column in self))

    @property
    def rate(self) -> np.ndarray:
        """The pass rate over samples and probes together."""
        return (self.passes + self.probe_passes) / np.maximum(self.samples + self.probes, 1)

    @property
    def firm(self) -> np.ndarray:
        return self.probe_passes >= FIRM * self.probes - ROUNDING

    def likelihood(self) -> np.ndarray:
        """The chance of each case's results at each of RATES, up to a factor for the case.

        Samples that agree may be one answer repeated, as at temperature 0. That is given even odds.
        """
        passes, samples, probe_passes, probes = (column[:, None] for column in self)
        repeated = RATES * (passes == samples) + (1 - RATES) * (passes == 0)
        own = np.logaddexp(_log_binomial(passes, samples), np.log(repeated + 1e-300))
        logs = own + _log_binomial(probe_passes, probes)
        return np.exp(logs - logs.max(axis=1, keepdims=True))


class Weighed(NamedTuple):
    """What the results of a group of cases say."""

    odds: float  # the Bayes factor for harm against a harmless edit
    broken: np.ndarray  # the chance that each case broke, if a few did
    real: np.ndarray  # the chance that each case's change is more than churn, if there was harm


class Churn:
    """The likelihood of each case's new results under each kind of edit, given its baseline."""

    def __init__(self, old: Seen, new: Seen) -> None:
        self._old = old
        mixed = (old.probe_passes > 0) & (old.probe_passes < old.probes)
        #: 1 for most suites, and near 0 if probes hardly ever flip a case. Then no harmless edit should either.
        self.churniness = float(np.clip(mixed.sum() / max((old.probes > 0).sum(), 1) / STEADY_SUITE, 1e-3, 1))
        self._prior = _prior() * np.r_[1, np.full(len(RATES) - 2, self.churniness), 1]
        self._fits = np.ones((len(old.passes), len(_moves())))
        self.update(new, np.flatnonzero(new.samples))

    def update(self, new: Seen, cases: np.ndarray) -> None:
        """Take in what has been seen of these cases so far."""
        for part in np.array_split(cases, len(cases) // 10_000 + 1):
            before, after = self._old.of(part).likelihood() * self._prior, new.of(part).likelihood()
            self._fits[part] = np.transpose([(before @ move * after).sum(axis=1) for move in _moves()])
        # How heavy the rewording is shows in the whole suite, in cases that flip both ways.
        self._harmless_logs = np.log(self._fits[:, : len(HARMLESS_MOVES)]).sum(axis=0)
        self._harmless_logs[1:] += np.log(self.churniness)

    def weigh(self, cases: np.ndarray, broken_share: float) -> Weighed:
        """Weigh harm to these cases, taking all others as unharmed. "A few" broken cases are `broken_share`."""
        at = len(HARMLESS_MOVES)
        harmless, broken, fixed, slid, cut = np.split(self._fits[cases], [at, at + 1, at + 2, at + 3], axis=1)
        harms = [
            np.log((1 - broken_share) * harmless + broken_share * broken).sum(axis=0),
            np.log((1 - SLIDING_SHARE) * harmless + SLIDING_SHARE * slid).sum(axis=0),
            *np.log(cut).sum(axis=0)[:, None] + np.zeros(at),
        ]
        heaviness = self._harmless_logs - np.logaddexp.reduce(self._harmless_logs)
        logs = np.logaddexp.reduce(np.array(harms) - np.log(harmless).sum(axis=0) + heaviness, axis=1)
        logs += np.log(HARM_WEIGHTS)
        total = np.logaddexp.reduce(logs)
        few, churned = np.exp(logs[0] - total), (1 / broken_share - 1) * harmless.mean(axis=1)
        outright = broken[:, 0] + fixed[:, 0]
        return Weighed(
            float(np.exp(min(total, 500))),
            broken[:, 0] / (broken[:, 0] + churned),
            1 - few + few * outright / (outright + churned),
        )


def _log_binomial(passes: np.ndarray, samples: np.ndarray) -> np.ndarray:
    return passes * np.log(RATES) + (samples - passes) * np.log1p(-RATES)


@cache
def _prior() -> np.ndarray:
    """Most cases nearly always pass or nearly always fail. The ends of the scale stand for all beyond them."""
    weights = np.exp(-0.5 * ((LOG_ODDS - 1) / 6) ** 2)
    weights[[0, -1]] *= 4
    return weights


@cache
def _moves() -> list[np.ndarray]:
    """For each kind of edit, the chance to go from each steady rate (row) to each other (column)."""

    def around(log_odds: np.ndarray, size: float) -> np.ndarray:
        centres = np.clip(log_odds, LOG_ODDS[0], LOG_ODDS[-1])
        laplace = np.exp(-np.abs(LOG_ODDS - centres[:, None]) / size)
        return laplace / laplace.sum(axis=1, keepdims=True)

    return [
        *(around(LOG_ODDS, size) for size in HARMLESS_MOVES),
        *(around(np.full(len(RATES), end), 0.3) for end in LOG_ODDS[[0, -1]]),
        around(LOG_ODDS - SLIDE, 2),
        *(around(np.log(cut * RATES / (1 - cut * RATES)), 0.3) for cut in CUTS),
    ]
