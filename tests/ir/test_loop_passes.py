"""The passes on loops and indices, before and after. `tests/loops` has them on whole programs."""

import pytest

from jitfront.ir.transforms import loop_vectorisation, node_splitting, parallelisation, tiling_plan, unroll_and_jam
from jitfront.ir.transforms.clamping import clamp_indices
from jitfront.ir.transforms.rebuild import simplify
from jitfront.ir.transforms.tiling import tile
from jitfront.ir.transforms.unroll_and_jam import jam_reductions

from .programs import assert_becomes


@pytest.fixture(autouse=True)
def small_arrays_pay(monkeypatch):
    monkeypatch.setattr(node_splitting, "_LEAST_ELEMENTS", 1)
    monkeypatch.setattr(parallelisation, "_LEAST_WORK", 1)
    monkeypatch.setattr(tiling_plan, "_WORTH_A_LOOK", 1)
    monkeypatch.setattr(tiling_plan, "_OUTGROWS_CACHE", 0)
    monkeypatch.setattr(unroll_and_jam, "_OUTGROWS_CACHE", 0)


def test_branches_become_selects_in_a_kernel():
    before = """
        graph f(%b: array<f64, 0>) {
          %size: i64 = dim %b [axis=0]
          %a: array<f64, 0> = alloc %size [zeroed=True]
          for %size ^next (%i: i64) {
            %x: f64 = load %b, %i
            %negative: bool = less %x, 0.0
            if %negative {
              continue ^next
            }
            %y: f64 = log %x
            store %a, %y, %i
            continue ^next
          }
          %r: object = box %a [materialisation=("value", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0>) {
          %1: i64 = dim %0 [axis=0]
          %2: array<f64, 0> = alloc %1 [zeroed=True]
          %3: array<f64, 0> = view %2, %1, 0, 1 [links=((0, 0)), readonly=False]
          fill %3, %1 (%4: i64) {
            %5: f64 = load %0, %4
            %6: bool = less %5, 0.0
            %7: bool = invert %6
            %8: f64 = log %5
            %9: f64 = load %2, %4
            %10: f64 = select %7, %8, %9
            yield %10
          }
          %11: object = box %2 [materialisation=("value", 0)]
          return %11
        }"""
    assert_becomes(before, after, simplify, loop_vectorisation.vectorise_loops)


def test_a_fill_copies_the_row_that_it_overwrites():
    before = """
        graph f(%given: array<f64, 0, 1>) {
          %a: array<f64, 0, 1> = sized %given, 4, 5
          fill %a, 4, 5 (%i: i64, %j: i64) {
            %x: f64 = load %a, %i, %j
            %first: f64 = load %a, 0, %j
            %y: f64 = subtract %x, %first
            yield %y
          }
          %r: object = box %a [materialisation=("value", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0, 1>) {
          %1: array<f64, 0, 1> = sized %0, 4, 5
          %2: array<f64, 0> = map 5 (%3: i64) {
            %4: f64 = load %1, 0, %3
            yield %4
          }
          fill %1, 4, 5 (%5: i64, %6: i64) {
            %7: f64 = load %1, %5, %6
            %8: f64 = load %2, %6
            %9: f64 = subtract %7, %8
            yield %9
          }
          %10: object = box %1 [materialisation=("value", 0)]
          return %10
        }"""
    assert_becomes(before, after, simplify, node_splitting.split_nodes)


def test_only_the_loop_without_a_dependence_runs_on_threads():
    before = """
        graph f(%given: array<f64, 0, 1>) {
          %a: array<f64, 0, 1> = sized %given, 4, 5
          for 3 ^row (%i: i64) {
            %below: i64 = add %i, 1
            for 5 ^column (%j: i64) {
              %x: f64 = load %a, %i, %j
              store %a, %x, %below, %j
              continue ^column
            }
            continue ^row
          }
          %r: object = box %a [materialisation=("value", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0, 1>) {
          %1: array<f64, 0, 1> = sized %0, 4, 5
          for 3 ^0 (%2: i64) {
            %3: i64 = add %2, 1
            for 5 [independent=True] ^1 (%4: i64) {
              %5: f64 = load %1, %2, %4
              store %1, %5, %3, %4
              continue ^1
            }
            continue ^0
          }
          %6: object = box %1 [materialisation=("value", 0)]
          return %6
        }"""
    assert_becomes(before, after, simplify, parallelisation.parallelise_loops)


def test_a_temporary_shrinks_to_one_tile():
    before = """
        graph f(%given: array<f64, 0, 1>) {
          %a: array<f64, 0, 1> = sized %given, 64, 128
          %firsts: array<f64, 0> = map 64 (%k: i64) {
            %x: f64 = load %a, %k, 0
            yield %x
          }
          fill %a, 64, 128 (%i: i64, %j: i64) {
            %y: f64 = load %firsts, %i
            yield %y
          }
          %r: object = box %a [materialisation=("value", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0, 1>) {
          %1: array<f64, 0, 1> = sized %0, 64, 128
          defer_signals
          for 4 [independent=True] ^0 (%2: i64) {
            %3: i64 = multiply %2, 16
            %4: array<f64, 0> = map 16 (%5: i64) {
              %6: i64 = add %3, %5
              %7: f64 = load %1, %6, 0
              yield %7
            }
            %8: array<f64, 0, 1> = view %1, 16, 128, %3, 0, 1, 1 [links=((0, 0), (1, 1)), readonly=False]
            fill %8, 16, 128 (%9: i64, %10: i64) {
              %11: f64 = load %4, %9
              yield %11
            }
            continue ^0
          }
          resume_signals
          %12: object = box %1 [materialisation=("value", 0)]
          return %12
        }"""
    assert_becomes(before, after, simplify, tile)


def test_eight_iterations_share_one_pass_over_a_matrix():
    before = """
        graph f(%given: array<f64, 0, 1>) {
          %m: array<f64, 0, 1> = sized %given, 16, 64
          %a: array<f64, 0> = alloc 16 [zeroed=True]
          for 16 ^next (%i: i64) {
            fill %a, 16 (%j: i64) {
              %dot: f64 = reduce 64 [kind="add"] (%k: i64) {
                %x: f64 = load %m, %i, %k
                %y: f64 = load %m, %j, %k
                %z: f64 = multiply %x, %y
                yield %z
              }
              yield %dot
            }
            continue ^next
          }
          %r: object = box %a [materialisation=("value", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0, 1>) {
          %1: array<f64, 0, 1> = sized %0, 16, 64
          %2: array<f64, 0> = alloc 16 [zeroed=True]
          for 2 ^0 (%3: i64) {
            %4: i64 = multiply %3, 8
            %5: array<f64, 0, 1> = map 8, 16 (%6: i64, %7: i64) {
              %8: i64 = add %4, %6
              %9: f64 = reduce 64 [kind="add"] (%10: i64) {
                %11: f64 = load %1, %8, %10
                %12: f64 = load %1, %7, %10
                %13: f64 = multiply %11, %12
                yield %13
              }
              yield %9
            }
            for 8 ^1 (%14: i64) {
              fill %2, 16 (%15: i64) {
                %16: f64 = load %5, %14, %15
                yield %16
              }
              continue ^1
            }
            continue ^0
          }
          %17: object = box %2 [materialisation=("value", 0)]
          return %17
        }"""
    assert_becomes(before, after, simplify, jam_reductions)


def test_an_index_that_a_kernel_reads_from_an_argument_is_clamped():
    before = """
        graph f(%given: array<f64, 0>) {
          %b: array<f64, 0> = sized %given, 5
          %a: array<f64, 0> = map 5 (%i: i64) {
            %x: f64 = load %b, %i
            %j: i64 = cast %x
            %y: f64 = load %b, %j
            yield %y
          }
          %r: object = box %a [materialisation=("value", 0)]
          return %r
        }"""
    after = """
        graph f(%0: array<f64, 0>) {
          %1: array<f64, 0> = sized %0, 5
          %2: array<f64, 0> = map 5 (%3: i64) {
            %4: f64 = load %1, %3
            %5: i64 = cast %4
            %6: i64 = minimum %5, 4
            %7: i64 = maximum %6, 0
            %8: f64 = load %1, %7
            yield %8
          }
          %9: object = box %2 [materialisation=("value", 0)]
          return %9
        }"""
    assert_becomes(before, after, simplify, clamp_indices)
