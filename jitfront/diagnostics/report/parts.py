"""What became of the hot loops and helpers of a function that ran in the Python tier."""

from __future__ import annotations

from types import CodeType
from typing import NamedTuple

from jitfront.diagnostics.reasons import Diagnostic
from jitfront.dispatch.python_tier.functions import FunctionPart, LoopPart
from jitfront.dispatch.python_tier.parts import Part, Stage
from jitfront.dispatch.python_tier.tier import PythonTier
from jitfront.ir.graph import Location


class PartSummary(NamedTuple):
    """A hot loop or helper that was compiled by itself, or refused."""

    file: str
    line: int
    name: str
    native: bool
    why: Diagnostic | None

    @property
    def reason(self) -> str:
        return "" if self.why is None else str(self.why)

    @property
    def outcome(self) -> str:
        return "is native" if self.why is None else f"runs in Python, as it is {self.why} [{self.why.code}]"


def summaries(tier: object) -> list[PartSummary]:
    found = []
    for part in _parts(tier):
        name = f"the loop in {part.name}" if isinstance(part, LoopPart) else f"{part.name}()"
        if (native := part.stage is Stage.NATIVE) or part.why:
            found.append(PartSummary(part.file, part.line, name, native, None if native else part.why))
    return found


def native_lines(tier: object) -> set[Location]:
    """Of the compiled parts, and of all that they were seen to call."""
    lines = set()
    for part in {x for top in _parts(tier) if top.stage is Stage.NATIVE for x in top.descendants()}:
        assert isinstance(part, FunctionPart | LoopPart)
        blocks = part.cfg.blocks if isinstance(part, FunctionPart) else part.region.basic_blocks
        lines |= {Location(part.file, x.line) for block in blocks for x in block.steps}
    return lines


def caches(tier: object) -> list[object]:
    return [part.cache for part in _parts(tier) if part.cache]


def originals(tier: object) -> dict[tuple[str, str, int], CodeType]:
    """The function of each loop, by the file, name and line of the code that the tier makes of that loop."""
    return {(x.file, x.name, x.line): x.owner.cfg.code for x in _parts(tier) if isinstance(x, LoopPart)}


def _parts(tier: object) -> list[Part]:
    return list(tier.parts()) if isinstance(tier, PythonTier) else []
