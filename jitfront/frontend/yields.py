"""Merges the `yield`s of a generator, so that the code which consumes its items is compiled once.

Each `yield` notes its number and jumps to a shared one, after which a *dispatch loop* goes on behind it. The `while`
loops around them become states of that loop too, since a loop may have only one entry. A `for` loop cannot be entered
in its middle, so it keeps a `yield` of its own.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from dataclasses import replace

from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, BasicBlock, Branch, Goto, Immediate, Instruction, Next, successors
from jitfront.frontend.simplify import renumber, retarget, simplify
from jitfront.frontend.structure import Structure


def yields_in(block: BasicBlock) -> int:
    return sum(instruction.calls(protocol.yield_value) for instruction in block.instructions)


def with_yields_merged(cfg: CFG) -> list[BasicBlock]:
    blocks, _ = renumber(_isolated(cfg.blocks))
    structure = Structure(CFG(cfg.code, cfg.origin, blocks[:]))
    for head, sites in _by_loop(blocks, structure).items():
        if len(sites) > 1:
            _merge(blocks, structure, head, sites)
    return simplify(blocks)


def _isolated(original: list[BasicBlock]) -> list[BasicBlock]:
    """A copy in which each `yield` is alone in its block."""
    blocks = [replace(block, instructions=block.instructions[:]) for block in original]
    pending = blocks[:]
    for block in pending:  # which grows
        steps = block.instructions
        if (place := next((k for k, step in enumerate(steps) if step.calls(protocol.yield_value)), None)) is not None:
            step, count = steps[place], len(blocks)
            rest = [Instruction("move", step.target, (Immediate(None),), step.line)] if step.target else []
            blocks.append(BasicBlock([step._replace(target=None)], Goto(count + 1, step.line)))
            blocks.append(BasicBlock([*rest, *steps[place + 1 :]], block.terminator))
            block.instructions, block.terminator = steps[:place], Goto(count, step.line)
            pending.append(blocks[-1])
    return blocks


def _by_loop(blocks: list[BasicBlock], structure: Structure) -> dict[int | None, list[int]]:
    """The blocks that yield, by the head of the innermost `for` loop around them."""
    groups = defaultdict(list)
    for number in (number for number, block in enumerate(blocks) if yields_in(block)):
        around = (head for head, members in reversed(structure.loops.items()) if number in members)
        groups[next((head for head in around if isinstance(blocks[head].terminator, Next)), None)].append(number)
    return groups


def _merge(blocks: list[BasicBlock], structure: Structure, outer: int | None, sites: list[int]) -> None:
    loops = {h: members for h, members in structure.loops.items() if outer is None or h > outer}
    whiles = [head for head, members in loops.items() if not members.isdisjoint(sites)]
    start = structure.common_dominator([*sites, *whiles])
    start = next((head for head, members in loops.items() if start in members), start)
    states = list(dict.fromkeys([start, *whiles, *(successors(blocks[site].terminator)[0] for site in sites)]))
    carried = frozenset().union(*(structure.live[state][0] for state in states)) - structure.live[start][0]
    if any(register.startswith("$") for register in carried):  # a temporary cannot be unbound in some states
        return
    line, first = blocks[start].terminator.line, len(blocks)
    state, item = f"$state.{first}", f"$item.{first}"

    def add(instructions: list[Instruction], end: Goto | Branch) -> int:
        blocks.append(BasicBlock(instructions, end))
        return len(blocks) - 1

    def set_state(target: int) -> Instruction:
        return Instruction("move", state, (Immediate(states.index(target)),), line)

    # The tests come last to first, so that each knows where the next is.
    dispatch = states[-1]
    for number in reversed(range(len(states) - 1)):
        test = Instruction("call", f"$in{len(blocks)}", (Immediate(operator.eq), state, Immediate(number)), line)
        dispatch = add([test], Branch(f"$in{len(blocks)}", states[number], dispatch, line))
    entries = {target: add([set_state(target)], Goto(dispatch, line)) for target in (start, *whiles)}
    for number, block in enumerate(blocks[:first]):
        inner = {head for head in entries if number in structure.loops.get(head, ())}
        through_dispatch = inner.intersection(whiles) | ({start} - inner)
        retarget(block, {**dict(enumerate(range(first))), **{x: entries[x] for x in through_dispatch}}.__getitem__)
    shared = add([Instruction("call", None, (Immediate(protocol.yield_value), item), line)], Goto(dispatch, line))
    for site in sites:
        (step,), following = blocks[site].instructions, successors(blocks[site].terminator)[0]
        blocks[site].instructions = [Instruction("move", item, step.operands[1:], step.line), set_state(following)]
        blocks[site].terminator = Goto(shared, step.line)
