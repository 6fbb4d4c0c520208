"""Answers a graph's questions about captured objects. With no Python running, what is read now holds for good."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitfront.export.saved.materialise import ObjectTree
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import constant, known, reference
from jitfront.ir.evaluate import evaluate
from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.ir.types import BOOL, I64, OBJECT, ArrayType, ListType, ScalarType, Type

Question = ops.Read | ops.HasOwn | ops.HasType | ops.Same | ops.Equals | ops.Length | ops.Matches | ops.Unbox


@dataclass(eq=False, kw_only=True)
class _OneOf(ObjectTree):
    """The object at a run-time `index` of `objects`. A question about it becomes a load from a table of answers."""

    objects: Sequence[object]
    index: Value


def is_known(value: Value) -> bool:
    is_placeholder = isinstance(value.type, ArrayType | ListType)
    return isinstance(value, Constant) and not is_placeholder and not isinstance(value.value, ObjectTree)


class Captured:
    def __init__(self, builder: ArrayBuilder, constant_array: Callable[[Any], Value]) -> None:
        self.builder, self.constant_array = builder, constant_array

    def answer(self, op: Question, type: Type) -> Value | None:
        """The result, of this type, if it can be had without Python. The first operand is the object in question."""
        (subject, *rest), b = op.operands, self.builder
        if isinstance(held := known(subject), _OneOf):
            objects, index = held.objects, held.index
        elif is_known(subject):
            objects, index = [held], constant(0, I64)
        else:
            return None
        if isinstance(op, ops.Read) and op.kind == "index" and is_known(op.default) and not is_known(op.key):
            rows = [[*_items(x), known(op.default)] for x in objects]
            starts = list(itertools.accumulate(map(len, rows), initial=0))
            place = b.minimum(op.key, self._table([len(row) - 1 for row in rows], I64, index))
            return _one_of([x for row in rows for x in row], b.add(self._table(starts[:-1], I64, index), place))
        if not all(map(is_known, rest)):
            return None
        if isinstance(type, ArrayType):
            return b.sized(self.constant_array(held), held.shape, type) if is_known(subject) else None
        answers = [_ask(op.copy([reference(x), *rest]), type) for x in objects]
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


def _ask(op: Op, result: Type) -> Any:
    """0 where the question does not apply: the graph tests that first, and so never reads the answer."""
    if isinstance(op, ops.Unbox) and not _ask(ops.Matches(op.value, str(result), op.python, op.writeable), BOOL):
        return 0
    if isinstance(op, ops.Length) and not issubclass(type(known(op.value)), list | tuple | dict | str):
        return 0
    b = ArrayBuilder(Region())
    b.emit(ops.Return(b.emit(ops.Box(b.emit(op, result).results, ("value", 0)), OBJECT).result))
    return evaluate(Graph(op.name, b.region))
