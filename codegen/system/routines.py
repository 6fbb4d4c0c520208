"""What the run-time asks of the operating system, in its subset of Python. The tests of the system fold away."""

from __future__ import annotations

import time

from jitfront.codegen.runtime.machine import c, c_int, inline, provided, stack, word
from jitfront.codegen.system.host import HOST, LINUX, MACOS, WINDOWS

SECOND = 1_000_000_000  # ns
CLOCK = getattr(time, "CLOCK_UPTIME_RAW" if MACOS else "CLOCK_MONOTONIC", 0)  # macOS's other one has only microseconds
FOREVER = 0xFFFFFFFF  # as a timeout on Windows
HIGH_RESOLUTION, TIMER_ACCESS = 2, 0x1F0003  # of a timer there. Any other wait lasts up to 16 ms
PAGE, MADV_DONTNEED, MADV_HUGEPAGE = HOST.page_size, 4, 14
FE_INVALID = HOST.invalid_flag

# The words to set aside for each
LOCK_WORDS = CONDITION_WORDS = 16
FLOAT_MODE_WORDS = 8


@inline
def clock() -> int:
    """In nanoseconds, from some fixed time."""
    time = stack(2)
    if WINDOWS:
        c.QueryPerformanceCounter(time)
        c.QueryPerformanceFrequency(time + 8)
        ticks, rate = word[time], word[time, 1]
        return ticks // rate * SECOND + ticks % rate * SECOND // rate  # type: ignore[no-any-return]
    c.clock_gettime(CLOCK, time)
    return word[time] * SECOND + word[time, 1]  # type: ignore[no-any-return]


# Threads


@inline
def this_thread() -> int:
    """A number that is not 0."""
    return c_int.GetCurrentThreadId() if WINDOWS else c.pthread_self()  # type: ignore[no-any-return]


@inline
def start_thread(handle: int, routine: object, argument: int) -> int:
    """Whether it has started. Its handle is then at that address."""
    if WINDOWS:
        word[handle] = c.CreateThread(0, 0, routine, argument, 0, 0)
        return word[handle] != 0  # type: ignore[no-any-return]
    return not c_int.pthread_create(handle, 0, routine, argument)


@inline
def join_thread(handle: int) -> None:
    if WINDOWS:
        c.WaitForSingleObject(handle, FOREVER)
        c.CloseHandle(handle)
    else:
        c.pthread_join(handle, 0)


@inline
def yield_cpu() -> None:
    if WINDOWS:
        c.SwitchToThread()
    else:
        c.sched_yield()


@inline
def sleep(nanoseconds: int) -> None:
    """For less than a second."""
    if WINDOWS:
        timer, due = c.CreateWaitableTimerExW(0, 0, HIGH_RESOLUTION, TIMER_ACCESS), stack(1)
        word[due] = -(nanoseconds // 100)  # from now
        if c_int.SetWaitableTimer(timer, due, 0, 0, 0, 0):
            c.WaitForSingleObject(timer, FOREVER)
        c.CloseHandle(timer)
    else:
        c.usleep(nanoseconds // 1000)


@inline
def prepare_lock(lock: int, condition: int) -> None:
    if not WINDOWS:  # where zeros will do
        c.pthread_mutex_init(lock, 0)
        c.pthread_cond_init(condition, 0)


@inline
def acquire(lock: int) -> None:
    if WINDOWS:
        c.AcquireSRWLockExclusive(lock)
    else:
        c.pthread_mutex_lock(lock)


@inline
def release(lock: int) -> None:
    if WINDOWS:
        c.ReleaseSRWLockExclusive(lock)
    else:
        c.pthread_mutex_unlock(lock)


@inline
def wait(condition: int, lock: int) -> None:
    if WINDOWS:
        c.SleepConditionVariableSRW(condition, lock, FOREVER, 0)
    else:
        c.pthread_cond_wait(condition, lock)


@inline
def wake_all(condition: int) -> None:
    if WINDOWS:
        c.WakeAllConditionVariable(condition)
    else:
        c.pthread_cond_broadcast(condition)


# The stack


@inline
def stack_floor() -> int:
    """What `set_stack_floor` was given in this thread, or 0."""
    key = word[provided.stack_floor_key]
    return c.TlsGetValue(key) if WINDOWS else c.pthread_getspecific(key)  # type: ignore[no-any-return]


@inline
def set_stack_floor(floor: int) -> None:
    if WINDOWS:
        c.TlsSetValue(word[provided.stack_floor_key], floor)
    else:
        c.pthread_setspecific(word[provided.stack_floor_key], floor)


@inline
def find_stack(bounds: int) -> int:
    """Store the lowest address of this thread's stack, and then its size. Gives whether the system has told."""
    if WINDOWS:
        c.GetCurrentThreadStackLimits(bounds, bounds + 8)
        word[bounds, 1] -= word[bounds]
    elif MACOS:
        word[bounds, 1] = c.pthread_get_stacksize_np(c.pthread_self())
        word[bounds] = c.pthread_get_stackaddr_np(c.pthread_self()) - word[bounds, 1]  # which is the top
    else:
        attributes = stack(32)
        if c_int.pthread_getattr_np(c.pthread_self(), attributes):
            return 0
        c.pthread_attr_getstack(attributes, bounds, bounds + 8)
        c.pthread_attr_destroy(attributes)
    return 1


# Memory. These are only advice, and only Linux is given it.


@inline
def ask_for_huge_pages(start: int, size: int) -> None:
    if LINUX and word[provided.huge_pages]:
        c.madvise((start + PAGE) & -PAGE, size - PAGE, MADV_HUGEPAGE)


@inline
def give_back(start: int, end: int) -> None:
    """Return the whole pages in this memory to the system, since CPython's allocator could not use them otherwise."""
    first, last = (start + PAGE - 1) & -PAGE, end & -PAGE
    if LINUX and first < last:
        c.madvise(first, last - first, MADV_DONTNEED)


@inline
def trim_heap() -> None:
    if LINUX:
        c.malloc_trim(0)


# Forks, which Windows does not have


@inline
def nap() -> None:
    if not WINDOWS:
        c.usleep(100)
