import numpy as np
import pytest
from numerics_oracle import agree_at_any_size, raises_alike, sample, with_nan
from oracle import agree

S = sample
GRID = np.array([-1, -0.5, 0, 0, 1, 2])

CASES = {
    "interp": (
        lambda x, xp, fp: (np.interp(x, xp, fp), np.interp(x, xp, fp, left=-1, right=0.5), np.interp(0.25, xp, fp)),
        (with_nan(np.arange(-2, 3, 0.25), 1), GRID, S(6)),
        (np.arange(-2, 3, 0.25), GRID, np.array([0, np.inf, np.inf, 1, -np.inf, 2])),
        (with_nan(S(5), 1), S(1), S(1)),
        (np.sort(S(500)), np.sort(S(200)), S(200)),
        (S(0), GRID, S(6)),
        (S(3), GRID, S(5)),
        (S(2, 3, dtype="f4"), np.arange(4), S(4, dtype="u1")),
    ),
    "gradient": (
        lambda f: (np.gradient(f), np.gradient(f, 0.5, axis=1, edge_order=2)),
        (S(2, 5, dtype="u1"),),
        (S(1, 5, dtype="u1"),),
    ),
    "uneven gradient": (
        lambda f, x: (np.gradient(f, x), np.gradient(f, x, edge_order=2)),
        (S(6), np.sort(S(6))),
        (S(3), np.arange(3.0)),
    ),
    "trapezoid": (
        lambda y, x: (np.trapezoid(y), np.trapezoid(y, x, axis=0), np.trapezoid(y, y), np.trapezoid(x, dx=0.1)),
        (S(4, 3, dtype="f4"), S(4, dtype=int)),
        (S(1, 0, dtype="f4"), S(1, dtype=int)),
    ),
    "polyval": (lambda p, x: (np.polyval(p, x), np.polyval(p, 2), np.polyval([1, 2], x)), (S(4), S(5, dtype="f4"))),
    "polyfit": (
        lambda x, y, n: (np.polyfit(x, y, n), np.polyfit(x, y[:, 0], 1)),
        (S(9), S(9, 2), 3),
        (S(4), S(4, 1), 0),
    ),
    "convolve": (
        lambda a, v: [np.convolve(a, v, mode) for mode in ("full", "same", "valid")],
        (S(9), np.array([np.inf, 1, 2, 3])),
        *[(S(m), S(n)) for m, n in ((4, 9), (3, 8), (4, 4), (1, 1), (0, 2))],
    ),
    "correlate": (
        lambda a, v: (np.correlate(a, v), np.correlate(a, v, "same")),
        *[(S(m, dtype=int), S(n, dtype=complex)) for m, n in ((9, 4), (4, 9), (3, 8), (4, 4), (4, 6))],
    ),
    "cov": (
        lambda m: (np.cov(m), np.cov(m, rowvar=False, bias=True), np.cov(m[0], m[1], ddof=2), np.cov(m[0])),
        (S(3, 8, dtype="f4"),),
        (S(2, 5, dtype=complex),),
    ),
    "corrcoef": (
        lambda m: (np.corrcoef(m), np.corrcoef(m[0], m[1]), np.corrcoef(m[0])),
        (S(3, 8),),
        (np.ones((2, 3)),),
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_functions(case):
    agree_at_any_size(*case)


def test_what_is_left_to_numpy():
    agree(lambda m: np.cov(m), (S(1, 5),), (S(3, 1),), (S(0, 4),), dynamic=True)
    agree(lambda x: np.interp(x, x, x * x), (S(9),), (S(0),), dynamic=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.trapezoid(a, axis=1),
        lambda a: np.gradient(a, 1.0, 2.0),
        lambda a: np.gradient(a, a[1:]),
        lambda a: np.cov(a[None, None]),
    ],
)
def test_errors(function):
    raises_alike(function, S(5))
