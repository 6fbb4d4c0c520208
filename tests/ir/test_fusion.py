import numpy as np
import pytest

from jitfront.ir import ops
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Location
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.fusion import fuse
from jitfront.ir.transforms.rebuild import simplify
from jitfront.ir.types import I64

from .programs import WRITES, assert_becomes, outline, run_pass, trace, transformed


def fused(function, *ranks):
    return outline(transformed(trace(function, *ranks), fuse))


def test_a_map_moves_into_its_consumer_at_the_loaded_indices():
    before = """
        graph f(%a: array<f64, 0>) {
          %n: i64 = dim %a [axis=0]
          %t: array<f64, 0> = map %n (%i: i64) {
            %x: f64 = load %a, %i
            %y: f64 = exp %x
            yield %y
          }
          %last: i64 = subtract %n, 1
          %s: f64 = reduce %n [kind="add"] (%j: i64) {
            %k: i64 = subtract %last, %j
            %u: f64 = load %t, %k
            %v: f64 = load %t, %k
            %w: f64 = multiply %u, %v
            yield %w
          }
          %r: object = box %s [materialisation=("value", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0>) {
          %1: i64 = dim %0 [axis=0]
          %2: i64 = subtract %1, 1
          %3: f64 = reduce %1 [kind="add"] (%4: i64) {
            %5: i64 = subtract %2, %4
            %6: f64 = load %0, %5
            %7: f64 = exp %6
            %8: f64 = multiply %7, %7
            yield %8
          }
          %9: object = box %3 [materialisation=("value", 0)]
          return %9
        }"""
    assert_becomes(before, after, simplify, remove_dead_code, fuse)


def test_expressions_fuse_through_broadcasts_and_slices():
    assert fused(lambda p, a, b, c: ((a + b).exp() * c)[1:][::-1] - 1.0) == "map"
    assert fused(lambda p, a, b: (a * b).reduce("maximum"), 2, 1) == "reduce"
    assert fused(lambda p, a, b: (a * b).reduce_rows("add") * 2.0, 2, 1) == "map"


def test_an_expression_fuses_into_its_destination_even_if_it_reads_it():
    def smooth(p, u):
        def iteration():
            u[1:-1] = (u[2:] + u[:-2]) * 0.5

        p.loop(3, iteration)

    assert fused(smooth) == "for fill"


def test_a_shared_expensive_value_is_computed_once():
    def within_a_kernel(p, a, b):
        e = (a + b).exp()
        return e * a + e / (e + b)

    def softmax(p, m):
        e = (m - m.reduce_rows("maximum", keepdims=True)).exp()
        return e / e.reduce_rows("add", keepdims=True)

    def at_two_offsets(p, a):
        e = a.exp() + (a * 2.0).exp()
        return e[1:] - e[:-1]

    for function, ranks, expected, count in [
        (within_a_kernel, (1, 1), "map", 1),
        (softmax, (2,), "map map map map", 1),
        (at_two_offsets, (1,), "map map", 2),
    ]:
        graph = transformed(trace(function, *ranks), fuse)
        assert outline(graph) == expected
        assert [op.name for op in graph.body.walk()].count("exp") == count


def test_a_cheap_map_is_recomputed():
    def laplacian_of_laplacian(p, a):
        def laplacian(z):
            return z[2:, 1:-1] + z[:-2, 1:-1] + z[1:-1, 2:] + z[1:-1, :-2] - z[1:-1, 1:-1] * 4.0

        return laplacian(laplacian(a))

    def in_two_kernels(p, a):
        t = a * 2.0
        return t.reduce("add"), t + 1.0

    assert fused(laplacian_of_laplacian, 2) == "map"
    assert fused(in_two_kernels) == "reduce map"


def test_a_broadcast_or_gathered_map_is_not_recomputed():
    def gather(p, a):
        table, indices = p.map([8], lambda i: p.builder.cast(i[0], a.value.type.element)).exp(), a.prepared()

        def element(i):
            return table[p.builder.apply("bitwise_and", p.builder.cast(indices.at(i), I64), 7)]

        return p.map(a.shape, element)

    assert fused(lambda p, m, v: m * v.exp(), 2, 1) == "map map"
    assert fused(gather) == "map map"


def test_only_a_trivial_map_enters_a_loop():
    def program(make):
        def function(p, a, out):
            t = make(p, a)
            p.loop(3, lambda: out.__setitem__(slice(None), out + t))

        return function

    assert fused(program(lambda p, a: a * 2.0)) == "map for fill"
    assert fused(program(lambda p, a: p.full(a.shape, 2.0))) == "for fill"


def has_map_of(graph, name):
    return any(ops.computing(op.yielded, name) for op in graph.body.walk() if isinstance(op, ops.Map))


@pytest.mark.parametrize("written", ["argument", "temporary", "the map itself"])
@pytest.mark.parametrize("write", WRITES)
def test_a_map_does_not_move_past_a_write(write, written):
    def function(p, a):
        source = a.copy() if written == "temporary" else a
        t = source.exp()
        write(p, t if written == "the map itself" else source)
        return t + 1.0

    assert has_map_of(transformed(trace(function), fuse), "exp")


def test_arguments_may_overlap():
    def function(p, a, b):
        t = a.exp()
        b[1:] = 7.0
        return t + 1.0

    assert fused(function) == "map fill map"


def test_a_map_moves_past_writes_that_cannot_reach_it():
    def function(p, a):
        u, v = a.copy(), a.copy()
        t = u.exp()
        v[:] = 1.0
        a[:] = 2.0
        p.call(ops.Pycall, len, v)
        return t + 1.0, u, v

    assert not has_map_of(transformed(trace(function), fuse), "exp")


def test_python_can_write_what_it_was_given_in_an_earlier_iteration():
    kept = []

    def function(p, a):
        u = a.copy()
        p.call(ops.Pycall, kept.clear)

        def iteration(total):
            t = u.exp()
            p.call(ops.Pycall, lambda: kept and kept.pop().fill(3))
            total = total + t
            p.call(ops.Pycall, kept.append, u)
            return [total]

        return p.loop(2, iteration, a)

    assert has_map_of(transformed(trace(function), fuse), "exp")


def test_a_write_later_in_the_loop_counts():
    def function(p, a, out):
        t = p.full(a.shape, 1.0)

        def iteration():
            out[:] = out + t
            t[:] = a

        p.loop(2, iteration)

    assert fused(function) == "map for fill fill"


def test_a_copy_that_keeps_a_statement_from_overlapping_stays():
    def shifted(p, a):
        old = a.copy()
        a[1:-1] = old[2:] + old[:-2]

    def broadcast(p, m):
        m[:] = m - m[1:][:, ::-1].reduce_rows("add").copy()

    def aligned(p, a):
        t = a * 2.0
        total = t.reduce("add")
        a[:] = t + total

    assert fused(shifted) == "map fill"
    assert fused(broadcast, (21, 20)) == "map fill"
    assert fused(aligned) == "reduce fill"


def test_an_error_midway_keeps_earlier_writes_only():
    def function(p, a, b):
        a[:] = a * 2.0
        t = a + 1.0
        a[:] = t * b

    assert fused(function) == "fill fill"


def test_a_cold_use_gets_a_copy_of_its_own():
    def function(p, a):
        t = (a + 1.0).exp()
        p.exit_if(p.builder.apply("equal", a.shape[0], 5), t, t[1:], t)
        return t * 2.0

    graph = transformed(trace(function), fuse)
    assert outline(graph) == "map exit map"
    assert [op.name for op in graph.body.ops].count("map") == 1


def test_a_cold_use_after_a_write_needs_the_original():
    def function(p, a):
        t = a.exp()
        a[:] = t * 2.0
        p.exit_if(p.builder.apply("equal", a.shape[0], 5), t)

    assert fused(function) == "map fill exit"


def test_python_in_a_cold_region_does_not_hold_back_the_rest():
    def function(p, a):
        t = a * 2.0
        with p.builder.when(p.builder.apply("equal", a.shape[0], 5)):
            p.call(ops.Pycall, np.ndarray.sort, a)
            p.call(ops.Exit, lambda x: x, t)
        return t + 1.0

    assert [op.name for op in transformed(trace(function), fuse).body.ops].count("map") == 1


def test_one_element_needs_no_array():
    assert fused(lambda p, a: (a + 1.0).exp()[as_value(3)], (40,)) == "load"


def test_long_chains_are_cut_into_kernels_of_bounded_size():
    def function(p, a):
        for _ in range(700):
            a = a + 1.0
        return a

    graph = run_pass(remove_dead_code(simplify(trace(function))), fuse)
    assert outline(graph) == "map map map"
    sizes = [len(op.region.ops) for op in graph.body.ops if isinstance(op, ops.Map)]
    assert max(sizes) < 600


def test_a_value_shared_through_different_broadcasts_is_one_copy():
    def function(p, a, b, c):
        e = a.exp()
        return e * b + e * c

    graph = transformed(trace(function), fuse)
    assert outline(graph) == "map"
    assert [op.name for op in graph.body.walk()].count("exp") == 1


def test_copies_that_differ_only_in_broadcasting_do_not_multiply():
    def function(p, x, a, b):
        for _ in range(12):
            x = (x * a)[1:] + (x * b)[1:]
        return x

    graph = run_pass(remove_dead_code(simplify(trace(function))), fuse)
    assert max(len(op.region.ops) for op in graph.body.ops if isinstance(op, ops.Map)) < 600


def test_operations_keep_their_locations():
    def function(p, a):
        p.builder.location = Location("f", 10)
        t = a.exp()
        p.builder.location = Location("f", 11)
        return t + 1.0

    lines = {op.name: op.location.line for op in transformed(trace(function), fuse).body.walk()}
    assert (lines["exp"], lines["add"], lines["map"]) == (10, 11, 11)


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        (lambda p, a: a.reduce_rows("add").exp(), (100, 8), "map map"),
        (lambda p, a: (a * a).reduce_rows("add", keepdims=True).exp().reduce("add"), (100, 8), "map reduce"),
        (lambda p, a: a.reduce_rows("add").exp(), 2, "map map"),
        (lambda p, a: a.reduce_rows("add").exp(), (100, 3), "map"),
        (lambda p, a: a.reduce_rows("add").exp(), (20, 8), "map"),
        (lambda p, a: a.exp().reduce_rows("add") * 2.0, (100, 8), "map"),
    ],
)
def test_a_long_reduction_and_a_math_function_get_a_kernel_each(function, shape, expected):
    assert fused(function, shape) == expected
