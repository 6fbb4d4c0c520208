"""The oracle for tables of NumPy expressions."""

from unittest import mock

import numpy as np
from oracle import MODES, agree

from jitfront import jit
from jitfront.specialise.deoptimisation import Resumption


def sample(*shape, dtype=float, seed=0):
    """Numbers with no ties, unless they are integers."""
    rng = np.random.default_rng([seed, *shape])
    kind = np.dtype(dtype).kind
    if kind in "biu":
        return rng.integers(0, 2 if kind == "b" else 9, shape).astype(dtype)
    values = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if kind == "c" else 0)
    return np.asarray(values, dtype)


def with_nan(a, *places):
    a = a.copy()
    a.flat[list(places)] = np.nan
    return a


def agree_natively(function, *calls, **options):
    """`agree`, where Python never takes over, which would make any answer right."""
    with mock.patch.object(Resumption, "__call__", side_effect=SystemExit("Python took over")):
        agree(function, *calls, **options)


def agree_at_any_size(function, *calls):
    """The first call with its sizes fixed, and all calls with them symbolic."""
    agree_natively(function, calls[0], modes=MODES[:1])
    agree_natively(function, *calls, modes=MODES[1:], dynamic=True)


def raises_alike(function, *arguments, **options):
    """The exact class counts, where `agree` looks at the builtin one."""
    classes = []
    for version in (function, jit(function, fullgraph=True, **options)):
        try:
            version(*arguments)
        except Exception as error:
            classes.append(type(error))
    assert len(classes) == 2 and classes[0] is classes[1], classes
