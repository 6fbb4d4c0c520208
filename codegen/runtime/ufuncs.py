"""Calls NumPy's own inner loops."""

from __future__ import annotations

import errno
import platform

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import c, c_int, call, int32, word

FE_INVALID = {"riscv64": 0x10, "ppc64le": 1 << 29, "s390x": 0x80}.get(platform.machine(), 1)


def run(frame: int, loop: int, pointers: int, sizes: int, strides: int) -> int:
    """Whether the loop, a function and its data, raised the 'invalid' flag; -1 if it raised an exception."""
    if c_int.fetestexcept(FE_INVALID):  # testing is much cheaper than clearing
        c.feclearexcept(FE_INVALID)
    error = c.__errno_location() if at.LINUX else c.__error()
    int32[error] = 0
    call(word[loop], pointers, sizes, strides, word[loop, 1])
    invalid: int = c_int.fetestexcept(FE_INVALID) != 0
    # A loop that runs out of memory takes the GIL to say so. Waiting for the GIL after every loop would be slow.
    if word[frame + at.THREAD_STATE] and int32[error] != errno.ENOMEM:
        return invalid
    frames.hold_gil(frame)
    return -1 if c.PyErr_Occurred() else invalid
