"""The memory that one call needs. It relies on Linux and glibc."""

import ctypes
import re
import sys
from pathlib import Path

import numpy as np


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_bytes(kernel, arguments):
    """The arguments' own, and how far the call makes the process grow once its spare memory has been given back."""
    if linker := sys.modules.get("jitfront.codegen.linker"):
        ctypes.CFUNCTYPE(None)(linker.address_of("jf.memory.free_kept", False))()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status("VmRSS")
    kernel(*arguments)
    return _status("VmHWM") - before + sum(x.nbytes for x in arguments if isinstance(x, np.ndarray))
