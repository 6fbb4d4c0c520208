"""The backward pass of a kernel: one more kernel for each load and each scalar that its element depends on.

A reduction inside it counts as a load from an array of its results, whose own backward pass follows.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

from jitfront.ir.arrays import ArrayBuilder, Link, View
from jitfront.ir.autodiff.adjoints import Access, Adjoints
from jitfront.ir.autodiff.cofactors import other_factors
from jitfront.ir.autodiff.elements import Element
from jitfront.ir.autodiff.rules import REDUCER_RULES, Term, by_rule, lazily, operand_gradient
from jitfront.ir.autodiff.surrogates import differentiated_places
from jitfront.ir.builder import as_value, constant, known
from jitfront.ir.graph import Op, Value
from jitfront.ir.ops import ELEMENTWISE
from jitfront.ir.ranges import affine, difference
from jitfront.ir.structure import SCALAR_OPS, body, kernel_sizes, yielded
from jitfront.ir.types import ArrayType, c_order

Seed = Callable[[Element], Value]
"""The gradient of what a region yields."""


class KernelReverser:
    def __init__(self, kernel: Op, shadows: Adjoints) -> None:
        self.kernel, self.shadows = kernel, shadows
        self.b, self.tape, self.activity = shadows.b, shadows.tape, shadows.twins.activity
        self.sizes: dict[Value, Value] = {}  # of each index
        self.around: dict[Op, list[Value]] = {}  # the indices that each operation can see
        self.depends: dict[Value, frozenset[Value]] = {}  # the indices that each value inside depends on
        self.saved: dict[Value, Value] = {}  # a table for each load whose array is overwritten later
        self._survey(kernel, [])

    def _survey(self, owner: Op, outer: list[Value]) -> None:
        region = body(owner)
        self.around[owner] = outer
        self.sizes.update(zip(region.arguments, kernel_sizes(owner)))
        self.depends.update((index, frozenset([index])) for index in region.arguments)
        for op in region.ops[:-1]:
            self.around[op] = outer + region.arguments
            used = op.operands
            if op.region is not None:
                self._survey(op, self.around[op])
                used = [yielded(op)]
            indices = frozenset().union(*(self.depends.get(x, ()) for x in used))
            self.depends[op.result] = indices.intersection(self.around[op])

    def reverse(self, gradient: Value, stale: Value | None = None) -> None:
        """`gradient` is that of the result. A `fill` must replace what is in the view `stale` by what it read there."""
        b, kernel = self.b, self.kernel
        if kernel.name == "reduce":
            self._reduction(kernel, lambda _: gradient)
        else:
            self._region(kernel, lambda e: b.load(gradient, [e.value(i) for i in body(kernel).arguments]), stale)
        for op in sorted((x for x in body(kernel).walk() if x.name == "reduce"), key=lambda x: -x.result.serial):
            if (table := self.shadows.pop(op.result)) is not None:
                self._reduction(op, self._reader(table, self.around[op]))

    # The values of the forward pass

    def _element(self, indices: Sequence[Value], at: Sequence[Value]) -> Element:
        return Element(self.b, dict(zip(indices, at)), self._kept)

    def _extents(self, indices: Sequence[Value]) -> list[Value]:
        return [self.tape.value(self.sizes[index]) for index in indices]

    def _reader(self, table: Value, indices: Sequence[Value]) -> Seed:
        return lambda element: self.b.load(table, [element.value(index) for index in indices])

    def _kept(self, element: Element, value: Value) -> Value | None:
        kernel, op, names = self.kernel, value.op, self.tape.names
        if value not in self.depends:
            return self.tape.value(value)
        assert op is not None
        if op.name == "load" and names.is_lost(op, kernel):
            indices = [index for index in self.around[op] if index in self.depends[value]]
            if value not in self.saved:
                self.saved[value] = self.tape.insert(kernel, lambda b: self._tabulate(b, op, indices))
            return self.b.load(self.tape.value(self.saved[value]), [element.value(i) for i in indices] or [0])
        costly = op.name == "reduce" or (op.name in ELEMENTWISE and ELEMENTWISE[op.name].cost > 1)
        if costly and kernel.name == "map" and value is yielded(kernel):
            if not names.is_overwritten(kernel.result, kernel):
                return self._reader(self.tape.value(kernel.result), body(kernel).arguments)(element)
        return None

    def _tabulate(self, b: ArrayBuilder, load: Op, indices: list[Value]) -> Value:
        """Just the elements that the load reads, and none if the kernel is empty."""
        others = [self.sizes[index] for index in self.around[load] if index not in indices]
        occupied = b.all(*(b.apply("greater", size, 0) for size in others))
        first, *rest = [self.sizes[index] for index in indices] or [as_value(1)]
        start = Element(b, {}, lambda _, x: None if x in self.depends else x)
        return b.map([b.select(occupied, first, 0), *rest], lambda at: start.at(indices, at).value(load.result))

    # Gradients

    def _reduction(self, op: Op, gradient: Seed) -> None:
        b, rule, outer, type = self.b, REDUCER_RULES[op.attributes["kind"]], self.around[op], op.result.scalar_type

        def once_per_result(compute: Seed) -> Seed:
            if op is self.kernel:
                value = compute(self._element([], []))
                return lambda _: value
            return self._reader(b.map(self._extents(outer), lambda at: compute(self._element(outer, at))), outer)

        def terms(element: Element) -> tuple[Term, Term]:
            return lazily(lambda: element.value(yielded(op))), lazily(lambda: results[0](element))

        def total(kind: str, term: Callable[[Term, Term], Term]) -> Seed:
            inner = body(op).arguments
            sizes = self._extents(inner)
            return lambda e: b.reduce(kind, sizes, lambda at: term(*terms(e.at(inner, at))).build(b, type))

        def seed(element: Element) -> Value:
            others = *terms(element), *(lazily(functools.partial(each, element)) for each in totals)
            share = by_rule(
                b, type, gradient(element), self.activity.is_steep(op.result), lambda g: rule.share(g, *others)
            )
            assert share is not None
            return share

        results = [once_per_result(lambda element: element.value(op.result))] if rule.totals else []
        totals = [once_per_result(total(*each)) for each in rule.totals]
        if op.attributes["kind"] == "multiply":
            indices = outer + body(op).arguments
            factors = b.map(self._extents(indices), lambda at: self._element(indices, at).value(yielded(op)))
            totals.append(self._reader(other_factors(b, factors, len(outer)), indices))
        self._region(op, seed)

    def _region(self, owner: Op, seed: Seed, stale: Value | None = None) -> None:
        b, shadows, indices = self.b, self.shadows, self.around[owner] + body(owner).arguments
        sizes, (users, sources) = self._extents(indices), self._cone(yielded(owner))

        def gradient_of(source: Value) -> Callable[[list[Value]], Value]:
            def term(at: list[Value]) -> Value:
                element = self._element(indices, at)
                return self._pull(source, users, element, {yielded(owner): seed(element)})

            return term

        def add(source: Value) -> None:
            if source in self.depends:
                access, unrotated = self._access(source, indices)
                shadows.spread(access, lambda at: gradient_of(source)(unrotated(at)))
            else:
                shadows.add(source, b.reduce("add", sizes, gradient_of(source)) if sizes else gradient_of(source)([]))

        later = [] if stale is None else [x for x in sources if self._reads_its_array(x)]
        for source in sources:
            if source not in later:
                add(source)
        if stale is not None:
            own = next((x for x in later if self._reads_its_destination(x)), None)
            if own is None:
                shadows.clear_later(self.tape.names.of(self.kernel.operands[0]), stale)
            elif not _passes_unchanged(own, users, yielded(owner)):
                b.fill(stale, gradient_of(own))
            for source in later:
                if source is not own:
                    add(source)

    def _cone(self, root: Value) -> tuple[dict[Value, list[tuple[Op, int]]], list[Value]]:
        """The uses of each active value on the way to `root`, and the loads, reductions and scalars at its start."""
        users: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
        sources, pending = [], [root] if root in self.activity else []
        while pending:
            op = (value := pending.pop()).op
            if value not in self.depends or op is None or op.name not in SCALAR_OPS:
                sources.append(value)
                continue
            for place in differentiated_places(op):
                if (operand := op.operands[place]) in self.activity:
                    pending += [] if operand in users else [operand]
                    users[operand].append((op, place))
        return users, sources

    def _pull(
        self, value: Value, users: dict[Value, list[tuple[Op, int]]], at: Element, found: dict[Value, Value]
    ) -> Value:
        if value not in found:
            total = None
            for op, place in users[value]:
                gradient, is_steep = self._pull(op.result, users, at, found), self.activity.is_steep(op.result)
                if part := operand_gradient(self.b, op, place, gradient, is_steep, at.value):
                    total = self.b.add(total, part) if total else part
            found[value] = total or constant(0, value.scalar_type)
        return found[value]

    # Where a load reads

    def _access(self, source: Value, indices: list[Value]) -> tuple[Access, Callable[[list[Value]], list[Value]]]:
        """A rotated axis is counted as the array has it, which the function turns into the kernel's own indices."""
        op, sizes = source.op, self._extents(indices)
        assert op is not None
        if op.name == "reduce":
            rank = len(self.around[op])
            self.shadows.tables[source] = ArrayType(source.scalar_type, c_order(rank)), sizes[:rank]
            return Access(
                source, sizes, lambda at: at[:rank], [(axis, axis, as_value(1)) for axis in range(rank)]
            ), list
        links: list[Link] = []
        irregular: set[Value] = set()
        movers: dict[int, Value] = {}  # the one term through which each axis moves it
        for base_axis, index in enumerate(op.operands[1:]):
            for term, step in self._linear(index).items():
                moving = self._moving_index(term)
                if moving in indices and step and movers.setdefault(axis := indices.index(moving), term) is term:
                    links.append((axis, base_axis, as_value(step)))
                else:
                    irregular |= self.depends[term]
        b, tape = self.b, self.tape
        made = {axis: term.op for axis, term in movers.items() if term.op is not None}
        stretched = {axis: tape.value(x.operands[1]) for axis, x in made.items() if x.name == "stretch"}
        turns = {axis: x.operands[0].op.operands[1] for axis, x in made.items() if x.operands[0].op is not None}

        def unrotated(at: list[Value]) -> list[Value]:
            at = list(at)
            for axis, turn in turns.items():
                by = b.apply("minimum", b.apply("maximum", self._element([], []).value(turn), 0), sizes[axis])
                rest = b.subtract(sizes[axis], by)
                at[axis] = b.select(b.apply("less", at[axis], rest), b.add(at[axis], by), b.subtract(at[axis], rest))
            return at

        def locate(at: list[Value]) -> list[Value]:
            element = self._element(indices, unrotated(at))
            return [element.value(index) for index in op.operands[1:]]

        name, looped = tape.names.of(op.operands[0]), {indices.index(index) for index in irregular}
        return Access(name, sizes, locate, links, looped, stretched), unrotated

    def _moving_index(self, term: Value) -> Value | None:
        """The index that a term is, stretches, or rotates as `i + n - t if i < t else i - t`."""
        if op := term.made_by("stretch"):
            return None if op.operands[1] in self.depends else op.operands[0]
        if not (op := term.made_by("select")):
            return term
        condition, before, after = op.operands
        index, turn = test.operands if (test := condition.made_by("less")) else (term, term)
        if index not in self.sizes or self.depends.get(turn):
            return None
        moved = difference(index, turn)
        rotates = affine(after) == moved and affine(before) == moved.plus(affine(self.sizes[index]))
        return index if rotates else None

    def _linear(self, index: Value) -> dict[Value, int]:
        """The terms of an index that vary in the kernel, with their constant factors."""
        if not self.depends.get(index):
            return {}
        parts: list[tuple[Value, int]] = []
        if op := index.made_by("add", "subtract"):
            parts = [(op.operands[0], 1), (op.operands[1], 1 if op.name == "add" else -1)]
        elif op := index.made_by("negative", "bounded"):
            parts = [(op.operands[0], -1 if op.name == "negative" else 1)]
        elif op := index.made_by("multiply"):
            parts = [(x, known(y)) for x, y in (op.operands, op.operands[::-1]) if known(y) is not None]
        terms: dict[Value, int] = defaultdict(int)
        for part, factor in parts:
            for term, step in self._linear(part).items():
                terms[term] += factor * step
        return terms if parts else {index: 1}

    def _reads_its_array(self, source: Value) -> bool:
        load, holder = source.made_by("load"), self.activity.holder
        return bool(load and source in self.depends and holder(load.operands[0]) is holder(self.kernel.operands[0]))

    def _reads_its_destination(self, source: Value) -> bool:
        names, load, target = self.tape.names, source.made_by("load"), self.kernel.operands[0]
        if load is None or names.of(load.operands[0]) is not names.of(target):
            return False
        arguments = body(self.kernel).arguments
        written = [affine(index) for index in arguments]
        if target is not names.of(target) and (op := target.made_by("view")):
            view = View.of(op)
            written = [affine(start) for start in view.starts]
            for axis, base_axis, step in view.links:
                if known(step) is None:
                    return False
                written[base_axis] = written[base_axis].plus(affine(arguments[axis]), known(step))
        return written == [affine(index) for index in load.operands[1:]]


def _passes_unchanged(value: Value, users: dict[Value, list[tuple[Op, int]]], root: Value) -> bool:
    """Whether `root` is `value` plus something else, as in `+=`."""
    while value is not root:
        (op, place), *others = users[value]
        if others or not (op.name == "add" or (op.name == "subtract" and not place)):
            return False
        value = op.result
    return True
