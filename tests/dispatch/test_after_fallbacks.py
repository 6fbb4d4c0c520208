"""What compiled code still knows, or learns at once, about the objects that Python has had."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from observe import difference

from jitfront import explain, jit

pytestmark = pytest.mark.usefixtures("observing")

A = np.arange(37.0)


def in_python(function):
    """A wrapper that is written in C, and that compiled code therefore cannot look into."""
    return functools.lru_cache(maxsize=0)(function)


doubled, positive, nothing = in_python(lambda a: a * 2), in_python(lambda a: a[a > 0]), in_python(lambda: None)


def compiles(f, make, calls):
    for k in range(calls):
        assert difference(f.py_func(*make(k)), f(*make(k))) is None
    return f.cache_info().compiles


def has_constant_sizes(f, *arguments):
    """A slice of an array whose size is symbolic has to be clamped."""
    return "minimum" not in (ir := explain(f, *arguments).ir) and "maximum" not in ir


def test_a_result_keeps_a_size_that_its_operands_have(mode):
    f = jit(lambda a: doubled(a)[2:30] + 1, mode=mode)
    assert compiles(f, lambda k: (A + k,), 4) == 1 and has_constant_sizes(f, A)


def test_any_other_size_of_a_result_is_symbolic_at_once(mode):
    f = jit(lambda a: positive(a)[2:30] + 1, mode=mode)
    assert compiles(f, lambda k: (A - k,), 5) == 1 and not has_constant_sizes(f, A)


def test_sizes_that_turn_out_to_vary_cost_one_compilation_together(mode):
    f = jit(lambda a: positive(a).sum() + positive(a + 1).sum() + positive(a + 2).sum(), mode=mode)
    assert compiles(f, lambda k: (A + 3 - k,), 10) == 2


def test_what_is_read_again_keeps_its_sizes(mode):
    @jit(mode=mode)
    def f(table, holder):
        nothing()
        holder.a = holder.a + table["a"]
        return holder.a[2:30] * table["a"][1:29]

    def make(k):
        return {"a": A + k}, SimpleNamespace(a=A)

    assert compiles(f, make, 3) == 1 and has_constant_sizes(f, *make(0))


def test_what_python_stores_is_learnt_from_the_first_call(mode):
    @in_python
    def load(holder):
        holder.a, holder.b, holder.c = A, 2.0, A[:3]
        return 1.0

    f = jit(lambda holder: load(holder) * (holder.a * holder.b)[:3] + holder.c, mode=mode)
    assert compiles(f, lambda k: (SimpleNamespace(a=None, b=None),), 6) == 1


def test_objects_that_python_replaces_cost_one_compilation_together(mode):
    @in_python
    def advance(holder):
        vars(holder).update({name: a + 1 for name, a in vars(holder).items()})

    @jit(mode=mode)
    def f(holder):
        advance(holder)
        return holder.a + holder.b + holder.c + holder.d + holder.a

    assert compiles(f, lambda k: (SimpleNamespace(a=A, b=A, c=A, d=A),), 8) == 2
