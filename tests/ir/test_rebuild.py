from jitfront.ir.text import parse
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import simplify

from .programs import assert_becomes


def test_loop_bounds_and_guards_decide_checks():
    before = """
        graph f(%a: array<f64, 0>) {
          %n: i64 = dim %a [axis=0]
          %some: bool = greater %n, 0
          guard %some [number=0]
          %again: bool = not_equal %n, 0
          guard %again [number=1]
          for %n ^iteration (%i: i64) {
            %outside: bool = greater_equal %i, %n
            if %outside {
              plain
            }
            store %a, 1.0, %i
            continue ^iteration
          }
          plain
        }"""
    after = """
        graph f(%0: array<f64, 0>) {
          %1: i64 = dim %0 [axis=0]
          %2: bool = greater %1, 0
          guard %2 [number=0]
          for %1 ^0 (%3: i64) {
            store %0, 1.0, %3
            continue ^0
          }
          plain
        }"""
    assert_becomes(before, after, simplify)


def test_constant_branches_and_what_they_cut_off_disappear():
    before = """
        graph f(%a: array<f64, 0>) {
          %x: i64 = block ^outer {
            %y: i64 = block ^inner {
              %yes: bool = less 1, 2
              if %yes {
                break ^outer 5
              }
              break ^inner 6
            }
            break ^outer %y
          }
          %z: i64 = for 0, %x ^never (%i: i64, %c: i64) {
            continue ^never %i
          }
          %r: object = box %z [materialisation=("python", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0>) {
          %1: object = box 5 [materialisation=("python", 0)]
          return %1
        }"""
    assert_becomes(before, after, simplify)


def test_a_value_that_every_jump_agrees_on_is_not_passed():
    before = """
        graph f(%a: array<f64, 0>) {
          %n: i64 = dim %a [axis=0]
          %p: i64, %q: i64 = for 3, %n, 0 ^iteration (%i: i64, %fixed: i64, %moving: i64) {
            %same: i64, %step: i64 = block ^join {
              %first: bool = equal %i, 0
              if %first {
                break ^join %fixed, 1
              }
              break ^join %n, 2
            }
            %size: i64 = multiply %same, %step
            %next: i64 = add %moving, %size
            continue ^iteration %fixed, %next
          }
          %r: object = box %p, %q [materialisation=("tuple", ("python", 0), ("python", 1))]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0>) {
          %1: i64 = dim %0 [axis=0]
          %2: i64 = for 3, 0 ^0 (%3: i64, %4: i64) {
            %5: i64 = block ^1 {
              %6: bool = equal %3, 0
              if %6 {
                break ^1 1
              }
              break ^1 2
            }
            %7: i64 = multiply %1, %5
            %8: i64 = add %4, %7
            continue ^0 %8
          }
          %9: object = box %1, %2 [materialisation=("tuple", ("python", 0), ("python", 1))]
          return %9
        }"""
    assert_becomes(before, after, simplify, remove_dead_code)


def test_what_one_branch_knows_does_not_hold_after_the_join():
    text = """
        graph f(%0: array<f64, 0>) {
          %1: i64 = dim %0 [axis=0]
          %2: bool = equal %1, 0
          block ^0 {
            if %2 {
              break ^0
            }
            store %0, 1.0, 0
            break ^0
          }
          if %2 {
            plain
          }
          %3: object = box %0 [materialisation=("value", 0)]
          return %3
        }"""
    assert_becomes(text, text, simplify)


def test_a_power_that_a_check_rules_out_is_not_folded():
    graph = parse('graph f() {\n%0: i64 = power 2, -1\nraise %0 [materialisation=("value", 0)]\n}')
    assert [op.name for op in simplify(graph).body.ops] == ["power", "raise"]
