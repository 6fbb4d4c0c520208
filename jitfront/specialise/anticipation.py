"""Compiles for the next call too, from what this one stores into the caller's objects.

A function that counts its calls, fills an empty dict or replaces a None fails its own entry guards when it is called
again. So each finished attempt is asked what it has both relied on and changed. An int or a size then becomes
symbolic. Anything else becomes *volatile*: it is read where the program reads it, as what it is now or what is stored.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import FunctionType

from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, Operand, ReturnValue
from jitfront.frontend.structure import structure_of
from jitfront.ir import ops
from jitfront.ir.graph import Constant, Value
from jitfront.specialise import provisional
from jitfront.specialise.aborts import NeedsProfile
from jitfront.specialise.context import Context
from jitfront.specialise.examples import MAX_TEMPLATES
from jitfront.specialise.sources import Item, Source, size_of
from jitfront.specialise.state import Registers
from jitfront.specialise.stores import LENGTH, EntryRead, Slot
from jitfront.specialise.templates import distinct, kind
from jitfront.specialise.type_feedback import templates_of
from jitfront.specialise.values import (
    MISSING,
    NONE,
    Abstract,
    Array,
    Const,
    External,
    as_scalar,
    class_of,
    options_of,
    tuple_items,
)

MAX_ROUNDS = 4
"""How often the code may be widened. Each round may open a branch that stores something new."""


def anticipate(ctx: Context) -> bool:
    """Add to the decisions what the next call will need. False if this attempt's code serves it already."""
    decisions, accesses = ctx.decisions, ctx.accesses
    before = len(decisions.volatile) + len(decisions.varying)
    if not ctx.policy.standalone:
        decisions.volatile.update((owner, LENGTH) for owner in accesses.measured & (accesses.grown - accesses.shrunk))
        for slot, read in accesses.at_entry.items():
            if not _mixes_arrays(ctx, slot):
                _compare(ctx, slot, read)
    has_decided = len(decisions.volatile) + len(decisions.varying) > before
    return has_decided or any(map(decisions.groups.outdates, accesses.guesses.values()))


def require_steady_types(ctx: Context) -> None:
    """Leave this call to Python if later ones will have other types, and code for both would be slower for those."""
    if ctx.policy.may_observe and any(_mixes_arrays(ctx, slot) for slot in ctx.accesses.at_entry):
        raise NeedsProfile


def _mixes_arrays(ctx: Context, slot: Slot) -> bool:
    """Whether an array replaces a number, or an array of another type. No kernel fuses across a `Choice` of those."""
    values = [ctx.accesses.at_entry[slot].value, *_stored(ctx, slot)]
    numeric = [x for x in values if isinstance(x, Array) or as_scalar(x)]
    return values[0] in numeric and len(set(map(kind, numeric))) > 1 and Array in map(type, numeric)


def _stored(ctx: Context, slot: Slot) -> list[Abstract]:
    return [option for value in ctx.accesses.stored.get(slot, ()) for option in options_of(value)]


def _compare(ctx: Context, slot: Slot, read: EntryRead) -> None:
    decisions, old = ctx.decisions, provisional.current(ctx, read.value)
    templates = decisions.groups.of(read.holder).templates(read.subject)
    if not templates or None in templates or len(distinct([*templates, *templates_of(old)])) > MAX_TEMPLATES:
        return  # read at run time, it would be a Python object
    if old in (NONE, Const(MISSING)):  # a store at a run-time key, or into a like object, may replace it too
        changes: set[Source | None] = {None for template in templates if template != old}
    else:
        changes = {change for new in _stored(ctx, slot) for change in _changes(ctx, read.source, old, new)}
    if None in changes:
        is_new_key = old == Const(MISSING) and isinstance(read.holder, dict)
        decisions.volatile.add((slot[0], LENGTH if is_new_key else read.subject))
    elif ctx.policy.generalise:
        decisions.varying.update(filter(None, changes))


def _changes(ctx: Context, source: Source, old: Abstract, new: Abstract) -> Iterator[Source | None]:
    """The ints and sizes whose guards would fail if `new` took the place of `old`, and None for any other guard."""
    old, new = provisional.current(ctx, old), provisional.current(ctx, new)
    if isinstance(old, External) and class_of(old) is class_of(new):
        if type(old.example) in (list, dict) and not old.example and id(old.example) in ctx.accesses.measured:
            yield None
    elif kind(old) != kind(new):
        yield None
    elif isinstance(old, Const) and old != new:
        yield source if class_of(old) is int else None
    elif isinstance(old, Array) and isinstance(new, Array):
        yield from (size_of(source, k) for k, sizes in enumerate(zip(old.shape, new.shape)) if _may_differ(*sizes))
    else:
        for place, items in enumerate(zip(tuple_items(old) or (), tuple_items(new) or ())):
            yield from _changes(ctx, Item(source, place), *items)


def _may_differ(old: Value, new: Value) -> bool:
    """A size that was merely lost track of is more likely to be the same."""
    return isinstance(old, Constant) and old != new and not isinstance(new.op, ops.Dim | ops.Broadcast)


def starts_its_state(function: FunctionType, cfg: CFG, parameters: Registers) -> bool:
    """Whether it replaces a None that it is given by state for the caller to pass back, as far as its text shows.

    An optional parameter is usually no such thing, unless it is returned beside a result and no loop works on it.
    """
    positional, defaults = cfg.code.co_varnames[: cfg.code.co_argcount], function.__defaults__ or ()
    optional = [*positional[len(positional) - len(defaults) :], *(function.__kwdefaults__ or ())]
    assigned = {instruction.target for block in cfg.blocks for instruction in block.instructions}
    iterated = {name for names in structure_of(cfg).assigned.values() for name in names}
    replaced = {name for name, value in parameters.items() if value == NONE and name in assigned}
    return bool(replaced.difference(optional) or (replaced - iterated).intersection(_returned_in_tuples(cfg)))


def _returned_in_tuples(cfg: CFG) -> Iterator[Operand]:
    for block in cfg.blocks:
        made = {instruction.target: instruction for instruction in block.instructions}
        if isinstance(end := block.terminator, ReturnValue) and (last := made.get(str(end.value))):
            if last.calls(protocol.build_tuple):
                items = last.operands[1:]
                loads = (made.get(str(item)) for item in items)
                yield from (load.name for load in loads if load and load.opcode == "load_local")
                yield from items
