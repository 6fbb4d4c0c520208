"""Parses the text form. It checks syntax and names; whether the graph makes sense is for `verify` to say."""

from __future__ import annotations

import functools
import re
import struct
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jitfront.ir import ops
from jitfront.ir.builder import constant
from jitfront.ir.dtypes import dtype_from
from jitfront.ir.graph import Constant, Graph, Region, Value
from jitfront.ir.types import (
    BOOL,
    F16,
    F64,
    I64,
    OBJECT,
    RECORD,
    SCALAR_TYPES,
    TWINS,
    ArrayType,
    ListType,
    RecordType,
    ScalarType,
    Type,
    logical_type,
)

T = TypeVar("T")

_TOKEN = re.compile(r'#.*|"[^"]*"|@\d+(?:<[^<>]*>)?|[%^]\w+|-?[\w.]+(?:(?<=\de)[+-]\d+)?|\S', re.ASCII)
_INTEGER = re.compile(r"-?[0-9]{1,40}")
_REAL = re.compile(r"-?(?:inf|[0-9]+(?:\.[0-9]*)?(?:e[+-]?[0-9]+)?)")
_NAN = re.compile(r"(-?)nan(?:\.([0-9]{1,16}))?")
_WORDS = {"None": None, "True": True, "False": False}
_SCALARS = {scalar.name: scalar for scalar in (*SCALAR_TYPES, F16)} | TWINS
_END = "the end of the line"
_MOST_NESTING = 500  # each level makes every name slower to find


def parse(text: str, objects: Sequence[object] = ()) -> Graph:
    """The graph that `text` describes, with `objects[n]` for `@n`. Its integers have no ranges until it is rebuilt."""
    parser = _GraphParser(objects)
    number = 1
    try:
        for number, line in enumerate(text.split("\n"), 1):  # noqa: B007 - the handler names the line
            parser.line(_Tokens(line))
        return parser.finish()
    except (ValueError, RecursionError) as error:
        raise ValueError(f"line {number}: {'nested too deeply' if type(error) is RecursionError else error}") from None


@functools.lru_cache(maxsize=256)
def parse_type(text: str) -> Type:
    """The type whose `repr` is `text`."""
    tokens = _Tokens(text)
    try:
        type = tokens.type()
    except RecursionError:
        raise ValueError("the type is nested too deeply") from None
    tokens.expect(_END)
    return type


class _Tokens:
    """One line, and the parts of it that mean the same wherever they stand."""

    def __init__(self, line: str) -> None:
        self.rest = [token for token in reversed(_TOKEN.findall(line)) if not token.startswith("#")]

    def peek(self) -> str:
        return self.rest[-1] if self.rest else _END

    def take(self) -> str:
        return self.rest.pop() if self.rest else _END

    def accept(self, token: str) -> bool:
        if is_next := self.peek() == token:
            self.take()
        return is_next

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise ValueError(f"expected {token}, found {self.peek()}")

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def until(self, closer: str, item: Callable[[], T]) -> list[T]:
        items = [] if self.peek() == closer else self.separated(item)
        self.expect(closer)
        return items

    def word(self) -> str:
        if not (token := self.take()).isidentifier():
            raise ValueError(f"expected a name, found {token}")
        return token

    def type(self) -> Type:
        name = self.take()
        if name == "record":
            return RECORD
        if name in _SCALARS or name == "object":
            return _SCALARS.get(name, OBJECT)
        if name == "dtype":
            return self._logical_type()
        if name not in ("list", "array", "strided"):
            raise ValueError(f"expected a type, found {name}")
        self.expect("<")
        if name == "list":
            return ListType(tuple(self.until(">", self.type)))
        element = self.type()
        order = self.separated(lambda: _integer(self.take())) if self.accept(",") else []
        self.expect(">")
        if not isinstance(element, ScalarType) or sorted(order) != list(range(len(order))):
            raise ValueError("an array's type is a scalar type and then each axis once")
        return ArrayType(element, tuple(order), name == "array")

    def _logical_type(self) -> Type:
        try:
            (description,) = self.literal()
            type = logical_type(dtype_from(description))
        except (TypeError, ValueError, IndexError, OverflowError):
            type = None
        if type is None:
            raise ValueError("expected the description of a dtype")
        return type

    def literal(self) -> Any:
        token = self.take()
        if token == "(":
            return tuple(self.until(")", self.literal))
        if len(token) > 1 and token.startswith('"'):
            return re.sub(r"\\([0-9a-f]{1,6});", lambda match: chr(int(match[1], 16)), token[1:-1])
        return _WORDS[token] if token in _WORDS else _integer(token)

    def attribute(self) -> tuple[str, Any]:
        key = self.word()
        self.expect("=")
        return key, self.literal()

    def constant(self) -> Constant:
        token = self.take()
        if token in ("True", "False"):
            return Constant(BOOL, token == "True")
        parts = self.until(")", lambda: _real(self.take())) if token == "complex" and self.accept("(") else []
        type = self.type() if self.accept(":") else I64 if _INTEGER.fullmatch(token) else F64
        if token == "none" and isinstance(type, ArrayType | ListType | RecordType):
            return Constant(type, None)
        if isinstance(type, ScalarType):
            if type.kind == "c" and len(parts) == 2:
                return constant(complex(*parts), type)
            if type.kind == "f":
                return constant(_real(token), type)
            limits = I64 if type.kind in "mMV" else type
            if limits.is_integer and limits.lowest <= _integer(token) <= limits.highest:
                return constant(int(token), type)
        raise ValueError(f"{token} is no constant of type {type}")


class _GraphParser:
    def __init__(self, objects: Sequence[object]) -> None:
        self.objects = objects
        self.graphs: list[Graph] = []
        self.open: list[tuple[Region, dict[str, Value]]] = []  # each with the results that its end brings into scope
        self.names: ChainMap[str, Any] = ChainMap()

    def finish(self) -> Graph:
        if not self.graphs or self.open:
            raise ValueError("expected }" if self.open else "expected graph")
        for call in (op for graph in self.graphs for op in graph.body.walk() if isinstance(op, ops.Call)):
            if type(number := call.attributes.get("function")) is not int or number not in range(len(self.graphs)):
                raise ValueError(f"there is no graph number {number} to call")
            call.function = self.graphs[number]
        return self.graphs[0]

    def line(self, tokens: _Tokens) -> None:
        if tokens.peek() == _END:
            return
        if not self.graphs or (not self.open and tokens.peek() == "graph"):
            tokens.expect("graph")
            name = tokens.literal() if tokens.peek().startswith('"') else tokens.word()
            self.graphs.append(Graph(name, self.region(tokens, {})))
        elif not self.open:
            raise ValueError(f"found {tokens.peek()} after the end of the graph")
        elif tokens.accept("}"):
            self.names = self.names.parents
            self.names.update(self.open.pop()[1])
        else:
            self.op(tokens)
        tokens.expect(_END)

    def op(self, tokens: _Tokens) -> None:
        results = self.definitions(tokens, "=") if tokens.peek().startswith("%") else {}
        name = tokens.word()
        if name not in ops.BY_NAME:
            raise ValueError(f"there is no operation named {name}")
        op = ops.BY_NAME[name].from_parts((), {})
        op.name, op.results = name, list(results.values())
        for result in op.results:
            result.op = op
        self.open[-1][0].ops.append(op)
        if isinstance(op, ops.Jump):
            op.target = self.named(tokens.take(), "^")
        if tokens.peek() != _END and tokens.peek()[0] not in "[({^":
            op.operands = tokens.separated(lambda: self.operand(tokens))
        if tokens.accept("["):
            op.attributes = dict(tokens.until("]", tokens.attribute))
        if tokens.peek() == _END:
            self.names.update(results)
        else:
            op.region = self.region(tokens, results)

    def region(self, tokens: _Tokens, results: dict[str, Value]) -> Region:
        if len(self.open) >= _MOST_NESTING:
            raise ValueError("nested too deeply")
        region = Region()
        self.open.append((region, results))
        self.names = self.names.new_child()
        if tokens.peek().startswith("^"):
            self.names[tokens.take()] = region
        if tokens.accept("("):
            arguments = self.definitions(tokens, ")")
            region.arguments = list(arguments.values())
            self.names.update(arguments)
        tokens.expect("{")
        return region

    def definitions(self, tokens: _Tokens, closer: str) -> dict[str, Value]:
        values: dict[str, Value] = {}

        def define() -> None:
            if not (name := tokens.take()).startswith("%"):
                raise ValueError(f"expected a value's name, found {name}")
            if name in values or name in self.names:
                raise ValueError(f"{name} is defined twice")
            tokens.expect(":")
            values[name] = Value(tokens.type())

        tokens.until(closer, define)
        return values

    def named(self, name: str, sigil: str) -> Any:
        if not name.startswith(sigil) or name not in self.names:
            raise ValueError(f"{name} is not defined here")
        return self.names[name]

    def operand(self, tokens: _Tokens) -> Value:
        if tokens.peek().startswith("%"):
            value: Value = self.named(tokens.take(), "%")
            return value
        if tokens.peek().startswith("@"):
            number = _integer(tokens.take()[1:].partition("<")[0])
            if number >= len(self.objects):
                raise ValueError(f"@{number} is not among the {len(self.objects)} objects given")
            return Constant(OBJECT, self.objects[number])
        return tokens.constant()


def _integer(token: str) -> int:
    if not _INTEGER.fullmatch(token):
        raise ValueError(f"expected an integer, found {token}")
    return int(token)


def _real(token: str) -> float:
    if (match := _NAN.fullmatch(token)) and 0 < (payload := int(match[2] or 2**51)) < 2**52:
        sign = 1 << 63 if match[1] else 0
        number: float = struct.unpack("<d", struct.pack("<Q", sign | 0x7FF << 52 | payload))[0]
        return number
    if not _REAL.fullmatch(token):
        raise ValueError(f"expected an operand, found {token}")
    return float(token)
