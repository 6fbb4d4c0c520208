import random
import threading

import numpy as np
import pytest
from numerics_oracle import agree_natively, raises_alike, sample
from observe import difference
from oracle import agree

from jitfront import jit


def single(rng, n):
    drawn = []
    for i in range(n):
        rng.random()  # unused, but it moves the stream on
        reals = rng.random(), rng.standard_normal(), rng.normal(i, 0.3), rng.uniform(-1, i), rng.exponential(i)
        others = rng.integers(3), rng.integers(-i, 2**40, endpoint=True), rng.choice(i + 1), rng.poisson(4.0)
        drawn.append((*reals, *others))
    return drawn


def single_legacy(rng, n):
    return [(rng.rand(), rng.randn(), rng.uniform(1, 3), rng.randint(i + 1), rng.choice(5)) for i in range(n)]


def rarer(rng, n):
    return (
        (rng.random(dtype=np.float32), rng.standard_exponential(method="inv"), rng.integers(-(2**63), 2**63 - 1)),
        (rng.integers(n, dtype=np.uint8), rng.integers(2, dtype=bool), rng.integers(1, n, dtype=int)),
        (rng.binomial(n, 0.5), rng.gamma(2), rng.beta(1, 2), rng.lognormal(), rng.geometric(0.1)),
    )


def arrays(rng, n):
    scales = np.arange(2.0 * n).reshape(n, 2).T
    return (
        (rng.random(n), rng.normal(1, scales), rng.uniform(size=(n, 2)), rng.poisson(scales, [3, 2, n])),
        (rng.binomial([5, 9], 0.5), rng.dirichlet([1, 2, 3], n), rng.multinomial(n, np.array([0.5, 0.5]))),
    )


def typed_arrays(rng, n):
    return rng.standard_normal((2, n), np.float32), rng.integers(0, [3, 9], dtype="i2"), rng.integers(5, size=n)


def selections(rng, n):
    a = np.arange(3.0 * n).reshape(n, 3)
    before = a + 1
    rng.shuffle(a)
    rng.shuffle(a[:, 1])
    return (
        (before, a, rng.permutation(n), rng.permutation(a), rng.permutation([1, 2, 3])),
        (rng.choice(a[0]), rng.choice(n, 3, replace=False), rng.choice([-1, 1], (2, n)), rng.choice(2, p=[0.3, 0.7])),
    )


def recursive(rng, n):
    return rng.random() + recursive(rng, n - 1) * rng.integers(2) if n else 0.0


def rows(rng, n):
    return rng.choice(np.eye(n)), rng.choice(np.eye(n), 2), rng.choice(n, replace=False)


def stream(function, make, n):
    """What is drawn, and what the generator gives next."""
    rng = make()
    return function(rng, n), rng.bytes(12)


def generator():
    return np.random.default_rng(1)


def twister():
    return np.random.Generator(np.random.MT19937(1))


def legacy():
    return np.random.RandomState(1)


@pytest.mark.parametrize(
    "function, makers",
    [
        (single, [generator, twister]),
        (single_legacy, [legacy]),
        (rarer, [generator]),
        (typed_arrays, [generator]),
        (rows, [generator]),
        (recursive, [generator]),
        (arrays, [generator, legacy]),
        (selections, [generator, legacy]),
    ],
)
def test_the_stream_is_numpys(function, makers, mode):
    jitted = jit(function, mode=mode, fullgraph=True, dynamic=mode == "PIJit")
    for make in makers:
        want, got = stream(function, make, 40), stream(jitted, make, 40)
        assert difference(want, got) is None
        assert repr(want) == repr(got)


def test_global_streams_and_generators_made_inside():
    def function(seed):
        np.random.seed(seed)
        rng, old = np.random.default_rng(seed), np.random.RandomState(seed)
        return (
            np.random.rand(2, 3),
            np.random.randn(),
            np.random.randint(9),
            np.random.random(),
            rng.normal(size=2),
            old.rand(),
        )

    agree_natively(function, (3,), (4,), (-1,))


def test_captured_generators_and_pythons_own():
    rng = generator()

    def function():
        return rng.normal(), random.random(), random.uniform(2, 5)

    results = []
    for version in (function, jit(function, fullgraph=True)):
        rng = generator()
        random.seed(1)
        results.append([version(), version()])
    assert results[0] == results[1]


def test_threads_that_share_a_generator_draw_each_number_once():
    @jit(fullgraph=True)
    def fill(rng, out):
        for i in range(len(out)):
            out[i] = rng.random()

    rng, drawn = generator(), np.empty((3, 200_000))
    fill(generator(), drawn[0])
    threads = [threading.Thread(target=fill, args=(rng, row)) for row in drawn[1:]]
    for thread in threads:
        thread.start()
    for part in drawn[0].reshape(100, -1):
        rng.random(out=part)  # which holds the lock without the GIL
    for thread in threads:
        thread.join()
    assert (np.sort(drawn, None) == np.sort(generator().random(drawn.size))).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda rng, x: rng.normal(0, x),
        lambda rng, x: rng.uniform(0, x * np.inf),
        lambda rng, x: rng.integers(x),
        lambda rng, x: rng.random(x),
        lambda rng, x: rng.choice(x + 1),
        lambda rng, x: rng.normal(np.zeros(3), size=2),
    ],
)
def test_errors(function):
    raises_alike(function, generator(), -1, dynamic=True)


def test_an_error_reaches_its_handler_and_other_calls_fall_back():
    def function(scale, out):
        rng = np.random.default_rng(0)
        rng.random(out=out)
        try:
            return rng.normal(0, scale), rng.permuted(out)
        except ValueError:
            return rng.random()

    agree(function, (1.0, sample(3)), (-1.0, sample(3)), fullgraph=False)
