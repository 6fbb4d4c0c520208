"""One compilation serves the call that sets up some state, and the calls that find it."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
from observe import difference, outcome

from jitfront import explain, jit

X = np.arange(3.0)


def parameters():
    return {"w": np.ones((2, 3)), "b": np.ones(3)}


def adam_from_none(s, x):
    if s.m is None:
        s.m = {}
        for name, p in s.params.items():
            s.m[name] = np.zeros_like(p)
    s.t += 1
    for name in s.params:
        s.m[name] += 0.1 * (x - s.m[name])
        s.params[name] -= s.m[name] / (1 - 0.9**s.t)


def adam_from_empty(s, x):
    for name in s.params:
        if name not in s.m:
            s.m[name] = np.zeros_like(s.params[name])
        s.m[name] = 0.9 * s.m[name] + x
        s.params[name] = s.params[name] - s.m[name]


def adam_by_setdefault(s, x):
    for name, p in s.params.items():
        own = s.m.setdefault(name, {})
        if len(own) == 0:
            own["t"], own["m"] = 0, np.zeros_like(p)
        own["t"] += 1
        own["m"] = 0.9 * own["m"] + x
        p -= own["m"] / own["t"]


def momentum_by_get(s, x):
    for name, p in s.params.items():
        s.m[name] = 0.9 * s.m.get(name, 0.0) + p * x


def momentum_in_a_list(s, x):
    if not s.m:
        s.m = [np.zeros_like(p) for p in s.params.values()]
    for k, p in enumerate(s.params.values()):
        s.m[k] = 0.9 * s.m[k] + p * x


def slots_in_a_long_list(s, x):
    for k in range(len(s.m)):
        if s.m[k] is None:
            s.m[k] = np.zeros(3)
        s.m[k] = s.m[k] + x


def recurrent(s, x):
    h = s.m
    if h is None:
        h = np.zeros(2)
    s.m = h @ s.params["w"] @ s.params["w"].T + x[:2]


def keys_and_values(s, x):
    s.m = x[None] if s.m is None else np.concatenate([s.m, x[None]])
    return x @ s.m.T


def growing(s, x):
    s.m = np.append(s.m, x)


def running_mean(s, x):
    s.t += 1
    s.m = s.m + (x - s.m) / s.t


def ring(s, x):
    s.m[s.t] = x[1]
    s.t = (s.t + 1) % len(s.m)


def flag(s, x):
    if s.m:
        s.m, s.first = False, x.copy()
    return x - s.first


def lazy_attribute(s, x):
    if not hasattr(s, "last"):
        s.last = x
    change, s.last = x - s.last, x
    return change


def history(s, x):
    y = x + s.m[-1] if len(s.m) > 1 else x
    s.m.append(y)


STEPS = [
    *((step, None) for step in (adam_from_none, recurrent, keys_and_values, lazy_attribute)),
    *((step, {}) for step in (adam_from_empty, adam_by_setdefault, momentum_by_get)),
    *((step, []) for step in (momentum_in_a_list, history)),
    (slots_in_a_long_list, [None] * 50),
    *((growing, np.zeros(0)), (running_mean, np.zeros(3)), (ring, np.zeros(3)), (flag, True)),
]


def run(step, start):
    state = SimpleNamespace(params=parameters(), m=copy.copy(start), t=0)
    return [step(state, X * k) for k in range(5)], vars(state)


@pytest.mark.parametrize(("step", "start"), STEPS, ids=[step.__name__ for step, _ in STEPS])
def test_state_in_an_argument(whole, step, start):
    f = whole(step)
    assert difference(run(step, start), run(f, start)) is None
    assert difference(run(step, start), run(f, start)) is None
    assert f.cache_info() == (9, 1, 1)


def test_both_arms_of_a_test_of_state_are_compiled_when_tracing(observing):
    f = jit(adam_from_empty, mode="PIJit")
    assert difference([run(adam_from_empty, {})] * 2, [run(f, {}), run(f, {})]) is None
    assert f.cache_info() == (9, 1, 1)


def test_a_number_that_becomes_an_array_is_compiled_as_the_array(mode, observing):
    f = jit(running_mean, mode=mode)
    assert difference(run(running_mean, 0), run(f, 0)) is None and f.cache_info() == (3, 1, 1)


CALLS = 0


def test_state_in_cells_and_globals(whole, monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", 0)
    last = None

    @whole
    def f(x):
        global CALLS
        nonlocal last
        CALLS += 1
        last = x if last is None else last + x
        return last.sum() * CALLS

    assert [f(X) for _ in range(3)] == [3, 12, 27] and f.cache_info().compiles == 1


def test_what_is_stored_back_unchanged_stays_constant(whole):
    @whole
    def f(s, x):
        y = np.zeros(s.n) if s.on else x
        s.n, s.on, s.x = len(x), True, s.x + y

    guards = explain(f, SimpleNamespace(n=3, on=True, x=X), X).guards
    assert {"s.n is the int 3", "s.on is True", "s.x is a 1-d float64 array of shape (3,)"} <= set(guards)


def test_a_later_call_that_cannot_compile_does_not_spoil_this_one(whole):
    @whole
    def f(s):
        if s.done:
            print("again")
        s.done = True

    assert f(state := SimpleNamespace(done=False)) is None and state.done


def test_a_dict_that_grows_may_be_the_one_that_is_iterated(whole):
    @whole
    def f(a, b):
        for key in a:
            b[key + "'"] = a[key]
        return len(a)

    assert f({"x": 1.0}, {}) == 1
    table, plain = {"x": 1.0}, {"x": 1.0}
    assert difference(outcome(f.py_func, plain, plain), outcome(f, table, table)) is None and table == plain


def test_what_replaces_a_container_is_known_where_it_is_read(whole):
    def fit(model, x):
        model.state = {"a": np.ones(3), "b": np.zeros((2, 3))}
        for _ in range(40):
            model.state["a"][0] += model.state["b"][0, 0] + x[1]
        return model.state["a"]

    f = whole(fit)
    assert [f(SimpleNamespace(state={}), X)[0] for _ in range(2)] == [41, 41] and f.cache_info() == (1, 1, 1)


def passed_back(x, state):
    if state is None:
        state = np.zeros_like(x)
    return x + state, 0.5 * state + x


def passed_back_by_name(x, cache=None):
    cache = x if cache is None else cache + x
    return x * cache, cache


@pytest.mark.parametrize("step", [passed_back, passed_back_by_name])
def test_state_that_is_passed_in_as_none_and_returned(mode, observing, step):
    f, state, expected = jit(step, mode=mode), None, None
    for _ in range(4):
        (y, state), (wanted, expected) = f(X, state), step(X, expected)
        assert difference(wanted, y) is None
    assert f.cache_info() == (2, 1, 1)


def test_an_optional_parameter_is_not_taken_for_state(mode, observing):
    @jit(mode=mode)
    def f(x, out=None):
        if out is None:
            out = np.empty_like(x)
        out[:] = x + 1
        return out

    assert f(X).tolist() == [1, 2, 3] and f.cache_info().compiles == 1
