"""Whether native code can run here, and why not. This module imports on any Python."""

from __future__ import annotations

import errno
import importlib
import os
import platform
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager

from jitfront.codegen.interruptions import reraise_from_handler

_NEWEST_PYTHON = 3, 14
_MACHINES = "x86_64", "aarch64"
_UNIX_NAMES = {time: "CLOCK_MONOTONIC", os: "register_at_fork geteuid O_DIRECTORY O_NOFOLLOW O_NONBLOCK"}


class NoNativeCode(RuntimeError):
    """Its message is the reason alone."""


def _unsupported() -> str:
    if sys.implementation.name != "cpython" or sys.version_info[:2] > _NEWEST_PYTHON:
        return f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"
    if object.__basicsize__ != 16 or sys.maxsize < 1 << 62:
        return "free-threaded Python" if sysconfig.get_config_var("Py_GIL_DISABLED") else "this build of Python"
    if hasattr(sys, "gettotalrefcount"):  # it keeps accounts of references that machine code would upset
        return "a debug build of Python"
    if sys.platform != "linux":
        return f"the system {sys.platform}"
    if platform.machine() not in _MACHINES:
        return f"the CPU {platform.machine()}"
    for module, names in _UNIX_NAMES.items():
        for name in names.split():
            if not hasattr(module, name):
                return f"a system without {module.__name__}.{name}"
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


def require_executable_pages() -> None:
    """A process can lose the right to them at any time, and LLVM would then abort it."""
    if code := _error_of_executable_page():
        if code == errno.ENOMEM:
            raise MemoryError("no memory is left for machine code")
        raise NoNativeCode(f"this process may not make memory executable ({os.strerror(code)})")


def _error_of_executable_page() -> int:
    import ctypes
    import mmap

    protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, use_errno=True)
    try:
        page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
    except OSError as error:
        reraise_from_handler(error)
        return error.errno or errno.ENOMEM
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    failed = protect(("mprotect", ctypes.pythonapi))(address, len(page), mmap.PROT_READ | mmap.PROT_EXEC)
    return ctypes.get_errno() if failed else 0
