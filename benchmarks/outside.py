"""What `@jit` costs and gains on other people's programs, from the first call to the settled one.

The projects are read in place from a folder of checkouts; outside_table.py has their addresses and commits. `@jit` goes
on the entry point, with no other edit. Each mode gets a new process and an empty disk cache. Every run is compared with
a plain one: its result, its arguments afterwards, what it printed, and the random numbers that it used up.

    wait     time that the runs lost to compiling, over plain Python's, in units
    again    the same in a second process, which finds the first one's disk cache
    gain     the settled speed-up over plain Python

A unit is the time of a fixed loop of plain Python, about a second.

usage: python outside.py [-k TEXT] [--mode PSJit] FOLDER
"""

import argparse
import contextlib
import gc
import importlib
import io
import operator
import os
import pickle
import random
import re
import statistics
import sys
import tempfile
import time
import types
import warnings
from array import array
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from timing import MODES, in_child  # isort: skip (before NumPy)

import numpy as np
from outside_table import ENTRIES

MOST_WAIT, LEAST_GAIN = 6.0, 0.95
RUNS, SECONDS = 12, 90
TOLERANCE = {4: 2e-5, 8: 1e-9}  # relative to the largest element, by the size of a float


class Figures(NamedTuple):
    wait: float
    again: float
    gain: float


def unit(clock):
    def once():
        start = clock()
        sum(i * i for i in range(500_000))
        return clock() - start

    return 20 * min(once() for _ in range(5))


def load(entry, folder):
    root = folder / entry.project.repository.partition("/")[2] / entry.project.root
    sys.path[0] = str(root)  # in place of this folder, whose names a project may use too
    for name in entry.project.skipped:
        package = root.joinpath(*name.split("."))
        sys.modules[name] = types.ModuleType(name) if package.is_dir() else mock.MagicMock()
        sys.modules[name].__path__ = [str(package)]
    with contextlib.redirect_stdout(io.StringIO()):
        module = importlib.import_module(entry.module)
    if hasattr(module, "show_animation"):  # PythonRobotics's switch, which its own tests turn off too
        module.show_animation = False
    return module


def contents(value):
    """What is compared of an object that is not a number or a string."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, (tuple, list, array)):
        return value
    if isinstance(value, set):  # its order may follow addresses
        return [len(value)]
    if isinstance(value, io.StringIO):
        return [value.getvalue()]
    if isinstance(value, (type, types.FunctionType)):
        return [value.__qualname__]
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return [(name, getattr(value, name)) for name in names] if names or hasattr(value, "__dict__") else [repr(value)]


def difference(want, got):
    """The first way in which `got` differs from `want`, or None."""
    with contextlib.suppress(AttributeError, TypeError, RecursionError, pickle.PicklingError):
        if pickle.dumps(want) == pickle.dumps(got):  # much quicker than the walk
            return None
    pairs, seen = [(want, got)], {}
    while pairs:
        want, got = pair = pairs.pop()
        if type(want) is not type(got):
            same = False
        elif isinstance(want, (int, str, bytes, types.NoneType)):
            same = want == got
        elif isinstance(want, (float, np.ndarray, np.generic)):
            same = (isinstance(want, float) and want == got) or close(np.asarray(want), np.asarray(got))
        elif seen.setdefault((id(want), id(got)), pair) is pair:
            wanted, found = contents(want), contents(got)
            same = len(wanted) == len(found)
            pairs += zip(wanted, found)
        else:
            continue
        if not same:
            return f"want {want!r:.60}, got {got!r:.60}"
    return None


def close(want, got):
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return False
    if want.dtype.kind != "f":
        return np.array_equal(want, got)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=0, atol=TOLERANCE[want.itemsize] * scale, equal_nan=True)


def run(entry, module, function, clock):
    """The time of one run, and all that it did."""
    random.seed(0)
    np.random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        arguments = entry.make(module)
        gc.collect()  # so that each run pays for its own garbage alone
        start = clock()
        result = entry.drive(function, *arguments)
        seconds = clock() - start
    words = re.sub(r"-?\d+\.\d*(e.\d+)?", "", printed.getvalue()).split()  # a float's last digits may differ
    return seconds, (result, arguments, words, random.random(), np.random.random())


def measure(entry, module, mode, cache, clock, most_turns):
    """The seconds that the first runs lost, and the settled gain."""
    os.environ["JITFRONT_CACHE_DIR"] = cache
    plain = operator.attrgetter(entry.function)(module)
    want = run(entry, module, plain, clock)[1]
    from jitfront import jit

    fast = jit(plain, mode=mode)

    def timed(function):
        seconds, got = run(entry, module, function, clock)
        if function is fast and (found := difference(want, got)):
            raise AssertionError(f"wrong: {found}")
        return seconds

    first = [timed(fast) for _ in range(RUNS)]
    from jitfront.codegen import background

    background.wait()
    gc.freeze()  # the compiler's modules
    # The two take turns, each after itself as often as after the other. A near tie gets more of them.
    turns, gain = [], 1.0
    while len(turns) < (most_turns if 0.8 < gain < 1.1 else min(most_turns, 5)):
        order = -1 if len(turns) % 2 else 1
        turns.append([timed(function) for function in (plain, fast)[::order]][::order])
        gain = statistics.median(a / b for a, b in turns)
    usual = max(statistics.median(column) for column in zip(*turns))
    return sum(max(0.0, seconds - usual) for seconds in first), gain


def judge(entry, options):
    """The seconds of a plain run, and for each mode its `Figures` or what went wrong."""
    warnings.simplefilter("ignore")
    module, clock = load(entry, options.folder), getattr(time, options.clock)
    gc.freeze()  # or else the collection before each run would take longer than the run
    plain = min(run(entry, module, operator.attrgetter(entry.function)(module), clock)[0] for _ in range(2))
    scale, row = unit(clock), {}
    for mode in options.modes:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            cold = warm = in_child(measure, entry, module, mode, cache, clock, 30, seconds=SECONDS)
            if not isinstance(cold, str):
                warm = in_child(measure, entry, module, mode, cache, clock, 2, seconds=SECONDS)
        row[mode] = warm if isinstance(warm, str) else Figures(cold[0] / scale, warm[0] / scale, cold[1])
    return plain, row


def is_short(figures):
    return isinstance(figures, str) or figures.gain < LEAST_GAIN or figures.wait > MOST_WAIT


def cells(figures):
    if isinstance(figures, str):
        return [f"**{figures}**", "", ""]
    gain = f"{figures.gain:.{2 if figures.gain < 10 else 0}f}"
    return [f"**{gain}**" if is_short(figures) else gain, f"{figures.wait:.1f}", f"{figures.again:.1f}"]


def summary(column):
    right = [figures for figures in column if not isinstance(figures, str)]
    if not right:
        return [f"0 of {len(column)}", *[""] * 6]
    waits, agains, gains = zip(*right)
    figures = [statistics.geometric_mean(gains), min(gains)]
    times = [statistics.median(waits), max(waits), statistics.median(agains), max(agains)]
    return [f"{len(right)} of {len(column)}", *(f"{x:.2f}" for x in figures), *(f"{x:.1f}" for x in times)]


def print_row(*row, is_heading=False):
    print(f"| {' | '.join(row)} |", flush=True)
    if is_heading:
        print_row(*["---"] * len(row))


def main():
    parser = argparse.ArgumentParser(
        description="Time other people's programs, from the first call to the settled one."
    )
    parser.add_argument("folder", type=Path, help="holds a checkout of each project, under the project's name")
    parser.add_argument("-k", default="", help="only entry points whose name holds one of these texts, with commas")
    parser.add_argument("--mode", dest="modes", type=lambda text: text.split(","), default=MODES)
    parser.add_argument("--clock", default="perf_counter", help="process_time is steadier on a busy machine")
    options = parser.parse_args()
    entries = [entry for entry in ENTRIES if any(text in entry.name for text in options.k.split(","))]
    projects = {entry.project.repository: entry.project.commit for entry in entries}
    missing = [name for name in projects if not (options.folder / name.partition("/")[2]).is_dir()]
    if missing:
        parser.error("check out" + "".join(f"\n  https://github.com/{name} at {projects[name]}" for name in missing))
    os.environ["MPLBACKEND"] = "agg"
    headings = (text for mode in options.modes for text in (f"{mode} gain", "wait", "again"))
    print_row("entry point", "plain ms", *headings, is_heading=True)
    rows = []
    for entry in entries:
        found = in_child(judge, entry, options)
        plain, row = (0, dict.fromkeys(options.modes, found)) if isinstance(found, str) else found
        print_row(entry.name, f"{plain * 1e3:.0f}", *(cell for figures in row.values() for cell in cells(figures)))
        rows.append(row)
    print()
    headings = ("right", "mean gain", "least gain", "median wait", "longest wait", "median again", "longest again")
    print_row("", *headings, is_heading=True)
    for mode in options.modes:
        print_row(mode, *summary([row[mode] for row in rows]))
    return not rows or any(is_short(figures) for row in rows for figures in row.values())


if __name__ == "__main__":
    sys.exit(main())
