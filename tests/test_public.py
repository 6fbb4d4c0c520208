"""What users may rely on: the names, their types, and that importing them is light."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

PUBLIC = {
    "jitfront": """CompileError JitConfig RecompileWarning SignatureError Spec Symbol constexpr explain grad jit
        jit_class lazy_inline load_ir low_level_callable mutable overload register_adapter save_ir value_and_grad
        hessian jacobian jvp profile stop_gradient vjp vmap""",
    "jitfront.autograd": """Function Parameter SparseGrad Tensor grad jvp no_grad stop_gradient value_and_grad vjp
        hessian jacobian vmap zero_grad""",
    "jitfront.amp": "DynamicLossScaler LossScaler StaticLossScaler all_finite",
    "jitfront.aot": "BuildError Built build",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(callable(getattr(module, public)) for public in module.__all__)


def python(*arguments, folder=None):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def test_declaring_loads_neither_the_compiler_nor_an_optional_package():
    script = """if True:
    import sys, jitfront, jitfront.amp, jitfront.autograd
    jitfront.overload(len)(jitfront.jit(lambda x: 0))
    jitfront.register_adapter(type("Box", (), {}), abs, abs)
    print(*sys.modules)
    """
    loaded = python("-c", script).stdout.split()
    heavy = ("llvmlite", "jitfront.specialise", "jitfront.library", "scipy", "pandas", "xarray", "dask", "cloudpickle")
    assert "jitfront" in loaded and not [name for name in loaded if name.startswith(heavy)]


TYPED = """
import jitfront
from jitfront import constexpr, jit, lazy_inline, overload

def plain(x: int, *, by: float = 1.0) -> str: return ""

@jit
def bare(x: int, *, by: float = 1.0) -> str: return ""

@jit(mode="PIJit", fullgraph=True)
def with_options(x: int, *, by: float = 1.0) -> str: return ""

@overload(plain)
@constexpr
@lazy_inline
def helper(x: int, *, by: float = 1.0) -> str: return ""

@jit
class Model:
    @jit
    def forward(self, x: int, *, by: float = 1.0) -> str: return ""

    @staticmethod
    @jit(dynamic=True)
    def static(x: int, *, by: float = 1.0) -> str: return ""

    @classmethod
    @jit()
    def shared(cls, x: int, *, by: float = 1.0) -> str: return ""

reveal_type(bare)
reveal_type(with_options)
reveal_type(helper)
reveal_type(jit(plain, fullgraph=True))
reveal_type(Model().forward)
reveal_type(Model.static)
reveal_type(Model.shared)
bare("text")  # wrong
Model().forward(1, step=2)  # wrong
jit(plain, mode="eager")  # wrong
jitfront.gradient  # wrong
"""


def test_type_checkers_see_the_functions_own_signature(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(TYPED)
    # From PYTHONPATH mypy takes a package as installed, which it reads only if it has `py.typed`.
    output = python("-m", "mypy", "--strict", "--cache-dir", os.devnull, "user.py", folder=tmp_path).stdout
    revealed = re.findall(r'Revealed type is "(.*)"', output.replace("builtins.", ""))
    assert revealed == ["def (x: int, *, by: float =) -> str"] * 7, output
    wrong = {number for number, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"user.py:(\d+): error", output))) == wrong, output


def test_the_api_page_has_each_name_once():
    listed = re.findall(r"^\| `(\w+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(set(" ".join(PUBLIC.values()).split()))
