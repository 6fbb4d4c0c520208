"""Sorting where there is no NumPy to call, in saved graphs and builds.

Each number becomes an integer key of the same order, so one stable radix sort serves all dtypes. It only finds the
order. Values then move by a gather, which a derivative can follow.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.ir.builder import constant
from jitfront.ir.types import F64, I64, U64
from jitfront.library.primitives import at, cast, each_index, pick, put, tabulate
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.subroutines import subroutine
from jitfront.specialise.values import Abstract, Scalar

_SHORT = 16  # up to here, a run is left to insertion
_MOST_BUCKETS = 2048
_INFINITY = 0x7FF << 52


@intrinsic
def _key(ctx: Context, number: Scalar) -> Abstract:
    """Both zeros have one key, and every NaN has the highest."""
    b, x = ctx.b, number.value
    if number.type.kind != "f":
        return Scalar(b.apply("bitwise_xor", b.cast(x, I64), I64.lowest if x.type is U64 else 0), False)
    bits = b.bitcast(with_surrogate(b, b.cast(x, F64), constant(0, F64)), I64)  # an order has no derivative
    size = b.apply("bitwise_and", bits, I64.highest)
    signed = b.select(b.less(bits, 0), b.apply("negative", size), size)
    return Scalar(b.select(b.greater(size, _INFINITY), _INFINITY + 1, signed), False)


def keys_of(a: Any) -> Any:
    """The keys that order its elements, along a new first axis. As for `lexsort`, the last counts most."""
    if a.dtype.kind != "c":
        return tabulate(a.shape, lambda i: _key(at(a, i)))[None]
    return np.concatenate((keys_of(a.imag), keys_of(a.real), keys_of(2 * np.isnan(a.real) + np.isnan(a.imag))))


def order_by(keys: Any, axis: int, first: Any, stop: Any) -> Any:
    """The indices that partition along an axis, with those from `first` up to `stop` as a stable sort has them."""
    order = np.empty(keys.shape[1:], np.intp)
    key_rows, rows, count = np.moveaxis(keys, axis + 1, -1), np.moveaxis(order, axis, -1), order.shape[axis]
    pairs, spare = np.empty((count, 2), np.intp), np.empty((count, 2), np.intp)  # each row is a key and its index
    ends, runs = np.empty(min(count, _MOST_BUCKETS), np.intp), np.empty((count // _SHORT + 1, 2), np.intp)

    def order_row(index: Any) -> None:
        for place in range(count):
            put(pairs, (place, 1), place)
        for k in range(len(keys)):
            for place in range(count):
                put(pairs, (place, 0), at(key_rows, (k,) + index + (at(pairs, (place, 1)),)))
            is_last = k == len(keys) - 1
            wanted = pick(is_last, np.intp(first), np.intp(0)), pick(is_last, np.intp(stop), np.intp(count))
            _sort(pairs, spare, ends, runs, *wanted)
        for place in range(count):
            put(rows, index + (place,), at(pairs, (place, 1)))

    each_index(rows.shape[:-1], order_row)
    return order


def _get(pairs: Any, place: Any) -> Any:
    return at(pairs, (place, 0)), at(pairs, (place, 1))


def _set(pairs: Any, place: Any, pair: Any) -> None:
    put(pairs, (place, 0), pair[0])
    put(pairs, (place, 1), pair[1])


@subroutine
def _sort(pairs: Any, spare: Any, ends: Any, runs: Any, first: Any, stop: Any) -> None:
    """Distribute the pairs into buckets, and those again, until each wanted bucket is short or has equal keys.

    Insertion does the rest. A round divides the spread of a run's keys by 8 or more, so a pair is in at most 22.
    """
    _set(runs, 0, (0, len(pairs)))
    waiting = np.intp(len(pairs) > _SHORT)
    while waiting:
        waiting -= 1
        start, end = _get(runs, waiting)
        for bucket in range(_distribute(pairs, spare, ends, start, end)):
            end = at(ends, (bucket,))
            if (end - start > _SHORT) & (start < stop) & (end > first):
                _set(runs, waiting, (start, end))
                waiting += 1
            start = end
    _insert(pairs, np.maximum(first - _SHORT, 0), np.minimum(stop + _SHORT, len(pairs)))


def _distribute(pairs: Any, spare: Any, ends: Any, start: Any, end: Any) -> Any:
    """Order a run by the leading bits in which its keys differ. Gives the number of buckets, and fills their `ends`."""
    low = high = at(pairs, (start, 0))
    for place in range(start, end):
        _set(spare, place, pair := _get(pairs, place))
        low, high = np.minimum(low, pair[0]), np.maximum(high, pair[0])
    if low == high:
        return np.intp(0)

    def bucket_of(key: Any, shift: Any) -> Any:
        return (cast(key, np.uint64) - cast(low, np.uint64)) >> cast(shift & 63, np.uint64)

    shift, most = np.intp(0), cast(np.minimum(end - start, _MOST_BUCKETS), np.uint64)
    for step in (32, 16, 8, 4, 2, 1):
        shift = pick(bucket_of(high, shift + (step - 1)) >= most, shift + step, shift)
    count = cast(bucket_of(high, shift), np.intp) + 1
    for bucket in range(count):
        put(ends, (bucket,), 0)
    for place in range(start, end):
        slot = (cast(bucket_of(at(spare, (place, 0)), shift), np.intp),)
        put(ends, slot, at(ends, slot) + 1)
    total = start
    for bucket in range(count):
        size = at(ends, (bucket,))
        put(ends, (bucket,), total)
        total += size
    for place in range(start, end):
        pair = _get(spare, place)
        slot = (cast(bucket_of(pair[0], shift), np.intp),)
        _set(pairs, target := at(ends, slot), pair)
        put(ends, slot, target + 1)
    return count


def _insert(pairs: Any, start: Any, end: Any) -> None:
    """Sort by insertion. No pair has far to go."""
    for source in range(start, end):
        pair, place = _get(pairs, source), np.intp(source)
        while place > start and at(pairs, (place - 1, 0)) > pair[0]:
            _set(pairs, place, _get(pairs, place - 1))
            place -= 1
        _set(pairs, place, pair)
