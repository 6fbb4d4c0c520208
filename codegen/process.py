"""What native code takes from this process: NumPy's C interface and loops, and the number of threads."""

from __future__ import annotations

import builtins
import ctypes
import functools
import importlib
import sys
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from jitfront.codegen.runtime import layout as at
from jitfront.codegen.system import loading
from jitfront.codegen.system.support import NoNativeCode
from jitfront.codegen.system.threads import thread_count
from jitfront.ir.types import SCALAR_TYPES, TWINS

LOOP = "jf.loop."

_numpy: Any = importlib.import_module("numpy._core._multiarray_umath")
NUMPY_API = {
    "ndarray": 2,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_DescrNew": 95,
    "PyArray_SetBaseObject": 282,
}
_GET_HANDLER = 305
_ADDRESS = ctypes.c_size_t


def python_api(name: str, returns: Any, *parameters: Any) -> Any:
    """A function of Python's C interface. Those of `ctypes.pythonapi` share their prototypes with all its users."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def forever(value: Any) -> Any:
    """Keep `value` even past the interpreter's shutdown, when arrays may still be freed through our code."""
    python_api("Py_IncRef", None, ctypes.py_object)(value)
    return value


def peek(address: int, type: Any = _ADDRESS) -> int:
    return int(type.from_address(address).value)


def words(*values: int) -> int:
    """The address of a copy that lasts for ever."""
    return ctypes.addressof(forever((_ADDRESS * len(values))(*values)))


def numpy_api(index: int, table: str = "_ARRAY_API") -> int:
    return peek(peek(id(getattr(_numpy, table)) + at.CAPSULE_POINTER) + 8 * index)


def _errstate_modes(**modes: Any) -> int:
    with np.errstate(**modes):
        state = peek(id(_numpy._extobj_contextvar.get()) + at.CAPSULE_POINTER)
        return peek(state + at.ERRSTATE_MODES, ctypes.c_int) & at.ERRSTATE_BEYOND_WARN


@functools.cache
def check_layouts() -> None:
    """Raise unless Python's and NumPy's objects are laid out as `layout.py` says."""

    def sample(a: int = 1, *, b: int = 2) -> None: ...

    array, number, pair, items = np.zeros((3, 5), np.int16), np.int64(7), (sample, None), [sample]
    dtype = np.dtype(np.int16, metadata={"key": 1}).newbyteorder()
    time = np.timedelta64(1, ("ms", 5))
    times = np.dtype(time.dtype)
    fields: list[tuple[object, int, Any, int]] = [
        (sample, at.TYPE, _ADDRESS, id(FunctionType)),
        (sample, at.FUNCTION_GLOBALS, _ADDRESS, id(sample.__globals__)),
        (sample, at.FUNCTION_BUILTINS, _ADDRESS, id(vars(builtins))),
        (sample, at.FUNCTION_CODE, _ADDRESS, id(sample.__code__)),
        (sample, at.FUNCTION_DEFAULTS, _ADDRESS, id(sample.__defaults__)),
        (sample, at.FUNCTION_KEYWORD_DEFAULTS, _ADDRESS, id(sample.__kwdefaults__)),
        (set, at.TYPE_WEAK_REFERENCES, _ADDRESS, set.__weakrefoffset__),
        (array[1:], at.ARRAY_BASE, _ADDRESS, id(array)),
        (list, at.TYPE_FLAGS, ctypes.c_ulong, list.__flags__),
        (pair, at.TUPLE_ITEMS, _ADDRESS, id(sample)),
        *((sized, at.LENGTH, _ADDRESS, len(sized)) for sized in (pair, items, "abc", {1: 2, 3: 4})),
        (number, at.NUMBER, _ADDRESS, 7),
        (array, at.ARRAY_DATA, _ADDRESS, array.__array_interface__["data"][0]),
        (array, at.ARRAY_RANK, ctypes.c_int, 2),
        (array, at.ARRAY_DTYPE, _ADDRESS, id(array.dtype)),
        (array, at.ARRAY_FLAGS, ctypes.c_int, array.flags.num),
        (array[1:], at.ARRAY_HANDLER, _ADDRESS, 0),
        (dtype, at.DTYPE_NUMBER, ctypes.c_int, dtype.num),
        (dtype, at.DTYPE_BYTE_ORDER, ctypes.c_byte, at.SWAPPED),
        (array.dtype, at.DTYPE_METADATA, _ADDRESS, 0),
        (dtype, at.DTYPE_CLASS, _ADDRESS, id(np.int16)),
        (dtype, at.DTYPE_TIME, _ADDRESS, 0),
        (time, at.UNIT + 4, ctypes.c_int, 5),
    ]
    # Pointers are followed only once the fields around them have been found in place.
    if not (
        all(peek(id(holder) + offset, type) == expected for holder, offset, type, expected in fields)
        and peek(id(dtype) + at.DTYPE_METADATA)
        and peek(peek(id(times) + at.DTYPE_TIME) + at.TIME_UNIT) == peek(id(time) + at.UNIT)
        and peek(peek(id(items) + at.LIST_ITEMS)) == id(sample)
        and [peek(peek(id(array) + offset)) for offset in (at.ARRAY_SIZES, at.ARRAY_STRIDES)] == [3, 10]
        and numpy_api(NUMPY_API["ndarray"]) == id(np.ndarray)
        and peek(id(array) + at.ARRAY_HANDLER) == id(ctypes.PYFUNCTYPE(ctypes.py_object)(numpy_api(_GET_HANDLER))())
        and not _errstate_modes(all="warn")
        and all(_errstate_modes(all="ignore", **{kind: "raise"}) for kind in ("divide", "over", "under", "invalid"))
    ):
        raise NoNativeCode(
            f"jitfront does not know the memory layout of Python {sys.version} with NumPy {np.__version__}"
        )


def provide(name: str, runtime_address: Callable[[str], int]) -> int:
    """The address of `provided.<name>` in the run-time subset."""
    if name in NUMPY_API:
        return numpy_api(NUMPY_API[name])
    match name:
        case "errstate":
            return id(forever(_numpy._extobj_contextvar))
        case "filters":
            always = {"filters": [("always", None, Warning, None, 0)]}  # for filters that may differ from task to task
            namespace = always if getattr(sys.flags, "context_aware_warnings", False) else vars(warnings)
            return words(*(id(forever(x)) for x in (namespace, "filters", ())), 0)
        case "dtypes":
            dtypes = forever({type.dtype.num: np.dtype(type.dtype.char) for type in (*SCALAR_TYPES, *TWINS.values())})
            return words(*(id(dtypes.get(number)) for number in range(max(dtypes) + 1)))
        case "small_int_zero":
            return id(0)
        case "huge_pages":
            return words(_numpy._get_madvise_hugepage())
        case "thread_count":
            return words(thread_count())
        case "stack_floor_key":
            return words(loading.new_thread_local_key())
        case "memory_handler":
            routines = [runtime_address(f"jf.memory.numpy_{job}") for job in ("malloc", "calloc", "realloc", "free")]
            handler = words(*[0] * 17, *routines)  # 127 bytes of name, a version, a context and the routines
            ctypes.memmove(handler, b"jitfront".ljust(127, b"\0") + b"\1", 128)
            new_capsule = python_api("PyCapsule_New", ctypes.py_object, _ADDRESS, ctypes.c_char_p, _ADDRESS)
            return id(forever(new_capsule(handler, forever(b"mem_handler"), 0)))
    raise LookupError(name)


# NumPy's loops


def find_ufunc(name: str) -> np.ufunc:
    module, _, attribute = name.partition(":")
    # A name may come from a saved graph, which must not be able to run code by importing it.
    if module.partition(".")[0] == "numpy" and module.endswith(("_umath_linalg", "_pocketfft_umath")):
        importlib.import_module(module)
    found = getattr(sys.modules.get(module), attribute, None)
    is_symbol = name.isascii() and all(part.isidentifier() for part in name.replace(":", ".").split("."))
    if not isinstance(found, np.ufunc) or not is_symbol:
        raise ValueError(f"{name!r} is not a ufunc")
    return found


def _loop_index(ufunc: np.ufunc, codes: str) -> int:
    wanted = f"{codes[: ufunc.nin]}->{codes[ufunc.nin :]}"
    if wanted not in ufunc.types:
        raise ValueError(f"{ufunc.__name__} has no loop for {wanted}")
    return ufunc.types.index(wanted)


def loop_symbol(name: str, codes: str) -> str:
    """The import that holds a ufunc's loop and its data, for the type codes of its inputs and then its outputs."""
    _loop_index(find_ufunc(name), codes)
    return f"{LOOP}{name.replace(':', '.')}.{codes.replace('?', '_')}"


def loop_address(symbol: str) -> int:
    module, attribute, codes = symbol.removeprefix(LOOP).rsplit(".", 2)
    ufunc = forever(find_ufunc(f"{module}:{attribute}"))
    index = _loop_index(ufunc, codes.replace("_", "?"))
    loops, data = peek(id(ufunc) + at.UFUNC_LOOPS), peek(id(ufunc) + at.UFUNC_LOOP_DATA)
    if peek(id(ufunc) + at.UFUNC_LOOP_COUNT, ctypes.c_int) != ufunc.ntypes or not (loops and peek(loops + 8 * index)):
        raise ValueError(f"{ufunc.__name__} does not offer its loop for {codes}")
    return words(peek(loops + 8 * index), peek(data + 8 * index) if data else 0)
