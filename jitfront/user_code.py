"""Tells the user's code from ours, so that an error can name the user's line."""

from __future__ import annotations

import functools
import os
import sys
from types import CodeType

# As frames name it, which differs from `__file__` if there is no source.
_OUR_FOLDER = os.path.dirname(sys._getframe().f_code.co_filename) + os.sep
_LIBRARIES = sys.stdlib_module_names | {"jitfront", "numpy"}


def is_ours(file: str) -> bool:
    """Whether it is a file of jitfront, such as that of the wrapper that `grad` makes."""
    return file.startswith(_OUR_FOLDER)


def is_library(module: object) -> bool:
    """Whether it is the name of a module of Python, NumPy or jitfront."""
    return str(module).partition(".")[0] in _LIBRARIES


def user_line() -> tuple[str, int]:
    """The nearest line on the stack that is in no library."""
    frame = sys._getframe(1)
    while frame.f_back and (is_ours(frame.f_code.co_filename) or is_library(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


@functools.lru_cache(maxsize=256)
def names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that it mentions, or that the code nested in it does."""
    return frozenset(code.co_names).union(*(names_in(x) for x in code.co_consts if isinstance(x, CodeType)))
