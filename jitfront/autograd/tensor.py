"""`Tensor`: an array, with its place in the record."""

from __future__ import annotations

import copy
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from jitfront.autograd import operations
from jitfront.autograd.conversions import is_deliberate
from jitfront.autograd.gradients import Array, Gradient, SparseArray, dense, fitted, total
from jitfront.autograd.graph import GradientEdge, Leaf, Node, VersionCounter, propagate
from jitfront.autograd.mode import state
from jitfront.helpers import UNWRAPPERS
from jitfront.user_code import user_line

DESCRIPTIONS = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "item", "tolist")
VIEWS = ("T", "mT", "real", "imag")


class Handle:
    def __init__(self, hooks: dict[object, Any]) -> None:
        self._hooks = hooks

    def remove(self) -> None:
        self._hooks.pop(self, None)


class Tensor(operations.TensorBase):
    """An array whose uses are recorded if it `requires_grad`. It shares the memory of `data` where it can."""

    __slots__ = ("__dict__", "__weakref__", "_grad")

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        shared = isinstance(data, Tensor)
        self._array = data._array if shared else np.asarray(data)
        self._counter = data._counter if shared else VersionCounter()
        self._grad: Tensor | SparseArray | None = None
        self._edge = self._base = self._seen = None
        if self._array.dtype.kind not in "biufc":
            raise TypeError(f"a tensor holds numbers, not {self._array.dtype}")
        if requires_grad:
            self.requires_grad = True

    # Its place in the record

    def _needed_history(self, action: str) -> GradientEdge:
        if (edge := self._history()) is None:
            raise RuntimeError(f"cannot {action} a tensor that does not require grad")
        return edge

    @property
    def requires_grad(self) -> bool:
        return self._history() is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        if self.grad_fn is not None:
            raise RuntimeError("requires_grad can only be changed on a leaf; use detach()")
        if self._array.dtype.kind != "f":
            raise RuntimeError(f"only tensors of a floating-point dtype can require grad, not those of {self.dtype}")
        self._base, self._edge = None, GradientEdge(Leaf(self._array), 0) if wanted else None
        if wanted:
            self.retain_grad()

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        self.requires_grad = requires_grad
        return self

    @property
    def grad_fn(self) -> Node | None:
        edge = self._history()
        return None if edge is None or isinstance(edge.node, Leaf) else edge.node

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def grad(self) -> Any:
        """None, a tensor or a `SparseGrad`."""
        return self._grad

    @grad.setter
    def grad(self, value: Any) -> None:
        gradient = value if value is None or isinstance(value, Tensor | SparseArray) else Tensor(value)
        if gradient is not None and (gradient.shape, gradient.dtype) != (self.shape, self.dtype):
            raise RuntimeError(f"the grad must have the tensor's shape {self.shape} and dtype {self.dtype}")
        self._grad = gradient

    def retain_grad(self) -> None:
        """Keep `.grad` although this is no leaf."""
        node, place = self._needed_history("retain the grad of")
        node._keepers[place] = functools.partial(_accumulate, weakref.ref(self))

    def register_hook(self, hook: Callable[[Any], Any]) -> Handle:
        """Call `hook` with this tensor's gradient in each backward pass. What it returns, unless None, replaces it."""
        node, place = self._needed_history("register a hook on")
        shape, dtype = self.shape, self.dtype

        def run(gradient: Gradient) -> Gradient:
            given = Tensor(gradient.copy()) if isinstance(gradient, np.ndarray) else gradient
            returned = hook(given)
            result = as_gradient(given if returned is None else returned)
            if result is not None and result.shape != shape:
                raise RuntimeError(f"a hook changed the shape of a gradient from {shape} to {result.shape}")
            return fitted(result, shape, dtype, "a hook")

        handle = Handle(hooks := node._hooks.setdefault(place, {}))
        hooks[handle] = run
        return handle

    def backward(self, gradient: Any = None, retain_graph: bool = False) -> None:
        """Add to the `.grad` of each leaf that this depends on. `gradient` is this tensor's own, by default 1."""
        edge, array = self._needed_history("run backward from"), self._array
        if gradient is None and array.size != 1:
            raise RuntimeError(
                f"backward needs a gradient, since the tensor is no scalar but of the shape {self.shape}"
            )
        seed = np.ones(array.shape, array.dtype) if gradient is None else Tensor(gradient)._array
        if seed.shape != array.shape or seed.dtype.kind == "c":
            raise RuntimeError(f"the gradient must be real and of the tensor's shape {array.shape}, not {seed.shape}")
        propagate(edge, seed.astype(array.dtype), retain_graph)

    # Its values

    def detach(self) -> Tensor:
        """A tensor on the same memory, with no history."""
        return Tensor(self)

    @property
    def data(self) -> Tensor:
        return Tensor(self)

    @data.setter
    def data(self, value: Any) -> None:
        new, old = Tensor(value), self._array
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            if self.grad_fn is not None or (self.requires_grad and new.dtype.kind != "f"):
                raise RuntimeError(f"this tensor's data cannot become {new.dtype} of the shape {new.shape}")
            self._grad = None
            if self._edge is not None:
                hooks, self._edge = self._edge.node._hooks, GradientEdge(Leaf(new._array), 0)
                self._edge.node._hooks = hooks
                self.retain_grad()
        if new._array is not old:
            self._array, self._counter, self._base = new._array, new._counter, None

    def numpy(self) -> Array:
        """The array itself, not a copy."""
        if not state.pauses and self.requires_grad:
            raise RuntimeError("a tensor that requires grad cannot become an array; use tensor.detach().numpy()")
        return self._array

    def clone(self) -> Any:
        return self.copy()

    def zero_(self) -> Tensor:
        self[...] = 0
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    __array_ufunc__ = operations.array_ufunc
    __getitem__ = operations.get_item
    __setitem__ = operations.set_item

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return operations.apply(function, None, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        """The methods and properties of an array."""
        if name in DESCRIPTIONS:
            return getattr(self._array, name)
        if name in VIEWS:
            return operations.apply(getattr, name, (self, name), {})
        if name.startswith("_") or not callable(method := getattr(np.ndarray, name, None)):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return lambda *arguments, **keywords: operations.apply(method, name, (self, *arguments), keywords)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return (self[place] for place in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._array)

    def __float__(self) -> float:
        edge = None if state.pauses else self._history()
        if edge is not None and not edge.node._freed and not is_deliberate(sys._getframe().f_back):
            file, line = user_line()
            raise RuntimeError(
                f'a tensor that requires grad becomes a Python number in "{file}", line {line}, which loses its '
                "gradient; use NumPy's functions and tensors, or tensor.item() where none is wanted"
            )
        return float(self._array.item())

    def __int__(self) -> int:
        return int(self._array.item())

    def __index__(self) -> int:
        return self._array.__index__()

    __hash__ = object.__hash__

    def __format__(self, spec: str) -> str:
        return format(self._array, spec) if spec else str(self)

    def __repr__(self) -> str:
        name, note = type(self).__name__, ""
        if self.requires_grad:
            note = ", requires_grad=True" if self.is_leaf else f", grad_fn=<{type(self.grad_fn).__name__}>"
        return f"{name}({np.array2string(self._array, separator=', ', prefix=name + '(')}{note})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not state.pauses and self.grad_fn is not None:
            raise RuntimeError("deepcopy would lose the history of a tensor that is no leaf; use clone() or detach()")
        copied = memo[id(self)] = _restore(type(self), copy.deepcopy(self._array, memo), self.requires_grad)
        vars(copied).update(copy.deepcopy(vars(self), memo))
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        """Without its history, hooks and `.grad`."""
        return _restore, (type(self), self._array, self.requires_grad), vars(self) or None


class Parameter(Tensor):
    """A leaf that requires grad."""

    __slots__ = ()

    def __init__(self, data: Any = None, requires_grad: bool = True) -> None:
        super().__init__(np.empty(0) if data is None else data, requires_grad)


def array_of(tensor: Tensor) -> Array:
    """What compiled code sees of a tensor."""
    return tensor._array


def left_by_step(data: Any, history: int, counter: VersionCounter | None) -> Tensor:
    """One that a compiled step has computed. If it has a history, `backward` has freed that."""
    tensor = Tensor(data)
    tensor._counter = counter or tensor._counter
    if history:
        tensor._edge = GradientEdge(node := StepBackward((), [tensor._array]), 0)
        node._free()
    return tensor


class StepBackward(Node):
    """Stands for the graph of a compiled step."""


def dense_gradient(gradient: Tensor | SparseArray) -> Array:
    return dense(gradient._array if isinstance(gradient, Tensor) else gradient)


operations.TensorBase._of = Tensor
operations.add_shortcuts(Tensor, Parameter)
UNWRAPPERS.update(dict.fromkeys((Tensor, Parameter), array_of))


def zero_grad(tensors: Iterable[Tensor] | Tensor) -> None:
    """Set each `.grad` to None."""
    if isinstance(tensors, Tensor):
        tensors = [tensors]
    for tensor in tensors.values() if isinstance(tensors, dict) else tensors:
        tensor.grad = None


def as_gradient(value: Any) -> Gradient:
    return value if value is None or isinstance(value, SparseArray) else Tensor(value)._array


def _restore(cls: type[Tensor], array: Array, requires_grad: bool) -> Tensor:
    tensor = object.__new__(cls)
    Tensor.__init__(tensor, array, requires_grad)
    return tensor


def _accumulate(reference: weakref.ref[Tensor], gradient: Gradient, fresh: bool) -> None:
    """A gradient that is not `fresh` may be someone else's array too."""
    if (tensor := reference()) is None or gradient is None:
        return
    if (earlier := as_gradient(tensor._grad)) is not None:
        gradient = total(earlier, gradient)
    elif not fresh and isinstance(gradient, np.ndarray):
        gradient = gradient.copy()
    tensor._grad = gradient if isinstance(gradient, SparseArray) else Tensor(gradient)
