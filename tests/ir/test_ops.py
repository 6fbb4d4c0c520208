"""Operations as classes: their fields, and what the type checker makes of them."""

import os
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from jitfront.ir import ops
from jitfront.ir.graph import Region, Value
from jitfront.ir.types import F64, I64

MISTAKES = """
from jitfront.ir import ops
from jitfront.ir.builder import Builder

def f(b: Builder, load: ops.Load, op: ops.Elementwise) -> None:
    print(load.array, b.apply("add", *load.indices), op.function == "add", ops.Dim(load.array, axis=0))
    print(load.arary)
    b.apply("ad", *load.indices)
    print(op.function == "ad")
    ops.Dim(load.array, axes=0)
    ops.Dim(0, load.array)
    ops.Laod
"""


def test_the_type_of_scalar_functions_lists_their_table():
    assert sorted(get_args(ops.Function)) == sorted(ops.ELEMENTWISE)


def test_fields_are_views_of_the_operands():
    count, first, second, other, body = Value(I64), Value(F64), Value(F64), Value(I64), Region()
    loop = ops.For([first, second], body, count=count)
    assert (loop.name, loop.operands, loop.attributes, loop.region) == ("for", [count, first, second], {}, body)
    loop.count, loop.initial, loop.independent = other, [second], True
    assert (loop.operands, loop.attributes) == ([other, second], {"independent": True})
    loop.independent = None
    assert loop.attributes == {}


def test_mypy_catches_each_mistake(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "mistakes.py").write_text(MISTAKES)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "mistakes.py"]
    environment = {**os.environ, "MYPYPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert {int(line.split(":")[1]) for line in done.stdout.splitlines() if ": error:" in line} == set(range(7, 13))
