"""What the code of a kernel needs from the function that launches it."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Protocol

from jitfront.codegen.llvm.emit import Function, Number, Strided, Val
from jitfront.ir.graph import Value
from jitfront.ir.records import dataclass


@dataclass(frozen=True)
class Target:
    """The machine and the options that shape the code."""

    cpu: str
    features: str  # in LLVM's form: "+avx2,-avx512f"
    parallel: bool = True
    fastmath: bool = False

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


class Host(Protocol):
    function: Function
    target: Target

    def number(self, value: Value) -> Number:
        """A scalar (or constant) defined outside the kernel."""

    def array(self, value: Value) -> Strided:
        """An array defined outside the kernel. Sizes and strides that are known are constants."""

    def may_overlap(self, a: Value, b: Value) -> bool:
        """Whether two arrays, of which the graph writes one, may share a buffer."""

    def spend(self, work: Val) -> None:
        """Count work, in vector additions on one element, towards releasing the GIL and looking for Ctrl-C."""

    def scratch(self, size: Val) -> AbstractContextManager[Val]:
        """`size` bytes of memory, freed when the context ends."""

    def copy(self, destination: Strided, source: Strided, itemsize: int) -> None:
        """Copy between two arrays of one shape that do not overlap."""

    def run_parallel(self, task: str, environment: Val, count: Val, work: Val, pieces: int, atomic: bool) -> None:
        """Call `void task(ptr environment, i64 start, i64 stop)` on disjoint ranges that cover `0..count`.

        It returns when all are done. It uses threads if `work` in all makes them pay, and implies `spend(work)`.
        A thread takes its share in as many `pieces`, so that another can help it. Ctrl-C can end it between two
        ranges, unless it is `atomic`.
        """
