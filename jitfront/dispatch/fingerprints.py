"""Tells whether an object in one process is as good as an object in another, where `is` cannot."""

from __future__ import annotations

import enum
import hashlib
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from jitfront.helpers import OVERLOADS
from jitfront.specialise.registry import is_standard
from jitfront.specialise.sources import NOT_FOUND, Imported

_HOMES = """builtins types random numpy numpy.random scipy.special numpy._core._multiarray_umath
numpy.linalg._umath_linalg numpy.fft._pocketfft_umath""".split()  # of objects that do not say where they are
_CODE_FIELDS = """qualname argcount posonlyargcount kwonlyargcount flags firstlineno code consts names varnames freevars
cellvars linetable exceptiontable""".split()


def _error(cls: Any, arguments: tuple[Any, ...], state: tuple[tuple[str, Any], ...]) -> Any:
    (error := cls(*arguments)).__setstate__(dict(state))
    return error


DATA: dict[str, Callable[..., Any]] = {
    "big int": lambda digits: int(digits, 16),
    "bytes": bytes.fromhex,
    "float": lambda bits: struct.unpack("d", bits)[0],
    "tuple": lambda *items: items,
    "frozenset": lambda *items: frozenset(items),
    "scalar": lambda dtype, bits: np.frombuffer(bits, dtype)[0],
    "error": _error,
    **{cls.__name__: cls for cls in (complex, slice, range, np.dtype, np.finfo, np.iinfo)},
}
"""How to build each kind of immutable value from its parts."""


def is_atom(value: Any) -> bool:
    return value is None or type(value) in (bool, str) or (type(value) is int and abs(value) < 2**64)


def is_data(value: Any) -> bool:
    return is_atom(value) or as_data(value) is not None


def as_data(value: Any) -> tuple[Any, ...] | None:
    """A key of `DATA` and then the parts, for a value whose identity does not matter."""
    cls = type(value)
    if cls is int:
        return "big int", hex(value)
    if cls is bytes:
        return "bytes", value.hex()
    if cls is float:
        return "float", struct.pack("d", value)
    if cls is complex:
        return "complex", value.real, value.imag
    if cls in (tuple, frozenset):
        return cls.__name__, *value
    if cls in (slice, range):
        return cls.__name__, value.start, value.stop, value.step
    if cls in (np.finfo, np.iinfo):
        return cls.__name__, value.dtype
    if issubclass(cls, np.dtype) and value.kind not in "VT" and value.metadata is None:
        return "dtype", value.char if value.isbuiltin == 1 else value.str  # `long` and `longlong` have one `str`
    if issubclass(cls, np.number | np.bool_) and cls is value.dtype.type:
        return "scalar", value.dtype, value.tobytes()
    if issubclass(cls, BaseException) and is_standard(cls.__module__):
        maker, arguments, *state = value.__reduce__()
        return "error", maker, arguments, tuple(state[0].items()) if state else ()
    return None


def importable(value: Any) -> Imported | None:
    """Its name in a module."""
    if type(value) is ModuleType:
        return Imported(value.__name__, ()) if sys.modules.get(value.__name__) is value else None
    if not (issubclass(type(value), type) or _is_inert(value)):
        return None
    with suppress(*NOT_FOUND):
        owner = getattr(value, "__objclass__", getattr(value, "__self__", None))  # of a method that is written in C
        module = (owner if isinstance(owner, type) else value).__module__
        if (source := Imported(module, tuple(value.__qualname__.split(".")))).find() is value:
            return source
    for home in _HOMES:
        for name, held in getattr(sys.modules.get(home), "__dict__", {}).items():
            if held is value:
                return Imported(home, (name,))
    return None


def _is_inert(value: Any) -> bool:
    """Whether its attributes can be read without running the user's code."""
    return is_standard(str(type(value).__module__)) or type(value).__name__.startswith("cython_")


def fingerprint(value: Any) -> str:
    """Stands for all that the specialiser takes for granted, with no guard, about an object that it has pinned."""
    return hashlib.sha256(ascii(_traits(value, set())).encode()).hexdigest()[:32]


def _traits(value: Any, classes_seen: set[int]) -> object:
    def traits(*parts: Any) -> list[object]:
        return [_traits(part, classes_seen) for part in parts]

    cls = type(value)
    if is_atom(value):
        return value
    if cls is frozenset:
        return sorted(map(fingerprint, value))  # its order depends on the process
    if data := as_data(value):
        return traits(*data)
    if cls is CodeType:
        return traits(*(getattr(value, f"co_{name}") for name in _CODE_FIELDS))
    if cls in (staticmethod, classmethod):
        return traits(cls, value.__func__)
    if cls is property:
        return traits(cls, value.fget, value.fset, value.fdel)
    if issubclass(cls, enum.Enum):
        return traits(cls, value._name_, value._value_)
    own: list[object] = [list(OVERLOADS).index(id(value))] if id(value) in OVERLOADS else []
    if cls is FunctionType:
        own += traits(value.__code__, value.__defaults__)
    if (source := importable(value)) and is_standard(source.module):
        return own, str(source), getattr(sys.modules[source.module.partition(".")[0]], "__version__", None)
    if not issubclass(cls, type):
        return own, traits(cls, getattr(value, "__name__", None) if _is_inert(value) else None)
    if id(value) in classes_seen:
        return value.__qualname__
    classes_seen.add(id(value))
    return own, traits(cls, value.__module__, value.__qualname__, value.__name__, value.__bases__, *_members(value))


def _members(cls: type) -> Iterator[tuple[str, Any]]:
    """Those that shape a class. Each use of one of its numbers has a guard, and `copy` adds `__slotnames__`."""
    for name, held in vars(cls).items():
        if name in ("_field_defaults", "_member_map_") and type(held) is dict:  # of a named tuple or an enum
            yield name, tuple(held.items())
        elif type(held) not in (bool, int, float) and name != "__slotnames__":
            yield name, held
