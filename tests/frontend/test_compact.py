"""The compact CFGs in which the library is read."""

import math
from types import CodeType, FunctionType

import pytest
from oracle import agree

import jitfront.library
from jitfront.frontend import read
from jitfront.frontend.cfg import Unreadable
from jitfront.frontend.compact import read_compactly
from jitfront.frontend.read import read_cfg
from jitfront.specialise import registry

OFF, SCALE = (), 3


def codes_in(code):
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from codes_in(inner)


def test_it_reads_each_overload_that_the_usual_reader_does_and_is_shorter():
    jitfront.library.load_all()
    functions = {x.function for x in registry.MEANINGS.values() if x.inlined and isinstance(x.function, FunctionType)}
    usual = compact = 0
    for function in functions:
        for code in codes_in(function.__code__):
            try:
                usual += sum(len(block.instructions) for block in read_cfg(code, "PIJit").blocks)
            except Unreadable:
                continue
            compact += sum(len(block.instructions) for block in read_compactly(code, function.__globals__))
    assert 0 < compact < 0.7 * usual


def swaps(a, b):
    a, b = b, a
    c = d = a - b
    a, c = c + 1, a
    return a, b, c, d


def assigns_while_it_is_on_the_stack(a, b):
    return a + (a := b * 2) + a, (b if a > 5 else a, b := 0, b)


def may_be_unbound(a, b):
    if a < b:
        c = a
    return c


def branches_on_globals(a, b):
    return (a if OFF else b) * (SCALE or 1) + math.pi


def comprehends(a, b):
    return [a * b for a in (b, a)], a, [b and a for _ in (1, 2)], b


@pytest.mark.parametrize(
    "function", [swaps, assigns_while_it_is_on_the_stack, may_be_unbound, branches_on_globals, comprehends]
)
def test_it_means_what_the_function_does(function, monkeypatch):
    monkeypatch.setitem(registry.MEANINGS, id(function), registry.Meaning(function, function, True, True))
    agree(lambda a, b: function(a, b), (1.5, 4.0), (4.0, 1.5))
    assert id(function.__code__) in read._library
