"""Structured arrays. `library/test_generated_calls.py` tries NumPy's functions on them."""

import gc
import sys

import numpy as np
import pytest
from oracle import agree

from jitfront import CompileError, jit
from jitfront.ir.text import parse_type
from jitfront.ir.types import array_type

FIELDS = [("price", "f8"), ("size", "i4"), ("seen", "?"), ("at", "M8[s]"), ("name", "U3")]
PACKED, PADDED = np.dtype(FIELDS), np.dtype(FIELDS, align=True)
BODY = np.dtype([("id", "u1"), ("place", "f8", (3,)), ("inner", [("mass", "f4"), ("grid", "i2", (2, 2))])])


def trades(dtype=PACKED, count=9):
    made = np.zeros(count, dtype)
    made["price"], made["size"], made["at"] = np.linspace(1, 2, count), np.arange(count) % 5, np.arange(count) * 4000
    made["name"] = [f"n{k % 10}" for k in range(count)]
    return made


def bodies(count=5):
    made = np.zeros(count, BODY)
    made["place"], made["inner"]["mass"] = np.arange(3 * count).reshape(count, 3), np.arange(count) + 1
    return made


def test_records_are_views_that_write_through(side_exits):
    def f(a):
        total, first = 0.0, a[0]
        for trade in a:
            if trade["size"] > 2:
                total += trade["price"] * trade[1]
                trade["seen"] = True
        a["price"][0] = 7
        a[1], a[2] = a[2], a[1]  # which does not swap them
        return total, first["price"], len(first), a["seen"].sum(), a[-1]["at"] - first["at"]

    agree(f, (trades(),), (trades(PADDED),), lambda: (trades()[::-2],))
    assert not side_exits.called


def test_a_record_and_a_field_still_write_through_in_python(mode):
    a = trades()
    record, field, same = jit(lambda a: (a[3], a["size"][1:], a), mode=mode, fullgraph=True)(a)
    record["price"], field[0] = -1, -2
    assert (a[3]["price"], a[1]["size"], type(record)) == (-1, -2, np.void)
    assert same is a and field.base is a and field.strides == (PACKED.itemsize,)


def test_nested_and_array_fields():
    def f(a):
        for i in range(len(a)):
            a[i]["place"] += a[i]["inner"]["mass"]
            a[i]["inner"]["grid"][1, 0] = i
            _, place, inner = a[i]
            place[2] = inner["mass"]
        a[0] = (3, [1.0, 2.0, 3.0], (0.5, 4))
        a["inner"]["grid"][:, 0] += 1
        return a["place"].T @ a["place"], a["inner"]["grid"].sum(axis=(1, 2)), a["inner"][1:]

    agree(f, (bodies(),))


def test_creating_and_moving_records():
    def f(a, count):
        made = np.zeros(count, PACKED)
        made[1:] = a[: count - 1]
        made["size"] = made["size"] * 2 + 1
        points = np.array([(1, 2.5), (count, 0.5)], dtype=[("n", "i2"), ("x", float)])
        chosen = a[a["size"] > 1]
        a[a["seen"]] = a[0]
        return made, points, chosen, a[np.argsort(-a["price"])], np.concatenate([a, made]), a.copy().reshape(3, -1)

    agree(f, (trades(), 4), (trades(), 6))


def test_a_record_in_a_variable_and_in_a_list():
    def f(a):
        best, large = a[0], []
        for trade in a:
            if trade["size"] > best["size"]:
                best = trade
            if trade["size"] > 2:
                large.append(trade)
        for trade in large:
            for name in ("price", "size"):
                trade[name] += 1
        best["seen"] = True
        return best, len(large)

    agree(f, (trades(),))


def test_a_view_of_some_fields_leaves_the_others_alone():
    def f(a):
        some = a[["price", "at"]]
        some[1:] = some[:-1]  # which goes through scratch memory
        some[0] = some[5]
        return some

    agree(f, (trades(count=300),), (trades(PADDED, 300),))


def test_fields_that_overlap():
    union = np.dtype({"names": ["real", "bits", "low"], "formats": ["f8", "i8", "u2"], "offsets": [0, 0, 0]})

    def f(a):
        total = 0
        for i in range(len(a)):
            total += a[i]["bits"]
            a[i]["real"] = i + 0.1
            total ^= a[i]["bits"] + a[i]["low"]
        return total

    agree(f, (np.zeros(40, union),))


def test_errors_keep_earlier_writes():
    def f(a, i, size):
        a[0]["price"] = 5
        a[i]["size"] = size

    def read_only():
        (a := trades()).flags.writeable = False
        return a, 1, 1

    agree(f, (trades(), 9, 1), (trades(), 1, 2**40), read_only, dynamic=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a[0]["name"] + a[1]["name"],
        lambda a: a["missing"],
        lambda a: a == a[::-1],
        lambda a: a + a,
        lambda a: np.sort(a[::-1], order="size"),
        lambda a: a.astype(PADDED),
        lambda a: np.take(a, 2),
        lambda a: bool(a[0]),
    ],
)
def test_what_is_not_compiled_is_left_to_numpy(f):
    agree(f, (trades(),), fullgraph=False, modes=["PSJit"])
    with pytest.raises(CompileError):
        jit(f, fullgraph=True)(trades())


def test_each_layout_has_its_own_variant(mode):
    f = jit(lambda a: a["x"].sum(), mode=mode, fullgraph=True)
    for fields in ([("x", "i4"), ("y", "i4")], [("y", "i4"), ("x", "i4")], [("x", "f4"), ("y", "i4")]):
        a = np.array([(1, 2), (3, 4)], fields)
        assert f(a) == a["x"].sum()
    a.dtype.names = "y", "x"
    assert f(a) == 6 and f.cache_info().compiles == 4


def test_renaming_fields_reaches_no_compiled_code(mode):
    layout = np.dtype([("u", "f8"), ("v", "f8")])

    def make(n):
        return np.zeros(n, layout)

    def rename(a):
        a.dtype.names = "p", "q"
        return a["p"]

    f = jit(make, mode=mode, fullgraph=True)
    f(2).dtype.names = "a", "b"
    assert f(2).dtype.names == ("u", "v")
    layout.names = "v", "u"
    assert f(2).dtype.names == ("v", "u")
    agree(rename, lambda: (np.ones(2, [("u", "f8"), ("v", "f8")]),), modes=[mode], fullgraph=False)


def test_returning_records_leaks_no_dtype():
    f, a = jit(lambda a: (a[1:].copy(), a[0], a["at"][1:], a["at"][0]), fullgraph=True), trades()
    f(a)
    gc.collect()
    before = sys.getallocatedblocks(), sys.getrefcount(a)
    for _ in range(2000):
        f(a)
    gc.collect()
    assert sys.getallocatedblocks() - before[0] < 200 and sys.getrefcount(a) == before[1]


@pytest.mark.parametrize("dtype", [PACKED, PADDED, BODY, [("a b ($)", "q", (1,))], "M8[25us]", "f2"])
def test_a_type_is_read_back_from_its_text(dtype):
    type = array_type(np.zeros((2, 2), dtype))
    assert parse_type(str(type)) == type and type.element.dtype == dtype


def test_the_fields_of_a_recarray_are_attributes(side_exits):
    def f(table):
        total = 0.0
        for row in table[1:]:
            row.price += row["size"]
            total += row.price
        table.price *= 2
        table.seen = table.price > 5
        chosen, copy = table[table.price > 6], table.copy()
        chosen.price, copy[0].price = 1, 2
        return total, table[2].at, len(table), table.shape, table.size, table[::2], table[3], table, chosen, copy

    agree(f, lambda: (trades().view(np.recarray),))
    assert not side_exits.called
    agree(lambda a: a[0].price, (trades(),), fullgraph=False)  # a plain record has none


def test_a_copy_of_a_record_keeps_its_values():
    def reverse(a):
        for i in range(len(a) // 2):
            kept = a[i].copy()
            a[i] = a[-1 - i]
            a[-1 - i] = kept
        kept["size"] = 99
        return kept, a[["price", "size", "seen"]][0].item()

    agree(reverse, (trades(),))
    agree(lambda a: (a[0].item(), a[1].tolist()), (trades(),), (bodies(),), fullgraph=False)


def test_a_record_as_an_argument(mode):
    def f(trade):
        trade["size"] += 1
        return trade

    a, jitted = trades(), jit(f, mode=mode)
    view, copy = a[2], a[2].copy()
    assert jitted(view) is view and jitted(copy) is copy and a[2]["size"] == copy["size"] == 3
    jit(f, mode=mode, fullgraph=True)(a[4])
    assert a[4]["size"] == 5


def test_the_identity_of_a_record_is_left_to_python():
    def f(a):
        best, found = a[0], 0
        for trade in a:
            best = trade if trade["size"] > best["size"] else best
            found += best is trade
        return found

    agree(f, (trades(),), fullgraph=False)
