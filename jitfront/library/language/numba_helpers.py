"""Compiles a helper under Numba's `jit` from its Python function, with the arithmetic that Numba would give it.

Numba is never imported: its objects are only read. A helper that does not compile whole is left to Numba.
"""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections.abc import Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import as_value
from jitfront.ir.ops import ELEMENTWISE
from jitfront.ir.ranges import exact_bounds, fits
from jitfront.ir.types import BOOL, F32, F64, I64, U64, ScalarType
from jitfront.library.arrays.operands import native_type
from jitfront.library.language import strict
from jitfront.library.language.math_module import FROM_C, operation_for
from jitfront.specialise import calls, externals
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import each_option, first_choice, split
from jitfront.specialise.raising import check
from jitfront.specialise.registry import rule
from jitfront.specialise.sources import Transient
from jitfront.specialise.state import overriding
from jitfront.specialise.values import (
    Abstract,
    Array,
    Const,
    External,
    Scalar,
    as_scalar,
    class_of,
    example_of,
    make_tuple,
    options_of,
    python_number,
    scalar,
    tuple_items,
)
from jitfront.specialise.wide_ints import is_wide, wide_int, words_of

_GROWING = {"add": "add", "sub": "subtract", "mul": "multiply", "lshift": "left_shift", "pow": "power"}
_DIVISIONS, _BITWISE = ("truediv", "floordiv", "mod"), ("and", "or", "xor")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_NAMES = {
    id(function): name
    for name in (*_GROWING, *_DIVISIONS, *_BITWISE, *_COMPARISONS, "rshift")
    for function in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__", None))
    if function
} | {id(pow): "pow"}
_MATH = {id(getattr(math, name)): operation_for(name) for name in (*FROM_C, "log")} | {id(math.pow): "power"}


@rule(calls.call_numba, splits=False)
def call_numba(
    ctx: Context, direct: Const, helper: External, /, *arguments: Abstract, **keywords: Abstract
) -> Abstract:
    function, options, variables, is_open = (
        externals.read_attribute(ctx, helper, name) for name in ("py_func", "targetoptions", "locals", "_can_compile")
    )
    model, wants_objects = (ctx.call(Const(dict.get), options, Const(x)) for x in ("error_model", "forceobj"))
    if ctx.call(Const(len), variables) != Const(0) or wants_objects == Const(True):
        raise _left_to_numba("`locals` or `forceobj`")
    if inspect.isgeneratorfunction(example_of(function)):
        raise _left_to_numba("`yield`")
    returns = None
    if is_open != Const(True):
        if keywords or helper.source is None:
            raise _left_to_numba("a signature")
        externals.rely_on_identity(ctx, helper)
        ctx.entry.provenance.seen.append(Transient("the signatures of a function of Numba's"))
        signature = _signature_for(helper.example.nopython_signatures, arguments)
        arguments, returns = tuple(map(partial(_as_declared, ctx), arguments, signature.args)), signature.return_type
    with overriding(ctx, dialect=partial(_as_in_numba, model != Const("numpy"))):
        result = _as_declared(ctx, ctx.run_call(ctx, function, arguments, keywords, direct.value), returns)
    return result if ctx.dialect else _as_returned(ctx, result)


def _left_to_numba(what: str) -> Unsupported:
    return Unsupported(Reason.NUMBA_ONLY(what))


# Arguments and results


def _signature_for(signatures: Sequence[Any], arguments: Sequence[Abstract]) -> Any:
    """The one that the arguments have, or the only one that their numbers can be converted to."""

    def takes(declared: Any, value: Abstract, exactly: bool) -> bool:
        if isinstance(value, Array):
            is_laid_out = declared.layout == "A" or (value.type.c_contiguous and declared.is_c_contig)
            return (declared.ndim, str(declared.dtype)) == (value.rank, value.element.dtype.name) and is_laid_out
        number, type = as_scalar(value), _scalar_type(declared)
        return bool(number and type) and number is not None and (number.type is type or not exactly)

    def matches(signature: Any, exactly: bool) -> bool:
        pairs = list(zip(signature.args, arguments))
        are_alike = all(hasattr(declared, "is_c_contig") == isinstance(x, Array) for declared, x in pairs)
        return len(signature.args) == len(arguments) and are_alike and all(takes(*pair, exactly) for pair in pairs)

    for exactly in (True, False):
        if len(found := [x for x in signatures if matches(x, exactly)]) == 1:
            return found[0]
    raise _left_to_numba("a signature that these arguments do not plainly have")


def _scalar_type(declared: Any) -> ScalarType | None:
    is_number = type(declared).__name__ in ("Boolean", "Integer", "Float", "Complex")
    return native_type(np.dtype(declared.name)) if is_number else None


def _as_declared(ctx: Context, value: Abstract, declared: Any) -> Abstract:
    if (type := _scalar_type(declared)) is None:
        return value
    return each_option(ctx, value, lambda one: _cast(ctx, x, type) if (x := _number(ctx, one)) else one)


def _as_returned(ctx: Context, value: Abstract) -> Abstract:
    """Numba gives Python its own numbers, and of one type whichever path has made them."""
    common = _common_type(options_of(value))

    def convert(one: Abstract) -> Abstract:
        if class_of(one) is tuple and (items := tuple_items(one)):
            return make_tuple(_as_returned(ctx, item) for item in items)
        if (number := as_scalar(one)) is None:
            return one
        one = number = Scalar(ctx.b.cast(number.value, common or number.type), False)
        if number.type is U64:
            return wide_int([ctx.b.cast(number.value, I64), as_value(0)])
        return ctx.call(Const(np.ndarray.item), one)

    return each_option(ctx, value, convert)


# Arithmetic


def _number(ctx: Context, value: Abstract) -> Scalar | None:
    """To Numba an int past 63 bits is a `uint64`."""
    return Scalar(ctx.b.cast(words_of(value)[0], U64), False) if is_wide(value) else as_scalar(value)


def _common_type(values: Sequence[Abstract]) -> ScalarType | None:
    dtypes = [number.type.dtype for value in values if (number := as_scalar(value))]
    return native_type(np.result_type(*dtypes)) if dtypes else None


def _cast(ctx: Context, number: Scalar, type: ScalarType) -> Abstract:
    return scalar(ctx.b.cast(number.value, type), False)


def _as_in_numba(raises: bool, ctx: Context, function: Abstract, arguments: Sequence[Abstract]) -> Abstract | None:
    """For one of the helper's calls. None if it means what it does in Python. `raises` is for a division by zero."""
    _require_python_meaning(function, arguments)
    target = function.value if isinstance(function, Const) else None
    is_cast = isinstance(target, type) and issubclass(target, np.integer)
    is_of_numbers = id(target) in _MATH or target is min or target is max
    if not arguments or not (id(target) in _NAMES or is_cast or is_of_numbers or target is operator.setitem):
        return None
    if first_choice(arguments):
        return split(ctx, arguments, lambda x: _as_in_numba(raises, ctx, function, x) or ctx.call(function, *x))
    if is_of_numbers:
        numbers = [x for x in map(as_scalar, arguments) if x and x.type.kind in "biuf"]
        return _on_numbers(ctx, target, numbers) if len(numbers) == len(arguments) else None
    *leading, last = arguments
    x, y = _number(ctx, arguments[0]), _number(ctx, last)
    if id(target) in _NAMES and len(arguments) == 2:
        return _on_scalars(ctx, raises, function, x, y) if x and y else _on_array(ctx, function, arguments)
    if id(target) in _NAMES or not y or not y.type.is_integer:
        return None
    if is_cast:
        return None if leading else _cast(ctx, y, native_type(np.dtype(target)))
    if isinstance(array := leading[0], Array) and array.element.is_integer and array.element is not y.type:
        return ctx.call(function, *leading, _cast(ctx, y, array.element))
    return None


def _require_python_meaning(function: Abstract, arguments: Sequence[Abstract]) -> None:
    """Numba has random generators of its own, and lets its users give any function another body."""
    if function == Const(getattr) and getattr(example_of(arguments[0]), "__name__", "") in ("random", "numpy.random"):
        raise _left_to_numba("random numbers")
    if not isinstance(function, External) or type(function.example) is not FunctionType:
        return
    registry = getattr(sys.modules.get("numba.core.typing.templates"), "builtin_registry", None)
    for described, kind in getattr(registry, "globals", ()):
        makers = (getattr(x, "_overload_func", None) for x in kind.templates) if described is function.example else ()
        if not all("register_jitable" in getattr(x, "__qualname__", "") for x in makers):
            raise _left_to_numba("a call of one of Numba's overloads")


def _on_numbers(ctx: Context, function: Any, numbers: Sequence[Scalar]) -> Abstract | None:
    """`min` and `max` promote their operands. `math` is the C library, which gives NaN or infinity for an error."""
    type = _common_type(numbers) or F64
    if (operation := _MATH.get(id(function))) is None:
        are_alike = all(x.type is type for x in numbers)
        return None if are_alike else ctx.call(Const(function), *(_cast(ctx, x, type) for x in numbers))
    if len(numbers) != ELEMENTWISE[operation].arity:
        return None
    result = strict.apply(ctx, operation, *(ctx.b.cast(x.value, F64) for x in numbers))
    return scalar(ctx.b.cast(result, F32), False) if all(x.type is F32 for x in numbers) else python_number(result)


def _on_scalars(ctx: Context, raises: bool, function: Abstract, x: Scalar, y: Scalar) -> Abstract | None:
    """Integers have 64 bits and wrap, and a Python number counts for its full width."""
    b, name = ctx.b, _NAMES[id(example_of(function))]
    are_python, are_whole = x.python and y.python, x.type.kind in "biu" and y.type.kind in "biu"
    if are_whole and (name in _COMPARISONS or (name in _BITWISE and x.type is y.type is BOOL)):
        return None
    may_differ = (name in _DIVISIONS and not raises) or (name == "pow" and not (are_whole and y.value.low >= 0))
    if are_python and not may_differ and not (are_whole and _may_wrap(name, x, y)):
        return None
    if not are_whole:
        type = (
            x.type if name == "pow" and y.type.is_integer else native_type(np.result_type(x.type.dtype, y.type.dtype))
        )
    elif name == "truediv":
        type = F64
    else:
        type = U64 if x.type.kind == "u" and (y.type.kind == "u" or name.endswith("shift")) else I64
    if raises and name in _DIVISIONS:
        check(ctx, b.cast(y.value, BOOL), ZeroDivisionError, "division by zero")
    if name == "pow" and type is I64 and y.value.low < 0:
        function = Const(_whole_power)
    result = ctx.call(function, _cast(ctx, x, type), _cast(ctx, y, type))
    return python_number(number.value) if are_python and (number := as_scalar(result)) else result


def _whole_power(base: Any, exponent: Any) -> Any:
    """A negative exponent gives an int too."""
    if exponent >= 0:
        return base**exponent
    if base == 0:
        raise ZeroDivisionError("0 cannot be raised to a negative power")
    return base ** (exponent & 1) * (abs(base) == 1)


def _may_wrap(name: str, x: Scalar, y: Scalar) -> bool:
    """Python itself works out a literal such as `2**64 - 1`."""
    is_literal = x.value.low == x.value.high and y.value.low == y.value.high and name in ("pow", "lshift")
    if name not in _GROWING or is_literal:
        return False
    return (bounds := exact_bounds(_GROWING[name], (x.value, y.value))) is None or not fits(bounds)


def _on_array(ctx: Context, function: Abstract, operands: Sequence[Abstract]) -> Abstract | None:
    """A Python number widens the result, unless it is an int beside floats."""
    array = next((x for x in operands if isinstance(x, Array)), None)
    number = next((n for x in operands if (n := as_scalar(x)) and n.python), None)
    is_in_place = example_of(function).__name__.startswith("i") and array is operands[0]
    if array is None or number is None or is_in_place or array.element is number.type:
        return None
    if number.type.kind in "bi" and array.element.kind in "fc":
        return None
    return ctx.call(function, *(x if x is array else _cast(ctx, number, number.type) for x in operands))
