"""Decides which arms of a run-time branch PIJit compiles: those that calls have taken, and those that are trivial."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable

from jitfront.frontend.cfg import BasicBlock, Branch, Next, ReturnValue, Throw, successors
from jitfront.frontend.structure import Structure
from jitfront.specialise.aborts import NeedsProfile
from jitfront.specialise.context import Context
from jitfront.specialise.side_exits import can_exit

_MAX_TRIVIAL = 32
"""Up to this many instructions, with no call or loop, take no longer to compile than the side exit in their place."""

_reaches: weakref.WeakKeyDictionary[Structure, list[int]] = weakref.WeakKeyDictionary()


def cold_arm(ctx: Context, node: int, branch: Branch) -> int | None:
    """The arm to leave to a side exit, if there is one. Raises `NeedsProfile` if only running the call can tell."""
    activation, profile = ctx.position.activation, ctx.history.profile
    if not (ctx.policy.traces and activation.resumable and can_exit(ctx)):
        return None
    if ctx.dialect:  # Numba runs such a helper, so no call is observed, and Python would compute otherwise
        return None
    if _tests_identity(activation.cfg.blocks[node], branch):  # as for state that starts as None, and then is not
        return None
    decisions, place = ctx.decisions, (activation.code, node)
    if not (decisions.volatile or decisions.varying):
        decisions.traced.add(place)
    elif place not in decisions.traced:  # it tests state, and so this call takes one arm and the next call the other
        return None
    blocks, structure, arms = activation.cfg.blocks, activation.structure, (branch.if_true, branch.if_false)
    if profile.has_run(blocks[node]):
        for arm, other in (arms, arms[::-1]):
            own = _blocks_from(blocks, arm, lambda number: profile.has_run(blocks[number]) is False)
            if profile.has_run(blocks[other]) is not False and _is_costly(blocks, structure, own):
                return arm
    elif ctx.policy.may_observe and _may_have_cold_arm(blocks, structure, node, arms):
        raise NeedsProfile
    return None


def _tests_identity(block: BasicBlock, branch: Branch) -> bool:
    tests = (x for x in block.instructions if x.target == branch.condition)
    return any(x.calls(operator.is_) or x.calls(operator.is_not) for x in tests)


def _may_have_cold_arm(blocks: list[BasicBlock], structure: Structure, node: int, arms: tuple[int, int]) -> bool:
    """A call can be expected to enter a loop, to get past it, and not to raise."""
    for arm, other in (arms, arms[::-1]):
        end = blocks[arm].terminator
        is_next_test = (
            isinstance(end, Branch) and other in successors(end) and len(blocks[arm].instructions) <= _MAX_TRIVIAL
        )
        if is_next_test or (arm in structure.loops and not isinstance(end, Next)):  # as after `and`, or `while`
            return False
    reach = _reaches.get(structure) or _reaches.setdefault(structure, _forward_reach(blocks))
    expected = 0
    for head, members in structure.loops.items():
        if node in members and not members.issuperset(arms):
            for number in (*structure.around.get(head, ()), *members.intersection(arms)):
                expected |= reach[number]

    def own_blocks(arm: int, other: int) -> list[int]:
        shared = expected | (reach[other] if other > node else 0)
        return _blocks_from(blocks, arm, lambda number: number > node and not shared >> number & 1)

    own = own_blocks(*arms), own_blocks(*arms[::-1])
    return not any(_only_raises(blocks, x) for x in own) and any(_is_costly(blocks, structure, x) for x in own)


def _forward_reach(blocks: list[BasicBlock]) -> list[int]:
    """For each block, a bit for every block that it leads to without jumping back."""
    reach = [1 << number for number in range(len(blocks))]
    for number in reversed(range(len(blocks))):
        for following in successors(blocks[number].terminator):
            if following > number:
                reach[number] |= reach[following]
    return reach


def _blocks_from(blocks: list[BasicBlock], first: int, belongs: Callable[[int], bool]) -> list[int]:
    """The blocks that belong and are reached by way of such. It stops once they cannot be trivial."""
    found: list[int] = []
    pending = [first]
    while pending and len(found) <= _MAX_TRIVIAL:
        if (number := pending.pop()) not in found and belongs(number):
            found.append(number)
            pending += successors(blocks[number].terminator)
    return found


def _only_raises(blocks: list[BasicBlock], numbers: list[int]) -> bool:
    ends = [blocks[number].terminator for number in numbers]
    leaves = any(isinstance(end, ReturnValue) or not set(successors(end)) <= set(numbers) for end in ends)
    return not leaves and any(isinstance(end, Throw) for end in ends)


def _is_costly(blocks: list[BasicBlock], structure: Structure, numbers: list[int]) -> bool:
    """Making an error and raising it is not, since the error is only built when it is raised."""
    if len(numbers) == 1 and _only_raises(blocks, numbers) and len(blocks[numbers[0]].instructions) <= _MAX_TRIVIAL:
        return False
    instructions = [instruction for number in numbers for instruction in blocks[number].instructions]
    calls = any(x.calls_register for x in instructions)
    return calls or len(instructions) + len(numbers) > _MAX_TRIVIAL or not structure.loops.keys().isdisjoint(numbers)
