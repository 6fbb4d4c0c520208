"""Which of NumPy's functions take float16, times or records. With any other they fall back.

`tests/generated_calls/` tries every function on each, so a name is added here once it passes there.
"""

from __future__ import annotations

import numpy as np

from jitfront.specialise.context import Context
from jitfront.specialise.logical_dtypes import admit
from jitfront.specialise.registry import rule
from jitfront.specialise.values import Abstract, Const

_MOVING = """
    T __getitem__ __setitem__ append array array_split as_strided asanyarray asarray ascontiguousarray asfortranarray
    astype atleast_1d atleast_2d atleast_3d broadcast_to can_cast column_stack compress concatenate copy delete diagonal
    dsplit dstack dtype empty empty_like expand_dims extract flags flatten flip fliplr flipud hsplit hstack isscalar
    itemsize mT matrix_transpose moveaxis nbytes ndarray ndim ravel repeat reshape resize result_type roll rot90 shape
    size sliding_window_view split squeeze stack strides swapaxes take take_along_axis tile transpose view vsplit vstack
    where zeros zeros_like
"""
"""These only move elements, or ask about arrays."""

_ORDERING = """
    accumulate all amax amin any argmax argmin argpartition argsort argwhere array_equal clip copyto count_nonzero
    cumsum diff fill flat flatnonzero full full_like isin lexsort max mean min ndenumerate nonzero ones ones_like
    partition ptp put put_along_axis putmask reduce searchsorted sort sum unique
"""
"""These also compare them, or use ufuncs as NumPy's own functions do."""

_ARITHMETIC = """
    allclose around conj conjugate cumprod diag dot eye finfo float16 float32 float64 identity imag imatmul inner int16
    int32 int64 int8 isclose iscomplexobj isneginf isposinf isrealobj item matmul nan_to_num nanargmax nanargmin
    nancumprod nancumsum nanmax nanmin nanprod nansum outer pad prod real round select std tensordot tolist trace tril
    triu uint16 uint32 uint64 uint8 var vdot
"""

_NAMES = {
    "V": frozenset(_MOVING.split()),
    **dict.fromkeys("mM", frozenset(f"{_MOVING} {_ORDERING} datetime64 timedelta64".split())),
    "f": frozenset(f"{_MOVING} {_ORDERING} {_ARITHMETIC}".split()),
}


@rule(admit)
def _admit(ctx: Context, function: Const, kind: Const) -> Abstract:
    """A ufunc asks NumPy for its loop, and has a rule for that or none."""
    is_ufunc = isinstance(function.value, np.ufunc) and function.value.signature is None
    return Const(is_ufunc or function.value.__name__ in _NAMES[kind.value])
