"""Arithmetic on tensors that skips NumPy's dispatch where nothing is recorded, as in the update of a parameter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitfront.autograd.mode import state
from jitfront.autograd.operations import TensorBase


def add_shortcuts(*classes: type[TensorBase]) -> None:
    """Give the first class shortcuts for exactly these classes: a subclass may have its own `__array_ufunc__`."""
    for operation in ("add", "sub", "mul", "truediv"):
        for form in ("", "r", "i"):
            name = f"__{form}{operation}__"
            setattr(classes[0], name, _shortcut(classes, name, in_place=form == "i"))


def _shortcut(classes: tuple[type[TensorBase], ...], name: str, in_place: bool) -> Callable[[TensorBase, Any], Any]:
    general, direct = getattr(classes[0], name), getattr(np.ndarray, name)

    def operator(self: TensorBase, other: Any) -> Any:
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

    return operator
