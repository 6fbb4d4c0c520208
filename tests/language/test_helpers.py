"""A helper is inlined while that pays, and is compiled once and called where its copies would be too much code."""

import traceback

import numpy as np
import pytest
from oracle import agree

from jitfront import jit
from jitfront.dispatch import compiler
from jitfront.ir import ops

A = np.linspace(0, 1, 8)
SCALAR_LINES = "".join(f"    x = x * 0.5 + k / {n + 2}\n" for n in range(30))
LARGE = f"def helper(x, k):\n{SCALAR_LINES}    return x\n"
ARRAY_LINES = "".join(f"    x = x * 0.5 + {n}\n" for n in range(12))


def program(source):
    namespace = {"np": np}
    exec(source, namespace)
    return namespace["f"]


def calling(helper, line, count, parameters="x"):
    return program(
        f"{helper}def f({parameters}):\n" + "".join(f"    {line.format(n)}\n" for n in range(count)) + "    return x"
    )


@pytest.fixture
def compiled(monkeypatch):
    """What the specialiser gave, for each compilation."""
    found, specialise = [], compiler.specialise
    monkeypatch.setattr(compiler, "specialise", lambda *given: found.append(specialise(*given)) or found[-1])
    return found


def calls_in(specialised):
    return sum(isinstance(op, ops.Call) for op in specialised.graph.body.walk())


@pytest.mark.parametrize("line", ["x = helper(x, 3)", "x = helper(x, {0})", "x = helper(x, {0}.5)"])
def test_a_large_helper_is_compiled_once_for_many_calls(line, mode, compiled):
    agree(calling(LARGE, line, 100), (1.0,), modes=[mode])
    assert calls_in(compiled[-1]) >= 97 and len(compiled[-1].graph.with_callees()) == 2


def test_a_chain_of_helpers_that_each_call_the_next_twice_is_linear(mode, compiled):
    for depth in (8, 16):
        chain = "".join(f"def f{n + 1}(x): return f{n}(x) - f{n}(x * 0.5)\n" for n in range(depth))
        agree(program(f"def f0(x): return x * x\n{chain}f = f{depth}"), (1.5,), modes=[mode])
    short, long = (x.assessment.work for x in compiled)
    assert long < 3 * short


@pytest.mark.parametrize(
    "function",
    [
        calling("def helper(x): return x * 0.5 + 1\n", "x = helper(x)", 100),
        calling(LARGE, "x = helper(x, 3)", 3),
        program(f"{LARGE}def f(x):\n    for i in range(100):\n" + "        x = helper(x, i)\n" * 8 + "    return x"),
    ],
    ids=["small", "few calls", "in a loop"],
)
def test_a_helper_is_inlined_where_that_pays(function, mode, compiled):
    agree(function, (1.0,), modes=[mode])
    assert not calls_in(compiled[-1])


def test_sizes_that_differ_are_passed_at_run_time(mode, compiled):
    function = calling(f"def helper(x):\n{ARRAY_LINES}    return x[1:]\n", "x = helper(x)", 20)
    agree(function, (np.arange(30.0),), modes=[mode])
    assert calls_in(compiled[-1]) == 17 and len(compiled[-1].graph.with_callees()) == 2


@pytest.mark.parametrize(
    ("result", "line"),
    [("x + len((0,) * k)", "x = helper(x, {0} % 5)"), ("x, k + 1", "x, n = helper(x, {0} % 5); x += len((0,) * n)")],
    ids=["inside", "in its result"],
)
def test_a_constant_that_is_needed_stays_one(result, line, mode, compiled):
    agree(calling(LARGE.replace("return x", f"return {result}"), line, 15), (1.0,), modes=[mode])
    assert calls_in(compiled[-1])


def test_a_called_helper_changes_its_callers_objects(mode, compiled):
    helper = f"def helper(x, k, seen, a):\n{SCALAR_LINES}    seen['x'] += x\n    a[k] += x\n    return x, a\n"
    body = "    x, a = helper(x, 1, seen, a)\n" * 12
    agree(program(f"{helper}def f(x, a):\n    seen = {{'x': x}}\n{body}    return seen, a"), (1.0, A), modes=[mode])
    assert calls_in(compiled[-1])


@pytest.mark.parametrize("made", ["a[1:]", "(x, 1)", "lambda: a"])
@pytest.mark.parametrize("result", ["{}", "given", "[{}]", "given is again"])
def test_an_object_stays_one_across_a_call(made, result, compiled):
    helper = f"def helper(x, k, a, given, again):\n{SCALAR_LINES}    return x, {result.format(made)}\n"
    body = f"    given = {made}\n" + "    x, found = helper(x, 1, a, given, given)\n" * 12
    logs = "    for _ in range(40):\n        log.append(found)\n    return found, given"
    function = program(f"{helper}def f(x, a, log):\n{body}{logs}")

    def seen(function):
        found, given = function(1.0, A, log := [])
        return found is given, found is True, all(x is found for x in log)

    assert seen(jit(function, fullgraph=True)) == seen(function)
    assert calls_in(compiled[-1]) or result != "{}" or "lambda" in made


def test_python_takes_over_inside_a_called_helper(mode, compiled):
    helper = "def helper(x):\n" + "    x = x * 3 + 1\n    x = x // 2\n" * 15 + "    return x\n"
    function = calling(helper, "x = helper(x)", 12)
    assert jit(function, mode=mode)(5) == function(5) > 2**64
    assert calls_in(compiled[0])


def test_a_helper_that_needs_python_is_inlined(mode, compiled):
    helper = LARGE.replace("return x", "print(end='')\n    return x + A.sum()").replace("A.", "np.ones(9999).")
    agree(calling(helper, "x = helper(x, 3)", 8), (1.0,), (1.0,), modes=[mode], fullgraph=False)
    assert not any(map(calls_in, compiled))


@pytest.mark.parametrize("failing", [0, 5, 23])
def test_a_traceback_has_every_frame(failing, mode, compiled):
    helper = f"def inner(x, k):\n{SCALAR_LINES}    return x / k\ndef helper(x, k):\n" + "    x = inner(x, k - 1)\n" * 8
    function = calling(f"{helper}    return x\n", "x = helper(x, k - {0})", 24, "x, k")

    def frames(function):
        with pytest.raises(ZeroDivisionError) as caught:
            function(1.0, failing + 1.0)
        return [(x.name, x.lineno) for x in traceback.extract_tb(caught.tb) if x.filename == "<string>"]

    assert frames(jit(function, mode=mode, fullgraph=True)) == frames(function)
    assert calls_in(compiled[-1])


def test_a_handler_takes_the_error_of_a_called_helper(mode, compiled):
    body = "".join(f"        x = helper(x, k - {n})\n" for n in range(40))
    source = f"def f(x, k):\n    try:\n{body}    except ZeroDivisionError:\n        return -x\n    return x"
    agree(program(LARGE.replace("return x", "return x / k") + source), (1.0, 50.0), (1.0, 20.0), modes=[mode])
    assert calls_in(compiled[-1])


@pytest.mark.parametrize("made", ["a[1:]", "(a[0], 1)"])
def test_an_argument_stays_one_object_on_a_path_that_was_not_traced(made, observing):
    helper = f"def helper(x, given, rare):\n{SCALAR_LINES.replace('k', '1')}    if rare > 0:\n"
    helper += "        return np.sum(np.sort(A)), given\n    return x, None\n"
    body = f"    given = {made}\n" + "".join(f"    x, found = helper(x, given, a[0] - {23 - n}.5)\n" for n in range(24))
    function = program(f"A = np.ones(3)\n{helper}def f(x, a):\n{body}    return found, given")
    jitted = jit(function, mode="PIJit")
    assert all(jitted(1.0, A)[0] is None for _ in range(3)) and jitted.cache_info().compiles
    found, given = jitted(1.0, A + 1)
    assert found is given


def best_cut(values, least):
    best, place = -1.0, 0
    for k in range(least, len(values) - least + 1):
        gap = abs(values[:k].mean() - values[k:].mean())
        if gap > best:
            best, place = gap, k
    return place


def cuts(values, depth=0):
    if len(values) < 4:
        return depth
    place = best_cut(values, 2)
    return max(cuts(values[:place], depth + 1), cuts(values[place:], depth + 1))


def test_a_helper_with_loops_is_called_from_a_recursion_and_inlined_elsewhere(mode, compiled):
    values = np.arange(40.0) ** 2 % 17
    agree(cuts, (values,), modes=[mode])
    assert sorted(graph.name for graph in compiled[-1].graph.with_callees()) == ["best_cut", "cuts", "cuts"]
    agree(lambda values: best_cut(values, 2), (values,), modes=[mode])
    assert not calls_in(compiled[-1])
