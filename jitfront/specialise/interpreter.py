"""The abstract interpreter: walks a function's CFG in structured order, and inlines the functions that it calls.

It recurses once for each inlined call, loop and side branch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import NoReturn, Self

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.cfg import Branch, Goto, Next, ReturnValue, Throw
from jitfront.frontend.structure import Assignment
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, known
from jitfront.specialise import (
    binding,
    calls,
    growing_lists,
    handlers,
    interrupts,
    keep_alive,
    nested_tables,
    outlining,
    record_completion,
    watching,
)
from jitfront.specialise.aborts import Diverged, NeedsProfile, Restart
from jitfront.specialise.anticipation import starts_its_state
from jitfront.specialise.closure_conversion import close_graphs
from jitfront.specialise.context import Context, Mark
from jitfront.specialise.control import RESULT, Merge, jump, loop_tries, when
from jitfront.specialise.decisions import Verdict
from jitfront.specialise.externals import foresee_changes
from jitfront.specialise.instructions import Stepper
from jitfront.specialise.loops import ForLoop
from jitfront.specialise.materialise import box
from jitfront.specialise.raising import fail
from jitfront.specialise.reporting import compile_error
from jitfront.specialise.side_exits import exit_unless, side_exit
from jitfront.specialise.state import Activation, Label, Position, Registers
from jitfront.specialise.straight_paths import Fork, follow
from jitfront.specialise.trace_selection import cold_arm
from jitfront.specialise.values import NONE, UNBOUND, Abstract, Choice, Const, External, Virtual, as_scalar, refs_held

Waiting = tuple[Merge, int]
"""An open label, and the block that follows it."""

_WORTH_KEEPING = 100  # steps, below which a restart may as well be from the start


def interpret(ctx: Context, function: External, code: CodeType, parameters: Registers) -> None:
    """Emit the body of the jitted function."""

    def on_return(value: Abstract) -> NoReturn:
        ctx.b.emit(ops.Return(box(ctx, value)))
        returned.extend(ctx.reachable([value]) if ctx.layout_uses or ctx.decisions.tables_made else ())
        raise Diverged

    ctx.run_call, ctx.run_inlined = calls.call, run_inlined
    body, returned = ctx.b.region, list[Abstract]()
    with suppress(Diverged), record_completion.doubting_errors(ctx):
        activation = binding.activate(ctx, function, code, None, True)
        if ctx.policy.may_observe and starts_its_state(function.example, activation.cfg, parameters):
            raise NeedsProfile  # Python makes this one call, so that the only compilation is for those that follow
        foresee_changes(ctx)
        if ctx.decisions.run_body:
            on_return(ctx.decisions.run_body(ctx, activation, parameters))
        Interpreter(ctx, activation, on_return).enter(parameters).run_from(0)
    if ctx.interceptor:
        ctx.interceptor.finish(ctx, body)
    for finish in ctx.finishers:
        for region in (body, *(outline.graph.body for outline in ctx.outlines)):
            finish(region)
    record_completion.complete(ctx, body, returned)
    nested_tables.escape_unfit(ctx, body, returned)
    close_graphs(ctx, body)
    growing_lists.complete_materialisations(ctx, body)


# CPython maps or unmaps 16 KB each time that its stack of frames crosses such a boundary, which in this recursion takes
# up to a quarter of the time. For a frame of 256 KB it maps twice that, and the other half holds all deeper frames.
interpret.__code__ = interpret.__code__.replace(co_stacksize=1 << 15)


def run_inlined(ctx: Context, activation: Activation, parameters: Registers) -> Abstract:
    position, (registers, heap, _, _), location = ctx.position, ctx.state, ctx.b.location
    if activation.is_atomic:
        given = [activation.function, *parameters.values()]
        activation.is_decoded = position.activation.is_decoded or not keep_alive.may_hold_objects(ctx, given)
    try:
        found = None
        if activation.is_decoded:
            ctx.set_registers(parameters)
            found = follow(Stepper(ctx, activation))
        if found is None or isinstance(found, Fork):
            # The returns are merged in the callee, whose `held` keeps the callers' containers in the heap.
            ctx.position = Position(activation, 0, 0, {}, activation.code.co_firstlineno)
            with Merge(ctx) as returns:
                if found is None:
                    Interpreter(ctx, activation, partial(_return_to, ctx, returns)).enter(parameters).run_from(0)
                Interpreter(ctx, activation, partial(_return_to, ctx, returns)).run_from_fork(found)
            found = ctx.state.registers[RESULT]
    finally:
        ctx.position, ctx.b.location = position, location
    ctx.set_registers(registers)
    if activation.is_decoded and not position.activation.is_decoded and ctx.state.heap is not heap:
        if heap.items() <= ctx.state.heap.items() and not refs_held([found]):
            ctx.state = ctx.state._replace(heap=heap)  # or each later change would copy the library's dead containers
    return found


def _return_to(ctx: Context, label: Label, value: Abstract) -> NoReturn:
    ctx.set_registers({})
    jump(ctx, label, value)


class Interpreter:
    def __init__(self, ctx: Context, activation: Activation, on_return: Callable[[Abstract], NoReturn]) -> None:
        self.ctx, self.activation, self.on_return = ctx, activation, on_return
        self.blocks, self.structure = activation.cfg.blocks, activation.structure
        self.stepper = Stepper(ctx, activation)

    def enter(self, parameters: Registers) -> Self:
        ctx, activation = self.ctx, self.activation
        ctx.set_registers(parameters)
        activation.start = ctx.state
        self.stepper.move_to(0, 0)
        if ctx.outline and activation.caller is None and ctx.has(Verdict.OUTLINE, activation.code):
            outlining.check_depth(ctx, ctx.outline)
        return self

    def run_from(self, node: int, opened: Sequence[Waiting] = ()) -> NoReturn:
        """Emit a block and all that it dominates, and then what follows the labels that were `opened` around it."""
        ctx, activation, structure, waiting = self.ctx, self.activation, self.structure, list(opened)
        checkpoints: list[tuple[Mark, int]] = []
        while True:
            if not waiting and activation.takes_snapshots and ctx.steps > _WORTH_KEEPING:
                checkpoints.append((ctx.mark(), node))
            starts_loop = node in structure.loops and node not in activation.open_loops
            if followers := (structure.around if starts_loop else structure.within).get(node):
                waiting += map(self._open_label, reversed(followers))
            try:
                if starts_loop:
                    node = self._run_loop(node)
                elif isinstance(end := self.blocks[node].terminator, Next):  # `ForLoop` has taken the item
                    node = self.go_to(end.body)
                else:
                    if activation.is_decoded:
                        self.stepper.run_decoded_block(node)
                    else:
                        self.stepper.run_block(node)
                    node = self._terminate(node)
                continue
            except Diverged:
                pass
            except Restart as restart:
                if (earlier := self._go_back(checkpoints, restart)) is None:
                    raise
                node, waiting = earlier, []
                continue
            node = _next_reached(waiting)

    def _go_back(self, checkpoints: list[tuple[Mark, int]], restart: Restart) -> int | None:
        """To the latest block before all that has changed. Else each list of a long function would redo the whole."""
        while checkpoints:
            mark, node = checkpoints.pop()
            if self.ctx.retry_from(mark, restart):
                return node
        return None

    def run_from_fork(self, fork: Fork) -> NoReturn:
        waiting, node = list(map(self._open_label, fork.followers)), None
        with suppress(Diverged):
            if not fork.has_run:
                self.stepper.assign(fork.node, 0)
            node = self._terminate(fork.node) if fork.has_run else fork.node
        self.run_from(_next_reached(waiting) if node is None else node, waiting)

    def _open_label(self, follower: int) -> Waiting:
        merge = Merge(self.ctx)
        self.activation.labels[follower] = merge.label
        return merge, follower

    def go_to(self, node: int) -> int:
        """Jump to a block that has a label. Any other is returned, to be emitted right here."""
        if self.structure.handlers:
            interrupts.before_jump(self.ctx, node)
        self.stepper.assign(node, 0)
        if node in self.structure.labelled or node in self.activation.open_loops:
            watching.before_next_iteration(self.ctx, node)
            jump(self.ctx, self.activation.open_loops.get(node) or self.activation.labels[node])
        return node

    # Loops

    def _run_loop(self, head: int) -> int:
        ctx, stepper, end = self.ctx, self.stepper, self.blocks[head].terminator
        stepper.move_to(head, 0)
        assigned, live = self.structure.assigned[head], self.structure.live[head][0]
        may_keep_alive = self.activation.resumable and not ctx.policy.fullgraph
        bound = (name for name, how in assigned.items() if how is not Assignment.CELL)
        carried = [name for name in bound if name in live or (may_keep_alive and keep_alive.is_variable(name))]
        ctx.set_registers(dict.fromkeys(carried, UNBOUND) | ctx.state.registers)
        if isinstance(end, Next):
            ForLoop(stepper, head, end, partial(self._run_iteration, head)).run()
            return self.go_to(end.done)
        stepper.forget_snapshot()
        for label in loop_tries(ctx, ctx.site, None, assigned):
            with suppress(Diverged):
                stepper.begin_iteration(head)
                self._run_iteration(head, label)
        raise Diverged

    def _run_iteration(self, head: int, label: Label) -> NoReturn:
        """A jump back to the loop's head goes to `label`."""
        self.activation.open_loops[head] = label
        try:
            self.run_from(head)
        finally:
            del self.activation.open_loops[head]
            self.activation.first_watched.pop(head, None)

    # Terminators

    def _terminate(self, node: int) -> int:
        ctx, end = self.ctx, self.blocks[node].terminator
        self.stepper.move_to(node, len(self.blocks[node].instructions))
        match end:
            case Goto():
                return self.go_to(end.block)
            case Branch():
                return self._branch(node, end)
            case ReturnValue():
                keep_alive.release(ctx, ctx.state.registers, ctx.state.registers.keys() - {end.value})
                self.on_return(self.stepper.operand(end.value))
            case Throw(operands=[error]):
                fail(ctx, self.stepper.operand(error))
            case Throw(operands=[error, cause]):
                fail(ctx, Virtual(handlers.caused_by, (self.stepper.operand(error), self.stepper.operand(cause))))
        if (current := handlers.being_handled(ctx)) != NONE:
            fail(ctx, current)
        if ctx.policy.fullgraph:
            raise compile_error(ctx, Reason.BARE_RAISE(), [ctx.location()])
        side_exit(ctx, Reason.ERROR)

    def _branch(self, node: int, end: Branch) -> int:
        ctx = self.ctx
        value = self.stepper.operand(end.condition)
        if isinstance(value, Const) and type(value.value) is bool:
            watching.note_branch(ctx, end, None)
            return self.go_to(end.if_true if value.value else end.if_false)
        truth = as_scalar(value)
        condition = ctx.b.decided(truth.value) if truth else ctx.b.is_same(box(ctx, value), True)
        watching.note_branch(ctx, end, condition)
        if known(condition) is not None:
            return self.go_to(end.if_true if known(condition) else end.if_false)
        if (cold := cold_arm(ctx, node, end)) == end.if_true:
            exit_unless(ctx, ctx.b.invert(condition), Reason.UNTRACED)
            return self.go_to(end.if_false)
        if cold == end.if_false:
            exit_unless(ctx, condition, Reason.UNTRACED)
            return self.go_to(end.if_true)
        # The lighter arm goes into the `if`, so that the main path stays flat.
        side, main = end.if_true, end.if_false
        if self._weight(side) > self._weight(main):
            side, main, condition = main, side, ctx.b.invert(condition)
        with when(ctx, condition):
            self._narrow(node)
            self.run_from(self.go_to(side))
        self._narrow(node)
        return self.go_to(main)

    def _narrow(self, node: int) -> None:
        """In `if x is None: x = ...`, no None is left. A variable that is not assigned again would only gain a phi."""
        b, registers = self.ctx.b, self.ctx.state.registers
        for name, value in () if self.activation.library else registers.items():
            if isinstance(value, Choice) and NONE in value.options:
                possible = [x for k, x in enumerate(value.options) if b.equal(value.tag, k) != FALSE]
                later = (instruction.target for block in self.blocks[node + 1 :] for instruction in block.instructions)
                if len(possible) == 1 and name in later:
                    self.ctx.set_registers(self.ctx.state.registers | {name: possible[0]})

    def _weight(self, node: int) -> int:
        """How much code an arm brings along. One that only jumps or raises counts for nothing."""
        is_jump = node in self.structure.labelled or node in self.activation.open_loops
        return 0 if is_jump or isinstance(self.blocks[node].terminator, Throw) else self.structure.weight[node]


def _next_reached(waiting: list[Waiting]) -> int:
    """Close labels until one has been jumped to, and give the block that follows it."""
    while waiting:
        merge, follower = waiting.pop()
        if merge.close():
            return follower
    raise Diverged
