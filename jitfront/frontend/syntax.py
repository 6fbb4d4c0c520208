"""The functions that Python's operators stand for, and helpers for building syntax trees.

Generated code is never text, so no name or string of the user's can change its meaning.
"""

from __future__ import annotations
import __future__

import ast
import operator
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)

_ARITHMETIC: dict[type[ast.operator], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and",
    ast.BitOr: "or", ast.BitXor: "xor",
}  # fmt: skip
BINARY = {node: getattr(operator, f"__{name}__") for node, name in _ARITHMETIC.items()}
IN_PLACE = {node: getattr(operator, f"__i{name}__") for node, name in _ARITHMETIC.items()}
UNARY: dict[type[ast.unaryop], Callable[..., Any]] = {
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert, ast.Not: operator.not_,
}  # fmt: skip
COMPARISONS: dict[type[ast.cmpop], Callable[..., Any]] = {
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
}  # fmt: skip

_LOAD = ast.Load()


def load(name: str) -> ast.expr:
    return ast.Name(name, _LOAD)


def call(function: ast.expr, *arguments: ast.expr, keywords: Sequence[str] = ()) -> ast.expr:
    """The last `len(keywords)` arguments are passed by name."""
    split = len(arguments) - len(keywords)
    return ast.Call(function, list(arguments[:split]), list(map(ast.keyword, keywords, arguments[split:])))


def item(container: ast.expr, key: ast.expr) -> ast.expr:
    return ast.Subscript(container, key, _LOAD)


def define(name: str, parameters: Sequence[str], body: list[ast.stmt], starred: str | None = None) -> ast.stmt:
    rest = None if starred is None else ast.arg(starred)
    signature = ast.arguments([], [ast.arg(parameter) for parameter in parameters], rest, [], [], None, [])
    fields: dict[str, Any] = {"name": name, "args": signature, "body": body, "decorator_list": []}
    return ast.FunctionDef(**fields)


def on_line(node: Node, line: int) -> Node:
    """Gives `line` to the parts that have none. With no columns, a traceback underlines nothing."""
    waiting: list[Any] = [node]
    while waiting:
        part = waiting.pop()
        if "lineno" not in vars(part):
            if part._attributes:
                part.lineno = part.end_lineno = line
                part.col_offset = part.end_col_offset = -1
            waiting += ast.iter_child_nodes(part)
    return node


def compile_function(definition: ast.stmt, line: int) -> CodeType:
    module = ast.Module([on_line(definition, line)], [])
    return inner_code(compile(module, "<cfg>", "exec", dont_inherit=True))


def inner_code(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))


def placed_at(code: CodeType, user: CodeType, line: int) -> CodeType:
    """`code` as tracebacks should show it: with the file and name of the user's function, from this line on."""
    inherited = user.co_flags & __future__.annotations.compiler_flag  # by `exec` and `compile`
    code = code.replace(co_name=user.co_name, co_qualname=user.co_qualname, co_flags=code.co_flags | inherited)
    return code.replace(co_filename=user.co_filename, co_firstlineno=line)
