"""The derivatives of factorisations and Fourier transforms. Each function gives a result for each case."""

import numpy as np
import pytest
from gradients.differences import sample
from gradients.routes import MODES, compiled, each_mode, grad_of_jvp, hessian_times, jvp_of_grad, jvp_of_jvp
from numpy import fft, linalg

from jitfront import grad, jacobian, jit, jvp, vjp, vmap

STEP = 1e-6


def weights(x):
    return np.cos(np.arange(x.size, dtype=x.dtype) * 1.7 + 0.3).reshape(x.shape)


def weighed(x):
    return (x * weights(x)).sum()


def mixed(z):
    return z.real + 0.6 * z.imag


def random(*shape, seed=0):
    return sample(*shape, seed=seed, low=-1, high=1)


def made_complex(a):
    return a + 1j * np.sin(3 * a)


def with_values(values, rows=None, columns=None):
    """Its singular values, and if it is square its eigenvalues, are these up to rounding."""
    left, right = (linalg.qr(random(n or len(values), len(values)))[0] for n in (rows, columns))
    return left * values @ right.T


def slopes(function, a, tolerance=1e-6):
    """A letter for each result: `r` if both directions are right, `n` if both are NaN, `b` if only reverse is right."""
    direction, plain, wide = random(*a.shape, seed=1), function.py_func, a.astype(float)
    ahead, behind = plain(wide + STEP * direction), plain(wide - STEP * direction)
    values, tangents = jvp(function, (a,), (direction.astype(a.dtype),))
    pullback, letters = vjp(function, a)[1], ""
    for place, (value, wanted) in enumerate(zip(values, plain(a), strict=True)):
        np.testing.assert_allclose(value, wanted, rtol=tolerance, atol=tolerance)
        (gradient,) = pullback(tuple(weights(x) * (k == place) for k, x in enumerate(values)))
        assert gradient.dtype == a.dtype
        found = np.array([weighed(tangents[place]), (gradient * direction).sum()])
        expected = weighed(ahead[place] - behind[place]) / (2 * STEP)
        assert (np.isnan(found) | np.isclose(found, expected, tolerance, tolerance)).all(), (place, found, expected)
        letters += {(False, False): "r", (True, True): "n", (True, False): "b"}[tuple(np.isnan(found))]
    return letters


def eigh(a):
    return *linalg.eigh(a), linalg.eigvalsh(a, "U")


def complex_eigh(a):
    w, v = linalg.eigh(z := made_complex(a))
    return w, mixed(v), mixed(linalg.eigh(z, "U").eigenvectors)


def eig(a):
    w, v = linalg.eig(a)
    return mixed(w + 0j), mixed(v + 0j)


def complex_svd(a):
    u, s, vh = linalg.svd(made_complex(a), False)
    return mixed(u), s, mixed(vh)


def complex_qr(a):
    q, r = linalg.qr(made_complex(a))
    return mixed(q), mixed(r)


def qr_modes(a):
    return *linalg.qr(a, "complete"), linalg.qr(a, "r")


def least_squares(a):
    x, residuals, rank, values = linalg.lstsq(a, np.sin(a[:, :2]))
    return x, residuals, values * rank


def built_on_svd(a):
    return linalg.pinv(a), linalg.norm(a, 2), linalg.cond(a), np.polyfit(a[0], a[1], 1)


def complex_solvers(a):
    z = made_complex(a)
    factor, (sign, logarithm) = linalg.cholesky(z @ z.conj().T), linalg.slogdet(z)
    solved = linalg.solve(z, z.T) @ linalg.matrix_power(z, -2)
    return mixed(factor), mixed(solved), linalg.det(z).imag, sign.real, logarithm


def fourier(a):
    z = made_complex(a)
    real = mixed(fft.rfft(a, axis=0)), fft.irfft(z, 5), fft.hfft(z), mixed(fft.ihfft(a, 3))
    return mixed(fft.fft(a[0], 7)), mixed(fft.fftshift(fft.ifft2(z, norm="ortho"))), *real


SHAPES = [(4, 3), (3, 4), (3, 3)]
GENERIC = {
    "eigh": (eigh, [(2, 4, 4)]),
    "complex eigh": (complex_eigh, [(4, 4)]),
    "eig": (eig, [(4, 4)]),
    "full svd": (lambda a: (*linalg.svd(a),), SHAPES),
    "complex svd": (complex_svd, [*SHAPES, (7, 2), (2, 7)]),
    "complex qr": (complex_qr, SHAPES),
    "modes of qr": (qr_modes, [(2, 4, 3)]),
    "lstsq": (least_squares, [(5, 3)]),
    "built on svd": (built_on_svd, [(2, 5)]),
    "complex solvers": (complex_solvers, [(9, 9)]),
    "fourier": (fourier, [(4, 5), (5, 2), (3, 8)]),
    "fourier along all axes": (lambda a: (fft.irfftn(fft.rfftn(a) ** 2, norm="forward"),), [(2, 3, 4)]),
}


@each_mode(GENERIC)
def test_generic_matrices(name, mode):
    function, shapes = GENERIC[name]
    jitted = jit(function, mode=mode, fullgraph=True, dynamic=len(shapes) > 1)
    for shape in shapes:
        assert set(slopes(jitted, random(*shape))) == {"r"}


def test_scipys_solvers():
    solvers = pytest.importorskip("scipy.linalg")

    def function(a):
        positive, b = a @ a.T + np.triu(a, 1) / 9 + np.eye(3), np.sin(a[0])
        by_factors = (
            solvers.cho_solve(solvers.cho_factor(positive), b),
            solvers.solve(positive, b, True, assume_a="pos"),
        )
        triangular = solvers.solve_triangular(a, b, "T", lower=True, unit_diagonal=True)
        columns = solvers.solve_triangular(a, a.T)[0] + solvers.solve_triangular(a, b)
        return *by_factors, triangular + columns, solvers.inv(a) @ solvers.cholesky(positive)[1]

    assert slopes(compiled(function, MODES[0]), random(3, 3)) == "rrrr"


def test_eigh_reads_one_triangle():
    assert not np.triu(grad(lambda a: weighed(linalg.eigh(a)[1]))(random(3, 3)), 1).any()


def root(a):
    w, v = linalg.eigh(a)
    return v * np.sqrt(w)[..., None, :] @ np.swapaxes(v, -1, -2)


def logarithm(a):
    """At the identity, nothing of `w` or `v` has a cotangent."""
    w, v = linalg.eigh(a)
    return (v @ np.diag(np.log(w)) @ v.T)[0, 1]


def likelihood(a):
    w, v = linalg.eigh(a)
    return ((v.T @ np.sin(a[1] + 1)) ** 2 / w).sum() + np.einsum("ij,j,kj->ik", v, np.exp(w), v)[0, 2]


def evolution(a):
    w, v = linalg.eigh(a + 1j * (a - a.T))
    return mixed(v @ (np.exp(1j * w) * (v.conj().T @ a[0])))


def matrix_functions(a):
    return root(a), logarithm(a), likelihood(a), evolution(a)


def smooth_maximum(w):
    return w.max() + np.log(np.exp(w - w.max()).sum())


def of_eigenvalues(a):
    symmetric = np.prod(w := linalg.eigvalsh(a)) + ((w - 1) ** 2).sum()
    single = linalg.eigvalsh(a)[0], linalg.eigvalsh(a).max()
    return symmetric, linalg.eigvalsh(a)[::-1][-2:].sum(), smooth_maximum(linalg.eigvalsh(a)), *single


def of_eigenvectors(a):
    lowest, (w, v) = linalg.eigh(a)[1][:, :2], linalg.eigh(a)
    top = v[:, np.argsort(w)[::-1]][:, 0] ** 2 * w[-1]
    return lowest @ lowest.T, top, linalg.eigh(a)[1][0, 0] ** 2


def not_followed(a):
    """They have gradients, in forms that the analysis does not follow. At the identity each has a factor of zero."""
    w, v = linalg.eigh(a)
    logarithms = np.log(w[np.argsort(-w)])
    by_terms = sum(np.log(w[k]) * v[0, k] * v[1, k] for k in range(len(w)))
    return by_terms, (v[:, ::-1] @ np.diag(logarithms) @ v[:, ::-1].T).sum()


def of_singular_values(a):
    u, s, vh = linalg.svd(a, False)
    squares, inverse = (linalg.svdvals(a) ** 2).sum(), linalg.pinv(a, 1e-3)
    return u @ vh + s.sum(), inverse, squares, linalg.norm(a, 2)


def null_vector(a):
    return linalg.svd(a)[2][-1] ** 2, linalg.lstsq(a, np.cos(a[:, 0]), 1e-3)[0]


def dependent_columns(a):
    q, r = linalg.qr(a)
    return q[1:, 0] + r[0], q[:, 1], r[2, 2]


def rebuilt(a):
    u, s, vh = linalg.svd(a, False)
    return (u * s @ vh)[-1, -1], (u @ (s[:, None] * vh))[-1, -1], vh.T * s**2 @ vh


def masked_by_zeros(a):
    w, v = linalg.eigh(a)
    for _ in range(len(a) - int(a[0, 0])):
        values, vectors = linalg.eigh(a)
        w, v = values, vectors
    return (v * np.log(w) @ v.T)[0, 1], v[0, 2] * v[1, 2], v[0, 1] ** 2


def occupied(a):
    w, v = linalg.eigh(a)
    other, basis = linalg.eigh(a)
    return v * (w > 1) * (w - 2) ** 2 @ v.T, basis @ np.diag(np.where(other > 1, other, 0)) @ basis.T


def phases(a):
    z = a + 1j * np.tril(a, -1)
    apart, (_, v) = linalg.eigh(z)[1], linalg.eigh(z)
    return apart[1, 1].real, (v[:, 1] * v[:, 2].conj())[1].imag, abs(v[:, 1]) ** 2


DECOUPLED = np.array([[1.0, 0, 0], [0, 2, 0], [0, 0.5, 3]])
EYE, PAIR = np.eye(4), with_values([1, 1, 2, 3])
SPECIAL = {
    "matrix functions": (matrix_functions, [(EYE, "rrrr"), (PAIR, "rrrr")]),
    "on BLAS, nested and stacked": (lambda a: tuple(root(root(a) + a)), [(np.stack([np.eye(9)] * 2), "rr")]),
    "eigenvalues": (of_eigenvalues, [(EYE, "rnbnn"), (PAIR, "rrbnr")]),
    "eigenvectors": (of_eigenvectors, [(EYE, "nnn"), (PAIR, "rrn")]),
    "not followed": (not_followed, [(np.eye(9), "nn"), (with_values(np.arange(1, 10)), "rr")]),
    "singular values": (
        of_singular_values,
        [
            (np.eye(4, 3), "rrrn"),
            (with_values([3, 1, 1], 4, 3), "rrrr"),
            (with_values([3, 0, 0], 4, 3), "nrbr"),
            (with_values([2, 2, 0], 4, 3), "nrbn"),
        ],
    ),
    "null vector": (null_vector, [(with_values([3, 2, 0], 4, 3), "rr"), (with_values([3, 0, 0], 4, 3), "nr")]),
    "a singular value of zero": (rebuilt, [(np.eye(10, 9) * np.arange(9)[::-1], "nnr"), (random(10, 9), "rrr")]),
    "factors of zero": (masked_by_zeros, [(EYE, "nnn"), (np.diag([1.0, 2, 3, 4]), "rrr")]),
    "a step": (occupied, [(with_values([1 - 1e-11, 1 + 1e-11, 2]), "nn"), (with_values([0, 2, 2]), "rr")]),
    "phases": (phases, [(DECOUPLED, "nnb"), (np.diag([1.0, 2, 3]), "nnb"), (random(3, 3), "rrr")]),
    "general eigenvalues": (
        lambda a: tuple(np.sort(linalg.eigvals(a).real)[::2]),
        [(with_values([1, 1, 2]), "nr"), (np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 2]]), "nn")],
    ),
    "dependent columns": (dependent_columns, [(random(4, 3)[:, [0, 0, 1]], "rnn"), (random(4, 3), "rrr")]),
}


@each_mode(SPECIAL)
def test_special_points(name, mode):
    function, cases = SPECIAL[name]
    jitted = compiled(function, mode)
    assert [slopes(jitted, a, 1e-5) for a, _ in cases] == [expected for _, expected in cases]


def test_single_precision_splits_a_cluster_further():
    function = compiled(lambda a: (root(a)[0, 1], linalg.eigvalsh(a)[0], fft.rfft(a)[0, 1].imag), MODES[0])
    assert slopes(function, PAIR.astype(np.float32), 1e-4) == "rnr"


@pytest.mark.parametrize(("dtype", "gaps", "tolerance"), [("d", range(7, 15), 1e-5), ("f", range(3, 8), 3e-3)])
def test_a_matrix_function_does_not_cancel_near_a_cluster(dtype, gaps, tolerance):
    function = compiled(lambda a: (root(a), linalg.pinv(a)), MODES[0])
    for gap in gaps:
        assert slopes(function, with_values(1 + np.arange(3) * 10.0**-gap).astype(dtype), tolerance) == "rr"


def distance(a):
    """At the identity its gradient is zero, which must not mask what cannot be known of its second derivatives."""
    return (np.log(linalg.eigvalsh(a)) ** 2).sum()


def second_differences(function, a, direction, step=1e-4):
    def crossed(unit):
        return sum(i * j * function(a + step * (i * direction + j * unit)) for i in (1, -1) for j in (1, -1))

    return np.reshape([crossed(unit.reshape(a.shape)) for unit in np.eye(a.size)], a.shape) / (2 * step) ** 2


@pytest.mark.parametrize(
    ("function", "route", "known", "unknown"),
    [
        *((distance, route, with_values([1, 2, 3]), np.eye(3)) for route in (hessian_times, grad_of_jvp, jvp_of_jvp)),
        (lambda a: linalg.eigvalsh(a)[-1], jvp_of_grad, with_values([1, 1, 2]), np.eye(3)),
        (
            lambda a: sum([weighed(x) for x in (*linalg.svd(a, False), *linalg.qr(a))]),
            jvp_of_grad,
            random(3, 3),
            np.eye(3),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
def test_second_derivatives(function, route, known, unknown):
    product, direction = route(function, MODES[0]), np.eye(3, k=-2)
    expected = second_differences(function, known, direction)
    np.testing.assert_allclose(product(known, direction), expected, rtol=1e-4, atol=1e-5)
    assert np.isnan(product(unknown, direction)[np.tril_indices(3)]).all()


def test_batched_derivatives_at_repeated_eigenvalues():
    np.testing.assert_allclose(jacobian(root)(np.eye(2))[1, 0], [[0, 0], [0.5, 0]], atol=1e-14)
    gradients = vmap(grad(logarithm))(np.stack([np.eye(2), 4 * np.eye(2)]))
    np.testing.assert_allclose(gradients[:, 1, 0], [1, 0.25])


def test_a_matrix_that_is_not_used_does_no_harm():
    stack = np.stack([EYE, with_values([1, 2, 3, 4])])
    gradient = grad(lambda a: weighed(linalg.eigh(a)[1][1]))(stack)
    assert not gradient[0].any() and np.isfinite(gradient[1]).all() and gradient[1].any()
