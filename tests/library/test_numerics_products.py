import numpy as np
import pytest
from numerics_oracle import agree_at_any_size, agree_natively, raises_alike, sample
from oracle import agree

from jitfront import explain, jit

S = sample


def in_place(a, b):
    a @= b
    return a


def into(a, b, out, other):
    return np.matmul(a, b, out=out) is out, np.dot(a, b, other) is other, np.matmul(out, b, out)


CASES = {
    "matmul": (
        lambda a, b, v: (a @ b, a @ v, v @ b, v @ v, a.T @ a, a.dot(b), np.dot(2.0, v)),
        (S(3, 4), S(4, 2), S(4)),
        (S(20, 30), S(30, 17), S(30)),
        (S(3, 0), S(0, 2), S(0)),
        (S(0, 4), S(4, 1), S(4)),
    ),
    "large and mixed": (
        lambda a, b, z: (a @ b, a[::2, ::-1] @ z, (a > 0) @ (b > 4), b.T @ b),
        (S(20, 30, dtype="f4"), S(30, 17, dtype="i1"), S(30, 9, dtype="c8")),
    ),
    "stacks": (
        lambda a, b: (a @ b, a @ b[0], a[0, 0] @ b, a[0, 0, 0] @ b, np.dot(a, b[0])),
        (S(2, 1, 3, 4), S(5, 4, 2)),
        (S(2, 5, 13, 14), S(1, 14, 12)),
    ),
    "strided vectors": (lambda a: (a @ a[:, 0], a[:, 1] @ a, a @ a[:, :1]), (S(12, 12),)),
    "out": (into, (S(3, 4), S(4, 4), S(3, 4, seed=1), S(3, 4, seed=2))),
    "in place": (in_place, (S(12, 10), S(10, 10))),
    "inner": (
        lambda a, b: (np.inner(a, b), np.inner(a[0], b[0]), np.vdot(a, b), np.vecdot(a, b[0]), np.vecdot(a, b, axis=0)),
        (S(3, 4, dtype=complex), S(3, 4)),
    ),
    "tensordot": (
        lambda a, b: (
            np.tensordot(a, b),
            np.tensordot(a, b, ([2, 1], [1, 0])),
            np.tensordot(a, a, 0),
            np.tensordot(b, b, ((0, 1, 2), (0, 1, 2))),
        ),
        (S(2, 3, 4), S(3, 4, 5)),
    ),
    "outer": (
        lambda a, b: (
            np.outer(a, b),
            np.subtract.outer(a, b),
            np.kron(a, b),
            np.cross(a, b),
            np.cross(a.T, a.T[::-1], axis=0),
        ),
        (S(2, 3), S(3, dtype=int)),
    ),
    "power": (lambda a, n: np.linalg.matrix_power(a, n), *[(S(2, 3, 3), n) for n in (5, 0, 1, 2, 12, -3)]),
    "chain": (
        lambda a, b, v: (np.linalg.multi_dot([a, b, a]), np.linalg.multi_dot((v, a, b, v))),
        (S(3, 7), S(7, 3), S(3)),
    ),
    "einsum views": (
        lambda a: (
            np.einsum("iij->ji", a),
            np.einsum("kji", a),
            np.einsum("i...->...i", a),
            np.einsum("iij", a),
            np.einsum("ijk->", a),
        ),
        (S(3, 3, 2),),
        (S(0, 0, 2),),
    ),
    "einsum products": (
        lambda a, b: (
            np.einsum("nij,njk->nik", a, b),
            np.einsum("...ij, ...jk -> k...i", a, b),
            np.einsum("nij,jk", a, b[0]),
            np.einsum("nij,nji->n", a, b),
            np.einsum("nij,mjk->ik", a, b),
        ),
        (S(2, 9, 10), S(2, 10, 9)),
        (S(3, 1, 2), S(3, 2, 1)),
    ),
    "einsum of several": (
        lambda a, v, m: (
            np.einsum("i,ij,j", v, a, v),
            np.einsum("ij,jk,kl,l->i", a, a, a, v, optimize=True),
            np.einsum("ij,ij->j", m, m),
            np.einsum("Z,a,", v, v, 2),
        ),
        (S(4, 4), S(4, dtype="i4"), S(4, 4, dtype=bool)),
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_products(case):
    agree_at_any_size(*case)


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
@pytest.mark.parametrize("dtype", ["f8", "f4", "c16"])
@pytest.mark.parametrize(
    ("rows", "inner", "columns", "uses_blas"),
    [
        (900, 3, 3, False),
        (2, 2, 901, False),
        (50, 4, 61, False),
        (3, 9000, 4, False),
        (50, 5, 61, True),
        (3, 900, 4, True),
    ],
)
def test_thin_products_are_kernels(rows, inner, columns, uses_blas, dtype):
    def products(a, b, turned):
        return a @ b, a @ turned.T, np.einsum("ik,jk->ij", a, turned)

    a, b = S(rows, inner, dtype=int).astype(dtype), S(inner, columns, dtype=int).astype(dtype)
    agree_natively(products, (a, b, b.T.copy()))
    assert ("gufunc" in explain(jit(products, fullgraph=True, dynamic=False), a, b, b.T.copy()).ir) == uses_blas


def test_einsum_broadcasts_sizes_of_one():
    def function(a, b):
        return np.einsum("...j,...j->...", a, b), np.einsum("ij,ij->j", a, b)

    agree_natively(function, (S(1, 3), S(4, 3)))
    agree(function, (S(1, 3), S(4, 3)), dynamic=True)


def test_einsum_keeps_the_memory_order():
    def function(a, b):
        return np.einsum("ij,ij->ij", a, a), np.einsum("ij,jk->ik", a.T, b), np.einsum("ij,jk->ki", b, b)

    arguments = S(12, 12).T, S(12, 12)
    assert [x.strides for x in jit(function)(*arguments)] == [x.strides for x in function(*arguments)]


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a @ a,
        lambda a: a @ 2.0,
        lambda a: a[:, :, None] @ a.T[:, None],
        lambda a: np.tensordot(a, a, 1),
        lambda a: np.vecdot(a, a[:, :1]),
        lambda a: np.dot(a, a.T, out=np.empty((2, 2), complex)),
        lambda a: np.matmul(a, a.T, out=a),
        lambda a: np.einsum("ii", a),
        lambda a: np.einsum("ij,jk", a, a),
        lambda a: np.linalg.matrix_power(a, 2),
    ],
)
def test_errors(function):
    raises_alike(function, S(2, 3), dynamic=True)


def test_unsupported_arguments_fall_back():
    def function(a):
        return np.einsum(a, [0, 1], [1]), np.einsum("ij->", a, dtype=complex), np.matmul(a, a.T, dtype="f4")

    agree(function, (S(2, 3),), fullgraph=False)
    assert len(explain(function, S(2, 3)).fallbacks) == 3
