"""Loops with independent iterations run on threads."""

import math

import numpy as np
import pytest
from native_graphs import output_of, start_python
from optimised import outline
from oracle import agree

from jitfront import jit
from jitfront.ir.transforms.parallelisation import parallelise_loops

random = np.random.default_rng(0).random


def escapes(x, out):
    for i in range(len(x)):
        z, iterations = x[i, 0], 0
        while iterations < 500 and z < 50:
            z, iterations = z * 1.01, iterations + 1
        out[i, 0] = iterations


def product(x, out):
    for i in range(len(x)):
        for j in range(x.shape[1]):
            for k in range(len(x)):
                out[i, j] += x[i, k] * x[k, j]


def rows(x, out):
    for i in range(len(x)):
        e = np.exp(x[i, : i + 1])
        out[i, : i + 1] = e / e.sum()


def roots(x, out):
    total, start = np.zeros(x.shape), out * 2
    for i in range(len(x)):
        for j in range(x.shape[1]):
            total[i, j] += math.sqrt(x[i, j])
            start[i, j] += total[i, j]
    return total, start


def roots_or_none(x, out):
    total, start = np.zeros(x.shape), out * 2
    try:
        for i in range(len(x)):
            for j in range(x.shape[1]):
                total[i, j] += math.sqrt(x[i, j])
                start[i, j] += total[i, j]
    except ValueError:
        total[0, 0] = -1
    return total, start


def powers(x, out):
    digits = np.zeros(len(x))
    for i in range(len(x)):
        n = 1
        for j in range(x.shape[1]):
            n = n * 2 if x[i, j] < 0 or (x[i, 0] == 0 and j < 70) else n
        digits[i] += n % 10
    return digits


def roots_into_argument(x, out):
    for i in range(len(x)):
        for j in range(x.shape[1]):
            out[i, j] = math.sqrt(x[i, j])


def roots_into_used_array(x, out):
    total = np.zeros(x.shape)
    total[::2] = 1
    for i in range(len(x)):
        for j in range(x.shape[1]):
            total[i, j] += math.sqrt(x[i, j])
    return total


def roots_into_any_place(x, out):
    for i in range(len(x)):
        for j in range(x.shape[1]):
            out[i, int(x[i, j] * 9) & 7] = math.sqrt(x[i, j])


def stops_early(x, out):
    for i in range(len(x)):
        if x[i, 7] < 0:
            break
        for j in range(x.shape[1]):
            out[i, j] = out[i, j - 1] + x[i, j]


def carries(x, out):
    last = 0.0
    for i in range(len(x)):
        for j in range(x.shape[1]):
            last = out[i, j] = last + x[i, j]


def reads_the_row_before(x, out):
    for i in range(1, len(x)):
        for j in range(1, x.shape[1]):
            out[i, j] = max(out[i - 1, j], out[i, j - 1]) + x[i, j]


def shares_a_buffer(x, out):
    scratch = np.empty(len(x))
    for i in range(len(x)):
        scratch[:] = x[i]
        out[i] = scratch[::-1]


def counts_references(x, out):
    for i in range(len(x)):
        row = x[i]
        for _ in range(i % 3):
            row = row * 2
        out[i] = row


def keeps_a_stack(x, out):
    for i in range(len(x)):
        rising = [x[i, 0]]
        for j in range(x.shape[1]):
            if x[i, j] > rising[len(rising) // 2]:
                rising.append(x[i, j])
        out[i, 0] = len(rising)


def shares_a_list(x, out):
    rising = [x[0, 0]]
    for i in range(len(x)):
        for j in range(x.shape[1]):
            if x[i, j] > rising[len(rising) // 2]:
                rising.append(x[i, j])
        out[i, 0] = len(rising)


def lists_what_it_borrows(x, out):
    for i in range(len(x)):
        kept = [x[i]]
        for j in range(x.shape[1]):
            kept.append(x[j])
        out[i] = kept[i // 2]


def calls(size=300):
    good, bad, huge = random((size, size)), random((size, size)), random((size, size))
    bad[size // 2, 7], huge[size // 2, 0] = -1, 0
    same = lambda: (np.random.default_rng(2).random((size, size)) / size,) * 2  # noqa: E731
    return [*((x, random(x.shape)) for x in (good, bad, huge)), same]


@pytest.mark.parametrize("function", [escapes, rows, roots, roots_into_argument, roots_into_used_array, keeps_a_stack])
def test_parallelises(function):
    large = calls(600)
    assert "parallel" not in outline(function, *large[0], without=[parallelise_loops])
    assert "parallel" in outline(function, *large[0])
    assert "parallel" in outline(function, *large[0], dynamic=True)
    agree(function, *large, (random((0, 0)),) * 2, (random((1, 1)),) * 2)


@pytest.mark.parametrize("are_one", [False, True])
def test_a_sweep_between_buffers_that_are_swapped(are_one):
    def jacobi(u):
        old = u.copy()
        new = old if are_one else u.copy()
        for _ in range(3):
            for i in range(1, len(u) - 1):
                new[i] = np.sin(old[i - 1] + old[i + 1])
            old, new = new, old
        return old

    assert ("parallel" in outline(jacobi, random((400, 400)))) != are_one
    agree(jacobi, (random((400, 400)),))


def test_sums_keep_their_order():
    assert "parallel" in outline(product, *calls(50)[0])
    agree(product, *calls(50))


def test_a_side_exit_resumes_at_the_iteration_that_needs_it(monkeypatch):
    monkeypatch.setattr("jitfront.ir.transforms.parallelisation._WORTH_SAVING", 1)
    assert "parallel" in outline(powers, *calls()[0])
    agree(powers, *calls(), fullgraph=False)


@pytest.mark.parametrize(
    "function",
    [
        roots_or_none,
        roots_into_any_place,
        stops_early,
        carries,
        reads_the_row_before,
        shares_a_buffer,
        counts_references,
        shares_a_list,
        lists_what_it_borrows,
    ],
)
def test_leaves_alone(function):
    assert "parallel" not in outline(function, *calls()[0])
    agree(function, *calls(), modes=["PSJit"])


def test_small_work_stays_on_one_thread():
    assert "parallel" not in outline(product, *calls(10)[0])


@pytest.mark.parametrize("endless", [0, 63])
def test_ctrl_c_stops_every_thread(endless):
    code = f"""
        import signal, jitfront

        def settle(x):
            for i in range(len(x)):
                while x[i] > 1:
                    x[i] *= 0.9999

        settle, x = jitfront.jit(settle, fullgraph=True), np.full(64, 1e9)
        settle(x.copy())
        x[{endless}] = np.inf
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            settle(x)
        except KeyboardInterrupt:
            x[:] = 1e9
            settle(x)
            print((x <= 1).all())
    """
    assert output_of(start_python(code, JITFRONT_NUM_THREADS=3)) == "True"


def test_an_iteration_without_memory_raises():
    def allocate(sizes, out):
        for i in range(len(sizes)):
            scratch = np.empty(sizes[i] & (2**46 - 1))
            scratch[:] = i
            out[i] = scratch.sum()

    sizes = np.full(64, 10_000)
    assert "parallel" in outline(allocate, sizes, np.zeros(64))
    sizes[-1] = 2**45
    for mode in ("PSJit", "PIJit"):
        with pytest.raises(MemoryError):
            jit(allocate, mode=mode, fullgraph=True)(sizes, np.zeros(64))


def roots_into_new(x, out):
    roots = np.zeros(x.shape)
    for i in range(len(x)):
        for j in range(x.shape[1]):
            roots[i, j] += 1
            while roots[i, j] < 50:
                roots[i, j] *= 1.01
            roots[i, j] += int(x[i, j]) * int(x[i, j]) % 7
    return roots


def test_a_new_array_is_not_saved_for_undoing():
    x = np.ones((100, 100))
    huge = np.where(np.arange(100)[:, None] == 70, 2.0**40, x)  # a side exit, which must see what has been written
    assert outline(roots_into_new, x, x).startswith("loop(parallel(")
    agree(roots_into_new, (x, x), (huge, x), fullgraph=False)
