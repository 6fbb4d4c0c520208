"""Conversions, iterators and the builtins that consume them."""

from __future__ import annotations

import functools
import operator
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import as_value
from jitfront.ir.types import BOOL, C128, F64, I64, U64
from jitfront.library.arrays.operands import integer
from jitfront.library.language import numbers
from jitfront.library.language.instances import opened
from jitfront.library.language.objects import modelled_method, special_method, user_class
from jitfront.library.primitives import ABSENT, unsupported
from jitfront.specialise import deque_cursors, iterators, texts
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.containers import present
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import either
from jitfront.specialise.iterator_states import backwards
from jitfront.specialise.makers import generator
from jitfront.specialise.raising import check_overflow, fail_with
from jitfront.specialise.registry import overload, rule, shortcut
from jitfront.specialise.resumable import consumer, resumable
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.templates import kind
from jitfront.specialise.values import (
    DICT_VIEWS,
    NONE,
    TABLES,
    Abstract,
    Array,
    Const,
    Scalar,
    Virtual,
    as_scalar,
    class_of,
    describe,
    made_by,
    parts,
    python_number,
    scalar,
)
from jitfront.specialise.wide_ints import wide_int


def _number(ctx: Context, value: Abstract, what: str, real: bool = True) -> Scalar:
    if isinstance(value, Array) and not value.rank:
        value = Scalar(ctx.b.load(value.value, []), False)
    if (number := as_scalar(value)) is None or (real and number.type.kind == "c"):
        if value == Const(None) or class_of(value) is complex:
            fail_with(ctx, TypeError(f"{what}() argument must be a real number, not {describe(value)!r}"))
        raise Unsupported(Reason.OPERAND(value))
    return number


def _converted(ctx: Context, instance: Abstract, cls: type) -> Abstract:
    """The library converts operands where Python would refuse an instance, so this is for the user's own calls."""
    method = not ctx.position.activation.library and special_method(ctx, instance, f"__{cls.__name__}__")
    if not method or class_of(number := ctx.call(method, instance)) is not cls:
        raise Unsupported(Reason.OPERAND(instance))
    return number


@rule(int)
def int_(ctx: Context, value: Abstract, /, base: Abstract | None = None) -> Abstract:
    if base or texts.is_text_or_buffer(value):
        return ctx.call(Const(texts.parse), Const(int), value, *([base] if base else []))
    if user_class(value):
        return _converted(ctx, value, int)
    if isinstance(value, Virtual) and class_of(value) is int:
        return ctx.call(Const(operator.pos), value)
    number, is_users = _number(ctx, value, "int"), not ctx.position.activation.library
    if number.type is U64 and number.value.high > I64.highest and is_users and has_python(ctx):
        return wide_int([ctx.b.cast(number.value, I64), as_value(0)])
    return python_number(numbers.to_int(ctx, number.value))


@rule(float)
def float_(ctx: Context, value: Abstract, /) -> Abstract:
    if texts.is_text_or_buffer(value):
        return ctx.call(Const(texts.parse), Const(float), value)
    if user_class(value):
        return _converted(ctx, value, float)
    if isinstance(value, Virtual) and class_of(value) is int:
        from jitfront.library.language.wide_arithmetic import to_float

        return to_float(ctx, value)
    return python_number(ctx.b.cast(_number(ctx, value, "float").value, F64))


@rule(complex)
def complex_(ctx: Context, real: Abstract, imag: Abstract | None = None) -> Abstract:
    if imag is None:
        return python_number(ctx.b.cast(_number(ctx, real, "complex", real=False).value, C128))
    if complex in (class_of(real), class_of(imag)):
        raise Unsupported(Reason.ARGUMENT_TYPE("complex parts"))
    return python_number(ctx.b.complex(*(ctx.b.cast(_number(ctx, x, "complex").value, F64) for x in (real, imag))))


@rule(operator.index)
def index(ctx: Context, value: Abstract, /) -> Abstract:
    return python_number(integer(ctx, value))


# Iterators


@rule(iter, splits=False)
def iter_(ctx: Context, iterable: Abstract, /) -> Abstract:
    if iterators.is_iterator(iterable):
        return iterable
    if method := modelled_method(iterable, "__iter__"):
        return ctx.call(method, iterable)
    if iterators.is_iterator(source := opened(ctx, iterable)):
        return source
    return iterators.new_iterator(ctx, iterators.cursor(ctx, iterable))


def _is_generator(ctx: Context, value: Abstract) -> bool:
    """A generator can only be run whole, by a loop."""
    return iterators.is_iterator(value) and ctx.content(value).maker is generator


@resumable
def _numbered(items: Any, number: int) -> Any:
    for item in items:
        yield number, item
        number += 1


@resumable
def _mapped(function: Any, items: Any) -> Any:
    for item in items:
        yield function(item)


@resumable
def _zipped(before: Any, items: Any, after: Any) -> Any:
    """`zip` of a generator and the `zip`s on either side of it, which are None where there is nothing."""
    if (head := () if before is None else next(before, ABSENT)) is ABSENT:
        return
    for item in items:
        if (tail := () if after is None else next(after, ABSENT)) is ABSENT:
            return
        yield given(head) + (item,) + given(tail)
        if (head := () if before is None else next(before, ABSENT)) is ABSENT:
            return


@consumer(next)
def _first(items: Any, /, *default: Any) -> Any:
    for item in items:
        return item
    if not default:
        raise StopIteration
    return default[0]


def _in_step(ctx: Context, iterables: Sequence[Abstract]) -> tuple[Virtual, ...]:
    """Cursors to advance together. Python reads one item too many from a longer `map`, and that calls its function."""
    cursors = tuple(iterators.cursor(ctx, iterable) for iterable in iterables)
    for place, at in enumerate(cursors[:-1]):
        if any(made_by(part, map) for part in parts(at)):
            own, later = (iterators.remaining(ctx, x) for x in (at, Virtual(zip, cursors[place + 1 :])))
            exit_unless(ctx, ctx.b.at_most(own, later), Reason.SHAPES)
    return cursors


@rule(zip, splits=False)
def zip_(ctx: Context, *iterables: Abstract, strict: Abstract = Const(False)) -> Abstract:
    iterables = tuple(opened(ctx, iterable) for iterable in iterables)
    place = next((k for k, iterable in enumerate(iterables) if _is_generator(ctx, iterable)), None)
    if place is not None and strict == Const(False):
        before, after = (zip_(ctx, *side) if side else NONE for side in (iterables[:place], iterables[place + 1 :]))
        return ctx.call(Const(_zipped), before, iterables[place], after)
    cursors = _in_step(ctx, iterables)
    if ctx.constant(strict, "strict"):
        counts = [iterators.remaining(ctx, at) for at in cursors]
        exit_unless(ctx, ctx.b.all(*(ctx.b.equal(counts[0], count) for count in counts)), Reason.SHAPES)
    return iterators.new_iterator(ctx, Virtual(zip, cursors))


@rule(enumerate, splits=False)
def enumerate_(ctx: Context, iterable: Abstract, start: Abstract = Const(0)) -> Abstract:
    first, iterable = integer(ctx, start), opened(ctx, iterable)
    if _is_generator(ctx, iterable):
        return ctx.call(Const(_numbered), iterable, python_number(first))
    check_overflow(ctx, ctx.b.greater(first, 2**62))
    return iterators.new_iterator(ctx, Virtual(enumerate, (iterators.cursor(ctx, iterable), python_number(first))))


@rule(map, splits=False)
def map_(ctx: Context, function: Abstract, first: Abstract, /, *others: Abstract) -> Abstract:
    first, others = opened(ctx, first), tuple(opened(ctx, other) for other in others)
    if _is_generator(ctx, first) and not others:
        return ctx.call(Const(_mapped), function, first)
    return iterators.new_iterator(ctx, Virtual(map, (function, *_in_step(ctx, (first, *others)))))


@rule(reversed, splits=False)
def reversed_(ctx: Context, sequence: Abstract, /) -> Abstract:
    if class_of(sequence) in TABLES or made_by(sequence, *DICT_VIEWS):
        raise Unsupported(Reason.ARGUMENT_TYPE("a dict or set", call="reversed()"))
    if class_of(sequence) is deque:
        sequence = deque_cursors.with_items(ctx, sequence)
    size = python_number(iterators.length(ctx, sequence))
    return iterators.new_iterator(ctx, Virtual(backwards, (sequence, size)))


@rule(next, splits=1)
def next_(ctx: Context, iterator: Abstract, default: Abstract | None = None, /) -> Abstract:
    if not iterators.is_iterator(iterator):
        raise Unsupported(Reason.OPERAND(iterator))
    if _is_generator(ctx, iterator):
        return ctx.call(Const(_first), iterator, *([default] if default else []))
    at = ctx.content(iterator)

    def advance() -> Abstract:
        ctx.update(iterator, iterators.advanced(ctx, at, as_value(1)))
        return iterators.current(ctx, at)

    def stop() -> Abstract:
        ctx.update(iterator, iterators.ended(at))
        return default or fail_with(ctx, StopIteration())

    return either(ctx, ctx.b.greater(iterators.remaining(ctx, at), 0), advance, stop)


# Consumers


_SUM_COMPENSATES, _SUM_COMPENSATES_ALL = sys.version_info >= (3, 12), sys.version_info >= (3, 14)


@overload(sum)
@consumer(sum)
def sum_(iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(start, (str, bytes, bytearray)):
        raise TypeError("sum() can't sum strings or bytes; use join instead")
    if not _SUM_COMPENSATES:
        for item in iterable:
            start = start + item
        return start
    # CPython has a loop for ints, then one for floats, then from 3.14 one for complex numbers. All but the first
    # compensate. A total that is not taken up by a later loop is added to plainly from then on.
    total, error, imaginary_error, in_a_loop = start, 0.0, 0.0, type(start) is int or _is_compensated(start)
    for item in iterable:
        if type(total) is int and isinstance(item, int):
            total = total + item
        elif type(total) is float and (type(item) is float or isinstance(item, int)):
            if type(item) is float or _SUM_COMPENSATES_ALL:
                error += _rounding_error(total, float(item))
            total = total + item
        elif _SUM_COMPENSATES_ALL and type(total) is complex and _is_python_number(item):
            error += _rounding_error(total.real, float(item.real))
            if type(item) is complex:
                imaginary_error += _rounding_error(total.imag, item.imag)
            total = total + item
        else:
            later = _corrected(total, error, imaginary_error, in_a_loop) + item
            in_a_loop = in_a_loop and _is_compensated(later) and type(later) is not type(total)
            total, error, imaginary_error = later, 0.0, 0.0
    return _corrected(total, error, imaginary_error, in_a_loop)


def _is_python_number(item: Any) -> bool:
    return type(item) is complex or isinstance(item, (int, float))


def _is_compensated(total: Any) -> bool:
    return type(total) is float or (type(total) is complex and _SUM_COMPENSATES_ALL)


def _rounding_error(x: float, y: float) -> float:
    """Of their sum, by Neumaier's method."""
    return (x - (x + y)) + y if abs(x) >= abs(y) else (y - (x + y)) + x


def _corrected(total: Any, error: float, imaginary_error: float, applies: bool) -> Any:
    if not _is_compensated(total) or not applies:
        return total
    if type(total) is complex:
        return complex(_plus_error(total.real, error), _plus_error(total.imag, imaginary_error))
    return _plus_error(total, error)


def _plus_error(total: float, error: float) -> float:
    return total + error if error and np.isfinite(error) else total


@overload(any)
@consumer(any)
def any_(iterable: Any, /) -> bool:
    for item in iterable:
        if item:
            return True
    return False


@overload(all)
@consumer(all)
def all_(iterable: Any, /) -> bool:
    for item in iterable:
        if not item:
            return False
    return True


def _better(compare: Any, best: Any, item: Any) -> Any:
    return item if compare(item, best) else best


@rule(_better)
def _better_without_branch(ctx: Context, compare: Const, best: Abstract, item: Abstract) -> Abstract:
    x, y = as_scalar(best), as_scalar(item)
    if x and y and kind(x) == kind(y) and x.type.is_integer:
        return scalar(ctx.b.apply("minimum" if compare.value is operator.lt else "maximum", x.value, y.value), x.python)
    wins = as_scalar(ctx.call(Const(bool), ctx.call(compare, item, best)))
    assert wins is not None and wins.type is BOOL
    if x and y and kind(x) == kind(y):
        return scalar(ctx.b.select(wins.value, y.value, x.value), x.python)
    return either(ctx, wins.value, lambda: item, lambda: best)


@overload(min, leading=(operator.lt,))
@overload(max, leading=(operator.gt,))
@consumer(min, leading=(operator.lt,))
@consumer(max, leading=(operator.gt,))
def _extreme(compare: Any, /, *arguments: Any, key: Any = None, default: Any = ABSENT) -> Any:
    if not arguments or (len(arguments) > 1 and default is not ABSENT):
        unsupported(Reason.SIGNATURE, "these arguments")
    best, best_key = ABSENT, ABSENT
    for item in arguments if len(arguments) > 1 else arguments[0]:
        if key is None:
            best = item if best is ABSENT else _better(compare, given(best), item)
            continue
        item_key = key(item)
        if best_key is ABSENT or compare(item_key, given(best_key)):
            best, best_key = item, item_key
    if best is not ABSENT:
        return given(best)
    if default is ABSENT:
        raise ValueError("iterable argument is empty")
    return default


def given(value: Any) -> Any:
    """A value that is known not to be `ABSENT`."""
    return value


@rule(given, splits=False)
def _without_absent(ctx: Context, value: Abstract) -> Abstract:
    return present(ctx, value, Const(ABSENT), lambda: fail_with(ctx, AssertionError()))


def _of_numbers(compare: Any, ctx: Context, arguments: Sequence[Abstract]) -> Abstract | None:
    if len(arguments) < 2 or not all(map(as_scalar, arguments)):
        return None
    return functools.reduce(functools.partial(ctx.call, Const(_better), Const(compare)), arguments)


shortcut(min)(functools.partial(_of_numbers, operator.lt))
shortcut(max)(functools.partial(_of_numbers, operator.gt))
