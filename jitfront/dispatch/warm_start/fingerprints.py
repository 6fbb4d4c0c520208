"""Tells whether an object in one process is as good as an object in another, where `is` cannot."""

from __future__ import annotations

import dataclasses
import enum
import math
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from jitfront.frontend.digests import code_digest
from jitfront.hashing import hash_of
from jitfront.helpers import OVERLOADS, is_lazy_inline
from jitfront.ir.dtypes import describe, dtype_from
from jitfront.specialise.packages import is_standard, package_of, reached_from
from jitfront.specialise.sources import NOT_FOUND, Imported, Source

_HOMES = """builtins types random numpy numpy.random scipy.special numpy._core._multiarray_umath
numpy.linalg._umath_linalg numpy.fft._pocketfft_umath""".split()  # of objects that do not say where they are
_UNUSED_MEMBERS = ("__doc__", "__slotnames__", "__annotations__")  # one may hold addresses, and the others come late


def _error(cls: Any, arguments: tuple[Any, ...], state: tuple[tuple[str, Any], ...]) -> Any:
    (error := cls(*arguments)).__setstate__(dict(state))
    return error


CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "big int": lambda digits: int(digits, 16),
    "bytes": bytes.fromhex,
    "float": lambda bits: struct.unpack("d", bits)[0],
    "tuple": lambda *items: items,
    "frozenset": lambda *items: frozenset(items),
    "scalar": lambda dtype, bits: np.frombuffer(bits, dtype)[0],
    "error": _error,
    "structured": dtype_from,
    **{cls.__name__: cls for cls in (complex, slice, range, np.dtype, np.finfo, np.iinfo)},
}
"""How to build each kind of immutable value from its parts."""


def is_atom(value: Any) -> bool:
    """Whether JSON holds it exactly."""
    cls = type(value)
    if cls is float:
        return math.isfinite(value)
    return cls is str or cls is bool or value is None or (cls is int and abs(value) < 2**64)


def is_by_value(value: Any) -> bool:
    """Whether an equal value is as good, so that another process can build it."""
    return is_atom(value) or constructor_of(value) is not None


def constructor_of(value: Any) -> tuple[Any, ...] | None:
    """A key of `CONSTRUCTORS` and then the parts, for a value whose identity does not matter."""
    cls = type(value)
    if cls is tuple or cls is frozenset:
        return cls.__name__, *value
    if cls is int:
        return "big int", hex(value)
    if cls is bytes:
        return "bytes", value.hex()
    if cls is float:
        return "float", struct.pack("d", value)
    if cls is complex:
        return "complex", value.real, value.imag
    if cls in (slice, range):
        return cls.__name__, value.start, value.stop, value.step
    if cls in (np.finfo, np.iinfo):
        return cls.__name__, value.dtype
    if issubclass(cls, np.dtype) and value.kind not in "VT" and value.metadata is None:
        return "dtype", value.char if value.isbuiltin == 1 else value.str  # `long` and `longlong` have one `str`
    if issubclass(cls, np.dtype) and value.kind == "V":
        with suppress(ValueError):
            return "structured", describe(value)
    if issubclass(cls, (np.number, np.bool_, np.datetime64)) and cls is value.dtype.type:
        return "scalar", value.dtype, value.tobytes()
    if issubclass(cls, BaseException) and is_standard(cls.__module__):
        maker, arguments, *state = value.__reduce__()
        return "error", maker, arguments, tuple(state[0].items()) if state else ()
    return None


def is_our_module(module: object) -> bool:
    return type(module) is str and module.startswith("jitfront.")


def importable(value: Any) -> Imported | None:
    """The source that finds it by its name in a module, if there is one."""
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
        for name, held in list(getattr(sys.modules.get(home), "__dict__", {}).items()):
            if held is value:
                return Imported(home, (name,))
    return None


def _is_inert(value: Any) -> bool:
    """Whether its attributes can be read without running the user's code."""
    return is_standard(str(type(value).__module__)) or type(value).__name__.startswith("cython_")


def digest(traits: object) -> str:
    """Of nested sequences of atoms."""
    return hash_of(ascii(traits).encode()).hex()


class Fingerprints:
    """Each object is looked at once, so an instance serves only while none of the user's code runs."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, Any]] = {}  # by `id`, with the object so that this stays taken

    def of(self, value: Any) -> object:
        """Stands for all that the specialiser takes for granted, with no guard, about an object that it has pinned."""
        if is_atom(value):
            return value
        if id(value) not in self._known:
            self._known[id(value)] = ["itself"], value  # an enum's members lead back to it
            self._known[id(value)] = [digest(self._traits(value))], value
        return self._known[id(value)][0]

    def _of_each(self, *values: Any) -> list[object]:
        return list(map(self.of, values))

    def _traits(self, value: Any) -> object:
        cls = type(value)
        if cls is frozenset:  # whose order depends on the process
            return sorted(ascii(Fingerprints().of(member)) for member in value)
        if data := constructor_of(value):
            return self._of_each(*data)
        if cls is CodeType:
            return code_digest(value), package_of(value.co_filename)
        if cls in (staticmethod, classmethod):
            return self._of_each(cls, value.__func__)
        if cls is property:
            return self._of_each(cls, value.fget, value.fset, value.fdel)
        if issubclass(cls, enum.Enum):
            return self._of_each(cls, value._name_, value._value_)
        own: list[object] = [list(OVERLOADS).index(id(value))] if id(value) in OVERLOADS else []
        is_class = issubclass(cls, type)
        if cls is FunctionType:
            own += self._of_each(value.__code__, value.__defaults__, value.__name__, is_lazy_inline(value))
        elif cls is np.ufunc:
            own += value.types, value.signature
        may_be_standard = is_standard(str(value.__module__)) if is_class or cls is FunctionType else _has_name(cls)
        if may_be_standard and (source := importable(value)) and is_standard(source.module):
            return own, str(source), vars(sys.modules[source.module.partition(".")[0]]).get("__version__")
        if not is_class:
            return own, self._of_each(cls, getattr(value, "__name__", None) if _is_inert(value) else None)
        names = value.__module__, value.__qualname__, value.__name__
        return own, self._of_each(cls, *names, value.__bases__, *_members(value))

    def of_contents(self, value: Any) -> object:
        """Stands for all that one of the compiler's own records or containers holds."""
        cls = type(value)
        if cls is dict:  # an empty list only waits for feedback
            return [self.of_contents(pair) for pair in value.items() if not (type(pair[1]) is list and not pair[1])]
        if cls is set:
            return sorted(ascii(self.of_contents(member)) for member in value)
        if cls is list or cls is tuple:
            return list(map(self.of_contents, value))
        if not is_our_module(cls.__module__) or issubclass(cls, enum.Enum):
            return value._name_ if is_our_module(cls.__module__) else self.of(value)
        if (parts := fields_of(value)) is None:
            return cls.__qualname__, [repr(getattr(value, x, None)) for x in ("type", "value")]  # of the IR
        return cls.__qualname__, self.of_contents(parts)


def fields_of(record: Any) -> tuple[Any, ...] | None:
    """What one of our records was constructed from."""
    if isinstance(record, Source):
        return record.values
    if dataclasses.is_dataclass(record):
        return tuple(getattr(record, field.name) for field in dataclasses.fields(record) if field.init)
    if isinstance(record, int):
        return (int(record),)
    return tuple(record) if isinstance(record, tuple) else None


def _has_name(cls: type) -> bool:
    """False for the commonest objects that no standard module holds, to spare the search."""
    return cls not in (dict, list, set, np.ndarray, GetSetDescriptorType, MemberDescriptorType, CellType)


def _members(cls: type) -> Iterator[Any]:
    """The members that shape a class, each after its name. Numbers are left out, since each use of one has a guard."""
    is_run_while_compiling = issubclass(cls, enum.Enum | type)  # by folding, and by `isinstance`
    for name, held in list(vars(cls).items()):
        if name in ("_field_defaults", "_member_map_") and type(held) is dict:  # of a named tuple or an enum
            yield from (name, tuple(held.items()))
        elif type(held) not in (bool, int, float) and name not in _UNUSED_MEMBERS:
            yield from (name, held)
            for function in reached_from([getattr(held, "__func__", held)]) if is_run_while_compiling else ():
                yield from map(function.__globals__.get, function.__code__.co_names)
