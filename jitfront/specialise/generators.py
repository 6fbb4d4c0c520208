"""Compiles a `for` loop over a generator: the generator is inlined, and the loop's body goes where it yields.

While the generator runs, the consumer's registers are parked in the heap. While the body runs, the generator's are in
the loop's iterator. So a snapshot on either side has both, and a side exit hands Python a generator that has started.
"""

from __future__ import annotations

from collections.abc import Callable

from jitfront.frontend.cfg import Next
from jitfront.frontend.yields import yields_in
from jitfront.specialise import binding
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.code_size import MAX_COPIED, CodeSize
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import Merge
from jitfront.specialise.deoptimisation import StartedGenerator
from jitfront.specialise.handlers import PARKED, PARKED_NAMES
from jitfront.specialise.keep_alive import still_needed
from jitfront.specialise.makers import generator
from jitfront.specialise.resumable import RESUMABLE
from jitfront.specialise.side_exits import EFFECTS_IN_GENERATORS, place_of
from jitfront.specialise.state import Activation, Label, Registers, overriding
from jitfront.specialise.values import (
    NONE,
    UNBOUND,
    Abstract,
    Const,
    Virtual,
    VirtualContainer,
    home_of,
    made_by,
    make_list,
    refs_held,
)

RunBody = Callable[[Label, Abstract], None]
"""Interprets the body for an item, with its jumps back to the head going to the label."""


class _TooManyCopies(Exception):
    """Of the body of the loop over this generator."""


def can_resume(ctx: Context, value: Abstract) -> bool:
    """Whether it is a generator that has not started, and in which a side exit would be possible from here."""
    content = ctx.state.heap[value.number] if isinstance(value, VirtualContainer) else NONE
    if not made_by(content, generator) or not (has_python(ctx) and ctx.position.activation.takes_snapshots):
        return False
    function = content.items[0]
    return not isinstance(home_of(function), Const) or binding.code_of(ctx, function) in RESUMABLE


def consume(ctx: Context, end: Next, content: Virtual, run_body: RunBody) -> None:
    """Emit the loop whose head is the current position."""
    function, *arguments = content.items
    code, mark, position = binding.code_of(ctx, function), ctx.mark(), ctx.position
    parameters, subject = dict(zip(code.co_varnames, arguments)), (consume, id(position.code), position.block, id(code))
    if position.activation.resumable:
        ctx.decisions.fixed.add(EFFECTS_IN_GENERATORS)  # the user's loops nearly always have some
    if subject not in ctx.decisions.too_large:
        loop = _Loop(ctx, end, run_body, may_merge=subject not in ctx.decisions.needed_in_full)
        try:
            return loop.run(function, parameters, merged=False)
        except _TooManyCopies as error:
            if error.args[0] is not loop:
                raise
        ctx.decisions.leave_to_run_time(subject)
        ctx.rewind(mark)
        ctx.position = position
    try:
        _Loop(ctx, end, run_body, may_merge=False).run(function, parameters, merged=True)
    except Unsupported:
        ctx.decisions.take_back(subject)


def _after_the_loop(item: Abstract) -> None:
    """The loop's own method would close a cycle, which would keep the call's arguments alive."""
    raise AssertionError("a generator has outlived its loop")


class _Loop:
    generator: Activation

    def __init__(self, ctx: Context, end: Next, run_body: RunBody, may_merge: bool) -> None:
        self.ctx, self.iterator, self.run_body, self.may_merge = ctx, end.iterator, run_body, may_merge
        self.position, self.consumer = ctx.position, ctx.position.activation
        registers = ctx.state.registers | {end.iterator: NONE}
        if self.consumer.library:  # whose parameter may still hold the generator, which no side exit could rebuild
            live = self.consumer.structure.live[self.position.block][0]
            registers = still_needed(ctx, registers, live, ctx.state.heap)
        ctx.set_registers(registers)
        self.names = sorted(ctx.state.registers)
        self.frame = ctx.allocate(tuple, self._parked(), ctx.site)

    def _parked(self) -> Virtual:
        return make_list(self.ctx.state.registers.get(name, UNBOUND) for name in self.names)

    def _unpark(self, iterator: Abstract) -> None:
        ctx = self.ctx
        ctx.set_registers(dict(zip(self.names, ctx.content(self.frame).items)) | {self.iterator: iterator})
        ctx.update(self.frame, make_list([]))

    def run(self, function: Abstract, parameters: Registers, merged: bool) -> None:
        ctx, consumer = self.ctx, self.consumer
        ctx.position = self.position._replace(registers={PARKED: self.frame, PARKED_NAMES: Const(tuple(self.names))})
        self.generator = binding.activate(ctx, function, binding.code_of(ctx, function), ctx.position, True, merged)
        self.generator.on_yield = self._on_yield
        try:
            if self.generator.takes_snapshots:
                ctx.run_inlined(ctx, self.generator, parameters)
            else:  # so neither can the body, which gets a real generator if it needs Python
                inlined = [*consumer.inlined_iterators, self.iterator]
                with overriding(consumer, resumable=False, exits_only=False, inlined_iterators=inlined):
                    ctx.run_inlined(ctx, self.generator, parameters)
        finally:
            self.generator.on_yield = _after_the_loop
        ctx.position = self.position
        self._unpark(NONE)

    def _on_yield(self, item: Abstract) -> None:
        ctx, registers, size = self.ctx, self.ctx.state.registers, CodeSize(self.ctx)
        held = (*self.generator.held, *refs_held(registers.values()))
        self._unpark(self._suspended() if self.generator.takes_snapshots else NONE)
        with overriding(ctx, position=self.position), overriding(self.consumer, held=held), Merge(ctx) as label:
            self.run_body(label, item)
        others = sum(map(yields_in, self.generator.cfg.blocks)) - 1
        if self.may_merge and others and self.generator.takes_snapshots and 2 * others * size.so_far() > MAX_COPIED:
            raise _TooManyCopies(self)
        ctx.set_registers(ctx.state.registers | {self.iterator: NONE})
        ctx.update(self.frame, self._parked())
        ctx.set_registers(registers)

    def _suspended(self) -> Virtual:
        """The generator, about to go on after the `yield` here."""
        position = self.ctx.position
        after, sent = position._replace(step=position.step + 1), position.basic_block.instructions[position.step].target
        live = self.generator.structure.live[after.block][after.step]
        registers = {name: NONE if name == sent else position.registers.get(name, UNBOUND) for name in sorted(live)}
        return Virtual(StartedGenerator(place_of(after, registers)), (self.generator.function, *registers.values()))
