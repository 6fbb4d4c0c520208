"""Compiles a program in this process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitfront.codegen.standalone import in_process
from jitfront.errors import SignatureError
from jitfront.export.saved import binding
from jitfront.export.saved.program import ALIGNMENT, Program
from jitfront.ir.transforms import optimise


def compile_program(program: Program) -> Callable[..., Any]:
    try:
        graph = optimise(program.graph, check=True)
        loaded = in_process.load(graph, program.positional, len(program.parameters), program.parallel, program.fastmath)
    except (AssertionError, ArithmeticError, LookupError, RuntimeError, TypeError) as error:
        # The verifier checks form, not meaning: a graph that the specialiser did not write can still make no sense.
        raise ValueError(f"its graph does not compile: {error!r:.200}") from None
    description = program.description(loaded.objects)
    state = binding.state_for(description, loaded.plan, _aligned(program.data), SignatureError, loaded.keeper)
    native = in_process.function_for(state)

    def function(*args: Any, **kwargs: Any) -> Any:
        return native(*args, **kwargs)

    function.__name__ = function.__qualname__ = program.graph.name
    function.__doc__ = program.doc or None
    vars(function)["__signature__"] = binding.signature_of(description)
    return function


def _aligned(data: bytes) -> memoryview:
    room = np.empty(len(data) + ALIGNMENT, np.uint8)
    placed = room[-room.ctypes.data % ALIGNMENT :][: len(data)]
    placed[:] = np.frombuffer(data, np.uint8)
    return placed.data.toreadonly()
