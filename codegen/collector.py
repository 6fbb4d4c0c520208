"""Keeps Python's cycle collector out of the compiler's way."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_RARELY = 500_009  # new objects between collections; odd enough to be told from a threshold of the user's


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Compiling makes many objects and little garbage, and a full collection looks at all that the process holds.

    The collector stays on, so other threads' garbage is still bounded, and a setting that they change is kept.
    """
    usual = gc.get_threshold()[0]
    if not 0 < usual < _RARELY:
        yield
        return
    gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _RARELY:
            gc.set_threshold(usual)
