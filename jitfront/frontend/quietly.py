"""Compiles source again without the warnings that the user saw when it was first loaded."""

from __future__ import annotations

import ast
import contextlib
import functools
import operator
import re
import warnings
from collections.abc import Callable
from typing import Any

_FILE = "<source read by jitfront>"
_FILTER = "ignore", None, Warning, re.compile(re.escape(_FILE)), 0


def compile_quietly(source: str | ast.Module, flags: int) -> Any:
    """`catch_warnings` would swap the filters of all threads. This one matches nothing of theirs."""
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()  # in 3.14 a context may have its own
    steps: list[Callable[[], Any]] = [
        functools.partial(filters.insert, 0, _FILTER),
        functools.partial(compile, source, _FILE, "exec", flags, dont_inherit=True),
        functools.partial(filters.remove, _FILTER),
    ]
    try:
        return list(map(operator.call, steps))[1]  # no bytecode runs between them, so no other thread does
    except BaseException:
        with contextlib.suppress(ValueError):
            filters.remove(_FILTER)
        raise


def parse_quietly(source: str) -> ast.Module:
    module: ast.Module = compile_quietly(source, ast.PyCF_ONLY_AST)
    return module
