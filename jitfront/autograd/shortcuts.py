"""Arithmetic on tensors that skips NumPy's dispatch where nothing is recorded, as in the update of a parameter."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfront.autograd.mode import state

if TYPE_CHECKING:
    from jitfront.autograd.tensor import Tensor


def add_shortcuts(*classes: type[Tensor]) -> None:
    """To the first, for instances of exactly these classes: another may have its own `__array_ufunc__`."""
    for operation in ("add", "sub", "mul", "truediv"):
        for form in ("", "r", "i"):
            name = f"__{form}{operation}__"
            setattr(classes[0], name, _shortcut(classes, name, in_place=form == "i"))


def _shortcut(classes: tuple[type[Tensor], ...], name: str, in_place: bool) -> Callable[[Tensor, Any], Any]:
    general, direct = getattr(classes[0], name), getattr(np.ndarray, name)

    def operator(self: Tensor, other: Any) -> Any:
        is_tensor = type(other) in classes
        if type(self) not in classes or not (is_tensor or type(other) is float):
            return general(self, other)
        if not state.pauses and (self._history() or (is_tensor and other._history())):
            return general(self, other)
        result = direct(self._array, other._array if is_tensor else other)
        if not in_place:
            return classes[0](result)
        self._memory.note_write()
        return self

    return operator
