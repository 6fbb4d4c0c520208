"""What must not pass through native code, since the Python around it could tell that it had."""

from __future__ import annotations

import builtins
import operator
from collections import defaultdict
from collections.abc import Container
from types import ModuleType, NoneType
from typing import Any

import numpy as np

from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, Immediate, Instruction, Operand
from jitfront.specialise.examples import has_finaliser

_BY_VALUE = (int, float, complex, str, bytes, tuple, range, slice, np.generic)
_NUMBERS = {id(cls) for cls in (bool, int, float, np.int64, np.float64, NoneType, protocol.Unbound)}


def may_be_copied(value: Any) -> bool:
    """Whether a variable that now has this value may come back from native code holding an equal copy."""
    is_view = type(value) is np.ndarray and value.base is not None
    return is_view or issubclass(type(value), (*_BY_VALUE, NoneType, protocol.Unbound))


def needs_prompt_release(value: Any) -> bool:
    """Native code holds its arguments to the end. That shows if one has a finaliser, or locks another's buffer."""
    if id(cls := type(value)) in _NUMBERS:
        return False
    if cls is np.ndarray and value.base is not None:
        return type(value.base) is bytearray or needs_prompt_release(value.base)
    return cls is memoryview or has_finaliser(value)


class Comparisons:
    """The uses of `is` and `id` in a function that could tell a number, string or tuple from a copy of it."""

    def __init__(self, cfg: CFG, namespace: dict[str, Any]) -> None:
        steps = [(number, step) for number, block in enumerate(cfg.blocks) for step in block.instructions]
        self._sources: defaultdict[Operand | None, list[Operand]] = defaultdict(list)
        self._globals: dict[Operand | None, object] = {}
        for _, step in steps:
            if step.opcode in ("move", "load_local"):
                self._sources[step.target].append(step.operands[0])
            elif step.opcode == "load_global":
                self._globals[step.target] = namespace.get(step.name, getattr(builtins, step.name, 0))
            elif step.opcode == "call":
                self._note_member(step)
        self._operands = [(number, operand) for number, step in steps for operand in self._compared_by(step)]
        # As in `best is INFINITY`. Any loop or helper, in any function, might give back a copy of that.
        compared = map(self._globals.get, self.registers())
        self.has_float_sentinel = any(issubclass(type(value), (float, np.floating)) for value in compared)
        self._globals.clear()  # the program may drop them

    def _note_member(self, step: Instruction) -> None:
        """Such as `np.nan`, which counts as a global."""
        match step.operands:
            case Immediate(function), owner, Immediate(str(name)) if function is getattr:
                if type(module := self._globals.get(owner)) is ModuleType:
                    self._globals[step.target] = vars(module).get(name, 0)

    def _compared_by(self, step: Instruction) -> tuple[Operand, ...]:
        match step.opcode, *step.operands:
            case "call", Immediate(function), a, b if function is operator.is_ or function is operator.is_not:
                return () if self._is_never_copied(a) or self._is_never_copied(b) else (a, b)
            case "call", str(callee), a if self._globals.get(callee) is id:
                return (a,)
        return ()

    def _is_never_copied(self, operand: Operand) -> bool:
        value = operand.value if isinstance(operand, Immediate) else self._globals.get(operand, 0)
        return type(value) is bool or not issubclass(type(value), _BY_VALUE)

    def registers(self, ignored: Container[int] = ()) -> set[Operand]:
        """Those whose values are compared, outside the `ignored` blocks."""
        found: set[Operand] = set()
        pending = [operand for number, operand in self._operands if number not in ignored]
        while pending:
            if (operand := pending.pop()) not in found:
                found.add(operand)
                pending += self._sources.get(operand, ())
        return found
