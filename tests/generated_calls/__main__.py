"""usage: PYTHONPATH=tests python -m generated_calls [-n CALLS] [--seed SEED] [--native EVERY] [PATTERN ...]"""

import argparse
import collections
import fnmatch
import sys

from generated_calls import tables
from generated_calls.arguments import FAMILIES
from generated_calls.running import check
from jitfront import switches

parser = argparse.ArgumentParser(description="Compare generated calls with NumPy, and count how they ended.")
parser.add_argument("patterns", nargs="*", default=["*"], help="names, such as np.sum or 'np.linalg.*'")
parser.add_argument("-n", "--calls", type=int, default=100, help="compilations for each function")
parser.add_argument("--seed", type=int, default=0, help="the number of the first call")
parser.add_argument("--native", type=int, default=0, metavar="EVERY", help="run every so many through LLVM")
parser.add_argument("--table", default="", help="only this table, such as arrays")
parser.add_argument("--family", choices=FAMILIES, help="with these dtypes, in place of most of the usual ones")
options = parser.parse_args()

switches.checking, failures = True, 0
for name, rows in tables.load().items():
    if rows[0].module.__name__.endswith(options.table) and any(fnmatch.fnmatch(name, x) for x in options.patterns):
        total, seen = collections.Counter(), set()
        for number in range(options.seed, options.seed + options.calls):
            native = bool(options.native) and number % options.native == 0
            counts, report = check(name, rows, number, native, options.family)
            total += counts
            if report:
                failures += 1
                if (kind := report.split(":")[1]) not in seen:  # one of each kind is enough to read
                    print(report)
                seen.add(kind)
        print(f"{name}: {', '.join(f'{count} {end}' for end, count in sorted(total.items()))}", flush=True)
sys.exit(f"{failures} calls differed from NumPy" if failures else 0)
