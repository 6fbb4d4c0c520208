"""The public derivatives. Each compiles a wrapper around one call, which `compiled` expands."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeVar

from jitfront.autograd.pullback import Linearised
from jitfront.diagnostics.reasons import Reason
from jitfront.dispatch.internal import jit_wrapper, settings_of
from jitfront.dispatch.jitted import Jitted
from jitfront.errors import GradientError

F = TypeVar("F", bound=Callable[..., Any])

_tried: ContextVar[tuple[int, ...]] = ContextVar("gradients under way", default=())


def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the gradient of `fn`, whose result is a real scalar, by the arguments at `argnums`.

    With `has_aux`, `fn` returns a pair of the scalar and anything else, and the gradient takes the scalar's place.
    """
    return _gradient_function(fn, argnums, has_aux, False)


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but the function gives the pair of what `fn` returns and its gradient."""
    return _gradient_function(fn, argnums, has_aux, True)


def vjp(fn: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`fn(*args)`, and a function from a gradient of that result to a tuple of the gradients of `args`."""
    function = inlinable(fn)

    def forward(*args: Any) -> Any:
        return run_forward(function, args)

    result, backward, residuals = compiled(forward, fn)(*args)
    return result, Linearised(backward, settings_of(function_in(fn)).config, args, result, residuals).pullback


def jvp(fn: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`fn(*primals)`, and its derivative in the direction of the `tangents`, by forward mode."""
    function = inlinable(fn)

    def tangent(*args: Any) -> Any:
        return push_forward(function, args[0], args[1])

    pair: tuple[Any, Any] = compiled(tangent, fn)(primals, tangents)
    return pair


def jacobian(fn: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that gives the derivatives of `fn` by the arguments at `argnums`.

    Each leaf of the result becomes a nesting like that of the argument, of arrays of the shape `leaf + argument`.
    """
    argnums = _checked(argnums)
    return transformed(taking_jacobian(inlinable(fn), argnums), jacobian, fn, argnums)


def hessian(fn: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of `fn`, whose result is a real scalar."""
    argnums = _checked(argnums)
    gradient = as_user_code(differentiating(inlinable(fn), argnums, False, False))
    return transformed(taking_jacobian(gradient, argnums), hessian, fn, argnums)


def differentiating(fn: Any, argnums: Any, has_aux: bool, with_value: bool) -> Any:
    """The wrapper that is compiled for `grad` and `value_and_grad`."""

    def gradient(*args: Any, **kwargs: Any) -> Any:
        return differentiate(fn, argnums, has_aux, with_value, args, kwargs)

    return gradient


def taking_jacobian(fn: Any, argnums: Any) -> Any:
    """The wrapper that is compiled for `jacobian` and `hessian`."""

    def derivatives(*args: Any, **kwargs: Any) -> Any:
        return take_jacobian(fn, argnums, args, kwargs)

    return derivatives


def differentiate(fn: Any, argnums: Any, has_aux: bool, with_value: bool, args: Any, kwargs: Any) -> Any:
    """Python only gets here if compiled code could not take the gradient in line, or at all."""
    return _call_once(fn, _gradient_function(fn, argnums, has_aux, with_value), args, kwargs)


def take_jacobian(fn: Any, argnums: Any, args: Any, kwargs: Any) -> Any:
    return _call_once(fn, jacobian(fn, argnums), args, kwargs)


def _call_once(fn: Any, derivative: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if id(fn) in (tried := _tried.get()):
        raise _not_compiled(fn)
    token = _tried.set((*tried, id(fn)))
    try:
        return derivative(*args, **kwargs)
    finally:
        _tried.reset(token)


def run_forward(fn: Any, args: Any) -> Any:
    """In compiled code: the result, its `Backward`, and the residuals that that needs."""
    raise _not_compiled(fn)


def push_forward(fn: Any, primals: Any, tangents: Any) -> Any:
    """In compiled code: what `jvp` gives."""
    raise _not_compiled(fn)


def _not_compiled(fn: Any) -> GradientError:
    code = getattr(inspect.unwrap(function_in(fn)), "__code__", _not_compiled.__code__)
    return GradientError(Reason.GRADIENT_NOT_COMPILED(), code.co_filename, code.co_firstlineno)


def _checked(argnums: Any) -> int | tuple[int, ...]:
    numbers = tuple(argnums) if isinstance(argnums, tuple | list) else (argnums,)
    if not numbers or any(type(number) is not int for number in numbers):
        raise TypeError(f"argnums must be an int or a tuple of ints, not {argnums!r}")
    return argnums if type(argnums) is int else numbers


def _gradient_function(fn: Any, argnums: Any, has_aux: Any, with_value: bool) -> Callable[..., Any]:
    options = _checked(argnums), bool(has_aux), with_value
    return transformed(differentiating(inlinable(fn), *options), _gradient_function, fn, *options)


def transformed(wrapper: Any, transform: Callable[..., Any], fn: Any, *options: Any) -> Callable[..., Any]:
    """What `transform(fn, *options)` gives, from the wrapper that it has made."""
    jitted = compiled(wrapper, fn, (transform.__name__, repr(options)))
    vars(jitted.py_func)["takes_arguments_of"] = fn  # and so is exported with its signature
    vars(jitted)["__reduce_ex__"] = lambda protocol: (transform, (fn, *options))
    return jitted


def as_user_code(function: F) -> F:
    """Let compiled code inline the function, as it does not inline the rest of this package."""
    function.__module__ = "<gradient>"
    return function


def inlinable(fn: Any) -> Any:
    """A `partial` becomes a plain function."""
    if not isinstance(fn, functools.partial):
        return fn
    function, leading, keywords = inlinable(fn.func), fn.args, fn.keywords

    def applied(*args: Any, **kwargs: Any) -> Any:
        return function(*leading, *args, **{**keywords, **kwargs})

    return as_user_code(applied)


def function_in(fn: Any) -> Any:
    """The function, perhaps jitted, that a callable comes down to."""
    if isinstance(fn, MethodType | functools.partial):
        return function_in(fn.__func__ if isinstance(fn, MethodType) else fn.func)
    method = inspect.getattr_static(type(fn), "__call__", None)
    return method if isinstance(method, FunctionType | Jitted) and not isinstance(fn, Jitted) else fn


@functools.lru_cache(maxsize=1024)
def _own_code(wrapper: CodeType, name: str, *_key: Any) -> CodeType:
    """A copy of the code for each key, since variants are kept by code object."""
    return wrapper.replace(co_qualname=name)


def compiled(wrapper: Any, fn: Any, key: Hashable = None, warns: bool = True) -> Jitted:
    """Compile a wrapper of `fn`, with variants and counts of its own, whatever `JITFRONT_DISABLE` says."""
    if not callable(fn):
        raise TypeError(f"expected a function, not a {type(fn).__name__}")
    inner = function_in(fn)
    options = replace(settings_of(inner), signature=None)
    inner = inner.py_func if isinstance(inner, Jitted) else inner
    origin: Any = inner if isinstance(inner, Hashable) else type(inner)
    if isinstance(inner, FunctionType):
        origin = inner.__code__
    name = f"{wrapper.__name__} of {getattr(inner, '__qualname__', type(inner).__name__)}"
    wrapper.__code__ = _own_code(wrapper.__code__, name, id(origin), origin, key)
    wrapper.__qualname__, wrapper.__wrapped__ = name, fn  # so that it has the parameters of `fn`
    if not options.config.fullgraph:  # past the limit there is no Python to run instead
        options = replace(options, config=replace(options.config, recompile_limit=sys.maxsize))
    jitted = wrapper.compiled = jit_wrapper(as_user_code(wrapper), inner, options, warns)
    return jitted
