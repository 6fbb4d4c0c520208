import numpy as np
import pytest

from jitfront.ir.evaluate import evaluate
from jitfront.ir.transforms import optimise
from jitfront.ir.transforms.unrolling import unroll

from .programs import assert_becomes, outline, trace, transformed


def test_a_tiny_temporary_becomes_scalars():
    before = """
        graph f(%a: array<f64, 0>) {
          %b: array<f64, 0> = sized %a, 2
          %t: array<f64, 0> = map 2 (%i: i64) {
            %x: f64 = load %b, %i
            %y: f64 = exp %x
            yield %y
          }
          %s: f64 = reduce 2 [kind="maximum"] (%j: i64) {
            %z: f64 = load %t, %j
            yield %z
          }
          %r: object = box %s [materialisation=("value", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0>) {
          %1: array<f64, 0> = sized %0, 2
          %2: f64 = load %1, 0
          %3: f64 = exp %2
          %4: f64 = load %1, 1
          %5: f64 = exp %4
          %6: f64 = maximum %3, %5
          %7: object = box %6 [materialisation=("value", 0)]
          return %7
        }"""
    assert_becomes(before, after, unroll)


def test_a_fill_still_loads_before_it_stores():
    def reverse(p, a):
        a[:] = a[::-1]

    assert outline(transformed(trace(reverse, (3,)), unroll)) == "load load load store store store"


def test_a_small_state_needs_no_allocation_in_its_loop():
    def integrate(p, start):
        def slope(y):
            return p.array(y[1], p.builder.apply("negative", y[0]))

        def step(y):
            first = slope(y)
            return [y + (first + slope(y + first * 0.1)) * 0.05]

        return p.loop(5, step, start.copy())

    assert outline(transformed(trace(integrate, (2,)), optimise)).endswith("for load load store store")


@pytest.mark.parametrize("shape", [1, (0,), (17,), (4, 5)])
def test_other_sizes_stay_kernels(shape):
    assert outline(transformed(trace(lambda p, a: a + 1.0, shape), unroll)) == "map"


def test_costly_functions_of_many_elements_stay_kernels():
    assert outline(transformed(trace(lambda p, a: a.exp(), (16,)), unroll)) == "map"


@pytest.mark.parametrize("size", [1, 7, 16])
def test_a_sum_has_numpys_sign_of_zero(size):
    graph = transformed(trace(lambda p, a: a.reduce("add"), (size,)), unroll)
    zeros = np.full(size, -0.0)
    assert "reduce" not in outline(graph)
    assert np.signbit(evaluate(graph, zeros)[0]) == np.signbit(zeros.sum())
