"""Reads a code object into a CFG, by whichever front end the mode asks for."""

from __future__ import annotations

import inspect
import weakref
from types import CodeType
from typing import Any, Literal

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.bytecode import read_bytecode
from jitfront.frontend.cfg import CFG, BasicBlock, Unreadable
from jitfront.frontend.compact import read_compactly
from jitfront.frontend.frames import refuse_frame_readers
from jitfront.frontend.versions import SUSPENDS

Mode = Literal["PSJit", "PIJit"]
Form = Mode | Literal["merged"]
"""The last is a generator's bytecode, with its `yield`s merged."""


_Reading = tuple[Literal["source", "bytecode"], list[BasicBlock]]

# A reading lasts as long as its code. A CFG would keep that code alive, so it lasts only while it is in use.
_readings: dict[tuple[int, Form], _Reading] = {}
_in_use: weakref.WeakValueDictionary[tuple[int, Form], CFG] = weakref.WeakValueDictionary()
_library: dict[int, CFG] = {}


def read_cfg(code: CodeType, mode: Form, namespace: dict[str, Any] | None = None) -> CFG:
    """Raises `Unreadable`. `namespace` is the function's globals."""
    if (key := (id(code), mode)) not in _readings:
        _remember(code, mode, _read(code, mode, namespace))
    cfg = _in_use.get(key) or _in_use.setdefault(key, CFG(code, *_readings[key]))
    if namespace is not None:
        refuse_frame_readers(cfg, namespace)
    return cfg


def read_library(code: CodeType, namespace: dict[str, Any]) -> CFG:
    """For a function of the library, which lasts as long as the process."""
    if (cfg := _library.get(id(code))) is None:
        cfg = _library[id(code)] = CFG(code, "bytecode", read_compactly(code, namespace))
    return cfg


def register(cfg: CFG) -> None:
    """Give a code object of ours a CFG that was not read from it. Its blocks must not refer to the code object."""
    for mode in ("PSJit", "PIJit"):
        _remember(cfg.code, mode, (cfg.origin, cfg.blocks))


def _remember(code: CodeType, mode: Form, reading: _Reading) -> None:
    _readings[key := (id(code), mode)] = reading
    weakref.finalize(code, _readings.pop, key, None).atexit = False


def _read(code: CodeType, mode: Form, namespace: dict[str, Any] | None) -> _Reading:
    if not code.co_flags & inspect.CO_OPTIMIZED:
        raise Unreadable(Reason.CONSTRUCT("the body of a class or module"), code.co_firstlineno)
    suspends = code.co_flags & SUSPENDS
    if suspends not in (0, inspect.CO_GENERATOR):
        raise Unreadable(Reason.CONSTRUCT("a coroutine"), code.co_firstlineno)
    has_yield = suspends and code.co_name != "<genexpr>"
    from_source = _from_source(code, namespace) if mode == "PSJit" and not has_yield else None
    blocks = from_source or read_bytecode(code)
    if suspends and any(block.handler for block in blocks):  # closing it early would have to run those
        raise Unreadable(Reason.GENERATOR("`try` or `with`"), code.co_firstlineno)
    if mode == "merged":
        from jitfront.frontend.yields import with_yields_merged

        blocks = with_yields_merged(CFG(code, "bytecode", blocks))
    return "source" if from_source else "bytecode", blocks


def _from_source(code: CodeType, namespace: dict[str, Any] | None) -> list[BasicBlock] | None:
    # PIJit never needs these.
    from jitfront.frontend.find_source import find_definition
    from jitfront.frontend.source_statements import read_source

    try:
        definition = find_definition(code, namespace)
        return read_source(code, definition) if definition else None
    except (Unreadable, RecursionError):
        return None  # Bytecode has no nesting, and spells out some things, such as `except*` and type parameters.
