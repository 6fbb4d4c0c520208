import itertools as it
import operator

import numpy as np
import pytest
from oracle import agree

PROGRAMS = {
    "endless": lambda n, r: (list(zip(it.count(n, -2), range(r))), list(it.islice(it.cycle(range(r)), n))),
    "repeat": lambda n, r: (list(it.repeat(0.5, n)), list(zip(range(r), it.repeat(n)))),
    "islice": lambda n, r: (list(it.islice(range(20), r, n, 2)), list(it.islice(range(9), r, None))),
    "while": lambda n, r: [list(f(lambda x: x != r, range(n))) for f in (it.takewhile, it.dropwhile, it.filterfalse)],
    "joining": lambda n, r: list(it.starmap(operator.mul, it.zip_longest(range(n), range(r), fillvalue=7))),
    "compress": lambda n, r: list(it.compress(it.chain(range(n), [r]), [1, 0, r, 1, 1])),
    "totals": lambda n, r: list(it.pairwise(it.accumulate(range(n), initial=r))),
    "flattening": lambda n, r: [
        list(chain([[k] * r for k in range(n)])) for chain in (it.chain.from_iterable, lambda rows: it.chain(*rows))
    ],
    "runs": lambda n, r: [(key, list(run)) for key, run in it.groupby([k // 2 for k in range(n + r)])],
    "runs cut short": lambda n, r: [(key, next(run)) for key, run in it.groupby(range(9 * n), lambda k: k % 7 < r)],
    "product": lambda n, r: (list(it.product(range(n), repeat=r)), list(it.product(range(n), (r, 1)))),
    "combinations": lambda n, r: (list(it.combinations(range(n), r)), list(it.combinations(range(n), 2))),
    "with replacement": lambda n, r: list(it.combinations_with_replacement(range(n), r)),
    "permutations": lambda n, r: (list(it.permutations(range(n), r)), list(it.permutations(range(n), 2))),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_python(name):
    agree(PROGRAMS[name], (5, 3), (4, 4), (2, 3), (0, 0), (0, 2), (3, 0), (3, -1), dynamic=True)


def test_a_count_goes_on_from_where_it_was():
    def f(n):
        tickets, drawn = it.count(), []
        for k in range(n):
            drawn.append(next(tickets) if k % 3 else -1)
        return drawn, tickets

    agree(lambda n: (f(n)[0], next(f(n)[1])), (50,), dynamic=True)


def test_a_loop_over_permutations_can_take_a_side_exit():
    def f(n, log):
        total = 1
        for order in filter(lambda order: order[0], it.permutations(range(n))):
            for i, j in it.combinations(order, 2):
                log[i] += j
                total = total * 3 + i
        return total

    agree(f, (2, np.zeros(4)), (4, np.zeros(4)), fullgraph=False, dynamic=True)
