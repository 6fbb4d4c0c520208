"""For stress.c. Its names and texts are those that C likes least."""

import numpy as np

from jitfront import Spec, jit

TABLE = np.arange(3.0)


@jit(input_signature=[Spec((None,), np.float64), int])
def three(double, error):
    """*/ #error \\
    /* ??/
    \N{RIGHT-TO-LEFT OVERRIDE} \0 \"\"\" RUNTIME("a.b")"""
    whole = 2 * double + 1
    return whole, whole[1:] if double[error] >= 0 else whole[:1], double[::-1]


@jit(mode="PIJit", input_signature=[int, int, bool])
def awkward(größe, I, result0=True):  # noqa: E741
    if größe < 0:
        raise ValueError("é" * 200)
    return np.ones(größe), I if result0 else I / 3


@jit(input_signature=[float])
def endless(x):
    while x < 2:
        x = 3.9 * x * (1 - x)
    return x


def depth(n):
    return depth(n - 1) + 1 if n else 0


@jit(input_signature=[int])
def int(NULL, /):
    return depth(NULL), TABLE
