"""Compiles a call as the function itself would, but apart from it."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from jitfront.codegen import startup
from jitfront.codegen.interruptions import LOCK
from jitfront.dispatch import adapters, unavailable
from jitfront.dispatch.decorator import jit
from jitfront.dispatch.jitted import Jitted, JittedInstance, bind

if TYPE_CHECKING:
    from jitfront.diagnostics.report.report import Report

_MAX_RUNS = 3


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Compile `fn` for these arguments and report on it. If types have to be seen, it runs on copies of them."""
    jitted: Any = fn if isinstance(getattr(fn, "__func__", fn), Jitted | JittedInstance) else jit(fn)
    if isinstance(jitted, JittedInstance):
        jitted = jitted.func
    if isinstance(jitted, MethodType):
        jitted, args = jitted.__func__, (jitted.__self__, *args)
    if not isinstance(jitted, Jitted):
        raise TypeError(f"{fn!r} is not compiled: it is a generator or a coroutine, or JITFRONT_DISABLE is set")
    rehearse: Any = functools.partial(_rehearse, jitted)
    rehearse.py_func = jitted.py_func
    adapter = adapters.adapter_for(jitted.py_func, args, kwargs)
    report: Report = adapters.call_adapted(rehearse, adapter, args, kwargs) if adapter else rehearse(*args, **kwargs)
    return report


def _rehearse(jitted: Jitted, /, *args: Any, **kwargs: Any) -> Report:
    function = jitted.py_func
    if obstacle := startup.obstacle():
        raise unavailable.refusal(function, obstacle)
    with LOCK:
        from jitfront.codegen.remarks import listening
        from jitfront.diagnostics.report.report import Report
    bound = _bind(function, args, kwargs)
    cache = jitted._cache.scratch_copy(bound)
    for _ in range(_MAX_RUNS):
        with listening() as remarks:
            compiled = cache.compile(bound)
        if not (compiled.found and compiled.found.learning):
            break
        with contextlib.suppress(Exception):  # the report is on the code, whether or not this call succeeds
            compiled.variant.executable.run(_bind(function, *copy.deepcopy((args, kwargs))))
        if compiled.variant in cache.variants:
            break
    return Report(jitted._cache.definition, compiled, remarks)


def _bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    try:
        return bind(function, args, kwargs)
    except TypeError as error:
        raise TypeError(f"explain takes {function.__qualname__} and then the arguments of a call: {error}") from None
