"""Prints a graph. Equal graphs give equal text, whatever process made them."""

from __future__ import annotations

import linecache
import math
import os
import re
import struct
import types
from typing import Any

import numpy as np

from jitfront.ir import ops
from jitfront.ir.graph import Constant, Graph, Location, Op, Region, Value
from jitfront.ir.types import BOOL, F64, I64, OBJECT, ScalarType

_DESCRIPTION_LIMIT = 40
_NAMED = (types.FunctionType, types.BuiltinFunctionType, np.ufunc)


def to_text(graph: Graph, source: bool = False) -> str:
    """With `source`, a comment gives the source line wherever it changes."""
    return _Printer(graph, source).text()


def objects(graph: Graph) -> list[object]:
    """The object constants, each once: the text's `@n` is the n-th."""
    found = {
        id(x.value): x.value
        for each in graph.with_callees()
        for op in each.body.walk()
        for x in op.operands
        if isinstance(x, Constant) and x.type == OBJECT
    }
    return list(found.values())


class _Printer:
    def __init__(self, graph: Graph, source: bool) -> None:
        self.graphs, self.source = graph.with_callees(), source
        self.objects = {id(value): number for number, value in enumerate(objects(graph))}
        self.names: dict[Value, str] = {}
        self.labels: dict[Region, str] = {}
        self.lines: list[str] = []
        self.location: Location | None = None

    def text(self) -> str:
        for graph in self.graphs:
            name = graph.name if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", graph.name) else _literal(graph.name)
            self.lines.append(f"graph {name}({self.define(graph.body.arguments)}) {{")
            self.region(graph.body, "")
        return "\n".join(self.lines) + "\n"

    def define(self, values: list[Value]) -> str:
        for value in values:
            self.names[value] = f"%{len(self.names)}"
        return ", ".join(f"{self.names[value]}: {value.type}" for value in values)

    def region(self, region: Region, indent: str) -> None:
        for op in region.ops:
            self.lines.append(f"{indent}  {self.op(op)}{self.comment(op.location)}")
            if op.region is not None:
                self.region(op.region, indent + "  ")
        self.lines.append(indent + "}")

    def op(self, op: Op) -> str:
        words = [f"{self.define(op.results)} = {op.name}" if op.results else op.name]
        if op.target is not None:
            words.append(self.labels.get(op.target, "^?"))
        if op.operands:
            words.append(", ".join(map(self.operand, op.operands)))
        if isinstance(op, ops.Call):
            words.append(f"[{'atomic=True, ' * bool(op.atomic)}function={self.graphs.index(op.function)}]")
        elif op.attributes:
            words.append(f"[{', '.join(f'{key}={_literal(value)}' for key, value in sorted(op.attributes.items()))}]")
        if op.region is not None:
            if isinstance(op, (ops.Block, ops.AnyLoop)):
                words.append(self.labels.setdefault(op.region, f"^{len(self.labels)}"))
            if op.region.arguments:
                words.append(f"({self.define(op.region.arguments)})")
            words.append("{")
        return " ".join(words)

    def operand(self, value: Value) -> str:
        if not isinstance(value, Constant):
            return self.names.get(value, "%?")
        if value.type == OBJECT:
            return f"@{self.objects[id(value.value)]}<{_describe(value.value)}>"
        if not isinstance(value.type, ScalarType):
            return f"none:{value.type}"
        if value.type.kind == "c":
            return f"complex({_real(value.value.real)}, {_real(value.value.imag)}):{value.type}"
        if value.type is BOOL:
            return str(bool(value.value))
        number = _real(value.value) if value.type.kind == "f" else str(int(value.value))
        return number if value.type in (I64, F64) else f"{number}:{value.type}"

    def comment(self, location: Location | None) -> str:
        if not self.source or location is None or location == self.location:
            return ""
        self.location = location
        words = f"{os.path.basename(location.file)}:{location.line} {linecache.getline(*location)}".split()
        return f"  # {' '.join(words)}"


def _real(number: float) -> str:
    if not math.isnan(number):
        return repr(float(number))
    (bits,) = struct.unpack("<Q", struct.pack("<d", number))
    payload = bits % 2**52
    return ("-" if bits >> 63 else "") + ("nan" if payload == 2**51 else f"nan.{payload}")


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))})"
    if isinstance(value, str):
        return '"' + re.sub(r'[^ -~]|["\\]', lambda match: f"\\{ord(match[0]):x};", value) + '"'
    return repr(value)


def _describe(value: Any) -> str:
    """A hint for the reader, made without running any of the object's own code."""
    cls = type(value)
    if any(cls is simple for simple in (type(None), bool, float, str)) or (cls is int and value.bit_length() < 128):
        text = repr(value)
    elif issubclass(cls, type):
        text = _class_name(value)
    elif any(cls is named for named in _NAMED):
        text = value.__name__
    else:
        text = "a " + _class_name(cls)
    text = re.sub(r"[^ -~]|[<>]", "", text)
    return text if len(text) <= _DESCRIPTION_LIMIT else text[: _DESCRIPTION_LIMIT - 3] + "..."


def _class_name(cls: type) -> str:
    return str(vars(type)["__name__"].__get__(cls))  # past any metaclass
