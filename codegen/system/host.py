"""The systems that jitfront knows, and which of them this is. This module imports on any Python."""

from __future__ import annotations

import os
import sys
from typing import Literal, NamedTuple


class Host(NamedTuple):
    system: Literal["linux", "windows", "macos"]
    cpu: Literal["x86_64", "aarch64"]

    triple: str = ""
    """For LLVM, if that of the process will not do."""
    code_model: str = "small"
    has_jit_link: bool = True
    least_features: str = ""
    """What every such CPU has. LLVM may find none on Arm."""
    page_size: int = 1 << 12
    """The largest that such a machine may use."""

    invalid_flag: int = 1  # FE_INVALID
    has_c99_complex: bool = True
    """Whether the C library has functions such as `cexp` that NumPy uses too, and that take a number as two doubles."""
    has_accurate_pow: bool = False
    """Whether `pow` has a known bound on its error, of little over half an ULP."""

    float_to_integer: Literal["gcc", "msvc", "saturating"] = "gcc"
    """What NumPy gives for a float that is out of range, which C leaves to the CPU and the compiler."""
    orders_zeros: bool = False
    """Whether `maximum` and `minimum` take -0.0 to be below 0.0."""


_ARM = Host("linux", "aarch64", least_features="+neon", page_size=1 << 16)._replace(
    float_to_integer="saturating", orders_zeros=True
)
HOSTS = {
    ("linux", "x86_64"): Host("linux", "x86_64", has_accurate_pow=True),
    ("linux", "aarch64"): _ARM._replace(has_accurate_pow=True),
    ("darwin", "arm64"): _ARM._replace(system="macos"),
    # LLVM's loader gives data in COFF objects wrong addresses, and may put ELF sections any distance apart.
    ("win32", "x86_64"): Host("windows", "x86_64", "x86_64-pc-windows-msvc-elf", "large", False)._replace(
        invalid_flag=0x10, has_c99_complex=False, float_to_integer="msvc"
    ),
}


def _machine() -> str:
    """That of this Python, which may be emulated on another."""
    if hasattr(os, "uname"):
        return os.uname().machine
    return "x86_64" if "(AMD64)" in sys.version else sys.version.rpartition("(")[2].rstrip(")]")


IDENTITY = sys.platform, _machine()
HOST = HOSTS.get(IDENTITY, HOSTS["linux", "x86_64"])
"""On any other system `support.py` keeps native code from running."""

LINUX, WINDOWS, MACOS = (HOST.system == name for name in ("linux", "windows", "macos"))
