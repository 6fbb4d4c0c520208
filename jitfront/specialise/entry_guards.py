"""Turns the objects that a call starts with into abstract values, under guards at the function's entry."""

from __future__ import annotations

from dataclasses import replace
from types import MethodType
from typing import Any, cast

import numpy as np

from jitfront.frontend import protocol
from jitfront.helpers import UNWRAPPERS, WRAPPERS, Constexpr
from jitfront.ir import ops
from jitfront.ir.builder import as_value, reference
from jitfront.ir.dtypes import describe, dtype_from
from jitfront.ir.graph import Value
from jitfront.ir.text_functions import READ_ONLY
from jitfront.ir.types import BOOL, I64, MAX_SIZE, ArrayType, array_type, scalar_type
from jitfront.mutability import has_dynamic_length, is_marked
from jitfront.signature import Entry, Nesting, Spec, Symbol
from jitfront.specialise import provisional, registry, wide_ints
from jitfront.specialise.alignment import note_misaligned
from jitfront.specialise.context import Context
from jitfront.specialise.examples import MAX_NESTED_ITEMS, MAX_TUPLE, buffer_template, is_constant, is_readable
from jitfront.specialise.guards import ArrayKind, EntryGuard, Expects, identity
from jitfront.specialise.makers import unwrapped
from jitfront.specialise.naming import kind_of
from jitfront.specialise.sources import (
    Argument,
    Attribute,
    Item,
    Keys,
    LengthOf,
    Source,
    TypeOf,
    argument_of,
    is_key,
    size_of,
)
from jitfront.specialise.values import (
    MISSING,
    Abstract,
    Array,
    Const,
    External,
    Object,
    Scalar,
    Text,
    Virtual,
    as_scalar,
    bound_method,
    is_namedtuple,
)

MAX_NESTING = 32
"""What lies deeper in the arguments is a Python object."""
MAX_ENTRY_VALUES = 16_384
"""So is what comes once the entry has this many IR values. Observing an object takes about eight."""

_PATIENCE = 3  # compilations for which a changing string or length of a tuple stays constant
_MAX_NAME = 40  # characters; a longer string argument is text to work on, and not a name or an option


def observe(ctx: Context, found: Value, example: Any, source: Source) -> Abstract:
    """The abstract value of the entry's object `found`, which in this call is `example`."""
    entry, cls = ctx.entry, type(example)
    entry.provenance.see(example, source)
    if is_marked(example):
        ctx.decisions.declared.add(source)
    if (number := as_scalar(Const(example))) and (cls is not bool or _is_declared(ctx, source)):
        guard = EntryGuard(Expects.NUMBER, source, cls.__name__)
        value = entry.unbox(found, number.type, lambda condition: entry.guard(condition, guard), number.python)
        if cls is not int:
            return Scalar(value, number.python)
        if _is_provisional(ctx, example, source):
            return Scalar(provisional.introduce(ctx, value, example, source), True)
        value = _observe_int(ctx, value, example, source, eager=argument_of(source) is not None)
        return Const(example) if value == as_value(example) else Scalar(value, True)
    if cls is int and wide_ints.is_wide(Const(example)):
        return _observe_wide_int(ctx, found, example, source)
    if cls is np.ndarray and (layout := array_type(example, unaligned=True)):
        return _observe_array(ctx, found, example, layout, source)
    if issubclass(cls, np.dtype) and example.names and (record := scalar_type(example)):
        copy = dtype_from(describe(example))  # whose fields cannot be renamed
        entry.guard(entry.is_same(found, copy), EntryGuard(Expects.VALUE, source, copy))
        is_padded = entry.attribute_of(found, "isalignedstruct")
        entry.guard(entry.is_same(is_padded, example.isalignedstruct), EntryGuard(Expects.VALUE, source, copy))
        return Const(record.dtype)
    if (cls in (bool, Constexpr) or is_constant(example)) and not _is_run_time_text(ctx, example, source):
        entry.guard(entry.is_same(found, example), pin(ctx, example, source))
        if cls is str and argument_of(source):
            ctx.origins[reference(example)] = source  # see `texts.work_on`
        return bound_method(Const(Constexpr.__call__), Const(example)) if cls is Constexpr else Const(example)
    entry.provenance.pin(cls, TypeOf(source))
    entry.guard(entry.has_type(found, cls), EntryGuard(Expects.CLASS, source, identity(cls)))
    if cls is str:
        return Text(found)
    if not ctx.policy.standalone and (buffer := buffer_template(example)):
        entry.guard(entry.has_format(found, buffer), EntryGuard(Expects.FORMAT, source, chr(buffer.format % READ_ONLY)))
        return replace(buffer, value=found)
    if cls in UNWRAPPERS and (meaning := registry.meaning_of(UNWRAPPERS[cls])):
        return cast(Abstract, meaning.function(ctx, External(found, example, source)))
    if len(source.chain()) < MAX_NESTING and len(entry.values) < MAX_ENTRY_VALUES:
        if (cls is tuple or is_namedtuple(cls)) and _has_fixed_length(ctx, example, source):
            return observe_tuple(ctx, found, example, source)
        if cls in (slice, range):
            return Virtual(cls, _observe_attributes(ctx, found, example, source, "start", "stop", "step"), found)
        if cls is MethodType:
            return Virtual(cls, _observe_attributes(ctx, found, example, source, "__func__", "__self__"), found)
        if cls in WRAPPERS:
            return Virtual(unwrapped, _observe_attributes(ctx, found, example, source, WRAPPERS[cls]), found)
        if is_readable(example):
            return External(found, example, source)
    _exclude_compilable(ctx, found, example, source)
    return Object(found, kind_of(example))


def _is_run_time_text(ctx: Context, example: Any, source: Source) -> bool:
    """An argument is if it is data, and not a name or an option. So is any text that keeps changing."""
    if type(example) is not str and type(example) is not bytes:
        return False
    if ctx.policy.generalise and ctx.history.times_changed(source, example) > _PATIENCE:
        return True
    is_long = len(example) > _MAX_NAME and not is_key(source)
    is_data = type(example) is bytes or is_long or source in ctx.decisions.varying
    return is_data and argument_of(source) is not None and _may_leave_open(ctx, source)


def _may_leave_open(ctx: Context, source: Source) -> bool:
    return not ctx.policy.standalone and ctx.decisions.leave_to_run_time(source)


def pin(ctx: Context, example: Any, source: Source) -> EntryGuard:
    """Note that the graph relies on the very object at `source`. Gives the description for the guard on that."""
    ctx.entry.provenance.pin(example, source)
    if example is MISSING:
        return EntryGuard(Expects.PRESENCE, source, "absent")
    if example is None or type(example) in (bool, int, float, str, bytes) or isinstance(example, np.dtype):
        return EntryGuard(Expects.VALUE, source, example)
    return EntryGuard(Expects.IDENTITY, source, identity(example))


def _is_declared(ctx: Context, source: Source) -> bool:
    """Whether `mutable` or the signature has made it a run-time input. A signature fixes a dict's keys."""
    declared = ctx.decisions.declared
    is_specified = argument_of(source) in ctx.policy.specs and not is_key(source)
    return is_specified or (bool(declared) and not declared.isdisjoint(source.chain()))


def _is_provisional(ctx: Context, example: int, source: Source) -> bool:
    """Only an int in the arguments is, since captured ones rarely change."""
    policy, decisions = ctx.policy, ctx.decisions
    if not argument_of(source) or Keys in map(type, source.chain()) or not 0 <= example <= provisional.MAX_PROVISIONAL:
        return False
    if not policy.generalise or policy.generalise_all or _is_declared(ctx, source):
        return False
    is_decided = ctx.history.times_changed(source, example) or source in decisions.varying or source in decisions.fixed
    return not is_decided and _may_leave_open(ctx, source)


def _observe_int(
    ctx: Context, value: Value, example: int, source: Source, eager: bool, may_be_declared: bool = True
) -> Value:
    """`value` as a constant, or as a symbol if it has changed or will. `eager` ones follow `generalise_all`."""
    entry, policy = ctx.entry, ctx.policy
    changes = ctx.history.times_changed(source, example) or source in ctx.decisions.varying
    should_vary = changes or (eager and policy.generalise_all)
    declared = may_be_declared and _is_declared(ctx, source)
    if not declared and not (policy.generalise and should_vary and source not in ctx.decisions.fixed):
        entry.guard(entry.equal(value, example), EntryGuard(Expects.INT, source, example))
        return as_value(example)
    entry.guards.append(guard := EntryGuard(Expects.SYMBOLIC_INT, source, example))  # even if nothing is left to test
    if declared:
        return value
    if abs(example) <= MAX_SIZE:  # so that arithmetic with sizes needs no overflow checks
        small = entry.all(entry.at_least(value, -MAX_SIZE), entry.at_most(value, MAX_SIZE))
        entry.guard(small, guard)
        value = entry.bounded(value, -MAX_SIZE, MAX_SIZE)
    ctx.origins[value] = source
    return value


def _observe_wide_int(ctx: Context, found: Value, example: int, source: Source) -> Abstract:
    """A mask or a modulus stays constant. A seed or a state varies, and the code then takes small values of it too."""
    entry, policy = ctx.entry, ctx.policy
    changes = ctx.history.times_changed(source, example) or source in ctx.decisions.varying
    if not _is_declared(ctx, source) and not (policy.generalise and changes):
        entry.guard(entry.is_same(found, example), EntryGuard(Expects.INT, source, example))
        return Const(example)
    guard = EntryGuard(Expects.WIDE_INT, source, 64 * (count := wide_ints.width(Const(example))))
    return wide_ints.unboxed(entry, found, count, lambda fits: entry.guard(fits, guard))


def observe_length(ctx: Context, found: Value, example: Any, source: Source) -> Value:
    length = ctx.entry.bounded(ctx.entry.length_of(found), 0, MAX_SIZE)
    return _observe_int(ctx, length, len(example), LengthOf(source), False, may_be_declared=has_dynamic_length(example))


def _observe_array(ctx: Context, found: Value, example: Any, layout: ArrayType, source: Source) -> Array:
    entry, writeable = ctx.entry, bool(example.flags.writeable)
    spec = _specified(ctx, source)
    if spec is not None and layout.rank:
        layout = replace(layout, dense=False)  # so that slices share its compilation
    guard = EntryGuard(Expects.ARRAY, source, ArrayKind(layout.element.dtype, layout.order, layout.dense, writeable))
    if unaligned := not example.flags.aligned:
        note_misaligned(ctx)
    array = entry.unbox(found, layout, lambda condition: entry.guard(condition, guard), False, writeable, unaligned)
    ctx.examples[array] = example
    actual = entry.shape(array)
    if isinstance(spec, Spec):
        shape = [_specified_size(ctx, size, wanted, source) for size, wanted in zip(actual, spec.shape)]
    else:
        eager = not ctx.policy.keeps_sizes
        shape = [_observe_int(ctx, actual[k], n, size_of(source, k), eager) for k, n in enumerate(example.shape)]
    return Array(array if shape == actual else entry.sized(array, shape), tuple(shape))


def _specified(ctx: Context, source: Source) -> Entry | None:
    """What the signature says of it."""
    if isinstance(source, Item):
        return outer.entry_at(source.key) if isinstance(outer := _specified(ctx, source.base), Nesting) else None
    return ctx.policy.specs.get(source.name) if isinstance(source, Argument) else None


def _specified_size(ctx: Context, size: Value, wanted: int | Symbol | None, source: Source) -> Value:
    """`size`, computed in a way that tells the optimiser all that the signature says of it."""
    entry, guard = ctx.entry, EntryGuard(Expects.SIGNATURE, source)
    if wanted is None:
        return size
    known = as_value(wanted) if isinstance(wanted, int) else entry.recall(wanted) if wanted.unique else None
    if known is None:
        assert isinstance(wanted, Symbol)
        divisor, remainder, least = wanted.divisor, wanted.remainder, wanted._smallest
        low, high = ((n - remainder) // divisor for n in (least, min(wanted.max or MAX_SIZE, MAX_SIZE)))
        times = entry.apply("floor_divide", entry.subtract(size, remainder), divisor)
        entry.guard(entry.all(entry.at_least(times, low), entry.at_most(times, high)), guard)
        known = entry.remember(wanted, entry.add(entry.multiply(entry.bounded(times, low, high), divisor), remainder))
    entry.guard(entry.equal(size, known), guard)
    return known


def _has_fixed_length(ctx: Context, example: tuple[Any, ...], source: Source) -> bool:
    """A tuple is worth a few compilations for different lengths, since shapes and axes come as tuples."""
    is_large = type(example) is tuple and len(example) <= MAX_TUPLE and _holds_too_many(example)
    if len(example) > MAX_TUPLE or (is_large and _may_leave_open(ctx, source)):
        return False
    keeps_changing = ctx.history.times_changed(length := LengthOf(source), len(example)) >= _PATIENCE
    may_vary = ctx.policy.generalise and length not in ctx.decisions.fixed
    return not has_dynamic_length(example) and not (keeps_changing and may_vary)


def _holds_too_many(example: tuple[Any, ...]) -> bool:
    """An item of nested tuples counts each time that it is reached."""
    pending, left = [example], MAX_NESTED_ITEMS
    while pending and left >= 0:
        left -= len(items := pending.pop())
        pending += [x for x in items[:MAX_TUPLE] if type(x) is tuple]
    return left < 0


def observe_tuple(ctx: Context, found: Value, example: tuple[Any, ...], source: Source) -> Virtual:
    entry, cls, count = ctx.entry, type(example), len(example)
    entry.guard(entry.equal(entry.length_of(found), count), EntryGuard(Expects.INT, LengthOf(source), count))
    items = (observe(ctx, entry.fetch("index", found, as_value(k)), x, Item(source, k)) for k, x in enumerate(example))
    return Virtual(protocol.build_tuple if cls is tuple else cls, tuple(items), found)


def _observe_attributes(ctx: Context, found: Value, example: Any, source: Source, *names: str) -> tuple[Abstract, ...]:
    return tuple(
        observe(ctx, ctx.entry.attribute_of(found, name), getattr(example, name), Attribute(source, name))
        for name in names
    )


def _exclude_compilable(ctx: Context, found: Value, example: Any, source: Source) -> None:
    """Code for an odd array or a huge int must not also catch the ordinary ones."""
    entry = ctx.entry
    if type(example) is int:
        fits = entry.emit(ops.UnboxWords(found), BOOL, *[I64] * wide_ints.MAX_WORDS).results[0]
        entry.guard(entry.invert(fits), EntryGuard(Expects.BIG_INT, source))
    elif type(example) is np.ndarray:
        dtype = entry.attribute_of(found, "dtype")
        guard = EntryGuard(Expects.ODD_ARRAY, source, str(example.dtype))
        entry.guard(entry.has_type(dtype, type(example.dtype)), guard)
        entry.guard(entry.is_same(entry.attribute_of(dtype, "isnative"), example.dtype.isnative), guard)
        entry.guard(entry.is_same(entry.attribute_of(dtype, "hasobject"), example.dtype.hasobject), guard)
