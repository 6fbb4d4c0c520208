"""The direction of imports. Those inside functions and under TYPE_CHECKING count too."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# Each may import only from those before it. A module belongs to the longest name that it starts with.
LAYERS = """
    diagnostics.reasons errors codegen.system.host
    ir ir.analysis ir.transforms ir.autodiff ir.batching
    codegen.remarks codegen.schedule codegen
    frontend specialise dispatch library autograd diagnostics export
""".split()
NO_MACHINE_CODE = ("frontend", "specialise")


def read_imports():
    """For each module, the modules that it names. Ours are given without `jitfront.`, and others with a `+`."""
    paths = [path for folder in ("jitfront", "ir", "codegen") for path in (ROOT / folder).rglob("*.py")]
    files = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    files = {name.removeprefix("jitfront.").removesuffix(".__init__"): path for name, path in files.items()}

    def resolve(name):
        if name.partition(".")[0] != "jitfront":
            return "+" + name.partition(".")[0]
        name = name.removeprefix("jitfront").removeprefix(".")
        return name if name in files else name.rpartition(".")[0] or "__init__"

    def named_in(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (resolve(prefix + alias.name) for alias in node.names)

    return {name: set(named_in(path)) for name, path in files.items()}


IMPORTS = read_imports()


def layer_of(module):
    return max((layer for layer in LAYERS if f"{module}.".startswith(f"{layer}.")), key=len, default=None)


def reached_from(layer):
    """What its modules import, also by way of modules that are in no layer."""
    found, pending = set(), [module for module in IMPORTS if layer_of(module) == layer]
    assert pending
    while pending:
        new = IMPORTS[pending.pop()] - found
        found |= new
        pending += [module for module in new if module in IMPORTS and layer_of(module) is None]
    return found


def test_every_folder_is_in_a_layer():
    assert {path.parent.name for path in ROOT.glob("jitfront/*/__init__.py")} <= set(LAYERS)


def test_the_map_of_the_specialiser_names_every_module():
    folder = ROOT / "jitfront" / "specialise"
    words = set(re.findall(r"\w+", (folder / "__init__.py").read_text()))
    assert {path.stem for path in folder.glob("[a-z]*.py")} <= words


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    above = LAYERS[LAYERS.index(layer) + 1 :] + (["codegen"] if layer in NO_MACHINE_CODE else [])
    # The library's loader imports no rule, and is how the layers below it find them.
    assert {module for module in reached_from(layer) - {"library"} if layer_of(module) in above} == set()


def test_there_is_no_import_circle():
    graphlib.TopologicalSorter(IMPORTS).prepare()  # its error names the circle


def test_only_the_backend_and_the_list_of_versions_import_llvmlite():
    assert {module for module, imported in IMPORTS.items() if "+llvmlite" in imported} == {
        "codegen.llvm.capi",
        "about",
    }
