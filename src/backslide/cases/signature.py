"""The inputs that a task takes."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable, Collection
from typing import Any

from backslide.cases.source import plain_name
from backslide.cases.values import Kind
from backslide.errors import InputError
from backslide.text.spelling import closest


class Signature:
    """The parameters of a task. With no task, or one whose signature cannot be read, any inputs fit."""

    def __init__(self, task: Callable | None) -> None:
        self.known = False
        self.takes_any = True
        self.takes_turns = getattr(task, "takes_turns", False) is True  # It is a Conversation.
        self.names: list[str] = []
        self.required: list[str] = []
        self.annotations: dict[str, Any] = {}
        if task is not None:
            self._read(task)
        self._by_plain_name = {plain_name(name): name for name in self.names}
        texts = self.required
        if len(texts) > 1:
            texts = [name for name in texts if not Kind(self.annotations.get(name, str)).attachment] or texts
        only = ["turns"] if self.takes_turns else texts or self.names[:1]
        #: The parameter that the `input` column fills.
        self.only = only[0] if len(only) == 1 and "input" not in self.names else "input"

    def _read(self, task: Callable) -> None:
        try:
            parameters = inspect.signature(task).parameters.values()
        except (TypeError, ValueError):
            return
        self.known = True
        self.takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        for parameter in parameters:
            required = parameter.default is parameter.empty
            if parameter.kind is parameter.POSITIONAL_ONLY and required:
                raise InputError(
                    f'The task\'s parameter "{parameter.name}" is positional-only, and a task is called with '
                    f"names. Wrap it: task=lambda {parameter.name}: your_function({parameter.name})."
                )
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                continue
            self.names.append(parameter.name)
            if required:
                self.required.append(parameter.name)
            annotation = _resolved(parameter.annotation, task)
            if annotation not in (parameter.empty, Any, object):
                self.annotations[parameter.name] = (
                    annotation
                    if parameter.default is not None
                    else (
                        typing.Optional[annotation]  # noqa: UP045
                    )
                )

    def parameter(self, column: str) -> str | None:
        return column if column in self.names else self._by_plain_name.get(plain_name(column))

    def misfit(self, inputs: Collection[str], others: Collection[str] = ()) -> str | None:
        """Why the task cannot be called with these inputs. `others` are the case's unused columns."""
        missing = [name for name in self.required if name not in inputs]
        extra = [] if self.takes_any else [name for name in inputs if name not in self.names]
        takes = f"the task takes ({', '.join(self.names)})"
        if "input" in extra and len(self.required) > 1:
            return f'{takes}, so "input" is ambiguous. Name a column after each parameter.'
        if extra:
            return f'{takes}, and has no parameter "{extra[0]}". Rename the input, or remove it.'
        if not missing and (inputs or not others or not (self.names or (self.known and self.takes_any))):
            return None
        wanted = (missing or self.names or ["input"])[0]
        fix = "Add it."
        if others:
            column = closest(wanted, others, likeness=0)[0]
            fix = (
                f"Its other columns are {', '.join(list(others)[:12])}. Rename the right one, or map it, "
                f'as in Suite(columns={{"{column}": "inputs.{wanted}"}}).'
            )
        return f'{takes}, and the case has no "{wanted}". {fix}'


def _resolved(annotation: Any, task: Any) -> Any:
    """Resolve one annotation, so that a name imported only for type checking does not spoil the others."""
    if annotation is inspect.Parameter.empty or isinstance(annotation, type):
        return annotation
    while isinstance(task, functools.partial):
        task = task.func
    task = inspect.unwrap(task)
    module = sys.modules.get(getattr(task, "__module__", ""))
    namespace = getattr(task, "__globals__", None) or getattr(module, "__dict__", {})
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["value"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Any
