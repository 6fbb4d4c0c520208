"""Copies a graph through the builder, which simplifies it. A pass overrides `build` for the operations it changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from jitfront.ir.analysis.cost import iteration_work
from jitfront.ir.arrays import ArrayBuilder, View
from jitfront.ir.builder import FALSE, TRUE, as_value, constant, known
from jitfront.ir.graph import Constant, Graph, Op, Region, Value, next_serial
from jitfront.ir.ops import ELEMENTWISE, KERNELS
from jitfront.ir.ranges import Affine
from jitfront.ir.structure import body, carried, initial, jumps_by_target, yielded
from jitfront.ir.types import F64, MAX_SIZE, ScalarType

_LIKELY_TURNS = 512


def simplify(graph: Graph) -> Graph:
    return Rebuilder(graph).run()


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
        region = self.builder.region
        region.arguments = [self._fresh(old) for old in self.graph.body.arguments]
        self.copy(self.graph.body.ops)
        return Graph(self.graph.name, region)

    def values(self, olds: Sequence[Value]) -> list[Value]:
        new = self.new
        return [old if type(old) is Constant else new[old] for old in olds]

    def total(self, form: Affine) -> Value:
        """Build here a form over old values."""
        total = as_value(form.constant)
        for old, factor in form.terms.items():
            total = self.builder.add(total, self.builder.multiply(self.new[old], factor))
        return total

    def work_of_turn(self, loop: Op) -> Value:
        """Build here, as an f64, an estimate of what one iteration of an old `for` does."""
        builder = self.builder
        work: Value = constant(0, F64)
        for sizes, cost in iteration_work(loop).items():
            term: Value = constant(cost, F64)
            for size in (as_value(_LIKELY_TURNS) if x is None else self.values([x])[0] for x in sizes):
                term = builder.multiply(term, builder.cast(size, F64))
            work = builder.add(work, term)
        return work

    def copy(self, ops: Sequence[Op]) -> None:
        """Build `ops` here, as far as they can be reached."""
        builder = self.builder
        for op in ops:
            builder.location = op.location
            self.new.update(zip(op.results, self.build(op)))
            if op.region is not None and builder.terminated:
                return

    def element(self, kernel: Op, indices: Sequence[Value]) -> Value:
        """Build here what an old kernel yields at `indices`."""
        region, location = body(kernel), self.builder.location
        self.new.update(zip(region.arguments, indices))
        self.copy(region.ops[:-1])
        self.builder.location = location
        return self.values([yielded(kernel)])[0]

    def build(self, op: Op) -> Sequence[Value]:
        """Build the equivalent of `op`, and give its results."""
        builder, name, operands = self.builder, op.name, self.values(op.operands)
        if name in ELEMENTWISE:
            if name == "power" and operands[1].high < 0:  # a check has raised by now, and folding would raise too
                return self._verbatim(op, operands)
            return [builder.apply(name, *operands)]
        if name == "load":
            return [builder.load(operands[0], operands[1:])]
        if name in KERNELS:
            return self.kernel(op, operands)
        match name:
            case "select" | "complex" | "broadcast" | "stretch" | "writeable":
                return [getattr(builder, name)(*operands)]
            case "bounded" | "dim" | "part":
                return [getattr(builder, name)(*operands, **op.attributes)]
            case "cast":
                return [builder.cast(operands[0], op.result.scalar_type)]
            case "same" | "stride":
                if name == "same" and operands[0] == operands[1]:
                    return [TRUE]
                return [builder.pure(name, operands, op.result.type, **op.attributes)]
            case "sized":
                # Loads must name a map or a view itself to be folded, and those carry their own sizes.
                array, type = operands[0], op.result.array_type
                redundant = array.type == type and array.made_by("map", "view")
                return [array if redundant else builder.sized(array, operands[1:], type)]
            case "view":
                return [self._view(op)]
            case "store":
                builder.store(operands[0], operands[1], operands[2:])
            case "guard":
                if (condition := builder.decided(operands[0])) != TRUE:
                    self._verbatim(op, [condition])
                    builder.assume(condition)
            case "if":
                self._if(op, builder.decided(operands[0]))
            case "block":
                return self._block(op)
            case "loop" | "for":
                return self._loop(op, operands)
            case "break" | "continue":
                assert op.target is not None
                target, slots = self._targets[op.target]
                values = [builder.decided(operands[slot]) for slot in slots]
                self._arrivals[target].append(builder.emit(name, values, target=target))
            case _:
                return self._verbatim(op, operands)
        return []

    def kernel(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        builder, outer = self.builder, self.builder.kernel
        with builder.inside(Region()) as region:
            builder.kernel = outer or region
            indices = [builder.index_below(size) for size in operands[op.name == "fill" :]]
            builder.emit("yield", [self.element(op, indices)])
            builder.kernel = outer
        return self._verbatim(op, operands, region)

    def branch(self, op: Op) -> None:
        """Build the region of an `if`."""
        self.copy(body(op).ops)

    def _verbatim(self, op: Op, operands: Sequence[Value], region: Region | None = None) -> list[Value]:
        results = self.builder.emit(op.name, operands, [x.type for x in op.results], region, **op.attributes).results
        for new, old in zip(results, op.results):
            new.low, new.high = old.low, old.high
            if op.name in ("length", "list_length"):
                new.low, new.high = max(old.low, 0), min(old.high, MAX_SIZE)
        return results

    def _fresh(self, old: Value) -> Value:
        new = self.new[old] = Value(old.type)
        new.low, new.high = old.low, old.high
        return new

    def _view(self, op: Op) -> Value:
        old = View.of(op)
        steps = self.values([step for _, _, step in old.links])
        links = [(axis, base_axis, step) for (axis, base_axis, _), step in zip(old.links, steps)]
        sizes, starts = self.values(old.sizes), self.values(old.starts)
        view = self.builder.view(replace(old, base=self.values([old.base])[0], sizes=sizes, starts=starts, links=links))
        view.type = op.result.type  # jumps and lists expect it, even if more is known by now
        return view

    def _if(self, op: Op, condition: Value) -> None:
        if condition == TRUE:
            self.branch(op)
        elif condition != FALSE:
            with self.builder.when(condition):
                self.branch(op)

    def _block(self, op: Op) -> Sequence[Value]:
        builder, old = self.builder, body(op)
        if self._jumps[old] == old.ops[-1:]:  # built in line, what it learns stays known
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

    def _loop(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        builder, old, counts = self.builder, body(op), operands[: op.name == "for"]
        values = list(operands[len(counts) :])
        if counts and known(counts[0]) == 0:
            return values
        slots = [
            slot
            for slot, (argument, start) in enumerate(zip(carried(op), initial(op)))
            if any(jump.operands[slot] not in (argument, start) for jump in self._jumps[old])
        ]
        self.new.update(zip(carried(op), values))
        with builder.inside(Region()) as region:
            self._targets[old] = region, slots
            self.new.update(zip(old.arguments, map(builder.index_below, counts)))
            region.arguments += [self._fresh(carried(op)[slot]) for slot in slots]
            self.copy(old.ops)
        builder.location = op.location
        types = [values[slot].type for slot in slots] if counts else []
        loop = builder.emit(op.name, [*counts, *(values[slot] for slot in slots)], types, region)
        loop.attributes = op.attributes if self.keeps_independence or not op.attributes.get("independent") else {}
        for slot, result in zip(slots, loop.results):
            result.low, result.high = op.results[slot].low, op.results[slot].high
            values[slot] = result
        return values
