"""The Python side of a program: its objects, and the calls that native code does not take as they are.

Built modules carry this file's code, so it imports nothing of jitfront.
"""

import builtins
import inspect
from typing import Any

import numpy as np

# These three are part of the file format: a later version may add to them, but never change them.
ERRORS = """
    ArithmeticError AssertionError AttributeError AxisError BufferError EOFError Exception FloatingPointError IndexError
    KeyError LinAlgError LookupError MemoryError NameError NeedsPython NotImplementedError OSError OverflowError
    RecursionError RuntimeError SignatureError StopIteration SystemError TimeoutError TypeError UnboundLocalError
    ValueError ZeroDivisionError
""".split()
TEXTS = {"join": lambda *parts: "".join(parts), "format": format, "str": str, "repr": repr, "ascii": ascii}
KINDS = {
    "positional": inspect.Parameter.POSITIONAL_ONLY,
    "either": inspect.Parameter.POSITIONAL_OR_KEYWORD,
    "keyword": inspect.Parameter.KEYWORD_ONLY,
}

NUMBERS = {"bool": bool, "int64": int, "float64": float}


def error_class(name: str, mismatch: type) -> type:
    special = {"SignatureError": mismatch, "NeedsPython": NotImplementedError, "AxisError": np.exceptions.AxisError}
    return special.get(name) or getattr(np.linalg if name == "LinAlgError" else builtins, name)


def signature_of(description: dict[str, Any]) -> inspect.Signature:
    return inspect.Signature(
        [
            inspect.Parameter(name, KINDS[kind], default=inspect.Parameter.empty if default is None else default)
            for name, kind, _, _, default in description["parameters"]
        ]
    )


def state_for(description: dict[str, Any], plan: bytes, data: Any, mismatch: type, keeper: Any = None) -> Any:
    """The tuple that the run-time's `arguments.enter` takes. `mismatch` is the class for wrong arguments."""
    signature, function = signature_of(description), description["name"]

    def bind(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{function}(): {error}") from None
        bound.apply_defaults()
        return tuple(
            _checked(bound.arguments[name], element, rank, f"{function}(): argument {name!r}", mismatch)
            for name, _, element, rank, _ in description["parameters"]
        )

    def resolve(kind: str, name: str) -> Any:
        return TEXTS[name] if kind == "text" else error_class(name, mismatch)

    arrays = [np.ndarray(shape, dtype, data, at, strides) for dtype, shape, strides, at in description["arrays"]]
    objects = [resolve(*x) if isinstance(x, tuple) else x for x in description["objects"]]
    return plan, bind, keeper, *arrays, *objects


def _checked(value: Any, element: str, rank: int | None, where: str, mismatch: type) -> Any:
    cls = NUMBERS[element] if rank is None else np.ndarray
    if type(value) is not cls:
        raise mismatch(f"{where} must be of type {cls.__name__}, not {type(value).__name__}")
    if isinstance(value, np.ndarray):
        dtype = np.dtype(element)
        if value.dtype != dtype:
            raise mismatch(f"{where} must have dtype {dtype}, not {value.dtype}")
        if value.ndim != rank:
            raise mismatch(f"{where} must have rank {rank}, not {value.ndim}")
        if not value.flags.aligned or max(value.size, *value.shape, 0) > 2**48:
            raise mismatch(f"{where} must be aligned, and have at most 2**48 elements")
        return value if value.dtype.num == dtype.num else value.view(dtype)  # longlong equals int64
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise OverflowError(f"{where} is too large for compiled code, which has 64 bits")
    return value
