"""Constant folding: calls a pure function while compiling, if all its arguments are constant."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from jitfront.specialise.context import Context
from jitfront.specialise.raising import fail_with
from jitfront.specialise.state import Registers
from jitfront.specialise.texts import work_on
from jitfront.specialise.values import Abstract, concrete, is_data, lift

_PURE_BUILTINS = """abs all any ascii bin bool chr complex divmod float format hex int len max min oct ord pow range
repr round slice str sum tuple"""
_PURE = {
    id(function)
    for function in (
        *(getattr(builtins, name) for name in _PURE_BUILTINS.split()),
        *(np.dtype, np.finfo, np.iinfo, np.result_type, np.promote_types, np.can_cast, np.issubdtype),
    )
}
_TRIVIAL = {id(getattr(operator, name)) for name in "truth not_ eq ne lt le gt ge add sub getitem".split()}
"""The commonest pure functions, which are never costly and never warn."""
_TESTS = (operator.eq, operator.ne, operator.contains, operator.truth, operator.not_)
_PURE_MODULES = ("_operator", "math", "cmath")
_TAKE_COMPLEX = (abs, bool, complex, pow, repr, str, format, np.complex64, np.complex128, np.result_type)
_NOT_OF_VALUES = (operator.call, operator.is_, operator.is_not)
_GROWING = ("pow", "ipow", "lshift", "ilshift", "factorial", "comb", "perm")
_LARGE = 4096


def is_pure(function: Any) -> bool:
    if id(function) in _PURE or id(function) in _TRIVIAL:
        return True
    if type(function) is FunctionType:
        return False
    if type(function) is BuiltinFunctionType:
        return function.__module__ in _PURE_MODULES and function not in _NOT_OF_VALUES
    if isinstance(function, np.ufunc):
        return getattr(np, function.__name__, None) is function
    if isinstance(function, type):
        is_number = issubclass(function, np.number | np.bool_) and function is not np.timedelta64
        return function.__module__ == "numpy" and is_number
    owners = (str, bytes, int, float, complex, tuple, slice)
    return isinstance(function, MethodDescriptorType) and function.__objclass__ in owners


def _is_large(value: Any) -> bool:
    return type(value) is int and value > _LARGE


def _is_costly(name: str, values: Sequence[Any]) -> bool:
    if name in _GROWING:  # the size of the result depends less on a first argument than on the others
        return any(map(_is_large, values[1:] or values))
    if name in ("mul", "imul"):
        return any(map(_is_large, values)) and any(isinstance(value, str | bytes | tuple) for value in values)
    if range not in map(type, values) or name in ("len", "getitem"):
        return False
    return any(type(value) is range and value[_LARGE:] for value in values)


def _may_warn(function: Any, values: Sequence[Any], keywords: Registers) -> bool:
    """A warning has to come on each run, and not once while compiling."""
    if isinstance(function, np.ufunc):
        return bool(keywords.keys() - {"dtype"})
    if function is operator.invert and bool in map(type, values):
        return True
    keeps_complex = function in _TAKE_COMPLEX or getattr(function, "__module__", None) in ("_operator", "cmath")
    return not keeps_complex and any(isinstance(value, np.complexfloating) for value in values)


def fold(ctx: Context, function: Any, arguments: Sequence[Abstract], keywords: Registers) -> Abstract | None:
    """The result of a pure function of constants, or None if this is not such a call."""
    if arguments and not is_data(arguments[0]):  # the quickest test, which most calls fail
        return None
    if not is_pure(function) or not all(map(is_data, (*arguments, *keywords.values()))):
        return None
    values = list(map(concrete, arguments))
    if ctx.history.changes and function not in _TESTS:
        for argument in arguments:
            work_on(ctx, argument, if_changed=True)
    is_trivial = id(function) in _TRIVIAL
    if not is_trivial and (_is_costly(function.__name__, values) or _may_warn(function, values, keywords)):
        return None
    try:
        result = lift(function(*values, **dict(zip(keywords, map(concrete, keywords.values())))))
    except Exception as error:
        fail_with(ctx, error)
    return result if is_data(result) else None
