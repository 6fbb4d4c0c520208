"""Loops that are recomputed from checkpoints. A unit of a few bytes makes every tape count as large."""

import copy
import os
import runpy
import signal
import subprocess
import sys
from types import FunctionType

import numpy as np
import pytest
from gradients.differences import check, sample
from gradients.routes import MODES, compiled, hessian_times, jvp_of_grad
from gradients.test_generated import SIZE, Writer

from jitfront import explain, grad, hessian, jacobian, jit, switches, value_and_grad, vjp, vmap
from jitfront.autograd import Function, Parameter, no_grad
from jitfront.ir import ops
from jitfront.ir.autodiff import reverse
from jitfront.ir.autodiff.replay import Replay
from jitfront.ir.builder import reference


@pytest.fixture
def replayed(monkeypatch):
    """Each iteration that is replayed appends its number here."""
    numbers, iteration = [], Replay.iteration

    def noting(replay, index, carried):
        replay.b.emit(ops.Append(reference(numbers), index))
        iteration(replay, index, carried)

    monkeypatch.setattr(Replay, "iteration", noting)
    return numbers


@pytest.fixture
def compare(monkeypatch, replayed):
    """Checks that `run(f)` gives the same bits with checkpoints as without. Gives the iterations that it replayed."""

    def bits(result):
        return [*map(bits, result)] if isinstance(result, tuple | list) else np.asarray(result).tobytes()

    def anew(f, name):  # variants belong to the code
        return FunctionType(f.__code__.replace(co_name=name), f.__globals__, closure=f.__closure__)

    def compare(f, run, unit=1):
        with monkeypatch.context() as patch:
            patch.setattr(reverse, "add_checkpoints", lambda *_: None)
            expected = run(anew(f, "taped"))
        monkeypatch.setattr(switches, "checkpoint_unit", unit)
        assert bits(run(anew(f, "replayed"))) == bits(expected)
        return replayed

    return compare


def rebound(x, n):
    u, v, s = x, x * x, 0.5
    for i in range(n):
        a = np.tanh(u * v + s)
        u, v, s = u + 0.1 * a * x, np.roll(v, 1) - 0.1 * a, np.sin(s + u[i % 7] + (a * a).mean())
    return u @ v + s


def in_place(x, n):
    u, speed = x.copy(), x * x
    inner = u[1:-1]
    for _ in range(n):
        inner += 0.1 * speed[1:-1] * np.sin(u[2:] - u[:-2])
        u[0] = u[1] * u[-2] / 2
    speed[:] = u  # the replay must see neither this
    u *= u  # nor this
    return u @ speed


def swapped(x, n):
    old, u = x.copy(), x * 0.9
    for _ in range(n):
        old[1:-1] = 2 * u[1:-1] - old[1:-1] + 0.1 * np.sin(u[2:] - 2 * u[1:-1] + u[:-2])
        old, u = u, old
    return u @ old


def jumps(x, n):
    u, previous, t = x, None, 0
    while True:
        t += 1
        if t % 3 == 0:
            continue
        if previous is not None:
            u = u + 0.1 * np.sin(previous)
        previous = u * u
        if u.sum() > 1e6:
            return u[0]
        if t > n:
            break
    return u @ u


def nested(x, n):
    u = x.copy()
    for epoch in range(5):
        rate = np.cos(u) * 0.1
        for _ in range(n // 4 + epoch):
            u += rate * np.sin(u)
        u = u[::-1] * 0.9
    return u @ u


def history(x, n):
    seen, states, u, kept, losses = np.zeros((n, len(x))), np.ones((n + 1, len(x))), x, [], []
    for t in range(n):
        states[t + 1] = np.tanh(np.tanh(states[t] * x) + u)
        u = u + 0.1 * np.sin(u * states[t])
        seen[t] = u
        losses.append(u @ u)
        if t % 4 == 1:
            kept.append(u)
    return (seen * seen).sum() + sum(losses) * len(losses) + kept[1] @ kept[-1] + states[-1].sum()


def delayed(x, n):
    line = [x, x * x, x + 1]
    for t in range(n):
        line[t % 3] = np.sin(line[(t + 1) % 3] * line[t % 3]) + 0.5
    return line[0] @ line[1]


def scalars(x, n):
    s, v = x[0], x[1]
    for i in range(10 * n):
        s, v = s + 0.01 * v, v - 0.01 * x[2] * np.sin(s)
        if s > 1.2:
            v *= x[i % 5] / 2
    return s * v


def matrices(x, n):
    w, h = np.outer(x, x[::-1]) / 30, np.outer(x[:12], x)
    for _ in range(n):
        h = np.tanh(h @ w + np.linalg.solve(w + np.eye(len(x)), h[0]))
    return (h * h).sum()


def tiny(x, n):
    state = x[:2].copy()
    for _ in range(n):
        state = state + 0.1 * np.array([x[2] * state[1], -np.sin(state[0]) * state[1]])
    return state.sum()


def shares_state(x, n):
    u = x.copy()
    v = u
    for t in range(n):
        u *= np.cos(v) * 1.5
        if t % 7 == 6:
            v = v.copy()
    return u @ v


PROGRAMS = [rebound, in_place, swapped, jumps, nested, history, delayed, scalars, matrices, tiny]
X = sample(20)


@pytest.mark.parametrize(("number", "f"), list(enumerate(PROGRAMS)))
def test_a_loop_is_recomputed_with_the_same_bits(number, f, compare):
    def run(f):
        both = value_and_grad(jit(f, mode=MODES[number % 2], fullgraph=True, dynamic=number % 3 > 0))
        return [both(X, n) for n in ((40, 9, 10, 11, 12, 13) if number % 3 else [40])]

    assert len(compare(f, run, unit=(1, 60)[number % 2])) >= 15


def test_state_under_two_names_keeps_its_tape(compare):
    assert not compare(shares_state, lambda f: grad(f)(X, 20))


def test_a_pullback_runs_twice_after_the_caller_has_changed_its_arrays(compare):
    def f(x, forcing):
        u = x * 1
        for row in forcing:
            u += 0.1 * np.sin(u * x + row)
        return u

    def run(f):
        x, forcing = X.copy(), sample(30, 20)
        result, pullback = vjp(f, x, forcing)
        x[:] = forcing[:] = result[:] = 0
        return pullback(X), pullback(X)

    assert compare(f, run).count(15) >= 2


def test_a_loop_that_may_return_and_whose_last_state_is_unused():
    def f(x, n):
        u, total = x, 0.0
        for i in range(n):
            total += u @ u
            if total > 20:
                return total
            u = np.sin(u[i % 2 :])
        return total * len(u)

    check(f, (sample(6), 3), (sample(6) * 3, 3), dynamic=True)


def test_a_tensor_that_only_a_replay_reads_may_change_before_backward(compare):
    def f(s, drift):
        for i in range(50):
            s = np.sin(s) + drift[i % 20]
        return s

    def run(f):
        loss = jit(f, mode="PIJit")(0.5, drift := Parameter(X.copy()))
        with no_grad():
            drift *= 2
        loss.backward()
        return drift.grad.numpy()

    assert compare(f, run)


def test_a_custom_rule_is_replayed_and_so_is_a_pullback_in_line(compare):
    class Squash(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := np.tanh(x))
            return y

        @staticmethod
        def backward(ctx, gradient):
            return gradient * (1.1 - ctx.saved_tensors[0] ** 2)

    def f(x):
        def simulate(u):
            for _ in range(20):
                u = Squash.apply(u + x)
            return u

        _, pullback = vjp(simulate, x)
        return pullback(x), pullback(-x)

    assert compare(f, lambda f: jit(f, fullgraph=True)(X)).count(10) >= 2


def test_forward_mode_goes_through_a_replay(compare):
    def f(x):
        u = x
        for _ in range(20):
            u = u + 0.1 * np.sinc(u - u[3]) * x  # a surrogate gives its derivatives at 0
        return u @ u

    assert compare(f, lambda f: jvp_of_grad(f, "PSJit")(X, X[::-1].copy()))


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
def test_a_second_reverse_pass_has_the_only_checkpoints(compare):
    assert compare(lambda x: tiny(x, 20), lambda f: hessian_times(f, "PIJit")(X, X))


@pytest.mark.parametrize("transform", [hessian, lambda f: vmap(grad(f), (0, None))], ids=["hessian", "vmap"])
def test_a_batch_is_recomputed(transform, compare):
    def f(x, n):
        u = x
        for _ in range(n):
            u = u + 0.1 * np.sin(u * x[::-1])
        return (u * u).sum()

    # A Hessian multiplies out the slopes of each loop apart, so a replay changes its last bits.
    kept = np.float32 if transform is hessian else np.float64
    assert compare(f, lambda f: transform(f)(sample(2, 20), 20).astype(kept))


def test_each_strip_of_a_jacobian_replays(compare):
    def f(x):
        s = x[0]
        for i in range(50):
            s = np.sin(s + x[i % 20])
        return np.array([s, s * s])

    assert compare(f, lambda f: jacobian(f)(X))


def test_python_is_called_once_and_may_write_to_arrays(compare):
    calls, gain = [], np.ones(20)

    class Log:
        def write(self, text):
            if text.isdigit():
                calls.append(int(text))
                gain[int(text) % 20] += 1

    log = Log()

    def f(x, rng):
        u = x
        for t in range(30):
            u = u + 0.1 * np.sin(u * gain) * rng.normal() + 0.1 * u * rng.standard_normal(20)
            if t % 7 == 0:
                print(t, file=log)
        return u @ u

    def run(f):
        calls.clear()
        gain[:], rng = 1, np.random.default_rng(0)
        return grad(f)(X, rng), list(calls), rng.random()

    assert compare(f, run) and calls == [0, 7, 14, 21, 28]


def test_an_error_in_the_middle_leaves_the_writes_before_it(replayed, monkeypatch):
    def f(u, n, stop):
        for t in range(n):
            u += np.sin(u)
            if t == stop:
                raise ValueError("stopped")
        return u.sum()

    monkeypatch.setattr(switches, "checkpoint_unit", 1)
    gradient, ours, theirs = grad(jit(f, dynamic=True)), X / 1e6, X / 1e6
    for function, u in ((gradient, ours), (f, theirs)):
        with pytest.raises(ValueError, match="stopped"):
            function(u, 20, 9)
    assert not replayed
    gradient(ours, 8, 50), f(theirs, 8, 50)
    assert replayed
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_ctrl_c_stops_a_loop_that_never_ends():
    def f(s):
        while s < 10:
            s = np.sin(s) + 0.5
        return s

    (gradient := grad(jit(f)))(11.0)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
            gradient(1.0)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert gradient(11.0) == 1


def test_a_tape_that_is_known_to_be_small_has_no_checkpoints_and_a_short_run_uses_none(replayed):
    assert "list_set" not in explain(grad(compiled(scalars, "PSJit")), X, 1000).ir
    gradient = grad(jit(scalars, dynamic=True))
    assert "list_set" in explain(gradient, X, 1000).ir
    gradient(X, 1000)
    assert not replayed


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_stays_small_beside_a_history_and_snapshots():
    program = """if True:
        import numpy as np, jitfront

        def f(u, n):
            history, kept = np.zeros((n // 50 + 1, len(u))), []
            for t in range(n):
                u = u - 1e-4 * u * u
                if t % 50 == 0:
                    print(end="")
                    history[t // 50] = u
                    kept.append(u)
            return history.sum() + kept[-1].sum()

        gradient, u = jitfront.grad(jitfront.jit(f, dynamic=True)), np.ones(20_000)
        for n in 10, 3000:
            gradient(u, n)
            print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
    """
    short, long = map(int, subprocess.run([sys.executable, "-c", program], capture_output=True).stdout.split())
    assert long - short < 250_000  # in KB; the whole tape has 480 MB


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("JITFRONT_TEST_PROGRAMS", 2))))
def test_generated_program(seed, tmp_path, compare):
    class LoopWriter(Writer):
        def block(self, depth, most=3):
            if self.counters:
                return super().block(depth, most)
            self.counters.append("step")
            lines = ["    for step in range(2 * n):", *(f"    {x}" for x in super().block(1, most))]
            self.counters.pop()
            return lines

    (path := tmp_path / "generated.py").write_text(source := LoopWriter(seed).program())
    print(source)
    f, arguments = runpy.run_path(str(path))["f"], (sample(SIZE), sample(SIZE, seed=1), sample(3, SIZE), 0.7)

    def run(f):
        both = value_and_grad(jit(f, mode=MODES[seed % 2], dynamic=seed % 5 == 0), (0, 1, 2, 3))
        return both(*(copies := copy.deepcopy(arguments)), np.array([4, 1, 4]), 7), copies

    assert compare(f, run, unit=(1, 1, 20)[seed % 3]) or seed > 2  # a later one may have no tape, or return at once
