"""Guards a graph for the usual case, so that the passes after it can rely on that.

Usually arguments do not overlap, indices are in bounds, and unknown sizes do not broadcast. What is guessed here is
only ever guarded: it is the builder that then proves checks needless.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jitfront.ir.analysis.alias import EXTERNAL, AliasAnalysis
from jitfront.ir.builder import as_value, known
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.ops import KERNELS, OPS, Effect
from jitfront.ir.outcome import UNUSUAL
from jitfront.ir.ranges import ORDERS, ZERO, Affine, affine, difference, fits, index_test, order_form
from jitfront.ir.structure import LOOPS, index_counts, is_check
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import BOOL, I64, OBJECT, U64, ArrayType

_MOST_PAIRS = 256  # of arrays to compare
_MOST_GUARDS = 64
_LEAST_KERNELS = 3


def speculate(graph: Graph, arguments: Sequence[Any] | None) -> Graph | None:
    """A graph that gives `UNUSUAL` for other cases, if there is any gain. Sizes are guessed only from `arguments`."""
    guarded = _guard_overlap(graph) or graph
    if arguments is not None:
        guarded = _guard_sizes(guarded, arguments) or guarded
    return None if guarded is graph else guarded


def _entry(graph: Graph) -> list[Op]:
    """The statements up to the last guard, and those after it that only take the arguments apart."""
    ops = graph.body.ops
    end = max((place + 1 for place, op in enumerate(ops) if op.name == "guard"), default=0)
    while ops[end].name in ("unbox", "dim", "bounded", "sized"):
        end += 1
    return ops[:end]


def _arrays(entry: Sequence[Op]) -> list[Value]:
    return [op.result for op in entry if op.name == "unbox" and isinstance(op.result.type, ArrayType)]


def _guard_overlap(graph: Graph) -> Graph | None:
    entry = _entry(graph)
    if len(arrays := _arrays(entry)) < 2:
        return None
    test = Op("apart", arrays, [BOOL], {"written": len(arrays)})
    guard = Op("guard", [test.result], attributes={"number": UNUSUAL.number})
    guarded = Graph(graph.name, Region(graph.body.arguments, [*entry, test, guard, *graph.body.ops[len(entry) :]]))

    aliases, written, repeats = AliasAnalysis(guarded.body), 0, 0
    for op in aliases.control.position:
        if OPS[op.name].effect is Effect.WRITES and not (buffers := aliases.buffers(op.operands[0])) & EXTERNAL:
            written |= buffers
            if any(buffers & aliases.buffers(array) for array in arrays):
                repeats += 1 + any(outer.name in LOOPS for outer in aliases.control.around[op])
    test.operands.sort(key=lambda array: not aliases.buffers(array) & written)
    test.attributes["written"] = count = sum(bool(aliases.buffers(array) & written) for array in arrays)
    return guarded if repeats > 1 and count * len(arrays) <= _MOST_PAIRS else None


def _guard_sizes(graph: Graph, arguments: Sequence[Any]) -> Graph | None:
    entry, ops = _entry(graph), list(graph.body.walk())
    repeats = any(op.name in LOOPS for op in ops) or sum(op.name in KERNELS for op in ops) >= _LEAST_KERNELS
    if not repeats or any(op.name in LOOPS for op in Region(ops=entry).walk()):
        return None
    used = {x for op in ops[len(entry) :] for x in op.operands}
    inputs = [x for op in entry for x in op.results if x.type is I64 and x.affine is None]
    if used.isdisjoint(inputs):
        return None
    guesses = _Guesses(graph, inputs)
    groups = [group for op in ops for group in guesses.from_op(op)]
    if not groups or (example := _example(graph, entry, inputs, arguments)) is None:
        return None

    def holds(form: Affine) -> bool:
        return form.constant + sum(example[x] * factor for x, factor in form.terms.items()) >= 0

    forms = [form for group in groups if all(map(holds, group)) for form in group]
    tightest: dict[frozenset[tuple[Value, int]], Affine] = {}
    for form in sorted(forms, key=lambda form: form.constant):
        tightest.setdefault(frozenset(form.terms.items()), form)
    return _Guarder(graph, entry[-1], list(tightest.values())[:_MOST_GUARDS]).run() if tightest else None


def _example(graph: Graph, entry: list[Op], inputs: list[Value], arguments: Sequence[Any]) -> dict[Value, int] | None:
    """What the inputs are in this call."""
    from jitfront.ir.evaluate import evaluate  # only symbolic sizes need it

    box = Op(
        "box", inputs, [OBJECT], {"materialisation": ("list", *(("python", place) for place in range(len(inputs))))}
    )
    ops = [*(op for op in entry if not _is_speculative(op)), box, Op("return", [box.result])]
    found = evaluate(Graph(graph.name, Region(graph.body.arguments, ops)), *arguments)
    return dict(zip(inputs, found)) if isinstance(found, list) else None


def _is_speculative(op: Op) -> bool:
    return op.name == "guard" and op.attributes["number"] == UNUSUAL.number


class _Guesses:
    """Forms over the inputs which, if they are not negative, are likely to make an operation needless."""

    def __init__(self, graph: Graph, inputs: Sequence[Value]) -> None:
        self._inputs, self._counts = set(inputs), index_counts(graph.body)

    def from_op(self, op: Op) -> Iterator[list[Affine]]:
        """Groups of them, each of use only as a whole."""
        groups: Iterable[list[Affine]] = ()
        if op.name == "if" and is_check(op):
            groups = self._from_condition(op.operands[0], False)
        elif op.name == "broadcast":
            groups = [_equal(*op.operands)]
        elif op.results and (usual := _usual(op.results[0])) is not None and op.name != "bounded":
            margin = difference(usual, op.operands[1]) if op.name != "select" else affine(usual)
            groups = [[ZERO.plus(margin, -1) if op.name == "minimum" else margin]]
        for group in groups:
            forms = [least for form in group if (least := self._least(form)) and fits(least.bounds())]
            if len(forms) == len(group) and (open_forms := [form for form in forms if form.bounds()[0] < 0]):
                yield open_forms

    def _from_condition(self, condition: Value, holds: bool) -> Iterator[list[Affine]]:
        if (op := condition.op) is None:
            return
        if op.name == "invert":
            yield from self._from_condition(op.operands[0], not holds)
        elif op.name in ("bitwise_and", "bitwise_or"):
            for operand in op.operands if holds == (op.name == "bitwise_and") else op.operands[:1]:
                yield from self._from_condition(operand, holds)
        elif op.name in ORDERS and op.operands[0].type is I64:
            yield [order_form(op.name, op.operands[0], op.operands[1], holds)]
        elif op.name == "less" and op.operands[0].type is U64 and holds:
            yield index_test(op.name, op.operands)
        elif op.name in ("equal", "not_equal") and op.operands[0].type is I64:
            a, b = op.operands
            yield _equal(a, b) if holds == (op.name == "equal") else [difference(a, b).shifted(-1)]

    def _least(self, form: Affine) -> Affine | None:
        """Its lowest value over all turns of the loops, in the usual case."""
        while unknown := form.terms.keys() - self._inputs:
            value = max(unknown, key=lambda x: x.serial)
            factor = form.terms[value]
            if value in self._counts:
                instead = ZERO if factor > 0 else affine(self._counts[value]).shifted(-1)
            elif (usual := _usual(value)) is not None:
                instead = affine(usual)
            else:
                return None
            form = form.plus(instead.plus(affine(value), -1), factor)
        return form


def _usual(value: Value) -> Value | None:
    """What it is if nothing is clamped, counted from the end or broadcast."""
    if (op := value.op) is None or value.type is not I64:
        return None
    if op.name == "select":
        test = op.operands[0].made_by("less")
        return op.operands[2] if test and test.operands == [op.operands[2], as_value(0)] else None
    is_clamp = op.name == "minimum" or (op.name == "maximum" and known(op.operands[1]) is not None)
    return op.operands[0] if is_clamp or op.name in ("bounded", "broadcast") else None


def _equal(a: Value, b: Value) -> list[Affine]:
    return [] if known(a) in (0, 1) or known(b) in (0, 1) else [difference(a, b), difference(b, a)]


class _Guarder(Rebuilder):
    def __init__(self, graph: Graph, last_of_entry: Op, forms: list[Affine]) -> None:
        super().__init__(graph)
        self.last_of_entry, self.forms = last_of_entry, forms

    def copy(self, ops: Sequence[Op]) -> None:
        if ops is not self.graph.body.ops:
            return super().copy(ops)
        end = ops.index(self.last_of_entry) + 1
        super().copy(ops[:end])
        builder = self.builder
        usual = builder.all(*(builder.apply("greater_equal", self.total(form), 0) for form in self.forms))
        builder.emit("guard", [usual], number=UNUSUAL.number)
        builder.assume(usual)
        for form in self.forms:
            if sorted(form.terms.values()) == [-1, 1] and not form.constant and ZERO.plus(form, -1) in self.forms:
                kept, dropped = sorted(self.values(list(form.terms)), key=lambda x: (-x.low, x.serial))
                self._replace(dropped, kept)
        return super().copy(ops[end:])

    def _replace(self, dropped: Value, kept: Value) -> None:
        for old, new in list(self.new.items()):
            if new is dropped:
                self.new[old] = kept
            elif isinstance(new.type, ArrayType) and dropped in (shape := self.builder.shape(new)):
                self.new[old] = self.builder.sized(new, [kept if size is dropped else size for size in shape])
