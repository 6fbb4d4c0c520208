import numpy as np
import pytest

from jitfront.ir.evaluate import evaluate
from jitfront.ir.outcome import PLAIN, Miss
from jitfront.ir.text import parse
from jitfront.ir.verify import verify


def run(parameters, text, *arguments, objects=()):
    graph = parse(f"graph f({parameters}) {{\n{text}\n}}", objects)
    verify(graph)
    return evaluate(graph, *arguments)


def returning(name):
    return f'%result: object = box {name} [materialisation=("value", 0)]\nreturn %result'


@pytest.mark.parametrize("shape", [(3, 4), (1, 1), (0, 2), (2, 0)])
def test_map_with_a_nested_reduce(shape):
    a = np.arange(np.prod(shape), dtype=float).reshape(shape)
    text = f"""
        %m: i64 = dim %a [axis=0]
        %n: i64 = dim %a [axis=1]
        %sums: array<f64, 0> = map %m (%i: i64) {{
          %sum: f64 = reduce %n [kind="add"] (%j: i64) {{
            %x: f64 = load %a, %i, %j
            yield %x
          }}
          yield %sum
        }}
        {returning("%sums")}"""
    np.testing.assert_array_equal(run("%a: array<f64, 0, 1>", text, a), a.sum(axis=1), strict=True)


@pytest.mark.parametrize(
    ("kind", "one", "empty"),
    [
        ("add", "1.0", 0.0),
        ("multiply", "1", 1),
        ("maximum", "1.0", -np.inf),
        ("minimum", "1:i8", 127),
        ("minimum", "False", True),
    ],
)
def test_reduce_of_nothing(kind, one, empty):
    type = {"1.0": "f64", "1": "i64", "1:i8": "i8", "False": "bool"}[one]
    assert run("", f'%r: {type} = reduce 0 [kind="{kind}"] (%i: i64) {{\nyield {one}\n}}\n{returning("%r")}') == empty


def test_fill_loads_before_it_stores_and_views_share_memory():
    a = np.arange(5.0)
    text = f"""
        %v: strided<f64, 0> = view %a, 5, 4, -1 [links=((0, 0)), readonly=False]
        fill %v, 5 (%i: i64) {{
          %x: f64 = load %a, %i
          yield %x
        }}
        {returning("%v")}"""
    view = run("%a: array<f64, 0>", text, a)
    assert a.tolist() == [4, 3, 2, 1, 0] and view.tolist() == [0, 1, 2, 3, 4] and np.shares_memory(view, a)


@pytest.mark.parametrize(
    "line",
    [
        "%x: f64 = load %a, 3",
        "%x: f64 = load %a, -1",
        "store %a, 1.0, -1",
        "%x: array<f64, 0> = view %a, 3, 1, 1 [links=((0, 0)), readonly=False]",
        "%x: array<f64, 0> = view %a, 2, 0, 2 [links=((0, 0)), readonly=False]",
        "%x: array<f64, 0> = sized %a, 4",
        "%x: i64 = bounded 5 [low=0, high=4]",
    ],
)
def test_broken_assumptions_are_caught(line):
    with pytest.raises(AssertionError):
        run("%a: array<f64, 0>", f"{line}\nplain", np.zeros(3))


def test_guards_identity_and_plain():
    text = f"""
        %ok: bool = matches %o [type="strided<f64, 1, 0>", python=False, writeable=True]
        guard %ok [number=7]
        %a: strided<f64, 1, 0> = unbox %o [python=False, writeable=True]
        %n: i64 = dim %a [axis=0]
        %empty: bool = equal %n, 0
        if %empty {{
          plain
        }}
        {returning("%a")}"""
    a = np.zeros((4, 6))[:, ::2].T
    assert run("%o: object", text, a) is a
    assert run("%o: object", text, a[:0]) is PLAIN
    for other in (a.T, a.astype("f4"), np.broadcast_to(a, a.shape), 1.0):
        assert run("%o: object", text, other) == Miss(7)


def test_loops_lists_and_materialisations():
    text = """
        %rows: list<i64, f64> = list_new
        %last: i64 = block ^done {
          loop 0 ^again (%i: i64) {
            %stop: bool = equal %i, 2
            if %stop {
              break ^done %i
            }
            %total: f64 = for 3, 0.0 ^iteration (%k: i64, %s: f64) {
              %t: f64 = add %s, 0.5
              continue ^iteration %t
            }
            list_append %rows, %i, %total
            %next: i64 = add %i, 1
            continue ^again %next
          }
        }
        exit @0, %rows, %last [materialisation=("call", ("value", 0), {rows}, {rows}, {choice})]
    """
    text = text.replace("{choice}", '("choice", 2, {no}, {no}, ("python", 2))')
    text = text.replace("{rows}", '("rows", 1, ("tuple", ("python", 3), ("value", 4)))').replace("{no}", '("list")')
    first, second, last = run("", text, objects=[lambda *items: items])
    assert first is second and first == [(0, 1.5), (1, 1.5)]
    assert (type(first[0][0]), type(first[0][1]), last) == (int, np.float64, 2)


def test_raise_keeps_earlier_writes():
    a = np.zeros(2)
    text = 'store %a, 1.0, 0\nraise @0 [materialisation=("call", ("value", 0))]'
    with pytest.raises(KeyError):
        run("%a: array<f64, 0>", text, a, objects=[KeyError])
    assert a.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("kind", "holder", "key", "expected"),
    [
        ("global", run, "np", np),
        ("global", run, "len", len),
        ("attribute", 1j, "imag", 1.0),
        ("attribute", 1j, "absent", None),
        ("class", bool, "bit_length", int.bit_length),
        ("item", {"a": 2}, "a", 2),
        ("index", (5, 6), 1, 6),
        ("index", [5], 1, None),
    ],
)
def test_read(kind, holder, key, expected):
    text = f'%r: object = read @0, {key if kind == "index" else "@1"}, @2 [kind="{kind}"]\nreturn %r'
    assert run("", text, objects=[holder, key, None]) == expected


def test_unchanged_sees_python_reshape_a_root():
    text = f"""
        %ignored: object = pycall @0, %a [materialisation=("call", ("value", 0), ("value", 1))]
        %same: bool = unchanged %a
        {returning("%same")}"""
    assert run("%a: array<f64, 0>", text, np.zeros(4), objects=[len])
    assert not run("%a: array<f64, 0>", text, np.zeros(4), objects=[lambda a: a.setflags(write=False)])


def test_gufunc_reports_the_invalid_flag():
    text = f'%bad: bool = gufunc %out, %a [ufunc="numpy.linalg._umath_linalg:inv"]\n{returning("%bad")}'
    parameters, out = "%out: array<f64, 0, 1>, %a: array<f64, 0, 1>", np.empty((2, 2))
    assert run(parameters, text, out, np.zeros((2, 2)))
    assert not run(parameters, text, out, 2 * np.eye(2))
    assert out.tolist() == [[0.5, 0], [0, 0.5]]
