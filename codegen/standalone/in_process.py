"""Loads a graph with typed parameters into this process, behind a builtin function."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

from jitfront.codegen import linker, process
from jitfront.codegen.engine import machine_code
from jitfront.codegen.executable import GRAPH_SYMBOL, kept_loaded
from jitfront.codegen.interruptions import LOCK
from jitfront.codegen.llvm import backend
from jitfront.codegen.llvm.lower.control import LoweredGraph
from jitfront.codegen.llvm.partition import Partition
from jitfront.codegen.runtime import arguments
from jitfront.codegen.runtime.symbols import symbol
from jitfront.codegen.standalone import lowering, plans
from jitfront.ir.graph import Graph
from jitfront.ir.target import cpu_target
from jitfront.records import dataclass

FAST_CALL_WITH_KEYWORDS = 0x82


@dataclass(frozen=True)
class Loaded:
    plan: bytes
    objects: tuple[object, ...]
    keeper: object  # of the code


def load(graph: Graph, positional: int, parameters: int, parallel: bool, fastmath: bool) -> Loaded:
    def link(lowered: LoweredGraph) -> Any:
        code = machine_code(lowered, Partition(lowered.module, lowered.functions).finish(GRAPH_SYMBOL), True, {})
        return linker.load(code.objects, code.imports, [GRAPH_SYMBOL], True, {})

    with LOCK:
        target = cpu_target(backend.host()[1], parallel, fastmath)
        layouts = (False, True) if lowering.takes_strides(graph) else (False,)
        variants = [lowering.lower(graph, target, GRAPH_SYMBOL, dense) for dense in layouts]
        libraries = [link(variant) for variant in variants]
    assert variants[0].constants == variants[-1].constants
    words = [libraries[0][GRAPH_SYMBOL], libraries[-1][GRAPH_SYMBOL], *plans.plan(graph, positional, parameters)]
    return Loaded(struct.pack(f"{len(words)}n", *words), variants[0].constants, kept_loaded(*libraries))


def function_for(state: tuple[Any, ...]) -> Callable[..., Any]:
    """`state` is as `arguments.enter` takes it."""
    make = process.python_api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[..., Any] = make(_definition(), state, None)
    return function


@functools.cache
def _definition() -> int:
    """The address of a PyMethodDef."""
    name = ctypes.addressof(process.forever(ctypes.create_string_buffer(b"loaded")))
    return process.words(name, linker.address_of(symbol(arguments.enter), True), FAST_CALL_WITH_KEYWORDS, 0)
