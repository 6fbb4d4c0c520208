"""C functions that call a Python object on numbers, for libraries that take a function pointer."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jitfront.codegen import linker
from jitfront.codegen.executable import kept_loaded
from jitfront.codegen.llvm import backend
from jitfront.codegen.runtime import callbacks
from jitfront.codegen.runtime.symbols import symbol

_DOUBLES = ctypes.POINTER(ctypes.c_double)


class Prototype(NamedTuple):
    types: tuple[Any, ...]
    """The result's and the parameters', for ctypes."""
    text: str
    """LLVM for `@callback`, which hands its numbers to `runtime/callbacks.py`."""


_IMPORTS = """
    @function = external global i8
    declare i32 @evaluate(ptr, ptr, i64, i64, ptr)"""

PROTOTYPES = {
    "double (double)": Prototype(
        (ctypes.c_double, ctypes.c_double),
        """
        define double @callback(double %x) {
          %place = alloca double
          store double %x, ptr %place
          call i32 @evaluate(ptr @function, ptr %place, i64 1, i64 0, ptr %place)
          %result = load double, ptr %place
          ret double %result
        }""",
    ),
    "double (int, double *)": Prototype(
        (ctypes.c_double, ctypes.c_int, _DOUBLES),
        """
        define double @callback(i32 %n, ptr %numbers) {
          %out = alloca double
          %count = sext i32 %n to i64
          call i32 @evaluate(ptr @function, ptr %numbers, i64 %count, i64 0, ptr %out)
          %result = load double, ptr %out
          ret double %result
        }""",
    ),
    "int (double *, intptr_t, double *, void *)": Prototype(
        (ctypes.c_int, _DOUBLES, ctypes.c_ssize_t, _DOUBLES, ctypes.c_void_p),
        """
        define i32 @callback(ptr %numbers, i64 %count, ptr %out, ptr %user_data) {
          %status = call i32 @evaluate(ptr @function, ptr %numbers, i64 %count, i64 1, ptr %out)
          ret i32 %status
        }""",
    ),
}


def function_pointer(function: Callable[..., Any], signature: str) -> Any:
    """A ctypes function of one of the `PROTOTYPES`, which keeps `function` and its own code alive."""
    imports = {"function": id(function), "evaluate": linker.address_of(symbol(callbacks.evaluate), True)}
    library = backend.load([_object_code(signature)], imports, ["callback"])
    pointer = ctypes.PYFUNCTYPE(*PROTOTYPES[signature].types)(library["callback"])
    vars(pointer).update(function=function, library=kept_loaded(library))
    return pointer


@functools.cache
def _object_code(signature: str) -> bytes:
    return backend.compile_text(_IMPORTS + PROTOTYPES[signature].text, backend.Effort.TIDY, {})
