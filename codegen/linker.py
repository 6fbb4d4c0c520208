"""Turns LLVM text into loaded code, with the run-time support that it imports."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import marshal
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfront.codegen import background, disk_cache, process, runtime, startup
from jitfront.codegen.background import Job
from jitfront.codegen.interruptions import LOCK
from jitfront.codegen.llvm import backend
from jitfront.codegen.llvm.backend import Effort, timed
from jitfront.codegen.runtime.symbols import PROVIDED, exports_beside, is_optimised, is_routine, is_stateless
from jitfront.codegen.system import threads
from jitfront.ir.target import SHARED_FROM
from jitfront.ir.types import MAX_SIZE
from jitfront.records import NamedTuple

if TYPE_CHECKING:
    from jitfront.codegen.llvm.emit import Module

_OURS = "jf."
_LOST_WORK = "jf.pool.raise_lost_work"

_SYSTEM = "system.host", "system.routines"

_addresses: dict[str, int] = {}  # of what is loaded for good
_libraries: dict[tuple[str, ...], Any] = {}  # by their exports


def identity() -> str:
    """Object code can only be loaded where this is the same."""
    return backend.identity() + _versions()


def job_for(text: str, effort: Effort, cache: bool) -> Job:
    """It is done already if its code is on disk."""
    name = disk_cache.name_for(identity(), effort.name, text) if cache else ""
    return Job(text, effort, name, code=(cache and disk_cache.load(name)) or b"")


def imports_of(module: Module) -> list[str]:
    return [symbol for symbol in module.symbols() if symbol.startswith(_OURS)]


def build(jobs: Sequence[Job], imports: Sequence[str], cache: bool, seconds: dict[str, float]) -> list[bytes]:
    """The code of some jobs. The run-time support that they import is made at the same time."""
    startup.require_native_code()
    if any(is_routine(symbol) for symbol in imports if symbol not in _addresses):
        with LOCK:
            background.start(jobs, urgent=True)
            with timed(seconds, "run-time support"):
                support = _support_for(imports, cache)
            background.finish([*jobs, *support], seconds)
    return background.finish(jobs, seconds)


def load(
    objects: Sequence[bytes], imports: Sequence[str], exports: Sequence[str], cache: bool, seconds: dict[str, float]
) -> Any:
    """A library. `cache` says whether the run-time support may come from disk."""
    if any(symbol not in _addresses for symbol in imports):
        with LOCK, timed(seconds, "run-time support"):
            background.finish(_support_for(imports, cache), {})
            for symbol in imports:
                address_of(symbol, cache)
    with timed(seconds, "link"):
        return backend.load(objects, {symbol: _addresses[symbol] for symbol in imports}, exports)


def prepare(symbol: str, cache: bool) -> bool:
    """Start on a routine that `address_of` will be asked for. Gives whether the second thread is compiling it."""
    with LOCK:
        jobs = [job for job in _support_for([symbol], cache) if not job.code]
        return bool(jobs) and background.start(jobs, urgent=True)


def address_of(symbol: str, cache: bool) -> int:
    with LOCK:
        if symbol in _addresses:
            return _addresses[symbol]
        if symbol.startswith(PROVIDED):
            name = symbol.removeprefix(PROVIDED)
            return _addresses.setdefault(symbol, process.provide(name, lambda needed: address_of(needed, cache)))
        if symbol.startswith(process.LOOP):
            return _addresses.setdefault(symbol, process.loop_address(symbol))
        _support_for([symbol], cache)
        _load_support(_planned[symbol], cache)
        return _addresses[symbol]


class _Support(NamedTuple):
    """A module of the run-time. Its code starts with a line of its imports."""

    exports: Sequence[str]
    imports: Sequence[str]
    job: Job


_planned: dict[str, _Support] = {}  # by each export


def _support_for(symbols: Sequence[str], cache: bool) -> list[Job]:
    """The jobs for the routines that are missing, and for all that those need. Each is started once it is written."""
    startup.require_native_code()
    jobs: list[Job] = []
    pending = list(symbols)
    while missing := [symbol for symbol in pending if is_routine(symbol) and symbol not in _planned]:
        # Routines with no memory go together, since each module costs LLVM some milliseconds.
        stateless = sorted({symbol for symbol in missing if is_stateless(symbol)})
        stateful = next((symbol for symbol in missing if symbol not in stateless), None)
        stateless = [symbol for symbol in stateless if is_optimised(symbol)] or stateless
        if jobs and not jobs[-1].code:
            background.start(jobs[-1:], urgent=True)
        support = _plan(exports_beside(stateful) if stateful else stateless, cache)
        for symbol in support.exports:
            _planned.setdefault(symbol, support)
        jobs.append(support.job)
        pending = [*missing, *support.imports]
    return jobs


def _plan(exports: Sequence[str], cache: bool) -> _Support:
    name = disk_cache.name_for(identity(), "run-time", *exports) if cache else ""
    if code := cache and disk_cache.load(name):
        return _Support(exports, code.partition(b"\n")[0].decode().split(), Job("", Effort.NONE, code=code))
    module = _translated(exports)
    imports = imports_of(module)
    effort = Effort.TIDY if all(map(is_optimised, exports)) else Effort.NONE
    return _Support(exports, imports, Job(str(module), effort, name, f"{' '.join(imports)}\n".encode()))


def _load_support(support: _Support, cache: bool) -> None:
    exports, (code,) = support.exports, background.finish([support.job], {})
    library = load([code.partition(b"\n")[2]], support.imports, exports, cache, {})
    # A signal handler may get here first, or Ctrl-C cut the loop short. Routines that share memory must not be mixed.
    library = _libraries.setdefault(tuple(exports), process.forever(library))
    if _LOST_WORK in exports:
        _prepare_pool_for_forks(library)
    for symbol in exports:
        _addresses.setdefault(symbol, library[symbol])


def _translated(exports: Sequence[str]) -> Module:
    from jitfront.codegen.runtime.translate import translate_routines  # code from disk needs no translator

    return translate_routines(exports, pause=background.give_way)


@functools.cache
def _versions() -> str:
    """Stands for Python, NumPy and the source from which the run-time is made and all code is compiled."""
    units = sorted(f"runtime.{found.name}" for found in pkgutil.iter_modules(runtime.__path__))
    modules = (f"{__package__}.{name}" for name in ("llvm.emit", "llvm.backend", "linker", *_SYSTEM, *units))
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
    threads.around_forks(before, in_parent, in_child)
