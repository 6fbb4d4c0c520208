"""LLVM itself: text to object code, and object code into this process. Callers hold `LOCK`."""

from __future__ import annotations

import enum
import functools
import itertools
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from jitfront.codegen.process import forever

# llvmlite's own lock, which is reentrant. Compiling needs it anyway, and with one lock there is no order to get wrong.
LOCK = llvm.ffi.lib._lock._lock

_library_numbers = itertools.count()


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


@functools.cache
def host() -> tuple[str, str]:
    """The CPU's name and features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return llvm.get_host_cpu_name(), features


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
    return forever(llvm.create_lljit_compiler(_machine(0), use_jit_link=True, suppress_errors=True))


@contextmanager
def _optimised(
    text: str, effort: Effort, seconds: dict[str, float], cpu: tuple[str, str] | None = None
) -> Iterator[tuple[Any, Any]]:
    machine = _machine(0 if effort is Effort.NONE else 2, cpu)
    # A context of its own takes the module's constants and types with it. It must be closed last.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        with timed(seconds, "optimise"):
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()  # LLVM would abort the process on what this refuses
            if effort is not Effort.NONE:
                _run_passes(machine, module, effort)
        yield machine, module


def _run_passes(machine: Any, module: Any, effort: Effort) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_interleaving = effort is Effort.VECTORS
    with llvm.create_pass_builder(machine, options) as builder:
        if effort is Effort.TIDY:
            passes = llvm.create_new_module_pass_manager()
            passes.add_always_inliner_pass()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
        else:
            passes = builder.getModulePassManager()
        passes.run(module, builder)
        llvm.newpassmanagers.NewPassManager._dispose(passes)  # `close` frees nothing, and would leave 80 KB behind
        passes.detach()


def merge(texts: Sequence[str], exports: Container[str]) -> str:
    """One module of several, in which every function but the `exports` is private, and so dropped unless it is used."""
    with llvm.create_context() as context, llvm.parse_assembly("", context) as merged:
        for text in texts:
            merged.link_in(llvm.parse_assembly(text, context))
        for function in merged.functions:
            if not function.is_declaration and function.name not in exports:
                function.linkage = "internal"
        return str(merged)


def compile_text(text: str, effort: Effort, seconds: dict[str, float], cpu: tuple[str, str] | None = None) -> bytes:
    """`cpu` is a name and features, as from `host`."""
    with _optimised(text, effort, seconds, cpu) as (machine, module), timed(seconds, "machine code"):
        return bytes(machine.emit_object(module))


def optimised_text(text: str, effort: Effort) -> str:
    with _optimised(text, effort, {}) as (_, module):
        return str(module)


def assembly(text: str, effort: Effort) -> str:
    with _optimised(text, effort, {}) as (machine, module):
        return str(machine.emit_assembly(module))


def load(code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> Any:
    """A library that maps each export to its address, and unloads the code when it is dropped."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    return builder.link(_jit(), f"jitfront{next(_library_numbers)}")
