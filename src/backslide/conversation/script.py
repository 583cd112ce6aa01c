"""The user's side of a conversation, as a case gives it."""

from dataclasses import dataclass, fields
from typing import Any

from backslide.errors import InputError
from backslide.graders.reading import as_data, as_text, quoted


@dataclass(frozen=True, slots=True)
class UserBrief:
    """All that the simulated user is told."""

    goal: str
    knows: str = ""
    does_not_know: str = ""
    persona: str = ""


def read_turns(turns: Any) -> list[str]:
    if turns is None:
        return []
    turns = turns if isinstance(turns, list | tuple) else [turns]
    for turn in turns:
        if isinstance(turn, dict | list | bool) or not as_text(turn).strip():
            raise InputError(
                f"the turn {quoted(turn)} is not a text. List only what the user says, each in quotes."
            )
    return [as_text(turn) for turn in turns]


def read_user(user: Any) -> UserBrief:
    """From an object, or from a text that is the goal."""
    given = data if isinstance(data := as_data(user), dict) else {"goal": data}
    known = [field.name for field in fields(UserBrief)]
    if strange := [key for key in given if key not in known]:
        raise InputError(
            f'its user has "{strange[0]}", which would go unread. A user has: {", ".join(known)}.'
        )
    if not as_text(given.get("goal")).strip():
        raise InputError('its user has no "goal". Say what the user wants.')
    return UserBrief(**{key: as_text(value) for key, value in given.items()})
