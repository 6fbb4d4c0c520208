"""The way back from compiled code to Python, in frames that carry the user's file, function name and line."""

from __future__ import annotations

import ast
import functools
import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, TracebackType

from jitfront.frontend import protocol
from jitfront.frontend.callers import CALLER_PARAMETERS
from jitfront.frontend.cfg import CFG
from jitfront.frontend.continuation import Continuation, generate
from jitfront.frontend.emit.scheduling import emit_code
from jitfront.frontend.syntax import compile_function, define, placed_at
from jitfront.records import dataclass

CONSTRUCTED = "$constructed"
"""Among the registers of a frame that is calling a class: the instance whose `__init__` is running."""


@dataclass
class Frame:
    """A call in progress. `index == len(instructions)` is the terminator; registers that are not given are unbound."""

    function: FunctionType
    cfg: CFG
    block: int
    index: int
    registers: dict[str, object]
    consumer: str | None = None
    """For a generator: the iterator's register in the frame before it, which is at the head of its loop."""


_continuations: weakref.WeakKeyDictionary[CFG, dict[tuple[object, ...], Continuation]] = weakref.WeakKeyDictionary()
_codes: weakref.WeakKeyDictionary[CFG, CodeType] = weakref.WeakKeyDictionary()


def as_function(cfg: CFG, function: FunctionType) -> FunctionType:
    """A function with the parameters of `cfg.code` that runs `cfg`, and is otherwise as `function` is now."""
    code = _codes.get(cfg) or _codes.setdefault(cfg, emit_code(cfg.code, cfg.blocks, 0))
    closure = function.__closure__ if code.co_freevars else None
    result = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__dict__ = {"cfg": cfg}  # which keeps the constants of the code alive
    result.__kwdefaults__, result.__qualname__ = function.__kwdefaults__, function.__qualname__
    return result


def resume(frames: Sequence[Frame], thrown: BaseException | None = None) -> object:
    """Finishes the calls in `frames`, outermost first, and returns the outermost's result.

    The innermost starts at its instruction, or acts as if that had raised `thrown`. Each of the others is suspended in
    a call, which receives the result or the exception of the frame after it.
    """
    # `partial` has no frame, so the frames call each other directly, as tracebacks and `stacklevel` expect.
    rest = None if thrown is None else _with_error(protocol.reraise, _as_raised_in(frames[-1], thrown))
    del thrown
    return _chained(frames, rest)()


def _with_error(function: Callable[[BaseException], object], error: BaseException) -> Callable[[], object]:
    """A call that lets go of the error. Otherwise its traceback would keep the resumed frames' variables alive."""
    return map(function, map(list.pop, [[error]])).__next__


def resume_stacks(stacks: Sequence[Sequence[Frame]], thrown: BaseException | None) -> object:
    """`resume` for frames that may be too many to nest. The stacks come innermost first, and run one by one."""
    outcome: Callable[[], object] = functools.partial(resume, stacks[0])
    if thrown is not None:
        outcome = _with_error(functools.partial(resume, stacks[0]), thrown)
    del thrown
    for frames in stacks[1:]:
        try:
            outcome = iter((outcome(),)).__next__  # gives the result again, with no frame of its own
        except BaseException as error:
            outcome = _with_error(protocol.reraise, error)
        outcome = _chained(frames, outcome)
    return outcome()


def continuation_of(frame: Frame, suspended: bool) -> Continuation:
    bound = [name for name, value in frame.registers.items() if value is not protocol.UNBOUND and name != CONSTRUCTED]
    known, place = _continuations.setdefault(frame.cfg, {}), (frame.block, frame.index, suspended)
    if (key := (*place, *bound)) not in known:
        known[key] = generate(frame.cfg, *place, bound)
    return known[key]


def _chained(frames: Sequence[Frame], rest: Callable[[], object] | None) -> Callable[[], object]:
    generator: dict[str, object] = {}
    for frame in reversed(frames):
        frame.registers.update(generator)
        if rest and CONSTRUCTED in frame.registers:  # `map` has no frame either
            rest = map(protocol.initialised, [frame.registers[CONSTRUCTED]], map(operator.call, [rest])).__next__
        code, registers = continuation_of(frame, rest is not None)
        run = FunctionType(code, frame.function.__globals__, closure=frame.function.__closure__)
        run.__dict__ = {"cfg": frame.cfg}
        rest = functools.partial(run, [frame.registers[register] for register in registers], rest)
        frame.registers = {}  # The code empties its list, and then alone holds the values.
        generator, rest = ({frame.consumer: rest()}, None) if frame.consumer else ({}, rest)
    assert rest is not None
    return rest


def _as_raised_in(frame: Frame, error: BaseException) -> BaseException:
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code.co_varnames != CALLER_PARAMETERS:
        entry = entry.tb_next
    if entry is not None and entry.tb_frame.f_code.co_qualname == frame.cfg.code.co_qualname:
        # The resumed frame takes the place of its stand-in, and of whatever caught the error on its way here.
        BaseException.with_traceback(error, entry.tb_next)
    if error.__context__ is None and sys.exception() is not error:
        BaseException.__setattr__(error, "__context__", sys.exception())
    return error


@functools.cache
def _generator_template() -> CodeType:
    return compile_function(define("place", [], [ast.Expr(ast.Yield())]), 1)


def with_traceback_at(error_or_class: object, places: Sequence[tuple[CodeType, int]]) -> BaseException:
    """What `raise error_or_class` would raise, having passed through `places`, outermost first."""
    error = _instance_to_raise(error_or_class)
    traceback = error.__traceback__
    for code, line in reversed(places):
        # The frame of a generator that never ran has no caller, so the traceback keeps nothing else alive.
        generator = FunctionType(placed_at(_generator_template(), code, line), {})()
        traceback = TracebackType(traceback, generator.gi_frame, generator.gi_frame.f_lasti, line)
    return BaseException.with_traceback(error, traceback)


def _instance_to_raise(value: object) -> BaseException:
    if isinstance(value, BaseException):
        return value
    if not (isinstance(value, type) and issubclass(value, BaseException)):
        return TypeError("exceptions must derive from BaseException")
    try:
        instance: object = value()
    except BaseException as error:
        assert error.__traceback__ is not None
        return BaseException.with_traceback(error, error.__traceback__.tb_next)
    if isinstance(instance, BaseException):
        return instance
    return TypeError(f"calling {value!r} should have returned an instance of BaseException, not {type(instance)!r}")
