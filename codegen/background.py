"""Compiles LLVM text on a second thread, which exists only while there is work for it.

Whoever needs a job's code runs the job itself, unless that thread is at it. So nothing depends on the thread, which
may never start, or be lost in a fork. Waiting is done by polling, which neither Ctrl-C nor a fork can leave broken.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import collections
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import BuiltinFunctionType

from jitfront.codegen import disk_cache
from jitfront.codegen.llvm import backend
from jitfront.codegen.llvm.backend import Effort, timed

_POLL_INTERVAL = 0.0002  # seconds
_MOST_IDLE_POLLS = 5000  # for which a caller waits while the thread is outside LLVM


class Job:
    """One LLVM module. `code` is `header` and its object code, once it is done. With a `name` that goes on disk too."""

    def __init__(self, text: str, effort: Effort, name: str = "", header: bytes = b"", code: bytes = b"") -> None:
        self.text, self.effort, self.name, self._header, self.code = text, effort, name, header, code
        self.is_taken = False  # then the thread leaves it alone

    def keep(self, code: bytes) -> bytes:
        self.code = self._header + code
        if self.name:
            disk_cache.store(self.name, self.code)
        return self.code


class _State:
    """A forked child starts with a new one."""

    def __init__(self) -> None:
        self.queue: collections.deque[weakref.ref[Job]] = collections.deque()  # a job that nobody holds is dropped
        self.running = _thread.allocate_lock()  # only the thread takes it
        self.current: Job | None = None
        self.native_id: int | None = None  # of the latest thread; 0 until that has begun
        self.stopping: set[int] = set()  # the threads that are about to fork or exit


_state = _State()


def is_available() -> bool:
    """Not so near a fork or the exit, nor if a library such as gevent has put something else in place of threads."""
    is_real = isinstance(_thread.start_new_thread, BuiltinFunctionType)
    return is_real and not _state.stopping and threading.main_thread().is_alive()


@contextlib.contextmanager
def sharing_the_gil() -> Iterator[None]:
    """For Python code that runs beside urgent jobs. Each needs the GIL a few times, and would wait 5 ms each time."""
    usual = sys.getswitchinterval()
    try:
        sys.setswitchinterval(min(usual, _POLL_INTERVAL))
        yield
    finally:
        sys.setswitchinterval(usual + 1e-7)  # Python rounds it down to microseconds


def _work(state: _State) -> None:
    state.native_id = threading.get_native_id()
    if not state.running.acquire(blocking=False):
        return
    try:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, range(1, 32))  # they are to interrupt the program's own threads
        while state.queue and is_available():
            state.current = job = state.queue.popleft()()
            if job and not job.is_taken and not job.code:
                try:
                    job.keep(backend.BACKGROUND.emit(job.text, job.effort, {}, None, as_object=True))
                except Exception:
                    job.is_taken = True  # whoever needs it will meet the error
    finally:
        state.current = None
        state.running.release()


def start(jobs: Iterable[Job], urgent: bool = False) -> bool:
    """Have the thread do those that are not done. Gives False if it cannot."""
    state, queued = _state, _state.queue.copy()
    wanted = [weakref.ref(job) for job in jobs if not job.code and not job.is_taken]
    if urgent:
        state.queue.extendleft(reversed(wanted))
    else:
        state.queue.extend([job for job in wanted if job not in queued])
    if state.queue and not state.running.locked():
        if not is_available():
            return False
        state.native_id = 0
        try:
            _thread.start_new_thread(_work, (state,))
        except RuntimeError:
            state.native_id = None
            return False
    return True


def finish(jobs: Sequence[Job], seconds: dict[str, float]) -> list[bytes]:
    """Their code. The thread works from the first job, and the caller from the last."""
    if shared := [job for job in jobs if not job.code][:-1]:
        start(shared, urgent=True)
    return [_code_of(job, seconds) for job in reversed(jobs)][::-1]


def _code_of(job: Job, seconds: dict[str, float]) -> bytes:
    job.is_taken = True
    try:
        if _state.current is job:
            with timed(seconds, "machine code"):
                _wait_while(lambda: _state.current is job)
        return job.code or job.keep(backend.compile_text(job.text, job.effort, seconds))
    finally:
        job.is_taken = False


def _wait_while(condition: Callable[[], object]) -> None:
    """Not for ever: the collector may run a finaliser on the thread, which in its turn may wait for the caller."""
    idle = 0
    while condition() and idle < _MOST_IDLE_POLLS:
        time.sleep(_POLL_INTERVAL)
        idle = 0 if backend.BACKGROUND.is_busy else idle + 1


def wait() -> None:
    """Until all that has been started is done. Benchmarks and tests call this."""
    while start(()) and (_state.queue or _state.running.locked()):
        time.sleep(10 * _POLL_INTERVAL)


def _thread_exists() -> bool:
    if _state.running.locked() or _state.native_id == 0:
        return True
    return _state.native_id is not None and os.path.exists(f"/proc/self/task/{_state.native_id}")


def _stop() -> None:
    """Let the thread end after its current job. It starts again when some code is next asked for."""
    _state.stopping.add(threading.get_ident())
    _wait_while(_thread_exists)
    _state.native_id = None


@atexit.register
def _stop_for_good() -> None:
    """LLVM must not be at work while its static objects are destroyed. The last job's code serves the next process."""
    while True:
        with contextlib.suppress(KeyboardInterrupt):
            return _stop()


def _after_fork_in_parent() -> None:
    _state.stopping.discard(threading.get_ident())


def _after_fork_in_child() -> None:
    global _state
    _state = _State()


# Python warns of a fork while another thread exists.
os.register_at_fork(before=_stop, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
