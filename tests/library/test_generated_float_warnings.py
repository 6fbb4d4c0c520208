"""Under a filter that makes warnings errors, each NumPy function raises just where NumPy's does."""

import functools
import os
import warnings

import numpy as np
import pytest
from generated_calls import tables
from generated_calls.running import RUNS, Missed, _evaluated

from jitfront import CompileError

ROWS = tables.load()
CALLS = int(os.environ.get("CALLS", "1"))  # for each function


def warning_of(function, inputs):
    np.random.seed(0)
    try:
        function(*inputs)
    except RuntimeWarning as warning:
        return str(warning)
    return None


def is_incidental(warning, inputs):
    """Whether NumPy calls work on a NaN or a complex infinity invalid depends on the steps that it takes."""
    numbers = (x for x in inputs if isinstance(x, np.ndarray | np.inexact | float | complex))
    return str(warning).startswith("invalid value") and any(
        np.any(~np.isfinite(x) if np.iscomplexobj(x) else x != x) for x in numbers
    )


@pytest.mark.parametrize("name", ROWS)
def test_a_function_raises_where_numpys_does(name):
    for number in range(CALLS):
        make = functools.partial(tables.make_call, ROWS[name], f"{name} {number}")
        source, function, mode = make(0).source, make(0).function(), ("PSJit", "PIJit")[number % 2]
        runs = [(make(run).inputs, make(run).inputs) for run in range(RUNS) if make(run).source == source]
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", RuntimeWarning)
            try:
                compiled = _evaluated(function, runs[0][0], mode, False, False)
            except CompileError:
                continue
            for given, again in runs:
                try:
                    want, got = warning_of(function, given), warning_of(compiled, again)
                except AssertionError:
                    raise
                except (Missed, Exception):  # other errors have their own test
                    continue
                assert got == want or is_incidental(want, again), f"{source}\n{again}"
