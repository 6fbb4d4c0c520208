"""What one operation on the caller's own objects costs, plainly and compiled.

python benchmarks/in_place.py [part of a name ...]
"""

import sys
import time
from itertools import pairwise
from types import SimpleNamespace

from jitfront import jit
from jitfront.codegen import background

SIZE, ROUNDS = 1000, 100
total = 0


class Point:
    scale = 2.0

    def __init__(self, x, y):
        self.x, self.y, self.count, self.next = x, y, 0, None

    def norm(self):
        return self.x * self.x + self.y * self.y


class Slotted:
    __slots__ = ("count", "next", "x", "y")
    __init__ = Point.__init__


def floats():
    return [k + 0.5 for k in range(SIZE)]


def ints(factor=7919):
    return lambda: [k * factor for k in range(SIZE)]


def points(cls=Point, prepare=id):
    def make():
        made = [cls(x, 1.0) for x in floats()]
        for point, following in pairwise(made):
            prepare(point)
            point.next = following
        return made

    return make


def add_up(items):
    found = 0
    for _ in range(ROUNDS):
        for item in items:
            found += item
    return found


def increment(items):
    for _ in range(ROUNDS):
        for i in range(len(items)):
            items[i] += 1


def overwrite(items):
    for k in range(ROUNDS):
        for i in range(len(items)):
            items[i] = (i + k) & 127


def swap(items):
    for _ in range(ROUNDS):
        for i in range(len(items)):
            items[i], items[i // 2] = items[i // 2], items[i]


def push_and_pop(stack):
    found = 0
    for _ in range(ROUNDS):
        for k in range(SIZE):
            stack.append(k)
        for _ in range(SIZE):
            found += stack.pop()
    return found


def unpack(rows):
    found = 0.0
    for _ in range(ROUNDS):
        for x, y in rows:
            found += x * y
    return found


def replace_pairs(pairs):
    for _ in range(ROUNDS):
        for i in range(len(pairs)):
            x, y = pairs[i]
            pairs[i] = (y, x + 1.0)


def move(items):
    for _ in range(ROUNDS):
        for point in items:
            point.x += point.y


def call_method(items):
    found = 0.0
    for _ in range(ROUNDS):
        for point in items:
            found += point.norm()
    return found


def class_constant(items):
    found = 0.0
    for _ in range(ROUNDS):
        for point in items:
            found += point.scale
    return found


def follow_links(items):
    found = 0
    for _ in range(ROUNDS):
        point = items[0]
        while point is not None:
            found += point.count
            point = point.next
    return found


def relink(items):
    for _ in range(ROUNDS):
        previous = None
        for point in items:
            point.next, previous = previous, point


def replace_instances(items):
    for _ in range(ROUNDS):
        for i in range(len(items)):
            items[i] = Point(items[i].y, i + 0.5)


def count_in_global(items):
    global total
    for _ in range(ROUNDS):
        for item in items:
            total += item & 1


CASES = {
    "sum floats": (add_up, floats),
    "sum ints": (add_up, ints()),
    "sum large ints": (add_up, ints(2**33)),
    "increment floats": (increment, floats),
    "increment ints": (increment, ints()),
    "increment large ints": (increment, ints(2**33)),
    "store small ints": (overwrite, ints(0)),
    "swap floats": (swap, floats),
    "swap instances": (swap, points()),
    "append and pop": (push_and_pop, lambda: [0] * 99),
    "unpack tuples": (unpack, lambda: [(x, x) for x in floats()]),
    "unpack lists": (unpack, lambda: [[x, x] for x in floats()]),
    "new tuples": (replace_pairs, lambda: [(x, x) for x in floats()]),
    "update attribute": (move, points()),
    "update slot": (move, points(Slotted)),
    "update attribute in a dict": (move, points(prepare=vars)),
    "update namespace": (move, points(lambda x, y: SimpleNamespace(x=x, y=y))),
    "call method": (call_method, points()),
    "class constant": (class_constant, points()),
    "follow links": (follow_links, points()),
    "store links": (relink, points()),
    "new instances": (replace_instances, points()),
    "update global": (count_in_global, ints()),
}


def nanoseconds(function, make):
    """For one iteration."""
    items, start = make(), time.process_time()
    function(items)
    return (time.process_time() - start) * 1e9 / (SIZE * ROUNDS)


def main(wanted):
    print(f"{'ns per iteration':28}{'plain':>8}{'jit':>8}{'gain':>8}")
    for name, (function, make) in CASES.items():
        if not wanted or any(part in name for part in wanted):
            fast = jit(function)
            fast.cache_clear()
            fast(make())
            background.wait()
            plain, compiled = map(min, zip(*((nanoseconds(function, make), nanoseconds(fast, make)) for _ in range(6))))
            print(f"{name:28}{plain:8.1f}{compiled:8.1f}{plain / compiled:8.1f}")


if __name__ == "__main__":
    main(sys.argv[1:])
