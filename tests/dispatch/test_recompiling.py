import gc
import logging
import warnings
import weakref

import numpy as np
import pytest

from jitfront import CompileError, RecompileWarning, jit

pytestmark = pytest.mark.filterwarnings("error")

A = np.arange(3.0)
GAIN = 2.0


def test_a_function_made_again_reuses_its_code(whole):
    def scaled(gain):
        return whole(lambda a: a * gain)

    for gain in (1.0, 2.0, 3.0):
        np.testing.assert_array_equal(scaled(gain)(A), A * gain)
        gc.collect()
    assert scaled(0.0).cache_info() == (2, 1, 1)


def test_one_warning_when_a_function_made_again_compiles_again(whole):
    def shifted(kind):
        @whole
        def f(a):
            return a + 1 if kind == "up" else a - 1

        return f

    shifted("up")(A)
    with pytest.warns(RecompileWarning) as caught:
        np.testing.assert_array_equal([shifted(kind)(A) for kind in ("down", "left")], [A - 1] * 2)
    (warning,) = caught
    line = shifted("up").py_func.__code__.co_firstlineno
    assert (warning.filename, warning.lineno) == (__file__, line)
    for text in ("shifted.<locals>.f", f"{__file__}:{line}", "kind changed from 'up' to 'down'", "compile_once"):
        assert text in str(warning.message)


def test_a_warning_at_the_fifth_compilation_for_the_same_types(whole):
    f = whole(lambda a: a * 2, dynamic=False)
    for n in range(1, 5):
        f(np.ones(n)), f(np.ones(n, "f4"))
    with pytest.warns(RecompileWarning, match=r"a.shape\[0\] changed from 4 to 9. Remove dynamic=False"):
        f(np.ones(9))
    assert len(f(np.ones(10))) == 10


def test_a_warning_for_a_dict_whose_keys_and_kinds_of_values_keep_changing(whole):
    f, table = whole(lambda table: [table[key] for key in table]), {}
    with pytest.warns(RecompileWarning, match="5 times.*keys.*before the first call") as caught:
        for key, value in zip("abcdef", (1.0, A, None, np.eye(2), True, 1j)):
            assert len(f(table := {key: value})) == len(table)
    assert len(caught) == 1


def test_a_warning_for_a_chain_of_type_feedback(mode):
    steps = iter(range(100))

    @jit(mode=mode)
    def f(a):
        return np.i0(a) + np.i0(np.float32(next(steps)) if a[0] else np.ones((1,) * (next(steps) // 2)))

    with pytest.warns(RecompileWarning, match="5 times") as caught:
        assert [f(A).ndim for _ in range(12)] == [max(k // 2, 1) for k in range(12)]
    assert len(caught) == 1


def test_new_dtypes_inside_an_argument_are_no_chain(whole):
    f = whole(lambda table: table["a"] * 2)
    assert [f({"a": A.astype(code)}).dtype for code in "fdilFD"] == list(map(np.dtype, "fdilFD"))


def test_past_the_limit_new_variants_run_in_python(mode):
    f = jit(lambda a: a * 2, mode=mode, dynamic=False, recompile_limit=2)
    with pytest.warns(RecompileWarning, match="recompile_limit of 2") as caught:
        assert [f(np.ones(n)).sum() for n in (1, 2, 3, 4, 1)] == [2, 4, 6, 8, 2]
    assert len(caught) == 1 and f.cache_info() == (1, 2, 2)


def test_past_the_limit_fullgraph_refuses(whole):
    f = whole(lambda a: a * 2, dynamic=False, recompile_limit=1)
    f(A)
    with pytest.raises(CompileError, match="recompile_limit"):
        f(A[:1])


def test_compile_once_freezes_what_was_captured(whole, monkeypatch):
    def make(offsets, helper):
        return whole(lambda a: helper(a) * GAIN + sum(offsets), compile_once=True)

    offsets = [1.0]
    first = make(offsets, np.negative)
    first(A)
    monkeypatch.setitem(globals(), "GAIN", "changed")
    offsets.append(5.0)
    np.testing.assert_array_equal([first(A), make([9], np.sqrt)(A)], [1 - A * 2] * 2)
    assert first.cache_info().compiles == 1
    np.testing.assert_array_equal(first(A[:2]), 1 - A[:2] * 2)


def test_compile_once_leaves_alone_what_the_function_writes(whole):
    calls = 0

    @whole(compile_once=True)
    def f():
        nonlocal calls
        calls += 1
        return calls

    assert [f(), f(), f(), calls] == [1, 2, 3, 3]


def test_hash_args_keep_code_apart(whole):
    def make(gain):
        return whole(lambda a: a * gain, compile_once=True, hash_args=[gain, A])

    np.testing.assert_array_equal([make(gain)(A) for gain in (2.0, 3.0, 2.0)], [A * 2, A * 3, A * 2])
    assert make(2.0).cache_info() == (1, 2, 2)


def test_learning_a_type_is_no_cause_for_a_warning(mode):
    def make():
        return jit(lambda a: np.i0(a) * 2 + a, mode=mode)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_allclose([make()(A) for _ in range(4)], [np.i0(A) * 2 + A] * 4)
    assert make().cache_info() == (2, 2, 1)


def test_the_log_says_why(whole, caplog):
    f = whole(lambda a: a + 1)
    with caplog.at_level(logging.INFO, "jitfront"):
        f(A), f(A[:2])
    assert "a.shape[0] changed from 3 to 2" in caplog.messages[-1]


def test_the_log_names_state_that_has_gone(whole, caplog):
    f = whole(lambda table: table.setdefault("a", A) + 1)
    with caplog.at_level(logging.INFO, "jitfront"):
        f({"a": A}), f({})
    assert "table['a'] changed from a 1-d float64 array to absent" in caplog.messages[-1]


def test_a_dropped_function_is_freed_and_keeps_no_argument(whole):
    def make():
        exec("def f(a, table): return a * table['k']", namespace := {})
        return whole(namespace["f"])

    f, a, k = make(), np.ones(3), np.ones(3)
    f(a, {"k": k})
    arguments, definition = [weakref.ref(a), weakref.ref(k)], weakref.ref(f._cache.definition)
    del a, k
    gc.collect()
    assert [alive() for alive in arguments] == [None, None]
    del f
    for _ in range(10):
        make()
    gc.collect()
    assert definition() is None
