"""Calls, kernels, scalar loops, compile time and memory, beside NumPy and Numba. Figures are ratios within this run."""

import gc
import inspect
import os
import time
from pathlib import Path

from timing import MODES, best_times, heading, in_new_processes, report  # isort: skip

import numba
import numpy as np
from kernels import add, common_subsequence, mish, softmax, stencil

from jitfront import jit

RNG = np.random.default_rng(0)


def speed_up(rival, function, *arguments, **options):
    contenders = {"rival": rival, **{mode: jit(function, mode=mode, fullgraph=True, **options) for mode in MODES}}
    expected = rival(*(np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments))
    for mode in MODES:
        fresh = [np.copy(x) if isinstance(x, np.ndarray) else x for x in arguments]
        np.testing.assert_allclose(contenders[mode](*fresh), expected, rtol=1e-5, atol=1e-12)
    times = best_times({name: lambda f=f: f(*arguments) for name, f in contenders.items()})
    return {mode: times["rival"] / times[mode] for mode in MODES}


def warm_calls():
    small, grids, line = RNG.random((2, 8)), (*RNG.random((2, 500, 500)), 20), RNG.standard_normal(2_000_000)
    letters = RNG.integers(0, 4, (2, 1000))
    report("a + b on 8 float64, against NumPy", speed_up(add, add, *small), "1.5x")
    report("the same with symbolic sizes", speed_up(add, add, *small, dynamic=True), "1.5x")
    report("stencil, 500 x 500, 20 steps, against NumPy", speed_up(stencil, stencil, *grids), "4x")
    report("x * tanh(log(1 + exp(x))), 2 million, against NumPy", speed_up(mish, mish, line), "2.5x")
    rival = numba.njit(common_subsequence)
    report("longest common subsequence, against Numba", speed_up(rival, common_subsequence, *letters), "0.9x")
    large = {stencil: grids, mish: (line,), add: (line, line + 1), softmax: (line.reshape(2000, -1),)}
    for function, arguments in large.items():
        figures = speed_up(jit(function), function, *arguments, dynamic=True)
        report(f"{function.__name__} with symbolic sizes, against fixed ones", figures, "0.9x")


def first_calls():
    def script(imports, decorator, from_import):
        return "\n".join(
            [
                "import time, numpy as np",
                "a, b = np.ones((2, 500, 500))",
                "start = time.perf_counter()",
                imports,
                "" if from_import else "start = time.perf_counter()",
                f"@{decorator}",
                inspect.getsource(stencil),
                "stencil(a, b, 20)",
                "print(time.perf_counter() - start)",
            ]
        )

    for work, warm, target in (
        ("stencil's first call, nothing cached, against Numba", False, "5x"),
        ("import to first result, warm disk cache, against Numba", True, "2x"),
    ):
        scripts = {mode: script("import jitfront", f"jitfront.jit(mode={mode!r})", warm) for mode in MODES}
        times = in_new_processes(
            {"Numba": script("import numba", f"numba.njit(cache={warm})", warm), **scripts}, warm=warm
        )
        report(work, {mode: times["Numba"] / times[mode] for mode in MODES}, target)
    timed = "import time, numpy\nstart = time.perf_counter()\nimport {}\nprint(time.perf_counter() - start)"
    times = in_new_processes({name: timed.format(name) for name in ("jitfront", "numba")}, warm=True)
    report("import, against Numba's", dict.fromkeys(MODES, times["numba"] / times["jitfront"]), "2x")


def define(source):
    exec(source, namespace := {"np": np})
    return namespace["f"]


def compile_time(source, mode):
    times = []
    for _ in range(5):
        f, a = jit(define(source), mode=mode, fullgraph=True, cache=False), np.ones(100)
        start = time.perf_counter()
        f(a, 0.0)
        middle = time.perf_counter()
        f(a, 0.0)
        times.append(2 * middle - start - time.perf_counter())
    return min(times)


def scaling():
    def looping(turns):
        return f"def f(a, x):\n for i in range({turns}):\n  a[1:] += a[:-1] * x\n"

    def long(lines):
        body = "".join(f" a[{n % 50}:] += np.sqrt(a.sum() + {n}) * x\n x += a[{n % 90}] * x\n" for n in range(lines))
        return f"def f(a, x):\n{body}"

    figures = {mode: compile_time(looping(10**6), mode) / compile_time(looping(10), mode) for mode in MODES}
    report("compile time, 1,000,000 iterations against 10", figures, "the same")
    figures = {mode: compile_time(long(50), mode) / compile_time(long(5), mode) for mode in MODES}
    report("compile time, a function 10 times as long", figures, "at most 15x")
    counts = {}
    for mode in MODES:
        f = jit(softmax, mode=mode, fullgraph=True, recompile_limit=99)
        for shape in RNG.integers(1, 40, (1000, 2)):
            f(np.ones(shape))
        counts[mode] = f.cache_info().compiles
    report("compilations for 1000 random shapes", counts, "at most 3", "")


def resident_kilobytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1024


def growth(action, count):
    for number in range(count // 5):
        action(number)
    before = resident_kilobytes()
    for number in range(count // 5, count + count // 5):
        action(number)
    return resident_kilobytes() - before


def memory():
    a, calls, dropped = np.ones(300), {}, {}
    for mode in MODES:
        f = jit(lambda a, i: [(a * 2)[i], a[1:], a + 1], mode=mode, fullgraph=True)

        def call(number, f=f):
            try:
                f(a, 1000 * (number % 2))
            except IndexError:
                pass

        def make_and_drop(number, mode=mode):
            jit(define(f"def f(a): return a * {number}.5"), mode=mode, cache=False)(a)

        calls[mode], dropped[mode] = growth(call, 1_000_000), growth(make_and_drop, 1000) / 1000
    report("memory gained over a million calls, half of them failing", calls, "flat", " KB")
    report("memory left per dropped function", dropped, "under 20 KB", " KB")


if __name__ == "__main__":
    heading()
    for part in (memory, warm_calls, first_calls, scaling):  # memory first, before freed pages can hide growth
        part()
