"""Python's `random` module, in its own stream."""

from __future__ import annotations

import functools
import operator
import random
import sys
from random import getrandbits
from random import random as next_float
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.numerics.c_calls import call_with_effect, number_result
from jitfront.library.primitives import guard, offset, require_type, unsupported
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, overload, rule
from jitfront.specialise.values import NONE, Abstract, class_of

_CONVERTS_FIRST = sys.version_info >= (3, 14)  # before that, a NumPy integer may wrap around in `randint`


def _drawn(ctx: Context, function: Any, cls: type, *arguments: Abstract, may_raise: bool = False) -> Abstract:
    return number_result(ctx, call_with_effect(ctx, function, arguments, may_raise), cls)


@rule(random.seed)
def seed(ctx: Context, a: Abstract = NONE) -> None:
    if a != NONE and class_of(a) is not int:
        raise Unsupported(Reason.ARGUMENT_TYPE("a seed that is not an int"))
    call_with_effect(ctx, random.seed, [a], may_raise=False)


@rule(next_float)
def random_(ctx: Context) -> Abstract:
    return _drawn(ctx, next_float, float)


@overload(random.uniform)
def uniform(a: Any, b: Any) -> Any:
    return a + (b - a) * next_float()


def _real(function: Any, count: int, ctx: Context, /, *parameters: Abstract) -> Abstract:
    if len(parameters) != count or not all(class_of(x) in (int, float) for x in parameters):
        raise Unsupported(Reason.OPTION("these parameters"))
    return _drawn(ctx, function, float, *parameters, may_raise=True)


for _function, _count in ((random.gauss, 2), (random.normalvariate, 2), (random.expovariate, 1)):
    rule(_function)(functools.partial(_real, _function, _count))


@intrinsic
def _bits(ctx: Context, count: Abstract) -> Abstract:
    return _drawn(ctx, getrandbits, int, count)


def _below(limit: int) -> Any:
    count = limit.bit_length()  # before the first draw, after which there can be no side exit
    while True:
        if (number := _bits(count)) < limit:
            return number


def _bound(end: Any) -> int:
    if not isinstance(end, int) and np.asarray(end).dtype.kind not in "iu":
        unsupported(Reason.ARGUMENT_TYPE, "a bound that is not an integer")  # which some versions take, with a warning
    return operator.index(end)


@overload(random.randrange)
def randrange(start: Any, stop: Any = None) -> Any:
    low, high = (0, _bound(start)) if stop is None else (_bound(start), _bound(stop))
    if low >= high:
        raise ValueError("empty range for randrange()")
    guard((low > -(2**62)) & (high < 2**62), Reason.OUT_OF_RANGE)
    return offset(low, _below(high - low))  # no side exit may follow the draw


@overload(random.randint)
def randint(a: Any, b: Any) -> Any:
    if _CONVERTS_FIRST:
        a, b = _bound(a), _bound(b)
    guard(type(b) is not int or b < 2**62, Reason.OUT_OF_RANGE)
    return randrange(a, b + 1)


@overload(random.choice)
def choice(seq: Any) -> Any:
    require_type(seq, (list, tuple, range, str), "a list, tuple, range or string")
    if not len(seq):
        raise IndexError("Cannot choose from an empty sequence")
    return seq[_below(len(seq))]


@overload(random.shuffle)
def shuffle(x: Any) -> None:
    if not isinstance(x, list) and not (isinstance(x, np.ndarray) and x.ndim == 1):
        unsupported(Reason.ARGUMENT_TYPE, "something other than a list or a vector")
    items = list(x)  # reading may take a side exit, so it comes before any draw
    guard(len(items) > 1 and (isinstance(x, list) or x.flags.writeable), Reason.SHAPES)
    for place in range(len(items) - 1, 0, -1):
        other = _below(place + 1)
        items[place], items[other] = items[other], items[place]
    for place, item in enumerate(items):
        x[place] = item
