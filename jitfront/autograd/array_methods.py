"""Runs the methods of a `Function` in Python, for a call on arrays and for compiled code that cannot hold them."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Sequence
from types import CodeType
from typing import Any

import numpy as np

from jitfront.autograd.array_context import ArrayCtx
from jitfront.autograd.gradients import Array, SparseArray, dense, summed_down
from jitfront.autograd.operations import is_among
from jitfront.autograd.tensor import Tensor
from jitfront.diagnostics.reasons import Reason
from jitfront.errors import GradientError
from jitfront.user_code import names_in

TENSOR_NAMES = frozenset(("numpy", "data", "detach", "clone", "requires_grad"))
"""A class whose methods mention one of these is written for tensors."""

Mark = tuple[None, ...] | None
"""None for an output that has no derivative. Else an item for each input up to the dirty one that it is, if any.

Compiled code learns only types from Python, so each mark is a type of its own.
"""

Place = tuple[str, int]
Layout = tuple[tuple[int, ...], np.dtype[Any]]


def apply_to_arrays(cls: Any, inputs: Sequence[Any]) -> Any:
    _, returned, marks = _forward(cls, (False,) * len(inputs), inputs)
    arrays = [x for x in inputs if isinstance(x, np.ndarray)]

    def result(output: Any, mark: Mark) -> Any:
        is_shared = isinstance(output, np.ndarray) and any(np.may_share_memory(output, x) for x in arrays)
        return inputs[len(mark) - 1] if mark else output.copy("K") if is_shared else output

    return tuple(map(result, returned, marks)) if isinstance(returned, tuple) else result(returned, marks[0])


def run_forward(cls: Any, place: Place, needs: tuple[bool, ...], *inputs: Any) -> tuple[ArrayCtx, Any]:
    """For compiled code, whose arrays keep their values: a dirty input comes back as an output."""
    own = [x.copy("K") if needed and isinstance(x, np.ndarray) else x for x, needed in zip(inputs, needs)]
    ctx, returned, marks = _forward(cls, needs, own)
    for number, (now, before) in enumerate(zip(own, inputs)):
        if now is not before and dirty_mark(number) not in marks and not np.array_equal(now, before, equal_nan=True):
            raise rule_error(cls, "forward", place, f"wrote to input {number} without mark_dirty")
    outputs = [np.array(x, order="C") if isinstance(x, np.ndarray) else x for x in _each(returned)]
    return ctx, (tuple(outputs) if isinstance(returned, tuple) else outputs[0], marks)


def run_method(
    cls: Any, name: str, place: Place, ctx: ArrayCtx, wanted: Sequence[Layout | None], *differentials: Any
) -> tuple[Array, ...]:
    """`backward` or `jvp`. It gives a C-ordered array for each layout that is `wanted`."""
    given, saved = differentials, ctx.saved_tensors
    if _takes_tensors(cls):
        given, ctx.saved_tensors = tuple(_wrapped(x, True) for x in given), tuple(_wrapped(x, True) for x in saved)
    values = _each(getattr(cls, name)(ctx, *given))
    if len(values) < len(wanted) or any(value is not None for value in values[len(wanted) :]):
        raise count_error(cls, name, place, len(values), len(wanted))
    found = []
    for number, (value, (shape, dtype)) in ((k, (values[k], layout)) for k, layout in enumerate(wanted) if layout):
        array = np.zeros(shape) if value is None else dense(value) if isinstance(value, SparseArray) else value
        if not np.can_cast((array := np.asarray(_unwrapped(array))).dtype, dtype, "same_kind"):
            raise type_error(cls, name, place, number, f"values of {array.dtype}")
        if (fitted := summed_down(array, shape) if name == "backward" else array) is None or fitted.shape != shape:
            raise shape_error(cls, name, place, number, array.shape, shape)
        found.append(np.array(fitted, dtype, order="C"))
    return tuple(found)


def dirty_mark(number: int) -> Mark:
    return (None,) * (number + 1)


def _forward(cls: Any, needs: tuple[bool, ...], inputs: Sequence[Any]) -> tuple[ArrayCtx, Any, tuple[Mark, ...]]:
    ctx, given = ArrayCtx(needs), list(map(_wrapped, inputs, needs)) if _takes_tensors(cls) else inputs
    outputs = _each(returned := cls.forward(ctx, *given))
    if not all(isinstance(x, np.ndarray | Tensor) and is_among(x, given) and is_among(x, outputs) for x in ctx._dirty):
        raise dirty_error(cls)
    dirty = {id(x): dirty_mark(number) for number, x in enumerate(given) if is_among(x, ctx._dirty)}
    marks = tuple(dirty.get(id(x), None if is_among(x, ctx._constant) else ()) for x in outputs)
    return ctx, tuple(map(_unwrapped, outputs)) if isinstance(returned, tuple) else _unwrapped(returned), marks


def _each(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def _wrapped(value: Any, floats_too: bool) -> Any:
    return (
        Tensor(value) if isinstance(value, np.ndarray | np.number) or (floats_too and type(value) is float) else value
    )


def _unwrapped(value: Any) -> Any:
    return (value._array if value.ndim else value._array[()]) if isinstance(value, Tensor) else value


def _takes_tensors(cls: Any) -> bool:
    codes = (_code(cls, name) for name in ("forward", "backward", "jvp"))
    return any(TENSOR_NAMES & names_in(code) for code in codes if code)


def _code(cls: Any, name: str) -> CodeType | None:
    return getattr(inspect.unwrap(getattr(cls, name)), "__code__", None)


# Errors. `place` is that of the call of `apply`.


def rule_error(cls: Any, name: str, place: Place, what: str) -> GradientError:
    code = _code(cls, name)
    places = [_def_line(code), place] if code else [place]
    return GradientError(Reason.GRADIENT_RULE(f"{cls.__name__}.{name} {what}"), *places[0], places[1:])


def _def_line(code: CodeType) -> Place:
    """The code's own first line is that of its decorator."""
    file, line = code.co_filename, code.co_firstlineno
    while linecache.getline(file, line).lstrip().startswith("@"):
        line += 1
    return file, line


def count_error(cls: Any, name: str, place: Place, given: int, wanted: int) -> GradientError:
    kind, side = _WORDS[name]
    return rule_error(cls, name, place, f"must return {wanted} {kind}s, one for each {side}, but gave {given}")


def type_error(cls: Any, name: str, place: Place, number: int, what: str) -> GradientError:
    kind, side = _WORDS[name]
    return rule_error(cls, name, place, f"gave {what} as the {kind} of {side} {number}")


def shape_error(cls: Any, name: str, place: Place, number: int, own: Any, wanted: Any) -> GradientError:
    kind, side = _WORDS[name]
    return rule_error(cls, name, place, f"gave a {kind} of the shape {own} for {side} {number}, of the shape {wanted}")


def dirty_error(cls: Any) -> RuntimeError:
    return RuntimeError(f"{cls.__name__}.forward may only mark_dirty tensors that it takes and returns")


_WORDS = {"backward": ("gradient", "input"), "jvp": ("tangent", "output")}
