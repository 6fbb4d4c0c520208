"""Writes a CFG for both front ends, so that a construct they share is lowered once."""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Callable
from types import CodeType
from typing import Any

from jitfront.frontend import protocol
from jitfront.frontend.cfg import (
    BasicBlock,
    Branch,
    Goto,
    Handler,
    Immediate,
    Instruction,
    Next,
    Opcode,
    Operand,
    Register,
    ReturnValue,
    Terminator,
    Throw,
)
from jitfront.frontend.simplify import simplify
from jitfront.records import NamedTuple

NONE = Immediate(None)
UNBOUND = Immediate(protocol.UNBOUND)

_GIVE_BOOL = (
    operator.truth,
    operator.not_,
    operator.is_,
    operator.is_not,
    operator.contains,
    protocol.exception_matches,
    protocol.is_sequence,
    protocol.is_mapping,
)


class Variable(NamedTuple):
    name: str
    register: Register
    is_cell: bool = False
    is_free: bool = False


class CFGBuilder:
    """Appends to one block at a time, on the current `line` and under the current `handler`."""

    def __init__(self, code: CodeType) -> None:
        self.line = code.co_firstlineno
        self.handler: Handler | None = None
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.names: dict[Operand, str] = {}  # what the user wrote for each value that was loaded, such as "np.exp"
        self._blocks: list[BasicBlock] = []
        self._numbers = itertools.count()
        self._bools: set[Operand] = set()
        self._scoped: dict[Register, Handler | None] = {}
        self.current, self._unreachable = self.new_block(), self.new_block()

    def finish(self) -> list[BasicBlock]:
        return simplify(self._blocks)

    def temporary(self) -> Register:
        return f"${next(self._numbers)}"

    def comprehension_variable(self, name: str) -> Register:
        register = f"${name}.{next(self._numbers)}"
        self._scoped[register] = self.handler
        self.move(register, UNBOUND)
        return register

    def drop(self, operand: Operand) -> None:
        """Ends the life of an iterator or a comprehension's variable, which may close a generator or a file."""
        if isinstance(operand, str) and operand in self._scoped:
            self.move(operand, UNBOUND)

    def drop_after_error(self, handler: Handler) -> None:
        for register in reversed(self._scoped):
            if self._scoped[register] == handler:
                self.drop(register)

    # Control

    def new_block(self) -> int:
        self._blocks.append(BasicBlock([], ReturnValue(NONE, self.line)))
        return len(self._blocks) - 1

    def new_handler(self) -> Handler:
        return Handler(self.new_block(), self.temporary())

    def _open_block(self) -> BasicBlock:
        """The block to append to: a new one if the handler has changed."""
        block = self._blocks[self.current]
        if block.handler is not self.handler and block.instructions and block.handler != self.handler:
            self.fall_into(self.new_block())
            block = self._blocks[self.current]
        block.handler = self.handler
        return block

    def terminate(self, terminator: Terminator) -> None:
        """Until `current` is set again, whatever is emitted is unreachable."""
        block = self._blocks[self.current]
        # A jump cannot fail. But an empty block may be all of a loop, where Ctrl-C needs the handler.
        if not isinstance(terminator, Goto) or (self.current and not block.instructions):
            block = self._open_block()
        block.terminator = terminator
        self.current = self._unreachable

    def jump(self, block: int) -> None:
        self.terminate(Goto(block, self.line))

    def fall_into(self, block: int) -> None:
        self.jump(block)
        self.current = block

    def branch(self, value: Operand, if_true: int, if_false: int) -> None:
        condition = self.truth(value)
        if isinstance(condition, Immediate):
            self.jump(if_true if condition.value else if_false)
        else:
            self.terminate(Branch(condition, if_true, if_false, self.line))

    def start_loop(self, iterator: Operand, done: int) -> tuple[int, Register]:
        """Opens the body of a `for` loop. Returns the loop's head and the item."""
        assert isinstance(iterator, str)
        head, body, item = self.new_block(), self.new_block(), self.temporary()
        self._scoped[iterator] = self.handler
        self.fall_into(head)
        self.terminate(Next(iterator, item, body, done, self.line))
        self.current = body
        return head, item

    def reraise(self, error: Operand) -> None:
        self.effect(protocol.reraise, error)
        self.terminate(Throw((error,), self.line))

    # Values

    def emit(
        self,
        opcode: Opcode,
        target: Register | None,
        *operands: Operand,
        name: str = "",
        keywords: tuple[str, ...] = (),
    ) -> None:
        self._open_block().instructions.append(Instruction(opcode, target, operands, self.line, name, keywords))

    def value(self, opcode: Opcode, *operands: Operand, name: str = "", keywords: tuple[str, ...] = ()) -> Register:
        target = self.temporary()
        self._open_block().instructions.append(Instruction(opcode, target, operands, self.line, name, keywords))
        return target

    def move(self, target: Register, value: Operand) -> None:
        self.emit("move", target, value)

    def call(self, function: Callable[..., Any], *arguments: Operand) -> Register:
        result = self.value("call", Immediate(function), *arguments)
        if function in _GIVE_BOOL:
            self._bools.add(result)
        elif function is getattr and arguments[0] in self.names and isinstance(member := arguments[1], Immediate):
            self.names[result] = f"{self.names[arguments[0]]}.{member.value}"
        return result

    def effect(self, function: Callable[..., Any], *arguments: Operand) -> None:
        self.emit("call", None, Immediate(function), *arguments)

    def truth(self, value: Operand) -> Operand:
        if isinstance(value, Immediate):
            return Immediate(bool(value.value))
        return value if value in self._bools else self.call(operator.truth, value)

    def contains(self, container: Operand, item: Operand, negated: bool) -> Register:
        found = self.call(operator.contains, container, item)
        return self.call(operator.not_, found) if negated else found

    def unpack(self, value: Operand, before: int, after: int | None = None) -> list[Register]:
        """One register per target. `after` counts the targets that follow a starred one."""
        if after is None:
            count, items = before, self.call(protocol.unpack, value, Immediate(before))
        else:
            count = before + 1 + after
            items = self.call(protocol.unpack_starred, value, Immediate(before), Immediate(after))
        return [self.call(operator.getitem, items, Immediate(index)) for index in range(count)]

    def exit_with_error(self, exit_method: Operand, error: Operand) -> Register:
        kind, traceback = self.call(type, error), self.call(getattr, error, Immediate("__traceback__"))
        return self.value("call", exit_method, kind, error, traceback)

    def import_name(self, name: str, members: Operand, level: Operand) -> Register:
        return self.call(protocol.import_name, self.value("globals"), Immediate(name), members, level)

    def make_function(
        self, code: Operand, defaults: Operand, keyword_defaults: Operand, cells: Operand, annotations: Operand
    ) -> Register:
        namespace = self.value("globals")
        return self.call(protocol.make_function, code, namespace, defaults, keyword_defaults, cells, annotations)

    # Variables. A bare name is a global.

    def make_cell(self, register: Register, content: Operand) -> None:
        self.move(register, self.call(protocol.make_cell, content))

    def load(self, variable: Variable | str) -> Register:
        name = variable if isinstance(variable, str) else variable.name
        if isinstance(variable, str):
            result = self.value("load_global", name=name)
        elif variable.is_cell:
            result = self.call(protocol.load_cell, variable.register, Immediate(name), Immediate(variable.is_free))
        else:
            result = self.value("load_local", variable.register, name=name)
        self.names[result] = name
        return result

    def peek(self, variable: Variable) -> Register:
        """Its value, or `UNBOUND`."""
        if variable.is_cell:
            return self.call(protocol.peek_cell, variable.register)
        return self.value("move", variable.register)

    def store(self, variable: Variable | str, value: Operand) -> None:
        if isinstance(variable, str):
            self.effect(operator.setitem, self.value("globals"), Immediate(variable), value)
        elif variable.is_cell:
            self.effect(protocol.store_cell, variable.register, value)
        else:
            self.move(variable.register, value)

    def delete(self, variable: Variable | str) -> None:
        if isinstance(variable, str):
            self.effect(protocol.delete_global, self.value("globals"), Immediate(variable))
        else:
            self.load(variable)
            self.store(variable, UNBOUND)
