"""Lowers arrays, views and the launch of kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jitfront.codegen.llvm import scalars
from jitfront.codegen.llvm.emit import NULL, Function, Val, integer
from jitfront.codegen.llvm.kernels import emit_kernel
from jitfront.codegen.llvm.kernels.overlap import are_apart
from jitfront.codegen.llvm.lower.context import Context, Rules
from jitfront.codegen.llvm.lower.lifetimes import is_free_reshape
from jitfront.codegen.llvm.lower.values import (
    Array,
    byte_size,
    dense_strides,
    load_value,
    make_array,
    store_value,
    store_words,
)
from jitfront.codegen.runtime import arrays, strides
from jitfront.codegen.runtime import layout as at
from jitfront.ir.arrays import View
from jitfront.ir.graph import Op, Value

RULES = Rules()


def _registers(context: Context, values: Sequence[Value]) -> list[Val]:
    return [context.register(value) for value in values]


def _masked(function: Function, flags: Val, mask: int) -> Val:
    if flags.number is not None or not mask:
        return integer((flags.number or 0) & mask)
    return function.value("i64", f"and {flags}, {mask}")


def _spend_on_elements(context: Context, sizes: Sequence[Val]) -> None:
    count = integer(1)
    for size in sizes:
        count = context.function.multiply(count, size)
    context.spend(count)


@RULES.of("alloc", "map")
def _new(context: Context, op: Op) -> None:
    function, type = context.function, op.result.array_type
    sizes = tuple(_registers(context, op.operands))
    steps = dense_strides(function, type, sizes)
    zeroed = bool(op.attributes.get("zeroed"))
    if size := context.lifetimes.on_stack.get(op):
        data, header = function.alloca(f"[{size} x i8], align 16"), NULL
        if zeroed:
            context.clear(data, size)
    else:
        if zeroed:
            _spend_on_elements(context, sizes)
        described = (context.pass_words(*sizes, *steps), type.rank, type.element.dtype.num, type.element.itemsize)
        data = context.checked(context.run("noalias ptr", arrays.new, context.frame, *described, zeroed))
        header = function.offset(data, -at.HEADER)
    array = Array(data, sizes, steps, header, integer(at.ROOT | at.WRITEABLE))
    context.define(op.result, array)
    if op.name == "map":
        emit_kernel(context, op, array)


@RULES.of("fill")
def _fill(context: Context, op: Op) -> None:
    array, sizes = context.array(op.operands[0]), _registers(context, op.operands[1:])
    type = op.operands[0].array_type
    emit_kernel(
        context, op, make_array(context.function, type, array.header, array.data, array.flags, sizes, array.strides)
    )


@RULES.of("reduce")
def _reduce(context: Context, op: Op) -> None:
    result = emit_kernel(context, op, None)
    assert result is not None
    context.define(op.result, result)


@RULES.of("view")
def _view(context: Context, op: Op) -> None:
    function, view, type = context.function, View.of(op), op.result.array_type
    base = context.array(view.base)
    offset = integer(0)
    for start, stride in zip(_registers(context, view.starts), base.strides):
        offset = function.add(offset, function.multiply(start, stride))
    steps = [integer(0)] * type.rank
    for axis, base_axis, step in () if type.dense else view.links:
        steps[axis] = function.add(steps[axis], function.multiply(context.register(step), base.strides[base_axis]))
    flags = _masked(function, base.flags, 0 if view.readonly else at.WRITEABLE)
    data, sizes = function.offset(base.data, offset), _registers(context, view.sizes)
    context.define(op.result, make_array(function, type, base.header, data, flags, sizes, steps))


@RULES.of("part")
def _part(context: Context, op: Op) -> None:
    function, base = context.function, context.array(op.operands[0])
    data = function.offset(base.data, op.result.array_type.element.itemsize if op.attributes["imaginary"] else 0)
    context.define(op.result, replace(base, data=data, flags=_masked(function, base.flags, at.WRITEABLE)))


@RULES.of("sized")
def _sized(context: Context, op: Op) -> None:
    base, sizes = context.array(op.operands[0]), _registers(context, op.operands[1:])
    type = op.operands[0].array_type
    context.define(
        op.result, make_array(context.function, type, base.header, base.data, base.flags, sizes, base.strides)
    )


@RULES.of("reshape")
def _reshape(context: Context, op: Op) -> None:
    function, type, source_type = context.function, op.result.array_type, op.operands[0].array_type
    source, sizes = context.array(op.operands[0]), tuple(_registers(context, op.operands[1:]))
    if is_free_reshape(op):
        flags = _masked(function, source.flags, at.WRITEABLE)
        context.define(
            op.result, replace(source, sizes=sizes, strides=dense_strides(function, type, sizes), flags=flags)
        )
        return
    _spend_on_elements(context, sizes)
    words = context.words(byte_size(source_type, type))
    result = function.offset(words, byte_size(source_type))
    store_value(function, words, source, source_type)
    store_words(function, function.offset(result, at.VIEW_SIZES), sizes)
    arguments = (words, source_type.rank, result, type.rank, type.element.dtype.num, type.element.itemsize)
    context.checked(context.run("i64", strides.reshape, context.frame, *arguments))
    reshaped = load_value(function, result, type)
    assert isinstance(reshaped, Array)
    context.define(op.result, replace(reshaped, sizes=sizes))


@RULES.of("dim", "stride")
def _measure(context: Context, op: Op) -> None:
    array = context.array(op.operands[0])
    context.define(op.result, (array.sizes if op.name == "dim" else array.strides)[op.attributes["axis"]])


@RULES.of("writeable")
def _writeable(context: Context, op: Op) -> None:
    flag = _masked(context.function, context.array(op.operands[0]).flags, at.WRITEABLE)
    context.define(op.result, context.function.compare("ne", flag, 0))


@RULES.of("apart")
def _apart(context: Context, op: Op) -> None:
    context.define(op.result, are_apart(context, op))


def _element(context: Context, array: Value, indices: Sequence[Value]) -> Val:
    """An address for each axis, slowest first, so that a loop over the last index adds only to the last."""
    function, lowered = context.function, context.array(array)
    address = lowered.data
    for axis in array.array_type.order:
        index, stride = context.register(indices[axis]), lowered.strides[axis]
        if 0 in (index.number, stride.number):
            continue
        if stride.number is not None and stride.number > 0:
            address = function.value("ptr", f"getelementptr inbounds [{stride.number} x i8], {address}, {index}")
        else:
            distance = function.value("i64", f"mul nsw {index}, {stride.text}")
            address = function.value("ptr", f"getelementptr inbounds i8, {address}, {distance}")
    return address


@RULES.of("load")
def _load(context: Context, op: Op) -> None:
    address = _element(context, op.operands[0], op.operands[1:])
    tag = context.alias_tag(op)
    context.define(op.result, scalars.load_number(context.function, address, op.result.scalar_type, tag=tag))


@RULES.of("store")
def _store(context: Context, op: Op) -> None:
    array, value, *indices = op.operands
    address, tag = _element(context, array, indices), context.alias_tag(op)
    scalars.store_number(context.function, address, context.number(value), value.scalar_type, tag)
