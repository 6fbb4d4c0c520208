"""The base classes of `entry.py`, whose instances hold words that native code reads."""

from __future__ import annotations

import ctypes
from typing import Any

from jitfront.codegen import process
from jitfront.codegen.runtime import layout as at

_MEMBERS_SLOT, _BASE_TYPE, _SSIZE_MEMBER, _READ_ONLY = 72, 1 << 10, 19, 1


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Slot(ctypes.Structure):
    _fields_ = (("number", ctypes.c_int), ("value", ctypes.c_void_p))


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("size", ctypes.c_int),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


def _type_with_raw_word(name: bytes, *members: tuple[bytes, int]) -> Any:
    """A base class whose instances hold a machine word, which each member (a name and flags) stands for."""
    rows = [_Member(text, _SSIZE_MEMBER, at.RAW_WORD, flags) for text, flags in members]
    table = (_Member * (len(rows) + 1))(*rows)  # zeros end it
    slots = (_Slot * 2)(_Slot(_MEMBERS_SLOT, ctypes.addressof(process.forever(table))))
    spec = process.forever(_Spec(b"jitfront." + name, at.FIRST_SLOT, 0, _BASE_TYPE, slots))
    return process.python_api("PyType_FromSpec", ctypes.py_object, ctypes.POINTER(_Spec))(spec)


Counter = _type_with_raw_word(b"Counter", (b"hits", 0))
Vectorcall = _type_with_raw_word(b"Vectorcall", (b"__vectorcalloffset__", _READ_ONLY), (b"_vectorcall", 0))

call_natively = process.python_api("PyVectorcall_Call", *[ctypes.py_object] * 4)


def allow_vectorcall(cls: type) -> None:
    flags = ctypes.c_ulong.from_address(id(cls) + at.TYPE_FLAGS)
    if flags.value == cls.__flags__:
        flags.value |= at.HAS_VECTORCALL
