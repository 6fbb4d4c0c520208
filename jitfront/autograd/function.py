"""`Function`: an operation with a derivative of the user's own."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jitfront.autograd import operations
from jitfront.autograd.array_methods import apply_to_arrays, dirty_error
from jitfront.autograd.gradients import Array, Gradient, SparseArray, dense, fitted
from jitfront.autograd.graph import GradientEdge, Node
from jitfront.autograd.mode import no_grad, state
from jitfront.autograd.operations import is_among
from jitfront.autograd.tensor import Tensor, as_gradient
from jitfront.user_code import user_line

_NEW_STYLE = """{0} is used in the old instance style. Give it static methods, and call {0}.apply(x):

    class {0}(Function):
        @staticmethod
        def forward(ctx, x): ...

        @staticmethod
        def backward(ctx, gradient): ..."""


class FunctionCtx(Node):
    """The `ctx` of a `Function`, and the `grad_fn` of its outputs. Any other attribute may be set on it."""

    _function: ClassVar[type[Function]]

    def __init__(self, arguments: Sequence[Any]) -> None:
        self._is_tensor = [isinstance(x, Tensor) for x in arguments]
        edges = [x._history() if isinstance(x, Tensor) else None for x in arguments]
        super().__init__(edges, ())
        self.needs_input_grad = tuple(edge is not None for edge in edges)
        self._saved: Sequence[Tensor | SparseArray | None] = ()
        self._copies: Sequence[Array | None] = ()
        self._dirty: Sequence[Tensor] = ()
        self._constant: Sequence[Any] = ()
        self._line = user_line()

    def save_for_backward(self, *tensors: Any) -> None:
        if not all(x is None or isinstance(x, Tensor | np.ndarray | np.generic | SparseArray) for x in tensors):
            raise TypeError(
                "save_for_backward takes tensors, a SparseGrad and None; keep anything else as an attribute of ctx"
            )
        self._saved = [x if x is None or isinstance(x, SparseArray) else Tensor(x) for x in tensors]

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        self._check_saved()
        return tuple(self._saved)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """These inputs were written in place, and are returned."""
        self._dirty = tensors

    def mark_non_differentiable(self, *outputs: Any) -> None:
        self._constant = outputs

    def _check_saved(self) -> None:
        super()._check_saved()
        for tensor, copy in zip(self._saved, self._copies):
            if isinstance(tensor, Tensor) and copy is not None and not np.array_equal(tensor._array, copy, True):
                name, (file, line) = self._function.__name__, self._line
                raise RuntimeError(f'a value that {name} saved in "{file}", line {line}, has been modified in place')

    def _free(self) -> None:
        super()._free()
        self._saved = self._copies = ()

    def _record(self, outputs: Sequence[Any], results: Sequence[Any]) -> None:
        """Give a history to `results`, the tensors for what `forward` returned."""
        self._outputs = [(x.shape, x.dtype) if isinstance(x, Tensor) else None for x in results]
        self._watched = [(x._counter, x._counter.version) for x in self._saved if isinstance(x, Tensor)]
        self._copies = [x._array.copy() if isinstance(x, Tensor) else None for x in self._saved]  # it has no version
        for place, (output, result) in enumerate(zip(outputs, results)):
            if isinstance(result, Tensor) and result.dtype.kind == "f":
                new = Tensor(result)
                new._edge = None if is_among(output, self._constant) else GradientEdge(self, place)
                operations.take_history(result, new)
        self._dirty = self._constant = ()

    def _run(self, gradients: list[Gradient]) -> Sequence[Gradient]:
        arrays = [self._zeros(place) if x is None else dense(x).copy() for place, x in enumerate(gradients)]
        returned = self._function.backward(self, *(None if x is None else Tensor(x) for x in arrays))
        values, count = list(returned) if isinstance(returned, tuple) else [returned], len(self._inputs)
        source = f"{self._function.__name__}.backward"
        if len(values) < count or any(value is not None for value in values[count:]):
            raise RuntimeError(f"{source} must return {count} gradients, one for each input, but gave {len(values)}")
        results: list[Gradient] = []
        for place, (value, edge) in enumerate(zip(values, self._inputs)):
            if value is not None and not self._is_tensor[place]:
                raise RuntimeError(f"{source} gave a gradient for input {place}, which is no tensor")
            output = edge.node._outputs[edge.place] if edge else None
            results.append(fitted(as_gradient(value), *output, source) if output else None)
        return results


def apply(cls: type[Function], *inputs: Any) -> Any:
    if has_old_style(cls):
        raise RuntimeError(_NEW_STYLE.format(cls.__name__))
    if not any(isinstance(x, Tensor) for x in inputs):
        return apply_to_arrays(cls, inputs)
    ctx = cls._context(inputs)
    with no_grad():
        returned = cls.forward(ctx, *inputs)
    outputs = returned if isinstance(returned, tuple) else (returned,)
    if not all(isinstance(x, Tensor) and is_among(x, inputs) and is_among(x, outputs) for x in ctx._dirty):
        raise dirty_error(cls)
    results = tuple(
        Tensor(x) if isinstance(x, Tensor | np.ndarray | np.generic) and not is_among(x, ctx._dirty) else x
        for x in outputs
    )
    records = any(ctx.needs_input_grad) and not state.pauses
    for tensor in ctx._dirty:
        tensor._counter.note_write()
        if records:
            operations.check_overwritable(tensor)
    if records:
        ctx._record(outputs, results)
    return results if isinstance(returned, tuple) else results[0]


class Function:
    """Subclass it with the static methods `forward(ctx, *inputs)` and `backward(ctx, *gradients)`, and call `apply`.

    Forward mode needs `jvp(ctx, *tangents)`. Given no tensor, `apply` gives plain arrays.
    """

    _context: ClassVar[type[FunctionCtx]]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls._context = type(f"{cls.__name__}Backward", (FunctionCtx,), {"_function": cls})

    @staticmethod
    def forward(ctx: Any, /, *inputs: Any) -> Any:
        raise NotImplementedError("a Function needs a static forward method")

    @staticmethod
    def backward(ctx: Any, /, *gradients: Any) -> Any:
        raise NotImplementedError(f"{ctx._function.__name__} needs a static backward method")

    @staticmethod
    def jvp(ctx: Any, /, *tangents: Any) -> Any:
        raise NotImplementedError("forward mode needs a static jvp method")

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        raise RuntimeError(_NEW_STYLE.format(type(self).__name__))

    apply = classmethod(apply)


def has_old_style(cls: type[Function]) -> bool:
    method = inspect.getattr_static(cls, "forward")
    return inspect.isfunction(method) and method.__code__.co_varnames[:1] == ("self",)
