"""Keeps Python's cycle collector out of the compiler's way."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_RARELY = 500_009  # new objects between collections; odd enough to be told from a threshold of the user's

_usual = gc.get_threshold()[0]


def restore_threshold() -> None:
    if gc.get_threshold()[0] == _RARELY:
        gc.set_threshold(_usual)


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Compiling makes many objects and little garbage, and a full collection looks at all that the process holds.

    The collector stays on, so other threads' garbage is still bounded, and a setting that they change is kept.
    """
    global _usual
    if not 0 < (threshold := gc.get_threshold()[0]) < _RARELY:
        yield
        return
    _usual = threshold
    try:
        gc.set_threshold(_RARELY)
        yield
    finally:
        restore_threshold()
