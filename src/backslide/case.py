"""One input to the task, with what is expected of the answer."""

from dataclasses import dataclass, field
from typing import Any

DEFAULT_CATEGORY = "uncategorized"


@dataclass(slots=True)
class Case:
    """The task is called as `task(**inputs)`, and the reference answer is `expect["output"]`.

    A case with no id gets one from its content. `metadata["bug"]` marks a case that came from a bug.
    """

    id: str = ""
    category: str = DEFAULT_CATEGORY
    inputs: dict[str, Any] = field(default_factory=dict)
    expect: dict[str, Any] = field(default_factory=dict)
    difficulty: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    holdout: bool = False
    must_pass: bool = False
