"""The bytecode front end. It runs the instructions over a stack of operands, so stack slots become registers."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import field
from types import CodeType
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import frames, protocol
from jitfront.frontend.builder import NONE, UNBOUND, CFGBuilder, Variable
from jitfront.frontend.cfg import (
    BasicBlock,
    Handler,
    Immediate,
    Operand,
    Register,
    ReturnValue,
    Throw,
    Unreadable,
    parameter_names,
)
from jitfront.frontend.versions import Catch, Decoded, decode
from jitfront.records import NamedTuple, dataclass

NULL = Immediate(None)
"""An empty slot, told from None by identity."""


@dataclass(frozen=True, eq=False, repr=False)
class _Shadowed(Immediate):
    """Stands where an inlined comprehension saves the variable numbered `value`.

    While this is on the stack the variable lives in `register`, so there is nothing to restore, even after an error.
    """

    register: Register


@dataclass(frozen=True, eq=False, repr=False)
class _NewFunction(Immediate):
    """A function of the code `value` that is still receiving its attributes, keyed by CPython's flags."""

    attributes: dict[int, Operand] = field(default_factory=dict)


class _Arrival(NamedTuple):
    """An edge into a label that has not been read yet. `block` is empty, ready for the moves that the edge needs."""

    block: int
    stack: list[Operand]
    handler: Handler | None
    line: int


def read_bytecode(code: CodeType) -> list[BasicBlock]:
    if code.co_name.startswith("<generic parameters"):  # the function that CPython calls to make them
        raise Unreadable(Reason.CONSTRUCT("type parameters"), code.co_firstlineno)
    return BytecodeReader(code, CFGBuilder(code)).read()


def _sets_attribute(instruction: Decoded) -> bool:
    return any(step.name == "SET_FUNCTION_ATTRIBUTE" for step in instruction.steps[:1])


class BytecodeReader:
    """Each instruction is the method of its name in lower case, after `op_`."""

    def __init__(self, code: CodeType, out: CFGBuilder) -> None:
        self.code, self.out = code, out
        own = code.co_varnames + tuple(name for name in code.co_cellvars if name not in code.co_varnames)
        self.variables = [Variable(name, name) for name in own]
        # The variable of an inlined comprehension can have the name of a free one.
        self.variables += [
            Variable(name, f"${name}." if name in own else name, True, True) for name in code.co_freevars
        ]
        self.stack: list[Operand] = []
        self.keywords: tuple[str, ...] = ()
        self.shadows = False  # whether there has been a `_Shadowed` on the stack
        self.cells: set[Register] = set()
        self.loaded_super: set[Operand] = set()
        self.reachable = True
        self.waiting: list[int] = []
        self.arrivals: dict[int, list[_Arrival]] = {}
        self.started: dict[int, tuple[int, list[Operand]]] = {}
        self.handlers: dict[int, tuple[Handler, list[Operand]]] = {}

    def read(self) -> list[BasicBlock]:
        for variable in self.variables:
            if variable.is_free:
                self.out.emit("free_cell", variable.register, name=variable.name)
        (instructions, labels), out = decode(self.code), self.out
        position = {instruction.offset: index for index, instruction in enumerate(instructions)}
        self.op_jump(0)
        # In order of offset, every path that brings its own values to a label arrives before the label is read.
        while self.waiting:
            start = heapq.heappop(self.waiting)
            self.start_at(start)
            index = position[start]
            while self.reachable:
                offset, line, steps, catch = instruction = instructions[index]
                if self.stack and type(top := self.stack[-1]) is _NewFunction and not _sets_attribute(instruction):
                    self.stack[-1] = self.complete(top)
                if offset in labels and offset != start:
                    self.op_jump(offset)
                    break
                out.line = line
                out.handler = self.handler_for(catch, instruction) if catch else None
                for name, arguments in steps:
                    if name not in _OPERATIONS:
                        raise Unreadable(Reason.CONSTRUCT(f"the bytecode instruction {name}"), line)
                    getattr(self, _OPERATIONS[name])(*arguments)
                index += 1
        return out.finish()

    def handler_for(self, catch: Catch, instruction: Decoded) -> Handler | None:
        kept = self.stack[: catch.depth]
        if catch.target not in self.handlers:
            handler = self.out.new_handler()
            self.handlers[catch.target] = handler, kept
            offset = [NONE] if catch.pushes_offset else []
            self.arrive(catch.target, handler.block, [*kept, *offset, handler.target])
        handler, expected = self.handlers[catch.target]
        if kept == expected:
            return handler
        # On the way out of a handler CPython shuffles the slots that the next one relies on, but cannot fail there.
        self.require(all(step.name in ("SWAP", "POP_TOP", "JUMP") for step in instruction.steps))
        return None

    def require(self, condition: bool) -> None:
        if not condition:
            raise Unreadable(Reason.CONSTRUCT("bytecode that CPython's compiler does not produce"), self.out.line)

    # Labels

    def arrive(self, offset: int, block: int, stack: list[Operand]) -> None:
        if offset not in self.arrivals:
            heapq.heappush(self.waiting, offset)
        self.arrivals.setdefault(offset, []).append(_Arrival(block, stack, self.out.handler, self.out.line))

    def edge_to(self, offset: int, stack: list[Operand]) -> int:
        """The block to jump to in order to reach `offset` with this stack."""
        if offset in self.started:
            block, expected = self.started[offset]
            self.require(stack == expected)
        else:
            block = self.out.new_block()
            self.arrive(offset, block, list(stack))
        return block

    def start_at(self, offset: int) -> None:
        arrivals = self.arrivals[offset]
        if len(arrivals) == 1 and offset not in self.handlers:  # as after most branches, which need no other block
            block, self.stack, self.out.handler, self.out.line = arrivals[0]
        else:
            block = self._merge(arrivals)
        self.started[offset] = block, list(self.stack)
        self.out.current, self.reachable = block, True
        if offset in self.handlers:
            self.out.handler = None
            self.out.drop_after_error(self.handlers[offset][0])

    def _merge(self, arrivals: list[_Arrival]) -> int:
        """A slot keeps its operand if all arrivals agree on it. Otherwise each moves its own to a new register."""
        block, slots = self.out.new_block(), zip(*(arrival.stack for arrival in arrivals))
        self.stack = [values[0] if len(set(values)) == 1 else self.out.temporary() for values in slots]
        for arrival in arrivals:
            self.out.current, stack, self.out.handler, self.out.line = arrival
            self.require(len(stack) == len(self.stack))
            for merged, value in zip(self.stack, stack):
                if isinstance(merged, str) and merged != value:
                    self.require(value is not NULL and not isinstance(value, _Shadowed | _NewFunction))
                    self.out.move(merged, value)
            self.out.jump(block)
        return block

    # The stack

    def pop(self, count: int) -> list[Operand]:
        values = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return values

    def pop_constant(self) -> Any:
        constant = self.stack.pop()
        assert isinstance(constant, Immediate)
        return constant.value

    def op_pop_top(self) -> None:
        value = self.stack.pop()
        self.require(not isinstance(value, _Shadowed))
        self.out.drop(value)

    def op_push_null(self) -> None:
        self.stack.append(NULL)

    def op_load_const(self, value: Any) -> None:
        self.stack.append(Immediate(value))

    def op_copy(self, depth: int) -> None:
        self.stack.append(self.stack[-depth])

    def op_swap(self, depth: int) -> None:
        self.stack[-1], self.stack[-depth] = self.stack[-depth], self.stack[-1]

    # Variables

    def variable(self, number: int, is_cell: bool = False) -> Variable:
        if not (self.shadows or is_cell or self.variables[number].is_cell):
            return self.variables[number]
        name, register, _, is_free = self.variables[number]
        for slot in self.stack if self.shadows else ():
            if isinstance(slot, _Shadowed) and slot.value == number:
                register, is_free = slot.register, False
        return Variable(name, register, is_cell, is_free)

    def frame_variables(self) -> dict[str, Variable]:
        found = map(self.variable, range(len(self.variables)))
        return {each.name: each._replace(is_cell=each.is_free or each.register in self.cells) for each in found}

    def op_load_fast(self, number: int) -> None:
        self.stack.append(self.out.load(self.variable(number)))

    def op_store_fast(self, number: int) -> None:
        value = self.stack.pop()
        if isinstance(value, _Shadowed):
            self.out.drop(value.register)
        else:
            self.out.store(self.variable(number), value)

    def op_delete_fast(self, number: int) -> None:
        self.out.delete(self.variable(number))

    def op_load_fast_and_clear(self, number: int) -> None:
        self.shadows = True
        self.stack.append(_Shadowed(number, self.out.comprehension_variable(self.variables[number].name)))

    def op_make_cell(self, number: int) -> None:
        variable = self.variable(number)
        self.cells.add(variable.register)
        is_parameter = variable.register in parameter_names(self.code)
        self.out.make_cell(variable.register, variable.register if is_parameter else UNBOUND)

    def op_load_deref(self, number: int) -> None:
        self.stack.append(self.out.load(self.variable(number, is_cell=True)))

    def op_store_deref(self, number: int) -> None:
        self.out.store(self.variable(number, is_cell=True), self.stack.pop())

    def op_delete_deref(self, number: int) -> None:
        self.out.delete(self.variable(number, is_cell=True))

    def op_load_global(self, name: str) -> None:
        self.stack.append(self.out.load(name))
        if name == "super":
            self.loaded_super.add(self.stack[-1])

    def op_load_globals(self) -> None:
        self.stack.append(self.out.value("globals"))

    def op_store_global(self, name: str) -> None:
        self.out.store(name, self.stack.pop())

    def op_delete_global(self, name: str) -> None:
        self.out.delete(name)

    # Operations

    def op_apply(self, function: Callable[..., Any], count: int) -> None:
        self.stack.append(self.out.call(function, *self.pop(count)))

    def op_perform(self, function: Callable[..., Any], *order: int) -> None:
        values = self.pop(len(order))
        self.out.effect(function, *(values[place] for place in order))

    def op_fill(self, function: Callable[..., Any], count: int, depth: int) -> None:
        values = self.pop(count)
        self.out.effect(function, self.stack[-depth], *values)

    def op_to_bool(self) -> None:
        self.stack.append(self.out.truth(self.stack.pop()))

    def op_contains_op(self, negated: int) -> None:
        item, container = self.pop(2)
        self.stack.append(self.out.contains(container, item, bool(negated)))

    def op_build_const_key_map(self, count: int) -> None:
        pairs = zip(map(Immediate, self.pop_constant()), self.pop(count))
        self.stack.append(self.out.call(protocol.build_dict, *(part for pair in pairs for part in pair)))

    def op_unpack_sequence(self, count: int) -> None:
        self.stack += reversed(self.out.unpack(self.stack.pop(), count))

    def op_unpack_ex(self, counts: int) -> None:
        self.stack += reversed(self.out.unpack(self.stack.pop(), counts & 0xFF, counts >> 8))

    def op_import_name(self, name: str) -> None:
        level, members = self.pop(2)
        self.stack.append(self.out.import_name(name, members, level))

    # Functions

    def op_kw_names(self) -> None:
        self.keywords = self.pop_constant()

    def op_call(self, count: int) -> None:
        operands = [operand for operand in self.pop(count + 2) if operand is not NULL]
        if len(operands) == 1 and operands[0] in self.loaded_super:
            operands += self.super_arguments()
        self.stack.append(frames.emit_call(self.out, operands[0], operands[1:], self.keywords, self.frame_variables))
        self.keywords = ()

    def super_arguments(self) -> list[Operand]:
        if "__class__" not in self.code.co_freevars or not self.code.co_argcount:
            return []
        owner = next(variable for variable in self.variables if variable.name == "__class__" and variable.is_free)
        instance = self.variable(0, is_cell=self.code.co_varnames[0] in self.code.co_cellvars)
        return [self.out.load(owner), self.out.load(instance)]

    def op_call_function_ex(self) -> None:
        first, second, arguments, keywords = self.pop(4)
        if keywords is NULL:
            keywords = self.out.call(protocol.build_dict)
        function = second if first is NULL else first
        self.stack.append(self.out.call(protocol.call_unpacked, function, arguments, keywords))

    def op_make_function(self) -> None:
        self.stack.append(_NewFunction(self.pop_constant()))

    def op_set_function_attribute(self, flag: int) -> None:
        function = self.stack.pop()
        assert isinstance(function, _NewFunction)
        function.attributes[flag] = self.stack.pop()
        self.stack.append(function)

    def complete(self, function: _NewFunction) -> Register:
        defaults, keyword_defaults, cells = (function.attributes.get(flag, NONE) for flag in (1, 2, 8))
        annotations = function.attributes.get(4) or function.attributes.get(16, NONE)
        return self.out.make_function(Immediate(function.value), defaults, keyword_defaults, cells, annotations)

    # Control

    def op_jump(self, offset: int) -> None:
        self.out.jump(self.edge_to(offset, self.stack))
        self.reachable = False

    def op_jump_if(self, offset: int, wanted: bool) -> None:
        value = self.stack.pop()
        taken, following = self.edge_to(offset, self.stack), self.out.new_block()
        self.out.branch(value, *((taken, following) if wanted else (following, taken)))
        self.out.current = following

    def op_for_iter(self, offset: int) -> None:
        _, item = self.out.start_loop(self.stack[-1], self.edge_to(offset, self.stack[:-1]))
        self.stack.append(item)

    def op_yield_each(self) -> None:
        """`yield from`, as a loop. Nothing is ever sent to a generator that is compiled."""
        iterator, done = self.stack.pop(), self.out.new_block()
        head, item = self.out.start_loop(iterator, done)
        self.out.effect(protocol.yield_value, item)
        self.out.jump(head)
        self.out.current = done
        self.stack.append(NONE)

    def op_return_value(self) -> None:
        self.out.terminate(ReturnValue(self.stack.pop(), self.out.line))
        self.reachable = False

    def op_raise_varargs(self, count: int) -> None:
        operands = self.pop(count)
        match operands:
            case [Immediate(value)] if value is AssertionError:  # An `assert` with no message.
                operands = [self.out.call(AssertionError)]
        self.out.terminate(Throw(tuple(operands), self.out.line))
        self.reachable = False

    def op_reraise(self) -> None:
        self.out.reraise(self.stack.pop())
        self.reachable = False

    def op_with_except_start(self, depth: int) -> None:
        self.stack.append(self.out.exit_with_error(self.stack[-depth], self.stack[-1]))


_OPERATIONS = {name[3:].upper(): name for name in vars(BytecodeReader) if name.startswith("op_")}
