"""Follows a function of the library while its branches are constant, which needs no labels. Most of them return so."""

from __future__ import annotations

from collections.abc import Container, Sequence

from jitfront.frontend import protocol
from jitfront.frontend.cfg import Branch, Goto, Next, ReturnValue
from jitfront.records import NamedTuple
from jitfront.specialise import iterator_states, iterators
from jitfront.specialise.instructions import Stepper
from jitfront.specialise.state import USED_UP, overriding
from jitfront.specialise.values import NONE, Abstract, Const, Virtual, made_by, make_tuple

_MAX_ITEMS = 16  # `ForLoop` unrolls a loop over any tuple of up to this many


class Fork(NamedTuple):
    """Where the straight path ends: before a block, or at its terminator."""

    node: int
    has_run: bool  # whether the block's instructions have
    followers: list[int]  # the labelled blocks whose labels enclose it, innermost last


def follow(stepper: Stepper, node: int = 0, within: Container[int] | None = None) -> Abstract | Fork:
    """Gives the function's result, or else how far it came. It stops before any block that is not `within`."""
    structure = stepper.activation.structure
    followers: list[int] = []
    while not structure.handlers and (within is None or node in within):
        end = stepper.blocks[node].terminator
        if node in structure.loops:
            if type(end) is not Next or not _unroll(stepper, node, end):
                break
            followers += reversed(structure.around.get(node, ()))
            node = end.done
        else:
            followers += reversed(structure.within.get(node, ()))
            stepper.run_decoded_block(node)
            if type(end) is ReturnValue:
                return stepper.operand(end.value)
            if type(end) is Goto:
                node = end.block
            elif type(end) is Branch and type(truth := stepper.operand(end.condition)) is Const:
                node = end.if_true if truth.value else end.if_false
            else:
                return Fork(node, True, followers)
        if node in followers:
            del followers[followers.index(node) :]
    return Fork(node, False, followers)


def _unroll(stepper: Stepper, head: int, end: Next) -> bool:
    """Run a loop over tuples, if each iteration comes straight back to its head. If not, it has done nothing."""
    ctx, iterator, block = stepper.ctx, stepper.operand(end.iterator), stepper.blocks[head]
    if block in ctx.forking_loops or not iterators.is_iterator(iterator):
        return False
    if (items := _items_left(ctx.content(iterator))) is None or len(items) > _MAX_ITEMS:
        return False
    mark, body = ctx.mark(), stepper.activation.structure.loops[head] - {head}
    ctx.update(iterator, USED_UP)
    for number, item in enumerate(items):
        ctx.set_registers(ctx.state.registers | {end.iterator: NONE, end.target: item})
        with overriding(ctx, iterations=(*ctx.iterations, number)):
            reached = follow(stepper, end.body, body)
        if not isinstance(reached, Fork) or reached.node != head:
            ctx.forking_loops.add(block)
            ctx.rewind(mark)
            return False
    return True


def _items_left(at: Abstract) -> Sequence[Abstract] | None:
    """What a cursor has yet to give, if it goes over nothing but tuples."""
    match at:
        case Virtual(iterator_states.forwards, (sequence, Const(position), _)) if made_by(
            sequence, protocol.build_tuple
        ):
            return sequence.items[position:]
        case Virtual(maker, (source, Const(start))) if maker is enumerate:
            items = _items_left(source)
            return items and [make_tuple([Const(number), item]) for number, item in enumerate(items, start)]
        case Virtual(maker, sources) if maker is zip:
            columns = [column for column in map(_items_left, sources) if column is not None]
            return list(map(make_tuple, zip(*columns))) if len(columns) == len(sources) else None
    return None
