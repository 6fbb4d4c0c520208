"""Answers a graph's questions about captured objects. With no Python running, what is read now holds for good."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitfront.export.saved.materialise import Tree
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import constant, known, reference
from jitfront.ir.evaluate import evaluate
from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.ir.types import BOOL, I64, OBJECT, ArrayType, ListType, ScalarType, Type

QUESTIONS = ("read", "has_type", "same", "equals", "length", "matches", "unbox")


@dataclass(eq=False, kw_only=True)
class _OneOf(Tree):
    """The object at a run-time `index` of `objects`. A question about it becomes a load from a table of answers."""

    objects: Sequence[object]
    index: Value


def is_known(value: Value) -> bool:
    is_placeholder = isinstance(value.type, ArrayType | ListType)
    return isinstance(value, Constant) and not is_placeholder and not isinstance(value.value, Tree)


class Captured:
    def __init__(self, builder: ArrayBuilder, constant_array: Callable[[Any], Value]) -> None:
        self.builder, self.constant_array = builder, constant_array

    def answer(self, op: Op, operands: Sequence[Value]) -> Value | None:
        """The result of one of the `QUESTIONS`, if it can be had without Python."""
        (subject, *rest), type, b = operands, op.result.type, self.builder
        if isinstance(held := known(subject), _OneOf):
            objects, index = held.objects, held.index
        elif is_known(subject):
            objects, index = [held], constant(0, I64)
        else:
            return None
        if op.attributes.get("kind") == "index" and is_known(rest[1]) and not is_known(rest[0]):
            rows = [[*_items(x), known(rest[1])] for x in objects]  # each ends in the default
            starts = list(itertools.accumulate(map(len, rows), initial=0))
            place = b.apply("minimum", rest[0], self._table([len(row) - 1 for row in rows], I64, index))
            return _one_of([x for row in rows for x in row], b.add(self._table(starts[:-1], I64, index), place))
        if not all(map(is_known, rest)):
            return None
        if isinstance(type, ArrayType):
            return b.sized(self.constant_array(held), held.shape, type) if is_known(subject) else None
        answers = [_ask(op, [reference(x), *rest]) for x in objects]
        if isinstance(type, ScalarType):
            return self._table(answers, type, index)
        return reference(answers[0]) if len(answers) == 1 else _one_of(answers, index)

    def _table(self, numbers: Sequence[Any], type: ScalarType, index: Value) -> Value:
        if len({constant(number, type) for number in numbers}) == 1:
            return constant(numbers[0], type)
        table = self.constant_array(np.array(numbers, type.dtype))
        return self.builder.load(self.builder.sized(table, [len(numbers)]), [index])


def _one_of(objects: Sequence[object], index: Value) -> Value:
    return reference(_OneOf("value", Value(OBJECT), objects=objects, index=index))


def _items(holder: object) -> list[object]:
    cls: Any = next((cls for cls in (list, tuple) if issubclass(type(holder), cls)), None)
    return list(cls.__iter__(holder)) if cls else []


def _ask(op: Op, operands: Sequence[Value]) -> Any:
    """0 where the question does not apply: the graph tests that first, and so never reads the answer."""
    if op.name == "unbox" and not _evaluate("matches", operands, BOOL, type=str(op.result.type), **op.attributes):
        return 0
    if op.name == "length" and not issubclass(type(known(operands[0])), list | tuple | dict | str):
        return 0
    return _evaluate(op.name, operands, op.result.type, **op.attributes)


def _evaluate(name: str, operands: Sequence[Value], result: Type, /, **attributes: Any) -> Any:
    b = ArrayBuilder(Region())
    found = b.emit(name, operands, [result], **attributes).result
    b.emit("return", b.emit("box", [found], [OBJECT], materialisation=("value", 0)).results)
    return evaluate(Graph(name, b.region))
