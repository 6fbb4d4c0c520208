"""The memory of programs over objects, containers and text, beside plain Python's.

    peak    how far a process grows while it makes the arguments and runs one large call, over the same for plain Python
    drift   the kilobytes that many small calls leave behind, of which every other one raises

Each figure comes from a new process in which the function is compiled already, so the compiler's memory is left out.
A star marks a function that is refused as a whole, so that only its hot loops may be compiled.

usage: python memory.py [-k TEXT] [--calls N] [--mode MODE]
"""

import argparse
import contextlib
import gc
import sys

from timing import MODES, in_child, settle  # isort: skip (before NumPy)

from memory_programs import PROGRAMS
from peak import bytes_in_use, peak_bytes

from jitfront import jit

MOST_PEAK, MOST_DRIFT = 1.1, 64 * 1024
SMALL = 12


def call(function, make, n, fails=False):
    with contextlib.suppress(ValueError):
        function(n, fails, *make(n))


def figures(name, mode, calls):
    function, size, make = PROGRAMS[name]
    function = jit(function, mode=mode) if mode else function
    for n in range(3000, 3008):
        call(function, make, n)
        settle()
    gc.collect()
    peak = peak_bytes(call, (function, make, size))
    if not mode:
        return peak, 0, False
    readings, is_refused = [], function._cache.variants[0].assessment.runs != "native"
    for count in (min(calls, 5000), calls):  # the first round settles the code for these calls
        for number in range(count):
            call(function, make, SMALL, number % 2 == 1)
        settle()
        readings.append(bytes_in_use())
    return peak, readings[1] - readings[0], is_refused


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", metavar="TEXT", help="only the programs with this in their names")
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--mode", choices=MODES)
    options = parser.parse_args()
    modes, misses = [options.mode] if options.mode else MODES, []
    print(f"{'plain MB':>41}" + "".join(f"{mode:>8} peak  drift KB" for mode in modes))
    for name in (name for name in PROGRAMS if options.k in name):
        plain, *_ = in_child(figures, name, None, 0)
        line = f"{name:32}{plain / 1e6:9.0f}"
        for mode in modes:
            found = in_child(figures, name, mode, options.calls)
            is_measured = not isinstance(found, str)
            peak, drift, is_refused = found if is_measured else (0, 0, False)
            line += f"{peak / plain:11.2f}x{' *'[is_refused]}{drift / 1024:10.0f}" if is_measured else f"  {found}"
            if not is_measured or peak > MOST_PEAK * plain or drift > MOST_DRIFT:
                misses.append(f"{name} ({mode})")
        print(line, flush=True)
    sys.exit(f"over the targets: {', '.join(misses)}" if misses else 0)


if __name__ == "__main__":
    main()
