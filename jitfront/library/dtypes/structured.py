"""Structured arrays. A field is a view of the array, and a record is a view with no axes, so both write through."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.types import OBJECT, array_type
from jitfront.library.arrays import indexing
from jitfront.library.arrays.operands import native_type
from jitfront.library.language.objects import MODELS
from jitfront.library.primitives import require_type
from jitfront.specialise import containers
from jitfront.specialise.aborts import GiveUp, Unsupported
from jitfront.specialise.alignment import note_misaligned
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.entry_guards import observe
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.logical_dtypes import view_of_records
from jitfront.specialise.makers import as_recarray, record_in
from jitfront.specialise.naming import kind_of
from jitfront.specialise.registry import intrinsic, rule
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    External,
    Object,
    Virtual,
    class_of,
    made_by,
    make_tuple,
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
    if made_by(value, record_in, as_recarray):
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
        ctx.call(Const(_write), record, Const(name), value)
    return NONE


def _field_of(ctx: Context, record: Virtual, key: Abstract) -> Array:
    """By its name or its place."""
    array, name = _view_of(record), ctx.constant(key, "the field")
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
    return indexing.set_item(ctx, _field_of(ctx, record, key), _WHOLE, value)


def _attribute(ctx: Context, wrapper: Virtual, name: str) -> Array:
    """The field that is an attribute. To Numba every field is; to NumPy, one of the class's own hides it."""
    array = _view_of(wrapper)
    cls = array.element.dtype.type if wrapper.maker is record_in else np.recarray
    if name not in _names(array) or not (ctx.dialect or (cls is not np.void and not hasattr(cls, name))):
        raise Unsupported(Reason.ATTRIBUTE(name, wrapper))
    if array.element.dtype[name].names:  # whose own fields become attributes, with another dtype
        raise Unsupported(Reason.STRUCTURED_ARRAY("a nested record as an attribute"))
    return _field(ctx, array, name)


def _view_of(wrapper: Virtual) -> Array:
    view = wrapper.items[0]
    assert isinstance(view, Array)
    return view


@intrinsic
def _read_attribute(ctx: Context, wrapper: Virtual, name: Const) -> Abstract:
    array = _view_of(wrapper)
    if name.value in ("shape", "size", "ndim", "dtype") and not (ctx.dialect and name.value in _names(array)):
        return ctx.call(Const(getattr), array, name)
    field = _attribute(ctx, wrapper, name.value)
    return indexing.get_item(ctx, field, _WHOLE) if wrapper.maker is record_in else field


@intrinsic
def _write_attribute(ctx: Context, wrapper: Virtual, name: Const, value: Abstract) -> Abstract:
    """NumPy goes by `setfield`, which is much like an assignment to the whole field."""
    if wrapper.maker is as_recarray and name.value in ("shape", "dtype", "strides"):
        raise GiveUp(Reason.SET_ATTRIBUTE(name.value, "a recarray"))  # which the view of it would not follow
    return indexing.set_item(ctx, _attribute(ctx, wrapper, name.value), indexing.ELLIPSIS, value)


@intrinsic
def _index(ctx: Context, recarray: Virtual, index: Abstract) -> Abstract:
    found = indexing.get_item(ctx, _view_of(recarray), index)
    if not isinstance(found, Array) or found.element.kind != "V":
        return found
    if found.element is not _view_of(recarray).element:
        raise Unsupported(Reason.ARRAY_SUBCLASS("this index of a recarray"))
    return Virtual(as_recarray, (found,))


@intrinsic
def _assign(ctx: Context, recarray: Virtual, index: Abstract, value: Abstract) -> Abstract:
    return indexing.set_item(ctx, _view_of(recarray), index, value)


@intrinsic
def _copy(ctx: Context, wrapper: Virtual) -> Abstract:
    return Virtual(wrapper.maker, (ctx.call(Const(np.ndarray.copy), _view_of(wrapper)),))


@rule(view_of_records)
def _observe(ctx: Context, given: External) -> Abstract:
    entry, example, view = ctx.entry, given.example, np.asarray(given.example)
    assert given.source is not None
    is_record, left_to_python = type(example) is not np.recarray, Object(given.value, kind_of(example))
    if not view.dtype.names or array_type(view, unaligned=True) is None or not has_python(ctx):
        return left_to_python
    if is_record:  # NumPy gives no view of one that has its own memory, as a copy does
        owns_data = entry.attribute_of(entry.attribute_of(given.value, "flags"), "owndata")
        guard = EntryGuard(Expects.FACT, given.source, ("owns its data", example.flags.owndata))
        entry.guard(entry.is_same(owns_data, example.flags.owndata), guard)
        if example.flags.owndata:
            return left_to_python
    found = entry.emit(ops.Box.of_call(reference(np.asarray), given.value), OBJECT).result
    return Virtual(record_in if is_record else as_recarray, (observe(ctx, found, view, given.source),), given.value)


class _Record:
    """The methods of `np.void` and `np.record`."""

    __getitem__, __setitem__, __getattr__, __setattr__ = _read, _write, _read_attribute, _write_attribute
    copy = _copy

    def item(self: Any) -> Any:
        fields = [self[name] for name in self.dtype.names]
        for field in fields:
            require_type(field, np.generic, "a number")
        return tuple([field.item() for field in fields])

    tolist = item


class _Recarray:
    __getitem__, __setitem__, __getattr__, __setattr__ = _index, _assign, _read_attribute, _write_attribute
    copy = _copy


MODELS[record_in], MODELS[as_recarray] = _Record, _Recarray
