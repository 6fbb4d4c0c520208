"""Where native code cannot run, functions run in Python with one warning, and all else says why it fails."""

import ctypes

import pytest
from new_process import output_of_script

FORBID_EXECUTABLE_PAGES = "import ctypes; assert ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) == 0"  # for that process alone
OBSTACLES = {
    "may not make memory executable": FORBID_EXECUTABLE_PAGES,
    "the system wasi": "sys.platform = 'wasi'; del time.CLOCK_MONOTONIC, os.register_at_fork, os.geteuid",
    "the CPU riscv64": "os.uname = lambda own=os.uname(): os.uname_result([*own[:4], 'riscv64'])",
    "without ctypes": "sys.modules['ctypes'] = None",
    "loading llvmlite failed": "sys.modules['llvmlite'] = None",
    "the memory layout": "from jitfront.codegen.runtime import layout; layout.ARRAY_RANK += 8",
    "the insides of the objects": "from jitfront.codegen.runtime import object_layout as py; py.LIST_ROOM -= 8",
    "a debug build": "sys.gettotalrefcount = int",
}

EVERY_NAME = """
import argparse, contextlib, importlib.metadata, io, logging, os, platform, random, sys, tempfile, time, warnings
import numpy as np
import pytest
cause, folder = sys.argv[1:3]
exec(sys.argv[3])
import jitfront
from jitfront import *
from jitfront import amp, aot, autograd, cli

class Wrapped(np.ndarray): ...
register_adapter(Wrapped, np.asarray, lambda array: array.view(Wrapped))

@jit_class
class Model:
    def forward(self, a, *, by=2):
        return a * by

with warnings.catch_warnings(record=True, action="always") as caught:
    for mode in ("PSJit", "PIJit"):
        f = jit(lambda a, b=1: a + b, mode=mode, dynamic=True, compile_once=True)
        assert f(np.ones(2), b=mutable(2)).tolist() == [3, 3] and f.cache_info() == (0, 0, 0)
        f.cache_clear()
    assert jit(Model())(3, by=4) == 12
    assert type(jit(lambda a: np.asarray(a) + 1)(np.ones(1).view(Wrapped))) is Wrapped
    typed = jit(lambda x: x, input_signature=[float])
    pytest.raises(SignatureError, typed, 1)
    pytest.raises(TypeError, typed).match("missing 1 required")
    pytest.raises(CompileError, grad(lambda x: x * x), 1.0)
assert [(x.category, cause in str(x.message)) for x in caught] == [(RuntimeWarning, True)], caught

pytest.raises(CompileError, jit(lambda x: x, fullgraph=True), 1).match(cause)
pytest.raises(CompileError, explain, lambda x: x, 1).match(cause)
if "executable" in cause:
    save_ir(typed, f"{folder}/f.jfir")
    pytest.raises(RuntimeError, load_ir, f"{folder}/f.jfir").match(cause)
else:
    pytest.raises(RuntimeError, save_ir, typed, f"{folder}/f.jfir").match(cause)
    pytest.raises(RuntimeError, load_ir, sys.argv[4]).match(cause)
    pytest.raises(aot.BuildError, aot.build, "k.py", folder).match(cause)
with contextlib.redirect_stdout(io.StringIO()) as info, contextlib.redirect_stderr(io.StringIO()) as refusal:
    assert [cli.main(words.split()) for words in ("info", "cache clear", "explain k.py")] == [0, 0, 1]
print(cause in info.getvalue(), cause in refusal.getvalue())
"""


def skip_unless_pages_can_be_forbidden():
    if ctypes.CDLL(None).prctl(66, 0, 0, 0, 0) < 0:
        pytest.skip("this needs Linux 6.3")


@pytest.mark.parametrize("cause", OBSTACLES)
def test_every_public_name(cause, tmp_path, request):
    if OBSTACLES[cause] == FORBID_EXECUTABLE_PAGES:
        skip_unless_pages_can_be_forbidden()
    arguments = cause, tmp_path, OBSTACLES[cause], request.path.parents[1] / "aot" / "version1.jfir"
    assert output_of_script(EVERY_NAME, *arguments, JITFRONT_CACHE_DIR=str(tmp_path)) == "True True"


def test_a_process_that_loses_the_right_to_executable_pages_keeps_its_code():
    skip_unless_pages_can_be_forbidden()
    pytest.importorskip("scipy")
    script = f"""
import warnings
from scipy.integrate import quad
from jitfront import jit, low_level_callable
f = jit(lambda x: x * 2)
f(1.0)
{FORBID_EXECUTABLE_PAGES}
with warnings.catch_warnings(record=True, action="always") as caught:
    print(f(2.0), f(1j), f.cache_info().hits, quad(low_level_callable(lambda x: 3.0), 0, 1)[0], len(caught))"""
    assert output_of_script(script) == "4.0 2j 1 3.0 1"
