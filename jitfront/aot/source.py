"""Runs the user's file, and finds what it exports."""

from __future__ import annotations

import ctypes
import keyword
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from jitfront.aot.interfaces import RESERVED
from jitfront.aot.outcomes import BuildError
from jitfront.dispatch.internal import settings_of
from jitfront.errors import SignatureError
from jitfront.saving import extraction
from jitfront.saving.program import Program

_MODULE = "__jitfront_build__"  # its own name could be that of a module which it imports
_C_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def programs_in(file: Path) -> list[Program]:
    name = file.stem
    try:
        code = compile(file.read_bytes(), os.path.abspath(file), "exec", dont_inherit=True, optimize=0)
    except OSError as error:
        raise BuildError(f"cannot read {file}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise BuildError(f"{file}{line}: syntax error: {getattr(error, 'msg', error)}") from None
    if not _C_NAME.fullmatch(name) or keyword.iskeyword(name):
        raise BuildError(f"{name!r} cannot name a C library and a Python module: rename {file} to a plain identifier")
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
            _check_name(name, key)
        try:
            return [extraction.extract(value, name=key) for key, value in exported.items()]
        except SignatureError as error:
            raise BuildError(str(error)) from None


@contextmanager
def _module_for(file: Path) -> Iterator[ModuleType]:
    """As for a script, the file's neighbours can be imported."""
    module = ModuleType(_MODULE)
    module.__file__ = os.path.abspath(file)
    with ExitStack() as undo:
        sys.modules[_MODULE] = module
        undo.callback(sys.modules.pop, _MODULE, None)
        undo.callback(sys.path.__setitem__, slice(None), list(sys.path))
        sys.path.insert(0, os.path.dirname(module.__file__))
        if (disabled := os.environ.pop("JITFRONT_DISABLE", None)) is not None:  # `jit` would drop the signatures
            undo.callback(os.environ.__setitem__, "JITFRONT_DISABLE", disabled)
        yield module


def _is_exported(value: Any) -> bool:
    """It has a signature, and has not merely been imported."""
    jitted = extraction.jitted_in(value)
    if jitted is None or settings_of(jitted).signature is None:
        return False
    home = jitted.py_func.__module__
    return home == _MODULE or getattr(sys.modules.get(home), jitted.py_func.__name__, None) is not value


def _check_name(library: str, function: str) -> None:
    symbol = f"{library}_{function}"
    if not _C_NAME.fullmatch(function):
        raise BuildError(f"C cannot take the name {function!r}: use ASCII letters, digits and underscores")
    if symbol in RESERVED or symbol.lower().startswith("jitfront_") or hasattr(ctypes.CDLL("libc.so.6"), symbol):
        raise BuildError(f"C cannot take the name {symbol!r} for {function}(), since it already has a meaning")
    if function == "SignatureError" or (function.startswith("__") and function.endswith("__")):
        raise BuildError(f"the module needs the name {function!r} for itself")
