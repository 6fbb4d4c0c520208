import numpy as np
from native_graphs import malloc_bytes

from jitfront import jit


def test_temporaries_of_ever_new_sizes_do_not_pile_up(mode):
    @jit(mode=mode, fullgraph=True)
    def f(y, rounds):
        for k in range(len(y) - rounds, len(y)):
            y[:k] += 0.001 * y[:k][::-1]

    y = np.ones(7000)
    for rounds in (1, 2, 3):
        f(y, rounds)
    before = malloc_bytes()
    f(y, 500)
    assert f.cache_info().compiles == 2 and malloc_bytes() - before < 4 * y.nbytes
