"""`explain` and `profile`. The first finds the code for a call, or else compiles it apart from the function."""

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
    from jitfront.diagnostics.report.report import Profile, Report
    from jitfront.dispatch.cache import Cache
    from jitfront.dispatch.variant import Compilation

_MAX_RUNS = 2


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Report on the code that `fn` runs for these arguments. If types have to be seen, it runs on copies."""
    jitted, args = _jitted(fn, args)
    rehearse: Any = functools.partial(_rehearse, jitted)
    rehearse.py_func = jitted.py_func
    adapter = adapters.adapter_for(jitted.py_func, args, kwargs)
    report: Report = adapters.call_adapted(rehearse, adapter, args, kwargs) if adapter else rehearse(*args, **kwargs)
    return report


def profile(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Make the call, and report as `explain` does, with the measured time of each line, kernel and fallback.

    If the call raises, so does this, and the exception has the report as its `profile`.
    """
    jitted, args = _jitted(fn, args)
    _require_native_code(jitted)
    with LOCK:
        from jitfront.diagnostics.report.profiler import Profiler
        from jitfront.diagnostics.report.report import Profile
    cache, profiler = jitted._cache, Profiler(jitted.py_func.__code__.co_filename)
    bound = _bind("profile", jitted.py_func, args, kwargs)

    def report(result: Any) -> Profile:
        return Profile(profiler.findings_of_call(cache, lambda: cache.scratch_copy(bound).compile(bound)), result)

    try:
        result = profiler.run(functools.partial(jitted, *args, **kwargs), lambda: cache.compilation_for(bound))
    except BaseException as error:
        if profiler.has_seen(cache):
            vars(error)["profile"] = report(None)
        raise
    return report(result)


def _jitted(fn: Any, args: tuple[Any, ...]) -> tuple[Jitted, tuple[Any, ...]]:
    """The function, and the arguments with a method's `self`."""
    jitted: Any = fn if isinstance(getattr(fn, "__func__", fn), Jitted | JittedInstance) else jit(fn)
    if isinstance(jitted, JittedInstance):
        jitted = jitted.func
    if isinstance(jitted, MethodType):
        jitted, args = jitted.__func__, (jitted.__self__, *args)
    if not isinstance(jitted, Jitted):
        raise TypeError(f"{fn!r} is not compiled: it is a generator or a coroutine, or JITFRONT_DISABLE is set")
    return jitted, args


def _require_native_code(jitted: Jitted) -> None:
    if obstacle := startup.obstacle():
        raise unavailable.refusal(jitted.py_func, obstacle)


def _rehearse(jitted: Jitted, /, *args: Any, **kwargs: Any) -> Report:
    _require_native_code(jitted)
    with LOCK:
        from jitfront.diagnostics.report.findings import Findings
        from jitfront.diagnostics.report.report import Report
    cache, bound = jitted._cache, _bind("explain", jitted.py_func, args, kwargs)
    cache.check_signature(bound)
    compiled = cache.compilation_for(bound) or _compile_apart(cache, bound, args, kwargs)
    return Report(Findings(cache.definition, compiled, cache.family_of(bound).tier))


def _compile_apart(own: Cache, bound: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Compilation:
    """Types that only a run can show are learnt from one on copies, unless the function has been observed already."""
    function, cache = bound[0], own.scratch_copy(bound)
    family, compiled = cache.family_of(bound), cache.compile(bound)
    if family.history.profile.functions:
        return compiled
    for _ in range(1 if family.has_budget else _MAX_RUNS):  # the Python tier sees all the types in one run
        if not (compiled.found and compiled.found.learning):
            break
        with contextlib.suppress(Exception):  # the report is on the code, whether or not this call succeeds
            copied_args, copied_kwargs = copy.deepcopy((args, kwargs))
            if family.has_budget:
                cache = own.scratch_copy(bound)
                cache.family_of(bound).tier_for(function).observed(function)(*copied_args, **copied_kwargs)
            else:
                compiled.variant.executable.run(bind(function, copied_args, copied_kwargs))
        if compiled.variant in cache.variants:
            break
        compiled = cache.compile(bound)
    return compiled


def _bind(caller: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    try:
        return bind(function, args, kwargs)
    except TypeError as error:
        raise TypeError(f"{caller} takes {function.__qualname__} and then the arguments of a call: {error}") from None
