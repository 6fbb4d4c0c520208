"""Compares a jitted function with the plain one."""

import copy
import warnings
from contextlib import nullcontext
from unittest import mock

import numpy as np
from observe import difference, outcome

from jitfront import jit
from jitfront.dispatch import compiler

MODES = ("PSJit", "PIJit")


def behaviour(function, arguments):
    """The result or the class of error, the arguments afterwards, and how the result lies in memory."""
    arguments = copy.deepcopy(arguments) if not callable(arguments) else arguments()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = outcome(function, *arguments)
    results = result if isinstance(result, tuple) else (result,)
    inputs = [x for x in arguments if isinstance(x, np.ndarray)]
    views = [[(r is x, np.shares_memory(r, x)) for x in inputs] for r in results if isinstance(r, np.ndarray)]
    return result, list(arguments), views


def _no_retry_with_fixed_sizes():
    return mock.patch.object(compiler, "_specialise", compiler.specialise)


def agree(function, *calls, modes=MODES, fullgraph=True, **options):
    """Assert that each call does the same plainly and compiled.

    A call is a tuple of arguments, which are copied, or (to keep strides and aliasing) a function that makes one.
    """
    for mode in modes:
        jitted = jit(function, mode=mode, fullgraph=fullgraph, **options)
        for number, arguments in enumerate(calls):
            with _no_retry_with_fixed_sizes() if options.get("dynamic") else nullcontext():
                found = difference(behaviour(function, arguments), behaviour(jitted, arguments))
            assert found is None, f"{mode}, call {number}: {found}"
        assert jitted.cache_info().compiles


def same_text(function, *calls, modes=MODES, fullgraph=True):
    """`repr` shows the order and the types of the keys, which `==` does not."""
    for mode in modes:
        jitted = jit(function, mode=mode, fullgraph=fullgraph)
        for call in calls:
            ours, theirs = (call() if callable(call) else call for _ in range(2))
            assert repr((_result_or_error(jitted, ours), ours)) == repr((_result_or_error(function, theirs), theirs))
        assert jitted.cache_info().compiles


def _result_or_error(function, arguments):
    try:
        return function(*arguments)
    except (KeyError, RuntimeError, TypeError) as error:
        return type(error)
