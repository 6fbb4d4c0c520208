"""Calls NumPy's own inner loops."""

from __future__ import annotations

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import c, c_int, call, stack, static, word
from jitfront.codegen.system.routines import FE_INVALID

STATE_WORDS = 20  # of a thread's state, among which every version of Python keeps the pending exception
SHARED_WORDS = 6  # the first ones, which other threads may change
ERROR_PLACE = static(1)


def run(frame: int, loop: int, pointers: int, sizes: int, strides: int) -> int:
    """Whether the loop, a function and its data, raised the 'invalid' flag; -1 if it raised an exception."""
    if c_int.fetestexcept(FE_INVALID):  # testing is much cheaper than clearing
        c.feclearexcept(FE_INVALID)
    if not word[ERROR_PLACE]:
        _find_error_place(frame)
    call(word[loop], pointers, sizes, strides, word[loop, 1])
    # A loop takes the GIL to raise. Waiting for the GIL after every loop, in order to ask, would be slow.
    state = word[frame + at.THREAD_STATE]
    if word[state, word[ERROR_PLACE]] if state else c.PyErr_Occurred():
        frames.hold_gil(frame)
        return -1
    invalid: int = c_int.fetestexcept(FE_INVALID) != 0
    return invalid


def copy_matrix(
    target: int, pitch: int, source: int, rows: int, columns: int, down: int, across: int, size: int
) -> None:
    """For a loop that overwrites its input. The `size` of an element and the strides are in bytes."""
    for row in range(rows):
        for column in range(columns):
            c.memcpy(target + row * pitch + column * size, source + row * down + column * across, size)


def _find_error_place(frame: int) -> None:
    frames.hold_gil(frame)
    state = c.PyThreadState_Get()
    before = stack(STATE_WORDS)
    c.memcpy(before, state, 8 * STATE_WORDS)
    c.PyErr_NoMemory()
    place = SHARED_WORDS
    while word[state, place] == word[before, place]:
        place += 1
    c.PyErr_Clear()
    word[ERROR_PLACE] = place
