"""The Python side of a program: its objects, and the calls that native code does not take as they are.

Built modules carry this file's code, so it imports nothing of jitfront.
"""

import builtins
import collections
import functools
import inspect
from typing import Any

import numpy as np

# These four are part of the file format: a later version may add to them, but never change them.
ERRORS = """
    ArithmeticError AssertionError AttributeError AxisError BufferError EOFError Exception FloatingPointError IndexError
    KeyError LinAlgError LookupError MemoryError NameError NeedsPython NotImplementedError OSError OverflowError
    RecursionError RuntimeError SignatureError StopIteration SystemError TimeoutError TypeError UnboundLocalError
    ValueError ZeroDivisionError
""".split()
TEXTS = {"join": lambda *parts: "".join(parts), "format": format, "str": str, "repr": repr, "ascii": ascii}
KINDS = {
    "positional": inspect.Parameter.POSITIONAL_ONLY,
    "either": inspect.Parameter.POSITIONAL_OR_KEYWORD,
    "keyword": inspect.Parameter.KEYWORD_ONLY,
}
CONTAINERS = {"tuple": tuple, "list": list, "dict": dict, "namedtuple": tuple}

NUMBERS = {"b": bool, "i": int, "f": float}


def error_class(name: str, mismatch: type) -> type:
    special = {"SignatureError": mismatch, "NeedsPython": NotImplementedError, "AxisError": np.exceptions.AxisError}
    return special.get(name) or getattr(np.linalg if name == "LinAlgError" else builtins, name)


@functools.lru_cache(maxsize=1024)
def namedtuple_class(words: str) -> type:
    """`words` are its name and then its fields."""
    name, *fields = words.split(" ")
    return collections.namedtuple(name, fields)


def resolve(named: tuple[str, ...], mismatch: type) -> Any:
    kind, name = named
    if kind == "namedtuple":
        return namedtuple_class(name)
    return TEXTS[name] if kind == "text" else error_class(name, mismatch)


def subscript(container: str, key: Any) -> str:
    return f".{key}" if container == "namedtuple" else f"[{key!r}]"


class Binder:
    """Turns a call's arguments into the graph's inputs. `mismatch` is the class for wrong ones."""

    def __init__(self, description: dict[str, Any], mismatch: type) -> None:
        self.name, self.parameters, self.mismatch = description["name"], description["parameters"], mismatch
        self.inputs = [
            (f"{self.name}(): argument {place}", np.dtype(element), rank)
            for place, element, rank in description["inputs"]
        ]
        self.signature = inspect.Signature(
            [
                inspect.Parameter(name, KINDS[kind], default=inspect.Parameter.empty if default is None else default)
                for name, kind, _, default in self.parameters
            ]
        )
        self.all_positional = all(kind != "keyword" for _, kind, _, _ in self.parameters)

    def __call__(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple([_checked(x, *wanted, self.mismatch) for x, wanted in zip(self.leaves(args, kwargs), self.inputs)])

    def leaves(self, args: Any, kwargs: Any) -> list[Any]:
        if kwargs or len(args) != len(self.parameters) or not self.all_positional:
            try:
                bound = self.signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}(): {error}") from None
            bound.apply_defaults()
            args = bound.arguments.values()
        found: list[Any] = []
        for (name, _, holds, _), value in zip(self.parameters, args):
            found += [value] if type(holds) is str else self._leaves_in(value, holds, repr(name))
        return found

    def _leaves_in(self, value: Any, holds: Any, place: str) -> list[Any]:
        container, keys, items = holds
        if broken := _broken_rule(value, container, keys):
            raise self.mismatch(f"{self.name}(): argument {place} must {broken}")
        found: list[Any] = []
        for key, inner, item in zip(keys, items, map(value.__getitem__, keys) if container == "dict" else value):
            found += [item] if type(inner) is str else self._leaves_in(item, inner, place + subscript(container, key))
        return found


def _broken_rule(value: Any, container: str, keys: list[Any]) -> str | None:
    if container == "namedtuple":  # its class is not at hand, so any with these fields will do
        if not issubclass(type(value), tuple) or getattr(value, "_fields", None) != tuple(keys):
            return f"be a named tuple with the fields {keys}, not {type(value).__name__}"
    elif type(value) is not CONTAINERS[container]:
        return f"be of type {container}, not {type(value).__name__}"
    if container == "dict" and value.keys() != set(keys):
        return f"have the keys {keys}, not {list(value)}"
    return None if len(value) == len(keys) else f"have length {len(keys)}, not {len(value)}"


def constants_of(description: dict[str, Any], data: Any) -> list[Any]:
    return [np.ndarray(shape, dtype, data, at, strides) for dtype, shape, strides, at in description["arrays"]]


def state_for(description: dict[str, Any], plan: bytes, data: Any, mismatch: type, keeper: Any = None) -> Any:
    """The tuple that the run-time's `arguments.enter` takes."""
    objects = [resolve(x, mismatch) if isinstance(x, tuple) else x for x in description["objects"]]
    return plan, Binder(description, mismatch), keeper, *constants_of(description, data), *objects


def _checked(value: Any, where: str, dtype: np.dtype[Any], rank: int | None, mismatch: type) -> Any:
    cls = NUMBERS[dtype.kind] if rank is None else np.ndarray
    if type(value) is not cls:
        raise mismatch(f"{where} must be of type {cls.__name__}, not {type(value).__name__}")
    if isinstance(value, np.ndarray):
        if value.dtype != dtype:
            raise mismatch(f"{where} must have dtype {dtype}, not {value.dtype}")
        if value.ndim != rank:
            raise mismatch(f"{where} must have rank {rank}, not {value.ndim}")
        if not value.flags.aligned or (value.size or max(value.shape)) > 2**48:
            raise mismatch(f"{where} must be aligned, and have at most 2**48 elements")
        return value if value.dtype.num == dtype.num else value.view(dtype)  # longlong equals int64
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise OverflowError(f"{where} is too large for compiled code, which has 64 bits")
    return value
