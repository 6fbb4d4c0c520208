"""Ufuncs, and the elementwise functions that are made of them."""

import pytest
from array_tables import check, groups

VALUES = r"""
np.clip(a, -1, x), a.clip(b, None), np.clip(k, None, 3), np.clip(k, -2.5, v)
np.clip(u, -5, 300), np.clip(u, two, two * 200), np.clip(s, 0, 1), np.clip(x, 0, 0.5), np.clip(v, min=0)
np.clip(odd, 0, 1), np.signbit(np.clip(odd, 0, 1)[1:]), np.clip(v, np.nan, 1), np.clip(v, 1, -1)
np.clip(a, -1, 1, out=b)
np.round(a), a.round(2), np.around(a * 100, -1), np.round(s, 1), np.round(x, 1), np.round(odd)
np.round(k), np.round(k, -1), np.round(z, 1), a.sum().round(two)
z.conj(), v.conj(), np.conj(z), np.angle(z), np.angle(v, deg=True), np.angle(s)
np.sinc(v), np.sinc(i), np.sinc(x), np.sinc(s)
np.nan_to_num(odd), np.nan_to_num(holes, nan=x, posinf=1), np.nan_to_num(k), np.nan_to_num(x)
np.isposinf(odd), np.isneginf(odd)
np.isclose(odd, odd), np.isclose(odd, odd[::-1], equal_nan=True), np.isclose(k, 3, atol=20), np.isclose(x, 0.75)
np.allclose(a, a + 1e-9), np.allclose(a, b), np.allclose(z, z * 1.1, rtol=0.2)
np.array_equal(a, a), np.array_equal(a, v), np.array_equal(holes, holes, equal_nan=True), np.array_equal(i, [1, 2])
np.divmod(k, 7), np.modf(odd), np.modf(s), np.modf(x)
np.frexp(odd)[1], np.frexp(odd)[0][1:] == np.frexp(odd[1:])[0], np.frexp(a), np.frexp(s)
np.ldexp(a, k), np.ldexp(s, 3), np.ldexp(odd, -1030) == 0, np.ldexp(odd[5], 1074), np.ldexp(x, two)
np.ldexp(x, k), np.ldexp(1.0, np.arange(-1080, 1030)) == 2.0 ** np.arange(-1080, 1030), np.ldexp(x, u)
np.reciprocal(k | 1), np.reciprocal(i // 9 - 1), np.bitwise_count(k), np.bitwise_count(u), np.spacing(v)
np.log2(z), np.log10(z), np.exp2(z), np.expm1(z), np.log1p(z), np.rint(z)
np.add(k, 1, dtype=np.float32), np.multiply(a, b, out=f, where=mask)
np.zeros(2, np.result_type(s, x, u)), np.finfo(s.dtype).eps, np.can_cast(k, float), np.astype(k, float)
np.multiply(k, x, out=k, casting="unsafe"), np.isreal(z), np.isreal(x), np.round(t.T[::2], 1), np.imag(t.T[::2])
np.nan_to_num(holes, copy=False)
"""

ANY_SIZE = r"""
np.clip(a, v, 2), np.round(a, 1)
np.allclose(a, v), np.array_equal(a, b.T)
np.isclose(a, b, atol=1)
"""

ERRORS = r"""
np.clip(a, w, 1)
np.clip(k, 0.5, 1, out=k)
np.isclose(a, w)
np.isposinf(z)
k ** -k
"""


@pytest.mark.parametrize("rows", groups(VALUES), ids=lambda rows: rows[0])
def test_values(rows):
    check(rows)


@pytest.mark.parametrize("rows", groups(ANY_SIZE, 3), ids=lambda rows: rows[0])
def test_symbolic_sizes(rows):
    check(rows, sizes=((4, 5), (7, 3), (1, 1), (1, 6), (0, 3), (3, 0)), modes=("PSJit",), dynamic=True)


@pytest.mark.parametrize("rows", groups(ERRORS, 1), ids=lambda rows: rows[0])
def test_errors(rows):
    check(rows, raises=True, modes=("PIJit",))
