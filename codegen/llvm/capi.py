"""LLVM, through the C functions of llvmlite's library.

llvmlite's own binding takes four times as long to import as the library takes to load, and puts one lock around every
call. The functions are private to it, so this is for one series of its releases, and a test compares the prototypes.
"""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import llvmlite
from llvmlite.utils import get_library_name

SERIES = "0.50."
VERSION: str = llvmlite.__version__

_TYPES = {"-": None, "p": ctypes.c_void_p, "b": ctypes.c_bool, "i": ctypes.c_int, "n": ctypes.c_size_t}
PROTOTYPES = {
    # The result, and then the parameters
    "- ": "InitializeNativeTarget InitializeNativeAsmPrinter",
    "i ": "GetVersionInfo",
    "p ": "ContextCreate CreatePipelineTuningOptions CreateNewModulePassManager",
    "- p": """GetHostCPUName GetHostCPUFeatures GetProcessTriple DisposeString ContextDispose DisposeMemoryBuffer
        DisposeTargetData DisposeNewModulePassManger DisposePassBuilder DisposePipelineTuningOptions
        module_AddAlwaysInlinerPass module_AddSROAPass module_AddInstCombinePass module_AddSimplifyCFGPass""",
    "p p": "GetBufferStart CreateTargetMachineData",
    "n p": "GetBufferSize",
    "- pb": "PTOSetLoopVectorization PTOSetLoopInterleaving",
    "p pi": "buildPerModuleDefaultPipeline",
    "- pp": "PrintModuleToString CopyStringRepOfTargetData",
    "b pp": "VerifyModule LLJIT_Dylib_Tracker_Dispose",
    "p pp": "GetTargetFromTriple CreatePassBuilder",
    "- ppp": "RunNewModulePassManager",
    "p ppp": "ParseAssembly",
    "p pbbp": "CreateLLJITCompiler",
    "p ppip": "TargetMachineEmitToMemory",
    "p pppnpnpnp": "LLJIT_Link",
    "p ppppippiip": "CreateTargetMachine",
}

if not VERSION.startswith(SERIES):
    raise ImportError(f"jitfront needs llvmlite {SERIES}x, not {VERSION}")
_library = ctypes.CDLL(os.path.join(llvmlite.__path__[0], "binding", get_library_name()))


class LinkElement(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_uint8), ("data", ctypes.c_char_p), ("size", ctypes.c_size_t))


class SymbolAddress(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("address", ctypes.c_uint64))


OBJECT_FILE, LOADED_LIBRARY = 2, 3  # kinds of `LinkElement`. A library with no name is the process.


@functools.cache
def function(name: str, releases_gil: bool) -> Any:
    letters = next(letters for letters, names in PROTOTYPES.items() if name in names.split()).replace(" ", "")
    prototype = ctypes.CFUNCTYPE if releases_gil else ctypes.PYFUNCTYPE
    return prototype(*(_TYPES[letter] for letter in letters))((f"LLVMPY_{name}", _library))  # type: ignore[arg-type]


def call(name: str, *arguments: Any) -> Any:
    """For a quick function. It keeps the GIL, since getting that back from a busy thread takes 5 ms."""
    return function(name, False)(*arguments)


def take_string(string: ctypes.c_char_p) -> str:
    """The text of a string that LLVM has allocated, which is then freed."""
    text = (string.value or b"").decode()
    call("DisposeString", string)
    return text


def text_from(name: str, *arguments: Any) -> str:
    """For a function that gives a string through its last parameter."""
    call(name, *arguments, ctypes.byref(string := ctypes.c_char_p()))
    return take_string(string)


def create(name: str, *arguments: Any) -> int:
    """For a function that gives an object, or else a message through its last parameter."""
    made: int = call(name, *arguments, ctypes.byref(error := ctypes.c_char_p()))
    if not made:
        raise RuntimeError(take_string(error))
    return made
