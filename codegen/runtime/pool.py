"""The thread pool. One caller at a time owns it and works too; any other caller does its work alone."""

from __future__ import annotations

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import (
    atomic_add,
    atomic_load,
    atomic_swap,
    c,
    c_int,
    call,
    provided,
    static,
    word,
)

SHARED_FROM = 1 << 16  # work that pays for workers that are awake
WAKES_FROM = 1 << 20  # and for waking them
LEAST_CHUNK_WORK = 1 << 14
CHUNKS_PER_THREAD = 4
SLAB_WORK = 1 << 28  # between two looks for Ctrl-C
SPIN_TIME = 100_000  # ns

TASK, ENVIRONMENT, STOP, CHUNK = range(4)
job = static(4)
unclaimed = static(1)  # the first index that nobody has taken
open_job = static(1)  # its number, while workers may join it; else 0
jobs_posted = static(1)
joined = static(1)
owned = static(1)
last_job_ended = static(1)

threads = static(at.MOST_THREADS)
thread_count = static(1)
started = static(1)
sleepers = static(1)
mutex = static(16)
wake = static(16)
QUIT = -1  # as the open job


def run(frame: int, task: int, environment: int, count: int, work: int, parallel: int) -> int:
    """Returns 0 if a signal handler raised."""
    if work < SHARED_FROM or count < 2:
        if count > 0:
            call(task, environment, 0, count)
        return 1
    team = word[provided.thread_count] if parallel else 1
    each = max(work // count, 1)
    slab = max(SLAB_WORK // each, 1) * team
    start = 0
    while start < count:
        if start and not frames.poll(frame, -at.WORK_BUDGET - 1):
            return 0
        stop = min(start + slab, count)
        if team > 1 and not atomic_swap(owned, 1):
            _share(task, environment, start, stop, each)
            atomic_swap(owned, 0)
        else:
            call(task, environment, start, stop)
        start = stop
    return 1


def _share(task: int, environment: int, start: int, stop: int, each: int) -> None:
    # Small jobs wake the workers only when they come in quick succession.
    worth_waking = (stop - start) * each >= WAKES_FROM or frames.now() - word[last_job_ended] < SPIN_TIME
    if worth_waking and not word[started]:
        _start_workers()
    if worth_waking or atomic_load(sleepers) < word[thread_count]:
        word[job, TASK] = task
        word[job, ENVIRONMENT] = environment
        word[job, STOP] = stop
        chunks = CHUNKS_PER_THREAD * (word[thread_count] + 1)
        word[job, CHUNK] = max((stop - start - 1) // chunks, LEAST_CHUNK_WORK // each) + 1
        word[unclaimed] = start
        word[jobs_posted] += 1
        _post(word[jobs_posted], worth_waking)
        _claim_chunks()
        atomic_swap(open_job, 0)
        while atomic_load(joined):
            c.sched_yield()
    else:
        call(task, environment, start, stop)
    word[last_job_ended] = frames.now()


def _post(number: int, wake_sleepers: int) -> None:
    atomic_swap(open_job, number)
    if wake_sleepers and atomic_load(sleepers):
        c.pthread_mutex_lock(mutex)
        c.pthread_cond_broadcast(wake)
        c.pthread_mutex_unlock(mutex)


def _claim_chunks() -> None:
    chunk = word[job, CHUNK]
    start = atomic_add(unclaimed, chunk)
    while start < word[job, STOP]:
        call(word[job, TASK], word[job, ENVIRONMENT], start, min(start + chunk, word[job, STOP]))
        start = atomic_add(unclaimed, chunk)


def _work(unused: int) -> None:
    done = 0
    idle_since = frames.now()
    while atomic_load(open_job) != QUIT:
        number = atomic_load(open_job)
        if number > done:
            atomic_add(joined, 1)
            if atomic_load(open_job) == number:  # else its owner may already have left
                _claim_chunks()
            atomic_add(joined, -1)
            done = number
            idle_since = frames.now()
        elif frames.now() - idle_since < SPIN_TIME:
            c.sched_yield()
        else:
            c.pthread_mutex_lock(mutex)
            atomic_add(sleepers, 1)
            number = atomic_load(open_job)
            if number != QUIT and number <= done:
                c.pthread_cond_wait(wake, mutex)
            atomic_add(sleepers, -1)
            c.pthread_mutex_unlock(mutex)
            idle_since = frames.now()


def _start_workers() -> None:
    word[started] = 1
    c.pthread_mutex_init(mutex, 0)
    c.pthread_cond_init(wake, 0)
    for index in range(word[provided.thread_count] - 1):
        if c_int.pthread_create(threads + 8 * index, 0, _work, 0):
            break
        word[thread_count] += 1


def suspend() -> None:
    """Before a fork: wait for the current job and end the workers. They start again when they are needed."""
    while atomic_swap(owned, 1):
        c.sched_yield()
    _post(QUIT, 1)
    for index in range(word[thread_count]):
        c.pthread_join(word[threads, index], 0)
    word[open_job] = 0
    word[thread_count] = 0
    word[started] = 0


def resume() -> None:
    atomic_swap(owned, 0)
