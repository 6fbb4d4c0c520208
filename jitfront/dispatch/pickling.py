"""Sends a jitted function to another process, where all copies of it share their variants.

Dask and joblib send the function again with every task. Machine code never travels.
"""

from __future__ import annotations

import atexit
import collections
import pkgutil
import weakref
from contextlib import suppress
from types import FunctionType
from typing import Any

from jitfront.dispatch.cache import Cache

_FIELDS = ("__module__", "__name__", "__qualname__", "__doc__", "__defaults__", "__kwdefaults__")
_DOTTED_NAMES = 4  # the first protocol that has them

_caches: weakref.WeakValueDictionary[bytes, Cache] = weakref.WeakValueDictionary()
_recent: collections.OrderedDict[bytes, Cache] = collections.OrderedDict()  # no copy may be left between two tasks
_MOST_RECENT = 128
atexit.register(_recent.clear)  # as in `definition.py`


def reduce(jitted: Any, protocol: int) -> str | tuple[Any, ...]:
    function, cache = jitted.py_func, jitted._cache
    fields = {name: getattr(function, name) for name in _FIELDS}
    named = _named(fields)
    if named is jitted and (function.__module__ != "__main__" or protocol < _DOTTED_NAMES):
        return str(function.__qualname__)
    if type(named) is type(jitted) and named.py_func is function:
        function = named._twin
        for name in ("__code__", "__defaults__", "__kwdefaults__", "__dict__"):
            setattr(function, name, getattr(jitted.py_func, name))
    _caches.setdefault(cache.token, cache)
    return restore, (function, fields, jitted._decorate, cache.token, named is jitted)


def twin_of(function: FunctionType) -> FunctionType:
    """The plain function has lost its name to the jitted one. This copy has a name that leads to it.

    So `pickle` sends the name and cloudpickle the code, as each does for any function of `__main__`.
    """
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, None, function.__closure__)
    twin.__module__, twin.__qualname__ = function.__module__, f"{function.__qualname__}._twin"
    twin.__annotations__ = function.__annotations__
    return twin


def _named(fields: dict[str, Any]) -> Any:
    with suppress(ImportError, AttributeError, ValueError):
        return pkgutil.resolve_name(f"{fields['__module__']}:{fields['__qualname__']}")


def restore(function: FunctionType, fields: dict[str, Any], decorate: Any, token: bytes, is_named: bool) -> Any:
    if getattr(named := _named(fields), "__dict__", {}).get("_twin") is function:
        if is_named:
            return named
        function = named.py_func
    elif named is not function:
        for name, value in fields.items():  # a function that refers to itself arrives before these do
            setattr(function, name, value)
    jitted = decorate(function, _caches.get(token))
    if cache := getattr(jitted, "_cache", None):
        if (shared := _caches.setdefault(token, cache)) is not cache:  # another thread came first
            jitted = decorate(function, shared)
        _keep(token, shared)
    return jitted


def _keep(token: bytes, cache: Cache) -> None:
    cache.token, cache.has_copies = token, True
    _recent.pop(token, None)
    _recent[token] = cache
    if len(_recent) > _MOST_RECENT:
        _recent.popitem(last=False)
