"""Time each supported function of NumPy alone, beside NumPy itself, and list the calls that lose.

    python benchmarks/functions.py [NAME or PATTERN ...]      such as: argmin 'np.linalg.*' 'np.sum(tall*'

A call is compiled once, for symbolic sizes, since compiling takes most of the time. Where it loses, it is compiled
again for that size alone, as a program's first call is, and both figures are shown.
"""

import argparse
import ast
import fnmatch
import linecache
import operator
import os
import re
import sys
import time
import timeit
import warnings
from typing import NamedTuple

from timing import MODES, settle

if "--one-core" in sys.argv:  # the libraries read these when they are imported
    os.environ.update(JITFRONT_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
from functions_table import TABLE, Data, ufunc_calls

from jitfront import jit, library
from jitfront.library.language import python_only
from jitfront.specialise import registry

SIZES = (100, 10_000, 1_000_000)
TARGET = 0.9
MODULES = {"np": np, "operator": operator}


class Case(NamedTuple):
    name: str
    expression: str

    @property
    def target(self):
        return eval(self.name, dict(MODULES))

    @property
    def parameters(self):
        names = {node.id for node in ast.walk(ast.parse(self.expression)) if isinstance(node, ast.Name)}
        return sorted(names & {*Data.RECIPES, "n", "side"})

    def function(self, label):
        """A new function that makes the call. The label keeps it from sharing code with an earlier one."""
        source = f"def call_{label}({', '.join(self.parameters)}):\n    return {self.expression}\n"
        file, namespace = f"<{self.expression} {label}>", {**MODULES, "__name__": "timed"}
        linecache.cache[file] = (len(source), None, source.splitlines(True), file)
        exec(compile(source, file, "exec"), namespace)
        return namespace[f"call_{label}"]

    def matches(self, pattern):
        return any(fnmatch.fnmatchcase(text, pattern) for text in (*self, self.name.rpartition(".")[2]))


def spelled(name, arguments):
    """The cases that a name in the table stands for."""
    if name.startswith("random."):
        yield from spelled(f"np.{name}", arguments)
        yield from spelled(name.replace("random", "np.random.Generator", 1), f"generator, {arguments}")
        return
    full = f"np.ndarray{name}" if name.startswith(".") else name
    owner, _, method = full.rpartition(".")
    if "{}" in arguments:
        yield Case(full, arguments.replace("{}", name))
    elif isinstance(eval(owner, dict(MODULES)), type):
        receiver, _, rest = arguments.partition(", ")
        yield Case(full, f"{receiver}.{method}({rest})")
    else:
        yield Case(full, f"{name}({arguments})")


def supported():
    """The objects of NumPy that the library gives a meaning, by `id`."""
    library.load_all()
    found = dict(registry.SUBSCRIPTS)
    for key, meaning in registry.MEANINGS.items():
        target = meaning.target
        owner = getattr(target, "__objclass__", None) or getattr(target, "__self__", None) or target
        homes = [str(getattr(x, "__module__", None)) for x in (target, owner, type(owner))]
        is_compiled = getattr(meaning.function, "__module__", None) != python_only.__name__
        if is_compiled and any(home.partition(".")[0] == "numpy" for home in homes):
            found[key] = target
    return found


def all_cases():
    """Exits if a supported function has no case."""
    wanted, cases = supported(), []
    for name, ufunc in vars(np).items():
        if isinstance(ufunc, np.ufunc) and id(ufunc) in wanted and name == ufunc.__name__ and not ufunc.signature:
            cases += [Case(f"np.{name}", f"np.{name}({arguments})") for arguments in ufunc_calls(ufunc)]
    for line in re.sub(r"\n +", " ", TABLE).splitlines():
        if line and not line.startswith("#"):
            names, _, calls = line.partition(" | ")
            cases += [case for name in names.split() for call in calls.split("; ") for case in spelled(name, call)]
    targets = [case.target for case in cases]
    targets += [getattr(target, "__func__", None) for target in targets]  # `np.random.rand` is a bound method
    if missing := wanted.keys() - set(map(id, targets)):
        sys.exit("functions_table.py has no call of:\n" + "\n".join(sorted(repr(wanted[key]) for key in missing)))
    return cases


def speed_up(plain, compiled, arguments, clock):
    """NumPy's least time over ours. They take turns, for more rounds while we seem to lose."""
    names = {f"a{place}": argument for place, argument in enumerate(arguments)}
    timers = [timeit.Timer(f"f({', '.join(names)})", timer=clock, globals={**names, "f": f}) for f in (plain, compiled)]
    is_long = timers[0].timeit(1) > 0.005
    for _ in range(1 if is_long else 3):  # the first call may run in Python, and the second in quick code
        compiled(*arguments)
        settle()
    count = 1 if is_long else max(int(0.0005 / max(timers[1].timeit(1), 1e-6)), 1)
    best, spent = [np.inf, np.inf], 0.0
    for turn in range(1, 16):
        times = [timer.timeit(count) for timer in timers]
        best, spent = list(map(min, best, times)), spent + sum(times)
        if (turn >= 3 or spent > 0.02) if best[0] >= TARGET * best[1] else spent > 0.3:
            break
    return best[0] / best[1], best[0] / count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--mode", choices=MODES, default=MODES[0])
    parser.add_argument("--fixed", action="store_true", help="compile every call for each size, and not symbolically")
    parser.add_argument("--one-core", action="store_true", help="one thread and CPU time, for a busy machine")
    options = parser.parse_args()
    cases = [case for case in all_cases() if any(map(case.matches, options.names or "*"))]
    if not cases:
        parser.error("no function has such a name")
    clock = time.process_time if options.one_core else time.perf_counter
    data, losses = {n: Data(n) for n in SIZES}, []
    warnings.simplefilter("ignore", RuntimeWarning)
    print(f"{'times as fast as NumPy':56}" + "".join(f"{n:12,}" for n in SIZES))
    for case in cases:
        plain, cells = case.function("plain"), ""
        symbolic = jit(case.function("symbolic"), mode=options.mode, dynamic=True)
        for n in SIZES:
            arguments, ratios = [data[n][name] for name in case.parameters], {}
            if not options.fixed:
                ratios["symbolic"], seconds = speed_up(plain, symbolic, arguments, clock)
            if options.fixed or ratios["symbolic"] < TARGET:
                ratios["fixed"], seconds = speed_up(plain, jit(case.function(n), mode=options.mode), arguments, clock)
            cells += f"{'/'.join(f'{ratio:.2f}' for ratio in ratios.values()):>12}"
            if (worst := min(ratios.values())) < TARGET:
                figures = ", ".join(f"{ratio:.2f}x {sizes}" for sizes, ratio in ratios.items())
                losses.append((worst, f"{case.expression:56}{n:10,}{seconds * 1e6:12.2f} us in NumPy   {figures}"))
        print(f"{case.expression:56}{cells}", flush=True)
    print(f"\n{len(losses)} of {len(cases) * len(SIZES)} timings are under {TARGET}x NumPy")
    for _, line in sorted(losses):
        print(line)


if __name__ == "__main__":
    main()
