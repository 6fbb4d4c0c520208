"""Generated programs over objects agree with plain Python. `PROGRAMS` sets how many, and `SEED` picks others."""

import os

import choice_programs
import object_programs
import pytest
from evaluated import Evaluated
from object_oracle import check
from oracle import MODES

from jitfront import jit

BATCHES = 16
PROGRAMS = int(os.environ.get("PROGRAMS", 32))
FIRST = int(os.environ.get("SEED", 0)) * 10**6
NATIVE_EVERY = 11  # the others stop at the IR's evaluator, which is several times cheaper


def agrees(program, seed):
    mode, dynamic, tries_whole = MODES[seed % 2], seed % 4 > 1, seed % 3 > 0

    def wrap(function, fullgraph):
        if seed % NATIVE_EVERY == 0:
            return jit(function, mode=mode, fullgraph=fullgraph and tries_whole, dynamic=dynamic or None)
        return Evaluated(function, mode, fullgraph and tries_whole, dynamic)

    # A call is repeated so that type feedback recompiles, and then come arguments that the variants do not expect.
    check(program(seed), wrap, [seed, seed, seed, seed + 1, seed + 2, seed + 1])


@pytest.mark.parametrize("batch", range(BATCHES))
def test_generated_programs(batch):
    for seed in range(FIRST + batch, FIRST + PROGRAMS, BATCHES):
        agrees(object_programs.program, seed)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_each_use_of_a_choice(batch):
    for seed in range(FIRST + batch, FIRST + 3 * PROGRAMS, BATCHES):
        agrees(choice_programs.program, seed)
