"""Keeps Python's cycle collector out of the compiler's way."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_RARELY = 500_009  # new objects between collections; odd enough to be told from a threshold of the user's
_MANY_MODULES = 20  # few compilations load so many, so little garbage has to wait for a full collection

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
    _usual, modules = threshold, len(sys.modules)
    try:
        gc.set_threshold(_RARELY)
        yield
        if len(sys.modules) >= modules + _MANY_MODULES:
            _promote_all()
    finally:
        restore_threshold()


def _promote_all() -> None:
    """Move every object to the oldest generation, unvisited. Two collections would find that new modules are alive."""
    if not gc.get_freeze_count():  # or else what the program has frozen would thaw
        try:
            gc.freeze()
        finally:
            gc.unfreeze()
