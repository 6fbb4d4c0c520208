"""A ufunc's loop that draws one number from a NumPy generator."""

from __future__ import annotations

from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import c, call, word
from jitfront.codegen.system.routines import FE_INVALID

# The words of the loop's data.
SAMPLER, BOUNDED, MASKED, THREAD_STATE, LOCK_TYPE, LOCK_HELD, BIT_GENERATOR, CAPSULE, LOCK = range(9)


def draw(operands: int, sizes: int, strides: int, data: int) -> int:
    """From the generator's address and, for integers, the lowest and the span. Raises 'invalid' if it drew nothing.

    Taking the generator's lock costs more than a draw. With the GIL, it is enough that nobody holds that lock.
    Whoever draws through Python instead takes the GIL, and keeps it for the draws that follow.
    """
    if call(word[data, THREAD_STATE]) != c.PyGILState_GetThisThreadState():
        c.feraiseexcept(FE_INVALID)
        return 0
    source = c.PyObject_GetAttr(word[word[operands]], word[data, BIT_GENERATOR])
    capsule = c.PyObject_GetAttr(source, word[data, CAPSULE]) if source else 0
    lock = c.PyObject_GetAttr(source, word[data, LOCK]) if capsule else 0
    if not lock or word[lock + at.TYPE] != word[data, LOCK_TYPE] or word[lock, word[data, LOCK_HELD]]:
        c.feraiseexcept(FE_INVALID)
    elif word[data, BOUNDED]:
        bits = word[capsule + at.CAPSULE_POINTER]
        lowest = word[word[operands, 1]]
        call(word[data, SAMPLER], bits, lowest, word[word[operands, 2]], 1, word[data, MASKED], word[operands, 3])
    else:
        call(word[data, SAMPLER], word[capsule + at.CAPSULE_POINTER], 1, word[operands, 3])
    c.Py_DecRef(lock)
    c.Py_DecRef(capsule)
    c.Py_DecRef(source)
    return 0
