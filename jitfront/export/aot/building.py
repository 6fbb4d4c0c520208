"""Compiles a file's programs, links them twice with `cc`, and puts the files in place."""

from __future__ import annotations

import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jitfront import files
from jitfront.codegen.standalone import cpus, objects
from jitfront.codegen.system.host import HOST
from jitfront.export.aot import BuildError, Built, BuiltWithWheel, glue, interfaces, results, source, stamps
from jitfront.export.aot.interfaces import Export
from jitfront.export.aot.routines import without_gufuncs
from jitfront.export.aot.wheels import Wheel
from jitfront.ir.transforms import optimise

_OPTIONS = ("-shared", "-fPIC", "-O1", "-std=gnu11", "-fno-strict-aliasing", "-pthread", "-s", "-Wl,-z,noexecstack")
_BASELINE = ("-march=x86-64",) if HOST.cpu == "x86_64" else ()  # whatever this compiler's default is


def build(file: Path, directory: Path, cpu: str | None, with_wheel: bool) -> Built | BuiltWithWheel:
    try:
        targets = cpus.choose(cpu)
    except ValueError as error:
        raise BuildError(str(error)) from None
    name, (programs, version) = file.stem, source.programs_in(file)
    wheel = Wheel(name, version) if with_wheel else None
    exports = [Export(program, f"{name}_{program.graph.name}", results.outputs(program)) for program in programs]
    if (compiler := shutil.which("cc")) is None:
        raise BuildError("linking needs a C compiler, and there is no `cc` on the PATH")

    functions = []
    for number, export in enumerate(exports):
        program = export.program
        graph = optimise(without_gufuncs(program.graph))
        compiled = objects.compile_graph(graph, f"graph{number}", targets, program.parallel, program.fastmath)
        functions.append(glue.CompiledExport(export, graph, compiled))

    header = interfaces.header(name, exports)
    names = f"lib{name}.so", f"{name}.h", f"{name}{sysconfig.get_config_var('EXT_SUFFIX')}", f"{name}.pyi"
    built = Built(*(directory / each for each in names))
    try:
        with tempfile.TemporaryDirectory(prefix="jitfront-") as folder:
            linker = _Linker(compiler, Path(folder), functions, targets[0])
            options = f"-Wl,-soname,{built.library.name}", "-Wl,-z,defs"
            symbols = [export.symbol for export in exports]
            library = linker.link("library.c", glue.library(header, functions, targets), symbols, *options)
            module = linker.link("module.c", glue.module(name, functions, targets), [f"PyInit_{name}"])
    except OSError as error:
        raise BuildError(f"cannot link with {compiler}: {error}") from None
    texts = {built.header: header, built.stub: interfaces.stub(programs)}
    contents = {built.library: library, built.module: module}
    contents |= {path: stamps.stamped(path, text.encode()) for path, text in texts.items()}
    if wheel:
        contents[directory / wheel.file_name] = wheel.content(built.module.name, module, texts[built.stub].encode())
    try:
        for path in contents:
            stamps.check_replaceable(path)
        directory.mkdir(parents=True, exist_ok=True)
        files.replace(contents)
    except OSError as error:
        reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise BuildError(f"cannot write {error.filename or directory}: {reason}") from None
    return BuiltWithWheel(*built, directory / wheel.file_name) if wheel else built


class _Linker:
    """It names every file relative to its folder, so that no path gets into the output."""

    def __init__(self, compiler: str, folder: Path, functions: Sequence[glue.CompiledExport], cpu: cpus.Cpu) -> None:
        self.compiler, self.folder, self.cpu = Path(compiler).absolute(), folder, cpu
        self.imports = {symbol for function in functions for symbol in function.compiled.imports}
        codes = [code for function in functions for code in function.compiled.files]
        self.graphs = [f"graph{number}.o" for number in range(len(codes))]
        for name, code in zip(self.graphs, codes):
            (folder / name).write_bytes(code)
        for number, function in enumerate(functions):
            (folder / glue.data_file(number)).write_bytes(function.export.program.data)

    def link(self, side: str, text: str, exported: Sequence[str], *options: str) -> bytes:
        (self.folder / "runtime.o").write_bytes(objects.runtime(glue.runtime_for(side, self.imports), self.cpu))
        (self.folder / "glue.c").write_text(text, encoding="utf-8")
        (self.folder / "exports").write_text(f"{{ global: {'; '.join(exported)}; local: *; }};\n")
        inputs = ["glue.c", "runtime.o", *self.graphs, "-Wl,--version-script=exports", "-lm"]
        command = [str(self.compiler), *_OPTIONS, *_BASELINE, *options, "-o", "linked.so", *inputs]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            lines = done.stderr.splitlines() or [f"status {done.returncode}"]
            cause = next((line for line in lines if "error" in line or "undefined" in line), lines[-1])
            raise BuildError(f"`cc` failed: {cause.strip():.300}")
        return (self.folder / "linked.so").read_bytes()
