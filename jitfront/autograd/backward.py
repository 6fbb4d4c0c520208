"""A backward pass that runs apart from its forward pass, and is compiled when it is first needed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfront import switches
from jitfront.codegen.interruptions import compilation
from jitfront.ir.graph import Graph, Value
from jitfront.ir.types import ArrayType

if TYPE_CHECKING:
    from jitfront.codegen.executable import Executable
    from jitfront.dispatch.config import JitConfig


class Backward:
    def __init__(self, graph: Graph, places: Sequence[int], outputs: Sequence[Value]) -> None:
        self.graph = graph
        self.dtypes = [(x.type.element if isinstance(x.type, ArrayType) else x.scalar_type).dtype for x in outputs]
        self.places = places
        """Which leaves of the result take a gradient."""
        self._executable: Executable | None = None

    def __call__(self, residuals: tuple[Any, ...], seeds: Sequence[Any], config: JitConfig) -> tuple[Any, ...]:
        """The inputs' gradients. The caller has checked that each seed has the shape of its output."""
        arrays = [np.asarray(seed, dtype, "C") for seed, dtype in zip(seeds, self.dtypes)]
        if len(arrays) == 1 and not arrays[0].ndim and math.isinf(seed := arrays[0].item()):
            # The pass assumes that a lone scalar seed is finite, which spares it a test in each product.
            return tuple(np.where(x == 0, 1, seed).astype(x.dtype) * x for x in self(residuals, [1.0], config))
        aligned = [array if array.flags.aligned else array.copy() for array in arrays]
        gradients: tuple[Any, ...] = (self._executable or self._compile(config)).run((residuals, aligned))
        return gradients

    @compilation
    def _compile(self, config: JitConfig) -> Executable:
        from jitfront.codegen.engine import compile_graph
        from jitfront.ir.transforms import optimise

        graph = optimise(self.graph, check=switches.checking)
        self._executable = compile_graph(graph, parallel=config.parallel, fastmath=config.fastmath, cache=config.cache)
        return self._executable
