"""What a process's first compilation loads and changes."""

from new_process import output_of_script

SCRIPT = """
import sys
import numpy as np
from jitfront import jit

sys.setswitchinterval = None  # other threads would notice
a = np.linspace(0, 1, 100)
for function in (lambda a: (a[1:] * a[:-1]).sum(), lambda a: np.exp(1j * a).real + np.sin(a)):
    before = set(sys.modules)
    assert np.allclose(jit(function, mode="PIJit", fullgraph=True)(a), function(a))
    print(*(name.removeprefix("jitfront.") for name in set(sys.modules) - before))
"""


def test_rare_parts_of_the_compiler_are_loaded_only_for_code_that_needs_them(tmp_path):
    output = output_of_script(SCRIPT, JITFRONT_CACHE_DIR=str(tmp_path))
    plain, rare = (set(line.split()) for line in output.splitlines())
    late = {f"codegen.llvm.arithmetic.{name}" for name in ("complexes", "math_functions", "series")}
    assert late <= rare
    assert "dispatch.compiler" in plain and not plain & {"ir.verify", "frontend.source_statements", "hashlib"}
