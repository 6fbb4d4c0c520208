"""Programs that take a list to log to. Together they use all the syntax that cfg can say, except handlers."""
# ruff: noqa

import math
import os.path

counter = 0
i = "the global i"


class Probe:
    """Logs what is done to it."""

    def __init__(self, log, name, true=True):
        vars(self).update(log=log, name=name, true=true)
        log.append(f"make {name}")

    def note(self, *what):
        self.log.append(f"{self.name} {what}")
        return self

    def __repr__(self):
        return self.name

    def __bool__(self):
        return self.note("bool").true

    def __lt__(self, other):
        return self.note("<", other)

    def __contains__(self, item):
        return self.note("in", item).true

    def __getitem__(self, key):
        return self.note("get", key)

    def __setitem__(self, key, value):
        self.note("set", key, value)

    def __delitem__(self, key):
        self.note("del", key)

    def __setattr__(self, name, value):
        self.note("setattr", name, value)

    def __delattr__(self, name):
        self.note("delattr", name)

    def __iadd__(self, other):
        return self.note("+=", other)

    def __matmul__(self, other):
        return self.note("@", other)

    def __iter__(self):
        return iter([self.note("iter").name])

    def __format__(self, spec):
        return self.note("format", spec).name

    def __call__(self, *arguments, **keywords):
        return self.note("call", arguments, keywords)


def echo(*arguments, **keywords):
    return arguments, keywords


def program_operators(log):
    a, b = 13, 4
    log += a + b, a - b, a * b, a / b, a // b, a % b, a**b, a << b, a >> 1, a & b, a | b, a ^ b, -a, +a, ~a, not a
    log += a < b, a <= b, a == b, a != b, a > b, a >= b, a is b, a is not None, a in (1, 13), a not in [b], a in {1, 2}
    return Probe(log, "p") @ 1, -0.0, -True, -2j


def program_in_place_operators(log):
    a = 1000
    a += 7; a -= 2; a *= 3; a //= 2; a %= 400; a **= 2; a <<= 2; a >>= 1; a &= 0xFFF; a |= 3; a ^= 9; a /= 4  # fmt: skip
    alias = items = [1]
    items += [2]
    text = "a"
    text += (text := "b")
    return a, alias, text


def program_order_of_targets(log):
    Probe(log, "a")[Probe(log, "b")] = Probe(log, "c").x = Probe(log, "d")
    Probe(log, "e")[Probe(log, "f")] += Probe(log, "g")
    Probe(log, "h").log += [Probe(log, "i").name]
    del Probe(log, "j")[1:2], (Probe(log, "k").y, [Probe(log, "l")[...]])
    Probe(log, "m").z: int
    size: int = 3
    return Probe(log, "n") in Probe(log, "o"), size


def program_slices(log):
    p, n = Probe(log, "p"), 3
    p[1:2], p[:], p[::-1], p[n:], p[1:2, n], p[..., None], p[()], p[*log[:1], n]
    p[:n] = p[n::2]


def program_conditions(log):
    for bits in range(8):
        a, b, c = (Probe(log, name, bool(bits >> shift & 1)) for shift, name in enumerate("abc"))
        if a and not b or c:
            log.append(1)
        elif a < b < c:
            log.append(2)
        elif not (b if a else c):
            log.append(3)
        log.append(repr((a and b and c, a or b, a < b < c, b if a else c, not a)))


def program_nested_boolean_values(log):
    return [((a and b) or c, a and (b or c), (a or b) and not c) for a in (0, 1) for b in ("", "b") for c in ([], [2])]


def program_value_read_before_it_is_reassigned(log):
    x = 1
    return x + (x := 10) + x, [x, (x := 2) if log else (x := 3), x]


def program_swaps_and_unpacking(log):
    a, b = 1, 2
    a, b = b, a + b
    a, a = a, b
    (c, d), *rest, [e] = "xy", 1, 2, Probe(log, "p")
    *empty, last = [9]
    [] = ()
    return a, b, c, d, rest, e, empty, last


def program_too_many_to_unpack(log):
    a, b = (log.append(n) for n in range(9))


def program_too_few_to_unpack(log):
    a, *b, c = [1]


def program_displays(log):
    n, p = 5, Probe(log, "p")
    mapping = {"a": 1, **{"b": n, "a": 2}, "c": 3, n: 4, **{}}
    return [n, *p, Probe(log, "q")], (*p, n), sorted({n, *range(2), 7}), mapping, {"x": n, "y": 2}, [1, 2, 3], {}, ()


def program_order_of_constant_sets(log):
    return list({8, 0, 16, 24, 32, 1, 40}), [x for x in {16, 8}], list({8, 0})


def program_constants_keep_their_identity(log):
    text = "interned"
    return text is echo("interned")[0][0], [1, 1.0, True, (0.0, 1), (-0.0, 1.0), b"1", 10**30, ...]


def program_calls(log):
    p = Probe(log, "p")
    p(Probe(log, "a"), key=Probe(log, "b"))
    p(*p, key=Probe(log, "c"))
    p(1, *p, 2, a=1, **{"b": 2}, c=3)
    return echo(**{"x": 1}), "a b".split(sep=" "), math.hypot(3, 4), os.path.join(*"ab")


def program_strings(log):
    p, width = Probe(log, "p"), 6
    return f"{p}", f"{p!r:>{width}}|{'é'!a}|{p!s}|{p:{Probe(log, 'q')}x}", f"{width=}", f"", "%s-%r" % (p, width)


def program_loops(log):
    for n in range(6):
        if n == 1:
            continue
        for m in range(n):
            if m == 2:
                break
            log.append((n, m))
        else:
            log.append("else")
    while n > 0 and m or n == 0:
        n -= 1
        if n % 2:
            continue
        log.append(n)
    else:
        log.append("done")
    while True:
        n += 3
        while True:
            if n > 7:
                return n
            break


def program_loop_over_iterator_that_rewinds(log):
    for n in Rewinding(log):
        log.append(n)


class Rewinding:
    def __init__(self, log):
        self.log = log

    def __iter__(self):
        self.log.append("rewind")
        self.left = [1, 2, 3]
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop()


def program_comprehensions(log):
    x, scale = "outer", 2
    table = {x: [x * y * scale for y in range(x) if y != 1 if x] for x in range(4)}
    letters = [x for x in x]
    found = [last := n for n in range(3)]
    return table, letters, x, {n % 2 for n in range(5)}, found, last, [i for i in range(2)], i


def program_comprehension_replaces_its_own_variable(log):
    x = [1, 2]
    x = [x + 1 for x in x]
    return x, [y for n in x for y in [n * 2]]


def program_generator_expressions(log):
    bound = 3
    lazy = (log.append(n) or n for n in Probe(log, "p"))
    log.append("created")
    return list(lazy), any(n > bound for n in range(9)), all(n for n in ()), tuple(n for n in range(bound))


def program_closures(log, total=0):
    def add(amount=1, *, times=2):
        nonlocal total
        total += amount * times

    add(), add(5, times=1)
    late, early = [lambda: n for n in range(3)], [lambda n=n: n for n in range(3)]
    rounds = [[lambda: k for k in range(stop)] for stop in (1, 2)]
    return total, [f() for f in late + early], [row[0]() for row in rounds], add.__qualname__


def program_decorators_and_annotations(log):
    def tag(name):
        log.append(name)
        return lambda function: log.append(f"apply {name}") or function

    @tag("outer")
    @tag("inner")
    def f(a: int, /, b: "text" = log.append("default"), *c: float, d: log[0] = 4, **e: bytes) -> None:
        """Documentation."""

    async def coroutine():
        pass

    return f.__annotations__, f.__defaults__, f.__kwdefaults__, f.__doc__, f.__module__, coroutine.__name__


def program_unbound_local(log):
    if log:
        x = 1
    return x


def program_deleted_local(log):
    x = 1
    del x
    log.append("deleted")
    del x


def program_deleted_cell(log):
    x = 1
    read = lambda: x
    log.append(read())
    del x
    return x


def make_counter():
    count = 0

    def program(log):
        nonlocal count
        count = 5
        count += 1
        log.append(count)
        del count
        return count

    return program


program_free_variable = make_counter()


def program_globals(log):
    global counter
    counter = 1
    counter += 1
    log.append(counter)
    del counter
    del counter


def program_missing_global(log):
    return missing


def program_imports(log):
    import json, os.path
    import xml.dom as dom
    from math import floor, pi as half_turn

    log += json.__name__, os.__name__, dom.__name__, floor(half_turn)
    from json import nothing


def program_assertions(log):
    assert Probe(log, "p"), log.append("never")
    assert log and not log, f"{len(log)} entries"


def program_bare_assertion(log):
    assert not __debug__


def program_raise_from(log):
    raise ValueError(Probe(log, "a")) from KeyError(Probe(log, "b"))


def program_raise_with_nothing_to_raise(log):
    raise


class Base:
    def describe(self, suffix):
        return "base" + suffix


class _Derived(Base):
    __hidden = "hidden"

    def describe(self, log, __suffix="!"):
        def inner(*, __key=1):
            return self.__hidden, __key

        self.__stored = [self.__hidden for __item in range(2)]
        return super().describe(__suffix), inner(), inner.__kwdefaults__, vars(self), echo(__keyword=1)
