"""The code that is compiled follows the size of the source, and not that of the data."""

import sys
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


def test_a_recursion_follows_a_tree_with_a_long_list_in_it(mode):
    def doubled(tree):
        if isinstance(tree, dict):
            return {name: doubled(part) for name, part in tree.items()}
        return [doubled(part) for part in tree] if isinstance(tree, list) else 2 * tree

    agree(doubled, ({"blocks": [{"up": 1.0 + k, "norm": {"gain": 2.0}} for k in range(20)]},), modes=[mode])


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


def from_text(*lines):
    scope = {"np": np}
    exec("def f(a):\n" + "".join(f"    {line}\n" for line in lines), scope)
    return scope["f"]


def test_an_array_literal_is_data_that_no_call_can_change(mode):
    function = from_text(f"t = np.array({np.arange(400.0).reshape(10, 40).tolist()})", "t += a", "return t")
    assert size(function, np.ones(40), mode=mode) < 60
    agree(function, (np.ones(40),), (np.ones(40),), modes=[mode])


@pytest.mark.parametrize("literal", [f"{[1] * 40 + [300]}, np.uint8", f"{[[1] * 40, [2] * 41]}", f"{[1] * 40 + [0.5]}"])
def test_an_array_literal_with_one_odd_item(literal, mode):
    agree(from_text(f"return np.array({literal}) + a"), (1,), modes=[mode])


def test_a_long_literal_is_a_new_object_in_each_call(mode):
    for literal in (list(range(50)), dict.fromkeys(range(20), "x")):
        jitted = jit(from_text(f"return {literal}"), mode=mode, fullgraph=True)
        jitted(0).clear()
        assert jitted(0) == literal


@pytest.mark.parametrize(
    "lines",
    [
        [f"t = {[k / 2 for k in range(300)]}", "return [t[k] for k in range(a)]"],
        [f"t = {list(range(300))}", "t[a] = -1", "t.append(7)", "return t"],
        [f"t = {tuple((k, k / 2) for k in range(300))}", "return [x + k for k, x in t], t[a]"],
    ],
    ids=["read", "changed", "rows"],
)
def test_a_long_display_of_numbers_is_a_table(lines, mode):
    appends = 300 if mode == "PIJit" and sys.version_info >= (3, 14) else 0  # that bytecode has one for each item
    assert size(from_text(*lines), 5, mode=mode) < 150 + appends
    agree(from_text(*lines), (5,), (299,), (301,), modes=[mode])


@pytest.mark.parametrize("odd", ["1.0", "True", "2**63", "None"])
def test_a_long_display_keeps_an_item_of_another_type(odd, mode):
    function = from_text(f"t = ({'3, ' * 40}{odd})", "return [t[k] for k in range(a)]")
    agree(function, (41,), modes=[mode], fullgraph=False)


def test_a_join_costs_nothing_for_the_variables_that_it_leaves_alone(mode):
    def updates(count):
        start, body = [f"v{k} = 0.0" for k in range(count)], [f"    v{k} = v{k} * 0.5 + x" for k in range(count)]
        return from_text(*start, "for x in a:", *body, f"return {', '.join(f'v{k}' for k in range(count))}")

    assert size(updates(20), np.ones(40), mode=mode) < 10 * size(updates(2), np.ones(40), mode=mode)


def test_a_list_late_in_a_long_function_does_not_restart_all_of_it(mode):
    def fills(count):
        each = ["v = [t]", "for i in range(int(a[0])):", "    v.append(a[i])", "t += sum(v)"]
        return from_text("t = a[1]", *each * count, "return t")

    def work(count):
        return specialised(fills(count), np.arange(3.0, 9.0), mode=mode).assessment.work

    assert work(30) < 2.2 * work(15)
    agree(fills(10), (np.arange(3.0, 9.0),), modes=[mode])


def test_shared_tuples_are_not_written_out(mode):
    function = from_text("t = (a[0], a)", *["t = (t, t)"] * 40, "return t")
    a = np.ones(3)
    assert size(function, a, mode=mode) < 200
    found = jit(function, mode=mode, fullgraph=True)(a)
    for _ in range(40):
        assert found[0] is found[1]
        found = found[0]
    assert found[0] == 1 and found[1] is a


def test_shared_lists_closures_and_arguments_are_not_written_out(mode):
    lists = from_text("t = [a[0]]", *["t = [t, t]"] * 40, "return len(t) * a")
    closures = from_text("g = lambda: a", *["g = lambda x=g, y=g: x"] * 40, "return 2 * a")
    assert size(lists, np.ones(3), mode=mode) < 50 and size(closures, np.ones(3), mode=mode) < 500
    shared = (1.0, 2.0)
    for _ in range(40):
        shared = (shared, shared)
    assert size(from_text("return len(a[0][1])"), shared, mode=mode) < 50


def test_a_call_is_not_split_over_very_many_combinations_of_types(mode):
    def stacks(count):
        lines = [f"v{k} = a.astype(np.float32) if a[{k}] > 0 else a" for k in range(count)]
        return from_text(*lines, f"return np.stack(({', '.join(f'v{k}' for k in range(count))}))")

    a = np.arange(20.0) % 2
    assert [x.code for x in specialised(stacks(20), a, mode=mode).fallbacks] == ["varying-type"]
    assert not specialised(stacks(3), a, mode=mode).fallbacks


def test_loops_over_strings_stay_loops(mode):
    def matches(a, b):
        return sum([i * (x == y) for i, x in enumerate(a) for y in reversed(b)])

    for repeats in (1, 10):
        assert size(matches, "the quick brown fox " * repeats, "jumps over the dog" * repeats, mode=mode) < 1500
    agree(matches, ("the quick brown fox" * 3, "d\N{SNOWMAN}g " * 20), ("x" * 50, "x" * 41), modes=[mode])


def test_a_short_loop_that_each_call_of_a_helper_needs_unrolled_is_found_once(mode):
    def work(calls):
        helper = ["def part(axis):", "    return tuple(slice(1, None) if k == axis else slice(None) for k in range(2))"]
        function = from_text(*helper, *["a = a[part(0)]"] * calls, "return a")
        return specialised(function, np.ones((50, 2)), mode=mode, fullgraph=True).assessment.work

    assert work(20) < 12 * work(2)


def test_only_a_short_string_is_compiled_in(mode):
    def scales(text, a):
        return a * len(text) + ord(text[-1]) if text and text[0] != text[1] else a

    def splits(text):
        return len(text.split())

    for repeats, compiles in [(50, 1), (1, 2)]:
        jitted = jit(scales, mode=mode, fullgraph=True)
        jitted.cache_clear()
        for text in ("ab" * repeats, "cc" * repeats, "d\N{SNOWMAN}\ud800" * repeats):
            assert jitted(text, 2.0) == scales(text, 2.0)
        assert jitted.cache_info().compiles == compiles
    agree(splits, ("a b " * 50,), modes=[mode])
