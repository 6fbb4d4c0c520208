"""Chooses LLVM's effort for a function, and which of its loops and sections are extracted, each with its own effort."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jitfront.codegen.llvm.backend import Effort
from jitfront.codegen.llvm.extractor import Blocks, Extractor
from jitfront.codegen.llvm.lower.context import LoweringContext
from jitfront.codegen.llvm.partition import Separable
from jitfront.ir.graph import Op, Region
from jitfront.ir.ops import Kernel
from jitfront.records import NamedTuple

LONG_FUNCTION = 300  # values
SECTION = 1000  # values; a longer loop body is cut into sections, since LLVM's time per value would grow
FIRST_SECTION = 2.5  # times as long, since a cut costs a hot loop a call with many arguments


class _Mark(NamedTuple):
    """Where a loop or section begins."""

    labels: int
    allocas: int
    size: int
    effort: Effort  # of the code around it so far


class _Candidate(NamedTuple):
    """A loop or section that may become a function."""

    blocks: Blocks
    effort: Effort
    is_optional: bool  # an outermost loop, which stays where it is in a short function


class Efforts:
    """Follows the writing of one function."""

    def __init__(self, context: LoweringContext) -> None:
        self._context, self._function = context, context.function
        self.effort = Effort.TIDY  # that the code since the latest mark needs
        self._candidates: list[_Candidate] = []
        self._in_sections = self._in_loops = 0  # values
        self._most_operations = SECTION

    def note_called(self, body: Region) -> None:
        """For a graph that others call. If it has kernels they take its time, so the rest is cut up much sooner."""
        if any(isinstance(op, Kernel) for op in body.walk()):
            self._most_operations = LONG_FUNCTION

    def need(self, effort: Effort) -> None:
        self.effort = max(self.effort, effort)

    @property
    def size(self) -> int:
        """Without the sections."""
        return self._function.size - self._in_sections

    @contextmanager
    def outermost_loop(self, falls_through: bool) -> Iterator[None]:
        mark = self._begin()
        yield
        self._in_loops += self.size - mark.size
        self._end(mark, is_optional=True, falls_through=falls_through)

    @contextmanager
    def inner_loop(self, falls_through: bool) -> Iterator[None]:
        """It is a section by itself, so that the code around it does not get its effort."""
        mark = self._begin()
        yield
        self._end_section(mark, falls_through)

    def is_huge(self, region: Region) -> bool:
        return sum(1 for _ in region.walk()) > self._most_operations

    def in_sections(self, ops: Sequence[Op], least: Effort) -> Iterator[Op]:
        """Gives the operations of a region that is in a loop, and cuts what is written for them into sections."""
        unwinding = self._context.unwinding
        mark, start, tries = None, self.size, unwinding.depth
        for op in ops:
            # A section has one entry, so a landing pad must stay with the code that fails into it.
            if (
                self.size - start > SECTION * (1 if mark else FIRST_SECTION)
                and op is not ops[-1]
                and unwinding.depth == tries
            ):
                if mark:
                    self._end_section(mark)
                mark = self._begin()
                self.effort, start = least, self.size
            yield op
        if mark:
            self._end_section(mark, falls_through=False)

    def _end_section(self, mark: _Mark, falls_through: bool = True) -> None:
        self._in_sections += self.size - mark.size
        self._end(mark, is_optional=False, falls_through=falls_through)

    def _begin(self) -> _Mark:
        function = self._function
        mark = _Mark(len(function.labels), len(function.allocas), self.size, self.effort)
        self._next_block()
        self.effort = Effort.TIDY
        return mark

    def _end(self, mark: _Mark, is_optional: bool, falls_through: bool) -> None:
        function = self._function
        # An array on the stack can outlast a section, but not a loop.
        allocas = itertools.islice(reversed(function.allocas), len(function.allocas) - mark.allocas)
        blocks = Blocks(function.labels[mark.labels :], list(map(function.named, allocas)) if is_optional else [])
        self._candidates.append(_Candidate(blocks, self.effort, is_optional))
        self.effort = mark.effort
        if falls_through:
            self._next_block()

    def _next_block(self) -> None:
        self._function.jump(label := self._function.new_block())
        self._function.block = label

    def finish(self, runs_once: bool) -> Effort:
        """Extract the candidates from the finished function, and give the effort for what is left."""
        is_cold = runs_once and self.size - self._in_loops > LONG_FUNCTION
        extractor, is_huge = None, self.size > SECTION
        for blocks, effort, is_optional in self._candidates:
            name = None
            if is_cold or is_huge or not is_optional:
                extractor = extractor or Extractor(self._function, [self._context.budget])
                name = extractor.extract(blocks)
            if name:
                self._context.unit.functions[name] = Separable(effort)
            else:
                self.need(effort)
                is_cold = False
        if is_cold:
            self._function.attributes += " noinline optnone"
        return Effort.NONE if is_cold else self.effort
