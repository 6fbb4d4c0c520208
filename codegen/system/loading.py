"""What loading machine code needs from the system: executable pages, and the addresses of C's functions."""

from __future__ import annotations

import ctypes
import errno
import functools
import mmap
import os
import struct
from collections.abc import Iterable, Iterator

from jitfront.codegen.interruptions import reraise_from_handler
from jitfront.codegen.system.host import WINDOWS
from jitfront.codegen.system.support import NoNativeCode

_library = functools.cache(ctypes.PyDLL)  # which keeps the GIL
_WINDOWS_LIBRARIES = "ucrtbase", "vcruntime140", "kernel32", "ntdll"  # the first is the C library that Python uses
_COMMIT_AND_RESERVE, _RELEASE, _READ_WRITE, _EXECUTE_READ = 0x3000, 0x8000, 0x4, 0x20
_SYMBOL_TABLE = 2  # the type of an ELF section


def require_executable_pages() -> None:
    """A process can lose the right to them at any time, and LLVM would then abort it."""
    if code := _try_virtual_protect() if WINDOWS else _try_mprotect():
        if code == errno.ENOMEM:
            raise MemoryError("no memory is left for machine code")
        raise NoNativeCode(f"this process may not make memory executable ({os.strerror(code)})")


def _try_mprotect() -> int:
    """Gives an `errno`, or 0."""
    protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, use_errno=True)
    try:
        page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
    except OSError as error:
        reraise_from_handler(error)
        return error.errno or errno.ENOMEM
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    failed = protect(("mprotect", ctypes.pythonapi))(address, len(page), mmap.PROT_READ | mmap.PROT_EXEC)
    return ctypes.get_errno() if failed else 0


def _try_virtual_protect() -> int:
    kernel = _library("kernel32")
    kernel.VirtualAlloc.restype = ctypes.c_void_p
    if not (page := ctypes.c_void_p(kernel.VirtualAlloc(None, ctypes.c_size_t(1), _COMMIT_AND_RESERVE, _READ_WRITE))):
        return errno.ENOMEM
    is_allowed = kernel.VirtualProtect(page, ctypes.c_size_t(1), _EXECUTE_READ, ctypes.byref(ctypes.c_ulong()))
    kernel.VirtualFree(page, ctypes.c_size_t(0), _RELEASE)
    return 0 if is_allowed else errno.EACCES


def foreign_symbols(objects: Iterable[bytes]) -> dict[str, int]:
    """The addresses that LLVM must be told, of the functions and data that this code takes from C and from Python.

    On Windows it would search all loaded libraries, and several of those have a `malloc` and a `sin` of their own.
    """
    names = {name for code in objects for name in _undefined(code)} if WINDOWS else ()
    return {name: address for name in names if (address := _in_windows(name))}


def _undefined(elf: bytes) -> Iterator[str]:
    (start,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = list(struct.iter_unpack("<4xI16xQQI20x", elf[start : start + 64 * count]))
    for kind, offset, size, link in sections:
        for name, section in struct.iter_unpack(
            "<I2xH16x", elf[offset : offset + size] if kind == _SYMBOL_TABLE else b""
        ):
            if name and not section:
                place = sections[link][1] + name
                yield elf[place : elf.index(0, place)].decode()


@functools.cache
def _in_windows(name: str) -> int:
    for library in (ctypes.pythonapi, *map(_library, _WINDOWS_LIBRARIES)):
        if found := getattr(library, name, None):
            return ctypes.cast(found, ctypes.c_void_p).value or 0
    return 0


def new_thread_local_key() -> int:
    if WINDOWS:
        key: int = _library("kernel32").TlsAlloc()
    elif ctypes.CDLL(None).pthread_key_create(ctypes.byref(made := ctypes.c_size_t()), None):
        key = -1
    else:
        key = made.value
    if key < 0:
        raise OSError("no thread-local key is left")
    return key
