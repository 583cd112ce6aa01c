"""Everything that is wrong with some files, gathered into one error."""

from backslide.cases.limits import MAX_PROBLEMS
from backslide.errors import InputError

Place = int | str
_SHOWN = 100
_PLACES_SHOWN = 20


class Problems:
    """Collects problems for one error. A problem that many rows have is listed once, with those rows."""

    def __init__(self, most: int | None = MAX_PROBLEMS) -> None:
        self._most = most
        self._places: dict[tuple[str, str, str], list[Place]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, source: str, message: str, unit: str = "", place: Place | None = None) -> None:
        places = self._places.setdefault((source, unit, message), [])
        if place is not None:
            places.append(place)
        self._count += 1
        if self._count == self._most:
            raise InputError("\n".join([*self.lines(), f"Stopped reading after {self._most:,} problems."]))

    def lines(self) -> list[str]:
        lines = [_line(*key, places) for key, places in list(self._places.items())[:_SHOWN]]
        if len(self._places) > _SHOWN:
            lines.append(f"... and {len(self._places) - _SHOWN:,} more problems.")
        return lines

    def raise_any(self) -> None:
        if self._count:
            raise InputError("\n".join(self.lines()))


def shown(value: object) -> str:
    """Quote a value for a message, shortening a long one."""
    if value is None:
        return "null"
    text = " ".join(str(value)[:200].split())
    return f'"{text[:57]}..."' if len(text) > 60 else f'"{text}"'


def _line(source: str, unit: str, message: str, places: list[Place]) -> str:
    where = "".join(f", {unit} {place}" for place in places[:_PLACES_SHOWN])
    if len(places) > _PLACES_SHOWN:
        where += f" and {len(places) - _PLACES_SHOWN:,} more"
    return f"{source}{where}: {message}"
