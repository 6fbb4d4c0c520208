"""The examples, the workloads, and the built package."""

import copy
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jitfront import jit
from jitfront.specialise import profitability, program

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("demo", "same as NumPy's"),
        ("from_source", "1 fallback"),
        ("from_bytecode", "compiles=1"),
        ("serving", "input_signature: 200 requests, compiled 1x"),
    ],
)
def test_examples(name, text, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert text in capsys.readouterr().out


def leaves(value):
    if isinstance(value, dict | tuple | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [value]


@pytest.mark.parametrize("path", sorted((ROOT / "benchmarks" / "workloads").glob("*.py")), ids=lambda path: path.stem)
def test_workloads_compile_whole_and_pay(path, mode, cost_model, monkeypatch):
    verdicts, assess = [], program._assess

    def assess_and_estimate(ctx, body):
        verdicts.append(profitability.estimate(ctx, body).pays_with(profitability.WIDE_MARGIN))
        return assess(ctx, body)

    monkeypatch.setattr(program, "_assess", assess_and_estimate)
    namespace = {"__name__": __name__}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    kernel, arguments = namespace["kernel"], namespace["make"]()
    expected, got = (leaves(f(*copy.deepcopy(arguments))) for f in (kernel, jit(kernel, mode=mode, fullgraph=True)))
    for want, have in zip(expected, got, strict=True):
        assert type(want) is type(have)
        tolerance = 1e-3 if np.asarray(want).dtype == np.float32 else 1e-7
        np.testing.assert_allclose(have, want, rtol=0, atol=tolerance * np.abs(want).max(), strict=True)
    assert verdicts and all(verdicts)


def test_a_wheel_runs_outside_the_checkout_beside_modules_of_the_same_names(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("jitfront", "ir", "codegen"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("ir", "codegen"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('the user has a module of this name')")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    shutil.rmtree(source)
    script = "import jitfront as j, numpy; print(j.__file__, j.jit(lambda a: a.sum(), fullgraph=True)(numpy.ones(3)))"
    environment = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.split() == [str(site / "jitfront" / "__init__.py"), "3.0"], done.stderr
    assert [path.parent.name for path in site.glob("*/__init__.py")] == ["jitfront"]


def test_the_table_of_what_compiles_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "write_supported.py"))
    rows = dict(
        line.strip("| ").split(" | ") for line in script["PAGE"].read_text().splitlines() if line.startswith("| ")
    )
    assert [entry for title, entries in script["rows"]() for entry in entries if entry not in rows[title]] == []
