"""Some cases as columns, and the quick way to them for records that need no converting."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from types import NoneType
from typing import Any

from backslide.cases.layout import EXPECT, FIELDS, INPUTS, METADATA, Layout, Parts, Target
from backslide.cases.limits import MAX_COLUMNS
from backslide.cases.problems import Place
from backslide.cases.source import Source
from backslide.cases.values import as_choices

_FIELDS = ("id", "category", "difficulty", "holdout", "must_pass")
_MAX_SHAPES = 64
Objects = list[dict[str, Any]]


@dataclass(slots=True)
class CaseBatch:
    """Some cases, stored by column. `identities` are the inputs with attachments' hashes for their paths."""

    places: list[Place] = field(default_factory=list)
    fields: dict[str, list[Any]] = field(default_factory=lambda: {name: [] for name in _FIELDS})
    inputs: Objects = field(default_factory=list)
    expect: Objects = field(default_factory=list)
    metadata: Objects = field(default_factory=list)
    identities: Objects = field(default_factory=list)

    def append(self, place: Place, parts: Parts, identity: dict[str, Any]) -> None:
        self.places.append(place)
        for name, column in self.fields.items():
            column.append(parts[FIELDS].get(name))
        self.inputs.append(parts[INPUTS])
        self.expect.append(parts[EXPECT])
        self.metadata.append(parts[METADATA])
        self.identities.append(identity)


class _NotPlain(Exception):
    """Some record needs converting, so the batch must go through `Layout.split` a row at a time."""


def plain_batch(
    layout: Layout, source: Source, places: Sequence[Place], records: Sequence[Any]
) -> CaseBatch | None:
    """Convert records a column at a time, to what `Layout.split` would give. None if any value needs more."""
    if source.opaque or source.shared or layout.attachments or _types(records) != {dict}:
        return None
    if layout.signature.takes_turns:
        return None
    shapes = dict.fromkeys(map(tuple, records))
    columns = tuple(dict.fromkeys(chain.from_iterable(shapes)))
    if len(shapes) > _MAX_SHAPES or len(columns) > MAX_COLUMNS or {"vars", "choices"} & set(columns):
        return None
    plan = layout.plan(columns)
    if any(layout.plan(shape) != [step for step in plan if step[0] in shape] for shape in shapes):
        return None
    sections: list[list[tuple[Target, list[Any]]]] = [[], [], [], []]
    for column, target in plan:
        values = _column(records, column)
        if source.cells and not all(value and not value.isspace() for value in values):
            if target.section == INPUTS:
                return None
            values = [value if value and not value.isspace() else None for value in values]
        sections[target.section].append((target, values))
    try:
        fields = _fields(sections[FIELDS], len(records))
        inputs, expect, metadata = (
            _objects(layout, part, len(records), source.cells) for part in sections[1:]
        )
    except _NotPlain:
        return None
    if any(layout.signature.misfit(names, columns) for names in set(map(tuple, inputs))):
        return None
    return CaseBatch(list(places), fields, inputs, expect, metadata, inputs)


def _fields(columns: list[tuple[Target, list[Any]]], count: int) -> dict[str, list[Any]]:
    fields: dict[str, list[Any]] = {}
    for target, values in columns:
        if target.name is None or target.name in fields or not _types(values) <= {str, int, bool, NoneType}:
            raise _NotPlain
        if target.name in ("holdout", "must_pass") or not _types(values) <= {str, NoneType}:
            try:
                values = [None if value is None else target.convert(value) for value in values]  # type: ignore[misc]
            except ValueError:
                raise _NotPlain from None
        elif target.name != "difficulty" and any(map(str.isspace, filter(None, values))):
            raise _NotPlain
        fields[target.name] = values
    return {name: fields.get(name, [None] * count) for name in _FIELDS}


def _objects(layout: Layout, columns: list[tuple[Target, list[Any]]], count: int, cells: bool) -> Objects:
    if not columns:
        return [{}] * count
    if len(columns) == 1 and columns[0][0].name is None:
        return _nested(layout, columns[0][0].section, columns[0][1])
    names = [target.name for target, _ in columns if target.name]
    if len(set(names)) < len(columns):
        raise _NotPlain
    for target, values in columns:
        _check_plain(layout, target, values)
        if target.section == INPUTS and (None in values or (cells and any(v[0] == "[" for v in values))):
            raise _NotPlain
    if len(columns) == 1:
        return [{} if value is None else {names[0]: value} for value in columns[0][1]]
    rows = zip(*(values for _, values in columns), strict=True)
    if any(None in values for _, values in columns):
        return [{name: it for name, it in zip(names, row, strict=True) if it is not None} for row in rows]
    return list(map(dict, map(zip, repeat(names), rows)))


def _nested(layout: Layout, section: int, values: list[Any]) -> Objects:
    if _types(values) != {dict}:
        if not _types(values) <= {dict, NoneType}:
            raise _NotPlain
        values = [value or {} for value in values]
    keys = set(chain.from_iterable(values))
    if len(keys) > MAX_COLUMNS or (section == INPUTS and layout.is_whole_input(keys)):
        raise _NotPlain
    for key in keys:
        target = layout.inner(section, key)
        if target.name != key or target.convert:
            raise _NotPlain
        if (section, key) in layout.kinds:
            present = [value[key] for value in values if key in value]
            _check_plain(layout, target, present)
            if None in present:
                raise _NotPlain
    return values


def _check_plain(layout: Layout, target: Target, values: list[Any]) -> None:
    kind = layout.kinds.get((target.section, target.name or ""))
    converts = list in _types(values) if target.convert is as_choices else target.convert
    if converts or (kind and not _types(values) <= {kind.plain, NoneType}):
        raise _NotPlain


def _column(records: Sequence[dict[str, Any]], name: str) -> list[Any]:
    return list(map(dict.get, records, repeat(name)))


def _types(values: Sequence[Any]) -> set[type]:
    return set(map(type, values))
