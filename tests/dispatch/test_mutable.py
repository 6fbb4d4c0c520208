import dataclasses
import gc
import weakref

import numpy as np
import pytest

from jitfront import CompileError, jit, mutable


def test_ints_bools_and_sizes_are_inputs_from_the_first_call(whole):
    f = whole(lambda n, flag, nested: n * nested["k"][0] + (nested["k"][1].sum() if flag else 0))
    for n in (1, 2, 300, -(2**50)):
        flag, nested = n % 2 == 0, {"k": (n % 7, np.ones(n % 5))}
        assert f(mutable(n), mutable(flag), mutable(nested)) == f.py_func(n, flag, nested)
    assert f.cache_info().compiles == 1


def test_a_mark_on_a_shared_int_ends_with_its_frame(whole):
    (lambda: mutable(3))()
    f = whole(lambda n: n + 1, dynamic=False)
    assert [f(n) for n in (3, 4)] == [4, 5] and f.cache_info().compiles == 2


def test_a_mark_does_not_keep_its_value():
    array = np.ones(3)
    alive = weakref.ref(array)
    mutable([array])
    del array
    for _ in range(1000):
        mutable([1.0])
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("cls", [list, tuple])
def test_all_lengths_share_one_compilation(whole, cls):
    @whole
    def f(arrays):
        total = arrays[0].sum() if arrays else np.float64(0)
        for a in arrays:
            total += a.max()
        return total, len(arrays)

    f.cache_clear()
    for count in (2, 5, 0, 1, 100):
        arrays = cls(np.arange(1.0, n + 2) for n in range(count))
        assert f(mutable(arrays, dynamic_len=True)) == f.py_func(arrays)
    assert f.cache_info().compiles == 1


def test_writes_reach_the_caller_also_before_an_error(whole):
    @dataclasses.dataclass
    class State:
        steps: int = 0
        level: float = 0

    @whole
    def f(items, table, state, a):
        for i in range(5):
            items.append(items[-1] * 2)
            table["count"] += 1
            state.steps += 1
            state.level = state.level + 0.5
            table["last"] = a[i]

    items, table, state = [1.5], {"count": 0}, State()
    with pytest.raises(IndexError):
        f(mutable(items, dynamic_len=True), mutable(table), state, np.arange(2.0))
    assert (items, table, state) == ([1.5, 3, 6, 12], {"count": 3, "last": 1.0}, State(3, 1.5))


def test_a_write_is_seen_through_an_alias(whole):
    @whole
    def f(first, second):
        first["x"] += 1.0
        return second["x"]

    table = {"x": 1.0}
    assert [f(table, {"x": 7.0}), f(table, table), f(table, {"x": 7.0})] == [7.0, 3.0, 7.0]


def _holding_itself():
    items = [1.0]
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "dynamic_len", "text"),
    [
        ("text", False, "value is str"),
        ([1, None], False, r"value\[1\] is NoneType"),
        (np.array(["a"]), False, "array of <U1"),
        (_holding_itself(), False, "holds itself"),
        (3, True, "a list or a tuple"),
        ([1, 2.0], True, "int and float"),
        ([np.ones(2), np.ones((2, 2))], True, "1-d float64 array and 2-d"),
        ([1], 1, "True or False"),
    ],
)
def test_wrong_values_are_refused(value, dynamic_len, text):
    with pytest.raises(TypeError, match=text):
        mutable(value, dynamic_len)


def test_a_list_that_holds_itself(mode):
    f = jit(lambda items: (items[1][1][1][0], items[1] is items), mode=mode)
    assert f(_holding_itself()) == (1.0, True)


def test_a_list_of_a_million_items(whole):
    @whole
    def f(items):
        total = 0.0
        for x in items:
            total += x
        return total + np.array(items).sum()

    assert f([0.5] * 1_000_000) == 1e6


def test_past_the_limits_a_function_runs_in_python_or_is_refused(mode):
    nested = 1.0
    for _ in range(500):
        nested = (nested,)

    def innermost(x):
        while isinstance(x, tuple):
            x = x[0]
        return x

    assert jit(innermost, mode=mode)(nested) == 1.0
    namespace = {}
    exec("def f0(x): return x + 1\n" + "".join(f"def f{n + 1}(x): return f{n}(x)\n" for n in range(200)), namespace)
    assert jit(namespace["f200"], mode=mode)(1.0) == 2.0
    with pytest.raises(CompileError, match="nested"):
        jit(namespace["f200"], mode=mode, fullgraph=True)(1.0)


def test_a_graph_that_would_be_huge_is_refused(mode, monkeypatch):
    monkeypatch.setattr("jitfront.specialise.context.MAX_STEPS", 2000)
    namespace = {}
    exec("def f(x):\n" + "    x += 1\n" * 1000 + "    return x", namespace)
    assert jit(namespace["f"], mode=mode)(1.0) == 1001.0
    with pytest.raises(CompileError, match="steps"):
        jit(namespace["f"], mode=mode, fullgraph=True)(1.0)
