"""Python syntax for the functions that a CFG calls, and helpers for building syntax trees.

Generated code is never text, so no name or string of the user's can change its meaning.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, TypeVar

from jitfront.frontend import protocol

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

_LOAD, _STORE = ast.Load(), ast.Store()


def load(name: str) -> ast.expr:
    return ast.Name(name, _LOAD)


def store(name: str) -> ast.Name:
    return ast.Name(name, _STORE)


def assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([store(name)], value)


def call(function: ast.expr, *arguments: ast.expr, keywords: Sequence[str] = ()) -> ast.expr:
    """The last `len(keywords)` arguments are passed by name."""
    split = len(arguments) - len(keywords)
    return ast.Call(function, list(arguments[:split]), list(map(ast.keyword, keywords, arguments[split:])))


def attribute(owner: ast.expr, name: str) -> ast.expr:
    return ast.Attribute(owner, name, _LOAD)


def item(container: ast.expr, key: ast.expr) -> ast.expr:
    return ast.Subscript(container, key, _LOAD)


def compare(left: ast.expr, relation: type[ast.cmpop], right: ast.expr) -> ast.expr:
    return ast.Compare(left, [relation()], [right])


def catch_all(body: list[ast.stmt], handler: list[ast.stmt]) -> ast.stmt:
    return ast.Try(body, [ast.ExceptHandler(None, None, handler)], [], [])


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
    code = code.replace(co_name=user.co_name, co_qualname=user.co_qualname)
    return code.replace(co_filename=user.co_filename, co_firstlineno=line)


INLINE: dict[Callable[..., Any], Callable[..., ast.expr | ast.stmt]] = {
    **{function: lambda x, y, op=node: ast.BinOp(x, op(), y) for node, function in BINARY.items()},
    **{function: lambda x, op=node: ast.UnaryOp(op(), x) for node, function in UNARY.items()},
    **{function: lambda x, y, op=node: compare(x, op, y) for node, function in COMPARISONS.items()},
    operator.truth: lambda value: ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), value)),
    operator.contains: lambda container, value: compare(value, ast.In, container),
    operator.getitem: item,
    operator.setitem: lambda container, key, value: ast.Assign([ast.Subscript(container, key, _STORE)], value),
    protocol.build_tuple: lambda *items: ast.Tuple(list(items), _LOAD),
    protocol.build_list: lambda *items: ast.List(list(items), _LOAD),
    protocol.build_dict: lambda *parts: ast.Dict(list(parts[::2]), list(parts[1::2])),
    protocol.call_unpacked: lambda function, arguments, keywords: ast.Call(
        function, [ast.Starred(arguments, _LOAD)], [ast.keyword(None, keywords)]
    ),
}
"""Syntax that does what a call of the function does, given its arguments."""

EVALUATION_ORDER: dict[Callable[..., Any], tuple[int, ...]] = {
    operator.contains: (1, 0),
    operator.setitem: (2, 0, 1),
    setattr: (2, 0, 1),
}
"""Where the syntax does not evaluate the arguments from left to right."""
