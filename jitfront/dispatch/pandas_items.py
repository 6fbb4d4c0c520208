"""The elements of a `Series` and the rows of a `DataFrame`, as plain classes that compile."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np

from jitfront.frontend.cfg import CFG, Immediate, Instruction, Register, Unreadable, registers_read
from jitfront.frontend.read import read_cfg
from jitfront.helpers import INLINED_MODULES

INLINED_MODULES.add(__name__)

_METHODS = ("sum", "mean", "min", "max", "to_numpy")


def is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.char in "?bhilBHIfdFD"


class Elements:
    """The items of an array as Python's numbers, which is how pandas gives them."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __getitem__(self, i: int) -> Any:
        return self.array[i].item()


class _Rows:
    def __init__(self, columns: dict[Any, Any], attributes: tuple[str, ...], matrix: Any) -> None:
        self.columns, self.attributes, self.matrix = columns, attributes, matrix

    def __getitem__(self, i: int) -> _Row:
        row = _Row(self, i)
        for name in self.attributes:
            setattr(row, name, row[name])
        return row


class _Row:
    """Stands for the `Series` of a row, in a function that uses nothing else of that."""

    def __init__(self, rows: _Rows, i: int) -> None:
        self._rows, self._i = rows, i

    def __getitem__(self, label: Any) -> Any:
        return self._rows.columns[label][self._i]

    def to_numpy(self) -> Any:
        return self._rows.matrix[self._i]

    values = iloc = property(to_numpy)

    def sum(self) -> Any:
        return np.nansum(self.values)

    def mean(self) -> Any:
        count = np.count_nonzero(self.values == self.values)
        return self.sum() / count if count else np.nan

    def min(self) -> Any:
        return np.fmin.reduce(self.values)

    def max(self) -> Any:
        return np.fmax.reduce(self.values)


def rows_for(function: FunctionType, frame: Any) -> _Rows | None:
    """None unless the function only reads columns by constant labels, or the row's numbers as a whole."""
    labels, dtype = list(frame.columns), frame.iloc[0].dtype
    uses = set(_uses_of_row(function))
    wanted = {label for how, label in uses if how != "whole"}
    attributes = tuple(sorted(label for how, label in uses if how == "attribute"))
    if not frame.columns.is_unique or not wanted <= {x for x in labels if type(x) in (str, int)}:
        return None
    if any(name.startswith("_") or hasattr(frame._constructor_sliced, name) for name in attributes):
        return None
    is_whole = ("whole", None) in uses
    if not (dtype in (np.float64, np.int64) if is_whole else is_numeric(dtype) or dtype == np.dtype(object)):
        return None

    def items_of(column: Any) -> Any:
        if is_numeric(dtype):
            return column.to_numpy(dtype)
        return Elements(column.to_numpy()) if is_numeric(column.dtype) else column.to_numpy(object).tolist()

    columns = {label: items_of(frame[label]) for label in labels if label in wanted}
    matrix = frame.to_numpy().view() if is_whole else np.empty(0)
    matrix.flags.writeable = False  # as a row's values are
    return _Rows(columns, attributes, matrix)


def _uses_of_row(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Each is ("item", label), ("attribute", name), ("whole", None), or else ("other", None)."""
    try:
        cfg = read_cfg(code := function.__code__, "PIJit", function.__globals__)
    except Unreadable:
        yield "other", None
        return
    if not code.co_argcount:
        yield "other", None
    for load in _readers(cfg, code.co_varnames[0]) if code.co_argcount else ():
        for use in _readers(cfg, load.target) if load and load.opcode == "load_local" else [None]:
            yield _classified(cfg, use)


def _classified(cfg: CFG, use: Instruction | None) -> tuple[str, Any]:
    if type(label := _constant_key(use, operator.getitem)) in (str, int):
        return "item", label
    if use is None or (name := _constant_key(use, getattr)) is None:
        return "other", None
    later = _readers(cfg, use.target)
    if name == "iloc":
        return "whole" if all(type(_constant_key(x, operator.getitem)) is int for x in later) else "other", None
    if name in _METHODS:
        return "whole" if all(x and x.calls_register and len(x.operands) == 1 for x in later) else "other", None
    return ("whole", None) if name == "values" else ("attribute", name)


def _readers(cfg: CFG, register: Register | None) -> list[Instruction | None]:
    """None stands for a branch or a return."""
    steps = (step for block in cfg.blocks for step in block.steps if register in registers_read(step))
    return [step if isinstance(step, Instruction) else None for step in steps]


def _constant_key(use: Instruction | None, lookup: Any) -> Any:
    key = use.operands[-1] if use and use.calls(lookup) and len(use.operands) == 3 else None
    return key.value if isinstance(key, Immediate) else None
