import pytest

from jitfront.ir.graph import Location
from jitfront.ir.text import parse
from jitfront.ir.verify import InvalidGraph, verify


def graph_of(text):
    parameters = "%a: array<f64, 0>, %o: object, %l: list<f64>"
    return parse(f"graph f({parameters}) {{\n{text.replace(';', chr(10))}\nplain\n}}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("plain", "must end its region"),
        ("if True {; }", "does not end in a terminator"),
        ("if 1 {; plain; }", r"operands are \[i64\], not \[bool\]"),
        ("if True {; yield 1; }", "outside a kernel"),
        ("if True", "lacks one"),
        ("%x: f64 = add 1.0, 2", "operands are"),
        ("%x: f64 = less 1.0, 2.0", "results are"),
        ("%x: i64 = sqrt 4", "does not take i64"),
        ("%x: f64 = load %a", "operands are"),
        ("%x: f64 = load %o, 0", "ArrayType"),
        ("%x: i64 = dim %a [axis=1]", "no axis 1"),
        ("%x: i64 = dim %a", "attributes are"),
        ("%x: strided<f64, 0> = alloc 1 [zeroed=True]", "results are"),
        ("%x: array<f64, 0> = view %a, 1, 0, 1 [links=((0, 1)), readonly=False]", "a link"),
        ("%x: i64 = block ^0 {; break ^0 1.0; }", "block > break: the operands"),
        ("block ^0 {; continue ^0; }", "no enclosing loop"),
        ("for 2 ^0 (%i: i64) {; break ^0; }", "no enclosing block"),
        ("for 2 ^0 {; continue ^0; }", "arguments are"),
        ("fill %a, 1 (%i: i64) {; yield 1; }", "yields i64 into"),
        ("fill %a, 1 (%i: i64) {; store %a, 1.0, 0; yield 1.0; }", "in a kernel"),
        ('fill %a, 1 (%i: i64) {; %s: f64 = reduce %i [kind="add"] (%j: i64) {; yield 1.0; }; yield %s; }', "its size"),
        ('%s: f64 = reduce [kind="mean"] {; yield 1.0; }', "one of"),
        ("list_append %l, 1", "operands are"),
        ('%x: object = box %a [materialisation=("python", 0)]', "does not take"),
        ('%x: object = box %l [materialisation=("rows", 0, ("value", 2))]', "names no operand"),
        ('%x: object = box [materialisation=("dict", ("list"))]', "cannot have 1"),
        ('%x: object = box [materialisation=("set")]', "no kind of materialisation"),
        ('if True {; exit %o [materialisation=("value", 0)]; }', "must be a call"),
        ('%x: bool = matches %o [type="f65", python=False, writeable=False]', "does not parse"),
        ("%x: f32 = unbox %o [python=True, writeable=False]", "no Python number"),
    ],
)
def test_invalid_graphs_are_refused(text, message):
    with pytest.raises(InvalidGraph, match=message):
        verify(graph_of(text))


def test_a_value_does_not_outlive_its_region():
    graph = graph_of("if True {; %x: f64 = load %a, 0; plain; }; store %a, 1.0, 0")
    verify(graph)
    branch, store, _ = graph.body.ops
    store.operands[1], store.location = branch.region.ops[0].result, Location("model.py", 3)
    with pytest.raises(InvalidGraph, match=r"f > store \(from model.py:3\): operand 1, of type f64, is not in scope"):
        verify(graph)
