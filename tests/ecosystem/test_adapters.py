from collections import namedtuple

import numpy as np
import pytest

from jitfront import CompileError, Spec, jit, register_adapter

Pair = namedtuple("Pair", "first second")


@pytest.fixture
def image():
    class Image:
        def __init__(self, pixels):
            self.pixels = pixels

        def __mul__(self, other):
            return Image(self.pixels * other)

        @jit(fullgraph=True)
        def total(self):
            return self.pixels.sum()

    return Image


def register(cls):
    register_adapter(cls, lambda x: x.pixels, cls)
    return cls


def test_wrappers_go_in_and_come_out(image, mode):
    @jit(mode=mode, fullgraph=True)
    def f(x, plain, *, other):
        x[0] = 9
        doubled = np.sqrt(x) * 2 + other
        return x, plain, x.sum(), Pair([doubled], {"again": doubled})

    x, plain = register(image)(np.ones(2)), np.ones(2)
    for _ in range(2):
        same, untouched, total, ([doubled], named) = found = f(x, plain, other=image(np.ones(2)))
        assert same is x and untouched is plain and total == 10 and type(found[3]) is Pair
        assert doubled.pixels.tolist() == [7, 3] and named["again"] is doubled and x.pixels[0] == 9
    assert type(f(plain, plain, other=plain)[3].first[0]) is np.ndarray
    assert f.cache_info().compiles == 1 and x.total() == 10


def test_it_takes_effect_on_compiled_functions_and_only_for_that_class(image, mode):
    f, x = jit(lambda x: x * (2 if isinstance(x, np.ndarray) else 3), mode=mode), image(np.ones(1))
    assert f(x).pixels == 3
    register(image)
    assert f(x).pixels == 2
    assert f(type("Subclass", (image,), {})(np.ones(1))).pixels == 3


def test_a_subclass_of_ndarray_and_a_signature(mode):
    cls = type("Tagged", (np.ndarray,), {})
    f = jit(lambda a: a + 1, mode=mode, fullgraph=True)
    with pytest.raises(CompileError):
        f(np.ones(2).view(cls))
    register_adapter(cls, np.asarray, lambda array: array.view(cls))
    checked = jit(f, mode=mode, fullgraph=True, input_signature=[Spec((None,), float)])
    assert all(type(y) is cls and y.tolist() == [2, 2] for y in (g(np.ones(2).view(cls)) for g in (f, checked)))


def test_bad_arguments(image):
    for arguments, message in [
        ((image(0), len, image), "takes a class, not Image"),
        ((np.ndarray, len, image), "ndarray has its own meaning"),
        ((list, len, image), "list has its own meaning"),
        ((image, "pixels", image), "unwrap must be a function of one argument"),
        ((image, len, lambda array, like: 0), "wrap must be a function of one argument"),
    ]:
        with pytest.raises(TypeError, match=message):
            register_adapter(*arguments)
    with pytest.raises(TypeError, match="unwrap must give an array for a Image, not list"):
        jit(lambda x: x)(register(image)([1.0]))
