"""Runs a graph's unoptimised code while the optimised code is made in the background.

Only a graph that can start again is run so: it changes nothing that Python can see before it returns or takes a side
exit (`llvm/lower/restartable.py`). A run of the quick code is a *trial*. It is given up, and the call made with the
optimised code, at a side exit or an error, when that code becomes ready, and before Python would see a NaN. LLVM may
change the sign and payload of a NaN, and nothing else of a result. So no call's result shows which code ran.
"""

from __future__ import annotations

import ctypes
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jitfront.codegen import background, process
from jitfront.codegen.background import Job
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.system.support import NoNativeCode

GraphFunction = ctypes.PYFUNCTYPE(*[ctypes.c_ssize_t] * 5)
decref = process.python_api("Py_DecRef", None, ctypes.c_ssize_t)

_HEAD_START = 0.015  # seconds for which the first call has all the cores
_MOST_ITEMS = 20_000  # to look through for a NaN
_ORDERING = (np.ndarray.sort, np.ndarray.partition, np.ndarray.argsort, np.ndarray.argpartition)  # treat all NaNs alike


class _GivenUp(BaseException):
    pass


def _give_up() -> None:
    raise _GivenUp


class QuickCode:
    """The quick code of a graph, and the jobs for the optimised code. `runtime/trials.py` calls it."""

    def __init__(self, quick: int, jobs: Sequence[Job], install: Callable[[list[bytes]], None]) -> None:
        self._quick, self._jobs, self._install = GraphFunction(quick), jobs, install
        self._has_run = False

    def __call__(self, address: int) -> None:
        """At the address are the graph's arguments. Either the outcome is put after them, or the code is installed."""
        words = (ctypes.c_ssize_t * 4).from_address(address)
        try:
            self._give_up_if_ready(start=self._has_run)
            words[3] = self._try(*words[:3])
            return
        except _GivenUp:
            pass
        try:
            if jobs := self._jobs:
                self._install(background.finish(jobs, {}))
                self._jobs = ()
        except NoNativeCode:
            words[3] = at.RUN_PLAIN

    def _give_up_if_ready(self, start: bool) -> None:
        """Also give up if the jobs are to `start`, but the background thread cannot.

        The cheapest job goes first, since Python's exit waits for the current one.
        """
        if all(job.code for job in self._jobs) or (start and not background.start(reversed(self._jobs))):
            raise _GivenUp

    def _try(self, first: int, others: int, constants: int) -> int:
        began, nans = time.monotonic(), _NanCheck()

        def poll() -> None:
            self._give_up_if_ready(start=time.monotonic() - began > _HEAD_START)

        hooks = poll, nans.check_call, _give_up  # in the order of `layout.py`
        outcome: int = self._quick(first, others, constants, id(hooks) + at.TUPLE_ITEMS)
        if outcome & at.TAG_MASK:
            return outcome
        try:
            nans.check_result(ctypes.cast(outcome, ctypes.py_object).value)
            background.start(reversed(self._jobs))
            self._has_run = True
        except BaseException:
            decref(outcome)
            raise
        return outcome


class _NanCheck:
    """Gives a trial up if what it shows to Python holds a NaN."""

    def __init__(self) -> None:
        self._roots: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()

    def check_call(self, function: object, *arguments: object) -> None:
        if not any(function is each for each in _ORDERING):
            _check_arrays(self._arrays_in([function, *arguments]))

    def check_result(self, result: object) -> None:
        """An object that a call has made may hold an array that was written since."""
        self._arrays_in([result])
        _check_arrays(list(self._roots.values()))

    def _arrays_in(self, values: list[Any]) -> list[np.ndarray]:
        """It checks the numbers on the way. Native code builds other objects only by calls."""
        arrays, seen = [], set()
        for value in values:  # which grows
            cls = type(value)
            if cls is np.ndarray and value.dtype.kind in "fc":
                arrays.append(value)
                root = value.base if type(value.base) is np.ndarray and value.base.dtype.kind in "fc" else value
                self._roots[id(root)] = root
            elif (cls is tuple or cls is list or cls is dict) and id(value) not in seen:
                seen.add(id(value))
                if len(values) + len(value) > _MOST_ITEMS:
                    raise _GivenUp
                values += [*value, *value.values()] if cls is dict else value
            elif id(cls) in _INEXACT and value != value:
                raise _GivenUp
        return arrays


_INEXACT = set(map(id, (float, complex, np.float32, np.float64, np.complex64, np.complex128)))


def _check_arrays(arrays: Iterable[np.ndarray]) -> None:
    if any(np.isnan(array).any() for array in arrays):
        raise _GivenUp
