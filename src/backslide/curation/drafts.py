"""Draft cases from logged exchanges."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any

from backslide.case import DEFAULT_CATEGORY, Case
from backslide.curation.logs import LoggedTurn
from backslide.curation.masking import Masker
from backslide.curation.words import wording
from backslide.errors import InputError
from backslide.text.json import digest, to_text


@dataclass(frozen=True, slots=True)
class Drafts:
    cases: list[Case]
    read: int
    duplicates: int
    masked: dict[str, int]


def draft_cases(
    exchanges: Iterable[LoggedTurn],
    *,
    limit: int = 100,
    by: str | None = None,
    known: Collection[str] = (),
    last_turn: bool = False,
    trust_answers: bool = False,
) -> Drafts:
    """Complaints first, then a case from each value of the field `by` in turn.

    Requests that read the same once masked are one. `known` holds the `wording` of cases to leave out.
    """
    unique: dict[str, tuple[Case, Counter[str]]] = {}
    read, has_field = 0, False
    names: dict[str, None] = {}
    for exchange in exchanges:
        read += 1
        mask = Masker()
        case = draft(exchange, mask, last_turn=last_turn, trust_answer=trust_answers)
        if by and (value := exchange.field(by)) not in (None, "", []):
            has_field = True
            label = to_text(value[0] if isinstance(value, list) else value)
            case.category = mask(label).strip().lstrip("=+-@")[:100] or DEFAULT_CATEGORY
        elif by and not names:
            names = dict.fromkeys(name for name, it in exchange.fields.items() if not isinstance(it, dict))
        key = wording(case.inputs) or to_text(case.inputs)
        if key not in known and (
            key not in unique or (exchange.complaint and not _complains(unique[key][0]))
        ):
            unique[key] = case, mask.counts
    if by and read and not has_field:
        raise InputError(f'No record has the field "{by}". The first has: {", ".join(list(names)[:30])}.')

    taken: Counter[str] = Counter()
    ranked: list[tuple[bool, int, int, str]] = []
    for key in sorted(unique, key=lambda key: (not _complains(unique[key][0]), digest(key.encode()))):
        case = unique[key][0]
        ranked.append((not _complains(case), taken[case.category], len(ranked), key))
        taken[case.category] += 1
    chosen = [unique[key] for *_, key in sorted(ranked)[:limit]]
    masked = sum((counts for _, counts in chosen), Counter())
    return Drafts([case for case, _ in chosen], read, read - len(unique), dict(masked))


def draft(exchange: LoggedTurn, mask: Masker, *, last_turn: bool = False, trust_answer: bool = False) -> Case:
    """Make a case of a logged turn. Its logged answer is metadata, unless it is trusted as the reference."""
    single = last_turn or len(exchange.messages) == 1
    answer = mask(exchange.answer)
    metadata: dict[str, Any] = {
        "source": exchange.source,
        "log_id": exchange.log_id
        if not exchange.log_id or exchange.log_id.isdigit()
        else mask(exchange.log_id),
        "date": exchange.date,
        "added": date.today().isoformat(),
        "complaint": exchange.complaint or None,
        "logged_answer": answer,
    }
    return Case(
        inputs={"input": mask(exchange.question if single else exchange.messages)},
        expect={"output": answer} if trust_answer and answer and not exchange.complaint else {},
        metadata={name: value for name, value in metadata.items() if value is not None},
    )


def _complains(case: Case) -> bool:
    return "complaint" in case.metadata
