"""Runs a loop with independent iterations, on the pool if they turn out to take long enough."""

from __future__ import annotations

from jitfront.codegen.runtime import frames, pool
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import atomic_load, atomic_swap, call, word
from jitfront.codegen.system import routines as system
from jitfront.ir.target import SHARED_FROM

MANY_ITERATIONS = 64
LOOP_PIECES = 16  # per thread: the iterations of a loop may differ much in length
SLAB_GRACE = 500_000_000  # ns for a slab of a loop to end, so that the iterations done before Ctrl-C are its first
CLOCK_NOISE = 2000  # ns
WORK_PER_NANOSECOND = 25


def run_iterations(frame: int, task: int, environment: int, count: int, each: int, is_guess: int) -> int:
    """Returns 0 if something raised, 1 if an iteration jumped out, else 2.

    If the work in `each` iteration is a guess, or is enough to be shared by itself, the first iterations are timed.
    """
    word[frame + at.THREAD] = system.this_thread()
    start = 0
    step = 1
    pieces = LOOP_PIECES
    if count < MANY_ITERATIONS and count * each >= pool.WAKES_FROM:
        is_known = 1
    else:
        is_known = not is_guess and each < SHARED_FROM
    while start < count and not is_known:
        stop = min(start + step, count)
        began = frames.now()
        shared_before = pool.time_on_few_threads()
        call(task, environment, start, stop)
        taken = frames.now() - began
        if (pool.time_on_few_threads() - shared_before) * 4 > taken * 3:
            pieces = 0  # its kernels keep the threads busy, and each then has only a part of the data in its cache
        if taken > CLOCK_NOISE:
            each = taken * WORK_PER_NANOSECOND // (stop - start) + 1
            is_known = (count - stop) * each >= SHARED_FROM
        start = stop
        step = min(4 * step, count)
    if start and (count - start) * each >= at.WORK_BUDGET and not atomic_load(frame + at.STOPPED):
        frames.poll(frame, at.LONG_OVERDRAFT)
    if not atomic_load(frame + at.STOPPED):
        pool.run_slabs(frame, task, environment, start, count, each, pieces, SLAB_GRACE)
    stopped = atomic_swap(frame + at.STOPPED, 0)
    if stopped >= at.RAISED:
        return 0
    if stopped >= at.HAD_NO_MEMORY:
        return frames.out_of_memory(frame)
    return 1 if stopped else 2
