"""A backward pass that runs apart from its forward pass, and is compiled when it is first needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jitfront.codegen.engine import Executable
    from jitfront.dispatch.config import JitConfig
    from jitfront.ir.graph import Graph


class Backward:
    def __init__(self, graph: Graph, places: Sequence[int], dtypes: Sequence[np.dtype[Any]]) -> None:
        self.graph, self.dtypes = graph, dtypes
        self.places = places
        """Which leaves of the result take a gradient."""
        self._executable: Executable | None = None

    def __call__(self, residuals: tuple[Any, ...], seeds: Sequence[Any], config: JitConfig) -> tuple[Any, ...]:
        """The inputs' gradients. The caller has checked that each seed has the shape of its output."""
        arrays = [np.asarray(seed, dtype, "C") for seed, dtype in zip(seeds, self.dtypes)]
        aligned = [array if array.flags.aligned else array.copy() for array in arrays]
        gradients: tuple[Any, ...] = (self._executable or self._compile(config)).run((residuals, aligned))
        return gradients

    def _compile(self, config: JitConfig) -> Executable:
        from jitfront.codegen.engine import compile_graph
        from jitfront.dispatch import compiler
        from jitfront.ir.passes import optimise

        graph = optimise(self.graph, check=compiler.checking)
        self._executable = compile_graph(graph, parallel=config.parallel, fastmath=config.fastmath, cache=config.cache)
        return self._executable
