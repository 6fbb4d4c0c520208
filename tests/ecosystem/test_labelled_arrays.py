"""pandas and xarray give the plain result."""

import numpy as np
import pytest

from jitfront import explain, jit

pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")


def series():
    return pd.Series([1.0, 2, np.nan], list("abc"), name="x"), pd.Series([10, 20, 30], list("dba"), name="x")


def frames():
    return pd.DataFrame({"p": [1.0, 2], "q": [3, 4]}, ["a", "b"]), pd.DataFrame({"q": [5.0, 6]}, ["b", "c"])


def data_arrays():
    a = xr.DataArray(np.arange(6.0).reshape(2, 3), {"x": [0, 1], "y": [1, 2, 3]}, name="a", attrs={"unit": "m"})
    return a, xr.DataArray([1.0, np.nan, 3], {"y": [3, 2, 0]})


def assert_same(expected, got):
    assert type(got) is type(expected)
    if isinstance(expected, tuple):
        for pair in zip(expected, got, strict=True):
            assert_same(*pair)
    elif isinstance(expected, xr.DataArray):
        xr.testing.assert_identical(got, expected)
    elif isinstance(expected, pd.Series | pd.DataFrame):
        pd.testing.assert_frame_equal(pd.DataFrame(got), pd.DataFrame(expected))
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def compute(a, b):
    ones = np.ones(a.shape) * 2
    a *= 2
    return a + b, np.sqrt(a) * ones, ones - a, np.sum(a, axis=0), np.maximum(a, 3), np.where(a > 2, a, 0), a[1:].mean()


@pytest.mark.parametrize("make", [series, frames, data_arrays])
def test_labels_alignment_and_writes(make, mode):
    jitted = jit(compute, mode=mode)
    for _ in range(3):  # later calls know the types of more results
        ours, theirs = make(), make()
        assert_same((compute(*theirs), theirs), (jitted(*ours), ours))


def smooth(labelled):
    values, level = labelled.values, 0.0
    result = np.empty(len(values))
    for place in range(len(values)):
        result[place] = level = 0.5 * level + values[place]
    return result * labelled.to_numpy()


@pytest.mark.parametrize("labelled", [series()[0], frames()[0]["q"], data_arrays()[1]])
def test_work_on_the_values_is_native(labelled, mode):
    jitted = jit(smooth, mode=mode)
    for _ in range(3):
        assert_same(smooth(labelled), jitted(labelled))
    report = explain(jitted, labelled)
    assert {x.line - smooth.__code__.co_firstlineno for x in report.fallbacks} == {1, 5} and report.kernels


def test_an_array_from_python_stays_as_writeable_as_it_was(mode):
    @jit(mode=mode)
    def clear(source):
        values = source.__next__()
        values[:] = values * 0
        return values

    arrays = [np.ones(2) for _ in range(6)]
    for place, array in enumerate(arrays):
        array.flags.writeable = place in (2, 3, 5)
        if array.flags.writeable:
            assert clear(iter([array])) is array and not array.any()
        else:
            with pytest.raises(ValueError, match="read-only"):
                clear(iter([array]))
            assert array.all()


def test_methods_are_called_and_not_compiled(mode):
    def centred(table):
        return (table["p"] - table.groupby("q")["p"].transform("mean")).to_numpy() * 2

    jitted = jit(centred, mode=mode)
    assert_same(centred(frames()[0]), jitted(frames()[0]))
    assert {x.file for x in explain(jitted, frames()[0]).fallbacks} == {__file__}
