"""Whether native code can run here, and why not. This module imports on any Python."""

from __future__ import annotations

import importlib
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager

from jitfront.codegen.interruptions import reraise_from_handler
from jitfront.codegen.system.host import HOSTS, IDENTITY

_NEWEST_PYTHON = 3, 14


class NoNativeCode(RuntimeError):
    """Its message is the reason alone."""


def _unsupported() -> str:
    if sys.implementation.name != "cpython" or sys.version_info[:2] > _NEWEST_PYTHON:
        return f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"
    if object.__basicsize__ != 16 or sys.maxsize < 1 << 62:
        return "free-threaded Python" if sysconfig.get_config_var("Py_GIL_DISABLED") else "this build of Python"
    if hasattr(sys, "gettotalrefcount"):  # it keeps accounts of references that machine code would upset
        return "a debug build of Python"
    if IDENTITY not in HOSTS:
        return "the system {} on the CPU {}".format(*IDENTITY)
    try:
        importlib.import_module("ctypes")
    except ImportError:
        return "a Python without ctypes"
    return ""


UNSUPPORTED = _unsupported()
"""What jitfront does not support about this interpreter or machine. If there is anything, little else will import."""


@contextmanager
def needed(step: str) -> Iterator[None]:
    """There is no native code without this step."""
    try:
        yield
    except (NoNativeCode, MemoryError, RecursionError):
        raise
    except Exception as error:
        reraise_from_handler(error)
        raise NoNativeCode(f"{step} failed with {error!r:.300}") from error


def require_support() -> None:
    if UNSUPPORTED:
        raise NoNativeCode(f"jitfront does not support {UNSUPPORTED} yet")
