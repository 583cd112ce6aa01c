"""What changed between a baseline and a run."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

import orjson
import polars as pl

from backslide.baseline.pairing import GraderChanges
from backslide.baseline.snapshot import Snapshot
from backslide.store.views import Views
from backslide.text.phrases import listed, plural


class ChangeKind(StrEnum):
    PROMPT = auto()
    TOOLS = auto()
    PARAMS = auto()
    MODEL = auto()
    SERVED_MODEL = auto()
    CODE = auto()
    CASES = auto()
    GRADERS = auto()
    GATE = auto()


@dataclass(slots=True)
class Change:
    """One difference from the baseline. Only `diff` holds text that was sent to a model."""

    kind: ChangeKind
    message: str
    diff: str | None = None

    def __post_init__(self) -> None:
        self.kind = ChangeKind(self.kind)


_PARTS = {
    ChangeKind.PROMPT: "The prompt",
    ChangeKind.TOOLS: "The tool schema",
    ChangeKind.PARAMS: "The parameters",
}
_DIFF_LINES, _DIFF_WIDTH = 60, 400


def changes(
    views: Views, baseline: Snapshot, run: Snapshot, pairs: pl.DataFrame, graders: GraderChanges
) -> list[Change]:
    """List what differs in requests, models, files, cases, graders and the gate's settings."""
    found = [*_requests(views, baseline, run, pairs), *_models(baseline, run)]
    if edited := [
        path for path, content in run.files.items() if baseline.files.get(path, content) != content
    ]:
        found.append(Change(ChangeKind.CODE, f"Edited files: {listed(edited)}."))
    counts = Counter(dict(pairs["pairing"].value_counts().iter_rows()))
    if parts := [f"{counts[kind]:,} {kind}" for kind in ("new", "edited", "removed") if counts[kind]]:
        found.append(Change(ChangeKind.CASES, f"Cases that are not compared: {', '.join(parts)}."))
    for word, names in (("New", graders.new), ("Edited", graders.edited), ("Removed", graders.removed)):
        if names:
            found.append(
                Change(ChangeKind.GRADERS, f"{word} graders, which are not compared: {listed(names)}.")
            )
    if moved := [
        f"{name} {baseline.gate[name]} -> {value}"
        for name, value in run.gate.items()
        if baseline.gate.get(name, value) != value
    ]:
        found.append(Change(ChangeKind.GATE, f"The gate's settings: {', '.join(moved)}."))
    return found


def _models(baseline: Snapshot, run: Snapshot) -> Iterator[Change]:
    for role in ("task", "judge"):
        before, now = served_in(baseline.models, role), served_in(run.models, role)
        if before and set(now) - set(before):
            yield Change(
                ChangeKind.MODEL, f"The {role}'s model: {listed(sorted(before))} -> {listed(sorted(now))}."
            )
        for model in sorted(set(before) & set(now)):
            if now[model] - before[model]:
                versions = f"{listed(sorted(before[model]))} -> {listed(sorted(now[model]))}"
                yield Change(ChangeKind.SERVED_MODEL, f"The version served as {model}: {versions}.")


def served_in(models: Iterable[Mapping[str, Any]], role: str | None = None) -> dict[str, set[str]]:
    """The versions that answered for each model, from rows of the `models` view."""
    served: dict[str, set[str]] = {}
    for row in models:
        if role in (None, row["role"]) and row["model"]:
            served.setdefault(row["model"], set()).update(filter(None, [row["served_model"]]))
    return served


def _requests(views: Views, baseline: Snapshot, run: Snapshot, pairs: pl.DataFrame) -> Iterator[Change]:
    """Compare each case's model calls in order, up to the first that differs: later ones depend on its reply."""
    both = (
        pairs.filter(pl.col("pairing") == "paired")
        .select("case_id", "holdout")
        .join(baseline.cases.select("case_id", "run_id", before="calls"), on="case_id")
        .join(run.cases.select("case_id", now="calls"), on="case_id")
        .filter(pl.col("before") != pl.col("now"))
        .sort("holdout", "case_id")
    )
    counts: Counter[str] = Counter()
    diffs: dict[str, str | None] = {}
    for case_id, holdout, run_id, before, now in both.iter_rows():
        for position, (old, new) in enumerate(zip(before.split(), now.split(), strict=False)):
            for part, old_hash, new_hash in zip(_PARTS, old.split("."), new.split("."), strict=False):
                if old_hash != new_hash:
                    counts[part] += 1
                    if part not in diffs and not holdout:
                        diffs[part] = _diff(views, part, case_id, position, run_id, run.run_id)
            if old != new or old.endswith("."):
                break
    for part, subject in _PARTS.items():
        if count := counts[part]:
            yield Change(part, f"{subject} changed in {plural(count, 'case')}.", diffs.get(part))


def _diff(views: Views, part: str, case_id: str, position: int, *run_ids: str) -> str | None:
    sides = []
    for run_id in run_ids:
        texts = views.column(
            f"select {part} from raw.calls where run_id = ? and case_id = ? and sample = 0 and phase = 'first' "
            "and role = 'task' and prompt_hash is not null and error is null order by position",
            run_id,
            case_id,
        )
        if position >= len(texts):
            return None
        sides.append(_readable(part, orjson.loads(texts[position] or "null")).splitlines())
    lines = list(difflib.unified_diff(sides[0], sides[1], lineterm="", n=1))[2:]
    shown = [line if len(line) <= _DIFF_WIDTH else f"{line[:_DIFF_WIDTH]}..." for line in lines[:_DIFF_LINES]]
    return (
        "\n".join(shown + [f"... {len(lines) - _DIFF_LINES:,} more lines"] * (len(lines) > _DIFF_LINES))
        or None
    )


def _readable(part: str, value: Any) -> str:
    if part == "prompt" and isinstance(value, list):
        return "\n".join(f"[{message.get('role')}]\n{message.get('content')}" for message in value)
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS).decode()
