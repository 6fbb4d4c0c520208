"""Finds the syntax tree of a code object, and proves that it is the right one by compiling it again."""

from __future__ import annotations
import __future__

import ast
import bisect
import contextlib
import dis
import functools
import itertools
import linecache
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from jitfront.frontend.texts import keep_text, text_of
from jitfront.records import NamedTuple

Def = ast.FunctionDef | ast.AsyncFunctionDef
Function = Def | ast.Lambda | ast.GeneratorExp
Span = tuple[int | None, ...]

_FILE = "<source read by jitfront>"
_FILTER = "ignore", None, Warning, re.compile(re.escape(_FILE)), 0


class SourceNode(NamedTuple):
    node: Function
    class_name: str
    """The innermost enclosing class, by which private names are mangled, or an empty string."""


def find_definition(code: CodeType, namespace: dict[str, Any] | None) -> SourceNode | None:
    text = text_of(code, namespace)
    found = _find_in(text, code)
    if found is None:
        linecache.checkcache(code.co_filename)  # The module may have been edited and reloaded.
        fresh = text_of(code, namespace)
        found = _find_in(fresh, code) if fresh != text else None
    keep_text(code, namespace)
    return found


def span(node: ast.expr | ast.stmt) -> Span:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset


def code_name(node: Function) -> str:
    if isinstance(node, Def):
        return node.name
    return "<lambda>" if isinstance(node, ast.Lambda) else "<genexpr>"


def children(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def placed_children(code: CodeType) -> Iterator[tuple[Span, CodeType]]:
    """The instruction that loads a nested code object has the exact span of the node that defines it."""
    if children(code):
        for instruction in dis.get_instructions(code):
            if isinstance(instruction.argval, CodeType) and instruction.positions:
                yield tuple(instruction.positions), instruction.argval


def _find_in(text: str, code: CodeType) -> SourceNode | None:
    module = _parse(text)
    if module is None:
        return None
    first = bisect.bisect_left(module.body, code.co_firstlineno, key=lambda x: x.end_lineno or x.lineno)
    statements = tuple(itertools.takewhile(lambda x: _covers(x, code.co_firstlineno), module.body[first:]))
    flags = code.co_flags & __future__.annotations.compiler_flag
    # A call through an imported name compiles differently, unless, as in a notebook, each statement is compiled alone.
    for context in (_imports(module), ()):
        compiled = _compile(context + statements, flags)
        for place in _places_of(code, compiled) if compiled else ():
            for statement in statements:
                for definition in _definitions(statement, code.co_firstlineno, ""):
                    if span(definition.node) == place and code_name(definition.node) == code.co_name:
                        return definition
    return None


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> ast.Module | None:
    try:
        return parse_quietly(text) if text else None
    except (SyntaxError, ValueError, MemoryError):
        return None


@functools.lru_cache(maxsize=16)
def _compile(statements: tuple[ast.stmt, ...], flags: int) -> CodeType | None:
    module, flags = ast.Module(list(statements), []), flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        return compile_quietly(module, flags)  # type: ignore[no-any-return]
    except (SyntaxError, ValueError):
        return None


@functools.lru_cache(maxsize=16)
def _imports(module: ast.Module) -> tuple[ast.stmt, ...]:
    """The imports into the module's own scope."""
    return tuple(_imports_in(module))


def _imports_in(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif not isinstance(child, ast.expr | Def | ast.ClassDef):
            yield from _imports_in(child)


def _places_of(code: CodeType, parent: CodeType) -> Iterator[Span]:
    """Where `parent` defines code with the same instructions, constants, names, lines and columns."""
    if code in children(parent):
        for place, child in placed_children(parent):
            if child == code and child.co_linetable == code.co_linetable:
                yield place
    for child in children(parent):
        if child.co_firstlineno <= code.co_firstlineno:
            yield from _places_of(code, child)


def _covers(node: ast.AST, line: int) -> bool:
    if not isinstance(node, ast.stmt | ast.expr):
        return True
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return first <= line <= (node.end_lineno or line)


def _definitions(node: ast.AST, line: int, class_name: str) -> Iterator[SourceNode]:
    if isinstance(node, Function):
        yield SourceNode(node, class_name)
    for child in ast.iter_child_nodes(node):
        if _covers(child, line):
            inside = node.name if isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt) else class_name
            yield from _definitions(child, line, inside)


def compile_quietly(source: str | ast.Module, flags: int) -> Any:
    """Without the warnings that the user saw at import. `catch_warnings` would swap the filters of all threads."""
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()  # in 3.14 a context may have its own
    steps: list[Callable[[], Any]] = [
        functools.partial(filters.insert, 0, _FILTER),
        functools.partial(compile, source, _FILE, "exec", flags, dont_inherit=True),
        functools.partial(filters.remove, _FILTER),
    ]
    try:
        return list(map(operator.call, steps))[1]  # no bytecode runs between them, so no other thread does
    except BaseException:
        with contextlib.suppress(ValueError):
            filters.remove(_FILTER)
        raise


def parse_quietly(source: str) -> ast.Module:
    module: ast.Module = compile_quietly(source, ast.PyCF_ONLY_AST)
    return module
