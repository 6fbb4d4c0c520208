"""What calls have shown while they ran in the Python tier: which blocks ran, how often, and the types of results."""

from __future__ import annotations

import math
from dataclasses import field
from typing import TYPE_CHECKING

from jitfront.records import dataclass

if TYPE_CHECKING:
    from jitfront.frontend.cfg import CFG, BasicBlock
    from jitfront.specialise.heap_profile import HeapProfile
    from jitfront.specialise.values import Abstract

_LEAST_SHARE, _LARGE_SHARE = -6, 8  # powers of two


@dataclass(eq=False, repr=False)
class BlockProfile:
    parent: BlockProfile | None
    """That of the head of the loop around the block, or else of the function's first block."""
    size: int
    """Its instructions."""
    count: int = 0
    results: dict[int, list[Abstract | None]] = field(default_factory=dict)
    """By step, the templates of an instruction's results or of a loop's items. None stands for any other object."""

    @property
    def share(self) -> float:
        """Runs for each run of the parent. It is rounded, so that similar data lead to the same cached compilation."""
        if not (self.count and self.parent and self.parent.count):
            return float(self.count > 0)
        power = max(round(math.log2(self.count / self.parent.count)), _LEAST_SHARE)
        return 2.0 ** (power if power <= _LARGE_SHARE else 4 * round(power / 4))

    @property
    def frequency(self) -> float:
        """Runs for each call of the function."""
        return self.share * (self.parent.frequency if self.parent else 1.0)


class Profile:
    def __init__(self) -> None:
        self.blocks: dict[BasicBlock, BlockProfile] = {}
        """A block that was copied, as into a function made from a loop, shares the profile of the original."""
        self.functions: list[tuple[str, list[BlockProfile]]] = []
        self.stored_names: set[str] = set()
        """The attributes and globals that those functions assign."""
        self._heap: HeapProfile | None = None

    @property
    def heap(self) -> HeapProfile:
        from jitfront.specialise.heap_profile import HeapProfile  # which a warm start seldom needs

        self._heap = self._heap or HeapProfile()
        return self._heap

    def fork(self) -> Profile:
        """A copy in which functions can be observed anew."""
        other = Profile()
        other.blocks, other.functions = dict(self.blocks), list(self.functions)
        other.stored_names = set(self.stored_names)
        other._heap = self._heap and self._heap.fork()
        return other

    def frequency(self, cfg: CFG, block: int) -> float | None:
        """About how often the block runs in one call of `cfg`, if such a call has been observed."""
        first, own = self.blocks.get(cfg.blocks[0]), self.blocks.get(cfg.blocks[block])
        return own.frequency / first.frequency if own and first and first.frequency else None

    def has_run(self, block: BasicBlock) -> bool | None:
        """None if it was never watched."""
        return own.count > 0 if (own := self.blocks.get(block)) else None

    def results(self, block: BasicBlock, step: int) -> list[Abstract | None]:
        return own.results.get(step, []) if (own := self.blocks.get(block)) else []

    def facts(self) -> tuple[object, ...]:
        """All that a compilation can learn from it, as nested tuples of numbers, strings and templates."""
        return self._heap.facts() if self._heap else (), *(
            (name, *((x.share, *((step, *seen) for step, seen in sorted(x.results.items()))) for x in blocks))
            for name, blocks in self.functions
        )
