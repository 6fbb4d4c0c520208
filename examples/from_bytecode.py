"""PIJit reads bytecode, so it compiles functions that have no source file."""

import numpy as np

from jitfront import jit

escape_times = eval("lambda c, limit: np.array([orbit(point, limit) for point in c])")


def orbit(c, limit):
    z = 0j
    for step in range(limit):
        z = z * z + c
        if abs(z) > 2:
            return step
    return limit


if __name__ == "__main__":
    fast = jit(escape_times, mode="PIJit", fullgraph=True)
    for y in np.linspace(-1, 1, 21):
        print("".join(" .:*#"[min(n // 4, 4)] for n in fast(np.linspace(-2, 0.6, 70) + 1j * y, 50)))
    print(fast.cache_info())
