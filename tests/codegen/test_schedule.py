"""Schedules, from a kernel's text to its steps and its loop IR. Nothing here is compiled."""

# ruff: noqa: E501 (lines of loop IR cannot be broken)

import textwrap

import numpy as np
import pytest
from oracle import agree

from jitfront.codegen.llvm.arithmetic.complexes import INLINE_COMPLEX
from jitfront.codegen.llvm.arithmetic.lanes import C_NAMES
from jitfront.codegen.llvm.arithmetic.math_functions import INLINE
from jitfront.codegen.schedule import reuse
from jitfront.codegen.schedule.launch import schedule_kernel
from jitfront.codegen.schedule.loop_ir import Subroutine
from jitfront.codegen.schedule.parameters import Surroundings
from jitfront.ir import ops
from jitfront.ir.analysis.cost import has_vector_form
from jitfront.ir.graph import Value
from jitfront.ir.target import cpu_target
from jitfront.ir.text import parse, to_text
from jitfront.ir.transforms.rebuild import simplify
from jitfront.ir.types import C128, F64
from jitfront.ir.verify import verify

NEON, SSE2 = cpu_target("+neon"), cpu_target("+sse2,-avx")
AVX2, AVX512 = cpu_target("+sse2,+avx,+fma"), cpu_target("+sse2,+avx,+fma,+avx512f")


class Separate(Surroundings):
    def may_alias(self, a, b):
        return a is b


def scheduled(text, target=AVX2, surroundings=None):
    """The program of the graph's last kernel."""
    graph = simplify(parse(text))  # which gives its integers their ranges
    verify(graph)
    kernel = [op for op in graph.body.ops if isinstance(op, ops.Kernel)][-1]
    return schedule_kernel(kernel, target, surroundings)


def steps(text, target=AVX2):
    body = scheduled(text, target).graph.body
    (found,) = (op.steps for op in body.walk() if isinstance(op, Subroutine) and op.role == "kernel")
    return ", ".join(found)


def assert_scheduled(before, after, *arguments):
    assert to_text(scheduled(before, *arguments).graph) == textwrap.dedent(after).strip() + "\n"


def elementwise(size, *functions, type="f64"):
    chain = "\n".join(f"%v{k + 1}: {type} = {function} %v{k}" for k, function in enumerate(functions))
    return f"""
        graph f(%x: array<{type}, 0>) {{
          %y: array<{type}, 0> = map {size} (%i: i64) {{
            %v0: {type} = load %x, %i
            {chain}
            yield %v{len(functions)}
          }}
          plain
        }}"""


def assignment(rows, columns, source="%x", indices="%i, %j", shape=None):
    """`out[:rows, :columns] = source[indices]`, where `out` has this shape."""
    return f"""
        graph f(%given_x: array<f64, 0, 1>, %given_out: array<f64, 0, 1>) {{
          %x: array<f64, 0, 1> = sized %given_x, {rows}, {columns}
          %out: array<f64, 0, 1> = sized %given_out, {shape or f"{rows}, {columns}"}
          %part: strided<f64, 0, 1> = view %out, {rows}, {columns}, 0, 0, 1, 1 [links=((0, 0), (1, 1)), readonly=False]
          fill %part, {rows}, {columns} (%i: i64, %j: i64) {{
            %v: f64 = load {source}, {indices}
            %w: f64 = negative %v
            yield %w
          }}
          plain
        }}"""


def total(size, kind="add", type="f64"):
    return f"""
        graph f(%x: array<{type}, 0>) {{
          %total: {type} = reduce {size} [kind="{kind}"] (%i: i64) {{
            %v: {type} = load %x, %i
            yield %v
          }}
          plain
        }}"""


def column_sums(rows, columns):
    return f"""
        graph f(%given: array<f64, 0, 1>) {{
          %x: array<f64, 0, 1> = sized %given, {rows}, {columns}
          %y: array<f64, 0> = map {columns} (%j: i64) {{
            %total: f64 = reduce {rows} [kind="add"] (%i: i64) {{
              %v: f64 = load %x, %i, %j
              yield %v
            }}
            yield %total
          }}
          plain
        }}"""


def row_products(rows, others, other_row="%j"):
    """Each row of `x` times each row of `y`, or times the one that `other_row` names."""
    return f"""
        graph f(%given_x: array<f64, 0, 1>, %given_y: array<f64, 0, 1>) {{
          %x: array<f64, 0, 1> = sized %given_x, {rows}, 256
          %y: array<f64, 0, 1> = sized %given_y, {max(rows, others)}, 256
          %z: array<f64, 0, 1> = map {rows}, {others} (%i: i64, %j: i64) {{
            %total: f64 = reduce 256 [kind="add"] (%k: i64) {{
              %a: f64 = load %x, %i, %k
              %b: f64 = load %y, {other_row}, %k
              %product: f64 = multiply %a, %b
              yield %product
            }}
            yield %total
          }}
          plain
        }}"""


def unknown_sum(layout):
    return f"""
        graph f(%x: {layout}<f64, 0, 1>) {{
          %m: i64 = dim %x [axis=0]
          %n: i64 = dim %x [axis=1]
          %total: f64 = reduce %m, %n [kind="add"] (%i: i64, %j: i64) {{
            %v: f64 = load %x, %i, %j
            yield %v
          }}
          plain
        }}"""


HUGE = 1 << 23  # float64s that fill the last cache

CASES = {
    "wide vectors": (elementwise(100, "negative"), AVX2, "vectorise 0 by 8"),
    "narrow vectors": (elementwise(100, "negative"), NEON, "vectorise 0 by 4"),
    "bytes have a vector tail": (
        elementwise(100, "negative", type="i8"),
        AVX2,
        "vectorise 0 by 64, vectorise_tail 0 by 16",
    ),
    "a heavy body is written once": (elementwise(1000, "exp"), AVX2, "vectorise 0 by 8, predicate 0"),
    "a long chain with many registers": (elementwise(1000, "exp", "log"), AVX512, "vectorise 0 by 16, predicate 0"),
    "a long chain with few": (elementwise(1000, "exp", "log"), AVX2, "vectorise 0 by 8, predicate 0"),
    "no vectors for the C library": (elementwise(100, "erfc"), AVX2, ""),
    "no vectors for a product of floats": (total(100, "multiply"), AVX2, ""),
    "no threads for it either": (total(1 << 20, "multiply"), AVX2, ""),
    "vectors for a product of integers": (
        total(100, "multiply", "i32"),
        AVX2,
        "vectorise 0 by 32, vectorise_tail 0 by 8",
    ),
    "threads": (total(1 << 20), AVX2, "vectorise 0 by 16, vectorise_tail 0 by 4, parallelise 0 by 64"),
    "a huge row in parts": (
        total(HUGE),
        AVX2,
        "vectorise 0 by 16, vectorise_tail 0 by 4, interleave 0 by 8, parallelise 0 by 64",
    ),
    "not if it fits the cache": (
        total(HUGE),
        AVX2._replace(last_cache=1 << 27),
        "vectorise 0 by 16, vectorise_tail 0 by 4, parallelise 0 by 64",
    ),
    "nor if it can stop early": (
        total(8 * HUGE, type="bool"),
        AVX2,
        "vectorise 0 by 64, vectorise_tail 0 by 16, parallelise 0 by 64",
    ),
    "adjoining rows": (assignment(10, 3), AVX2, "collapse 0, vectorise 1 by 8"),
    "rows with gaps": (assignment(10, 3, shape="10, 4"), AVX2, "vectorise 1 by 8"),
    "dense rows of any size": (
        unknown_sum("array"),
        AVX2,
        "collapse 0, vectorise 1 by 16, vectorise_tail 1 by 4, interleave 1 by 8, parallelise 1 by 64",
    ),
    "strided rows of any size": (
        unknown_sum("strided"),
        AVX2,
        "try_collapse 0, vectorise 1 by 16, vectorise_tail 1 by 4, poll 0, parallelise 0 by 1, parallelise 1 by 64",
    ),
    "past the cache": (assignment(1, HUGE), SSE2, "vectorise 1 by 4, nontemporal 1, parallelise 1 by 64"),
    "aligned rows past the cache": (
        assignment(8192, 1024, shape="8192, 1032"),
        AVX2,
        "vectorise 1 by 8, nontemporal 1, unroll_and_jam 0 by 4, parallelise 0 by 4",
    ),
    "unaligned rows one at a time": (
        assignment(8192, 1024, shape="8192, 1025"),
        AVX2,
        "vectorise 1 by 8, nontemporal 1, parallelise 0 by 1",
    ),
    "through the cache on Arm": (assignment(1, HUGE), NEON, "vectorise 1 by 4, parallelise 1 by 64"),
    "through the cache if it fits": (assignment(1, HUGE // 2), SSE2, "vectorise 1 by 4, parallelise 1 by 64"),
    "through the cache if it is read": (
        assignment(1, HUGE, source="%out"),
        SSE2,
        "vectorise 1 by 4, parallelise 1 by 64",
    ),
    "a transposition in tiles": (assignment(300, 300, indices="%j, %i"), AVX2, "vectorise 1 by 8, tile 1 by 64"),
    "a small one whole": (assignment(200, 200, indices="%j, %i"), AVX2, "vectorise 1 by 8"),
    "few rows are unrolled": (column_sums(5, 100), AVX2, "vectorise 0 by 8, unroll 1"),
    "many rows are streamed": (
        column_sums(100, 100),
        AVX2,
        "vectorise 0 by 8, strip_mine 0 by 1024, stream 1 by 8, interleave 1 by 8",
    ),
    "in shorter strips for a small cache": (
        column_sums(100, 100),
        AVX2._replace(l1_cache=1 << 12),
        "vectorise 0 by 8, strip_mine 0 by 128, stream 1 by 8, interleave 1 by 8",
    ),
    "not if the prefetcher follows them": (
        column_sums(100, 100),
        AVX2._replace(prefetched_rows=128),
        "vectorise 0 by 8",
    ),
    "nor if the columns are one vector": (column_sums(100, 4), AVX2, "vectorise 0 by 8"),
    "rows that share a vector": (
        row_products(100, 1, other_row="0"),
        AVX2,
        "vectorise 2 by 16, vectorise_tail 2 by 4, unroll_and_jam 0 by 4",
    ),
    "rows that share nothing": (row_products(100, 1, other_row="%i"), AVX2, "vectorise 2 by 16, vectorise_tail 2 by 4"),
    "tiles of a large matrix": (
        row_products(8, 512),
        AVX2,
        "vectorise 2 by 16, vectorise_tail 2 by 4, unroll_and_jam 1 by 4, tile 1 by 16, parallelise 1 by 4",
    ),
    "no tiles for a large cache": (
        row_products(8, 512),
        AVX2._replace(l2_cache=1 << 20),
        "vectorise 2 by 16, vectorise_tail 2 by 4, unroll_and_jam 1 by 4, parallelise 0 by 1, parallelise 1 by 4",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_steps(name):
    text, target, expected = CASES[name]
    assert steps(text, target) == expected


def test_a_known_length_ends_in_a_short_vector():
    after = """
        graph map(%0: ptr, %1: ptr) {
          %2: ptr = subroutine [may_inline=True, role="kernel", steps=("vectorise 0 by 8")] (%3: ptr) {
            repeat 0, 24, 8 (%4: i64) {
              %5: i64 = multiply %4, 8
              %6: ptr = offset %0, %5
              %7: f64x8 = load_at %6
              %8: f64x8 = negative %7
              %9: ptr = offset %1, %5
              store_at %9, %8
              again True
            }
            %10: ptr = offset %0, 192
            %11: f64x3 = load_at %10
            %12: f64x3 = negative %11
            %13: ptr = offset %1, 192
            store_at %13, %12
          }
          spend 81
          invoke %2, 0:ptr
          give
        }"""
    assert_scheduled(elementwise(27, "negative"), after, AVX2)


def test_a_heavy_body_masks_its_last_vector():
    after = """
        graph map(%0: ptr, %1: ptr) {
          %2: ptr = subroutine [may_inline=True, role="kernel", steps=("vectorise 0 by 8", "predicate 0")] (%3: ptr) {
            repeat 0, 27, 8 (%4: i64) {
              %5: i64 = subtract 26, %4
              %6: bool = less_equal 7, %5
              %7: i64 = multiply %4, 8
              %8: ptr = offset %0, %7
              %9: f64x8 = block ^0 {
                if %6 {
                  %10: f64x8 = load_at %8
                  break ^0 %10
                }
                %11: i64 = minimum %5, 8
                %12: i32 = cast %11
                %13: i32x8 = splat %12
                %14: i32x8 = assemble 0:i32, 1:i32, 2:i32, 3:i32, 4:i32, 5:i32, 6:i32, 7:i32
                %15: boolx8 = less_equal %14, %13
                %16: i64 = multiply %5, 8
                %17: ptr = offset %8, %16
                %18: f64 = load_at %17
                %19: f64x8 = splat %18
                %20: f64x8 = masked_load %8, %15, %19
                break ^0 %20
              }
              %21: f64x8 = exp %9
              %22: ptr = offset %1, %7
              block ^1 {
                if %6 {
                  store_at %22, %21
                  break ^1
                }
                %23: i64 = minimum %5, 8
                %24: i32 = cast %23
                %25: i32x8 = splat %24
                %26: i32x8 = assemble 0:i32, 1:i32, 2:i32, 3:i32, 4:i32, 5:i32, 6:i32, 7:i32
                %27: boolx8 = less_equal %26, %25
                masked_store %22, %21, %27
                break ^1
              }
              again True
            }
          }
          spend 729
          invoke %2, 0:ptr
          give
        }"""
    assert_scheduled(elementwise(27, "exp"), after, AVX2)


def test_a_sum_keeps_its_rounding_error():
    after = """
        graph reduce(%0: ptr) {
          %1: ptr = stack_buffer [alignment=8, size=8]
          store_at %1, 0.0
          %2: ptr = subroutine [may_inline=True, role="kernel", steps=("vectorise 0 by 8", "vectorise_tail 0 by 2")] (%3: ptr, %4: ptr) {
            %5: f64x8 = splat 0.0
            %6: f64x8 = repeat 0, 128, 8, %5 (%7: i64, %8: f64x8) {
              %9: i64 = multiply %7, 8
              %10: ptr = offset %0, %9
              %11: f64x8 = load_at %10
              %12: f64x8 = combine %8, %11 [kind="add"]
              again True, %12
            }
            %13: f64x4 = shuffle %6 [picks=(0, 1, 2, 3)]
            %14: f64x4 = shuffle %6 [picks=(4, 5, 6, 7)]
            %15: f64x4 = combine %13, %14 [kind="add"]
            %16: f64x2 = shuffle %15 [picks=(0, 1)]
            %17: f64x2 = shuffle %15 [picks=(2, 3)]
            %18: f64x2 = combine %16, %17 [kind="add"]
            %19: f64 = shuffle %18 [picks=(0)]
            %20: f64 = shuffle %18 [picks=(1)]
            %21: f64 = combine %19, %20 [kind="add"]
            %22: f64, %23: f64 = two_sum 0.0, %21
            %24: f64 = add 0.0, %23
            %25: bool = isnan %24
            %26: f64 = add %22, %24
            %27: f64 = select %25, %22, %26
            store_at %4, %27
          }
          spend 256
          invoke %2, 0:ptr, %1
          %28: f64 = load_at %1
          give %28
        }"""
    assert_scheduled(total(128), after, NEON)


def test_a_copy_that_may_overlap_can_go_through_scratch():
    after = """
        graph fill(%0: ptr, %1: ptr) {
          %2: i64 = address_bits %1
          %3: i64 = address_bits %0
          %4: i64 = subtract %3, %2
          %5: bool = equal %4, 0
          %6: i64 = add %4, 8
          %7: i64 = add %6, 32
          %8: i64 = add %7, 24
          %9: bool = less_equal %8, 0
          %10: bool = less_equal 64, %4
          %11: bool = bitwise_or %9, %10
          %12: bool = bitwise_or %5, %11
          %13: ptr = subroutine [may_inline=True, role="kernel", steps=("collapse 0", "vectorise 1 by 8")] (%14: ptr, %15: ptr) {
            %16: f64x8 = load_at %0
            %17: f64x8 = negative %16
            store_at %15, %17
          }
          block ^0 {
            if %12 {
              spend 24
              invoke %13, 0:ptr, %1
              break ^0
            }
            scratch 64 (%18: ptr) {
              spend 24
              invoke %13, 0:ptr, %18
              copy %1, %18, 8, 8, 8 [itemsize=8]
            }
            break ^0
          }
          give
        }"""
    assert_scheduled(assignment(2, 4), after, AVX2)


def test_chunks_for_threads():
    after = """
        graph map(%0: ptr, %1: ptr) {
          %2: ptr = subroutine [may_inline=False, role="kernel", steps=("vectorise 0 by 4", "parallelise 0 by 64")] (%3: ptr, %4: i64, %5: i64) {
            repeat %4, %5, 4 (%6: i64) {
              %7: i64 = multiply %6, 8
              %8: ptr = offset %0, %7
              %9: f64x4 = load_at %8
              %10: f64x4 = negative %9
              %11: ptr = offset %1, %7
              store_at %11, %10
              again True
            }
          }
          parallel 96, 3145728 [atomic=False, pieces=4] (%12: ptr, %13: i64, %14: i64) {
            %15: i64 = multiply %13, 10944
            %16: i64 = multiply %14, 10944
            %17: i64 = minimum %16, 1048576
            invoke %2, %12, %15, %17
          }
          give
        }"""
    assert_scheduled(elementwise(1 << 20, "negative"), after, NEON)


def test_without_masks_the_last_vector_goes_lane_by_lane():
    body = scheduled(elementwise(27, "exp"), NEON).graph.body
    assert [op.role for op in body.walk() if isinstance(op, Subroutine)] == ["kernel", "gather", "scatter"]
    assert not any(op.name.startswith("masked") for op in body.walk())


def test_a_launcher_that_knows_the_arrays_apart_gets_no_test_and_no_scratch():
    def names(surroundings):
        return {op.name for op in scheduled(assignment(4, 4), AVX2, surroundings).graph.body.walk()}

    assert names(Surroundings()) >= {"address_bits", "scratch", "copy"}
    assert names(Separate()).isdisjoint({"address_bits", "scratch", "copy"})


def test_what_a_kernel_captures_becomes_its_parameters():
    program = scheduled(unknown_sum("strided"))
    assert len(program.captures) == len(program.graph.body.arguments)
    parts = sorted((capture.part, capture.axis) for capture in program.captures)
    assert parts == [("data", 0), ("scalar", 0), ("scalar", 0), ("stride", 0), ("stride", 1)]


def test_equal_kernels_give_equal_text_wherever_they_stand():
    text = total(100)
    moved = text.replace("graph f(", "graph g(%other: f64, ").replace("%x", "%renamed")
    assert to_text(scheduled(text).graph) == to_text(scheduled(moved).graph)


def test_the_chunks_of_a_sum_do_not_depend_on_threads():
    serial = scheduled(unknown_sum("array"), AVX2._replace(parallel=False))
    assert to_text(serial.graph) == to_text(scheduled(unknown_sum("array")).graph)


@pytest.mark.parametrize(("type", "inline"), [(F64, INLINE), (C128, INLINE_COMPLEX)])
def test_the_scheduler_knows_which_functions_have_a_vector_formula(type, inline):
    for function in C_NAMES:
        if type.kind in ops.ELEMENTWISE[function].kinds:
            op = ops.Elementwise(function, [Value(type)] * ops.ELEMENTWISE[function].arity)
            assert has_vector_form(op) == (function in inline), function


def test_equal_kernels_are_scheduled_once(monkeypatch):
    def f(a, b, c, x, y):
        p, q, r = np.exp(a * x) + b, np.exp(c * y) + a, np.exp(b * x) + c
        return p, q, r

    scheduled, real = [], reuse.schedule_kernel
    monkeypatch.setattr(reuse, "schedule_kernel", lambda *arguments: scheduled.append(1) or real(*arguments))
    agree(f, (*np.linspace(0, 1, 300).reshape(3, 100), 0.5, 2.0), modes=["PSJit"], cache=False)
    assert len(scheduled) == 1


def test_kernels_that_only_look_equal_are_not_mixed_up():
    def f(a, b, c, n):
        own, other = np.ones(40), np.ones(40)
        results = a * 0.0 + b, a * -0.0 + b, c * 0.0 + c, a[:n] * 2, a[: 2 * n] * 2, a[n:] * 2
        own[1:] = np.cumsum(other)[:-1] + 1
        other[1:] = own[:-1] + 1
        other[1:] = other[:-1] + 1  # this one overlaps
        own[:-1] = other[:-1] + 1  # and this one is stored elsewhere
        return results, own, other

    arrays = np.linspace(1, 2, 120).reshape(3, 40)
    agree(f, (*arrays, 3), (*arrays, 7), (*arrays, 16), modes=["PSJit"], cache=False)


def test_windows_a_symbolic_step_apart_are_vectorised_inside():
    def sums(step):
        return f"""
            graph f(%x: array<f64, 0>, %width: i64) {{
              %y: array<f64, 0> = map 100 (%i: i64) {{
                %start: i64 = multiply %i, {step}
                %sum: f64 = reduce 64 [kind="add"] (%k: i64) {{
                  %place: i64 = add %start, %k
                  %v: f64 = load %x, %place
                  yield %v
                }}
                yield %sum
              }}
              plain
            }}"""

    assert steps(sums("%width")).startswith("vectorise 1")
    assert steps(sums(1)).startswith("vectorise 0")
