"""Lowers everything that needs Python: objects, unboxing, materialisations and the ways to end a call."""

from __future__ import annotations

from collections.abc import Callable

from jitfront.codegen.llvm.emit import NULL, Val, integer
from jitfront.codegen.llvm.lower import in_place
from jitfront.codegen.llvm.lower.arrays import element_code
from jitfront.codegen.llvm.lower.containers import call_directly
from jitfront.codegen.llvm.lower.context import Join, LoweringContext, lowers, tagged
from jitfront.codegen.llvm.lower.materialise import encode
from jitfront.codegen.llvm.lower.restartable import ends_trial
from jitfront.codegen.llvm.lower.values import (
    Lowered,
    LoweredArray,
    byte_size,
    load_value,
    make_array,
)
from jitfront.codegen.runtime import arrays, boxes, filters, finalisers, frames, materialise, objects, wide_ints
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.ir import ops
from jitfront.ir.builder import known, reference
from jitfront.ir.graph import Constant, Op, Value
from jitfront.ir.text.parser import parse_type
from jitfront.ir.types import BOOL, I64, MAX_SIZE, OBJECT, PYTHON_TYPES, ArrayType, ScalarType, c_order

_PYTHON_CLASSES = {type: cls for cls, type in PYTHON_TYPES.items()}
_PYCALL_WORK = at.WORK_BUDGET // 32  # unknown, so assumed large: other threads get their turn at a poll


_ROUTINES: dict[type[Op], Callable[..., int]] = {  # for the operations that only pass their operands on
    ops.Equals: objects.equals,
    ops.FloatErrorsIgnored: objects.float_errors_ignored,
    ops.FloatWarningsWanted: filters.float_warnings_wanted,
    ops.SpecialErrorsWanted: filters.special_errors_wanted,
    ops.RecursionLimit: frames.recursion_limit,
    ops.StackIsLow: frames.stack_is_low,
}


@lowers(*_ROUTINES)
def _call_routine(op: Op, context: LoweringContext) -> Val:
    answer = context.run("i64", _ROUTINES[type(op)], *context.registers(op.operands))
    return context.function.compare("ne", answer, 0) if op.result.type is BOOL else answer


@lowers(ops.HasType)
def _has_type(op: ops.HasType, context: LoweringContext) -> Val:
    found = context.function.load("ptr", context.register(op.value), at.TYPE)
    return context.function.compare("eq", found, context.register(op.cls))


@lowers(ops.Read)
def _read(op: ops.Read, context: LoweringContext) -> Val:
    if op not in context.lifetimes.in_place and op.kind not in ("key", "value"):
        is_code = op.kind == "attribute" and known(op.key) == "__code__"
        routine = objects.read_code if is_code else getattr(objects, f"read_{op.kind}")
        return context.run("ptr", routine, *context.registers([op.holder, op.key, op.default]))
    found = in_place.read(op, context)
    if op.result not in context.lifetimes.borrowed:
        context.retain(found, OBJECT)
    return found


@lowers(ops.Length)
def _length(op: ops.Length, context: LoweringContext) -> Val:
    if not context.repeats and not op.of_set:
        return context.run("i64", objects.length, context.register(op.value))
    context.hold_gil()
    return context.function.load("i64", context.register(op.value), py.SET_USED if op.of_set else at.LENGTH)


@lowers(ops.MayFinalise)
def _may_finalise(op: ops.MayFinalise, context: LoweringContext) -> Val:
    if isinstance(op.value, Constant):  # which the variant holds
        return context.function.compare("ne", context.function.load("i64", context.frame, at.FINALISED), 0)
    return context.ask(finalisers.may_finalise, context.register(op.value))


@lowers(ops.Outdated)
def _outdated(op: ops.Outdated, context: LoweringContext) -> Val:
    """Each site has a bit of the frame, which is set when other code may have run. Only then does it ask Python."""
    function, bit = context.function, 1 << op.number % 63
    address, answer = function.offset(context.frame, at.RECHECKS), Join(function, "rechecked", ["i1"])
    due, look = function.load("i64", address), function.new_block("recheck")
    is_due = function.compare("ne", function.value("i64", f"and {due}, {bit}"), 0)
    function.branch(is_due, look, answer.add_source([integer(0, "i1")]), unlikely=True)
    function.block = look
    function.store(function.value("i64", f"xor {due}, {bit}"), address)
    encoded = encode(context, op)
    outcome = context.checked(context.run("i64", materialise.recheck, *encoded, cold=True))
    answer.jump([function.compare("eq", outcome, 2)])
    return answer.enter()[0]


@lowers(ops.Same)
def _same(op: ops.Same, context: LoweringContext) -> Val:
    function, a, b = context.function, op.first, op.second
    if not isinstance(a.type, ArrayType):
        return function.compare("eq", context.register(a), context.register(b))
    if (a.type.element, a.type.rank) != (b.array_type.element, b.array_type.rank):
        return integer(0, "i1")
    words = context.pass_words(*context.array(a).words, *context.array(b).words)
    return context.ask(arrays.same, words, function.offset(words, byte_size(a.type)), a.type.rank)


def _wanted(context: LoweringContext, type: ArrayType, op: ops.Matches) -> list[int]:
    """The table for `arrays.matches`. An array with exactly these flags matches at once; with -1 none does."""
    in_c_order, in_f_order = type.order == c_order(type.rank), type.order == c_order(type.rank)[::-1]
    flags = (at.NUMPY_C_ORDER if in_c_order else 0) | (at.NUMPY_F_ORDER if in_f_order else 0)
    flags = (flags | at.NUMPY_ALIGNED | (at.NUMPY_WRITEABLE if op.writeable else 0)) if flags else -1
    element, needed = element_code(context, type.element), 0 if op.unaligned else at.NUMPY_ALIGNED
    return [element, type.rank, int(op.writeable), int(type.dense), flags, needed, *type.order]


@lowers(ops.Matches)
def _matches(op: ops.Matches, context: LoweringContext) -> Val:
    type, value = parse_type(op.type), op.value
    if isinstance(type, ArrayType):
        table = context.function.module.table("i64", _wanted(context, type, op))
        return context.ask(arrays.matches, context.register(value), table, type.element.itemsize)
    if type is I64 and op.python:
        if not context.repeats:
            return context.ask(objects.is_small_int, context.register(value))
        return in_place.matches_int(op, context)
    assert isinstance(type, ScalarType)
    if type.kind in "mM":
        return context.ask(arrays.is_time, context.register(value), element_code(context, type))
    return _has_type(
        ops.HasType(value, reference(_PYTHON_CLASSES.get(type) if op.python else type.dtype.type)), context
    )


@lowers(ops.Unbox)
def _unbox(op: ops.Unbox, context: LoweringContext) -> Lowered:
    function, type, boxed = context.function, op.result.type, context.register(op.value)
    if isinstance(type, ArrayType):
        return _unbox_array(context, op, boxed, type)
    if type is I64 and op.python:
        context.hold_gil()
        return in_place.unbox_int(op, context) if context.repeats else function.call("i64", "PyLong_AsLongLong", boxed)
    if type is BOOL and op.python:
        return function.compare("eq", boxed, context.register(reference(True)))
    return load_value(function, function.offset(boxed, at.NUMBER), type)


@lowers(ops.UnboxNumber)
def _unbox_number(op: ops.UnboxNumber, context: LoweringContext) -> None:
    context.hold_gil()
    function, address = context.function, context.function.alloca("i64")
    form = context.run_inline("i64", boxes.unbox_number, context.register(op.value), address)
    is_int, whole = function.compare("eq", form, boxes.INT), function.load("i64", address)
    converted, bits = (function.value("double", f"{how} {whole} to double") for how in ("sitofp", "bitcast"))
    results = function.compare("ne", form, boxes.OBJECT), is_int, whole, function.select(is_int, converted, bits)
    context.values.update(zip(op.results, results))


@lowers(ops.UnboxWords)
def _unbox_words(op: ops.UnboxWords, context: LoweringContext) -> None:
    words = context.pass_words(*[integer(0)] * (count := len(op.results) - 1))
    context.define(op.results[0], context.ask(wide_ints.unbox, context.register(op.value), words, count))
    for place, result in enumerate(op.results[1:]):
        context.define(result, context.function.load("i64", words, 8 * place))


def _unbox_array(context: LoweringContext, op: ops.Unbox, boxed: Val, type: ArrayType) -> LoweredArray:
    function = context.function
    if op in context.lifetimes.repeated:
        header = context.checked(context.run("ptr", arrays.adopt, boxed, NULL))
    else:
        header = function.buffer(at.HEADER)
        if op.result in context.lifetimes.borrowed:
            function.store_words(header, [integer(1), boxed])  # its count never falls to 0, so nothing else is read
        else:
            context.run("ptr", arrays.adopt, boxed, header)
    sizes_at, strides_at = function.load("ptr", boxed, at.ARRAY_SIZES), function.load("ptr", boxed, at.ARRAY_STRIDES)
    in_range = f", !range !{{i64 0, i64 {MAX_SIZE + 1}}}"
    sizes = [function.load("i64", sizes_at, 8 * axis, in_range) for axis in range(type.rank)]
    strides = [function.load("i64", strides_at, 8 * axis) for axis in range(0 if type.dense else type.rank)]
    flags = integer(at.ROOT | (at.WRITEABLE if op.writeable else 0))
    return make_array(function, type, header, function.load("ptr", boxed, at.ARRAY_DATA), flags, sizes, strides)


def _described(context: LoweringContext, array: Value) -> tuple[Val, int, int]:
    """The arguments of the run-time's routines on one array."""
    type = array.array_type
    return context.pass_words(*context.array(array).words), element_code(context, type.element), type.rank


@lowers(ops.Unchanged)
def _unchanged(op: ops.Unchanged, context: LoweringContext) -> Val:
    return context.ask(arrays.unchanged, *_described(context, op.array))


@lowers(ops.Box, ops.Pycall)
def _build(op: ops.Box | ops.Pycall, context: LoweringContext) -> Val | None:
    materialisation = op.materialisation
    if isinstance(op, ops.Box) and context.repeats and in_place.is_simple(materialisation, op.values):
        in_place.build(op, context)
        return None
    if context.unit.is_restartable and ends_trial(op):
        context.checked(context.run("i64", frames.commit, cold=True))
    if result := call_directly(context, op):
        return result
    if isinstance(op, ops.Pycall) and op in context.lifetimes.repeated:
        context.charge(integer(_PYCALL_WORK))
    only = op.values[materialisation[1]] if materialisation[0] == "value" else None
    if only is not None and isinstance(only.type, ArrayType):
        result = context.run("ptr", arrays.box, *_described(context, only))
    else:
        routine = materialise.pycall if isinstance(op, ops.Pycall) and not context.deferrals else materialise.box
        result = context.run("ptr", routine, *encode(context, op))
    return context.checked(result)


@lowers(ops.Raise)
def _raise(op: ops.Raise, context: LoweringContext) -> None:
    encoded = encode(context, op)
    context.run("void", materialise.throw, *encoded, cold=True)
    context.finish_with(NULL)


@lowers(ops.Exit)
def _exit(op: ops.Exit, context: LoweringContext) -> None:
    encoded = encode(context, op)
    context.finish_with(context.run("ptr", materialise.prepare_call, *encoded, cold=True))


@lowers(ops.Return)
def _return(op: ops.Return, context: LoweringContext) -> None:
    context.finish_with(context.take(op.value))


@lowers(ops.Plain)
def _plain(op: ops.Plain, context: LoweringContext) -> None:
    context.finish_with(tagged(at.RUN_PLAIN))
