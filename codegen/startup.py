"""Loads the compiler at its first use, or says why that cannot be. This module imports on any Python."""

import functools
import os
import sys
import time

from jitfront.codegen.interruptions import LOCK, reraise_from_handler
from jitfront.codegen.system.support import NoNativeCode, needed, require_support

_PACKAGES = "jitfront", "jitfront.ir", "jitfront.codegen"  # which an editable install may keep apart
_IMPORTED_AT = time.time_ns()


@functools.cache
def require_compiler() -> None:
    """Raise `NoNativeCode` unless the compiler can be imported and LLVM loads."""
    require_support()
    with LOCK:
        with needed("checking the layout of Python's and NumPy's objects"):
            from jitfront.codegen import layout_checks, process

            process.check_layouts()
            layout_checks.require_known_layouts()
        with needed("loading llvmlite"):
            from jitfront.codegen.llvm import backend

            backend.host()


def require_native_code() -> None:
    """Raise `NoNativeCode` unless code can also be loaded now."""
    require_compiler()
    from jitfront.codegen.system import loading

    loading.require_executable_pages()


def obstacle() -> str:
    """Why native code cannot run now, if it cannot."""
    try:
        require_native_code()
    except NoNativeCode as error:
        return str(error)
    return ""


def source_stamp() -> str | None:
    """Stands for jitfront's own source, by sizes and times, as Python's `.pyc` files do.

    None if it is not in files, or has been edited since it was imported, so that this process may run a mixture.
    """
    files, folders = [], [os.path.abspath(sys.modules[name].__path__[0]) for name in _PACKAGES]
    roots = set(folders)
    try:
        while folders:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.name.endswith((".py", ".pyc")):
                        files.append(((status := entry.stat()).st_mtime_ns, status.st_size, entry.path))
                    elif entry.name != "__pycache__" and entry.is_dir() and entry.path not in roots:
                        folders.append(entry.path)
    except OSError as error:
        reraise_from_handler(error)
        return None
    return repr(sorted(files)) if files and max(files)[0] <= _IMPORTED_AT else None
