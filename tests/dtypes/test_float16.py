"""float16, bit for bit. `library/test_generated_calls.py` tries NumPy's functions on it."""

import warnings

import numpy as np
import pytest
from observe import bits, outcome

from jitfront import grad, jit
from jitfront.codegen import engine

EVERY = np.arange(2**16, dtype=np.uint16).view(np.float16)


def same_bits(function, *arguments, **options):
    with np.errstate(all="ignore"):
        got, want = jit(function, fullgraph=True, **options)(*arguments), function(*arguments)
    assert [type(x) for x in got] == [type(x) for x in want]
    assert [place for place, (x, y) in enumerate(zip(got, want)) if bits(x) != bits(y)] == []


def near_ties(dtype):
    """Each float16, the points half way between them, and the neighbours of those."""
    with np.errstate(all="ignore"):
        ordered = np.append(EVERY[:0x7C00].astype(dtype), dtype(2**16))
        halves = (ordered[1:] + ordered[:-1]) / 2
        points = [ordered, halves, np.nextafter(halves, 0), np.nextafter(halves, np.inf), [1e30, np.inf, np.nan, 1e-30]]
    return np.concatenate(points).astype(dtype) * np.array([[1], [-1]], dtype)


@pytest.mark.parametrize("by_hardware", [True, False])
def test_conversions_round_to_nearest_even(by_hardware, monkeypatch):
    def convert(halves, singles, doubles):
        return (
            halves.astype(np.float32),
            singles.astype(np.float16),
            doubles.astype(np.float16),
            np.float16(doubles[0, 9]),
        )

    if not by_hardware:
        usual = engine.cpu_target
        monkeypatch.setattr(engine, "cpu_target", lambda *a, **k: usual(*a, **k)._replace(half_conversions=False))
    same_bits(convert, EVERY, near_ties(np.float32), near_ties(np.float64), hash_args=by_hardware)


def test_each_operation_rounds(mode):
    def f(a, b):
        return a * b + np.maximum(a, b) / 3, np.sqrt(a) - 0.1, a // b, a % b, -abs(a), a > b, a + np.int8(3), a * a * a

    same_bits(f, EVERY, np.random.default_rng(0).permutation(EVERY), mode=mode)


def test_scalars_round_too(mode):
    def f(a):
        total = np.float16(0)
        for x in a:
            total += x * 0.1
        return total, float(total), total + np.float32(1), max(total, a[1])

    same_bits(f, np.full(5000, 3, np.float16), mode=mode)


def test_sums_accumulate_as_numpys_do(mode):
    def f(a):
        along_rows = (
            a.sum(),
            a.T.sum(axis=0),
            a[:, :1].sum(axis=0),
            a[:, 0] @ a[:, 1],
            a.T @ a,
            a.mean(),
            a.mean(axis=0),
        )
        return *along_rows, a.sum(axis=0), a.T.sum(axis=1), np.cumsum(a[:, 0]), (a / 64).var(), a.max()

    same_bits(f, np.ones((5000, 2), np.float16), mode=mode)  # 2048 + 1 is 2048


def test_an_overflow_warns():
    for f in (lambda a: a * a, lambda a: (a.astype(float) * 999).astype(np.float16), lambda a: a[0] * a[1]):
        with warnings.catch_warnings(action="error"):
            assert outcome(jit(f), np.full(3, 999, np.float16)) == "raised RuntimeWarning"


def test_data_may_be_float16_under_a_gradient():
    data, w = np.arange(4, dtype=np.float16), np.ones(4)
    slope = jit(grad(lambda w, data: (w * w * data).sum()), fullgraph=True)
    assert slope(w, data).tolist() == [0, 2, 4, 6]
    assert jit(grad(lambda w: (w.astype(np.float16) * 2).astype(float).sum()), fullgraph=True)(w).tolist() == [2] * 4
