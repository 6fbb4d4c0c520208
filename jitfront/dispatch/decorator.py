"""`jit`: finds the function in what it is given."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any, TypeVar, overload

from jitfront.codegen.interruptions import LOCK
from jitfront.dispatch.cache import Cache, cache_for
from jitfront.dispatch.config import JitConfig, Mode, configure, is_disabled
from jitfront.dispatch.definition import CacheInfo, Settings, definition_of
from jitfront.dispatch.forwarding import only_forwards, with_named_parameters
from jitfront.dispatch.jitted import Jitted, JittedInstance
from jitfront.signature import Signature

T = TypeVar("T")

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MAIN_METHODS = ("construct", "forward", "__call__")


@overload
def jit(
    fn: None = None,
    mode: Mode = "PSJit",
    input_signature: Sequence[Any] | None = None,
    hash_args: Any = None,
    jit_config: JitConfig | Mapping[str, Any] | None = None,
    compile_once: bool = False,
    **options: Any,
) -> Callable[[T], T]: ...


@overload
def jit(
    fn: T,
    mode: Mode = "PSJit",
    input_signature: Sequence[Any] | None = None,
    hash_args: Any = None,
    jit_config: JitConfig | Mapping[str, Any] | None = None,
    compile_once: bool = False,
    **options: Any,
) -> T: ...


def jit(
    fn: Any = None,
    mode: Mode = "PSJit",
    input_signature: Sequence[Any] | None = None,
    hash_args: Any = None,
    jit_config: JitConfig | Mapping[str, Any] | None = None,
    compile_once: bool = False,
    **options: Any,
) -> Any:
    """Compile a function, a method, or a class or instance with `construct`, `forward` or `__call__`.

    `mode` is "PSJit" to read its source or "PIJit" to read its bytecode. `input_signature` limits it to calls that
    share one compilation. `compile_once` freezes what it captured, and `hash_args` keeps apart the code for different
    objects. `options` are the fields of `JitConfig`.
    """
    if mode not in ("PSJit", "PIJit"):
        raise ValueError(f"mode must be 'PSJit' or 'PIJit', not {mode!r}")
    if type(compile_once) is not bool:
        raise TypeError(f"compile_once must be True or False, not {compile_once!r}")
    decorate = Decorator(mode, configure(jit_config, options), compile_once, input_signature, hash_args)
    return decorate if fn is None else decorate(fn)


class _PandasEngine:
    """pandas looks for this on what it is given as `engine`."""

    def __getattr__(self, name: str) -> Any:
        if (function := {"map": "map_series", "apply": "apply_to_frame"}.get(name)) is None:
            raise AttributeError(name)
        with LOCK:
            from jitfront.dispatch import pandas_engine
        return getattr(pandas_engine, function)


vars(jit)["__pandas_udf__"] = _PandasEngine()


@dataclass(frozen=True, eq=False)
class Decorator:
    __pandas_udf__ = _PandasEngine()

    mode: Mode
    config: JitConfig
    compile_once: bool
    input_signature: Sequence[Any] | None
    hash_args: Any

    def __call__(self, target: Any, cache: Cache | None = None) -> Any:
        """`cache` is that of the function of which `target` is a copy."""
        if cache is not None:
            return Jitted(target, cache, self)
        if isinstance(target, Jitted | FunctionType):
            function = target.py_func if isinstance(target, Jitted) else target
            needs_names = self.input_signature and only_forwards(function)
            return self._function(with_named_parameters(target) if needs_names else function)
        if isinstance(target, staticmethod | classmethod):
            return type(target)(self(target.__func__))
        if isinstance(target, MethodType):
            return MethodType(self(target.__func__), target.__self__)
        if type(target) is functools.partial:
            return functools.partial(self(target.func), *target.args, **target.keywords)
        if isinstance(target, type):
            name, method = _main_method(target, _MAIN_METHODS, f"the class {target.__name__}")
            setattr(target, name, jitted := self(method))
            for shared in ("py_func", "cache_info", "cache_clear"):
                setattr(target, shared, staticmethod(getattr(jitted, shared)))
            return target
        # An instance's `__call__` usually wraps the others, and must still run.
        _, method = _main_method(type(target), _MAIN_METHODS[::-1], f"a {type(target).__name__}")
        return JittedInstance(MethodType(self(method), target))

    def _function(self, function: FunctionType) -> Any:
        if function.__code__.co_flags & _SUSPENDS:
            return function
        signature = None if self.input_signature is None else Signature(function, self.input_signature)
        if is_disabled():
            vars(function).update(py_func=function, cache_info=_no_counts, cache_clear=_nothing)
            return function
        definition = definition_of(function, Settings(self.mode, self.config, self.compile_once, signature))
        return Jitted(function, cache_for(definition, _key(self.hash_args)), self)


def _main_method(cls: type, names: Sequence[str], what: str) -> tuple[str, Any]:
    for name in names:
        if isinstance(method := inspect.getattr_static(cls, name, None), FunctionType | Jitted):
            return name, method
    raise TypeError(f"jit takes a Python function, or something with construct, forward or __call__, not {what}")


def _no_counts() -> CacheInfo:
    return CacheInfo(0, 0, 0)


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class _Identity:
    address: int
    held: object = field(compare=False)  # so that the address stays taken


def _key(value: Any) -> Any:
    """Objects count by value where they have a hash, and by identity where not."""
    if type(value) in (tuple, list, dict):
        return tuple(map(_key, value.items() if type(value) is dict else value))
    try:
        hash(value)
    except TypeError:
        return _Identity(id(value), value)
    return type(value), value
