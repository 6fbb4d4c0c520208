"""Compiled code does not keep a class alive, nor all that its methods refer to."""

import collections
import enum
import gc
import weakref

import numpy as np

from jitfront import jit


def new_model():
    weights = np.ones(1000)

    class Model:
        def predict(self, x):
            return x * weights

    return Model(), weakref.ref(weights)


def test_a_dropped_class_is_freed_and_one_in_use_keeps_its_code(mode):
    score = jit(lambda model, x: model.predict(x).sum(), mode=mode, fullgraph=True)
    (kept, kept_weights), (dropped, dropped_weights) = new_model(), new_model()
    assert score(kept, 2.0) == score(dropped, 2.0) == 2000
    names = set(vars(type(kept)))
    del dropped
    gc.collect()
    assert dropped_weights() is None and kept_weights() is not None and set(vars(type(kept))) == names
    assert score(kept, 3.0) == 3000 and score.cache_info() == (1, 2, 1)


def test_either_of_two_classes_may_be_dropped(mode):
    both = jit(lambda first, second: (first.predict(1.0) + second.predict(1.0)).sum(), mode=mode, fullgraph=True)
    (kept, _), (dropped, weights) = new_model(), new_model()
    assert both(kept, dropped) == both(dropped, kept) == 2000
    del dropped
    gc.collect()
    gc.collect()
    assert weights() is None


def test_a_dropped_namedtuple_class_is_freed(mode):
    norm, Point = jit(lambda p: p.x + p.y, mode=mode, fullgraph=True), collections.namedtuple("Point", "x y")
    assert norm(Point(1.0, 2.0)) == 3
    reference = weakref.ref(Point)
    del Point
    gc.collect()
    assert reference() is None


def test_a_dropped_enum_is_freed(mode):
    scaled, Size = jit(lambda size, x: x * size.value, mode=mode, fullgraph=True), enum.Enum("Size", "SMALL LARGE")
    assert scaled(Size.LARGE, 3.0) == 6
    reference = weakref.ref(Size)
    del Size
    gc.collect()
    assert reference() is None


def test_a_finaliser_may_call_the_function_during_a_collection(mode):
    score, (model, _), results = jit(lambda model: model.predict(1.0).sum(), mode=mode), new_model(), []

    class Cycle:
        def __del__(self):
            results.append(score(model))

    score(model)
    cycle = Cycle()
    cycle.itself = cycle
    del cycle
    gc.collect()
    assert results == [1000] and score.cache_info()[1:] == (1, 1)


def test_variants_that_are_freed_do_not_use_up_the_limit(mode):
    score = jit(lambda model: model.predict(1.0).sum(), mode=mode, fullgraph=True, recompile_limit=2)
    for _ in range(4):
        assert score(new_model()[0]) == 1000
        gc.collect()
