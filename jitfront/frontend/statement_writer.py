"""Turns the instructions of one block into Python statements."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, Immediate, Instruction, Live, Next, Operand, Register, parameter_names
from jitfront.frontend.syntax import (
    EVALUATION_ORDER,
    IN_PLACE,
    INLINE,
    assign,
    attribute,
    call,
    catch_all,
    compare,
    item,
    load,
    on_line,
    store,
)

FUNCTION = "$function"
"""The parameter of generated code that holds the user's function."""

_DEEPEST_EXPRESSION = 24
_AUGMENTED = {function: node for node, function in IN_PLACE.items()}
_WITH_SYNTAX = {id(x) for x in (*INLINE, *_AUGMENTED, getattr, setattr, protocol.unpack, protocol.reraise)}


class NameTable:
    """What generated code calls its registers and constants."""

    def __init__(self, cfg: CFG) -> None:
        instructions = (instruction for block in cfg.blocks for instruction in block.instructions)
        self._globals = {instruction.name for instruction in instructions if instruction.opcode == "load_global"}
        self.iterators = {end.iterator for block in cfg.blocks if isinstance(end := block.terminator, Next)}
        self.constants: dict[str, Any] = {}

    def is_temporary(self, register: Register) -> bool:
        """Iterators and the variables of comprehensions are not: they last until the CFG drops them."""
        return register.startswith("$") and "." not in register and register not in self.iterators

    def register(self, register: Register) -> str:
        return f"${register}$" if register in self._globals else register

    def constant(self, value: Any) -> ast.expr:
        """A free variable, since a literal would lose the object's identity and invite the compiler's warnings."""
        name = f"$constant{id(value)}"
        self.constants[name] = value
        return load(name)


class _Pending(NamedTuple):
    register: Register
    expression: ast.expr
    depth: int


class StatementWriter:
    """Nests a temporary's expression in its only use, when that keeps the order of evaluation.

    That is faster, and it frees each value when CPython would, which finalisers and NumPy's reuse of temporary arrays
    depend on. A temporary that does get a variable is cleared after its last use.
    """

    def __init__(self, names: NameTable, code: CodeType, held: set[Register]) -> None:
        self.names, self.code = names, code
        self.body: list[ast.stmt] = []
        self.held = held
        self._pending: list[_Pending] = []
        self._depth = 0

    def take(self, operands: Sequence[Operand], live: Live) -> list[ast.expr]:
        """Expressions for operands that will be evaluated in this order. `live` is what is needed afterwards."""
        expressions, self._depth = [], 0
        for operand in reversed(operands):
            if isinstance(operand, Immediate):
                expressions.append(self.names.constant(operand.value))
            elif self._is_latest(operand) and operand not in live and operands.count(operand) == 1:
                _, expression, depth = self._pending.pop()
                expressions.append(expression)
                self._depth = max(self._depth, depth)
            else:
                if any(pending.register == operand for pending in self._pending):
                    self.flush()
                expressions.append(load(self.names.register(operand)))
        return expressions[::-1]

    def _is_latest(self, register: Register) -> bool:
        return bool(self._pending) and self._pending[-1].register == register

    def flush(self) -> None:
        for register, expression, _ in self._pending:
            self.body.append(on_line(assign(register, expression), expression.lineno))
            self.held.add(register)
        self._pending.clear()

    def write(self, line: int, *statements: ast.stmt) -> None:
        self.flush()
        self.body += (on_line(statement, line) for statement in statements)

    def release(self, live: Live, line: int) -> None:
        if not self._pending and (dead := self.held - live):
            self.held -= dead
            self.write(line, ast.Assign([store(register) for register in sorted(dead)], ast.Constant(None)))

    def instruction(self, instruction: Instruction, live: Live) -> None:
        if self._update_in_place(instruction, live):
            return
        target, line = instruction.target, instruction.line
        result = self._translate(instruction, live)
        if result is None:
            pass
        elif target is None or (self.names.is_temporary(target) and target not in live):
            self.write(line, ast.Expr(result))
        elif not self.names.is_temporary(target):
            self.write(line, assign(self.names.register(target), result))
        else:
            self._pending.append(_Pending(target, on_line(result, line), self._depth + 1))
            if self._depth >= _DEEPEST_EXPRESSION:
                self.flush()
        self.release(live, line)

    def _update_in_place(self, instruction: Instruction, live: Live) -> bool:
        """Rewrites `t = x; t += y; x = t` as `x += y`, without which growing a string takes quadratic time."""
        if instruction.opcode != "move" or self._pending:
            return False
        (source,), variable = instruction.operands, self._target(instruction)
        match self.body[-2:]:
            case [ast.Assign([ast.Name(first)], ast.Name(name)), ast.AugAssign(ast.Name(second) as target)]:
                if first == second == source and source not in live and name == variable:
                    target.id = variable
                    del self.body[-2]
                    self.held.discard(first)
                    return True
        return False

    def _translate(self, instruction: Instruction, live: Live) -> ast.expr | None:
        """The instruction's value, or None if it has been written in full."""
        self._depth = 0
        match instruction.opcode, instruction.operands:
            case "move", (Immediate(protocol.UNBOUND),):
                self.write(instruction.line, *self._unbind(instruction))
                return None
            case "move", (str(source),) if not self.names.is_temporary(source) or source in parameter_names(self.code):
                copy = assign(self._target(instruction), load(self.names.register(source)))
                nothing, line = self.names.constant(protocol.UNBOUND), instruction.line
                target = self._target(instruction)
                self.write(line, catch_all([copy], [assign(target, nothing)]))
                if not self.names.is_temporary(target):
                    self.write(line, ast.If(compare(load(target), ast.Is, nothing), self._unbind(instruction), []))
                return None
            case "move" | "load_local", operands:
                return self.take(operands, live)[0]
            case "load_global", _:
                return load(instruction.name)
            case "globals", _:
                return attribute(load(FUNCTION), "__globals__")
            case "free_cell", _:
                position = ast.Constant(self.code.co_freevars.index(instruction.name))
                return item(attribute(load(FUNCTION), "__closure__"), position)
            case "call", (Immediate(function), *arguments) if id(function) in _WITH_SYNTAX and not instruction.keywords:
                order = EVALUATION_ORDER.get(function, range(len(arguments)))
                taken = dict(zip(order, self.take([arguments[position] for position in order], live)))
                return self._inline(instruction, function, [taken[position] for position in range(len(arguments))])
        return call(*self.take(instruction.operands, live), keywords=instruction.keywords)

    def _inline(self, instruction: Instruction, function: Any, arguments: list[ast.expr]) -> ast.expr | None:
        line, constants = instruction.line, [getattr(operand, "value", None) for operand in instruction.operands[1:]]
        if function is getattr:
            return attribute(arguments[0], str(constants[1]))
        if function is setattr:
            self.write(line, ast.Assign([ast.Attribute(arguments[0], str(constants[1]), ast.Store())], arguments[2]))
        elif function is protocol.unpack:
            parts = [f"{instruction.target}[{index}]" for index in range(constants[1] or 0)]
            self.write(line, ast.Assign([ast.Tuple([store(part) for part in parts], ast.Store())], arguments[0]))
            self.held.update(parts)
            return ast.Tuple([load(part) for part in parts], ast.Load())
        elif function is protocol.reraise:
            forget = ast.Expr(call(self.names.constant(_forget_latest_entry)))
            throw = ast.Expr(call(self.names.constant(function), *arguments))
            self.write(line, catch_all([throw], [forget, ast.Raise()]))
        elif function in _AUGMENTED:
            target = self._target(instruction)
            update = ast.AugAssign(store(target), _AUGMENTED[function](), arguments[1])
            self.write(line, assign(target, arguments[0]), update)
            self.held.add(target)
        elif isinstance(syntax := INLINE[function](*arguments), ast.expr):
            return syntax
        else:
            self.write(line, syntax)
        return None

    def _target(self, instruction: Instruction) -> str:
        assert instruction.target is not None
        return self.names.register(instruction.target)

    def _unbind(self, instruction: Instruction) -> list[ast.stmt]:
        name = self._target(instruction)
        return [assign(name, ast.Constant(None)), ast.Delete([ast.Name(name, ast.Del())])]


def _forget_latest_entry() -> None:
    """An exception that only passes through a cleanup already has this frame in its traceback."""
    _, error, traceback = sys.exc_info()
    assert error is not None and traceback is not None
    BaseException.with_traceback(error, traceback.tb_next)
