import struct

import pytest

from jitfront.ir import ops
from jitfront.ir.builder import constant, reference
from jitfront.ir.graph import Graph, Location, Region
from jitfront.ir.text import objects, parse, parse_type, to_text
from jitfront.ir.types import C64, C128, F32, F64, I64, U64

TEXT = r"""graph "f.<locals>.g"(%0: object, %1: strided<c64, 1, 0>) {
  %2: list<i64, array<f32>> = list_new
  list_append %2, -3, none:array<f32>
  %3: f64 = block ^0 {
    %4: f64 = for 3, 1e-07 ^1 (%5: i64, %6: f64) {
      if False {
        break ^0 -0.0
      }
      continue ^1 %6
    }
    loop ^2 {
      continue ^2
    }
  }
  %7: array<u8> = map {
    yield 255:u8
  }
  %8: object = read %0, @0<'a # b'>, @1<None> [kind="a\22;\5c;\a;\e9; # b"]
  raise @2<KeyError>, @0<'a # b'> [materialisation=("call", ("value", 0), ("tuple"))]
}
"""


def holding(*constants, location=None):
    op = ops.Raise.from_parts(constants, {})
    op.location = location
    return Graph("f", Region([], [op]))


def test_text_round_trips():
    graph = parse(TEXT, ["a # b", None, KeyError])
    assert to_text(graph) == TEXT
    assert objects(graph) == ["a # b", None, KeyError]
    assert graph.body.ops[-2].kind == 'a"\\\né # b'


def test_numbers_keep_their_bits():
    payload = struct.unpack("<d", struct.pack("<Q", 0xFFF8_0000_0000_0123))[0]
    reals = [0.0, -0.0, 0.1, 1e300, 5e-324, 1e16, float("inf"), -float("inf"), float("nan"), -float("nan"), payload]
    constants = [constant(x, type) for x in reals for type in (F32, F64)]
    constants += [constant(complex(x, y), type) for x in reals for y in reals for type in (C64, C128)]
    constants += [constant(2**64 - 1, U64), constant(-(2**63), I64)]
    parsed = parse(to_text(holding(*constants))).body.ops[0].operands
    assert [(x.type, x.type.dtype.type(x.value).tobytes()) for x in parsed] == [
        (x.type, x.type.dtype.type(x.value).tobytes()) for x in constants
    ]


def test_printing_runs_no_code_of_an_object():
    class Loud:
        def __repr__(self):
            raise AssertionError

        __eq__ = __getattribute__ = __repr__

    graph = holding(reference(Loud()), reference("<\n>" * 99), reference(10**5000))
    assert "@0<a Loud>" in to_text(graph)
    assert to_text(parse(to_text(graph), objects(graph))) == to_text(graph)


def test_source_lines_are_comments():
    graph = holding(location=Location(__file__, 1))
    assert "raise  # test_text.py:1 import struct\n" in to_text(graph, source=True)
    assert to_text(parse(to_text(graph, source=True))) == to_text(graph)


@pytest.mark.parametrize(
    "line",
    [
        "frobnicate",
        "return %9",
        "return @0",
        "break ^0",
        "%0: i64 = add 1, 2",
        "%1: i64 = add %1, 2",
        "%1: i65 = add 1, 2",
        "%1 = add 1, 2",
        "yield 256:u8",
        "yield 1.5:i32",
        "yield 1:object",
        "yield 1 2",
        "yield 1,",
        'guard True [number=__import__("os")]',
        'guard True [number="open]',
        'guard True [number="\\ffffff;"]',
        "guard True [number=" + "(" * 5000,
        "} plain",
    ],
    ids=lambda line: line[:30],
)
def test_bad_input_names_its_line(line):
    with pytest.raises(ValueError, match=r"^line 2: "):
        parse(f"graph f(%0: i64) {{\n{line}\n}}")


@pytest.mark.parametrize("text", ["", "graph f() {", "graph f() {\n}\n}"])
def test_unbalanced_input_is_refused(text):
    with pytest.raises(ValueError, match=r"^line \d: "):
        parse(text)


@pytest.mark.parametrize(
    "text", ["", "array<f64, 1>", "array<object, 0>", "list<i64", "i64 i64", "list<" * 500], ids=len
)
def test_bad_types_are_refused(text):
    with pytest.raises(ValueError):
        parse_type(text)
