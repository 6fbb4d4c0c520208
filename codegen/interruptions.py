"""What can happen in the middle of compiling: another thread compiles or forks, or a signal handler or finaliser runs.

Any statement may also raise `KeyboardInterrupt`. So locks are taken by `with` on an object of C's, which leaves no gap,
and what is under way is read from the stack, not from flags that could stay set.
"""

from __future__ import annotations

import functools
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from jitfront.codegen.collector import collecting_rarely, restore_threshold
from jitfront.codegen.system import threads

P = ParamSpec("P")
T = TypeVar("T")

LOCK: Any = threading.RLock()
"""Held while compiling, and while importing any part of jitfront that loads late."""

INNER_LOCKS: list[Any] = []
"""Reentrant locks that are held briefly, and whose holder never waits for `LOCK`. No fork happens inside one."""

around_compiling: Callable[[], AbstractContextManager[None]] = nullcontext
"""A profile sets this, to keep that time apart."""

_MOST_NESTED = 2  # a handler that fires again and again would otherwise start one compilation inside the other
_FORK_PATIENCE = 3  # seconds


def compilation(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a function that compiles."""

    @functools.wraps(function)
    def compiling(*args: P.args, **kwargs: P.kwargs) -> T:
        with around_compiling(), LOCK, collecting_rarely():
            return function(*args, **kwargs)

    return compiling


_COMPILING = compilation(print).__code__  # the same for every marked function


def may_compile() -> bool:
    """False in a handler or finaliser that interrupted this thread where it cannot start another compilation."""
    codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(1))]
    return sum(code is _COMPILING for code in codes) < _MOST_NESTED and not _is_importing(sys._getframe(1))


def _is_importing(innermost: FrameType) -> bool:
    """Whether this stack is inside an import that jitfront began, so that some module that it needs is half made."""
    callee = ""
    for frame, _ in traceback.walk_stack(innermost):
        name = frame.f_globals.get("__name__")
        package = name.partition(".")[0] if isinstance(name, str) else ""
        if package == "jitfront" and (callee == "importlib" or frame.f_code.co_name == "<module>"):
            return True
        callee = package
    return False


def load_late(load: Callable[[], T]) -> T:
    """Import or build something in the middle of the user's call, which may be near the recursion limit."""

    def locked() -> T:
        with around_compiling(), LOCK:
            return load()

    try:
        return locked()
    except RecursionError:
        if LOCK._is_owned():
            raise
    loaded: list[T] = []
    thread = threading.Thread(target=lambda: loaded.append(locked()))  # whose stack is empty
    thread.start()
    thread.join()
    return loaded[0] if loaded else locked()


def reraise_from_handler(error: BaseException) -> None:
    """Raise the error if it came from a signal handler, as a timeout does: it is then no failure of ours."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    for each in filter(None, (error, error.__cause__)):  # Python 3.11 wraps what `__set_name__` raises
        codes = (frame.f_code for frame, _ in traceback.walk_tb(each.__traceback__))
        if isinstance(each, KeyboardInterrupt) or any(code in handlers for code in codes):
            raise each from None


_held_for_fork = threading.local()


def _before_fork() -> None:
    """Wait for another thread's compilation, but not for ever: it can run the user's code, which may wait for us."""
    held = _held_for_fork.locks = []
    while not LOCK.acquire(timeout=_FORK_PATIENCE):
        if not any(_is_importing(x) for thread, x in sys._current_frames().items() if thread != threading.get_ident()):
            break
    else:
        held.append(LOCK)
    for lock in INNER_LOCKS:
        lock.acquire()
        held.append(lock)


def _after_fork() -> None:
    for lock in vars(_held_for_fork).pop("locks", ()):
        lock.release()


def _after_fork_in_child() -> None:
    _after_fork()
    for lock in (LOCK, *INNER_LOCKS):
        if not lock._is_owned():
            lock._at_fork_reinit()
    restore_threshold()  # a thread that was compiling has not come along


threads.around_forks(_before_fork, _after_fork, _after_fork_in_child)
