import numpy as np
from oracle import agree

from jitfront import explain, jit

SOURCE = """
def clean(a):
    for k in range(len(a)):
        a[k] += k
    return a * 2

def mixed(a):
    a += 1
    return a * int(a.tobytes().hex()[-1], 16)

def both(a):
    return clean(a) + mixed(a)
"""


def test_a_helper_of_another_package_compiles_whole_or_not_at_all(mode):
    file, package = "/environment/site-packages/helpers/core.py", {"__name__": "helpers.core"}
    exec(compile(SOURCE, file, "exec"), package)
    clean, mixed = package["clean"], package["mixed"]

    def user(a):
        return clean(a) + mixed(a)

    agree(user, (np.ones(3),), (np.ones(3),), modes=[mode], fullgraph=False)
    (fallback,) = explain(jit(user, mode=mode), np.ones(3)).fallbacks
    assert fallback.file == __file__ and "mixed(), of another package" in fallback.reason
    assert {x.file for x in explain(jit(package["both"], mode=mode), np.ones(3)).fallbacks} == {file}
