"""A list that cannot fit raises MemoryError at once, without first filling the memory."""

import subprocess
import sys

import numpy as np
from oracle import agree

SCRIPT = """
import resource, sys
import numpy as np
from jitfront import switches
from jitfront import jit

switches.observing = switches.cost_model = False  # as in conftest.py

def f(kind, n, log):
    if kind == 0: return [0] * n
    if kind == 1: return n * [None, None]
    if kind == 2: return list(range(n))
    if kind == 3: return [1, *reversed(range(n))]
    if kind == 4: return tuple(range(n))
    if kind == 5: return sorted(range(n))
    if kind == 6: log.append([0.5] * n)
    if kind == 7: log.extend(range(n))
    if kind == 8: return list(np.broadcast_to(1.0, min(n, 2**40)))

jitted = jit(f, dynamic=True)
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for kind in range(9):
    if kind == 4 and sys.version_info >= (3, 14):
        continue  # Python's own `tuple` fills the memory there
    assert jitted(kind, 3, []) == f(kind, 3, [])
    for n in (2**40, 2**62):
        try:
            jitted(kind, n, log := [])
        except MemoryError:
            assert not log
        else:
            raise AssertionError(kind)
assert jitted.cache_info().hits
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1 << 20
"""


def test_a_huge_list_is_refused_before_it_fills_the_memory():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


def test_nothing_repeated_many_times_takes_no_time():
    def f(a, n):
        return [x for x in a if x > 5] * n, [1, 2] * -n

    agree(f, (np.arange(3), 2**60))
