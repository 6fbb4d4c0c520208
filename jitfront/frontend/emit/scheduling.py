"""Stack scheduling: follows what is where on the stack, shuffles it for each operation and jump, and lays out blocks.

Where paths join, the stack holds its values in the order in which they were made. An exception goes to a landing pad,
which turns the stack that it finds into the one that the handler expects.
"""

from __future__ import annotations

import gc
import inspect
import itertools
import math
import weakref
from collections import Counter
from collections.abc import Collection, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType, ModuleType

from jitfront.frontend import protocol
from jitfront.frontend.cfg import (
    BasicBlock,
    Branch,
    Goto,
    Handler,
    Immediate,
    Next,
    Operand,
    Register,
    ReturnValue,
    exits,
    successors,
)
from jitfront.frontend.emit.assembler import Bytecode, Label, LandingPad, Snippet, assemble
from jitfront.frontend.emit.ordering import ordered
from jitfront.frontend.emit.peephole import optimise
from jitfront.frontend.emit.registers import LastUses, RegisterFacts
from jitfront.frontend.emit.selection import DROP, MAY_BE_NULL, NULL, Operation, Selector, unbind
from jitfront.frontend.versions import VERSION

_STACK_WITHIN_OPERATION = 4
_LEAD_NOWHERE = (tuple, frozenset, slice, type, MethodDescriptorType, protocol.Unbound)


def emit_code(like: CodeType, blocks: Sequence[BasicBlock], start: int) -> CodeType:
    """Code that runs the blocks from `start`, with the parameters, free variables, name and file of `like`.

    The blocks must be kept alive while it runs.
    """
    registers = RegisterFacts(like, blocks, start)
    scheduler = _StackScheduler(registers)
    body = scheduler.schedule()
    prologue: list[Bytecode] = [("COPY_FREE_VARS", len(like.co_freevars), None, None)] if like.co_freevars else []
    if like.co_flags & inspect.CO_GENERATOR:
        prologue += [(name, 0, like.co_firstlineno, None) for name in ("RETURN_GENERATOR", "POP_TOP")]
    prologue.append(("RESUME", 0, like.co_firstlineno, None))
    made = {slot for name, slot, _, _ in scheduler.code[start] if name == "MAKE_CELL"}
    if VERSION < (3, 13) and (given := registers.cell_slots - made):
        # `f_locals` shows the content of a cell only if a MAKE_CELL for it comes earlier in the code, run or not.
        marks = [("JUMP_FORWARD", after := Label()), *(("MAKE_CELL", slot) for slot in given), ("LABEL", after)]
        prologue += [(name, argument, None, None) for name, argument in marks]
    names = registers.names
    return assemble(
        optimise(prologue + body),
        like,
        co_varnames=tuple(names),
        co_nlocals=len(names),
        co_cellvars=tuple(names[slot] for slot in sorted(registers.cell_slots)),
        co_stacksize=scheduler.deepest + _STACK_WITHIN_OPERATION,
        co_flags=like.co_flags | inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS,
    )


class _StackScheduler:
    def __init__(self, registers: RegisterFacts) -> None:
        self.registers, self.blocks, self.selector = registers, registers.blocks, Selector(registers)
        self.entries = Counter(following for block in self.blocks.values() for following in exits(block))
        self.labels = {number: Label() for number in self.blocks}
        self.hot = self._reached_without_exception()
        # Handlers come last, so that the usual path does not have to jump over them.
        self.sequence = sorted(self.blocks, key=lambda number: (number not in self.hot, number))
        self.position = {number: place for place, number in enumerate(self.sequence)}
        self.loop_ends = self._loop_ends()
        # An iterator lasts until the CFG drops it, needed or not, since that may close a generator or a file.
        self.needed = {
            number: self.selector.places(registers.live_in[number]) | (registers.iterators & registers.bound_in[number])
            for number in self.blocks
        }
        self.layouts: dict[int, list[Operand]] = {registers.order[0]: []}  # the stack at the start of each block
        self.pads: dict[tuple[Handler, tuple[Operand, ...]], LandingPad] = {}
        self.code: dict[int, list[Bytecode]] = {number: [] for number in self.blocks}
        self.loop_exits: dict[int, list[Bytecode]] = {number: [] for number in self.blocks}  # by the block they follow
        self.out_of_line: list[Bytecode] = []
        self.ages: dict[Operand, int] = {}  # when each value was last pushed
        self.clock = itertools.count()
        self.deepest = 0
        self.out: list[Bytecode] = []
        self.stack: list[Operand] = []
        self.handler: Handler | None = None
        self.line: int | None = None

    def _reached_without_exception(self) -> set[int]:
        found, waiting = set(), self.registers.order[:1]
        while waiting:
            if (number := waiting.pop()) not in found:
                found.add(number)
                waiting += successors(self.blocks[number].terminator)
        return found

    def _loop_ends(self) -> dict[int, int]:
        """For the head of each loop, the last block of the loop in the sequence. Any other block is its own."""
        ends = {number: number for number in self.blocks}
        for number in reversed(self.sequence):
            for following in successors(self.blocks[number].terminator):
                if following <= number and (number in self.hot) == (following in self.hot):
                    ends[following] = max(ends[following], ends[number], key=self.position.__getitem__)
        return ends

    def schedule(self) -> list[Bytecode]:
        for number in self.registers.order:
            self._block(number)
        self.out, self.handler, self.line = self.out_of_line, None, None
        for (handler, kept), pad in self.pads.items():
            if pad.label is not self.labels[handler.block]:
                self.stack = _arriving(handler, kept)
                self._write([("LABEL", pad.label)])
                self._conform(handler.block)
                self._write([("JUMP_BACKWARD_NO_INTERRUPT", self.labels[handler.block])])
        return [each for n in self.sequence for each in (*self.code[n], *self.loop_exits[n])] + self.out_of_line

    # The stack

    def _write(self, code: Snippet) -> None:
        line, pad = self.line, self._landing_pad(self.handler) if self.handler else None
        for name, argument in code:
            self.out.append((name, argument, line, pad))

    def _push(self, value: Operand) -> None:
        if value is NULL:
            self._write([("PUSH_NULL", 0)])
        elif isinstance(value, Immediate):
            self._write(_load_of(value))
        elif value in self.stack:
            assert not value.endswith(MAY_BE_NULL)
            self._write([("COPY", self._depth(value))])
        else:
            self._write([("LOAD_CONST", protocol.UNBOUND)])
        self.stack.append(value)

    def _pushed(self, values: Sequence[Operand]) -> None:
        self.stack += values
        self.ages.update(zip(values, self.clock))
        self.deepest = max(self.deepest, len(self.stack))

    def _depth(self, value: Operand) -> int:
        return self.stack[::-1].index(value) + 1

    def _swap(self, depth: int) -> None:
        if depth > 1:
            self._write([("SWAP", depth)])
            self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    def _drop(self, unwanted: Collection[Operand]) -> None:
        for value in [value for value in reversed(self.stack) if value in unwanted]:
            self._swap(self._depth(value))
            self.stack.pop()
            if isinstance(value, str) and not value.endswith(MAY_BE_NULL):
                self._write([("POP_TOP", 0)])
            else:
                scratch = self.registers.scratch_slot()
                self._write([("STORE_FAST", scratch), *unbind(scratch)])

    def _arrange(self, inputs: Sequence[Operand], dying: Collection[Operand]) -> None:
        """Puts the inputs on top. One that is not dying is copied."""
        stack, count = self.stack, len(inputs)
        if len(dying) == count and stack[len(stack) - count :] == inputs and all(map(dying.__contains__, inputs)):
            return
        while count and not (inputs[count - 1] in dying and inputs[count - 1] in stack):
            count -= 1
        moved = set()
        for value in inputs[:count]:
            if value in dying and value not in moved and value in stack:
                moved.add(value)
            else:
                self._push(value)
        base = len(stack) - count
        for place, value in enumerate(inputs[:count], base):
            if stack[place] != value:
                others = (*range(len(stack) - 1, place, -1), *range(base - 1, -1, -1))
                self._swap(len(stack) - next(other for other in others if stack[other] == value))
                self._swap(len(stack) - place)
        for value in inputs[count:]:
            self._push(value)
        self.deepest = max(self.deepest, len(stack))

    def _run(self, operation: Operation, uses: LastUses, pinned: Collection[Register]) -> None:
        (inputs, code, outputs, self.line, container, fallback), (dying, unused) = operation, uses
        if code is DROP:
            return self._drop(inputs)
        if inputs:
            self._arrange(inputs, dying)
            del self.stack[-len(inputs) :]
        if container:
            code = [(code[0][0], self._depth(container))]
        if fallback:
            self._write_with_fallback(code, fallback)
        else:
            self._write(code)
        if container in dying:
            unused = {*unused, container}
        for output in outputs:
            if output in pinned and output in self.stack:
                self.stack[self.stack.index(output)] = old = self.selector.fresh()
                unused = {*unused, old}
        self._pushed(outputs)
        if unused:
            self._drop(unused)

    def _write_with_fallback(self, code: Snippet, fallback: Snippet) -> None:
        pad, after = LandingPad(Label(), len(self.stack)), Label()
        self.out += [(name, argument, self.line, pad) for name, argument in code]
        self._write([("LABEL", after)])
        out, self.out = self.out, self.out_of_line
        self._write([("LABEL", pad.label), ("POP_TOP", 0), *fallback, ("JUMP_BACKWARD_NO_INTERRUPT", after)])
        self.out = out

    # Control

    def _block(self, number: int) -> None:
        block, selector, registers = self.blocks[number], self.selector, self.registers
        end, (operations, inputs) = block.terminator, selector.select(number)
        operations.append(Operation(inputs, [("RETURN_VALUE", 0)] * isinstance(end, ReturnValue), (), end.line))
        live_out, pinned = selector.places(registers.live_out(number)), selector.places(registers.on_error(number))
        pinned |= registers.iterators.intersection(x for each in operations for x in (*each.inputs, *each.outputs))
        *body, (last, (dying, _)) = ordered(operations, live_out, pinned, selector.fresh)
        self.out, self.stack, self.handler = self.code[number], list(self.layouts[number]), block.handler
        self.line = operations[0].line
        self._write([("LABEL", self.labels[number])])
        self._drop({*self.stack} - self.needed[number])
        for operation, uses in body:
            self._run(operation, uses, pinned)
        self.line = end.line
        if isinstance(end, Goto):
            self._jump(number, end.block)
        elif isinstance(end, Next):
            self._next(number, end)
        elif isinstance(end, ReturnValue):
            self.handler = None
            self._drop({*self.stack}.difference(last.inputs))
            self._run(last, ({x for x in last.inputs if isinstance(x, str)}, set()), ())
        else:
            self._run(last, (dying, set()), ())
            if isinstance(end, Branch):
                self._branch(number, end)
            else:
                self._write([("RAISE_VARARGS", len(inputs))])

    def _branch(self, number: int, end: Branch) -> None:
        ways = [(end.if_true, "POP_JUMP_IF_TRUE"), (end.if_false, "POP_JUMP_IF_FALSE")]
        if self.position[end.if_true] == self.position[number] + 1:
            ways.reverse()
        (far, to_far), (near, to_near) = ways
        stack, skip = list(self.stack), Label()
        self._write([(to_near, skip)])
        test = len(self.out) - 1
        self._jump(number, far)
        if self.out[test + 1][0] == "JUMP_FORWARD":
            self.out[test:] = [(to_far, self.labels[far], *self.out[test][2:])]
        self.stack = stack
        self._write([("LABEL", skip)])
        self._jump(number, near)

    def _next(self, number: int, end: Next) -> None:
        self._arrange([end.iterator], {end.iterator})
        below, exhausted = self.stack[:-1], Label()
        self._write([("FOR_ITER", exhausted)])
        self._pushed([self.stack.pop(), end.target])
        self._jump(number, end.body)
        self.out, self.stack, self.handler = [], below, self.blocks[end.done].handler
        self._write([("LABEL", exhausted), ("END_FOR", 0)])
        self._jump(number, end.done, last := self.loop_ends[number])
        self.loop_exits[last][:0] = self.out  # before that of an outer loop

    def _jump(self, source: int, target: int, placed_after: int | None = None) -> None:
        self.handler = self.blocks[target].handler
        if self.entries[target] == 1:
            self.layouts[target] = list(self.stack)
        else:
            self._conform(target)
        if self.position[target] > self.position[source if placed_after is None else placed_after]:
            name = "JUMP_FORWARD"
        else:  # Only the back edge of a loop takes interrupts, so that none comes between a block and its cleanup.
            name = "JUMP_BACKWARD" if target <= source else "JUMP_BACKWARD_NO_INTERRUPT"
        self._write([(name, self.labels[target])])

    def _conform(self, target: int) -> None:
        """Makes the stack what the block expects."""
        self._drop({*self.stack} - self.needed[target])
        layout = self._layout_of(target)
        self._arrange(layout, {*layout})

    def _layout_of(self, target: int) -> list[Operand]:
        if target not in self.layouts:
            end = self.blocks[target].terminator
            top = end.iterator if isinstance(end, Next) else None
            layout = sorted(self.needed[target], key=lambda x: (x == top, self.ages.get(x, math.inf), x))
            self.layouts[target] = list(layout)
        return self.layouts[target]

    def _landing_pad(self, handler: Handler) -> LandingPad:
        needed, depth = self.needed[handler.block] - {handler.target}, len(self.stack)
        while depth and self.stack[depth - 1] not in needed:
            depth -= 1
        if (key := (handler, tuple(self.stack[:depth]))) not in self.pads:
            arriving = _arriving(handler, self.stack[:depth])
            is_direct = self._layout_of(handler.block) == arriving
            self.pads[key] = LandingPad(self.labels[handler.block] if is_direct else Label(), depth)
        return self.pads[key]


def _load_of(constant: Immediate) -> Snippet:
    """The garbage collector cannot see into code, so code refers only weakly to what may lead back to its CFG."""
    value = constant.value
    is_global = (type(value) is FunctionType and not value.__closure__) or (
        type(value) is BuiltinFunctionType and type(value.__self__) is ModuleType
    )
    if not gc.is_tracked(value) or is_global or issubclass(type(value), _LEAD_NOWHERE):
        return [("LOAD_CONST", value)]
    return [("LOAD_CONST", weakref.ref(constant)), ("CALLEE", False), ("CALL", (0, ())), ("LOAD_ATTR", "value")]


def _arriving(handler: Handler, kept: Sequence[Operand]) -> list[Operand]:
    """The stack at a landing pad. Copies, and an earlier exception, lose their names."""
    named = (value not in kept[:place] and value != handler.target for place, value in enumerate(kept))
    return [*(value if is_named else MAY_BE_NULL for value, is_named in zip(kept, named)), handler.target]
