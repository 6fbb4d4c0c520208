"""Calls Python from a frame that stands for a line of the user's function."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from jitfront.frontend.syntax import call, compile_function, define, item, load, placed_at

CALLER_PARAMETERS = ("$function", "$arguments")


@functools.lru_cache(maxsize=256)
def _caller_template(keywords: tuple[str, ...]) -> CodeType:
    function, arguments = CALLER_PARAMETERS
    positional = item(load(arguments), ast.Slice(None, ast.Constant(-len(keywords)))) if keywords else load(arguments)
    named = (item(load(arguments), ast.Constant(position)) for position in range(-len(keywords), 0))
    result = call(load(function), ast.Starred(positional, ast.Load()), *named, keywords=keywords)
    return compile_function(define("caller", [function], [ast.Return(result)], starred=arguments), 1)


def caller_at(code: CodeType, line: int, namespace: dict[str, Any], keywords: tuple[str, ...]) -> Callable[..., Any]:
    """A `thunk(function, *arguments)` that calls from that place, passing its last `len(keywords)` by name."""
    return FunctionType(placed_at(_caller_template(keywords), code, line), namespace)
