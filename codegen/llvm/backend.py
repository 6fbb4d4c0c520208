"""LLVM itself: text to object code, and object code into this process."""

from __future__ import annotations

import ctypes
import enum
import functools
import itertools
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from jitfront.codegen.interruptions import INNER_LOCKS, LOCK
from jitfront.codegen.llvm import capi
from jitfront.codegen.llvm.capi import call, create, take_string, text_from
from jitfront.codegen.system import loading
from jitfront.codegen.system.host import HOST

Cpu = tuple[str, str]
"""A name and features."""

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


@functools.cache
def host() -> Cpu:
    call("InitializeNativeTarget")
    call("InitializeNativeAsmPrinter")
    found = f"{text_from('GetHostCPUFeatures')},{HOST.least_features}".split(",")
    features = sorted(set(found), key=lambda feature: (feature[1:], feature[:1] == "+"))
    return text_from("GetHostCPUName"), ",".join(filter(None, features))


@functools.cache
def identity() -> str:
    """All that shapes object code, besides its text and the effort."""
    return repr((text_from("GetProcessTriple"), host(), capi.VERSION, call("GetVersionInfo")))


def _new_machine(level: int, cpu: Cpu) -> tuple[int, str]:
    """A target machine, and the lines that start a module for it."""
    triple, model = HOST.triple or text_from("GetProcessTriple"), HOST.code_model.encode()
    target, names = create("GetTargetFromTriple", triple.encode()), (x.encode() for x in (triple, *cpu))
    if not (machine := call("CreateTargetMachine", target, *names, level, b"pic", model, 0, 0, b"")):
        raise RuntimeError(f"LLVM has no target machine for {cpu[0]}")
    layout = text_from("CopyStringRepOfTargetData", data := call("CreateTargetMachineData", machine))
    call("DisposeTargetData", data)
    return machine, f'target triple = "{triple}" target datalayout = "{layout}" '


class Compiler:
    """Compiles for one thread at a time.

    LLVM can work on several threads if they share no context and no target machine. So neither another `Compiler` nor
    Numba waits for it. After an exception, LLVM's objects are left unfreed.
    """

    def __init__(self) -> None:
        self._machines: dict[tuple[int, Cpu], tuple[Any, str]] = {}
        self.is_busy, self._lock = False, threading.RLock()
        INNER_LOCKS.insert(0, self._lock)  # a finaliser that runs inside it may take the others

    def _call_without_gil(self, name: str, *arguments: Any) -> Any:
        function = capi.function(name, True)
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
        own = host()
        key = 0 if effort is Effort.NONE else 2, cpu or own
        machine, preamble = self._machines.get(key) or self._machines.setdefault(key, _new_machine(*key))
        with timed(seconds, "optimise"):
            context, error = call("ContextCreate"), ctypes.c_char_p()
            module = self._call_without_gil("ParseAssembly", context, (preamble + text).encode(), ctypes.byref(error))
            if error.value or call("VerifyModule", module, ctypes.byref(error)):  # LLVM would abort the process
                raise RuntimeError(take_string(error))
            call("DisposeString", error)
            if effort is not Effort.NONE:
                self._run_passes(machine, module, effort)
        yield machine, module
        call("ContextDispose", context)  # and with it the module

    def _run_passes(self, machine: Any, module: Any, effort: Effort) -> None:
        options = call("CreatePipelineTuningOptions")
        for option in ("LoopVectorization", "LoopInterleaving"):
            call(f"PTOSet{option}", options, effort is Effort.VECTORS)
        builder = call("CreatePassBuilder", machine, options)
        if effort is Effort.TIDY:
            passes = call("CreateNewModulePassManager")
            for name in ("AlwaysInliner", "SROA", "InstCombine", "SimplifyCFG"):
                call(f"module_Add{name}Pass", passes)
        else:
            passes = call("buildPerModuleDefaultPipeline", builder, 2)
        self._call_without_gil("RunNewModulePassManager", passes, module, builder)
        call("DisposeNewModulePassManger", passes)  # sic
        call("DisposePassBuilder", builder)
        call("DisposePipelineTuningOptions", options)

    def emit(self, text: str, effort: Effort, seconds: dict[str, float], cpu: Cpu | None, as_object: bool) -> bytes:
        with self.optimised(text, effort, seconds, cpu) as (machine, module), timed(seconds, "machine code"):
            error = ctypes.c_char_p()
            if not (
                buffer := self._call_without_gil(
                    "TargetMachineEmitToMemory", machine, module, as_object, ctypes.byref(error)
                )
            ):
                raise RuntimeError(take_string(error))
            code = ctypes.string_at(call("GetBufferStart", buffer), call("GetBufferSize", buffer))
            call("DisposeMemoryBuffer", buffer)
        return code


_FOREGROUND = Compiler()  # of whoever holds `LOCK`
BACKGROUND = Compiler()


def compile_text(text: str, effort: Effort, seconds: dict[str, float], cpu: Cpu | None = None) -> bytes:
    with LOCK:
        return _FOREGROUND.emit(text, effort, seconds, cpu, as_object=True)


def optimised_text(text: str, effort: Effort) -> str:
    with LOCK, _FOREGROUND.optimised(text, effort, {}) as (_, module):
        return text_from("PrintModuleToString", module)


def assembly(text: str, effort: Effort) -> str:
    with LOCK:
        return _FOREGROUND.emit(text, effort, {}, None, as_object=False).decode()


@functools.cache
def _jit() -> int:
    # With the small code model, the older linker aborts if a large array lies between code and data.
    suppresses_errors = True
    return create("CreateLLJITCompiler", _new_machine(0, host())[0], suppresses_errors, HOST.has_jit_link)


class Library(dict[str, int]):
    """The address of each export. Its code is unloaded when it is dropped."""


def load(objects: Sequence[bytes], imports: Mapping[str, int], exports: Iterable[str]) -> Library:
    """It keeps the GIL, so no other thread links or forks meanwhile."""
    loading.require_executable_pages()
    imports = {**loading.foreign_symbols(objects), **imports}
    parts = [(capi.LOADED_LIBRARY, b"", 0), *((capi.OBJECT_FILE, code, len(code)) for code in objects)]
    elements = (capi.LinkElement * len(parts))(*(capi.LinkElement(*part) for part in parts))
    given, wanted = _symbols(imports), _symbols(dict.fromkeys(exports, 0))
    name = f"jitfront{next(_library_numbers)}".encode()
    tracker = create("LLJIT_Link", _jit(), name, elements, len(parts), given, len(given), wanted, len(wanted))
    library = Library((symbol.name.decode(), symbol.address) for symbol in wanted)
    weakref.finalize(library, text_from, "LLJIT_Dylib_Tracker_Dispose", tracker).atexit = False
    return library


def _symbols(addresses: Mapping[str, int]) -> Any:
    symbols = (capi.SymbolAddress(name.encode(), address) for name, address in addresses.items())
    return (capi.SymbolAddress * len(addresses))(*symbols)
