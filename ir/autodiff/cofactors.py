"""The derivatives of products and determinants, by methods that do not divide by what may be zero."""

from __future__ import annotations

from functools import partial

from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.rules import scaled
from jitfront.ir.autodiff.surrogates import with_surrogate
from jitfront.ir.builder import FALSE, constant
from jitfront.ir.graph import Value
from jitfront.ir.types import MAX_SIZE, ArrayType, c_order

_NUDGE = 1e-100  # stands in for a pivot of zero, so that second derivatives pass it


def other_factors(b: ArrayBuilder, factors: Value, kept: int) -> Value:
    """For each element, the product of the others along all axes but the first `kept`."""
    shape, type = b.shape(factors), factors.array_type.element
    sizes = [b.count(shape[:kept]), count := b.count(shape[kept:])]
    rows = b.reshape(factors, sizes)
    before, after = (b.alloc(ArrayType(type, c_order(2)), sizes) for _ in range(2))

    def step(row: Value, place: Value, prefix: Value, suffix: Value) -> list[Value]:
        left, right = [row, place], [row, b.subtract(b.subtract(count, 1), place)]
        b.store(before, prefix, left)
        b.store(after, suffix, right)
        return [scaled(b, prefix, b.load(rows, left)), scaled(b, suffix, b.load(rows, right))]

    with b.each_below(sizes[0]) as row:
        b.repeat(count, [constant(1, type)] * 2, partial(step, row))
    before, after = b.reshape(before, shape), b.reshape(after, shape)
    return b.map(shape, lambda at: scaled(b, b.load(before, at), b.load(after, at)))


def fill_cofactors(b: ArrayBuilder, output: Value, matrix: Value) -> None:
    """By elimination with complete pivoting, for a matrix A of any rank.

    Eliminating all of A from [[A, I], [I, 0]] would leave its negated inverse in the last block. Here that block is
    kept times the negated determinant so far, so it becomes the adjugate, and is never divided by a pivot.
    """
    n, type = b.dim(matrix, 0), matrix.array_type.element
    if not n.high:
        return
    zero, one, last = constant(0, type), constant(1, type), b.subtract(n, 1)

    def bordered(at: list[Value]) -> Value:
        inside = b.all(*(b.less(index, n) for index in at))
        element = b.load(matrix, [b.minimum(index, last) for index in at])
        return b.select(inside, element, b.cast(b.equal(b.apply("absolute", b.subtract(*at)), n), type))

    def eliminate(done: Value, table: Value, determinant: Value, vanishes: Value) -> list[Value]:
        left = b.bounded(b.subtract(last, done), 0, MAX_SIZE)  # rows of A after this step
        size = b.add(n, left)
        table = b.sized(table, [b.add(size, 1)] * 2)
        p, q = _largest(b, table, b.add(left, 1))
        pivot = b.load(table, [p, q])
        stuck = b.all(b.equal(pivot, zero), b.greater(left, 0))
        pivot = b.select(stuck, b.add(pivot, constant(_NUDGE, type)), pivot)
        sign = b.select(b.equal(b.apply("bitwise_and", b.add(p, q), 1), 0), one, constant(-1, type))

        def element(at: list[Value]) -> Value:
            i, j = (b.select(b.less(k, gone), k, b.add(k, 1)) for k, gone in zip(at, (p, q)))
            old, column, row = (b.load(table, place) for place in ([i, j], [i, q], [p, j]))
            above, beside = (b.less(k, left) for k in at)
            ratio = b.apply("divide", b.select(above, column, row), pivot)  # of two elements of A, so at most 1
            reduced = b.subtract(old, b.multiply(ratio, b.select(above, row, column)))
            adjugate = b.add(scaled(b, old, pivot), scaled(b, determinant, b.multiply(column, row)))
            return b.select(b.any(above, beside), reduced, b.multiply(sign, adjugate))

        return [b.map([size] * 2, element), scaled(b, determinant, b.multiply(sign, pivot)), b.any(vanishes, stuck)]

    table, _, vanishes = b.repeat(n, [b.map([b.add(n, n)] * 2, bordered), one, FALSE], eliminate)
    adjugate = b.sized(table, [n, n])

    def cofactor(at: list[Value]) -> Value:
        found = b.load(adjugate, at[::-1])
        return with_surrogate(b, b.select(vanishes, zero, found), found)

    b.fill(output, cofactor)


def _largest(b: ArrayBuilder, table: Value, size: Value) -> tuple[Value, Value]:
    """The row and column of the largest element among the first `size` of each."""
    top = b.reduce("maximum", [size, size], lambda at: b.apply("absolute", b.load(table, at)))

    def place(at: list[Value]) -> Value:
        is_smaller = b.less(b.apply("absolute", b.load(table, at)), top)
        return b.select(is_smaller, MAX_SIZE, b.add(b.multiply(at[0], size), at[1]))

    flat = b.reduce("minimum", [size, size], place)
    return b.apply("floor_divide", flat, size), b.apply("remainder", flat, size)
