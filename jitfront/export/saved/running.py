"""Compiles a program in this process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitfront.codegen.standalone import in_process
from jitfront.errors import SignatureError
from jitfront.export.saved import binding
from jitfront.export.saved.program import ALIGNMENT, Program
from jitfront.helpers import EXTENSIONS
from jitfront.ir.graph import Location
from jitfront.ir.transforms import optimise

_AS_THE_USERS = "<loaded>"  # a module whose functions compiled code inlines, as it does not those of this package

EXTENSIONS.append("jitfront.export.saved.inlining")


class Loaded:
    """A program with its machine code, and what a call in compiled code needs of it."""

    __module__ = _AS_THE_USERS

    def __init__(self, program: Program, location: Location) -> None:
        try:
            graph = optimise(program.graph, check=True)
            code = in_process.load(graph, program.positional, len(program.inputs), program.parallel, program.fastmath)
        except (AssertionError, ArithmeticError, LookupError, RuntimeError, TypeError) as error:
            # The verifier checks form, not meaning: a graph that the specialiser did not write can still make no sense.
            raise ValueError(f"its graph does not compile: {error!r:.200}") from None
        description, data = program.description(code.objects), _aligned(program.data)
        self.graph, self.arrays = program.graph, binding.constants_of(description, data)
        self.location = location
        self.binder = binding.Binder(description, SignatureError)
        self.native = in_process.function_for(
            binding.state_for(description, code.plan, data, SignatureError, code.keeper)
        )


def compile_program(program: Program, location: Location) -> Callable[..., Any]:
    """`location` is the line that asks for it."""
    loaded = Loaded(program, location)

    def function(*args: Any, **kwargs: Any) -> Any:
        return call(loaded, args, kwargs)

    function.__code__ = function.__code__.replace()  # since variants are kept by code object
    function.__name__ = function.__qualname__ = program.graph.name
    function.__doc__, function.__module__ = program.doc or None, _AS_THE_USERS
    vars(function)["__signature__"] = loaded.binder.signature
    return function


def call(loaded: Loaded, args: Any, kwargs: Any) -> Any:
    return loaded.native(*args, **kwargs)


def _aligned(data: bytes) -> memoryview:
    room = np.empty(len(data) + ALIGNMENT, np.uint8)
    placed = room[-room.ctypes.data % ALIGNMENT :][: len(data)]
    placed[:] = np.frombuffer(data, np.uint8)
    return placed.data.toreadonly()
