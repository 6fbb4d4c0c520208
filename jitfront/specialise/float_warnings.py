"""NumPy's floating-point warnings, for when a filter makes them errors or asks to see each one.

Such a call gets code of its own that tests its arithmetic. Where a test finds something, NumPy does the operation, and
warns or raises as it would have.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import TRUE
from jitfront.ir.graph import Value
from jitfront.ir.transforms.float_errors import Conditions
from jitfront.specialise import externals, handlers
from jitfront.specialise.builders import CheckingBuilder, Checks
from jitfront.specialise.context import Context
from jitfront.specialise.control import only_if
from jitfront.specialise.materialise import pycall
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.state import overriding
from jitfront.specialise.values import (
    Abstract,
    Array,
    Choice,
    Const,
    Scalar,
    Virtual,
    as_scalar,
    concrete,
    is_data,
    parts,
)

_KINDS = ("divide", "over", "invalid")


@contextmanager
def checking(ctx: Context, operands: Sequence[Abstract], keywords: tuple[str, ...]) -> Iterator[None]:
    """Test what one of the user's instructions computes."""
    b, (function, *arguments), position = ctx.b, operands, ctx.position
    assert isinstance(b, CheckingBuilder)
    called = function.value if isinstance(function, Const) else None
    given = [part for argument in arguments for part in parts(argument)]
    is_numpys = str(getattr(called, "__module__", "numpy")).startswith("numpy")
    may_warn = (is_numpys or not all(map(_is_pythons, given))) and not (ctx.transforms or ctx.dialect)
    kinds = _kinds_that_warn(ctx) if may_warn else []

    def report(condition: Value) -> None:
        """Have NumPy do the operation where the condition holds."""
        if ctx.state.snapshot is not None:
            exit_unless(ctx, b.invert(condition), Reason.WARNING)
        elif all(map(_can_copy, (part for operand in operands for part in parts(operand)))):
            thunk = externals.caller_for(ctx, position, keywords)
            ignored = Const(tuple((kind, "ignore") for kind in _KINDS if kind not in kinds))
            only_if(ctx, condition, lambda: pycall(ctx, Virtual(_rehearse, (ignored, Const(thunk), *operands))))

    # NumPy reports an integer's overflow only in an operator on scalars.
    is_operator = getattr(called, "__module__", None) == operator.add.__module__
    wrapping = called is builtins.sum or (is_operator and not any(isinstance(part, Array) for part in given))
    checks = Checks(Conditions(b, kinds, wrapping), report, lambda: ctx.state.snapshot is not None)
    if b.unchecked and kinds not in ([], b.unchecked[-1][1].conditions.kinds):
        b.flush()
    while_folding: list[str] = []
    modes: dict[str, Any] = dict.fromkeys(kinds, "call")
    with overriding(b, checks=checks if kinds else None):
        with np.errstate(all="ignore", call=lambda kind, _: while_folding.append(kind), **modes):
            yield
        if while_folding and b.kernel is None:
            report(TRUE)


def _is_pythons(value: Abstract) -> bool:
    number = as_scalar(value)
    return number.python if number else isinstance(value, Virtual | Choice) or is_data(value)


def _can_copy(value: Abstract) -> bool:
    return isinstance(value, Const | Scalar | Array | Virtual | Choice)


def _kinds_that_warn(ctx: Context) -> list[str]:
    modes: dict[str, str] = {}
    for block in handlers.open_blocks(ctx, handlers.ManagedBlock):
        settings = dict(concrete(block.items[1]))
        modes.update((kind, mode) for kind in _KINDS if (mode := settings.get(kind) or settings.get("all")))
    return [kind for kind in _KINDS if modes.get(kind) != "ignore"]


def _rehearse(settings: Any, thunk: Callable[..., object], *operands: object) -> None:
    """Make the call on copies, for its warnings alone, where Python cannot take over."""
    handlers.under_manager(settings, np.errstate, thunk, *map(_copied, operands))


def _copied(value: Any) -> Any:
    if isinstance(owner := getattr(value, "__self__", None), np.ndarray):
        return getattr(owner.copy(), value.__name__)
    if type(value) is tuple:
        return tuple(map(_copied, value))
    return value.copy() if isinstance(value, np.ndarray) else value
