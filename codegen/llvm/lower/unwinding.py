"""Sends the errors that the run-time raises to their landing pads."""

from __future__ import annotations

from collections.abc import Callable, Set

from jitfront.codegen.llvm.emit import LLVMFunction, Val
from jitfront.ir.graph import Value
from jitfront.records import NamedTuple


class _Failure(NamedTuple):
    block: str  # where the error arrives. It stays empty until its landing pad is known
    held: frozenset[Value]


class Unwinding:
    def __init__(self, function: LLVMFunction, propagate: Callable[[], None]) -> None:
        self._function, self._propagate = function, propagate
        self._open: list[list[_Failure]] = []  # for each `try_begin` around here

    @property
    def depth(self) -> int:
        return len(self._open)

    def begin(self) -> None:
        self._open.append([])

    def branch(self, condition: Val, held: Set[Value]) -> None:
        self._function.divert_if(condition, failed := self._function.new_block("failed"))
        self._open[-1].append(_Failure(failed, frozenset(held)))

    def end(self, needed: Set[Value] | None) -> str | None:
        """The block for a landing pad that reads the `needed` owners, if any error goes there. None is for no pad.

        A side exit may have released them by the time that it fails. Its error goes further out.
        """
        function, pad = self._function, None
        here = function.block
        for failure in self._open.pop():
            function.block = failure.block
            if needed is not None and needed <= failure.held:
                function.jump(pad := pad or function.new_block("pad"))
            elif self._open:
                self._open[-1].append(failure)
            else:
                self._propagate()
        function.block = here
        return pad
