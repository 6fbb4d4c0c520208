"""`low_level_callable`: a jitted function in the form that SciPy's C code takes."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from typing import Any

from jitfront.codegen import startup
from jitfront.codegen.interruptions import LOCK
from jitfront.dispatch.decorator import jit


def low_level_callable(fn: Callable[..., Any], signature: str | None = None) -> Any:
    """A `scipy.LowLevelCallable` that calls `fn`, which is jitted if it is not yet.

    `signature` is by default "double (double)" for a function of one parameter, and otherwise
    "double (int, double *)", as `quad` and `nquad` take. For `ndimage.generic_filter` it is
    "int (double *, intptr_t, double *, void *)", and `fn` takes an array. Where native code cannot run, the result
    is the jitted function itself, which SciPy takes too.
    """
    try:
        scipy = importlib.import_module("scipy")
    except ImportError:
        raise ImportError("low_level_callable needs SciPy: run `pip install scipy`") from None
    if not callable(fn):
        raise TypeError(f"low_level_callable takes a function, not {type(fn).__name__}")
    jitted = fn if hasattr(fn, "py_func") else jit(fn)
    if startup.obstacle():
        return jitted
    with LOCK:
        from jitfront.codegen.callbacks import PROTOTYPES, function_pointer
    if signature is None:
        parameters = inspect.signature(fn).parameters.values()
        has_one = len(parameters) == 1 and all(each.kind is not each.VAR_POSITIONAL for each in parameters)
        signature = "double (double)" if has_one else "double (int, double *)"
    for prototype in PROTOTYPES:
        if _squeezed(prototype) == _squeezed(str(signature)):
            return scipy.LowLevelCallable(function_pointer(jitted, prototype), signature=prototype)
    raise ValueError(f"the signature must be one of {', '.join(map(repr, PROTOTYPES))}, not {signature!r}")


def _squeezed(signature: str) -> str:
    return "".join(signature.replace("npy_intp", "intptr_t").split())
