"""The callable object in front of a function's executables. A warm call runs no Python frame.

LLVM is not imported until the first call.
"""

from __future__ import annotations

import ctypes
import inspect
import struct
from collections.abc import Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from jitfront.codegen import process
from jitfront.codegen.collector import collecting_rarely
from jitfront.codegen.runtime import layout as at

if TYPE_CHECKING:
    from jitfront.codegen.engine import Executable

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
    if object.__basicsize__ != at.RAW_WORD:
        raise RuntimeError("jitfront needs a 64-bit CPython with the GIL")
    table = (_Member * (len(members) + 1))(
        *(_Member(text, _SSIZE_MEMBER, at.RAW_WORD, flags) for text, flags in members)
    )
    slots = (_Slot * 2)(_Slot(_MEMBERS_SLOT, ctypes.addressof(process.forever(table))))
    spec = process.forever(_Spec(b"jitfront." + name, at.FIRST_SLOT, 0, _BASE_TYPE, slots))
    return process.python_api("PyType_FromSpec", ctypes.py_object, ctypes.POINTER(_Spec))(spec)


if TYPE_CHECKING:

    class _Counter: ...

    class _Vectorcall: ...

else:
    _Counter = _type_with_raw_word(b"Counter", (b"hits", 0))
    _Vectorcall = _type_with_raw_word(b"Vectorcall", (b"__vectorcalloffset__", _READ_ONLY), (b"_vectorcall", 0))

_call_natively = process.python_api("PyVectorcall_Call", *[ctypes.py_object] * 4)


class Variants(_Counter):
    """The executables of one definition, in the order in which they are tried."""

    __slots__ = ("_records", "__dict__", "__weakref__")  # noqa: RUF023 - native code reads the first

    hits: int
    """How many calls an executable has served."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        self.replace(())
        return self

    def replace(self, executables: Iterable[Executable]) -> None:
        """Calls that are under way finish with the executables that they started with."""
        self._records = tuple(executable.record for executable in executables)


class Entry(_Vectorcall):
    """Binds a call's arguments and tries the variants. A subclass says in `on_miss` what happens if none fits."""

    __slots__ = ("_native_state",)

    _vectorcall: int

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Python gives this flag to no class with a `__call__` of Python's. Ours is only for while there is no pointer.
        flags = ctypes.c_ulong.from_address(id(cls) + at.TYPE_FLAGS)
        if cls.__call__ is Entry.__call__ and flags.value == cls.__flags__:
            flags.value |= at.HAS_VECTORCALL

    def __init__(self, function: FunctionType, variants: Variants, cache: bool = True) -> None:
        """`cache` says whether the first call may use the disk cache for the code that binds arguments."""
        if type(function) is not FunctionType or not isinstance(variants, Variants):
            raise TypeError("an entry needs a Python function and its variants")
        self._native_state = _state(function, variants, cache)
        self._vectorcall = _native_entry

    def on_miss(self, bound: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of a call that no variant took. `bound` holds the function and a value for each parameter."""
        return bound[0](*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        cache = self._native_state[-1]
        self._vectorcall = _native_entry or _load_native_entry(cache)
        return _call_natively(self, args, kwargs)

    def _read_signature(self) -> None:
        """Native code calls this when the function has another `__code__`."""
        function, variants, *_, cache = self._native_state
        self._native_state = _state(function, variants, cache)


def _state(function: FunctionType, variants: Variants, cache: bool) -> tuple[Any, ...]:
    code = function.__code__
    named = code.co_argcount + code.co_kwonlyargcount
    stars = [bool(code.co_flags & flag) for flag in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)]
    signature = struct.pack("6n", code.co_posonlyargcount, code.co_argcount, named, *stars, named + sum(stars))
    return function, variants, code, code.co_varnames, signature, cache


_native_entry = 0


@collecting_rarely()
def _load_native_entry(cache: bool) -> int:
    global _native_entry
    from jitfront.codegen import backend, linker

    with backend.LOCK:
        _native_entry = linker.address_of("jf.calls.enter", cache)
    return _native_entry
