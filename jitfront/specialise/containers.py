"""Lists and cells, whether they are virtual, native lists, or Python objects.

A container starts out virtual. When it cannot stay so, that is noted for the site that creates it, and specialising
restarts.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from types import CellType
from typing import Any, NoReturn

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.helpers import UNWRAPPERS
from jitfront.ir import ops
from jitfront.ir.builder import as_value, known, reference
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, MAX_SIZE, ListType
from jitfront.specialise import external_writes, externals, hazards, in_place, literals
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import cases, either, only_if
from jitfront.specialise.examples import is_instance
from jitfront.specialise.externals import ABSENT
from jitfront.specialise.growing_lists import close_type
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.hazards import require_not_being_sorted
from jitfront.specialise.lattice import (
    MAX_OPTIONS,
    devirtualise,
    join,
    keeps_origins,
    list_type,
    restart_for,
    stored_template,
)
from jitfront.specialise.makers import frozen
from jitfront.specialise.materialise import box, give_identity, pycall
from jitfront.specialise.native_records import list_site_of_field, storable
from jitfront.specialise.phis import phi_operands
from jitfront.specialise.raising import fail_unbound
from jitfront.specialise.side_exits import side_exit
from jitfront.specialise.sources import FreeVariable, Item, Source, TypeOf, sample
from jitfront.specialise.stores import ANY_INDEX, LENGTH
from jitfront.specialise.templates import instantiate, kind, phi_types, widened
from jitfront.specialise.values import (
    MISSING,
    UNBOUND,
    Abstract,
    Choice,
    Const,
    External,
    NativeList,
    Scalar,
    Site,
    Text,
    Virtual,
    VirtualContainer,
    as_scalar,
    class_of,
    concrete,
    is_data,
    made_by,
    make_list,
    make_tuple,
    parts,
    python_number,
    thawed,
    tuple_items,
)

MAX_ITEMS = 256
"""The most items that a container may have at compile time."""
_ENOUGH_COPIES = 2
_ALWAYS_FITS = 1 << 20  # items


def creation_site(ctx: Context) -> Site:
    ctx.note_use(site := ctx.decisions.list_site(ctx.site))
    return site


def real_container(ctx: Context, content: Virtual, empty: Any, held: Sequence[tuple[Hashable, Abstract]]) -> External:
    ctx.escape(content.items)
    give_identity(ctx, content)
    made = External(box(ctx, content), ctx.decisions.stand_ins.setdefault(creation_site(ctx), empty), None)
    for subject, value in held:
        external_writes.note_written(ctx, made, subject, value)
    return made


def try_constant(ctx: Context, value: Abstract) -> None:
    """Restart if unrolling a loop or pinning an int would make the value constant."""
    with suppress(Unsupported):
        ctx.constant(value, "a value")


# Lists and tuples


def new_list(ctx: Context, items: Sequence[Abstract]) -> Abstract:
    decisions, content = ctx.decisions, make_list(items)
    is_undecided = ctx.site not in decisions.list_items and ctx.site not in decisions.escaped
    if is_undecided and (shared := list_site_of_field(ctx)) and shared != ctx.site:
        decisions.merged_lists.setdefault(ctx.site, shared)
    _follow_other_copies(ctx)
    site = creation_site(ctx)
    if site in decisions.escaped:
        return real_container(ctx, content, [], [(ANY_INDEX, item) for item in items])
    if site not in decisions.list_items:
        return ctx.allocate(list, content, site)
    open_type = None if decisions.list_items[site] else decisions.open_lists.get(site)
    made = NativeList(ctx.b.emit(ops.ListNew(len(items) or None), open_type or list_type(ctx, site)).result, site)
    table = literals.table_of_numbers(ctx, items)
    for item in items[:1] if table else items:
        append(ctx, made, item)
    if table:
        with ctx.b.each_below(as_value(len(items) - 1)) as place:
            number = Scalar(ctx.b.load(table.value, [ctx.b.add(place, 1)]), True)
            ctx.b.emit(ops.ListAppend(made.value, row_for(ctx, made, number)))
    return made


def _follow_other_copies(ctx: Context) -> None:
    """Each inlined copy of a list display has a site of its own, and would restart to learn what the others have."""
    decisions, own, place = ctx.decisions, ctx.site, list[Hashable]()
    for at in ctx.position.chain():
        place.append((id(at.code), at.block, at.step))
        if not at.activation.library:
            break
    if own in (copies := decisions.list_copies.setdefault(tuple(place), {})):
        return
    others, copies[own] = [decisions.list_site(x) for x in itertools.islice(copies, _ENOUGH_COPIES)], None
    if len(others) < _ENOUGH_COPIES or own in decisions.merged_lists or ctx.policy.budget is None or ctx.transforms:
        return
    if len(set(others)) == 1:
        decisions.merged_lists[own] = others[0]
    elif decisions.escaped.issuperset(others):
        decisions.escaped.add(own)
    elif all(x in decisions.list_items for x in others):
        decisions.list_items[own], decisions.open_lists[own] = None, ListType(())
        decisions.list_loops[own] = {ctx.short_loop}


def known_items(ctx: Context, value: Abstract) -> tuple[Abstract, ...] | None:
    """The items of a tuple or list whose length is constant."""
    require_not_being_sorted(ctx, value)
    if isinstance(value, VirtualContainer):
        return ctx.content(value).items if value.cls is list else None
    if isinstance(value, External) and class_of(value) in (list, tuple):
        if (count := known(length(ctx, value))) is not None and count <= MAX_ITEMS:
            return tuple(item(ctx, value, as_value(k)) for k in range(count))
    return tuple_items(value)


def length(ctx: Context, sequence: Abstract) -> Value:
    require_not_being_sorted(ctx, sequence)
    if made_by(sequence, frozen):
        count = length(ctx, rows := thawed(sequence))
        if ctx.short_loop in ctx.decisions.list_loops.get(getattr(rows, "site", ()), set()) - {None}:
            ctx.origins[count] = ctx.short_loop
        return count
    if isinstance(sequence, NativeList):
        return ctx.b.bounded(ctx.b.emit(ops.ListLength(sequence.value), I64).result, 0, MAX_SIZE)
    if isinstance(sequence, External):
        count = externals.read_length(ctx, sequence)
        if known(count) is None and _needs_entry(ctx, sequence):
            try_constant(ctx, python_number(count))
        return count
    items = known_items(ctx, sequence)
    assert items is not None
    return as_value(len(items))


def item(ctx: Context, sequence: Abstract, index: Value) -> Abstract:
    """The item at an index that is in range and not negative."""
    place, sequence = known(index), thawed(sequence)
    if isinstance(sequence, NativeList):
        if (template := ctx.decisions.list_items[sequence.site]) is None:
            close_type(ctx, sequence.site)
            side_exit(ctx, Reason.OUT_OF_RANGE)  # not reached: nothing is ever added
        row = ctx.b.emit(ops.ListGet(sequence.value, index), *phi_types(template)).results
        return instantiate(ctx.b, template, row)
    if isinstance(sequence, External):
        examples = sequence.example
        if place is None and _needs_entry(ctx, sequence):
            try_constant(ctx, python_number(index))
        if place is None and ctx.policy.standalone and _holds_arrays(examples):  # nor can it read an array later
            try_constant(ctx, python_number(index))
            if type(examples[0]) is np.ndarray and (arrays := known_items(ctx, sequence)):
                return _pick(ctx, sequence, arrays, index)
        if place is not None and place < len(examples):
            return externals.read(ctx, "index", sequence, place)
        # A list of other things gets a variant of its own. A None says nothing, as it may be waiting to be replaced.
        if sequence.source is not None and len(examples) and examples[0] is not None:
            _guard_first_item(ctx, sequence, sequence.source)
        found = in_place.fetch(ctx, "index", sequence, index)
        return externals.read_any(ctx, found, sequence, ANY_INDEX, sample(examples))
    items = known_items(ctx, sequence)
    assert items is not None
    if (place or 0) >= len(items):
        side_exit(ctx, Reason.OUT_OF_RANGE)  # not reached: the index is for a longer option of a choice
    return items[place] if place is not None else _pick(ctx, sequence, items, index)


def _needs_entry(ctx: Context, sequence: External) -> bool:
    """Only the entry can unwrap an item. Doing that for the first may bring an interceptor, which knows better."""
    if ctx.interceptor:
        return ctx.interceptor.needs_items(ctx, sequence)
    if (holds := _holds_unwrapped(sequence.example)) and type(sequence.example[0]) in UNWRAPPERS and sequence.source:
        externals.read(ctx, "index", sequence, 0)
    return holds


def _holds_unwrapped(example: Any, depth: int = 2) -> bool:
    if type(example) in (list, tuple) and depth:
        return any(_holds_unwrapped(item, depth - 1) for item in example[:2])
    return type(example) in UNWRAPPERS


def _holds_arrays(example: Any, depth: int = 6) -> bool:
    if type(example) is np.ndarray or type(example) in UNWRAPPERS:
        return True
    held = vars(example) if is_instance(example) and hasattr(example, "__dict__") else example
    items = held.values() if type(held) is dict else held[:2] if isinstance(held, list | tuple) else ()
    return depth > 0 and any(_holds_arrays(item, depth - 1) for item in items)


def _guard_first_item(ctx: Context, sequence: External, source: Source) -> None:
    entry, first = ctx.entry, sequence.example[0]
    if entry.recall(memo := ("first", sequence.value)) is None:
        found = entry.remember(memo, entry.fetch("index", sequence.value, as_value(0)))
        alike = entry.any(entry.is_same(found, MISSING), entry.has_type(found, type(first)))
        entry.guard(alike, EntryGuard(Expects.FIRST_ITEM, source, type(first).__name__))
        entry.provenance.pin(type(first), TypeOf(Item(source, 0)))


def _pick(ctx: Context, sequence: Abstract, items: Sequence[Abstract], index: Value) -> Abstract:
    """One of the known items, at an index that is known only at run time."""
    if table := literals.table_of_numbers(ctx, items):
        return Scalar(ctx.b.load(table.value, [index]), True)
    if columns := literals.columns(items):
        return make_tuple([_pick(ctx, make_tuple(column), column, index) for column in columns])
    held = () if has_python(ctx) else ctx.reachable(items)
    if any(isinstance(x, VirtualContainer) and x.cls is not list for x in held):  # a choice may make objects of them
        try_constant(ctx, python_number(index))
    numbers = [as_scalar(x) for x in items]
    alike = len({kind(x) for x in items}) == 1
    if isinstance(sequence, VirtualContainer) and (len(items) > 8 or not alike):
        make_native(ctx, sequence)
    if not alike:
        try_constant(ctx, python_number(index))  # or else the item is a choice
    if len(items) > MAX_OPTIONS and all(isinstance(x, Const) and type(x.value) is str for x in items):
        return Text(ctx.b.fetch("index", reference(concrete(make_tuple(items))), index))
    if not alike or not numbers[0]:
        return cases(ctx, [(ctx.b.equal(index, k), lambda x=x: x) for k, x in enumerate(items)])
    value = numbers[0].value
    for place, number in enumerate(filter(None, numbers)):
        value = ctx.b.select(ctx.b.equal(index, place), number.value, value)
    return Scalar(value, numbers[0].python)


def make_native(ctx: Context, *refs: VirtualContainer) -> NoReturn:
    """The lists that they hold become native too, since each would otherwise take a restart of its own."""
    reached = dict.fromkeys(x for x in ctx.reachable(refs) if isinstance(x, VirtualContainer))
    devirtualise(ctx, [(ref, ctx.content(ref).items) for ref in reached if ref in refs or ref.cls is list])


def row_for(ctx: Context, rows: NativeList, value: Abstract) -> list[Value]:
    """The fields for `value`, once the list's template covers it."""
    value = storable(ctx, value)
    return phi_operands(ctx, template_covering(ctx, rows, value), value)


def template_covering(ctx: Context, rows: NativeList, value: Abstract) -> Abstract:
    """The template of the list's items, widened for this one, which holds no virtual container."""
    for site in (part.site for part in parts(value) if isinstance(part, NativeList)):
        close_type(ctx, site)
        if site == rows.site:
            ctx.escape([rows])
    template = ctx.decisions.list_items[rows.site]
    own = widened(value, keeps_origins(ctx))
    wider = own if template is None else join(ctx, template, own)
    if wider != template:
        ctx.decisions.list_items[rows.site] = wider = stored_template(ctx, rows.site, wider)
        if not close_type(ctx, rows.site, None if template else wider):
            restart_for(ctx, rows.site)
    return wider


def set_items(ctx: Context, sequence: VirtualContainer, items: Sequence[Abstract]) -> None:
    require_not_being_sorted(ctx, sequence)
    if len(items) > MAX_ITEMS and not _is_display(ctx, sequence, items):
        make_native(ctx, sequence)
    ctx.update(sequence, make_list(items))


def _is_display(ctx: Context, sequence: VirtualContainer, items: Sequence[Abstract]) -> bool:
    """Bytecode builds a long list display from a constant tuple, or item by item. Either way, the source bounds it."""
    before = len(ctx.content(sequence).items)
    is_straight = not ctx.position.activation.library and sequence.site[-1] == ctx.iterations
    return is_straight and (len(items) == before + 1 or (not before and all(map(is_data, items))))


def append(ctx: Context, sequence: Abstract, value: Abstract) -> None:
    require_not_being_sorted(ctx, sequence)
    hazards.before_storing(ctx, sequence, value)
    if isinstance(sequence, VirtualContainer):
        set_items(ctx, sequence, [*ctx.content(sequence).items, value])
    elif isinstance(sequence, NativeList):
        ctx.b.emit(ops.ListAppend(sequence.value, row_for(ctx, sequence, value)))
        ctx.side_effect(sequence.value)
    else:
        external_writes.store(ctx, list.append, (sequence, value), ANY_INDEX, LENGTH)


def insert(ctx: Context, rows: NativeList, index: Value, value: Abstract) -> None:
    hazards.before_storing(ctx, rows, value)
    ctx.b.emit(ops.ListInsert(rows.value, index, row_for(ctx, rows, value)))
    ctx.side_effect(rows.value)


def reserve(ctx: Context, sequence: Abstract, count: Value) -> None:
    """Make room for `count` items in all, so that a list that cannot fit is refused before it fills the memory."""
    if isinstance(sequence, NativeList) and has_python(ctx):
        ctx.b.emit(ops.ListReserve(sequence.value, count))
    elif isinstance(sequence, External) and has_python(ctx) and count.high > _ALWAYS_FITS:
        trial = Virtual(_try_room, (python_number(count),))
        only_if(ctx, ctx.b.greater(count, _ALWAYS_FITS), lambda: pycall(ctx, trial))


def _try_room(count: int) -> None:
    """Python's list cannot be asked for room, so as much is allocated beside it, and never touched."""
    bytes(8 * min(count, MAX_SIZE))


def set_item(ctx: Context, sequence: Abstract, index: Value, value: Abstract) -> None:
    hazards.before_storing(ctx, sequence, value)
    if isinstance(sequence, VirtualContainer):
        if (place := known(index)) is None:
            make_native(ctx, sequence)
        items = ctx.content(sequence).items
        set_items(ctx, sequence, [*items[:place], value, *items[place + 1 :]])
    elif isinstance(sequence, NativeList):
        ctx.b.emit(ops.ListSet(sequence.value, index, row_for(ctx, sequence, value)))
        ctx.side_effect(sequence.value)
    else:
        external_writes.store(ctx, operator.setitem, (sequence, python_number(index), value), ANY_INDEX)


def truncate(ctx: Context, sequence: Abstract, count: Value) -> None:
    if isinstance(sequence, VirtualContainer):
        if known(count) is None:
            make_native(ctx, sequence)
        set_items(ctx, sequence, ctx.content(sequence).items[: known(count)])
    elif isinstance(sequence, NativeList):
        ctx.b.emit(ops.ListTruncate(sequence.value, count))
        ctx.side_effect(sequence.value)
    else:
        tail = Virtual(slice, (python_number(count), Const(None), Const(None)))
        external_writes.write(ctx, operator.delitem, (sequence, tail), ANY_INDEX, LENGTH)


# Cells


def new_cell(ctx: Context, value: Abstract) -> Abstract:
    content = Virtual(protocol.make_cell, (value,))
    if ctx.site in ctx.decisions.escaped:
        return real_container(ctx, content, CellType(), [] if value == UNBOUND else [("cell_contents", value)])
    return ctx.allocate(CellType, content, ctx.site)


def load_cell(ctx: Context, cell: Abstract, name: str, free: bool) -> Abstract:
    if isinstance(cell, VirtualContainer):
        return present(ctx, ctx.content(cell).items[0], UNBOUND, lambda: fail_unbound(ctx, name, free))
    if not isinstance(cell, External):
        raise Unsupported(Reason.UNKNOWN("a closure"))
    value = externals.read(ctx, "attribute", cell, "cell_contents", cell.source and FreeVariable(cell.source, name))
    return present(ctx, value, ABSENT, lambda: fail_unbound(ctx, name, free))


def store_cell(ctx: Context, cell: Abstract, value: Abstract) -> None:
    if isinstance(cell, VirtualContainer):
        ctx.update(cell, Virtual(protocol.make_cell, (value,)))
    elif isinstance(cell, External) and value != UNBOUND:
        external_writes.store(ctx, setattr, (cell, Const("cell_contents"), value), "cell_contents")
    else:
        raise Unsupported(Reason.CONSTRUCT("deleting a shared variable"))


def present(ctx: Context, value: Abstract, gap: Const, missing: Callable[[], Abstract]) -> Abstract:
    """`value`, or what `missing` gives where it is the `gap`."""
    if not isinstance(value, Choice) or gap not in value.options:
        return missing() if value == gap else value
    place = value.options.index(gap)
    rest = value.options[:place] + value.options[place + 1 :]

    def others() -> Abstract:
        tag = ctx.b.subtract(value.tag, ctx.b.cast(ctx.b.greater(value.tag, place), I64))
        return Choice(tag, rest) if len(rest) > 1 else rest[0]

    return either(ctx, ctx.b.equal(value.tag, place), missing, others)
