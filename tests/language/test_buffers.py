"""`bytearray`, `array.array`, `memoryview` and `struct`."""

import itertools
import struct
import threading
from array import array

import numpy as np
import pytest
from exactly import agree_exactly

from jitfront import jit

EDGES = (0, -1, 127, 128, 255, 256, -129, 2**15, 2**16, -(2**31) - 1, 2**32, 2**63 - 1)


def store(buffer, i, x):
    buffer[i] = x
    return buffer[i], len(buffer), list(buffer)


@pytest.mark.parametrize("code", "bBhIqQfd")
def test_stores_check_their_range_and_index(code, mode):
    calls = [(array(code, [1, 2]), i, x) for i in (0, -1, 2) for x in EDGES]
    agree_exactly(store, mode, *calls)


@pytest.mark.parametrize("make", [lambda: bytearray(3), lambda: array("i", [1]), lambda: memoryview(array("f", [1]))])
def test_stores_check_their_type(make, mode):
    values = (300, True, 2.5, 1e300, None, np.uint8(7))
    agree_exactly(store, mode, *(lambda i=i, x=x: (make(), i, x) for x in values for i in (0, 9)))


def test_each_format_has_its_variant(mode):
    buffers = [array("d", [1.5]), array("i", [1]), array("Q", [2**64 - 1]), bytearray(b"a"), b"ab"]
    agree_exactly(lambda buffer: sum(buffer), mode, *((x,) for x in buffers), fullgraph=False)


def test_buffers_in_fields_and_lists(mode):
    class Grid:
        def __init__(self, n):
            self.rows, self.marks = [array("d", [0]) * n for _ in range(n)], bytearray(n)

        def __repr__(self):
            return repr(vars(self))

    def f(grid, n):
        own = Grid(n)
        for i in range(n):
            grid.rows[0], grid.rows[i] = grid.rows[i], grid.rows[0]
            for j in range(n):
                grid.rows[i][j] += i - j
                own.rows[j][i] = grid.rows[0][j]
                grid.marks[j] += 1
        return own.rows

    def with_other_row():
        (grid := Grid(4)).rows[2] = array("f", [0.1] * 4)
        return grid, 4

    agree_exactly(f, mode, (Grid(4), 4), (Grid(3), 4), with_other_row)


def test_making_and_resizing(mode):
    def f(n, given):
        a = array("h", range(n))
        b = bytearray(x % 256 for x in a)
        for k in range(n):
            a.append(k * 100)
            b.append(a.pop(0) % 7)
            given.append(b.pop())
        a.extend([1, 2])
        a.extend(a[:2])
        b.extend(k for k in range(3))
        b += given
        del b[::2], given[0]
        a[1:3] = array("h", [9])
        a.insert(1, 4)
        a.reverse()
        made = bytes(b), bytes([n, 1]), bytes(n), bytearray("é", "utf-8"), a.tobytes(), a * 2 + a, b.upper(), a.tolist()
        return made, a.typecode, a.itemsize, 9 in a, a.count(9), a == a[:], b < given, given

    agree_exactly(f, mode, *((n, bytearray(b"xy")) for n in (0, 3, 40, 256, 400)), (0, bytearray()))


def test_slices_of_a_bytearray(mode):
    def f(data, other, i, j):
        before = data[i:j]
        data[i:j] = other
        data[1:3] = data[:2]
        data[j:i] = b"" if i else b"xy"
        data += other
        other.extend(before)
        return before, data[:] is data

    def itself():
        return (data := bytearray(b"abc")), data, 0, 3

    def exported():
        return (data := bytearray(b"abc")), bytearray(b"z"), views.append(memoryview(data)) or 1, 2

    views, bounds = [], itertools.product((0, 1, -2, 9), (0, 3, -1))
    calls = [(bytearray(b"abcde"), bytearray(other), i, j) for i, j in bounds for other in (b"", b"12")]
    agree_exactly(f, mode, *calls, itself, exported)
    agree_exactly(lambda data, other: data.extend(other), mode, lambda: itself()[:2])


def test_a_loop_follows_a_buffer_that_it_resizes(mode):
    def f(a, alias):
        seen = []
        for x in a:
            seen.append(x)
            if x < 50:
                alias.append(x + 7)
        for x in reversed(a):
            seen.append(x)
            del alias[-2:]
        for i in range(40):
            alias.append(i)
            a[i] += a[0]
        return seen, a[0], len(a)

    agree_exactly(f, mode, lambda: (array("q", [1, 2]),) * 2, lambda: (bytearray(b"\1\2"),) * 2)


def test_popping_in_a_loop_that_needs_no_other_test(mode):
    def f(data):
        for _ in range(9):
            if data:
                data.pop()

    agree_exactly(f, mode, (bytearray(4),), (array("d", range(12)),))


def test_a_fallback_may_resize(mode):
    def f(a):
        total = 0.0
        for i in range(50):
            total += a[i]
            eval("a.extend([1.5] * 1000)", {"a": a})
        return total

    agree_exactly(f, mode, (array("d", [2]),), fullgraph=False)


def test_another_thread_may_resize(mode):
    @jit(mode=mode, fullgraph=True)
    def spin(a, rounds):
        while rounds[0] < 6:
            for i in range(2000):
                a[i] += 1.0
            rounds[1] = 1

    def resize():
        for _ in range(6):
            while not rounds[1]:
                pass
            a.extend(array("d", [0]) * 200_000)  # which must not meet a BufferError
            del a[2000:]
            rounds[0], rounds[1] = rounds[0] + 1, 0

    a, rounds = array("d", [0]) * 2000, bytearray(2)
    (other := threading.Thread(target=resize, daemon=True)).start()
    spin(a, rounds)
    other.join()
    assert len(set(a)) == 1


def test_buffers_may_share_memory_with_arrays(mode):
    def f(a, view, numbers):
        for i in range(1, len(a)):
            before = numbers[i]
            a[i] = view[i - 1] + 1
            numbers[i] += before + view[i]
        return a

    def make():
        return (a := array("d", range(40))), memoryview(a), np.frombuffer(a)

    agree_exactly(f, mode, make)


def test_memoryviews(mode):
    def f(data, i):
        view = memoryview(data)
        words, odd = view[:4].cast("H"), view[1::2]
        read = words[i], odd[-1], len(odd), odd.tobytes(), bytes(view), view.nbytes, view == data
        odd[i] = 9
        view[:2] = b"zz"
        return read, words

    agree_exactly(f, mode, *itertools.product((bytearray(b"abcdef"), b"abcdef", bytearray(3)), (0, 2)))


def test_a_view_keeps_its_buffer_from_resizing_until_it_goes(mode):
    def f(data, drops):
        view = memoryview(data)
        view[0] = 1
        if drops:
            del view
        data.append(2)
        return data

    def released(view):
        view.release()
        return view[0] if len(view) else None

    agree_exactly(f, mode, *itertools.product((bytearray(1), array("b", [0])), (False, True)))
    agree_exactly(released, mode, lambda: (memoryview(b"ab"),))


def test_subclasses_and_other_views_are_left_to_python(mode):
    class Doubling(bytearray):
        def __getitem__(self, i):
            return 2 * super().__getitem__(i)

    calls = [(bytearray(b"a"),), (Doubling(b"a"),), lambda: (memoryview(b"a"),), lambda: (memoryview(b"a").cast("c"),)]
    agree_exactly(lambda data: data[0], mode, *calls, lambda: (memoryview(b"ab").cast("B", (1, 2)),), fullgraph=False)


def test_a_bytearray_is_no_key(mode):
    agree_exactly(lambda data: data in {b"a", b"b"}, mode, (b"a",), (bytearray(b"a"),), fullgraph=False)


HEADER = struct.Struct("<hxI2B")


def test_ints_from_and_to_bytes(mode):
    def f(data, n):
        part = data[:n]
        signed = int.from_bytes(part, "little", signed=True)
        return int.from_bytes(part), signed, signed.to_bytes(8, "big", signed=True), n.to_bytes(1, "little")

    data = b"\x81\x02\xff\x04\x05\x06\x07\x88\x09"
    agree_exactly(f, mode, *((data, n) for n in (0, 1, 3, 7)), (data[1:], 8), (bytes.fromhex("0001"), 300))
    agree_exactly(f, mode, (data, 8), (data, 9), (data, 9), fullgraph=False)


def test_struct(mode):
    def f(data, at):
        out = bytearray(HEADER.size)
        HEADER.pack_into(out, 0, -2, at, 3, 4)
        fixed = HEADER.unpack(out), struct.unpack("bi", data[:8]), struct.unpack(">Qf2s?", data[:15])
        return fixed, struct.pack("<Bd", at, 0.5), struct.unpack_from(">2Hq", data, at), HEADER.unpack(data[at:])

    agree_exactly(f, mode, *itertools.product((bytes(range(100, 250, 9)), bytes(range(250, 100, -9))), (0, 8, 300, -1)))


def test_unsigned_items_of_64_bits(mode):
    def f(a, extra):
        for i in range(len(a)):
            a[i] = (a[i] * 0x9E3779B97F4A7C15 & 2**64 - 1) + extra
        return a, str(a[-1])

    agree_exactly(f, mode, *((array("Q", [1, 2**64 - 1, 3]), extra) for extra in (0, 0, 2**63 - 1)))


def test_a_view_that_has_been_dropped_does_not_block_resizing(mode):
    def f(views, data):
        first = views[0][0]
        views.clear()
        data.append(first)
        return data

    agree_exactly(f, mode, lambda: ([memoryview(data := bytearray(b"a"))], data))
