"""`jacobian` and `hessian` against central differences and closed forms."""

import numpy as np
import pytest
from gradients.differences import sample
from gradients.routes import compiled, each_mode

from jitfront import grad, hessian, jacobian, jit, jvp, stop_gradient, switches, vmap
from jitfront.autograd import Function
from jitfront.ir.batching import jacobians, plan, preaccumulation, strips

W, SQUARE, DATA = sample(16, 12, low=-1), sample(12, 12) + 5 * np.eye(12), sample(40, 6, low=-1)

pytestmark = pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")


def differences(function, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    columns = np.stack([(function(x + step) - function(x - step)) / 2e-6 for step in steps], -1)
    return columns.reshape(columns.shape[:-1] + x.shape)


def assert_close(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6 * max(1, np.abs(expected).max(initial=0)))


@pytest.fixture
def modes(monkeypatch):
    """The name of each mode that is built."""
    built, build = [], jacobians.Mode.build
    monkeypatch.setattr(jacobians.Mode, "build", lambda x, *a, **k: built.append(type(x).__name__) or build(x, *a, **k))
    return built


def trajectory(p):
    state, seen = np.ones(2), []
    while len(seen) < 40:
        state = state + 0.05 * np.array([p[0] - p[1] * state[1], p[2] * state[0] - 1]) * state
        seen.append(state)
    return np.array(seen)


def rows_in_lists(p):
    x, y, seen = 1.0, 0.0, []
    for k in range(40):
        x, y = x + 0.1 * p[0] * y, y - 0.1 * np.sin(p[1] * x)
        seen.append([x, y, k / 2])
    return np.array(seen)


def diffusion(rates):
    u = np.linspace(0, 1, len(rates) + 2) ** 2
    for _ in range(5):
        u[1:-1] += 0.2 * rates * (u[2:] - 2 * u[1:-1] + u[:-2]) * u[1:-1]
    return u


def kept_states(x):
    kept = [x * 1]
    for _ in range(20):
        kept.append(np.sin(kept[-1] + kept[0][::-1]))
        kept[0][0] *= 0.9
    return kept[-1][:2]


def network(flat):
    return np.tanh(DATA @ flat[:48].reshape(6, 8) + flat[48:56]) @ flat[56:]


def pairs(points):
    distances = np.sqrt(((points[:, None] - points[None]) ** 2).sum(axis=-1))
    return np.exp(-(distances**2)).sum(axis=0) + distances[0]


PROGRAMS = {
    "trajectory": (trajectory, sample(3), "Columns"),
    "rows in lists": (rows_in_lists, sample(2), "Columns"),
    "diffusion": (diffusion, sample(37), "Columns"),
    "a few outputs of a simulation": (lambda x: diffusion(x)[3:30:9], sample(37), "Rows"),
    "shadow memory": (kept_states, sample(9), "Rows"),
    "a solve": (lambda x: np.linalg.solve(SQUARE + np.diag(x), np.sin(x)), sample(12), "Columns"),
    "products": (lambda x: np.tanh(W.T @ np.tanh(W @ x))[:5], sample(12), "Rows"),
    "network": (network, sample(64, low=-1), "Rows"),
    "network, twice": (lambda x: np.outer(network(x), [1, 2]), sample(64, low=-1), "Columns"),
    "pairs": (lambda x: pairs(x)[:, None] * x, sample(12, 3), "Columns"),
    "gathers": (lambda x: np.roll(x, 3) * x[np.arange(40) // 3] + x.max(), sample(40), "Columns"),
}


@each_mode(PROGRAMS)
def test_jacobian(name, mode, modes, monkeypatch):
    monkeypatch.setattr(strips, "choose", lambda *given: modes.append("batched") or plan.choose(*given))
    function, x, chosen = PROGRAMS[name]
    assert_close(jacobian(compiled(function, mode))(x), differences(function, x))
    assert modes == [chosen, "batched"]


@each_mode(["trajectory", "diffusion", "network", "pairs"])
def test_hessian(name, mode):
    function, x, _ = PROGRAMS[name]
    loss = compiled(lambda x: np.sin(function(x)).sum(), mode)
    assert_close(hessian(loss)(x), differences(grad(loss), x))


def test_through_checkpoints(monkeypatch):
    def f(x):
        for _ in range(60):
            x = x + 0.1 * np.sin(x * x[::-1])
        return x[:3]

    def each(x):
        return jacobian(f)(x), hessian(lambda x: f(x).sum())(x), vmap(grad(lambda x: f(x).sum()))(np.stack([x, x]))

    monkeypatch.setattr(switches, "checkpoint_unit", 16)
    monkeypatch.setattr(plan, "_MANY_LANES", 1)
    rows, curvature, gradients = compiled(each, "PSJit")(x := sample(10))
    assert_close(rows, differences(f, x))
    assert_close(gradients, [rows.sum(axis=0)] * 2)
    assert_close(curvature, differences(grad(lambda x: f(x).sum()), x))


def test_nestings_and_types(mode):
    def f(tree, unused, c, *, power):
        return {"y": tree["w"] @ tree["x"] * c, "both": (c**power, np.ones(2))}

    w, x = sample(2, 3), sample(3).astype(np.float32)
    found = jacobian(compiled(f, mode), (0, -1))({"w": w, "x": x}, "text", 2.0, power=3)
    (by_tree, by_c), (of_power, of_ones) = found["y"], found["both"]
    assert_close(by_tree["w"], 2 * np.eye(2)[:, :, None] * x)
    assert_close(by_tree["x"], 2 * w)
    assert_close(by_c, w @ x)
    assert (
        by_tree["x"].dtype == np.float32
        and of_power[1] == 12
        and of_ones[0]["w"].tolist() == np.zeros((2, 2, 3)).tolist()
    )
    (xx, xc), (cx, cc) = hessian(compiled(lambda x, c: (x**2).sum() * c**3, mode), (0, 1))(w[0], 2.0)
    for block, expected in ((xx, 16 * np.eye(3)), (xc, 24 * w[0]), (cx, 24 * w[0]), (cc, 12 * w[0] @ w[0])):
        assert_close(block, expected)


def test_symbolic_sizes_choose_the_mode_when_it_runs(mode, modes):
    derivative = jacobian(jit(lambda x, a: np.sin(a @ x), mode=mode, fullgraph=True, dynamic=True))
    for m, n in ((50, 3), (3, 50), (70, 70), (4, 0), (0, 4)):
        x, a = sample(n), sample(m, n)
        assert_close(derivative(x, a), np.cos(a @ x)[:, None] * a)
    assert modes[:2] == ["Columns", "Rows"]


@pytest.mark.parametrize("outputs", [2, 150])
def test_the_function_runs_once(outputs, mode, capsys):
    def f(x, counter, rng):
        print("called")
        counter[0] += 1
        return np.sin(x * rng.random())[:outputs]

    x, counter, rng = sample(150), np.zeros(1), np.random.default_rng(0)
    found = jacobian(jit(f, mode=mode))(x, counter, rng)
    first, second = np.random.default_rng(0).random(2)
    assert capsys.readouterr().out == "called\n" and counter == 1 and rng.random() == second
    assert_close(found, np.diag(np.cos(x * first) * first)[:outputs])
    found = jacobian(compiled(lambda x: np.square(x, out=x)[:outputs], mode))(x)
    assert x.tolist() == (sample(150) ** 2).tolist()
    assert_close(found, np.diag(2 * sample(150))[:outputs])


def test_the_caller_keeps_what_the_function_computed(mode):
    def caller(x):
        kept = []
        found = jacobian(lambda x: kept.append(np.arange(len(x)) * 2.0) or x * x)(x)
        return found, kept

    found, (kept,) = compiled(caller, mode)(x := sample(200))
    assert found.tolist() == np.diag(2 * x).tolist() and kept.tolist() == list(range(0, 400, 2))


def test_what_is_masked_does_no_harm(mode):
    def f(x, w):
        return np.where(x > 1, np.sqrt(x - 1), 0), np.nan_to_num(w @ np.sin(x))

    (w := W.copy())[3, 4], x = np.nan, sample(12)
    roots, products = jacobian(compiled(f, mode))(x, w)
    assert_close(roots, np.diag(np.where(x > 1, 0.5 / np.sqrt(abs(x - 1)), 0)))
    assert_close(products, W * np.cos(x) * (np.arange(16) != 3)[:, None])


def test_a_mask_in_a_loop_is_used_where_it_is_needed(mode):
    def f(x):
        total = np.zeros(2)
        for k in range(50):
            total += np.sqrt(x * k) * x[1]  # whose slope is infinite at 0
        return total

    x, roots = np.array([0.0, 4.0]), np.sqrt(np.arange(50)).sum()
    assert jacobian(compiled(f, mode))(x).tolist() == [[np.inf, 0], [0, pytest.approx(3 * roots)]]


class Clipped(Function):
    """Its rule is not linear, and hides a NaN."""

    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def jvp(ctx, tangent):
        return np.where(np.abs(tangent) < 10, tangent, 10)


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.result = np.exp(x)
        return ctx.result

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.result


def test_a_function_with_one_rule_decides_the_mode(mode, modes):
    def clipped(x):
        for _ in range(50):
            x = Clipped.apply(np.sqrt(x))
        return x[:1]

    assert jacobian(compiled(clipped, mode))(np.array([0.0, 1, 1])).tolist() == [[10, 0, 0]]
    assert_close(jacobian(compiled(lambda x: Exp.apply(W @ x), mode))(W[0]), np.exp(W @ W[0])[:, None] * W)
    assert modes == ["Columns", "Rows"]


def test_terms_are_not_taken_from_an_array_that_changes(mode, monkeypatch):
    def f(x):
        a = np.cumsum(x)
        b = np.sin(a)
        a *= x
        places = np.arange(40)[::-1].copy()
        c = x[places] * 2
        places[:] = 0
        return a * b + c * x[places]

    monkeypatch.setattr(preaccumulation, "_LEAST_ELEMENTS", 0)
    assert_close(jacobian(compiled(f, mode))(x := sample(40)), differences(f, x))


def test_compositions(mode):
    def f(x):
        return np.sin(x * x[::-1]) * stop_gradient(x)

    def norm(x):
        return (jacobian(f)(x) ** 2).sum()

    def each(x):
        return norm(x), grad(norm)(x), jvp(norm, (x,), (x,))[1], vmap(jacobian(f))(np.stack([x, 2 * x]))

    def closed(x, fixed):
        return (np.cos(x * x[::-1]) * fixed)[:, None] * (np.diag(x[::-1]) + np.diag(x)[:, ::-1])

    value, gradient, slope, both = compiled(each, mode)(x := sample(8))
    assert_close(both, [closed(x, x), closed(2 * x, 2 * x)])
    assert_close(gradient, differences(lambda y: (closed(y, x) ** 2).sum(), x))
    assert value == pytest.approx((both[0] ** 2).sum()) and slope == pytest.approx(gradient @ x)
    third = jacobian(hessian(compiled(lambda x: (x**4).sum(), mode)))(x[:2])
    assert_close(third, 24 * x[:2] * np.eye(2) * np.eye(2)[:, :, None])


@pytest.mark.parametrize(
    ("transform", "function", "x", "text"),
    [
        (jacobian, lambda x: x * 2, np.arange(3), "argument 0 has no gradient"),
        (hessian, lambda x: x.sum(), np.arange(3), "argument 0 has no gradient"),
        (hessian, lambda x: x * 2, np.ones(3), "a real scalar"),
        (jacobian, lambda x: (x, x.argmax()), np.ones(3), "made of real floats"),
        (jacobian, lambda x: np.nextafter(x, 2), np.ones(3), "nextafter"),
    ],
)
def test_bad_input(transform, function, x, text):
    with pytest.raises(TypeError, match=text) as raised:
        transform(function)(x)
    assert raised.value.file == __file__
