"""How long the first calls of the workloads, or of NPBench's kernels, take beside those of another checkout.

Each figure comes from a new process that has imported NumPy and jitfront, and made the arguments.

    first     the first call, from the call to its result, with nothing cached
    waited    what all calls lost until the speed had settled, since a first call may leave the compiling to the second
    warm      the first call of a later process, which finds the disk cache
    settled   the best call after that

usage: python first_calls.py [-k TEXT] [--npbench DIR] [--rounds N] OTHER_CHECKOUT
"""

import argparse
import compileall
import copy
import os
import statistics
import sys
import tempfile
import warnings
from pathlib import Path

from timing import MODES, in_child, settle  # isort: skip (before NumPy)

import race

HERE = Path(__file__).parents[1]
FIGURES = ("first", "waited", "warm", "settled")
EARLY_CALLS = 3


def calls(program, arguments, root, contender, cache, is_warm):
    """The seconds of each early call, and of the best later one."""
    os.environ["JITFRONT_CACHE_DIR"] = cache
    sys.path.insert(0, str(root))
    warnings.simplefilter("ignore")
    kernel = race.prepare(program, contender)
    early = [
        race.timed_call(kernel, contender, copy.deepcopy(arguments))[0] for _ in range(1 if is_warm else EARLY_CALLS)
    ]
    later = []
    while not is_warm and (len(later) < 3 or (len(later) < 25 and sum(later) < 0.4)):
        settle()
        later.append(race.timed_call(kernel, contender, copy.deepcopy(arguments))[0])
    return early, min(later, default=0)


def figures(program, arguments, root, contender):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        cold, warm = (
            in_child(calls, program, arguments, root, contender, cache, x, seconds=120) for x in (False, True)
        )
    if isinstance(cold, str) or isinstance(warm, str):
        return None
    early, best = cold
    return dict(zip(FIGURES, (early[0], sum(early) - EARLY_CALLS * best, warm[0][0], best)))


def main():
    parser = argparse.ArgumentParser(description="Time first calls beside those of another checkout.")
    parser.add_argument("other", type=Path)
    parser.add_argument("--npbench", type=Path, help="an NPBench checkout. Its JAX ports are timed too")
    parser.add_argument("-k", default="", help="only programs whose name holds one of these texts, with commas between")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    sides = {(side, mode): root for mode in MODES for side, root in (("other", options.other), ("this", HERE))}
    for root in (options.other, HERE):  # installed packages have their bytecode
        for folder in ("jitfront", "jitfront/ir", "jitfront/codegen"):
            compileall.compile_dir(root / folder, quiet=1)
    if options.npbench:
        sides["other", "jax-port"] = HERE
    found = race.npbench(options.npbench, "M") if options.npbench else race.workloads(HERE / "benchmarks/workloads")
    table = {}
    print(f"{'milliseconds, other / this':28}" + "".join(f"{f'{m} {name}':>16}" for m in MODES for name in FIGURES))
    for program in (x for x in found if any(text in x.name for text in options.k.split(","))):
        arguments, rounds = program.make(), {key: [] for key in sides}
        for _ in range(options.rounds):
            for key, root in sides.items():
                rounds[key] += filter(None, [figures(program, arguments, root, key[1])])
        row = {key: {name: min(x[name] for x in got) for name in FIGURES} for key, got in rounds.items() if got}
        table[program.name] = row
        cells = ([f"{1e3 * row[side, m][x]:.4g}" for side in ("other", "this")] for m in MODES for x in FIGURES)
        print(f"{program.name:28}" + "".join(f"{' / '.join(cell):>16}" for cell in cells), flush=True)
    summarise(table, sides)


def summarise(table, sides):
    print(f"\n{'median milliseconds':28}" + "".join(f"{name:>10}" for name in FIGURES))
    for key in sides:
        medians = (statistics.median(row[key][name] for row in table.values() if key in row) for name in FIGURES)
        print(f"{' '.join(key):28}" + "".join(f"{1e3 * x:10.1f}" for x in medians))
    for mode in MODES:
        ratios = [row["this", mode]["settled"] / row["other", mode]["settled"] for row in table.values()]
        print(
            f"{mode}: settled, this takes {statistics.geometric_mean(ratios):.3f} of the other's time in geometric mean"
        )


if __name__ == "__main__":
    main()
