"""Measures where one thread's time goes: by site in instrumented code, and by line in Python."""

from __future__ import annotations

import _thread
import ctypes
import functools
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Generic, TypeVar

import numpy as np

from jitfront.codegen import linker
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import sampling
from jitfront.codegen.runtime.symbols import symbol

Place = TypeVar("Place", bound=Hashable)

# Seconds. A thread that waits longer for the GIL gets it mostly where NumPy releases it, and blames those lines.
_SWITCH_INTERVAL = 2e-5


class Sampler(Generic[Place]):
    """For the thread that makes it. A process runs one at a time."""

    def __init__(self, locate: Callable[[FrameType], Place]) -> None:
        """`locate` names the place that a stack of Python's frames stands for."""
        self._locate, self._owner = locate, (os.getpid(), _thread.get_ident())
        self._counters = np.zeros(at.TOTALS + at.MOST_SITES, np.int64)
        self._in_python: Counter[Place] = Counter()
        self._resume, self._pause = _routine(sampling.resume), _routine(sampling.pause)
        self._wait = _routine(sampling.wait_for_python, ctypes.CFUNCTYPE)  # the only one that releases the GIL
        self._is_in_python = _routine(sampling.is_in_python)
        self.paused_seconds = 0.0

    @property
    def is_owner(self) -> bool:
        """False on any other thread, and after a fork."""
        return self._owner == (os.getpid(), _thread.get_ident())

    def run(self, call: Callable[[], Any]) -> Any:
        interval, close, has_ended = sys.getswitchinterval(), _routine(sampling.close), threading.Event()
        try:
            _routine(sampling.watch)(self._counters.ctypes.data)
            # It is not of `threading`, so a program that joins all its threads does not wait for it.
            _thread.start_new_thread(self._sample_python, (is_ready := threading.Event(), has_ended))
            is_ready.wait()  # or else it would take the GIL from the call
            sys.setswitchinterval(_SWITCH_INTERVAL)
            if not self._resume(0):
                raise RuntimeError("profile cannot start the thread that takes samples")
            return call()
        finally:
            if os.getpid() == self._owner[0]:  # a child has neither thread
                close(0)
                has_ended.wait(1)
            sys.setswitchinterval(interval)

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.perf_counter()
        was_running = self.is_owner and self._pause(0)
        try:
            yield
        finally:
            if was_running:
                self.paused_seconds += time.perf_counter() - start
                self._resume(0)

    def _sample_python(self, is_ready: threading.Event, has_ended: threading.Event) -> None:
        """Frames can only be read with the GIL. So this shares out the time that the native thread finds in Python."""
        shared = 0
        is_ready.set()
        while self._wait(0):
            if self._is_in_python(0):
                total = int(self._counters[at.TOTALS + at.IN_PYTHON])
                self._in_python[self._locate(sys._current_frames()[self._owner[1]])] += total - shared
                shared = total
        has_ended.set()

    # Results

    @property
    def seconds(self) -> float:
        """By the clock, without the pauses."""
        return int(self._counters[at.ELAPSED]) / 1e9

    @property
    def samples(self) -> int:
        return int(self._counters[at.SAMPLES])

    @property
    def longest_gap(self) -> float:
        """The most seconds that one sample stands for, or that passed with none."""
        unseen = self._counters[at.ELAPSED] - self._counters[at.TOTALS :].sum()
        return int(max(self._counters[at.LONGEST_GAP], unseen)) / 1e9

    def shares(self, sites: int) -> tuple[list[float], dict[Place, float]]:
        """The seconds of each site, and of the places in Python that were seen. Those are part of `IN_PYTHON`'s."""
        totals = self._counters[at.TOTALS : at.TOTALS + sites].tolist()
        scale = self.seconds / max(sum(totals), 1)  # the time after the last sample is shared out too
        return [total * scale for total in totals], {place: x * scale for place, x in self._in_python.items() if x}


@functools.cache
def _routine(routine: Callable[..., Any], prototype: Any = ctypes.PYFUNCTYPE) -> Callable[[int], int]:
    """It takes one word, whether or not it needs one."""
    address = linker.address_of(symbol(routine), cache=False)
    function: Callable[[int], int] = prototype(ctypes.c_ssize_t, ctypes.c_ssize_t)(address)
    return function
