"""Stands in for a graph's function until its optimised code is in place. See `codegen/trial.py`."""

from __future__ import annotations

from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import c, call, stack, word


def run(first: int, others: int, constants: int) -> int:
    code = word[constants, at.RECORD_CODE - at.RECORD_CONSTANTS] + at.BYTES_DATA
    words = stack(4)  # the arguments, and then the outcome
    word[words, 0] = first
    word[words, 1] = others
    word[words, 2] = constants
    word[words, 3] = 0
    address = c.PyLong_FromLongLong(words)
    done = c.PyObject_CallOneArg(word[code + at.CODE_TRIAL], address) if address else 0
    c.Py_DecRef(address)
    c.Py_DecRef(done)
    if not done:
        return 0
    outcome: int = word[words, 3] or call(word[code + at.CODE_ADDRESS], first, others, constants, 0)
    return outcome
