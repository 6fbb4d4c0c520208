"""Finds the loops that work on Python's objects, and chooses those that get the fast paths inline.

Inlining them doubles the speed, and adds half to LLVM's time. `-O2` doubles that time again, but gains only a tenth,
since any store may change any object. So a large module inlines, and goes without `-O2`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from jitfront.ir import ops
from jitfront.ir.graph import Constant, Effect, Graph, Op, Region
from jitfront.ir.types import OBJECT
from jitfront.records import NamedTuple

INLINED_ACCESSES = 800
"""The most in one module."""
MANY_ACCESSES = 120
_STATEMENTS_PER_ACCESS = 8  # in a loop whose time goes into its accesses

_PASSING_ON = (ops.Materialise, ops.Call, ops.Jump, ops.Give, ops.Return, ops.ListOp)


class _Repeated(NamedTuple):
    """The body of a loop, or of a graph that is called, apart from the loops in it."""

    region: Region
    depth: int
    accesses: int
    statements: int
    is_light: bool  # whether no kernel or call to Python outweighs them


def _is_access(op: Op) -> bool:
    if op.effect is Effect.PURE or op.region is not None or isinstance(op, _PASSING_ON):
        return False
    return any(x.type is OBJECT and type(x) is not Constant for x in op.operands) or isinstance(op, ops.Change)


def _own_statements(region: Region) -> Iterator[Op]:
    for op in region.ops:
        yield op
        if isinstance(op, (ops.If, ops.Block)) and not (isinstance(op, ops.If) and _fails(op.body)):
            yield from _own_statements(op.body)


def _fails(region: Region) -> bool:
    return isinstance(region.ops[-1], ops.Failure)


def _survey(region: Region, depth: int) -> Iterator[_Repeated]:
    own = list(_own_statements(region))
    if depth and (accesses := sum(map(_is_access, own))):
        yield _Repeated(
            region, depth, accesses, len(own), not any(isinstance(op, (ops.Kernel, ops.Pycall)) for op in own)
        )
    for op in own:
        if isinstance(op, ops.AnyLoop):
            yield from _survey(op.body, depth + 1)


class Hotness:
    def __init__(self, graphs: Iterable[Graph]) -> None:
        """The first graph calls the others."""
        found = [x for number, graph in enumerate(graphs) for x in _survey(graph.body, 2 * bool(number))]
        self.keeps_gil = {x.region for x in found if x.is_light}
        self.is_large = sum(x.accesses for x in found if x.is_light) > MANY_ACCESSES
        self.only_tidied = {
            x.region for x in found if self.is_large and x.accesses * _STATEMENTS_PER_ACCESS >= x.statements
        }
        self.inlines: set[Region] = set()
        room = INLINED_ACCESSES
        for each in sorted(found, key=lambda x: (-x.depth, x.accesses)):
            if each.is_light and each.accesses <= room:
                self.inlines.add(each.region)
                room -= each.accesses
