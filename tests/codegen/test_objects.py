import collections
import operator
import types

import numpy as np
import pytest
from native_graphs import NUMBER, PYTHON, VALUE, Compared, assert_no_leak, build, returning

ABSENT = object()
FOUND = "a global"


def plain(): ...


class Base:
    inherited = staticmethod(len)


class Child(Base):
    __slots__ = ("empty",)


@pytest.mark.parametrize(
    ("kind", "cases"),
    [
        ("global", [(plain, "FOUND", FOUND), (plain, "len", len), (plain, "nowhere", ABSENT)]),
        ("attribute", [(types.SimpleNamespace(x=FOUND), "x", FOUND), (Child(), "empty", ABSENT), (np, "add", np.add)]),
        ("class", [(Child, "inherited", vars(Base)["inherited"]), (Child, "nowhere", ABSENT)]),
        ("item", [({1: FOUND}, 1, FOUND), (collections.defaultdict(list), 1, ABSENT)]),
        ("index", [([0, FOUND], 1, FOUND), ((FOUND,), 0, FOUND), ((FOUND,), 1, ABSENT), ([], 0, ABSENT)]),
    ],
)
def test_read(kind, cases):
    key = f"%k: i64 = unbox %key {NUMBER}" if kind == "index" else f"%k: object = box %key {VALUE}"
    executable = build("holder key", f'{key}\n%x: object = read %holder, %k, @0 [kind="{kind}"]\nreturn %x', ABSENT)
    for holder, key, expected in cases:
        assert executable.run((holder, key)) is expected
    assert_no_leak(lambda: [executable.run(case[:2]) for case in cases], ABSENT, cases[0][2], rounds=500)


def test_tests_of_objects():
    text = f"""
        %length: i64 = length %a
        %equal: bool = equals %a, @0
        %typed: bool = has_type %a, @1
        %same: bool = same %a, @0
        {returning("%length", "%equal", "%typed", "%same")}"""
    constant = (1, 2)
    run = Compared("a", text, constant, tuple)
    assert run(constant) == (2, True, True, True)
    for other in (tuple([1, 2]), (1,), [1, 2], {1: 2}, "añ€", collections.namedtuple("Pair", "x y")(1, 2)):
        assert not run(other)[3]


@pytest.mark.parametrize("type", ["bool", "i64", "f64", "c128"])
def test_python_numbers_come_and_go_unchanged(type):
    text = f"""
        %numpy: bool = matches %a [type="{type}", python=False, writeable=False]
        if %numpy {{
          return @0
        }}
        %fits: bool = matches %a [type="{type}", python=True, writeable=False]
        guard %fits [number=0]
        %x: {type} = unbox %a {NUMBER}
        %result: object = box %x {PYTHON}
        return %result"""
    run = Compared("a", text, "numpy")
    values = [True, False, 0, -(2**63), 2**63 - 1, 2**63, -0.5, 1 - 2j, None, np.True_, np.int64(1), np.longlong(1)]
    results = [run(value) for value in [*values, np.float64(2), np.complex128(1j)]]
    assert sum(result == "numpy" for result in results) == 1 and any(r == v for r, v in zip(results, values))


def test_materialisations_nest():
    materialisation = """("dict", ("python", 0), ("choice", 0, ("list"), ("tuple", ("value", 0)), \
("call", ("value", 1), ("python", 0))), ("value", 2), ("tuple"))"""
    run = Compared(
        "a key",
        f"%k: i64 = unbox %a {NUMBER}\n%r: object = box %k, @0, %key [materialisation={materialisation}]\nreturn %r",
        str,
    )
    assert [run(k, "x")[k] for k in range(3)] == [[], (1,), "2"]

    def unhashable():
        with pytest.raises(TypeError, match="unhashable"):
            run.executable.run((1, key))

    key = []
    assert_no_leak(unhashable, key)


def test_lists_grow_nest_and_become_one_object_each():
    row = '("tuple", ("value", 3), ("rows", 4, ("python", 5)))'
    text = f"""
        %n: i64 = unbox %count {NUMBER}
        %inner: list<c128> = list_new
        %outer: list<i8, list<c128>> = list_new
        for %n ^again (%i: i64) {{
          %small: i8 = cast %i
          %number: c128 = cast %i
          list_append %inner, %number
          list_append %outer, %small, %inner
          continue ^again
        }}
        list_truncate %outer, 2
        %length: i64 = list_length %outer
        %r: object = box %outer, %inner, %length \
[materialisation=("tuple", ("rows", 0, {row}), ("rows", 1, ("python", 3)), ("python", 2))]
        return %r"""
    run = Compared("count", text)
    outer, inner, length = run(100)
    assert outer[0][1] is outer[1][1] is inner and inner == list(range(100)) and length == 2
    assert_no_leak(lambda: run.executable.run((20,)))


def test_float_errors_ignored():
    run = Compared("", f"%ok: bool = float_errors_ignored\n{returning('%ok')}")
    for mode in ("ignore", "warn", "raise", "call", "print", "log"):
        with np.errstate(under=mode):
            assert run() == (mode in ("ignore", "warn"))


def calling(function, *items):
    """A graph that calls the function on these items of a materialisation: `a` is 1, `k` is 2 and `b` is 3."""
    call = f'pycall @0, %a, %k, %b [materialisation=("call", ("value", 0), {", ".join(map(str, items))})]'
    return build("a n b", f"%k: i64 = unbox %n {NUMBER}\n%r: object = {call}\nreturn %r".replace("'", '"'), function)


def test_assigning_at_an_index():
    assign, old, new = calling(operator.setitem, ("value", 1), ("python", 2), ("value", 3)), object(), object()
    for holder in ([old, old], collections.deque([old, old]), {}):
        for index in (0, -1):
            assign.run((holder, index, new))
            assert holder[index] is new
    for index in (2, -3):
        with pytest.raises(IndexError):
            assign.run(([old, old], index, new))
    assert_no_leak(lambda: [assign.run((holder, 1, new)) for holder in ([old, old], {1: old})], old, new)


def test_setting_an_attribute_and_deleting_an_item():
    slotted, table = Child(), {1000: FOUND}
    calling(object.__setattr__, ("value", 1), ("value", 3), ("python", 2)).run((slotted, 5, "empty"))
    delete = calling(operator.delitem, ("value", 1), ("python", 2))
    delete.run((table, 1000, None))
    assert (slotted.empty, table) == (5, {})
    with pytest.raises(KeyError):
        delete.run((table, 1000, None))


@pytest.mark.parametrize("count", [1, 7, 8])
def test_a_call_releases_its_arguments_even_if_one_cannot_be_built(count):
    held, key = object(), []
    call = calling(lambda *items: items, *[("value", 1)] * (count - 1), ("dict", ("value", 3), ("python", 2)))
    assert call.run((held, 1, "key")) == (*[held] * (count - 1), {"key": 1})

    def succeed_and_fail():
        call.run((held, 1, "key"))
        with pytest.raises(TypeError, match="unhashable"):
            call.run((held, 1, key))

    assert_no_leak(succeed_and_fail, held, key, rounds=200)
