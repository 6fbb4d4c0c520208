"""C functions that call a Python object on numbers, for libraries that take a function pointer."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jitfront.codegen import process
from jitfront.codegen.engine import unseen
from jitfront.codegen.llvm import backend
from jitfront.codegen.runtime import layout as at

_DOUBLES = ctypes.POINTER(ctypes.c_double)


class Form(NamedTuple):
    types: tuple[Any, ...]
    """The result's and the parameters', for ctypes."""
    text: str
    """LLVM for `@callback`, which hands `@evaluate` its numbers and says whether they are one array."""


FORMS = {
    "double (double)": Form(
        (ctypes.c_double, ctypes.c_double),
        """
        define double @callback(double %x) {
          %numbers = alloca double
          store double %x, ptr %numbers
          %both = call {double, i1} @evaluate(ptr %numbers, i64 1, i1 false)
          %result = extractvalue {double, i1} %both, 0
          ret double %result
        }""",
    ),
    "double (int, double *)": Form(
        (ctypes.c_double, ctypes.c_int, _DOUBLES),
        """
        define double @callback(i32 %n, ptr %numbers) {
          %count = sext i32 %n to i64
          %both = call {double, i1} @evaluate(ptr %numbers, i64 %count, i1 false)
          %result = extractvalue {double, i1} %both, 0
          ret double %result
        }""",
    ),
    "int (double *, intptr_t, double *, void *)": Form(
        (ctypes.c_int, _DOUBLES, ctypes.c_ssize_t, _DOUBLES, ctypes.c_void_p),
        """
        define i32 @callback(ptr %numbers, i64 %count, ptr %out, ptr %user_data) {
          %both = call {double, i1} @evaluate(ptr %numbers, i64 %count, i1 true)
          %result = extractvalue {double, i1} %both, 0
          store double %result, ptr %out
          %returned = extractvalue {double, i1} %both, 1
          %status = zext i1 %returned to i32
          ret i32 %status
        }""",
    ),
}

# An exception stays pending, so that Python reports it when the library returns. Until then every call gives NaN.
_EVALUATE = f"""
@function = external global i8
@float64 = external global i8
@ndarray = external global i8
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyGILState_GetThisThreadState()
declare ptr @PyErr_Occurred()
declare void @PyErr_WriteUnraisable(ptr)
declare ptr @PyFloat_FromDouble(double)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @memcpy(ptr, ptr, i64)

define internal {{double, i1}} @evaluate(ptr %numbers, i64 %count, i1 %as_array) {{
start:
  %own_state = call ptr @PyGILState_GetThisThreadState()
  %gil = call i32 @PyGILState_Ensure()
  %earlier = call ptr @PyErr_Occurred()
  %clean = icmp eq ptr %earlier, null
  br i1 %clean, label %run, label %failed
run:
  %result = call ptr @call_function(ptr %numbers, i64 %count, i1 %as_array)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %failed, label %convert
convert:
  %number = call double @PyFloat_AsDouble(ptr %result)
  call void @Py_DecRef(ptr %result)
  %error = call ptr @PyErr_Occurred()
  %is_number = icmp eq ptr %error, null
  br i1 %is_number, label %done, label %failed
done:
  call void @PyGILState_Release(i32 %gil)
  %both = insertvalue {{double, i1}} {{double 0.0, i1 true}}, double %number, 0
  ret {{double, i1}} %both
failed:
  %foreign_thread = icmp eq ptr %own_state, null
  br i1 %foreign_thread, label %report, label %give_up
report:
  call void @PyErr_WriteUnraisable(ptr @function)
  br label %give_up
give_up:
  call void @PyGILState_Release(i32 %gil)
  ret {{double, i1}} {{double 0x7FF8000000000000, i1 false}}
}}

define internal ptr @call_function(ptr %numbers, i64 %count, i1 %as_array) {{
start:
  %arity = select i1 %as_array, i64 1, i64 %count
  %arguments = alloca ptr, i64 %arity
  br label %next
next:
  %made = phi i64 [0, %start], [%more, %keep]
  %is_complete = icmp sge i64 %made, %arity
  br i1 %is_complete, label %call, label %box
box:
  %at = getelementptr double, ptr %numbers, i64 %made
  %argument = call ptr @box(ptr %at, i64 %count, i1 %as_array)
  %no_memory = icmp eq ptr %argument, null
  br i1 %no_memory, label %release, label %keep
keep:
  %slot = getelementptr ptr, ptr %arguments, i64 %made
  store ptr %argument, ptr %slot
  %more = add i64 %made, 1
  br label %next
call:
  %returned = call ptr @PyObject_Vectorcall(ptr @function, ptr %arguments, i64 %made, ptr null)
  br label %release
release:
  %result = phi ptr [null, %box], [%returned, %call], [%result, %drop]
  %left = phi i64 [%made, %box], [%made, %call], [%fewer, %drop]
  %is_empty = icmp eq i64 %left, 0
  br i1 %is_empty, label %done, label %drop
drop:
  %fewer = sub i64 %left, 1
  %last = getelementptr ptr, ptr %arguments, i64 %fewer
  %held = load ptr, ptr %last
  call void @Py_DecRef(ptr %held)
  br label %release
done:
  ret ptr %result
}}

; An array is a copy, since the function may keep it.
define internal ptr @box(ptr %numbers, i64 %count, i1 %as_array) {{
start:
  %shape = alloca i64
  br i1 %as_array, label %allocate, label %scalar
scalar:
  %number = load double, ptr %numbers
  %float = call ptr @PyFloat_FromDouble(double %number)
  ret ptr %float
allocate:
  store i64 %count, ptr %shape
  call void @Py_IncRef(ptr @float64)
  %array = call ptr @PyArray_NewFromDescr(
    ptr @ndarray, ptr @float64, i32 1, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  %no_memory = icmp eq ptr %array, null
  br i1 %no_memory, label %done, label %fill
fill:
  %field = getelementptr i8, ptr %array, i64 {at.ARRAY_DATA}
  %data = load ptr, ptr %field
  %bytes = mul i64 %count, 8
  call ptr @memcpy(ptr %data, ptr %numbers, i64 %bytes)
  br label %done
done:
  ret ptr %array
}}
"""


def function_pointer(function: Callable[..., Any], signature: str) -> Any:
    """A ctypes function of one of the `FORMS`, which keeps `function` and its own code alive."""
    form = FORMS[signature]
    process.check_layouts()
    imports = {name: process.numpy_api(process.NUMPY_API[name]) for name in ("ndarray", "PyArray_NewFromDescr")}
    imports |= {"function": id(function), "float64": id(np.dtype(np.float64))}
    with backend.LOCK:
        library = backend.load(_object_code(signature), imports, ["callback"])
    pointer = ctypes.PYFUNCTYPE(*form.types)(library["callback"])
    vars(pointer).update(function=function, library=unseen(library))
    return pointer


@functools.cache
def _object_code(signature: str) -> bytes:
    return backend.compile_text(_EVALUATE + FORMS[signature].text, backend.Effort.TIDY, {})
