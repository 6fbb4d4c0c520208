"""The cost model that says whether compiled code would beat the interpreter.

Native arithmetic always does. But work on Python's objects gains less, and each call to Python has to box its operands
and check afterwards what has changed. So both sides are added up, weighted by `frequencies.py`.

Prices are nanoseconds, from microbenchmarks under CPython 3.11. They are constants, so that no verdict depends on a
clock. Only their ratios matter.
"""

from __future__ import annotations

import copy
import math
import operator
from collections import deque
from collections.abc import Sequence
from types import FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from jitfront import switches
from jitfront.frontend import protocol
from jitfront.frontend.cfg import Next
from jitfront.ir import ops
from jitfront.ir.analysis.cost import kernel_cost, scalar_cost
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.ops import Materialisation
from jitfront.ir.types import OBJECT, ArrayType, ListType
from jitfront.ir.words import from_words
from jitfront.records import NamedTuple
from jitfront.specialise.context import Context
from jitfront.specialise.frequencies import Frequencies, callee_of, probe_of, runs_python_function
from jitfront.specialise.makers import as_recarray, record_in
from jitfront.specialise.packages import is_sparse, is_standard
from jitfront.specialise.state import Position
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    Scalar,
    as_scalar,
    class_of,
    lift,
    made_by,
    options_of,
    parts,
    tuple_items,
)

MARGIN, WIDE_MARGIN = 1.25, 2.5
"""How many times its estimate the work on Python's objects may cost, with compiled code still ahead."""


class Estimate(NamedTuple):
    """Nanoseconds per call. What runs inside a call to Python counts the same on both sides."""

    python: float
    native: float
    on_objects: float
    """The part of `native` that goes into working on Python's objects. 0 if it only takes and returns them."""

    @property
    def pays(self) -> bool:
        return self.pays_with(MARGIN)

    def pays_with(self, margin: float) -> bool:
        if not (switches.cost_model and self.on_objects):
            return True
        return self.native + (margin - 1) * self.on_objects < self.python


def estimate(ctx: Context, body: Region) -> Estimate:
    """For a body that has just been specialised, and the guards in `ctx.entry`."""
    frequencies = Frequencies(ctx, body)
    python = _FRAME + sum(times * _interpreted(position) for position, times in frequencies.instructions())
    python += sum(count * _per_item(frequencies.instruction_of.get(op)) for op, count in frequencies.iterations.items())
    native, uses_objects = _NATIVE_ENTRY, False
    on_objects = sum(_on_objects(op, frequencies) for op in ctx.entry.region.ops)
    for op, times in frequencies.of_op.items():
        python += times * _PROBE * (isinstance(op, (ops.Find, ops.Insert)) or probe_of(op) is not None)
        python += times * _NEXT_KEY * isinstance(op, ops.Seek)
        python += times * _CHARACTER * (isinstance(op, ops.Load) and isinstance(op.array.op, ops.Contents))
        if isinstance(op, ops.Kernel):
            elements, work = _kernel(op, frequencies)
            python += times * elements * (work + _TEMPORARY_ELEMENT)
            native += times * (elements * work + _ALLOCATION * isinstance(op, ops.Map))
        elif price := _on_objects(op, frequencies):
            on_objects += times * price
            uses_objects |= not _is_at_the_boundary(op, times)
            if runs_python_function(op):
                native += times * _interpreted(frequencies.instruction_of[op])
        else:
            python += times * _COPY_OF_ITEMS * isinstance(op, (ops.ListExtend, ops.ListReplace))
            native += times * (_NATIVE_PROBE if probe_of(op) else _NATIVE.get(type(op), _SCALAR * scalar_cost(op)))
    return Estimate(python, native + on_objects, on_objects if uses_objects else 0.0)


# The interpreter

_FRAME = 35.0  # a call of a Python function
_INSTRUCTION = 1.2  # a load, a store or a jump
_NEXT, _NEXT_OF_ARRAY = 10.0, 50.0
_ITEM_IN_C = 2.5  # where a builtin loops, as in `sum(items)` or `items[:]`
_PROBE = 16.0  # hashing a key and finding it, whether an instruction or a builtin's loop does so
_NEXT_KEY = 4.0  # the extra for going over a table, and not a list
_CHARACTER, _JOINING = 8.0, 24.0  # the extra for reading one as an object; the operator `+` on text
_ITEM_COPIED_DEEPLY = 100.0
_COPY_OF_ITEMS = 40.0  # a short slice, which counts a reference to each item
_TEMPORARY_ELEMENT = 0.3  # NumPy's extra for each element, since it fuses nothing
_OPERATOR, _BUILTIN, _INSTANCE = 8.0, 25.0, 110.0
_NUMPY_SCALAR, _VIEW, _UFUNC, _NUMPY_FUNCTION = 50.0, 100.0, 450.0, 1200.0
_ON_WIDE_INTS, _SPARSE_FUNCTION = 35.0, 4000.0

_PRICED: list[tuple[float, list[Any]]] = [
    (1.0, [operator.truth, operator.not_, operator.is_, operator.is_not, protocol.load_cell, protocol.store_cell]),
    (4.0, [getattr, setattr, operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]),
    (8.0, [len, list.append, protocol.unpack]),
    (70.0, [range, min, max, enumerate, zip, protocol.build_dict, protocol.build_set, protocol.make_function]),
    (150.0, [sorted]),
]
_CALLS = {id(function): price for price, functions in _PRICED for function in functions}
_TIMES = (np.datetime64, np.timedelta64)
_CHEAP_IN_NUMPY = {id(x) for x in (np.zeros, np.empty, np.asarray)}


def _interpreted(position: Position) -> float:
    """What the interpreter spends on an instruction, apart from the loops and the user's functions inside it."""
    block, registers = position.basic_block, position.registers
    if position.step == len(block.instructions):
        if not isinstance(block.terminator, Next):
            return _INSTRUCTION
        is_over_array = any(isinstance(x, Array) for x in parts(registers.get(block.terminator.iterator, NONE)))
        return _NEXT_OF_ARRAY if is_over_array else _NEXT
    if (instruction := block.instructions[position.step]).opcode != "call":
        return _INSTRUCTION
    operands = (registers.get(x, NONE) if isinstance(x, str) else lift(x.value) for x in instruction.operands)
    function, *arguments = (options_of(operand)[0] for operand in operands)
    if made_by(function, getattr):  # a method of a builtin or of NumPy's
        return _UFUNC if str((class_of(function.items[0]) or object).__module__).startswith("numpy") else _BUILTIN
    return _called(function.value, arguments) if isinstance(function, Const) else _FRAME


def _per_item(position: Position | None) -> float:
    """What Python spends for each iteration of the library's loops in this instruction."""
    steps = position.basic_block.instructions[position.step :] if position else []
    callee = position.registers.get(str(steps[0].operands[0])) if position and steps and steps[0].operands else None
    return _ITEM_COPIED_DEEPLY if callee == Const(copy.deepcopy) else _ITEM_IN_C


def _called(function: Any, arguments: list[Abstract]) -> float:
    module = str(getattr(function, "__module__", ""))
    has_array = any(isinstance(x, Array) for x in arguments)
    if any(is_sparse(class_of(x)) for x in arguments) and (function is not getattr or Const("T") in arguments):
        return _SPARSE_FUNCTION
    if arguments and made_by(arguments[0], record_in, as_recarray):  # whose attributes are written in Python
        return _NUMPY_FUNCTION if function is getattr or function is setattr else 2 * _VIEW
    if module == "_operator" and len(arguments) == 2 and all(class_of(x) in _TIMES for x in arguments):
        return 2 * _UFUNC  # which has to find the units each time
    if isinstance(function, np.ufunc):
        return _UFUNC if has_array else _VIEW
    if module.startswith("numpy"):
        return _VIEW if id(function) in _CHEAP_IN_NUMPY or isinstance(function, type) else _NUMPY_FUNCTION
    if module == "_operator" and has_array:
        if function not in (operator.getitem, operator.setitem) or len(arguments) < 2:
            return _UFUNC
        index = tuple_items(arguments[1]) or arguments[1:2]
        is_element = isinstance(arguments[0], Array) and sum(map(bool, map(as_scalar, index))) == arguments[0].rank
        return _NUMPY_SCALAR if is_element else _VIEW if function is operator.getitem else _UFUNC
    if module == "_operator" and any(isinstance(x, Scalar) and not x.python for x in arguments):
        return _NUMPY_SCALAR if function is not operator.truth else _OPERATOR
    if module == "_operator" and any(class_of(x) is int and not as_scalar(x) for x in arguments):
        return _ON_WIDE_INTS
    if (function is operator.add or function is operator.iadd) and {*map(class_of, arguments)} in ({str}, {bytes}):
        return _JOINING
    if id(function) in _CALLS:
        return _CALLS[id(function)]
    if module == "_operator":
        is_lookup = function in (operator.getitem, operator.setitem) and dict in map(class_of, arguments[:1])
        return 2 * _OPERATOR if is_lookup or function is operator.contains else _OPERATOR
    return _INSTANCE if isinstance(function, type) and not is_standard(module) else _BUILTIN


# Native code

_NATIVE_ENTRY = 20.0
_SCALAR, _VECTOR_LANE = 0.15, 0.1  # for each addition that an operation is worth
_ALLOCATION = 20.0
_NATIVE_PROBE = 8.0
_SMALL_SIZE = 16.0  # a guess at an axis whose size is not known, low so that it promises little
_NATIVE: dict[type[Op], float] = {ops.Alloc: _ALLOCATION, ops.ListNew: 8.0, ops.Call: 15.0, ops.Gufunc: 100.0}


def _kernel(kernel: ops.Kernel, frequencies: Frequencies) -> tuple[float, float]:
    """The number of its elements, and the price of one."""
    work = 0.0
    for op in kernel.body.ops:
        work += math.prod(_kernel(op, frequencies)) if isinstance(op, ops.Kernel) else _VECTOR_LANE * kernel_cost(op)
    return math.prod(frequencies.likely(size, _SMALL_SIZE) for size in kernel.sizes), work


# Work on Python's objects

_READS = {"index": 8.0, "key": 4.0, "value": 4.0, "item": 22.0, "global": 22.0, "class": 14.0, "attribute": 24.0}
_IN_PLACE = 1.0  # a read in a loop, whose place is known or cached
_TESTS: dict[type[Op], float] = {
    ops.Write: 2.0,
    ops.Append: 5.0,
    ops.Pop: 2.0,
    ops.Splice: 10.0,
    ops.Swap: 1.0,
    ops.HasOwn: 2.0,
    ops.Find: 5.0,
    ops.Seek: 0.5,
    ops.Insert: 16.0,
    ops.Delete: 35.0,
    ops.Length: 0.3,
    ops.ListAppend: 1.5,  # CPython copies or repeats a list in as little
    ops.Equals: 8.0,
    ops.Elements: 0.3,
    **dict.fromkeys((ops.Builtin, ops.Update), 4.0),
    ops.DirectCall: 10.0,
    ops.Matches: 0.3,
    ops.Unbox: 0.3,
    ops.UnboxNumber: 1.0,
    ops.UnboxWords: 3.0,
    ops.Unchanged: 10.0,
    ops.FloatErrorsIgnored: 15.0,
    ops.FloatWarningsWanted: 25.0,
    ops.SpecialErrorsWanted: 700.0,
}
_ON_TEXT = {"append": 12.0, "append_character": 2.0, "character": 2.0, "equal": 2.0, "hash": 1.0}
_NUMBER, _NUMPY_NUMBER, _ARRAY = 12.0, 30.0, 60.0  # to box one
_SPARE_NUMBER, _SPARE_CONTAINER = 3.0, 15.0
_MATERIALISE, _COLLECTION, _CALL, _RECORD = 15.0, 35.0, 40.0, 90.0
_THUNK, _MAKER = 50.0, 300.0  # the frame that a fallback is called from; a function of ours that builds an object
_COPIED_ITEM, _LOOK_FOR_FINALISER = 6.0, 10.0
_SORTED_STRING = 200.0  # beyond CPython's sort, which has a comparison of its own for strings
_DIRECT = 18.0  # for the calls that `codegen/llvm/lower/containers.py` makes without a tuple of arguments
_CALLED_DIRECTLY = {
    **dict.fromkeys(map(id, (operator.setitem, operator.delitem, operator.contains, setattr)), _DIRECT),
    **dict.fromkeys(map(id, (object.__setattr__, set.add, set.discard, list.append)), _DIRECT),
    **dict.fromkeys(map(id, (deque.append, deque.appendleft, deque.pop, deque.popleft, deque.__getitem__)), 3.0),
}


def _on_objects(op: Op, frequencies: Frequencies) -> float:
    if isinstance(op, ops.Call) and op.function.name == "_merge_sort" and op.arguments[0].type == ListType((OBJECT,)):
        return _SORTED_STRING * frequencies.rows(op.arguments[0])
    if isinstance(op, ops.Read):
        return _IN_PLACE if op.is_in_place and frequencies.of_op.get(op, 1) != 1 else _READS[op.kind]
    if isinstance(op, ops.Builtin) and op.function in _ON_TEXT:
        return _ON_TEXT[op.function]
    if isinstance(op, ops.MayFinalise):
        return 0.0 if isinstance(op.value, Constant) else _LOOK_FOR_FINALISER
    if not isinstance(op, (ops.Box, ops.Pycall)):
        return _TESTS.get(type(op), 0.0)
    if isinstance(op, ops.Box) and frequencies.of_op.get(op, 1) != 1 and (price := _made_in_place(op)):
        return price
    callee = callee_of(op.materialisation, op.values)
    if type(callee) is MethodDescriptorType and callee.__objclass__ is np.ndarray:
        return 0.0  # the library's own choice for long rows, as in a sort
    if id(callee) in _CALLED_DIRECTLY:
        return _CALLED_DIRECTLY[id(callee)] + _materialised(op.materialisation[-1], op.values, frequencies)
    price = _MATERIALISE + _materialised(op.materialisation, op.values, frequencies)
    return price - _MAKER + _THUNK if runs_python_function(op) else price


def _made_in_place(op: ops.Box) -> float:
    """For what a loop makes with no table, often from a spare: a number, an instance, or a flat tuple or list."""
    kind, *items = op.materialisation
    if kind == "python" or callee_of(op.materialisation, op.values) is object.__new__:
        return _SPARE_NUMBER if kind == "python" else _SPARE_CONTAINER
    if is_named := callee_of(op.materialisation, op.values) is tuple.__new__:
        kind, *items = items[-1]
    if kind not in ("tuple", "list") or not all(item[0] in ("python", "value") for item in items):
        return 0.0
    if any(item[0] == "value" and op.values[item[1]].type is not OBJECT for item in items):
        return 0.0
    return (_SPARE_CONTAINER if kind == "tuple" and not is_named else _COLLECTION) + _SPARE_NUMBER * len(items)


def _is_at_the_boundary(op: Op, times: float) -> bool:
    """Whether it is only part of taking the arguments or returning a result, at a cost that no data can raise."""
    if isinstance(op, (ops.Pycall, ops.Change)) or (
        isinstance(op, ops.Box) and any(isinstance(x.type, ListType) for x in op.values)
    ):
        return False
    return times <= 1 or not isinstance(op, (ops.Box, ops.Read, ops.ListAppend))


def _materialised(materialisation: Materialisation, values: Sequence[Value], frequencies: Frequencies) -> float:
    kind, *items = materialisation
    if kind == "python":
        return _NUMBER
    if kind == "value":
        type = values[items[0]].type
        return 1.0 if type == OBJECT else _ARRAY if isinstance(type, ArrayType) else _NUMPY_NUMBER
    if kind in ("record", "last_record"):
        return _RECORD
    if kind in ("rows", "last_rows"):
        rows = values[items[0]]
        assert isinstance(rows.type, ListType)
        row = _materialised(items[1], [*values, *map(Value, rows.type.fields)], frequencies)
        return 4 * _COLLECTION + frequencies.rows(rows) * (row + _DIRECT)
    prices = [_materialised(item, values, frequencies) for item in items if isinstance(item, tuple)]
    if kind == "choice":
        return max(prices)
    if kind != "call":
        return _COLLECTION * (1 if kind == "tuple" else 2) + sum(prices)
    callee = callee_of(materialisation, values)
    if callee is from_words:
        return 3 * _NUMBER
    if callee is tuple or callee is list:  # a copy, as of the keys of a dict that a loop goes over
        prices.append(_COPIED_ITEM * frequencies.longest)
    return _CALL + _MAKER * isinstance(callee, FunctionType) + sum(prices)
