"""`engine=jit` gives what pandas gives without it."""

import numpy as np
import pandas as pd
import pytest

from jitfront import CompileError, jit

pytestmark = pytest.mark.skipif(int(pd.__version__.split(".")[0]) < 3, reason="pandas has no such hook")

FRAME = pd.DataFrame({"a": [1.5, np.nan, -2.0], "b": np.int32([3, 4, 5])}, index=["x", "y", "y"])
LABELLED = FRAME.assign(name=["p", "q", "r"], seen=[True, False, True])


def same(method, function, engine, **options):
    expected, found = method(function, **options), method(function, engine=engine, **options)
    (pd.testing.assert_frame_equal if expected.ndim == 2 else pd.testing.assert_series_equal)(found, expected)
    if expected.ndim == 1:
        assert list(map(type, found)) == list(map(type, expected))


@pytest.mark.parametrize(
    ("column", "function", "options"),
    [
        ("a", lambda x, by: x * by, {"by": 2}),
        ("a", lambda x: 0 if x < 0 else x, {}),
        ("a", lambda x: int(x), {"na_action": "ignore"}),
        ("b", lambda x: x % 2 == 0, {}),
        ("b", lambda x: "odd" if x % 2 else "even", {}),
        ("b", lambda x: x * 2**31, {}),
        ("b", lambda x: None if x == 4 else np.float32(x), {}),
        ("b", lambda x: (x, "big") if x > 3 else True, {}),
    ],
)
def test_map(column, function, options, mode):
    same(FRAME[column].map, function, jit(mode=mode, fullgraph=True), **options)


@pytest.mark.parametrize(
    ("frame", "function", "options"),
    [
        (FRAME, lambda row, k: row.a * k + row["b"], {"axis": 1, "args": (2,)}),
        (FRAME, lambda row: row.max() - row.min() + row.mean() * row.sum() + row.iloc[-1], {"axis": "columns"}),
        (LABELLED, lambda row: row["b"] * 2**31 if row.seen else row["a"], {"axis": 1}),
        (LABELLED, lambda row: (row.b, row["name"]) if row.seen else None, {"axis": 1}),
        (FRAME, lambda row: 1 if row[1] == 3 else row[1] / 3, {"axis": 1, "raw": True}),
        (FRAME, lambda row: row[0] + row[1], {"axis": 1, "raw": True}),
        (FRAME, lambda column: column[::-1] * 2, {"raw": True}),
    ],
)
def test_apply(frame, function, options):
    same(frame.apply, function, jit(fullgraph=True), **options)


def test_what_needs_pandas_gets_it():
    for function in (lambda row: row.name, lambda row: row * 2, lambda row: pd.Series({"c": row.a}), np.sum, "sum"):
        same(FRAME.apply, function, jit, axis=1)
    same(FRAME.apply, lambda column: column.max(), jit)
    same(LABELLED.apply, lambda row: row["name"].upper(), jit, axis=1)
    same(LABELLED["name"].map, lambda x: x * 2, jit)
    same(FRAME["b"].astype("Int64").map, lambda x: x + 1, jit)
    same(FRAME["b"].map, lambda x: x**40, jit)
    same(FRAME["a"][:0].map, lambda x: 1, jit)


def test_errors_and_options_get_through():
    with pytest.raises(ZeroDivisionError):
        FRAME["b"].map(lambda x: 1 / (x - 4), engine=jit)
    with pytest.raises(KeyError):
        FRAME.apply(lambda row: row["c"], axis=1, engine=jit)
    with pytest.raises(CompileError):
        FRAME["b"].map(lambda x: print(x), engine=jit(fullgraph=True))
