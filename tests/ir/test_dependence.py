"""Dependences and their distance vectors."""

import itertools
import random
from math import inf

import pytest

from jitfront.ir import ops
from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.analysis.dependence import DependenceAnalysis, accesses
from jitfront.ir.arrays import ViewLayout
from jitfront.ir.builder import as_value
from jitfront.ir.structure import statements

from .programs import WRITES, trace

LATER = (1, inf)


def analysed(function, *ranks):
    graph = trace(function, *ranks)
    return DependenceAnalysis(AliasAnalysis(graph.body)), graph


def all_of(kind, graph):
    return [op for op in statements(graph.body) if isinstance(op, kind)]


def each(p, count, iteration):
    with p.builder.each_below(as_value(count)) as index:
        iteration(index)


def carried(dependences, loop):
    """Each distance vector, with the kind of its dependence."""
    kinds = {(True, False): "flow", (False, True): "anti", (True, True): "output"}
    return {(kinds[x.source.writes, x.sink.writes], x.distances) for x in dependences.carried_by(loop)}


@pytest.mark.parametrize(
    ("stored", "loaded", "expected"),
    [
        ((1, 0), (1, 0), set()),
        ((1, 3), (1, 0), {("flow", ((3, 3),))}),
        ((1, 0), (1, 2), {("anti", ((2, 2),))}),
        ((-1, 50), (-1, 51), {("flow", ((1, 1),))}),
        ((2, 4), (2, 0), {("flow", ((2, 2),))}),
        ((2, 0), (2, 1), set()),
        ((1, 0), (1, 20), set()),
        ((1, 0), (0, 5), {("flow", (LATER,)), ("anti", (LATER,))}),
        ((0, 0), (1, 1), {("output", (LATER,))}),
    ],
)
def test_one_loop(stored, loaded, expected):
    """Each index is a factor and an offset."""

    def f(p, a):
        b = p.builder

        def iteration(i):
            to, source = (b.add(b.multiply(i, factor), offset) for factor, offset in (stored, loaded))
            a[to] = a[source]

        each(p, 20, iteration)

    dependences, graph = analysed(f)
    (loop,) = all_of(ops.For, graph)
    assert carried(dependences, loop) == expected
    assert dependences.is_parallel(loop) == (not expected)


def test_a_wavefront_is_carried_by_its_outer_loop_alone():
    def f(p, a):
        b = p.builder
        each(p, 9, lambda i: each(p, 9, lambda j: b.store(a.value, a[i, b.add(j, 2)], [b.add(i, 1), j])))

    dependences, graph = analysed(f, 2)
    outer, inner = all_of(ops.For, graph)
    assert carried(dependences, outer) == {("flow", ((1, 1), (-2, -2)))}
    assert dependences.is_parallel(inner)


def test_the_reach_of_a_stencil_from_sweep_to_sweep():
    def f(p, a):
        b, (rows, columns) = p.builder, a.shape
        first, second = a.copy(), a.copy()

        def sweep(old, new):
            def element(at):
                neighbours = ([b.add(at[0], i), b.add(at[1], j)] for i, j in ((0, 1), (2, 3)))
                return b.add(*(b.load(old.value, place) for place in neighbours))

            links = [(axis, axis, as_value(1)) for axis in range(2)]
            sizes = [b.apply("maximum", b.subtract(size, 3), 0) for size in (rows, columns)]
            b.fill(b.view(ViewLayout(new.value, sizes, [as_value(1)] * 2, links)), element)

        p.loop(100, lambda: sweep(first, second) or sweep(second, first))

    dependences, graph = analysed(f, 2)
    (written, *_), (_, *reads) = (list(accesses([fill])) for fill in all_of(ops.Fill, graph))
    (loop,) = all_of(ops.For, graph)
    assert [(x.carrier, x.distances) for read in reads for x in dependences.between(written, read)] == [
        (loop, (LATER, (1, 1), (0, 0))),
        (None, ((0, 0), (1, 1), (0, 0))),
        (loop, (LATER, (-1, -1), (-2, -2))),
        (None, ((0, 0), (-1, -1), (-2, -2))),
    ]
    assert [x.distances for x in dependences.between(reads[0], written)] == [(LATER, (-1, -1), (0, 0))]


def test_a_window_gives_a_range_of_distances():
    def f(p, a):
        b = p.builder

        def iteration(i):
            a[b.add(i, 5)] = b.reduce("add", [as_value(3)], lambda k: a[b.add(i, *k)])

        each(p, 50, iteration)

    dependences, graph = analysed(f)
    assert carried(dependences, *all_of(ops.For, graph)) == {("flow", ((3, 5),))}


def test_the_bounds_of_a_triangle_separate_its_rows():
    def f(p, a):
        each(p, a.shape[0], lambda i: each(p, i, lambda j: p.builder.store(a.value, a[j, i], [i, j])))

    dependences, graph = analysed(f, 2)
    assert all(map(dependences.is_parallel, all_of(ops.For, graph)))


def test_indices_say_nothing_between_arrays_that_may_overlap():
    dependences, graph = analysed(lambda p, a, b: each(p, 9, lambda i: p.builder.store(a.value, b[i], [i])))
    assert carried(dependences, *all_of(ops.For, graph)) == {("flow", (LATER,)), ("anti", (LATER,))}


@pytest.mark.parametrize("are_one", [False, True])
def test_a_sweep_between_swapped_buffers(are_one):
    def f(p, a):
        def step(old, new):
            each(p, 8, lambda i: p.builder.store(new.value, old[i], [p.builder.add(i, 1)]))
            return new, old

        p.loop(5, step, first := a.copy(), first if are_one else a.copy())

    dependences, graph = analysed(f)
    assert [dependences.is_parallel(loop) for loop in all_of(ops.For, graph)] == [False, not are_one]


def test_an_array_that_each_iteration_makes_carries_nothing():
    def f(p, a):
        def iteration(i):
            a[i] = p.array(a[i], 2.0).reduce("add")

        each(p, 9, iteration)

    dependences, graph = analysed(f)
    assert dependences.is_parallel(*all_of(ops.For, graph))


@pytest.mark.parametrize("write", WRITES)
def test_what_a_later_write_overwrites(write):
    def f(p, a):
        written, kept = a.copy(), a.copy()
        before = written[0], kept[0]
        write(p, written)
        return *before, written[0]

    dependences, graph = analysed(f)
    first, second, *_, last = all_of(ops.Load, graph)
    assert [dependences.is_load_overwritten(load) for load in (first, second, last)] == [True, False, False]
    assert [dependences.is_overwritten(op.result, op) for op in all_of(ops.Map, graph)[:2]] == [True, False]


@pytest.mark.parametrize("seed", range(40))
def test_every_dependence_of_a_generated_nest_is_reported(seed):
    """Against a list of what each iteration touches."""
    pick = random.Random(seed).choice
    counts = pick([lambda i: 4, lambda i: i]), pick([3, 5])
    forms = [[(pick([0, 1, 1, -1, 2]), pick([0, 0, 1, -1]), pick([10, 10, 11, 12])) for _ in "xy"] for _ in "rw"]

    def f(p, a):
        b = p.builder

        def statement(i, j):
            read, written = ([b.add(b.add(b.multiply(i, x), b.multiply(j, y)), z) for x, y, z in at] for at in forms)
            b.store(a.value, b.load(a.value, read), written)

        each(p, counts[1], lambda i: each(p, counts[0](i), lambda j: statement(i, j)))

    dependences, graph = analysed(f, 2)
    found = list(accesses(graph.body.ops))
    run = [(i, j, k) for i in range(counts[1]) for j in range(counts[0](i)) for k in range(2)]
    for first, second in itertools.combinations(run, 2):
        elements = [[x * i + y * j + z for x, y, z in forms[k]] for i, j, k in (first, second)]
        if elements[0] == elements[1]:
            vectors = [x.distances for x in dependences.between(found[first[2]], found[second[2]])]
            assert any(all(d.low <= y - x <= d.high for d, x, y in zip(v, first, second)) for v in vectors)
