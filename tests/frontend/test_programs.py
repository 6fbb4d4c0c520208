"""CFG from either front end does what plain Python does, however much of it `resume` runs."""

import contextlib

import pytest
from frontend import corpus, corpus_of_handlers
from frontend.running import MODES, Stepper, cfg_of, observe, run, start

from jitfront.frontend.cfg import Next, registers_read, successors
from jitfront.frontend.resume import as_function

PROGRAMS = {
    name.removeprefix("program_"): function
    for module in (corpus, corpus_of_handlers)
    for name, function in vars(module).items()
    if name.startswith("program_")
}
SUSPENSIONS = 7

pytestmark = pytest.mark.parametrize("mode", MODES)
each_program = pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)


@each_program
def test_from_the_start(program, mode):
    assert cfg_of(program, mode).origin == ("source" if mode == "PSJit" else "bytecode")
    assert observe(lambda log: run(program, mode, log)) == observe(program)


@each_program
def test_as_a_function(program, mode):
    assert observe(as_function(cfg_of(program, mode), program)) == observe(program)


@each_program
def test_suspended_midway(program, mode):
    expected, whole = observe(program), Stepper(start(program, mode, []))
    with contextlib.suppress(Exception):
        whole.advance()
    for steps in range(whole.steps, 0, -(whole.steps // SUSPENSIONS + 1)):
        assert observe(lambda log: Stepper(start(program, mode, log)).advance(steps).finish()) == expected  # noqa: B023


@each_program
def test_shape_of_the_graph(program, mode):
    blocks = cfg_of(program, mode).blocks
    reached = {number for block in blocks for number in successors(block.terminator)}
    reached |= {block.handler.block for block in blocks if block.handler}
    assert reached == set(range(1, len(blocks)))
    assert any(block.handler for block in blocks) <= (program.__module__ == corpus_of_handlers.__name__)
    for head in (block for block in blocks if isinstance(block.terminator, Next)):
        steps = (step for block in blocks for step in block.steps)
        assert not head.instructions
        assert [step for step in steps if head.terminator.iterator in registers_read(step)] == [head.terminator]


def test_super_and_private_names(mode):
    method = corpus._Derived.describe
    assert cfg_of(method, mode).origin == ("source" if mode == "PSJit" else "bytecode")
    assert run(method, mode, corpus._Derived(), []) == corpus._Derived().describe([])


def test_globals_builtin(mode):
    assert run(lambda: globals(), mode) is globals()
