"""Which registers will still be read."""

from __future__ import annotations

from jitfront.frontend.cfg import CFG, BasicBlock, Next, Register, predecessors, registers_read, successors

Live = frozenset[Register]


def live_registers(cfg: CFG) -> list[list[Live]]:
    """Per block, the registers live before each instruction and, last, before the terminator."""
    live: list[list[Live]] = [[frozenset()] for _ in cfg.blocks]
    sources = predecessors(cfg.blocks)
    pending = set(range(len(cfg.blocks)))
    while pending:
        pending.remove(number := max(pending))
        old, live[number] = live[number], _live_in(cfg.blocks[number], live)
        if live[number][0] != old[0]:
            pending.update(sources[number])
    return live


def _live_in(block: BasicBlock, live: list[list[Live]]) -> list[Live]:
    end = block.terminator
    on_error = live[block.handler.block][0] - {block.handler.target} if block.handler else frozenset()
    if isinstance(end, Next):
        current = live[end.body][0] - {end.target} | live[end.done][0]
    else:
        current = frozenset().union(*(live[successor][0] for successor in successors(end)))
    result = [current := current.union(registers_read(end), on_error)]
    for instruction in reversed(block.instructions):
        result.append(current := (current - {instruction.target}).union(registers_read(instruction), on_error))
    return result[::-1]
