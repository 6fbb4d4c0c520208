"""Quick code runs first where no result can show it, and the thread that makes the optimised code does no harm."""

import math
import os
import threading
import time

import numpy as np
import pytest
from array_programs import programs
from hypothesis import HealthCheck, given, seed, settings
from new_process import output_of_script
from oracle import agree, behaviour

from jitfront import CompileError, jit, switches
from jitfront.codegen import background, engine

A = np.linspace(-3, 3, 37)
WITH_NANS = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5] * 5)
really_start = background.start


@pytest.fixture(autouse=True)
def waiting(monkeypatch):
    """The jobs for the background, which does none of them. So quick code runs until a call gives it up."""
    jobs = []
    monkeypatch.setattr(switches, "quick_code", True)
    monkeypatch.setattr(background, "start", lambda more, urgent=False: jobs.extend(more) or True)
    return jobs


def is_optimised(jitted):
    assert jitted._cache.variants
    return all(x.is_optimised for variant in jitted._cache.variants for x in variant.executables)


def fresh(function, **options):
    jitted = jit(function, cache=False, **{"fullgraph": True, **options})
    jitted.cache_clear()
    return jitted


def all_bits(value):
    if isinstance(value, tuple | list):
        return [all_bits(item) for item in value]
    return np.asarray(value).tobytes() if isinstance(value, float | complex | np.ndarray | np.generic) else repr(value)


def quick_result_stands(jitted, arguments, waiting):
    """Whether it does. Either way, the first call and a settled one must give the same bits, also in a NaN."""
    first, stood = behaviour(jitted, arguments), not is_optimised(jitted)
    background.finish(waiting.copy(), {})
    waiting.clear()
    assert all_bits(behaviour(jitted, arguments)) == all_bits(first) and is_optimised(jitted)
    return stood


ON_COPIES = """
def on_copies(*arguments):
    own = [x.copy(order="K") if isinstance(x, np.ndarray) else x for x in arguments]
    return f(*own), own
"""


@pytest.mark.filterwarnings("ignore")
def test_generated_programs_give_the_same_bits(waiting):
    stood = []

    @seed(os.environ.get("SEED", 0))
    @settings(
        max_examples=int(os.environ.get("PROGRAMS", 16)),
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs())
    def check(program):
        exec(program.source + ON_COPIES, names := {"np": np, "__name__": __name__})
        jitted = fresh(names["on_copies"], mode="PIJit", dynamic=program.dynamic)
        try:
            stood.append(quick_result_stands(jitted, lambda: program.arguments(program.shapes[0]), waiting))
        except CompileError:
            pass

    check()
    assert sum(stood) >= 0.25 * len(stood) > 0


def scalar_math(a):
    total = np.float32(0.7) ** np.float32(len(a) / 11)
    for x in a:
        total += 2.0**x + 10.0**x + math.exp(x) * x + np.sin(np.float32(x)) + x % 0.3 / 3
    return total, math.erfc(len(a) / 50), complex(total, 1)


def sums(a):
    total = 0.0
    for i in range(len(a)):
        total += a[i] * a[i] * 0.1
    return total, np.tanh(a).sum(), (a[:, None] * a + 0.1).mean(axis=0), np.cumsum(a / 7)


def calls_numpy(a):
    square = a[:36].reshape(6, 6) + np.eye(6)
    return np.sort(a * 2), np.argsort(a), np.linalg.slogdet(square)[1], np.linalg.inv(square), abs(np.fft.rfft(a))


@pytest.mark.parametrize("function", [scalar_math, sums, calls_numpy])
def test_quick_code_runs_first(function, waiting):
    assert quick_result_stands(fresh(function), (A,), waiting)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a * -1.0 + a[::-1],
        lambda a: (-a * np.exp(a))[1:],
        lambda a: {"x": [float(-a[0] / a[1])]}["x"],
        lambda a: (a[2] - a[2], 1),
        lambda a: np.isnan(np.linalg.slogdet(-a[:25].reshape(5, 5))[1]),
    ],
)
def test_a_nan_is_left_to_the_optimised_code(function, waiting):
    assert not quick_result_stands(fresh(function), (WITH_NANS,), waiting)


def test_a_graph_of_many_kernels_is_optimised_at_once(monkeypatch):
    monkeypatch.setattr(switches, "quick_code", None)
    monkeypatch.setattr(engine, "QUICK_FROM", 0)
    for limit in (3, 2):
        monkeypatch.setattr(engine, "MANY_KERNELS", limit)
        jitted = fresh(lambda a: (a.sum(), a * 2))
        assert jitted(np.ones(100))[0] == 100 and is_optimised(jitted) == (limit == 2)


def test_a_nan_that_python_does_not_see_is_no_obstacle(waiting):
    assert quick_result_stands(fresh(lambda a: np.nan_to_num(np.sort(-a * a))), (WITH_NANS,), waiting)


@pytest.mark.parametrize(
    "function", [lambda x, y: (x * 1.0) ** y, lambda x, y: math.pow(y + 1, x * 1.0), lambda x, y: np.power(x * 1.0, y)]
)
def test_a_power_that_drops_a_signalling_nan(function, waiting):
    arguments = np.array(0x7FF0000000000001).view(float).item(), 0.0
    assert quick_result_stands(jitted := fresh(function), arguments, waiting) and jitted(*arguments) == 1


def writes(a):
    a[0] += 1


def prints(a):
    print(end="")
    return a + 1


def handles(a):
    try:
        return a + 1
    except KeyboardInterrupt:
        return None


@pytest.mark.parametrize(
    "function, options",
    [
        (writes, {}),
        (handles, {}),
        (lambda a: a.sort(), {}),
        (lambda a: np.signbit(a * -1), {}),
        (lambda a: np.copysign(1, a * -1), {}),
        (lambda a: np.sqrt(a + 1j).imag, {}),
        (lambda a: (a * a).sum(), {"fastmath": True}),
        (prints, {"fullgraph": False}),
    ],
)
def test_no_quick_code_runs_where_it_could_show(function, options, waiting):
    assert not quick_result_stands(fresh(function, **options), (A,), waiting)


def test_a_generator_is_drawn_from_once():
    jitted = fresh(lambda rng, a: rng.normal(size=len(a)) + a)
    rng, other = np.random.default_rng(0), np.random.default_rng(0)
    jitted(rng, WITH_NANS), other.normal(size=len(WITH_NANS))
    assert rng.random() == other.random()


def test_a_side_exit_and_an_error_start_again(mode):
    def overflows(a, n):
        return int((a * a).sum()) * n**3

    def fails(a, n):
        return (a + 1)[n]

    agree(overflows, (A, 2), (A, 3), (A, 2**40), modes=[mode], fullgraph=False, cache=False)
    agree(fails, (A, 2), (A, 3), (A, 99), modes=[mode], cache=False)


def test_a_long_call_moves_to_the_optimised_code(monkeypatch):
    def spin(stop):
        total = 0.5
        while not stop[0]:
            total = math.sin(total)
        return total > 0

    def stop_once_optimised():
        deadline = time.monotonic() + 60
        while not (jitted._cache.variants and is_optimised(jitted)) and time.monotonic() < deadline:
            time.sleep(0.01)
        stop[0] = 1

    monkeypatch.setattr(background, "start", really_start)
    jitted, stop = fresh(spin), np.ones(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(background, "start", lambda *_, **__: True)
        assert jitted(stop) and not is_optimised(jitted)
    stop[0] = 0
    (thread := threading.Thread(target=stop_once_optimised)).start()
    assert jitted(stop)
    thread.join()
    assert is_optimised(jitted)


def test_without_threads_the_first_call_optimises(monkeypatch):
    monkeypatch.setattr(background._thread, "start_new_thread", lambda function, arguments: None)
    jitted = fresh(lambda a: a * 3 + 1)
    assert (jitted(A) == A * 3 + 1).all() and is_optimised(jitted)


LARGE = """
import os, signal, sys, threading
import numpy as np
from jitfront import jit
from jitfront.codegen import background

def plain(a):
    for k in (1, 2, 3):
        a = np.tanh(np.cumsum(a / k)) + np.log1p(np.sort(a * a)) - np.sin(a).mean() * np.exp(-a * a).max()
    return a

f, a = jit(plain, fullgraph=True), np.linspace(0, 1, 1000)
first = f(a)
is_optimised = lambda: f._cache.variants[0].executable.is_optimised

def settles():
    f(a), background.wait()
    return (f(a) == first).all() and is_optimised() and np.allclose(first, plain(a))
"""


def test_both_sides_of_a_fork_get_the_optimised_code(tmp_path):
    script = f"""{LARGE}
assert not is_optimised()
if not (child := os.fork()):
    os._exit(not settles())
print(os.waitpid(child, 0)[1], settles())"""
    assert output_of_script(script, JITFRONT_CACHE_DIR=str(tmp_path), OPENBLAS_NUM_THREADS="1") == "0 True"


def test_a_process_may_exit_early_and_a_later_one_finishes_the_work(tmp_path):
    endings = ("", "print(settles())", "print(is_optimised())")
    outputs = [output_of_script(LARGE + ending, JITFRONT_CACHE_DIR=str(tmp_path)) for ending in endings]
    assert outputs == ["", "True", "True"]


def test_ctrl_c_while_a_call_waits_for_the_optimised_code(tmp_path):
    script = f"""{LARGE}
def interrupt(frame, event, _):
    if event == "call" and frame.f_code.co_name == place:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)

for place in ("poll", "check_result", "_code_of", "install"):
    sys.setprofile(interrupt)
    try:
        f(a * np.nan)
    except KeyboardInterrupt:
        pass
print(settles())"""
    assert output_of_script(script, JITFRONT_CACHE_DIR=str(tmp_path)) == "True"
