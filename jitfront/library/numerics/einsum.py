"""`einsum`: a view, one kernel, or a matrix product."""

from __future__ import annotations

import itertools
import re
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.library.arrays.conversion import delivered
from jitfront.library.arrays.orders import result_order
from jitfront.library.numerics.einsum_paths import SUMS_ALONE_FIRST, planned
from jitfront.library.numerics.products import is_small
from jitfront.library.numerics.shapes import check_out, empty_in_order, in_order, known_one
from jitfront.library.primitives import (
    at,
    cast,
    constant,
    guard,
    others,
    picked,
    product,
    reduce_over,
    replaced,
    scalar_if_0d,
    tabulate,
    unsupported,
    upto,
    view,
)
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.values import Abstract, Array, Const, Virtual, concrete, lift

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_BROADCAST = 0x100  # the axes of an ellipsis get the characters from here on as labels


def _labels(term: str, rank: int | None, broadcast: str) -> str:
    """A label per axis. The output has no `rank`, and takes all of `broadcast`."""
    if (match := _TERM.fullmatch(term)) is None:
        raise Unsupported(Reason.OPTION(f"the subscripts {term!r}"))
    before, ellipsis, after = match.groups()
    extra = len(broadcast) if rank is None else rank - len(before) - len(after)
    if extra < 0 or (extra and not ellipsis):
        raise Unsupported(Reason.ARGUMENT_SHAPE(f"the subscripts {term!r} for this number of axes"))
    return before + broadcast[len(broadcast) - extra :] + after


@intrinsic
def _parsed(ctx: Context, subscripts: Abstract, ranks: Abstract) -> Abstract:
    """The labels of each operand, and those of the output."""
    text, counts = ctx.constant(subscripts, "the subscripts"), concrete(ranks)
    if not isinstance(text, str) or re.search(r"[-.] +[>.]", text):
        raise Unsupported(Reason.OPTION("these subscripts"))
    inputs, arrow, output = text.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(counts):
        raise Unsupported(Reason.OPTION("subscripts for another number of operands"))
    width = max(count - sum(map(str.isalpha, term)) for term, count in zip(terms, counts))
    broadcast = "".join(chr(_BROADCAST + axis) for axis in range(width))
    labels = tuple(_labels(term, count, broadcast) for term, count in zip(terms, counts))
    once = sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1)
    result = _labels(output, None, broadcast) if arrow else broadcast + "".join(once)
    if len(set(result)) < len(result) or not set(result) <= set("".join(labels)):
        raise Unsupported(Reason.OPTION(f"the output subscripts {output!r}"))
    return lift((labels, result))


@intrinsic
def _among(ctx: Context, labels: Const, wanted: Const, unwanted: Const = Const("")) -> Abstract:
    """Those of the labels that are wanted, once each."""
    return Const("".join(x for x in dict.fromkeys(labels.value) if x in wanted.value and x not in unwanted.value))


@intrinsic
def _places(ctx: Context, labels: Const, within: Const) -> Abstract:
    return lift(tuple(map(within.value.index, labels.value)))


@intrinsic
def _best_pair(ctx: Context, terms: Abstract, output: Const) -> Abstract:
    """The two operands whose product has the fewest axes, the other operands, and the labels of that product."""
    labels = concrete(terms)

    def plan(pair: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, ...], str]:
        rest = tuple(place for place in range(len(labels)) if place not in pair)
        needed = output.value + "".join(labels[place] for place in rest)
        return pair, rest, "".join(x for x in dict.fromkeys(labels[pair[0]] + labels[pair[1]]) if x in needed)

    return lift(min(map(plan, itertools.combinations(range(len(labels)), 2)), key=lambda planned: len(planned[2])))


@intrinsic
def _result_order(ctx: Context, rank: Const, views: Virtual) -> Abstract:
    """The result's order in memory. The summed axes have a say in it too."""
    arrays = [x for x in views.items if isinstance(x, Array)]
    order = result_order(ctx, arrays, arrays[0].rank) if rank.value > 1 else range(rank.value)
    return lift(tuple(axis for axis in order if axis < rank.value))


def _sizes(operands: Any, terms: Any, labels: str) -> Any:
    sizes = (1,) * len(labels)
    for a, term in zip(operands, terms):
        for size, place, first in zip(a.shape, _places(term, labels), _places(term, term)):
            guard(size == a.shape[first], Reason.SHAPES)
            if known_one(sizes[place]):
                sizes = replaced(sizes, place, size)
            elif not known_one(size):
                guard(size == sizes[place], Reason.SHAPES)  # a symbolic size rarely broadcasts
    return sizes


def _aligned(a: Any, term: str, labels: str, sizes: Any) -> Any:
    """A view with an axis per label. It stays at 0 along the operand's other axes."""
    places = _places(term, labels + term)
    links = [
        (places[axis], axis, 1) for axis in upto(a.ndim) if places[axis] < len(labels) and not known_one(a.shape[axis])
    ]
    return view(a, sizes, (0,) * a.ndim, tuple(links))


def _contracted(operands: Any, terms: Any, output: str, dtype: Any, order: Any = None) -> Any:
    joined = "".join(terms)
    labels = output + _among(joined, joined, output)
    sizes, rank = _sizes(operands, terms, labels), len(output)
    if len(operands) == 1 and len(labels) == rank:
        return _aligned(operands[0], joined, labels, sizes)
    views = tuple([_aligned(a, term, labels, sizes) for a, term in zip(operands, terms)])
    if order is None:
        own = tuple([_aligned(a, term, labels, _own_sizes(term, labels, sizes)) for a, term in zip(operands, terms)])
        order = _result_order(rank, own)
    if len(operands) == 2 and dtype.kind in "fc":
        left, right = terms
        groups = (_among(output, _among(left, right)), _among(output, left, right), _among(output, right, left))
        stack, rows, columns = [picked(sizes, _places(group, labels)) for group in groups]
        summed, inner = labels[rank:], product(sizes[rank:])
        shared = summed and _among(summed, _among(left, right)) == summed
        if shared and not is_small(product(rows), inner, product(columns)):
            x = _aligned(operands[0], left, groups[0] + groups[1] + summed, stack + rows + sizes[rank:])
            y = _aligned(operands[1], right, groups[0] + summed + groups[2], stack + sizes[rank:] + columns)
            x, y = x.astype(dtype, copy=False), y.astype(dtype, copy=False)
            flat = x.reshape(stack + (product(rows), inner)) @ y.reshape(stack + (inner, product(columns)))
            if len(rows) == len(columns) == 1 and output == "".join(groups):
                return in_order(flat, order)  # which owns its data
            result = flat.reshape(stack + rows + columns).transpose(_places(output, "".join(groups)))
            return in_order(result, order)

    def term_at(index: Any) -> Any:
        total = cast(at(views[0], index), dtype)
        for a in views[1:]:
            total = total * cast(at(a, index), dtype)
        return total

    like = empty_in_order(sizes[:rank], np.bool_, order)
    if len(labels) == rank:
        return tabulate(sizes, term_at, (like,))
    return tabulate(sizes[:rank], lambda i: reduce_over(np.add, sizes[rank:], lambda k: term_at(i + k)), (like,))


def _own_sizes(term: str, labels: str, sizes: Any) -> Any:
    return tuple([sizes[axis] if labels[axis] in term else 1 for axis in upto(len(labels))])


def _in_pairs(operands: Any, terms: Any, output: str, dtype: Any, order: Any) -> Any:
    for _ in upto(len(operands) - 2):
        pair, rest, labels = _best_pair(terms, output)
        made = _contracted(picked(operands, pair), picked(terms, pair), labels, dtype)
        operands, terms = picked(operands, rest) + (made,), picked(terms, rest) + (labels,)
    return _contracted(operands, terms, output, dtype, order)


def _summed_alone(a: Any, term: str, needed: str) -> Any:
    """An operand and its labels, once the axes that nothing else needs are summed in its own dtype."""
    kept = _among(term, needed)
    return (a, term) if kept == _among(term, term) else (_contracted((a,), (term,), kept, a.dtype), kept)


def _step(operands: Any, terms: Any, output: str, order: Any) -> Any:
    if SUMS_ALONE_FIRST and len(operands) == 2:
        a, left = _summed_alone(operands[0], terms[0], output + terms[1])
        b, right = _summed_alone(operands[1], terms[1], output + terms[0])
        operands, terms = (a, b), (left, right)
    return _in_pairs(operands, terms, output, np.result_type(*[a.dtype for a in operands]), order)


def _optimised(operands: Any, terms: Any, output: str, optimize: Any) -> Any:
    labels = _among("".join(terms), "".join(terms))
    sizes = _sizes(operands, terms, labels)
    steps, order, is_array, is_sure = planned(operands, terms, output, labels, sizes, optimize)
    if not is_sure:  # NumPy may take other steps, so lose precision in none
        dtype = np.result_type(*[a.dtype for a in operands])
        operands = tuple([a.astype(dtype, copy=False) for a in operands])
    for places, made in steps:
        rest = others(places, len(operands))
        result = _step(picked(operands, places), picked(terms, places), made, None if rest else order)
        operands, terms = picked(operands, rest) + (result,), picked(terms, rest) + (made,)
    result = scalar_if_0d(result)
    return np.asarray(result) if is_array else result


@overload(np.einsum)
def einsum(subscripts: Any, *operands: Any, out: Any = None, optimize: Any = False) -> Any:
    arrays = tuple([np.asarray(a) for a in operands])
    terms, output = _parsed(subscripts, tuple([a.ndim for a in arrays]))
    dtype = np.result_type(*[a.dtype for a in arrays])
    if type(constant(optimize, "optimize")) not in (bool, str) or optimize not in (False, True, "greedy", "optimal"):
        unsupported(Reason.OPTION, "this way to optimize")
    check_out(out)
    if optimize:
        return delivered(_optimised(arrays, terms, output, optimize), out)
    return delivered(scalar_if_0d(_contracted(arrays, terms, output, dtype)), out)
