"""Another thread may change an input between two passes over it. The result is then arbitrary, but stays in bounds."""

import contextlib
import itertools
from unittest import mock

import numpy as np
import pytest
from numerics_oracle import sample as S

from jitfront.dispatch import compiler
from jitfront.ir import evaluate
from jitfront.specialise.policy import History, Policy

COUNTS, EDGES, LONG, ORDERED = S(300, dtype=int), np.arange(4.0), S(4200), np.sort(S(200))


def add_to_rows(places):
    try:
        np.add.at(np.ones((99, 9)), places, np.ones(9))
    except IndexError:
        pass


CASES = {
    "bincount": (lambda x: np.bincount(x), COUNTS, [COUNTS + 99, -COUNTS - 5]),
    "rows": (add_to_rows, np.arange(99), [np.arange(99) + 200, -np.arange(99) - 200]),
    "merged": (lambda x: np.searchsorted(ORDERED, x), ORDERED, [-ORDERED]),
    "unique": (lambda x: np.unique(x, True, True, True), COUNTS, [COUNTS + 99, -COUNTS - 5]),
    "equal bins": (lambda x: np.histogram(x, 4), S(9), [S(9) * 99, S(9) * np.nan]),
    "given bins": (lambda x: np.histogram(x, EDGES), np.full(9, -1.0), [np.full(9, 3.0)]),
    "edges": (lambda edges: np.histogram(np.full(9, -1.0), edges), EDGES, [EDGES - 4]),
    "histogram2d": (lambda x: np.histogram2d(x, x, EDGES), np.full(9, -1.0), [np.full(9, 3.0)]),
    "table": (lambda a: (np.searchsorted(a, LONG[:50]), np.interp(LONG[:9], a[:99], a[:99])), ORDERED, [-ORDERED]),
    "median": (lambda x: np.median(x), LONG, [LONG + 9, LONG * np.nan]),
    "nanmedian": (lambda x: np.nanmedian(x), LONG, [LONG - 9, np.where(LONG > -1, np.nan, LONG)]),
    "shares": (lambda q: np.quantile(EDGES, q), np.full(2, 0.5), [np.full(2, -9.0), np.full(2, 9.0)]),
}


@pytest.mark.parametrize("function, first, later", CASES.values(), ids=CASES)
def test_a_change_after_any_kernel_leads_nowhere_out_of_bounds(function, first, later):
    """The evaluator asserts that each load and store is in bounds."""
    x, run_kernel = first.copy(), evaluate._Evaluator._grid
    graph = compiler._specialise((function, x), Policy(True, "PSJit", False, False, lambda: None), History()).graph

    def kernels_run(changed, moment):
        count, x[...] = 0, first

        def run_and_change(*arguments):
            nonlocal count
            result, count = run_kernel(*arguments), count + 1
            if count == moment:
                result, x[...] = np.array(result), changed
            return result

        with mock.patch.object(evaluate._Evaluator, "_grid", run_and_change), contextlib.suppress(ValueError):
            evaluate.evaluate(graph, function, x)
        return count

    total = kernels_run(first, 0)
    assert total > 1
    for changed, moment in itertools.product(later, range(1, min(total, 12) + 1)):
        kernels_run(changed, moment)
