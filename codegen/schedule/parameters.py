"""Makes a parameter of all that a kernel takes from the code around it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, TypeVar

from jitfront.codegen.schedule import loop_ir
from jitfront.codegen.schedule.builder import LoopBuilder, State
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Constant, Graph, Region, Value
from jitfront.ir.types import I64, MAX_SIZE, ArrayType, ScalarType
from jitfront.records import NamedTuple

T = TypeVar("T")


class Capture(NamedTuple):
    """A scalar from outside the kernel, or a part of an array."""

    value: Value
    part: Literal["scalar", "data", "size", "stride"] = "scalar"
    axis: int = 0


class LoopProgram(NamedTuple):
    graph: Graph
    captures: list[Capture]  # one for each argument of the graph


class Layout(NamedTuple):
    """Where an array's elements are. Strides are in bytes."""

    data: Value
    sizes: Sequence[Value]
    strides: Sequence[Value]


class Surroundings:
    """What is known where a kernel runs. This class knows what the IR shows, and a launcher may know more."""

    def identify(self, capture: Capture) -> Hashable:
        """An int for a constant. Else a key that two captures share only if they are equal."""
        value = capture.value
        if capture.part == "size":
            value = ArrayBuilder(Region()).dim(value, capture.axis)
        elif capture.part != "scalar":
            return capture
        if dim := value.made_by(ops.Dim):
            return dim.array, dim.axis
        return value.low if isinstance(value, Constant) else value

    def is_constant(self, key: Hashable) -> bool:
        """Whether a key from `identify` stands for one fixed value."""
        return isinstance(key, int)

    def may_alias(self, a: Value, b: Value) -> bool:
        """Whether two arrays, of which the kernel writes one, may share a buffer."""
        return True


def dense_strides(multiply: Callable[[T | int, T | int], T], type: ArrayType, sizes: Sequence[T]) -> tuple[T, ...]:
    """In whichever kind of value `multiply` gives."""
    strides = dict.fromkeys(type.order[-1:], multiply(type.element.itemsize, 1))
    for faster, slower in itertools.pairwise(reversed(type.order)):
        strides[slower] = multiply(strides[faster], sizes[faster])
    return tuple(strides[axis] for axis in range(type.rank))


class Parameters:
    """Gives the loop IR's value for each from outside a kernel. `builder` builds the code of the launch."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings, self.builder = surroundings, LoopBuilder()
        self.hoisted: dict[Value, Value] = {}  # the kernel's own values that are computed before the launch
        self._by_key: dict[Hashable, Value] = {}
        self._captures: dict[Value, Capture] = {}

    def scalar(self, value: Value) -> Value:
        if isinstance(value, Constant):
            return value
        return self.hoisted.get(value) or self._parameter(Capture(value), value.scalar_type, value.low, value.high)

    def layout(self, array: Value, sizes: Sequence[Value] | None = None) -> Layout:
        """Dense strides are spelt as products of sizes, so that contiguity can be seen before running."""
        type, axes = array.array_type, range(array.array_type.rank)
        data = self._parameter(Capture(array, "data"), loop_ir.POINTER)
        sizes = sizes or [self._parameter(Capture(array, "size", axis), I64, 0, MAX_SIZE) for axis in axes]
        if type.dense:
            return Layout(data, sizes, dense_strides(self.builder.multiply, type, sizes))
        return Layout(data, sizes, [self._parameter(Capture(array, "stride", axis), I64) for axis in axes])

    def _parameter(self, capture: Capture, type: ScalarType, low: int = I64.lowest, high: int = 2**64) -> Value:
        key = self.surroundings.identify(capture)
        if isinstance(key, int) and type is I64:
            return as_value(key)
        if (parameter := self._by_key.get((key, type))) is None:
            parameter = self._by_key[key, type] = Value(type)
            self._captures[parameter] = capture
        return parameter.within(max(parameter.low, low), min(parameter.high, high))

    def finish(self, name: str, results: State) -> LoopProgram:
        body, used = self.builder.region, set[Value]()
        self.builder.emit(ops.Give(results))
        loop_ir.remove_unused(body, used)
        body.arguments = [parameter for parameter in self._captures if parameter in used]
        return LoopProgram(Graph(name, body), [self._captures[parameter] for parameter in body.arguments])
