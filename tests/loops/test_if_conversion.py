"""A loop with branches and math functions becomes a kernel."""

import math

import numpy as np
import pytest
from optimised import outline
from oracle import agree

from jitfront.ir.transforms.loop_vectorisation import vectorise_loops

random = np.random.default_rng(0).random


def either(x, out):
    for i in range(len(x)):
        if x[i] > 0.5:
            out[i] = np.exp(-x[i])
        elif x[i] > 0.2:
            out[i] = np.sin(x[i])
            out[i] += 1


def checked(x, out):
    for i in range(len(x)):
        if x[i] > 0.9:
            continue
        if x[i] < 0:
            raise ValueError("negative")
        out[i] = np.log(x[i]) + np.exp(x[i]) * x[i] ** 3


def calls_the_c_library(x, out):
    for i in range(len(x)):
        out[i] = math.log(x[i]) + math.exp(x[i])


def two_results(x, out):
    other = np.zeros(len(x))
    for i in range(len(x)):
        y = np.exp(x[i]) if x[i] < 0.5 else x[i]
        out[i], other[i] = y + 1, y - 1
    return other


def guards_its_load(x, out):
    for i in range(len(x)):
        if i > 0:
            out[i] = np.exp(x[i - 1])


def guards_its_store(x, out):
    short = out[:100].copy()
    for i in range(len(x)):
        if i < 100:
            short[i] = np.exp(x[i])
    return short


def depends_on_the_last_iteration(x, out):
    for i in range(1, len(x)):
        if x[i] > 0.5:
            out[i] = np.sin(out[i - 1])


def stops_early(x, out):
    for i in range(len(x)):
        if x[i] < 0:
            break
        out[i] = np.exp(x[i])


def calls():
    bad = random(300)
    bad[150] = -1
    same = lambda: (np.linspace(0.1, 1, 300),) * 2  # noqa: E731
    return [(random(300), random(300)), (bad, random(300)), (random(300), random(200)), (random(0), random(0)), same]


@pytest.mark.parametrize(
    ("function", "after"), [(either, "fill"), (checked, "reduce for(store) fill"), (two_results, "fill fill")]
)
def test_converts(function, after):
    assert outline(function, *calls()[0], without=[vectorise_loops]).startswith("for(")
    assert outline(function, *calls()[0]) == after == outline(function, *calls()[0], dynamic=True)
    agree(function, *calls())


@pytest.mark.parametrize(
    "function", [calls_the_c_library, guards_its_load, guards_its_store, depends_on_the_last_iteration, stops_early]
)
def test_leaves_alone(function):
    assert "for(" in outline(function, *calls()[0])
    agree(function, *calls(), modes=["PSJit"])
