"""The memory that one call needs. It relies on Linux and glibc."""

import ctypes
import gc
import re
import sys
from pathlib import Path

import numpy as np

EXACT_BELOW = 1 << 23
"""Linux counts the peak in batches of pages, and Python hides small objects in spare memory of its own."""

EXACT_SETTINGS = {"PYTHONMALLOC": "malloc", "MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}
"""A process with these has no such spare memory and never shrinks, so its pages can be counted afterwards."""


def _bytes(file, field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self", file).read_text())[1])


def _fill_holes():
    """Take up the gaps in the heap, such as the compiler leaves, where the call's small blocks would not show."""
    c = ctypes.CDLL(None)
    c.sbrk.restype = ctypes.c_void_p
    for size in (4096, 256, 24):
        end = c.sbrk(ctypes.c_long(0))
        while c.sbrk(ctypes.c_long(0)) == end:
            c.malloc(size)


class _Heap(ctypes.Structure):
    _fields_ = [("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("between", ctypes.c_size_t * 2)]
    _fields_ += [("used", ctypes.c_size_t), ("after", ctypes.c_size_t * 2)]


_heap = ctypes.CDLL(None).mallinfo2
_heap.restype = _Heap


def heap_bytes():
    """What `malloc` has given out."""
    heap = _heap()
    return heap.used + heap.mapped


def bytes_in_use():
    """What has not been freed, once garbage is collected. Each of Python's small blocks counts for the least size."""
    gc.collect()
    return heap_bytes() + 16 * sys.getallocatedblocks()


def peak_bytes(kernel, arguments, exact=False):
    """The arguments' own, and how far the call makes the process grow once its spare memory has been given back."""
    if linker := sys.modules.get("jitfront.codegen.linker"):
        ctypes.CFUNCTYPE(None)(linker.address_of("jf.memory.free_kept", False))()
    if exact:
        _fill_holes()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    _bytes("smaps_rollup", "Rss")  # so that the memory for reading it is there already
    before = _bytes("smaps_rollup", "Rss") if exact else _bytes("status", "VmRSS")
    kernel(*arguments)
    after = _bytes("smaps_rollup", "Rss") if exact else _bytes("status", "VmHWM")
    return after - before + sum(x.nbytes for x in arguments if isinstance(x, np.ndarray))
