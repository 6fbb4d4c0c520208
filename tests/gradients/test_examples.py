"""The examples, and the snippets of the manual's page."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("name", "text"), [("fit_simulation", "fitted [1.5"), ("train_network", "were skipped")])
def test_example(name, text, capsys):
    if name == "fit_simulation":
        pytest.importorskip("scipy")
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert text in capsys.readouterr().out


def test_the_manuals_snippets():
    namespace = {"__name__": __name__}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "gradients.md").read_text(), re.DOTALL):
        exec(snippet, namespace)
    assert namespace["by_rate"] < 0
