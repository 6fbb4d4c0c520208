"""Simplifies a CFG that a front end has just built."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.cfg import (
    BasicBlock,
    Branch,
    Goto,
    Handler,
    Next,
    Unreadable,
    exits,
    natural_loop,
    predecessors,
    reverse_postorder,
)


def simplify(blocks: list[BasicBlock]) -> list[BasicBlock]:
    """Drops empty and unreachable blocks, joins straight lines, and numbers the rest in reverse postorder."""
    reached, entries, skip = [0], {0: 1}, partial(_skip_empty, blocks)
    for number in reached:
        retarget(blocks[number], skip)
        for following in exits(blocks[number]):
            if following not in entries:
                reached.append(following)
            entries[following] = entries.get(following, 0) + 1
    _join_straight_lines(blocks, reached, entries)
    blocks, _ = renumber(blocks)
    if any(following <= number for number, block in enumerate(blocks) for following in exits(block)):
        _require_reducible(blocks)
    return blocks


def renumber(blocks: list[BasicBlock]) -> tuple[list[BasicBlock], dict[int, int]]:
    """The reachable blocks in reverse postorder, and the new number of each by its old one."""
    numbers = {old: new for new, old in enumerate(reverse_postorder(blocks, 0))}
    blocks = [blocks[old] for old in numbers]
    for block in blocks:
        retarget(block, numbers.__getitem__)
    return blocks, numbers


def retarget(block: BasicBlock, new: Callable[[int], int]) -> None:
    end = block.terminator
    if type(end) is Goto:
        block.terminator = Goto(new(end.block), end.line)
    elif type(end) is Branch:
        yes, no = new(end.if_true), new(end.if_false)
        block.terminator = Goto(yes, end.line) if yes == no else Branch(end.condition, yes, no, end.line)
    elif type(end) is Next:
        block.terminator = Next(end.iterator, end.target, new(end.body), new(end.done), end.line)
    if block.handler:
        block.handler = Handler(new(block.handler.block), block.handler.target)


def _skip_empty(blocks: list[BasicBlock], number: int) -> int:
    seen = set()
    while not blocks[number].instructions and isinstance(end := blocks[number].terminator, Goto) and number not in seen:
        seen.add(number)
        number = end.block
    return number


def _join_straight_lines(blocks: list[BasicBlock], order: list[int], entries: dict[int, int]) -> None:
    """`entries` counts the edges into each block. One that has a single edge comes after its source in the `order`."""
    joined = set()
    for number in order:
        block = blocks[number]
        while number not in joined and isinstance(end := block.terminator, Goto) and entries[end.block] == 1:
            following = blocks[end.block]
            if following.handler != block.handler or isinstance(following.terminator, Next):
                break
            block.instructions += following.instructions
            block.terminator = following.terminator
            joined.add(end.block)


def _require_reducible(blocks: list[BasicBlock]) -> None:
    sources = predecessors(blocks)
    for head, block in enumerate(blocks):
        if any(member < head for member in natural_loop(sources, head)):
            raise Unreadable(Reason.CONSTRUCT("a loop with more than one entry"), block.terminator.line)
