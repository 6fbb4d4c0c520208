"""The two kinds of part, a function and a loop, with the forms in which each runs."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable
from functools import partial
from types import FunctionType
from typing import Any

from jitfront.codegen.entry import Entry
from jitfront.codegen.interruptions import LOCK
from jitfront.diagnostics.reasons import Reason
from jitfront.dispatch.python_tier import parts
from jitfront.dispatch.python_tier.identity import Comparisons, may_be_copied, needs_prompt_release
from jitfront.dispatch.python_tier.parts import CallSite, Part, Shared, Stage
from jitfront.dispatch.python_tier.probes import Probes
from jitfront.dispatch.python_tier.regions import LoopRegion
from jitfront.dispatch.python_tier.rewriting import (
    ITERATIONS,
    DelayedCall,
    Hooks,
    LoopUse,
    Rewritten,
    carried_by,
    line_of,
    rewrite_function,
    rewrite_loop,
)
from jitfront.dispatch.tiering import NS_PER_STEP, NS_PER_WORK, InPython
from jitfront.frontend import protocol
from jitfront.frontend.cfg import CFG, Immediate, Instruction, Next, Operand, registers_read
from jitfront.frontend.read import register
from jitfront.frontend.resume import Frame, as_function
from jitfront.frontend.structure import structure_of
from jitfront.specialise.iterator_states import remaining

Redirect = Callable[["FunctionPart", int, CallSite | None, Any], Any]
"""Gets the caller, the line, the site if the caller is observed, and the callee. It gives what to call."""

_MISS_NS = 10_000
_DELAY_SHARE = 1 / 16  # of the time of a loop's compilation and of its runs, that may go into waiting for its types


class FunctionPart(Part):
    OVERHEAD = 100

    def __init__(self, shared: Shared, cfg: CFG, namespace: dict[str, Any], redirect: Redirect) -> None:
        super().__init__(shared, cfg.code.co_qualname, cfg.code.co_filename, cfg.code.co_firstlineno)
        self.cfg, self.namespace = cfg, namespace
        self.probes = Probes(cfg, shared.profile, shared.clock, self.enter, self.advance)
        self.all_loops: dict[int, LoopPart] = {}
        self.comparisons = Comparisons(cfg, namespace)
        shared.has_float_sentinel |= self.comparisons.has_float_sentinel
        owners: list[Part] = [self] * len(cfg.blocks)
        for head, members in structure_of(cfg).loops.items():  # outer loops first
            loop = self.all_loops[head] = LoopPart(self, LoopRegion(cfg, head))
            owners[head].loops.append(loop)
            for number in members:
                owners[number] = loop
        for owner, profile in zip(owners, self.probes.blocks):
            owner.profiles.append(profile)
        self._observed_calls: dict[str, Callable[[Any], Any]] = {}
        self._settled_calls: dict[str, Callable[[Any], Any]] = {}
        for number, callee, line in _calls_in(cfg, self.comparisons.registers()):
            owners[number].sites.append(site := CallSite(callee))
            self._observed_calls[callee] = partial(redirect, self, line, site)
            self._settled_calls[callee] = partial(redirect, self, line, None)
        self._forms: dict[Hashable, Rewritten] = {}
        self._entry: tuple[FunctionType, Entry] | None = None

    def form(self, part: Part, observed: bool, use: LoopUse | None = None) -> Rewritten:
        """The CFG of this function, or of one of its loops: with probes, or with only the calls that pay."""
        plan = part.plan()
        if (key := (part, use, observed or (plan.loops, plan.sites))) not in self._forms:
            hooks = Hooks(self.all_loops, self._observed_calls, self.probes)
            if not observed:
                loops = {head: loop for head, loop in self.all_loops.items() if loop in plan.loops}
                hooks = Hooks(loops, {site.register: self._settled_calls[site.register] for site in plan.sites})
            if isinstance(part, LoopPart) and use:
                self._forms[key] = rewrite_loop(part.region, hooks, use)
            else:
                self._forms[key] = rewrite_function(self.cfg, hooks)
        return self._forms[key]

    def to_call(self, function: FunctionType) -> Any:
        """What to call in place of `function`, which has this part's code and globals."""
        if self.stage is Stage.OBSERVED and self.is_hot():
            self.promote()
        if self.stage is Stage.REFUSED:
            self.settle_if_ready()
        return self.to_call_unobserved(function) if self.stage is Stage.NATIVE else self.in_python(function)

    def to_call_unobserved(self, function: FunctionType) -> Any:
        """Likewise for a caller that has settled, and would keep this part's probes for good."""
        if self.stage is not Stage.NATIVE:
            return self._without_probes(function)
        if self._entry and self._entry[0] is function:
            return self._entry[1]
        entry = self.entry_for(function)
        if function.__closure__ is None:  # a closure's variables must be free to go
            self._entry = function, entry
        return entry

    def in_python(self, function: FunctionType) -> FunctionType:
        if self.stage in (Stage.OBSERVED, Stage.REFUSED):
            return as_function(self.form(self, True).cfg, function)
        return function if self.stage is Stage.NATIVE else self._without_probes(function)

    def _without_probes(self, function: FunctionType) -> FunctionType:
        return as_function(self.form(self, False).cfg, function) if self.saving() else function

    def declined(self, function: FunctionType) -> FunctionType:
        return self.in_python(function)


def _calls_in(cfg: CFG, compared: set[Operand]) -> list[tuple[int, str, int]]:
    """The block, callee and line of each call whose callee's register serves nothing else, unless it is `compared`."""
    steps = [(number, x) for number, block in enumerate(cfg.blocks) for x in block.steps]
    uses = collections.Counter(name for _, step in steps for name in registers_read(step))
    found = []
    for number, step in steps:
        match step:
            case Instruction("call", _, (Immediate(protocol.call_unpacked), str(callee), *_) | (str(callee), *_)):
                if uses[callee] == 1 and callee.startswith("$") and "." not in callee and step.target not in compared:
                    found.append((number, callee, step.line))
    return found


class LoopPart(Part):
    """It is entered at its head, so it can take over after any iteration: this is on-stack replacement."""

    OVERHEAD = 300

    def __init__(self, owner: FunctionPart, region: LoopRegion) -> None:
        super().__init__(owner.shared, owner.name, owner.file, line_of(region))
        self.owner, self.region, self.iterations = owner, region, 0
        carried = carried_by(region)
        self._iterator = carried.index(region.iterator) if region.iterator else None
        self._assigned = [carried.index(name) for name in region.assigned if name != region.iterator]
        compared = owner.comparisons.registers(ignored=region.blocks)  # the specialiser checks the loop itself
        self._compared = [place for place in self._assigned if carried[place] in compared]
        is_for = isinstance(region.cfg.blocks[region.head].terminator, Next)
        self._count = owner.probes.counter(region.head) if is_for else _decline
        self._steps_at_entry, self._was_hot = 0, False
        self._exits, self._completed = 0, 0.0  # side exits, and the iterations in native code before them
        self._in_python: dict[CFG, FunctionType] = {}
        self._entry: Entry | None = None
        self._entered_with: list[int] = []  # the `id` of each input's class, when it was last compiled
        self._delay_ns, self._is_delayed = 0.0, False

    def enter(self) -> None:
        if self.stage is not Stage.NATIVE:
            super().enter()
            self._steps_at_entry = self.steps

    def at_head(self) -> bool:
        if self.stage is Stage.OBSERVED:
            self.advance()
            self._was_hot = self._was_hot or self.is_hot() or self.steps - self._steps_at_entry >= parts.HOT
        elif self.stage is Stage.REFUSED:
            self.advance()
            self.settle_if_ready()
        if self._was_hot and self.stage is not Stage.REFUSED:
            return True
        self.iterations += 1
        self._count()
        return False

    def native(self, values: list[Any]) -> DelayedCall:
        if self.stage is Stage.OBSERVED:
            self._consider(values)
        if self.stage is not Stage.NATIVE or any(needs_prompt_release(values[place]) for place in self._assigned):
            return DelayedCall(_decline)
        self.shared.clock.steps += self.OVERHEAD
        return DelayedCall(self._entry or self._new_entry(), *values[: len(self.region.inputs)])

    def _consider(self, values: list[Any]) -> None:
        """A run that would end before the compiler does is finished in Python, until such runs add up."""
        is_measured = self.region.may_end_early and self.entries > 1  # so the earlier runs say more than the iterator
        if self._iterator is not None and not is_measured and (left := remaining(values[self._iterator])) is not None:
            rest = left * self.heat / max(self.iterations, 1)
            self.iterations += left
            self.heat += rest
            self.foreseen += rest
            self.shared.clock.bulk += rest
            self.shared.budget.earn(rest * NS_PER_STEP)
            if not self.is_due and self.foreseen < parts.WORTH_COMPILING and not self._is_too_small():
                return
        if self.region.closes_outer_block:
            self.refuse(Reason.UNDER_HANDLER("the end of a loop"))
        elif any(may_be_copied(values[place]) for place in self._compared):
            self.refuse(Reason.IDENTITY("followed by `is` or `id` on numbers or tuples"))
        else:
            self.promote()

    def run_new(self, bound: tuple[Any, ...]) -> Any:
        """Variables often start with other types than they have later, so a few more iterations may save compiling."""
        assert self.cache is not None
        classes = [id(type(value)) for value in bound[1:]]
        differing = {place for place, (now, then) in enumerate(zip(classes, self._entered_with)) if now != then}
        allowed = _DELAY_SHARE * (self.work * NS_PER_WORK + self.heat_covered(self.cache.table.hits) * NS_PER_STEP)
        if differing and differing.issubset(self._assigned) and self._delay_ns < allowed:
            self._delay_ns += _MISS_NS + NS_PER_STEP * self.heat_per_exit()
            self._is_delayed = True
            return InPython()
        self._entered_with, self._delay_ns = classes, 0.0
        return super().run_new(bound)

    def in_python(self) -> Callable[[list[Any]], Any] | None:
        is_delayed, self._is_delayed = self._is_delayed, False
        if self.stage is Stage.REFUSED or is_delayed:
            return None
        cfg = self.owner.form(self, False, LoopUse.IN_PYTHON).cfg
        return self._in_python.get(cfg) or self._in_python.setdefault(cfg, as_function(cfg, self._function_of(cfg)))

    def _function_of(self, cfg: CFG) -> FunctionType:
        return FunctionType(cfg.code, self.owner.namespace)

    def _new_entry(self) -> Entry:
        with LOCK:
            self._entry = self._entry or self.entry_for(self._function_of(self._form_to_compile()))
        return self._entry

    def _form_to_compile(self) -> CFG:
        form = rewrite_loop(self.region, Hooks(), LoopUse.NATIVELY)
        profiles, blocks = self.owner.probes.blocks, self.shared.profile.blocks
        blocks.update((form.cfg.blocks[copy], profiles[number]) for number, (copy, _) in form.places.items())
        blocks[form.cfg.blocks[0]] = profiles[self.region.head].parent or profiles[0]
        register(form.cfg)
        originals = {copy: number for number, (copy, _) in form.places.items()}
        self.shared.origins.update((x, (self, originals.get(copy))) for copy, x in enumerate(form.cfg.blocks))
        return form.cfg

    def note_exit(self, frame: Frame) -> None:
        done = frame.registers.get(ITERATIONS)
        self._exits += 1
        self._completed += done if isinstance(done, float) else 0

    def heat_per_exit(self) -> float:
        return self.heat / max(self.iterations, 1)

    def heat_covered(self, hits: int) -> float:
        return max(hits - self._exits, 0) * self.mean_heat() + self._completed * self.heat_per_exit()


def _decline() -> None:
    pass
