"""Stacks of frames, thrown exceptions, the places that Python reports, and how long values live."""

import gc
import sys
import traceback
import warnings
import weakref
from types import FunctionType

import pytest
from frontend.running import MODES, Stepper, describe, run, start

from jitfront.frontend.callers import caller_at
from jitfront.frontend.resume import resume, with_traceback_at

each_mode = pytest.mark.parametrize("mode", MODES)


def places(error, *functions):
    names = {function.__name__ for function in functions}
    entries = traceback.extract_tb(error.__traceback__)
    return [(entry.filename, entry.name, entry.lineno) for entry in entries if entry.name in names]


def raised_by(function, *arguments):
    with pytest.raises(Exception) as caught:
        function(*arguments)
    return caught.value


def inner(x):
    return 12 // abs(x)


def middle(x):
    try:
        return [1, inner(x)]
    finally:
        x = None


def outer(xs):
    results = []
    for x in xs:
        try:
            results.append(middle(x))
        except ZeroDivisionError as error:
            results.append(repr(error))
    return results, sys.exception()


def stack(mode, xs):
    calls = [(outer, xs, middle), (middle, xs[0], inner), (inner, xs[0], abs)]
    return [Stepper(start(f, mode, x)).advance_to_call_of(callee) for f, x, callee in calls]


@each_mode
@pytest.mark.parametrize("xs", [[3, 0, 4], [0, 6]])
def test_outer_frames_receive_the_result_or_the_exception(mode, xs):
    assert resume(stack(mode, xs)) == outer(xs)


@each_mode
def test_traceback_through_a_stack(mode):
    got, expected = raised_by(resume, stack(mode, ["a"])), raised_by(outer, ["a"])
    assert places(got, outer, middle, inner) == places(expected, outer, middle, inner)


@each_mode
def test_thrown_reaches_a_handler(mode):
    assert resume(stack(mode, [3, 4]), ZeroDivisionError(1)) == (["ZeroDivisionError(1)", [1, 3]], None)


@each_mode
def test_thrown_from_a_caller_names_its_line_once(mode):
    line = inner.__code__.co_firstlineno + 1
    thrown = raised_by(caller_at(inner.__code__, line, globals(), ()), abs, "a")
    got, expected = raised_by(resume, stack(mode, ["a"]), thrown), raised_by(outer, ["a"])
    assert got is thrown
    assert places(got, outer, middle, inner) == places(expected, outer, middle, inner)


@each_mode
def test_thrown_at_the_head_of_a_loop(mode):
    def f():
        try:
            for _ in range(3):
                pass
        except KeyboardInterrupt:
            return "interrupted"

    stepper = Stepper(start(f, mode))
    while not hasattr(stepper.frame.cfg.blocks[stepper.frame.block].terminator, "iterator"):
        stepper.step()
    assert resume([stepper.frame], KeyboardInterrupt()) == "interrupted"


@each_mode
def test_thrown_gets_the_handled_exception_as_its_context(mode):
    frames = stack(mode, [1])
    try:
        raise KeyError
    except KeyError as handled:
        assert raised_by(resume, frames, OSError()).__context__ is handled


@each_mode
def test_generator_does_not_keep_its_callers_exception(mode):
    def generator():
        yield run(outer, mode, [0])
        yield sys.exception()

    steps = generator()
    try:
        raise KeyError
    except KeyError as handled:
        assert next(steps)[1] is handled
    assert next(steps) is None


def spread_over_lines(a, b, c):
    return (
        1
        + a
        .real
        + [
            1 / b,
        ][c]
    )  # fmt: skip


@each_mode
@pytest.mark.parametrize("arguments", [(None, 1, 0), (1, 0, 0), (1, 1, 5)])
def test_lines_within_an_expression(mode, arguments):
    got, expected = raised_by(run, spread_over_lines, mode, *arguments), raised_by(spread_over_lines, *arguments)
    assert places(got, spread_over_lines) == places(expected, spread_over_lines)


@each_mode
def test_warnings_name_the_users_line(mode):
    def f():
        warnings.warn(*["careful"], stacklevel=1)

    with pytest.warns(UserWarning) as caught:
        run(f, mode)
    assert (caught[0].filename, caught[0].lineno) == (__file__, f.__code__.co_firstlineno + 1)


@each_mode
def test_names_that_are_not_identifiers(mode):
    odd = "a'\n\"); b"
    code = (lambda x: x.attribute + name).__code__  # noqa: F821
    code = code.replace(co_name=odd, co_qualname=odd, co_filename=odd, co_names=(odd, f"{odd}!"))
    assert run(FunctionType(code, {f"{odd}!": 2}), mode, type("Holder", (), {odd: 1})) == 3


class Noisy:
    def __init__(self, log, name):
        self.log, self.name = log, name

    def __del__(self):
        self.log.append(f"free {self.name}")


def closing(log):
    try:
        yield from range(3)
    finally:
        log.append("closed")


def frees_temporaries(log):
    log.append(Noisy(log, "a").name)
    b, c = map(Noisy, (log, log), "bc")
    del b
    d = Noisy(log, "d") if log else c
    d = log.append("replacing")
    return d


def keeps_a_comprehensions_variable(log):
    [log.append(item.name) for item in map(Noisy, (log, log), "ab")]
    log.append("after")


def closes_generators(log):
    for _ in closing(log):
        log.append("breaking")
        break
    try:
        for _ in closing(log):
            raise KeyError
    except KeyError:
        log.append("caught")
    for _ in closing(log):
        return log.append("returning")


def abandons_a_generator(log):
    for _ in closing(log):
        raise KeyError


@each_mode
@pytest.mark.parametrize(
    "f", [frees_temporaries, keeps_a_comprehensions_variable, closes_generators, abandons_a_generator]
)
def test_values_are_freed_when_python_frees_them(mode, f):
    def log_of(action):
        log = []
        try:
            action(log)
        except KeyError:
            log.append("failed")
        return log

    assert log_of(lambda log: run(f, mode, log)) == log_of(f)


@pytest.mark.parametrize("keywords", [(), ("b",), ("not a name", "b")])
def test_caller_at(keywords):
    def spy(*arguments, **named):
        frame = sys._getframe(1)
        return arguments, named, frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno, frame.f_globals

    namespace, split = {}, 3 - len(keywords)
    passed = (1, 2, 3)[:split], dict(zip(keywords, (1, 2, 3)[split:]))
    assert caller_at(inner.__code__, 77, namespace, keywords)(spy, 1, 2, 3) == (
        *passed,
        __file__,
        "inner",
        77,
        namespace,
    )


class NeedsArguments(Exception):
    def __init__(self, required):
        pass


class NotAnInstance(Exception):
    def __new__(cls):
        return 1


@pytest.mark.parametrize("value", [KeyError, KeyError(1), 5, int, NeedsArguments, NotAnInstance])
def test_with_traceback_at_makes_what_raise_makes(value):
    def plain():
        raise value

    error = with_traceback_at(value, [(outer.__code__, 5), (inner.__code__, 9)])
    assert places(error, outer, inner) == [(__file__, "outer", 5), (__file__, "inner", 9)]
    assert "line 9, in inner" in "".join(traceback.format_exception(error))
    assert describe(error) == describe(raised_by(plain))


def test_with_traceback_at_makes_no_cycle():
    gc.disable()
    try:
        reference = weakref.ref(with_traceback_at(NeedsArguments(1), [(inner.__code__, 1)] * 2))
        assert reference() is None
    finally:
        gc.enable()
