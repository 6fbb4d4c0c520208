"""Gradients through control flow, views, writes and the library, against central differences."""

import math

import numpy as np
import pytest
from gradients.differences import assert_gradients, check, check_tangent, float_places, sample
from gradients.routes import each_mode

from jitfront import jit
from jitfront.autograd import vjp

PROGRAMS = {}
V, W, M, N = sample(6), sample(6, seed=1), sample(4, 6), sample(4, 4) + 3 * np.eye(4)
PICKS = np.array([4, 0, -2, 3, 0])


def given(*arguments):
    def add(function):
        PROGRAMS[function.__name__] = function, arguments
        return function

    return add


@given(V, 0.7)
def branches(x, c):
    total = 0
    for i in range(len(x)):
        if x[i] > 1.2:
            total += x[i] * c
            continue
        if x[i] < 0.8:
            c = c * x[i]
        total = total * math.sin(c) + x[i]
    return total


@given(V, W)
def early_returns_from_nested_loops(x, y):
    total = 1.0
    for i in range(6):
        for j in range(6):
            if j > i:
                break
            total += x[i] * y[j] * np.sin(total)
            if i == 4 and j == 2:
                return total * x[0]
        else:
            total *= y[i]
    return total


@given(V, 1.3)
def newton(x, c):
    y, iterations = x.copy(), 0
    while np.abs(y * y - c * x).max() > 1e-13:
        y = 0.5 * (y + c * x / y)
        iterations += 1
        if iterations > 50:
            break
    return (y * x).sum()


@given(M, 0.1)
def stencil_in_place(u, c):
    for _ in range(5):
        u[1:-1, 1:-1] += c * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] * u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return (u**2).sum()


@given(V, W)
def swapped_buffers(a, b):
    u, v = a.copy(), b.copy()
    for _ in range(5):
        v[1:-1] = 0.3 * u[2:] * u[:-2] + 0.5 * v[1:-1]
        u, v = v, u
    return (u * u + v).sum()


@given(V, W)
def swapped_arguments_read_by_their_first_names(a, b):
    u, v = a, b
    for _ in range(3):
        v[1:] = u[:-1] * a[1:]
        u, v = v, u
    return (a * b).sum()


@given(V, 0.2)
def copy_each_step(u, c):
    for _ in range(4):
        new = u.copy()
        new[1:-1] += c * (u[2:] * u[:-2] - u[1:-1])
        u = new
    return u @ u


@given(V, W)
def write_through_a_chosen_view(x, y):
    x, y = x * 2, y * 3
    part = x[1:4] if x[0] > y[0] else y[2:5]
    part *= part
    part[0] = x[5] * y[3]
    return (x * y).sum()


@given(V)
def overlapping_writes(x):
    x[1:] = x[:-1] * 2
    x[::-1] *= x
    x[:-2] += x[2:]
    np.multiply(x[1:], x[:-1], out=x[1:])
    return np.log(x).sum()


@given(M)
def writes_through_reshapes(a):
    b = a * a
    flat = b.reshape(-1)
    flat[::5] *= flat[1::5]
    b.T[1] = a[:, 0]
    return (flat * flat).sum() + (a.T.reshape(3, 8)[1] ** 3).sum()


@given(N, sample(4))
def elimination(a, b):
    n = len(b)
    for k in range(n):
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]
    x = np.empty(n)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x @ x


@given(V, M, PICKS)
def gathers(x, a, picks):
    return (x[picks] ** 2 * a[1, picks]).sum() + (a.T[picks] ** 3).sum() + x[picks[2]] * a[[0, 0, 3], [1, 1, 2]].prod()


@given(V, sample(5), PICKS)
def scatters(x, y, picks):
    x[picks] = y * y
    x[picks] += y
    picks[0] = 1
    return (x * x[::-1]).sum()


@given(V, W)
def masks(x, y):
    x[y > 1] = 0.5
    y[x > 0.9] *= x[x > 0.9]
    return (x * y).sum() + np.exp(y[y < 1.2]).mean()


@given(V - 1, np.array([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]))
def what_is_masked_out_may_be_nan(x, y):
    return np.where(x > 0, np.sqrt(x) * y + np.log(x), x).sum() + np.sqrt(np.maximum(x, 0)).sum()


@given(M, V, sample(4, 1))
def broadcasting(a, row, column):
    return (np.sin(a * row + column) / column).sum() + (np.broadcast_to(row, (3, 6)) * row[:3, None]).sum()


@given(M)
def reductions(a):
    spread = a.std(axis=1) * a.max(axis=1) + a.prod(axis=1)
    return spread.sum() * a.min() + (a - a.mean(axis=0, keepdims=True)).var() + a[1, a[1].argmax()]


@given(M)
def scans(a):
    return (np.cumsum(a, 1) * np.cumprod(a, 0)).sum() + np.cumprod(a[0])[-2]


@given(M, V)
def rearranging(a, x):
    joined = np.concatenate([np.roll(x, 2) * x, np.diff(a[0]), a.diagonal(1)])
    return (joined * np.arange(len(joined))).sum() ** 2 + (np.stack([x, x * x]).T[::-2] ** 2).sum()


@given(sample(12, 9), sample(9, 11), sample(2, 11, 8))
def products(a, b, stack):
    c = np.tanh(a @ b / 9)
    return ((c @ stack) ** 2).sum() + (a.T @ c).max() + a[0] @ b @ b[0] + np.outer(a[1], b[2]).var()


@given(sample(9, 9) / 9)
def product_overwrites_its_operand(a):
    for _ in range(3):
        a[:] = a @ a.T
    return a.sum()


@given(V, 0.4)
def lists(x, c):
    history, states = [c], []
    for i in range(40):
        history.append(math.sin(history[-1] * x[i % 6]) + history[i // 2] / 4)
        x = x * 0.9 + history[-1] * 0.1
        states.append(x)
    history[3] = history[5] * history[7]
    states[2][0] *= states[3][1]
    return sum(history) + (states[2] * states[-1]).sum()


@given(V, W)
def complex_on_the_way(x, y):
    z = np.exp(1j * x) * (y + 2j) / (x - 1j * y)
    z[1:] += np.sqrt(z[:-1].conj()) + np.arcsinh(z[:-1]) * np.arccosh(-z[1:])
    return (np.abs(z) * z.real + z.imag).sum() + z.prod().imag + abs(z[0] ** 2.5)


@given(V, sample(6, 9))
def real_and_imaginary_parts_as_views(x, a):
    for _ in range(40):
        x = (np.exp(1j * x) * x[::-1] + 0.5).real
    z = np.exp(1j * a) * x[:, None]
    total = np.sin(z.imag.T @ z[::-1].real).sum() + (z * z).imag.reshape(-1)[::5].prod()
    part = z.real[1] if x[0] > 0 else z.imag[2]
    z *= a
    part *= part
    z.imag[0] = part * a[3]
    return total + np.abs(z + 1).sum()


@given(N, M, sample(4))
def linear_algebra(a, b, v):
    factor = np.linalg.cholesky(a + a.T) + np.linalg.cholesky(a) * np.linalg.cholesky(a, upper=True).T
    solved = np.linalg.solve(a, b).T @ np.linalg.solve(a.T, v)
    return solved @ solved + (np.linalg.inv(np.stack([a, factor])) ** 3).sum() + np.linalg.det(a) ** 0.5


@given(M, sample(20))
def sorting(a, x):
    a.sort(axis=0)
    return np.sort(x)[::2] @ x[:10] + (a[1] * a[2]).sum() + np.median(x) * x[np.argsort(x)[3]] + np.partition(x, 5)[5]


@given(M, V)
def functions_written_over_the_primitives(a, x):
    total = np.einsum("ij,j,kj->ik", a, x, a).trace() + np.convolve(x, a[0, :3]) @ np.pad(x, 1, "edge")
    total += np.interp(x, np.linspace(0, 2, 6), a[1]).sum() + np.bincount(PICKS % 3, x[:5]).prod()
    np.add.at(x, PICKS, a[2, :5] ** 2)
    return total + np.clip(x, 1, 2) @ np.repeat(x[:3], 2) + np.polyval(x, a[3]).mean() + np.cov(a).sum()


@given(sample(12, 13), 2)
def wide_stencils(u, shift):
    v = np.roll(u, (shift, -1), (0, 1)) * u
    v[2:-2, 1:-1] = u[:-4, 2:] * u[4:, :-2] + u[1:-3, 1:-1] * v[3:-1, 2:] + u[0, 2:]
    return (v * v).sum() + (u[1:] * u[:-1]).sum()


@given(sample(20), 0.3)
def arrays_that_may_not_exist(x, c):
    previous = chosen = None
    for _ in range(40):
        if previous is not None:
            x = np.sin(x * previous) + c
        previous = np.cos(x)
    if c > 1:
        chosen = x * x
    return (x * x).sum() if chosen is None else (chosen * chosen).sum()


@given(V, 3)
def run_time_steps(x, step):
    y = x * 1.0
    for k in range(1, step + 1):
        y[::k] = y[::k] * x[::k]
    return (y**2).sum()


@given(V, W)
def scratch_argument(x, scratch):
    scratch[:3] = x[:3] * x[3:]
    return (scratch**2).sum()


@given(V, np.array(0.3), np.float64(0.2))
def scalars_of_every_kind(x, a, b):
    return np.asarray((x * a).sum() ** b)


@given(V, W)
def unused_argument(x, y):
    return np.floor(y).sum() + x[1]


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradient(name, mode):
    function, arguments = PROGRAMS[name]
    check(function, arguments, mode=mode, dynamic=mode == "PIJit")


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
@each_mode(PROGRAMS)
def test_tangent(name, mode):
    function, arguments = PROGRAMS[name]
    check_tangent(function, arguments, mode=mode, dynamic=mode == "PIJit", recompile_limit=1000)


@pytest.mark.parametrize(
    "name", ["lists", "arrays_that_may_not_exist", "newton", "swapped_arguments_read_by_their_first_names", "products"]
)
def test_a_pullback_runs_later_and_again(name):
    function, arguments = PROGRAMS[name]
    own = [np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments]
    _, pullback = vjp(jit(function), *own)
    for array in own:
        if isinstance(array, np.ndarray):
            array[...] = np.nan
    assert_gradients(function, arguments, float_places(arguments), pullback(1.0))
    assert_gradients(lambda *x: 2 * function(*x), arguments, float_places(arguments), pullback(2.0))


def test_symbolic_sizes_that_may_broadcast(mode):
    def f(a, b):
        return np.sin(a * b).sum() + (a + b).sum(axis=0) @ (a + b).sum(axis=0)

    shapes = [
        ((3, 4), (3, 4)),
        ((5, 2), (5, 2)),
        ((2, 3), (1, 3)),
        ((1, 1), (4, 2)),
        ((0, 3), (1, 3)),
        ((3, 1), (1, 5)),
    ]
    compiled = check(f, *((sample(*m), sample(*n, seed=1)) for m, n in shapes), mode=mode)
    assert compiled.cache_info().compiles <= 3


def test_a_loop_that_never_runs(mode):
    def f(x, iterations):
        for _ in range(iterations):
            x = np.sin(x) * x[0]
        return (x * x).sum()

    check(f, (V, 3), (V, 0), (V, 1), mode=mode)
