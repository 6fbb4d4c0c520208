"""The gradient of each scalar and name at a point of the backward pass, and how more is added to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from jitfront.ir.arrays import ArrayBuilder, Body, Link, View
from jitfront.ir.autodiff.control import repeat
from jitfront.ir.autodiff.patches import Patch, merged
from jitfront.ir.autodiff.shadow_memory import ShadowMemory
from jitfront.ir.autodiff.tape import Tape
from jitfront.ir.builder import TRUE, as_value, constant, known
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, ArrayType, ScalarType, Type

_TYPICAL_SIZE = 1000


@dataclass
class Access:
    """Which element of a name goes with each index of a kernel. All values but `name` are the backward pass's."""

    name: Value
    sizes: Sequence[Value]
    locate: Callable[[list[Value]], list[Value]]
    links: Sequence[Link]
    """Where it moves linearly, and never by a step of zero."""
    irregular: set[int] = field(default_factory=set)
    """The kernel's axes on which it depends in any other way."""
    stretched: dict[int, Value] = field(default_factory=dict)
    """Those along which it may turn out to be broadcast, with its own size there."""


def gradient_type(type: Type) -> Type:
    return ArrayType(type.element, type.order) if isinstance(type, ArrayType) else type


def _straight(rank: int) -> list[Link]:
    return [(axis, axis, as_value(1)) for axis in range(rank)]


class Adjoints:
    def __init__(self, b: ArrayBuilder, tape: Tape, twins: ShadowMemory) -> None:
        self.b, self.tape, self.twins, self.names = b, tape, twins, twins.names
        self.held: dict[Value, Value] = {}  # none for a gradient that is known to be zero; no array is held twice
        self._pending: dict[Value, list[Patch]] = {}  # still to be added to what is held
        self._stale: dict[Value, Value] = {}  # a view of it that is to be cleared before that
        self.fixed: set[Value] = set()  # from outside the loop being reversed, so updated in place
        self.tables: dict[Value, tuple[ArrayType, Sequence[Value]]] = {}  # reductions in a kernel, seen as arrays

    def layout(self, name: Value) -> tuple[ArrayType, Sequence[Value]]:
        return self.tables.get(name) or (
            ArrayType(name.array_type.element, name.array_type.order),
            self.tape.shape(name),
        )

    def get(self, name: Value) -> Value | None:
        self.settle(name)
        return self._so_far(name)

    def pop(self, name: Value) -> Value | None:
        self.settle(name)
        return self.held.pop(name, None)

    def settle(self, only: Value | None = None) -> None:
        """Add what is pending, as must be done before the backward pass branches or merges."""
        b = self.b
        for name in list(self._pending | self._stale) if only is None else [only]:
            patches = merged(b, self._pending.pop(name, ()))
            if (stale := self._stale.pop(name, None)) is not None:
                self._replace(stale, patches)
            for starts, sizes, element in patches:
                self._add_to(b.view(View(self.require(name), sizes, starts, _straight(len(sizes)))), element)

    def _replace(self, stale: Value, patches: list[Patch]) -> None:
        """Clear a view, or put there at once the patch that covers it, as after `a[1:] = f(a[1:])`."""
        view = View.of(op) if (op := stale.made_by("view")) else None
        for patch in patches if view and list(view.links) == _straight(len(view.starts)) else ():
            if view and (list(patch.starts), list(patch.sizes)) == (list(view.starts), list(view.sizes)):
                patches.remove(patch)
                return self.b.fill(stale, patch.element)
        return self.clear(stale)

    def _so_far(self, name: Value) -> Value | None:
        if name in self.twins.of:
            return self.b.sized(self.tape.value(self.twins.of[name]), self.tape.shape(name))
        return self.held.get(name)

    def zeros(self, name: Value) -> Value:
        if isinstance(name.type, ScalarType) and name not in self.tables:
            return constant(0, name.type)
        return self.b.alloc(*self.layout(name), zeroed=True)

    def require(self, name: Value) -> Value:
        return self.get(name) or self.held.setdefault(name, self.zeros(name))

    def hold(self, name: Value, gradient: Value) -> None:
        """Take over a gradient that came by a jump, which forgets sizes."""
        is_array = isinstance(name.type, ArrayType)
        self.held[name] = self.b.sized(gradient, self.tape.shape(name)) if is_array else gradient

    def _in_place(self, name: Value) -> bool:
        return name in self.fixed or name in self.twins.of

    # Views

    def access(self, array: Value) -> Access:
        """How the elements of a name, or of a view of it, lie in the name."""
        b, name, sizes, value = self.b, self.names.of(array), self.tape.shape(array), self.tape.value
        if array is name or not (op := array.made_by("view")):
            return Access(name, sizes, list, _straight(len(sizes)))
        view = View.of(op)
        links = [(axis, base_axis, value(step)) for axis, base_axis, step in view.links]

        def locate(at: list[Value]) -> list[Value]:
            indices = [value(start) for start in view.starts]
            for axis, base_axis, step in links:
                indices[base_axis] = b.add(indices[base_axis], b.multiply(at[axis], step))
            return indices

        return Access(
            name, sizes, locate, links, {axis for axis, _, step in links if view.readonly and not known(step)}
        )

    def view(self, access: Access) -> Value:
        """The part of a gradient that belongs to a view that can be written."""
        starts = access.locate([as_value(0)] * len(access.sizes))
        return self.b.view(View(self.require(access.name), access.sizes, starts, access.links))

    def take(self, array: Value, copy: bool = True) -> tuple[Value, Value | None] | None:
        """The gradient of an array that is overwritten, and the view, if any, in which it is still to be cleared."""
        name, b = self.names.of(array), self.b
        if self.get(name) is None:
            return None
        access = self.access(array)
        if self._is_whole(access) and not self._in_place(name):
            return self.held.pop(name), None
        view = self.view(access)
        return b.map(access.sizes, lambda at: b.load(view, at), view.array_type.order) if copy else view, view

    def clear(self, array: Value) -> None:
        self.b.fill(array, lambda _: constant(0, array.array_type.element))

    def clear_later(self, name: Value, view: Value) -> None:
        if name in self.twins.of:
            self.clear(view)
        else:
            self._stale[name] = view

    # Adding

    def add(self, value: Value, gradient: Value, owned: bool = False) -> None:
        """Add to the gradient of a scalar, a name or a view. An `owned` array may be kept and changed."""
        b, name = self.b, self.names.of(value)
        if isinstance(value.type, ScalarType):
            self.held[name] = b.add(self.held[name], gradient) if name in self.held else gradient
            return
        access = self.access(value)
        if owned and gradient.type == gradient_type(name.type) and self._is_whole(access) and self.get(name) is None:
            self.hold(name, gradient)
        else:
            self.spread(access, lambda at: b.load(gradient, at))

    def add_at(self, array: Value, indices: Sequence[Value], gradient: Value) -> None:
        self.b.store(array, self.b.add(self.b.load(array, indices), gradient), indices)

    def spread(self, access: Access, term: Body) -> None:
        """Add `term(index)` to the element that goes with each index.

        An axis that does not move the element is summed. One that moves it linearly is an axis of a kernel, unless
        another does so along the same axis of the name. Those, and the irregular ones, become loops.
        """
        b, name, sizes = self.b, access.name, access.sizes
        looped = self._looped_axes(access)
        links = [link for link in access.links if link[0] not in looped]
        kept = sorted({axis for axis, _, _ in links})
        stretched = {axis: size for axis, size in access.stretched.items() if axis in kept}
        single = {axis: as_value(0) for axis, size in enumerate(sizes) if known(size) == 1}
        still = [axis for axis in range(len(sizes)) if axis in stretched or axis not in (*looped, *kept)]
        summed = [axis for axis in still if axis not in single]
        extents = [
            b.select(b.apply("equal", stretched[axis], 1), sizes[axis], 1) if axis in stretched else sizes[axis]
            for axis in summed
        ]

        def total(at: dict[int, Value]) -> Value:
            def addend(offsets: list[Value]) -> Value:
                moved = single | at | {axis: b.add(at.get(axis, 0), offset) for axis, offset in zip(summed, offsets)}
                return term([moved[axis] for axis in range(len(sizes))])

            return b.reduce("add", extents, addend) if summed else addend([])

        def in_place_of(at: list[Value]) -> Value:
            return total({axis: at[base_axis] for axis, base_axis, _ in links})

        # The indices of an empty kernel need not be in bounds.
        occupied = b.all(*(b.apply("greater", size, 0) for size in sizes)) if looped or summed else TRUE
        if not looped and (block := self._block(access)) is not None:
            if block == list(self.layout(name)[1]):
                return self._add_whole(name, in_place_of)
            if occupied == TRUE and name not in self.twins.of:
                addends = b.map(block, in_place_of, self.layout(name)[0].order)
                patch = Patch(access.locate([as_value(0)] * len(sizes)), block, lambda at: b.load(addends, at))
                return self._pending.setdefault(name, []).append(patch)
        whole = self.require(name)

        def add_slice(indices: list[Value]) -> None:
            outer = dict(zip(looped, indices[1:]))
            starts = access.locate([outer.get(axis, as_value(0)) for axis in range(len(sizes))])
            if not kept:
                return self.add_at(whole, starts, total(outer))
            moves = [(kept.index(axis), base_axis, step) for axis, base_axis, step in links]
            view = b.view(View(whole, [stretched.get(axis, sizes[axis]) for axis in kept], starts, moves))
            return self._add_to(view, lambda at: total(outer | dict(zip(kept, at))))

        return self._loops([b.cast(occupied, I64), *(sizes[axis] for axis in looped)], add_slice)

    def _looped_axes(self, access: Access) -> list[int]:
        if self.twins.activity.holder(access.name) in self.twins.repeating:
            return list(range(len(access.sizes)))
        looped = set(access.irregular)
        for base_axis in {base_axis for _, base_axis, _ in access.links}:
            rivals = [axis for axis, other, _ in access.links if other == base_axis and axis not in looped]
            looped.update(sorted(rivals, key=lambda axis: min(access.sizes[axis].high, _TYPICAL_SIZE))[:-1])
        return sorted(looped)

    def _block(self, access: Access) -> list[Value] | None:
        """The sizes of the block that it reaches, if it steps forwards along each axis by at most one of its own."""
        links = access.links
        apart = len({axis for axis, _, _ in links}) == len({base_axis for _, base_axis, _ in links}) == len(links)
        if access.irregular or not apart or any(known(step) != 1 for _, _, step in links):
            return None
        sizes = {base_axis: access.stretched.get(axis, access.sizes[axis]) for axis, base_axis, _ in links}
        return [sizes.get(axis, as_value(1)) for axis in range(self.layout(access.name)[0].rank)]

    def _is_whole(self, access: Access) -> bool:
        """Whether it is the name itself, or a view that is just like it."""
        shape = self.layout(access.name)[1]
        return list(access.links) == _straight(len(shape)) and list(access.sizes) == list(shape)

    def _add_to(self, array: Value, element: Body) -> None:
        self.b.fill(array, lambda at: self.b.add(self.b.load(array, at), element(at)))

    def _add_whole(self, name: Value, element: Body) -> None:
        """A new map rather than a write where possible, since maps fuse."""
        b, (type, shape) = self.b, self.layout(name)
        old = self.get(name) if name in self._stale else self._so_far(name)
        total: Body = element if old is None else lambda at: b.add(b.load(old, at), element(at))
        if old is not None and self._in_place(name):
            b.fill(old, total)
        else:
            self.held[name] = b.map(shape, total, type.order)

    def _loops(self, counts: Sequence[Value], turn: Callable[[list[Value]], None]) -> None:
        b = self.b
        if not counts:
            return turn([])
        if known(counts[0]) == 1:
            return self._loops(counts[1:], lambda inner: turn([as_value(0), *inner]))
        repeat(b, counts[0], [], lambda index: self._loops(counts[1:], lambda inner: turn([index, *inner])))
        return None
