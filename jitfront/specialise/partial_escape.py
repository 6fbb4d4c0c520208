"""Partial escape analysis: a container becomes Python's own only at the fallback that is given it.

Otherwise it is a Python object from its creation on, and the loop that filled it pays for each write.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from graphlib import CycleError, TopologicalSorter
from types import CellType

from jitfront.frontend import protocol
from jitfront.specialise import external_writes, real_tables, stores
from jitfront.specialise.context import Context
from jitfront.specialise.examples import is_readable
from jitfront.specialise.materialise import box, give_identity
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Choice,
    External,
    NativeList,
    NativeRecord,
    Site,
    Virtual,
    VirtualContainer,
    build_instance,
    class_of,
    concrete,
    is_native_table,
    made_by,
    make_tuple,
    model_of,
    parts,
    substitute,
    tuple_items,
)

_Container = VirtualContainer | NativeList


def escape_here(ctx: Context, operands: Sequence[Abstract]) -> Sequence[Abstract]:
    """Replace the containers in the operands by objects, there and in the whole state, if every alias can be found."""
    reached = dict.fromkeys(ctx.reachable(operands))
    given = [part for part in reached if isinstance(part, _Container)]
    has_records = any(isinstance(part, NativeRecord) for part in ctx.decisions.held_by(reached))
    if not given or has_records or any(map(is_native_table, reached)) or not _is_outside_loops(ctx):
        return operands
    ctx.escape([each for each in given if not _can_be_built(ctx, each)])
    if not _are_in_plain_sight(ctx, given, operands):
        return operands
    try:
        order = list(TopologicalSorter({each: _held_by(ctx, each) for each in given}).static_order())
    except CycleError:
        return operands
    objects: dict[Abstract, Abstract] = {}

    def replaced(value: Abstract) -> Abstract:
        return substitute(value, lambda part: objects.get(part, part))

    def content(held: Virtual) -> Virtual:
        return held.with_items(map(replaced, held.items))

    for each in order:
        objects[each] = _build(ctx, each, each if isinstance(each, NativeList) else content(ctx.content(each)))
    registers = {name: replaced(value) for name, value in ctx.state.registers.items()}
    heap = {number: content(held) if held.items else held for number, held in ctx.state.heap.items()}
    ctx.state = ctx.state._replace(registers=registers, heap=heap)
    ctx.position = ctx.position._replace(registers=registers)
    return [replaced(operand) for operand in operands]


def _held_by(ctx: Context, container: _Container) -> list[_Container]:
    held = parts(ctx.content(container)) if isinstance(container, VirtualContainer) else ()
    return [part for part in held if isinstance(part, _Container)]


def _is_outside_loops(ctx: Context) -> bool:
    is_loop_head = ctx.position.step == len(ctx.position.basic_block.instructions)
    in_loop = is_loop_head or any(at.activation.open_loops for at in ctx.position.chain())
    return not (in_loop or ctx.outline or ctx.transforms)


def _can_be_built(ctx: Context, container: _Container) -> bool:
    """A virtual list is left out. Where this path met another, it would become a choice between two kinds of list."""
    if isinstance(container, NativeList):
        inside = parts(ctx.decisions.list_items[container.site] or NONE)
        return all(tuple_items(x) is not None for x in inside if isinstance(x, Virtual | NativeList))
    if made_by(ctx.state.heap[container.number], build_instance):
        return not model_of(container) and is_readable(object.__new__(container.cls))
    return container.cls in (dict, CellType)


def _are_in_plain_sight(ctx: Context, given: Sequence[_Container], operands: Sequence[Abstract]) -> bool:
    """Whether only this frame's registers lead to them, and not a caller, a choice, an iterator or a native list."""
    _, *callers = chain = list(ctx.position.chain())
    visible = ctx.reachable([*operands, *ctx.state.registers.values()])
    hidden = [*(at.activation.function for at in chain), *(x for at in callers for x in at.registers.values())]
    hidden += (x for x in visible if isinstance(x, Choice) or (isinstance(x, _Container) and not _is_plain(ctx, x)))
    hidden += (x for x in visible if isinstance(x, NativeList) and x not in given)  # which may be the same at run time
    sites = [each.site for each in given if isinstance(each, NativeList)]
    others = [*ctx.reachable(hidden), *parts(make_tuple(filter(None, ctx.decisions.list_items.values())))]
    is_shared = any(x in given or (isinstance(x, NativeList) and x.site in sites) for x in others)
    return not is_shared and len(set(sites)) == len(sites)


def _is_plain(ctx: Context, container: _Container) -> bool:
    makers = (protocol.build_list, protocol.build_dict, protocol.make_cell, build_instance)
    return isinstance(container, NativeList) or made_by(ctx.state.heap[container.number], *makers)


def _build(ctx: Context, container: _Container, content: Virtual | NativeList) -> External:
    """The object, with a note of what it holds for the code that reads it back."""
    held: list[tuple[Hashable, Abstract]]
    if isinstance(content, NativeList):
        empty: object = []
        held = [(stores.ANY_INDEX, template) for template in [ctx.decisions.list_items[content.site]] if template]
    elif content.maker is protocol.make_cell:
        empty, held = CellType(), [("cell_contents", content.items[0])]
    else:
        empty = object.__new__(concrete(content.items[0])) if content.maker is build_instance else {}
        items = content.items[2:] if content.maker is build_instance else content.items
        held = list(zip(map(concrete, items[::2]), items[1::2]))
    give_identity(ctx, content)
    site: Site = container.site, class_of(container)
    made = External(box(ctx, content), ctx.decisions.stand_ins.setdefault(site, empty), None)
    for subject, value in held:
        external_writes.note_written(ctx, made, subject, value)
    if made_by(content, protocol.build_dict):
        for key in content.items[::2]:
            real_tables.note_key(ctx, made, key)
    return made
