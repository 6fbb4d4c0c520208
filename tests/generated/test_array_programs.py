"""Generated programs agree with plain Python. `PROGRAMS` sets how many, and `SEED` picks others."""

import itertools
import linecache
import os

import numpy as np
import pytest
from array_programs import programs
from hypothesis import HealthCheck, given, note, seed, settings
from observe import difference
from oracle import MODES, behaviour

from jitfront import CompileError, jit

BATCHES = 16
PROGRAMS = int(os.environ.get("PROGRAMS", 160))
_numbers = itertools.count()


def define(source):
    file = f"<generated {next(_numbers) % 16}>"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    exec(compile(source, file, "exec"), namespace := {"np": np, "__name__": __name__})
    return namespace["f"]


def compiles_whole(program):
    """Assert that it agrees in both modes."""
    note(program.source)
    whole = True
    for mode in MODES:
        function = define(program.source)
        jitted = jit(function, mode=mode, fullgraph=whole, dynamic=program.dynamic)
        for shape in program.shapes:

            def arguments(shape=shape):
                return program.arguments(shape)

            try:
                got = behaviour(jitted, arguments)
            except CompileError:
                got = None
            expected = behaviour(function, arguments)
            # Without Python, an int past 64 bits is an error.
            if got is None or (isinstance(got[0], str) and got[0] == "raised OverflowError" != str(expected[0])):
                jitted, whole = jit(function, mode=mode, dynamic=program.dynamic), False
                got = behaviour(jitted, arguments)
            assert (found := difference(expected, got)) is None, f"{mode}, shape {shape}: {found}"
    return whole


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch", range(BATCHES))
def test_generated_programs(batch):
    outcomes = []

    @seed(f"{os.environ.get('SEED', 0)} {batch}")
    @settings(max_examples=PROGRAMS // BATCHES, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(programs())
    def check(program):
        outcomes.append(compiles_whole(program))

    check()
    assert sum(outcomes) >= 0.6 * len(outcomes)
