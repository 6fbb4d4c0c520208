"""`explain`: what a function compiles to."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import TYPE_CHECKING, Any

from jitfront.dispatch.decorator import jit
from jitfront.dispatch.definition import Definition
from jitfront.dispatch.jitted import Jitted, JittedInstance

if TYPE_CHECKING:
    from jitfront.dispatch.compiler import Variant
    from jitfront.ir.graph import Op

_MAX_RUNS = 3
_BOOKKEEPING = ("yield", "load", "stretch", "cast", "bounded")


@dataclass(frozen=True)
class Kernel:
    """One loop nest over arrays."""

    file: str
    line: int
    kind: str
    """"map" makes an array, "fill" writes into one, and "reduce" gives a scalar."""
    operations: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.kind} of {', '.join(self.operations) or 'a copy'}"


class Report:
    """What `explain` found."""

    def __init__(self, name: str, mode: str, variant: Variant) -> None:
        from jitfront.ir.ops import KERNELS
        from jitfront.ir.passes import PASSES, optimise
        from jitfront.ir.passes.unrolling import unroll

        self._name, self._mode, self._variant = name, mode, variant
        self.fallbacks = list(dict.fromkeys(variant.found.fallbacks))
        """The places that run in Python, each with `file`, `line` and `reason`."""
        fused = optimise(
            variant.found.graph, passes=[run for run in PASSES if run is not unroll]
        )  # tiny ones count too
        kernels = [op for graph in fused.with_callees() for op in graph.body.walk() if op.name in KERNELS]
        nested = {inner for op in kernels if op.region for inner in op.region.walk()}
        self.kernels = [_describe(op) for op in kernels if op not in nested]
        self.llvm = variant.executable.llvm

    @functools.cached_property
    def ir(self) -> str:
        from jitfront.ir.passes import optimise
        from jitfront.ir.text import to_text

        return to_text(optimise(self._variant.found.graph))

    @functools.cached_property
    def asm(self) -> str:
        return self._variant.executable.assembly()

    def __str__(self) -> str:
        variant = self._variant
        lines = [f"{self._name} ({self._mode}): {len(self.kernels)} kernels, {len(self.fallbacks)} fallbacks"]
        if self._mode == "PSJit" and variant.found.read_from_bytecode:
            lines.append(f"read from bytecode, not from source: {', '.join(sorted(variant.found.read_from_bytecode))}")
        sections = {
            "kernels": list(map(str, self.kernels)),
            "in Python": [f"{x.file}:{x.line}: {x.reason}" for x in self.fallbacks],
            "time": [", ".join(f"{stage} {1e3 * seconds:.1f} ms" for stage, seconds in variant.seconds.items())],
        }
        for title, rows in sections.items():
            lines += [f"{title}:", *(f"  {row}" for row in rows)] if rows else []
        return "\n".join(lines)

    __repr__ = __str__


def _describe(op: Op) -> Kernel:
    assert op.region is not None
    addresses = {index for inner in op.region.walk() if inner.name == "load" for index in inner.operands[1:]}
    for inner in reversed(list(op.region.walk())):
        if inner.name != "load" and addresses.intersection(inner.results):
            addresses.update(inner.operands)
    work = (x for x in op.region.walk() if x.name not in _BOOKKEEPING and not addresses.intersection(x.results))
    file, line = op.location or ("?", 0)
    return Kernel(file, line, op.name, tuple(x.name for x in work))


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Compile `fn` for these arguments and report on it. If types have to be seen, it runs on copies of them."""
    jitted: Any = fn if isinstance(getattr(fn, "__func__", fn), Jitted | JittedInstance) else jit(fn)
    if isinstance(jitted, JittedInstance):
        jitted = jitted.func
    if isinstance(jitted, MethodType):
        jitted, args = jitted.__func__, (jitted.__self__, *args)
    if not isinstance(jitted, Jitted):
        raise TypeError(f"{fn!r} is not compiled: it is a generator or a coroutine, or JITFRONT_DISABLE is set")
    function, settings = jitted.py_func, jitted._cache.definition.settings
    cache = Definition(function, settings).cache_for(())  # apart, so that the function's own counts stay as they are
    for _ in range(_MAX_RUNS):
        variant = cache.compile(_bind(function, args, kwargs))
        if not variant.found.learning:
            break
        with contextlib.suppress(Exception):  # the report is on the code, whether or not this call succeeds
            variant.executable.run(_bind(function, *copy.deepcopy((args, kwargs))))
        if variant in cache.variants:
            break
    return Report(function.__qualname__, settings.mode, variant)


def _bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    bound.apply_defaults()
    return function, *(bound.arguments[name] for name in function.__code__.co_varnames[: len(bound.arguments)])
