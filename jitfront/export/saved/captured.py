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
from jitfront.ir.builder import FALSE, as_value, constant, known, reference
from jitfront.ir.evaluate import evaluate
from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.ir.types import BOOL, I64, OBJECT, PYTHON_TYPES, ArrayType, ListType, ScalarType, Type
from jitfront.specialise.values import MISSING

Question = ops.Read | ops.HasOwn | ops.HasType | ops.Same | ops.Equals | ops.Length | ops.Matches | ops.Unbox


@dataclass(eq=False, kw_only=True)
class _OneOf(ObjectTree):
    """The object at a run-time `index` of `objects`. A question about it becomes a load from a table of answers."""

    objects: Sequence[object]
    index: Value


class MadeOfInput(ObjectTree):
    """A number or array in an argument. Its `value` is the graph's input."""


def input_in(held: object) -> Value | None:
    return held.value if isinstance(held, MadeOfInput) else None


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
        elif is_known(subject) or input_in(held):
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
        if any(map(input_in, objects)):
            return self._of_inputs(op, type, objects, index)
        if isinstance(type, ArrayType):
            return b.sized(self.constant_array(held), held.shape, type) if is_known(subject) else None
        answers = [_ask(op.copy([reference(x), *rest]), type) for x in objects]
        if isinstance(type, ScalarType):
            return self._table(answers, type, index)
        return reference(answers[0]) if len(answers) == 1 else _one_of(answers, index)

    def _of_inputs(self, op: Question, type: Type, objects: Sequence[object], index: Value) -> Value | None:
        """Some of the objects are inputs. Only a number can be chosen by a run-time index."""
        if not isinstance(type, ScalarType):
            array = input_in(objects[0])
            return array if array and len(objects) == 1 and array.type == type else None
        chosen = None
        for place, x in enumerate(objects):
            if input := input_in(x):
                answer = _ask_input(op, type, input)
            else:
                answer = constant(_ask(op.copy([reference(x), *op.operands[1:]]), type), type)
            if answer is None:
                return None
            chosen = self.builder.select(self.builder.equal(index, place), answer, chosen) if chosen else answer
        return chosen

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


def _ask_input(op: Question, result: ScalarType, input: Value) -> Value | None:
    is_array = isinstance(input.type, ArrayType)
    if isinstance(op, ops.Unbox):
        return input if input.type is result else constant(0, result)
    if isinstance(op, ops.Matches):
        is_own_type = op.type == str(input.type) and op.python != is_array
        return as_value(is_own_type) if is_own_type or not is_array else None
    if isinstance(op, ops.HasType):
        return as_value(np.ndarray is known(op.cls) if is_array else PYTHON_TYPES.get(known(op.cls)) is input.type)
    is_absent = isinstance(op, ops.Same) and (known(op.second) is None or known(op.second) is MISSING)
    return FALSE if is_absent else None


def _ask(op: Op, result: Type) -> Any:
    """0 where the question does not apply: the graph tests that first, and so never reads the answer."""
    if isinstance(op, ops.Unbox) and not _ask(ops.Matches(op.value, str(result), op.python, op.writeable), BOOL):
        return 0
    if isinstance(op, ops.Length) and not issubclass(type(known(op.value)), list | tuple | dict | str):
        return 0
    b = ArrayBuilder(Region())
    b.emit(ops.Return(b.emit(ops.Box(b.emit(op, result).results, ("value", 0)), OBJECT).result))
    return evaluate(Graph(op.name, b.region))
