"""Views that add, stretch or overlap axes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jitfront.library.arrays.overlap import STRETCHED_VIEWS
from jitfront.library.arrays.views import normalized_axis, stretched
from jitfront.library.primitives import as_tuple, checked_shape, common_shape, replaced, upto, view
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.materialise import box
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.values import Abstract, Array, Const, Virtual

_NEW_AXES = ((None,), ((None, None), None), ((None, None, None), (None, ..., None), (..., None)))
"""For each least rank from 1, the index that gives it to an array of each lower rank."""


@overload(np.atleast_1d, leading=(1,))
@overload(np.atleast_2d, leading=(2,))
@overload(np.atleast_3d, leading=(3,))
def _at_least(rank: int, /, *arrays: Any) -> Any:
    results = [a[_NEW_AXES[rank - 1][a.ndim]] if a.ndim < rank else a for a in [np.asarray(x) for x in arrays]]
    return results[0] if len(results) == 1 else tuple(results)


@overload(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> Any:
    return checked_shape(common_shape(*[checked_shape(shape) for shape in args]))


@overload(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> Any:
    arrays = tuple([np.asarray(x) for x in args])
    shape, readonly = broadcast_shapes(*[a.shape for a in arrays]), not _allow_stretched_writes()
    return _as_numpy_gives(tuple([a if a.shape == shape else stretched(a, shape, readonly) for a in arrays]), arrays)


@intrinsic
def _allow_stretched_writes(ctx: Context) -> Abstract:
    """A write to such a view is a side exit."""
    if has_python(ctx):
        ctx.decisions.fixed.add(STRETCHED_VIEWS)
    return Const(has_python(ctx))


@intrinsic
def _as_numpy_gives(ctx: Context, results: Virtual, arrays: Virtual) -> Abstract:
    """Only NumPy can make an array that warns when it is written. So it makes the objects, if Python needs them."""
    for place, (result, array) in enumerate(zip(results.items, arrays.items)):
        if has_python(ctx) and isinstance(result, Array) and result != array:
            made = Virtual(operator.getitem, (Virtual(np.broadcast_arrays, arrays.items), Const(place)))
            ctx.b.remember(("object", result), box(ctx, made))
    return results


@overload(sliding_window_view)
def windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, widths = np.asarray(x), checked_shape(as_tuple(window_shape))
    axes = upto(x.ndim) if axis is None else tuple([normalized_axis(place, x.ndim) for place in as_tuple(axis)])
    if len(axes) != len(widths):
        raise ValueError("Must provide matching length window_shape and axis")
    shape = x.shape
    for place, width in zip(axes, widths):
        if width > shape[place]:
            raise ValueError("window shape cannot be larger than input array shape")
        shape = replaced(shape, place, shape[place] - width + 1)
    links = tuple([(place, source, 1) for place, source in enumerate(upto(x.ndim) + axes)])
    return view(x, checked_shape(shape + widths), (0,) * x.ndim, links, True)


@overload(np.matrix_transpose, np.ndarray.mT)
def matrix_transpose(x: Any, /) -> Any:
    if np.ndim(x) < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return np.swapaxes(x, -1, -2)
