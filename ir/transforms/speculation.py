"""Guards a graph for the usual case, so that the passes after it can rely on that.

Usually arguments do not overlap, indices are in bounds, and unknown sizes do not broadcast. What is guessed here is
only ever guarded: it is the builder that then proves checks needless.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from jitfront.ir import ops
from jitfront.ir.analysis.alias import EXTERNAL, AliasAnalysis, is_new
from jitfront.ir.builder import TRUE, as_value, known
from jitfront.ir.graph import Constant, Effect, Graph, Op, Region, Value, walk
from jitfront.ir.outcome import UNUSUAL
from jitfront.ir.ranges import ORDERS, ZERO, Affine, affine, difference, fits, index_test, order_form
from jitfront.ir.structure import index_counts, is_check, statements
from jitfront.ir.transforms.carried_shapes import assume_carried_shapes, shapes_are_proved
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.transforms.versioning import copy_in_versions, sizes_to_version, substitute
from jitfront.ir.types import BOOL, I64, OBJECT, U64, ArrayType

_MOST_PAIRS = 256  # of arrays to compare
_MOST_GUARDS = 64  # besides those for equal sizes
_LEAST_KERNELS = 3


def speculate(
    graph: Graph, arguments: Sequence[Any] | None, tested: list[Affine] | None = None, steady: Collection[Value] = ()
) -> Graph | None:
    """A graph that gives `UNUSUAL` for other cases, if there is any gain.

    Sizes are guessed only from `arguments`, by the signs that they give to some forms. Those go to `tested`. The
    `steady` inputs have not been seen to change, so the graph may get a version for their values.
    """
    guarded = _guard_overlap(graph) or graph
    if arguments is not None:
        tested = [] if tested is None else tested
        assumed = assume_carried_shapes(guarded, _entry(guarded))
        if assumed and shapes_are_proved(assumed := _guard_sizes(assumed, arguments, tested, steady) or assumed):
            return assumed
        guarded = _guard_sizes(guarded, arguments, tested, steady) or guarded
    return None if guarded is graph else guarded


def _entry(graph: Graph) -> list[Op]:
    """The statements up to the last guard, and those after it that only take the arguments apart."""
    end = max((place + 1 for place, op in enumerate(graph.body.ops) if isinstance(op, ops.Guard)), default=0)
    while isinstance(graph.body.ops[end], (ops.Unbox, ops.Dim, ops.Bounded, ops.Sized)):
        end += 1
    return graph.body.ops[:end]


def _guard_overlap(graph: Graph) -> Graph | None:
    entry = _entry(graph)
    arrays = [op.result for op in entry if isinstance(op, ops.Unbox) and isinstance(op.result.type, ArrayType)]
    targets = (op.operands[0] for op in statements(graph.body) if isinstance(op, ops.ArrayWrite))
    if len(arrays) < 2 or all(map(is_new, targets)):
        return None
    test = ops.Apart(arrays, written=len(arrays)).giving(BOOL)
    guard = ops.Guard(test.result, UNUSUAL.number)
    guarded = Graph(graph.name, Region(graph.body.arguments, [*entry, test, guard, *graph.body.ops[len(entry) :]]))
    # With all arrays taken to be apart, see which are written. Only those have to be, and one write gains nothing.
    aliases, written, writes = AliasAnalysis(guarded.body), 0, 0
    for op in aliases.control.position:
        if op.effect is Effect.WRITES and not (buffers := aliases.buffers(op.operands[0])) & EXTERNAL:
            written |= buffers
            if any(buffers & aliases.buffers(array) for array in arrays):
                writes += 2 if aliases.control.loops_around(op) else 1  # one in a loop counts as several
    test.arrays = sorted(arrays, key=lambda array: not aliases.buffers(array) & written)
    test.written = sum(bool(aliases.buffers(array) & written) for array in arrays)
    return guarded if writes > 1 and test.written * len(arrays) <= _MOST_PAIRS else None


def _guard_sizes(
    graph: Graph, arguments: Sequence[Any], tested: list[Affine], steady: Collection[Value]
) -> Graph | None:
    entry, everything = _entry(graph), list(graph.body.walk())
    inputs = {x for op in entry for x in op.results if x.type is I64 and x.affine is None}
    if all(inputs.isdisjoint(op.operands) for op in everything[len(entry) :]):
        return None
    has_loop = any(isinstance(op, ops.AnyLoop) for op in everything)
    repeats = has_loop or sum(isinstance(op, ops.Kernel) for op in everything) >= _LEAST_KERNELS
    if not (repeats or steady) or any(isinstance(op, ops.AnyLoop) for op in walk(entry)):
        return None
    guesses = _Guesses(graph, inputs)
    groups = [group for op in everything for group in guesses.from_op(op)] if repeats else []
    in_order = sorted(inputs, key=lambda x: x.serial)
    if not (groups or steady) or (example := _example(graph, entry, in_order, arguments)) is None:
        return None

    def holds(form: Affine) -> bool:
        tested.append(form)
        return form.constant + sum(example[x] * factor for x, factor in form.terms.items()) >= 0

    def is_at_most(size: Value, limit: int) -> bool:
        return holds(difference(as_value(limit), size))

    forms = [form for group in groups if all(map(holds, group)) for form in group]
    short = {x: example[x] for x in sizes_to_version(graph, in_order, steady, is_at_most)}
    tested += (affine(x).shifted(-size).times(sign) for x, size in short.items() for sign in (1, -1))
    if not forms and not short:
        return None
    copier = Rebuilder(graph)
    copier.builder.region.arguments = copier.parameters()
    copier.copy(entry)
    guarded = _guard_forms(copier, forms)
    copy_in_versions(copier, graph.body.ops[len(entry) :], short, guarded)
    return Graph(graph.name, copier.builder.region)


def _example(graph: Graph, entry: list[Op], inputs: list[Value], arguments: Sequence[Any]) -> dict[Value, int] | None:
    """What the inputs are in this call."""
    from jitfront.ir.evaluate import evaluate  # only symbolic sizes need it

    box = ops.Box(inputs, ("list", *(("python", place) for place in range(len(inputs))))).giving(OBJECT)
    general = [op for op in entry if not (isinstance(op, ops.Guard) and op.number == UNUSUAL.number)]
    body = Region(graph.body.arguments, [*general, box, ops.Return(box.result)])
    found = evaluate(Graph(graph.name, body), *arguments)
    return dict(zip(inputs, found)) if isinstance(found, list) else None


class _Guesses:
    """Forms over the inputs which, if they are not negative, are likely to make an operation needless."""

    def __init__(self, graph: Graph, inputs: set[Value]) -> None:
        self._inputs, self._counts = inputs, index_counts(graph.body)

    def from_op(self, op: Op) -> Iterator[list[Affine]]:
        """Groups of them, each of use only as a whole."""
        groups: Iterable[list[Affine]] = ()
        if isinstance(op, ops.If) and is_check(op):
            groups = self._from_condition(op.condition, False)
        elif isinstance(op, ops.Broadcast):
            groups = [_equal(op.first, op.second)]
        elif isinstance(op, ops.Select) and (index := _usual(op.result)):
            groups = [[affine(index)]]
        elif isinstance(op, ops.Elementwise) and _usual(op.result):
            value, limit = op.inputs
            groups = [[difference(limit, value) if op.function == "minimum" else difference(value, limit)]]
        for group in groups:
            forms = [least for form in group if (least := self._least(form)) and fits(least.bounds())]
            if len(forms) == len(group) and (open_forms := [form for form in forms if form.bounds()[0] < 0]):
                yield open_forms

    def _from_condition(self, condition: Value, holds: bool) -> Iterator[list[Affine]]:
        if not isinstance(op := condition.op, ops.Elementwise):
            return
        function, a, b = op.function, op.inputs[0], op.inputs[-1]
        if function == "invert":
            yield from self._from_condition(a, not holds)
        elif function in ("bitwise_and", "bitwise_or"):
            needs_both = holds == (function == "bitwise_and")
            for operand in (a, b) if needs_both else (a,):
                yield from self._from_condition(operand, holds)
        elif function in ORDERS and a.type is I64:
            yield [order_form(function, a, b, holds)]
        elif function == "less" and a.type is U64 and holds:
            yield index_test(function, op.inputs)
        elif function in ("equal", "not_equal") and a.type is I64:
            yield _equal(a, b) if holds == (function == "equal") else [difference(a, b).shifted(-1)]

    def _least(self, form: Affine) -> Affine | None:
        """Its lowest value over all iterations of the loops, in the usual case."""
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
    if value.type is not I64:
        return None
    match value.op:
        case ops.Select(condition=condition, if_false=index) if test := ops.computing(condition, "less"):
            return index if test.inputs == [index, as_value(0)] else None
        case ops.Elementwise(function="maximum", inputs=[usual, Constant()]):
            return usual
        case ops.Elementwise(function="minimum", left=usual) | ops.Bounded(value=usual) | ops.Broadcast(first=usual):
            return usual
    return None


def _equal(a: Value, b: Value) -> list[Affine]:
    return [] if known(a) in (0, 1) or known(b) in (0, 1) else [difference(a, b), difference(b, a)]


def _guard_forms(copier: Rebuilder, forms: list[Affine]) -> list[Affine]:
    """Have the rest of the copy know that none of the forms is negative. Sizes that are equal become one value.

    Gives the other forms that it has guarded.
    """
    builder, equal = copier.builder, _equal_sizes(forms)

    def guard(conditions: Iterable[Value]) -> None:
        if (usual := builder.all(*conditions)) != TRUE:
            builder.emit(ops.Guard(usual, UNUSUAL.number))
            builder.assume(usual)

    renamed = {copier.value(dropped): copier.value(kept) for dropped, kept in equal.items()}
    renamed = {dropped: kept for dropped, kept in renamed.items() if not isinstance(dropped, Constant)}
    guard(builder.equal(copier.value(dropped), copier.value(kept)) for dropped, kept in equal.items())
    substitute(copier, renamed)
    tightest: dict[frozenset[tuple[Value, int]], Affine] = {}
    for form in sorted((_renamed(form, equal) for form in forms), key=lambda form: form.constant):
        if form.terms and fits(form.bounds()):
            tightest.setdefault(frozenset(form.terms.items()), form)
    guarded = list(tightest.values())[:_MOST_GUARDS]
    guard(builder.at_least(copier.total(form), 0) for form in guarded)
    return guarded


def _equal_sizes(forms: list[Affine]) -> dict[Value, Value]:
    """For each input that the forms make equal to others or to a constant, the one value that stands for them all."""
    keys = {(frozenset(form.terms.items()), form.constant) for form in forms}
    parent: dict[Value, Value] = {}

    def root(size: Value) -> Value:
        while size in parent:
            size = parent[size]
        return size

    for form in forms:
        if (frozenset(form.times(-1).terms.items()), -form.constant) not in keys:
            continue
        factors = sorted(form.terms.values())
        if factors == [1] or (factors == [-1, 1] and not form.constant):
            pair = map(root, [*form.terms, as_value(-form.constant)][:2])
            kept, dropped = sorted(pair, key=lambda x: (not isinstance(x, Constant), -x.low, x.serial))
            if kept != dropped:
                parent[dropped] = kept
    return {size: root(size) for size in parent}


def _renamed(form: Affine, equal: dict[Value, Value]) -> Affine:
    for size in filter(equal.__contains__, list(form.terms)):
        form = form.plus(difference(equal[size], size), form.terms[size])
    return form
