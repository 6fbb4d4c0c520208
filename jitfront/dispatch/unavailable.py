"""What the user is told where native code cannot run."""

from __future__ import annotations

import itertools
import warnings
from types import FunctionType

from jitfront.diagnostics.reasons import Reason
from jitfront.dispatch.config import JitConfig
from jitfront.errors import CompileError

_calls = itertools.count()


def report(function: FunctionType, obstacle: str, config: JitConfig) -> None:
    """Warn, once in a process, that functions run in Python. Under `fullgraph` they may not."""
    if config.fullgraph:
        raise refusal(function, obstacle) from None
    if next(_calls) == 0:
        code, module = function.__code__, function.__globals__.get("__name__") or "<unknown>"
        text = f"jitted functions run in Python, since {obstacle}. JITFRONT_DISABLE=1 does that without this warning"
        warnings.warn_explicit(text, RuntimeWarning, code.co_filename, code.co_firstlineno, module)


def refusal(function: FunctionType, obstacle: str) -> CompileError:
    code = function.__code__
    return CompileError(Reason.NO_NATIVE_CODE(function.__qualname__, obstacle), code.co_filename, code.co_firstlineno)
