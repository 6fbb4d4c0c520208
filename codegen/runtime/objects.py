"""Reads, writes and tests Python objects. Each `read_` returns a new reference, to `default` if it finds nothing."""

from __future__ import annotations

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import c, c_int, inline, int32, provided, stack, word


@inline
def type_flags(value: int) -> int:
    flags: int = word[word[value + at.TYPE] + at.TYPE_FLAGS]
    return flags


def _either(found: int, default: int) -> int:
    result = found if found else default
    c.Py_IncRef(result)
    return result


def read_global(frame: int, function: int, key: int, default: int) -> int:
    frames.hold_gil(frame)
    found = 0
    if word[function + at.TYPE] == c.PyFunction_Type:
        found = c.PyDict_GetItem(word[function + at.FUNCTION_GLOBALS], key)
        if not found:
            found = c.PyDict_GetItem(word[function + at.FUNCTION_BUILTINS], key)
    return _either(found, default)


def read_attribute(frame: int, holder: int, key: int, default: int) -> int:
    frames.hold_gil(frame)
    found: int = c._PyObject_GenericGetAttrWithDict(holder, key, 0, 1)  # which makes no error for a missing one
    if found:
        return found
    c.PyErr_Clear()
    return _either(0, default)


def read_code(frame: int, holder: int, key: int, default: int) -> int:
    """`__code__`, which every call reads of each function that is compiled in."""
    frames.hold_gil(frame)
    if word[holder + at.TYPE] != c.PyFunction_Type:
        return read_attribute(frame, holder, key, default)
    return _either(word[holder + at.FUNCTION_CODE], default)


def read_class(frame: int, holder: int, key: int, default: int) -> int:
    frames.hold_gil(frame)
    return _either(c._PyType_Lookup(holder, key) if type_flags(holder) & at.IS_TYPE else 0, default)


def read_item(frame: int, holder: int, key: int, default: int) -> int:
    frames.hold_gil(frame)
    return _either(c.PyDict_GetItem(holder, key), default)


def read_index(frame: int, holder: int, index: int, default: int) -> int:
    frames.hold_gil(frame)
    flags = type_flags(holder)
    found = 0
    if flags & (at.IS_LIST | at.IS_TUPLE) and index < word[holder + at.LENGTH]:
        found = word[word[holder + at.LIST_ITEMS] if flags & at.IS_LIST else holder + at.TUPLE_ITEMS, index]
    return _either(found, default)


def set_index(holder: int, index: int, value: int) -> int:
    """`holder[index] = value`. Negative if it raised."""
    is_list = word[holder + at.TYPE] == c.PyList_Type
    if is_list and index >= 0 and index < word[holder + at.LENGTH]:
        items = word[holder + at.LIST_ITEMS]
        dropped = word[items, index]
        c.Py_IncRef(value)
        word[items, index] = value
        c.Py_DecRef(dropped)
        return 0
    key = c.PyLong_FromLongLong(index)
    if not key:
        return -1
    status: int = c_int.PyObject_SetItem(holder, key, value)
    c.Py_DecRef(key)
    return status


def length(frame: int, value: int) -> int:
    frames.hold_gil(frame)
    # Deques, dicts and strings keep their length where lists and tuples do.
    sized = type_flags(value) & (at.IS_LIST | at.IS_TUPLE | at.IS_SEQUENCE | at.IS_DICT | at.IS_STR)
    return word[value + at.LENGTH] if sized else 0


def equals(frame: int, value: int, constant: int) -> int:
    if word[value + at.TYPE] != word[constant + at.TYPE]:
        return 0
    frames.hold_gil(frame)
    outcome: int = c_int.PyObject_RichCompareBool(value, constant, 2)
    if outcome < 0:
        c.PyErr_Clear()
    return outcome > 0


def is_small_int(frame: int, value: int) -> int:
    if word[value + at.TYPE] != c.PyLong_Type:
        return 0
    frames.hold_gil(frame)
    overflowed = stack(1)
    c.PyLong_AsLongLongAndOverflow(value, overflowed)
    return not int32[overflowed]


def float_errors_ignored(frame: int) -> int:
    frames.hold_gil(frame)
    return errstate_is_quiet()


@inline
def errstate_is_quiet() -> int:
    return not errstate_modes() & at.ERRSTATE_BEYOND_WARN


@inline
def errstate_modes() -> int:
    found = stack(1)
    c.PyContextVar_Get(provided.errstate, 0, found)
    modes: int = int32[word[word[found] + at.CAPSULE_POINTER] + at.ERRSTATE_MODES]
    frames.release_mortal(word[found])
    return modes
