"""Saves a function's graph to a file, and runs such a file. docs/aot.md describes the format."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jitfront import files
from jitfront.codegen import startup
from jitfront.codegen.interruptions import LOCK
from jitfront.codegen.system import support

__all__ = ["load_ir", "save_ir"]


def save_ir(fn: Callable[..., Any], path: str | os.PathLike[str], input_signature: Sequence[Any] | None = None) -> None:
    """Write the graph of `fn`, with all that it captured as it is now, for `input_signature` or else its own.

    Code that needs Python is a `CompileError`. If anything fails, an earlier file stays whole.
    """
    with _saying(f"cannot save {os.fspath(path)}"):
        startup.require_compiler()
    with LOCK:
        from jitfront.export.saved import extraction, format

    files.replace({Path(path): format.encode(extraction.extract(fn, input_signature))})


def load_ir(path: str | os.PathLike[str]) -> Callable[..., Any]:
    """Compile a file that `save_ir` wrote. One that is damaged, too large or too new is a `ValueError`."""
    with _saying(f"cannot load {os.fspath(path)}"), LOCK:
        support.require_support()
        from jitfront.export.saved import format

    with open(os.fspath(path), "rb") as file:
        try:
            program = format.read(file)
            with _saying(f"cannot load {os.fspath(path)}"), LOCK:
                startup.require_native_code()  # only a sound file is worth loading LLVM for
                from jitfront.export.saved import running
                from jitfront.ir.graph import Location

                caller = sys._getframe(1)
                return running.compile_program(program, Location(caller.f_code.co_filename, caller.f_lineno))
        except ValueError as error:
            raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None


@contextmanager
def _saying(failure: str) -> Iterator[None]:
    try:
        yield
    except support.NoNativeCode as obstacle:
        raise RuntimeError(f"{failure}, since {obstacle}") from None
