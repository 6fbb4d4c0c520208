"""Runs the user's file, and finds what it exports."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from jitfront.dispatch.config import building
from jitfront.errors import SignatureError
from jitfront.export.aot import BuildError, names
from jitfront.export.saved import extraction
from jitfront.export.saved.program import Program

_MODULE = "__jitfront_build__"  # its own name could be that of a module which it imports


def programs_in(file: Path) -> tuple[list[Program], object]:
    """And its `__version__`."""
    try:
        code = compile(file.read_bytes(), os.path.abspath(file), "exec", dont_inherit=True, optimize=0)
    except OSError as error:
        raise BuildError(f"cannot read {file}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise BuildError(f"{file}{line}: syntax error: {getattr(error, 'msg', error)}") from None
    names.check_library(file)
    with _module_for(file) as module:
        try:
            exec(code, vars(module))
        except (Exception, SystemExit) as error:
            lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == code.co_filename]
            raise BuildError(f"{file}, line {lines[-1]}: running it raised {type(error).__name__}: {error}") from error
        exported = {key: value for key, value in vars(module).items() if _is_exported(value)}
        if not exported:
            raise BuildError(f"{file} has no function with an input_signature: use @jit(input_signature=[...])")
        for key in exported:
            names.check_function(file.stem, key)
        try:
            programs = [extraction.extract(value, name=key) for key, value in exported.items()]
        except SignatureError as error:
            raise BuildError(str(error)) from None
        return programs, vars(module).get("__version__", "0.0.0")


@contextmanager
def _module_for(file: Path) -> Iterator[ModuleType]:
    """As for a script, the file's neighbours can be imported. If it changes the working folder, that is undone."""
    module = ModuleType(_MODULE)
    module.__file__ = os.path.abspath(file)
    with ExitStack() as undo:
        sys.modules[_MODULE] = module
        undo.callback(sys.modules.pop, _MODULE, None)
        sys.path.insert(0, folder := os.path.dirname(module.__file__))
        undo.callback(_remove_from_path, folder)
        undo.callback(building.reset, building.set(True))
        with suppress(FileNotFoundError):  # the working folder may have been removed
            undo.callback(os.chdir, os.getcwd())
        yield module


def _remove_from_path(folder: str) -> None:
    """Only our own entry, since other threads may have added theirs."""
    with suppress(ValueError):
        sys.path.remove(folder)


def _is_exported(value: Any) -> bool:
    """It has a signature, and has not merely been imported."""
    if extraction.signature_of(value) is None:
        return False
    home = inspect.unwrap(extraction.jitted_in(value) or value).__module__  # for a derivative, that of its function
    return home == _MODULE or all(x is not value for x in getattr(sys.modules.get(home), "__dict__", {}).values())
