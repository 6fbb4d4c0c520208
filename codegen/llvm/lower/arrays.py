"""Lowers arrays, views and the launch of kernels."""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.codegen.llvm import scalars
from jitfront.codegen.llvm.emit import NULL, LLVMFunction, Val, integer
from jitfront.codegen.llvm.lower.context import LoweringContext, lowers
from jitfront.codegen.llvm.lower.lifetimes import is_free_reshape
from jitfront.codegen.llvm.lower.values import Lowered, LoweredArray, byte_size, load_value, make_array
from jitfront.codegen.llvm.renderer import Launcher
from jitfront.codegen.runtime import arrays, strides
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.schedule.overlap import apart_program
from jitfront.codegen.schedule.parameters import dense_strides
from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.graph import Value
from jitfront.ir.types import LogicalType, ScalarType


def _masked(function: LLVMFunction, flags: Val, mask: int) -> Val:
    if flags.number is not None or not mask:
        return integer((flags.number or 0) & mask)
    return function.value("i64", f"and {flags}, {mask}")


def element_code(context: LoweringContext, type: ScalarType) -> int:
    """How the run-time finds a dtype: by its number, or else among the graph's constants."""
    if isinstance(type, LogicalType):
        return -1 - context.constant_index(reference(type.private_dtype))
    return type.dtype.num


@lowers(ops.Alloc, ops.Map)
def _new(op: ops.Alloc | ops.Map, context: LoweringContext) -> None:
    function, type = context.function, op.result.array_type
    sizes = context.registers(op.sizes)
    steps = dense_strides(function.multiply, type, sizes)
    zeroed = isinstance(op, ops.Alloc) and op.zeroed
    if size := context.lifetimes.on_stack.get(op):
        data, header = function.buffer(size, 16), NULL
        if zeroed:
            context.clear(data, size)
    else:
        if zeroed:
            context.spend(function.product(sizes))
        element = element_code(context, type.element)
        described = (context.pass_words(*sizes, *steps), type.rank, element, type.element.itemsize)
        data = context.checked(context.run("noalias ptr", arrays.new, *described, zeroed))
        header = function.offset(data, -at.HEADER)
    context.define(op.result, LoweredArray(data, sizes, steps, header, integer(at.ROOT | at.WRITEABLE)))
    if isinstance(op, ops.Map):
        _kernel(op, context)


@lowers(ops.Fill, ops.Reduce)
def _kernel(op: ops.Kernel, context: LoweringContext) -> None:
    launcher = Launcher(context)
    context.values.update(zip(op.results, launcher.run(context.unit.schedules.program_for(op, launcher))))


@lowers(ops.View)
def _view(op: ops.View, context: LoweringContext) -> Lowered:
    function, base, type = context.function, context.array(op.base), op.result.array_type
    offset = integer(0)
    for start, stride in zip(context.registers(op.starts), base.strides):
        offset = function.add(offset, function.multiply(start, stride))
    steps = [integer(0)] * type.rank
    if not type.dense:
        for (axis, base_axis), step in zip(op.links, context.registers(op.steps)):
            steps[axis] = function.add(steps[axis], function.multiply(step, base.strides[base_axis]))
    flags = _masked(function, base.flags, 0 if op.readonly else at.WRITEABLE)
    data, sizes = function.offset(base.data, offset), context.registers(op.sizes)
    return make_array(function, type, base.header, data, flags, sizes, steps)


@lowers(ops.Part)
def _part(op: ops.Part, context: LoweringContext) -> Lowered:
    function, base = context.function, context.array(op.base)
    data = function.offset(base.data, op.result.array_type.element.itemsize if op.imaginary else 0)
    return base._replace(data=data, flags=_masked(function, base.flags, at.WRITEABLE))


@lowers(ops.Reinterpret)
def _reinterpret(op: ops.Reinterpret, context: LoweringContext) -> Lowered:
    function, base = context.function, context.array(op.base)
    data, flags = function.offset(base.data, op.offset), _masked(function, base.flags, at.WRITEABLE)
    sizes, steps = context.registers(op.sizes), context.registers(op.strides)
    return make_array(function, op.result.array_type, base.header, data, flags, sizes, steps)


@lowers(ops.Sized)
def _sized(op: ops.Sized, context: LoweringContext) -> Lowered:
    base, sizes, type = context.array(op.base), context.registers(op.sizes), op.base.array_type
    return make_array(context.function, type, base.header, base.data, base.flags, sizes, base.strides)


@lowers(ops.Reshape)
def _reshape(op: ops.Reshape, context: LoweringContext) -> Lowered:
    function, type, source_type = context.function, op.result.array_type, op.array.array_type
    source, sizes = context.array(op.array), context.registers(op.sizes)
    if is_free_reshape(op):
        flags = _masked(function, source.flags, at.WRITEABLE)
        steps = dense_strides(function.multiply, type, sizes)
        return source._replace(sizes=sizes, strides=steps, flags=flags)
    context.spend(function.product(sizes))
    words = context.words(byte_size(source_type, type))
    result = function.offset(function.store_words(words, source.words), byte_size(source_type))
    function.store_words(function.offset(result, at.VIEW_SIZES), sizes)
    arguments = (words, source_type.rank, result, type.rank, element_code(context, type.element), type.element.itemsize)
    context.checked(context.run("i64", strides.reshape, *arguments))
    reshaped = load_value(function, result, type)
    assert isinstance(reshaped, LoweredArray)
    return reshaped._replace(sizes=sizes)


@lowers(ops.Dim, ops.Stride)
def _measure(op: ops.Dim | ops.Stride, context: LoweringContext) -> Lowered:
    array = context.array(op.array)
    return (array.sizes if isinstance(op, ops.Dim) else array.strides)[op.axis]


@lowers(ops.Writeable)
def _writeable(op: ops.Writeable, context: LoweringContext) -> Lowered:
    flag = _masked(context.function, context.array(op.array).flags, at.WRITEABLE)
    return context.function.compare("ne", flag, 0)


@lowers(ops.Apart)
def _apart(op: ops.Apart, context: LoweringContext) -> Lowered:
    launcher = Launcher(context)
    return launcher.run(apart_program(op, launcher))[0]


def _element_address(context: LoweringContext, array: Value, indices: Sequence[Value]) -> Val:
    """It adds one axis at a time, slowest first, so that LLVM can hoist all but the last out of an inner loop."""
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


@lowers(ops.Load)
def _load(op: ops.Load, context: LoweringContext) -> Lowered:
    address = _element_address(context, op.array, op.indices)
    tag = context.alias_tag(op)
    return scalars.load_number(context.function, address, op.result.scalar_type, tag=tag)


@lowers(ops.Store)
def _store(op: ops.Store, context: LoweringContext) -> None:
    address, tag = _element_address(context, op.array, op.indices), context.alias_tag(op)
    scalars.store_number(context.function, address, context.number(op.value), op.value.scalar_type, tag)
