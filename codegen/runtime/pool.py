"""The thread pool. One caller at a time owns it and works too; any other caller does its work alone.

`docs/systems.md` says which memory ordering each atomic word needs, and why.
"""

from __future__ import annotations

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import (
    atomic_add,
    atomic_load,
    atomic_swap,
    c,
    call,
    provided,
    static,
    word,
)
from jitfront.codegen.system import routines as system
from jitfront.ir.target import SHARED_FROM

WAKES_FROM = 1 << 21  # work that pays for waking the workers
FEW_THREADS = 8
LEAST_CHUNK_WORK = 1 << 14
SLAB_WORK = 1 << 28  # between two looks for Ctrl-C
SPIN_TIME, PATIENCE = 100_000, 1_000_000  # ns
OWNER_SPIN_TIME, WORKER_SPIN_TIME = 20_000, 3000  # ns before the first yield, which may cost a whole time slice
FORK_PATIENCE = 1_000_000_000  # ns for which a fork inside a job waits for the workers' current chunks

TASK, ENVIRONMENT, CHUNK = range(3)
job = static(3)
float_mode = static(system.FLOAT_MODE_WORDS)  # the owner's rounding, and whether it flushes subnormal numbers to zero
UNCLAIMED, STOP = range(2)  # the indices of a thread's share that nobody has taken
SHARE = 128  # bytes, so that no two lie in one cache line
shares = static(at.MOST_THREADS * SHARE // 8)
open_job = static(1)  # its number, while workers may join it; else 0
jobs_posted = static(1)
joined = static(1)
owned = static(1)
owner = static(1)  # its thread, while it shares a job
last_job_ended = static(1)
time_shared = static(1)  # by all jobs so far

threads = static(at.MOST_THREADS)
thread_count = static(1)
started = static(1)
sleepers = static(1)
mutex = static(system.LOCK_WORDS)
wake = static(system.CONDITION_WORDS)
QUIT = -1  # as the open job

forking = static(1)  # 0, unless the owner forks in the middle of its job
WAITING, GAVE_UP = 1, 2
paused = static(1)  # how many workers wait for that between two chunks
on_lost_work = static(1)  # the routine that fails the job, in a child whose workers were in the middle of a chunk


def run(frame: int, task: int, environment: int, count: int, work: int, pieces: int) -> int:
    """Each thread takes its share in `pieces`; with 0 there are no threads. Returns 0 if a signal handler raised."""
    word[frame + at.THREAD] = system.this_thread()
    each = max(work // max(count, 1), 1)
    return run_slabs(frame, task, environment, 0, count, each, pieces, 0)


def poll_in_task(frame: int) -> int:
    """Whether a kernel is to go on. Only the thread that launched it runs signal handlers."""
    if not frame:
        return 1
    if not atomic_load(frame + at.STOPPED) and system.this_thread() == word[frame + at.THREAD]:
        if not frames.poll(frame, at.LONG_OVERDRAFT):
            atomic_swap(frame + at.STOPPED, at.RAISED)  # an iteration's own frame does not say so yet
    return not atomic_load(frame + at.STOPPED)


def run_slabs(
    frame: int, task: int, environment: int, first: int, count: int, each: int, pieces: int, grace: int
) -> int:
    """Signal handlers run between two slabs, and within one only after `grace`."""
    deferred_until = word[frame + at.DEFERRED_UNTIL]
    team = word[provided.thread_count] if pieces and (count - first) * each >= SHARED_FROM else 1
    slab = max(SLAB_WORK // each, 1) * team
    start = first
    while start < count:
        if start > first and (atomic_load(frame + at.STOPPED) or not frames.poll(frame, at.LONG_OVERDRAFT)):
            return 0
        stop = min(start + slab, count)
        if grace:
            word[frame + at.DEFERRED_UNTIL] = max(deferred_until, frames.now() + grace)
        if team > 1 and stop - start > 1 and not atomic_swap(owned, 1):
            word[owner] = system.this_thread()
            _share(frame, task, environment, start, stop, each, pieces)
            word[owner] = 0
            atomic_swap(owned, 0)
        else:
            call(task, environment, start, stop)
        word[frame + at.DEFERRED_UNTIL] = deferred_until
        start = stop
    return not atomic_load(frame + at.STOPPED)


def time_on_few_threads() -> int:
    """How long all jobs have taken so far, if the pool is small; else 0."""
    return word[time_shared] if word[thread_count] < FEW_THREADS else 0


def _share(frame: int, task: int, environment: int, start: int, stop: int, each: int, pieces: int) -> None:
    # Small jobs wake the workers only when they come in quick succession.
    began = frames.now()
    worth_waking = (stop - start) * each >= WAKES_FROM or began - word[last_job_ended] < SPIN_TIME
    if worth_waking and not word[started]:
        _start_workers()
    if worth_waking or atomic_load(sleepers) < word[thread_count]:
        word[job, TASK] = task
        word[job, ENVIRONMENT] = environment
        c.fegetenv(float_mode)
        team = word[thread_count] + 1
        share = (stop - start - 1) // team + 1
        word[job, CHUNK] = max((share - 1) // pieces, LEAST_CHUNK_WORK // each) + 1
        for thread in range(team):
            word[shares + SHARE * thread, UNCLAIMED] = start + thread * share
            word[shares + SHARE * thread, STOP] = min(start + thread * share + share, stop)
        word[jobs_posted] += 1
        _post(word[jobs_posted], worth_waking)
        _claim_chunks(0)
        atomic_swap(open_job, 0)
        waiting_since = frames.now()
        while atomic_load(joined):
            waited = frames.now() - waiting_since
            if waited > OWNER_SPIN_TIME:
                system.yield_cpu()
            if waited > PATIENCE and not atomic_load(frame + at.STOPPED):
                frames.poll(frame, at.LONG_OVERDRAFT)  # a worker's iteration may be long, or never end
        if word[on_lost_work]:
            call(atomic_swap(on_lost_work, 0), frame)
    else:
        call(task, environment, start, stop)
    word[last_job_ended] = frames.now()
    word[time_shared] += word[last_job_ended] - began


def _post(number: int, wake_sleepers: int) -> None:
    atomic_swap(open_job, number)
    if wake_sleepers and atomic_load(sleepers):
        system.acquire(mutex)
        system.wake_all(wake)
        system.release(mutex)


def _claim_chunks(thread: int) -> None:
    """Its own share first, which the last job may have left in its cache."""
    chunk = word[job, CHUNK]
    team = word[thread_count] + 1
    for offset in range(team):
        share = shares + SHARE * ((thread + offset) % team)
        while atomic_load(share) < word[share, STOP]:
            if thread and atomic_load(forking):
                _pause()
                continue
            start = atomic_add(share, chunk)
            if start < word[share, STOP]:
                call(word[job, TASK], word[job, ENVIRONMENT], start, min(start + chunk, word[share, STOP]))


def _pause() -> None:
    atomic_add(paused, 1)
    while atomic_load(forking):
        system.yield_cpu()
    atomic_add(paused, -1)


def _work(thread: int) -> None:
    done = 0
    idle_since = frames.now()
    while atomic_load(open_job) != QUIT:
        number = atomic_load(open_job)
        if number > done:
            atomic_add(joined, 1)
            if atomic_load(open_job) == number:  # else its owner may already have left
                c.fesetenv(float_mode)
                _claim_chunks(thread)
            atomic_add(joined, -1)
            done = number
            idle_since = frames.now()
        elif frames.now() - idle_since < SPIN_TIME:
            if frames.now() - idle_since > WORKER_SPIN_TIME:
                system.yield_cpu()
        else:
            system.acquire(mutex)
            atomic_add(sleepers, 1)
            number = atomic_load(open_job)
            if number != QUIT and number <= done:
                system.wait(wake, mutex)
            atomic_add(sleepers, -1)
            system.release(mutex)
            idle_since = frames.now()


def _start_workers() -> None:
    word[started] = 1
    system.prepare_lock(mutex, wake)
    for index in range(word[provided.thread_count] - 1):
        if not system.start_thread(threads + 8 * index, _work, index + 1):
            break
        word[thread_count] += 1


def stop_workers() -> None:
    """End the workers, unless they are in use. They start again when they are needed."""
    if atomic_swap(owned, 1):
        return
    _post(QUIT, 1)
    for index in range(word[thread_count]):
        system.join_thread(word[threads, index])
    _forget_workers()
    atomic_swap(owned, 0)


def _forget_workers() -> None:
    word[open_job] = 0
    word[thread_count] = 0
    word[started] = 0
    word[sleepers] = 0
    word[joined] = 0
    word[paused] = 0


def before_fork(fail: int) -> None:
    """Idle workers end, since Python warns of a fork with threads. Another thread's job is left to run.

    The owner itself forks only from a signal handler. Its child may go on with the job, so the workers pause between
    chunks. If that takes long, the child's job ends in `fail(frame)`; with no such routine, the fork waits.
    """
    if word[owner] != system.this_thread():
        stop_workers()
        return
    atomic_swap(forking, WAITING)
    began = frames.now()
    while atomic_load(paused) != atomic_load(joined):
        if fail and frames.now() - began > FORK_PATIENCE:
            word[on_lost_work] = fail
            atomic_swap(forking, GAVE_UP)
            return
        system.nap()


def after_fork_in_parent() -> None:
    if word[owner] == system.this_thread() and atomic_swap(forking, 0) == GAVE_UP:
        word[on_lost_work] = 0


def after_fork_in_child() -> None:
    """Only the thread that forked has come along. If it owns a job, it takes the chunks that are left."""
    _forget_workers()
    word[forking] = 0
    if word[owner] != system.this_thread():
        word[on_lost_work] = 0
        word[owner] = 0
        word[owned] = 0


def raise_lost_work(frame: int) -> None:
    while word[frame + at.LAUNCHER]:
        frame = word[frame + at.LAUNCHER]
    if atomic_load(frame + at.STOPPED) < at.RAISED:
        frames.hold_gil(frame)
        message = "this process was forked while other threads ran iterations of this loop, which it cannot finish"
        c.PyErr_SetString(word[c.PyExc_RuntimeError], message)
        atomic_add(frame + at.STOPPED, at.RAISED)
