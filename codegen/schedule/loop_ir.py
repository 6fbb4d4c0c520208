"""The loop IR: these operations, with the IR's own scalar operations, `block`, `if`, `break` and `give`.

It has addresses where the IR has arrays. A scalar operation also works lane by lane, on vectors of one width; among
those, a constant stands for itself in every lane. A region may use any value from around it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.graph import Constant, Effect, Op, Region, Value
from jitfront.ir.types import ScalarType

POINTER = ScalarType("ptr", "uint64")
NULL_POINTER = Constant(POINTER, 0)


class VectorType(ScalarType):
    """Its kind, size and range are those of one lane."""

    def __init__(self, element: ScalarType, lanes: int) -> None:
        super().__init__(f"{element}x{lanes}", element.dtype)
        self.element, self.lanes, self.is_logical = element, lanes, element.is_logical

    @property
    def real(self) -> ScalarType:
        return self.element.real


@functools.cache
def vector_of(element: ScalarType, lanes: int) -> ScalarType:
    return element if lanes == 1 else VectorType(element, lanes)


def lanes_of(value: Value) -> int:
    return value.type.lanes if isinstance(value.type, VectorType) else 1


def element_of(value: Value) -> ScalarType:
    return value.type.element if isinstance(value.type, VectorType) else value.scalar_type


class Splat(Op, effect=Effect.PURE):
    value: Value


class Assemble(Op, effect=Effect.PURE):
    lanes: Sequence[Value]


class Shuffle(Op, effect=Effect.PURE):
    """The lanes `picks` of one vector, or of two laid end to end."""

    vectors: Sequence[Value]
    picks: tuple[int, ...]


class Combine(Op, effect=Effect.PURE):
    """A step of a reduction. It rounds as NumPy's scalars do, which fuse no products."""

    so_far: Value
    term: Value
    kind: ops.Reducer


class TwoSum(Op, effect=Effect.PURE):
    """The rounded sum of two floats, and its exact error."""

    first: Value
    second: Value


class Log2(Op, effect=Effect.PURE):
    """Of a positive i64, rounded down."""

    value: Value


class Offset(Op, effect=Effect.PURE):
    address: Value
    size: Value  # in bytes


class AddressBits(Op, effect=Effect.PURE):
    """The address as an i64."""

    address: Value


class StackBuffer(Op, effect=Effect.READS):
    size: int
    alignment: int


class LoadAt(Op, effect=Effect.READS):
    """One element, or a vector of adjacent ones."""

    address: Value


class MaskedLoad(LoadAt):
    mask: Value
    others: Value  # for the lanes that are not read


class StoreAt(Op, effect=Effect.WRITES):
    address: Value
    value: Value


class MaskedStore(StoreAt):
    mask: Value


class NontemporalStore(StoreAt):
    """Stores past the cache, at a multiple of the vector's size. Other threads see it after a `fence`."""


class Fence(Op, effect=Effect.WRITES):
    pass


class Copy(Op, effect=Effect.WRITES):
    """Copies between two arrays that do not overlap. `shape` is their sizes, and then the strides of each."""

    destination: Value
    source: Value
    shape: Sequence[Value]
    itemsize: int


class Scratch(Op, effect=Effect.CONTROL):
    """Runs the body, whose argument is the address of `size` bytes."""

    size: Value
    body: Region


class Repeat(Op, effect=Effect.CONTROL):
    """Runs `body(index, *carried)` at `start`, and then at every step below `stop`. Gives what is carried last."""

    start: Value
    stop: Value
    step: Value
    initial: Sequence[Value]
    body: Region


class Again(Op, effect=Effect.TERMINATOR):
    """Ends an iteration of a `repeat`. It is the last unless the condition holds."""

    condition: Value
    carried: Sequence[Value]


class Subroutine(Op, effect=Effect.PURE):
    """Defines a function. A kernel's has the `steps` of its schedule, to show them."""

    body: Region
    role: str
    may_inline: bool | None = None
    steps: tuple[str, ...] | None = None


class Invoke(Op, effect=Effect.CONTROL):
    subroutine: Value
    arguments: Sequence[Value]


class Parallel(Op, effect=Effect.CONTROL):
    """Runs `body(frame, first, end)` on ranges that cover `0..count`, on threads if `work` in all makes them pay.

    A thread takes its share in as many `pieces`, so that another can help it; with 0 the ranges run in order. Ctrl-C
    can end it between two ranges, unless it is `atomic`.
    """

    count: Value
    work: Value
    body: Region
    pieces: int
    atomic: bool


class Spend(Op, effect=Effect.CONTROL):
    """Counts work towards releasing the GIL and looking for Ctrl-C, as `parallel` does by itself."""

    work: Value


class MayGoOn(Op, effect=Effect.CONTROL):
    """False if a signal handler has raised. `frame` is that of a `parallel`, or null outside one."""

    frame: Value


def remove_unused(region: Region, used: set[Value]) -> None:
    """Drop the operations that have no effect and no user, and add the operands of the others to `used`."""
    kept = []
    for op in reversed(region.ops):
        if not used.isdisjoint(op.results) or op.effect not in (Effect.PURE, Effect.READS):
            kept.append(op)
            used.update(op.operands)
            if op.region is not None:
                remove_unused(op.region, used)
    region.ops = kept[::-1]
