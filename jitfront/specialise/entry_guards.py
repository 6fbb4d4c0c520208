"""Turns the objects that a call starts with into abstract values, under guards at the function's entry."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from types import MethodType
from typing import Any, cast

import numpy as np

from jitfront.frontend import protocol
from jitfront.helpers import Constexpr
from jitfront.ir import ops
from jitfront.ir.builder import as_value, reference
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, MAX_SIZE, ArrayType, array_type
from jitfront.mutability import has_dynamic_length, is_marked
from jitfront.signature import Spec, Symbol
from jitfront.specialise import registry
from jitfront.specialise.context import Context
from jitfront.specialise.reporting import kind_of
from jitfront.specialise.type_feedback import MAX_TUPLE, fetch, is_constant, is_readable, is_same, test, unbox
from jitfront.specialise.values import (
    Abstract,
    Array,
    Const,
    External,
    Object,
    Path,
    Scalar,
    Virtual,
    as_scalar,
    bound_method,
    is_namedtuple,
    unwrapped,
)

MAX_NESTING = 32
"""What lies deeper in the arguments is a Python object."""
MAX_OBSERVED = 2048
"""What comes after this many values is too."""

_PATIENCE = 3  # compilations for which a changing string or length of a tuple stays constant


class Parameter(str):
    """The start of a path into the arguments. Any other leads to something that the function captured."""


def observe(ctx: Context, found: Value, example: Any, path: Path) -> Abstract:
    """The abstract value of the entry's object `found`, which in this call is `example`."""
    entry, cls, name = ctx.entry, type(example), "".join(path)
    if is_marked(example):
        ctx.decisions.declared.add(path)
    if (number := as_scalar(Const(example))) and (cls is not bool or _is_declared(ctx, path)):
        _note(ctx, name, cls.__name__)
        value = unbox(entry, found, number.type, lambda c: entry.guard(c, f"{name} is {cls.__name__}"), number.python)
        if cls is not int:
            return Scalar(value, number.python)
        value = _observe_int(ctx, value, example, path, isinstance(path[0], Parameter))
        return Const(example) if value == as_value(example) else Scalar(value, True)
    if cls is np.ndarray and (layout := array_type(example)):
        return _observe_array(ctx, found, example, layout, path)
    restless = cls is str and ctx.policy.generalise and ctx.history.times_changed(path, example) > _PATIENCE
    if (cls in (bool, Constexpr) or is_constant(example)) and not restless:
        entry.guard(is_same(entry, found, example), f"{name} is {_note(ctx, name, _short(example))}")
        return bound_method(Const(Constexpr.__call__), Const(example)) if cls is Constexpr else Const(example)
    entry.guard(test(entry, ops.HasType(found, reference(cls))), f"{name} is {_note(ctx, name, _instance_of(cls))}")
    if cls in registry.UNWRAPPERS and (meaning := registry.meaning_of(registry.UNWRAPPERS[cls])):
        return cast(Abstract, meaning.function(ctx, External(found, example, path)))
    if len(path) < MAX_NESTING and len(entry.values) < 8 * MAX_OBSERVED:
        if (cls is tuple or is_namedtuple(cls)) and len(example) <= MAX_TUPLE and not _is_restless(ctx, example, path):
            return _observe_tuple(ctx, found, example, path)
        if cls in (slice, range):
            return Virtual(cls, _observe_attributes(ctx, found, example, path, ("start", "stop", "step")), found)
        if cls is MethodType:
            return Virtual(cls, _observe_attributes(ctx, found, example, path, ("__func__", "__self__")), found)
        if cls in registry.WRAPPERS:
            return Virtual(unwrapped, _observe_attributes(ctx, found, example, path, [registry.WRAPPERS[cls]]), found)
        if is_readable(example):
            return External(found, example, path)
    _exclude_compilable(ctx, found, example, name)
    return Object(found, kind_of(example))


def _note(ctx: Context, name: str, text: str) -> str:
    ctx.decisions.seen[name] = text
    return text


def _is_declared(ctx: Context, path: Path) -> bool:
    """Whether `mutable` or the signature has made it a run-time input."""
    in_signature = isinstance(path[0], Parameter) and path[0] in ctx.policy.specs
    return in_signature or any(path[:end] in ctx.decisions.declared for end in range(1, len(path) + 1))


def _observe_int(ctx: Context, value: Value, example: int, path: Path, eager: bool, declared: bool = True) -> Value:
    """`value` as a constant at first, and as a symbol once it has changed (if `eager`: once much else has)."""
    entry, policy, name = ctx.entry, ctx.policy, "".join(path)
    changed = ctx.history.times_changed(path, example)
    declared = declared and _is_declared(ctx, path)
    learned = policy.generalise and (changed or (eager and policy.generalise_all)) and path not in ctx.decisions.fixed
    if not declared and not learned:
        entry.guard(entry.apply("equal", value, example), f"{name} == {_note(ctx, name, str(example))}")
        return as_value(example)
    _note(ctx, name, f"{example} (any)")
    if abs(example) <= MAX_SIZE and not declared:  # so that arithmetic with sizes needs no overflow checks
        small = entry.all(entry.apply("greater_equal", value, -MAX_SIZE), entry.apply("less_equal", value, MAX_SIZE))
        entry.guard(small, f"abs({name}) <= 2**48")
        value = entry.bounded(value, -MAX_SIZE, MAX_SIZE)
    if not declared:
        ctx.origins[value] = path
    return value


def observe_length(ctx: Context, found: Value, example: Any, path: Path) -> Value:
    length = ctx.entry.bounded(ctx.entry.emit("length", [found], [I64]).result, 0, MAX_SIZE)
    declared = has_dynamic_length(example)
    return _observe_int(ctx, length, len(example), (*path, ".__len__()"), eager=False, declared=declared)


def _observe_array(ctx: Context, found: Value, example: Any, layout: ArrayType, path: Path) -> Array:
    entry, name, writeable = ctx.entry, "".join(path), bool(example.flags.writeable)
    spec = ctx.policy.specs.get(path[0]) if isinstance(path[0], Parameter) else None
    if spec is not None and layout.rank:
        layout = replace(layout, dense=False)  # so that slices share its compilation
    text = _note(ctx, name, f"a {'' if writeable else 'read-only '}{_layout_text(layout)}")
    array = unbox(entry, found, layout, lambda condition: entry.guard(condition, f"{name} is {text}"), False, writeable)
    ctx.examples[array] = example
    actual = entry.shape(array)
    if isinstance(spec, Spec):
        shape = [_specified_size(ctx, size, wanted, name) for size, wanted in zip(actual, spec.shape)]
    else:
        shape = [_observe_int(ctx, actual[k], n, (*path, f".shape[{k}]"), True) for k, n in enumerate(example.shape)]
    return Array(array if shape == actual else entry.sized(array, shape), tuple(shape))


def _specified_size(ctx: Context, size: Value, wanted: int | Symbol | None, name: str) -> Value:
    """`size` in a form that tells the optimiser all that the signature says of it."""
    entry = ctx.entry
    if wanted is None:
        return size
    known = as_value(wanted) if isinstance(wanted, int) else entry.recall(wanted) if wanted.unique else None
    if known is None:
        assert isinstance(wanted, Symbol)
        divisor, remainder, least = wanted.divisor, wanted.remainder, wanted._smallest
        low, high = ((n - remainder) // divisor for n in (least, min(wanted.max or MAX_SIZE, MAX_SIZE)))
        times = entry.apply("floor_divide", entry.subtract(size, remainder), divisor)
        in_range = entry.all(entry.apply("greater_equal", times, low), entry.apply("less_equal", times, high))
        entry.guard(in_range, f"{name} fits the signature")
        known = entry.remember(wanted, entry.add(entry.multiply(entry.bounded(times, low, high), divisor), remainder))
    entry.guard(entry.apply("equal", size, known), f"{name} fits the signature")
    return known


def _is_restless(ctx: Context, example: tuple[Any, ...], path: Path) -> bool:
    """A tuple is worth a few compilations for different lengths, since shapes and axes come as tuples."""
    key = (*path, ".__len__()")
    changes = ctx.history.times_changed(key, len(example))
    return has_dynamic_length(example) or (
        ctx.policy.generalise and key not in ctx.decisions.fixed and changes >= _PATIENCE
    )


def _observe_tuple(ctx: Context, found: Value, example: tuple[Any, ...], path: Path) -> Virtual:
    entry, cls, name = ctx.entry, type(example), f"len({''.join(path)})"
    length = entry.emit("length", [found], [I64]).result
    entry.guard(entry.apply("equal", length, len(example)), f"{name} == {_note(ctx, name, str(len(example)))}")
    items = (
        observe(ctx, fetch(entry, "index", found, as_value(place)), item, (*path, f"[{place}]"))
        for place, item in enumerate(example)
    )
    return Virtual(protocol.build_tuple if cls is tuple else cls, tuple(items), found)


def _observe_attributes(
    ctx: Context, found: Value, example: Any, path: Path, names: Sequence[str]
) -> tuple[Abstract, ...]:
    return tuple(
        observe(ctx, fetch(ctx.entry, "attribute", found, reference(name)), getattr(example, name), (*path, f".{name}"))
        for name in names
    )


def _exclude_compilable(ctx: Context, found: Value, example: Any, name: str) -> None:
    """Code for an odd array or a huge int must not also catch the ordinary ones."""
    entry = ctx.entry
    if type(example) is int:
        fits = test(entry, ops.Matches(found, type=str(I64), python=True, writeable=True))
        entry.guard(entry.invert(fits), f"{name} needs more than 64 bits")
    elif type(example) is np.ndarray:
        dtype, flags = (fetch(entry, "attribute", found, reference(key)) for key in ("dtype", "flags"))
        expectation = f"{name} is {_note(ctx, name, f'an array of {example.dtype} that only Python can take')}"
        entry.guard(test(entry, ops.HasType(dtype, reference(type(example.dtype)))), expectation)
        for holder, own, key in ((dtype, example.dtype, "isnative"), (flags, example.flags, "aligned")):
            held = fetch(entry, "attribute", holder, reference(key))
            entry.guard(is_same(entry, held, getattr(own, key)), expectation)


def _layout_text(layout: ArrayType) -> str:
    order = "" if layout.order == tuple(range(layout.rank)) else f" in the axis order {layout.order}"
    return f"{'' if layout.dense else 'strided '}{layout.rank}-d {layout.element.dtype} array{order}"


def _instance_of(cls: type) -> str:
    return f"a {cls.__name__}" + ("" if registry.is_standard(cls.__module__) else f" (of the class at {id(cls):#x})")


def _short(example: Any) -> str:
    if isinstance(example, str | bytes | bool | np.dtype | None):
        return repr(example)[:60]
    name = getattr(example, "co_qualname", None) or registry.name_of(example)
    return name if registry.is_standard(getattr(example, "__module__", None)) else f"{name} at {id(example):#x}"
