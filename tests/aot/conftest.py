import importlib.util
import shutil

import pytest
from aot_corpus import CASES

from jitfront import aot


@pytest.fixture(scope="session")
def needs_cc():
    if shutil.which("cc") is None:
        pytest.skip("there is no cc")


@pytest.fixture(scope="session")
def import_built():
    def load(built):
        spec = importlib.util.spec_from_file_location(built.header.stem, built.module)
        return importlib.util.module_from_spec(spec)

    return load


@pytest.fixture(scope="session", params=[("PSJit", "native"), ("PIJit", "generic")], ids="-".join)
def built_corpus(request, tmp_path_factory, needs_cc):
    """Each mode with one CPU, which covers the newest and the oldest vectors."""
    mode, cpu = request.param
    source = tmp_path_factory.mktemp(mode) / f"corpus_{mode}.py"
    lines = ["from aot_corpus import CASES", "from jitfront import jit"]
    for name, (_, _, _, in_c) in CASES.items():
        lines += [f"{name} = jit(CASES[{name!r}][0], {mode!r}, CASES[{name!r}][1])"] * in_c
    source.write_text("\n".join(lines))
    return aot.build(source, source.parent / "out", cpu)
