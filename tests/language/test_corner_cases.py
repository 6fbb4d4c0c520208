"""Programs that lean on aliasing, shared iterators, closures and exits. Each takes an int and a float array."""

import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from oracle import agree

WHOLE, PARTLY = [], []


def whole(function):
    WHOLE.append(function)
    return function


def partly(function):
    """It needs Python, for a call or for an int past 64 bits."""
    PARTLY.append(function)
    return function


def opaque(*values):
    """CFG has no `match`, so only Python can run this."""
    match values:
        case (value,):
            return value
    return values


Point = namedtuple("Point", "x y")


@dataclass
class Box:
    value: object


class Doubler:
    def apply(self, x):
        return 2 * x


class Squarer:
    def apply(self, x):
        return x * x


DOUBLER, SQUARER = Doubler(), Squarer()


@whole
def lists_that_may_be_one(n, a):
    x, y = [1], [2]
    z = x if n > 2 else y
    z.append(n)
    for _ in range(n):
        x, y = y, x
        x[0] += 1
    return x, y, z, z is x, z is y


@whole
def dicts_that_may_be_one(n, a):
    x, y = {"k": 1}, {"k": 2}
    z = x if n > 2 else y
    z["k"] = a[0]
    return x, y, x["k"] + y["k"]


@whole
def rows_that_are_one_list(n, a):
    shared, separate = [[0] * 2] * 3, [[0] * 2 for _ in range(n + 1)]
    shared[n % 3][0] = separate[n][1] = n
    return shared, separate, shared[0] is shared[2]


@whole
def a_list_grows_while_iterated(n, a):
    queue, total = [n], 0
    for item in queue:
        total += item
        if item > 1:
            queue += [item // 2, item // 3]
    return total, queue


@whole
def a_list_shrinks_while_iterated(n, a):
    items = list(range(n + 3))
    seen = [items.pop() + item for item in items]
    return seen, items, [x for x in reversed(items) if items.pop(0) is not None]


@whole
def objects_of_two_classes_meet(n, a):
    steps = [DOUBLER] * n
    steps.append(SQUARER)
    x = 1.5
    for step in steps:
        x = step.apply(x)
    return x


@whole
def instances_swap_in_a_loop(n, a):
    x, y = Box(0), Box(1.5)
    for k in range(n):
        x.value += k
        x, y = y, x
    return x, y


@partly
def instances_that_may_be_one(n, a):
    x, y = Box(0), Box(1)
    z = x if n > 2 else y
    z.value = 7
    return x, y


@whole
def an_iterator_is_half_used(n, a):
    rest = iter(a)
    first = next(rest)
    if n > 2:
        first += next(rest)
    return first, [x - first for x in rest]


@partly
def an_iterator_is_shared(n, a):
    it = iter(range(n + 4))
    pairs = list(zip(it, it))
    again = iter(a)
    for x in again:
        if x > n:
            break
    return pairs, list(again), [(x, next(it, None)) for x in it]


@partly
def an_iterator_advances_in_its_loop(n, a):
    it = enumerate(a)
    return [(k, next(it, (0, 0.0))[1]) for k, _ in it]


@partly
def zip_drops_an_item(n, a):
    longer = iter(range(9))
    return list(zip(longer, range(n))), next(longer, None)


@partly
def map_runs_before_zip_finds_the_end(n, a):
    calls = []
    pairs = list(zip(map(lambda x: calls.append(x), range(9)), range(n)))
    return pairs, calls


@whole
def closures_share_a_variable(n, a):
    total = 0

    def add(x):
        nonlocal total
        total += x

    for x in a[:n]:
        add(x)
    late = [lambda: k for k in range(3)]  # noqa: B023
    return total, [f() for f in late]


@partly
def a_closure_escapes(n, a):
    count = n

    def bump():
        nonlocal count
        count += 1
        return count

    outside = opaque(bump)
    for _ in range(n):
        count *= 2
        outside()
    return count, outside is bump


@whole
def a_generator_reads_late(n, a):
    factor = 1
    scaled = (factor * x for x in a)
    factor = n
    return sum(scaled)


def grow(x, log):
    log.append(x % 10)
    return x * 1_000_003


@partly
def an_exit_with_everything_live(n, a):
    x, log, view, table, point, box = 1, [], a[1:], {"a": a}, Point(n, 1.5), Box([n])
    maybe, again, rows = (None if n > 2 else 1j), log, [a[:k] for k in range(n)]
    holder = [log, log]
    for k, (y, z) in enumerate(zip(reversed(range(n)), a), 1):
        view[0] += y
        box.value.append(k)
        x = [grow(x, log) + j for j in range(2)][1] + int(z)
    again.append(-1)
    view[1] = -1
    return x, log, table["a"] is a, point, box, maybe, rows, holder, holder[0] is holder[1] is log


@partly
def an_exit_with_a_list_in_two_places(n, a):
    inner = list(range(n))
    outer = [inner]
    other, chosen = outer, inner if n > 1 else list(range(3))
    a[0] = 1
    big = (n + 1) ** 30
    chosen.append(big)
    return outer, other, inner


@partly
def ints_outgrow_64_bits(n, a):
    low, high = -(2**63) + 5 - n, 2**63 - 5 + min(n, 4)
    return low, -low, abs(low), high + n, low // -1, high << 1, high * high, divmod(low, 7), round(high, -1), high / 3


@partly
def builtins_outgrow_64_bits(n, a):
    big = 2**61 + n
    return sum([big] * n), math.prod(range(1, 6 * n)), int(a[1] * 1e18 * n), math.factorial(5 * n), math.isqrt(4 * big)


@partly
def a_sum_with_effects_outgrows_64_bits(n, a):
    def term(k):
        a[0] += 1
        return 2**62 + k % 2

    return sum(term(k) for k in range(n))


@partly
def ranges_near_the_end_of_64_bits(n, a):
    top = 2**63 - 9 + n
    return list(range(top - 5, top, 4)), len(range(-top, top, 2**62)), list(range(0, -top, -(2**63))), top in range(top)


@whole
def int_corners(n, a):
    m = n - 3
    return (
        -7 // (m or 1),
        -7 % (m or 1),
        m >> 70,
        ~m,
        m**0,
        True + (n > 1),
        (n > 1) & True,
        -(n > 1),
        m / -5,
        0 / -(n + 1),
    )


@whole
def float_corners(n, a):
    x, inf = float(n - 2), math.inf
    signs = [math.copysign(1, y) for y in (x % -2.0, -x // inf, x * 0, min(0.0, -0.0 * n), round(-0.1 * x, 0))]
    return signs, x % inf, round(x + 0.5), round(2.675 * x, 2), 2**53 + n == float(2**53), max(x, math.nan), x**-0.0


@partly
def powers_change_their_type(n, a):
    return 2 ** (2 - n), (2.0 - n) ** 0.5, (n - 2 + 0j) ** 2, (1 + n * 1j) / (2 - 1j), (1j * n) ** 0


@whole
def errors_of_numbers(n, a):
    x = float(n)
    return 1.0 % x, math.log(x - 1), math.sqrt(4 - x), 1e200**x


@whole
def sums_are_compensated_where_python_does(n, a):
    floats = [0.1 * n] * 10 + [1e100, 1.0, -1e100]
    return sum(floats) == 0, sum([1e16, n, -1e16]), sum([1e16, 1.0, -1e16, a[0]]), sum([], n)


@whole
def a_variable_changes_its_type(n, a):
    x = 0
    for k in range(n):
        x = (x + a[k], None, 1.5)[k % 3] if x is not None else True
    return x


@whole
def a_loop_variable_may_be_unbound(n, a):
    for k in range(n):
        last = k
    return k, last


@whole
def loops_with_else(n, a):
    for x in a:
        if x > n:
            break
    else:
        x = None
    while n > 0:
        n -= 2
        if n == 1:
            break
    else:
        return x, "even"
    return x, n


@partly
def a_nan_is_found_by_identity(n, a):
    nan = math.inf * 0 * n
    table = {nan: 1}
    return nan in [nan], (nan,) == (nan,), table.get(nan)


@whole
def keys_that_are_equal(n, a):
    table = {1: "int", 2.0: "float"}
    table[True], table[2] = "bool", "two"
    counts = {}
    for k in range(n):
        counts[k % 2] = counts.get(k % 2, 0) + a[k]
    return table, counts


@whole
def stars_and_defaults(n, a):
    def f(x, /, y=2, *rest, z=3, **more):
        return x, y, rest, z, more

    first, *middle, last = a
    return f(n, *(1, 2), **{"x": first}), f(last, z=middle), f(*Point(y=n, x=0))


@partly
def a_default_is_shared(n, a):
    def push(x, stack=[]):  # noqa: B006
        stack.append(x)
        return len(stack)

    return [push(k) for k in range(n)], push.__defaults__


counter = 0


def count_in_python(items, a):
    global counter
    match items:
        case list():
            counter += 0.5
            items.append(counter)
            a.shape = (1,) * len(items) + (-1,)


@partly
def python_changes_things_in_a_loop(n, a):
    global counter
    counter, items, seen = 0, [], []
    for _ in range(n):
        count_in_python(items, a)
        seen.append((counter, len(items), a.ndim))
    return seen


@partly
def python_changes_a_list_through_a_method(n, a):
    items = [n]
    push = opaque(items.append)
    for k in range(n):
        push(k)
        items[0] += len(items)
    return items


@partly
def python_reshapes_an_array_in_a_list(n, a):
    arrays = [np.zeros(4) for _ in range(n + 1)]
    count_in_python([], arrays[0])
    return arrays[0].shape, arrays[-1].ndim


@partly
def python_reshapes_a_view(n, a):
    view = a[:4]
    count_in_python([], view)
    return view.shape, a.shape


@partly
def python_is_given_one_view_twice(n, a):
    view = a[n:]
    kept = opaque(view)
    return kept is view, opaque(view) is kept


@partly
def a_list_holds_itself(n, a):
    items = [n]
    items.append(items)
    for _ in range(n):
        items[1][1].append(0)
    return len(items), items[1] is items


class Noisy:
    def __init__(self, log, name):
        self.log, self.name = log, name

    def __del__(self):
        self.log.append(self.name)


@partly
def objects_live_as_long_as_their_variables(n, a):
    log = []

    def work():
        kept = Noisy(log, "kept")  # noqa: F841
        Noisy(log, "temporary")
        for k in range(n):
            each = Noisy(log, k)
            a[k] = len(log)
        each = None  # noqa: F841
        early, listed = Noisy(log, "early"), [Noisy(log, "listed")]
        log.append("before")
        del early
        log.append("between")
        del listed
        log.append((n + 1) ** 30)

    work()
    return log


@whole
def questions_about_dtypes(n, a):
    kinds = np.issubdtype(a.dtype, np.floating), np.issubdtype(a.dtype, np.integer), np.can_cast(a.dtype, np.int8)
    return kinds, a.astype(np.promote_types(a.dtype, np.complex64)) * n


CALLS = [(n, np.arange(1.0, 8.0)) for n in (5, 0, 1, 2, 3, 5)]


@pytest.mark.parametrize("function", WHOLE)
def test_compiled_whole(function):
    agree(function, *CALLS, dynamic=True)


@pytest.mark.parametrize("function", PARTLY)
def test_shared_with_python(function):
    agree(function, *CALLS, dynamic=True, fullgraph=False)
