"""The state of the LLVM function being written: its values, frame and work budget."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from jitfront.codegen.llvm.backend import Effort
from jitfront.codegen.llvm.emit import NULL, LLVMFunction, Module, Number, Val, integer, number_constant
from jitfront.codegen.llvm.lower.aliases import Aliases, type_tag
from jitfront.codegen.llvm.lower.hotness import Hotness
from jitfront.codegen.llvm.lower.lifetimes import Lifetimes, Live
from jitfront.codegen.llvm.lower.restartable import is_restartable
from jitfront.codegen.llvm.lower.sites import Site, Sites
from jitfront.codegen.llvm.lower.spills import Spills
from jitfront.codegen.llvm.lower.unwinding import Unwinding
from jitfront.codegen.llvm.lower.values import Lowered, LoweredArray, counted, store_value, word_kinds
from jitfront.codegen.llvm.partition import Separable
from jitfront.codegen.runtime import counts, frames, pool, references, sampling, strides
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.symbols import symbol
from jitfront.codegen.schedule.reuse import Schedules
from jitfront.ir import ops
from jitfront.ir.graph import Constant, Graph, Op, Value
from jitfront.ir.target import SHARED_FROM, Target
from jitfront.ir.types import OBJECT, ArrayType, ListType, ScalarType, Type

Rule = TypeVar("Rule", bound=Callable[..., Any])

UNCOUNTED_WORK = 64  # a kernel may do this much without asking; the loop around it accounts for that
_MOST_WORK = 1 << 60
_STACK_SCRATCH = 2048


class Join:
    """A block with a phi for each of the registers that jumps pass to it."""

    def __init__(self, function: LLVMFunction, stem: str, types: Sequence[str]) -> None:
        self.function = function
        self.label = function.new_block(stem)
        self.registers = [function.fresh(type) for type in types]
        self.sources: list[tuple[Sequence[Val], str]] = []

    def add_source(self, registers: Sequence[Val]) -> str:
        """Note what the current block passes, and return the label that it must branch to."""
        self.sources.append((registers, self.function.block))
        return self.label

    def jump(self, registers: Sequence[Val]) -> None:
        self.function.jump(self.add_source(registers))

    def enter(self) -> list[Val]:
        """Go on writing there, once all jumps to it are known."""
        self.close()
        self.function.block = self.label
        return self.registers

    def close(self) -> None:
        for index, register in enumerate(self.registers):
            self.function.phi(self.label, register, [(passed[index], block) for passed, block in self.sources])


class Unit:
    """What is compiled together: a graph, and those that it calls."""

    def __init__(
        self, graph: Graph, target: Target, symbol: str, may_try: bool, on_kernel: OnKernel | None, sites: Sites | None
    ) -> None:
        """`may_try` says whether the graph's caller knows of trials."""
        self.target, self.module, self.schedules = target, Module(), Schedules(target)
        self.symbols = {each: f"{symbol}{number or ''}" for number, each in enumerate(graph.with_callees())}
        self.aliases = {each: Aliases(each, tags=each is graph) for each in self.symbols}
        self.hotness = Hotness(self.symbols)
        calls = (op for each in self.symbols for op in each.body.walk() if isinstance(op, ops.Call))
        self.atomic = {op.function for op in calls if op.atomic} if len(self.symbols) > 1 else set()
        self._on_kernel, self.sites = on_kernel, sites
        self.constants: dict[Constant, int] = {}
        self.functions: dict[str, Separable] = {}
        self.spare_kinds: dict[object, int] = {}  # the classes and the lengths of tuples that it makes, numbered
        self.subroutines: dict[Op, tuple[str, list[Value]]] = {}  # the name of each, and what it captures
        self.is_restartable = (
            may_try
            and not target.fastmath
            and all(is_restartable(each.body, aliases.analysis) for each, aliases in self.aliases.items())
        )

    def add_kernel(self, name: str, may_inline: bool = False) -> None:
        """Note a finished function of a kernel."""
        self.functions[name] = Separable(Effort.TIDY, may_inline)
        if self._on_kernel:
            self._on_kernel(self, name)


OnKernel = Callable[[Unit, str], None]


class LoweringContext(ABC):
    """Subclasses say how the function is entered and left: from Python, from another graph, or by a worker thread."""

    frame: Val
    table: Val  # of the object constants
    budget: Val

    def __init__(self, unit: Unit, aliases: Aliases, lifetimes: Lifetimes) -> None:
        self.unit, self.target, self.aliases = unit, unit.target, aliases
        self.lifetimes = lifetimes
        self.function = function = LLVMFunction(unit.module, "ptr")
        self.values: dict[Value, Lowered] = {}
        self.held: set[Value] = set()  # owners whose slots are in use here
        self.slots: dict[Value, int] = {}
        self.unwinding = Unwinding(self.function, lambda: self.finish_with(NULL))
        self.deferrals = 0  # how many `defer_signals` are open
        self.overdue: Val | None = None  # while signals are deferred: a flag that is set if a poll was passed over
        self.spills = Spills([])
        self.tested_ints: dict[Value, Val] = {}  # where the tests in this region have put their objects' values
        self.written: set[tuple[Value, Value]] = set()  # the objects and attributes that have been stored to so far
        self.has_gil = False  # whether the code here is sure to hold it
        self.repeats = False  # whether the code here is in a loop, and no rare way out of it
        self.inlines = False  # whether it is so hot that it gets fast paths inline
        self._slot_kinds: list[int] = []
        self._outer_frame: Val | None = None  # for the sampler, if the code is profiled
        self._words, self._word_bytes = function.fresh("ptr"), 0
        self._end = Join(function, "end", ["ptr"])
        self._start = function.block = function.new_block("start")

    def close(self) -> None:
        """Write the function's first and last blocks, now that the frame's size is known."""
        function = self.function
        function.block = "entry"
        function.do(f"{self._words.text} = alloca [{self._word_bytes} x i8], align 8")
        self._begin()
        function.jump(self._start)
        outcome = self._finish(function.module.table("i8", self._slot_kinds), *self._end.enter())
        if self._outer_frame:
            self.run("void", sampling.leave, self._outer_frame)
        function.do(f"ret {outcome}")

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _finish(self, kinds: Val, outcome: Val) -> Val: ...

    def _begin_frame(self, field: int, address: Val, site: Site = None) -> None:
        """Allocate a frame of its own, with `address` in one field, and a full budget."""
        self._allocate_cleared(self.frame, at.SLOTS + 8 * len(self._slot_kinds))
        self.function.store(address, self.frame, field)
        self.function.store(integer(at.WORK_BUDGET), self.budget)
        if self.unit.sites is not None:
            self._outer_frame = self.run("i64", sampling.enter, self.unit.sites[site])

    def _allocate_cleared(self, address: Val, size: int) -> None:
        self.function.do(f"{address.text} = alloca [{size} x i8], align 8")
        self.clear(address, size)

    # Values

    def lowered(self, value: Value) -> Lowered:
        if not isinstance(value, Constant):
            return self.values[value]
        if isinstance(value.type, ScalarType):
            return number_constant(value.value, value.type)
        if value.type == OBJECT:
            return self.function.load("ptr", self.table, 8 * self.constant_index(value), ", !invariant.load !{}")
        if isinstance(value.type, ArrayType):
            zeros = (integer(0),) * value.type.rank
            return LoweredArray(NULL, zeros, zeros, NULL, integer(0))
        return NULL

    def constant_index(self, value: Constant) -> int:
        return self.unit.constants.setdefault(value, len(self.unit.constants))

    def number(self, value: Value) -> Number:
        number = self.lowered(value)
        assert not isinstance(number, LoweredArray)
        return number

    def register(self, value: Value) -> Val:
        register = self.lowered(value)
        assert isinstance(register, Val)
        return register

    def registers(self, values: Iterable[Value]) -> tuple[Val, ...]:
        return tuple(map(self.register, values))

    def array(self, value: Value) -> LoweredArray:
        array = self.lowered(value)
        assert isinstance(array, LoweredArray)
        return array

    def define(self, value: Value, lowered: Lowered) -> None:
        """Give a result its meaning. Unless it is borrowed, its slot takes over a reference."""
        self.values[value] = lowered
        if not isinstance(value.type, ScalarType) and value not in self.lifetimes.borrowed:
            self.function.store(counted(lowered), self._slot_address(self.slot(value)))
            if self.lifetimes.owner(value) is value:
                self.held.add(value)

    def words(self, size: int) -> Val:
        """Memory for the operands of the next call to the run-time."""
        return self.function.offset(self.spills_and_words(self.spills.size + size), self.spills.size)

    def spills_and_words(self, size: int) -> Val:
        """The spilled values, and after them the memory that `words` gives. `size` counts both."""
        self._word_bytes = max(self._word_bytes, size)
        return self._words

    def spill(self, values: Iterable[Value]) -> None:
        """Store those that have a place. They have just been defined."""
        for value in values:
            if (place := self.spills.places.get(value)) is not None:
                address = self.function.offset(self.spills_and_words(self.spills.size), place)
                store_value(self.function, address, self.lowered(value), value.type)
                self.spills.stored.add(value)

    def pass_words(self, *words: Val) -> Val:
        return self.function.store_words(self.words(8 * len(words)), words)

    def clear(self, address: Val, size: int) -> None:
        self.function.call("void", "llvm.memset.p0.i64", address, integer(0, "i8"), integer(size), integer(0, "i1"))

    # The run-time

    def run(self, returns: str, routine: Callable[..., Any], *arguments: Val | int, cold: bool = False) -> Val:
        """Call a routine. If its first parameter is `frame`, that is given here."""
        code, words = routine.__code__, [integer(x) if isinstance(x, int) else x for x in arguments]
        if code.co_varnames[0] == "frame":
            words.insert(0, self.frame)
        assert len(words) == code.co_argcount, routine
        attributes = "nounwind cold" if cold else "nounwind"
        return self.function.call(returns, symbol(routine), *words, attributes=attributes)

    def run_inline(self, returns: str, routine: Callable[..., Any], *arguments: Val | int) -> Val:
        """Like `run`, but the hottest loops get a copy of the routine, in which the ints are constants."""
        if not self.inlines:
            return self.run(returns, routine, *arguments)
        from jitfront.codegen.runtime.translate import copy_for_inlining  # few graphs need the translator

        words = [self.frame, *arguments] if routine.__code__.co_varnames[0] == "frame" else arguments
        name = copy_for_inlining(self.unit.module, routine, returns, words)
        return self.function.call_defined(returns, name, [x for x in words if isinstance(x, Val)])

    def hold_gil(self) -> None:
        """Comes before code that touches an object."""
        if not self.has_gil:
            self.run_inline("void", frames.hold_gil)
            self.has_gil = True

    def ask(self, routine: Callable[..., Any], *arguments: Val | int) -> Val:
        """Whether a routine returns anything but 0."""
        return self.function.compare("ne", self.run("i64", routine, *arguments), 0)

    def checked(self, result: Val) -> Val:
        """A routine's result, which is 0 if it raised."""
        self.fail_if(self.function.compare("eq", result, NULL if result.type == "ptr" else 0))
        return result

    def fail_if(self, condition: Val) -> None:
        """Where the condition holds, an exception has been raised."""
        if self.unwinding.depth:
            self.unwinding.branch(condition, self.held)
        else:
            self.finish_if(condition, NULL)

    def finish_with(self, outcome: Val) -> None:
        self._end.jump([outcome])

    def finish_if(self, condition: Val, outcome: Val) -> None:
        self.function.divert_if(condition, self._end.add_source([outcome]))

    # Ownership

    def slot(self, value: Value) -> int:
        if value not in self.slots:
            self.slots[value] = self._new_slot(word_kinds(value.type)[0])
        return self.slots[value]

    def _new_slot(self, kind: int) -> int:
        self._slot_kinds.append(kind)
        return len(self._slot_kinds) - 1

    def _slot_address(self, slot: int) -> Val:
        return self.function.offset(self.frame, at.SLOTS + 8 * slot)

    def retain(self, value: Lowered, type: Type) -> None:
        if type == OBJECT and self.repeats and self.has_gil:
            self.run_inline("void", counts.retain, counted(value))
        elif type == OBJECT:
            self.run("void", frames.retain_object, counted(value))
        elif isinstance(type, ScalarType) or counted(value) == NULL:
            return
        elif isinstance(type, ArrayType):
            self.run("void", frames.retain, counted(value))
        else:
            with self._if_present(header := counted(value)):
                self._add_to_count(header, 1)

    def release(self, reference: Val, type: Type) -> None:
        if type == OBJECT and self.repeats and self.has_gil:
            self.run_inline("void", references.release, reference)
            return
        if type == OBJECT or isinstance(type, ArrayType):
            self.run("void", frames.release_object if type == OBJECT else frames.release, reference)
            return
        function = self.function
        with self._if_present(reference), function.when(function.compare("eq", self._add_to_count(reference, -1), 0)):
            if isinstance(type, ListType):
                self.run("void", frames.free_list, reference)
            else:
                free = function.load("ptr", function.load("ptr", self.frame, at.HEAP), at.HEAP_FREE)
                function.do(f"call void {free.text}({self.frame}, {reference})")

    def _if_present(self, header: Val) -> AbstractContextManager[None]:
        return self.function.when(self.function.compare("ne", header, NULL))  # or else it is a placeholder

    def _add_to_count(self, header: Val, amount: int) -> Val:
        tag = type_tag(self.unit.module, f"list {at.COUNT}")
        count = self.function.add(self.function.load("i64", header, at.COUNT, tag), amount)
        self.function.store(count, header, at.COUNT, tag)
        return count

    def keep_only(self, live: Live) -> None:
        self.hand_over([], [], live)

    def hand_over(self, values: Sequence[Value], receivers: Sequence[Value], live: Live) -> None:
        """Put a reference to each value into its receiver's slot, and release the owners that are not `live`."""
        dying = dict.fromkeys(sorted(self.held - live, key=self.slot), True)  # True until its reference has moved
        self.held -= dying.keys()
        stores = {self.slot(owner): NULL for owner in dying}
        for value, receiver in zip(values, receivers):
            if isinstance(value.type, ScalarType):
                continue
            owner, lowered = self.lifetimes.owner(value), self.lowered(value)
            stores[self.slot(receiver)] = counted(lowered)
            if owner is not None and dying.get(owner) and value not in self.lifetimes.contained:
                dying[owner] = False
                if self.slot(owner) == self.slot(receiver):
                    del stores[self.slot(owner)]
            else:
                self.retain(lowered, value.type)
        for slot, reference in stores.items():
            self.function.store(reference, self._slot_address(slot))
        for owner, still_owns in dying.items():
            if still_owns:
                self.release(counted(self.values[owner]), owner.type)

    def take(self, value: Value) -> Val:
        """A reference of the caller's own to an object, just before the function ends."""
        result = self.register(value)
        if value in self.slots:
            self.function.store(NULL, self._slot_address(self.slot(value)))
        else:
            self.retain(result, OBJECT)
        return result

    # What kernels and loops need

    def alias_tag(self, access: ops.Load | ops.Store) -> str:
        return self.aliases.tag(access, self.unit.module) if access in self.lifetimes.repeated else ""

    def spend(self, work: Val) -> None:
        """Charge for an estimate of work, which may have overflowed."""
        if work.number is None:
            self.charge(self.function.call("i64", "llvm.umin.i64", work, integer(_MOST_WORK)))
        elif not 0 <= work.number <= UNCOUNTED_WORK:
            self.charge(work if 0 < work.number < _MOST_WORK else integer(_MOST_WORK))

    def charge(self, work: Val, keep_gil: bool = False) -> None:
        """With `keep_gil`, a poll gives other threads their turn and then takes the GIL back, if it was held."""
        function, keep_gil = self.function, keep_gil and self.has_gil
        left = function.subtract(function.load("i64", self.budget), work)
        function.store(left, self.budget)
        with function.when(function.compare("slt", left, 0), unlikely=True):
            self.run_polling(frames.poll, left, cold=True)
            if keep_gil:
                self.run("void", frames.hold_gil, cold=True)
                self.has_gil = True
            function.store(integer(at.WORK_BUDGET), self.budget)
            if self.overdue:
                function.store(integer(1, "i1"), self.overdue)

    def run_polling(
        self, routine: Callable[..., Any], *arguments: Val | int, cold: bool = False, atomic: bool = False
    ) -> Val:
        """Call a routine that may run signal handlers, unless it is to be `atomic`."""
        self.has_gil = False
        if not atomic and not self.overdue:
            return self.checked(self.run("i64", routine, *arguments, cold=cold))
        deferred_until = self.function.offset(self.frame, at.DEFERRED_UNTIL)
        self.function.store(integer(at.NEVER), deferred_until)
        result = self.run("i64", routine, *arguments, cold=cold)
        self.function.store(integer(0), deferred_until)
        return self.checked(result)

    @contextmanager
    def scratch(self, size: Val) -> Iterator[Val]:
        function = self.function
        if size.number is not None and size.number <= _STACK_SCRATCH:
            yield function.buffer(size.number, 16)
            return
        slot = self._new_slot(at.COUNTED_WORD)
        header = self.checked(self.run("ptr", frames.scratch, size))
        function.store(header, self._slot_address(slot))
        yield function.offset(header, at.HEADER)
        function.store(NULL, self._slot_address(slot))
        self.run("void", frames.release, header)

    def copy(self, destination: Val, source: Val, shape: Sequence[Val], itemsize: int) -> None:
        """`shape` is the sizes of the two arrays, and then the strides of each."""
        rank, words = len(shape) // 3, self.pass_words(*shape)
        source_strides = self.function.offset(words, 16 * rank)
        self.run("void", strides.copy, destination, source, words, source_strides, rank, itemsize)

    def run_parallel(self, task: str, environment: Val, count: Val, work: Val, pieces: int, atomic: bool) -> None:
        self.spend(work)
        if count.number and work.number is not None and work.number < SHARED_FROM:
            self.function.invoke(task, [environment, integer(0), count])
            return
        pieces = pieces if self.target.parallel else 0
        self.run_polling(pool.run, Val("ptr", f"@{task}"), environment, count, work, pieces, atomic=atomic)


def tagged(tag: int, number: int = 0) -> Val:
    """An outcome that is no object."""
    return Val("ptr", f"inttoptr (i64 {number << at.TAG_BITS | tag} to ptr)")


RULES: dict[type[Op], Callable[[Any, LoweringContext], Lowered | None]] = {}
"""For each operation without control flow: writes its code, and gives its result, unless it has defined that."""


def lowers(*kinds: type[Op]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register
