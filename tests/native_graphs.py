"""Small graphs as text, for the tests of lowering."""

import ctypes
import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from jitfront.codegen.engine import compile_graph
from jitfront.codegen.entry import Entry, Variants
from jitfront.ir.evaluate import evaluate
from jitfront.ir.text import parse
from jitfront.ir.verify import verify

ROOT = Path(__file__).parents[1]

VALUE = '[materialisation=("value", 0)]'
PYTHON = '[materialisation=("python", 0)]'
CALL = '[materialisation=("call", ("value", 0))]'
CALL_WITH = '[materialisation=("call", ("value", 0), ("value", 1))]'
ARRAY = "[python=False, writeable=True]"
NUMBER = "[python=True, writeable=False]"
EMPTY = "[zeroed=False]"


def graph_of(parameters, text, *objects):
    listed = ", ".join(f"%{name}: object" for name in parameters.split())
    graph = parse(f"graph f({listed}) {{\n{text}\n}}", objects)
    verify(graph)
    return graph


def build(parameters, text, *objects, cache=False):
    return compile_graph(graph_of(parameters, text, *objects), parallel=True, fastmath=False, cache=cache)


def returning(*names):
    """Boxes one value, or a tuple of several."""
    items = ", ".join(f'("value", {k})' for k in range(len(names)))
    materialisation = items if len(names) == 1 else f'("tuple", {items})'
    return f"%result: object = box {', '.join(names)} [materialisation={materialisation}]\nreturn %result"


def entry_for(function, *executables):
    variants = Variants()
    variants.replace(executables)
    return type("Jitted", (Entry,), {})(function, variants, cache=False)


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_alike(*pair)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
        for flag in ("writeable", "owndata", "c_contiguous", "f_contiguous"):
            assert getattr(actual.flags, flag) == getattr(expected.flags, flag), flag
    else:
        assert actual == expected


class Compared:
    """Runs a graph natively and in the evaluator, and checks that they agree."""

    def __init__(self, parameters, text, *objects):
        self.graph = graph_of(parameters, text, *objects)
        self.executable = compile_graph(self.graph, parallel=True, fastmath=False, cache=False)

    def __call__(self, *arguments):
        result = self.executable.run(arguments)
        assert_alike(result, evaluate(self.graph, *arguments))
        return result


class _MallocTotals(ctypes.Structure):
    _fields_ = [(f"field{k}", ctypes.c_size_t) for k in range(10)]


def malloc_bytes():
    """What malloc has handed out, on its heap and in mappings."""
    totals = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if totals is None:
        pytest.skip("needs glibc")
    totals.restype = _MallocTotals
    found = totals()
    return found.field4 + found.field7


def assert_no_leak(action, *watched, rounds=2000):
    def measure():
        gc.collect()
        return malloc_bytes(), sys.getallocatedblocks(), [sys.getrefcount(value) for value in watched]

    for _ in range(50):
        action()
    before = measure()
    for _ in range(rounds):
        action()
    after = measure()
    assert after[2] == before[2]
    assert after[1] - before[1] < rounds // 4
    assert after[0] - before[0] < rounds * 16


def start_python(code, **environment):
    """A new process that has this module's names."""
    paths = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    command = [sys.executable, "-W", "error", "-c", f"from native_graphs import *\n{textwrap.dedent(code)}"]
    variables = {**os.environ, "PYTHONPATH": paths, **{name: str(value) for name, value in environment.items()}}
    return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)


def output_of(process):
    try:
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output.strip()


ADD = f"""
    %a_fits: bool = matches %a [type="array<f64, 0>", python=False, writeable=True]
    guard %a_fits [number=0]
    %b_fits: bool = matches %b [type="array<f64, 0>", python=False, writeable=True]
    guard %b_fits [number=1]
    %x: array<f64, 0> = unbox %a {ARRAY}
    %y: array<f64, 0> = unbox %b {ARRAY}
    %m: i64 = dim %x [axis=0]
    %n: i64 = dim %y [axis=0]
    %agree: bool = equal %m, %n
    guard %agree [number=2]
    %sum: array<f64, 0> = map %n (%i: i64) {{
      %p: f64 = load %x, %i
      %q: f64 = load %y, %i
      %r: f64 = add %p, %q
      yield %r
    }}
    {returning("%sum")}"""
