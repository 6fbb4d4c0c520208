"""Generated programs over objects agree with plain Python. `PROGRAMS` sets how many, and `SEED` picks others."""

import ctypes
import os

import pytest
from evaluated import Evaluated
from generated_objects.oracle import Mismatch, check
from generated_objects.reducing import reduce
from generated_objects.running import SHARES, Case, Child, case_of

BATCHES = 8
PROGRAMS = int(os.environ.get("PROGRAMS", 24))
FIRST = int(os.environ.get("SEED", 0)) * 10**6


@pytest.mark.parametrize("batch", range(2))
def test_each_topic_natively(batch):
    with Child() as child:
        cases = [case_of(topic, seed) for topic in list(SHARES)[batch::2] for seed in range(FIRST + 1, FIRST + 4)]
        outcomes = [child.check(case) for case in cases]
    for case, outcome in zip(cases, outcomes):
        assert not outcome.fault, f"{outcome.details}\n{case.text()}"
    assert sum(outcome.is_native for outcome in outcomes) >= 0.8 * len(outcomes)


@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize(("topic", "times"), [("mixed", 1), ("choices", 3)])
def test_in_the_evaluator(topic, times, batch):
    for seed in range(FIRST + batch, FIRST + times * PROGRAMS, BATCHES):
        case = case_of(topic, seed)

        def wrap(function, fullgraph, case=case):
            return Evaluated(function, case.mode, fullgraph, case.dynamic)

        try:
            check(case.source, wrap, fullgraph=seed % 3 > 0)
        except Mismatch as mismatch:
            pytest.fail(f"{mismatch.args[1]}\n{case.text()}")


SOURCE = """
def f(p, d):
    m = 3
    for i in range(m):
        d[i] = 2.5
        p.value += 1
    return [p, {8, 0}]

def first():
    return [Node(1), {}]

def second():
    return [Node(2), {5: 1}]
"""
KEPT = []


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("value", lambda result, p, d: result.__setitem__(0, type(p)(p.value))),
        ("value", lambda result, p, d: result.__setitem__(1, set(reversed([*result[1]])))),
        ("value", lambda result, p, d: d.update({0: d.pop(0)})),
        ("references", lambda result, p, d: KEPT.append(p)),
        ("leak", lambda result, p, d: KEPT.append(d[0])),
        ("leak", lambda result, p, d: ctypes.CDLL(None).malloc(2000)),  # too large for a cached block
    ],
)
def test_the_oracle_finds(kind, spoil):
    def wrap(function, _):
        def spoilt(*arguments):
            spoil(result := function(*arguments), *arguments)
            return result

        return spoilt

    with pytest.raises(Mismatch) as raised:
        check(SOURCE, wrap, counts=True)
    assert raised.value.args[0] == kind


def test_a_child_that_dies_is_a_fault_of_its_program():
    with Child() as child:
        assert child.check(Case(SOURCE.replace("m = 3", "__import__('os')._exit(1)"))).fault == "crash"
        assert child.process is None


def test_reducing_keeps_only_what_fails():
    reduced = reduce(SOURCE, lambda source: "p.value += 1" in source)
    assert reduced.startswith("def f(p):\n    p.value += 1\n\n")
