"""Checks that a program is well formed, and can reach nothing of Python's but the listed errors and text."""

from __future__ import annotations

import keyword
import math
from collections.abc import Sequence

from jitfront.codegen.standalone import plans
from jitfront.export.saved import binding
from jitfront.export.saved.program import GUFUNCS, PRODUCT, Name, Program
from jitfront.ir import ops
from jitfront.ir.builder import known
from jitfront.ir.graph import Constant, Region, Value
from jitfront.ir.types import (
    BOOL,
    C128,
    F64,
    I64,
    MAX_SIZE,
    OBJECT,
    SCALAR_TYPES,
    TWINS,
    ArrayType,
    ListType,
    ScalarType,
    Type,
    c_order,
)
from jitfront.ir.verify import verify

SAVED_TYPES = (*SCALAR_TYPES, TWINS["intc"])  # which NumPy itself makes, and which elsewhere is read as i32

MOST_NESTING = 256
MOST_AXES = 64
MOST_WORDS = 16
_MOST_ARGUMENTS = {"format": 2, "str": 1, "repr": 1, "ascii": 1}

# The operations that a file may hold, by their names in the text form. This list is part of the file format.
_OPERATIONS = frozenset(
    """
    cast select complex bounded broadcast stretch alloc map fill reduce view reshape part sized dim stride writeable
    load store gufunc list_new list_length list_get list_set list_append list_reserve list_truncate same box block if
    loop for call apart stack_is_low break continue yield return give raise wide_word bitcast list_extend
    """.split()
).union(ops.ELEMENTWISE)


def check(program: Program) -> None:
    """Raise `ValueError` unless the program is fit to compile."""
    graphs = program.graph.with_callees()
    for graph in graphs:  # first, so that the verifier meets nothing huge
        _check_region(graph.body, 0, graph is program.graph)
    verify(program.graph)
    for op in (op for graph in graphs for op in graph.body.walk()):
        match op:
            case ops.Call():
                _require(op.function is not program.graph, "the first graph cannot be called")
            case ops.Gufunc():
                _check_gufunc(op)
            case ops.WideWord():
                _require(max(op.place, len(op.words)) <= MOST_WORDS, "an int is huge")
            case ops.Materialise():
                _check_calls(op.materialisation, op.values, isinstance(op, ops.Raise), 0)
    _check_parameters(program)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _check_parameters(program: Program) -> None:
    types = [value.type for value in program.graph.body.arguments]
    count = sum(len(x.leaves()) for x in program.parameters)
    _require(len(types) == count + len(program.shapes), "the graph does not take the parameters and constants")
    _require(plans.fits_the_stack(program.graph), "it has too many parameters and captured arrays")
    for name, kind, _, _ in program.parameters:
        _require(name.isidentifier() and not keyword.iskeyword(name), f"{name!r:.80} is no name for a parameter")
        _require(kind in binding.KINDS, f"the parameter {name} is of no known kind")
    for given in types[:count]:
        if isinstance(given, ArrayType):
            fits = given == ArrayType(given.element, c_order(given.rank), not given.rank)
        else:
            fits = given in (BOOL, I64, F64)
        _require(fits, f"a parameter cannot be of type {given}")
    for shape, given in zip(program.shapes, types[count:]):
        _require(isinstance(given, ArrayType) and given.dense and given.rank == len(shape), "a constant is mistyped")
        sizes_fit = all(size >= 0 for size in shape) and math.prod(size or 1 for size in shape) <= MAX_SIZE
        _require(sizes_fit, "a constant has an impossible shape")
    end = max((stored.end for stored in program.constants()), default=0)
    _require(end == len(program.data), "the constants' shapes and data disagree")
    binding.Binder(program.description([]), ValueError)  # it refuses a wrong order and repeated names


def _check_region(region: Region, depth: int, outermost: bool) -> None:
    _require(depth <= MOST_NESTING, "the graph is nested too deeply")
    for value in region.arguments:
        _check_type(value.type, 0)
    for before, op in zip([None, *region.ops], region.ops):
        _require(op.name in _OPERATIONS, f"the operation {op.name} is not allowed")
        _require(not isinstance(op, ops.Give if outermost else ops.Return), f"the operation {op.name} is out of place")
        if isinstance(op, ops.Return):
            _require(isinstance(before, ops.Box) and before.results == op.operands, "a return must follow its box")
            continue
        _require(not isinstance(before, ops.Box), "a box must be just before its return")
        values = [*op.operands, *op.results]
        if isinstance(op, ops.Materialise):
            values = [x for x in op.values if not (isinstance(x, Constant) and x.type == OBJECT)]
        for value in values:
            _check_type(value.type, 0)
        if op.region is not None:
            _check_region(op.region, depth + 1, outermost)


def _check_type(given: Type, depth: int) -> None:
    _require(given != OBJECT, "a Python object is out of place")
    _require(depth <= MOST_NESTING and not (isinstance(given, ArrayType) and given.rank > MOST_AXES), "a type is huge")
    element = given.element if isinstance(given, ArrayType) else given
    _require(not isinstance(element, ScalarType) or element in SAVED_TYPES, f"the type {element} is not allowed")
    for field in given.fields if isinstance(given, ListType) else ():
        _check_type(field, depth + 1)


def _check_gufunc(op: ops.Gufunc) -> None:
    _require(op.ufunc in GUFUNCS, f"the gufunc {op.ufunc!r:.80} is not allowed")
    element, kinds = op.array.array_type.element, [(x.array_type.element, x.array_type.rank) for x in op.operands]
    has_loop = element.kind in "fc" if op.ufunc == PRODUCT else element in (F64, C128)
    _require(has_loop and kinds == [(element, rank) for rank in GUFUNCS[op.ufunc]], f"{op.ufunc} takes other arrays")


def _named(item: ops.Materialisation, operands: Sequence[Value]) -> Name | None:
    held = known(operands[item[1]]) if item[0] == "value" and item[1] < len(operands) else None  # else a row's field
    return held if isinstance(held, Name) else None


def _check_calls(materialisation: ops.Materialisation, operands: Sequence[Value], is_error: bool, depth: int) -> None:
    _require(depth <= MOST_NESTING, "a materialisation is nested too deeply")
    _require(not _named(materialisation, operands), "a class or function is out of place")
    kind, *items = materialisation
    _require(kind == "call" or not is_error, "an error must be a call of its class")
    if kind == "call":
        called = _named(items.pop(0), operands)
        if called is None or (called.kind == "error") != is_error or not called.is_allowed:
            raise ValueError("a materialisation calls what is not allowed")
        if called.kind == "namedtuple":
            _require(len(items) == called.name.count(" "), "a named tuple needs an item for each field")
        most = _MOST_ARGUMENTS.get(called.name, len(items)) if called.kind == "text" else len(items)
        _require(len(items) <= most, "a materialisation's call has too many arguments")
    for item in items:
        if isinstance(item, tuple):
            _check_calls(item, operands, False, depth + 1)
