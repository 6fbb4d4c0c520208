"""A default ahead-of-time build beside the JIT and NumPy. Figures are ratios of times within this run."""

import functools
import importlib
import inspect
import operator
import sys
import tempfile
from pathlib import Path

from timing import MODES, best_times, heading, in_new_processes, report  # isort: skip

import numpy as np
from kernels import add, common_subsequence, mish, softmax, stencil

from jitfront import aot, jit

RNG = np.random.default_rng(0)


def product(a, b):
    return a @ b


def solve(a, b):
    return np.linalg.solve(a, b)


def cholesky(a):
    return np.linalg.cholesky(a)


def sort(a):
    return np.sort(a)


def argsort(a):
    return np.argsort(a)


def top_ten(a):
    return np.sort(np.argpartition(a, -10)[-10:])


ARGUMENTS = {
    add: (RNG.random(8), RNG.random(8)),
    stencil: (np.ones((256, 256)), np.ones((256, 256)), 10),
    mish: (RNG.normal(size=100_000),),
    common_subsequence: (RNG.integers(4, size=400), RNG.integers(4, size=400)),
    softmax: (RNG.normal(size=(256, 512)),),
    product: (RNG.random((256, 256)), RNG.random((256, 256))),
    solve: (RNG.normal(size=(200, 200)), RNG.normal(size=200)),
    cholesky: (np.cov(RNG.normal(size=(200, 400))),),
    sort: (RNG.normal(size=10_000),),
    argsort: (RNG.normal(size=10_000),),
    top_ten: (RNG.normal(size=100_000),),
}

FIRST_CALL = """
import sys, time
sys.path.insert(0, {folder!r})
start = time.perf_counter()
import numpy
middle = time.perf_counter()
import {name}
{name}.add(numpy.ones(8), numpy.ones(8))
print((time.perf_counter() - middle) / (middle - start))
"""


def built(folder, mode):
    """The module of all the functions, for arrays of any size."""
    lines = ["import numpy as np", "from jitfront import Spec, jit"]
    for function, arguments in ARGUMENTS.items():
        specs = (f"Spec({[None] * x.ndim}, '{x.dtype}')" if isinstance(x, np.ndarray) else "int" for x in arguments)
        lines += [f"@jit(mode={mode!r}, input_signature=[{', '.join(specs)}])", inspect.getsource(function)]
    source = Path(folder, "source", f"built_{mode}.py")
    source.parent.mkdir(exist_ok=True)
    source.write_text("\n".join(lines))
    aot.build(source, folder)
    importlib.invalidate_caches()
    return importlib.import_module(source.stem)


def ratio(ours, rival, arguments):
    np.testing.assert_allclose(ours(*arguments), rival(*arguments))
    times = best_times(
        {"ours": lambda: ours(*arguments), "rival": lambda: rival(*arguments)}, rounds=150, seconds=0.002
    )
    return times["ours"] / times["rival"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        sys.path.insert(0, folder)
        modules = {mode: built(folder, mode) for mode in MODES}

        def compare(work, function, rival, target):
            ours = {mode: getattr(modules[mode], function.__name__) for mode in MODES}
            report(work, {mode: ratio(ours[mode], rival(mode), ARGUMENTS[function]) for mode in MODES}, target)

        heading()
        for work, function in {
            "stencil, 256 x 256": stencil,
            "fused math (mish), 100,000": mish,
            "scalar loops (LCS), 400 x 400": common_subsequence,
            "softmax, 256 x 512": softmax,
        }.items():
            for sizes, dynamic in (("any", True), ("these", False)):
                rival = functools.partial(jit, function, dynamic=dynamic)
                compare(f"{work}: of the JIT for {sizes} sizes", function, rival, "<= 1.1")
        compare("a + b, 8 elements: of NumPy", add, lambda mode: operator.add, "<= 1")
        compare("a @ b, 256 x 256: of NumPy's BLAS", product, lambda mode: np.matmul, "none")
        for work, function in {
            "solve, 200 x 200": solve,
            "cholesky, 200 x 200": cholesky,
            "sort, 10,000": sort,
            "argsort, 10,000": argsort,
            "argpartition, the top 10 of 100,000": top_ten,
        }.items():
            compare(f"{work}: of NumPy", function, lambda mode, plain=function: plain, "none")
        scripts = {mode: FIRST_CALL.format(folder=folder, name=modules[mode].__name__) for mode in MODES}
        report("import and first call: of importing NumPy", in_new_processes(scripts, rounds=9), "<= 0.1")


if __name__ == "__main__":
    main()
