"""Decorators that say how compiled code treats a helper, and tables that are filled before the compiler is loaded."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, NamedTuple, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)


class Overload(NamedTuple):
    target: Callable[..., Any]  # so that its id stays taken
    implementation: FunctionType


OVERLOADS: dict[int, Overload] = {}
"""What users have registered, by the `id` of the target."""

WRAPPERS: dict[type, str] = {}
"""Classes whose instances do just what the function in this attribute does."""

UNWRAPPERS: dict[type, Callable[[Any], Any]] = {}
"""Classes whose instances stand for another value, such as an array. The entry applies the function's rule to each."""

INLINED_MODULES: set[str] = set()
"""Modules of a standard package whose code is compiled all the same, as the user's is."""

EXTENSIONS: list[str] = []
"""The full names of the modules of rules outside the library. A package lists its own when it is imported."""


class Constexpr:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def constexpr(fn: F) -> F:
    """Have compiled code call `fn` while it compiles, and keep the result. A run-time argument is a `CompileError`."""
    if not callable(fn):
        raise TypeError(f"constexpr takes a function, not {type(fn).__name__}")
    return cast(F, Constexpr(fn))


def lazy_inline(fn: F) -> F:
    """Have compiled code compile `fn` once for each set of argument types and call it, rather than inline it."""
    function = getattr(fn, "py_func", fn)
    if not isinstance(function, FunctionType):
        raise TypeError(f"lazy_inline takes a Python function, not {type(fn).__name__}")
    vars(function)["__jitfront_outlined__"] = True
    return fn


def is_lazy_inline(function: FunctionType) -> bool:
    return bool(vars(function).get("__jitfront_outlined__"))


def jit_class(cls: C) -> C:
    """Declare that compiled code creates and uses instances of `cls`.

    Any plain class allows that, so this only checks that `cls` is one.
    """
    if not isinstance(cls, type):
        raise TypeError(f"jit_class takes a class, not {type(cls).__name__}")
    for name in ("__new__", "__getattribute__", "__del__"):
        if getattr(cls, name, None) is not getattr(object, name, None):
            raise TypeError(f"jit_class: compiled code cannot manage {cls.__name__}, which has its own {name}")
    return cls
