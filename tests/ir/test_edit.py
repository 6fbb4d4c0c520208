"""An editor gives what rebuilding the whole graph gives, and touches only what changes."""

import pytest

from jitfront.ir import ops
from jitfront.ir.builder import FALSE, TRUE, as_value
from jitfront.ir.text import parse, to_text
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.edit import Editor
from jitfront.ir.transforms.rebuild import simplify
from jitfront.ir.verify import verify

TEXT = """
graph f(%a: array<f64, 0>, %k: i64, %flag: bool) {
  %n: i64 = dim %a [axis=0]
  %b: array<f64, 0> = map %n (%j: i64) {
    %x: f64 = load %a, %j
    yield %x
  }
  for %n ^iteration (%i: i64) {
    %chosen: i64 = bitwise_xor %i, %k
    %outside: bool = greater_equal %chosen, %n
    if %outside {
      plain
    }
    block ^skip {
      %stop: bool = bitwise_xor %flag, %outside
      if %stop {
        plain
      }
      if %flag {
        break ^skip
      }
      store %b, 1.0, %i
      break ^skip
    }
    store %a, 2.0, %chosen
    continue ^iteration
  }
  %result: object = box %b [materialisation=("value", 0)]
  return %result
}"""


class Replacer(Editor):
    """Replaces the two `bitwise_xor`s."""

    def __init__(self, graph, index, stop):
        super().__init__(graph)
        self.index, self.stop, self.built = index, stop, []

    def build(self, op):
        self.built.append(op)
        if op.name != "bitwise_xor":
            return super().build(op)
        return [self.stop] if op.result.type is TRUE.type else [self.index or self.value(op.left)]


def edited(index, stop):
    graph = simplify(parse(TEXT))
    editor = Replacer(graph, index, stop)
    return editor, editor.edit(op for op in graph.body.walk() if op.name == "bitwise_xor")


@pytest.mark.parametrize("index", [None, as_value(0)])
@pytest.mark.parametrize("stop", [FALSE, TRUE])
def test_it_simplifies_as_a_rebuild_does(index, stop):
    _, graph = edited(index, stop)
    verify(graph)
    rebuilt = Replacer(simplify(parse(TEXT)), index, stop).run()
    assert to_text(remove_dead_code(graph)) == to_text(remove_dead_code(rebuilt))


def test_other_statements_are_not_built_again():
    editor, _ = edited(None, FALSE)
    assert not any(isinstance(op, (ops.Kernel, ops.AnyLoop, ops.Block, ops.Box)) for op in editor.built)


def test_serials_follow_the_text():
    _, graph = edited(as_value(0), FALSE)
    serials = [op.result.serial for op in graph.body.walk() if op.results and op.region is None]
    assert serials == sorted(serials)
