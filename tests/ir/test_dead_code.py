import pytest

from jitfront.ir import ops
from jitfront.ir.text import parse, to_text
from jitfront.ir.transforms.dead_code import remove_dead_code

from .programs import assert_becomes, outline, trace, transformed


def test_unused_values_cycles_blocks_and_containers_go():
    before = """
        graph f(%a: array<f64, 0>) {
          %n: i64 = dim %a [axis=0]
          %log: list<f64> = list_new
          %scratch: array<f64, 0> = alloc %n [zeroed=True]
          %p: f64, %sum: f64, %q: f64 = for %n, 1.0, 0.0, 2.0 ^iteration (%i: i64, %u: f64, %s: f64, %v: f64) {
            %x: f64 = load %a, %i
            %w: f64 = block ^join {
              %odd: bool = isnan %x
              if %odd {
                break ^join %u
              }
              store %scratch, %x, %i
              break ^join %x
            }
            list_append %log, %w
            %t: f64 = add %s, %x
            continue ^iteration %v, %t, %w
          }
          for %n ^idle (%j: i64) {
            continue ^idle
          }
          %r: object = box %sum [materialisation=("value", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0>) {
          %1: i64 = dim %0 [axis=0]
          %2: f64 = for %1, 0.0 ^0 (%3: i64, %4: f64) {
            %5: f64 = load %0, %3
            %6: f64 = add %4, %5
            continue ^0 %6
          }
          %7: object = box %2 [materialisation=("value", 0)]
          return %7
        }"""
    assert_becomes(before, after, remove_dead_code)


def test_a_loop_that_may_not_end_stays():
    text = "graph f() {\n  loop ^0 {\n    continue ^0\n  }\n}\n"
    assert to_text(remove_dead_code(parse(text))) == text


@pytest.mark.parametrize("reach", ["view", "through_list", "through_python"])
def test_a_write_that_can_be_seen_stays(reach):
    def function(p, a):
        t = a.copy()
        (t[::-1] if reach == "view" else getattr(p, reach)(t))[:] = 2.0
        return t.reduce("add")

    assert outline(transformed(trace(function))) == "map fill reduce"


def test_checks_and_python_stay_when_their_results_are_unused():
    def function(p, a, b):
        def iteration():
            p.apply("add", a, b)

        p.loop(2, iteration)
        p.call(ops.Pycall, len, a)

    graph = transformed(trace(function))
    assert outline(graph) == "for pycall"
    assert "raise" in to_text(graph)
