"""Generates a continuation: a Python function that runs a CFG from a given instruction.

Python has no goto. A block with one way in is nested where it is reached; any other is a *section*, guarded by a test
of the label variable. Sections follow each other in block order, and a `while` surrounds the span of each backward
jump. So a loop can be entered anywhere, and an iteration costs only a few integer tests.
"""

from __future__ import annotations

import ast
import inspect
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from types import CellType, CodeType
from typing import NamedTuple

from jitfront.frontend import protocol
from jitfront.frontend.cfg import (
    CFG,
    BasicBlock,
    Branch,
    Goto,
    Instruction,
    Live,
    Next,
    Register,
    ReturnValue,
    Throw,
    exits,
    live_registers,
    parameter_names,
    reverse_postorder,
    successors,
)
from jitfront.frontend.statement_writer import FUNCTION, NameTable, StatementWriter
from jitfront.frontend.syntax import (
    assign,
    call,
    catch_all,
    compare,
    compile_function,
    define,
    inner_code,
    load,
    on_line,
    placed_at,
    store,
)

_REGISTERS, _CALLEE, _LABEL, _HANDLER = "$registers", "$callee", "$label", "$handler"
_ENTRY = _NO_HANDLER = -1
_DEEPEST_BRANCH = 16
_DEEPEST_LOOP = 10  # CPython allows 20 nested loops and `try` blocks.


class Continuation(NamedTuple):
    """The code takes the user's function, a dict of bound registers, and what stands for the suspended call."""

    code: CodeType
    closure: tuple[CellType, ...]


def generate(cfg: CFG, block: int, index: int, suspended: bool) -> Continuation:
    """If `suspended`, the step at `index` is replaced by a call of the code's third argument."""
    first = cfg.blocks[block]
    instructions = first.instructions[index:]
    if suspended:
        target, line = (instructions[0].target, instructions[0].line) if instructions else (None, first.terminator.line)
        instructions[:1] = [Instruction("call", target, (_CALLEE,), line)]
    live = live_registers(cfg)
    at_entry = live[block][index:] + live[block][-1:]  # One more, for a call made in place of the terminator.
    return _Generator(cfg, replace(first, instructions=instructions), [*live, at_entry]).continuation()


def generate_whole(cfg: CFG) -> Continuation:
    """The code has the parameters of `cfg.code`, and finds the user's function in a free variable."""
    live = live_registers(cfg)
    return _Generator(cfg, cfg.blocks[0], [*live, live[0]]).continuation(whole=True)


def _repeat(condition: ast.expr, body: list[ast.stmt]) -> ast.stmt:
    """CPython 3.11 only specialises a running loop that jumps back unconditionally."""
    return ast.While(ast.Constant(True), [ast.If(condition, body, [ast.Break()])], [])


class _Generator:
    def __init__(self, cfg: CFG, entry: BasicBlock, live: list[list[Live]]) -> None:
        self.code, self.names = cfg.code, NameTable(cfg)
        self.blocks = [*cfg.blocks, entry]
        self.order = reverse_postorder(self.blocks, _ENTRY)
        self.handlers = {handler.block: handler for n in self.order if (handler := self.blocks[n].handler)}
        self.entries = Counter(following for n in self.order for following in successors(self.blocks[n].terminator))
        self.live = live
        self.sections: dict[int, list[ast.stmt]] = {}
        self.waiting = [_ENTRY, *self.handlers]
        self.section = _ENTRY
        self.loop_ends: dict[int, int] = {}

    def continuation(self, whole: bool = False) -> Continuation:
        while self.waiting:
            self.section = self.waiting.pop()
            if self.section not in self.sections:
                self.sections[self.section] = self.block(self.section, set(self.live[self.section][0]), 0)
        body = self.arrange(sorted(self.sections), 0)
        if self.handlers:
            body = [ast.While(ast.Constant(True), [catch_all(body, self.dispatch_exception())], [])]
        if self.names.iterators:
            # A traceback keeps this frame alive, but must not keep an abandoned generator open.
            clear = ast.Assign([store(iterator) for iterator in sorted(self.names.iterators)], ast.Constant(None))
            body = [catch_all(body, [clear, ast.Raise()])]
        start = [assign(_LABEL, ast.Constant(_ENTRY)), assign(_HANDLER, ast.Constant(_NO_HANDLER))]
        function = define("$run", [FUNCTION, _REGISTERS, _CALLEE], [*self.load_registers(), *start, *body])
        constants = self.names.constants
        if whole:
            constants[FUNCTION] = None
            function = define("$run", list(map(self.names.register, parameter_names(self.code))), [*start, *body])
        code = inner_code(compile_function(define("scope", list(constants), [function]), self.code.co_firstlineno))
        if whole:
            code = code.replace(
                co_argcount=self.code.co_argcount,
                co_posonlyargcount=self.code.co_posonlyargcount,
                co_kwonlyargcount=self.code.co_kwonlyargcount,
                co_flags=code.co_flags | self.code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
            )
        closure = tuple(CellType(constants[name]) for name in code.co_freevars)
        return Continuation(placed_at(code, self.code, code.co_firstlineno), closure)

    def load_registers(self) -> Iterator[ast.stmt]:
        registers = {*self.code.co_varnames, *self.code.co_cellvars, *self.names.iterators, *self.live[_ENTRY][0]}
        for register in sorted(registers):
            key = ast.Constant(register)
            given = compare(key, ast.In, load(_REGISTERS))
            value = call(self.names.constant(dict.pop), load(_REGISTERS), key)
            yield ast.If(given, [assign(self.names.register(register), value)], [])

    def block(self, number: int, held: set[Register], depth: int) -> list[ast.stmt]:
        block = self.blocks[number]
        end, states = block.terminator, self.live[number]
        afterwards = Live().union(*(self.live[following][0] for following in exits(block)))
        writer = StatementWriter(self.names, self.code, set(filter(self.names.is_temporary, held)))
        if self.handlers:
            handler = block.handler.block if block.handler else _NO_HANDLER
            writer.write(end.line, assign(_HANDLER, ast.Constant(handler)))
        writer.release(states[0], end.line)
        for instruction, live in zip(block.instructions, states[1:]):
            writer.instruction(instruction, live)

        def go(target: int) -> list[ast.stmt]:
            writer.flush()
            return self.go(target, writer.held, depth + 1, end.line)

        match end:
            case Goto():
                writer.write(end.line, *go(end.block))
            case Branch():
                (condition,) = writer.take([end.condition], afterwards)
                writer.write(end.line, ast.If(condition, go(end.if_true), go(end.if_false)))
            case Next():
                # A `for` statement would call `__iter__` again, which many iterators take as a rewind.
                target, nothing = self.names.register(end.target), self.names.constant(protocol.UNBOUND)
                advance = call(self.names.constant(next), load(self.names.register(end.iterator)), nothing)
                done = [assign(end.iterator, ast.Constant(None)), *go(end.done)]
                writer.held.add(end.target)
                test = ast.If(compare(load(target), ast.Is, nothing), done, go(end.body))
                writer.write(end.line, assign(target, advance), test)
            case ReturnValue():
                writer.write(end.line, ast.Return(*writer.take([end.value], afterwards)))
            case Throw():
                writer.write(end.line, ast.Raise(*writer.take(end.operands, afterwards)))
        return writer.body

    def go(self, target: int, held: set[Register], depth: int, line: int) -> list[ast.stmt]:
        if self.entries[target] == 1 and depth <= _DEEPEST_BRANCH and target not in self.handlers:
            return self.block(target, held, depth)
        self.waiting.append(target)
        if target <= self.section:
            self.loop_ends[target] = max(self.section, self.loop_ends.get(target, target))
        writer = StatementWriter(self.names, self.code, set(held))
        writer.release(self.live[target][0], line)
        writer.write(line, assign(_LABEL, ast.Constant(target)))
        return writer.body

    def arrange(self, labels: list[int], depth: int) -> list[ast.stmt]:
        """The sections in order, inside the loops that their backward jumps need."""
        body: list[ast.stmt] = []
        while labels:
            head, count = labels[0], 1
            statements, line = self.sections[head], self.sections[head][0].lineno
            is_here = compare(load(_LABEL), ast.Eq, ast.Constant(head))
            last = self.loop_ends.pop(head, None)
            if last is None or depth >= _DEEPEST_LOOP:
                body.append(on_line(ast.If(is_here, statements, []), line))
            elif last == head:
                body.append(on_line(_repeat(is_here, statements), line))
            else:
                while count < len(labels) and labels[count] <= last:
                    last = max(last, self.loop_ends.get(labels[count], last))
                    count += 1
                inside = ast.Compare(ast.Constant(head), [ast.LtE(), ast.LtE()], [load(_LABEL), ast.Constant(last)])
                body.append(on_line(_repeat(inside, self.arrange(labels[:count], depth + 1)), line))
            labels = labels[count:]
        return body

    def dispatch_exception(self) -> list[ast.stmt]:
        """One `try` surrounds everything, so that an interrupt between two blocks finds its handler too."""
        body: list[ast.stmt] = [
            ast.If(compare(load(_HANDLER), ast.Eq, ast.Constant(_NO_HANDLER)), [ast.Raise()], []),
            assign(_LABEL, load(_HANDLER)),
        ]
        for number, handler in self.handlers.items():
            receive = assign(self.names.register(handler.target), call(self.names.constant(sys.exception)))
            body.append(ast.If(compare(load(_HANDLER), ast.Eq, ast.Constant(number)), [receive], []))
        return body
