"""The backward pass of a kernel: one more kernel for each load and each scalar that its element depends on.

A reduction inside it counts as a load from an array of its results, whose own backward pass follows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import is_costly
from jitfront.ir.analysis.dependence import accesses
from jitfront.ir.arrays import ArrayBuilder, Link, straight
from jitfront.ir.autodiff.adjoints import Adjoints, IndexMap
from jitfront.ir.autodiff.cofactors import other_factors
from jitfront.ir.autodiff.elements import Element
from jitfront.ir.autodiff.rules import conjugated, if_attained, operand_cotangent, scaled
from jitfront.ir.autodiff.surrogates import differentiated_operands
from jitfront.ir.builder import as_value, constant, known
from jitfront.ir.graph import Op, Value
from jitfront.ir.ranges import affine, difference
from jitfront.ir.structure import index_counts
from jitfront.ir.types import ArrayType, c_order

Seed = Callable[[Element], Value]
"""The cotangent of what a region yields."""

Users = dict[Value, list[tuple[Op, int]]]
"""The operations that use each value, with its place among their operands."""


class KernelReverser:
    def __init__(self, kernel: ops.Kernel, adjoints: Adjoints) -> None:
        self.kernel, self.adjoints = kernel, adjoints
        self.b, self.tape, self.primal = adjoints.b, adjoints.tape, adjoints.primal
        self.activity = adjoints.shadows.activity
        self.sizes = index_counts([kernel])
        self.around: dict[Op, list[Value]] = {}  # the indices that each operation can see
        self.depends: dict[Value, frozenset[Value]] = {}  # the indices that each value inside depends on
        self.saved: dict[Value, Value] = {}  # a table for each load whose array is overwritten later
        self._survey(kernel, [])

    def _survey(self, owner: ops.Kernel, outer: list[Value]) -> None:
        region = owner.body
        self.around[owner] = outer
        self.depends.update((index, frozenset([index])) for index in region.arguments)
        for op in region.ops[:-1]:
            self.around[op] = outer + region.arguments
            used = op.operands
            if isinstance(op, ops.Reduce):
                self._survey(op, self.around[op])
                used = [op.yielded]
            indices = frozenset().union(*(self.depends.get(x, ()) for x in used))
            self.depends[op.result] = indices.intersection(self.around[op])

    def reverse(self, cotangent: Value, stale: Value | None = None) -> None:
        """`cotangent` is the result's. For a `fill`, the view `stale` must become the adjoint of the old contents."""
        b, kernel = self.b, self.kernel
        if isinstance(kernel, ops.Reduce):
            self._reduction(kernel, lambda _: cotangent)
        else:
            self._region(kernel, lambda e: b.load(cotangent, [e.value(i) for i in kernel.body.arguments]), stale)
        for op in _users_first(kernel):
            if (table := self.adjoints.pop(op.result)) is not None:
                self._reduction(op, self._reader(table, self.around[op]))

    # The values of the forward pass

    def _element(self, indices: Sequence[Value], at: Sequence[Value]) -> Element:
        return Element(self.b, dict(zip(indices, at)), self._kept)

    def _extents(self, indices: Sequence[Value]) -> list[Value]:
        return [self.tape.value(self.sizes[index]) for index in indices]

    def _reader(self, table: Value, indices: Sequence[Value]) -> Seed:
        return lambda element: self.b.load(table, [element.value(index) for index in indices])

    def _kept(self, element: Element, value: Value) -> Value | None:
        """What is not recomputed: values from outside, overwritten elements, and a costly result that survives."""
        kernel, op = self.kernel, value.op
        if value not in self.depends:
            return self.tape.value(value)
        assert op is not None
        if isinstance(op, ops.Load) and self.primal.dependences.is_load_overwritten(op):
            indices = [index for index in self.around[op] if index in self.depends[value]]
            if value not in self.saved:
                self.saved[value] = self.tape.insert(kernel, lambda b: self._tabulate(b, op, indices))
            return self.b.load(self.tape.value(self.saved[value]), [element.value(i) for i in indices] or [0])
        if isinstance(kernel, ops.Map) and value is kernel.yielded and is_costly(op) and self.primal.is_intact(kernel):
            return self._reader(self.tape.value(kernel.result), kernel.body.arguments)(element)
        return None

    def _tabulate(self, b: ArrayBuilder, load: Op, indices: list[Value]) -> Value:
        """Just the elements that the load reads, and none if the kernel is empty."""
        occupied = b.has_elements(self.sizes[index] for index in self.around[load] if index not in indices)
        first, *rest = [self.sizes[index] for index in indices] or [as_value(1)]
        start = Element(b, {}, lambda _, x: None if x in self.depends else x)
        return b.map([b.select(occupied, first, 0), *rest], lambda at: start.at(indices, at).value(load.result))

    # Cotangents

    def _reduction(self, op: ops.Reduce, cotangent: Seed) -> None:
        if op.kind == "add":
            self._region(op, cotangent)
        else:
            self._region(op, self._factor(op, cotangent) if op.kind == "multiply" else self._extreme(op, cotangent))

    def _factor(self, op: ops.Reduce, cotangent: Seed) -> Seed:
        """A factor of a product gets the cotangent times the other factors."""
        b, indices, is_steep = self.b, self.around[op] + op.body.arguments, self.activity.is_steep(op.result)
        factors = b.map(self._extents(indices), lambda at: self._element(indices, at).value(op.yielded))
        others = self._reader(other_factors(b, factors, len(self.around[op])), indices)
        return lambda e: conjugated(b, scaled(b, conjugated(b, cotangent(e)), others(e), is_steep=is_steep))

    def _extreme(self, op: ops.Reduce, cotangent: Seed) -> Seed:
        """The elements that attain a maximum or minimum share its cotangent equally."""
        b, outer, inner, type = self.b, self.around[op], op.body.arguments, op.result.scalar_type

        def once_per_result(compute: Seed) -> Seed:
            if op is self.kernel:
                value = compute(self._element([], []))
                return lambda _: value
            return self._reader(b.map(self._extents(outer), lambda at: compute(self._element(outer, at))), outer)

        def share(element: Element, value: Value) -> Value:
            return if_attained(b, element.value(op.yielded), result(element), value)

        result, sizes, one = once_per_result(lambda e: e.value(op.result)), self._extents(inner), constant(1, type)
        ties = once_per_result(lambda e: b.reduce("add", sizes, lambda at: share(e.at(inner, at), one)))
        return lambda e: share(e, scaled(b, cotangent(e), ties(e), "divide"))

    def _region(self, owner: ops.Kernel, seed: Seed, stale: Value | None = None) -> None:
        b, adjoints, indices = self.b, self.adjoints, self.around[owner] + owner.body.arguments
        sizes, (users, sources) = self._extents(indices), self._cone(owner.yielded)

        def cotangent_of(source: Value) -> Callable[[list[Value]], Value]:
            def term(at: list[Value]) -> Value:
                element = self._element(indices, at)
                return self._pull(source, users, element, {owner.yielded: seed(element)})

            return term

        def add(source: Value) -> None:
            if source in self.depends:
                mapping, unrotated = self._index_map(source, indices)
                adjoints.scatter_add(mapping, lambda at: cotangent_of(source)(unrotated(at)))
            else:
                term = cotangent_of(source)
                adjoints.add(source, b.reduce("add", sizes, term) if sizes else term([]))

        # What a fill read from its own array must wait until the adjoint of the old contents is in place.
        target = owner.array if isinstance(owner, ops.Fill) and stale else None
        later = {x: load for x in sources if target and (load := self._load_from(x, target))}
        for source in sources:
            if source not in later:
                add(source)
        if target is None or stale is None:
            return
        own = next((x for x, load in later.items() if self._reads_in_place(load, target)), None)
        if own is None:
            adjoints.clear_later(self.primal.variable(target), stale)
        elif not _passes_unchanged(own, users, owner.yielded):
            b.fill(stale, cotangent_of(own))
        for source in later:
            if source is not own:
                add(source)

    def _cone(self, root: Value) -> tuple[Users, list[Value]]:
        """The uses of each active value on the way to `root`, and the loads, reductions and scalars at its start."""
        users: Users = defaultdict(list)
        sources, pending = [], [root] if root in self.activity else []
        while pending:
            op = (value := pending.pop()).op
            if value not in self.depends or not isinstance(op, ops.ScalarOp):
                sources.append(value)
                continue
            for place, operand in differentiated_operands(op).items():
                if operand in self.activity:
                    if operand not in users:
                        pending.append(operand)
                    users[operand].append((op, place))
        return users, sources

    def _pull(self, value: Value, users: Users, at: Element, found: dict[Value, Value]) -> Value:
        """The cotangent of a value at one element: the sum of what its users give it."""
        if value not in found:
            total = None
            for op, place in users[value]:
                cotangent, is_steep = self._pull(op.result, users, at, found), self.activity.is_steep(op.result)
                if part := operand_cotangent(self.b, op, place, cotangent, is_steep, at.value):
                    total = self.b.add(total, part) if total else part
            found[value] = total or constant(0, value.scalar_type)
        return found[value]

    # Where a load reads

    def _index_map(self, source: Value, indices: list[Value]) -> tuple[IndexMap, Callable[[list[Value]], list[Value]]]:
        """Along an axis that is rotated, as by `np.roll`, the map's index is the array's, which moves linearly.

        The function that comes with it turns the map's indices into the kernel's.
        """
        op, sizes = source.op, self._extents(indices)
        if isinstance(op, ops.Reduce):
            rank = len(self.around[op])
            self.adjoints.tables[source] = ArrayType(source.scalar_type, c_order(rank)), sizes[:rank]
            return IndexMap(source, sizes, lambda at: at[:rank], straight(rank)), list
        assert isinstance(op, ops.Load)
        links: list[Link] = []
        irregular: set[Value] = set()
        movers: dict[int, Value] = {}  # the one term through which each axis moves it
        for base_axis, index in enumerate(op.indices):
            for term, step in self._linear(index).items():
                moving = self._moving_index(term)
                if moving in indices and step and movers.setdefault(axis := indices.index(moving), term) is term:
                    links.append((axis, base_axis, as_value(step)))
                else:
                    irregular |= self.depends[term]
        b = self.b
        stretched = {axis: self.tape.value(x.op.size) for axis, x in movers.items() if isinstance(x.op, ops.Stretch)}
        shifts = {axis: rotation[1] for axis, x in movers.items() if (rotation := self._rotation(x))}

        def unrotated(at: list[Value]) -> list[Value]:
            at = list(at)
            for axis, shift in shifts.items():
                by = b.minimum(b.maximum(self._element([], []).value(shift), 0), sizes[axis])
                rest = b.subtract(sizes[axis], by)
                at[axis] = b.select(b.less(at[axis], rest), b.add(at[axis], by), b.subtract(at[axis], rest))
            return at

        def locate(at: list[Value]) -> list[Value]:
            element = self._element(indices, unrotated(at))
            return [element.value(index) for index in op.indices]

        looped = {indices.index(index) for index in irregular}
        return IndexMap(self.primal.variable(op.array), sizes, locate, links, looped, stretched), unrotated

    def _moving_index(self, term: Value) -> Value | None:
        """The index that a term is, stretches or rotates."""
        if op := term.made_by(ops.Stretch):
            return None if op.size in self.depends else op.index
        return rotation[0] if (rotation := self._rotation(term)) else term

    def _rotation(self, term: Value) -> tuple[Value, Value] | None:
        """The index `i` and the shift `s` of a term `i + n - s if i < s else i - s`."""
        if not (op := term.made_by(ops.Select)) or not (test := ops.computing(op.condition, "less")):
            return None
        index, shift = test.inputs
        if index not in self.sizes or self.depends.get(shift):
            return None
        moved = difference(index, shift)
        rotates = affine(op.if_false) == moved and affine(op.if_true) == moved.plus(affine(self.sizes[index]))
        return (index, shift) if rotates else None

    def _linear(self, index: Value) -> dict[Value, int]:
        """The terms of an index that vary in the kernel, with their constant factors.

        Unlike `affine` it sees through arithmetic that might wrap, since the index of a load is in bounds.
        """
        if not self.depends.get(index):
            return {}
        parts: list[tuple[Value, int]] = []
        if op := ops.computing(index, "add", "subtract"):
            parts = [(op.left, 1), (op.right, 1 if op.function == "add" else -1)]
        elif op := ops.computing(index, "negative"):
            parts = [(op.left, -1)]
        elif op := ops.computing(index, "multiply"):
            parts = [(x, known(y)) for x, y in (op.inputs, op.inputs[::-1]) if known(y) is not None]
        elif isinstance(index.op, ops.Bounded):
            parts = [(index.op.value, 1)]
        terms: dict[Value, int] = defaultdict(int)
        for part, factor in parts:
            for term, step in self._linear(part).items():
                terms[term] += factor * step
        return terms if parts else {index: 1}

    def _load_from(self, source: Value, array: Value) -> ops.Load | None:
        """The load in the kernel that gives `source`, if its adjoint may lie where that of the array does."""
        load, holder = source.made_by(ops.Load), self.activity.holder
        return load if load and source in self.depends and holder(load.array) is holder(array) else None

    def _reads_in_place(self, load: ops.Load, target: Value) -> bool:
        """Whether each element of the fill reads the place that it is stored to."""
        written, read = (next(accesses([op], self.primal.aliases.apart)) for op in (self.kernel, load))
        return self.primal.variable(load.array) is self.primal.variable(target) and written.indices == read.indices


def _passes_unchanged(value: Value, users: Users, root: Value) -> bool:
    """Whether `root` is `value` plus something else, as in `+=`."""
    while value is not root:
        (op, place), *others = users[value]
        if others or not (ops.computing(op.result, "add") or (ops.computing(op.result, "subtract") and place == 0)):
            return False
        value = op.result
    return True


def _users_first(kernel: ops.Kernel) -> list[ops.Reduce]:
    """The reductions inside, each before those that it may use."""
    return [x for op in kernel.body.ops[::-1] if isinstance(op, ops.Reduce) for x in (op, *_users_first(op))]
