"""The graphs that the first release saved still open, and give the same results. Never write them again."""

from pathlib import Path

import aot_corpus
import format1_programs
import numpy as np
import pytest
from observe import difference
from oracle import behaviour

from jitfront import load_ir
from jitfront.export.saved import format

FOLDER = Path(__file__).with_name("format1")
CASES = aot_corpus.CASES | format1_programs.CASES
OPERATIONS_OF_FORMAT_1 = 110


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.jfir") if path.stem != "apart"))
def test_a_saved_graph_does_what_its_function_does(name):
    function, _, calls, *_ = CASES[name]
    loaded = load_ir(FOLDER / f"{name}.jfir")
    for call in calls:
        assert difference(behaviour(function, call), behaviour(loaded, call)) is None


def test_apart():
    """No function comes to this operation, so it was put into the graph before that was saved."""
    apart, a = load_ir(FOLDER / "apart.jfir"), np.ones(4)
    assert apart(a[:2], a[2:]) and not apart(a, a[1:])


def test_the_files_hold_every_operation():
    graphs = []
    for path in FOLDER.glob("*.jfir"):
        with path.open("rb") as file:
            graphs += format.read(file).graph.with_callees()
    assert len({op.name for graph in graphs for op in graph.body.walk()}) == OPERATIONS_OF_FORMAT_1
