"""macOS cannot be emulated. So this only compiles for it, and looks at what the objects import."""

import ctypes

import pytest
from new_process import output_of_script

from jitfront.codegen.system.host import LINUX

IN_LIBSYSTEM = """
    malloc calloc realloc free memcpy memmove memset memcmp bzero clock_gettime sched_yield usleep
    fegetenv fesetenv fetestexcept feclearexcept feraiseexcept cexp csin exp expf pow sin sinf
    pthread_self pthread_create pthread_join pthread_getspecific pthread_setspecific
    pthread_get_stackaddr_np pthread_get_stacksize_np pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock
    pthread_cond_init pthread_cond_wait pthread_cond_broadcast
"""
VARIADIC = "PyErr_Format PyObject_CallFunction PyObject_CallMethod PyTuple_Pack Py_BuildValue PyUnicode_FromFormat"

COMPILE_FOR_MACOS = """
import importlib, math, pkgutil, re, types
from unittest import mock
import numpy as np
from llvmlite import binding as llvm

with mock.patch("sys.platform", "darwin"), mock.patch("os.uname", lambda: types.SimpleNamespace(machine="arm64")):
    from jitfront import Spec
from jitfront.codegen import runtime
from jitfront.codegen.runtime import machine, symbols, translate
from jitfront.codegen.standalone import lowering
from jitfront.codegen.system.host import HOST
from jitfront.export.saved import extraction
from jitfront.ir.target import cpu_target
from jitfront.ir.transforms import optimise

def program(a, z, x):
    return np.maximum(np.exp(a), np.sin(a)).sum(axis=0).astype(np.uint8), np.exp(z) + np.sin(z), math.sin(x) ** x

target = cpu_target(HOST.least_features)
assert HOST.system == "macos" and target.fused_multiply_add
graph = extraction.extract(program, [Spec((None, None), np.float32), Spec((None,), np.complex128), float]).graph
modules = [lowering.lower(optimise(graph), target, "graph", dense=True).module]
for found in pkgutil.iter_modules(runtime.__path__):
    unit = importlib.import_module(f"{runtime.__name__}.{found.name}")
    if unit is not machine and any(isinstance(x, machine.Intrinsic) for x in vars(unit).values()):
        modules.append(translate.translate_routines(symbols.exports_beside(f"jf.{found.name}.any")))

llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
triple = "arm64-apple-darwin23.0.0"
apple = llvm.Target.from_triple(triple).create_target_machine("apple-m1", HOST.least_features, 0, "pic", "small")
for module in modules:
    text = f'target triple = "{triple}" target datalayout = "{apple.target_data}" {module}'
    assert apple.emit_object(llvm.parse_assembly(text))[:4] == bytes.fromhex("cffaedfe")  # Mach-O
    assembly = apple.emit_assembly(llvm.parse_assembly(text))
    assert not re.search(r"\\b[xw]18\\b", assembly)  # which the system may change at any time
    print(*set(re.findall(r"\\s_(?!_TEXT|_DATA)([\\w.]+)", assembly)) - set(re.findall(r"(?m)^_([\\w.]+):", assembly)))
"""


@pytest.mark.skipif(not LINUX, reason="pretends that Linux is macOS")
def test_the_run_time_and_kernels_import_only_what_macos_has():
    imported = {
        name for name in output_of_script(COMPILE_FOR_MACOS).split() if not name.startswith(("jf.", "jitfront."))
    }
    of_python = {name for name in imported if "Py" in name and hasattr(ctypes.pythonapi, name)}
    assert "pthread_get_stackaddr_np" in imported and imported - of_python <= set(IN_LIBSYSTEM.split())
    assert of_python.isdisjoint(VARIADIC.split())  # whose arguments Apple passes on the stack
