"""What is fixed before any outcome is seen: each test's share of alpha, and the sizes of its looks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

from backslide.gate.measure import BASELINE_PROBES
from backslide.gate.settings import Gate

PAIRWISE_SHARE = 0.2  # of alpha, for all pairwise judges' sign tests, if there are any
FAMILY_WEIGHTS = {"outcome": 1.0, "check": 0.2, "score": 0.15, "relapse": 0.1, "limit": 0.15}
OVERALL_SHARE, CASE_SHARE = 0.1, 0.15  # of a measure's allowance; its categories have the rest
FIRST_LOOK_SHARE, MIDDLE_LOOK_SHARE = 0.1, 0.03  # of a test's level; its last look has the rest

PROBE_SHARE = 0.5  # of a group's level, for each of its two tests where it has probes
ODDS_PRICE = 0.45  # The odds needed to block on probes are this, over the group's share of alpha.

PROBE_SIZES = (2, 5, BASELINE_PROBES)
GROUP_SIZES = (3, 5, 8, 15, 30)
CASE_SIZES = (*GROUP_SIZES, 60)
MEASURING_SIZE = 15  # samples a case on which a category's drop is judged, once a case in it is proven

# A look is bought only if, on an unchanged suite, its expected cost is this share of a default run.
LOOK_PRICE = 0.085
PRICE_WEIGHTS = {"outcome": 1.0, "check": 0.08, "score": 0.15}
OVERALL_PRICE_WEIGHT = 0.15


@dataclass(frozen=True, slots=True)
class Plan:
    alpha: float
    families: Counter[str]  # how many measures, bug cases and limits there are, by kind
    cases: int
    categories: int
    baseline_samples: int
    samples: int  # a case, in the first phase
    cap: int  # on extra samples

    @staticmethod
    def cap_for(gate: Gate, run_size: int) -> int:
        if not gate.second_look or gate.strict:
            return 0
        return max(1000, 3 * run_size) if gate.max_extra_samples is None else gate.max_extra_samples

    def allowance(self, family: str) -> float:
        """The part of alpha that each member of a family has."""
        total = sum(weight for kind, weight in FAMILY_WEIGHTS.items() if self.families[kind])
        return self.alpha * FAMILY_WEIGHTS[family] / total / self.families[family]

    def level(self, family: str, scope: str, probed: bool = False) -> float:
        """The level of one overall, category or case test. It is 0 for a test that is not made."""
        allowance = self.allowance(family)
        overall = allowance * OVERALL_SHARE if self.categories > 1 else 0.0
        case = allowance * CASE_SHARE / self.cases
        if comb(self.baseline_samples + self.sizes(1, CASE_SIZES)[-1], self.baseline_samples) < 1 / case:
            case = 0.0
        category = (allowance - overall - case * self.cases) / self.categories
        return {"overall": overall, "category": category, "case": case}[scope] * (
            PROBE_SHARE if probed else 1
        )

    def odds_needed(self, family: str, scope: str) -> float:
        """How much better harm must explain a category's probes, or the whole suite's, than a harmless edit."""
        share = OVERALL_SHARE if scope == "overall" else 1 / self.categories
        return ODDS_PRICE / (self.allowance(family) * share)

    def probe_sizes(self, cases: int) -> tuple[int, ...]:
        """Probes a case at each look of one test. The first look has none."""
        return (0, *(size for size in PROBE_SIZES if size * cases <= 0.75 * self.cap))

    def sizes(self, cases: int, ladder: Sequence[int] = GROUP_SIZES) -> tuple[int, ...]:
        """Samples a case at each look of one test, which may plan on three quarters of the cap."""
        most = self.samples + 0.75 * self.cap / max(cases, 1)
        return (self.samples, *(size for size in ladder if 1.5 * self.samples <= size <= most))

    def worth_drawing(self, family: str, scope: str, more: int) -> float:
        """The mid-p under which `more` samples a case are drawn for a category or the whole suite."""
        weight = PRICE_WEIGHTS[family] / self.families[family]
        if scope == "overall":
            weight *= OVERALL_PRICE_WEIGHT
        return max(self.level(family, scope), LOOK_PRICE * weight * max(self.samples, 3) / more)


def pairwise_level(alpha: float, tests: int) -> float:
    """The level of each of the pairwise judges' sign tests."""
    return PAIRWISE_SHARE * alpha / tests


def alpha_after_pairwise(alpha: float) -> float:
    """What the sign tests leave for all other tests."""
    return (1 - PAIRWISE_SHARE) * alpha


def look_share(look: int, looks: int) -> float:
    """The part of a test's level that one of its looks may spend. The parts add up to 1."""
    if looks == 1:
        return 1.0
    if look == looks - 1:
        return 1 - FIRST_LOOK_SHARE - MIDDLE_LOOK_SHARE * (looks - 2)
    return MIDDLE_LOOK_SHARE if look else FIRST_LOOK_SHARE
