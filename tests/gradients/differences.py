"""Compares compiled gradients and tangents with central differences of the plain function."""

import copy

import numpy as np

from jitfront import jit
from jitfront.autograd import jvp, value_and_grad

STEP = 1e-6


def sample(*shape, seed=0, low=0.5, high=1.5):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)


def central_differences(function, arguments, place):
    def at(index, change):
        moved = list(copy.deepcopy(arguments))
        if isinstance(moved[place], np.ndarray):
            moved[place][index] += change
        else:
            moved[place] += change
        with np.errstate(all="ignore"):
            return function(*moved)

    shape = np.shape(arguments[place])
    return np.reshape([(at(i, STEP) - at(i, -STEP)) / (2 * STEP) for i in np.ndindex(shape)], shape)


def float_places(arguments):
    return tuple(
        k for k, x in enumerate(arguments) if isinstance(x, float | np.ndarray) and np.result_type(x).kind == "f"
    )


def assert_gradients(function, arguments, places, gradients):
    for place, gradient in zip(places, gradients, strict=True):
        expected = central_differences(function, arguments, place)
        assert type(gradient) is type(arguments[place]) and np.shape(gradient) == expected.shape
        scale = max(1, np.abs(expected).max(initial=0))
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6 * scale, err_msg=f"argument {place}")


def check(function, *calls, mode="PSJit", **options):
    """The value, the writes to the arguments, and the gradient by every float argument must all be right."""
    places = float_places(calls[0])
    compiled = value_and_grad(jit(function, mode=mode, **options), places)
    for arguments in calls:
        theirs, ours = copy.deepcopy(arguments), copy.deepcopy(arguments)
        value, gradients = compiled(*ours)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(value, function(*theirs), rtol=1e-11)
        for left, right in zip(ours, theirs):
            np.testing.assert_allclose(left, right, rtol=1e-11)
        assert_gradients(function, arguments, places, gradients)
    return compiled


def directions(arguments):
    """A tangent for each float argument, by its place."""
    found = {k: sample(*np.shape(arguments[k]), seed=k + 7, low=-1, high=1) for k in float_places(arguments)}
    return {k: x if isinstance(arguments[k], np.ndarray) else float(x) for k, x in found.items()}


def check_tangent(function, *calls, mode="PSJit", **options):
    """As `check`, by forward mode in one direction. The result may be an array, and the tangents must not change."""
    places = float_places(calls[0])
    order = tuple((k in places, places.index(k) if k in places else k) for k in range(len(calls[0])))

    @jit(mode=mode, fullgraph=True, **options)
    def compiled(arguments, floats, tangents):
        return jvp(lambda *x: function(*[x[k] if moves else arguments[k] for moves, k in order]), floats, tangents)

    for arguments in calls:
        theirs, ours, given = copy.deepcopy(arguments), copy.deepcopy(arguments), directions(arguments)
        value, tangent = compiled(ours, tuple(ours[k] for k in places), tuple(given.values()))
        np.testing.assert_equal(given, directions(arguments))

        def moved(step, arguments=arguments, given=given):
            start = copy.deepcopy(arguments)
            return function(*(x + step * given[k] if k in given else x for k, x in enumerate(start)))

        with np.errstate(all="ignore"):
            np.testing.assert_allclose(value, function(*theirs), rtol=1e-11)
            expected = (moved(STEP) - moved(-STEP)) / (2 * STEP)
        for left, right in zip(ours, theirs):
            np.testing.assert_allclose(left, right, rtol=1e-11)
        assert np.shape(tangent) == np.shape(value)
        np.testing.assert_allclose(tangent, expected, rtol=1e-5, atol=1e-6 * max(1, np.abs(expected).max(initial=0)))
