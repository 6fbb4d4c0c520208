"""`str` and `bytes` as run-time values."""

import itertools
import re
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from exactly import agree_exactly

from jitfront import explain, jit
from jitfront.specialise import entry_guards

WORDS = ["", "a", "Z", "7", " ", "ß", "ab", "banana, an a", " é ñ\n", "āb€a", "a😀b\ud800", "-12"]
PAIRS = [*itertools.product(WORDS, WORDS[:2] + WORDS[5:])]


@pytest.fixture
def at_run_time():
    """No string argument starts as a constant."""
    with mock.patch.object(entry_guards, "_MAX_NAME", -1):
        yield


def items(s, i):
    return s[i], ord(s[i]), len(s), bool(s), s[i:], s[:i], s[i : i + 2], s[::-1], s[i::2], s[1:][i], len(s[i:-1])


def loops(s, t):
    pairs = [(k, x, y, x == y, x < y, x in t, x + y) for k, (x, y) in enumerate(zip(s, t))]
    return pairs, list(reversed(s)), [c for c in s if c in "aeiou€"], [c for c in s if c not in "ab"], sorted(s)


def comparisons(s, t):
    found = [c == t or t != c + "b" for c in s]
    return s == t, s != t, s < t, s >= t, s[:2] == t, t == s[1:], s == "ab", s == 1, s != None, t in s, found  # noqa: E711


def searches(s, t):
    ends = s.startswith(t), s.endswith(t), s.startswith(t, 1), s.endswith(t, -3, -1), s.startswith((t, "b"))
    return ends, s.find(t), s.rfind(t, 1), s.find(t, 50), s.count(t), s.count(t, -4, 99), s.find("a", 2), s.index(t)


def methods(s, t):
    changed = s.upper(), s.title(), s.strip(), s.rstrip(t), s.replace(t, "<>"), s.zfill(5), s.center(7, "*"), 2 * s
    return changed, s.split(), s.splitlines(), s.isalpha(), s.partition(t), s.split(t, maxsplit=1), s.encode()


def translating(s, t):
    return s.translate(s.maketrans("an", "€N")), s.translate(str.maketrans(t, t[::-1], "b"))


def letters(s, t):
    tests = [(c.isdigit(), c.isalpha(), c.isspace(), c.isupper(), c.upper(), c.lower()) for c in s]
    return tests, [chr(ord(c) + 1) for c in s], [int(c) for c in t if c.isdigit()], ord(t)


def building(s, t):
    text = ""
    for c in s:
        before = text
        text += c
        text = text + t + "."
    joined = t.join(s), "".join(c + c for c in s), ", ".join(s.split()), "-".join([s, t, "x"])
    formatted = "%s=%3d" % (s, len(t)), "{1}{0}{x}".format(s, t, x=1.5)  # noqa: UP031, UP032
    return text, before, joined, formatted, f"{s}|{t!r:>6}|{len(s)}"


def run_lengths(s, t):
    out, last, count = [], "", 0
    for c in s + t:
        if c != last and count:
            out.append(last)
            out.append(str(count))
            count = 0
        last, count = c, count + 1
    best = None
    for word in s.split("a"):
        if best is None or word > best:
            best = word
    return out, last, best, max(s + "!"), min(out, default="none")


@pytest.mark.usefixtures("at_run_time")
@pytest.mark.parametrize(
    "function", [loops, comparisons, searches, methods, translating, letters, building, run_lengths]
)
def test_two_strings_of_any_width(function, mode):
    assert agree_exactly(function, mode, *PAIRS).cache_info().compiles == 1


@pytest.mark.usefixtures("at_run_time")
def test_items_and_slices(mode):
    agree_exactly(items, mode, *itertools.product(WORDS, (0, 1, -1, -3, 5, 2**40)), ("ab", 1.0))


def test_bytes(mode):
    def f(a, b, i):
        total = b""
        for byte in a:
            total += bytes([byte + i]) + b
        tests = a == b, a < b, a == "a", b in a, i in a, a.find(b), a.startswith(b)
        return total, tests, a[1:], a[::-1], sum(a), a.hex(), a.split(), b.join([a, a]), a[i], b.decode()

    words = [b"", b"a", b"ab", b"a b\x00", b"\xfe\xff"]
    assert agree_exactly(f, mode, *itertools.product(words, words, (0, 1, -1))).cache_info().compiles == 1


def test_numbers_to_text(mode):
    def f(n, x):
        return (
            str(n),
            f"{n:08b}",
            format(n, "X"),
            f"{n:03}{n:o}{n:x}",
            f"{n:,}{x:.2f}",
            repr(x),
            (hex(n), bin(n), oct(n)),
            str([n, x]),
            chr(n),
        )

    agree_exactly(f, mode, *((n, n / 7) for n in (0, 7, 65, 255, 0x10FFFF, 0x110000)))
    agree_exactly(lambda n: (str(n), f"{n:06x}", f"{n:b}", bin(n)), mode, (-1,), (-300,), (-(2**63),), (2**63 - 1,))


@pytest.mark.usefixtures("at_run_time")
def test_text_to_numbers(mode):
    def total(line):
        result = 0
        for word in line.split():
            try:
                result += int(word)
            except ValueError:
                result += ord(word[0])
        return result

    agree_exactly(total, mode, ("1 -2 x 3_0 ٣",), ("",))
    agree_exactly(lambda s: (int(s, 16), float(s)), mode, ("12",), ("ff",), ("",), ("9" * 30,))


@pytest.mark.usefixtures("at_run_time")
@pytest.mark.parametrize("function", [lambda s: int(s), lambda s: int(s[1:], 2), lambda s: int(s.encode(), 36)])
def test_ints_that_are_not_plain_digits(function, mode):
    plain = ["0", "-1", "110", "007", "1" * 11, "Zz", "1" * 19, "1" * 64, str(2**63 - 1), str(-(2**63))]
    others = ["", "-", "--1", "+1", " 1", "1_0", "10b1", "1/", "1:", "1@", "1[", "1`", "1{", "1é", "٣", "0" * 5000]
    agree_exactly(function, mode, *zip(plain + others), fullgraph=False)


def test_recursion_through_a_generator_on_any_form_of_string(mode):
    def visit(left, letter):
        if letter not in left["letters"]:
            return True
        left["letters"] = left["letters"].replace(letter, "")
        return all(visit(left, other) for other in left["letters"][:2]) and visit(left, left["letters"][-1:] or "?")

    def f(text):
        left = dict((key, text) for key in ("letters", text))
        return [visit(left, letter) for letter in text[::7]], left

    agree_exactly(f, mode, ("the quick brown fox jumps over the lazy dog",))


def test_many_constants_meet_as_one_string(mode):
    def f(n):
        names = []
        for k in range(n):
            name = "zero"
            for limit, word in enumerate(("a", "bb", "c", "dd", "e", "ff", "g", "hh", "i", "jj")):
                if k > limit:
                    name = word
            names.append(name.upper() + "ACGT"[k % 4])
        return names

    agree_exactly(f, mode, (13,), (0,))


@pytest.mark.usefixtures("at_run_time")
def test_numpy_compares_its_own_scalars(mode):
    def f(s, x):
        return s == x, x != s

    agree_exactly(f, mode, ("1", np.float64(1)), ("1", np.int8(1)), ("1", 1))
    agree_exactly(f, mode, ("2020", np.datetime64("2020")), ("1", np.str_("1")), fullgraph=False)


def test_constants_in_a_list_are_strings_unless_they_are_needed(mode):
    def kinds(n):
        return [("even" if k % 2 else "odd", "-" if k % 3 else "+", None if k % 5 else "five") for k in range(n)]

    def called(a, n):
        names = ["sum" if k % 3 else "max" for k in range(n)]
        return [getattr(np, name)(a) for name in names]

    assert "list<object, i64, i64>" in explain(agree_exactly(kinds, mode, (40,)), 40).ir
    agree_exactly(called, mode, (np.arange(4.0), 40))


def test_subclasses_keep_their_methods(mode):
    class Loud(str):
        def __eq__(self, other):
            return True

        def __radd__(self, other):
            return "loud"

        def __format__(self, spec):
            return "LOUD"

    def f(s, t):
        return s == t, s + t, f"{t}", "".join([s, t]), [c == t for c in s]

    agree_exactly(f, mode, ("long enough " * 4, Loud("x")), fullgraph=False)


def test_a_regular_expression_changes_nothing_unless_it_calls_back(mode):
    def f(line, counts):
        words = re.findall(r"\w+", line)
        before = counts[0]
        re.sub("a", lambda _: counts.__setitem__(0, counts[0] + 1) or "", line)
        return words, before, counts[0]

    def only_reading(line, a):
        return len(re.split(" ", line)) + a[0]

    agree_exactly(f, mode, ("a banana" * 9, [0]), fullgraph=False)
    assert "unchanged" not in explain(jit(only_reading, mode=mode), "a b" * 20, np.ones(2)).ir


# Appending in place


def grow(text, piece, count):
    for _ in range(count):
        text += piece
        text += "x" if len(text) % 2 else "y"
    return text


def grow_under_a_handler(text, piece, count):
    try:
        for _ in range(count):
            text += piece
    finally:
        count = len(text)
    return text


@pytest.mark.usefixtures("at_run_time")
@pytest.mark.parametrize("function", [grow, grow_under_a_handler])
def test_appending_needs_no_copy(function, mode):
    jitted = agree_exactly(function, mode, ("", "ab", 300), ("é", "a", 40), ("a", "€", 40))
    tracemalloc.start()
    size = sys.getsizeof(jitted("", "abc", 20_000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * size


def test_appending_leaves_other_holders_alone(mode):
    def f(start, n):
        text, kept, seen = start + "-", [], {}
        for k in range(n):
            text += "ab"[k % 2]
            if k % 5 == 0:
                kept.append(text)
            if k % 7 == 0:
                seen[text] = k
                del seen[text]  # the string has cached its hash
            if k == 9:
                text += text
        seen[text] = 0
        return kept, text, start, text[:-1] + text[-1] in seen

    agree_exactly(f, mode, ("s" * 50, 30))


def test_a_side_exit_does_not_append_twice(mode):
    def f(n):
        text, product = "", 1
        for k in range(n):
            text += "ab"[k % 2]
            product *= 1000
        return text, product

    agree_exactly(f, mode, (3,), (12,), fullgraph=False)


# Compiling once


def test_text_that_is_worked_on_is_compiled_once(mode):
    words = [(f"word {k}",) for k in range(12)]
    assert agree_exactly(lambda s: sum(ord(c) for c in s), mode, *words).cache_info().compiles == 1
    assert agree_exactly(lambda s: s.upper() + "!", mode, *words).cache_info().compiles == 2


def test_an_option_stays_a_constant(mode):
    def f(a, how, axes):
        return getattr(np, how.lower())(a) + sum([getattr(a, name + "ize") for name in axes])

    a = np.arange(4.0)
    agree_exactly(f, mode, (a, "Sum", "s"), (a, "Max", "ss"))


def test_a_character_needs_no_object(mode):
    def f(s):
        return sum(c == "a" or "0" <= c <= "9" or c in "xyz" for c in s)

    graph = explain(jit(f, mode=mode, fullgraph=True), "ax1" * 20).ir
    assert "contents" in graph and "builtin" not in graph


def test_pieces_are_joined_once_all_are_there(mode):
    def refilled(n):
        piece = bytearray(1)
        for k in range(n):
            piece[0] = 65 + k
            yield piece

    assert agree_exactly(lambda n: b"-".join(refilled(n)), mode, (4,))(3) == b"C-C-C"
