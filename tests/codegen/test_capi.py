"""Our prototypes of llvmlite's C functions are those of its own binding."""

import ctypes

from llvmlite.binding import ffi, orcjit

from jitfront.codegen.llvm import capi


def kind(cls):
    is_pointer = cls in (ctypes.c_void_p, ctypes.c_char_p) or issubclass(cls, ctypes._Pointer)
    return "pointer" if is_pointer else ctypes.sizeof(cls)


def test_the_prototypes_agree():
    for name in " ".join(capi.PROTOTYPES.values()).split():
        ours, theirs = capi.function(name, False), getattr(ffi.lib, f"LLVMPY_{name}")
        if name != "DisposeString":  # which llvmlite does not declare
            assert [*map(kind, ours.argtypes)] == [*map(kind, theirs.argtypes or ())], name
        assert kind(ours.restype or ctypes.c_int) == kind(theirs.restype), name


def test_the_structures_agree():
    for ours, theirs in ((capi.LinkElement, orcjit._LinkElement), (capi.SymbolAddress, orcjit._SymbolAddress)):
        assert [cls for _, cls in ours._fields_] == [cls for _, cls in theirs._fields_]
    builder = orcjit.JITLibraryBuilder().add_current_process().add_object_img(b"code")
    assert builder._JITLibraryBuilder__entries == [(capi.LOADED_LIBRARY, b""), (capi.OBJECT_FILE, b"code")]
