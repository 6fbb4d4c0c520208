"""Arrays from other things: `array`, `asarray`, `astype` and `copy`."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import known
from jitfront.ir.graph import Value
from jitfront.ir.types import F16, F64, I64, MAX_SIZE, SCALAR_TYPES, ArrayType, ScalarType, c_order
from jitfront.library.arrays import operands
from jitfront.library.arrays.consumers import is_only_returned
from jitfront.library.arrays.operands import NUMPY
from jitfront.library.arrays.orders import order_like
from jitfront.library.primitives import at, guard, guard_if_possible, require_type, scalar_if_0d, tabulate, unsupported
from jitfront.specialise import containers, iterators, literals
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.materialise import box
from jitfront.specialise.registry import intrinsic, overload, rule, shortcut, unsplit_intrinsic
from jitfront.specialise.side_exits import can_exit, exit_unless, speculate
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    Object,
    Scalar,
    Virtual,
    as_scalar,
    concrete,
    is_data,
    lift,
    python_number,
    scalar,
)
from jitfront.specialise.wide_ints import is_wide

_MAX_RANK, _SHORT_LIST = 32, 8


def memory_order(ctx: Context, order: Abstract, like: Array | None, shape: Sequence[Value]) -> tuple[int, ...]:
    letter, rank = ctx.constant(order, "the order"), len(shape)
    if letter == "K" and like is not None and like.rank == rank:
        return order_like(ctx, [like], shape, copying=True)
    if letter not in ("C", "F", "K" if like else "C"):
        raise Unsupported(Reason.OPTION(f"order={letter!r}"))
    return c_order(rank)[:: -1 if letter == "F" else 1]


@intrinsic
def copied(ctx: Context, array: Array, dtype: Abstract, order: Abstract) -> Abstract:
    type = operands.element_type(ctx, dtype)
    operands.check_not_complex(array.element, type)
    layout = memory_order(ctx, order, array, array.shape)
    b, source = ctx.b, operands.in_unit(ctx, array, type).value

    def element(index: list[Value]) -> Value:
        """Only here is a time taken for its count of units, or a float for such a count."""
        value = b.load(source, index)
        if value.scalar_type.kind in "mM" and type.kind in "iufc":
            value = b.bitcast(value, I64)
        return b.cast(b.cast(value, I64) if type.kind in "mM" and value.scalar_type.kind == "f" else value, type)

    return ctx.array(b.map(array.shape, element, layout))


def _leaves(ctx: Context, value: Abstract, depth: int = 0, wide: bool = False) -> set[tuple[ScalarType | None, int]]:
    """The types of the numbers that may be in nested sequences, each with the rank that it implies."""
    if isinstance(value, Choice):
        return set().union(*(_leaves(ctx, option, depth, wide) for option in value.options))
    if wide and is_wide(value):
        return {(I64, depth)}
    if operand := as_scalar(value) or (value if isinstance(value, Array) else None):
        return {(operands.type_of(operand), depth + len(operands.shape_of(operand)))}
    if not operands.is_sequence(value) or depth >= _MAX_RANK:
        raise Unsupported(Reason.IN_PLACE_OF(value, "a number"))
    mark = ctx.mark()
    try:
        listed = containers.known_items(ctx, value) if (known(iterators.length(ctx, value)) or 0) <= 64 else None
        items = (iterators.item(ctx, value, Value(I64)),) if listed is None else listed
        return set().union(*(_leaves(ctx, item, depth + 1, wide) for item in items)) or {(None, depth + 1)}
    except Diverged:  # nothing is ever in it
        return {(None, depth + 1)}
    finally:
        ctx.rewind(mark)


@intrinsic
def _survey(ctx: Context, value: Abstract, has_dtype: Const) -> Abstract:
    """The widest dtype in nested sequences, their rank, and whether narrower ones may be all there is."""
    leaves = _leaves(ctx, value, wide=has_dtype.value)  # a wide int's own dtype depends on its value
    ranks, dtypes = {rank for _, rank in leaves}, {type.dtype for type, _ in leaves if type} or {F64.dtype}
    if len(ranks) > 1:
        raise Unsupported(Reason.ARGUMENT_SHAPE("sequences of different depths"))
    widest = operands.common_type(*dtypes).dtype
    if widest not in dtypes and _has_choice(ctx, value):
        raise Unsupported(Reason.VARYING_TYPE("a sequence of numbers"))
    return lift((widest, ranks.pop(), len(dtypes) > 1 and widest in dtypes))


def _has_choice(ctx: Context, value: Abstract) -> bool:
    if not operands.is_sequence(value):
        return isinstance(value, Choice)
    items = containers.known_items(ctx, value)
    return items is None or any(_has_choice(ctx, item) for item in items)


@intrinsic
def holds_only_ints(ctx: Context, value: Abstract) -> Abstract:
    return Const(all(type is None or type is I64 for type, _ in _leaves(ctx, value)))


@intrinsic
def _is_nested(ctx: Context, value: Abstract) -> Abstract:
    return Const(operands.is_sequence(value))


_from_scalar = intrinsic(operands.as_array)


def _shape(value: Any, rank: int) -> Any:
    if not _is_nested(value):
        return np.shape(value)
    if rank == 1:
        return (len(value),)
    guard(len(value) > 0, Reason.EMPTY)  # else the rank is lower
    return (len(value),) + _shape(value[0], rank - 1)


def _holds(value: Any, dtype: Any) -> bool:
    if not _is_nested(value):
        return bool(np.asarray(value).dtype == dtype)
    for item in value:
        if _holds(item, dtype):
            return True
    return False


def _write(target: Any, value: Any) -> None:
    nested = _is_nested(value)
    if len(value) != len(target) if nested else value.shape != target.shape:
        raise ValueError("setting an array element with a sequence. The requested array has an inhomogeneous shape")
    if not nested:
        target[...] = value
        return
    for place, item in enumerate(value):
        if target.ndim == 1:
            target[place] = item
        else:
            _write(target[place], item)


@unsplit_intrinsic
def _as_table(ctx: Context, value: Abstract, dtype: Abstract) -> Abstract:
    return (literals.array_of(ctx, value, concrete(dtype)) if is_data(dtype) else None) or NONE


def _from_records(records: Any, dtype: Any) -> Any:
    require_type(records, list, "a list of records")
    result = np.zeros(len(records), dtype)
    for place, record in enumerate(records):
        if isinstance(record, np.ndarray):
            unsupported(Reason.ARGUMENT_TYPE, "a list of structured arrays")
        result[place] = record
    return result


def _from_sequence(value: Any, dtype: Any) -> Any:
    dtype = None if dtype is None else np.dtype(dtype)
    if dtype is not None and dtype.kind == "V":
        return _from_records(value, dtype)
    if (table := _as_table(value, dtype)) is not None:
        return table.copy()
    widest, rank, mixed = _survey(value, dtype is not None)
    result = np.empty(_shape(value, rank), widest if dtype is None else dtype)
    if dtype is None and mixed:
        guard(_holds(value, widest), Reason.RESULT_TYPE)
    elif dtype is None and widest != np.float64 and _is_empty(result):
        return np.empty(0)
    _write(result, value)
    return result


@intrinsic
def _is_empty(ctx: Context, result: Array) -> Abstract:
    """With no items, the dtype is float64. That is a side exit, until the user's call has been seen to give it."""
    has_items, (call, *_) = ctx.b.has_elements(result.shape), ctx.user_positions()
    callees = (
        call.registers.get(str(step.operands[0])) for step in call.basic_block.instructions[call.step : call.step + 1]
    )
    if result.rank > 1 or next(callees, None) not in (Const(np.array), Const(np.asarray)) or not can_exit(ctx):
        exit_unless(ctx, has_items, Reason.EMPTY)
        return Const(False)
    assumption, seen = (
        f"the array on line {call.line} has items",
        ctx.history.profile.results(call.basic_block, call.step),
    )
    if assumption in ctx.history.refuted or any(isinstance(x, Array) and x.element is F64 for x in seen):
        return python_number(ctx.b.invert(has_items))
    speculate(ctx, has_items, Reason.EMPTY, assumption)
    return Const(False)


@intrinsic
def _may_be_other_object(ctx: Context, a: Array, dtype: Abstract) -> Abstract:
    """Whether the dtype equals the array's, but may not be that very object."""
    own, wanted = a.element.dtype, operands.element_type(ctx, dtype).dtype
    return Const(own == wanted and (own.num != wanted.num or (own.kind in "mMV" and dtype != Const(own))))


@overload(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: Any = False, ndmin: int = 0
) -> Any:
    if ndmin:
        result = np.array(object, dtype, copy=copy, order=order)
        return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result
    if copy is not True and copy is not None:
        unsupported(Reason.OPTION, "this `copy`")
    order = "K" if order is None else order
    if isinstance(object, np.ndarray):
        if copy is None and dtype is not None and _may_be_other_object(object, dtype):
            unsupported(Reason.OPTION, "an equal dtype")  # for which NumPy gives a view
        return astype(object, object.dtype if dtype is None else dtype, order, copy=copy is not None)
    if isinstance(object, deque):
        object = list(object)
    if _is_nested(object):
        result = _from_sequence(object, dtype)
        return result if order in ("K", "C") else copied(result, result.dtype, order)
    return _from_scalar(object if dtype is None else as_element(object, dtype))


@overload(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None) -> Any:
    return array(a, dtype, copy=None, order=order)


@shortcut(np.asarray, np.asanyarray)
def _already_array(ctx: Context, arguments: Sequence[Abstract]) -> Abstract | None:
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Array) else None


@overload(np.ascontiguousarray, leading=("C",))
@overload(np.asfortranarray, leading=("F",))
def _in_order(order: str, /, a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order=order, ndmin=1)


@overload(np.astype)
def astype_function(x: Any, dtype: Any, /, *, copy: Any = True) -> Any:
    require_type(x, (np.ndarray, np.generic), "an array")
    return astype(x, dtype, copy=copy)


@overload(np.ndarray.astype)
def astype(a: Any, dtype: Any, order: Any = "K", *, copy: Any = True) -> Any:
    if not isinstance(a, np.ndarray):
        is_time = a.dtype.kind in "mM" or np.dtype(dtype).kind in "mM"
        return at(copied(np.asarray(a), dtype, "K"), ()) if is_time else as_element(a, dtype)
    if not copy and a.dtype == np.dtype(dtype):
        if order == "K" or (order == "C" and a.flags.c_contiguous) or (order == "F" and a.flags.f_contiguous):
            return a
    return copied(a, dtype, order)


@overload(np.ndarray.copy)
def copy_method(a: Any, order: Any = "C") -> Any:
    return copied(a, a.dtype, order) if isinstance(a, np.ndarray) else a


@overload(np.copy)
def copy(a: Any, order: Any = "K") -> Any:
    return array(a, order=order)


def copy_with(function: Any, a: Any) -> Any:
    """`function` of each element, in the memory order of `np.copy(a)`, which is not always a ufunc's."""
    return tabulate(a.shape, lambda index: function(at(a, index)), (a,), True)


def in_fortran_order_if(model: Any, result: Any) -> Any:
    """The memory order of the functions that follow their operand only if it is in Fortran's and not in C's."""
    if _may_be_fortran(model) and model.flags.f_contiguous and not model.flags.c_contiguous:
        return np.asarray(result, order="F")
    return np.asarray(result, order="C")


@intrinsic
def _may_be_fortran(ctx: Context, array: Array) -> Abstract:
    return Const(array.type.order != c_order(array.rank))


def delivered(result: Any, out: Any, casting: Any = "no") -> Any:
    """What a function with an `out` returns. One of another dtype may change how NumPy computes, hence `casting`."""
    if out is None:
        return result
    if not isinstance(out, np.ndarray) or not np.can_cast(result.dtype, out.dtype, casting) or out.ndim != result.ndim:
        unsupported(Reason.ARGUMENT_SHAPE, "an `out` of another dtype or rank")
    guard(out.shape == result.shape, Reason.SHAPES)  # some functions broadcast to it, and others raise
    out[...] = result
    return out


@intrinsic
def reshaped_copy(ctx: Context, values: Array, shape: Abstract) -> Abstract:
    """Unlike `reshape`, it gives an array that owns its data. A kernel that makes the values writes straight to it."""
    b, sizes = ctx.b, [ctx.b.bounded(size, 0, MAX_SIZE) for size in operands.integers(ctx, shape)]
    if [n for n in sizes if known(n) != 1] == [n for n in values.shape if known(n) != 1]:
        return ctx.call(Const(copy_method), ctx.call(Const(np.reshape), values, shape))  # which fuses into its readers
    result = b.alloc(ArrayType(values.element, c_order(len(sizes))), sizes)
    b.fill(b.reshape(result, values.shape), lambda index: b.load(values.value, index))
    return ctx.array(result)


@overload(np.ndarray.item)
def item(a: Any, *index: Any) -> Any:
    for place in index:
        if np.ndim(place) or np.asarray(place).dtype.kind not in "iu":
            unsupported(Reason.ARGUMENT_TYPE, "an index that is not an integer")
    if len(index) not in (0, 1, a.ndim):
        unsupported(Reason.ARGUMENT_SHAPE, "this number of indices")
    if index:
        return item(a[index] if len(index) > 1 else a.ravel()[index[0]])
    if a.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    x, kind = at(a, (0,) * a.ndim) if isinstance(a, np.ndarray) else a, a.dtype.kind
    return bool(x) if kind == "b" else float(x) if kind == "f" else complex(x) if kind == "c" else int(x)


@rule(np.ndarray.tolist)
def tolist(ctx: Context, a: Abstract) -> Abstract:
    """NumPy makes the lists that only Python reads. A native list would be filled, and then copied."""
    is_long = isinstance(a, Array) and ctx.b.count(a.shape).high > _SHORT_LIST
    if is_long and has_python(ctx) and not ctx.outline and is_only_returned(ctx.position):
        return Object(box(ctx, Virtual(np.ndarray.tolist, (a,))))
    return ctx.call(Const(_nested_lists), a)


def _nested_lists(a: Any) -> Any:
    return [_nested_lists(row) for row in a] if a.ndim else item(a)


@intrinsic
def as_element(ctx: Context, value: Abstract, dtype: Abstract, stored: Const = Const(False)) -> Abstract:
    """A scalar in a dtype. A Python number has to fit, and so does NumPy's if it is `stored` as by `a[i] = value`."""
    number, type = operands.numeric(ctx, value), operands.element_type(ctx, dtype)
    if not isinstance(number, Scalar) or (number.type.kind == "c" and type.kind not in "bc"):
        raise Unsupported(Reason.IN_PLACE_OF(value, f"a number that fits {type.dtype}"))
    return scalar((operands.stored_as if stored.value else operands.cast_as)(ctx, number, type), False)


def _convert(dtype: Any, value: Any, /) -> Any:
    if not isinstance(value, np.ndarray) and not _is_nested(value):
        return as_element(value, dtype)
    if NUMPY < (2, 4) and dtype == np.float64 and isinstance(value, np.ndarray) and value.ndim:
        guard_if_possible(value.size != 1, Reason.WARNING)  # which gave a scalar, with a warning
    return scalar_if_0d(np.asarray(value, dtype))


for _type in (*SCALAR_TYPES, F16):
    overload(_type.dtype.type, leading=(_type.dtype,))(_convert)
