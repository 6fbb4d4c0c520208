"""The callables that `jit` returns."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, SupportsIndex

from jitfront.codegen.entry import Entry, Instead
from jitfront.dispatch import adapters, pickling, unavailable
from jitfront.dispatch.cache import Cache
from jitfront.dispatch.definition import CacheInfo
from jitfront.dispatch.tiering import InPython
from jitfront.helpers import WRAPPERS


class Jitted(Entry):
    """A function with its compiled variants."""

    def __init__(self, function: FunctionType, cache: Cache, decorate: Callable[[FunctionType], Any]) -> None:
        super().__init__(function, cache.table, cache.settings.config.cache)
        functools.update_wrapper(self, function)
        vars(self).pop("_twin", None)  # of a jitted function that `function` wraps
        self.py_func = function
        self._cache, self._decorate = cache, decorate

    def on_miss(self, bound: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if adapter := adapters.adapter_for(self.py_func, args, kwargs):
            return adapters.call_adapted(self, adapter, args, kwargs)
        if type(outcome := self._cache.run_new(bound)) is not InPython:
            return outcome
        return Instead(self._cache.in_python(bound, outcome.variant))

    def expect_miss(self) -> None:
        """The entry was not on disk, so no variant is."""
        from jitfront.dispatch import compiler  # noqa: F401

    def without_native_code(self, obstacle: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, settings = self.py_func, self._cache.settings
        if adapter := adapters.adapter_for(function, args, kwargs):
            return adapters.call_adapted(self, adapter, args, kwargs)
        if settings.signature:
            try:
                bound = bind(function, args, kwargs)
            except TypeError:
                pass  # the call says what is wrong, in Python's words
            else:
                self._cache.check_signature(bound)
        if obstacle:
            unavailable.report(function, obstacle, settings.config)
        return function(*args, **kwargs)

    def cache_info(self) -> CacheInfo:
        """Calls served by existing code, compilations (also from the disk cache), and variants in use."""
        return self._cache.definition.info()

    def cache_clear(self) -> None:
        """Forget the variants and the counts. The disk cache stays."""
        self._cache.definition.clear()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return pickling.reduce(self, int(protocol))

    @functools.cached_property
    def _twin(self) -> Any:
        return pickling.twin_of(self.py_func)

    def __copy__(self) -> Jitted:
        return self

    def __deepcopy__(self, memo: object) -> Jitted:
        return self

    def __repr__(self) -> str:
        return f"<jitted function {self.py_func.__qualname__}>"


WRAPPERS[Jitted] = "py_func"


def bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The function and a value for each parameter, as the native entry would give them to `on_miss`."""
    bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    bound.apply_defaults()
    return function, *(bound.arguments[name] for name in function.__code__.co_varnames[: len(bound.arguments)])


class JittedInstance(functools.partial[Any]):
    """Calls an object's compiled method, and otherwise stands for the object."""

    func: Any  # a method whose function is `Jitted`

    @property
    def py_func(self) -> Callable[..., Any]:
        return MethodType(self.func.py_func, self.func.__self__)

    def __getattr__(self, name: str) -> Any:
        own = name in ("cache_info", "cache_clear", "__name__", "__qualname__")
        return getattr(self.func if own else self.func.__self__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.func.__self__, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _instance, (self.func.__func__, self.func.__self__)


def _instance(method: Any, instance: Any) -> JittedInstance:
    return JittedInstance(MethodType(method, instance))
