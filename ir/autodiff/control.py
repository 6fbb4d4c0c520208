"""Branches and loops for the rules that need them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from jitfront.ir.builder import Builder
from jitfront.ir.graph import Region, Value


@contextmanager
def unless(b: Builder, condition: Value) -> Iterator[None]:
    """What is built inside is skipped if the condition holds."""
    with b.block() as label:
        with b.when(condition):
            b.emit("break", target=label)
        yield


def repeat(
    b: Builder, count: Value, start: Sequence[Value], turn: Callable[..., Sequence[Value] | None]
) -> list[Value]:
    """A loop in which `turn(index, *carried)` gives the values that are carried on."""
    with b.inside(Region()) as region:
        index = b.index_below(count)
        region.arguments += (carried := [Value(x.type) for x in start])
        b.emit("continue", turn(index, *carried) or (), target=region)
    return b.emit("for", [count, *start], [x.type for x in start], region).results
