"""The compiled graph in the large: its kernels, loops and calls, and which of them feeds which."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from jitfront.codegen.remarks import Remark
from jitfront.ir.arrays import underlying
from jitfront.ir.builder import known
from jitfront.ir.graph import Graph, Location, Op, Region, Value
from jitfront.ir.ops import KERNELS, OPS, Effect
from jitfront.ir.structure import LOOPS, SCALAR_OPS, body, carried, initial, kernel_sizes
from jitfront.ir.transforms import PASSES, optimise
from jitfront.ir.transforms.unrolling import is_tiny, unroll
from jitfront.ir.types import ArrayType, ScalarType
from jitfront.specialise.context import Fallback
from jitfront.specialise.guards import Guard

_BOOKKEEPING = ("yield", "load", "stretch", "cast", "bounded")
_ABOUT_LAYOUT = ("dim", "stride", "writeable", "unchanged", "same", "apart", "matches", "has_type")
_TOTALS = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min"}
_LOGICAL_TOTALS = {"add": "any", "multiply": "all", "maximum": "any", "minimum": "all"}
_NOWHERE = Location("?", 0)


@dataclass(frozen=True)
class Kernel:
    """One loop nest over arrays."""

    file: str
    line: int
    kind: str
    """"map" makes an array, "fill" writes into one, and "reduce" gives a scalar."""
    operations: tuple[str, ...]
    lanes: int
    """The elements that a step of its widest loop takes: 1 without vectors."""
    threads: bool
    """Whether it is offered to threads, in calls that give it enough work."""
    _places: frozenset[Location] = field(repr=False)
    _summary: str = field(repr=False)
    _how: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self._summary} ({self._how})"


@dataclass(eq=False)
class Step:
    kind: str  # "input", "kernel", "loop", "branch", "function", "python", "call" or "result"
    title: str
    place: Location | None = None
    detail: str = ""
    how: str = ""  # its vectors and threads
    inner: list[Step] = field(default_factory=list)
    inputs: frozenset[Step] = frozenset()

    def walk(self) -> Iterator[Step]:
        yield self
        for step in self.inner:
            yield from step.walk()


class Outline:
    """`steps` and `kernels` are in program order, and leave out what only runs on the way to an error or to Python."""

    def __init__(
        self, graph: Graph, remarks: Iterable[Remark], fallbacks: Sequence[Fallback], guards: Sequence[Guard]
    ) -> None:
        self._remarks: dict[Op, list[Remark]] = defaultdict(list)
        for remark in remarks:
            self._remarks[remark.op].append(remark)
        self._reasons = {Location(x.file, x.line): x.reason for x in reversed(fallbacks)}
        self._guards = guards
        self._names: dict[Value, str] = {}
        self._sources: dict[Value, frozenset[Step]] = defaultdict(frozenset)
        self._writers: dict[Value, frozenset[Step]] = {}
        self._receivers: dict[Region, Sequence[Value]] = {}
        self.kernels: list[Kernel] = []
        self.steps = self._region(graph.body)
        for callee in graph.with_callees()[1:]:
            self.steps.append(Step("function", f"{callee.name}(), compiled apart", inner=self._region(callee.body)))

    def add_unrolled(self, unoptimised: Graph) -> None:
        """Add the kernels that were so small that they became plain arithmetic."""
        fused = optimise(unoptimised, passes=list(itertools.takewhile(lambda run: run is not unroll, PASSES)))
        ops = (op for graph in fused.with_callees() for op in _usual(graph.body))
        self.kernels += [_kernel(op, 1, False, "unrolled") for op in ops if op.name in KERNELS and is_tiny(op)]

    def _region(self, region: Region) -> list[Step]:
        steps: list[Step] = []
        for op in region.ops:
            for step in () if _is_rare(op) else self._steps(op):
                if steps and step.kind == steps[-1].kind == "python" and step.place == steps[-1].place:
                    steps[-1].inputs |= step.inputs - {steps[-1]}
                    step = steps[-1]
                else:
                    steps.append(step)
                if step.kind != "branch" and not step.inner and op.name != "block":
                    self._attribute(op, step)
        return steps

    def _steps(self, op: Op) -> list[Step]:
        inputs = self._inputs([op])
        self._sources.update(dict.fromkeys(op.results, frozenset() if op.name in _ABOUT_LAYOUT else inputs))
        if op.name in KERNELS:
            self.kernels.append(kernel := _kernel(op, *self._chosen(op)))
            title, inputs = f"kernel {len(self.kernels)}", self._inputs(op.region.walk() if op.region else ())
            return [Step("kernel", title, op.location, kernel._summary, kernel._how, inputs=inputs)]
        if op.region is not None:
            return self._nested(op, op.region)
        if op.target is not None:
            for receiver, value in zip(self._receivers.get(op.target, ()), op.operands):
                self._sources[receiver] |= self._origin(value)
        elif op.name == "guard" and (test := op.operands[0].made_by("matches")):
            self._names[test.operands[0]] = str(self._guards[op.attributes["number"]].source)
        elif op.name == "unbox" and isinstance(op.result.type, ArrayType) and op.operands[0] in self._names:
            name = self._names[op.operands[0]]
            return [Step("input", name, detail=f"{op.result.type.rank}-d {op.result.type.element.dtype} array")]
        elif op.name == "pycall" and op.location in self._reasons:
            return [Step("python", "Python", op.location, self._reasons[op.location], inputs=inputs)]
        elif op.name == "call":
            return [Step("call", f"{op.attributes['function'].name}()", op.location, inputs=inputs)]
        elif op.name == "gufunc":
            name = op.attributes["name"].rpartition(":")[2]
            return [Step("call", name, op.location, "NumPy's own native routine", inputs=self._inputs([op]))]
        elif op.name in ("return", "give"):
            return [Step("result", "return", op.location, inputs=inputs)]
        elif op.name == "plain":
            return [Step("python", "Python", detail="the whole function")]
        elif op.name in OPS and OPS[op.name].effect is Effect.WRITES:
            self._writers[underlying(op.operands[0])] = inputs
        return []

    def _nested(self, op: Op, region: Region) -> list[Step]:
        if op.name == "block":
            self._receivers[region] = op.results
            return self._region(region)
        if op.name not in LOOPS:
            inner = self._region(region)
            return [Step("branch", "if", op.location, inner=inner)] if inner else []
        self._receivers[region] = carried(op)
        self._sources.update(zip(carried(op), map(self._origin, initial(op))))
        inputs = self._inputs([op, *_usual(region)])
        inner = self._region(region)
        self._sources.update(zip(op.results, map(self._origin, carried(op))))
        turns = known(op.operands[0]) if op.name == "for" else None
        title, how = "loop" if turns is None else f"loop of {turns:,} turns", in_words(*self._chosen(op))
        if inner:
            return [Step("loop", title, op.location, how=how, inner=inner)]
        return [Step("loop", title, op.location, _listed(_work(list(_usual(region)))), how, inputs=inputs)]

    def _attribute(self, op: Op, step: Step) -> None:
        """What `op` gives or writes now comes from `step`."""
        self._sources.update(dict.fromkeys(op.results, frozenset([step])))
        for each in (op, *(_usual(op.region) if op.region and op.name in LOOPS else ())):
            if each.name in OPS and OPS[each.name].effect is Effect.WRITES:
                self._writers[underlying(each.operands[0])] = frozenset([step])
            elif each.target is not None:
                self._sources.update(dict.fromkeys(self._receivers.get(each.target, ()), frozenset([step])))

    def _origin(self, value: Value) -> frozenset[Step]:
        return self._writers.get(underlying(value)) or self._sources[value]

    def _inputs(self, ops: Iterable[Op]) -> frozenset[Step]:
        return frozenset(step for op in ops for value in op.operands for step in self._origin(value))

    def _chosen(self, op: Op) -> tuple[int, bool]:
        remarks = self._remarks[op]
        return max((x.lanes for x in remarks), default=1), any(x.threads for x in remarks)


def in_words(lanes: int, threads: bool) -> str:
    return ", ".join([f"vectors of {lanes}"] * (lanes > 1) + ["threads"] * threads)


def _is_rare(op: Op) -> bool:
    return op.name == "if" and body(op).ops[-1].name in ("raise", "exit")


def _usual(region: Region) -> Iterator[Op]:
    """The operations outside kernels and rare branches."""
    for op in itertools.filterfalse(_is_rare, region.ops):
        yield op
        if op.region is not None and op.name not in KERNELS:
            yield from _usual(op.region)


def _in_order(region: Region) -> Iterator[Op]:
    """A reduction comes after the work on its terms."""
    for op in region.ops:
        if op.region is not None:
            yield from _in_order(op.region)
        yield op


def _kernel(op: Op, lanes: int, threads: bool, how: str = "") -> Kernel:
    work = _work(list(_in_order(body(op))))
    shape = " x ".join("?" if (number := known(size)) is None else f"{number:,}" for size in kernel_sizes(op)) or "1"
    element = body(op).ops[-1].operands[0].type
    verb = _name(op) + " of" if op.name == "reduce" else {"map": "new", "fill": "writes"}.get(op.name, op.name)
    elements = f"{shape} {element.dtype}" if isinstance(element, ScalarType) else shape
    summary = f"{verb} {elements}" + (f": {_listed(work)}" if work else "")
    places = frozenset(x.location for x in work if x.location)
    how = how or in_words(lanes, threads) or "scalar"
    return Kernel(
        *(op.location or _NOWHERE), op.name, tuple(x.name for x in work), lanes, threads, places, summary, how
    )


def _work(ops: Sequence[Op]) -> list[Op]:
    """The operations that compute elements, and not their addresses."""
    addresses: set[Value] = set()
    for op in reversed(ops):
        if op.name in ("load", "store"):
            addresses.update(op.operands[1 + (op.name == "store") :])
        elif addresses.intersection(op.results):
            addresses.update(op.operands)
    computing = (op for op in ops if op.name in SCALAR_OPS or op.name in KERNELS)
    return [op for op in computing if op.name not in _BOOKKEEPING and not addresses.intersection(op.results)]


def _name(op: Op) -> str:
    if op.name != "reduce":
        return op.name
    totals = _LOGICAL_TOTALS if op.result.scalar_type.kind == "b" else _TOTALS
    return str(totals.get(kind := op.attributes.get("kind", op.name), kind))


def _listed(ops: Sequence[Op]) -> str:
    names = [_name(op) for op in ops if not op.name.endswith("_overflows")]
    return ", ".join(name if (count := names.count(name)) == 1 else f"{count} {name}" for name in dict.fromkeys(names))
