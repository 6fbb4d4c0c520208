"""Loops over dicts, records and dates, against Numba with the containers that it needs.

python benchmarks/objects.py [part of a name ...]
"""

import sys
from functools import partial

from timing import MODES, best_times, heading, report

# isort: split
import numba
import numpy as np

from jitfront import jit

SIZE = 20_000
HOUR = np.timedelta64(1, "h")


def count_values(values):
    counts = {}
    for value in values:
        counts[value] = counts[value] + 1 if value in counts else 1
    most = 0
    for count in counts.values():
        most = max(most, count)
    return most


def lattice_paths(side):
    ways = {(0, 0): 1}
    for x in range(side):
        for y in range(side):
            if x or y:
                ways[x, y] = (ways.get((x - 1, y), 0) + ways.get((x, y - 1), 0)) % 1_000_003
    return ways[side - 1, side - 1]


def weighted_sum(table):
    total = 0.0
    for key, value in table.items():
        total += key * value
    return total


def look_up(table, count):
    total = 0.0
    for k in range(count):
        total += table.get(k * 7919 % count, 0.0)
    return total


def decay(table):
    for key in table:
        table[key] = 0.5 * table[key] + 1.0


def count_words(counts, words):
    for word in words:
        counts[word] = counts.get(word, 0) + 1


def turnover(trades):
    total = 0.0
    for i in range(len(trades)):
        if trades[i]["size"] > 2:
            total += trades[i]["price"] * trades[i]["size"]
            trades[i]["seen"] = True
    return total


def bounce(particles, step):
    for particle in particles:
        particle["x"] += particle["vx"] * step
        particle["y"] += particle["vy"] * step
        if particle["y"] < 0:
            particle["vy"] = -particle["vy"]


def long_gaps(times):
    count, longest = 0, times[0] - times[0]
    for i in range(1, len(times)):
        gap = times[i] - times[i - 1]
        count += gap > HOUR
        longest = max(longest, gap)
    return count, longest


def bursts(times, lengths):
    start, count = times[0], 0
    for i in range(1, len(times)):
        if times[i] - times[i - 1] > HOUR:
            lengths[count] = times[i - 1] - start
            start, count = times[i], count + 1
    return count


def trades():
    made = np.zeros(SIZE, [("price", "f8"), ("size", "i4"), ("seen", "?")])
    made["price"], made["size"] = np.linspace(1, 2, SIZE), np.arange(SIZE) % 5
    return made


def visits():
    return np.random.default_rng(0).exponential(1200, SIZE).cumsum().astype("M8[s]")


def weights():
    return {3 * k: k + 0.5 for k in range(SIZE)}


def words():
    return [f"word {k * k % 997}" for k in range(SIZE)]


CASES = {
    "a local dict of ints": (count_values, lambda: (np.arange(SIZE) ** 2 % 4999,)),
    "a local dict of pairs": (lattice_paths, lambda: (140,)),
    "the items of the caller's dict": (weighted_sum, lambda: (weights(),)),
    "look-ups in the caller's dict": (look_up, lambda: (weights(), 3 * SIZE)),
    "updates of the caller's dict": (decay, lambda: (weights(),)),
    "the caller's dict of strings": (count_words, lambda: (dict.fromkeys(words(), 0), words())),
    "packed records": (turnover, lambda: (trades(),)),
    "updates of records": (bounce, lambda: (np.ones(SIZE, [(name, "f8") for name in ("x", "y", "vx", "vy")]), 0.1)),
    "gaps between dates": (long_gaps, lambda: (visits(),)),
    "bursts of dates": (bursts, lambda: (visits(), np.zeros(SIZE, "m8[s]"))),
}


def for_numba(argument):
    """The conversion is not timed."""
    if isinstance(argument, dict):
        table = numba.typed.Dict()
        table.update(argument)
        return table
    return numba.typed.List(argument) if isinstance(argument, list) else argument


def main(wanted):
    heading()
    for name, (function, make) in CASES.items():
        if not wanted or any(part in name for part in wanted):
            calls = {mode: partial(jit(function, mode=mode), *make()) for mode in MODES}
            calls["plain"] = partial(function, *make())
            calls["Numba"] = partial(numba.njit(function), *map(for_numba, make()))
            times = best_times(calls, rounds=8)
            gain = f"{times['plain'] / times[MODES[0]]:.0f}x plain"
            report(f"{name}, against Numba", {mode: times["Numba"] / times[mode] for mode in MODES}, f"0.8x ({gain})")


if __name__ == "__main__":
    main(sys.argv[1:])
