"""A function's syntax, in a form that comments, layout and the Python version do not change."""

import ast
import dis
import functools
import gc
import linecache
from types import CodeType
from typing import Any

_CHANGERS = frozenset(
    ["append", "appendleft", "add", "extend", "insert", "update", "setdefault", "pop", "clear", "remove"]
)


def syntax_of(code: CodeType) -> tuple[Any, list[ast.AST]]:
    """The function's arguments and body as plain data, and their nodes. With no source, its bytecode."""
    found = _functions(_source(code)).get((code.co_firstlineno, code.co_name))
    if not found:
        constants = [
            syntax_of(item)[0] if isinstance(item, CodeType) else repr(item) for item in code.co_consts
        ]
        return [code.co_code.hex(), constants, code.co_names], [ast.Name(name) for name in code.co_names]
    return _plain([[node.args, node.body] for node in found]), [
        part for node in found for part in ast.walk(node)
    ]


def local_names(code: CodeType, nodes: list[ast.AST]) -> set[str]:
    """The function's own variables.

    Python lists a comprehension's among them only from 3.12 on. Here they count on every version, unless the
    function also reads that name from outside.
    """
    targets = (node.target for node in nodes if isinstance(node, ast.comprehension))
    looped = {part.id for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)}
    outside = looped and looped & {*code.co_freevars, *_globals_read(code)}
    return {*code.co_varnames, *code.co_cellvars, *looped} - outside


def _globals_read(code: CodeType) -> set[str]:
    read = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return read.union(*(_globals_read(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def changed_by(nodes: list[ast.AST]) -> set[str]:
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
        while isinstance(target, ast.Subscript | ast.Attribute):
            changed.add(getattr(target, "attr", ""))
            target = target.value
        changed.add(getattr(target, "id", ""))
    return changed


def assignment_of(code: CodeType, name: str) -> tuple[Any, list[ast.AST]]:
    """Like `syntax_of`, for what the top level of the function's file assigns to a name."""
    values = [
        node.value
        for node in _parse(_source(code)).body
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if any(getattr(part, "id", None) == name for part in getattr(target, "elts", [target]))
    ]
    return _plain(values), [part for value in values for part in ast.walk(value)]


def changed_nearby(code: CodeType) -> set[str]:
    """Names that any function of the same file changes without owning them, such as a log of tool calls."""
    return _changed_in(_source(code))


@functools.lru_cache(maxsize=32)
def _changed_in(source: str) -> set[str]:
    changed: set[str] = set()
    for function in (node for found in _functions(source).values() for node in found):
        nodes = list(ast.walk(function))
        own = {node.arg for node in nodes if isinstance(node, ast.arg)}
        own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        changed |= changed_by(nodes) - own
    return changed


def _source(code: CodeType) -> str:
    linecache.checkcache(code.co_filename)
    return "".join(linecache.getlines(code.co_filename))


@functools.lru_cache(maxsize=32)
def _functions(source: str) -> dict[tuple[int, str], list[Any]]:
    found: dict[tuple[int, str], list[Any]] = {}
    for node in ast.walk(_parse(source)):
        if isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            found[min(part.lineno for part in [node, *node.decorator_list]), node.name] = [node]
    return found


@functools.lru_cache(maxsize=32)
def _parse(source: str) -> ast.Module:
    """Parse source with garbage collection off: Python 3.11 crashes if that lets another thread parse too."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.Module([], [])
    finally:
        if collecting:
            gc.enable()


def _plain(node: Any) -> Any:
    """Turn a node into plain data, without the empty fields in which Python versions differ."""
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
