"""The manual's snippets and links, and the notebook."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = ("gradients.md", "training.md", "explain.md")
NEEDS = {"ecosystem.md": ("scipy", "pandas", "dask"), "coming_from.md": ("numba",)}
LEFT_UNSAID = {"aot.md": "import numpy as np\nfrom jitfront import Spec, jit\n"}


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [x for x in PAGES if snippets(x) and x.name not in RUN_ELSEWHERE], ids=lambda x: x.name
)
def test_snippets_run(page, tmp_path):
    """Each page in a process of its own, since some register things for good."""
    for package in NEEDS.get(page.name, ()):
        pytest.importorskip(package)
    (tmp_path / "page.py").write_text(LEFT_UNSAID.get(page.name, "") + "\n".join(snippets(page)), encoding="utf-8")
    command = [sys.executable, "-W", "error::UserWarning", "-W", "error::RuntimeWarning", "page.py"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_notebook_runs_and_sees_redefined_cells(tmp_path, monkeypatch):
    nbclient, nbformat, _ = map(pytest.importorskip, ("nbclient", "nbformat", "ipykernel"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):  # so that the kernel is this Python's
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", as_version=4)
    nbformat.validate(notebook)
    nbclient.NotebookClient(notebook, timeout=120).execute()
    *results, report = [output.data for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [result["text/plain"] for result in results] == ["14.0", "6.0", "60.0", "30.0"]
    assert "native" in report["text/html"] and "bytecode" not in report["text/plain"]
