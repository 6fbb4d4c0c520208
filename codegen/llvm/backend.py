"""LLVM itself: text to object code, and object code into this process."""

from __future__ import annotations

import ctypes
import enum
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import llvmlite
import llvmlite.binding as llvm

# After an interrupted import of the package, this is a module but not an attribute of it.
from llvmlite.binding import ffi

from jitfront.codegen import system
from jitfront.codegen.interruptions import INNER_LOCKS, LOCK
from jitfront.codegen.process import forever

P = ParamSpec("P")
T = TypeVar("T")

Cpu = tuple[str, str]
"""A name and features."""

_llvmlite_lock = ffi.lib._lock._lock
INNER_LOCKS.append(_llvmlite_lock)

_library_numbers = itertools.count()


class Effort(enum.IntEnum):
    """How hard LLVM tries. Its time is most of the first call's."""

    NONE = enum.auto()  # for code that runs once or mostly calls Python
    TIDY = enum.auto()  # for code whose loops already have their final shape
    LOOPS = enum.auto()
    VECTORS = enum.auto()

    @property
    def cost(self) -> int:
        """Roughly, for one character of text."""
        return 1 if self is Effort.NONE else 4 if self is Effort.TIDY else 12


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[stage] = seconds.get(stage, 0.0) + time.perf_counter() - start


def _calls_llvmlite(function: Callable[P, T]) -> Callable[P, T]:
    """llvmlite takes and releases its lock in Python, so Ctrl-C can leave that held."""

    @functools.wraps(function)
    def releasing(*args: P.args, **kwargs: P.kwargs) -> T:
        was_held = _llvmlite_lock._is_owned()
        try:
            return function(*args, **kwargs)
        finally:
            while not was_held and _llvmlite_lock._is_owned():
                _llvmlite_lock.release()

    return releasing


@functools.cache
@_calls_llvmlite
def _start() -> Cpu:
    with LOCK:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:
            features = ""
        return llvm.get_host_cpu_name(), features


def host() -> Cpu:
    return _start()


@functools.cache
@_calls_llvmlite
def identity() -> str:
    """All that shapes object code, besides its text and the effort."""
    return repr((llvm.get_process_triple(), _start(), llvmlite.__version__, llvm.llvm_version_info))


@_calls_llvmlite
def _new_machine(level: int, cpu: Cpu) -> tuple[Any, str]:
    """A target machine, and the lines that start a module for it."""
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu=cpu[0], features=cpu[1], opt=level, reloc="pic", codemodel="small")
    return forever(machine), f'target triple = "{machine.triple}" target datalayout = "{machine.target_data}" '


@functools.cache
def _function(name: str, releases_gil: bool) -> Any:
    """A function of llvmlite's C interface, without the lock around it."""
    wrapped = getattr(ffi.lib, f"LLVMPY_{name}")
    prototype = ctypes.CFUNCTYPE if releases_gil else ctypes.PYFUNCTYPE
    return prototype(wrapped.restype, *wrapped.argtypes or ())(ctypes.cast(wrapped._cfn, ctypes.c_void_p).value or 0)


def _brief(name: str, *arguments: Any) -> Any:
    """It keeps the GIL, since getting that back from a busy thread takes 5 ms."""
    return _function(name, False)(*arguments)


class Compiler:
    """Compiles for one thread at a time.

    LLVM can work on several threads if they share no context and no target machine. So this goes around llvmlite's one
    lock, and neither another `Compiler` nor Numba waits for it. After an exception, LLVM's objects are left unfreed.
    """

    def __init__(self) -> None:
        self._machines: dict[tuple[int, Cpu], tuple[Any, str]] = {}
        self.is_busy, self._lock = False, threading.RLock()
        INNER_LOCKS.insert(0, self._lock)  # a finaliser that runs inside it may take llvmlite's

    def _long(self, name: str, *arguments: Any) -> Any:
        function = _function(name, True)
        with self._lock:
            self.is_busy = True
            try:
                return function(*arguments)
            finally:
                self.is_busy = False

    @contextmanager
    def optimised(
        self, text: str, effort: Effort, seconds: dict[str, float], cpu: Cpu | None = None
    ) -> Iterator[tuple[Any, Any]]:
        """A target machine and a module."""
        own = _start()
        key = 0 if effort is Effort.NONE else 2, cpu or own
        machine, preamble = self._machines.get(key) or self._machines.setdefault(key, _new_machine(*key))
        with timed(seconds, "optimise"):
            context, error = _brief("ContextCreate"), ctypes.c_char_p()
            module = self._long("ParseAssembly", context, (preamble + text).encode(), ctypes.byref(error))
            if error.value or _brief("VerifyModule", module, ctypes.byref(error)):  # LLVM would abort the process
                raise RuntimeError(_taken(error))
            _brief("DisposeString", error)
            if effort is not Effort.NONE:
                self._run_passes(machine, module, effort)
        yield machine, module
        _brief("ContextDispose", context)  # and with it the module

    def _run_passes(self, machine: Any, module: Any, effort: Effort) -> None:
        options = _brief("CreatePipelineTuningOptions")
        for option in ("LoopVectorization", "LoopInterleaving"):
            _brief(f"PTOSet{option}", options, effort is Effort.VECTORS)
        builder = _brief("CreatePassBuilder", machine, options)
        if effort is Effort.TIDY:
            passes = _brief("CreateNewModulePassManager")
            for name in ("AlwaysInliner", "SROA", "InstCombine", "SimplifyCFG"):
                _brief(f"module_Add{name}Pass", passes)
        else:
            passes = _brief("buildPerModuleDefaultPipeline", builder, 2)
        self._long("RunNewModulePassManager", passes, module, builder)
        _brief("DisposeNewModulePassManger", passes)  # sic
        _brief("DisposePassBuilder", builder)
        _brief("DisposePipelineTuningOptions", options)

    def emit(self, text: str, effort: Effort, seconds: dict[str, float], cpu: Cpu | None, as_object: bool) -> bytes:
        with self.optimised(text, effort, seconds, cpu) as (machine, module), timed(seconds, "machine code"):
            error = ctypes.c_char_p()
            if not (buffer := self._long("TargetMachineEmitToMemory", machine, module, as_object, ctypes.byref(error))):
                raise RuntimeError(_taken(error))
            code = ctypes.string_at(_brief("GetBufferStart", buffer), _brief("GetBufferSize", buffer))
            _brief("DisposeMemoryBuffer", buffer)
        return code


def _taken(string: ctypes.c_char_p) -> str:
    text = (string.value or b"").decode()
    _brief("DisposeString", string)
    return text


_FOREGROUND = Compiler()  # of whoever holds `LOCK`
BACKGROUND = Compiler()


def compile_text(text: str, effort: Effort, seconds: dict[str, float], cpu: Cpu | None = None) -> bytes:
    with LOCK:
        return _FOREGROUND.emit(text, effort, seconds, cpu, as_object=True)


def optimised_text(text: str, effort: Effort) -> str:
    with LOCK, _FOREGROUND.optimised(text, effort, {}) as (_, module):
        _brief("PrintModuleToString", module, ctypes.byref(printed := ctypes.c_char_p()))
        return _taken(printed)


def assembly(text: str, effort: Effort) -> str:
    with LOCK:
        return _FOREGROUND.emit(text, effort, {}, None, as_object=False).decode()


@functools.cache
def _jit() -> Any:
    # The older linker maps code and data apart, and aborts if a large array lies between them.
    return forever(llvm.create_lljit_compiler(_new_machine(0, _start())[0], use_jit_link=True, suppress_errors=True))


@_calls_llvmlite
def load(objects: Iterable[bytes], imports: Mapping[str, int], exports: Iterable[str]) -> Any:
    """A library that maps each export to its address, and unloads the code when it is dropped."""
    system.require_executable_pages()
    builder = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    return builder.link(_jit(), f"jitfront{next(_library_numbers)}")
