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


class _Tree:
    """Takes apart a container in an argument. `where` names it for a message."""

    def __init__(self, holds: Any, where: str, mismatch: type) -> None:
        self.container, self.keys, items = holds
        self.cls, self.key_set, self.where, self.mismatch = CONTAINERS[self.container], set(self.keys), where, mismatch
        places = (where + subscript(self.container, key) for key in self.keys)
        self.items = [None if type(x) is str else _Tree(x, place, mismatch) for x, place in zip(items, places)]
        self.is_flat = not any(self.items)

    def leaves(self, value: Any) -> Any:
        if self.container == "namedtuple":  # its class is not at hand, so any with these fields will do
            if not issubclass(type(value), tuple) or getattr(value, "_fields", None) != tuple(self.keys):
                self._refuse(f"be a named tuple with the fields {self.keys}, not {type(value).__name__}")
        elif type(value) is not self.cls:
            self._refuse(f"be of type {self.container}, not {type(value).__name__}")
        if self.cls is dict:
            if value.keys() != self.key_set:
                self._refuse(f"have the keys {self.keys}, not {list(value)}")
            value = map(value.__getitem__, self.keys)
        elif len(value) != len(self.keys):
            self._refuse(f"have length {len(self.keys)}, not {len(value)}")
        return value if self.is_flat else _leaves(self.items, value)

    def _refuse(self, rule: str) -> None:
        raise self.mismatch(f"{self.where} must {rule}")


def _leaves(trees: list[_Tree | None], values: Any) -> list[Any]:
    found: list[Any] = []
    for tree, value in zip(trees, values):
        found += tree.leaves(value) if tree else (value,)
    return found


class Binder:
    """Turns a call's arguments into the graph's inputs. `mismatch` is the class for wrong ones."""

    def __init__(self, description: dict[str, Any], mismatch: type) -> None:
        self.name, self.mismatch, parameters = description["name"], mismatch, description["parameters"]
        where = f"{self.name}(): argument "
        self.inputs = [(where + place, np.dtype(element), rank) for place, element, rank in description["inputs"]]
        self.trees = [
            None if type(x) is str else _Tree(x, where + repr(name), mismatch) for name, _, x, _ in parameters
        ]
        self.signature = inspect.Signature(
            [
                inspect.Parameter(name, KINDS[kind], default=inspect.Parameter.empty if default is None else default)
                for name, kind, _, default in parameters
            ]
        )
        self.all_positional = all(kind != "keyword" for _, kind, _, _ in parameters)

    def bind(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The leaves of the arguments. Native code tests those much faster than `check` does."""
        values: Any = args
        if kwargs or len(args) != len(self.trees) or not self.all_positional:
            try:
                bound = self.signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{self.name}(): {error}") from None
            bound.apply_defaults()
            values = bound.arguments.values()
        return tuple(_leaves(self.trees, values))

    def check(self, *leaves: Any) -> tuple[Any, ...]:
        """The leaves as native code takes them, or the error that says why it does not."""
        return tuple(_checked(x, *wanted, self.mismatch) for x, wanted in zip(leaves, self.inputs))


def constants_of(description: dict[str, Any], data: Any) -> list[Any]:
    return [np.ndarray(shape, dtype, data, at, strides) for dtype, shape, strides, at in description["arrays"]]


def state_for(description: dict[str, Any], plan: bytes, data: Any, mismatch: type, keeper: Any = None) -> Any:
    """The tuple that the run-time's `arguments.enter` takes."""
    objects = [resolve(x, mismatch) if isinstance(x, tuple) else x for x in description["objects"]]
    binder = Binder(description, mismatch)
    return plan, binder.bind, binder.check, keeper, *constants_of(description, data), *objects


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
