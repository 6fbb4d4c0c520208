"""`input_signature`: which calls a function takes."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
import numpy.typing as npt

from jitfront.errors import SignatureError

_SCALAR_CLASSES = (int, float, bool)
DEEPEST = 16


def _whole(value: Any, what: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an int, not {value!r}")
    return operator.index(value)


@dataclass(frozen=True, eq=False)
class Symbol:
    """A size n with `min <= n <= max` (0: no maximum) and `n = divisor * k + remainder` for some k >= 1.

    With `unique`, all uses of this object must have the same size.
    """

    max: int = 0
    min: int = 1
    divisor: int = 1
    remainder: int = 0
    unique: bool = False

    def __post_init__(self) -> None:
        for name, least in (("max", 0), ("min", 0), ("divisor", 1), ("remainder", 0)):
            object.__setattr__(self, name, value := _whole(getattr(self, name), f"Symbol's {name}"))
            if value < least:
                raise ValueError(f"Symbol's {name} must be at least {least}, not {value}")
        if type(self.unique) is not bool:
            raise TypeError(f"Symbol's unique must be True or False, not {self.unique!r}")
        if self.max and self._smallest > self.max:
            raise ValueError(f"no size satisfies {self}: the smallest candidate is {self._smallest}")

    @property
    def _smallest(self) -> int:
        return self.divisor * max(-((self.remainder - self.min) // self.divisor), 1) + self.remainder

    def _broken_by(self, size: int) -> str | None:
        if size < self.min:
            return f"at least {self.min} (min)"
        if self.max and size > self.max:
            return f"at most {self.max} (max)"
        if size < self._smallest or (size - self.remainder) % self.divisor:
            return f"{self.divisor} * k + {self.remainder} for some k >= 1 (divisor and remainder)"
        return None


@dataclass(frozen=True, init=False)
class Spec:
    """An array argument. Each size is an int, None for any, or a `Symbol`."""

    shape: tuple[int | Symbol | None, ...]
    dtype: np.dtype[Any]

    def __init__(self, shape: Sequence[int | Symbol | None], dtype: npt.DTypeLike) -> None:
        if not isinstance(shape, tuple | list):
            raise TypeError(f"Spec's shape must be a tuple or a list, not {shape!r}")
        sizes = tuple(n if n is None or isinstance(n, Symbol) else _whole(n, "a size in a Spec") for n in shape)
        if any(isinstance(n, int) and n < 0 for n in sizes):
            raise ValueError(f"Spec's shape {shape} has a negative size; None stands for any size")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", np.dtype(dtype))


@dataclass(frozen=True)
class Nesting:
    """A tuple, list or dict of exactly this class, with an entry for each of its indices or keys."""

    cls: type
    entries: dict[Any, Entry]

    def entry_at(self, key: Any) -> Entry | None:
        return self.entries.get(key if self.cls is dict else key % len(self.entries))


Entry = Spec | Nesting | type
"""What a signature says of one value. A type is a class of number."""


def specs_in(entry: Entry) -> Iterator[Spec]:
    if isinstance(entry, Spec):
        yield entry
    elif isinstance(entry, Nesting):
        for inner in entry.entries.values():
            yield from specs_in(inner)


class Signature:
    """The entry for each parameter that has one."""

    def __init__(self, function: FunctionType, entries: Sequence[Any]) -> None:
        if not isinstance(entries, tuple | list):
            raise TypeError(f"input_signature must be a tuple or a list, not {type(entries).__name__}")
        code, self.name = function.__code__, function.__qualname__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        required = code.co_argcount - len(function.__defaults__ or ())
        if names[:1] in (("self",), ("cls",)):
            names, required = names[1:], required - 1
        if not required <= len(entries) <= len(names):
            raise SignatureError(f"input_signature has {len(entries)} entries, but {self.name} takes {names}")
        self.specs = {name: _entry(repr(name), entry) for name, entry in zip(names, entries)}

    def key(self) -> Hashable:
        """Equal for signatures that take the same calls, even if their symbols are other objects."""
        numbers: dict[Symbol, int] = {}

        def size_key(n: int | Symbol | None) -> Hashable:
            return (*vars(n).values(), numbers.setdefault(n, len(numbers))) if isinstance(n, Symbol) else n

        def entry_key(entry: Entry) -> Hashable:
            if isinstance(entry, Nesting):
                return entry.cls, *((key, entry_key(inner)) for key, inner in entry.entries.items())
            return (*map(size_key, entry.shape), entry.dtype) if isinstance(entry, Spec) else entry

        return tuple(map(entry_key, self.specs.values()))

    def arrays_in(self, arguments: dict[str, Any]) -> Iterator[tuple[str, Spec, Any]]:
        """Each array with its name and its spec. All else is checked on the way."""
        for name, entry in self.specs.items():
            yield from self._arrays_in(repr(name), entry, arguments[name])

    def _arrays_in(self, name: str, entry: Entry, value: Any) -> Iterator[tuple[str, Spec, Any]]:
        where = f"{self.name}(): argument {name}"
        cls: Any = np.ndarray if isinstance(entry, Spec) else entry.cls if isinstance(entry, Nesting) else entry
        if type(value) is not cls:
            raise SignatureError(f"{where} must be of type {cls.__name__}, not {type(value).__name__}")
        if isinstance(entry, Spec):
            yield name, entry, value
        elif isinstance(entry, Nesting):
            if cls is dict and value.keys() != entry.entries.keys():
                raise SignatureError(f"{where} must have the keys {list(entry.entries)}, not {list(value)}")
            if len(value) != len(entry.entries):
                raise SignatureError(f"{where} must have length {len(entry.entries)}, not {len(value)}")
            for key, inner in entry.entries.items():
                yield from self._arrays_in(f"{name}[{key!r}]", inner, value[key])

    def check(self, arguments: dict[str, Any]) -> None:
        first_uses: dict[Symbol, tuple[int, str]] = {}
        for name, spec, value in self.arrays_in(arguments):
            where = f"{self.name}(): argument {name}"
            if value.dtype != spec.dtype:
                raise SignatureError(f"{where} must have dtype {spec.dtype}, not {value.dtype}")
            if value.ndim != len(spec.shape):
                raise SignatureError(f"{where} must have rank {len(spec.shape)}, not {value.ndim}")
            for axis, (wanted, size) in enumerate(zip(spec.shape, value.shape)):
                rule = wanted._broken_by(size) if isinstance(wanted, Symbol) else None
                if isinstance(wanted, int) and size != wanted:
                    rule = str(wanted)
                if isinstance(wanted, Symbol) and wanted.unique:
                    first, use = first_uses.setdefault(wanted, (size, f"axis {axis} of {name}"))
                    rule = rule or (f"{first}, like {use} (unique)" if size != first else None)
                if rule:
                    raise SignatureError(f"{where} has size {size} on axis {axis}, but that must be {rule}")


def _entry(name: str, given: Any, depth: int = 0) -> Entry:
    if isinstance(given, np.ndarray):
        return Spec(given.shape, given.dtype)
    if isinstance(given, Spec) or (isinstance(given, type) and given in _SCALAR_CLASSES):
        return given
    if type(given) not in (tuple, list, dict) and not (isinstance(given, tuple) and hasattr(given, "_fields")):
        kinds = "a Spec, an array, int, float, bool, or a tuple, list or dict of those"
        raise TypeError(f"input_signature for {name} must be {kinds}, not {given!r}")
    if depth == DEEPEST:
        raise TypeError(f"input_signature for {name} is nested more than {DEEPEST} deep")
    items = dict(given if type(given) is dict else enumerate(given))
    if any(type(key) not in (str, int) for key in items):
        raise TypeError(f"input_signature for {name} must have strings or ints as its keys, not {list(items)}")
    return Nesting(type(given), {key: _entry(f"{name}[{key!r}]", x, depth + 1) for key, x in items.items()})
