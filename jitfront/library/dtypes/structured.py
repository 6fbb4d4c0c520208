"""Structured arrays. A field is a view of the array, and a record is a view with no axes, so both write through."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays import indexing
from jitfront.library.arrays.operands import native_type
from jitfront.library.language.objects import MODELS
from jitfront.specialise import containers
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.alignment import note_misaligned
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.registry import intrinsic, rule
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    Virtual,
    class_of,
    made_by,
    make_tuple,
    record_in,
    tuple_items,
)

_WHOLE = make_tuple([])


def _names(array: Array) -> tuple[str, ...]:
    return array.element.dtype.names or ()


def _field(ctx: Context, array: Array, name: str) -> Array:
    if name not in _names(array):
        raise Unsupported(Reason.STRUCTURED_ARRAY(f"the unknown field {name!r}"))
    fields: Any = array.element.dtype.fields
    dtype, offset = fields[name]
    if 0 in dtype.shape:
        raise Unsupported(Reason.STRUCTURED_ARRAY("an empty field"))
    note_misaligned(ctx)
    return ctx.array(ctx.b.field(array.value, native_type(dtype.base), offset, dtype.shape))


def _named_view(ctx: Context, array: Array, index: Abstract) -> Array | None:
    """The view for a name or a list of names. None for any other index."""
    if class_of(index) is str:
        return _field(ctx, array, ctx.constant(index, "the name of a field"))
    items = containers.known_items(ctx, index) if class_of(index) is list else None
    if not items or class_of(items[0]) is not str:
        return None
    names = [ctx.constant(item, "the name of a field") for item in items]
    if len(set(names).intersection(_names(array))) < len(names):
        raise Unsupported(Reason.STRUCTURED_ARRAY("an unknown or repeated field"))
    return ctx.array(ctx.b.field(array.value, native_type(array.element.dtype[names]), 0))


# NumPy's methods for a record stand for those of an array of records too.


@rule(np.void.__getitem__)
def get_item(ctx: Context, array: Array, index: Abstract, /) -> Abstract:
    return _named_view(ctx, array, index) or indexing.get_elements(ctx, array, index)


@rule(np.void.__setitem__)
def set_item(ctx: Context, array: Array, index: Abstract, value: Abstract, /) -> Abstract:
    if view := _named_view(ctx, array, index):
        return indexing.set_item(ctx, view, indexing.ELLIPSIS, value)
    if made_by(value, record_in):
        value = value.items[0]
    elif (items := tuple_items(value)) is not None:
        return _set_fields(ctx, array, index, items)
    if not isinstance(value, Array) or value.element is not array.element:
        raise Unsupported(Reason.IN_PLACE_OF(value, "records of the same dtype"))
    return indexing.set_elements(ctx, array, index, value)


def _set_fields(ctx: Context, array: Array, index: Abstract, values: tuple[Abstract, ...]) -> Abstract:
    record = indexing.get_elements(ctx, array, index)
    if not made_by(record, record_in) or len(values) != len(_names(array)):
        raise Unsupported(Reason.STRUCTURED_ARRAY("a tuple that is not one whole record"))
    for name, value in zip(_names(array), values):
        ctx.call(Const(_Record.__setitem__), record, Const(name), value)
    return NONE


def _field_of(ctx: Context, record: Virtual, key: Abstract) -> Array:
    """By its name or its place."""
    (array,) = record.items
    assert isinstance(array, Array)
    name = ctx.constant(key, "the field")
    if type(name) is int and -len(_names(array)) <= name < len(_names(array)):
        name = _names(array)[name]
    if type(name) is not str:
        raise Unsupported(Reason.IN_PLACE_OF(key, "a field"))
    return _field(ctx, array, name)


@intrinsic
def _read(ctx: Context, record: Virtual, key: Abstract) -> Abstract:
    return indexing.get_item(ctx, _field_of(ctx, record, key), _WHOLE)


@intrinsic
def _write(ctx: Context, record: Virtual, key: Abstract, value: Abstract) -> Abstract:
    field = _field_of(ctx, record, key)
    return split(ctx, [value], lambda one: indexing.set_item(ctx, field, _WHOLE, one[0]))


class _Record:
    """The methods of `np.void`."""

    __getitem__, __setitem__ = _read, _write


MODELS[record_in] = _Record
