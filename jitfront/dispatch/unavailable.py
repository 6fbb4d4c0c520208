"""What the user is told where native code cannot run."""

from __future__ import annotations

import itertools
import warnings
from types import FunctionType

from jitfront.codegen import system
from jitfront.dispatch.config import JitConfig
from jitfront.errors import CompileError

_calls = itertools.count()


def report(function: FunctionType, obstacle: str, config: JitConfig) -> None:
    """Warn, once in a process, that functions run in Python. Under `fullgraph` they may not."""
    if config.fullgraph:
        raise _refusal(function, obstacle, "drop fullgraph=True, and it runs in Python") from None
    if next(_calls) == 0:
        code, module = function.__code__, function.__globals__.get("__name__") or "<unknown>"
        text = f"jitted functions run in Python, since {obstacle}. JITFRONT_DISABLE=1 does that without this warning"
        warnings.warn_explicit(text, RuntimeWarning, code.co_filename, code.co_firstlineno, module)


def require(function: FunctionType) -> None:
    """For what has no Python to fall back on."""
    try:
        system.require_native_code()
    except system.NoNativeCode as obstacle:
        raise _refusal(function, str(obstacle), "do this in another process or on another machine") from None


def _refusal(function: FunctionType, obstacle: str, hint: str) -> CompileError:
    code = function.__code__
    reason = f"cannot compile {function.__qualname__}, since {obstacle}"
    return CompileError(reason, code.co_filename, code.co_firstlineno, hint)
