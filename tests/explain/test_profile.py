"""`profile`. In each program one thing takes nearly all the time, and the tests ask only that it gets over half."""

import json
import math
import os
import re
import sys
import threading
import time
import timeit
from functools import partial

import numpy as np
import pytest

from jitfront import explain, grad, jit, lazy_inline, profile, switches
from jitfront.codegen import disk_cache
from jitfront.codegen.engine import compile_graph
from jitfront.codegen.llvm.lower.sites import Sites
from jitfront.diagnostics.report.timings import Hotspot, Timings, duration
from jitfront.dispatch.cache import Cache

LONG = 0.15  # seconds, which is many times what a busy machine keeps a thread waiting


def line_with(text):
    with open(__file__, encoding="utf-8") as file:
        (number,) = (number for number, line in enumerate(file, 1) if line.rstrip().endswith(f"# {text}"))
    return number


def long_profile(function, *args):
    """The last argument is a count, which grows until the call keeps this thread busy for long."""
    *rest, count = args
    while (
        taken := min(timeit.repeat(partial(function, *rest, count), timer=time.thread_time, number=1, repeat=3))
    ) < LONG / 16:
        count *= 3
    return profile(function, *rest, math.ceil(count * LONG / taken))


def assert_hottest(report, kind, text):
    """Also that the times add up, and that a line has those of its hotspots."""
    place = (__file__, line_with(text))
    assert next(iter(report.lines)) == place
    assert sum(x.seconds for x in report.hotspots if (x.file, x.line, x.kind) == (*place, kind)) > report.elapsed / 2
    assert sum(x.seconds for x in report.hotspots) == pytest.approx(report.elapsed, abs=1e-8)
    assert sum(report.lines.values()) == pytest.approx(sum(x.seconds for x in report.hotspots if x.file))
    assert [x.seconds for x in report.hotspots] == sorted((x.seconds for x in report.hotspots), reverse=True)


def wander(t, n):
    for i in range(n):  # inlined loop
        t = t * 0.5 + i % 3
    return t


@lazy_inline
def apart(t, n):
    while n > 0:  # outlined loop
        t, n = t * 0.25 + 1, n - 1
    return t


def kernels(x, n):
    for _ in range(n):
        shifted = x + x[0]  # fused away
        x[0] = np.sin(shifted).max()  # kernel


def products(x, n):
    m = x[:4900].reshape(70, 70)
    for _ in range(n):
        x[0] = (m @ m)[0, 0] * 1e-9  # blas


def inverses(x, n):
    m = np.eye(60)
    for _ in range(n):
        m[0, 1] = np.linalg.inv(m)[0, 0] * 1e-9  # lapack
    x[0] = m[0, 1]


def helpers(x, n):
    x[0] = wander(apart(x[0], 3), n)


def outlined_helpers(x, n):
    x[0] = apart(wander(x[0], 3), n)


def rows(x, n):
    for row in range(1000):
        t = x[row]
        while t < n:  # on threads
            t += 1.5
        x[row] = n / t


def long_body(x, n):
    t, k = x[0], 1
    for _ in range(n):
        k = k * 3 % 1001
        t = math.gamma(2 + math.sin(math.tan(math.atan(math.sinh(math.asinh(math.erf(t) + k)))))) + t**0.3  # line
        if t > 1e9:
            break
        x[k] = t


def tiles(x, n):
    a, b = x[:160_000].reshape(400, 400), np.zeros((400, 400))
    for _ in range(n):
        b[1:-1] = a[2:] + a[:-2]
        a[1:-1] = np.cos(np.arctan(np.tanh(b[1:-1]))) ** 1.3  # second sweep


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
@pytest.mark.parametrize(
    ("work", "kind", "text"),
    [
        (kernels, "kernel", "kernel"),
        (products, "call", "blas"),
        (inverses, "call", "lapack"),
        (helpers, "loop", "inlined loop"),
        (outlined_helpers, "loop", "outlined loop"),
        (rows, "loop", "on threads"),
        (long_body, "scalar", "line"),
        (tiles, "kernel", "second sweep"),
    ],
)
def test_each_kind_of_native_work_gets_its_time(work, kind, text):
    def between_kernels(x, n):
        x[:500] = 1
        work(x, n)
        return x[:500].sum()

    report = long_profile(jit(between_kernels, fullgraph=True, dynamic=True), np.ones(200_000), 2)
    assert_hottest(report, kind, text)
    if work is kernels:
        (kernel,) = (x for x in report.kernels if "sin" in x.operations)
        assert kernel.threads and kernel.seconds == report.hotspots[0].seconds
        assert f"fusing lines {line_with('fused away')}-{line_with('kernel')}" in report.hotspots[0].text
    if work is helpers:
        assert f"timed with the loop of line {line_with(text)}" in str(report)
    if work is rows:
        assert "[loop: threads]" in str(report)


def waits(x, seconds):
    y = x * 2
    time.sleep(seconds)  # sleeps
    return y + 1


def test_a_fallback_gets_its_time(mode):
    report = profile(jit(waits, mode=mode), np.ones(100), LONG)
    assert_hottest(report, "fallback", "sleeps")
    assert report.fallbacks[0].seconds == report.hotspots[0].seconds and report.elapsed >= LONG
    assert np.array_equal(report.result, np.full(100, 3)) and report.compiling > 0
    assert explain(waits, np.ones(100), 0.0).kernels[0].seconds is None


def overflows(k, seconds):
    k = k * k
    time.sleep(seconds)  # after the exit
    return k


def test_what_follows_a_side_exit_is_in_python():
    function = jit(overflows, dynamic=True)
    function(3, 0.0)
    report = profile(function, 2**62, LONG)
    assert_hottest(report, "python", "after the exit")
    assert report.result == 2**124


def loss(x, n):
    total = 0.0
    for i in range(n):
        total += np.sum(np.sin(x * i))  # differentiated
    return total + x[0]


def test_a_derivative_is_timed_on_the_lines_of_its_function():
    report = long_profile(grad(jit(loss, dynamic=True)), np.ones(20_000), 2)
    assert_hottest(report, "kernel", "differentiated")
    assert {file for file, _ in report.lines} == {__file__}


def partly(seconds, n):
    time.sleep(seconds)  # observed
    t = json.loads("0.5")
    for i in range(n):  # part
        t = math.sin(t + i)
    return t


@pytest.mark.usefixtures("observing", "cost_model")
def test_the_python_tier_and_its_parts():
    function = jit(partly)
    report = profile(function, LONG, 10)
    assert_hottest(report, "python", "observed")
    assert "This call ran in Python" in str(report)
    function.cache_clear()
    report = profile(function, 0.0, 5_000_000)
    assert_hottest(report, "loop", "part")
    assert [(x.line, x.native) for x in report.parts] == [(line_with("part"), True)]
    assert [(x.name, x.has_source) for x in report._findings.listings] == [("partly", True)]


def test_a_jitted_function_that_a_fallback_calls_has_its_own_lines():
    inner = jit(wander, dynamic=True)
    outer = jit(lambda call, n: call(0.0, n), dynamic=True)
    assert_hottest(long_profile(outer, inner.__call__, 1000), "loop", "inlined loop")


def test_compiling_is_kept_apart(monkeypatch):
    compile = Cache.compile.__wrapped__
    slow = lambda *args, **kwargs: time.sleep(0.5) or compile(*args, **kwargs)  # noqa: E731
    monkeypatch.setattr(Cache.compile.__closure__[0], "cell_contents", slow)
    report = profile(jit(lambda a: a + 1), np.ones(3))
    assert report.compiling > 0.5 and report.elapsed < report.compiling / 2


def steps(a, log, k):
    a += k
    log.append(k)
    if k == 5:
        raise ValueError("five")
    return a.sum() / k


def test_calls_have_the_effects_and_counts_of_ordinary_ones(mode):
    seen = []
    for call in (lambda f, *args, **kwargs: f(*args, **kwargs), lambda *args, **kw: profile(*args, **kw).result):
        function, a, log = jit(steps, mode=mode), np.arange(40.0), []
        function.cache_clear()
        history = [(call(function, a, log, k=k), function.cache_info()) for k in (1, 1, 2, 3)]
        records = [code.record for variant in function._cache.variants for code in variant.executables]
        assert list(function._cache.table._records) == records
        with pytest.raises(ValueError, match="five") as caught:
            call(function, a, log, 5)
        seen.append((history, a.tolist(), log, function.cache_info()))
        assert all(now is before for now, before in zip(function._cache.table._records[-len(records) :], records))
    assert seen[0] == seen[1]
    assert caught.value.profile.result is None and caught.value.profile.elapsed > 0
    assert caught.traceback[-1].name == "steps" and (Cache.watcher, Cache.on_install) == (None, None)


def test_a_variant_from_disk_is_profiled_and_the_disk_is_left_alone(monkeypatch):
    monkeypatch.setattr(switches, "warm_start", True)
    function = jit(wander, dynamic=True, recompile_limit=7)
    function(0.0, 5)
    function.cache_clear()
    stored = []
    monkeypatch.setattr(disk_cache, "store", lambda name, data: stored.append(name))
    assert_hottest(long_profile(function, 0.0, 1000), "loop", "inlined loop")
    assert function._cache.variants[0].compilation is None and function.cache_info().compiles == 1 and not stored


def test_stores_go_only_where_they_cost_nothing():
    def code(a, b, n):
        for i in range(n):
            a[i] = b[i] * 2
            a[i] += b[i + 1] * 3 + a[i + 1]
        return np.exp(a).sum()

    report = explain(jit(code, parallel=False, dynamic=True), np.ones(99), np.ones(99), 50)
    plain = compile_graph(report._findings.graph, parallel=False)
    marked = compile_graph(report._findings.graph, parallel=False, cache=False, sites=Sites(1))
    assert "volatile" not in plain.llvm + report.llvm and "sampling" not in plain.llvm + report.llvm

    def loops(text):
        blocks = re.findall(r"^((?:strip|latch|repeat)\w*:\n(?:  .*\n)+)", text, re.MULTILINE)
        return [re.sub(r"%v\d+", "%", block) for block in blocks]

    assert "store volatile" in marked.llvm and loops(plain.llvm) and loops(marked.llvm) == loops(plain.llvm)
    assert set(marked.llvm.split()) >= {"@jf.sampling.enter(ptr,"} and "clock" not in marked.llvm


def test_a_call_of_microseconds_says_that_it_is_rough():
    function = jit(lambda a: a + 1)
    function(1.0)
    report = profile(function, 1.0)
    assert report.result == 2 and report.compiling == 0 and "rough" in str(report)
    assert sum(x.seconds for x in report.hotspots) == pytest.approx(report.elapsed, abs=1e-8)


def test_it_leaves_no_thread_and_no_setting_behind():
    before = sys.getswitchinterval(), threading.active_count()
    with pytest.raises(RuntimeError, match="one at a time"):
        profile(lambda: profile(lambda: 1))
    with pytest.raises(TypeError, match="profile takes wander and then the arguments"):
        profile(wander, 1.0)
    assert profile(wander, 1.0, 3).result == wander(1.0, 3)
    assert (sys.getswitchinterval(), threading.active_count()) == before


def test_other_threads_are_not_counted():
    inner = jit(wander, dynamic=True)

    def outer():
        thread = threading.Thread(target=inner, args=(0.0, 30_000_000))
        thread.start()
        thread.join()

    report = profile(outer)
    assert (__file__, line_with("inlined loop")) not in report.lines and "Other threads" in str(report)


def test_the_terminal_shows_the_hottest_first_at_any_width(monkeypatch):
    report = profile(jit(waits), np.ones(100), LONG)
    for width in (60, 120):
        monkeypatch.setattr("shutil.get_terminal_size", lambda _, width=width: os.terminal_size((width, 0)))
        rows = str(report).splitlines()
        first = next(x for x in rows if re.search(r"\d+%", x))
        assert re.search(rf"ms +\d+%  line {line_with('sleeps')}  time.sleep", first) and max(map(len, rows)) <= width
        assert any(re.match(rf" {line_with('sleeps')} +[\d.]+ m?s PYTHON ", x) for x in rows)


def test_the_hottest_lines_add_up():
    timings = Timings(
        Hotspot("f", line, "kernel", f"kernel {k}", line * k) for line in range(1, 31) for k in range(1, 6)
    )
    timings.complete(timings.elapsed + 1, 0, 1000, 0.001)
    hottest = timings.hottest()
    assert [x.place.line for x in hottest] == [*range(30, 18, -1), 0] and hottest[-1].details == ["19 more lines"]
    assert sum(x.seconds for x in hottest) == timings.elapsed and not timings.notes
    assert hottest[0].details == ["150 s: kernel 5", "120 s: kernel 4", "90.0 s: kernel 3", "90.0 s: 2 more"]
    times = (3e-7, 0.00099996, 0.0123, 754.2)
    assert [duration(x) for x in times] == ["0.3 us", "1.00 ms", "12.3 ms", "754 s"]
