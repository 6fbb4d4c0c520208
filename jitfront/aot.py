"""Ahead-of-time builds: a C library and a Python module from the functions of a file. See docs/aot.md."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal, overload

from jitfront.codegen import startup
from jitfront.codegen.interruptions import LOCK
from jitfront.codegen.system import support
from jitfront.codegen.system.host import LINUX
from jitfront.export.aot import BuildError, Built, BuiltWithWheel

__all__ = ["BuildError", "Built", "build"]

_Place = str | os.PathLike[str]


@overload
def build(file: _Place, directory: _Place, cpu: str | None = None, *, wheel: Literal[False] = False) -> Built: ...


@overload
def build(file: _Place, directory: _Place, cpu: str | None = None, *, wheel: Literal[True]) -> BuiltWithWheel: ...


@overload
def build(file: _Place, directory: _Place, cpu: str | None = None, *, wheel: bool) -> Built | BuiltWithWheel: ...


def build(file: _Place, directory: _Place, cpu: str | None = None, *, wheel: bool = False) -> Built | BuiltWithWheel:
    """Run `file`, and compile each of its functions that has an `input_signature` into `directory`.

    With no `cpu` the code runs on any machine of this architecture, and picks its vectors when it is loaded. `wheel`
    adds a wheel of the Python module. Code that needs Python is a `CompileError`, and any other cause a `BuildError`.
    An earlier build then stays whole.
    """
    try:
        startup.require_compiler()
    except support.NoNativeCode as obstacle:
        raise BuildError(f"cannot build {os.fspath(file)}, since {obstacle}") from None
    if not LINUX:
        raise BuildError(f"cannot build {os.fspath(file)}, since ahead-of-time builds need Linux; save_ir works here")
    with LOCK:
        from jitfront.export.aot import building

    return building.build(Path(file), Path(directory), cpu, wheel)
