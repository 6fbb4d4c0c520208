import numpy as np
import pytest
from observe import difference, outcome

from jitfront import SignatureError, Spec, Symbol, explain, jit

F64 = np.float64


def test_a_thousand_shapes_cost_three_compilations(whole):
    f = whole(lambda a, b, n: (a * b + n).sum(axis=0)[:n])
    rng = np.random.default_rng(0)
    for _ in range(1000):
        shapes = np.where(rng.random((2, 2)) < 0.2, 1, rng.integers(0, 7, 2)) + (rng.random((2, 2)) < 0.02)
        arguments = (*(rng.random(shape) for shape in shapes), int(rng.integers(-3, 9)))
        assert difference(outcome(f.py_func, *arguments), outcome(f, *arguments)) is None
    assert f.cache_info().compiles <= 3


def test_the_second_compilation_generalises_what_changed_and_the_third_all(whole):
    f = whole(lambda a, n: a.sum(axis=1) * n)
    counts = []
    for shape, n in [((2, 3), 1), ((4, 3), 1), ((1, 3), 1), ((0, 3), 1), ((2, 5), 1), ((7, 9), 4)]:
        assert f(np.ones(shape), n).tolist() == [shape[1] * n] * shape[0]
        counts.append(f.cache_info().compiles)
    assert counts == [1, 2, 2, 2, 3, 3]


def test_a_new_dtype_is_counted_apart(whole):
    f = whole(lambda a: a + len(a))
    for a in (np.ones(2), np.ones(3), np.ones(2, "f4"), np.ones(9), np.ones(2, "f4"), np.ones((2, 2))):
        assert difference(a + len(a), f(a)) is None
    assert f.cache_info() == (2, 4, 4)


@pytest.mark.parametrize(("dynamic", "compiles"), [(True, 1), (False, 4), (None, 2)])
def test_dynamic(whole, dynamic, compiles):
    f = whole(lambda a, n: a[n:] * 2, dynamic=dynamic)
    assert [len(f(np.ones(2 * n), n)) for n in range(1, 5)] == [1, 2, 3, 4]
    assert f.cache_info().compiles == compiles


def test_an_int_that_is_needed_when_compiling_stays_constant(whole):
    f = whole(lambda a, axis: a.sum(axis), dynamic=True)
    for n in (2, 3, 4):
        assert [f(np.ones((n, 5)), axis).shape for axis in (0, 1)] == [(5,), (n,)]
    assert f.cache_info().compiles == 2


def test_a_symbolic_int_does_not_open_a_branch_that_cannot_compile(whole):
    @whole
    def f(a, verbosity):
        if verbosity > 0:
            print(a)
        return a.sum()

    assert [f(np.ones(shape), 0) for shape in [(1, 2), (2, 2), (2, 3)]] == [2, 4, 6]


def test_all_calls_that_match_a_signature_share_one_compilation(whole):
    f = whole(
        lambda a, b, n, x, flag: a[n:] * x + b if flag else -a,
        input_signature=[Spec((None, 3), F64), np.ones(3), int, float, bool],
    )
    base = np.arange(60.0).reshape(10, 6)
    for a, n, flag in [(base[:4, :3].copy(), 1, True), (base[::2, ::2], -2, True), (base[:0, :3], 2**60, False)]:
        assert difference(f.py_func(a, base[0, :3], n, 0.5, flag), f(a, base[0, :3], n, 0.5, flag)) is None
    assert f.cache_info().compiles == 1


@pytest.mark.parametrize(
    ("a", "b", "n", "text"),
    [
        (np.ones((9, 2), "f4"), np.ones(9), 1, "'a' must have dtype float64"),
        (np.ones(9), np.ones(9), 1, "'a' must have rank 2"),
        (np.ones((9, 3)), np.ones(9), 1, "'a' has size 3 on axis 1, but that must be 2"),
        (np.ones((5, 2)), np.ones(5), 1, r"axis 0.*at least 6 \(min\)"),
        (np.ones((21, 2)), np.ones(21), 1, r"at most 20 \(max\)"),
        (np.ones((10, 2)), np.ones(10), 1, r"4 \* k \+ 1"),
        (np.ones((9, 2)), np.ones(13), 1, r"'b' has size 13 on axis 0.*like axis 0 of 'a' \(unique\)"),
        (np.ones((9, 2)), [1.0] * 9, 1, "'b' must be of type ndarray, not list"),
        (np.ones((9, 2)), np.ones(9), 1.0, "'n' must be of type int, not float"),
    ],
)
def test_a_call_that_breaks_the_signature_is_refused_before_any_write(whole, a, b, n, text):
    size = Symbol(max=20, min=6, divisor=4, remainder=1, unique=True)

    @whole(input_signature=[Spec((size, 2), F64), Spec((size,), F64), int])
    def f(a, b, n):
        a += n
        return a[:, 0] + b

    assert f(np.ones((17, 2)), np.ones(17), 1).tolist() == [3.0] * 17
    with pytest.raises(SignatureError, match=text) as caught:
        f(a, b, n)
    assert isinstance(caught.value, TypeError) and isinstance(caught.value, ValueError)
    assert (a == 1).all() and f.cache_info().compiles == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"max": 3, "min": 4},
        {"divisor": 0},
        {"max": 7, "divisor": 8},
        {"min": -1},
        {"max": 4, "divisor": 4, "remainder": 1},
    ],
)
def test_an_impossible_symbol(fields):
    with pytest.raises(ValueError, match=r"Symbol"):
        Symbol(**fields)


def test_a_signature_that_does_not_fit_the_function(whole):
    with pytest.raises(SignatureError, match="has 1 entries"):
        whole(lambda a, b: a, input_signature=[int])
    with pytest.raises(TypeError, match="must be a Spec"):
        whole(lambda a: a, input_signature=[str])


def test_the_optimiser_uses_a_symbol(whole):
    def report(size):
        return explain(
            whole(lambda a, b: (a + b)[3:] * b[3], input_signature=[Spec((size,), F64)] * 2), *np.ones((2, 64))
        )

    assert "raise" in report(Symbol()).ir and "raise" not in report(Symbol(min=4, unique=True)).ir


@pytest.mark.parametrize(("divisor", "has_tail"), [(1, True), (3, True), (64, False)])
def test_a_divisor_removes_the_tail_of_a_loop(whole, divisor, has_tail):
    f = whole(lambda a: np.arange(len(a)) * 0.5, input_signature=[Spec((Symbol(divisor=divisor),), F64)])
    for size in (divisor, 5 * divisor, 100_003 * divisor):
        np.testing.assert_array_equal(f(np.ones(size)), np.arange(size) * 0.5)
    assert ("fmul double" in explain(f, np.ones(divisor)).llvm) == has_tail


def test_a_signature_also_holds_for_arrays_that_only_python_takes(mode):
    f = jit(lambda a: a * 2, mode=mode, input_signature=[Spec((2,), np.longdouble)])
    assert f(np.ones(2, np.longdouble)).tolist() == [2, 2]
    with pytest.raises(SignatureError, match="size 3"):
        f(np.ones(3, np.longdouble))
