"""Gives named parameters, which a signature needs, to a callable that only passes its arguments on."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

_PASSED: dict[object, str] = {
    inspect.Parameter.VAR_POSITIONAL: "*{0}",
    inspect.Parameter.KEYWORD_ONLY: "{0}={0}",
    inspect.Parameter.VAR_KEYWORD: "**{0}",
}


def only_forwards(function: FunctionType) -> bool:
    """Whether it takes `*args` for the function that it wraps, as a gradient does."""
    code = function.__code__
    is_starred = code.co_flags & inspect.CO_VARARGS and not code.co_argcount + code.co_kwonlyargcount
    return bool(is_starred) and not {"__wrapped__", "__signature__"}.isdisjoint(vars(function))


def with_named_parameters(target: Callable[..., Any]) -> FunctionType:
    """A function that calls `target`, and has the parameters and defaults that `inspect.signature` finds for it."""
    parameters = inspect.signature(target).parameters
    callee = "_" * (max(map(len, parameters), default=0) + 1)  # so that no parameter hides it
    bare = inspect.Signature([inspect.Parameter(x.name, x.kind) for x in parameters.values()])
    passed = ", ".join(_PASSED.get(x.kind, "{0}").format(x.name) for x in parameters.values())
    namespace: dict[str, Any] = {"__name__": "<forwarding>", callee: target}
    exec(f"def forward{bare}: return {callee}({passed})", namespace)  # `Parameter` takes only identifiers
    function: FunctionType = namespace.pop("forward")
    defaults = [x for x in parameters.values() if x.default is not x.empty]
    function.__defaults__ = tuple(x.default for x in defaults if x.kind is not x.KEYWORD_ONLY)
    function.__kwdefaults__ = {x.name: x.default for x in defaults if x.kind is x.KEYWORD_ONLY}
    functools.update_wrapper(function, target, ("__name__", "__qualname__", "__doc__"), ())
    home = getattr(inspect.unwrap(target), "__code__", function.__code__)  # for messages
    code = function.__code__.replace(co_filename=home.co_filename, co_firstlineno=home.co_firstlineno)
    function.__code__ = code.replace(co_name=function.__name__, co_qualname=function.__qualname__)
    return function
