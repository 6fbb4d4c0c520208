import numpy as np
import pytest
from numerics_oracle import agree_at_any_size, agree_natively, raises_alike, sample, with_nan
from numpy import fft
from numpy import linalg as la
from oracle import agree

S = sample


def definite(*shape, dtype=float):
    a = S(*shape, dtype=dtype)
    return a @ a.conj().swapaxes(-1, -2) + np.eye(shape[-1], dtype=dtype)


CASES = {
    "solvers": (
        lambda a, b, v: (la.solve(a, b), la.solve(a, v), la.inv(a), la.det(a), la.slogdet(a)),
        (S(3, 3), S(3, 2), S(3)),
        (S(0, 0), S(0, 2), S(0)),
        (S(2, 1, 3, 3, dtype="c8"), S(4, 3, 2, dtype="f4"), S(3, dtype="i1")),
    ),
    "symmetric": (
        lambda a: (la.cholesky(a), la.cholesky(a, upper=True), la.eigh(a), la.eigh(a, "U")[0], la.eigvalsh(a)),
        (definite(4, 4),),
        (definite(2, 3, 3, dtype="c8"),),
    ),
    "rectangular": (
        lambda a: (
            la.svd(a),
            la.svd(a, full_matrices=False),
            la.svd(a, compute_uv=False),
            la.qr(a),
            la.qr(a, "complete"),
            la.qr(a, "r"),
            la.pinv(a),
            la.matrix_rank(a),
        ),
        (S(5, 3),),
        (S(3, 5),),
        (np.ones((3, 3)),),
        (S(2, 2, 3, dtype="c8"),),
    ),
    "eig": (lambda a: (la.eig(a), la.eigvals(a)), (definite(3, 3),), (np.array([[0.0, 1], [-1, 0]]),)),
    "lstsq": (
        lambda a, b: (la.lstsq(a, b), la.lstsq(a, b[:, 0], rcond=0.5)),
        (S(6, 3), S(6, 2)),
        (S(2, 3), S(2, 2)),
        (np.ones((4, 2)), S(4, 1)),
    ),
    "norms": (
        lambda a: (la.norm(a), la.norm(a, axis=1, keepdims=True), la.norm(a, "fro"), la.norm(a, "nuc", keepdims=True)),
        (S(3, 4, dtype="c8"),),
        (S(3, 4, dtype=int),),
    ),
    "named norms": (
        lambda a: (la.vector_norm(a), la.vector_norm(a, axis=(0, 2), ord=1), la.matrix_norm(a)),
        (S(2, 3, 4),),
    ),
    "vector orders": (
        lambda a, p: la.norm(a, p, -1),
        *[(S(3, 4, dtype="f4"), p) for p in (3.0, 0.0, 1.0, 2.0, np.inf, -np.inf, -0.5)],
    ),
    "matrix orders": (
        lambda a, p: la.norm(a, p, (2, 0)),
        *[(S(3, 2, 4), p) for p in (1.0, -1.0, 2.0, -2.0, np.inf, -np.inf, 3.0)],
    ),
    "fft": (
        lambda x: (
            fft.fft(x),
            fft.ifft(x, 5),
            fft.rfft(x, norm="ortho"),
            fft.irfft(x),
            fft.hfft(x),
            fft.ihfft(x, 5, norm="forward"),
            fft.irfft(x, 11, norm="forward"),
            fft.fft(x, 16, 0, "forward"),
        ),
        (S(8),),
        (S(7),),
        (S(3, 6, dtype="f4"),),
    ),
    "fftn": (
        lambda x: (
            fft.fft2(x),
            fft.ifftn(x),
            fft.rfft2(x),
            fft.irfftn(x),
            fft.rfftn(x, (5, 3), (2, 0)),
            fft.irfft2(x, (3, 7)),
        ),
        (S(2, 4, 5, dtype=int),),
    ),
    "frequencies": (
        lambda x, n: (fft.fftfreq(n), fft.rfftfreq(n, 0.1), fft.fftshift(x), fft.ifftshift(x, 1)),
        (S(4, 5), 6),
        (S(3, 2), 7),
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_functions(case):
    agree_at_any_size(*case)


def test_results_have_names():
    agree_natively(lambda a: (la.slogdet(a).logabsdet, la.qr(a).R), (S(3, 3),))


def test_a_transform_keeps_the_memory_order():
    agree_natively(lambda a: fft.fft(a.T).flags.f_contiguous, (S(3, 4),))


@pytest.mark.parametrize(
    "function, a",
    [
        (lambda a: la.inv(a), np.ones((2, 2))),
        (lambda a: la.solve(a, a[0]), np.stack([np.eye(2), np.ones((2, 2))])),
        (lambda a: la.solve(a, a[1:]), S(3, 3)),
        (lambda a: la.det(a), S(2, 3)),
        (lambda a: la.inv(a), S(3)),
        (lambda a: la.cholesky(a), -np.eye(2)),
        (lambda a: la.svd(a), with_nan(S(3, 3), 4)),
        (lambda a: la.eig(a), with_nan(S(3, 3), 4)),
        (lambda a: la.lstsq(a, a[1:]), S(3, 3)),
        (lambda a: la.norm(a, axis=2), S(3, 3)),
        (lambda a: la.norm(a, "fro"), S(3)),
        (lambda a: fft.fft(a), S(0)),
        (lambda a: fft.rfft(a), S(4, dtype=complex)),
        (lambda a: fft.fft(a, axis=1), S(4)),
        (lambda a: fft.fft2(a), S(4)),
        (lambda a: fft.fft(a, norm="none"), S(4)),
    ],
)
def test_errors(function, a):
    raises_alike(function, a)


@pytest.mark.parametrize("factorise", [la.inv, la.svd])
def test_a_failure_reaches_its_handler(factorise):
    def function(a):
        try:
            return factorise(a)
        except la.LinAlgError:
            return None

    agree(function, (S(2, 2),), (np.ones((2, 2)),), (with_nan(S(2, 2), 0),), fullgraph=False)
