"""Repeats the comparison in docs/performance.md, and writes its tables and its chart. It takes about an hour.

usage: python benchmarks/compare.py NPBENCH_CHECKOUT [-o FOLDER] [--only PART ...] [-k TEXT]
"""

import argparse
import copy
import importlib.util
import json
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from timing import MODES, settle  # isort: skip (before NumPy)

import chart
import race

PORTS = ("numba-port", "numba-parallel-port", "jax-port")
PROBLEMS = {"no port": "", "WRONG": "differs", "timeout": "timeout"}
CLOSE = 1.15  # a speed-up below this is within the noise between two processes
ROOT_OF_TEN = 10**0.5
TEN_TIMES = {  # factors for the sizes of preset M
    "arc_distance": {"N": 10},
    "gesummv": {"N": ROOT_OF_TEN},
    "jacobi_2d": {"N": ROOT_OF_TEN},
    "softmax": {"N": 10},
    "spmv": {"M": 10, "N": 10, "nnz": 10},
    "vadv": {"I": ROOT_OF_TEN, "J": ROOT_OF_TEN},
}


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def times(ratio):
    return f"{ratio:.2f}" if ratio < 2 else f"{ratio:.1f}" if ratio < 20 else f"{ratio:.0f}"


def speedup(cell):
    return times(cell["speedup"]) if "speedup" in cell else PROBLEMS.get(cell["problem"], "fails")


def memory(row):
    """The worse mode's peak over NumPy's, and the difference if that is more than a tenth."""
    ratio, more = max((row[mode].get("memory", float("inf")), row[mode].get("more bytes", 0)) for mode in MODES)
    return times(ratio) + (f" (+{more / 1e6:.2f} MB)" if ratio > 1.1 else "")


def in_child(function, *arguments):
    """So that this process, from which every contender is forked, never loads jitfront."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(function, *arguments).result()


def in_turns(root, name, rounds=7):
    """The speed-up of each mode, when it takes turns with NumPy in one process."""
    (program,) = (x for x in race.npbench(root, "M") if x.name == name)
    arguments, kernels = program.make(), {x: race.prepare(program, x) for x in ("numpy", *MODES)}
    best = dict.fromkeys(kernels, float("inf"))
    for _ in range(rounds):
        for contender, kernel in kernels.items():
            fresh = copy.deepcopy(arguments)
            start = time.perf_counter()
            kernel(*fresh)
            best[contender] = min(best[contender], time.perf_counter() - start)
            settle()
    return [best["numpy"] / best[mode] for mode in MODES]


def against_ports(options):
    programs = [program for program in race.npbench(options.npbench, "M") if options.k in program.name]
    table = race.race(programs, [*MODES, *PORTS])
    (options.out / "npbench.json").write_text(json.dumps(table, indent=1))
    fastest = [max(1, *speedups) for speedups in zip(*(race.speedups(table, port) for port in PORTS))]
    (options.out / "npbench.svg").write_text(chart.draw(dict(zip(table, zip(race.speedups(table, MODES[0]), fastest)))))

    def summary(contender):
        ran = [row[contender] for row in table.values() if "speedup" in row[contender]]
        mean = statistics.geometric_mean(speedups := race.speedups(table, contender))
        lead = mean / statistics.geometric_mean(fastest)
        return [contender, str(len(ran)), times(mean), times(lead), times(min(speedups))]

    header = ["", "right results", "against NumPy", "against the fastest peer", "slowest"]
    yield markdown(header, map(summary, [*MODES, *PORTS]))
    rows = ([name, *map(speedup, row.values()), memory(row)] for name, row in table.items())
    yield markdown(["kernel", *MODES, *PORTS, "memory"], rows)
    close = [name for name, row in table.items() if min(row[mode].get("speedup", CLOSE) for mode in MODES) < CLOSE]
    print("in turns:", *close, flush=True)
    yield markdown(["in turns", *MODES], ([x, *map(times, in_child(in_turns, options.npbench, x))] for x in close))


def _with_memory(programs, title):
    table = race.race(programs, list(MODES))
    rows = [[name, *map(speedup, row.values()), memory(row)] for name, row in table.items()]
    means = [times(statistics.geometric_mean(race.speedups(table, mode) or [1])) for mode in MODES]
    return markdown([title, *MODES, "memory"], [*rows, ["**geometric mean**", *means, ""]])


def workloads(options):
    yield _with_memory(
        [x for x in race.workloads(Path(__file__).parent / "workloads") if options.k in x.name], "program"
    )


def ten_times(options):
    programs = race.npbench(options.npbench, "M", TEN_TIMES)
    yield _with_memory([x for x in programs if x.name in TEN_TIMES and options.k in x.name], "ten times the data")


def _measure_bandwidth():
    import bandwidth

    return bandwidth.measure()


def memory_bandwidth(options):
    speeds = in_child(_measure_bandwidth)
    available = max(speeds["copying"], speeds["reading"])
    rows = ([name, f"{speed:.1f}", f"{speed / available:.0%}"] for name, speed in speeds.items())
    yield markdown(["work", "GB/s", "of the better of the first two"], rows)


PARTS = {part.__name__: part for part in (against_ports, workloads, ten_times, memory_bandwidth)}


def main():
    parser = argparse.ArgumentParser(description="Race jitfront against NumPy and NPBench's hand-written ports.")
    parser.add_argument("npbench", type=Path, help="a checkout of https://github.com/spcl/npbench")
    parser.add_argument("-o", "--out", type=Path, default=Path("build/comparison"), help="the folder for the results")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("-k", default="", help="only programs whose name holds this text")
    options = parser.parse_args()
    if not (options.npbench / "bench_info").is_dir():
        parser.error(f"{options.npbench} is no checkout of NPBench: it has no folder bench_info")
    if not all(map(importlib.util.find_spec, ("numba", "jax", "scipy"))):
        parser.error("NPBench needs numba, jax and scipy: run pip install '.[compare]'")
    options.out.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(options.only, 1):
        print(f"\nPart {number} of {len(options.only)}: {name}", flush=True)
        (options.out / f"{name}.md").write_text(text := "\n\n".join(PARTS[name](options)) + "\n")
        print(f"\n{text}", flush=True)


if __name__ == "__main__":
    main()
