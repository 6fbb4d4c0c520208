"""What every running graph needs: the GIL, polling, reference counts, and the one way out."""

from __future__ import annotations

from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import memory
from jitfront.codegen.runtime.machine import (
    atomic_add,
    atomic_load,
    byte,
    c,
    c_int,
    call,
    inline,
    stack,
    word,
)
from jitfront.codegen.system import routines as system

SIGNAL_INTERVAL = 100_000_000  # ns
TRIAL_INTERVAL = 10_000_000  # ns between two looks at whether the optimised code is ready
# A waiting thread asks for the GIL only after 5 ms in which nobody dropped it, so dropping it more often starves it.
SWITCH_INTERVAL = 12_000_000  # ns
MOST_SPARE_LISTS, MOST_SPARE_WORDS = 64, 256
OWN_STACK_WITHIN = 1 << 20  # further below the floor lies another stack, such as a coroutine's


def now() -> int:
    return system.clock()


@inline
def hold_gil(frame: int) -> None:
    if word[frame + at.THREAD_STATE]:
        take_gil(frame)


def take_gil(frame: int) -> None:
    c.PyEval_RestoreThread(word[frame + at.THREAD_STATE])
    word[frame + at.THREAD_STATE] = 0
    word[frame + at.GIL_TAKEN_AT] = now()


@inline
def retain_mortal(value: int) -> None:
    """Py_INCREF, for an object that cannot be one of those whose count Python leaves alone."""
    word[value] += 1


@inline
def release_mortal(value: int) -> None:
    if word[value] > 1:
        word[value] -= 1
    else:
        c.Py_DecRef(value)


def poll(frame: int, budget: int) -> int:
    """Called when the work budget is overdrawn. Returns 0 if a signal handler raised, or another iteration stopped."""
    launcher = word[frame + at.LAUNCHER]
    if launcher:
        if word[frame + at.DEFERRED_UNTIL]:
            return 1
        if atomic_load(launcher + at.STOPPED):
            return 0
        return poll(launcher, budget) if system.this_thread() == word[launcher + at.THREAD] else 1
    time = now()
    released = word[frame + at.THREAD_STATE]
    deferred = time < word[frame + at.DEFERRED_UNTIL]
    interval = TRIAL_INTERVAL if word[frame + at.TRIAL] else SIGNAL_INTERVAL
    if released and (deferred or time - word[frame + at.SIGNALS_CHECKED_AT] < interval):
        return 1
    is_first = not word[frame + at.SIGNALS_CHECKED_AT]
    if not deferred:
        if not check_signals(frame):
            return 0
        word[frame + at.SIGNALS_CHECKED_AT] = time
    # Code that needed the GIL a moment ago will need it again, and each time may have to wait for it.
    if released or budget <= at.LONG_OVERDRAFT or time - word[frame + at.GIL_TAKEN_AT] > SWITCH_INTERVAL:
        word[frame + at.THREAD_STATE] = c.PyEval_SaveThread()
        if not is_first:  # other threads and signal handlers have had their turn
            word[frame + at.RECHECKS] = -1
    return 1


def check_signals(frame: int) -> int:
    """Returns 0 if a signal handler raised, or a trial is given up."""
    hold_gil(frame)
    if c_int.PyErr_CheckSignals() or (word[frame + at.TRIAL] and not ask_trial(frame, at.TRIAL_POLL, 0, 0)):
        atomic_add(frame + at.STOPPED, at.RAISED)
        return 0
    return 1


def ask_trial(frame: int, hook: int, arguments: int, count: int) -> int:
    """Returns 0 if the hook raised."""
    hold_gil(frame)
    answer: int = c.PyObject_Vectorcall(word[word[frame + at.TRIAL], hook], arguments, count, 0)
    c.Py_DecRef(answer)
    return answer


def commit(frame: int) -> int:
    """Comes before what cannot be undone. Returns 0 in a trial, which is given up."""
    return ask_trial(frame, at.TRIAL_GIVE_UP, 0, 0) if word[frame + at.TRIAL] else 1


def take_error(frame: int) -> int:
    """The exception that has been raised. The graph goes on as if there were none."""
    word[frame + at.STOPPED] = 0
    parts = stack(3)
    c.PyErr_Fetch(parts, parts + 8, parts + 16)
    c.PyErr_NormalizeException(parts, parts + 8, parts + 16)
    error: int = word[parts, 1]
    if word[parts, 2]:
        c.PyException_SetTraceback(error, word[parts, 2])
    c.Py_DecRef(word[parts])
    c.Py_DecRef(word[parts, 2])
    return error


def out_of_memory(frame: int) -> int:
    if word[frame + at.LAUNCHER]:
        atomic_add(word[frame + at.LAUNCHER] + at.STOPPED, at.HAD_NO_MEMORY)
        return 0
    hold_gil(frame)
    c.PyErr_NoMemory()
    return 0


def scratch(frame: int, size: int) -> int:
    header = memory.allocate(size, 0, 0)
    return header if header else out_of_memory(frame)


def retain(header: int) -> None:
    if header:
        word[header + at.COUNT] += 1


def retain_object(frame: int, value: int) -> None:
    hold_gil(frame)
    c.Py_IncRef(value)


def release_object(frame: int, value: int) -> None:
    hold_gil(frame)
    c.Py_DecRef(value)


def release(frame: int, header: int) -> None:
    """Drop a reference to a buffer, a list or a record."""
    if not header:
        return
    word[header + at.COUNT] -= 1
    if word[header + at.COUNT]:
        return
    if word[header + at.RECORD_LAYOUT] & at.IS_RECORD:
        call(word[word[frame + at.HEAP] + at.HEAP_FREE], frame, header)
        return
    if word[header + at.ROW_LAYOUT]:
        free_list(frame, header)
        return
    root = word[header + at.ROOT_OBJECT]
    if not word[header + at.LENT]:
        memory.free(header)
    if root:
        hold_gil(frame)
        release_mortal(root)


@inline
def row_words(rows: int) -> int:
    count: int = word[word[rows + at.ROW_LAYOUT] + at.ROW_WORDS]
    return count


@inline
def holds_references(rows: int) -> int:
    holds: int = word[word[rows + at.ROW_LAYOUT] + at.ROW_HOLDS_REFERENCES]
    return holds


@inline
def row_kinds(rows: int) -> int:
    kinds: int = word[rows + at.ROW_LAYOUT] + at.ROW_KINDS
    return kinds


def free_list(frame: int, rows: int) -> None:
    """A few small lists are kept until the call ends, so a loop that makes and drops them needs no malloc."""
    if holds_references(rows):
        release_rows(frame, rows, 0, word[rows + at.ROW_COUNT])
    if word[rows + at.ROWS_OBJECT]:
        release_object(frame, word[rows + at.ROWS_OBJECT])
        word[rows + at.ROWS_OBJECT] = 0
    block, latest = word[rows + at.ROWS_BLOCK], word[frame + at.SPARE_LISTS]
    words = word[rows + at.ROW_ROOM] * row_words(rows) + ((word[rows + at.ROWS] - block) >> 3)
    behind = word[latest + at.SPARES_BEHIND] + 1 if latest else 0
    if words > MOST_SPARE_WORDS or behind == MOST_SPARE_LISTS:
        _free_memory(rows)
        return
    word[rows + at.ROWS] = block
    word[rows + at.ROW_ROOM] = words
    word[rows + at.NEXT_SPARE] = latest
    word[rows + at.SPARES_BEHIND] = behind
    word[frame + at.SPARE_LISTS] = rows


@inline
def _free_spare_lists(frame: int) -> None:
    while word[frame + at.SPARE_LISTS]:
        free_spare_list(frame)


@inline
def free_spare_list(frame: int) -> None:
    rows = word[frame + at.SPARE_LISTS]
    word[frame + at.SPARE_LISTS] = word[rows + at.NEXT_SPARE]
    _free_memory(rows)


@inline
def _free_memory(rows: int) -> None:
    if word[rows + at.ROWS_BLOCK] != rows + at.LIST_HEADER:
        c.free(word[rows + at.ROWS_BLOCK])
    c.free(rows)


def release_rows(frame: int, rows: int, start: int, stop: int) -> None:
    if holds_references(rows):
        width = row_words(rows)
        for row in range(stop - 1, start - 1, -1):  # as CPython does, which finalisers can tell
            release_words(frame, word[rows + at.ROWS] + 8 * width * row, row_kinds(rows), width)


@inline
def release_words(frame: int, words: int, kinds: int, count: int) -> None:
    for index in range(count):
        value = word[words, index]
        if value:
            if byte[kinds, index] == at.COUNTED_WORD:
                release(frame, value)
            elif byte[kinds, index] == at.OBJECT_WORD:
                release_object(frame, value)


def call_items(items: int) -> int:
    """Call a tuple's first item with the others, and release the tuple."""
    first = items + at.TUPLE_ITEMS
    result: int = c.PyObject_Vectorcall(word[first], first + 8, word[items + at.LENGTH] - 1, 0)
    c.Py_DecRef(items)
    return result


def finish(frame: int, slot_kinds: int, slot_count: int, result: int) -> int:
    release_words(frame, frame + at.SLOTS, slot_kinds, slot_count)
    if word[frame + at.HEAP]:
        call(word[word[frame + at.HEAP] + at.HEAP_CLOSE], frame)
    _free_spare_lists(frame)
    hold_gil(frame)
    if word[frame + at.SPARES]:
        call(word[word[frame + at.SPARES]], frame)
    if result & at.TAG_MASK == at.PENDING_CALL:
        return call_items(result - at.PENDING_CALL)
    return result


def finish_call(frame: int, slots: int, slot_kinds: int, slot_count: int, result: int) -> int:
    """Ends a graph that another calls. It has slots of its own, and shares the rest of the frame."""
    release_words(frame, slots, slot_kinds, slot_count)
    if result & at.TAG_MASK != at.PENDING_CALL:
        return result
    hold_gil(frame)
    outcome = call_items(result - at.PENDING_CALL)
    c.Py_DecRef(outcome)
    return at.EXITED if outcome else 0


def finish_task(frame: int, slot_kinds: int, slot_count: int, jumped_out: int) -> int:
    release_words(frame, frame + at.SLOTS, slot_kinds, slot_count)
    _free_spare_lists(frame)
    if jumped_out:
        atomic_add(word[frame + at.LAUNCHER] + at.STOPPED, at.JUMPED_OUT)
    return 0


def recursion_limit(frame: int) -> int:
    hold_gil(frame)
    limit: int = c_int.Py_GetRecursionLimit()
    return limit


@inline
def is_below_floor(here: int, floor: int) -> int:
    return here < floor and here > floor - OWN_STACK_WITHIN


def stack_is_low(frame: int) -> int:
    return is_below_floor(stack(1), system.stack_floor())
