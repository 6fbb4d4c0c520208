"""`input_signature` with tuples, lists and dicts."""

from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from observe import difference

from jitfront import SignatureError, Spec, Symbol, jit

Layer = namedtuple("Layer", "weights bias")
WIDTH = Symbol(unique=True)
VECTOR, MATRIX = Spec((WIDTH,), float), Spec((WIDTH, WIDTH), float)
MODEL = {"layers": [Layer(MATRIX, VECTOR)] * 2, "unread": [VECTOR], "options": (int, float, bool)}


def model(width=3, **changes):
    layers = [Layer(np.eye(width) + k, np.arange(2.0 * width)[:: 2 - k][:width]) for k in range(2)]
    return {"layers": layers, "unread": [np.ones(width)], "options": (width, 0.5, width > 3)} | changes


def forward(model, x):
    steps, rate, flips = model["options"]
    for _ in range(steps):
        for weights, bias in model["layers"]:
            x = np.tanh(weights @ x + bias)
    model["layers"][-1].bias[...] += rate
    return -x if flips else x


def test_all_calls_of_that_nesting_share_one_compilation(whole):
    f = whole(forward, input_signature=[MODEL, VECTOR])
    for width in (3, 1, 8, 5):
        plain, given = model(width), dict(reversed(model(width).items()))
        assert np.allclose(f(given, np.ones(width)), forward(plain, np.ones(width)))
        assert difference(plain["layers"], given["layers"]) is None
    assert f.cache_info().compiles == 1


BROKEN = [
    (model(unread=[np.ones(4)]), r"'model'\['unread'\]\[0\] has size 4.*like axis 0 of 'model'\['layers'\]\[0\]\[0\]"),
    (model(unread=[np.ones(3, int)]), "must have dtype float64"),
    (model(unread=[np.ones(3)] * 2), "must have length 1, not 2"),
    (model(unread=[]), "must have length 1, not 0"),
    (model(unread=(np.ones(3),)), "must be of type list, not tuple"),
    (model(options=(1, 1, True)), r"\['options'\]\[1\] must be of type float, not int"),
    (model(layers=[tuple(x) for x in model()["layers"]]), "must be of type Layer"),
    (model(extra=1), "must have the keys"),
    ({key.replace("unread", "other"): x for key, x in model().items()}, "must have the keys"),
    (OrderedDict(model()), "must be of type dict"),
]


@pytest.mark.parametrize("fullgraph", [True, False])
def test_any_other_nesting_is_refused_even_where_it_is_not_read(fullgraph, mode):
    f = jit(forward, mode=mode, input_signature=[MODEL, VECTOR], fullgraph=fullgraph)
    f(model(), np.ones(3))
    for given, text in BROKEN:
        with pytest.raises(SignatureError, match=text):
            f(given, np.ones(3))
        assert given["layers"][1][1][0] == 0
    assert f.cache_info().compiles == 1


def test_items_may_be_replaced(whole):
    @whole(input_signature=[[Spec((None,), float)] * 2, {"count": int}])
    def step(weights, state):
        for i in range(len(weights)):
            weights[i] = weights[i] * 2
        state["count"] += 1

    for size in (2, 3, 4):
        step(weights := [np.ones(size), np.ones(7)], state := {"count": size})
        assert (weights[0].tolist(), state) == ([2] * size, {"count": size + 1})
    assert step.cache_info().compiles == 1


def test_a_long_tuple_is_checked_to_its_end():
    f = jit(lambda numbers: numbers[0], input_signature=[(float,) * 70], fullgraph=True)
    assert f((1.5,) * 70) == 1.5
    with pytest.raises(SignatureError, match=r"\[69\]"):
        f((1.5,) * 69 + (1,))


def test_what_is_no_nesting():
    (cycle := []).append(cycle)
    for entry, text in [
        ([str], r"'a'\[0\] must be a Spec"),
        ({1.5: int}, "keys"),
        (cycle, "nested"),
        ({int}, "a Spec"),
    ]:
        with pytest.raises(TypeError, match=text):
            jit(lambda a: a, input_signature=[entry])
