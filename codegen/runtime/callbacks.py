"""Calls a Python object on C's doubles, from any thread."""

from __future__ import annotations

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import as_double, c, c_int, provided, stack, word
from jitfront.ir.types import F64

DOUBLE = F64.dtype.num
NAN = 0x7FF8 << 48


def evaluate(function: int, numbers: int, count: int, as_array: int, out: int) -> int:
    """Store the result at `out`, and return 1; or NaN, and return 0.

    An exception stays pending, so that Python reports it when the library returns. Until then every call fails.
    """
    is_foreign_thread = not c.PyGILState_GetThisThreadState()
    gil = c_int.PyGILState_Ensure()
    items = 0 if c.PyErr_Occurred() else _boxed(function, numbers, count, as_array)
    result = frames.call_items(items) if items else 0
    number = 0
    if result and c_int.PyNumber_Check(result):
        number = c.PyNumber_Float(result)
    elif result:
        c.PyFloat_AsDouble(result)  # which raises, where PyNumber_Float would parse a string
    word[out] = word[number + at.NUMBER] if number else NAN
    c.Py_DecRef(number)
    c.Py_DecRef(result)
    if is_foreign_thread and not number:
        c.PyErr_WriteUnraisable(function)
    c.PyGILState_Release(gil)
    return number != 0


def _boxed(function: int, numbers: int, count: int, as_array: int) -> int:
    """A tuple of the function and its arguments; or 0."""
    arity = 1 if as_array else max(count, 0)
    items: int = c.PyTuple_New(1 + arity)
    if not items:
        return 0
    c.Py_IncRef(function)
    word[items + at.TUPLE_ITEMS] = function
    for index in range(arity):
        item = _array(numbers, count) if as_array else c.PyFloat_FromDouble(as_double(word[numbers, index]))
        if not item:
            c.Py_DecRef(items)
            return 0
        word[items + at.TUPLE_ITEMS, 1 + index] = item
    return items


def _array(numbers: int, count: int) -> int:
    """A copy, since the function may keep it."""
    shape = stack(1)
    word[shape] = count
    c.Py_IncRef(word[provided.dtypes, DOUBLE])
    array: int = provided.PyArray_NewFromDescr(provided.ndarray, word[provided.dtypes, DOUBLE], 1, shape, 0, 0, 0, 0)
    if array:
        c.memcpy(word[array + at.ARRAY_DATA], numbers, 8 * count)
    return array
