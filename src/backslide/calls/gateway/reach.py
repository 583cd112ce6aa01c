"""What a task reaches besides the model calls that are seen, and whether money could be spent there.

A place is a host and port, a program or a service. Nothing tells a database from a service that calls a model.
So a place is taken to be harmless once a sample that reached it also had its model calls in sight, and that is
remembered in the cache.
"""

from enum import StrEnum, auto
from weakref import WeakKeyDictionary

from backslide.calls.meter import Meter
from backslide.calls.record import Role
from backslide.calls.scope import Scope
from backslide.text.json import digest
from backslide.text.keys import scrub_text

#: Programs that Python and common libraries run to learn about the machine.
_HELPERS = frozenset({"uname", "file", "ldconfig", "lsb_release", "ver", "git"})


class Shown(StrEnum):
    """What a sample that reached a place showed of its spending."""

    CALLS = auto()
    USAGE = auto()  # The task reported it. That is enough for a budget, but the place does spend.


class Places:
    """Keeps the promises of `offline` and of a budget (`capped`) for the samples of one run of a suite."""

    def __init__(self, meter: Meter, suite: str, *, capped: bool) -> None:
        self._meter, self.capped = meter, capped and not meter.offline
        self._suite = suite
        self._known: dict[str, str | None] = {}
        self.visits: WeakKeyDictionary[Scope, set[str]] = WeakKeyDictionary()

    def has_reached(self, scope: Scope, host: str, port: int, *, resolved: bool) -> bool:
        """Whether a connection is to a place that the sample has named. A `resolved` one has only an address."""
        places = tuple(self.visits.get(scope, ()))
        return any(place == f"{host}:{port}" or (resolved and place.endswith(f":{port}")) for place in places)

    def reach(self, scope: Scope, place: str) -> None:
        """Note that a sample reaches a place. Offline, raise PermissionError unless that is known to be harmless."""
        if self._meter.offline and scope.role == Role.TASK and self._doubtful(place, Shown.CALLS):
            self._refuse(
                scope,
                f"An offline run cannot let the task reach {place}: it could call a model there, and no earlier "
                f"run has seen this task's calls beside it. Run once without --offline. {_if_free(place)}",
            )
        self.visits.setdefault(scope, set()).add(place)

    def reach_provider(self, scope: Scope, place: str) -> None:
        """Note a connection to a provider by a client whose requests cannot be seen."""
        if self._free(place):
            return
        unseen = f"A client that Backslide cannot see connects to the provider at {place}"
        if self._meter.offline or self.capped:
            promise = (
                "The run cannot stay offline" if self._meter.offline else "The budget cannot be enforced"
            )
            self._refuse(scope, f"{promise}. {unseen}. Use a client that docs/clients.md lists.")
        self._meter.note(f"{unseen}. Its calls are neither metered nor replayed.")

    def settle(self, scope: Scope, *, reported: bool) -> None:
        """Learn from a sample whose task has ended. Under a budget, stop the run if its spending is unknown."""
        places = self.visits.pop(scope, set())
        if reported or _has_calls(scope):
            self._remember(places, Shown.USAGE if reported else Shown.CALLS)
        elif self.capped:
            for other in filter(None, (reference() for reference in self.visits.keyrefs())):
                if other.role == Role.TASK and _has_calls(other):
                    places = places - self.visits.get(other, set())
            if place := min((each for each in places if self._doubtful(each, *Shown)), default=None):
                self._meter.stop(
                    f"The budget cannot be enforced: the task reached {place}, and no model call was seen. Run "
                    f"without a budget, or have the task return its Usage. {_if_free(place)}"
                )

    def _refuse(self, scope: Scope, reason: str) -> None:
        scope.provider_error = reason = scrub_text(reason)
        if self._meter.rehearsal:
            self._meter.kept_in = True
        else:
            self._meter.stop(reason)
        raise PermissionError(reason)

    def _free(self, place: str) -> bool:
        free = self._meter.models.free
        return not {place, place.rpartition(":")[0]}.isdisjoint([*map(_as_place, free), *_HELPERS])

    def _doubtful(self, place: str, *enough: Shown) -> bool:
        return not self._free(place) and self._shown_of(place) not in enough

    def _shown_of(self, place: str) -> str | None:
        if place not in self._known:
            self._known[place] = self._meter.recordings.version(*self._key(place))
        return self._known[place]

    def _remember(self, places: set[str], shown: Shown) -> None:
        for place in places:
            if not self._meter.offline and self._shown_of(place) not in (shown, Shown.USAGE):
                self._known[place] = shown
                self._meter.recordings.set_version(*self._key(place), shown)

    def _key(self, place: str) -> tuple[str, str]:
        """Places are kept among the cache's versions, which reach every worker. A command may hold a secret."""
        return "", f"place {digest(f'{self._suite} {place}'.encode())}"


def _has_calls(scope: Scope) -> bool:
    return any(call.role == Role.TASK and call.endpoint for call in list(scope.calls))


def _as_place(name: str) -> str:
    return name.replace("127.0.0.1", "localhost")


def _if_free(place: str) -> str:
    return f"If nothing is spent there, say so: Models(free=[{place!r}])."
