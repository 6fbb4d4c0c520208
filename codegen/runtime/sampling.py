"""The thread that samples a profiled call. `codegen/sampler.py` drives it.

Instrumented code keeps the number of its current *site* in its frame. The thread reads that now and then, and adds the
time since its last look to that site's total. Outside such code the site is `IN_PYTHON`.
"""

from __future__ import annotations

from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import atomic_load, atomic_swap, static, word
from jitfront.codegen.system import routines as system

EAGER_TIME = 200_000  # ns at the start in which the thread stays awake, since a sleep would miss a short call
ANSWER_TIME = 30_000  # ns in which a thread that is running on another core has surely answered
SHORTEST_INTERVAL, LONGEST_INTERVAL = 1000, 1_000_000  # ns
INTERVAL_SHARE = 256  # between those, the interval is this part of the time so far

CLOSED, PAUSED, STARTING, READY, RUNNING = range(5)
state = static(1)
watched = static(1)  # the thread that is profiled
innermost = static(1)  # its latest frame of instrumented code, or 0
counters = static(1)
began = static(1)
handle = static(1)


def enter(frame: int, site: int) -> int:
    """Gives what `leave` takes."""
    word[frame + at.SITE] = site
    outer: int = word[innermost]
    if system.this_thread() == word[watched]:
        word[innermost] = frame
    return outer


def leave(outer: int) -> None:
    if system.this_thread() == word[watched]:
        word[innermost] = outer


def current_site() -> int:
    """The frame may just have ended, so that its word holds anything."""
    frame = atomic_load(innermost)
    site: int = word[frame + at.SITE] if frame else at.IN_PYTHON
    return site if site >= 0 and site < at.MOST_SITES else at.IN_PYTHON


def watch(address: int) -> None:
    """Profile this thread, into the counters at that address."""
    word[counters] = address
    word[innermost] = 0
    word[watched] = system.this_thread()
    atomic_swap(state, PAUSED)


def resume() -> int:
    """Gives 0 if no thread can be started."""
    atomic_swap(state, STARTING)
    if not system.start_thread(handle, _sample, 0):
        atomic_swap(state, PAUSED)
        return 0
    while atomic_load(state) == STARTING:
        system.yield_cpu()
    word[began] = system.clock()
    atomic_swap(state, RUNNING)
    return 1


def pause() -> int:
    """Gives whether it was running."""
    now = system.clock()
    if atomic_swap(state, PAUSED) != RUNNING:
        return 0
    word[word[counters], at.ELAPSED] += now - word[began]
    system.join_thread(word[handle])
    return 1


def close() -> None:
    pause()
    word[watched] = 0
    atomic_swap(state, CLOSED)


def wait_for_python() -> int:
    """Returns once the watched thread is found in Python, or with 0 when the profile has ended."""
    while atomic_load(state) != CLOSED:
        system.sleep(LONGEST_INTERVAL)
        if is_in_python():
            return 1
    return 0


def is_in_python() -> int:
    return atomic_load(state) == RUNNING and current_site() == at.IN_PYTHON


def _sample(_unused: int) -> None:
    """It never yields, which on a busy core would cost it milliseconds. A sleeper gets its turn much sooner."""
    ready_at = system.clock()
    atomic_swap(state, READY)
    eager_time = EAGER_TIME
    while atomic_load(state) == READY:
        if system.clock() - ready_at > ANSWER_TIME:
            eager_time = -1  # it would keep the watched thread from this core
            system.sleep(SHORTEST_INTERVAL)
    counts = word[counters]
    last = word[began]
    while atomic_load(state) == RUNNING:
        so_far = word[counts, at.ELAPSED] + last - word[began]
        if so_far > eager_time:
            system.sleep(min(SHORTEST_INTERVAL + so_far // INTERVAL_SHARE, LONGEST_INTERVAL))
        while system.clock() - last < SHORTEST_INTERVAL:  # each look takes the word out of the other core's cache
            pass
        site, now = current_site(), system.clock()
        if atomic_load(state) == RUNNING:
            word[counts, at.TOTALS + site] += now - last
            word[counts, at.SAMPLES] += 1
            word[counts, at.LONGEST_GAP] = max(word[counts, at.LONGEST_GAP], now - last)
        last = now
