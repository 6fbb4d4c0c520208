"""Turns LLVM text into loaded code, with the run-time support that it imports."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import marshal
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfront.codegen import disk_cache, process, runtime, startup
from jitfront.codegen.interruptions import LOCK
from jitfront.codegen.llvm import backend
from jitfront.codegen.llvm.backend import Effort, timed
from jitfront.codegen.runtime.symbols import PROVIDED, exports_beside, is_stateless
from jitfront.ir.target import SHARED_FROM
from jitfront.ir.types import MAX_SIZE

if TYPE_CHECKING:
    from jitfront.codegen.llvm.emit import Module

_OURS = "jf."
_LOST_WORK = "jf.pool.raise_lost_work"

_addresses: dict[str, int] = {}  # of what is loaded for good
_libraries: dict[tuple[str, ...], Any] = {}  # by their exports


def identity() -> str:
    """Object code can only be loaded where this is the same."""
    return backend.identity() + _versions()


def object_code(key: str, write: Callable[[], Module], effort: Effort, cache: bool, seconds: dict[str, float]) -> bytes:
    """A line of imports, then the machine code of the module that `write` gives, which `key` must determine.

    `write` is not called if the code is on disk.
    """
    startup.require_native_code()
    name = disk_cache.name_for(identity(), effort.name, key) if cache else ""
    with timed(seconds, "disk cache"):
        entry = disk_cache.load(name) if cache else None
    if entry is None:
        module = write()
        imports = " ".join(symbol for symbol in module.symbols() if symbol.startswith(_OURS))
        entry = imports.encode() + b"\n" + backend.compile_text(str(module), effort, seconds)
        if cache:
            with timed(seconds, "disk cache"):
                disk_cache.store(name, entry)
    return entry


def load(entry: bytes, exports: Sequence[str], cache: bool, seconds: dict[str, float]) -> Any:
    """The library for what `object_code` has given."""
    listed, _, code = entry.partition(b"\n")
    with LOCK, timed(seconds, "run-time support"):
        symbols = listed.decode().split()
        if missing := [symbol for symbol in symbols if symbol not in _addresses and is_stateless(symbol)]:
            _load_routines(sorted(missing), cache)  # together, since each module costs LLVM some milliseconds
        addresses = {symbol: address_of(symbol, cache) for symbol in symbols}
    with timed(seconds, "link"):
        return backend.load(code, addresses, exports)


def address_of(symbol: str, cache: bool) -> int:
    with LOCK:
        if symbol in _addresses:
            return _addresses[symbol]
        if symbol.startswith(PROVIDED):
            name = symbol.removeprefix(PROVIDED)
            return _addresses.setdefault(symbol, process.provide(name, lambda needed: address_of(needed, cache)))
        if symbol.startswith(process.LOOP):
            return _addresses.setdefault(symbol, process.loop_address(symbol))
        _load_routines([symbol] if is_stateless(symbol) else exports_beside(symbol), cache)
        return _addresses[symbol]


def _load_routines(exports: Sequence[str], cache: bool) -> None:
    code = object_code(" ".join(exports), lambda: _translated(exports), Effort.NONE, cache, {})
    # A signal handler may get here first, or Ctrl-C cut the loop short. Routines that share memory must not be mixed.
    library = _libraries.setdefault(tuple(exports), process.forever(load(code, exports, cache, {})))
    if _LOST_WORK in exports:
        _prepare_pool_for_forks(library)
    for symbol in exports:
        _addresses.setdefault(symbol, library[symbol])


def _translated(exports: Sequence[str]) -> Module:
    from jitfront.codegen.runtime.translate import translate_routines  # code from disk needs no translator

    return translate_routines(exports)


@functools.cache
def _versions() -> str:
    """Stands for Python, NumPy and the source from which the run-time is made and all code is compiled."""
    units = sorted(f"runtime.{found.name}" for found in pkgutil.iter_modules(runtime.__path__))
    modules = (f"{__package__}.{name}" for name in ("llvm.emit", "llvm.backend", "linker", *units))
    listed = str(units or os.urandom(16))  # if they cannot be listed, no other process may take this one's code
    limits = str((MAX_SIZE, SHARED_FROM))
    return disk_cache.name_for(sys.version, np.__version__, limits, *map(_contents, modules), listed)


def _contents(module: str) -> str:
    """Its source or its bytecode, whichever is installed, be it in a folder, a zip or a frozen program."""
    spec: Any = importlib.util.find_spec(module)
    try:
        data: bytes = spec.loader.get_data(spec.origin)
    except (AttributeError, OSError):
        data = marshal.dumps(spec.loader.get_code(module), 2)  # later versions depend on reference counts
    return data.decode("latin-1")


def _prepare_pool_for_forks(library: Any) -> None:
    """The hooks run no Python code, which Ctrl-C could cut short."""
    before, in_parent, in_child = (
        functools.partial(ctypes.CFUNCTYPE(None, ctypes.c_size_t)(library[f"jf.pool.{name}"]), library[_LOST_WORK])
        for name in ("before_fork", "after_fork_in_parent", "after_fork_in_child")
    )
    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)
