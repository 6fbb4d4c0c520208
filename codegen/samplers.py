"""NumPy's C samplers, each as a ufunc of this module, so that `gufunc` reaches it by name. It is made at first use."""

from __future__ import annotations

import ctypes
import functools
import sys

import numpy as np
from numpy.random import _generator

from jitfront.codegen import linker, process
from jitfront.codegen.runtime import draw_loop
from jitfront.codegen.runtime.symbols import symbol
from jitfront.ir.types import F64, I64, ScalarType

_SAMPLERS = {
    "uniform": "random_standard_uniform_fill",
    "normal": "random_standard_normal_fill",
    "exponential": "random_standard_exponential_fill",
    "integer": "random_bounded_uint64_fill",
    "masked_integer": "random_bounded_uint64_fill",
}
_NAMES = ("_bit_generator", "capsule", "lock")
_CURRENT_THREAD_STATE = "PyThreadState_GetUnchecked" if sys.version_info >= (3, 13) else "_PyThreadState_UncheckedGet"
_NEW_UFUNC = 1  # PyUFunc_FromFuncAndData, in NumPy's table
_NO_IDENTITY = -1


def result_type(sampler: str) -> ScalarType:
    return I64 if sampler.endswith("integer") else F64


@functools.cache
def _sampler_address(sampler: str) -> int:
    return _address_in(ctypes.CDLL(_generator.__file__), _SAMPLERS[sampler])


def _address_in(library: ctypes.CDLL, name: str) -> int:
    """0 if it has no such function."""
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0


@functools.cache
def _lock_layout() -> tuple[int, int] | None:
    """The class of a generator's lock, and the word in it that is 0 only while it is free."""
    lock = np.random.PCG64(0).lock
    words = (ctypes.c_size_t * (type(lock).__basicsize__ // 8)).from_address(id(lock))
    before = list(words)
    with lock:
        held = list(words)
    places = [place for place, states in enumerate(zip(before, held, words)) if states == (0, 1, 0)]
    return (id(type(lock)), places[0]) if places else None


def is_available(sampler: str) -> bool:
    return _sampler_address(sampler) != 0 and _lock_layout() is not None


@functools.cache
def __getattr__(sampler: str) -> np.ufunc:
    if sampler not in _SAMPLERS or not is_available(sampler):
        raise AttributeError(sampler)
    result = result_type(sampler)
    thread_state = _address_in(ctypes.pythonapi, _CURRENT_THREAD_STATE)
    names = [id(process.forever(sys.intern(name))) for name in _NAMES]
    how = _sampler_address(sampler), result is I64, sampler == "masked_integer"
    data = process.words(*how, thread_state, *(_lock_layout() or ()), *names)
    parameters = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 4 + [ctypes.c_char_p] * 2 + [ctypes.c_int]
    new_ufunc = ctypes.PYFUNCTYPE(ctypes.py_object, *parameters)(process.numpy_api(_NEW_UFUNC, "_UFUNC_API"))
    types, name = process.forever((bytes([I64.dtype.num] * 3 + [result.dtype.num]), sampler.encode()))
    loops = process.words(linker.address_of(symbol(draw_loop.draw), False)), process.words(data)
    ufunc: np.ufunc = new_ufunc(*loops, types, 1, 3, 1, _NO_IDENTITY, name, None, 0)
    return ufunc
