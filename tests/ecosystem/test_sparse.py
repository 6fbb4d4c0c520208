"""SciPy's sparse arrays and matrices as arguments."""

import copy

import numpy as np
import pytest
from gradients.differences import check, check_tangent
from gradients.routes import grad_of_jvp, hessian_times, jvp_of_grad
from observe import difference, outcome
from scipy import sparse

from jitfront import CompileError, explain, grad, jit
from jitfront.autograd import Tensor

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")

CLASSES = [getattr(sparse, f"{layout}_{kind}") for layout in ("csr", "csc", "coo") for kind in ("array", "matrix")]


def untidy(cls, shape=(5, 4), count=14, dtype=float, index=np.int32):
    """With duplicates, unsorted indices and an empty line."""
    rng, layout = np.random.default_rng(count), cls.__name__[:3]
    data = rng.integers(-3, 100, count).astype(dtype)
    major, minor = shape[::-1] if layout == "csc" else shape
    lines, others = rng.integers(1, major, count).astype(index), rng.integers(0, minor, count).astype(index)
    if layout == "coo":
        matrix = cls((data, (lines, others)), shape=shape)
        matrix.coords = lines, others
    else:
        indptr = np.searchsorted(np.sort(lines), np.arange(major + 1)).astype(index)
        matrix = cls((data, others, indptr), shape=shape)
        matrix.indices, matrix.indptr = others, indptr
    return matrix


def agrees(jitted, *arguments):
    plain, compiled = copy.deepcopy(arguments), copy.deepcopy(arguments)
    assert difference(outcome(jitted.py_func, *plain), outcome(jitted, *compiled)) is None
    assert difference(plain[0].data, compiled[0].data) is None


def everything(a, x, y):
    facts = a.shape, a.nnz, a.ndim, a.format, a.dtype, a.data[0], a.toarray()
    sums = a.sum(axis=0), a.sum(-1), a.diagonal(), a.diagonal(len(x) - 5)
    return facts, sums, a @ x, a.dot(x), y @ a, a.T @ y.T, a.T.dot(y.T), a.T.sum(axis=0), a.transpose().shape


@pytest.mark.parametrize("cls", CLASSES)
def test_parts_sums_and_products(cls):
    number = CLASSES.index(cls)
    jitted = jit(everything, mode=("PSJit", "PIJit")[number % 2], fullgraph=True)
    a = untidy(cls, dtype=(float, np.int8, np.float32)[number % 3], index=(np.int32, np.int64)[number % 2])
    x, y = np.arange(8.0).reshape(4, 2)[:, ::-1], np.arange(15).reshape(3, 5)
    agrees(jitted, a, x[:, 0], y) if number % 2 else agrees(jitted, a, x, y[1])


@pytest.mark.parametrize(("of_matrix", "of_vector"), [(bool, bool), (np.int8, np.uint8), (complex, np.float32)])
def test_the_dtype_of_a_product(of_matrix, of_vector):
    jitted = jit(lambda a, x: a * x, fullgraph=True)
    agrees(jitted, untidy(sparse.csr_matrix, dtype=of_matrix), np.arange(4).astype(of_vector))
    agrees(jitted, untidy(sparse.csr_matrix, dtype=of_matrix), np.arange(5).astype(of_vector))


@pytest.mark.parametrize("cls", [sparse.csr_array, sparse.coo_array])
def test_a_total_merges_duplicates_as_scipy_does(cls, mode):
    jitted = jit(lambda a: (a.sum(), a.nnz), mode=mode, fullgraph=True)
    agrees(jitted, untidy(cls, dtype=bool))
    agrees(jitted, cls(np.eye(5, 4, dtype=bool)))


@pytest.mark.parametrize("cls", CLASSES[::2])
def test_a_new_number_of_entries_is_no_new_variant(cls):
    jitted = jit(lambda a, x: a @ x + a.nnz + a.data.sum(), fullgraph=True)
    jitted.cache_clear()
    for count in (14, 3, 1, 0, 40):
        agrees(jitted, untidy(cls, count=count), np.arange(4.0))
    assert jitted.cache_info().compiles == 1


def test_a_sweep_over_the_parts_writes_through(mode):
    def scale_rows(a, factors):
        a = a.tocsr()
        for i in range(a.shape[0]):
            for k in range(a.indptr[i], a.indptr[i + 1]):
                a.data[k] *= factors[a.indices[k]]
        a.data = a.data + 1
        return a @ factors

    agrees(jit(scale_rows, mode=mode, fullgraph=True), untidy(sparse.csr_array), np.arange(4.0))


def test_a_transpose_that_is_kept_is_scipys(mode):
    def twice(a, x):
        t = a.T
        t.data *= 2
        return t @ (a @ x), t.shape, t

    a, jitted = untidy(sparse.csr_array), jit(twice, mode=mode, fullgraph=True)
    *expected, _ = twice(copy.deepcopy(a), np.ones(4))
    *found, t = jitted(a, np.ones(4))
    assert difference(expected, found) is None and type(t) is sparse.csc_array and np.shares_memory(t.data, a.data)


DAMAGE = [("indices", 3, 10**9), ("indices", 0, -1), ("indptr", -1, 99), ("indptr", 2, -5), ("indptr", None, None)]


@pytest.mark.parametrize("cls", CLASSES[::2])
def test_damaged_indices_raise(cls):
    jitted = jit(lambda a, x, y: a @ x if y[0] else y @ a, fullgraph=True, dynamic=True)
    for name, place, value in DAMAGE:
        a = untidy(cls)
        name = {"indices": "col", "indptr": "row"}[name] if a.format == "coo" else name
        if place is None:
            setattr(a, name, getattr(a, name)[:2])
        else:
            getattr(a, name)[place] = value
        for y in (np.ones(5), np.zeros(5)):
            with pytest.raises(ValueError, match="out of range"):
                jitted(a, np.ones(4), y)


@pytest.mark.parametrize("cls", CLASSES[::2])
def test_the_gradient_by_the_dense_operand(cls):
    def loss(x, a, w):
        return np.sum((a @ x) ** 2) + np.sum(np.tanh(w @ a) * x) + (a.T @ (a @ x))[0]

    a, x, w = untidy(cls) / 100, np.linspace(-1, 1, 4), np.linspace(0, 1, 10).reshape(2, 5)
    expected = grad(loss, argnums=(0, 2))(x, a.toarray(), w)
    for found, wanted in zip(grad(loss, argnums=(0, 2))(x, a, w), expected):
        assert np.allclose(found, wanted)
    tensor = Tensor(x, requires_grad=True)
    jit(loss)(tensor, a, w).backward()
    assert np.allclose(tensor.grad.numpy(), expected[0])


@pytest.mark.parametrize(
    ("cls", "second"), list(zip((CLASSES[0], CLASSES[3], CLASSES[4]), (hessian_times, jvp_of_grad, grad_of_jvp)))
)
def test_second_derivatives(cls, second):
    a, x, direction = untidy(cls) / 100, np.linspace(-1, 1, 4), np.array([1.0, -2, 0, 3])
    found = second(lambda x: (a @ x @ a) @ x + (a.dot(np.outer(x, x[:2])) ** 2)[:, 0].sum() / x[0] ** 2, "PSJit")
    dense = a.toarray()
    np.testing.assert_allclose(found(x, direction), 4 * dense.T @ dense @ direction, rtol=1e-12)


@pytest.mark.parametrize(("check", "mode"), [(check, "PSJit"), (check_tangent, "PIJit")])
def test_derivatives_by_the_entries(check, mode):
    pattern, x = untidy(sparse.csr_array), np.linspace(-1, 1, 4)
    row, col = pattern.tocoo().coords

    def loss(entries, x):
        a = sparse.csr_array((entries, pattern.indices, pattern.indptr), shape=pattern.shape)
        b = sparse.coo_array((entries**2, (row, col)), (5, 4)).tocsr()
        c = sparse.csc_matrix((np.sin(entries), (col, row)), shape=a.T.shape)
        return np.tanh(a @ x) @ (c.T * x) + (b.T @ (b @ x)).sum() + a.diagonal().prod() + a.sum(axis=0) @ x

    check(loss, (pattern.data / 100, x), mode=mode)


def test_a_new_matrix_that_python_sees_is_scipys_under_a_gradient():
    def loss(x, entries):
        a = sparse.csr_array((entries, ([0, 1], [0, 1])), shape=(2, 2))
        a.setdiag(5)
        return (a.toarray() @ x).sum()

    assert grad(loss)(np.ones(2), np.ones(2)).tolist() == [5, 5]
    with pytest.raises(CompileError, match="passes through a Python object"):
        grad(loss, 1)(np.ones(2), np.ones(2))


def test_what_is_not_modelled_runs_in_scipy():
    class Doubled(sparse.csr_array):
        def __matmul__(self, other):
            return 2 * super().__matmul__(other)

    def squared(a, x):
        return (a.T @ a) @ x, a @ x

    for a in (untidy(sparse.csr_array), Doubled(untidy(sparse.csr_array)), untidy(sparse.csr_array).tolil()):
        agrees(jitted := jit(squared), a, np.ones(4))
        assert explain(jitted, a, np.ones(4)).fallbacks
    agrees(jit(lambda a, x: a @ x), sparse.coo_array(np.ones((1, 4))), np.ones(4))
    agrees(jit(lambda a, x: a @ x), sparse.coo_array(np.ones(4)), np.ones(4))
