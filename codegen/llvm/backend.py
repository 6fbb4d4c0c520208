"""LLVM itself: text to object code, and object code into this process."""

from __future__ import annotations

import enum
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import llvmlite
import llvmlite.binding as llvm

# After an interrupted import of the package, these are modules but not attributes of it.
from llvmlite.binding import ffi, newpassmanagers

from jitfront.codegen import system
from jitfront.codegen.interruptions import INNER_LOCKS, LOCK
from jitfront.codegen.process import forever

P = ParamSpec("P")
T = TypeVar("T")

_llvmlite_lock = ffi.lib._lock._lock
INNER_LOCKS.append(_llvmlite_lock)

_library_numbers = itertools.count()
_unclosed: dict[int, list[Any]] = {}


class Effort(enum.Enum):
    """How hard LLVM tries. Its time is most of the first call's."""

    NONE = enum.auto()  # for the run-time, which mostly calls Python
    TIDY = enum.auto()  # for code whose loops already have their final shape
    LOOPS = enum.auto()
    VECTORS = enum.auto()


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[stage] = seconds.get(stage, 0.0) + time.perf_counter() - start


def _calls_llvm(function: Callable[P, T]) -> Callable[P, T]:
    """It holds `LOCK`. llvmlite takes and releases a lock of its own in Python, so Ctrl-C can leave that held."""

    @functools.wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with LOCK:
            was_held = _llvmlite_lock._is_owned()
            try:
                return function(*args, **kwargs)
            finally:
                while not was_held and _llvmlite_lock._is_owned():
                    _llvmlite_lock.release()

    return locked


@contextmanager
def _closing() -> Iterator[Callable[[Any], Any]]:
    """Gives a function that takes objects of LLVM's, and closes them, last first, if all goes well.

    Else they are kept for good. After Ctrl-C nobody knows which of them LLVM has freed, and freeing one twice, or after
    its context, would crash.
    """
    objects: list[Any] = []
    _unclosed[id(objects)] = objects

    def own(made: Any) -> Any:
        objects.append(made)
        return made

    yield own
    for each in reversed(objects):
        each.close()
    del _unclosed[id(objects)]


@functools.cache
@_calls_llvm
def host() -> tuple[str, str]:
    """The CPU's name and features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return llvm.get_host_cpu_name(), features


@_calls_llvm
def identity() -> str:
    """All that shapes object code, besides its text and the effort."""
    return repr((llvm.get_process_triple(), host(), llvmlite.__version__, llvm.llvm_version_info))


@functools.cache
def _machine(level: int, other_cpu: tuple[str, str] | None = None) -> Any:
    own = host()  # which also starts LLVM
    cpu, features = other_cpu or own
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu, features=features, opt=level, reloc="pic", codemodel="small")


@functools.cache
def _jit() -> Any:
    # The older linker maps code and data apart, and aborts if a large array lies between them.
    return forever(llvm.create_lljit_compiler(_machine(0), use_jit_link=True, suppress_errors=True))


@contextmanager
def _optimised(
    text: str, effort: Effort, seconds: dict[str, float], cpu: tuple[str, str] | None = None
) -> Iterator[tuple[Any, Any]]:
    machine = _machine(0 if effort is Effort.NONE else 2, cpu)
    # A context of its own takes the module's constants and types with it. It must be closed last.
    with _closing() as own:
        module = own(llvm.parse_assembly(text, own(llvm.create_context())))
        with timed(seconds, "optimise"):
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()  # LLVM would abort the process on what this refuses
            if effort is not Effort.NONE:
                _run_passes(machine, module, effort)
        yield machine, module


def _run_passes(machine: Any, module: Any, effort: Effort) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_interleaving = effort is Effort.VECTORS
    with _closing() as own:
        builder = own(llvm.create_pass_builder(machine, own(options)))
        if effort is Effort.TIDY:
            passes = own(llvm.create_new_module_pass_manager())
            passes.add_always_inliner_pass()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
        else:
            passes = own(builder.getModulePassManager())
        passes.run(module, builder)
        newpassmanagers.NewPassManager._dispose(passes)  # `close` frees nothing, and would leave 80 KB behind
        passes.detach()


@_calls_llvm
def compile_text(text: str, effort: Effort, seconds: dict[str, float], cpu: tuple[str, str] | None = None) -> bytes:
    """`cpu` is a name and features, as from `host`."""
    with _optimised(text, effort, seconds, cpu) as (machine, module), timed(seconds, "machine code"):
        return bytes(machine.emit_object(module))


@_calls_llvm
def optimised_text(text: str, effort: Effort) -> str:
    with _optimised(text, effort, {}) as (_, module):
        return str(module)


@_calls_llvm
def assembly(text: str, effort: Effort) -> str:
    with _optimised(text, effort, {}) as (machine, module):
        return str(machine.emit_assembly(module))


@_calls_llvm
def load(code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> Any:
    """A library that maps each export to its address, and unloads the code when it is dropped."""
    system.require_executable_pages()
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    return builder.link(_jit(), f"jitfront{next(_library_numbers)}")
