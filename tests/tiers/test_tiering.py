"""When a function is observed, compiled, left to the interpreter or compiled again, with the thresholds as shipped."""

import statistics
import sys
import textwrap
import unicodedata
import warnings

import numpy as np
import pytest
from tiered import native_parts, parts_of, stressed

from jitfront import RecompileWarning, explain, jit
from jitfront.dispatch import tiering
from jitfront.dispatch.python_tier.parts import HOT, Stage

A, LONG = np.linspace(1, 2, 1000), np.linspace(1, 2, 1_000_000)


def python_frames(call):
    """The names of the Python functions that run."""
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


def words_of(report):
    return " ".join(str(report).split())


def decay(a, rate):
    total = 0.0
    for i in range(len(a)):
        total = rate * total + a[i]
    return total


def test_a_function_that_needs_no_python_is_native_in_its_first_call(mode):
    jitted = jit(lambda a: decay(a, 0.5), mode=mode)
    assert jitted(A) == decay(A, 0.5)
    assert jitted.cache_info() == (0, 1, 1) and not parts_of(jitted)


def test_a_chain_of_fallbacks_is_compiled_once(mode):
    def chained(a):
        scale = statistics.fmean(a[:3])
        b = np.i0(a * scale)
        count = statistics.median_low([2, int(b[0]), 3])
        return decay(np.unique_values(b)[count:], 1 / statistics.fmean(b[:count]))

    jitted = jit(chained, mode=mode)
    assert [jitted(A) for _ in range(4)] == [pytest.approx(chained(A))] * 4
    assert jitted.cache_info() == (2, 1, 1)
    assert "python-object" not in {x.code for x in explain(jitted, A).fallbacks}


def test_a_long_first_call_goes_native_while_it_is_observed(mode):
    def long_run(a):
        return decay(a, 1 / statistics.fmean(a[:3] + 1))

    jitted = jit(long_run, mode=mode)
    assert jitted(LONG) == long_run(LONG)
    (loop,) = (x for x in parts_of(jitted) if x.cache)
    assert loop.name == "decay" and loop.steps < 1.1 * HOT


def test_a_short_first_call_waits_for_no_compilation(mode):
    jitted = jit(lambda a: decay(a, 1 / statistics.fmean(a[:3] + 1)), mode=mode)
    assert jitted(LONG[:50_000]) == jitted.py_func(LONG[:50_000])
    assert not native_parts(jitted) and jitted.cache_info().compiles == 0
    assert max(part.steps for part in parts_of(jitted)) < 1.1 * HOT  # the rest ran without probes


def test_native_code_takes_over_again_after_a_big_int(mode):
    def scaled(a, n):
        ways = 1
        for k in range(1, n):
            ways *= k
        scale, total = ways % 1009, 0.0
        for i in range(len(a)):
            total += scale * a[i]
        return total

    jitted, expected = jit(scaled, mode=mode), scaled(LONG, 40)
    assert jitted(LONG, 40) == expected
    assert native_parts(jitted) == [("scaled", 5)]
    assert [jitted(LONG, 40) for _ in range(20)] == [expected] * 20
    assert len(python_frames(lambda: jitted(LONG, 40))) < 200 and jitted.cache_info().compiles == 1


def test_a_rare_big_int_in_a_loop_costs_one_iteration(mode):
    def mixes(n):
        total = 0
        for i in range(n):
            total += (i if i % 100_000 else 2**62) * 4 // 5 % 1001
        return total

    jitted = jit(mixes, mode=mode)
    assert jitted(1_000_000) == mixes(1_000_000)
    (loop,) = (x for x in parts_of(jitted) if x.cache)
    assert loop.stage is Stage.NATIVE and loop.cache.table.hits >= 8 and loop.steps < 1.1 * HOT


def test_a_loop_that_always_exits_goes_back_to_the_interpreter(mode):
    def hashes(n):
        state = 1
        for i in range(n):
            state = (state + i + 9) ** 25 % 1_000_003
        return state

    jitted = jit(hashes, mode=mode)
    assert jitted(500_000) == jitted(500_000) == hashes(500_000)
    assert len(python_frames(lambda: jitted(500_000))) < 200
    (part,) = explain(jitted, 500_000).parts
    assert not part.native and part.why.code == "int-overflow"


def test_a_short_function_that_always_exits_settles_as_it_is(mode):
    def mix(x):
        return x**70 % 1_000_003

    jitted = jit(mix, mode=mode)
    assert [jitted(k) for k in range(2, 2200)] == [mix(k) for k in range(2, 2200)]
    assert python_frames(lambda: jitted(50)) == ["mix"]
    assert "kept leaving" in explain(jitted, 50).fallbacks[0].reason


def test_products_that_keep_overflowing_become_wide_ints(mode):
    def rescaled(x, weights):
        total, bits = 0, 0
        for i, weight in enumerate(weights):
            total += x * weight
            bits |= 1 << 61 + i
        return total // 1_000_003**2, bits

    jitted, weights = jit(rescaled, mode=mode), [2**40, -(2**50), 7, 2**62]
    calls = [(2**30 + k, weights) for k in range(1100)]
    assert [jitted(*call) for call in calls] == [rescaled(*call) for call in calls]
    assert "rescaled" not in python_frames(lambda: jitted(-5, weights))
    assert jitted(-5, weights) == rescaled(-5, weights)


def test_a_burst_of_exits_is_forgiven(mode):
    jitted = jit(lambda x: x**5 % 1009, mode=mode, dynamic=True)
    assert [jitted(2**40 + k) for k in range(100)] == [(2**40 + k) ** 5 % 1009 for k in range(100)]
    assert jitted(3) == 243 and not python_frames(lambda: jitted(7))


def test_a_settled_function_calls_no_probes_on_its_way_to_native_code(mode):
    def middle(a):
        return textwrap.indent(f"{decay(a, 0.5):.3f}", "> ")

    def outer(a):
        return [middle(a) for _ in range(3)]

    jitted = jit(outer, mode=mode)
    with stressed("native parts", hot=5000):
        assert [jitted(A) for _ in range(4)] == [outer(A)] * 4
        names = python_frames(lambda: jitted(A))
    assert "middle" in names and not {"decay", "note", "count"} & set(names)


def test_what_would_lose_settles_as_the_plain_function(mode):
    def names_of(words):
        return [unicodedata.name(word) for word in words]

    words, jitted = ["a", "b"] * 200, jit(names_of, mode=mode)
    assert [jitted(words) for _ in range(4)] == [names_of(words)] * 4
    assert python_frames(lambda: jitted(words)) == python_frames(lambda: names_of(words))
    assert "no faster than the interpreter" in words_of(explain(jitted, words))


def test_a_function_that_is_refused_again_is_no_longer_tried(mode):
    def describes(table):
        return [f"{key}={value}".title() for key, value in table.items()]

    jitted, tables = jit(describes, mode=mode), [{f"key {k}": 1.0, "other": 2.0} for k in range(30)]
    with warnings.catch_warnings(action="error"):
        assert [jitted(table) for table in tables] == [describes(table) for table in tables]
    assert jitted.cache_info().compiles <= 3


def test_calls_past_the_recompile_limit_cost_no_miss(mode, monkeypatch):
    monkeypatch.setattr("jitfront.dispatch.cache.ADAPTERS", {})  # other tests register some, which need the misses

    def double(a):
        return a * 2

    jitted = jit(double, mode=mode, recompile_limit=1)
    jitted(A)
    with pytest.warns(RecompileWarning):
        jitted(np.arange(3))
    assert python_frames(lambda: jitted(A[None])) == ["double"] and not python_frames(lambda: jitted(A))


def test_past_the_budget_the_loops_and_helpers_still_compile(mode, monkeypatch):
    monkeypatch.setattr(tiering, "BUDGET", 12_000)
    scope = {"np": np, "decay": decay}
    filler = "".join(f"    b = np.cumsum(np.tanh(b * {k})) / {k + 9}\n" for k in range(60))
    loop = "    total = 0.0\n    for x in a:\n        total = 0.5 * total + x\n"
    exec(f"def large(a):\n    b = a[:9]\n{filler}{loop}    return b, total, decay(a, 0.25)", scope)
    jitted, a = jit(scope["large"], mode=mode), LONG[:20_000]
    for _ in range(4):
        np.testing.assert_equal(jitted(a), scope["large"](a))
    report = explain(jitted, a)
    assert [(x.name, x.native) for x in report.parts] == [("the loop in large", True), ("decay()", True)]
    assert report.fallbacks[0].code == "over-budget" and "outer code runs in Python" in words_of(report)
    assert "decay" not in python_frames(lambda: jitted(a))
    assert not explain(jit(scope["large"], mode=mode, fullgraph=True), a).fallbacks


def branches(a, limit):
    total = 0.0
    for x in a:
        if x > limit:
            total += np.sort(a * x)[1]
        elif x < -limit:
            total += np.median(a)
        total += x if x > 1.5 else -x
    return total


def test_pijit_compiles_only_the_paths_that_were_taken():
    traced, static, a = jit(branches, mode="PIJit"), jit(branches), A[::20]
    assert [traced(a, 5.0) for _ in range(3)] == [static(a, 5.0)] * 3 == [branches(a, 5.0)] * 3
    assert traced.cache_info() == (1, 1, 1)
    report = explain(traced, a, 5.0)
    assert [x.code for x in report.side_exits] == ["untraced"] * 2 and "gufunc" not in report.ir
    assert len(report.llvm) < len(explain(static, a, 5.0).llvm) / 2 and not report.kernels
    assert not explain(jit(branches, mode="PIJit", fullgraph=True), a, 5.0).side_exits


def test_pijit_adds_a_path_once_it_is_hot():
    jitted, a = jit(branches, mode="PIJit"), A[::20]
    for limit in (5.0, 5.0, 1.9):
        assert jitted(a, limit) == branches(a, limit)
    assert jitted(a, 5.0) == branches(a, 5.0) and jitted.cache_info().compiles == 1
    with warnings.catch_warnings(action="error", category=RecompileWarning):
        assert [jitted(a, 1.9) for _ in range(6)] == [branches(a, 1.9)] * 6
    assert jitted.cache_info().compiles == 2 and not python_frames(lambda: jitted(a, 1.9))
    report = explain(jitted, a, 1.9)
    assert [x.code for x in report.side_exits].count("untraced") == 1 and "proved hot" in report.recompilations[0]


def test_pijit_adds_a_path_in_the_middle_of_a_call():
    def phases(a):
        total = 0.0
        for x in a:
            total = np.hypot(total, x) if x > 1.5 else np.maximum(total, x)
        return total

    jitted = jit(phases, mode="PIJit")
    assert jitted(LONG) == pytest.approx(np.sqrt(1.5**2 + (LONG[LONG > 1.5] ** 2).sum()))
    (loop,) = (x for x in parts_of(jitted) if x.cache)
    assert loop.stage is Stage.NATIVE and loop.cache.definition.compiles == 2


def test_trivial_arms_and_checks_need_no_trace():
    def clipped(a):
        if a.sum() < 0:
            raise ValueError(f"negative: {a.sum()}")
        best = 0.0
        while best < 3:
            for x in np.sqrt(a):
                if x > best:
                    best = best + x
                    break
            best += np.exp(-best)
        return np.cos(best)

    jitted = jit(clipped, mode="PIJit")
    assert jitted(A) == pytest.approx(clipped(A)) and jitted.cache_info().compiles == 1


def test_explain_reuses_what_is_compiled(mode, monkeypatch):
    jitted = jit(lambda a: np.i0(a).sum() + decay(a, 0.5), mode=mode)
    jitted(A), jitted(A)
    monkeypatch.setattr("jitfront.dispatch.compiler.compile_variant", None)
    assert [x.code for x in explain(jitted, A).fallbacks] == ["numpy-function"]


def test_explain_does_not_change_what_is_compiled_later(mode):
    jitted = jit(lambda a: np.i0(a).sum() + decay(a, 0.5), mode=mode)
    assert [x.code for x in explain(jitted, A).fallbacks] == ["numpy-function"]
    jitted(A)
    assert jitted.cache_info().compiles == 0


@pytest.mark.parametrize("options", [{"compile_once": True}, {"fullgraph": True}])
def test_some_options_compile_everything_in_the_first_call(options):
    jitted = jit(branches, mode="PIJit", **options)
    assert jitted(A[::20], 5.0) == branches(A[::20], 5.0) and jitted.cache_info().compiles == 1


def test_state_that_an_observed_call_fills_is_not_observed_again(mode):
    def step(state, x):
        for kept in state:
            kept["sum"] = np.i0(x) if kept["sum"] is None else np.tanh(kept["sum"]) + np.i0(x)
        return np.sqrt(state[0]["sum"]).sum()

    jitted, state, plain = jit(step, mode=mode), [{"sum": None}], [{"sum": None}]
    assert [jitted(state, A) for _ in range(2)] == pytest.approx([step(plain, A) for _ in range(2)])
    assert jitted.cache_info().compiles == 1
