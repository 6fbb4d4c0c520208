"""Copies a graph through the builder, which simplifies it. A pass overrides `build` for the operations it changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, ViewLayout
from jitfront.ir.builder import FALSE, TRUE, as_value, known
from jitfront.ir.graph import Constant, Graph, Op, Region, Value, next_serial
from jitfront.ir.ranges import Affine
from jitfront.ir.structure import jumps_by_target
from jitfront.ir.types import MAX_SIZE, ScalarType

_AS_THEY_ARE = (
    ops.Materialise,
    ops.Read,
    ops.HasType,
    ops.Matches,
    ops.Unbox,
)  # common, so they are spared the other tests


def simplify(graph: Graph) -> Graph:
    return Rebuilder(graph).run()


def rebuilt(graph: Graph, rebuild: Callable[[Graph], Graph]) -> Graph:
    """A copy of `graph` and of those that it calls. `rebuild` makes each, and must not reuse the original's calls."""
    copies = {each: rebuild(each) for each in graph.with_callees()}
    if len(copies) > 1:
        for call in (op for each in copies.values() for op in each.body.walk() if isinstance(op, ops.Call)):
            call.function = copies.get(call.function, call.function)  # `rebuild` may have added the call
    return copies[graph]


class Rebuilder:
    keeps_independence = False
    """Whether a `for` that is marked independent stays so."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.builder = ArrayBuilder(Region())
        self.new: dict[Value, Value] = {}  # what each old value is at this point
        self._jumps = jumps_by_target(graph.body)
        self._targets: dict[Region, tuple[Region, Sequence[int]]] = {}  # the new region, and the slots it keeps
        self._arrivals: dict[Region, list[Op]] = defaultdict(list)

    def run(self) -> Graph:
        self.builder.region.arguments = self.parameters()
        self.copy(self.graph.body.ops)
        return Graph(self.graph.name, self.builder.region)

    def parameters(self) -> list[Value]:
        return [self._fresh(old) for old in self.graph.body.arguments]

    def value(self, old: Value) -> Value:
        return old if type(old) is Constant else self.new[old]

    def values(self, olds: Sequence[Value]) -> list[Value]:
        new = self.new
        return [old if type(old) is Constant else new[old] for old in olds]

    def total(self, form: Affine) -> Value:
        """Build an affine form of old values."""
        total = as_value(form.constant)
        for old, factor in form.terms.items():
            total = self.builder.add(total, self.builder.multiply(self.new[old], factor))
        return total

    def copy(self, olds: Sequence[Op]) -> None:
        """Build these operations, as far as they can be reached."""
        builder, new, build = self.builder, self.new, self.build
        for op in olds:
            builder.location = op.location
            results = build(op)
            if len(results) == 1 == len(op.results):
                new[op.results[0]] = results[0]
            elif results:
                new.update(zip(op.results, results))
            if op.region is not None and builder.terminated:
                return

    def element(self, kernel: ops.Kernel, indices: Sequence[Value]) -> Value:
        """Build what an old kernel yields at `indices`."""
        location = self.builder.location
        self.new.update(zip(kernel.body.arguments, indices))
        self.copy(kernel.body.ops[:-1])
        self.builder.location = location
        return self.value(kernel.yielded)

    def build(self, op: Op) -> Sequence[Value]:
        """Build the equivalent of `op`, and give its results."""
        if isinstance(op, ops.Kernel):
            return self.kernel(op)
        builder, new = self.builder, self.new
        operands = [old if type(old) is Constant else new[old] for old in op.operands]
        # A negative integer exponent cannot be folded. It is never reached, since a check has raised by then.
        if type(op) is ops.Elementwise and (op.name != "power" or operands[-1].high >= 0):
            return [builder.apply(op.function, *operands)]
        if type(op) is ops.Load:
            return [builder.load(operands[0], operands[1:])]
        if isinstance(op, _AS_THEY_ARE):
            return self._verbatim(op, operands)
        match op:
            case ops.Jump():
                target, slots = self._targets[op.target]
                values = [builder.decided(operands[slot]) for slot in slots]
                self._arrivals[target].append(builder.emit(op.__class__(values, target)))
            case ops.Guard():
                if (condition := builder.decided(operands[0])) != TRUE:
                    self._verbatim(op, [condition])
                    builder.assume(condition)
            case ops.If():
                if (condition := builder.decided(operands[0])) == TRUE:
                    self.branch(op)
                elif condition != FALSE:
                    with builder.when(condition):
                        self.branch(op)
            case ops.Cast():
                return [builder.cast(operands[0], op.result.scalar_type)]
            case ops.Bitcast():
                return [builder.bitcast(operands[0], op.result.scalar_type)]
            case ops.Select() | ops.Complex() | ops.Broadcast() | ops.Stretch() | ops.Writeable():
                return [getattr(builder, op.name)(*operands)]
            case ops.Bounded():
                return [builder.bounded(operands[0], op.low, op.high)]
            case ops.Dim():
                return [builder.dim(operands[0], op.axis)]
            case ops.Part():
                return [builder.part(operands[0], op.imaginary)]
            case ops.Same() if operands[0] == operands[1]:
                return [TRUE]
            case ops.Same() | ops.Stride() | ops.Reinterpret():
                return [builder.pure(op.copy(operands), op.result.type)]
            case ops.Sized():
                # Loads must name a map or a view itself to be folded, and those carry their own sizes.
                (array, *sizes), layout = operands, op.result.array_type
                redundant = array.type == layout and isinstance(array.op, (ops.Map, ops.View))
                return [array if redundant else builder.sized(array, sizes, layout)]
            case ops.View():
                links = [(*axes, step) for axes, step in zip(op.links, self.values(op.steps))]
                sizes, starts = self.values(op.sizes), self.values(op.starts)
                view = builder.view(ViewLayout(operands[0], sizes, starts, links, op.readonly))
                view.type = op.result.type  # jumps and lists expect it, even if more is known by now
                return [view]
            case ops.Store():
                array, element, *indices = operands
                builder.store(array, element, indices)
            case ops.Block():
                return self._block(op)
            case ops.For():
                independent = None if op.independent and not self.keeps_independence else op.independent
                return self.loop(op, self.values(op.initial), self.value(op.count), independent)
            case ops.Loop():
                self.loop(op, operands)
            case _:
                return self._verbatim(op, operands)
        return []

    def kernel(self, op: ops.Kernel) -> Sequence[Value]:
        region, _ = self.builder.kernel_region(self.values(op.sizes), partial(self.element, op))
        return self._verbatim(op, self.values(op.operands), region)

    def branch(self, op: ops.If) -> None:
        """Build the body of an `if`."""
        self.copy(op.body.ops)

    def loop(
        self,
        op: ops.AnyLoop,
        initial: Sequence[Value],
        count: Value | None = None,
        independent: bool | None = None,
        old_index: Callable[[Value], Value] = lambda index: index,
    ) -> Sequence[Value]:
        """Build a loop with the body of an old one: a `for` if there is a count. Values that never change stay out."""
        builder, values, carried = self.builder, list(initial), op.carried
        if count is not None and known(count) == 0:
            return values
        slots = self._changing_slots(op)
        self.new.update(zip(carried, values))
        with builder.inside(Region()) as region:
            self._targets[op.body] = region, slots
            if count is not None:
                self.new[op.body.arguments[0]] = old_index(builder.index_below(count))
            region.arguments += [self._fresh(carried[slot]) for slot in slots]
            self.copy(op.body.ops)
        builder.location, starts = op.location, [values[slot] for slot in slots]
        if count is None:
            return builder.emit(ops.Loop(starts, region)).results
        loop = builder.emit(ops.For(starts, region, count, independent), *(x.type for x in starts))
        for slot, result in zip(slots, loop.results):
            values[slot] = result.within(op.results[slot].low, op.results[slot].high)
        return values

    def _changing_slots(self, op: ops.AnyLoop) -> list[int]:
        return [
            slot
            for slot, unchanged in enumerate(zip(op.carried, op.initial))
            if any(jump.operands[slot] not in unchanged for jump in self._jumps[op.body])
        ]

    def _verbatim(self, op: Op, operands: Sequence[Value], region: Region | None = None) -> list[Value]:
        copy = op.copy(operands, region)
        for old in op.results:
            copy.results.append(new := Value(old.type, copy))
            new.low, new.high = old.low, old.high
            if type(op) is ops.Length or type(op) is ops.ListLength:
                new.within(max(old.low, 0), min(old.high, MAX_SIZE))
        self.builder.append(copy)
        return copy.results

    def _fresh(self, old: Value) -> Value:
        new = self.new[old] = Value(old.type).within(old.low, old.high)
        return new

    def _block(self, op: ops.Block) -> Sequence[Value]:
        builder, old = self.builder, op.body
        if self._jumps[old] == old.ops[-1:]:  # without a region, what the builder learns in it stays known
            self.copy(old.ops[:-1])
            return [] if builder.terminated else self.values(old.ops[-1].operands)
        first_inside = next_serial()
        with builder.inside(Region()) as region:
            self._targets[old] = region, range(len(op.results))
            self.copy(old.ops)
        arrivals = self._arrivals[region]
        if not arrivals or arrivals == region.ops[-1:]:
            builder.region.ops += region.ops
            return builder.region.ops.pop().operands if arrivals else []
        builder.location = op.location
        results = list(self._verbatim(op, [], region))
        for slot, result in enumerate(results):
            first, *others = values = [jump.operands[slot] for jump in arrivals]
            if first.serial < first_inside and all(value == first for value in others):
                results[slot] = first
            elif isinstance(result.type, ScalarType) and result.type.is_integer:
                result.low = max(result.low, min(value.low for value in values))
                result.high = min(result.high, max(value.high for value in values))
        return results
