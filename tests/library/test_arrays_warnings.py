"""The warnings that NumPy's functions issue themselves."""

import warnings
from unittest import mock

import numpy as np
import pytest

from jitfront import Spec, grad, jit, load_ir, save_ir
from jitfront.specialise import deoptimisation

NUMBERS = np.arange(6.0).reshape(2, 3)
HOLES = np.array([[np.nan] * 3, [1, 2, np.nan]])


def _warned(function, *arguments):
    with warnings.catch_warnings(record=True, action="always") as caught, np.errstate(all="ignore"):
        result = function(*arguments)
    return repr(np.asarray(result).tolist()), [(x.category, str(x.message).rstrip(".")) for x in caught]


def _row_means(a):
    return [np.nanmean(row) for row in a]


@pytest.mark.parametrize(
    ("function", "odd"),
    [
        (lambda a: a.mean(1), NUMBERS[:, :0]),
        (lambda a: a[a > 0].mean(), -NUMBERS),
        (lambda a: a.std(0, ddof=1), NUMBERS[:1]),
        (lambda a: np.nanmean(a, 1), HOLES),
        (lambda a: np.nanvar(a, 1), HOLES),
        (lambda a: np.nanmax(a, 1), HOLES),
        (_row_means, HOLES),
    ],
)
def test_a_warning_comes_just_when_numpys_does(function, odd, mode):
    jitted = jit(function, mode=mode, fullgraph=True, dynamic=True)
    with mock.patch.object(deoptimisation, "resume") as resume, warnings.catch_warnings(action="error"):
        jitted(NUMBERS)
    assert not resume.called
    assert _warned(jitted, odd) == _warned(function, odd)
    assert _warned(jitted, odd)[1]
    with warnings.catch_warnings(action="error"), np.errstate(all="ignore"), pytest.raises(RuntimeWarning):
        jitted(odd)


def test_a_handler_gets_a_warning_that_is_an_error(mode):
    @jit(mode=mode, fullgraph=True)
    def largest(a, log):
        log[0] += 1
        try:
            return np.nanmax(a)
        except RuntimeWarning:
            return -1.0

    log = np.zeros(1)
    with warnings.catch_warnings(action="error"):
        assert [largest(row, log) for row in HOLES] == [-1, 2]
    assert log[0] == 2


def test_rows_of_nan_stay_native_and_warn_from_the_users_line(mode):
    jitted = jit(lambda a: np.nanmean(a, 1), mode=mode, fullgraph=True)
    with mock.patch.object(deoptimisation, "resume") as resume, pytest.warns(RuntimeWarning) as caught:
        with np.errstate(all="ignore"):
            jitted(HOLES)
    assert not resume.called
    assert [x.filename for x in caught] == [__file__]


def test_without_python_the_result_is_a_silent_nan(tmp_path):
    @jit(input_signature=[Spec((None,), np.float64)])
    def mean(a):
        return a[a > 0].mean()

    save_ir(mean, tmp_path / "mean.jfir")
    with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
        assert np.isnan(load_ir(tmp_path / "mean.jfir")(-np.ones(3)))
        assert grad(lambda a: np.nansum(np.nanmax(a, 1)))(HOLES)[1].tolist() == [0, 1, 0]
