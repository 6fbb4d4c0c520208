"""Checks that a program is well formed, and can reach nothing of Python's but the listed errors and text."""

from __future__ import annotations

import keyword
import math
from collections.abc import Sequence

from jitfront.codegen.standalone import plans
from jitfront.export.saved import binding
from jitfront.export.saved.program import PRODUCT, Name, Program
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.ops import ELEMENTWISE, Materialisation
from jitfront.ir.types import BOOL, F64, I64, MAX_SIZE, OBJECT, PYTHON_TYPES, ArrayType, ListType, Type, c_order
from jitfront.ir.verify import verify

MOST_NESTING = 256
MOST_AXES = 64

# With the elementwise ones, these are part of the file format.
_OPERATIONS = frozenset(
    """
    cast select complex bounded broadcast stretch alloc map fill reduce view reshape part sized dim stride writeable
    load store gufunc list_new list_length list_get list_set list_append list_reserve list_truncate same box block if
    loop for call apart stack_is_low break continue yield return give raise
    """.split()
).union(ELEMENTWISE)


def check(program: Program) -> None:
    """Raise `ValueError` unless it is."""
    graphs = program.graph.with_callees()
    for graph in graphs:
        _check_region(graph.body, 0, graph is program.graph)
        called = (op.attributes["function"] for op in graph.body.walk() if op.name == "call")
        _require(program.graph not in called, "the first graph cannot be called")
    verify(program.graph)
    _check_parameters(program)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _check_parameters(program: Program) -> None:
    types, count = [value.type for value in program.graph.body.arguments], len(program.parameters)
    _require(len(types) == count + len(program.shapes), "the graph does not take the parameters and constants")
    _require(plans.fits_the_stack(program.graph), "it has too many parameters and captured arrays")
    for parameter, given in zip(program.parameters, types):
        name, default = parameter.name, parameter.default
        _require(name.isidentifier() and not keyword.iskeyword(name), f"{name!r:.80} is no name for a parameter")
        _require(parameter.kind in binding.KINDS, f"the parameter {name} is of no known kind")
        if isinstance(given, ArrayType):
            fits = given == ArrayType(given.element, c_order(given.rank), not given.rank)
        else:
            fits = given in (BOOL, I64, F64)
        _require(fits, f"the parameter {name} cannot be of type {given}")
        _require(default is None or PYTHON_TYPES[type(default)] is given, f"the default of {name} has another type")
    for shape, given in zip(program.shapes, types[count:]):
        _require(isinstance(given, ArrayType) and given.dense and given.rank == len(shape), "a constant is mistyped")
        sizes_fit = all(size >= 0 for size in shape) and math.prod(size or 1 for size in shape) <= MAX_SIZE
        _require(sizes_fit, "a constant has an impossible shape")
    end = max((stored.end for stored in program.constants()), default=0)
    _require(end == len(program.data), "the constants' shapes and data disagree")
    binding.signature_of(program.description([]))  # it refuses a wrong order and repeated names


def _check_region(region: Region, depth: int, outermost: bool) -> None:
    _require(depth <= MOST_NESTING, "the graph is nested too deeply")
    for value in region.arguments:
        _check_type(value.type, 0)
    for before, op in zip([None, *region.ops], region.ops):
        _require(op.name in _OPERATIONS, f"the operation {op.name} is not allowed")
        _require(op.name != ("give" if outermost else "return"), f"the operation {op.name} is out of place")
        if op.name == "return":
            _require(before and before.name == "box" and before.results == op.operands, "a return must follow its box")
        elif op.name in ("box", "raise"):
            _require(op.name == "raise" or region.ops[-2:-1] == [op], "a box must be just before its return")
            _require(op.name == "raise" or region.ops[-1].name == "return", "a box must be just before its return")
            for value in op.operands:
                if not _is_object(value):
                    _check_type(value.type, 0)
            _check_materialisation(op.attributes.get("materialisation"), op.operands, op.name == "raise", 0)
        else:
            for value in (*op.operands, *op.results):
                _check_type(value.type, 0)
        if op.name == "gufunc":
            _check_product(op)
        if op.region is not None:
            _check_region(op.region, depth + 1, outermost)


def _is_object(value: Value) -> bool:
    return isinstance(value, Constant) and value.type == OBJECT


def _check_type(given: Type, depth: int) -> None:
    _require(given != OBJECT, "a Python object is out of place")
    _require(depth <= MOST_NESTING and not (isinstance(given, ArrayType) and given.rank > MOST_AXES), "a type is huge")
    for field in given.fields if isinstance(given, ListType) else ():
        _check_type(field, depth + 1)


def _check_product(op: Op) -> None:
    _require(op.attributes.get("name") == PRODUCT, f"the only gufunc allowed is {PRODUCT}")
    kinds = {(x.type.element, x.type.rank) if isinstance(x.type, ArrayType) else (BOOL, 0) for x in op.operands}
    fits = len(op.operands) == 3 and len(kinds) == 1 and all(x.kind in "fc" and rank == 2 for x, rank in kinds)
    _require(fits, "a product takes three real or complex matrices of one type")


def _named(materialisation: object, operands: Sequence[Value]) -> Name | None:
    match materialisation:
        case ("value", int(index)) if 0 <= index < len(operands):
            held = getattr(operands[index], "value", None)
            return held if isinstance(held, Name) else None
    return None


def _check_materialisation(
    materialisation: Materialisation | None, operands: Sequence[Value], is_error: bool, depth: int
) -> None:
    """Its form is for `verify` to check."""
    _require(depth <= MOST_NESTING, "a materialisation is nested too deeply")
    _require(not _named(materialisation, operands), "a class or function is out of place")
    kind, *items = materialisation if isinstance(materialisation, tuple) and materialisation else ("",)
    _require(kind == "call" or not is_error, "an error must be a call of its class")
    if kind == "call":
        called = _named(items.pop(0), operands) if items else None
        wanted, known = ("error", binding.ERRORS) if is_error else ("text", list(binding.TEXTS))
        _require(
            called and called.kind == wanted and called.name in known, "a materialisation calls what is not allowed"
        )
        most = len(items) if is_error or called == ("text", "join") else 2 if called == ("text", "format") else 1
        _require(len(items) <= most, "a materialisation's call has too many arguments")
    for item in items:
        if isinstance(item, tuple):
            _check_materialisation(item, operands, False, depth + 1)
