"""The examples, and the snippets of the manual's page."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "text"),
    [("fit_simulation", "fitted [1.5"), ("least_squares", "fitted  0.30"), ("train_network", "were skipped")],
)
def test_example(name, text, capsys):
    if name != "train_network":
        pytest.importorskip("scipy")
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert text in capsys.readouterr().out


def test_hmc_samples_the_posterior(capsys):
    pytest.importorskip("scipy")
    example, rng = runpy.run_path(str(ROOT / "examples" / "sample_by_hmc.py")), np.random.default_rng(1)
    draws, accepted = example["sample"](counts := example["observe"](rng), rng)
    mean, spread, dispersion = example["TRUTH"].values()
    errors = (draws[:, :3].mean(axis=0) - [mean, np.log(spread), np.log(dispersion)]) / draws[:, :3].std(axis=0)
    assert accepted > 0.8 and np.abs(errors).max() < 3
    # Under the posterior itself, the slope of its logarithm has the mean 0, and the covariance -1 with the parameter.
    plain = example["log_posterior"]
    for values, step in zip(draws.T[:4], np.eye(draws.shape[1]) * 1e-5):
        slopes = np.array([plain(x + step, counts) - plain(x - step, counts) for x in draws]) / 2e-5
        assert abs(slopes.mean() * values.std()) < 0.15 and np.cov(values, slopes)[0, 1] == pytest.approx(-1, abs=0.15)
    example["main"]()
    assert "4000 draws" in capsys.readouterr().out


def test_the_manuals_snippets():
    gradients, training = {"__name__": __name__}, {"__name__": __name__}
    for page, namespace in (("gradients.md", gradients), ("training.md", training)):
        for snippet in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
            exec(snippet, namespace)
    assert gradients["by_rate"] < 0 < training["losses"][-1]
