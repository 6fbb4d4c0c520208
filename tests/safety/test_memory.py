"""Calls leave no memory behind, and cycles are freed. `benchmarks/memory.py` runs the same programs at length."""

import contextlib
import gc
import runpy
import sys
import weakref
from pathlib import Path

import pytest
from oracle import MODES

from jitfront import explain, jit

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
PEAK = runpy.run_path(str(BENCHMARKS / "peak.py"))
NAMES = runpy.run_path(str(BENCHMARKS / "memory_programs.py"))
PROGRAMS, Node = NAMES["PROGRAMS"], NAMES["Node"]


def is_compiled(jitted):
    return any(variant.assessment.runs == "native" for variant in jitted._cache.variants)


@pytest.mark.parametrize(("number", "name"), list(enumerate(PROGRAMS)), ids=list(PROGRAMS))
def test_memory_and_reference_counts_are_flat_over_many_calls(number, name):
    function, _, make = PROGRAMS[name]
    jitted, calls = jit(function, mode=MODES[number % 2], dynamic=True), 200
    arguments = make(12)
    watched = [*arguments, Node, NAMES["Sample"], NAMES["Event"], ValueError]

    def growth():
        before = PEAK["bytes_in_use"](), [sys.getrefcount(x) for x in watched]
        for k in range(calls):
            with contextlib.suppress(ValueError):
                jitted(12, k % 2 == 1, *arguments)
        return PEAK["bytes_in_use"]() - before[0], [sys.getrefcount(x) for x in watched] == before[1]

    growth()
    assert is_compiled(jitted)
    # A leak shows in every round, and a cache that fills only in some.
    assert any(grown < 8 * calls and same for grown, same in (growth() for _ in range(3)))


@pytest.mark.parametrize("name", ["cycles_dropped_in_a_loop", "cycles_through_containers"])
def test_cycles_are_freed_during_a_long_call(name, mode):
    jitted = jit(PROGRAMS[name][0], mode=mode, dynamic=True)
    for n in (10, 20, 30):
        assert jitted(n, False, None) == PROGRAMS[name][0](n, False, None)
    assert is_compiled(jitted)
    assert PEAK["peak_bytes"](jitted, (400_000, False, None)) < 12e6  # kept, they would take 30 MB or more


def test_a_short_list_that_is_kept_takes_no_block_of_a_long_one(mode):
    function = PROGRAMS["short_lists_between_long_ones"][0]
    jitted = jit(function, mode=mode, dynamic=True)
    for n in (10, 20, 30):
        assert jitted(n, False) == function(n, False)
    assert is_compiled(jitted)
    assert PEAK["peak_bytes"](jitted, (50_000, False)) < 20e6  # those blocks would take 50 MB


def test_an_empty_list_is_no_larger_than_pythons(mode):
    function = PROGRAMS["short_lists_kept"][0]
    jitted = jit(function, mode=mode, dynamic=True)
    for n in (10, 20, 30):
        assert jitted(n, False) == function(n, False)
    assert is_compiled(jitted)
    assert PEAK["peak_bytes"](jitted, (400_000, False)) < 400_000 * 100  # Python takes 83 bytes for each


class Branch:
    def __init__(self, key, parent):
        self.key, self.parent, self.children = key, parent, []


def forest(n, sign):
    nodes = [Branch(0, None)]
    for k in range(1, n):
        parent = nodes[k * 2654435761 % 1000003 % k]
        parent.children.append(node := Branch(k, parent))
        nodes.append(node)
    node, nodes = nodes[0], None
    root = (sign * (len(node.children) + 1.0)) ** 0.5  # a side exit if it is complex
    level, total = [node], 0
    while level:
        for node in level:
            for child in node.children:
                total = (31 * total + child.key + (child.parent is node)) % 1000003
        level = [child for node in level for child in node.children]
    return root, total


def test_a_large_tree_is_whole_after_a_side_exit(mode):
    """Its records get their objects in the order of their memory, which a small tree's do not."""
    jitted = jit(forest, mode=mode, dynamic=True, fullgraph=True)
    for n, sign in (10, 1.0), (20, 1.0), (30, 1.0), (60_000, -1.0):
        assert jitted(n, sign) == forest(n, sign)
    assert "record_new" in explain(jitted, 10, 1.0).ir


def tie(n, payload, fails):
    first = last = Node(payload)
    for _ in range(n):
        last.high = Node(payload)
        last.high.low, last = last, last.high
    last.high = first
    if fails:
        raise ValueError
    return n


@pytest.mark.parametrize("fails", [False, True])
def test_a_cycle_releases_what_it_holds_of_the_callers(mode, fails):
    jitted = jit(tie, mode=mode, dynamic=True)
    for _ in range(3):
        watch = weakref.ref(payload := Node(0))
        with contextlib.suppress(ValueError):
            jitted(9, payload, fails)
        del payload
        gc.collect()
        assert watch() is None
    assert is_compiled(jitted)


def length_of(node):
    return 0 if node is None else 1 + length_of(node.low)


def keys_of(nodes):
    for node in nodes:
        yield node.key


def drain(nodes):
    total = sum(keys_of(nodes)) + length_of(nodes[0])
    nodes.clear()
    return total


def test_compiling_leaves_no_garbage_that_holds_an_argument(mode):
    jitted, nodes = jit(drain, mode=mode, fullgraph=True), [Node(1), Node(2)]
    watches = [*map(weakref.ref, nodes)]
    gc.disable()
    try:
        assert jitted(nodes) == 4
        assert [watch() for watch in watches] == [None, None]
    finally:
        gc.enable()
