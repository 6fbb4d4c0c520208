"""Reads CPython's objects from Python as `runtime/object_layout.py` describes them, and checks that description."""

from __future__ import annotations

import ctypes
import functools
import sys
from array import array
from collections import deque
from types import CellType, MemberDescriptorType

from jitfront.codegen.process import peek, python_api
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.layout import LENGTH
from jitfront.codegen.system.support import NoNativeCode

_DEALLOCATE_SLOT, _TRAVERSE_SLOT, _FINALISE_SLOT, _NEW_SLOT, _COMPARE_SLOT, _BASE_SLOT = 52, 71, 80, 65, 67, 48


def _byte(address: int) -> int:
    return peek(address, ctypes.c_ubyte)


def shares_keys(cls: type) -> bool:
    """Whether its instances start with their attributes in an array of values."""
    return bool(cls.__flags__ & py.HAS_VALUES and peek(id(cls) + py.SHARED_KEYS))


def _values(instance: object) -> int:
    """Their address, or 0."""
    if not shares_keys(type(instance)):
        return 0
    table = peek(id(instance) + py.MANAGED_DICT)
    if py.VALUES_ARE_EMBEDDED:
        values = id(instance) + type(instance).__basicsize__
        return values if not table and _byte(values + py.VALUES_VALID) else 0
    return (table + 1) * (table & 1) if py.VALUES_ARE_TAGGED else peek(id(instance) + py.VALUES_POINTER)


def _entries(keys: int) -> int:
    return keys + py.KEYS_INDICES + (1 << _byte(keys + py.KEYS_LOG_INDEX_BYTES))


def _order(values: int) -> list[int]:
    used = _byte(values + py.VALUES_USED)
    if py.VALUES_ARE_EMBEDDED:
        return [_byte(values + py.FIRST_VALUE + 8 * _byte(values + py.VALUES_ROOM) + k) for k in range(used)]
    return [_byte(values + py.VALUES_USED - 1 - k) for k in range(used)]


def own_names(instance: object) -> list[str]:
    """`list(vars(instance))`, which would give it a dict, and so slow down every later access to it."""
    require_known_layouts()
    if not (values := _values(instance)):
        return list(object.__getattribute__(instance, "__dict__"))
    keys = peek(id(type(instance)) + py.SHARED_KEYS)
    places = (k for k in range(peek(keys + py.KEYS_COUNT)) if peek(values + py.FIRST_VALUE + 8 * k))
    return [str(ctypes.py_object.from_address(_entries(keys) + py.STRING_ENTRY * k).value) for k in places]


class _Written:
    """A class that is written in Python."""


def holds_only_attributes(cls: type) -> bool:
    """Whether its instances have either slots or values, and beside those at most weak references."""
    bases = cls.__mro__[:-1]
    slots = sum(type(held) is MemberDescriptorType for base in bases for held in vars(base).values())
    return (
        all(peek(id(base) + py.DEALLOCATOR) == peek(id(_Written) + py.DEALLOCATOR) for base in bases)
        and cls.__basicsize__ == py.FIRST_SLOT + 8 * (slots + (cls.__weakrefoffset__ > 0))
        and (shares_keys(cls) and not slots if cls.__dictoffset__ else True)
    )


def _classes_agree() -> bool:
    class Slotted:
        __slots__ = ("first", "second")

        def __del__(self) -> None: ...

    slot_of = python_api("PyType_GetSlot", ctypes.c_size_t, ctypes.py_object, ctypes.c_int)
    slots = {
        py.DEALLOCATOR: _DEALLOCATE_SLOT,
        py.TRAVERSE: _TRAVERSE_SLOT,
        py.FINALISER: _FINALISE_SLOT,
        py.NEW: _NEW_SLOT,
        py.COMPARE: _COMPARE_SLOT,
        py.BASE: _BASE_SLOT,
    }
    descriptor = vars(Slotted)["second"]
    getattr(Slotted, "first", None)  # a look-up gives the class a version, and a change takes it away
    version = peek(id(Slotted) + py.VERSION_TAG, ctypes.c_int)
    Slotted.changed = True  # type: ignore[attr-defined]
    return (
        all(peek(id(Slotted) + offset) == slot_of(Slotted, number) for offset, number in slots.items())
        and version != peek(id(Slotted) + py.VERSION_TAG, ctypes.c_int)
        and peek(id(Slotted) + py.BASIC_SIZE) == Slotted.__basicsize__
        and peek(id(type(sys)) + py.DICT_OFFSET) == type(sys).__dictoffset__
        and peek(id(descriptor) + py.MEMBER_OWNER) == id(Slotted)
        and peek((member := peek(id(descriptor) + py.MEMBER)) + py.MEMBER_TYPE, ctypes.c_int) == py.OBJECT_MEMBER
        and peek(member + py.MEMBER_OFFSET) == Slotted.__basicsize__ - 8
        and not peek(member + py.MEMBER_FLAGS, ctypes.c_int)
    )


def _instances_agree() -> bool:
    class Plain:
        def __init__(self, *names: str) -> None:
            for name in names:
                setattr(self, name, name)

    _, instance, with_dict = Plain("a", "b", "c"), Plain("c", "a"), Plain("b")
    table = id(vars(with_dict))
    return (
        peek(id(with_dict) + py.MANAGED_DICT) == table
        and (keys := peek(table + py.DICT_KEYS)) == peek(id(Plain) + py.SHARED_KEYS)
        and peek(keys + py.KEYS_COUNT) == 3
        and peek(peek(table + py.DICT_VALUES) + py.FIRST_VALUE + 8) == id("b")
        and not _values(with_dict)
        and (values := _values(instance)) != 0
        and [peek(values + py.FIRST_VALUE + 8 * k) for k in range(3)] == [id("a"), 0, id("c")]
        and _order(values) == [2, 0]
    )


def _containers_agree() -> bool:
    items, cell = [None] * 5, CellType(sys)
    named, numbered = {"a": None, "b": items}, {1: None}
    keys = peek(id(named) + py.DICT_KEYS)
    return (
        list.__basicsize__ + 8 * peek(id(items) + py.LIST_ROOM) == items.__sizeof__()
        and (not py.TUPLE_HASH or hash(pair := (1, sys)) == peek(id(pair) + py.TUPLE_HASH, ctypes.c_ssize_t))
        and peek(id(cell) + py.CELL_CONTENTS) == id(sys)
        and peek(id(named) + py.NEXT_TRACKED) != 0
        and not peek(id(named) + py.DICT_VALUES)
        and not peek(id(named) + py.DICT_VERSION) & py.DICT_WATCHERS
        and peek(keys + py.KEYS_COUNT) == 2
        and _byte(keys + py.KEYS_ARE_STRINGS) != 0
        and not _byte(peek(id(numbered) + py.DICT_KEYS) + py.KEYS_ARE_STRINGS)
        and [peek(_entries(keys) + py.STRING_ENTRY + 8 * k) for k in range(2)] == [id("b"), id(items)]
    )


def _probes_agree() -> bool:
    table = {1: None, 65: sys}  # the second jumps from slot 1 to slot 5 * 1 + 1 + (65 >> 5)
    keys = peek(id(table) + py.DICT_KEYS)
    return (
        _byte(keys + py.KEYS_LOG_SIZE) == 3
        and [peek(keys + py.KEYS_INDICES + slot, ctypes.c_byte) for slot in range(3)] == [1, 0, py.NO_ENTRY]
        and [peek(_entries(keys) + py.GENERAL_ENTRY + 8 * k) for k in range(3)] == [65, id(65), id(sys)]
    )


def _sets_agree() -> bool:
    members = set([1, 9, 5])  # in this order, as the first two want the same slot
    members.pop()
    fields = [peek(id(members) + offset) for offset in (py.SET_FILLED, py.SET_USED, py.SET_MASK, py.SET_FINGER)]
    table, dummy = peek(id(members) + py.SET_TABLE), ctypes.c_size_t.in_dll(ctypes.pythonapi, "_PySet_Dummy").value
    return (
        fields == [3, 2, 7, 2]
        and [peek(table + py.SET_ENTRY * slot) for slot in (0, 1, 5, 6)] == [0, dummy, id(5), id(9)]
        and peek(table + py.SET_ENTRY * 5 + py.SET_ENTRY_HASH) == 5
    )


def _deques_agree() -> bool:
    queue = deque[int](maxlen=99)
    for number in range(py.DEQUE_BLOCK_LENGTH):  # from the middle of one block to that of the next
        queue.append(number)
    changes = peek(id(queue) + py.DEQUE_CHANGES)
    queue.pop()
    ends = {0: py.DEQUE_BLOCK_LENGTH // 2, 8: py.DEQUE_BLOCK_LENGTH // 2 - 2}
    items = (peek(peek(id(queue) + py.DEQUE_BLOCKS + end) + py.DEQUE_BLOCK_ITEMS + 8 * k) for end, k in ends.items())
    return (
        [peek(id(queue) + x) for x in (LENGTH, py.DEQUE_CHANGES, py.DEQUE_MAXLEN)] == [len(queue), changes + 1, 99]
        and all(peek(id(queue) + py.DEQUE_PLACES + end) == place for end, place in ends.items())
        and list(items) == [id(queue[0]), id(queue[-1])]
    )


def _ints_agree() -> bool:
    number, small = -(7 + (9 << py.DIGIT_BITS)), range(py.LEAST_SMALL_INT, py.GREATEST_SMALL_INT + 1)
    return (
        peek(id(number) + py.INT_SIZE, ctypes.c_ssize_t) == (2 << 3 | 2 if py.INTS_ARE_TAGGED else -2)
        and [peek(id(number) + py.INT_DIGITS + 4 * k, ctypes.c_int) for k in range(2)] == [7, 9]
        and all(id(k) == id(0) + k * py.SMALL_INT_BYTES for k in small)
        and (peek(id(1), ctypes.c_int) < 0) == py.HAS_IMMORTALS
    )


def _texts_agree() -> bool:
    def state(text: str) -> tuple[int, bool, bool]:
        bits = peek(id(text) + py.STR_STATE, ctypes.c_uint)
        return bits >> py.STR_WIDTH_SHIFT & 7, bool(bits & py.STR_IS_COMPACT), bool(bits & py.STR_IS_ASCII)

    narrow, wide, data = "".join("abc"), "".join("\u0101\u0102"), bytes(range(5))
    return (
        (state(narrow), state(wide)) == ((1, True, True), (2, True, False))
        and (_byte(id(narrow) + py.ASCII_DATA), peek(id(wide) + py.WIDE_DATA, ctypes.c_ushort)) == (ord("a"), 0x101)
        and not peek(id(wide) + py.STR_UTF8_COPY)
        and python_api("PyUnicode_AsUTF8", ctypes.c_size_t, ctypes.py_object)(wide) == peek(id(wide) + py.STR_UTF8_COPY)
        and all(peek(id(x) + py.TEXT_HASH, ctypes.c_ssize_t) == -1 for x in (narrow, data))
        and all(hash(x) == peek(id(x) + py.TEXT_HASH, ctypes.c_ssize_t) for x in (narrow, data))
    )


def _buffers_agree() -> bool:
    typed, plain = array("h", range(5)), bytearray(b"abc")
    del plain[0]
    view, other = memoryview(typed)[::2].toreadonly(), memoryview(plain)
    fields = [
        (typed, py.TYPED_ITEMS, typed.buffer_info()[0]),
        (typed, py.TYPED_ROOM, (typed.__sizeof__() - array.__basicsize__) // 2),
        (typed, py.TYPED_EXPORTS, 1),
        (plain, py.BYTEARRAY_EXPORTS, 1),
        (plain, py.BYTEARRAY_ROOM, plain.__alloc__()),
        (plain, py.BYTEARRAY_ITEMS, peek(id(other) + py.MEMORYVIEW_ITEMS)),
        (view, py.MEMORYVIEW_ITEMS, typed.buffer_info()[0]),
        (view, py.MEMORYVIEW_LENGTH, 3),
        (view, py.MEMORYVIEW_STRIDE, 4),
    ]
    agree = (
        all(peek(id(holder) + offset) == expected for holder, offset, expected in fields)
        and 0 <= peek(id(plain) + py.BYTEARRAY_ITEMS) - peek(id(plain) + py.BYTEARRAY_BLOCK) <= 1
        and [peek(id(view) + offset, ctypes.c_int) for offset in (py.MEMORYVIEW_READ_ONLY, py.MEMORYVIEW_RANK)]
        == [1, 1]
        and _byte(peek(id(view) + py.MEMORYVIEW_FORMAT)) == _byte(peek(id(typed) + py.TYPED_DESCRIPTION)) == ord("h")
        and peek(peek(id(typed) + py.TYPED_DESCRIPTION) + py.TYPED_ITEMSIZE, ctypes.c_int) == 2
        and not _byte(id(view) + py.MEMORYVIEW_FLAGS) & (py.RELEASED | py.INDIRECT)
    )
    view.release()
    return agree and bool(_byte(id(view) + py.MEMORYVIEW_FLAGS) & py.RELEASED)


@functools.cache
def require_known_layouts() -> None:
    """Each check follows a pointer only once the fields around it have been found in place."""
    checks = (_classes_agree, _containers_agree, _instances_agree, _ints_agree, _texts_agree, _buffers_agree)
    if not all(check() for check in (*checks, _probes_agree, _deques_agree, _sets_agree)):
        raise NoNativeCode(f"jitfront does not know the insides of the objects of Python {sys.version}")
