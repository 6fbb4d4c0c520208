"""Reads and writes the state that Python can see too: globals, cells, attributes, dicts and lists.

While nothing can have changed an object, it is read at the function's entry, under guards. After that it is read
where the program reads it. Writes go straight through, so they survive errors and are seen by every alias.
"""

from __future__ import annotations

import abc
import enum
import gc
import itertools
import operator
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.frontend.callers import caller_at
from jitfront.frontend.cfg import Immediate, Next
from jitfront.helpers import WRAPPERS
from jitfront.ir import ops
from jitfront.ir.builder import as_value, reference
from jitfront.ir.fold import peek
from jitfront.ir.graph import Value, next_serial
from jitfront.mutability import has_dynamic_length
from jitfront.signature import Entry, Nesting
from jitfront.specialise import in_place, provisional
from jitfront.specialise.aborts import NeedsProfile, Restart, Unsupported
from jitfront.specialise.assumptions import any_changed, expect_no_store, is_about_to_change
from jitfront.specialise.builders import ObjectBuilder
from jitfront.specialise.context import FINALISERS, Context, Watched
from jitfront.specialise.control import unless
from jitfront.specialise.decisions import insist_on
from jitfront.specialise.entry_guards import observe, observe_length, pin
from jitfront.specialise.examples import has_finaliser, is_instance, template_of
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.iterator_states import backwards, forwards
from jitfront.specialise.keep_alive import is_variable
from jitfront.specialise.materialise import box, give_identity, pycall
from jitfront.specialise.packages import is_standard
from jitfront.specialise.populations import is_linked, with_stand_ins
from jitfront.specialise.side_exits import can_exit, exit_unless, has_python, refutation, side_exit
from jitfront.specialise.sources import SAMPLE, Attribute, ClassAttribute, Global, Item, Source, argument_of, sample
from jitfront.specialise.state import DROPPED, EVERYTHING, Position
from jitfront.specialise.stores import ANY_INDEX as ANY_INDEX
from jitfront.specialise.stores import ANY_KEY as ANY_KEY
from jitfront.specialise.stores import KEY_ADDED as KEY_ADDED
from jitfront.specialise.stores import KEY_REMOVED as KEY_REMOVED
from jitfront.specialise.stores import LENGTH as LENGTH
from jitfront.specialise.stores import EntryRead, Group, Guess, KeyChange, NewTypes, Templates
from jitfront.specialise.templates import distinct
from jitfront.specialise.type_feedback import expect, feedback, templates_of
from jitfront.specialise.values import (
    MISSING,
    NONE,
    TABLES,
    Abstract,
    Array,
    Const,
    External,
    Object,
    Site,
    Virtual,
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

_Change = Callable[[], ops.Change] | None

_CLASS_VARIABLE = "is assigned on a class"  # with a name, in `Decisions.fixed`
_DATA = (int, float, np.float64, np.ndarray, list, dict)
_GUESSED = (list, deque, FunctionType, CellType, *TABLES, object)  # the last stands for a table's keys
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
        example = _frozen(ctx, holder, (kind, key), example)
        return _at_entry(ctx, kind, holder, key, example, source, frozen=True)[1]
    _note_finalisers(ctx, [example])
    is_steady = (key in ("__closure__", "__globals__") and kind == "attribute") or not (
        _is_counter(ctx, kind, holder, key, example)
        or may_have_changed(ctx, holder, subject)
        or _is_link(ctx, kind, holder, key)
    )
    if _is_at_entry(holder, kind) and is_steady:
        return _watched(ctx, kind, holder, key, example, source)[1]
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
    likely = _likely(ctx, site, holder, subject, examples, profiled)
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


def _watched(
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


def _frozen(ctx: Context, holder: External, key: Hashable, example: Any) -> Any:
    assert ctx.policy.frozen is not None
    return ctx.policy.frozen.setdefault((id(holder.example), key), (example, holder.example))[0]


def read_attribute(ctx: Context, holder: External, name: str) -> Abstract:
    return read(ctx, "attribute", holder, name)


def class_attribute(cls: type, name: str) -> Any:
    return peek("class", cls, name, MISSING)


def defines(value: object, method: str) -> bool:
    """Whether its class has a special method. Unlike `hasattr`, this never runs a metaclass's `__getattr__`."""
    return class_attribute(type(value), method) is not MISSING


def _may_be_replaced(ctx: Context, cls: type, name: str) -> bool:
    """By Python or, if it is a method, by a write to an attribute of that name."""
    return EVERYTHING in ctx.state.changed or (callable(class_attribute(cls, name)) and any_changed(ctx, name))


def rely_on(
    ctx: Context, holder: External, name: str, holds: Callable[[ObjectBuilder], Value], guard: EntryGuard
) -> None:
    """Make sure of something about an attribute: at the entry if it cannot have changed since, else here too."""
    if holder.source is not None and ctx.entry.recall(memo := (holder.value, guard)) is None:
        ctx.entry.guard(ctx.entry.remember(memo, holds(ctx.entry)), guard)
    if holder.source is None or _may_be_replaced(ctx, type(holder.example), name):
        exit_unless(ctx, holds(ctx.b), Reason.CHANGED)


def rely_on_identity(ctx: Context, holder: External) -> None:
    assert holder.source is not None
    same = ctx.entry.identical(holder.value, reference(holder.example))
    ctx.entry.guard(same, pin(ctx, holder.example, holder.source))


def fixed_object(ctx: Context, example: Any, source: Source | None = None) -> External:
    """An object whose identity is already guarded, but whose attributes may change."""
    if source is not None:
        ctx.entry.provenance.pin(example, source)
    return External(reference(example), example, source or ctx.entry.provenance.source_of(example))


def guard_class(ctx: Context, cls: type, name: str) -> Any:
    """The class's attribute as it is, for deciding what an access means."""
    held, holder = class_attribute(cls, name), fixed_object(ctx, cls)
    if read_class_variable(ctx, cls, name):
        return held
    if ctx.policy.frozen is not None:
        held = _frozen(ctx, holder, name, held)
    guard = pin(ctx, held, source_at(ctx, "class", holder, name))

    def holds(b: ObjectBuilder) -> Value:
        return b.identical(b.fetch("class", holder.value, reference(name)), reference(held))

    if ctx.policy.frozen is None and not is_standard(cls.__module__):
        rely_on(ctx, holder, name, holds, guard)
        if is_data(Const(held)) and not callable(held):
            ctx.watched.append(Watched("class", holder.value, reference(name), reference(held)))
    return held


def read_class(ctx: Context, cls: type, name: str) -> Abstract | None:
    """A class's method or number, guarded by what it does and not by identity. None for anything else.

    A class that is sent to a worker by value gets new copies of these with every task.
    """
    held = class_attribute(cls, name)
    if ctx.policy.frozen is not None or type(held) not in (FunctionType, *WRAPPERS, int, float, str):
        return None
    if number := read_class_variable(ctx, cls, name):
        return number
    holder = fixed_object(ctx, cls)
    before, value = _watched(ctx, "class", holder, name, held, None)
    if _may_be_replaced(ctx, cls, name):
        exit_unless(ctx, ctx.b.identical(ctx.b.fetch("class", holder.value, reference(name)), before), Reason.CHANGED)
    return value


def read_class_variable(ctx: Context, cls: type, name: str) -> Abstract | None:
    """A class's number under a name that the function assigns on classes, as in `Node.count += 1`. Else None."""
    if (_CLASS_VARIABLE, name) not in ctx.decisions.fixed or type(class_attribute(cls, name)) not in (int, float):
        return None
    found = read(ctx, "class", fixed_object(ctx, cls), name)
    if not all(class_of(x) in (int, float) for x in options_of(found)):
        raise Unsupported(Reason.ATTRIBUTE(name, f"the class {cls.__name__}"))
    return found


def write_class_variable(ctx: Context, cls: type, name: str, value: Abstract) -> None:
    """Only a number may replace a number, since anything else could change what an access to the name means."""
    is_plain = type(cls) in (type, abc.ABCMeta) and not is_standard(cls.__module__) and not name.startswith("__")
    classes = {type(vars(cls).get(name)), *map(class_of, options_of(value))}
    if not is_plain or not classes <= {int, float} or not has_python(ctx) or ctx.policy.frozen is not None:
        raise Unsupported(Reason.SET_ATTRIBUTE(name, Const(cls)))
    insist_on(ctx.decisions.fixed, {(_CLASS_VARIABLE, name)})
    read_class_variable(ctx, cls, name)
    note_written(ctx, holder := fixed_object(ctx, cls), name, value)
    pycall(ctx, Virtual(setattr, (holder, Const(name), value)))
    ctx.side_effect()
    ctx.note_changes(name)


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
    others = _group_of(ctx, holder).examples[:SAMPLE] if holder.source is None else ()
    return [*(other for other in others if other is not holder.example), holder.example]


def _likely(
    ctx: Context, site: Site, holder: External, subject: Hashable, examples: Iterable[Any], profiled: Templates
) -> Templates:
    templates = [*profiled, *written_templates(ctx, holder, subject), *map(template_of, examples)]
    if holder.source is not None or not profiled:  # any object of a class has shown more than one store can
        ctx.accesses.note_guess(site, Guess(holder.example, subject, distinct(templates), next_serial()))
    return templates


def read_length(ctx: Context, holder: External) -> Value:
    if _is_frozen(ctx, holder, LENGTH):
        return as_value(_frozen(ctx, holder, LENGTH, len(holder.example)))
    if holder.source is None or not keeps_length(ctx, holder):
        return in_place.length(ctx, holder)
    if (length := ctx.entry.recall(memo := ("length", holder.value))) is None:
        length = ctx.entry.remember(memo, observe_length(ctx, holder.value, holder.example, holder.source))
    ctx.accesses.measured.add(id(holder.example))
    watch_length(ctx, holder)
    return length


def keeps_length(ctx: Context, holder: External) -> bool:
    """Whether it has the length, and a dict the keys, that it had at the entry. This may add a side exit.

    A dict that has grown is hardly ever this one under another name. If none has shrunk, the length tells.
    """
    if not may_have_changed(ctx, holder, LENGTH):
        return True
    if holder.source is None or not isinstance(holder.example, dict) or is_volatile(ctx, holder, LENGTH):
        return False
    if not can_exit(ctx) or any_changed(ctx, EVERYTHING, KEY_REMOVED, KeyChange("added", id(holder.example))):
        return False
    if ctx.b.recall(memo := ("same length", holder.value, ctx.state.snapshot)) is None:
        is_same = ctx.b.equal(ctx.b.length_of(holder.value), _length_at_entry(ctx, holder))
        exit_unless(ctx, ctx.b.remember(memo, is_same), Reason.CHANGED)
    return True


def written_templates(ctx: Context, holder: External, subject: Hashable) -> Templates:
    groups = ctx.decisions.groups
    own = _group_of(ctx, holder)
    anyones = groups.stand_ins.get(type(holder.example)) if holder.source is not None else None
    return own.templates(subject) + ([] if anyones is None else groups.of(anyones).templates(subject))


def _group_of(ctx: Context, holder: External) -> Group:
    """An instance with no source may be any of its class."""
    groups, example = ctx.decisions.groups, holder.example
    if holder.source is None and is_instance(example) and not has_finaliser(example):
        groups.merge(groups.stand_in(type(example)), example)
    return groups.of(example)


def _is_any_instance(value: Abstract) -> bool:
    return any(isinstance(x, External) and x.source is None and is_instance(x.example) for x in options_of(value))


def note_written(ctx: Context, holder: External, subject: Hashable, value: Abstract) -> None:
    group = _group_of(ctx, holder)
    if ctx.policy.may_observe and has_python(ctx) and all(map(_is_any_instance, (holder, value))):
        raise NeedsProfile  # only running shows which classes meet in linked objects
    is_first = subject not in group.stored
    group.add(subject, templates_of(value))
    if is_first and any(id(example) in ctx.accesses.frozen for example in group.examples[:SAMPLE]):
        raise Restart
    ctx.accesses.stored.setdefault((id(holder.example), subject), []).append(value)
    # As a change of state, it makes a loop around here try again, so that reads before the store expect it.
    change = NewTypes(
        group, subject, tuple(class_of(x) if isinstance(x, External) else x for x in group.stored[subject])
    )
    is_only_a_guess = type(holder.example) in _GUESSED or is_instance(holder.example)
    ctx.note_changes(change if is_only_a_guess else (change,))


def write(
    ctx: Context,
    setter: Callable[..., Any],
    operands: tuple[Abstract, ...],
    *subjects: Hashable,
    change: _Change = None,
) -> None:
    """Call a builtin that changes its first operand and runs no Python. `change` makes an operation that does so."""
    if LENGTH in subjects and isinstance(resized := operands[0], External):
        (ctx.accesses.grown if setter is list.append else ctx.accesses.shrunk).add(id(resized.example))
    ctx.escape(operands)
    for operand in operands:
        give_identity(ctx, operand)
    is_late = setter is not list.append and _would_notice_late(ctx, operands[0])
    if (
        not is_late
        and in_place.is_possible(ctx)
        and (op := change() if change else in_place.change(ctx, setter, operands))
    ):
        ctx.note_changes(*subjects)
        return in_place.emit(ctx, op)
    if (dropped := _overwritten(ctx, setter, operands)) is not None:
        subjects += (DROPPED,)
        if FINALISERS in ctx.history.refuted or is_late:
            subjects += (EVERYTHING,)
        else:
            ctx.b.test(ops.MayFinalise(dropped))
    elif ctx.holds_finalisers and setter is not list.append:  # a deque drops what has just been read
        subjects += (DROPPED, EVERYTHING)
    pycall(ctx, Virtual(setter, operands))
    ctx.side_effect()
    ctx.note_changes(*subjects)


def _would_notice_late(ctx: Context, holder: Abstract) -> bool:
    """Where Python cannot take over, the test for a finaliser has to wait. So what the holder has now must decide."""
    if ctx.user_positions()[0].activation.resumable or not isinstance(holder, External):
        return False
    if type(holder.example) is FunctionType:  # which stands for its globals
        return False
    held = holder.example if type(holder.example) in (list, dict) else _own_values(holder.example)
    return any(map(has_finaliser, itertools.islice(held.values() if isinstance(held, dict) else held, SAMPLE)))


def _own_values(instance: Any) -> list[Any]:
    """Asking for its `__dict__` would give it one."""
    return [x for held in gc.get_referents(instance) for x in (held.values() if type(held) is dict else [held])]


def _overwritten(ctx: Context, setter: Callable[..., Any], operands: tuple[Abstract, ...]) -> Value | None:
    """The object that the holder is about to drop."""
    holder, key = box(ctx, operands[0]), operands[1] if len(operands) > 1 else NONE
    if setter.__name__ in ("setattr", "__setattr__"):
        return ctx.b.fetch("attribute", holder, box(ctx, key))
    if setter not in (operator.setitem, operator.delitem, list.pop):
        return None
    if class_of(key) is slice or setter is list.pop:
        return box(ctx, Virtual(operator.getitem, operands[:2]))
    if class_of(operands[0]) is list and (index := as_scalar(key)):
        return ctx.b.fetch("index", holder, index.value)
    return ctx.b.fetch("item", holder, box(ctx, key))


def store(
    ctx: Context,
    setter: Callable[..., Any],
    operands: tuple[Abstract, ...],
    *subjects: Hashable,
    change: _Change = None,
) -> None:
    """A `write` that puts its last operand at the first of the subjects."""
    assert isinstance(operands[0], External)
    ctx.escape(operands)
    note_written(ctx, operands[0], subjects[0], operands[-1])
    if setter is operator.setitem and subjects[0] is ANY_INDEX and isinstance(index := operands[1], Const):
        ctx.accesses.stored.setdefault((id(operands[0].example), index.value), []).append(operands[-1])
    write(ctx, setter, operands, *subjects, change=change)
