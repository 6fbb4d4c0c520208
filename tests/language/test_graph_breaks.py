"""`match` compiles. A class statement, `locals()` and the like cost only themselves."""

import abc
import collections
import collections.abc
import dataclasses
import enum
import functools
import gc
import json
import sys
import weakref

import numpy as np
import pytest
from oracle import agree

from jitfront import CompileError, explain, jit

Pair = collections.namedtuple("Pair", "left right")
Mode = enum.Enum("Mode", "FAST EXACT")
X = np.arange(5.0)


@dataclasses.dataclass
class Damped:
    rate: float
    steps: int = 1


class Plain:
    __match_args__ = ("size",)

    def __init__(self, **fields):
        vars(self).update(fields)

    def __eq__(self, other):
        return type(other) is Plain and vars(self) == vars(other)


class Totals:
    def __init__(self):
        self.sum = 0.0


def python(value):
    sys._getframe()  # so that it is not compiled
    return value


def settled(function, *arguments, mode):
    """The jitted function and its report, once it has agreed with the plain one for a few calls."""
    jitted = jit(function, mode=mode)
    for _ in range(4):
        assert jitted(*arguments) == function(*arguments)
    report = explain(jitted, *arguments)
    assert "whole function" not in str(report)
    return jitted, report


def python_lines(report, function):
    return {fallback.line - function.__code__.co_firstlineno for fallback in report.fallbacks}


def classify(subject):
    match subject:
        case Damped(rate, steps=2) | Pair(rate, 0) if rate > 0:
            return "rate", rate
        case Plain(size):
            return "plain", size
        case np.ndarray(shape=(_, columns)):
            return "matrix", columns
        case bool() | None:
            return "flag", subject
        case int(number) | float(number):
            return "number", number
        case [first, *_, (a, b)]:
            return "ends", first + a + b
        case [first, *rest]:
            return "sequence", first, rest
        case {"gain": gain, **rest}:
            return "mapping", gain, rest
        case Damped() | Plain() | dict() | Pair():
            return "other"
        case "a" | Mode.FAST:
            return "value"
    return None


SUBJECTS = [
    *(Damped(0.5, 2), Damped(-0.5, 2), Pair(1.5, 0), Plain(size=3), Plain(), np.ones((2, 3)), True, np.float64(2)),
    *([1.0, 2.0, (3, 4)], (1, 2), {"gain": 2.0, "shift": 1}, {"shift": 1}, "b", Mode.FAST),
]


def test_the_usual_patterns_compile():
    agree(classify, *[(subject,) for subject in SUBJECTS])


def test_a_subject_whose_type_or_length_depends_on_the_run():
    def f(x):
        total, seen = 0.0, []
        for value in x:
            match Damped(value, 2) if value > 2 else value if value > 0 else None:
                case Damped(rate):
                    seen.append(rate)
                case float(number):
                    total += number
        match seen:
            case [*_, last]:
                return total + last
        return total

    agree(f, (X,), (X - 2,))


class Computed:
    @property
    def size(self):
        raise AttributeError

    __match_args__ = ("size", "size")


def test_other_patterns_are_left_to_python(mode):
    def f(subject, cls):
        match subject:
            case Computed(size=1) | {1: _, Mode.FAST.value: _} | cls(_, _):
                return True
        return False

    for subject, cls in [(Computed(), str), ({1: 2, 3: 4}, str), (Plain(size=1), Plain), (1, int), (1, (int, str))]:
        agree(f, lambda: (subject, cls), modes=[mode], fullgraph=False)  # noqa: B023
    with pytest.raises(CompileError, match=r"\[match\]"):
        jit(f, mode=mode, fullgraph=True)(Plain(size=1), Plain)


def test_changed_match_args_are_seen(mode, monkeypatch):
    jitted, subject = jit(classify, mode=mode, fullgraph=True), Plain(size=1, other=2)
    assert jitted(subject) == ("plain", 1)
    monkeypatch.setattr(Plain, "__match_args__", ("other",))
    assert jitted(subject) == ("plain", 2)


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
@pytest.mark.parametrize("abstract", [collections.abc.Sequence, collections.abc.Mapping])
def test_a_class_that_is_registered_later(abstract, mode):
    class Late:
        pass

    def f(subject):
        match subject:
            case [*_] | {}:
                return True
        return False

    jitted = jit(f, mode=mode, fullgraph=True)
    assert not jitted(Late())
    abstract.register(Late)
    assert jitted(Late())


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
def test_isinstance_sees_a_later_registration(mode):
    Shape = abc.ABCMeta("Shape", (), {})
    Round, Late, Later = abc.ABCMeta("Round", (Shape,), {}), type("Late", (), {}), type("Later", (), {})
    jitted = jit(lambda x: (isinstance(x, (int, Shape)), issubclass(type(x), Shape)), mode=mode, fullgraph=True)
    assert jitted(Late()) == jitted(1.0) == (False, False)
    Round.register(Late)
    assert jitted(Late()) == (True, True) and jitted(1.0) == (False, False)
    assert jitted.cache_info().compiles == 3

    def registers(x, register):
        return isinstance(x, Shape), register(Later), isinstance(x, Shape)

    assert jit(registers, mode=mode)(Later(), functools.cache(Shape.register)) == (False, Later, True)


def test_a_new_class_in_every_call_is_neither_compiled_for_nor_kept(mode):
    made = []

    def f(x):
        total = 0.0
        for value in x:
            total += value * value

        class Scaled(Plain):
            def size(self):
                return total

        class Result(Pair):
            __slots__ = ()

        made.extend(map(weakref.ref, (Scaled, Result)))
        result = Result(Scaled().size(), 1)
        for value in x:
            total += value
        return float(result.left + total)

    x = np.arange(20_000.0)
    jitted, report = settled(f, x, mode=mode)
    assert python_lines(report, f).isdisjoint({1, 2, 3, 14, 15})
    compiles = jitted.cache_info().compiles
    assert all(jitted(x) == f(x) for _ in range(5)) and jitted.cache_info().compiles == compiles
    gc.collect()
    assert not any(reference() for reference in made)


def test_a_hot_method_of_a_new_class_is_not_compiled_again_and_again(mode, observing, cost_model, caplog):
    def f(x):
        class Filter:
            rate = 0.5

            def run(self):
                total = 0.0
                for value in x:
                    total = self.rate * total + value
                return total

        return Filter().run()

    jitted, x = jit(f, mode=mode), np.ones(10_000)
    with caplog.at_level("INFO", "jitfront"):
        assert all(jitted(x) == f(x) for _ in range(7)) and caplog.records
        caplog.clear()
        assert all(jitted(x) == f(x) for _ in range(3)) and not caplog.records


def test_variables_reach_locals_and_eval(mode):
    scale = 2

    def f(x):
        best = 0.0
        for i in range(len(x)):
            if x[i] < 0:
                negative = i
            best = max(best, x[i] * scale)
        exec("best = extra = best + 1")
        return "{best} {i} {scale}".format(**locals()), dir(), eval("best + len(x)"), best

    for x in (np.arange(20_000.0), np.arange(20_000.0) - 1):
        assert python_lines(settled(f, x, mode=mode)[1], f) == {6, 7}


@pytest.mark.parametrize("call", ["locals()", "vars()", "dir()", "eval('x')", "exec('x', {})", "breakpoint()"])
def test_under_fullgraph_the_error_names_the_builtin(call, mode):
    with pytest.raises(CompileError, match=rf"compile {call.partition('(')[0]}\(\), which looks at a running frame \["):
        jit(eval(f"lambda x: {call}"), mode=mode, fullgraph=True)(X)


def test_the_users_own_eval_compiles_until_it_is_deleted(mode):
    namespace = {"__name__": __name__}
    exec("def eval(x): return 1.0\ndef f(x): return eval('x') + 1", namespace)
    assert jit(namespace["f"], mode=mode, fullgraph=True)(5.0) == 2
    jitted = jit(namespace["f"], mode=mode)
    assert jitted(5.0) == 2
    del namespace["eval"]
    assert jitted(5.0) == 6


def test_a_builtin_that_comes_under_another_name(mode):
    def f(x, run):
        total = (x * 2).sum()
        return run("total") + total

    agree(f, *[(X, eval)] * 3, modes=[mode], fullgraph=False)


def test_exec_keeps_its_variables_when_a_loop_turns_native(mode, observing, cost_model):
    def f(x):
        total = 0.0
        for step in range(30):
            exec("count = locals().get('count', 0) + step")
            for value in x:
                total += value * step
        return total, locals().get("count"), dir()

    assert python_lines(settled(f, np.arange(2000.0), mode=mode)[1], f) == {3, 6}


def test_a_breakpoint_sees_the_variables(mode, monkeypatch):
    def f(x):
        total = (x * 2).sum()
        breakpoint()
        return x.max() if total else 0

    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(sys._getframe(1).f_locals["total"]))
    settled(f, np.ones(20_000), mode=mode)
    assert set(seen) == {40_000}


def test_an_error_reaches_except_star():
    def f(x, place):
        total = x.sum()
        try:
            total += x[place]
        except* IndexError as group:
            total = len(group.exceptions)
        return total

    agree(f, (X, 1), (X, 9), (X, 9), (X, 2), fullgraph=False)


def test_keywords_stay_native_after_python_has_run(mode):
    def scaled(x, gain, **others):
        return (x * gain).sum() + next(iter(others.values()))

    def f(x, options, change):
        total = 0.0
        for step in python(range(3)):
            total += scaled(x, **options)
            python(change)(options, step)
        return total

    def reorder(options, step):
        options["a"] = options.pop("a")

    x, options = np.ones(20_000), {"gain": 2.0, "a": 1.0, "b": 5.0}
    assert 3 not in python_lines(settled(f, x, options, lambda *_: None, mode=mode)[1], f)
    for change in (reorder, lambda options, step: options.update(gain=step), lambda options, _: options.pop("a", 0)):
        agree(f, *[lambda: (X, dict(options), change)] * 3, modes=[mode], fullgraph=False)  # noqa: B023


def test_containers_become_objects_only_at_the_fallback(mode):
    def f(x):
        items, table, totals, last = [], {"count": 0}, Totals(), 0.0
        for value in x:
            items.append(float(value))
            table["count"] += 1
            totals.sum += value
            last = value
        table["items"] = same = items
        python(locals())["table"]["items"].append(python(lambda: last)())
        same.append(totals.sum)
        return json.dumps(table), items is table["items"]

    _, report = settled(f, np.arange(20_000.0), mode=mode)
    assert "pycall" not in report.ir[: report.ir.index("continue")]


def grow(items):
    python(items).append(-1.0)


@pytest.mark.parametrize(
    ("alias", "call"),
    [
        ("other = items if x[0] else [1.0]", "python(items).append(7.0)"),
        ("other = items if x[0] else None", "python(items).append(7.0)"),
        ("other = [items for _ in x]", "python(items).append(7.0)"),
        ("other = iter(items)", "python(items).append(7.0)"),
        ("other = items", "grow(items)"),
        ("other = items", "x[0] and python(items).append(7.0)"),
        ("other = items", "[python(items).append(7.0) for _ in x]"),
    ],
)
def test_every_alias_sees_what_python_does_to_a_list(alias, call):
    body = ["items = [float(value) for value in x if value]", alias, call, "return items, other and [*other]"]
    exec("\n    ".join(["def f(x):", *body]), globals(), namespace := {})
    agree(namespace["f"], (X + 1,), (X + 1,), (X,), modes=["PIJit"], fullgraph=False)
