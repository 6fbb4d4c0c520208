"""Generated programs agree with plain Python in every stage of the Python tier. `PROGRAMS` and `SEED` are as usual."""

import os

import array_programs
import pytest
from generated_objects.oracle import CALLS, check, compiled
from generated_objects.running import case_of, topic_of
from hypothesis import HealthCheck, given, note, seed, settings
from observe import difference
from oracle import MODES, behaviour
from tiered import STRESSES, native_parts, stressed

from jitfront import jit

BATCHES = 6
PROGRAMS = int(os.environ.get("PROGRAMS", 240)) // 10  # each is compiled several times
FIRST = int(os.environ.get("SEED", 0)) * 10**6

pytestmark = pytest.mark.filterwarnings("ignore")


def setting(batch):
    return STRESSES[batch % 3], MODES[batch % 2]


@pytest.mark.parametrize("batch", range(BATCHES))
def test_programs_over_objects(batch):
    (stress, mode), made = setting(batch), []
    for number in range(FIRST + batch, FIRST + PROGRAMS, BATCHES):
        with stressed(stress, hot=number // BATCHES % 4 * 8):
            wrap = lambda function, _: made.append(jit(function, mode=mode)) or made[-1]  # noqa: E731
            check(case_of(topic_of(number), number).source, wrap, ("first", *CALLS))
    assert any(map(native_parts, made)) or stress != "native parts"


@pytest.mark.parametrize("batch", range(BATCHES))
def test_programs_over_arrays(batch):
    stress, mode = setting(batch)

    @seed(f"{FIRST} {batch}")
    @settings(max_examples=PROGRAMS // BATCHES, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(array_programs.programs())
    def agrees(program):
        note(program.source)
        exec(compiled(f"import numpy as np\n{program.source}"), namespace := {"__name__": __name__})
        jitted = jit(function := namespace["f"], mode=mode, dynamic=program.dynamic)
        with stressed(stress, hot=4):
            for shape in [*program.shapes] * 3:

                def arguments(shape=shape):
                    return program.arguments(shape)

                assert difference(behaviour(function, arguments), behaviour(jitted, arguments)) is None

    agrees()
