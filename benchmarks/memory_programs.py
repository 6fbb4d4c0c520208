"""Programs whose memory goes to instances, containers and text, for `memory.py` and the tests.

Each takes a size, whether to raise once its data is built, and what its `make` gives. `size` is the one at which it
needs some tens of megabytes, or would if it freed nothing.
"""

import heapq
from array import array
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

PROGRAMS = {}


def program(size, make=lambda n: ()):
    def register(function):
        PROGRAMS[function.__name__] = function, size, make
        return function

    return register


def check(fails):
    if fails:
        raise ValueError("as asked")


class Node:
    def __init__(self, key):
        self.key, self.low, self.high = key, None, None


class Sample:
    __slots__ = ("re", "im")  # noqa: RUF023

    def __init__(self, k):
        self.re, self.im = k * 0.5, k * 0.25


class Prefix:
    def __init__(self):
        self.longer, self.count = {}, 0


@dataclass
class Event:
    time: float
    name: str


def insert(node, key):
    if node is None:
        return Node(key)
    if key < node.key:
        node.low = insert(node.low, key)
    else:
        node.high = insert(node.high, key)
    return node


def depth_of(node, key):
    depth = 0
    while node is not None and node.key != key:
        node, depth = node.low if key < node.key else node.high, depth + 1
    return depth


@program(400_000)
def instances_kept(n, fails):
    samples = [Sample(k) for k in range(n)]
    check(fails)
    return sum(s.re + s.im for s in samples)


@program(400_000)
def instances_returned(n, fails):
    samples = [Sample(k) for k in range(n)]
    check(fails)
    return samples


@program(400_000)
def instances_at_a_side_exit(n, fails):
    samples = [Sample(k) for k in range(n)]
    root = (-1.0 - samples[-1].re) ** 0.5  # which is complex
    check(fails)
    return root, len(samples)


@program(400_000)
def instances_used_and_returned(n, fails):
    samples = [Sample(k) for k in range(n)]
    for s in samples:
        s.re, s.im = s.re + s.im, s.re - s.im
    check(fails)
    return samples


@program(200_000)
def nodes_with_lists_kept(n, fails):
    nodes = [Node([k]) for k in range(n)]
    for k in range(1, n):
        nodes[k].low = nodes[k // 2]
        nodes[k // 2].key.append(k)
    check(fails)
    return len(nodes[n // 3].key)


@program(200_000)
def tree_returned(n, fails):
    root = None
    for k in range(n):
        root = insert(root, k * 2654435761 % 1000003)
    check(fails)
    return root


@program(200_000)
def tree_used_and_returned(n, fails):
    root, total = Node(500_000), 0
    for k in range(n):
        node, leaf = root, Node(k * 2654435761 % 1000003)
        while (below := node.low if leaf.key < node.key else node.high) is not None:
            node = below
        if leaf.key < node.key:
            node.low = leaf
        else:
            node.high = leaf
    for k in range(n):
        for step in range(3):
            total += depth_of(root, k * 5 + step)
    check(fails)
    return root, total


@program(200_000)
def tree_at_a_side_exit(n, fails):
    root = None
    for k in range(n):
        root = insert(root, k * 2654435761 % 1000003)
    number = (-1.0 - depth_of(root, n)) ** 0.5  # which is complex
    check(fails)
    return number, root.key


@program(400_000)
def long_chain_dropped(n, fails):
    head = None
    for k in range(n):
        node = Node(k)
        node.low, head = head, node
    check(fails)
    return head.key


@program(600_000, lambda n: ([0.0] * n * 4,))
def cycles_dropped_in_a_loop(n, fails, ballast):
    total, last = 0, [Node(0)]
    for k in range(n):
        a, b = Node(k), Node(k + 1)
        a.high, b.low = b, a
        total += last[0].key
        last[0] = a
    check(fails)
    return total


@program(600_000, lambda n: ([0.0] * n * 4,))
def cycles_through_containers(n, fails, ballast):
    total, last = 0, [Node(0)]
    for k in range(n):
        node = Node(k)
        node.low, node.high = [node], {k: node}
        total += last[0].key
        last[0] = node
    check(fails)
    return total


@program(300_000, lambda n: ([Event(k * 1.0, "start") for k in range(n)],))
def the_callers_instances(n, fails, events):
    for event in events:
        event.time += 0.5
        event.name = "late" if event.time > 9 else "early"
    check(fails)
    events[-1] = Event(events[0].time, "copy")


@program(1_000_000, lambda n: ([[k * 0.5] * 4 for k in range(n // 4)],))
def the_callers_nested_lists(n, fails, rows):
    for row in rows:
        for k in range(1, 4):
            row[k] = row[k - 1] * 0.5 + 1
    check(fails)


@program(1_000_000)
def floats_returned(n, fails):
    values = [k * 0.5 for k in range(n)]
    check(fails)
    return values


@program(4_000_000)
def small_ints_returned(n, fails):
    values = [k % 7 for k in range(n)]
    check(fails)
    return values


@program(4_000_000)
def one_tuple_many_times(n, fails):
    cells = [(n, 1.5, 2.5)] * n
    cells[1] = 0, 0.0, 0.0
    check(fails)
    return cells[n // 2]


@program(4_000_000)
def one_float_many_times_returned(n, fails):
    values = [n * 0.5] * n
    values[1] = 0.0
    check(fails)
    return values


@program(400_000)
def short_lists_kept(n, fails):
    rows = [[] for _ in range(n)]
    for k in range(0, n, 3):
        rows[k].append(k % 100)
    check(fails)
    return sum(len(row) for row in rows)


@program(100_000)
def short_lists_between_long_ones(n, fails):
    rows = []
    for k in range(n):
        window = [(k + j) * 0.5 for j in range(100 + k % 50)]
        total = sum(window)
        rows.append([total, total / 2, total / 4, total / 8])
    check(fails)
    return sum(row[0] for row in rows)


@program(500_000)
def dict_kept(n, fails):
    table = {}
    for k in range(n):
        table[k * 7] = k * 0.5
    check(fails)
    return len(table)


@program(500_000)
def dict_returned(n, fails):
    table = {}
    for k in range(n):
        table[k * 7] = k % 5
    check(fails)
    return table


@program(2_000_000, lambda n: ([0.0] * n,))
def dict_and_queues_as_windows(n, fails, ballast):
    recent, queue, line = {}, deque(), []
    for k in range(n):
        recent[k] = k
        queue.append(k)
        line.append(k)
        if k >= 10:
            del recent[queue.popleft()]
            line.pop(0)
    check(fails)
    return len(recent)


@program(300_000)
def set_of_pairs_returned(n, fails):
    seen = set()
    for k in range(n):
        seen.add((k // 500, k % 500))
    check(fails)
    return seen


@program(600_000)
def groups_returned(n, fails):
    groups = defaultdict(list)
    for k in range(n):
        groups[k // 3].append(k % 100)
    check(fails)
    return groups


@program(150_000)
def small_sets_kept(n, fails):
    neighbours = {k: set() for k in range(n)}
    for k in range(n):
        neighbours[k].add(k % 100)
        neighbours[k * 7 % n].add(k % 50 + 100)
        neighbours[k * 11 % n].add(k % 50 + 150)
        neighbours[k * 13 % n].add(k % 50 + 200)
    check(fails)
    return sum(len(others) for others in neighbours.values())


@program(150_000)
def small_dicts_kept(n, fails):
    rows = [{} for _ in range(n)]
    for k in range(3 * n):
        rows[k // 3][k % 100] = k % 7
    check(fails)
    return sum(len(row) for row in rows)


@program(300_000)
def empty_dicts_kept(n, fails):
    rows = [{} for _ in range(n)]
    for k in range(0, n, 10):
        rows[k][k % 100] = k % 7
    check(fails)
    return sum(len(row) for row in rows)


@program(150_000)
def dicts_of_eight_kept(n, fails):
    rows = [{} for _ in range(n)]
    for k in range(8 * n):
        rows[k // 8][k % 100] = k % 7
    check(fails)
    return sum(len(row) for row in rows)


@program(40_000)
def trie_of_dicts(n, fails):
    root, count = {}, 0
    for k in range(n):
        node = root
        for letter in str(k * 2654435761 % 1000000007):
            if letter not in node:
                node[letter] = {}
                count += 1
            node = node[letter]
    check(fails)
    return count


@program(40_000)
def trie_of_instances(n, fails):
    root = Prefix()
    for k in range(n):
        node = root
        for letter in str(k * 2654435761 % 1000000007):
            if letter not in node.longer:
                node.longer[letter] = Prefix()
            node = node.longer[letter]
            node.count += 1
    check(fails)
    return len(root.longer)


@program(200_000)
def bushy_trie_of_instances(n, fails):
    root = Prefix()
    for k in range(n):
        node = root
        for letter in str(k):
            if letter not in node.longer:
                node.longer[letter] = Prefix()
            node = node.longer[letter]
            node.count += 1
    check(fails)
    return len(root.longer)


@program(60_000)
def small_dicts_of_lists_kept(n, fails):
    rows = [defaultdict(list) for _ in range(n)]
    for k in range(6 * n):
        rows[k // 6][k % 3].append(k % 7)
    check(fails)
    return sum(len(row) for row in rows)


@program(100_000)
def small_frozensets_kept(n, fails):
    seen = set()
    for k in range(n):
        seen.add(frozenset((k % 100, k // 100 % 100 + 100, k // 10000 + 200)))
    check(fails)
    return len(seen)


@program(300_000)
def heap_of_tuples(n, fails):
    heap = []
    for k in range(n):
        heapq.heappush(heap, (k * 7919 % 10007 * 0.5, k))
    check(fails)
    return heapq.heappop(heap)


@program(500_000, lambda n: (" ".join(f"w{k * k % 50021}" for k in range(n)),))
def counting_words(n, fails, text):
    counts = Counter()
    for word in text.split():
        counts[word.upper()] += 1
    check(fails)
    return counts


@program(2_000_000)
def growing_a_string(n, fails):
    text = ""
    for k in range(n):
        text += "ACGT"[k % 4] + "0123456789abcde"
    check(fails)
    return text


@program(3_000_000)
def joining_characters(n, fails):
    letters = [chr(97 + k % 26) for k in range(n)]
    check(fails)
    return "".join(letters)


@program(3_000_000)
def growing_buffers(n, fails):
    data, values = bytearray(), array("d")
    for k in range(n):
        data.append(k & 255)
        values.append(k * 0.5)
    check(fails)
    return data, values


@program(500_000)
def hashes_returned(n, fails):
    state, hashes = 14695981039346656037, []
    for k in range(n):
        state = (state ^ k) * 1099511628211 & 0xFFFFFFFFFFFFFFFF
        hashes.append(state)
    check(fails)
    return hashes
