"""Ints that pass 64 bits only on the way stay native, and exact."""

import itertools
import operator
import random
import sys

import numpy as np
import pytest
from oracle import MODES, agree

from jitfront import explain, jit, lazy_inline, mutable

MASK, GOLDEN = 2**64 - 1, 0x9E3779B97F4A7C15
SEEDS = [(MASK - 58,), (2**63,), (12345,), (2**62 + 1,), (0,)]


def stays_native(function, *calls, modes=MODES):
    """No call takes a side exit, which would hide a wrong word behind Python's right answer."""
    from jitfront.specialise import deoptimisation

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deoptimisation, "resume", lambda *_: "a side exit")
        agree(function, *calls, modes=modes)


def fnv(data):
    state = 14695981039346656037
    for byte in data:
        state ^= int(byte)
        state *= 1099511628211
        state &= 0xFFFFFFFFFFFFFFFF
    return state, state % 1009, state / 2**64, state >> 60


def rabin_karp(data):
    value, power, modulus = 0, 1, 2**61 - 1
    for byte in data:
        value = (value * 911382323 + int(byte)) % modulus
        power = ((power << 20) - value) % modulus
    return value, power, pow(value, len(data), modulus)


def rounds_of_32_bits(data):
    a, b = 0x67452301, 0xEFCDAB89
    for byte in data:
        shift = int(byte) % 33
        a, b = b, low_32(a * b * 0xCC9E2D51 + ((b << shift ^ b >> 32 - shift) % 2**32) ** 2 + ~a)
    return a, b


def low_32(x):
    return x & 0xFFFFFFFF


@pytest.mark.parametrize("function", [fnv, rabin_karp, rounds_of_32_bits])
def test_hashes(function):
    stays_native(function, (np.arange(300, dtype=np.uint8),))


def xorshift(x):
    out = np.empty(40, np.uint64)
    for i in range(len(out)):
        x ^= x << 13 & MASK
        x ^= x >> 7
        x ^= x << 17
        x &= MASK
        out[i] = x
    return out, x


@lazy_inline
def splitmix(state):
    state = (state + GOLDEN) % 2**64
    z = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
    return state, z ^ z >> 31


def rotate(x, k):
    return (x << k | x >> 64 - k) & MASK


def xoshiro(seed):
    words, drawn = [], []
    for _ in range(4):
        seed, z = splitmix(seed)
        words.append(z)
    for i in range(50):
        drawn.append(rotate(words[i % 4] * 5 & MASK, i))
        words[(i + 1) % 4] ^= drawn[-1]
    return (
        np.array(drawn, np.uint64),
        drawn,
        max(drawn),
        sum(drawn),
        [(x >> 11) * 2.0**-53 for x in words],
        words[drawn[0] >> 62],
    )


def pcg(seed):
    state, total = seed, 0
    for _ in range(30):
        state = (state * 0x2360ED051FC65DA44385DF649FCCF645 + 1) & (1 << 128) - 1
        total += ((state >> 64 ^ state) & MASK) * 1000 >> 64
    return state, total, state.bit_length(), state.bit_count()


@pytest.mark.parametrize("function", [xorshift, xoshiro, pcg])
def test_generators(function):
    stays_native(function, *SEEDS)


class Generator:
    def __init__(self, seed):
        self.state = seed

    def __eq__(self, other):
        return self.state == other.state

    def uniform(self):
        self.state = (6364136223846793005 * self.state + 1442695040888963407) % 2**64
        return self.state / MASK


def test_a_state_in_a_field():
    def draw(given, count):
        own = Generator(1)
        return [given.uniform() - own.uniform() for _ in range(count)], own.state

    stays_native(draw, *((Generator(seed), 20) for (seed,) in SEEDS))


def test_a_wide_int_becomes_an_object_without_python(mode):
    def spread(x, given):
        given[0] = x ^ MASK
        return [(x ^ MASK) * sign << 60 for sign in (0, 1, -1)], x & 2**64, -GOLDEN ^ x

    jitted, ours, theirs, frames = jit(spread, mode=mode, fullgraph=True, dynamic=True), [0], [0], []
    jitted(1, [0])
    sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_name) if event == "call" else None)
    try:
        found = jitted(-5, ours)
    finally:
        sys.setprofile(None)
    assert (found, ours, frames) == (spread(-5, theirs), theirs, [])


def test_a_changing_state_compiles_at_most_three_times():
    step, state = jit(lambda x: (x * 6364136223846793005 + 1) & MASK, fullgraph=True), 1
    for _ in range(100):
        assert step(state) == (state := step.py_func(state))
    assert step.cache_info().compiles <= 3


def test_modular_powers():
    def is_probably_prime(n):
        odd, twos = n - 1, 0
        while odd % 2 == 0:
            odd, twos = odd // 2, twos + 1
        x = pow(7, odd, n)
        for _ in range(twos):
            if x == 1 or x == n - 1:
                return True, x
            x = x * x % n
        return False, x

    stays_native(is_probably_prime, (2**61 - 1,), (2**63 - 25,), (10**18 + 1,), (MASK - 58,), (MASK,), (97,))


def edges(bits):
    rng = random.Random(bits)
    near = [2**k + d for k in (0, 32, 63, 64, 127) for d in (-1, 0, 1) if k < bits]
    sizes = near + [rng.getrandbits(rng.randrange(1, bits)) for _ in range(12)]
    return [*sizes, *(-x for x in sizes), -(2 ** (bits - 1))]


def fitting(bits):
    return [x for x in edges(bits) if -(2 ** (bits - 1)) <= x < 2 ** (bits - 1)]


def test_every_operator_on_edge_values():
    def all_of(a, b, divisor, count):
        tests = a < b, a <= b, a == b, a != b, a > b, a >= b, not a, a < float(b), a == 2.0**64
        sums = a + b, a - b, a & b, a | b, a ^ b, -a, ~a, abs(a), a * b & (1 << 128) - 1
        shifts = a >> count, a << count & (1 << 128) - 1, a // 2**70, a % 2**70
        return tests, sums, shifts, divmod(a, divisor), a * b % divisor, a / divisor, float(a), a.bit_length()

    jitted, rng = jit(all_of, fullgraph=True), random.Random(0)
    divisors = [x for x in edges(66) if 0 < x <= MASK] + [2**63 + 2**32 - 1, MASK - 2**32]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jitfront.specialise.deoptimisation.resume", lambda *_: "a side exit")
        jitted(*map(mutable, (2**70, 2**71, 2**63, 300)))
        for a, b in itertools.product(fitting(128), repeat=2):
            arguments = a, b, rng.choice(divisors), rng.choice([0, 1, 63, 64, 65, 127, 128, 129, 2**40 % 999])
            assert jitted(*arguments) == all_of(*arguments), arguments
    assert jitted.cache_info().compiles == 1


def test_a_quotient_is_rounded_once():
    def quotients(words):
        return [int(a) / int(b) for a in words for b in words if b]

    rng = random.Random(0)
    near_ties = [(2**53 + 2 * rng.getrandbits(52) + 1) * 1000 + off for off in (-1, 0, 1) for _ in range(20)]
    words = np.array([x for x in edges(66) if 0 <= x <= MASK] + [1000, *near_ties], np.uint64)
    assert jit(quotients, fullgraph=True)(words) == quotients(words)


@pytest.mark.parametrize("mode", MODES)
def test_products_of_ordinary_ints_in_a_loop(mode):
    def reduced(a, b, m, out):
        for i in range(len(a)):
            x, y, z = int(a[i]), int(b[i]), int(m[i])
            out[i, 0], out[i, 1], out[i, 2] = x * y % z, (x * y - z) % (10**18 + 9), x * y >> 64
        return out

    rows = np.array([row for row in itertools.product(fitting(64), repeat=3) if row[2]])
    stays_native(reduced, (*rows.T.copy(), np.zeros_like(rows)), modes=[mode])


def test_wide_keys_have_pythons_hashes_and_order():
    def collect(seed, given):
        counts, seen = {3: 0}, {0}
        for i in range(60):
            seed = (seed * 6364136223846793005 + GOLDEN) & MASK
            key = (seed >> i % 3 * 31) * (1 - i % 2 * 2)
            counts[key] = counts.get(key, 0) + given.get(key, 1)
            seen.add(key)
        hashes = [hash(x * sign) for x in (seed, seed - seed + 2**122, (2**61 - 1) << 8) for sign in (1, -1)]
        return list(counts.items()), list(seen), hashes, MASK in seen, (seed, 1) in {(x, 1) for x in seen}

    stays_native(collect, (MASK, {(GOLDEN - 6364136223846793005) & MASK: 7}), (0, {GOLDEN: 2}))


def test_errors():
    def fails(x, k):
        return x * x % k if k >= 0 else x << k & MASK

    agree(fails, (MASK, 0), (MASK, -1), (2**62, 0), (2**62, -3), (MASK, 7))


@pytest.mark.parametrize("function", [operator.getitem, lambda a, i: a * i, lambda a, i: range(i)[-1]])
def test_a_wide_int_serves_where_an_ordinary_one_is_wanted(function):
    stays_native(lambda a, x: function(a, x >> 62), *((np.arange(4.0), x) for x in (MASK, 2**63, 2**62)))


def test_one_that_proves_large_there_is_left_to_python():
    def scaled(a, x):
        return a * (x ^ 1)

    jitted = jit(scaled)
    for x in (MASK, MASK - 1, MASK - 2, MASK - 3, 5):
        assert np.array_equal(jitted(np.ones(3), x), scaled(np.ones(3), x))
    assert explain(jitted, np.ones(3), MASK - 4).fallbacks


def test_a_result_that_is_also_used_unreduced_is_not_wrapped():
    def both(a, b):
        product = a * b
        return product & 0xFF, product, (a * b) & -2, (a << b % 70) >> 1

    agree(both, (3, 5), (2**62, 2**61 + 66), (-(2**62), 7), fullgraph=False)
    with pytest.raises(OverflowError):
        jit(both, fullgraph=True, dynamic=True)(2**62, 9)


def test_a_side_exit_in_the_middle_of_an_expression():
    def interrupted(x, log, y):
        x = x * x
        log[0] += 1
        return (x + y * y // 3) % 1000003 + x % 7

    agree(interrupted, *((x, np.zeros(1), y) for x, y in [(3, 4), (2**62, 5), (2**61, 2**62)]), fullgraph=False)


def test_an_int_that_keeps_growing_is_exact():
    def grow(x, count):
        for _ in range(count):
            x = x * 3 + 1
        return x

    agree(grow, *((x, count) for x in (MASK, 5, 2**200) for count in (3, 200, 201)), fullgraph=False)


def test_a_sentinel_meets_ordinary_ints():
    def smallest(a, wanted):
        best = 10**20 if wanted else None
        for x in a:
            best = int(x) if best is None else min(best, int(x))
        return best

    stays_native(smallest, *((a, wanted) for a in (np.array([4, -2]), np.zeros(0, int)) for wanted in (True, False)))
