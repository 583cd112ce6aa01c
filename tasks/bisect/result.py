"""What a bisect found, as data and as text."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from backslide.reports.wording import dollars, one_line
from backslide.text.phrases import plural

Outcome = Literal["found", "ambiguous", "provider", "uncommitted", "inconclusive"]
_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Step:
    commit: str
    verdict: str  # good, bad or skipped
    passes: int = 0
    samples: int = 0
    stored: bool = False
    reason: str | None = None

    def __str__(self) -> str:
        said = self.reason or f"{self.passes} of {self.samples} passed{' in stored runs' * self.stored}"
        return f"{self.commit[:8]}  {self.verdict:<7}  {one_line(said)}"


@dataclass
class Result:
    """`commit` is set only if one was found. `candidates` has it, or each commit that may be to blame."""

    suite: str
    good: str
    bad: str
    category: str | None
    notes: list[str]
    outcome: Outcome = "inconclusive"
    message: str = ""
    commit: str | None = None
    candidates: list[dict[str, str]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    cases: list[dict[str, Any]] = field(default_factory=list)
    p_value: float | None = None
    steps: list[Step] = field(default_factory=list)
    samples: int = 0
    billed_usd: float | None = 0.0

    @property
    def exit_code(self) -> int:
        return 0 if self.outcome == "found" else 3

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        commits = [
            f"{each['commit'][:8]}  {one_line(each['subject'])} ({one_line(each['author'])}, {each['date']})"
            for each in self.candidates
        ]
        cases = [
            f"{one_line(row['case_id'])}: passed {row['passes_before']} of {row['samples_before']} before, "
            f"{row['passes']} of {row['samples']} after. {one_line(row['reason'] or '')}".strip()
            for row in self.cases
        ]
        lines = [self.message, *_indented(commits)]
        for title, rows in (("Files:", list(map(one_line, self.files))), ("Cases:", cases)):
            lines += [title, *_indented(rows)] if rows else []
        bill = f"Drew {plural(self.samples, 'sample')}. Billed: {dollars(self.billed_usd)}."
        return "\n".join([*lines, *self.notes, bill])


def _indented(rows: list[str]) -> list[str]:
    more = [f"... and {len(rows) - _SHOWN:,} more"] * (len(rows) > _SHOWN)
    return [f"  {row}" for row in [*rows[:_SHOWN], *more]]
