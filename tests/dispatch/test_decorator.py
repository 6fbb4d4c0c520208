import asyncio
import copy
import functools
import inspect
import sys

import numpy as np
import pytest

from jitfront import CompileError, JitConfig, constexpr, explain, jit, jit_class, lazy_inline, mutable

A = np.arange(4.0)


def test_keeps_name_docstring_and_signature(whole):
    def scale(a, /, k=2, *, offset=0.0):
        """Scales."""
        return a * k + offset

    f = whole(scale)
    assert (f.__name__, f.__doc__, f.py_func) == ("scale", "Scales.", scale)
    assert inspect.signature(f) == inspect.signature(scale)
    assert copy.deepcopy(f) is f


def test_ways_of_passing_an_argument_share_a_compilation(whole):
    f = whole(lambda a, k=2: a * k)
    results = [f(A), f(A, 2), f(A, k=2), f(k=2, a=A)]
    assert all(np.array_equal(result, A * 2) for result in results)
    assert f.cache_info() == (3, 1, 1)
    f.cache_clear()
    assert f.cache_info() == (0, 0, 0)


def test_a_warm_call_runs_no_python_frame(whole):
    f = whole(lambda a, k=2.0: (np.sin(a) * k, a.sum()))
    f(A)
    events = []
    sys.setprofile(lambda frame, event, _: events.append(frame.f_code.co_name) if event == "call" else None)
    try:
        f(A, k=3.0)
    finally:
        sys.setprofile(None)
    assert events == []


def test_generators_and_coroutines_come_back_unchanged():
    def numbers():
        yield 1

    async def later():
        return 2

    assert jit(numbers) is numbers
    assert asyncio.run(jit(later)()) == 2


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"mode": "eager"}, ValueError, "PSJit"),
        ({"fulgraph": True}, TypeError, "no option 'fulgraph'"),
        ({"jit_config": {"speed": 3}}, TypeError, "no option 'speed'"),
        ({"jit_config": 3}, TypeError, "JitConfig"),
        ({"parallel": "yes"}, TypeError, "parallel"),
        ({"dynamic": 1}, TypeError, "dynamic"),
        ({"recompile_limit": 0}, ValueError, "recompile_limit"),
        ({"compile_once": None}, TypeError, "compile_once"),
    ],
)
def test_bad_options_are_refused_at_decoration(options, error, text):
    with pytest.raises(error, match=text):
        jit(**options)


@pytest.mark.parametrize("target", [3, np.sin, object(), int])
def test_refuses_what_has_no_python_function(target):
    with pytest.raises(TypeError, match="takes a Python function"):
        jit(target)


@pytest.mark.parametrize("config", [JitConfig(fullgraph=True), {"fullgraph": True}])
def test_a_compile_error_names_the_line(config, mode):
    @jit(mode=mode, jit_config=config)
    def f(a):
        print(a)

    with pytest.raises(CompileError) as caught:
        f(A)
    assert (caught.value.file, caught.value.line) == (__file__, f.py_func.__code__.co_firstlineno + 2)
    assert "print(a)" in str(caught.value) and "Hint" in str(caught.value)


def test_an_error_is_traced_to_the_line_in_a_helper(whole):
    def helper(a, i):
        return a[i]

    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 4") as caught:
        whole(lambda a, i: helper(a, i))(A, 7)
    assert caught.traceback[-1].lineno + 1 == helper.__code__.co_firstlineno + 1


def test_methods_of_every_kind(whole):
    class Filter:
        gain = 3.0

        @whole
        def method(self, a):
            return a * self.gain

        @whole
        @staticmethod
        def static(a):
            return a + 1

        @classmethod
        @whole
        def of_class(cls, a):
            return a - cls.gain

        def plain(self, a):
            return a / self.gain

    one = Filter()
    results = one.method(A), one.static(A), Filter.of_class(A), whole(one.plain)(A)
    np.testing.assert_array_equal(results, [A * 3, A + 1, A - 3, A / 3])
    assert one.method.cache_info().compiles == 1


@pytest.mark.parametrize("name", ["construct", "forward", "__call__"])
def test_classes_and_instances(whole, name):
    def model():
        return type("Model", (), {"gain": 2.0, name: lambda self, a: a * self.gain})

    cls = whole(model(), hash_args=name)
    np.testing.assert_array_equal(getattr(cls(), name)(A), A * 2)
    assert cls.cache_info().entries
    instance = model()()
    jitted = whole(instance, hash_args=(name, "instance"))
    jitted.gain = 5.0
    np.testing.assert_array_equal(jitted(A), A * 5)
    np.testing.assert_array_equal(jitted.py_func(A), A * 5)
    assert instance.gain == jitted.gain == 5.0 and jitted.cache_info().entries


def test_partial_and_nested_jitted_functions(whole):
    inner = whole(lambda a, k: a * k)
    outer = whole(functools.partial(lambda a, k: inner(a, k) + 1, k=3.0))
    np.testing.assert_array_equal(outer(A), A * 3 + 1)
    assert inner.cache_info().compiles == 0


def test_jit_class_instances_are_native(whole):
    @jit_class
    class Mean:
        def __init__(self):
            self.total, self.count = 0.0, 0

        def add(self, x):
            self.total += x
            self.count += 1

        @property
        def value(self):
            return self.total / self.count

    @whole
    def f(a, outer):
        own = Mean()
        for x in a:
            own.add(x)
            outer.add(2 * x)
        return own.value, own

    outer = Mean()
    value, own = f(A, outer)
    assert (value, type(own), vars(own)) == (1.5, Mean, {"total": 6.0, "count": 4})
    assert vars(outer) == {"total": 12.0, "count": 4}
    with pytest.raises(TypeError, match="takes a class"):
        jit_class(f)


def test_constexpr_runs_once_while_compiling(whole):
    calls = []

    @constexpr
    def weights(shape, dtype):
        calls.append(shape)
        return np.hanning(shape[0]).astype(dtype), [len(str(dtype))]

    @whole
    def f(a):
        window, extra = weights(a.shape, a.dtype)
        window += extra[0]
        return a * window

    for _ in range(3):
        np.testing.assert_array_equal(f(A), A * (np.hanning(4) + 7))
    assert calls == [(4,)]
    np.testing.assert_array_equal(f(A[:3]), A[:3] * (np.hanning(3) + 7))


@pytest.mark.parametrize("make", [lambda: A, lambda: 1.5, lambda: mutable(1000)])
def test_constexpr_refuses_a_run_time_argument(mode, make):
    double = constexpr(lambda x: x * 2)
    with pytest.raises(CompileError, match="constexpr"):
        jit(lambda x: double(x), mode=mode)(make())


def test_lazy_inline_compiles_a_helper_once(whole):
    def build(decorate):
        @decorate
        def layer(a):
            return np.tanh(a * 1.5 + a.sum())

        return whole(lambda a: layer(layer(layer(layer(a)))))

    called, inlined = build(lazy_inline), build(lambda f: f)
    np.testing.assert_allclose(called(A), inlined.py_func(A))
    assert explain(called, np.ones(99)).ir.count("= tanh") == 1
    assert explain(inlined, np.ones(99)).ir.count("= tanh") >= 4


def test_disabled_gives_the_plain_function(monkeypatch):
    monkeypatch.setenv("JITFRONT_DISABLE", "1")

    def f(a):
        return a

    assert jit(f) is f is f.py_func and f.cache_info() == (0, 0, 0)


def test_explain_reports_fallbacks_and_kernels_and_changes_nothing(mode):
    @jit(mode=mode)
    def f(a):
        a += 1
        return np.exp(np.i0(a) * 2) + a

    a = A.copy()
    report = explain(f, a)
    assert [(x.line, "i0" in x.reason) for x in report.fallbacks] == [(f.py_func.__code__.co_firstlineno + 3, True)]
    assert report.kernels[-1].operations == ("multiply", "exp", "add")
    assert "pycall" in report.ir and "define" in report.llvm and "ret" in report.asm and "i0" in str(report)
    assert a[0] == 0 and f.cache_info() == (0, 0, 0)
