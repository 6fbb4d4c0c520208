"""Loads the compiler at its first use, or says why that cannot be. This module imports on any Python."""

import functools

from jitfront.codegen.interruptions import LOCK
from jitfront.codegen.system import NoNativeCode, needed, require_executable_pages, require_support


@functools.cache
def require_compiler() -> None:
    """Raise `NoNativeCode` unless the compiler can be imported and LLVM loads."""
    require_support()
    with LOCK:
        with needed("checking the layout of Python's and NumPy's objects"):
            from jitfront.codegen import process

            process.check_layouts()
        with needed("loading llvmlite"):
            from jitfront.codegen.llvm import backend

            backend.host()


def require_native_code() -> None:
    """Raise `NoNativeCode` unless code can also be loaded now."""
    require_compiler()
    require_executable_pages()


def obstacle() -> str:
    """Why native code cannot run now, if it cannot."""
    try:
        require_native_code()
    except NoNativeCode as error:
        return str(error)
    return ""
