"""The *adjoint* of each variable: the sum of the cotangents that have reached it at a point of the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import field

from jitfront.ir import ops
from jitfront.ir.analysis.cost import UNKNOWN_SIZE
from jitfront.ir.arrays import ArrayBuilder, Body, Link, ViewLayout, straight
from jitfront.ir.autodiff.patches import Patch, merged
from jitfront.ir.autodiff.shadow_memory import ShadowMemory
from jitfront.ir.autodiff.tape import Tape
from jitfront.ir.builder import TRUE, as_value, constant, known
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, ArrayType, ScalarType, Type
from jitfront.records import dataclass


@dataclass
class IndexMap:
    """Which element of a variable goes with each index of a kernel, in values of the backward pass."""

    variable: Value
    sizes: Sequence[Value]
    locate: Callable[[list[Value]], list[Value]]
    links: Sequence[Link]
    """Where it moves linearly, and never by a step of zero."""
    irregular: set[int] = field(default_factory=set)
    """The kernel's axes on which it depends in any other way."""
    stretched: dict[int, Value] = field(default_factory=dict)
    """The kernel's axes along which it may turn out to be broadcast, with its own size there."""


def adjoint_type(type: Type) -> Type:
    return ArrayType(type.element, type.order) if isinstance(type, ArrayType) else type


class Adjoints:
    def __init__(self, b: ArrayBuilder, tape: Tape, shadows: ShadowMemory) -> None:
        self.b, self.tape, self.shadows, self.primal = b, tape, shadows, shadows.primal
        self.held: dict[Value, Value] = {}  # none for an adjoint that is known to be zero; no array is held twice
        self._pending: dict[Value, list[Patch]] = {}  # still to be added to what is held
        self._stale: dict[Value, Value] = {}  # a view of what is held, to be cleared before the patches are added
        self.fixed: set[Value] = set()  # from outside the loop being reversed, so updated in place
        self.tables: dict[Value, tuple[ArrayType, Sequence[Value]]] = {}  # reductions in a kernel, seen as arrays

    def layout(self, variable: Value) -> tuple[ArrayType, Sequence[Value]]:
        if variable in self.tables:
            return self.tables[variable]
        return ArrayType(variable.array_type.element, variable.array_type.order), self.tape.shape(variable)

    def get(self, variable: Value) -> Value | None:
        self.flush(variable)
        return self._so_far(variable)

    def pop(self, variable: Value) -> Value | None:
        self.flush(variable)
        return self.held.pop(variable, None)

    def release(self, variable: Value) -> Value | None:
        """Take its complete adjoint. A shadow is left zero, so that the backward pass can run again."""
        if variable not in self.shadows.of:
            return self.pop(variable)
        view = self.view(self.index_map(variable))
        taken = self.b.copy_of(view)
        self.b.clear(view)
        return taken

    def flush(self, only: Value | None = None) -> None:
        """Add what is pending, as must be done before the backward pass branches or merges."""
        b = self.b
        for variable in list(self._pending | self._stale) if only is None else [only]:
            patches = merged(b, self._pending.pop(variable, ()))
            if (stale := self._stale.pop(variable, None)) is not None:
                self._replace(stale, patches)
            for starts, sizes, element in patches:
                self._add_to(b.window(self.require(variable), starts, sizes), element)

    def _replace(self, stale: Value, patches: list[Patch]) -> None:
        """Clear a view, or put there at once the patch that covers it, as after `a[1:] = f(a[1:])`."""
        if (op := stale.made_by(ops.View)) and list(ViewLayout.of(op).links) == straight(len(op.starts)):
            for patch in patches:
                if (list(patch.starts), list(patch.sizes)) == (op.starts, op.sizes):
                    patches.remove(patch)
                    return self.b.fill(stale, patch.element)
        return self.b.clear(stale)

    def _so_far(self, variable: Value) -> Value | None:
        if variable in self.shadows.of:
            return self.b.sized(self.tape.value(self.shadows.of[variable]), self.tape.shape(variable))
        return self.held.get(variable)

    def zeros(self, variable: Value) -> Value:
        if isinstance(variable.type, ScalarType) and variable not in self.tables:
            return constant(0, variable.type)
        return self.b.alloc(*self.layout(variable), zeroed=True)

    def require(self, variable: Value) -> Value:
        return self.get(variable) or self.held.setdefault(variable, self.zeros(variable))

    def hold(self, variable: Value, adjoint: Value) -> None:
        """Keep an adjoint that came by a jump, and restore the sizes that the jump forgot."""
        is_array = isinstance(variable.type, ArrayType)
        self.held[variable] = self.b.sized(adjoint, self.tape.shape(variable)) if is_array else adjoint

    def _in_place(self, variable: Value) -> bool:
        return variable in self.fixed or variable in self.shadows.of

    # Views

    def index_map(self, array: Value) -> IndexMap:
        """How the elements of a variable, or of a view of it, lie in the variable."""
        b, variable, sizes, value = self.b, self.primal.variable(array), self.tape.shape(array), self.tape.value
        if array is variable or not (view := array.made_by(ops.View)):
            return IndexMap(variable, sizes, list, straight(len(sizes)))
        links = [(axis, base_axis, value(step)) for (axis, base_axis), step in zip(view.links, view.steps)]
        may_repeat = {axis for axis, _, step in links if view.readonly and not known(step)}

        def locate(at: list[Value]) -> list[Value]:
            return b.base_indices(ViewLayout(variable, sizes, [value(start) for start in view.starts], links), at)

        return IndexMap(variable, sizes, locate, links, may_repeat)

    def view(self, mapping: IndexMap) -> Value:
        """The part of an adjoint that belongs to a view that can be written."""
        starts = mapping.locate([as_value(0)] * len(mapping.sizes))
        return self.b.view(ViewLayout(self.require(mapping.variable), mapping.sizes, starts, mapping.links))

    def take(self, array: Value, copy: bool = True) -> tuple[Value, Value | None] | None:
        """The adjoint of an array that is overwritten, and the view, if any, in which it is still to be cleared."""
        variable, b = self.primal.variable(array), self.b
        if self.get(variable) is None:
            return None
        mapping = self.index_map(array)
        if self._is_whole(mapping) and not self._in_place(variable):
            return self.held.pop(variable), None
        view = self.view(mapping)
        return b.copy_of(view) if copy else view, view

    def clear_later(self, variable: Value, view: Value) -> None:
        if variable in self.shadows.of:
            self.b.clear(view)
        else:
            self._stale[variable] = view

    # Adding

    def add(self, value: Value, cotangent: Value, owned: bool = False) -> None:
        """Add to the adjoint of a variable, or of a view of one. An `owned` array may be kept and changed."""
        b, variable = self.b, self.primal.variable(value)
        if isinstance(value.type, ScalarType):
            self.held[variable] = b.add(self.held[variable], cotangent) if variable in self.held else cotangent
            return
        mapping, fits = self.index_map(value), cotangent.type == adjoint_type(variable.type)
        if owned and fits and self._is_whole(mapping) and self.get(variable) is None:
            self.hold(variable, cotangent)
        else:
            self.scatter_add(mapping, lambda at: b.load(cotangent, at))

    def add_at(self, array: Value, indices: Sequence[Value], cotangent: Value) -> None:
        self.b.store(array, self.b.add(self.b.load(array, indices), cotangent), indices)

    def scatter_add(self, mapping: IndexMap, term: Body) -> None:
        """Add `term(index)` to the element that goes with each index.

        An axis that does not move the element is summed. One that moves it linearly is an axis of a kernel, unless
        another does so along the same axis of the variable. Those, and the irregular ones, become loops.
        """
        b, variable, sizes = self.b, mapping.variable, mapping.sizes
        looped = self._looped_axes(mapping)
        links = [link for link in mapping.links if link[0] not in looped]
        kept = sorted({axis for axis, _, _ in links})
        stretched = {axis: size for axis, size in mapping.stretched.items() if axis in kept}
        single = {axis: as_value(0) for axis, size in enumerate(sizes) if known(size) == 1}
        still = [axis for axis in range(len(sizes)) if axis in stretched or axis not in (*looped, *kept)]
        summed = [axis for axis in still if axis not in single]
        extents = [
            b.select(b.equal(stretched[axis], 1), sizes[axis], 1) if axis in stretched else sizes[axis]
            for axis in summed
        ]

        def total(at: dict[int, Value]) -> Value:
            def addend(offsets: list[Value]) -> Value:
                moved = single | at | {axis: b.add(at.get(axis, 0), offset) for axis, offset in zip(summed, offsets)}
                return term([moved[axis] for axis in range(len(sizes))])

            return b.reduce("add", extents, addend) if summed else addend([])

        def in_place_of(at: list[Value]) -> Value:
            return total({axis: at[base_axis] for axis, base_axis, _ in links})

        occupied = b.has_elements(sizes) if looped or summed else TRUE
        if not looped and (block := self._block(mapping)) is not None:
            if block == list(self.layout(variable)[1]):
                return self._add_whole(variable, in_place_of)
            if occupied == TRUE and variable not in self.shadows.of:
                addends = b.map(block, in_place_of, self.layout(variable)[0].order)
                patch = Patch(mapping.locate([as_value(0)] * len(sizes)), block, lambda at: b.load(addends, at))
                return self._pending.setdefault(variable, []).append(patch)
        whole = self.require(variable)
        counts = [b.cast(occupied, I64), *(sizes[axis] for axis in looped)]  # the first loop skips an empty kernel
        with ExitStack() as loops:
            _, *indices = [as_value(0) if known(n) == 1 else loops.enter_context(b.each_below(n)) for n in counts]
            outer = dict(zip(looped, indices))
            starts = mapping.locate([outer.get(axis, as_value(0)) for axis in range(len(sizes))])
            if not kept:
                return self.add_at(whole, starts, total(outer))
            moves = [(kept.index(axis), base_axis, step) for axis, base_axis, step in links]
            view = b.view(ViewLayout(whole, [stretched.get(axis, sizes[axis]) for axis in kept], starts, moves))
            self._add_to(view, lambda at: total(outer | dict(zip(kept, at))))

    def _looped_axes(self, mapping: IndexMap) -> list[int]:
        """Those along which a kernel might add to one element twice. Of rival axes, the longest stays in it."""
        if self.shadows.activity.holder(mapping.variable) in self.shadows.repeating:
            return list(range(len(mapping.sizes)))
        looped = set(mapping.irregular)
        for base_axis in {base_axis for _, base_axis, _ in mapping.links}:
            rivals = [axis for axis, other, _ in mapping.links if other == base_axis and axis not in looped]
            looped.update(sorted(rivals, key=lambda axis: min(mapping.sizes[axis].high, UNKNOWN_SIZE))[:-1])
        return sorted(looped)

    def _block(self, mapping: IndexMap) -> list[Value] | None:
        """The sizes of the block that it reaches, if it steps forwards along each axis by at most one of its own."""
        links = mapping.links
        apart = len({axis for axis, _, _ in links}) == len({base_axis for _, base_axis, _ in links}) == len(links)
        if mapping.irregular or not apart or any(known(step) != 1 for _, _, step in links):
            return None
        sizes = {base_axis: mapping.stretched.get(axis, mapping.sizes[axis]) for axis, base_axis, _ in links}
        return [sizes.get(axis, as_value(1)) for axis in range(self.layout(mapping.variable)[0].rank)]

    def _is_whole(self, mapping: IndexMap) -> bool:
        """Whether it is the variable itself, or a view that is just like it."""
        shape = self.layout(mapping.variable)[1]
        return list(mapping.links) == straight(len(shape)) and list(mapping.sizes) == list(shape)

    def _add_to(self, array: Value, element: Body) -> None:
        self.b.fill(array, lambda at: self.b.add(self.b.load(array, at), element(at)))

    def _add_whole(self, variable: Value, element: Body) -> None:
        """A new map rather than a write where possible, since maps fuse."""
        b, (type, shape) = self.b, self.layout(variable)
        old = self.get(variable) if variable in self._stale else self._so_far(variable)
        total: Body = element if old is None else lambda at: b.add(b.load(old, at), element(at))
        if old is not None and self._in_place(variable):
            b.fill(old, total)
        else:
            self.held[variable] = b.map(shape, total, type.order)
