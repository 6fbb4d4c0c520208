"""A fault in the compiler itself."""

import numpy as np
import pytest

from jitfront import jit, switches
from jitfront.codegen.llvm import backend
from jitfront.dispatch import compiler

V = np.arange(5.0)


def fail(*_, **__):
    raise KeyError("a long message\n" * 1000)


@pytest.fixture(params=[(compiler, "specialise"), (compiler, "optimise"), (backend, "load")], ids=lambda x: x[1])
def faulty(request, monkeypatch):
    jit(lambda a: a + 1)(V)  # so that the run-time support is loaded
    monkeypatch.setattr(*request.param, fail)


def test_users_get_the_result_and_one_warning_that_says_what_to_report(faulty, mode, monkeypatch):
    monkeypatch.setattr(switches, "checking", False)

    @jit(mode=mode)
    def bump(a):
        a += 1
        return a.sum()

    bump.cache_clear()
    a = V.copy()
    with pytest.warns(RuntimeWarning) as caught:
        assert [bump(a), bump(a), bump(a[:2])] == [15, 20, 7]
    (text,) = (str(warning.message) for warning in caught)
    assert len(text) < 700 and caught[0].filename == __file__
    assert all(part in text for part in ("bump", "KeyError", "test_faults.py:", "jitfront info", "JITFRONT_LOG=DEBUG"))


@pytest.mark.parametrize(("fullgraph", "checking"), [(True, False), (False, True)])
def test_it_is_raised_under_fullgraph_and_in_these_tests(faulty, fullgraph, checking, monkeypatch):
    assert switches.checking
    monkeypatch.setattr(switches, "checking", checking)
    with pytest.raises(KeyError) as caught:
        jit(lambda a: a * 3, fullgraph=fullgraph)(V)
    assert "fault in jitfront" in caught.value.__notes__[0]
