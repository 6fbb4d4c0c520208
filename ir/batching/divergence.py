"""Divergence analysis: what in the body of a loop *varies* with the iteration, and what is *uniform*.

Iterations that run together are *lanes*. They share all that is uniform, control flow and sizes included.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.alias import EXTERNAL, AliasAnalysis, holds_memory
from jitfront.ir.autodiff.primal import free_values
from jitfront.ir.graph import Effect, Op, Region, Value, walk
from jitfront.ir.structure import inputs_of, is_check, statements, usual_statements
from jitfront.ir.types import ArrayType, ListType, ScalarType, Type

_STATELESS = ("numpy", "scipy")  # the homes of the gufuncs that only compute; a sampler changes its generator
_OF_ONE_LANE = (ops.Stride, ops.Apart, ops.Same, ops.Unchanged)  # which a copy or a wider array would answer wrongly
WITH_ROW = (ops.ListAppend, ops.ListSet, ops.ListInsert)


def aliases_in(body: Sequence[Op]) -> AliasAnalysis:
    """All memory from outside is `EXTERNAL`."""
    return AliasAnalysis(Region(list(filter(holds_memory, free_values(list(body)))), list(body)))


def has_effects(aliases: AliasAnalysis) -> bool:
    """Whether running the statements again could show, other than by their values and errors."""

    def shows(op: Op) -> bool:
        if isinstance(op, ops.Pycall) and op.local:  # as for a sort
            return bool(aliases.buffers(*op.operands) & EXTERNAL)
        if op.effect is Effect.PYTHON or (isinstance(op, ops.Gufunc) and not op.ufunc.startswith(_STATELESS)):
            return True
        return op.effect is Effect.WRITES and bool(aliases.writes[op] & EXTERNAL)

    return any(map(shows, usual_statements(aliases.region)))


class Divergence:
    def __init__(self, body: Sequence[Op], index: Value) -> None:
        self.body, self.index, self.aliases = body, index, aliases_in(body)
        self.varying = {index}
        self.statements: set[Op] = set()
        """Those that vary, other than `serial` ones and control flow."""
        self.serial: set[Op] = set()
        """Those that run lane by lane, since their control flow, sizes or places vary."""
        self.scattered: set[Value] = set()
        """The views whose lanes are no one view, and cannot be copied into one array either."""
        self.may_fail = False
        """Whether some lanes may fail where others do not."""
        self._memory = 0  # the buffers that vary
        self._fields: dict[int, int] = defaultdict(int)  # for each place in a row, the lists in which it varies
        self._parents = {inner: op for op in statements(body) if op.region for inner in op.region.ops}
        self._inputs = {op: inputs_of(op) for op in usual_statements(body) if not _is_construct(op) or is_check(op)}
        while True:  # to a fixpoint
            before = self._progress()
            self._visit(body)
            if self._progress() == before:
                break

    def _progress(self) -> tuple[int, ...]:
        return len(self.varying), len(self.serial), len(self.statements), self._memory, *self._fields.values()

    def varying_fields(self, type: Type, lists: int) -> list[bool]:
        """For lists of this type, with these buffers. A field that is a list is uniform, whatever that holds."""
        assert isinstance(type, ListType)
        return [
            bool(self._fields[place] & lists) and isinstance(field, (ScalarType, ArrayType))
            for place, field in enumerate(type.fields)
        ]

    def is_written(self, array: Value) -> bool:
        return bool(self.aliases.buffers(array) & self.aliases.written)

    def in_lockstep(self, region: Iterable[Op] | None = None) -> Iterator[Op]:
        """The statements, but none from inside a check or a serial one."""
        for op in self.body if region is None else region:
            yield op
            if op.region and _is_construct(op) and op not in self.serial and not is_check(op):
                yield from self.in_lockstep(op.region.ops)

    def touches(self, op: Op) -> bool:
        """Whether anything in it varies."""
        values = [x for inner in walk([op]) for x in (*inner.operands, *inner.results)]
        return self._vary(values) or any(map(self._holds_varying_rows, values))

    def can_batch(self) -> bool:
        if self._memory & EXTERNAL or any(lists & self.aliases.reachable for lists in self._fields.values()):
            return False
        if any(isinstance(op, _OF_ONE_LANE) for op in self.statements):
            return False
        return all(map(self._can_run_alone, self.serial.intersection(self.in_lockstep())))

    def _can_run_alone(self, op: Op) -> bool:
        """It must give only numbers, as the lanes of an array could differ in size, and leave lists alone."""
        lists = [x for x in free_values([op]) if holds_memory(x) and not isinstance(x.type, ArrayType)]
        written = self.aliases.buffers(*lists) & self.written_by(op)
        is_plain = all(isinstance(x.type, ScalarType) for x in op.results) and not ops.ends_region(op)
        return is_plain and not written and not any(map(self._holds_varying_rows, lists))

    def _holds_varying_rows(self, value: Value) -> bool:
        def holds(type: ListType, lists: int) -> bool:
            inner = (holds(x, self.aliases.inside(lists)) for x in type.fields if isinstance(x, ListType))
            return any(self.varying_fields(type, lists)) or any(inner)

        return isinstance(value.type, ListType) and holds(value.type, self.aliases.buffers(value))

    def written_by(self, op: Op) -> int:
        written = 0
        for inner in usual_statements([op]):
            written |= self.aliases.writes.get(inner, 0)
        return written

    def _vary(self, values: Iterable[Value]) -> bool:
        return not self.varying.isdisjoint(values)

    def _visit(self, region: Iterable[Op]) -> None:
        for op in region:
            if op in self.serial:
                self.varying.update(op.results)
                self._memory |= self.written_by(op)
                self.may_fail |= any(isinstance(inner, ops.Failure) for inner in statements([op]))
            elif isinstance(op, ops.Failure) or (isinstance(op, ops.If) and op in self._inputs):
                self.may_fail |= self._vary(self._inputs[op]) or any(map(self._holds_varying_rows, self._inputs[op]))
            elif _is_construct(op) or isinstance(op, ops.Jump):
                self._control(op)
            elif isinstance(op, ops.ListOp):
                self._list(op)
            elif not isinstance(op, ops.Dim):
                self._statement(op)

    def _control(self, op: Op) -> None:
        control = self.aliases.control
        if isinstance(op, ops.Jump):
            self._merge(op, op.values, control.owners[op.target].carried)
        elif isinstance(op, (ops.If, ops.For)) and op.operands[0] in self.varying:
            self._serialise(op)
        elif op.region is not None:
            if isinstance(op, ops.AnyLoop):
                self._merge(op, op.initial, op.carried)
            self._visit(op.region.ops)
            if isinstance(op, ops.For):
                self._merge(op, op.carried, op.results)

    def _serialise(self, op: Op) -> None:
        """With all around it up to where its lanes meet again."""
        while isinstance(op, ops.Jump) or self.aliases.control.ways_out.get(op):
            op = self._parents[op]
        self.serial.add(op)

    def _merge(self, op: Op, values: Sequence[Value], phis: Sequence[Value]) -> None:
        for value, phi in zip(values, phis):
            if value in self.varying:
                self.varying.add(phi)
            if isinstance(phi.type, ListType):
                self._share_fields(phi.type, self.aliases.buffers(value, phi))
            elif phi in self.varying:
                self._pass(op, value)

    def _pass(self, op: Op, value: Value) -> None:
        """A uniform array that takes the place of a varying one is copied, which is only right if nothing writes it."""
        if value in self.scattered:
            self._serialise(op)
        elif value not in self.varying and self.is_written(value):
            self._memory |= self.aliases.buffers(value)

    def _share_fields(self, type: Type, lists: int) -> None:
        """Lists that may take each other's places need one type, and so do all the lists inside them."""
        if isinstance(type, ListType):
            self._fields.update({place: found | lists for place, found in self._fields.items() if found & lists})
            for field in type.fields:
                self._share_fields(field, self.aliases.inside(lists) if isinstance(field, ListType) else 0)

    def _list(self, op: ops.ListOp) -> None:
        row = op.row if isinstance(op, WITH_ROW) else []
        if self._vary(op.operands[: len(op.operands) - len(row)]):
            self.serial.add(op)
        lists = self.aliases.buffers(
            op.rows, *([op.source] if isinstance(op, (ops.ListExtend, ops.ListReplace)) else ())
        )
        self._share_fields(op.rows.type, lists)
        fields = self.varying_fields(op.rows.type, lists)
        for place, (value, varies) in enumerate(zip(row, fields)):
            if varies or value in self.varying:
                self._fields[place] |= lists
                self._pass(op, value)
        if isinstance(op, ops.ListGet):
            self.varying.update(x for x, varies in zip(op.results, fields) if varies)

    def _statement(self, op: Op) -> None:
        inputs = self._inputs[op]
        if isinstance(op, ops.NewArray) and self.aliases.buffers(op.result) & self._memory:
            inputs = [self.index, *inputs]
        if not self._vary(inputs) and not any(map(self._holds_varying_rows, inputs)):
            return
        self.varying.update(op.results)
        self._memory |= self.aliases.writes.get(op, 0)
        if isinstance(op, ops.View) and op.base not in self.scattered:
            if self._vary([*op.sizes, *op.steps]) or (self._vary(op.starts) and self.is_written(op.base)):
                self.scattered.add(op.result)
        elif not self.scattered.isdisjoint(inputs) or not self._has_wide_form(op):
            self.statements.discard(op)
            return self._serialise(op)
        self.statements.add(op)

    def _has_wide_form(self, op: Op) -> bool:
        match op:
            case ops.Kernel():
                kernels = (op, *(inner for inner in op.body.walk() if isinstance(inner, ops.Kernel)))
                return not any(self._vary(kernel.sizes) for kernel in kernels)
            case ops.Alloc() | ops.Reshape() | ops.Sized():
                return not self._vary(op.sizes)
            case ops.Store():
                return not self._vary(op.indices)
            case ops.Gufunc():
                return op.ufunc.startswith(_STATELESS)
        return isinstance(op, (ops.ScalarOp, ops.Load, ops.Part, ops.Writeable, *_OF_ONE_LANE))


def _is_construct(op: Op) -> bool:
    return isinstance(op, (ops.If, ops.Block, ops.AnyLoop))
