"""Reads a loop's instructions to foresee how its state will change, since each surprise costs a try of the whole body.

A forecast that proves too wide would leave worse code. So it is checked, and specialising then starts again without it.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from types import FunctionType

import numpy as np

from jitfront.frontend import protocol
from jitfront.frontend.cfg import Immediate, Instruction, Next, Operand, Register
from jitfront.frontend.read import read_library
from jitfront.frontend.syntax import IN_PLACE
from jitfront.ir.types import F64, ScalarType
from jitfront.specialise.context import Context, Mark
from jitfront.specialise.lattice import join
from jitfront.specialise.populations import is_linked, with_stand_ins
from jitfront.specialise.state import Heap, Registers, State
from jitfront.specialise.templates import Phi, distinct, widened
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    External,
    Scalar,
    Virtual,
    VirtualContainer,
    as_scalar,
    children,
    class_of,
    example_of,
    home_of,
    made_by,
    options_of,
)

_PROMOTION, _REPLACEMENT = "a float becomes NumPy's", "a container gets new arrays"  # subjects for `Decisions`
_FLOAT64 = Scalar(Phi(F64), False)
_GIVE_PYTHON_NUMBERS = frozenset("float int len range round math item tolist shape size ndim".split())


class Forecast:
    """For the loop whose head is the context's position."""

    def __init__(self, ctx: Context, is_head: bool) -> None:
        self.ctx, self.activation, self.start = ctx, ctx.position.activation, ctx.state
        members = sorted(self.activation.structure.loops[ctx.position.block]) if is_head else []
        self.blocks = [self.activation.cfg.blocks[number] for number in members]
        self.steps = [step for block in self.blocks for step in block.instructions]
        is_users, decisions = self.activation.resumable, ctx.decisions
        promoted, refilled = (self._promoted(), self._refilled()) if is_users else ([], [])
        self.promoted = promoted if promoted and decisions.leave_to_run_time(_PROMOTION) else []
        self.refilled = refilled if refilled and decisions.leave_to_run_time(_REPLACEMENT) else []

    def second_state(self) -> State:
        """What the second iteration is expected to start from, with a phi for each value that is not known yet."""
        heap = {ref.number: _with_new_arrays(self.ctx.content(ref)) for ref in self.refilled}
        heap |= self._assigned_cells() if self.activation.library else {}
        links = self._links() if self.ctx.accesses.foreseen and not self.activation.library else {}
        if not (heap or self.promoted or links):
            return self.start
        registers = self.start.registers | dict.fromkeys(self.promoted, _FLOAT64) | links
        return self.start._replace(registers=registers, heap=self.start.heap | heap)

    def check(self, mark: Mark, head: State, ends: Sequence[State]) -> None:
        """After a try of the body, which began at the `mark` in the state `head`."""
        if self.promoted and not self._given_float64(mark).issuperset(self.promoted):
            self.ctx.decisions.take_back(_PROMOTION)
        for ref in self.refilled:
            later = [children(end.heap.get(ref.number, NONE)) for end in ends]
            for first, *others in zip(head.heap[ref.number].items, *later):
                if isinstance(first, Array) and all(x == first for x in others):
                    self.ctx.decisions.take_back(_REPLACEMENT)

    def _links(self) -> Registers:
        """The variables that walk over linked objects, as in `node = node.next`, with all that they were seen to be."""
        ctx, seen = self.ctx, dict[Operand | None, list[Abstract | None]]()
        for block in self.blocks:
            for place, step in enumerate(block.instructions):
                source = step.operands[0] if step.opcode in ("move", "load_local") else None
                found = seen.get(source, []) if isinstance(source, str) else ctx.history.profile.results(block, place)
                seen[step.target] = [*seen.get(step.target, ()), *found]
        links: Registers = {}
        for name, value in self.start.registers.items():
            templates = [x for x in distinct(with_stand_ins(ctx, seen.get(name, ()))) if x]
            options = [*options_of(value), *templates]
            if any(type(x) is External for x in options_of(value)) and templates:
                if all(x == NONE or (type(x) is External and is_linked(ctx, class_of(x))) for x in options):
                    links[name] = reduce(partial(join, ctx), templates)
        return links

    def _given_float64(self, mark: Mark) -> set[Register]:
        """The registers to which an instruction has given an `np.float64`, whatever they held before."""
        positions = (at for at, _, _ in self.ctx.ledger[mark.ledger :] if at.activation is self.activation and at.step)
        results = ((at.basic_block.instructions[at.step - 1].target, at.registers) for at in positions)
        return {name for name, registers in results if name and class_of(registers.get(name, NONE)) is np.float64}

    def _promoted(self) -> list[Register]:
        """The variables that start as a `float`, as in `total = 0.0`, and are given what comes of arrays."""
        registers = self.start.registers
        floats = [x.target for x in self.steps if x.target and class_of(registers.get(x.target, NONE)) is float]
        if not floats:
            return []
        types = {name: _numpy_types(self.ctx.reachable([value])) for name, value in registers.items()}
        if {type for found in types.values() for type in found if type.kind in "fc"} != {F64}:
            return []
        of_numpy = {name for name, found in types.items() if F64 in found}
        of_python: set[Register] = set()  # functions and sizes that end such a flow
        for block in self.blocks:
            for step in block.instructions:
                if step.target is None:
                    continue
                if self._gives_python_number(step) or (step.opcode == "call" and step.operands[0] in of_python):
                    of_python.add(step.target)
                elif not of_numpy.isdisjoint(step.operands):
                    of_numpy.add(step.target)
                elif step.calls(getattr) and step.operands[1] in of_python:  # as for `math.exp`
                    of_python.add(step.target)
            if isinstance(end := block.terminator, Next) and end.iterator in of_numpy:
                of_numpy.add(end.target)
        return [name for name in dict.fromkeys(floats) if name in of_numpy]

    def _gives_python_number(self, step: Instruction) -> bool:
        """Whether it loads such a function or attribute, or a helper that mentions `float` or `item`."""
        if step.calls(getattr):
            return isinstance(name := step.operands[2], Immediate) and name.value in _GIVE_PYTHON_NUMBERS
        if step.opcode != "load_global":
            return False
        helper = dict.get(example_of(self.activation.namespace).__globals__, step.name)
        converts = type(helper) is FunctionType and not {"float", "item", "math"}.isdisjoint(helper.__code__.co_names)
        return converts or step.name in _GIVE_PYTHON_NUMBERS

    def _refilled(self) -> list[VirtualContainer]:
        """The containers of arrays that get new items, as in `for k in m: m[k] = 0.9 * m[k] + g[k]`."""
        made, found = {step.target: step for step in self.steps}, []
        for step in (step for step in self.steps if step.calls(operator.setitem)):
            owner, key, value = (made.get(x) if isinstance(x, str) else None for x in step.operands[1:])
            if owner and key and value and not any(value.calls(update) for update in IN_PLACE.values()):
                ref = self.start.registers.get(owner.name) if owner.opcode == "load_local" else None
                if isinstance(ref, VirtualContainer) and Array in map(type, self.start.heap[ref.number].items):
                    found.append(ref)
        return found

    def _assigned_cells(self) -> Heap:
        """The numbers that are `nonlocal` in the closures that a loop of the library calls, or that those hold."""
        callees = (step.operands[0] for step in self.steps if step.opcode == "call")
        reached = self.ctx.reachable([self.start.registers.get(x, NONE) for x in callees if isinstance(x, str)])
        cells = (cell for x in reached if made_by(x, protocol.make_function) for cell in _cells_stored_by(x))
        contents = {cell.number: self.start.heap[cell.number] for cell in cells if isinstance(cell, VirtualContainer)}
        return {n: x.with_items(map(widened, x.items)) for n, x in contents.items() if all(map(as_scalar, x.items))}


def _numpy_types(values: Sequence[Abstract]) -> set[ScalarType]:
    arrays = {x.element for x in values if isinstance(x, Array)}
    return arrays | {x.type for x in values if isinstance(x, Scalar) and not x.python}


def _with_new_arrays(content: Virtual) -> Virtual:
    return content.with_items(Array(Phi(x.type), x.shape) if isinstance(x, Array) else x for x in content.items)


def _cells_stored_by(closure: Virtual) -> Iterator[Abstract]:
    code, cells = closure.items[0], children(closure.items[4])
    if isinstance(code, Const) and isinstance(home := home_of(closure), Const):
        blocks = read_library(code.value, home.value.__globals__).blocks
        stored = {x.operands[1] for block in blocks for x in block.instructions if x.calls(protocol.store_cell)}
        yield from (cell for name, cell in zip(code.value.co_freevars, cells) if name in stored)
