"""Parameters in one flat dict, with the names that people give them."""

import numpy as np
import pytest

from jitfront import explain, jit, value_and_grad

NAMES = {
    "f-string": lambda i: f"w{i}",
    "sum": lambda i: "w" + str(i),
    "percent": lambda i: "%s%d" % ("w", i),  # noqa: UP031
    "format": lambda i: "w{}".format(i),  # noqa: UP032
    "long": lambda i: f"transformer.blocks.{i}.attention.projection.weight",
}


def parameters(name, count):
    return {name(i): np.full((2,) * (1 + i % 2), i + 1.0) for i in range(count)}


@pytest.mark.filterwarnings("ignore::jitfront.RecompileWarning")
@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
def test_keys_may_be_computed_in_a_loop(name, mode):
    def loss(params):
        total = 0.0
        for i in range(len(params)):
            total += i * (params[name(i)] ** 2).sum()
        return total

    params = parameters(name, 3)
    _, found = value_and_grad(jit(loss, mode=mode))(params)
    np.testing.assert_equal(found, {key: 2 * i * x for i, (key, x) in enumerate(params.items())})


def squares(params):
    return sum((x**2).sum() for x in params.values())


def descend(params):
    _, gradients = value_and_grad(squares)(params)
    for key in params:
        params[key] -= 0.25 * gradients[key]


def test_a_step_on_many_long_keys_compiles_whole(mode):
    params, step = parameters(NAMES["long"], 70), jit(descend, mode=mode)
    assert not explain(step, params).fallbacks
    step(params)
    np.testing.assert_equal(params, {key: x / 2 for key, x in parameters(NAMES["long"], 70).items()})


def test_a_key_from_a_counter_that_changes_stays_data(mode):
    @jit(mode=mode, fullgraph=True)
    def label(number):
        return {"step " + str(number): number}

    assert [label(n) for n in range(8)] == [{f"step {n}": n} for n in range(8)]
    assert label.cache_info().compiles <= 2
