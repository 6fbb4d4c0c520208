"""Reads and writes the state that Python can see too: globals, cells, attributes, dicts and lists.

While nothing can have changed an object, it is read at the function's entry, under guards. After that it is read
where the program reads it. Writes go straight through, so they survive errors and are seen by every alias.
"""

from __future__ import annotations

import enum
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable
from types import CellType, FunctionType, ModuleType
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.resume import caller_at
from jitfront.helpers import WRAPPERS
from jitfront.ir import ops
from jitfront.ir.builder import as_value, reference
from jitfront.ir.fold import peek
from jitfront.ir.graph import Value
from jitfront.ir.types import MAX_SIZE
from jitfront.mutability import has_dynamic_length
from jitfront.specialise import provisional, registry
from jitfront.specialise.aborts import Restart
from jitfront.specialise.builders import ObjectBuilder
from jitfront.specialise.context import FINALISERS, Context, Watched
from jitfront.specialise.control import unless
from jitfront.specialise.entry_guards import observe, observe_length, pin
from jitfront.specialise.guards import EntryGuard
from jitfront.specialise.keep_alive import has_finaliser
from jitfront.specialise.materialise import box, give_identity, pycall
from jitfront.specialise.side_exits import exit_unless, has_python, side_exit
from jitfront.specialise.sources import SAMPLE as SAMPLE
from jitfront.specialise.sources import Attribute, ClassAttribute, Global, Item, Source, argument_of
from jitfront.specialise.state import DROPPED, EVERYTHING, Position
from jitfront.specialise.type_feedback import distinct, expect, feedback, template_of, templates_of
from jitfront.specialise.values import (
    MISSING,
    NONE,
    Abstract,
    Array,
    Const,
    External,
    Virtual,
    as_scalar,
    class_of,
    home_of,
    is_data,
    lift,
    parts,
)

# What `State.changed` holds, besides names and keys.
ANY_INDEX = ("any index",)
ANY_KEY = ("any key",)
LENGTH = ("length",)

ABSENT = Const(MISSING)


def may_have_changed(ctx: Context, holder: External, subject: Hashable) -> bool:
    if holder.source is None:
        return True
    concerns = {EVERYTHING, subject} if subject in (ANY_INDEX, LENGTH) else {EVERYTHING, subject, ANY_KEY}
    return type(holder.example) is not tuple and not ctx.state.changed.isdisjoint(concerns)


def source_at(ctx: Context, kind: ops.ReadKind, holder: External, key: Any) -> Source:
    assert holder.source is not None
    if kind == "class":
        return ClassAttribute(holder.source, key, holder.example.__name__)
    if kind in ("global", "attribute"):
        return (Global if kind == "global" else Attribute)(holder.source, key)
    return Item(holder.source, ctx.entry.provenance.source_of(key) if isinstance(key, type | enum.Enum) else key)


def read(ctx: Context, kind: ops.ReadKind, holder: External, key: Any, source: Source | None = None) -> Abstract:
    """What a `read` of this kind finds at a constant key, or `ABSENT`."""
    example, site = peek(kind, holder.example, key, MISSING), (ctx.site, kind, key)
    subject = ANY_INDEX if kind == "index" else key
    if _is_frozen(ctx, holder, subject):
        example = _frozen(ctx, holder, (kind, key), example)
        return _at_entry(ctx, kind, holder, key, example, source, frozen=True)[1]
    _note_finalisers(ctx, [example])
    is_at_entry = holder.source is not None and not (kind == "index" and has_dynamic_length(holder.example))
    immutable = key in ("__closure__", "__globals__") and kind == "attribute"
    if is_at_entry and (immutable or not may_have_changed(ctx, holder, subject)):
        return _watched(ctx, kind, holder, key, example, source)[1]
    found = ctx.b.fetch(kind, holder.value, _key_operand(kind, key))
    stored = written_templates(ctx, holder, subject)
    if not is_at_entry or stored or ctx.history.results.get(site):
        ctx.entry.provenance.see_part(holder.example, kind, key, example)
        return expect(ctx, site, found, [*stored, template_of(example)])
    before, value = _at_entry(ctx, kind, holder, key, example, source, frozen=False)
    intact = [ctx.b.test(ops.Unchanged(part.value)) for part in parts(value) if isinstance(part, Array)]
    same = ctx.b.is_same(found, value.value) if isinstance(value, Const) else ctx.b.identical(found, before)
    unless(ctx, ctx.b.all(same, *intact), lambda: side_exit(ctx, Reason.NEW_TYPE, feedback(ctx, site, found)))
    return value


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
    return isinstance(holder.example, ModuleType) and registry.is_standard(holder.example.__name__)


def watch_length(ctx: Context, holder: External) -> None:
    """The code here relies on what a list or dict held at the entry."""
    if type(holder.example) is not tuple:
        memo = ("watched length", holder.value)
        length = ctx.entry.recall(memo) or ctx.entry.remember(memo, ctx.entry.length_of(holder.value))
        ctx.watched.append(Watched("length", holder.value, reference(None), length))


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
    return found, entry.observed[found]


def _is_frozen(ctx: Context, holder: External, subject: Hashable) -> bool:
    """`compile_once` freezes all that the function has captured, apart from what it writes itself."""
    if ctx.policy.frozen is None or holder.source is None or argument_of(holder.source):
        return False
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
    return EVERYTHING in ctx.state.changed or (name in ctx.state.changed and callable(class_attribute(cls, name)))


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
    if ctx.policy.frozen is not None:
        held = _frozen(ctx, holder, name, held)
    guard = pin(ctx, held, source_at(ctx, "class", holder, name))

    def holds(b: ObjectBuilder) -> Value:
        return b.identical(b.fetch("class", holder.value, reference(name)), reference(held))

    if ctx.policy.frozen is None and not registry.is_standard(cls.__module__):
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
    holder = fixed_object(ctx, cls)
    before, value = _watched(ctx, "class", holder, name, held, None)
    if _may_be_replaced(ctx, cls, name):
        exit_unless(ctx, ctx.b.identical(ctx.b.fetch("class", holder.value, reference(name)), before), Reason.CHANGED)
    return value


def caller_for(ctx: Context, position: Position, keywords: tuple[str, ...] = ()) -> Callable[..., Any]:
    """`resume.caller_at` for a place in the user's code."""
    home, provenance = home_of(position.activation.function), ctx.entry.provenance
    assert isinstance(home, External)
    if home.source is not None:
        provenance.pin(home.example.__globals__, Attribute(home.source, "__globals__"))
    return provenance.make(caller_at, position.code, position.line, home.example.__globals__, keywords)


def read_any(ctx: Context, found: Value, holder: External, subject: Hashable, examples: Iterable[Any]) -> Abstract:
    """The object `found` at an index or key that is only known at run time."""
    _note_finalisers(ctx, examples := list(examples))
    ctx.entry.provenance.see_items(holder.example, subject)
    templates = list(map(template_of, examples))
    _share_written(ctx, [x.example for x in templates if isinstance(x, External)])
    return expect(ctx, (ctx.site, subject), found, [*written_templates(ctx, holder, subject), *templates])


def _share_written(ctx: Context, examples: list[Any]) -> None:
    """The last example of a class stands for the others, so what is stored in any of them may be read from it."""
    last, decisions = {type(x): x for x in examples}, ctx.decisions
    new = {id(x): _owner(ctx, last[type(x)]) for x in examples if id(x) not in decisions.representatives}
    decisions.representatives |= new
    if moved := [key for key in decisions.written if new.get(key[0], key[0]) != key[0]]:
        for key in moved:
            del decisions.written[key]
        raise Restart
    ctx.reread.update([owner for old, owner in new.items() if old in ctx.reread])


def _owner(ctx: Context, example: Any) -> int:
    return ctx.decisions.representatives.get(id(example), id(example))


def read_length(ctx: Context, holder: External) -> Value:
    if _is_frozen(ctx, holder, LENGTH):
        return as_value(_frozen(ctx, holder, LENGTH, len(holder.example)))
    if holder.source is None or may_have_changed(ctx, holder, LENGTH):
        return ctx.b.bounded(ctx.b.length_of(holder.value), 0, MAX_SIZE)
    if (length := ctx.entry.recall(memo := ("length", holder.value))) is None:
        length = ctx.entry.remember(memo, observe_length(ctx, holder.value, holder.example, holder.source))
    watch_length(ctx, holder)
    return length


def written_templates(ctx: Context, holder: External, subject: Hashable) -> list[Abstract | None]:
    owner = _owner(ctx, holder.example)
    ctx.reread.add(owner)
    return [
        template
        for (target, key), templates in ctx.decisions.written.items()
        if target == owner and (key == subject or ANY_KEY in (key, subject))
        for template in templates
    ]


def note_written(ctx: Context, holder: External, subject: Hashable, value: Abstract) -> None:
    key = (_owner(ctx, holder.example), subject)
    before = ctx.decisions.written.get(key, [])
    after = ctx.decisions.written[key] = distinct([*before, *templates_of(value)])
    if len(after) > len(before) and key[0] in ctx.reread:
        raise Restart


def write(ctx: Context, setter: Callable[..., Any], operands: tuple[Abstract, ...], *subjects: Hashable) -> None:
    """Call a builtin that changes its first operand and runs no Python."""
    ctx.escape(operands)
    for operand in operands:
        give_identity(ctx, operand)
    if (dropped := _overwritten(ctx, setter, operands)) is not None:
        subjects += (DROPPED,)
        if FINALISERS in ctx.history.refuted or _would_notice_late(ctx, operands[0]):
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
    held = holder.example if type(holder.example) in (list, dict) else getattr(holder.example, "__dict__", ())
    return any(map(has_finaliser, itertools.islice(held.values() if isinstance(held, dict) else held, SAMPLE)))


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


def store(ctx: Context, setter: Callable[..., Any], operands: tuple[Abstract, ...], *subjects: Hashable) -> None:
    """A `write` that puts its last operand at the first of the subjects."""
    assert isinstance(operands[0], External)
    ctx.escape(operands)
    note_written(ctx, operands[0], subjects[0], operands[-1])
    write(ctx, setter, operands, *subjects)
