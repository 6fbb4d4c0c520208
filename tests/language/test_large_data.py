"""The code that is compiled follows the size of the source, and not that of the data."""

from types import SimpleNamespace

import numpy as np
import pytest
from oracle import agree

from jitfront import jit
from jitfront.ir import ops
from jitfront.specialise.policy import History, Policy
from jitfront.specialise.program import specialise


def specialised(function, *arguments, mode, fullgraph=False):
    return specialise([function, *arguments], Policy(fullgraph, mode, True, False, lambda: None), History())


def size(function, *arguments, mode):
    """The number of operations, all of which are native."""
    found = specialised(function, *arguments, mode=mode)
    assert not found.fallbacks
    return sum(1 for graph in found.graph.with_callees() for _ in graph.body.walk())


def parameters(count, ranks=(2,)):
    return {f"w{k}": np.full((2 + k,) * ranks[k % len(ranks)], k + 1.0) for k in range(count)}


def descends(weights, slopes):
    for name, slope in slopes.items():
        if name != "w1":
            weights[name] -= 0.1 * slope / np.sqrt((slope * slope).sum())


def descends_lists(weights, slopes):
    for weight, slope in zip(weights, slopes):
        weight -= 0.1 * slope / np.sqrt((slope * slope).sum())


def test_a_loop_over_a_large_dict_stays_a_loop(mode):
    for count in (20, 200):
        assert size(descends, parameters(count), parameters(count), mode=mode) < 400
    agree(descends, (parameters(20), parameters(20)), (parameters(70), parameters(70)), modes=[mode])


def test_each_rank_has_one_copy_of_the_body(mode):
    alike, mixed = (list(parameters(14, ranks).values()) for ranks in [(2,), (2, 1)])
    assert size(descends_lists, mixed, mixed, mode=mode) < 2 * size(descends_lists, alike, alike, mode=mode) < 600
    agree(descends_lists, (mixed, [x + 1 for x in mixed]), modes=[mode])


def test_an_item_of_another_rank_than_its_neighbour_is_still_right(mode):
    weights, slopes = list(parameters(14, (2, 1)).values()), list(parameters(14, (1,)).values())
    agree(descends_lists, (weights, slopes), modes=[mode])


def test_a_missing_key_raises_after_the_earlier_updates(mode):
    agree(descends, (parameters(15), parameters(20)), modes=[mode])


def test_nested_unrollings_are_multiplied(mode):
    def cubes(a):
        total = 0.0
        for x in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11):
            for y in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11):
                for z in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11):
                    total += a[x] * a[y] * a[z]
        return total

    agree(cubes, (np.arange(12.0),), modes=[mode])
    assert size(cubes, np.arange(12.0), mode=mode) < 1500


def standardised(a):
    return (a - a.mean()) / (np.sqrt((a * a).sum()) + np.abs(a).max())


def names_attributes(record, names):
    total = 0.0
    for name in names:
        total += standardised(getattr(record, name)).max()
    return total


def needs_the_length(arrays):
    return tuple([standardised(a) for a in arrays])


def names_an_entry(weights):
    scaled = {name: standardised(a) for name, a in weights.items()}
    return np.einsum("ij->j", scaled["w0"])


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (names_attributes, (SimpleNamespace(**parameters(12)), tuple(parameters(12)))),
        (needs_the_length, (list(parameters(9).values()),)),
        (names_an_entry, (parameters(12, (2, 1)),)),
    ],
)
def test_a_loop_whose_items_must_be_known_is_unrolled_after_all(function, arguments, mode):
    found = specialised(function, *arguments, mode=mode)
    assert not found.fallbacks and not any(isinstance(op, ops.AnyLoop) for op in found.graph.body.walk())


class Layer:
    def __init__(self):
        self.weight, self.seen = np.eye(3), None


def test_a_rolled_loop_reads_what_an_unrolled_one_has_stored(mode):
    def train(layers, x):
        for layer in layers:
            layer.seen = x
        for layer in layers:
            layer.weight = layer.weight - layer.seen / np.sqrt((layer.seen * layer.weight).sum())
        return layers[-1].weight

    jitted, x = jit(train, mode=mode, fullgraph=True), np.ones((3, 3))
    for _ in range(3):
        np.testing.assert_allclose(jitted([Layer() for _ in range(12)], x), train([Layer()], x))
    assert jitted.cache_info().compiles == 1
