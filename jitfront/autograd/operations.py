"""NumPy on tensors. An operation that needs a gradient is a jitted call like any other, so no derivative is here."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitfront.autograd.functional import as_user_code, compiled
from jitfront.autograd.gradients import Array, Gradient, fitted
from jitfront.autograd.graph import GradientEdge, Leaf, Node, VersionCounter
from jitfront.autograd.mode import state
from jitfront.autograd.trees import leaves, map_leaves
from jitfront.user_code import user_line

CONSTANT = frozenset(
    """equal not_equal less less_equal greater greater_equal isfinite isnan isinf all any allclose isclose array_equal
    argmax argmin argsort nonzero shape ndim size result_type empty_like zeros_like ones_like""".split()
)
"""Their results do not follow their operands' values smoothly, so they need no compiling."""

_SHORT = 8  # items, as in a shape or an index


class TensorBase(NDArrayOperatorsMixin):
    """The part of a tensor that the operations work on. `Tensor` adds the public methods."""

    __slots__ = ("_array", "_base", "_counter", "_edge", "_seen")

    _of: ClassVar[Callable[[Any], TensorBase]]
    """Makes a tensor of an array. It is the class `Tensor`."""
    _array: Array
    _counter: VersionCounter
    _edge: GradientEdge | None
    _base: TensorBase | None
    """What it is a view of. A write to either changes the history of both."""
    _seen: GradientEdge | None
    """The edge of `_base` that its own `_edge` is up to date with."""

    def _history(self) -> GradientEdge | None:
        """Where its gradient goes, if it needs one."""
        if self._base is not None and self._base._edge is not self._seen:
            self._seen = self._base._edge
            self._move_to(None if self._seen is None else _history_of_view(self, self._base))
        return self._edge

    def _move_to(self, edge: GradientEdge | None) -> None:
        """Take another history. A `retain_grad` comes along."""
        keeper = None if self._edge is None else self._edge.node._keepers.pop(self._edge.place, None)
        if edge and keeper:
            edge.node._keepers[edge.place] = keeper
        self._edge = edge


class NotCompiled(Exception):
    """An operation ran in Python, where it would record nothing."""


def only_compiled() -> None:
    """Raises in Python, and does nothing in compiled code."""
    raise NotCompiled


@functools.cache
def _operation(function: Callable[..., Any], *key: Hashable) -> Callable[..., Any]:
    def operation(*arguments: Any, **keywords: Any) -> Any:
        only_compiled()
        return function(*arguments, **keywords)

    return compiled(operation, function, key, warns=False)  # all of the user's lines share it


def _form(value: Any) -> Hashable:
    """Its strings and short tuples. Each form is compiled apart, since Python would get one that keeps changing."""
    if type(value) is tuple and len(value) <= _SHORT:
        return tuple(map(_form, value))
    return value if type(value) is str else None


def _unwrapped(value: Any, found: list[TensorBase], writeable: bool = True) -> Any:
    if isinstance(value, TensorBase):
        found.append(value)
        return value._array if writeable else np.broadcast_to(value._array, value._array.shape)
    if type(value) in (tuple, list):
        return type(value)([_unwrapped(item, found, writeable) for item in value])
    if type(value) is dict:
        return {key: _unwrapped(item, found, writeable) for key, item in value.items()}
    return value


def _unwrapped_call(arguments: Sequence[Any], keywords: dict[str, Any], found: list[TensorBase]) -> tuple[Any, Any]:
    return [_unwrapped(x, found) for x in arguments], _unwrapped(keywords, found) if keywords else keywords


def is_among(value: object, values: Iterable[object]) -> bool:
    return any(value is other for other in values)


def _records(operands: Sequence[TensorBase]) -> bool:
    return not state.pauses and any(x._history() for x in operands)


def wrapped(value: Any, operands: Sequence[TensorBase]) -> Any:
    """Arrays and NumPy scalars as tensors with no history, which know if they are views of the operands."""
    if isinstance(value, (tuple, list)):
        items = [wrapped(item, operands) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if not isinstance(value, (np.ndarray, np.generic)) or value.dtype.kind not in "biufc":
        return value
    result = TensorBase._of(value)
    for operand in operands:
        if value is operand._array:
            return operand
        if value.base is not None and np.may_share_memory(value, operand._array):
            result._counter, base = operand._counter, operand if operand._base is None else operand._base
            if not (state.pauses and base._history()) and value.dtype == base._array.dtype:
                result._base, result._seen = base, base._edge
    return result


def apply(function: Callable[..., Any], name: str | None, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """`name` is what errors call it, if that is not the function's own."""
    operands: list[TensorBase] = []
    plain, named = _unwrapped_call(arguments, keywords, operands)
    if not _records(operands) or function.__name__ in CONSTANT:
        return wrapped(function(*plain, **named), operands)
    try:
        return _operation(function, name, _form(tuple(arguments)), *map(_form, keywords.items()))(
            *arguments, **keywords
        )
    except NotCompiled:
        pass
    # What gives no floats needs no derivative. It must not write, which would go unrecorded.
    plain, named = _unwrapped((tuple(arguments), keywords), [], writeable=False)
    try:
        with np.errstate(all="ignore"):
            result = function(*plain, **named)
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        result = None
    is_float = isinstance(result, np.ndarray | np.generic) and result.dtype.kind == "f"
    if is_float and any(map(_is_half, leaves((plain, named)))):  # not all functions compile for float16
        wide = apply(function, name, *_widened((tuple(arguments), keywords)))
        return _converted(wide, wrapped(function(*_unwrapped(tuple(arguments), []), **named), operands), operands)
    parts = result if isinstance(result, tuple | list) else [result]
    if any(x is None or np.asarray(x).dtype.kind in "fcO" for x in parts):
        file, line = user_line()
        raise RuntimeError(
            f'{name or function.__name__} has no derivative for these arguments, in "{file}", line {line}'
        )
    return wrapped(result, ())


class CastBackward(Node):
    """Between float16 and float32, around a function that does not compile for the first."""

    def _run(self, gradients: list[Gradient]) -> Sequence[Gradient]:
        (edge,), (gradient,) = self._inputs, gradients
        source = edge.node._outputs[edge.place] if edge else None
        assert source
        with np.errstate(over="ignore"):  # an overflow is expected, and a loss scaler looks for it
            return [fitted(gradient, *source, "a cast")]


def _converted(source: TensorBase, result: TensorBase, operands: Sequence[TensorBase] = ()) -> TensorBase:
    if (edge := source._history()) is not None and not is_among(result, operands):
        result._edge = GradientEdge(CastBackward([edge], [result._array]), 0)
    return result


def _is_half(value: Any) -> bool:
    dtype = getattr(value, "dtype", value)
    return value is np.float16 or (isinstance(dtype, np.dtype | str) and dtype in (np.dtype(np.float16), "float16"))


def _widened(value: Any) -> Any:
    def widen(leaf: Any) -> Any:
        if not _is_half(leaf):
            return leaf
        if isinstance(leaf, TensorBase):
            return _converted(leaf, TensorBase._of(leaf._array.astype(np.float32)))
        return leaf.astype(np.float32) if isinstance(leaf, np.ndarray | np.generic) else np.float32

    return map_leaves(widen, value)


@as_user_code
def _ufunc_method(ufunc: np.ufunc, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(ufunc, name)(*arguments, **keywords)


@as_user_code
def _updated(target: Any, ufunc: np.ufunc, /, *arguments: Any, **keywords: Any) -> Any:
    return ufunc(*arguments, out=target.copy(), **keywords)


@as_user_code
def _assigned(target: Any, index: Any, value: Any) -> Any:
    result = target.copy()
    result[index] = value
    return result


@as_user_code
def _gathered(base: Any, places: Any) -> Any:
    return base.reshape(-1)[places]


@as_user_code
def _scattered(base: Any, places: Any, value: Any) -> Any:
    flat = base.flatten()
    flat[places] = value
    return flat.reshape(base.shape).copy()


def array_ufunc(_: TensorBase, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
    if method != "__call__":
        return apply(_ufunc_method, f"{ufunc.__name__}.{method}", (ufunc, method, *inputs), keywords)
    if len(targets := keywords.get("out", ())) != 1 or not isinstance(target := targets[0], TensorBase):
        return apply(ufunc, None, inputs, keywords)
    del keywords["out"]
    operands = [target]
    plain, named = _unwrapped_call(inputs, keywords, operands)
    if _records(operands):
        _overwrite(target, lambda: apply(_updated, ufunc.__name__, (target, ufunc, *inputs), keywords))
    else:
        ufunc(*plain, out=target._array, **named)
        target._counter.note_write()
    return target


def get_item(tensor: TensorBase, index: Any) -> Any:
    return apply(operator.getitem, None, (tensor, _unwrapped(index, [])), {})


def set_item(target: TensorBase, index: Any, value: Any) -> None:
    operands = [target]
    index, plain = _unwrapped(index, []), _unwrapped(value, operands)
    if _records(operands):
        _overwrite(target, lambda: apply(_assigned, "item assignment", (target, index, value), {}))
    else:
        target._array[index] = plain
        target._counter.note_write()


def check_overwritable(target: TensorBase) -> None:
    base = target if target._base is None else target._base
    if (edge := base._history()) and isinstance(edge.node, Leaf):
        raise RuntimeError("a leaf that requires grad, or a view of one, can only be written in place under no_grad()")


def _overwrite(target: TensorBase, compute: Callable[[], TensorBase]) -> None:
    """A recorded write is a copy with the change, whose values and history the target then takes."""
    check_overwritable(target)
    new = compute()
    target._array[...] = new._array
    target._counter.note_write()
    if new._edge is not None:  # it has its own copy of what it saved from the target
        node = new._edge.node
        node._watched = [watched for watched in node._watched if watched[0] is not target._counter]
    take_history(target, new)


def take_history(target: TensorBase, new: TensorBase) -> None:
    if (base := target._base) is not None:
        base._move_to(apply(_scattered, None, (base, _places(target._array, base._array), new), {})._edge)
        target._seen = base._edge
    target._move_to(new._edge)


def _history_of_view(view: TensorBase, base: TensorBase) -> GradientEdge | None:
    pauses, state.pauses = state.pauses, 0
    try:
        edge: GradientEdge | None = apply(_gathered, None, (base, _places(view._array, base._array)), {})._edge
    finally:
        state.pauses = pauses
    return edge


def _places(view: Array, base: Array) -> Array:
    """For each element of the view, its number in the base."""

    def addresses(array: Array) -> Array:
        grids = np.indices(array.shape, sparse=True)
        offsets = [grids[axis] * stride for axis, stride in enumerate(array.strides)]
        return np.asarray(sum(offsets) + array.ctypes.data)

    known = addresses(base).reshape(-1)
    order = np.argsort(known)
    return np.asarray(order[np.searchsorted(known, addresses(view), sorter=order)])


def add_shortcuts(*classes: type[TensorBase]) -> None:
    """Let arithmetic skip NumPy's dispatch where nothing is recorded, as in the update of a parameter.

    The first class gets the methods. They serve exactly these classes: a subclass may have its own `__array_ufunc__`.
    """
    for operation in ("add", "sub", "mul", "truediv"):
        for form in ("", "r", "i"):
            name = f"__{form}{operation}__"
            setattr(classes[0], name, _shortcut(classes, name, in_place=form == "i"))


def _shortcut(classes: tuple[type[TensorBase], ...], name: str, in_place: bool) -> Callable[[TensorBase, Any], Any]:
    general, direct = getattr(classes[0], name), getattr(np.ndarray, name)

    def method(self: TensorBase, other: Any) -> Any:
        is_tensor = type(other) in classes
        if type(self) not in classes or not (is_tensor or type(other) is float):
            return general(self, other)
        if not state.pauses and (self._history() or (is_tensor and other._history())):
            return general(self, other)
        result = direct(self._array, other._array if is_tensor else other)
        if not in_place:
            return TensorBase._of(result)
        self._counter.note_write()
        return self

    return method
