"""Small questions about operations that the verifier, the evaluator and the passes all ask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from jitfront.ir import ops
from jitfront.ir.graph import Op, Region, Value, walk


def is_check(op: Op) -> bool:
    """Whether it is an `if` that can only end in `raise` or `exit`."""
    if not isinstance(op, ops.If):
        return False
    inside = list(op.body.walk())
    regions = {inner.region for inner in inside}
    returns = (ops.Return, ops.Give, ops.Plain)
    return all(x.target in regions if x.target else not isinstance(x, returns) for x in inside)


def statements(region: Iterable[Op]) -> list[Op]:
    """Every operation in order, each before those in its own region, but none from inside a kernel."""
    found = []
    for op in region:
        found.append(op)
        if op.region is not None and not isinstance(op, ops.Kernel):
            found += statements(op.region.ops)
    return found


def usual_statements(region: Iterable[Op]) -> Iterator[Op]:
    """The statements, but none from inside a check."""
    for op in region:
        yield op
        if op.region is not None and not isinstance(op, ops.Kernel) and not is_check(op):
            yield from usual_statements(op.region.ops)


def jumps_by_target(region: Region) -> dict[Region, list[Op]]:
    jumps: dict[Region, list[Op]] = defaultdict(list)
    for op in statements(region):
        if op.target is not None:
            jumps[op.target].append(op)
    return jumps


def index_counts(region: Iterable[Op]) -> dict[Value, Value]:
    """What each index of a `for` or a kernel stays below."""
    counts: dict[Value, Value] = {}
    for op in walk(region):
        if op.region is None:
            continue
        if isinstance(op, ops.For):
            counts[op.index] = op.count
        elif isinstance(op, ops.Kernel):
            counts.update(zip(op.body.arguments, op.sizes))
    return counts


def loads_in(op: Op) -> list[ops.Load]:
    """The loads of a kernel, or a load itself."""
    if not isinstance(op, ops.Kernel):
        return [op] if isinstance(op, ops.Load) else []
    return [x for x in op.body.walk() if type(x) is ops.Load]


def inputs_of(op: Op) -> list[Value]:
    """Its operands, and those of all operations in its region."""
    return [x for part in walk([op]) for x in part.operands]


def needed_for(values: Iterable[Value], candidates: Sequence[Op], leaves: Container[Op] = ()) -> list[Op]:
    """The candidates that the values come from, in order, but no further back than the `leaves`."""
    wanted, found = set(values), []
    for op in reversed(candidates):
        if not wanted.isdisjoint(op.results):
            found.append(op)
            wanted.update(() if op in leaves else inputs_of(op))
    return found[::-1]


def reached(starts: Iterable[Value], neighbours: Callable[[Value], Iterable[Value] | None]) -> set[Value]:
    """The starts, their neighbours, and so on."""
    found, pending = set(), list(starts)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += neighbours(value) or ()
    return found
