"""Builds a loop that stacks its results: what is uniform first, and then the rest in strips of lanes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence, Set
from functools import partial

from jitfront.ir import ops
from jitfront.ir.analysis.cost import CostModel
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.batching.divergence import Divergence, aliases_in, has_effects
from jitfront.ir.batching.factoring import factor
from jitfront.ir.batching.lanes import Strip
from jitfront.ir.batching.masks import masks_in_loops
from jitfront.ir.batching.plan import Plan, choose
from jitfront.ir.batching.preaccumulation import preaccumulate
from jitfront.ir.batching.stacks import Stacks
from jitfront.ir.batching.widening import Widener
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Effect, Graph, Op, Region, Value, walk
from jitfront.ir.structure import inputs_of, statements
from jitfront.ir.transforms.copying import Copier
from jitfront.ir.transforms.dead_code import remove_dead_code


def stack_iterations(b: ArrayBuilder, loop: ops.For, stacks: Stacks, is_linear: bool = False) -> list[Value]:
    """Build the equivalent of a loop that is in no graph yet, and give the stacked results. The loop is used up.

    It `is_linear` if it computes a derivative, which will not be differentiated, for each row of the identity.
    """
    *body, end = loop.body.ops
    if loop.results or has_effects(aliases_in(body)):
        hoisted, kept = _split(body, loop.body.arguments, _is_harmless)
        b.region.ops += hoisted
        stacks.open(b, [*loop.body.arguments, *(x for op in kept for x in op.results)])
        loop.body.ops = kept
        with b.inside(loop.body):
            stacks.store(b, loop.index, lambda x: x)
        loop.body.ops.append(end)
        b.region.ops.append(loop)
        return stacks.close(b)
    divergence = _factored(Region(ops=body), loop.index, stacks, is_linear)
    hoisted, kept = _uniform_prefix(divergence)
    b.region.ops += hoisted
    divergence = Divergence(kept, loop.index) if hoisted else divergence
    plan = choose(divergence, stacks, size_estimate(), False) if _can_batch(divergence, stacks) else None
    masks = masks_in_loops(divergence) if plan and is_linear else set()
    if plan and plan.width in (None, known(stacks.count)) and not divergence.may_fail and not masks:
        return _at_once(b, divergence, plan, stacks)
    stacks.open(b, [loop.index, *(x for op in kept for x in op.results)])
    if plan is None:
        _in_order(b, divergence, as_value(0), stacks.count, stacks)
    else:
        _strips(b, divergence, plan, masks, stacks)
    return stacks.close(b)


def can_run_at_once(body: Sequence[Op], index: Value, stacks: Stacks) -> bool:
    divergence = Divergence(body, index)
    return _can_batch(divergence, stacks) and not divergence.may_fail


def stack_in_one_strip(b: ArrayBuilder, body: Sequence[Op], index: Value, stacks: Stacks) -> list[Value]:
    """Likewise for a body that `can_run_at_once`. What is uniform happens just once, with its effects."""
    divergence = Divergence(body, index)
    plan = choose(divergence, stacks, size_estimate(), True)
    assert plan is not None
    return _at_once(b, divergence, plan, stacks)


def size_estimate() -> Callable[[Value], float]:
    return CostModel(Graph("scratch", Region())).size


def _can_batch(divergence: Divergence, stacks: Stacks) -> bool:
    is_regular = divergence.varying.isdisjoint(stacks.sizes) and divergence.scattered.isdisjoint(stacks.results)
    return is_regular and divergence.can_batch()


def _factored(body: Region, index: Value, stacks: Stacks, is_linear: bool) -> Divergence:
    """Rewrite the kernels so that less of them varies."""

    def analysed() -> Divergence:
        body.ops.append(ops.Give([*stacks.results, *stacks.sizes]))
        remove_dead_code(Graph("body", body))
        body.ops.pop()
        return Divergence(body.ops, index)

    divergence, size = analysed(), size_estimate()
    if not divergence.can_batch():
        return divergence
    if is_linear:
        elements = size(stacks.count) * sum(math.prod(map(size, shape)) for shape in stacks.shapes)
        preaccumulate(body, divergence, stacks.count, elements, size)
        divergence = analysed()
    factor(body, divergence, size)
    return analysed()


# Hoisting


def _is_harmless(op: Op) -> bool:
    """Whether it may run before the checks that precede it."""
    return op.effect is Effect.PURE and not isinstance(op, ops.Bounded)


def _split(body: Sequence[Op], inside: Sequence[Value], may_move: Callable[[Op], bool]) -> tuple[list[Op], list[Op]]:
    """The statements that move out of the loop, and those that stay."""
    hoisted, kept, staying = list[Op](), list[Op](), set(inside)
    for op in body:
        if staying.isdisjoint(inputs_of(op)) and may_move(op):
            hoisted.append(op)
        else:
            kept.append(op)
            staying.update(op.results)
    return hoisted, kept


def _uniform_prefix(divergence: Divergence) -> tuple[list[Op], list[Op]]:
    """Likewise for all that is uniform, unless it shares memory that either side writes, or follows a check."""
    aliases, body = divergence.aliases, divergence.body
    touched = {
        op: aliases.buffers(*(x for inner in walk([op]) for x in (*inner.operands, *inner.results))) for op in body
    }
    written = {op: divergence.written_by(op) for op in body}
    staying = set(filter(divergence.touches, body))
    while True:  # to a fixpoint, since a write that stays also holds back what came before it
        hoisted, kept = _split(body, [divergence.index], lambda op: op not in staying)
        pinned = used = 0
        for op in kept:
            pinned |= written[op]
        staying.update(kept)
        has_failed = False
        for op in body:
            if touched[op] & pinned or written[op] & used or (has_failed and not _is_harmless(op)):
                staying.add(op)
            if op in staying:
                used |= touched[op]
                has_failed |= any(isinstance(inner, ops.Failure) for inner in statements([op]))
        if len(staying) == len(kept):
            return hoisted, kept


# The loop


def _in_order(
    b: ArrayBuilder, divergence: Divergence, start: Value, count: Value, stacks: Stacks, independent: bool | None = None
) -> None:
    with b.each_below(count, independent) as offset:
        copier = Copier(b)
        row = copier.new[divergence.index] = b.add(start, offset)
        copier.copy(divergence.body)
        stacks.store(b, row, copier.value)


def _at_once(b: ArrayBuilder, divergence: Divergence, plan: Plan, stacks: Stacks) -> list[Value]:
    lanes = Widener(b, divergence, Strip(as_value(0), stacks.count, plan.is_innermost), None, ())
    lanes.copy(divergence.body)
    return [
        b.map([stacks.count, *lanes.values(shape)], lanes.rows(x)) for x, shape in zip(stacks.results, stacks.shapes)
    ]


def _strips(b: ArrayBuilder, divergence: Divergence, plan: Plan, masks: Set[Op], stacks: Stacks) -> None:
    count, width = stacks.count, plan.width
    if width is None or known(count) == width:
        with b.unless(b.equal(count, 0)):  # no lane would fail a check that the uniform work may rely on
            _strip(b, divergence, Strip(as_value(0), count, plan.is_innermost), masks, stacks)
        return
    with b.each_below(b.apply("floor_divide", b.add(count, width - 1), width)) as number:
        start = b.bounded(b.multiply(number, width), 0, count.high)
        is_whole = known(count) is not None and not known(count) % width
        size = as_value(width) if is_whole else b.bounded(b.minimum(width, b.subtract(count, start)), 1, width)
        _strip(b, divergence, Strip(start, size, plan.is_innermost), masks, stacks)


def _strip(b: ArrayBuilder, divergence: Divergence, strip: Strip, masks: Set[Op], stacks: Stacks) -> None:
    """It is done again in order if a lane fails, so that the error is that of the plain loop, or if it needs a mask."""

    def together(failed: Region | None) -> None:
        lanes = Widener(b, divergence, strip, failed, masks)
        lanes.copy(divergence.body)
        for result, stack in zip(stacks.results, stacks.arrays(b, lanes.value)):
            sizes = [strip.width, *b.shape(stack)[1:]]
            b.fill(rows := b.window(stack, [strip.start, *[as_value(0)] * len(sizes[1:])], sizes), lanes.rows(result))
            if masks and failed:
                with b.when(b.reduce("maximum", sizes, partial(_is_nan, b, rows))):
                    b.emit(ops.Break([], failed))

    if not divergence.may_fail and not masks:
        return together(None)
    with b.block() as done:
        with b.block() as failed:
            together(failed)
            b.emit(ops.Break([], done))
        _in_order(b, divergence, strip.start, strip.width, stacks, independent=False)


def _is_nan(b: ArrayBuilder, array: Value, at: Sequence[Value]) -> Value:
    return b.apply("isnan", b.load(array, at))
