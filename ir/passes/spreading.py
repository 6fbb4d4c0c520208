"""Marks the outermost `for` loops whose turns can run on several threads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jitfront.ir.builder import constant
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.ops import KERNELS
from jitfront.ir.passes.cost import work_bounds
from jitfront.ir.passes.dead_code import remove_dead_code
from jitfront.ir.passes.dependence import Dependences, accesses
from jitfront.ir.passes.rebuild import Rebuilder
from jitfront.ir.structure import FAILURES, SCALAR_OPS, body, is_check, statements
from jitfront.ir.types import ArrayType, ScalarType

_LEAST_WORK = 1 << 16
_FEW_TURNS = 8  # which leave the threads to large kernels inside

_WITHOUT_PYTHON = frozenset(
    (*SCALAR_OPS, *KERNELS, *FAILURES, "alloc", "view", "part", "sized", "reshape", "dim", "stride", "writeable")
) | {"load", "store", "block", "if", "loop", "for", "break", "continue"}


def spread_loops(graph: Graph) -> Graph:
    candidates = [op for op in statements(graph.body) if op.name == "for" and not op.results and _may_pay(op)]
    if not candidates:
        return graph
    dependences = Dependences(graph)
    chosen: dict[Op, list[Op] | None] = {}
    for loop in candidates:
        if any(outer in chosen for outer in dependences.memory.around[loop]):
            continue
        if not _needs_only_arrays(loop, dependences) or not dependences.are_independent(loop):
            continue
        if not any(op.name in FAILURES for op in statements(body(loop))):
            chosen[loop] = None
        elif makers := _makers(loop, dependences):
            chosen[loop] = makers
    return remove_dead_code(_Spreader(graph, chosen).run()) if chosen else graph


def _may_pay(loop: Op) -> bool:
    if loop.operands[0].high < _FEW_TURNS and any(
        op.name in KERNELS and work_bounds(op)[1] >= _LEAST_WORK for op in statements(body(loop))
    ):
        return False
    return loop.operands[0].high > 1 and work_bounds(loop)[1] >= _LEAST_WORK


def _usual_statements(region: Region) -> Iterator[Op]:
    for op in region.ops:
        yield op
        if op.region is not None and op.name not in KERNELS and not is_check(op):
            yield from _usual_statements(op.region)


def _needs_only_arrays(loop: Op, dependences: Dependences) -> bool:
    """Only the turn that made a buffer may count references to it, and no turn may jump out."""
    usual = list(_usual_statements(body(loop)))
    regions = {body(loop), *(op.region for op in usual)}
    private, buffers = dependences.made_in(body(loop).ops), dependences.memory.buffers
    for op in usual:
        if op.name not in _WITHOUT_PYTHON or (op.target is not None and op.target not in regions):
            return False
        counts = op.target is not None or op.name in ("for", "loop")
        counts |= op.name == "reshape" and not op.operands[0].array_type.c_contiguous
        for value in op.operands if counts else ():
            is_own = isinstance(value.type, ArrayType) and not buffers(value) & ~private
            if not (is_own or isinstance(value.type, ScalarType)):
                return False
    return True


def _makers(loop: Op, dependences: Dependences) -> list[Op] | None:
    """What made each array that the loop writes, if doing that again undoes the loop."""
    memory, private = dependences.memory, dependences.made_in(body(loop).ops)
    arrays = dict.fromkeys(x.array for x in accesses([loop]) if x.writes and memory.buffers(x.array) & ~private)
    written = sum(map(memory.buffers, arrays))
    makers = []
    for array in arrays:
        if (maker := array.made_by("alloc", "map")) is None or (read := memory.read_by(maker)) & written:
            return None
        if memory.last_write(read | memory.buffers(array), loop) > memory.position[maker]:
            return None
        makers.append(maker)
    return makers


class _Spreader(Rebuilder):
    """A loop that can fail is tried on threads. If a turn would fail, it is undone and run in order."""

    def __init__(self, graph: Graph, chosen: dict[Op, list[Op] | None]) -> None:
        super().__init__(graph)
        self.chosen = chosen
        self.failed: Region | None = None  # while a loop is being tried

    def build(self, op: Op) -> Sequence[Value]:
        builder = self.builder
        if self.failed is not None and op.name in FAILURES:
            builder.emit("break", target=self.failed)
        elif op not in self.chosen:
            return super().build(op)
        elif (makers := self.chosen[op]) is None:
            self._spread(op)
        else:
            with builder.inside(Region()) as done:
                with builder.inside(Region()) as self.failed:
                    self._spread(op)
                    builder.emit("break", target=done)
                builder.emit("block", region=self.failed)
                self.failed = None
                for maker in makers:
                    self._make_again(maker)
                super().build(op)
                builder.emit("break", target=done)
            builder.emit("block", region=done)
        return []

    def branch(self, op: Op) -> None:
        if self.failed is not None and is_check(op):
            self.builder.emit("break", target=self.failed)
        else:
            super().branch(op)

    def _spread(self, loop: Op) -> None:
        before = len(self.builder.region.ops)
        super().build(loop)
        for made in self.builder.region.ops[before:]:
            made.attributes = {"independent": True}

    def _make_again(self, maker: Op) -> None:
        if maker.name == "map":
            super().build(Op("fill", [maker.result, *maker.operands], region=maker.region))
        elif maker.attributes["zeroed"]:
            self.builder.fill(self.new[maker.result], lambda _: constant(0, maker.result.array_type.element))
