"""Stack for our own work in the middle of the user's call, which must not fail because that call is nested deeply."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_FRAMES = 300


@contextmanager
def headroom() -> Iterator[None]:
    """Raises the recursion limit if it is near. It adds and subtracts, so that threads may do so at the same time."""
    if not is_near_recursion_limit():
        yield
        return
    sys.setrecursionlimit(sys.getrecursionlimit() + _FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(sys.getrecursionlimit() - _FRAMES)


def is_near_recursion_limit() -> bool:
    try:
        sys._getframe(max(sys.getrecursionlimit() - _FRAMES, 0))
    except ValueError:
        return False
    return True
