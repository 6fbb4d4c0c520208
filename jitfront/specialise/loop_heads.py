"""The first guess at the template at a loop's head. Each try that it saves is one less specialisation of the body.

A loop is met again in each try of the loops around it, and after each restart. It then starts from what it found the
last time, so a nest of loops takes tries in proportion to its depth. Starting afresh would double them at each level.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from contextlib import suppress

from jitfront.frontend.structure import Assignment
from jitfront.ir.graph import Constant, Value
from jitfront.specialise.context import Context
from jitfront.specialise.lattice import join, one_of
from jitfront.specialise.state import HeapNode
from jitfront.specialise.templates import ANY_ORIGIN, Phi, kind, widened
from jitfront.specialise.values import (
    Abstract,
    Array,
    Choice,
    Const,
    External,
    Object,
    Scalar,
    Site,
    Virtual,
    as_scalar,
    children,
    make_tuple,
    options_of,
)

Assigned = Mapping[str, Assignment]


class LoopHead:
    """`initial` is the tree of the state before the loop: the containers that callers hold, then the registers."""

    def __init__(self, ctx: Context, site: Site, initial: Virtual, names: Sequence[str], assigned: Assigned) -> None:
        self.ctx, self.site, self.assigned = ctx, site, assigned
        self.names: list[Hashable] = [*range(len(initial.items) - len(names)), *names]
        self.initial = self._roots(initial)

    def _roots(self, tree: Abstract) -> dict[Hashable, Abstract]:
        return dict(zip(self.names, children(tree)))

    def guess(self) -> Virtual:
        roots = self._with_assigned_widened()
        earlier = self.ctx.decisions.loop_heads.get(self.site, {})
        renaming: dict[Value, Value] = {}
        for name in earlier.keys() & roots.keys():
            _pair_values(earlier[name][0], self.initial[name], renaming)
        for name, root in roots.items():
            if name in earlier:
                roots[name] = _widened_as_before(self.ctx, root, *earlier[name], renaming)
        return make_tuple(roots.values())

    def remember(self, template: Abstract) -> None:
        """The guess was too narrow."""
        self.ctx.decisions.loop_heads[self.site] = dict(zip(self.names, zip(self.initial.values(), children(template))))

    def keeps_arrays(self, head: Abstract, trees: Sequence[Virtual]) -> bool:
        """Whether the guess was too wide, as arrays have come round as they were. The next guess leaves those alone."""
        decisions, rounds = self.ctx.decisions, [self._roots(tree) for tree in trees]
        guessed = ((name, x) for name, x in self._roots(head).items() if isinstance(x, Array))
        kept = {
            (self.site, str(name))
            for name, x in guessed
            if x != self.initial[name] and all(y[name] == x for y in rounds)
        }
        if kept <= decisions.kept_arrays:
            return False
        decisions.kept_arrays |= kept
        decisions.loop_heads.pop(self.site, None)
        return True

    def _with_assigned_widened(self) -> dict[Hashable, Abstract]:
        """The numbers and arrays that the loop assigns nearly always change."""
        roots, cells, kept = dict(self.initial), set(), self.ctx.decisions.kept_arrays
        for name, how in self.assigned.items():
            if (root := roots.get(name)) is None:
                continue
            if how is Assignment.CELL and isinstance(root, Virtual):
                cells.add(root.maker)
            elif as_scalar(root):
                roots[name] = widened(root)
            elif how is Assignment.NEW and isinstance(root, Array) and (self.site, name) not in kept:
                roots[name] = Array(Phi(root.type), root.shape)
        return {name: _with_cells_widened(root, cells) for name, root in roots.items()} if cells else roots


def _with_cells_widened(tree: Abstract, cells: Container[object]) -> Abstract:
    if not isinstance(tree, Virtual):
        return tree
    if isinstance(tree.maker, HeapNode) and tree.maker in cells and tree.items:
        (content,) = tree.items
        return widened(tree) if isinstance(content, Virtual) and all(map(as_scalar, content.items)) else tree
    items = tuple(_with_cells_widened(item, cells) for item in tree.items)
    return Virtual(tree.maker, items, tree.origin, possible_origin=tree.possible_origin)


def _widened_as_before(
    ctx: Context, now: Abstract, before: Abstract, template: Abstract, renaming: Mapping[Value, Value]
) -> Abstract:
    """Widen `now` in the places where the loop once widened `before` to the `template`."""
    if before == template:
        return now
    if isinstance(now, Virtual) and isinstance(template, Virtual):
        if not kind(now) == kind(before) == kind(template):
            return now
        triples = zip(now.items, children(before), template.items)
        items = tuple(_widened_as_before(ctx, *triple, renaming) for triple in triples)
        if template.origin or template.allocation:
            return now.with_items(items)
        return one_of(ctx, items, now, template if template.possible_origin == ANY_ORIGIN else now)
    if set(map(kind, options_of(before))) <= set(map(kind, options_of(now))):
        with suppress(KeyError):
            return join(ctx, now, _renamed(template, renaming))
    return now


def _pair_values(before: Abstract, now: Abstract, renaming: dict[Value, Value]) -> None:
    """Note which IR value now stands where each stood before."""
    if isinstance(before, Array) and isinstance(now, Array) and before.type == now.type:
        renaming.update(zip((before.value, *before.shape), (now.value, *now.shape)))
    elif isinstance(before, Scalar) and isinstance(now, Scalar) and before.type is now.type:
        renaming[before.value] = now.value
    elif isinstance(before, Virtual) and isinstance(now, Virtual):
        for pair in zip(before.items, now.items):
            _pair_values(*pair, renaming)


def _renamed(template: Abstract, renaming: Mapping[Value, Value]) -> Abstract:
    """Raises KeyError if it holds something that has no counterpart now."""

    def new(value: Value) -> Value:
        return value if isinstance(value, (Constant, Phi)) else renaming[value]

    match template:
        case Const() | Object(value=Phi()) | External(value=Phi()):
            return template
        case Scalar():
            return Scalar(new(template.value), template.python)
        case Array():
            return Array(new(template.value), tuple(map(new, template.shape)))
        case Choice():
            return Choice(new(template.tag), tuple(_renamed(option, renaming) for option in template.options))
        case Virtual(origin=None) if not isinstance(template.maker, HeapNode):
            items = tuple(_renamed(item, renaming) for item in template.items)
            return Virtual(template.maker, items, possible_origin=template.possible_origin and ANY_ORIGIN)
    raise KeyError(template)
