"""`input_signature`: which calls a function takes."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
import numpy.typing as npt

from jitfront.errors import SignatureError

_SCALAR_CLASSES = (int, float, bool)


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


class Signature:
    """The spec, or the class of number, for each parameter that has one."""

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
        self.specs = {name: _spec(name, entry) for name, entry in zip(names, entries)}

    def key(self) -> Hashable:
        """Equal for signatures that take the same calls, even if their symbols are other objects."""
        numbers: dict[Symbol, int] = {}

        def size_key(n: int | Symbol | None) -> Hashable:
            return (*vars(n).values(), numbers.setdefault(n, len(numbers))) if isinstance(n, Symbol) else n

        return tuple((*map(size_key, x.shape), x.dtype) if isinstance(x, Spec) else x for x in self.specs.values())

    def check(self, arguments: dict[str, Any]) -> None:
        first_uses: dict[Symbol, tuple[int, str]] = {}
        for name, spec in self.specs.items():
            value, where = arguments[name], f"{self.name}(): argument {name!r}"
            cls: Any = np.ndarray if isinstance(spec, Spec) else spec
            if type(value) is not cls:
                raise SignatureError(f"{where} must be of type {cls.__name__}, not {type(value).__name__}")
            if not isinstance(spec, Spec):
                continue
            if value.dtype != spec.dtype:
                raise SignatureError(f"{where} must have dtype {spec.dtype}, not {value.dtype}")
            if value.ndim != len(spec.shape):
                raise SignatureError(f"{where} must have rank {len(spec.shape)}, not {value.ndim}")
            for axis, (wanted, size) in enumerate(zip(spec.shape, value.shape)):
                rule = wanted._broken_by(size) if isinstance(wanted, Symbol) else None
                if isinstance(wanted, int) and size != wanted:
                    rule = str(wanted)
                if isinstance(wanted, Symbol) and wanted.unique:
                    first, use = first_uses.setdefault(wanted, (size, f"axis {axis} of {name!r}"))
                    rule = rule or (f"{first}, like {use} (unique)" if size != first else None)
                if rule:
                    raise SignatureError(f"{where} has size {size} on axis {axis}, but that must be {rule}")


def _spec(name: str, entry: Any) -> Spec | type:
    if isinstance(entry, np.ndarray):
        return Spec(entry.shape, entry.dtype)
    if not isinstance(entry, Spec | type) or (isinstance(entry, type) and entry not in _SCALAR_CLASSES):
        raise TypeError(f"input_signature for {name!r} must be a Spec, an array, int, float or bool, not {entry!r}")
    return entry
