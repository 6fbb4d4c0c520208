"""Runs tables of NumPy expressions, compiled and plainly.

A row is an expression over the names in `operands`, or statements that write to them, joined by `;`.
"""

import importlib
import linecache
import re
import warnings
from unittest import mock

import numpy as np
from observe import difference, outcome
from oracle import MODES

from jitfront import jit
from jitfront.specialise import deoptimisation

MODULES = {name: importlib.import_module(name) for name in "bisect collections copy heapq itertools random".split()}


def operands(n=4, m=5):
    rng = np.random.default_rng(n * 100 + m)
    holes = rng.normal(size=(n, m))
    holes[rng.random((n, m)) < 0.3] = np.nan
    holes[:1] = np.nan
    return {
        "a": rng.normal(size=(n, m)) * 3,
        "b": rng.normal(size=(n, m)),
        "f": np.asfortranarray(rng.normal(size=(n, m))),
        "t": rng.normal(size=(2, n, m)),
        "holes": holes,
        "v": rng.normal(size=m) * 3,
        "w": rng.random(n) + 0.5,
        "s": rng.normal(size=m).astype(np.float32),
        "z": rng.normal(size=m) + 1j * rng.normal(size=m),
        "k": rng.integers(-50, 50, size=(n, m)),
        "u": rng.integers(0, 256, size=m, dtype=np.uint8),
        "i": rng.integers(0, max(min(n, m), 1), size=m),
        "mask": rng.random((n, m)) < 0.5,
        "odd": np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, -1.5, 2.5, 1e308, 3e-310]),
        "long": rng.normal(size=n * 700),
        "x": 0.75,
        "two": 2,
    }


def function_of(rows):
    """A function of the operands that the rows name, which returns each row's last expression."""
    names = [name for name in operands() if any(re.search(rf"(?<![\w.]){name}\b", row) for row in rows)]
    lines = [f"def table({', '.join(names)}):"]
    for number, row in enumerate(rows):
        *statements, result = (part.strip() for part in row.split(";"))
        lines += [f"    {line}".replace("\n", "\n    ") for line in (*statements, f"row{number} = {result}")]
    source = "\n".join([*lines, f"    return [{', '.join(f'row{number}' for number in range(len(rows)))}]\n"])
    file, namespace = f"<table {hash(source)}>", {"np": np, "__name__": "table", **MODULES}
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    exec(compile(source, file, "exec"), namespace)
    return namespace["table"], names


def _layout(value, inputs):
    """Memory order, writeability, aliasing and the signs of zeros."""
    if isinstance(value, list | tuple):
        return [_layout(item, inputs) for item in value]
    if not isinstance(value, np.ndarray):
        return None
    moving = [axis for axis in range(value.ndim) if value.shape[axis] > 1 and value.size]
    order = sorted(moving, key=lambda axis: -abs(value.strides[axis]))
    aliases = [(value is x, np.shares_memory(value, x)) for x in inputs if isinstance(x, np.ndarray)]
    return order, aliases, 0 in value.strides or value.flags.writeable


def _behaviour(function, names, sizes, rows):
    arguments = [operands(*sizes)[name] for name in names]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = outcome(function, *arguments)
    if isinstance(results, str):
        return results, arguments
    return {row: (result, _layout(result, arguments)) for row, result in zip(rows, results)}, arguments


def check(rows, sizes=((4, 5),), raises=False, modes=MODES, **options):
    function, names = function_of(rows)
    for mode in modes:
        jitted = jit(function, mode=mode, fullgraph=True, **options)
        for size in sizes:
            with mock.patch.object(deoptimisation, "resume", wraps=deoptimisation.resume) as resume:
                (want, want_after), (got, got_after) = (_behaviour(f, names, size, rows) for f in (function, jitted))
            assert not resume.called or raises or size != sizes[0], "Python took over"
            assert size != sizes[0] or isinstance(want, str) == raises, want
            if isinstance(want, str) or isinstance(got, str):
                assert want == got, f"{mode}, sizes {size}: {got!s:.200}"
            else:
                wrong = [found for row in rows if (found := difference(want[row], got[row], row))]
                assert not wrong, f"{mode}, sizes {size}: {wrong}"
            assert difference(want_after, got_after, "arguments") is None
        assert jitted.cache_info().compiles


def groups(table, size=8):
    """The table's rows, some to a function, since each compilation has a fixed cost."""
    rows = [row.strip().replace("\\n", "\n") for row in table.strip().splitlines()]
    return [rows[start : start + size] for start in range(0, len(rows), size)]
