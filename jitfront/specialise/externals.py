"""Reads the state that Python can see too: globals, cells, attributes, dicts and lists.

While nothing can have changed an object, it is read at the function's entry, under guards. After that it is read
where the program reads it. `external_writes.py` says what may have changed.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Hashable, Iterable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.frontend.callers import caller_at
from jitfront.frontend.cfg import Immediate, Next
from jitfront.ir import ops
from jitfront.ir.builder import as_value, reference
from jitfront.ir.fold import peek
from jitfront.ir.graph import Value, next_serial
from jitfront.mutability import has_dynamic_length
from jitfront.signature import Entry, Nesting
from jitfront.specialise import in_place, provisional
from jitfront.specialise.aborts import NeedsProfile
from jitfront.specialise.assumptions import any_changed, expect_no_store, is_about_to_change
from jitfront.specialise.context import SIZES, Context, Watched, has_python
from jitfront.specialise.control import unless
from jitfront.specialise.entry_guards import observe, observe_length, pin
from jitfront.specialise.examples import has_finaliser, is_instance, template_of
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.iterator_states import backwards, forwards
from jitfront.specialise.keep_alive import is_variable
from jitfront.specialise.packages import is_standard
from jitfront.specialise.populations import is_linked, with_stand_ins
from jitfront.specialise.side_exits import can_exit, exit_unless, refutation, side_exit, speculate
from jitfront.specialise.sources import SAMPLE, Attribute, ClassAttribute, Global, Item, Source, argument_of, sample
from jitfront.specialise.state import EVERYTHING, Position
from jitfront.specialise.stores import (
    ANY_INDEX,
    ANY_KEY,
    KEY_ADDED,
    KEY_REMOVED,
    LENGTH,
    EntryRead,
    Group,
    Guess,
    KeyChange,
    Place,
    Templates,
)
from jitfront.specialise.templates import distinct
from jitfront.specialise.type_feedback import expect, feedback
from jitfront.specialise.values import (
    MISSING,
    NONE,
    Abstract,
    Array,
    Const,
    External,
    Object,
    Site,
    as_scalar,
    class_of,
    home_of,
    is_data,
    lift,
    made_by,
    options_of,
    parts,
    tuple_items,
)

ABSENT = Const(MISSING)


_DATA = (int, float, np.float64, np.ndarray, list, dict)
_TESTS = (operator.is_, operator.is_not, operator.truth, operator.not_, operator.eq, operator.ne)
_TAKING_NONE = {id(function) for function in (*_TESTS, protocol.build_tuple, protocol.build_dict, setattr)}


def may_have_changed(ctx: Context, holder: External, subject: Hashable) -> bool:
    if holder.source is None or is_volatile(ctx, holder, subject):
        return True
    if subject is LENGTH and isinstance(holder.example, dict):
        return any_changed(ctx, EVERYTHING, KEY_ADDED, KEY_REMOVED)
    concerns = {EVERYTHING, subject} if subject in (ANY_INDEX, LENGTH) else {EVERYTHING, subject, ANY_KEY}
    return type(holder.example) is not tuple and any_changed(ctx, *concerns)


def is_volatile(ctx: Context, holder: External, subject: Hashable) -> bool:
    return (id(holder.example), subject) in ctx.decisions.volatile


def source_at(ctx: Context, kind: ops.ReadKind, holder: External, key: Any) -> Source:
    assert holder.source is not None
    if kind == "class":
        return ClassAttribute(holder.source, key, holder.example.__name__)
    if kind in ("global", "attribute"):
        return (Global if kind == "global" else Attribute)(holder.source, key)
    return Item(holder.source, ctx.entry.provenance.source_of(key) if isinstance(key, type | enum.Enum) else key)


def read(ctx: Context, kind: ops.ReadKind, holder: External, key: Any, source: Source | None = None) -> Abstract:
    """What a `read` of this kind finds at a constant key, or `ABSENT`."""
    example, subject = peek(kind, holder.example, key, MISSING), ANY_INDEX if kind == "index" else key
    if _is_frozen(ctx, holder, subject):
        example = frozen_example(ctx, holder, (kind, key), example)
        return _at_entry(ctx, kind, holder, key, example, source, frozen=True)[1]
    _note_finalisers(ctx, [example])
    is_steady = (key in ("__closure__", "__globals__") and kind == "attribute") or not (
        _is_counter(ctx, kind, holder, key, example)
        or may_have_changed(ctx, holder, subject)
        or _is_link(ctx, kind, holder, key)
    )
    if _is_at_entry(holder, kind) and is_steady:
        return read_watched(ctx, kind, holder, key, example, source)[1]
    found = in_place.fetch(ctx, kind, holder, _key_operand(kind, key))
    if kind == "index" and id(holder.example) in ctx.accesses.shrunk:  # its items may have moved
        return read_any(ctx, found, holder, subject, sample(holder.example))
    is_there = kind == "index" or (kind == "item" and example is not MISSING and holder.source is not None)
    return read_again(ctx, kind, holder, key, found, is_there, source)


def read_again(
    ctx: Context,
    kind: ops.ReadKind,
    holder: External,
    key: Any,
    found: Value,
    is_there: bool,
    source: Source | None = None,
) -> Abstract:
    """The object `found` at a constant key that may have changed."""
    site, subject = (ctx.site, kind, key), ANY_INDEX if kind == "index" else key
    example, stored = peek(kind, holder.example, key, MISSING), written_templates(ctx, holder, subject)
    profiled = _profiled(ctx, kind, key)
    may_be_same = _is_at_entry(holder, kind) and not (stored or ctx.history.results.get(site))
    may_be_same = may_be_same and not _is_counter(ctx, kind, holder, key, example)
    may_be_same = may_be_same and subject not in ctx.accesses.foreseen and not _is_link(ctx, kind, holder, key)
    if may_be_same and not (is_there and example is MISSING) and _seems_in_place(ctx, example, profiled):
        expect_no_store(ctx, subject)
        if kind == "item":
            expect_no_store(ctx, ANY_KEY)
        before, value = _at_entry(ctx, kind, holder, key, example, source, frozen=False)
        intact = [ctx.b.test(ops.Unchanged(part.value)) for part in parts(value) if isinstance(part, Array)]
        same = ctx.b.is_same(found, value.value) if isinstance(value, Const) else ctx.b.identical(found, before)
        unless(ctx, ctx.b.all(same, *intact), lambda: _exit_as_replaced(ctx, site, found, example))
        return value
    examples = []
    for owner in _examples_of(ctx, holder):
        ctx.entry.provenance.see_read(owner, kind, key, held := peek(kind, owner, key, MISSING))
        if owner is holder.example or owner is not ctx.decisions.groups.stand_ins.get(type(owner)):
            examples.append(held)
    _note_finalisers(ctx, examples)
    slot, is_operand = (id(holder.example), key), _is_operand(ctx)
    if not is_operand:
        ctx.accesses.tested.add(slot)
    if kind == "attribute" and (in_class := _profiled_fields(ctx, holder, key)):
        profiled = [*profiled, *in_class]
        examples = [x for x in examples if x is not MISSING or _may_ask_for_missing(ctx)]
    elif kind == "attribute" and profiled and not _may_ask_for_missing(ctx):
        examples = [x for x in examples if x is not MISSING]
    if stored and is_operand and (slot in ctx.accesses.tested or subject in ctx.state.changed):  # so it has been set
        examples = [x for x in examples if x is not None and x is not MISSING]
    elif is_there:
        examples = [x for x in examples if x is not MISSING]
    if kind == "item" and not (examples or stored or profiled):
        return read_any(ctx, found, holder, key, sample(holder.example))
    is_stable = not (ctx.history.changes or ctx.policy.generalise_all or ctx.policy.specs or ctx.decisions.declared)
    likely = _likely(
        ctx, site, holder, Place(key) if kind == "index" and holder.source else subject, examples, profiled
    )
    value = in_place.noted(ctx, found, expect(ctx, site, found, likely, lambda _: is_stable))
    if type(value) is Object and not is_there:
        exit_unless(ctx, ctx.b.invert(ctx.b.is_same(found, MISSING)), Reason.ERROR)
    return value


def _is_counter(ctx: Context, kind: ops.ReadKind, holder: External, key: Any, example: Any) -> bool:
    is_number = kind == "attribute" and holder.source is not None and type(example) in (int, float)
    return is_number and is_about_to_change(ctx, key)


def _is_link(ctx: Context, kind: ops.ReadKind, holder: External, key: Any) -> bool:
    """Whether it is a field of a node in a tree or graph. Guards at the entry would follow the shape of the data."""
    if kind != "attribute" or not has_python(ctx) or not is_instance(holder.example):
        return False
    held = peek(kind, holder.example, key, MISSING)
    if ctx.policy.may_observe and not ctx.decisions.run_body and is_instance(held):
        if type(held) is type(holder.example) or is_instance(peek(kind, held, key, MISSING)):  # a chain
            raise NeedsProfile
    return type(held) is not np.ndarray and any(is_linked(ctx, type(x)) for x in (holder.example, held))


def foresee_changes(ctx: Context) -> None:
    """At the function's start. Code on linked objects gains little from the entry, and would learn each change late."""
    profile = ctx.history.profile
    if profile.stored_names and has_python(ctx) and not ctx.decisions.run_body and profile.heap.has_links():
        ctx.accesses.foreseen = frozenset([*profile.stored_names, ANY_INDEX])
        ctx.note_changes(*profile.stored_names, ANY_INDEX, LENGTH, KEY_ADDED)


def _profiled_fields(ctx: Context, holder: External, name: str) -> Templates:
    """What the profile has seen in this field of the instances that the holder may be."""
    heap, classes = ctx.history.profile.heap, dict.fromkeys(map(type, _examples_of(ctx, holder)))
    populations = filter(None, map(heap.of_class, classes if holder.source is None or ctx.accesses.foreseen else ()))
    return with_stand_ins(ctx, [x for each in populations for x in each.held.get(name, ()) if x is not None])


def _may_ask_for_missing(ctx: Context) -> bool:
    """False for a plain `a.b` outside any `try`, where a missing attribute is a rare error."""
    block, step = ctx.position.basic_block, ctx.position.step
    is_plain = step < len(block.instructions) and block.instructions[step].calls(getattr) and not block.handler
    return ctx.position.activation.library or not is_plain or len(block.instructions[step].operands) > 3


def _profiled(ctx: Context, kind: ops.ReadKind, key: Any) -> Templates:
    """The templates that the profile has for this read. They show what fallbacks store, and what state starts as."""
    block, step = ctx.position.basic_block, ctx.position.step
    if not (seen := ctx.history.profile.results(block, step)):
        return []
    fetcher = protocol.load_cell if key == "cell_contents" else getattr if kind == "attribute" else operator.getitem
    is_this_read = step < len(block.instructions) and block.instructions[step].calls(fetcher)
    return with_stand_ins(ctx, filter(None, seen)) if is_this_read else []


def _in_place(example: Any) -> str:
    """An assumption for `History.refuted`. Python that replaces one such object tends to replace more."""
    return f"each {type(example).__name__} that is read again is the one that was there at the entry"


def _seems_in_place(ctx: Context, example: Any, profiled: Templates) -> bool:
    """A helper's instruction may have read from other objects too, so it is enough that one template fits."""
    profiled = distinct(profiled)
    fits = not profiled or len(distinct([*profiled, template_of(example)])) == len(profiled)
    fits = fits or type(example) is tuple or template_of(example) is None
    return fits and not (type(example) in _DATA and _in_place(example) in ctx.history.refuted)


def _exit_as_replaced(ctx: Context, site: Site, found: Value, example: Any) -> None:
    """The feedback has no template for a list or a dict, but the example serves for another of its class."""
    lessons = [refutation(ctx, _in_place(example))] if type(example) in _DATA else []
    side_exit(ctx, Reason.NEW_TYPE, *lessons, *([] if type(example) in (list, dict) else [feedback(ctx, site, found)]))


def _is_at_entry(holder: External, kind: ops.ReadKind) -> bool:
    return holder.source is not None and not (kind == "index" and has_dynamic_length(holder.example))


def _is_operand(ctx: Context) -> bool:
    """Whether the result of the user's instruction goes straight into a call that is no test, and so is hardly None."""
    instructions = ctx.position.basic_block.instructions[ctx.position.step :]
    if ctx.position.activation.library or not instructions or is_variable(result := instructions[0].target or ""):
        return False
    use = next((x for x in instructions[1:] if result in x.operands), None)
    if use is None or use.opcode != "call":
        return False
    return not isinstance(callee := use.operands[0], Immediate) or id(callee.value) not in _TAKING_NONE


def _key_operand(kind: ops.ReadKind, key: Any) -> Value:
    return as_value(key) if kind == "index" else reference(key)


def _note_finalisers(ctx: Context, examples: Iterable[Any]) -> None:
    if has_python(ctx) and not ctx.holds_finalisers:
        ctx.holds_finalisers = any(map(has_finaliser, examples))


def read_watched(
    ctx: Context, kind: ops.ReadKind, holder: External, key: Any, example: Any, source: Source | None
) -> tuple[Value, Abstract]:
    """A read at the entry, noted for the loops around here if it may be a flag."""
    found, value = _at_entry(ctx, kind, holder, key, example, source, frozen=False)
    in_namespace = kind in ("global", "class") or isinstance(holder.example, ModuleType | CellType)
    is_code = in_namespace and (callable(example) or isinstance(example, ModuleType))
    is_fixed = isinstance(holder.example, tuple) or (kind == "attribute" and type(holder.example) is FunctionType)
    if not (is_code or is_fixed or _is_standard_module(holder)):
        ctx.watched.append(Watched(kind, holder.value, _key_operand(kind, key), found))
    return found, value


def _is_standard_module(holder: External) -> bool:
    return isinstance(holder.example, ModuleType) and is_standard(holder.example.__name__)


def watch_length(ctx: Context, holder: External) -> None:
    """The code here relies on what a list or dict held at the entry."""
    if type(holder.example) is not tuple:
        ctx.watched.append(Watched("length", holder.value, reference(None), _length_at_entry(ctx, holder)))


def watch_item(ctx: Context, table: External, key: Hashable) -> None:
    found = ctx.entry.fetch("item", table.value, reference(key))
    ctx.watched.append(Watched("item", table.value, reference(key), found))


def _length_at_entry(ctx: Context, holder: External) -> Value:
    memo = ("length at the entry", holder.value)
    return ctx.entry.recall(memo) or ctx.entry.remember(memo, ctx.entry.length_of(holder.value))


def _at_entry(
    ctx: Context, kind: ops.ReadKind, holder: External, key: Any, example: Any, source: Source | None, frozen: bool
) -> tuple[Value, Abstract]:
    """The object that the entry reads, once, and its abstract value."""
    entry, operand = ctx.entry, _key_operand(kind, key)
    if (found := entry.recall(memo := ("read", kind, holder.value, operand))) is None:
        found = entry.remember(memo, reference(example) if frozen else entry.fetch(kind, holder.value, operand))
        source = source or source_at(ctx, kind, holder, key)
        if frozen and is_data(lift(example)):
            entry.observed[found] = lift(example)
        elif _is_standard_module(holder) and as_scalar(Const(example)):  # such as np.pi
            entry.guard(entry.is_same(found, example), pin(ctx, example, source))
            entry.observed[found] = Const(example)
        else:
            value = observe(ctx, found, example, source)
            # The library takes a whole list at once, perhaps as a shape, where `provisional.demand` sees no items.
            entry.observed[found] = provisional.pinned(ctx, value) if kind == "index" else value
            subject = ANY_INDEX if kind == "index" else key
            ctx.accesses.at_entry[id(holder.example), key] = EntryRead(holder.example, subject, source, value)
    return found, entry.observed[found]


def observe_nesting(ctx: Context, value: Abstract, example: Any, source: Source, wanted: Entry | None) -> None:
    """A signature also holds for the items that the function does not read, so the entry reads them all."""
    if not isinstance(wanted, Nesting):
        return
    if isinstance(value, External | Object):
        entry, holder = ctx.entry, External(value.value, example, source)
        entry.guard(entry.equal(entry.length_of(value.value), len(example)), EntryGuard(Expects.SIGNATURE, source))
        kind: ops.ReadKind = "item" if wanted.cls is dict else "index"
        items = [_at_entry(ctx, kind, holder, key, example[key], None, frozen=False)[1] for key in wanted.entries]
    else:
        items = list(tuple_items(value) or ())
    for item, (key, inner) in zip(items, wanted.entries.items()):
        observe_nesting(ctx, item, example[key], Item(source, key), inner)


def _is_frozen(ctx: Context, holder: External, subject: Hashable) -> bool:
    """`compile_once` freezes all that the function has captured, apart from what it writes itself."""
    if ctx.policy.frozen is None or holder.source is None or argument_of(holder.source):
        return False
    ctx.accesses.frozen.add(id(holder.example))
    return not written_templates(ctx, holder, ANY_KEY if subject is LENGTH else subject)


def frozen_example(ctx: Context, holder: External, key: Hashable, example: Any) -> Any:
    assert ctx.policy.frozen is not None
    return ctx.policy.frozen.setdefault((id(holder.example), key), (example, holder.example))[0]


def read_attribute(ctx: Context, holder: External, name: str) -> Abstract:
    return read(ctx, "attribute", holder, name)


def rely_on_identity(ctx: Context, holder: External) -> None:
    assert holder.source is not None
    same = ctx.entry.identical(holder.value, reference(holder.example))
    ctx.entry.guard(same, pin(ctx, holder.example, holder.source))


def fixed_object(ctx: Context, example: Any, source: Source | None = None) -> External:
    """An object whose identity is already guarded, but whose attributes may change."""
    if source is not None:
        ctx.entry.provenance.pin(example, source)
    return External(reference(example), example, source or ctx.entry.provenance.source_of(example))


def caller_for(ctx: Context, position: Position, keywords: tuple[str, ...] = ()) -> Callable[..., Any]:
    """`caller_at` for a place in the user's code."""
    home, provenance = home_of(position.activation.function), ctx.entry.provenance
    assert isinstance(home, External)
    if home.source is not None:
        provenance.pin(home.example.__globals__, Attribute(home.source, "__globals__"))
    return provenance.make(caller_at, position.code, position.line, home.example.__globals__, keywords)


def read_any(ctx: Context, found: Value, holder: External, subject: Hashable, examples: Iterable[Any]) -> Abstract:
    """The object `found` at an index or key that is only known at run time."""
    examples = list(examples)
    for other in _examples_of(ctx, holder):
        ctx.entry.provenance.see_items(other, subject)
        if other is not holder.example and type(other) in (list, tuple, dict) and len(examples) < SAMPLE:
            examples[:0] = sample(other)
    examples = list({type(x) if _is_short_number(x) else id(x): x for x in examples}.values())
    _note_finalisers(ctx, examples)
    site, profiled = (ctx.site, subject), _profiled_items(ctx, holder)
    return in_place.noted(ctx, found, expect(ctx, site, found, _likely(ctx, site, holder, subject, examples, profiled)))


def _is_short_number(example: Any) -> bool:
    """Those of one class have one template."""
    return type(example) is float or (type(example) is int and example.bit_length() < 64)


def _profiled_items(ctx: Context, holder: External) -> Templates:
    """The templates that the profile has for the user's instruction, if that gives an item of this very list."""
    at = ctx.position
    end, steps = at.basic_block.terminator, at.basic_block.instructions[at.step :]
    if steps and steps[0].calls(operator.getitem):
        container, index = (at.registers.get(x) if isinstance(x, str) else lift(x.value) for x in steps[0].operands[1:])
        is_item = container == holder and index is not None and class_of(index) is not slice
    elif not steps and isinstance(end, Next):
        cursor = ctx.state.registers.get(end.iterator, NONE)
        is_item = made_by(cursor, forwards, backwards) and cursor.items[0] == holder
    else:
        return []
    return with_stand_ins(ctx, filter(None, ctx.history.profile.results(at.basic_block, at.step))) if is_item else []


def _examples_of(ctx: Context, holder: External) -> list[Any]:
    """The objects that it may be in this call. Its own example comes last, so that `distinct` keeps it."""
    others = group_of(ctx, holder).examples[:SAMPLE] if holder.source is None else ()
    return [*(other for other in others if other is not holder.example), holder.example]


def _likely(
    ctx: Context, site: Site, holder: External, subject: Hashable, examples: Iterable[Any], profiled: Templates
) -> Templates:
    own = ctx.interceptor.template_of if ctx.interceptor else None
    held = ((own and own(example)) or template_of(example) for example in examples)
    templates = [*profiled, *written_templates(ctx, holder, subject), *held]
    if holder.source is not None or not profiled:  # any object of a class has shown more than one store can
        ctx.accesses.note_guess(site, Guess(holder.example, subject, distinct(templates), next_serial()))
    return templates


def read_length(ctx: Context, holder: External) -> Value:
    if _is_frozen(ctx, holder, LENGTH):
        return as_value(frozen_example(ctx, holder, LENGTH, len(holder.example)))
    if holder.source is None and _is_like_example(ctx, holder):
        return as_value(len(holder.example))
    if holder.source is None or not keeps_length(ctx, holder):
        return in_place.length(ctx, holder)
    if (length := ctx.entry.recall(memo := ("length", holder.value))) is None:
        length = ctx.entry.remember(memo, observe_length(ctx, holder.value, holder.example, holder.source))
    ctx.accesses.measured.add(id(holder.example))
    watch_length(ctx, holder)
    return length


def _is_like_example(ctx: Context, holder: External) -> bool:
    """Whether a list whose items are needed one by one is as long as the one that it has replaced. It adds an exit."""
    if not ctx.interceptor or type(holder.example) is not list or SIZES in ctx.history.refuted or not can_exit(ctx):
        return False
    if id(holder.example) in ctx.accesses.grown | ctx.accesses.shrunk or not ctx.interceptor.needs_items(ctx, holder):
        return False
    speculate(ctx, ctx.b.equal(in_place.length(ctx, holder), len(holder.example)), Reason.CHANGED, SIZES)
    return True


def keeps_length(ctx: Context, holder: External) -> bool:
    """Whether it has the length, and a dict the keys, that it had at the entry. This may add a side exit.

    A dict that has grown is hardly ever this one under another name. If none has shrunk, the length tells. So it does
    for a list whose items are needed one by one.
    """
    if not may_have_changed(ctx, holder, LENGTH):
        return True
    if holder.source is None or is_volatile(ctx, holder, LENGTH) or not can_exit(ctx):
        return False
    if isinstance(holder.example, dict):
        if any_changed(ctx, EVERYTHING, KEY_REMOVED, KeyChange("added", id(holder.example))):
            return False
    elif id(holder.example) in ctx.accesses.grown | ctx.accesses.shrunk:
        return False
    elif not ctx.interceptor or not ctx.interceptor.needs_items(ctx, holder):
        return False
    if ctx.b.recall(memo := ("same length", holder.value, ctx.state.snapshot)) is None:
        is_same = ctx.b.equal(ctx.b.length_of(holder.value), _length_at_entry(ctx, holder))
        exit_unless(ctx, ctx.b.remember(memo, is_same), Reason.CHANGED)
    return True


def written_templates(ctx: Context, holder: External, subject: Hashable) -> Templates:
    groups = ctx.decisions.groups
    own = group_of(ctx, holder)
    anyones = groups.stand_ins.get(type(holder.example)) if holder.source is not None else None
    return own.templates(subject) + ([] if anyones is None else groups.of(anyones).templates(subject))


def group_of(ctx: Context, holder: External) -> Group:
    """An instance with no source may be any of its class."""
    groups, example = ctx.decisions.groups, holder.example
    if holder.source is None and is_instance(example) and not has_finaliser(example):
        groups.merge(groups.stand_in(type(example)), example)
    return groups.of(example)


def may_be_any_instance(value: Abstract) -> bool:
    """Whether it may be an instance with no source, of which only the class is known."""
    return any(isinstance(x, External) and x.source is None and is_instance(x.example) for x in options_of(value))
