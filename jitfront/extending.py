"""`overload` and `register_adapter`: how users teach jitfront about other libraries."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar

import numpy as np

from jitfront.dispatch.adapters import ADAPTERS, Adapter
from jitfront.dispatch.definition import clear_unfrozen
from jitfront.dispatch.jitted import Jitted
from jitfront.helpers import OVERLOADS, Overload

F = TypeVar("F", bound=Callable[..., Any])
W = TypeVar("W")


def overload(target: Callable[..., Any]) -> Callable[[F], F]:
    """Have compiled code run the decorated function wherever it calls `target`. The two must do the same.

    Functions that are already compiled compile again, unless they have `compile_once`.
    """
    if not callable(target):
        raise TypeError(f"overload takes the function to stand in for, not {type(target).__name__}")
    if isinstance(target, MethodType):
        raise TypeError("overload cannot take a bound method: pass the function from its class")
    original = _plain(target)

    def register(implementation: F) -> F:
        function = _plain(implementation)
        if not isinstance(function, FunctionType):
            raise TypeError(f"@overload(target) decorates a Python function, not {type(implementation).__name__}")
        if function is original:
            raise ValueError(f"{function.__qualname__} cannot be its own overload")
        OVERLOADS[id(original)] = Overload(original, function)
        clear_unfrozen()
        return implementation

    return register


def _plain(function: Any) -> Any:
    return function.py_func if isinstance(function, Jitted) else function


def register_adapter(
    cls: type[W], unwrap: Callable[[W], np.ndarray[Any, Any]], wrap: Callable[[np.ndarray[Any, Any]], W]
) -> None:
    """Give jitted functions `unwrap(x)` for each argument of exactly this class, and `wrap` the arrays they return.

    The class has to compute as its array does. Functions that are already compiled compile again.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_adapter takes a class, not {type(cls).__name__}")
    if cls.__module__ == "builtins" or cls is np.ndarray or cls in np.sctypeDict.values():
        raise TypeError(f"register_adapter takes a class that wraps arrays, and {cls.__name__} has its own meaning")
    for name, function in (("unwrap", unwrap), ("wrap", wrap)):
        if not _takes_one_argument(function):
            raise TypeError(f"register_adapter: {name} must be a function of one argument, not {function!r}")
    ADAPTERS[cls] = Adapter(unwrap, wrap)
    clear_unfrozen()


def _takes_one_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except ValueError:  # one written in C may have no signature
        return True
    except TypeError:
        return False
    return True
