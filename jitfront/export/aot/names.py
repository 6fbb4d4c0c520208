"""The names that a build cannot give its files and functions."""

from __future__ import annotations

import ctypes
import keyword
import re
import sys
from pathlib import Path

from jitfront.export.aot import BuildError
from jitfront.export.aot.interfaces import RESERVED

_C_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PACKAGES = "numpy", "jitfront", "llvmlite"

# Those of ISO C, POSIX, the GNU C library and the compiler. A fixed list, so that a name is good on every machine.
_HEADERS = """
    Python aio aliases alloca ar argp argz arm_neon assert byteswap complex cpio cpuid crypt ctype cxxabi dirent dlfcn
    elf emmintrin endian envz err errno error execinfo fcntl features fenv float fmtmsg fnmatch fpu_control fstab fts
    ftw gconv getopt glob grp gshadow iconv ieee754 ifaddrs immintrin inttypes iso646 langinfo lastlog libgen libintl
    limits link locale malloc math mcheck memory mmintrin mntent monetary mqueue ndbm netdb nl_types nss obstack omp
    paths poll printf pthread pty pwd re_comp regex regexp resolv sched search semaphore setjmp sgtty shadow signal
    spawn stab stdalign stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdio_ext stdlib stdnoreturn
    string strings syscall sysexits syslog tar termio termios tgmath threads time ttyent uchar ucontext ulimit unistd
    unwind utime utmp utmpx values wait wchar wctype wordexp x86intrin xmmintrin
""".split()


def check_library(file: Path) -> None:
    name = file.stem
    if not _C_NAME.fullmatch(name) or keyword.iskeyword(name) or _is_special(name):
        raise BuildError(f"{name!r} cannot name a C library and a Python module: rename {file} to a plain identifier")
    if name in _PACKAGES or name in sys.stdlib_module_names:
        raise BuildError(f"the built module would shadow the module {name}: rename {file}")
    if name in _HEADERS:
        raise BuildError(f"the built header would shadow <{name}.h>: rename {file}")


def check_function(library: str, function: str) -> None:
    symbol = f"{library}_{function}"
    if not _C_NAME.fullmatch(function):
        raise BuildError(f"C cannot take the name {function!r}: use ASCII letters, digits and underscores")
    if symbol in RESERVED or symbol.lower().startswith("jitfront_") or hasattr(ctypes.CDLL("libc.so.6"), symbol):
        raise BuildError(f"C cannot take the name {symbol!r} for {function}(), since it already has a meaning")
    if function == "SignatureError" or _is_special(function):
        raise BuildError(f"the module needs the name {function!r} for itself")


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
