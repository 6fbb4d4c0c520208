import pytest

from jitfront.ir import ops
from jitfront.ir.text import parse, to_text
from jitfront.ir.transforms.licm import hoist_invariants

from .programs import WRITES, assert_becomes, trace, transformed


def kept(function, *ranks):
    return to_text(transformed(trace(function, *ranks), hoist_invariants)).count("list_length")


def test_the_first_iteration_keeps_the_result():
    before = """
        graph f(%a: array<f64, 0>) {
          %n: i64 = dim %a [axis=0]
          %total: f64 = for %n, 0.0 ^iteration (%i: i64, %s: f64) {
            %top: f64 = reduce %n [kind="maximum"] (%j: i64) {
              %x: f64 = load %a, %j
              yield %x
            }
            %t: f64 = add %s, %top
            continue ^iteration %t
          }
          %r: object = box %total [materialisation=("value", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0>) {
          %1: i64 = dim %0 [axis=0]
          %2: list<f64> = list_new
          %3: f64 = for %1, 0.0 ^0 (%4: i64, %5: f64) {
            block ^1 {
              %6: i64 = list_length %2
              %7: bool = not_equal %6, 0
              if %7 {
                break ^1
              }
              %8: f64 = reduce %1 [kind="maximum"] (%9: i64) {
                %10: f64 = load %0, %9
                yield %10
              }
              list_append %2, %8
              break ^1
            }
            %11: f64 = list_get %2, 0
            %12: f64 = add %5, %11
            continue ^0 %12
          }
          %13: object = box %3 [materialisation=("value", 0)]
          return %13
        }"""
    assert_becomes(before, after, hoist_invariants)


@pytest.mark.parametrize(("count", "lists"), [(1, 0), (2, 1)])
def test_nothing_is_kept_for_a_loop_that_runs_once(count, lists):
    text = f"""
        graph f(%a: array<f64, 0>) {{
          %n: i64 = dim %a [axis=0]
          %total: f64 = for {count}, 0.0 ^iteration (%i: i64, %s: f64) {{
            %top: f64 = reduce %n [kind="maximum"] (%j: i64) {{
              %x: f64 = load %a, %j
              yield %x
            }}
            continue ^iteration %top
          }}
          %r: object = box %total [materialisation=("value", 0)]
          return %r
        }}"""
    assert to_text(transformed(parse(text), hoist_invariants)).count("list_new") == lists


def test_a_costly_expression_is_kept_whole_and_a_cheap_one_is_not():
    assert kept(lambda p, a, b: p.loop(3, lambda x: [x * ((a + b).exp() + 1.0).reduce("add")], a)) == 1
    assert kept(lambda p, a: p.loop(3, lambda x: [x + ((a * 2.0).exp() + 1.0)], a)) == 1
    assert kept(lambda p, a: p.loop(3, lambda x: [x + a * 2.0], a)) == 0


def test_an_inner_loop_starts_afresh_when_the_outer_one_writes():
    def function(p, a):
        def outer():
            a[:] = p.loop(2, lambda x: [x - a.exp()], a)[0]

        p.loop(3, outer)

    assert kept(function) == 1


@pytest.mark.parametrize("written", ["operand", "result"])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_in_the_loop_prevents_it(write, written):
    def function(p, a):
        def iteration(x):
            t = a.exp()
            x = x + t
            write(p, a if written == "operand" else t)
            return [x]

        return p.loop(3, iteration, a.copy())

    graph = transformed(trace(function), hoist_invariants)
    loop = next(op for op in graph.body.ops if isinstance(op, ops.For))
    assert any(isinstance(op, ops.Map) and ops.computing(op.yielded, "exp") for op in loop.region.ops)


def test_carried_values_and_visible_identity_prevent_it():
    assert kept(lambda p, a: p.loop(2, lambda x: [x.exp()], a)) == 0
    assert kept(lambda p, a: p.loop(2, lambda x, y: [a.exp(), x], a, a)) == 0
