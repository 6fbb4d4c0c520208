"""Nests a CFG's blocks by its dominator tree, so that every jump goes to an enclosing label.

The method is Norman Ramsey's, from "Beyond Relooper" (ICFP 2022), with the code after a loop kept outside it.
"""

from __future__ import annotations

import enum
import weakref
from collections import defaultdict
from collections.abc import Iterable

from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, Immediate, Next, Register, live_registers, natural_loop, predecessors, successors
from jitfront.frontend.syntax import IN_PLACE


class Assignment(enum.Enum):
    """How a loop changes a register."""

    NEW = enum.auto()
    IN_PLACE = enum.auto()  # only as by `+=`, which leaves an array the same object
    CELL = enum.auto()  # only the content of the cell that it holds


class Structure:
    """Each `labelled` block follows a label that encloses its jumps. Any other is placed where its only jump is."""

    def __init__(self, cfg: CFG) -> None:
        self._blocks = cfg.blocks
        self.live = live_registers(cfg)
        order = range(len(cfg.blocks))
        self._sources = predecessors(cfg.blocks)
        self._parent = {0: 0}  # the immediate dominators
        for block in order[1:]:
            self._parent[block] = self.common_dominator(self._forward_sources(block))
        self.weight = {block: len(cfg.blocks[block].instructions) + 1 for block in order}
        """For each block, the number of instructions in it and in all that it dominates."""
        for block in reversed(order[1:]):
            self.weight[self._parent[block]] += self.weight[block]
        self.loops = {block: self._members(block) for block in order if self._is_head(block)}
        """The blocks of each loop by its head, outer loops first."""
        self.assigned = {head: self._assigned_in(head) for head in self.loops}
        self.around: dict[int, list[int]] = defaultdict(list)
        """Per loop head, the blocks that follow the whole loop, in order."""
        self.within: dict[int, list[int]] = defaultdict(list)
        """Per block, the blocks that follow it (inside its loop, if it heads one), in order."""
        ends = {self._main_exit(head) for head in self.loops}
        self.handlers = {block.handler.block for block in cfg.blocks if block.handler}
        ends |= self.handlers
        self.labelled = {block for block in order if block in ends or len(self._forward_sources(block)) > 1}
        for block in order:
            if block in self.labelled:
                self._place(block)

    def in_each_iteration(self, head: int) -> set[int]:
        """The blocks that dominate every jump back to the loop's head."""
        found = set(self.loops[head])
        for block in self._sources[head]:
            if block >= head:
                dominators = {block}
                while block != head:
                    dominators.add(block := self._parent[block])
                found &= dominators
        return found

    def common_dominator(self, blocks: Iterable[int]) -> int:
        """The nearest one."""
        common, *others = blocks
        for other in others:
            while common != other:
                if common > other:
                    common = self._parent[common]
                else:
                    other = self._parent[other]
        return common

    def _assigned_in(self, head: int) -> dict[Register, Assignment]:
        blocks = [self._blocks[block] for block in sorted(self.loops[head])]
        found = {block.terminator.target: Assignment.NEW for block in blocks if isinstance(block.terminator, Next)}
        for instruction in (instruction for block in blocks for instruction in block.instructions):
            match instruction.opcode, instruction.operands:
                case "call", (Immediate(protocol.store_cell), str(cell), _):
                    found.setdefault(cell, Assignment.CELL)
                case "call", (Immediate(function), _, _) if function in IN_PLACE.values() and instruction.target:
                    found.setdefault(instruction.target, Assignment.IN_PLACE)
                case "move", (str(source),) if found.get(source) is Assignment.IN_PLACE and instruction.target:
                    found.setdefault(instruction.target, Assignment.IN_PLACE)
                case _ if instruction.target:
                    found[instruction.target] = Assignment.NEW
        return found

    def _forward_sources(self, block: int) -> list[int]:
        sources = self._sources[block]
        return sources if len(sources) < 2 else [source for source in sources if source < block]

    def _is_head(self, block: int) -> bool:
        """A `for` is a loop even if its body never comes round."""
        return type(self._blocks[block].terminator) is Next or max(self._sources[block], default=-1) >= block

    def _members(self, head: int) -> set[int]:
        return natural_loop(self._sources, head) or {head}

    def _main_exit(self, head: int) -> int | None:
        if isinstance(end := self._blocks[head].terminator, Next):
            return end.done
        members = self.loops[head]
        targets = (target for block in sorted(members) for target in successors(self._blocks[block].terminator))
        outside = [target for target in targets if target not in members]
        return max(outside, key=self.weight.__getitem__, default=None)

    def _place(self, block: int) -> None:
        parent = self._parent[block]
        left = (head for head, members in self.loops.items() if parent in members and block not in members)
        head = next(left, None)
        (self.within[parent] if head is None else self.around[head]).append(block)


_structures: dict[int, Structure] = {}
"""By the `id` of a CFG's blocks, which last as long as its code does. The CFG itself may not."""


def structure_of(cfg: CFG) -> Structure:
    if (key := id(cfg.blocks)) not in _structures:
        _structures[key] = Structure(cfg)
        weakref.finalize(cfg.code, _structures.pop, key, None).atexit = False
    return _structures[key]
