"""Lists, dicts and cells, whether they are virtual, native lists, or Python objects.

A container starts out virtual. When it cannot stay so, that is noted for the site that creates it, and specialising
restarts.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from types import CellType
from typing import Any, NoReturn

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.helpers import UNWRAPPERS
from jitfront.ir import ops
from jitfront.ir.builder import as_value, known, reference
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, MAX_SIZE, OBJECT
from jitfront.specialise import externals, hazards, in_place, literals
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import cases, either, only_if
from jitfront.specialise.entry_guards import observe
from jitfront.specialise.externals import ABSENT, ANY_INDEX, ANY_KEY, LENGTH
from jitfront.specialise.growing_lists import close_type
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.hazards import require_not_being_sorted
from jitfront.specialise.lattice import (
    MAX_OPTIONS,
    devirtualise,
    join,
    keeps_origins,
    list_type,
    phi_operands,
    restart_for,
)
from jitfront.specialise.materialise import box, give_identity, pycall
from jitfront.specialise.native_records import storable
from jitfront.specialise.raising import fail_unbound
from jitfront.specialise.side_exits import exit_unless, has_python, side_exit
from jitfront.specialise.sources import SAMPLE, FreeVariable, Item, Keys, Source, TypeOf, sample
from jitfront.specialise.state import EVERYTHING
from jitfront.specialise.stores import EntryRead
from jitfront.specialise.templates import anonymous, instantiate, kind, phi_types, widened
from jitfront.specialise.texts import is_text
from jitfront.specialise.values import (
    MISSING,
    UNBOUND,
    Abstract,
    Choice,
    Const,
    External,
    NativeList,
    Object,
    Scalar,
    Site,
    Text,
    Virtual,
    VirtualContainer,
    as_scalar,
    class_of,
    concrete,
    frozen,
    is_data,
    lift,
    made_by,
    make_dict,
    make_list,
    make_tuple,
    parts,
    python_number,
    thawed,
    tuple_items,
)

MAX_ITEMS = 256
"""The most items that a container may have at compile time."""
_ALWAYS_FITS = 1 << 20  # items


def creation_site(ctx: Context) -> Site:
    ctx.note_use(site := ctx.decisions.list_site(ctx.site))
    return site


def real_container(ctx: Context, content: Virtual, empty: Any, held: Sequence[tuple[Hashable, Abstract]]) -> External:
    ctx.escape(content.items)
    give_identity(ctx, content)
    made = External(box(ctx, content), ctx.decisions.stand_ins.setdefault(creation_site(ctx), empty), None)
    for subject, value in held:
        externals.note_written(ctx, made, subject, value)
    return made


def _try_constant(ctx: Context, value: Abstract) -> None:
    """Restart if unrolling a loop or pinning an int would make the value constant."""
    with suppress(Unsupported):
        ctx.constant(value, "a value")


# Lists and tuples


def new_list(ctx: Context, items: Sequence[Abstract]) -> Abstract:
    site, decisions = creation_site(ctx), ctx.decisions
    content = make_list(items)
    if site in decisions.escaped:
        return real_container(ctx, content, [], [(ANY_INDEX, item) for item in items])
    if site not in decisions.list_items:
        return ctx.allocate(list, content, site)
    open_type = None if decisions.list_items[site] else decisions.open_lists.get(site)
    made = NativeList(ctx.b.emit(ops.ListNew(), open_type or list_type(ctx, site)).result, site)
    table = literals.table_of_numbers(ctx, items)
    for item in items[:1] if table else items:
        append(ctx, made, item)
    if table:
        with ctx.b.each_below(as_value(len(items) - 1)) as place:
            number = Scalar(ctx.b.load(table.value, [ctx.b.add(place, 1)]), True)
            ctx.b.emit(ops.ListAppend(made.value, _row(ctx, made, number)))
    return made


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
        if _holds_unwrapped(sequence.example):
            _try_constant(ctx, python_number(count))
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
        if place is None and _holds_unwrapped(examples):
            _try_constant(ctx, python_number(index))  # only the entry can unwrap an item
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


def _holds_unwrapped(example: Any, depth: int = 2) -> bool:
    if type(example) in (list, tuple) and depth:
        return any(_holds_unwrapped(item, depth - 1) for item in example[:2])
    return type(example) in UNWRAPPERS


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
    numbers = [as_scalar(x) for x in items]
    alike = len({kind(x) for x in items}) == 1
    if isinstance(sequence, VirtualContainer) and (len(items) > 8 or not alike):
        make_native(ctx, sequence)
    if not alike:
        _try_constant(ctx, python_number(index))  # or else the item is a choice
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


def _row(ctx: Context, rows: NativeList, value: Abstract) -> list[Value]:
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
        ctx.decisions.list_items[rows.site] = wider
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
        ctx.b.emit(ops.ListAppend(sequence.value, _row(ctx, sequence, value)))
        ctx.side_effect(sequence.value)
    else:
        externals.store(ctx, list.append, (sequence, value), ANY_INDEX, LENGTH)


def insert(ctx: Context, rows: NativeList, index: Value, value: Abstract) -> None:
    hazards.before_storing(ctx, rows, value)
    ctx.b.emit(ops.ListInsert(rows.value, index, _row(ctx, rows, value)))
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
        ctx.b.emit(ops.ListSet(sequence.value, index, _row(ctx, sequence, value)))
        ctx.side_effect(sequence.value)
    else:
        externals.store(ctx, operator.setitem, (sequence, python_number(index), value), ANY_INDEX)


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
        externals.write(ctx, operator.delitem, (sequence, tail), ANY_INDEX, LENGTH)


# Dicts


def new_dict(ctx: Context, pairs: Sequence[tuple[Abstract, Abstract]]) -> Abstract:
    empty, site = make_dict({}), ctx.site
    made = real_container(ctx, empty, {}, []) if site in ctx.decisions.escaped else ctx.allocate(dict, empty, site)
    for key, value in pairs:
        set_entry(ctx, made, key, value)
    return made


def _entries(ctx: Context, table: VirtualContainer, key: Abstract) -> dict[Any, Abstract]:
    """Its content, for an access at `key`. Unless that is constant, the dict has to be Python's."""
    items = ctx.content(table).items
    if not is_data(key) or len(items) > 2 * MAX_ITEMS:
        _try_constant(ctx, key)
        ctx.escape([table])
    return {concrete(name): value for name, value in zip(items[::2], items[1::2])}


def _subject(key: Abstract) -> Hashable:
    """The key if it is constant, or else `ANY_KEY`. Only keys that hash and compare without Python are supported."""
    plain = (
        is_data(part) or isinstance(part, Scalar | Choice) or is_text(part) or tuple_items(part) for part in parts(key)
    )
    if not all(plain) or slice in map(class_of, parts(key)):
        raise Unsupported(Reason.KEY(key))
    return concrete(key) if is_data(key) else ANY_KEY


def check_key(ctx: Context, key: Abstract) -> None:
    """A NaN is found only by its identity, which a number in a register does not have."""
    _subject(key)
    for part in key.items if isinstance(key, Virtual) else ():
        check_key(ctx, part)
    if isinstance(key, Scalar) and key.type.kind in "fc":
        exit_unless(ctx, ctx.b.invert(ctx.b.apply("isnan", key.value)), Reason.NOT_FINITE)


def boxed_key(ctx: Context, key: Abstract) -> Object:
    """One object for all lookups of a key: if possible the one it was read from, which a table finds at once."""
    if isinstance(key, Scalar) and key.python and (op := key.value.made_by(ops.Unbox)) and op.python:
        return Object(op.value)
    if not isinstance(key, Scalar) and tuple_items(key) is None:
        return Object(box(ctx, key))
    memo = ("key", anonymous(key))
    return Object(ctx.b.recall(memo) or ctx.b.remember(memo, box(ctx, key)))


def key_holder(ctx: Context, table: External) -> External:
    """A stand-in under which the templates of a dict's or set's keys are noted, apart from those of its values."""
    return External(table.value, ctx.decisions.groups.of(table.example).keys, None)


def entry(ctx: Context, table: Abstract, key: Abstract, missing: Callable[[], Abstract]) -> Abstract:
    subject = _subject(key)
    if isinstance(table, VirtualContainer):
        return _entries(ctx, table, key).get(subject) or missing()
    assert isinstance(table, External)
    if subject is not ANY_KEY and _keeps_presence(ctx, table, subject):
        return present(ctx, externals.read(ctx, "item", table, subject), ABSENT, missing)
    check_key(ctx, key)
    found = ctx.b.fetch("item", table.value, boxed_key(ctx, key).value)

    def take() -> Abstract:
        if subject is ANY_KEY:
            return externals.read_any(ctx, found, table, subject, sample(table.example))
        _keep_entries_apart(ctx, table)
        return externals.read_again(ctx, "item", table, subject, found, is_there=True)

    if subject is not ANY_KEY and _surely_has(ctx, table, subject):
        return take()
    return either(ctx, ctx.b.is_same(found, MISSING), missing, take)


def _keeps_presence(ctx: Context, table: External, key: Hashable) -> bool:
    """Whether the key can have neither come nor gone."""
    if key not in table.example and externals.is_volatile(ctx, table, LENGTH):
        return False
    return not (externals.may_have_changed(ctx, table, key) and externals.may_have_changed(ctx, table, LENGTH))


def _surely_has(ctx: Context, table: External, key: Hashable) -> bool:
    """Whether it has the key at the entry, which is then guarded, and cannot have lost it since."""
    if table.source is None or key not in table.example or ctx.state.changed & {EVERYTHING, externals.KEY_REMOVED}:
        return False
    _guard_presence(ctx, table, key)
    return True


def _guard_presence(ctx: Context, table: External, key: Hashable) -> None:
    there, guards = key in table.example, ctx.entry
    if guards.recall(memo := ("presence", table.value, lift(key))) is None:
        absent = guards.remember(memo, guards.is_same(guards.fetch("item", table.value, reference(key)), MISSING))
        source = externals.source_at(ctx, "item", table, key)
        expected = EntryGuard(Expects.PRESENCE, source, "present" if there else "absent")
        guards.guard(guards.invert(absent) if there else absent, expected)
        if not there:
            ctx.accesses.at_entry[id(table.example), key] = EntryRead(table.example, key, source, ABSENT)


def _keep_entries_apart(ctx: Context, table: External) -> None:
    """Unroll the loops that store values of several types in this dict. Rolled, they make each entry a `Choice`."""
    decisions = ctx.decisions
    rolled = decisions.too_large.keys() & decisions.list_loops.get((id(table.example),), ())
    if rolled and len(set(map(kind, filter(None, externals.written_templates(ctx, table, ANY_KEY))))) > 1:
        decisions.take_back(*rolled)


def has_entry(ctx: Context, table: Abstract, key: Abstract) -> Value:
    subject = _subject(key)
    if isinstance(table, VirtualContainer):
        return as_value(subject in _entries(ctx, table, key))
    assert isinstance(table, External)
    if subject is ANY_KEY or not _keeps_presence(ctx, table, subject):
        check_key(ctx, key)
        return ctx.b.invert(ctx.b.is_same(ctx.b.fetch("item", table.value, boxed_key(ctx, key).value), MISSING))
    if externals.may_have_changed(ctx, table, LENGTH):
        externals.watch_item(ctx, table, subject)
    else:
        externals.watch_length(ctx, table)
    _guard_presence(ctx, table, subject)
    return as_value(subject in table.example)


def set_entry(ctx: Context, table: Abstract, key: Abstract, value: Abstract) -> None:
    subject = _subject(key)
    if isinstance(table, VirtualContainer):
        ctx.update(table, make_dict(_entries(ctx, table, key) | {subject: value}))
    else:
        assert isinstance(table, External)
        externals.note_written(ctx, key_holder(ctx, table), ANY_KEY, key)
        grows: tuple[Hashable, ...] = ()
        if not _surely_has(ctx, table, subject):
            check_key(ctx, key)
            hazards.note_key_change(ctx, table, hazards.ADDED)
            grows = externals.KEY_ADDED, (externals.KEY_ADDED, id(table.example))
            if not table.example if subject is ANY_KEY else subject not in table.example:
                ctx.accesses.grown.add(id(table.example))
        stored = boxed_key(ctx, key) if subject is ANY_KEY else key
        if subject is ANY_KEY:
            ctx.decisions.list_loops.setdefault((id(table.example),), set()).add(ctx.short_loop)
        externals.store(ctx, operator.setitem, (table, stored, value), subject, *grows)


def delete_entry(ctx: Context, table: Abstract, key: Abstract) -> None:
    """The key is known to be there."""
    subject = _subject(key)
    hazards.note_key_change(ctx, table, hazards.REMOVED)
    if isinstance(table, VirtualContainer):
        entries = _entries(ctx, table, key)
        del entries[subject]
        ctx.update(table, make_dict(entries))
    else:
        externals.write(ctx, operator.delitem, (table, key), subject, externals.KEY_REMOVED)


def has_known_keys(ctx: Context, table: Abstract) -> bool:
    if not isinstance(table, External):
        return True
    return len(table.example) <= SAMPLE and externals.keeps_length(ctx, table)


def keys(ctx: Context, table: Abstract) -> tuple[Abstract, ...]:
    if isinstance(table, VirtualContainer):
        return ctx.content(table).items[::2]
    assert isinstance(table, External)
    if not has_known_keys(ctx, table):
        raise Unsupported(Reason.DICT_KEYS("are not known when compiling"))
    externals.watch_length(ctx, table)
    ctx.accesses.measured.add(id(table.example))
    assert table.source is not None
    guards = ctx.entry
    if (found := guards.recall(memo := ("keys", table.value))) is None:
        found = guards.emit(ops.Box.of_call(reference(tuple), table.value), OBJECT).result
        guards.observed[guards.remember(memo, found)] = observe(ctx, found, tuple(table.example), Keys(table.source))
    if (items := tuple_items(guards.observed[found])) is None:
        raise Unsupported(Reason.DICT_KEYS("change from call to call"))
    return items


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
        externals.store(ctx, setattr, (cell, Const("cell_contents"), value), "cell_contents")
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
