"""The calls with which generated Python fills a profile."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, Immediate, Instruction, Operand, predecessors, successors
from jitfront.frontend.digests import code_digest
from jitfront.frontend.structure import structure_of
from jitfront.records import dataclass
from jitfront.specialise.examples import MAX_TUPLE, is_instance
from jitfront.specialise.heap_profile import is_due
from jitfront.specialise.profile import BlockProfile, Profile
from jitfront.specialise.sources import MAX_TUPLE_DEPTH

_NUMPY_CALL, _ELEMENTS_PER_STEP = 20, 32
_NOT_PROBED = {id(x) for x in (slice, operator.is_, operator.is_not, protocol.build_tuple, protocol.build_list)}
_NOT_PROBED.add(id(protocol.enter_context))  # Ctrl-C in its probe would skip the `__exit__`
_ONLY_FETCH = {id(x) for x in (getattr, operator.getitem, protocol.load_cell)}
_ONE_TEMPLATE = (bool, float, complex, type(None), np.number, np.bool_)


@dataclass(slots=True)
class Clock:
    """Counts work and not time, so that what gets compiled, and with it each result, is the same in every run."""

    steps: int = 0
    """Instructions that ran with probes."""
    bulk: float = 0
    """Work that no probe slows down, such as NumPy's, in the time of as many instructions."""


class Probes:
    """For one function."""

    def __init__(
        self, cfg: CFG, profile: Profile, clock: Clock, on_call: Callable[[], None], on_return: Callable[[], None]
    ) -> None:
        self.cfg, self.clock, self.on_call, self.on_return = cfg, clock, on_call, on_return
        self.blocks = [BlockProfile(None, len(block.instructions) + 1) for block in cfg.blocks]
        for block in self.blocks[1:]:
            block.parent = self.blocks[0]
        for head, members in structure_of(cfg).loops.items():  # outer loops first
            for number in members - {head}:
                self.blocks[number].parent = self.blocks[head]
        self._clean_ups, self._heap = _clean_ups(cfg), profile.heap
        self._optional = _tested_for_none(cfg)
        profile.stored_names.update(_stored_names(cfg))
        profile.blocks.update(zip(cfg.blocks, self.blocks))
        profile.functions.append((code_digest(cfg.code), self.blocks))

    def quiet_steps(self, number: int) -> int | None:
        """How many steps at the start of a block must do without probes, if it belongs to a clean-up.

        Ctrl-C can strike in a probe. In CPython it cannot between a `try` or `with` and the first call of its clean-up.
        """
        return self._clean_ups.get(number)

    def counter(self, number: int) -> Callable[[], None]:
        block, clock, steps = self.blocks[number], self.clock, self.blocks[number].size

        def count() -> None:
            block.count += 1
            clock.steps += steps

        return count

    def item_probe(self, head: int) -> Callable[[Any], Any]:
        return self._probe(head, 0, computes=False)

    def result_probe(self, number: int, step: int) -> Callable[[Any], Any] | None:
        """For an instruction that compiled code might leave to Python, or whose value it might have to read."""
        instruction = self.cfg.blocks[number].instructions[step]
        if instruction.opcode != "call" or instruction.target is None:
            return None
        function = id(callee.value) if isinstance(callee := instruction.operands[0], Immediate) else None
        if function in _ONLY_FETCH:
            return self._probe(number, step, computes=False, is_optional=instruction.target in self._optional)
        return None if function in _NOT_PROBED else self._probe(number, step, computes=True)

    def _probe(self, number: int, step: int, computes: bool, is_optional: bool = False) -> Callable[[Any], Any]:
        results, clock = self.blocks[number].results, self.clock
        usual = latest_layout = None
        heap, visits = self._heap, dict[int, int]()

        def note(value: Any) -> Any:
            nonlocal usual, latest_layout
            if (cls := type(value)) is usual and (cls is not int or -(2**63) <= value < 2**63):
                return value
            if cls is np.ndarray:
                clock.bulk += _NUMPY_CALL + (value.size // _ELEMENTS_PER_STEP if computes else 0)
                if latest_layout == (layout := (value.dtype, value.shape, value.strides, value.flags.num)):
                    return value
                latest_layout = layout
            else:
                form = _form(value, MAX_TUPLE_DEPTH) if cls is int or issubclass(cls, tuple) else id(cls)
                count = visits[form] = visits.get(form, 0) + 1
                if not is_due(count):
                    return value
            if None not in (seen := results.setdefault(step, [])):  # or else it stays an object anyway
                if heap.record(seen, value) and is_optional and is_instance(value):
                    heap.record(seen, None)  # a long chain shows its end only after it has been compiled
                is_known = None not in seen and (cls is int or issubclass(cls, _ONE_TEMPLATE))
                usual = cls if is_known else None
            return value

        return note


def _form(value: Any, depth: int) -> int:
    """Equal for values that have one template. It takes a small part of the time that finding the template does."""
    if issubclass(cls := type(value), tuple) and depth and tuple.__len__(value) <= MAX_TUPLE:
        return hash((id(cls), *[_form(item, depth - 1) for item in tuple.__iter__(value)]))
    if cls is np.ndarray:
        return hash((value.dtype, value.shape, value.strides, value.flags.num))
    return value.bit_length() // 64 if cls is int else id(cls)


def _tested_for_none(cfg: CFG) -> set[Operand]:
    """The registers whose values may reach a test for None, by way of variables."""
    steps = [step for block in cfg.blocks for step in block.instructions]
    tests = (x for x in steps if x.calls(operator.truth) or x.calls(operator.not_) or _compares_with_none(x))
    found: set[Operand] = {x for step in tests for x in step.operands if isinstance(x, str)}
    for opcode in ("load_local", "move"):
        found |= {
            x
            for step in steps
            if step.opcode == opcode and step.target in found
            for x in step.operands[:1]
            if isinstance(x, str)
        }
    return found


def _compares_with_none(step: Instruction) -> bool:
    is_test = step.calls(operator.is_) or step.calls(operator.is_not)
    return is_test and any(isinstance(x, Immediate) and x.value is None for x in step.operands)


def _stored_names(cfg: CFG) -> Iterator[str]:
    steps = [step for block in cfg.blocks for step in block.instructions]
    namespaces = {step.target for step in steps if step.opcode == "globals"}
    for step in steps:
        if step.calls(setattr) or (
            step.calls(operator.setitem) and isinstance(step.operands[1], str) and step.operands[1] in namespaces
        ):
            if isinstance(name := step.operands[2], Immediate):
                yield name.value


def _clean_ups(cfg: CFG) -> dict[int, int]:
    """The blocks that come between a protected one and the next call, each with the step of that call."""
    found: dict[int, int] = {}
    sources = predecessors(cfg.blocks)
    for number, block in enumerate(cfg.blocks):
        before = [(source, cfg.blocks[source]) for source in sources[number] if source < number]
        if any(
            (x.handler and (x.handler != block.handler or number not in successors(x.terminator)))
            or found.get(source) == len(x.instructions)
            for source, x in before
        ):
            calls = (step for step, instruction in enumerate(block.instructions) if instruction.calls_register)
            found[number] = next(calls, len(block.instructions))
    return found
