"""Answers to the library's commonest calls, which ask about ranks, shapes, options and tuples, and emit nothing.

Each gives just what the rule for its function would, or None where that takes more than a look at the arguments.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitfront.frontend import protocol
from jitfront.specialise.context import Context
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    Scalar,
    Virtual,
    VirtualContainer,
    class_of,
    python_number,
)

Shortcut = Callable[[Context, list[Abstract]], Abstract | None]

_TRUE, _FALSE = Const(True), Const(False)
_TUPLE = protocol.build_tuple
_PLAIN = (int, bool, str, type(None))
_OF_DTYPES = ("kind", "itemsize", "type")


def is_bound(value: Abstract) -> bool:
    """Whether it is sure to be."""
    return value.value is not protocol.UNBOUND if type(value) is Const else type(value) is not Choice


def _attribute(ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    owner, name = arguments[:2]
    if type(name) is not Const:
        return None
    if type(owner) is Array:
        if name.value == "ndim":
            return Const(len(owner.shape))
        if name.value == "shape":
            return Virtual(_TUPLE, tuple(map(python_number, owner.shape)))
        return Const(owner.element.dtype) if name.value == "dtype" else None
    if type(owner) is Const and isinstance(owner.value, np.dtype) and name.value in _OF_DTYPES:
        return Const(getattr(owner.value, name.value))
    return None


def _is(same: Const, different: Const, ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    a, b = arguments
    if type(b) is not Const:
        return None
    if type(a) is Const:
        return same if a.value is b.value else different
    cls = class_of(a)
    return different if cls is not None and cls is not type(b.value) else None


def _truth(yes: Const, no: Const, ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    (value,) = arguments
    if type(value) is Const and type(value.value) in _PLAIN:
        return yes if value.value else no
    if type(value) is Virtual and value.maker is _TUPLE:
        return yes if value.items else no
    return None


def _of_ints(function: Callable[[int, int], Any], ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    a, b = arguments
    if type(a) is Const and type(b) is Const and type(a.value) is int and type(b.value) is int:
        return Const(function(a.value, b.value))
    return None


def _equal(same: Const, different: Const, ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    a, b = arguments
    if type(a) is Const and type(b) is Const and _compares_plainly(a.value) and _compares_plainly(b.value):
        if isinstance(a.value, np.dtype) == isinstance(b.value, np.dtype):
            return same if a.value == b.value else different
    return None


def _compares_plainly(value: object) -> bool:
    return type(value) in _PLAIN or isinstance(value, np.dtype)


def _contains(ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    whole, item = arguments
    if type(whole) is not Virtual or whole.maker is not _TUPLE or type(item) is not Const:
        return None
    values = [x.value for x in (item, *whole.items) if type(x) is Const and type(x.value) in _PLAIN]
    return Const(values[0] in values[1:]) if len(values) == 1 + len(whole.items) else None


def _slice(ctx: Context, bounds: list[Abstract]) -> Abstract | None:
    return Virtual(slice, (*bounds, NONE)) if len(bounds) == 2 else None


def _tuple(ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    if len(arguments) == 1 and type(ref := arguments[0]) is VirtualContainer and ref.cls is list:
        return None if ctx.being_sorted else Virtual(_TUPLE, ctx.content(ref).items)
    return None


def _make_function(ctx: Context, fields: list[Abstract]) -> Abstract | None:
    return Virtual(protocol.make_function, (*fields[:-1], NONE))  # the library has no use for its annotations


def _store_cell(ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    cell, value = arguments
    if type(cell) is not VirtualContainer:
        return None
    ctx.update(cell, Virtual(protocol.make_cell, (value,)))
    return NONE


def _add(ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    a, b = arguments
    if type(a) is Virtual and type(b) is Virtual and a.maker is b.maker is _TUPLE:
        return Virtual(_TUPLE, a.items + b.items)
    return _of_ints(operator.add, ctx, arguments)


def _item(ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    whole, index = arguments
    if type(whole) is not Virtual or whole.maker is not _TUPLE:
        return None
    items = whole.items
    if type(index) is Const:
        return items[index.value] if type(index.value) is int and -len(items) <= index.value < len(items) else None
    if type(index) is Virtual and index.maker is slice:
        bounds = [x.value for x in index.items if type(x) is Const and (x.value is None or type(x.value) is int)]
        if len(bounds) == 3 and bounds[2] != 0:
            return Virtual(_TUPLE, items[slice(*bounds)])
    return None


def _length(ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    (value,) = arguments
    if type(value) is Array and value.shape:
        return python_number(value.shape[0])
    return Const(len(value.items)) if type(value) is Virtual and value.maker is _TUPLE else None


def _unpack(ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    value, count = arguments
    fits = type(value) is Virtual and value.maker is _TUPLE and count == Const(len(value.items))
    return value if fits else None


def _isinstance(ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    value, classes = arguments
    if type(value) not in (Array, Const, Scalar) and not (type(value) is Virtual and value.maker is _TUPLE):
        return None
    listed = classes.items if type(classes) is Virtual else (classes,)
    wanted = tuple([x.value for x in listed if type(x) is Const and type(x.value) is type])
    return Const(issubclass(class_of(value) or object, wanted)) if len(wanted) == len(listed) else None


def _load_cell(ctx: Context, arguments: list[Abstract]) -> Abstract | None:
    cell = arguments[0]
    if type(cell) is VirtualContainer and is_bound(value := ctx.state.heap[cell.number].items[0]):
        return value
    return None


_ON_INTS = (operator.sub, operator.mul, operator.lt, operator.le, operator.gt, operator.ge)
_SHORTCUTS: dict[Any, Shortcut] = {
    **{function: partial(_of_ints, function) for function in _ON_INTS},
    getattr: _attribute,
    isinstance: _isinstance,
    len: _length,
    slice: _slice,
    tuple: _tuple,
    operator.add: _add,
    operator.contains: _contains,
    operator.eq: partial(_equal, _TRUE, _FALSE),
    operator.ne: partial(_equal, _FALSE, _TRUE),
    operator.getitem: _item,
    operator.is_: partial(_is, _TRUE, _FALSE),
    operator.is_not: partial(_is, _FALSE, _TRUE),
    operator.not_: partial(_truth, _FALSE, _TRUE),
    operator.truth: partial(_truth, _TRUE, _FALSE),
    protocol.build_tuple: lambda ctx, items: Virtual(_TUPLE, tuple(items)),
    protocol.load_cell: _load_cell,
    protocol.make_function: _make_function,
    protocol.store_cell: _store_cell,
    protocol.unpack: _unpack,
}
SHORTCUTS = {id(function): shortcut for function, shortcut in _SHORTCUTS.items()}
"""By the `id` of the function, for calls without keywords."""
