"""What a call did, and how that differs from what NumPy did."""

import warnings
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from jitfront import RecompileWarning

TOLERANCE = {2: 4e-3, 4: 1e-5, 8: 1e-12}  # by the size of one real component


class Outcome(NamedTuple):
    error: Exception | None
    result: object
    inputs: list
    """The function's arguments afterwards, and then its temporaries."""
    warned: set


@contextmanager
def observing():
    """Gives a list of the warnings, without the floating-point ones and jitfront's own."""
    with warnings.catch_warnings(record=True, action="always") as caught, np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RecompileWarning)
        yield caught


def outcome(function, inputs):
    np.random.seed(0)
    with observing() as caught:
        try:
            (result, variables), error = function(*inputs), None
        except AssertionError:  # the evaluator has found the graph wrong
            raise
        except Exception as raised:
            result, variables, error = None, [], raised
    return Outcome(error, result, [*inputs, *variables], {x.category for x in caught})


def difference(want, got, options):
    """The first way in which two outcomes differ, or None."""
    if type(want.error) is not type(got.error):
        return f"error: want {want.error!r:.150}, got {got.error!r:.150}"
    if want.warned != got.warned and want.error is None:
        return f"warnings: want {want.warned}, got {got.warned}"
    view = options.get("view", lambda result: result) if want.error is None else lambda result: result
    return (
        _values(view(want.result), view(got.result), "result", options)
        or _values(want.inputs, got.inputs, "arguments", options)
        or _values(_memory(want), _memory(got), "memory", {})
        or _ownership(want, got)
    )


def _ownership(want, got):
    """Only an array that owns its data can be resized."""
    for x, y in zip(_arrays(want.result), _arrays(got.result)):
        if x.flags.owndata and x.flags.writeable and x.ndim < 3 and not y.flags.owndata:  # the evaluator owns no others
            return "owndata: want True, got False"
    return None


def _arrays(value):
    if isinstance(value, list | tuple):
        return [array for item in value for array in _arrays(item)]
    return [value] if isinstance(value, np.ndarray) else []


def _memory(done):
    results = _arrays(done.result)
    return [_layout(array, _arrays(done.inputs) + results[:place]) for place, array in enumerate(results[:8])]


def _layout(array, others):
    moving = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.size]
    with warnings.catch_warnings(record=True, action="always") as caught:
        writeable = array.flags.writeable
    return {
        "order": str(sorted(moving, key=lambda axis: -abs(array.strides[axis]))),
        "directions": str([int(np.sign(array.strides[axis])) for axis in moving]),
        "contiguous": str((array.flags.c_contiguous, array.flags.f_contiguous)),
        "writeable": "with a warning" if caught else writeable,
        "is": str([array is other for other in others]),
        "shares": str([np.shares_memory(array, other) for other in others]),
    }


def _values(want, got, where, options):
    if type(want) is not type(got):
        return f"{where} type: want {type(want).__name__} {want!r:.80}, got {type(got).__name__} {got!r:.80}"
    if isinstance(want, dict):
        return next(filter(None, (_values(want[key], got[key], f"{where} {key}", options) for key in want)), None)
    if isinstance(want, list | tuple):
        if len(want) != len(got):
            return f"{where} length: want {len(want)}, got {len(got)}"
        return next(filter(None, (_values(*pair, where, options) for pair in zip(want, got))), None)
    if isinstance(want, np.ndarray | np.generic | float | complex):
        return _elements(np.asarray(want), np.asarray(got), where, options)
    if isinstance(want, np.random.Generator):
        return _values(want.bit_generator.state, got.bit_generator.state, where, options)
    return None if want == got else f"{where}: want {want!r:.80}, got {got!r:.80}"


@np.errstate(all="ignore")
def _elements(want, got, where, options):
    if (want.dtype, want.dtype.char, want.shape) != (got.dtype, got.dtype.char, got.shape):
        return f"{where} form: want {want.dtype!r}{list(want.shape)}, got {got.dtype!r}{list(got.shape)}"
    if want.dtype.names:
        return _values(*({name: x[name] for name in x.dtype.names} for x in (want, got)), where, options)
    what, same = "values", (want == got) | ((want != want) & (got != got))
    if want.dtype.kind in "fc":
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        error = TOLERANCE[want.real.dtype.itemsize] * options.get("slack", 1) * scale
        parts = [(want.real, got.real), (want.imag, got.imag)]
        same = np.logical_and(*(np.isclose(y, x, rtol=0, atol=error, equal_nan=True) for x, y in parts))
        if same.all() and options.get("zeros", True) and want.dtype.kind == "f":
            what, same = "zeros", (want != 0) | (got != 0) | (np.signbit(want) == np.signbit(got))
    wrong = np.flatnonzero(~same)[:4]
    return f"{where} {what}: at {wrong} want {want.ravel()[wrong]}, got {got.ravel()[wrong]}" if wrong.size else None
