"""jitfront from a zip and without source, and in a process that is short of nearby pages."""

import compileall
import shutil
from pathlib import Path

import pytest
from new_process import output_of_script

import jitfront

USES = """
import shutil, sys
import numpy as np
import jitfront
from jitfront import aot, explain, grad, jit, load_ir, save_ir
place, folder = sys.argv[1:]
assert jitfront.__file__.startswith(place)

def f(a, rng):
    return np.median(np.linalg.solve(np.eye(2), a)) + rng.normal()

a = np.ones(2)
assert jit(f, fullgraph=True)(a, np.random.default_rng(0)) == f(a, np.random.default_rng(0))
assert grad(lambda a: (a * a).sum())(a).tolist() == [2, 2]
assert [x.file for x in explain(lambda a: np.linalg.tensorinv(a, 1), np.eye(2)).fallbacks] == ["<string>"]
try:
    grad(lambda x: float(str(x)))(1.0)
except jitfront.CompileError as error:
    assert error.file == "<string>", error
save_ir(lambda x: x * 2, f"{folder}/f.jfir", [float])
if shutil.which("cc"):
    with open(f"{folder}/k.py", "w") as file:
        file.write("from jitfront import jit\\nf = jit(lambda x: x * 2, input_signature=[float])")
    sys.path.insert(0, str(aot.build(f"{folder}/k.py", f"{folder}/out", "generic").module.parent))
    assert __import__("k").f(x=2.0) == 4
print(load_ir(f"{folder}/f.jfir")(2.0))
"""
CACHE_KEY = "from jitfront.codegen import linker; print(linker._versions())"


def install(tree, form):
    """The place is another than that where the bytecode was made."""
    place = shutil.copytree(tree, tree.with_name(f"{tree.name}-{form}"))
    if form == "bytecode":
        compileall.compile_dir(place, quiet=1, legacy=True, ddir="/built/elsewhere")
        for file in place.rglob("*.py"):
            file.unlink()
        return place
    return Path(shutil.make_archive(str(place), "zip", place))


@pytest.mark.parametrize("form", ["zip", "bytecode"])
def test_everything_compiles_as_usual(form, tmp_path):
    tree = tmp_path / "tree"
    shutil.copytree(Path(jitfront.__file__).parent, tree / "jitfront", ignore=shutil.ignore_patterns("__pycache__"))
    place = install(tree, form)
    assert output_of_script(USES, place, tmp_path, path=place) == "4.0"

    before = output_of_script(CACHE_KEY, path=place)
    assert output_of_script(CACHE_KEY, path=place) == before
    with open(tree / "jitfront/codegen/runtime/pool.py", "a") as file:
        file.write("SPIN_TIME = 1\n")
    if form == "zip":
        changed = install(tree.rename(tmp_path / "changed"), form)
    else:
        compileall.compile_file(source := shutil.copy(file.name, place / "jitfront/codegen/runtime"), legacy=True)
        Path(source).unlink()
        changed = place
    assert output_of_script(CACHE_KEY, path=changed) != before


def test_code_loads_beside_a_large_array():
    script = """
import mmap
import numpy as np
from jitfront import jit
a = np.ones(100)
jit(lambda a: (np.exp(a) * 1.5).sum())(a)
data, pages = np.zeros(3 * 2**27), []  # never touched, so it takes no memory
while np.frombuffer(page := mmap.mmap(-1, 4096), np.uint8).ctypes.data > data.ctypes.data:
    pages.append(page)
pages.pop().close()  # the only free page above the array
print(np.isclose(jit(lambda a: (np.exp(a) * 2.5).sum(), fullgraph=True)(a), 250 * np.e))"""
    assert output_of_script(script) == "True"


def test_the_index_of_the_library_is_nearly_complete():
    """Each version of Python and NumPy has a few functions of its own. Run tests/write_library_index.py to mend it."""
    script = """
import runpy, sys
registered = runpy.run_path(sys.argv[1])["registered"]()
from jitfront.library import INDEX
found = [name in INDEX.get(module, "").split() for module, names in registered.items() for name in names]
print(len(found) > 500 and sum(found) > 0.95 * len(found))"""
    assert output_of_script(script, Path(__file__).with_name("write_library_index.py")) == "True"
