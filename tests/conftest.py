import os
import signal
import tempfile

import pytest

# Before jitfront loads, and for child processes too: the tests never touch the user's own cache.
_cache = tempfile.TemporaryDirectory(prefix="jitfront-tests-")
os.environ["JITFRONT_CACHE_DIR"] = _cache.name

# A shell starts background jobs with Ctrl-C ignored. Child processes would inherit that, and never be interrupted.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

import jitfront.dispatch.compiler  # noqa: E402, F401 (so that no test depends on being the first to load it)
from jitfront import switches  # noqa: E402
from jitfront.dispatch.definition import clear_unfrozen  # noqa: E402

switches.checking, switches.warm_start = True, False
# Or else few of the small programs that test fallbacks would be compiled. `tiers/` runs them as users do.
switches.cost_model = switches.observing = False
# Tests run the code that a function settles on. `codegen/test_quick_code.py` and child processes cover the quick code.
switches.quick_code = os.environ.get("QUICK_CODE") == "1"


@pytest.fixture(params=["PSJit", "PIJit"])
def mode(request):
    return request.param


@pytest.fixture
def cost_model(monkeypatch):
    """Code that would not beat the interpreter is left to it, as it is outside the tests."""
    monkeypatch.setattr(switches, "cost_model", True)


@pytest.fixture
def observing(monkeypatch):
    """A call that compiled code would have to guess about runs in the Python tier first, as outside the tests."""
    monkeypatch.setattr(switches, "observing", True)
    clear_unfrozen()  # or else a function would go on from where an earlier test has left it
