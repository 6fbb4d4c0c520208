import functools

import pytest

import jitfront


@pytest.fixture
def whole(mode):
    """`jit` with `fullgraph`, in each mode."""
    return functools.partial(jitfront.jit, mode=mode, fullgraph=True)
