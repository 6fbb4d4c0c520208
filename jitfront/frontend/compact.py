"""Reads the library's bytecode into a CFG that holds little but its calls, and so is half the usual size.

Python never resumes in the library, and its globals need no guards. So variables and globals are operands themselves,
and no instruction loads them.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Mapping
from enum import EnumType
from types import CodeType, ModuleType
from typing import Any

from jitfront.frontend.builder import CFGBuilder
from jitfront.frontend.bytecode import NULL, BytecodeReader
from jitfront.frontend.cfg import BasicBlock, Immediate, Operand, Register, parameter_names


class GlobalPath(Immediate):
    """Its `value` is a path, such as `("np", "exp")`. Each compilation looks it up, so none sees an outdated object."""

    def find(self, namespace: Mapping[str, Any]) -> Any:
        name, *members = self.value
        found = namespace[name] if name in namespace else getattr(builtins, name)
        for member in members:
            found = getattr(found, member)
        return found


def read_compactly(code: CodeType, namespace: Mapping[str, Any]) -> list[BasicBlock]:
    return _CompactReader(code, namespace).read()


class _CompactBuilder(CFGBuilder):
    def truth(self, value: Operand) -> Operand:
        return self.call(operator.truth, value) if type(value) is GlobalPath else super().truth(value)

    def redirect(self, result: Operand, target: Register) -> bool:
        """Have the last instruction write to `target`, if it is the one that gives `result`."""
        steps = self._blocks[self.current].instructions
        if self.handler or not steps or steps[-1].target != result:
            return False
        steps[-1] = steps[-1]._replace(target=target)
        return True


class _CompactReader(BytecodeReader):
    out: _CompactBuilder

    def __init__(self, code: CodeType, namespace: Mapping[str, Any]) -> None:
        super().__init__(code, _CompactBuilder(code))
        self.namespace = namespace
        # The variables that are sure to have a value. A loop takes over the iterator in a comprehension's `.0`.
        self.bound = frozenset(parameter_names(code)) - {".0"} | {x.register for x in self.variables if x.is_free}
        self.bound_at: dict[int, frozenset[Register]] = {}

    def arrive(self, offset: int, block: int, stack: list[Operand]) -> None:
        super().arrive(offset, block, stack)
        self.bound_at[offset] = self.bound_at.get(offset, self.bound) & self.bound

    def start_at(self, offset: int) -> None:
        super().start_at(offset)
        self.bound = self.bound_at[offset]

    def op_load_fast(self, number: int) -> None:
        if (register := self.variable(number).register) in self.bound:
            self.stack.append(register)
        else:
            super().op_load_fast(number)

    def op_store_fast(self, number: int) -> None:
        variable, value = self.variable(number), self.stack[-1]
        if variable.register != variable.name or type(value) not in (str, Immediate, GlobalPath):
            return super().op_store_fast(number)  # the variable of an inlined comprehension
        self.stack.pop()
        self._spill(variable.register)
        self.bound |= {variable.register}
        if value in self.stack or value in self.bound or not self.out.redirect(value, variable.register):
            self.out.move(variable.register, value)

    def op_delete_fast(self, number: int) -> None:
        self._spill(register := self.variable(number).register)
        super().op_delete_fast(number)
        self.bound -= {register}

    def op_make_cell(self, number: int) -> None:
        super().op_make_cell(number)
        if (variable := self.variable(number)).register == variable.name:
            self.bound |= {variable.register}

    def _spill(self, register: Register) -> None:
        """The stack keeps the value of a variable that is about to change, as in `a, b = b, a`."""
        if register in self.stack:
            copy = self.out.value("move", register)
            self.stack[:] = [copy if slot == register else slot for slot in self.stack]

    def op_load_global(self, name: str) -> None:
        self.stack.append(GlobalPath((name,)))

    def op_apply(self, function: Callable[..., Any], count: int) -> None:
        if function is getattr and type(path := self.stack[-2]) is GlobalPath and path.value[0] in self.namespace:
            owner, name = path.find(self.namespace), self.stack[-1]
            if type(owner) in (ModuleType, EnumType) and isinstance(name, Immediate) and hasattr(owner, name.value):
                self.stack[-2:] = [GlobalPath((*path.value, name.value))]
                return
        super().op_apply(function, count)

    def op_call(self, count: int) -> None:
        """The library uses neither `super` nor its own frame."""
        operands = [operand for operand in self.pop(count + 2) if operand is not NULL]
        self.stack.append(self.out.value("call", *operands, keywords=self.keywords))
        self.keywords = ()
