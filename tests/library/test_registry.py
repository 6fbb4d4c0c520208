import subprocess
import sys

import numpy as np

from jitfront import autograd, library
from jitfront.specialise import registry

WATCH = """
from jitfront.specialise import registry

class Once(dict):
    def __setitem__(self, key, meaning):
        if key in self and self[key].function is not meaning.function:
            print(meaning.target, self[key].function.__module__, meaning.function.__module__)
        super().__setitem__(key, meaning)

registry.MEANINGS = Once(registry.MEANINGS)
from jitfront import autograd, library
library.load_all()
assert len(registry.MEANINGS) > 500
"""


def test_no_target_has_two_meanings():
    """Else the order of imports would decide."""
    assert subprocess.run([sys.executable, "-c", WATCH], capture_output=True, text=True, check=True).stdout == ""


def test_every_meaning_is_looked_for():
    library.load_all()
    own = (library.__name__, autograd.__name__)
    targets = [x.target for x in registry.MEANINGS.values() if x.function.__module__.startswith(own)]
    outside = [x for x in targets if not registry.is_library(getattr(x, "__module__", None))]
    indexed = [x for x in vars(np).values() if id(x) in registry.SUBSCRIPTS]
    assert len(indexed) == len(registry.SUBSCRIPTS)
    assert [x for x in outside + indexed if not registry._may_be_known(x)] == []


FEW_MODULES = """
import random
import sys
import numpy as np
from jitfront import jit

def loaded(name):
    return f"jitfront.library.{name}" in sys.modules

@jit(fullgraph=True)
def product(a):
    if not a.size:
        raise ValueError("empty")
    return np.sum(a @ a)

assert product(np.eye(3)) == 3
assert loaded("numerics.products")
assert not any(map(loaded, ["numerics.linalg", "numerics.distributions", "arrays.grids", "arrays.joining"]))
assert not any(map(loaded, ["language.sets", "language.text", "language.deques", "language.counters"]))
assert "jitfront.autograd.compiled" not in sys.modules
assert 0 <= jit(lambda: random.random(), fullgraph=True)() < 1
assert not loaded("numerics.distributions")
draw = np.random.rand
assert 0 <= jit(lambda: draw(), fullgraph=True)() < 1
assert loaded("numerics.distributions")
assert jit(lambda a, b: 1 in a | b, fullgraph=True)({1}, {2})
"""


def test_a_program_loads_only_what_it_uses():
    subprocess.run([sys.executable, "-c", FEW_MODULES], check=True)
