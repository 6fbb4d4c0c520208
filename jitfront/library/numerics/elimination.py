"""What stands in for NumPy's LAPACK loops in a build, which has no LAPACK to call.

Each public function takes the loop's output and then its inputs, and gives whether it failed. The output is then all
NaN. Rows are eliminated a block at a time, so that most of the work on a large matrix is in matrix products.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.library.primitives import at, put, window

_BLOCK = 32


def solve(out: Any, a: Any, b: Any) -> bool:
    size = len(a)
    work = np.empty((size, size + b.shape[1]), a.dtype)
    right = window(work, b.shape, (0, size))
    window(work, a.shape, (0, 0))[...], right[...] = a, b
    if not _eliminate(work):
        return _fail(out)
    for stop in range(size, 0, -_BLOCK):
        start, columns = max(stop - _BLOCK, 0), (size, work.shape[1])
        for row in range(stop - 1, start - 1, -1):
            _divide_row(work, row, at(work, (row, row)), columns)
            for above in range(start, row):
                _subtract_row(work, above, row, at(work, (above, row)), columns)
        _subtract_product(work, window(work, (start, stop - start), (0, start)), 0, start, size)
    out[...] = right
    return False


def solve1(out: Any, a: Any, b: Any) -> bool:
    return solve(out[:, None], a, b[:, None])


def inv(out: Any, a: Any) -> bool:
    return solve(out, a, np.eye(len(a), dtype=a.dtype))


def slogdet(out: Any, a: Any) -> bool:
    sign, logarithm = _sign_and_logarithm(a)
    put(out, (0,), sign)
    put(out, (1,), logarithm)
    return False


def det(out: Any, a: Any) -> bool:
    sign, logarithm = _sign_and_logarithm(a)
    put(out, (), sign * np.exp(logarithm))  # as in NumPy, where no partial product can leave the range
    return False


def cholesky_up(out: Any, a: Any) -> bool:
    size, work = len(a), a.copy()
    for start in range(0, size, _BLOCK):
        stop = min(start + _BLOCK, size)
        _subtract_product(work, window(work, (start, stop - start), (0, start)).T.conj(), start, 0, start)
        for row in range(start, stop):
            if (square := at(work, (row, row)).real) <= 0:
                return _fail(out)
            put(work, (row, row), root := np.sqrt(square))
            _divide_row(work, row, root, (row + 1, size))
            for below in range(row + 1, stop):
                _subtract_row(work, below, row, np.conj(at(work, (row, below))), (below, size))
    out[...] = np.triu(work)
    return False


def cholesky_lo(out: Any, a: Any) -> bool:
    return cholesky_up(out.T, a.T)


def _fail(out: Any) -> bool:
    out[...] = np.nan
    return True


def _sign_and_logarithm(a: Any) -> Any:
    work = a.copy()
    sign, logarithm = a.dtype.type(_eliminate(work)), np.float64(0)
    if sign == 0:
        return sign, np.float64(-np.inf)
    for row in range(len(work)):
        pivot = at(work, (row, row))
        sign *= pivot / abs(pivot) if a.dtype.kind == "c" else np.float64(-1 if pivot < 0 else 1)
        logarithm += np.log(abs(pivot))
    return sign, logarithm


def _eliminate(work: Any) -> int:
    """Gaussian elimination with partial pivoting. Gives the sign of its permutation, or 0 for a singular matrix."""
    (size, width), sign = work.shape, 1
    for start in range(0, size, _BLOCK):
        stop = min(start + _BLOCK, size)
        for row in range(start, stop):
            if (other := _pivot_row(work, row)) != row:
                sign = -sign
                for column in range(width):
                    held = at(work, (row, column))
                    put(work, (row, column), at(work, (other, column)))
                    put(work, (other, column), held)
            if (pivot := at(work, (row, row))) == 0:
                return 0
            for below in range(row + 1, size):
                put(work, (below, row), factor := at(work, (below, row)) / pivot)
                _subtract_row(work, below, row, factor, (row + 1, stop))
            for above in range(start, row):
                _subtract_row(work, row, above, at(work, (row, above)), (stop, width))
        _subtract_product(work, window(work, (size - stop, stop - start), (stop, start)), stop, start, stop)
    return sign


def _pivot_row(work: Any, column: int) -> int:
    best, largest = column, np.float64(0)
    for row in range(column, len(work)):
        x = at(work, (row, column))
        size = abs(x.real) + abs(x.imag)
        if (size > largest) | (size != size):
            best, largest = row, size
    return best


def _divide_row(work: Any, row: int, divisor: Any, columns: Any) -> None:
    for column in range(*columns):
        put(work, (row, column), at(work, (row, column)) / divisor)


def _subtract_row(work: Any, row: int, source: int, factor: Any, columns: Any) -> None:
    for column in range(*columns):
        put(work, (row, column), at(work, (row, column)) - factor * at(work, (source, column)))


def _subtract_product(work: Any, factors: Any, row: int, source: int, column: int) -> None:
    """From the rows that start at `row`, take `factors` times those that start at `source`, from a column on."""
    width = work.shape[1] - column
    if factors.size and width:
        product = factors @ window(work, (factors.shape[1], width), (source, column))
        for k in range(len(factors)):
            for j in range(width):
                put(work, (row + k, column + j), at(work, (row + k, column + j)) - at(product, (k, j)))
