"""Compiles LLVM text on a second thread, which exists only while there is work for it.

Whoever needs a job's code runs the job itself, unless that thread is at it. So nothing depends on the thread, which
may never start, or be lost in a fork. Waiting is done by polling, which neither Ctrl-C nor a fork can leave broken.
"""

from __future__ import annotations

import _thread
import atexit
import collections
import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinFunctionType

from jitfront.codegen import disk_cache
from jitfront.codegen.llvm import backend
from jitfront.codegen.llvm.backend import Effort, timed
from jitfront.codegen.system import threads

_POLL_INTERVAL = 0.0002  # seconds
_TURN = 0.0007  # seconds for which `give_way` lets its caller run
_MOST_IDLE_POLLS = 5000  # for which a caller waits while the thread is outside LLVM


class Job:
    """One LLVM module. `code` is `header` and its object code, once it is done. With a `name` that goes on disk too."""

    def __init__(self, text: str, effort: Effort, name: str = "", header: bytes = b"", code: bytes = b"") -> None:
        self.text, self.effort, self.name, self._header, self.code = text, effort, name, header, code
        self.is_taken = False  # then the thread leaves it alone
        self.is_urgent = False  # then `finish` saves it, since the thread would wait for the GIL at each system call
        self._is_saved = bool(code) or not name

    def keep(self, code: bytes) -> None:
        self.code = self._header + code

    def save(self) -> None:
        if not self._is_saved:
            self._is_saved = True
            disk_cache.store(self.name, self.code)


class _State:
    """A forked child starts with a new one."""

    def __init__(self) -> None:
        self.queue: collections.deque[weakref.ref[Job]] = collections.deque()  # a job that nobody holds is dropped
        self.running = _thread.allocate_lock()  # only the thread takes it
        self.current: Job | None = None
        self.native_id: int | None = None  # of the latest thread; 0 until that has begun
        self.stopping: set[int] = set()  # the threads that are about to fork or exit
        self.gave_way = 0.0


_state = _State()


def is_available() -> bool:
    """Not so near a fork or the exit, nor if a library such as gevent has put something else in place of threads."""
    is_real = isinstance(_thread.start_new_thread, BuiltinFunctionType)
    return is_real and not _state.stopping and threading.main_thread().is_alive()


def give_way() -> None:
    """For Python code that runs beside urgent jobs. Each needs the GIL a few times, and would wait 5 ms each time."""
    if (_state.running.locked() or _state.native_id == 0) and time.monotonic() > _state.gave_way + _TURN:
        time.sleep(1e-6)  # the system makes that long enough for the thread to wake
        _state.gave_way = time.monotonic()


def _work(state: _State) -> None:
    state.native_id = threading.get_native_id()
    if not state.running.acquire(blocking=False):
        return
    try:
        threads.block_signals()  # they are to interrupt the program's own threads
        while state.queue and is_available():
            state.current = job = state.queue.popleft()()
            if job and not job.is_taken and not job.code:
                try:
                    job.keep(backend.BACKGROUND.emit(job.text, job.effort, {}, None, as_object=True))
                    if not job.is_urgent:
                        job.save()
                except Exception:
                    job.is_taken = True  # whoever needs it will meet the error
    finally:
        state.current = None
        state.running.release()


def start(jobs: Iterable[Job], urgent: bool = False) -> bool:
    """Have the thread do those that are not done. Gives False if it cannot."""
    state, queued = _state, _state.queue.copy()
    wanted = []
    for job in jobs:
        if not job.code and not job.is_taken:
            job.is_urgent |= urgent
            wanted.append(weakref.ref(job))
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
        if not job.code:
            job.keep(backend.compile_text(job.text, job.effort, seconds))
        job.save()
        return job.code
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
    return _state.native_id is not None and threads.is_still_running(_state.native_id)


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
threads.around_forks(_stop, _after_fork_in_parent, _after_fork_in_child)
