"""Functions with their signatures and calls, for everything that runs without Python."""

import numpy as np

from jitfront import Spec, Symbol

VECTOR, MATRIX = Spec((None,), np.float64), Spec((None, None), np.float64)
N = Symbol(unique=True)
WEIGHTS = np.asfortranarray(np.arange(12.0).reshape(3, 4))
EVERY_OTHER = np.arange(10, dtype=np.int16)[::-2]
SETTINGS = {"scale": 2.5, "steps": [1, 2]}

COEFFICIENTS = [1.5, -0.0, 3.0, *map(float, range(60))]
RAGGED = [[1, 2, 3], [40], [50, 60]]

CASES = {}


def case(signature, *calls, in_c=True):
    """Each call is a function that makes the arguments, so that they keep their strides and overlap."""

    def add(function):
        CASES[function.__name__] = function, signature, calls, in_c
        return function

    return add


def grid(rows, columns, dtype=np.float64):
    return (np.arange(rows * columns).reshape(rows, columns) % 13 - 4).astype(dtype)


def read_only(array):
    array.flags.writeable = False
    return array


def overlapping(first, second):
    whole = np.arange(40.0)
    return whole[first], whole[second]


@case(
    [MATRIX, MATRIX],
    lambda: (grid(5, 9), grid(5, 9)),
    lambda: (grid(9, 5).T, grid(5, 18)[::-1, ::2]),
    lambda: (grid(1, 9), read_only(grid(5, 1))),
    lambda: (np.broadcast_to(2.0, (3, 40)), grid(3, 40)),
    lambda: (grid(0, 3), grid(0, 3)),
    lambda: (grid(2, 3), grid(3, 2)),
    lambda: (grid(700, 800), grid(700, 800)),
)
def elementwise(a, b):
    return a * b + 1, (a - b).sum(axis=0), np.exp(a / 8).max(initial=0.0)


@case(
    [VECTOR, VECTOR],
    lambda: (np.zeros(20), np.arange(20.0)),
    lambda: overlapping(slice(1, 21), slice(20)),
    lambda: overlapping(slice(None, None, -1), slice(None)),
    lambda: (read_only(np.zeros(3)), np.ones(3)),
    lambda: (np.zeros(3), read_only(np.ones(3))),
)
def in_place(out, x):
    out += 2 * x
    return out


@case(
    [VECTOR, int, bool],
    lambda: (np.zeros(4), 4, True),
    lambda: (np.zeros(8)[::2], 6, True),
    lambda: (read_only(np.zeros(4)), 2, False),
    lambda: (read_only(np.zeros(4)), 2, True),
    lambda: (np.zeros(4), 0, True),
)
def writes_then_fails(a, n, write):
    total = 0
    for i in range(n):
        if write:
            a[i] = i + 1
        total += a[i]
    return total


@case([MATRIX], lambda: (grid(4, 6),), lambda: (grid(6, 4).T,))
def views(a):
    new = a + 1
    row = new[1]
    return a[::-1, 1::2], a.T, new, row, row, a.reshape(-1)[2:]


@case([VECTOR, VECTOR], lambda: (np.ones(3),) * 2, lambda: (np.ones(3), np.ones(3)))
def identity(a, b):
    return a is b


@case([MATRIX], lambda: (grid(5, 3),), lambda: (grid(3, 70).T,), lambda: (grid(0, 3),), lambda: (grid(2, 2),))
def captured(x, bias=0.5):
    y = x @ WEIGHTS * SETTINGS["scale"] + bias
    return {"y": y, "more": [EVERY_OTHER * SETTINGS["steps"][1], None, 7], 3: WEIGHTS[1] + 0}


@case([int, int], *(lambda at=at: at for at in [(0, 2), (-1, -2), (1, 0), (1, 1), (3, 0)]))
def captured_lists(i, j):
    total = 0.0
    for coefficient in COEFFICIENTS:
        total = total * 0.5 + coefficient
    return total, COEFFICIENTS[i], RAGGED[i][j], len(RAGGED[i])


@case([MATRIX, MATRIX], lambda: (grid(33, 50), grid(21, 50).T), lambda: (grid(2, 0), grid(0, 3)))
def product(a, b):
    return a @ b


@case(
    [Spec((None,), np.complex64), Spec((None,), np.uint8), Spec((None,), bool), Spec((), np.float32)],
    lambda: (np.array([1 + 2j, -3j], "c8"), np.array([200, 100], "u1"), np.array([True, False]), np.array(1.5, "f4")),
)
def dtypes(z, small, mask, scalar):
    return z * z, z.imag, z[0], small + small, small[0], z[mask], mask.any(), scalar * 2, np.asarray(scalar + 1)


@case([int, float], *(lambda n=n: (n, 0.1) for n in (-1, 0, 1, 2, 3, 10)))
def errors(n, x):
    if n < 0:
        raise ValueError(f'n = {n} and x = {x:.3f} or {x!r} in {(n, x)}: 100%s "é" */')
    assert n != 1, "one"
    if n == 2:
        raise KeyError
    try:
        return 1 / (n - 3) + 1 / n
    except ZeroDivisionError:
        if not n:
            raise
        return -1.0


@case([VECTOR, int], lambda: (np.ones(4), 4), lambda: (np.ones(4), 5))
def cleans_up(a, n):
    try:
        for i in range(n):
            a[i] += i
    finally:
        a[0] = -1


@case([int], lambda: (15,), lambda: (0,), lambda: (-1,))
def fibonacci(n):
    return n if 0 <= n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@case([VECTOR, int], lambda: (np.zeros(5), 4), lambda: (read_only(np.zeros(5)), 4), lambda: (np.zeros(5), 5))
def recursive_fill(a, n):
    if n >= 0:
        a[n] = EVERY_OTHER[n]
        recursive_fill(a, n - 1)


@case([VECTOR], lambda: (np.array([3.0, -1, 4, -1, 5]),), lambda: (np.zeros(0),))
def through_lists(a):
    pieces = []
    for i in range(len(a)):
        if a[i] > 0:
            pieces.append(a[: i + 1] * 2)
    total = 0.0
    for piece in pieces:
        total += piece.sum()
    return total, len(pieces)


@case([VECTOR], lambda: (np.array([3.0, -1, 4]),), lambda: (-np.ones(2),), in_c=False)
def varied_results(a):
    found = [(i, a[i]) for i in range(len(a)) if a[i] > 0]
    return (found, f"{len(found)} found") if found else None


@case([Spec((N, 3), np.float64), Spec((N, Symbol(max=8, divisor=4)), np.int64)], lambda: (grid(2, 3), grid(2, 8, "i8")))
def constrained(a, b):
    return a.sum(axis=1) + b.sum(axis=1)


@case([VECTOR], lambda: (np.arange(9.0)[::-2],), lambda: (np.zeros(0),))
def scans(a):
    return np.cumsum(a), np.maximum.accumulate(a)


@case([], lambda: ())
def constants_alone():
    return WEIGHTS.T, np.float32(1.5), 2j


UNALIGNED = np.zeros(25, np.uint8)[1:].view(np.int64)
UNALIGNED[:] = 3, 5, 7


@case([int, int], lambda: (5, 1_000_003), lambda: (2**62 + 1, 2**61 - 1), lambda: (-(2**63), -7), lambda: (1, 0))
def hashed(seed, modulus):
    state = 14695981039346656037
    for word in UNALIGNED:
        seed = (seed * seed + int(word)) % modulus
        state = (state ^ seed) * 1099511628211 & 2**64 - 1
    return seed, state % 1009, state / (2**64 - 1), pow(seed, 65537, modulus)
