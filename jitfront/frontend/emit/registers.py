"""Where registers live: a variable in a slot of the frame, under its own name, and a temporary on the value stack.

So a callee that looks at the frame finds only the user's variables, and an exception frees the temporaries.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from types import CodeType

from jitfront.frontend import protocol
from jitfront.frontend.cfg import (
    BasicBlock,
    Immediate,
    Instruction,
    Next,
    Operand,
    Register,
    exits,
    parameter_names,
    registers_read,
    reverse_postorder,
    successors,
)

Access = tuple[Sequence[Register], Sequence[Register]]
"""What a step reads, and what it then writes."""

LastUses = tuple[set[Register], set[Register]]
"""The values that a step is the last to read, and those that it writes in vain."""

_SCRATCH = "$scratch"


def last_uses(steps: Sequence[Access], live_out: Iterable[Register], pinned: Collection[Register]) -> list[LastUses]:
    """For each step of a block. A `pinned` register is needed throughout."""
    live, found = {*live_out, *pinned}, []
    for reads, writes in reversed(steps):
        unused = {*writes} - live
        live.difference_update(writes)
        if pinned:
            live.update(pinned)
        found.append(({*reads} - live, unused))
        live.update(reads)
    return found[::-1]


def is_unbound(operand: Operand) -> bool:
    return isinstance(operand, Immediate) and operand.value is protocol.UNBOUND


class RegisterFacts:
    """Liveness, slots and definite assignment, for the blocks that `start` reaches."""

    def __init__(self, code: CodeType, blocks: Sequence[BasicBlock], start: int) -> None:
        self.order = reverse_postorder(blocks, start)
        self.blocks = {number: blocks[number] for number in self.order}
        self.parameters = parameter_names(code)
        self._instructions = [step for block in self.blocks.values() for step in block.instructions]
        heads = [end for block in blocks if isinstance(end := block.terminator, Next)]
        self.iterators = {head.iterator for head in heads}
        self.received = {head.target for head in heads} | {b.handler.target for b in self.blocks.values() if b.handler}
        """The registers that a jump writes."""
        self._accesses = {number: _accesses(block) for number, block in self.blocks.items()}
        named = dict.fromkeys(r for steps in self._accesses.values() for step in steps for part in step for r in part)
        self.temporaries = {r for r in (*named, *self.parameters) if r.startswith("$") and "." not in r}
        self.temporaries |= self.iterators | self.received
        self.live_in = self._liveness()
        self.last_uses = {n: last_uses(self._accesses[n], self.live_out(n), self.on_error(n)) for n in self.order}
        self._assign_slots(code, [register for register in named if register not in self.temporaries])
        self._carriers = self._find_carriers()
        self.bound_in = self._definite_assignment()

    # Liveness

    def on_error(self, number: int) -> set[Register]:
        handler = self.blocks[number].handler
        return self.live_in[handler.block] - {handler.target} if handler else set()

    def live_out(self, number: int) -> set[Register]:
        end = self.blocks[number].terminator
        if isinstance(end, Next):
            return self.live_in[end.body] - {end.target} | self.live_in[end.done]
        return set().union(*(self.live_in[following] for following in successors(end)))

    def _liveness(self) -> dict[int, set[Register]]:
        """Unlike `live_registers`, this keeps no set per instruction, and leaves out the function's own variables."""
        self.live_in, written = {}, {}
        for number, steps in self._accesses.items():
            live: set[Register] = set()
            for reads, writes in reversed(steps):
                live.difference_update(writes)
                live.update(reads)
            self.live_in[number] = {r for r in live if r in self.temporaries or r.startswith("$")}
            written[number] = {register for _, writes in steps for register in writes}
        changed = True
        while changed:
            changed = False
            for number in reversed(self.order):
                if new := (self.live_out(number) - written[number] | self.on_error(number)) - self.live_in[number]:
                    self.live_in[number] |= new
                    changed = True
        return self.live_in

    # Slots

    def _assign_slots(self, code: CodeType, variables: list[Register]) -> None:
        free = {step.target: step.name for step in self._instructions if step.opcode == "free_cell"}
        names = self._comprehension_names([r for r in variables if r not in free], {*variables, *code.co_freevars})
        if names:
            written = {*_variable_names(code)}
            names = {register: name for register, name in names.items() if name in written}
        own = (names.get(register, register) for register in variables if register not in free)
        self.names = [*dict.fromkeys((*self.parameters, *code.co_varnames, *own))]
        """The name of each slot. Those of the free variables come after these."""
        if code.co_freevars:
            self.scratch_slot()  # It could not be added later without moving them.
        numbers = {name: number for number, name in enumerate(self.names)}
        self.first_free = len(self.names)
        self.slots = {r: numbers[names.get(r, r)] for r in (*self.parameters, *variables) if r in numbers or r in names}
        self.free_slots = {name: self.first_free + place for place, name in enumerate(code.co_freevars)}
        self.slots.update((r, self.free_slots[name]) for r, name in free.items() if r and r not in self.temporaries)
        self.cells = {r for r in (*self._cell_registers(), *free) if isinstance(r, str) and r in self.slots}
        shown = self.cells | (self.slots.keys() & code.co_cellvars)
        self.cell_slots = {self.slots[register] for register in shown} - {*self.free_slots.values()}

    def scratch_slot(self) -> int:
        """It is unbound whenever other code runs. A slot makes each call dearer, so it is added on demand."""
        if _SCRATCH not in self.names:
            self.names.append(_SCRATCH)
        return self.names.index(_SCRATCH)

    def _cell_registers(self) -> Iterable[Operand | None]:
        made = set()
        for step in self._instructions:
            match step.operands:
                case (Immediate(protocol.make_cell), _):
                    made.add(step.target)
                case (Immediate(protocol.load_cell | protocol.store_cell), cell, *_):
                    yield cell
                case (source,) if source in made:
                    yield step.target

    def _comprehension_names(self, variables: list[Register], taken: set[str]) -> dict[Register, str]:
        """The variable `$x.7` of a comprehension has the slot `x`, unless something else needs that at the time."""
        names = {r: r[1:].partition(".")[0] for r in variables if r.startswith("$") and r not in self.parameters}
        taken = {*taken, *self.parameters}
        for number, steps in self._accesses.items() if len({*names.values()}) < len(names) else ():
            pinned = self.on_error(number) & names.keys()
            live = self.live_out(number) & names.keys()
            for reads, writes in reversed(steps):
                for register in names.keys() & writes:
                    live.discard(register)
                    taken.update(
                        names[other] for other in (live | pinned) - {register} if names[other] == names[register]
                    )
                live |= names.keys() & reads
        return {register: name for register, name in names.items() if name not in taken}

    # What is bound

    def may_be_unbound(self, source: Operand) -> bool:
        """Whether a `move` from it may carry `protocol.UNBOUND`."""
        if isinstance(source, Immediate):
            return source.value is protocol.UNBOUND
        return source in self._carriers or source not in self.temporaries

    def _find_carriers(self) -> set[Register]:
        """The parameters, and the temporaries that may hold `protocol.UNBOUND`."""
        self._carriers = {*self.parameters}
        moves = [step for step in self._instructions if step.opcode == "move" and step.target in self.temporaries]
        while new := {m.target for m in moves if m.target and self.may_be_unbound(m.operands[0])} - self._carriers:
            self._carriers |= new
        return self._carriers

    def note_bindings(self, step: Instruction, bound: set[int | Register]) -> None:
        """Updates the slots and iterators that surely have a value."""
        if step.opcode == "load_local" and (source := step.operands[0]) in self.slots:
            bound.add(self.slots[source])
        if step.target in self.iterators:
            (bound.discard if step.opcode == "move" and is_unbound(step.operands[0]) else bound.add)(step.target)
        elif step.target in self.slots and step.target not in self.temporaries:
            unbinds = step.opcode == "move" and self.may_be_unbound(step.operands[0])
            if unbinds and step.target in self.cells:  # A lost cell is replaced by an empty one.
                unbinds = is_unbound(step.operands[0])
            (bound.discard if unbinds else bound.add)(self.slots[step.target])

    def _definite_assignment(self) -> dict[int, set[int | Register]]:
        at_start: set[int | Register] = {*range(len(self.parameters)), *self.free_slots.values()}
        bound_in = {self.order[0]: at_start | self.iterators.intersection(self.parameters)}
        waiting = {self.order[0]}
        while waiting:
            for number in filter(waiting.__contains__, self.order):
                waiting.remove(number)
                block, bound, throughout = self.blocks[number], set(bound_in[number]), set(bound_in[number])
                for step in block.instructions:
                    self.note_bindings(step, bound)
                    if block.handler and step.opcode == "move":
                        throughout &= bound
                for place, following in enumerate(exits(block)):
                    arriving = throughout if place == len(successors(block.terminator)) else bound
                    if isinstance(block.terminator, Next) and place == 1:
                        arriving = bound - {block.terminator.iterator}
                    if following not in bound_in or not bound_in[following] <= arriving:
                        bound_in[following] = bound_in.get(following, arriving) & arriving
                        waiting.add(following)
        return bound_in


def _variable_names(code: CodeType) -> Iterator[str]:
    yield from code.co_varnames + code.co_cellvars
    for inner in code.co_consts:  # Before 3.12, a comprehension is one of these.
        if type(inner) is CodeType:
            yield from _variable_names(inner)


def _accesses(block: BasicBlock) -> list[Access]:
    steps: list[Access] = [
        ([operand for operand in step.operands if isinstance(operand, str)], (step.target,) if step.target else ())
        for step in block.instructions
    ]
    return [*steps, (registers_read(block.terminator), ())]
