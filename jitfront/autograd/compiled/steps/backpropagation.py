"""Builds the backward passes of a step, once all of it has been specialised and its data flow is known.

A pass reverses its *span*: the statements from the first read of a leaf that reaches the loss, to `backward`. The graph
that Python would have recorded never exists, so the step is refused if Python could come to need it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, cast

from jitfront.autograd.compiled import tracing
from jitfront.autograd.compiled.steps import tensors
from jitfront.autograd.compiled.steps.tensors import Backward
from jitfront.diagnostics.reasons import BY_CODE, Reason
from jitfront.ir import ops
from jitfront.ir.autodiff.activity import DataFlow, NoDerivative, can_vary
from jitfront.ir.autodiff.primal import DESCRIBING, Primal, free_values
from jitfront.ir.autodiff.reverse import Reversal
from jitfront.ir.autodiff.stops import share_memory
from jitfront.ir.autodiff.surrogates import differentiated_operands
from jitfront.ir.builder import TRUE, reference
from jitfront.ir.graph import Effect, Op, Region, Value
from jitfront.ir.structure import reached, statements
from jitfront.ir.types import BOOL, OBJECT
from jitfront.specialise.aborts import GiveUp
from jitfront.specialise.context import Context

_SIZES = tuple(kind for kind in DESCRIBING if kind is not ops.Alias)

_Path = list[tuple[Region, Op]]
"""The way down to a statement: each region, with its statement that is or holds that one."""


def complete(ctx: Context, body: Region) -> None:
    try:
        _complete(ctx, body)
    except NoDerivative as error:
        ctx.b.location = error.location
        raise GiveUp(Reason.TENSOR_GRADIENT(error.why)) from None


def _complete(ctx: Context, body: Region) -> None:
    record, present = tensors.record_of(ctx), set(statements(body))
    if not (marks := [mark for mark in record.marks if mark.op in present]):
        return
    share_memory(body, (), ())  # `detach` has made copies
    paths = dict(_paths(body, []))
    calls = [x for x in record.backwards if x.gradients and _anchor(x) in paths]
    flow = _Histories(Primal(body, marks, [x.loss for x in calls]), marks)
    spans = [_Span(ctx, flow, paths, call) for call in calls]
    _refuse_freed_graphs(ctx, spans)
    _refuse_live_graphs(ctx, flow, paths, spans)
    passes = [span.reverse() for span in spans]
    for span, reversal in zip(spans, passes):  # only now, since one span may hold the `backward` of another
        span.insert(*reversal)


def _paths(region: Region, around: _Path) -> Iterator[tuple[Op, _Path]]:
    for op in region.ops:
        yield op, (path := [*around, (region, op)])
        if op.region is not None and not isinstance(op, ops.Kernel):
            yield from _paths(op.region, path)


def _anchor(call: Backward) -> Op:
    """The statement that the pass goes before."""
    op = next(iter(call.gradients.values())).op
    assert op is not None
    return op


def _refuse(ctx: Context, op: Op, what: str) -> NoReturn:
    ctx.b.location = op.location
    tensors.refuse(what)


class _Histories(DataFlow):
    """Which marks each array and number depends on."""

    def __init__(self, primal: Primal, marks: Sequence[Value]) -> None:
        super().__init__(primal, lambda type: type != OBJECT and can_vary(type), lambda op: isinstance(op, _SIZES))
        self._marks, self.has_history = marks, self.following(marks)

    def _passing(self, op: Op) -> Iterable[Value]:
        return differentiated_operands(op).values()

    def sources(self, value: Value) -> set[Value]:
        return reached([self.holder(value)], self._earlier.get)

    def marks_of(self, value: Value) -> list[Value]:
        sources = self.sources(value)
        return [mark for mark in self._marks if self.holder(mark) in sources]


class _Span:
    def __init__(self, ctx: Context, flow: _Histories, paths: dict[Op, _Path], call: Backward) -> None:
        self.ctx, self.call, self.anchor = ctx, call, _anchor(call)
        self.marks, record = flow.marks_of(call.loss), tensors.record_of(ctx)
        self._find_start(flow, paths)
        self.statements = set(statements(op for piece in self._pieces() for op in piece))
        if not {record.marks[mark] for mark in self.marks} <= call.gradients.keys():
            _refuse(ctx, self.anchor, "backward() through an alias of a tensor that was changed in place")
        for op, counter in record.versions.items():
            if op in self.statements and counter in record.saved:
                _refuse(ctx, op, "a write to a tensor between its use and backward()")
        inner = {op.region for op in self.statements}
        self._ways_out = [
            op
            for op in self.statements
            if isinstance(op, ops.Return) or (isinstance(op, ops.Jump) and op.target not in inner)
        ]
        self._own = {x for op in self.statements for x in (*op.results, *(op.region.arguments if op.region else ()))}

    def _find_start(self, flow: _Histories, paths: dict[Op, _Path]) -> None:
        """It also has to hold the lists and arrays that are made before the first mark, and filled later."""
        sources, position = flow.sources(self.call.loss), flow.primal.control.position
        uses, missing = [self.anchor], self.marks
        while True:
            uses += (x.op for x in missing if x.op in paths)
            uses.sort(key=position.__getitem__)
            depth = min(sum(a is b for (a, _), (b, _) in zip(paths[self.anchor], paths[op])) for op in uses) - 1
            self._path, self._first = paths[self.anchor][depth:], paths[uses[0]][depth][1]
            if uses[-1] is not self.anchor or any(isinstance(op, ops.AnyLoop) for _, op in self._path):
                _refuse(self.ctx, self.anchor, "backward() through what another iteration has computed")
            earlier = free_values([op for piece in self._pieces() for op in piece])
            if not (missing := [x for x in earlier if flow.has_history(x) and flow.holder(x) in sources]):
                return
            if any(x.op not in paths for x in missing):
                _refuse(self.ctx, self.anchor, "backward() through what another iteration has computed")

    def has_freed(self, value: Value, path: _Path) -> bool:
        """Whether `backward` has run for a value that depends on its marks, by the statement at the end of a path."""
        if self.call.retains_graph:
            return False
        if not self._ways_out and not any(isinstance(op, ops.If) for _, op in self._path):  # it always gets there
            return path[-1][1] not in self.statements or value not in self._own  # or else it is an earlier iteration's
        home = self._path[-1][0]
        return value in self._own and path[-1][1] not in self.statements and any(x is home for x, _ in path)

    def _bounds(self) -> Iterator[tuple[Region, slice]]:
        """Its statements come in one piece for each region on the way down to `backward`."""
        for number, (region, end) in enumerate(self._path):
            yield region, slice(0 if number else region.ops.index(self._first), region.ops.index(end))

    def _pieces(self) -> list[list[Op]]:
        return [region.ops[part] for region, part in self._bounds()]

    @contextmanager
    def _as_one_region(self) -> Iterator[Region]:
        """A jump that leaves the span never comes to `backward`, so meanwhile it counts as an error."""
        bounds, jumps = list(self._bounds()), [(op, op.copy(op.operands), op.target) for op in self._ways_out]
        seams = [ops.Cast(TRUE).giving(BOOL) for _ in bounds[1:]]
        first, *others = self._pieces()
        forward = Region(ops=[*first, *(op for seam, piece in zip(seams, others) for op in (seam, *piece))])
        for op, _, _ in jumps:
            op.become(ops.Raise.of_call(reference(AssertionError)))
        yield forward
        for op, copy, target in jumps:
            op.become(copy)
            op.target = target
        ends = [*map(forward.ops.index, seams), len(forward.ops)]
        for (region, part), start, end in zip(bounds, [-1, *ends], ends):
            region.ops[part] = forward.ops[start + 1 : end]

    def _inputs(self, forward: Region) -> dict[int, Value]:
        """One value for the array of each leaf, which all its marks then view."""
        numbers, inputs = tensors.record_of(self.ctx).marks, dict[int, Value]()
        homes = {inner: op for op in forward.ops for inner in statements([op])}
        for mark in self.marks:
            op = cast(ops.Sized, mark.op)
            if (first := inputs.get(numbers[mark])) is None:
                if op.base.op is not None and homes.get(op.base.op) is homes[op]:
                    _refuse(self.ctx, op, "a leaf whose data has been replaced, inside a loop or a branch")
                new = ops.Sized(op.base, op.sizes).giving(mark.type)
                new.location = op.location
                forward.ops.insert(forward.ops.index(homes[op]), new)
                first = inputs[numbers[mark]] = new.result
            elif first.op is None or first.op.operands[0] is not op.base:
                _refuse(self.ctx, op, "a leaf whose data may be replaced between its uses")
            op.base = first
        return inputs

    def reverse(self) -> tuple[Region, dict[int, Value]]:
        """The backward pass, and the gradients of the leaves that it reaches."""
        ctx, call = self.ctx, self.call
        with self._as_one_region() as forward:
            inputs = self._inputs(forward)
            reversal = Reversal(forward, [*inputs.values()], [call.loss], [call.seed], is_final=True)
        ctx.b.location = self.anchor.location
        with ctx.b.inside(Region()) as checks:
            tracing.refuse_overlap(ctx, reversal.primal)
        return Region(ops=checks.ops + reversal.backward.ops), dict(zip(inputs, reversal.gradients))

    def insert(self, backward: Region, gradients: dict[int, Value]) -> None:
        region, _ = self._path[-1]
        place = region.ops.index(self.anchor)
        region.ops[place:place] = backward.ops
        for number, stand_in in self.call.gradients.items():
            op = cast(ops.Alloc, stand_in.op)
            op.become(ops.Sized(gradients[number], op.sizes) if number in gradients else ops.Alloc(op.sizes, True))


def _refuse_freed_graphs(ctx: Context, spans: Sequence[_Span]) -> None:
    freed: set[Value] = set()
    for span in spans:
        if not freed.isdisjoint(span.marks):
            _refuse(ctx, span.anchor, "backward() through a graph that may have been freed")
        freed.update(() if span.call.retains_graph else span.marks)


def _refuse_live_graphs(ctx: Context, flow: _Histories, paths: dict[Op, _Path], spans: Sequence[_Span]) -> None:
    """Python may only be given a tensor with a history once its graph has been freed."""
    freeing = {mark: span for span in spans for mark in span.marks}
    needed: dict[Value, set[_Span | None]] = {}
    for op, path in paths.items():
        if not isinstance(op, ops.Materialise) and op.effect is not Effect.PYTHON:
            continue
        for value in filter(flow.has_history, op.operands):
            if value not in needed:
                needed[value] = set(map(freeing.get, flow.marks_of(value)))
            if not all(span and span.has_freed(value, path) for span in needed[value]):
                if isinstance(op, ops.Exit):
                    why = BY_CODE[str(op.reason)].message
                    _refuse(ctx, op, f"a side effect before backward(), since Python may have to take over: {why}")
                _refuse(ctx, op, "a tensor that leaves compiled code while backward() could still run through it")
