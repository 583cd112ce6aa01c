"""Fingerprints of users' functions, the same on any machine and Python version.

A function is its syntax tree, with the constants and the other functions of the user's that it names.
Comments, docstrings and layout do not count.
"""

import ast
import dataclasses
import functools
import gc
import inspect
import linecache
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from backslide.grade import Grader
from backslide.jsontext import fingerprint
from backslide.provenance.files import is_user_code

_CHANGERS = {
    "append",
    "appendleft",
    "add",
    "extend",
    "insert",
    "update",
    "setdefault",
    "pop",
    "clear",
    "remove",
}


def grader_fingerprint(grader: Grader) -> str:
    return fingerprint(_describe(grader, ()))


def source_fingerprint(function: Any) -> str:
    """Of the function's own text alone, for a task that has no file to hash, as in a notebook."""
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    return fingerprint(_syntax(code)[0] if code else type(function).__qualname__)


def _describe(value: Any, parents: tuple[int, ...]) -> Any:
    if value is None or isinstance(value, bool | int | float | bytes):
        return value
    if isinstance(value, str):
        # Settings of the machine are no part of a grader.
        return None if _is_setting(value) else value
    if id(value) in parents or len(parents) > 30:
        return None
    describe = functools.partial(_describe, parents=(*parents, id(value)))
    if isinstance(value, Grader):
        return [describe(value.function if value.identity is None else value.identity), value.threshold]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, dict):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(fingerprint(describe(item)) for item in value)
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords])
    if isinstance(value, MethodType):
        return describe([value.__func__, value.__self__])
    if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
        return describe(value.__wrapped__)
    if isinstance(value, FunctionType):
        if not _is_users(value.__code__):
            return [value.__qualname__, describe(getattr(value, "__wrapped__", None))]
        return describe(_parts(value))
    if isinstance(value, type):
        return describe(_class_parts(value))
    if dataclasses.is_dataclass(value) or _is_users_class(type(value)):
        return describe([type(value), _settings(value)])
    return None


def _parts(function: FunctionType) -> list[Any]:
    syntax, nodes = _syntax(function.__code__)
    scope: dict[str, Any] = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            scope[name] = cell.cell_contents
    local = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
    skipped = local | _changed(nodes)
    named = {}
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in scope and node.id not in skipped:
            named[node.id] = scope[node.id]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            module = scope.get(node.value.id)
            if isinstance(module, ModuleType) and is_user_code(vars(module).get("__file__") or "<built-in>"):
                named[f"{node.value.id}.{node.attr}"] = vars(module).get(node.attr)
    return [syntax, named, function.__defaults__, function.__kwdefaults__]


def _class_parts(kind: type) -> list[Any]:
    if not _is_users_class(kind):
        return [kind.__qualname__]
    if hasattr(kind, "model_json_schema"):
        with suppress(Exception):
            return [kind.model_json_schema()]
    methods = {
        name: item for name, item in vars(kind).items() if name == "__call__" or not name.startswith("__")
    }
    return [methods, kind.__bases__]


def _settings(instance: Any) -> dict[str, Any]:
    """An object's public attributes, less those that its methods change."""
    methods = [
        item for name, item in inspect.getmembers(type(instance), inspect.isfunction) if name != "__init__"
    ]
    changed = _changed(
        [node for item in methods if _is_users(item.__code__) for node in _syntax(item.__code__)[1]]
    )
    attributes: Mapping[str, Any] = getattr(instance, "__dict__", None) or {
        name: getattr(instance, name, None) for name in getattr(instance, "__slots__", ())
    }
    return {
        name: item for name, item in attributes.items() if name not in changed and not name.startswith("_")
    }


def _changed(nodes: list[ast.AST]) -> set[str]:
    """Names that the code assigns or adds to: counters, logs and caches, not settings."""
    changed: set[str] = set()
    for node in nodes:
        target: ast.AST | None = None
        if isinstance(node, ast.Global | ast.Nonlocal):
            changed.update(node.names)
        elif isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            target = node
        elif (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and node.func.attr in _CHANGERS
        ):
            target = node.func.value
        for part in ast.walk(target) if target else ():
            changed.add(getattr(part, "id", None) or getattr(part, "attr", ""))
    return changed


def _syntax(code: CodeType) -> tuple[Any, list[ast.AST]]:
    """The function's arguments and body as plain data, and their nodes. With no source, its bytecode."""
    linecache.checkcache(code.co_filename)
    found = _functions("".join(linecache.getlines(code.co_filename))).get((code.co_firstlineno, code.co_name))
    if not found:
        constants = [
            _syntax(item)[0] if isinstance(item, CodeType) else repr(item) for item in code.co_consts
        ]
        return [code.co_code.hex(), constants, code.co_names], [ast.Name(name) for name in code.co_names]
    return _plain([[node.args, node.body] for node in found]), [
        part for node in found for part in ast.walk(node)
    ]


@functools.lru_cache(maxsize=32)
def _functions(source: str) -> dict[tuple[int, str], list[Any]]:
    found: dict[tuple[int, str], list[Any]] = {}
    with suppress(SyntaxError):
        for node in ast.walk(_parse(source)):
            if isinstance(node, ast.Lambda):
                found.setdefault((node.lineno, "<lambda>"), []).append(node)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                found[min(part.lineno for part in [node, *node.decorator_list]), node.name] = [node]
    return found


def _parse(source: str) -> ast.AST:
    """Python 3.11 crashes if a collection lets another thread parse meanwhile, as Prefect's does."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return ast.parse(source)
    finally:
        if collecting:
            gc.enable()


def _plain(node: Any) -> Any:
    """Unlike `ast.dump`, this leaves out empty fields, which is where Python versions differ."""
    if isinstance(node, list):
        kept = (
            item for item in node if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
        )
        return [_plain(item) for item in kept]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = {name: _plain(item) for name, item in ast.iter_fields(node) if item and name != "annotation"}
        return [type(node).__name__, fields]
    return node


def _is_users(code: CodeType) -> bool:
    return is_user_code(code.co_filename) or code.co_filename.startswith(
        ("<stdin", "<ipython", "<python-input")
    )


def _is_users_class(kind: type) -> bool:
    module = inspect.getmodule(kind)
    return kind.__module__ == "__main__" or is_user_code(getattr(module, "__file__", None) or "<built-in>")


def _is_setting(text: str) -> bool:
    if (
        text.startswith(("http://127.0.0.1", "http://localhost"))
        or (text.startswith(os.sep)
        and os.path.lexists(text))
    ):
        return True
    return len(text) >= 16 and text in os.environ.values()
