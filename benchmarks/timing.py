"""What the benchmarks share. Import it before NumPy."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

for _pinned in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # these would hold NumPy's BLAS to an older CPU's code
    os.environ.pop(_pinned, None)

MODES = ("PSJit", "PIJit")


def settle():
    """Wait for the optimised code that jitfront makes in the background. The next call takes it up."""
    if background := sys.modules.get("jitfront.codegen.background"):
        background.wait()


def best_times(calls, rounds=15, seconds=0.02):
    """The least time per call of each. They take turns, so that a noisy moment does not favour one."""
    counts = {}
    for name, call in calls.items():
        for _ in range(3):  # the first call may run in Python, and the second in quick code
            call()
            settle()
        start = time.perf_counter()
        call()
        counts[name] = max(int(seconds / (time.perf_counter() - start)), 1)
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            turns = range(counts[name])
            start = time.perf_counter()
            for _ in turns:
                call()
            best[name] = min(best[name], (time.perf_counter() - start) / counts[name])
    return best


def in_new_processes(scripts, rounds=5, warm=False):
    """The median of the number that each script prints. With `warm`, an earlier run has filled the caches."""
    results = {name: [] for name in scripts}
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(rounds + warm):
            for number, (name, source) in enumerate(scripts.items()):
                script, cache = Path(folder, f"script{number}.py"), Path(folder, f"cache{number}-{0 if warm else turn}")
                if not turn:
                    script.write_text(source)
                environment = {**os.environ, "JITFRONT_CACHE_DIR": str(cache), "NUMBA_CACHE_DIR": str(cache)}
                environment.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have their bytecode
                output = subprocess.run([sys.executable, script], env=environment, stdout=subprocess.PIPE, check=True)
                results[name].append(float(output.stdout))
    return {name: statistics.median(values[warm:]) for name, values in results.items()}


def in_child(function, *arguments, seconds=None):
    """What `function` returns in a forked process, or a string that says what went wrong."""

    def answer():
        try:
            sender.send(function(*arguments))
        except Exception as error:
            sender.send(f"{' '.join(repr(error).split()):.160}")

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=answer)
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(seconds) else f"over {seconds} s"
    except EOFError:
        return "crashed"
    finally:
        child.kill()
        child.join()


def report(work, figures, target, unit="x"):
    cells = "".join(f"{figures[mode]:9.2f}{unit:3}" for mode in MODES)
    print(f"{work:62}{cells}   {target}", flush=True)


def heading():
    print(f"{'':62}{''.join(f'{mode:>9}   ' for mode in MODES)}   target")
