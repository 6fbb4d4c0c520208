"""Instruments code for `profile`: it stores the number of its current *site* in its frame, for another thread to read.

A site is a kernel, a call out of native code, a loop that stores would slow, or the other work of one line.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitfront.codegen.llvm.emit import LLVMFunction, Val
from jitfront.codegen.llvm.lower.aliases import type_tag
from jitfront.codegen.runtime import layout as at
from jitfront.ir import ops
from jitfront.ir.graph import Location, Op
from jitfront.ir.structure import is_check, usual_statements

Site = Op | Location | None
"""None stands for the way into the code, which is on no line."""

_COARSE = (ops.Kernel, ops.Gufunc, ops.Pycall)
_FREE = (ops.If, ops.Block, ops.Jump, ops.Bounded, ops.Dim, ops.Stride, ops.Poll, ops.TryBegin, ops.TryEnd)


class Sites(dict[Site, int]):
    """Numbers the sites of one graph."""

    def __init__(self, first: int) -> None:
        self.first = first

    def __missing__(self, site: Site) -> int:
        return self.setdefault(site, self.first + len(self))


class Marks:
    """Follows the writing of one function, and stores the site wherever that may have changed."""

    def __init__(self, sites: Sites, function: LLVMFunction, frame: Val, is_light: Callable[[Any], bool]) -> None:
        """`is_light` says whether stores would show in a loop's speed."""
        self._sites, self._function, self._frame, self._is_light = sites, function, frame, is_light
        self._current: int | None = None  # if it is known
        self._undivided: Op | None = None  # the loop or check that is being written, if it gets no stores

    def write(self, lower: Callable[[Any], None], op: Op) -> None:
        if isinstance(op, ops.Exit):
            self._store(at.IN_PYTHON)
        if self._undivided or isinstance(op, ops.Exit):
            return lower(op)
        is_whole = isinstance(op, ops.AnyLoop) and self._is_light(op) and not _calls_out(op)
        if is_whole or isinstance(op, _COARSE):
            self._mark(op)
        elif op.location and not isinstance(op, _FREE):
            self._mark(op.location)
        before = self._current
        if is_whole or is_check(op):
            self._undivided = op
        elif isinstance(op, ops.AnyLoop):
            self._current = None
        lower(op)
        if self._undivided or isinstance(op, ops.If):  # whose region never runs on into what follows
            self._current = before
        elif isinstance(op, (ops.Block, ops.AnyLoop, ops.Call)):
            self._current = None
        self._undivided = None
        return None

    def _mark(self, site: Site) -> None:
        if (number := self._sites[site]) != self._current:
            self._store(number)
            self._current = number

    def _store(self, number: int) -> None:
        """It defines no value, so LLVM's effort and the cuts of a long function are chosen as without it."""
        assert not at.SITE
        self._function.do(f"store volatile i64 {number}, {self._frame}{type_tag(self._function.module, 'site')}")


def _calls_out(loop: ops.AnyLoop) -> bool:
    return any(isinstance(op, (*_COARSE, ops.Call)) for op in usual_statements(loop.body.ops))
