"""Lowers the operations on strings and buffers."""

from __future__ import annotations

from collections.abc import Callable

from jitfront.codegen.llvm.emit import NULL, LLVMFunction, Val, integer
from jitfront.codegen.llvm.lower.context import Join, LoweringContext, lowers
from jitfront.codegen.llvm.lower.values import LoweredArray
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime import text
from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.graph import Effect, Op, Region, Value
from jitfront.ir.structure import usual_statements
from jitfront.ir.text_functions import BUFFER_CLASSES
from jitfront.ir.types import BOOL, MAX_SIZE, ScalarType

_IN_RANGE = f", !range !{{i64 0, i64 {MAX_SIZE + 1}}}"
_ITEMS = {"bytearray": py.BYTEARRAY_ITEMS, "array": py.TYPED_ITEMS, "memoryview": py.MEMORYVIEW_ITEMS}
_QUIET_ON_NUMBERS = (ops.If, ops.Block, ops.For, ops.Jump, ops.ListLength, ops.ListGet, ops.ListSet, ops.ListAppend)
_QUIET = (ops.Load, ops.Store, ops.Elements, ops.Failure)

# Memory


def _has_bits(function: LLVMFunction, word: Val, mask: int) -> Val:
    return function.value("i1", f"icmp ne {function.value(word.type, f'and {word}, {mask}')}, 0")


def _characters(function: LLVMFunction, string: Val) -> tuple[Val, Val]:
    """The address and stride of `ops.Contents`. The first word starts inside the object's header."""
    state = function.load("i32", string, py.STR_STATE)
    is_ascii, is_compact = (_has_bits(function, state, bit) for bit in (py.STR_IS_ASCII, py.STR_IS_COMPACT))
    data = function.offset(string, function.select(is_ascii, integer(py.ASCII_DATA), integer(py.WIDE_DATA)))
    if py.STR_MAY_BE_APART:
        pointer = function.select(is_compact, string, function.offset(string, py.WIDE_DATA))
        data = function.select(is_compact, data, function.load("ptr", pointer))
    shifted = function.value("i32", f"lshr {state}, {py.STR_WIDTH_SHIFT}")
    width = function.value("i64", f"zext {function.value('i32', f'and {shifted}, 7')} to i64")
    return function.offset(data, function.subtract(width, 4)), width


def _memory(op: ops.ObjectMemory, function: LLVMFunction, holder: Val) -> LoweredArray:
    stride = integer(op.result.array_type.element.itemsize)
    size = function.load("i64", holder, py.MEMORYVIEW_LENGTH if op.cls == "memoryview" else at.LENGTH, _IN_RANGE)
    if op.cls == "str":
        data, stride = _characters(function, holder)
    else:
        data = (
            function.load("ptr", holder, _ITEMS[op.cls]) if op.cls in _ITEMS else function.offset(holder, at.BYTES_DATA)
        )
    if op.cls == "memoryview":
        is_released = _has_bits(function, function.load("i32", holder, py.MEMORYVIEW_FLAGS), py.RELEASED)
        size = function.select(is_released, integer(0), size)
        stride = function.load("i64", holder, py.MEMORYVIEW_STRIDE)
    return LoweredArray(data, (size,), (stride,), NULL, integer(at.WRITEABLE * isinstance(op, ops.Elements)))


@lowers(ops.Contents, ops.Elements)
def _in_place(op: ops.ObjectMemory, context: LoweringContext) -> LoweredArray:
    if isinstance(op, ops.Elements):
        context.hold_gil()
    return _memory(op, context.function, context.register(op.value))


def invariant_memory(loop: Region) -> list[ops.ObjectMemory]:
    """Those of a loop's `contents` and `elements` that stay the same until it polls."""
    everything = list(loop.walk())
    if not (found := [op for op in everything if isinstance(op, ops.ObjectMemory)]):
        return []
    own = {*loop.arguments, *(x for op in everything for x in op.results)}
    own.update(x for op in everything if op.region for x in op.region.arguments)
    is_quiet = _leaves_buffers(loop)
    return [op for op in found if op.value not in own and (is_quiet or isinstance(op, ops.Contents))]


def hoist_memory(loop: Region, context: LoweringContext) -> set[Op]:
    """Lower those here, and give them."""
    function, found, lowered = context.function, invariant_memory(loop), dict[tuple[object, ...], LoweredArray]()
    for op in found:
        if (key := (op.value, op.cls, op.result.type)) not in lowered:
            if isinstance(op, ops.Elements):
                context.hold_gil()
            # The loop may test the object's class before it gets to the operation, and another may be smaller.
            holder, cls = context.registers([op.value, reference(BUFFER_CLASSES[op.cls])])
            is_one = function.compare("eq", function.load("ptr", holder, at.TYPE), cls)
            lowered[key] = _memory(op, function, function.select(is_one, holder, cls))
        context.values[op.result] = lowered[key]
    return set(found)


def _leaves_buffers(region: Region) -> bool:
    """Whether it runs no Python and frees no object, except on the way out of the graph."""
    for op in usual_statements(region):
        values = (*op.results, *(op.operands[1:] if isinstance(op, ops.ListOp) else op.operands))
        is_on_numbers = isinstance(op, _QUIET_ON_NUMBERS) and all(isinstance(x.type, ScalarType) for x in values)
        is_quiet = op.effect is Effect.PURE or isinstance(op, _QUIET) or is_on_numbers
        if not is_quiet:
            return False
    return True


# Functions

Rule = Callable[[ops.TextCall, LoweringContext], list[Val]]

_WITHOUT_GIL = ("equal", "equal_at", "compare", "number_in", "typecode")
_C_FUNCTIONS = {  # any other is a routine of the run-time
    "character": "PyUnicode_FromOrdinal",
    "has_at_end": "PyUnicode_Tailmatch",
    "count": "PyUnicode_Count",
    "replace": "PyUnicode_Replace",
}


@lowers(ops.Builtin, ops.DirectCall, ops.Update)
def _function(op: ops.TextCall, context: LoweringContext) -> None:
    if op.function not in _WITHOUT_GIL:
        context.hold_gil()
    for result, value in zip(op.results, _SPECIAL.get(op.function, _plain)(op, context)):
        context.define(result, value)


def _words(context: LoweringContext, values: list[Value]) -> list[Val]:
    function, registers = context.function, context.registers(values)
    return [function.value("i64", f"zext {x} to i64") if x.type == "i1" else x for x in registers]


def _plain(op: ops.TextCall, context: LoweringContext) -> list[Val]:
    """A C function ignores the upper half of a word that it takes as an `int`."""
    function, arguments = context.function, _words(context, op.operands)
    returns = "i64" if isinstance(op.result.type, ScalarType) else "ptr"
    if op.function in _C_FUNCTIONS:
        result = function.call(returns, _C_FUNCTIONS[op.function], *arguments)
    else:
        result = context.run(returns, getattr(text, op.function), *arguments)
    if op.function in ("find", "count"):  # which may copy the part, to give it the width of the whole
        context.fail_if(function.compare("slt", result, -1 if op.function == "find" else 0))
    if op.result.type is BOOL:
        return [function.compare("sgt", result, 0)]
    return [context.checked(result) if returns == "ptr" else result]


def _equal(op: ops.TextCall, context: LoweringContext) -> list[Val]:
    function, (a, b) = context.function, context.registers(op.arguments)
    answer, closer = Join(function, "compared", ["i1"]), function.new_block("compare")
    is_same, lengths = function.compare("eq", a, b), (function.load("i64", x, at.LENGTH) for x in (a, b))
    is_decided = function.value("i1", f"or {is_same}, {function.compare('ne', *lengths).text}")
    function.branch(is_decided, answer.add_source([is_same]), closer)
    function.block = closer
    answer.jump([context.ask(text.equal_at, a, 0, b)])
    return answer.enter()


def _append(op: ops.TextCall, context: LoweringContext) -> list[Val]:
    """The routine takes over a reference, which is the only one if this is the last use of a text that we have made."""
    function, (old, _, piece), (whole, room, added) = context.function, op.arguments, context.registers(op.arguments)
    if old in context.held and old not in context.lifetimes.after[op] and context.lifetimes.owner(piece) is not old:
        context.held.remove(old)
        whole = context.take(old)
    else:
        context.retain(whole, old.type)
    run = context.run if op.function == "append" else context.run_inline
    function.store(room, place := function.alloca("i64"))
    grown = context.checked(run("ptr", getattr(text, op.function), whole, place, added))
    return [grown, function.load("i64", place)]


def _hash(op: ops.TextCall, context: LoweringContext) -> list[Val]:
    return [context.run_inline("i64", text.hash_of, context.register(op.arguments[0]))]


def _call(op: ops.TextCall, context: LoweringContext) -> list[Val]:
    function, words = context.function, context.pass_words(*context.registers(op.arguments))
    outcome = context.run("ptr", text.call, words, len(op.arguments))
    return [outcome, function.compare("ne", function.load("i64", words), 0)]


def _typecode(op: ops.TextCall, context: LoweringContext) -> list[Val]:
    function, buffer = context.function, context.register(op.arguments[0])
    letter = function.load("i8", function.load("ptr", buffer, py.TYPED_DESCRIPTION))
    return [function.value("i64", f"zext {letter} to i64")]


_SPECIAL: dict[str, Rule] = {
    "equal": _equal,
    "append": _append,
    "append_character": _append,
    "hash": _hash,
    "call": _call,
    "typecode": _typecode,
}
