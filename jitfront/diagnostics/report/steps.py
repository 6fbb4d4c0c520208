"""The compiled graph in the large: its kernels, loops and calls, and which of them feeds which."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jitfront.codegen.remarks import Remark
from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.builder import known
from jitfront.ir.graph import Effect, Graph, Location, Op, Region, Value
from jitfront.ir.structure import is_check, usual_statements
from jitfront.ir.transforms import PASSES, optimise
from jitfront.ir.transforms.unrolling import is_tiny, unroll
from jitfront.ir.types import ArrayType
from jitfront.specialise.context import Fallback
from jitfront.specialise.guards import EntryGuard
from jitfront.user_code import is_ours

UNROLLED = "unrolled"

_BOOKKEEPING = (ops.Stretch, ops.Cast, ops.Bounded)
_ABOUT_LAYOUT = (ops.Dim, ops.Stride, ops.Writeable, ops.Unchanged, ops.Same, ops.Apart, ops.Matches, ops.HasType)
_TOTALS = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min"}
_LOGICAL_TOTALS = {"add": "any", "multiply": "all", "maximum": "any", "minimum": "all"}
_NOWHERE = Location("?", 0)


@dataclass(frozen=True)
class KernelSummary:
    """One loop nest over arrays."""

    file: str
    line: int
    kind: str
    """A "map" makes an array, a "fill" writes into one, and a "reduce" gives a scalar."""
    operations: tuple[str, ...]
    lanes: int
    """The elements that a step of its widest loop takes: 1 without vectors."""
    threads: bool
    """Whether it is offered to threads, in calls that give it enough work."""
    _places: frozenset[Location] = field(repr=False)
    _summary: str = field(repr=False)
    _how: str = field(repr=False)
    seconds: float | None = None
    """Its time, in a profile."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self._summary} ({self._how})"


@dataclass(eq=False)
class GraphStep:
    kind: str  # "input", "kernel", "loop", "branch", "function", "python", "call" or "result"
    title: str
    place: Location | None = None
    detail: str = ""
    how: str = ""  # its vectors and threads
    inner: list[GraphStep] = field(default_factory=list)
    inputs: frozenset[GraphStep] = frozenset()
    places: frozenset[Location] = frozenset()  # the lines whose work it does in one piece
    seconds: float = 0

    def walk(self) -> Iterator[GraphStep]:
        yield self
        for step in self.inner:
            yield from step.walk()


class Overview:
    """`steps` and `kernels` are in program order, and leave out what only runs on the way to an error or to Python."""

    def __init__(
        self,
        graph: Graph,
        remarks: Iterable[Remark],
        fallbacks: Sequence[Fallback],
        guards: Sequence[EntryGuard],
        kernels: list[KernelSummary],
        seconds: Mapping[Any, float] | None,
    ) -> None:
        """It adds to `kernels`. A profile gives the `seconds` of its sites."""
        self._seconds = seconds
        self.timed: dict[Op, GraphStep] = {}
        self._remarks: dict[Op, list[Remark]] = defaultdict(list)
        for remark in remarks:
            self._remarks[remark.op].append(remark)
        self._reasons = {Location(x.file, x.line): x.reason for x in reversed(fallbacks)}
        self._guards = guards
        self._names: dict[Value, str] = {}
        self._sources: dict[Value, frozenset[GraphStep]] = defaultdict(frozenset)
        self._writers: dict[Value, frozenset[GraphStep]] = {}
        self._receivers: dict[Region, Sequence[Value]] = {}
        self.kernels = kernels
        self.steps = self._region(graph.body)
        for callee in graph.with_callees()[1:]:
            inner = self._region(callee.body)
            self.steps.append(GraphStep("function", f"{callee.name}(), compiled apart", inner=inner))

    def add_unrolled(self, unoptimised: Graph) -> None:
        """Add the kernels that were so small that they became plain arithmetic."""
        fused = optimise(unoptimised, passes=list(itertools.takewhile(lambda run: run is not unroll, PASSES)))
        kernels = (op for graph in fused.with_callees() for op in _usual(graph.body) if isinstance(op, ops.Kernel))
        self.kernels += [self._timed(_summarise(op, 1, False, UNROLLED), op) for op in kernels if is_tiny(op)]

    def _timed(self, kernel: KernelSummary, op: Op) -> KernelSummary:
        return kernel if self._seconds is None else replace(kernel, seconds=self._seconds.get(op, 0.0))

    def _region(self, region: Region) -> list[GraphStep]:
        steps: list[GraphStep] = []
        for op in region.ops:
            for step in () if is_check(op) else self._steps(op):
                if steps and step.kind == steps[-1].kind == "python" and step.place == steps[-1].place:
                    steps[-1].inputs |= step.inputs - {steps[-1]}
                    step = steps[-1]
                else:
                    steps.append(step)
                if self._seconds and op in self._seconds:
                    self.timed[op] = step
                    step.seconds += self._seconds[op]
                    work = _work(
                        list(_in_order(op.body)) if isinstance(op, ops.Kernel) else _usual(op.region or Region())
                    )
                    step.places = frozenset(x.location for x in work if x.location and not is_ours(x.location.file))
                if step.kind != "branch" and not step.inner and not isinstance(op, ops.Block):
                    self._credit(op, step)
        return steps

    def _steps(self, op: Op) -> list[GraphStep]:
        inputs = self._inputs([op])
        self._sources.update(dict.fromkeys(op.results, frozenset() if isinstance(op, _ABOUT_LAYOUT) else inputs))
        match op:
            case ops.Kernel():
                self.kernels.append(kernel := self._timed(_summarise(op, *self._chosen(op)), op))
                title, inputs = f"kernel {len(self.kernels)}", self._inputs(op.body.walk())
                return [GraphStep("kernel", title, op.location, kernel._summary, kernel._how, inputs=inputs)]
            case ops.Block():
                self._receivers[op.body] = op.results
                return self._region(op.body)
            case ops.If() if inner := self._region(op.body):
                return [GraphStep("branch", "if", op.location, inner=inner)]
            case ops.AnyLoop():
                return [self._loop(op)]
            case ops.Jump():
                for receiver, value in zip(self._receivers.get(op.target, ()), op.values):
                    self._sources[receiver] |= self._origin(value)
            case ops.Guard() if test := op.condition.made_by(ops.Matches):
                self._names[test.value] = str(self._guards[op.number].source)
            case ops.Unbox() if isinstance(type := op.result.type, ArrayType) and op.value in self._names:
                return [GraphStep("input", self._names[op.value], detail=f"{type.rank}-d {type.element.dtype} array")]
            case ops.Pycall() if op.location in self._reasons:
                return [GraphStep("python", "Python", op.location, self._reasons[op.location], inputs=inputs)]
            case ops.Call():
                return [GraphStep("call", f"{op.function.name}()", op.location, inputs=inputs)]
            case ops.Gufunc():
                name = op.ufunc.rpartition(":")[2]
                return [GraphStep("call", name, op.location, "NumPy's own native routine", inputs=inputs)]
            case ops.Return() | ops.Give():
                return [GraphStep("result", "return", op.location, inputs=inputs)]
            case ops.Plain():
                return [GraphStep("python", "Python", detail="the whole function")]
            case _ if written := _written_by(op):
                self._writers[written] = inputs
        return []

    def _loop(self, op: ops.AnyLoop) -> GraphStep:
        self._receivers[op.body] = op.carried
        self._sources.update(zip(op.carried, map(self._origin, op.initial)))
        inputs = self._inputs([op, *_usual(op.body)])
        inner = self._region(op.body)
        self._sources.update(zip(op.results, map(self._origin, op.carried)))
        count = known(op.count) if isinstance(op, ops.For) else None
        title, how = "loop" if count is None else f"loop of {count:,} iterations", _how(*self._chosen(op))
        if inner:
            return GraphStep("loop", title, op.location, how=how, inner=inner)
        return GraphStep("loop", title, op.location, _listed(_work(_usual(op.body))), how, inputs=inputs)

    def _credit(self, op: Op, step: GraphStep) -> None:
        """What `op` gives or writes now comes from `step`."""
        self._sources.update(dict.fromkeys(op.results, frozenset([step])))
        for each in (op, *(_usual(op.body) if isinstance(op, ops.AnyLoop) else ())):
            if written := _written_by(each):
                self._writers[written] = frozenset([step])
            elif each.target is not None:
                self._sources.update(dict.fromkeys(self._receivers.get(each.target, ()), frozenset([step])))

    def _origin(self, value: Value) -> frozenset[GraphStep]:
        return self._writers.get(underlying(value)) or self._sources[value]

    def _inputs(self, users: Iterable[Op]) -> frozenset[GraphStep]:
        return frozenset(step for op in users for value in op.operands for step in self._origin(value))

    def _chosen(self, op: Op) -> tuple[int, bool]:
        remarks = self._remarks[op]
        return max((x.lanes for x in remarks), default=1), any(x.threads for x in remarks)


def numbered(numbers: Sequence[int]) -> str:
    """As in "1, 4-7"."""
    starts = [number for number in numbers if number - 1 not in numbers]
    ends = [number for number in numbers if number + 1 not in numbers]
    return ", ".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends))


def _how(lanes: int, threads: bool) -> str:
    uses = {f"vectors of {lanes}": lanes > 1, "threads": threads}
    return ", ".join(what for what, is_used in uses.items() if is_used)


def _written_by(op: Op) -> Value | None:
    if isinstance(op, ops.ArrayWrite):
        return underlying(op.array)
    return op.rows if isinstance(op, ops.ListOp) and op.effect is Effect.WRITES else None


def _usual(region: Region) -> list[Op]:
    return [op for op in usual_statements(region.ops) if not is_check(op)]


def _in_order(region: Region) -> Iterator[Op]:
    """A reduction comes after the work on its terms."""
    for op in region.ops:
        if op.region is not None:
            yield from _in_order(op.region)
        yield op


def _summarise(op: ops.Kernel, lanes: int, threads: bool, how: str = "") -> KernelSummary:
    work = _work(list(_in_order(op.body)))
    shape = " x ".join("?" if (number := known(size)) is None else f"{number:,}" for size in op.sizes) or "1"
    verb = f"{_name(op)} of" if isinstance(op, ops.Reduce) else "new" if isinstance(op, ops.Map) else "writes"
    summary = f"{verb} {shape} {op.yielded.scalar_type.dtype}" + (f": {_listed(work)}" if work else "")
    names, places = tuple(x.name for x in work), frozenset(x.location for x in work if x.location)
    how = how or _how(lanes, threads) or "scalar"
    return KernelSummary(*(op.location or _NOWHERE), op.name, names, lanes, threads, places, summary, how)


def _work(body: Sequence[Op]) -> list[Op]:
    """The operations that compute elements, and not their addresses."""
    addresses: set[Value] = set()
    for op in reversed(body):
        if isinstance(op, (ops.Load, ops.Store)):
            addresses.update(op.indices)
        elif addresses.intersection(op.results):
            addresses.update(op.operands)
    computing = (op for op in body if isinstance(op, (ops.ScalarOp, ops.Kernel)))
    return [op for op in computing if not isinstance(op, _BOOKKEEPING) and not addresses.intersection(op.results)]


def _name(op: Op) -> str:
    if not isinstance(op, ops.Reduce):
        return op.name
    return (_LOGICAL_TOTALS if op.result.scalar_type.kind == "b" else _TOTALS)[op.kind]


def _listed(work: Sequence[Op]) -> str:
    names = [_name(op) for op in work if not op.name.endswith("_overflows")]
    return ", ".join(name if (count := names.count(name)) == 1 else f"{count} {name}" for name in dict.fromkeys(names))
