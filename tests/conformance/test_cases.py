"""A case takes the decorator under test and returns all that it observed. Plain Python is the oracle.

`same_*` must match with default options, and `native_*` with `fullgraph=True`.
"""

import contextlib
import functools
import importlib.util
import io
import sys
from pathlib import Path

import pytest
from observe import difference
from oracle import MODES
from tiered import stressed

from jitfront import jit

pytestmark = pytest.mark.filterwarnings("ignore")


def cases():
    for path in sorted((Path(__file__).parent / "cases").glob("*.py")):
        spec = importlib.util.spec_from_file_location(f"cases_{path.stem}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        for name, case in vars(module).items():
            if name.startswith(("same_", "native_")):
                yield pytest.param(case, id=f"{path.stem}.{name}")


def observed(case, decorator):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return case(decorator), printed.getvalue()


@pytest.mark.parametrize("case", list(cases()))
def test_case(case, mode):
    native, made = case.__name__.startswith("native_"), []
    decorator = functools.partial(jit, mode=mode, fullgraph=native)
    found = difference(observed(case, lambda fn: fn), observed(case, lambda fn: made.append(decorator(fn)) or made[-1]))
    assert found is None
    assert not native or any(fn.cache_info().entries for fn in made)


@pytest.mark.parametrize("stress", [None, "native parts"])
@pytest.mark.parametrize("case", [case for case in cases() if ".same_" in case.id])
def test_case_with_the_python_tier(case, stress, observing, cost_model):
    """The modes take turns, as they share the tier."""
    decorator = functools.partial(jit, mode=MODES[(case.__code__.co_firstlineno + bool(stress)) % 2])
    with stressed(stress, hot=4) if stress else contextlib.nullcontext():
        assert difference(observed(case, lambda fn: fn), observed(case, decorator)) is None
