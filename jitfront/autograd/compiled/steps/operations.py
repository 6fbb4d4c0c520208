"""NumPy on tensors in a step: the same call on their arrays, whose results have the histories of all its operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitfront.autograd.compiled.steps import histories, objects, tensors
from jitfront.autograd.compiled.steps.tensors import NO_HISTORY, Parts, is_tensor, may_be_tensor, record_of, refuse
from jitfront.autograd.operations import CONSTANT
from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.autodiff.stops import is_stop
from jitfront.ir.graph import Value
from jitfront.library.arrays.elementwise import GRADIENT
from jitfront.library.arrays.operands import type_of
from jitfront.specialise import calls, containers
from jitfront.specialise.aborts import GiveUp, Restart, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import each_option
from jitfront.specialise.materialise import without_sizes
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.sources import sample
from jitfront.specialise.state import Registers, overriding
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    NativeList,
    Virtual,
    VirtualContainer,
    as_scalar,
    children,
    class_of,
    made_by,
    make_list,
    make_tuple,
    parts,
    tuple_items,
)


def holds_tensor(ctx: Context, value: Abstract) -> bool:
    """Whether it is one, or a tuple, list or slice with one."""
    if may_be_tensor(value):
        return True
    if isinstance(value, NativeList):
        return any(map(is_tensor, parts(ctx.decisions.list_items[value.site] or NONE)))
    if isinstance(value, External):
        return type(value.example) in (list, tuple) and any(type(x) in tensors.CLASSES for x in sample(value.example))
    is_list = isinstance(value, VirtualContainer) and value.cls is list
    if not is_list and tuple_items(value) is None and not made_by(value, slice):
        return False
    items = ctx.content(value).items if isinstance(value, VirtualContainer) else children(value)
    return any(holds_tensor(ctx, item) for item in items)


class Operands:
    """The tensors of one operation."""

    def __init__(self, ctx: Context, may_record: bool = True) -> None:
        self.ctx, self.recording = ctx, may_record and not tensors.is_paused(ctx)
        self.found: list[tuple[Abstract, Parts]] = []
        self.history: Abstract = NO_HISTORY

    def opened(self, value: Abstract) -> Abstract:
        """With arrays in place of tensors."""
        ctx = self.ctx
        if not holds_tensor(ctx, value):
            return value
        if isinstance(value, Choice):
            refuse("a list whose items are tensors on some paths only")
        if is_tensor(value):
            if isinstance(value, External):
                objects.guard_mode(ctx, value)
            self.found.append((value, own := histories.parts_of(ctx, value, self.recording)))
            if ctx.transforms and own.history != NO_HISTORY:
                refuse("a tensor that requires grad inside grad, vmap or the like")
            self._add(own.history)
            return own.data
        if made_by(value, slice):
            return Virtual(slice, tuple(map(self.opened, value.items)))
        if (items := containers.known_items(ctx, value)) is not None:
            return make_tuple(map(self.opened, items))
        with overriding(ctx, iterations=(*ctx.iterations, -1 - len(self.found))):
            arrays, history = children(ctx.call(Const(_open_each), value, Const(self.recording)))
        self._add(history)
        return arrays

    def _add(self, history: Abstract) -> None:
        if history not in (NO_HISTORY, self.history):
            self.history = self.ctx.call(Const(operator.or_), self.history, history)

    def call(self, function: Abstract, arguments: Sequence[Abstract], keywords: Registers, direct: bool) -> Abstract:
        """Call a function on arguments that have been `opened`."""
        if self.history == NO_HISTORY:
            return calls.call(self.ctx, function, arguments, keywords, direct)
        record_of(self.ctx).saved.update(own.counter for _, own in self.found)
        with _recorded(self.ctx):
            return calls.call(self.ctx, function, arguments, keywords, direct)

    def wrapped(self, result: Abstract) -> Abstract:
        """The result with tensors in place of its arrays, as `autograd.operations.wrapped` gives it in Python."""
        ctx = self.ctx
        if isinstance(result, Choice):
            return each_option(ctx, result, self.wrapped)
        if isinstance(result, Virtual) and tuple_items(result) is not None:
            return Virtual(result.maker, tuple(map(self.wrapped, result.items)))
        if isinstance(result, VirtualContainer) and result.cls is list:
            ctx.update(result, make_list(map(self.wrapped, ctx.content(result).items)))
            return result
        if isinstance(result, NativeList) or (result == NONE and self.history != NO_HISTORY):
            refuse("this operation on a tensor")
        number = as_scalar(result)
        if not (data := result if isinstance(result, Array) else number) or type_of(data).kind not in "biufc":
            return result
        history = self.history if type_of(data).kind in "fc" and not _is_stopped(data.value) else NO_HISTORY
        if number and number.python and history == NO_HISTORY:  # only inside a jitted call can it have one
            return result
        counter: Abstract = NONE
        for tensor, own in self.found if isinstance(result, Array) else ():
            if own.data == result:
                return tensor
            if isinstance(own.data, Array) and _root(own.data.value) is _root(data.value):
                counter = own.counter
        return Parts(result, history, counter).tensor()


@intrinsic
def _open(ctx: Context, item: Abstract, recording: Const) -> Abstract:
    operands = Operands(ctx, recording.value)
    return make_tuple([operands.opened(item), operands.history])


def _open_each(items: Any, recording: bool) -> Any:
    arrays, joined = [], 0
    for item in items:
        array, history = _open(item, recording)
        arrays.append(array)
        joined |= history
    return arrays, joined


overload(_open_each)(_open_each)


def _is_stopped(value: Value) -> bool:
    """Whether its gradient is stopped, as is that of an output that a `Function` marks as not differentiable."""
    op = value.op.yielded.op if isinstance(value.op, ops.Map) else value.op
    return op is not None and is_stop(op)


def _root(array: Value) -> Value:
    while reshape := (array := underlying(array)).made_by(ops.Reshape):
        array = reshape.array
    return array


@contextmanager
def _recorded(ctx: Context) -> Iterator[None]:
    """As inside `grad`. The operation cannot fall back, since Python would not know its operands' histories."""
    ctx.b.flush()
    try:
        with overriding(ctx, transforms=(*ctx.transforms, GRADIENT)), overriding(ctx.b, checks=None):
            yield
    except Unsupported as error:
        raise GiveUp(Reason.TENSOR_GRADIENT(error.why)) from None


def apply(
    ctx: Context, function: Any, arguments: Sequence[Abstract], keywords: Registers, direct: bool = False
) -> Abstract:
    """A function of NumPy's, an operator, or with a name the method of the first argument."""
    name = function if isinstance(function, str) else getattr(function, "__name__", "")
    operands = Operands(ctx, name not in CONSTANT)
    plain, named = [*map(operands.opened, arguments)], {key: operands.opened(x) for key, x in keywords.items()}
    targets = [keywords.get("out", NONE), *(arguments[function.nin :] if isinstance(function, np.ufunc) else ())]
    if (targets := [x for x in targets if x != NONE]) and operands.history != NO_HISTORY:
        refuse("`out` in an operation that needs a gradient")
    callee = ctx.call(Const(getattr), plain.pop(0), Const(name)) if isinstance(function, str) else Const(function)
    result = operands.wrapped(operands.call(callee, plain, named, direct))
    written = parts(make_tuple(targets)) if isinstance(function, np.ufunc) else []
    for counter in dict.fromkeys(own.counter for tensor, own in operands.found if tensor in written):
        objects.count_write(ctx, counter)
    return result


def converted(
    ctx: Context, function: Any, arguments: Sequence[Abstract], keywords: Registers, direct: bool
) -> Abstract:
    """A function that takes tensors as arrays or numbers. Only a jitted call does so without losing a gradient."""
    operands = Operands(ctx)
    plain, named = [*map(operands.opened, arguments)], {key: operands.opened(x) for key, x in keywords.items()}
    if operands.history == NO_HISTORY:
        return calls.call(ctx, Const(function), plain, named, direct)
    if not record_of(ctx).in_jitted_call:
        refuse("a tensor that requires grad as an array or a number")
    return operands.wrapped(operands.call(Const(function), plain, named, direct))


def leaving_jitted_call(ctx: Context, result: Abstract) -> Abstract:
    """A Python number loses its history here."""
    if tensors.is_computed(result) and class_of(result.items[0]) in (float, complex):
        return histories.stopped_data(ctx, result.items[0])
    if isinstance(result, Virtual) and tuple_items(result) is not None:
        return result.with_items(leaving_jitted_call(ctx, item) for item in result.items)
    return result


# Writes


def update(ctx: Context, function: Callable[..., Any], target: Abstract, operand: Abstract, direct: bool) -> Abstract:
    """An augmented assignment. As for NumPy's scalars, that to a tensor with no axes makes a new one."""
    operands = Operands(ctx)
    data, value = operands.opened(target), operands.opened(operand)
    own = operands.found[0][1] if is_tensor(target) else Parts(data)
    _check_writeable(ctx, target, own, operands)
    result = operands.call(Const(function), [data, value], {}, direct)
    if not isinstance(data, Array):
        if is_tensor(target):
            result = operands.call(ctx.call(Const(getattr), result, Const("astype")), [_dtype(ctx, data)], {}, False)
        return operands.wrapped(result)
    objects.count_write(ctx, own.counter)
    if is_tensor(target) and operands.history == own.history:
        return target
    record_of(ctx).spilled |= histories.possible_bits(ctx, operands.history)
    return Parts(data, operands.history).tensor()


def _dtype(ctx: Context, data: Abstract) -> Abstract:
    return ctx.call(Const(getattr), data, Const("dtype"))


def set_item(ctx: Context, target: Abstract, index: Abstract, item: Abstract, direct: bool) -> Abstract:
    operands = Operands(ctx)
    data, value = operands.opened(target), operands.opened(item)
    own = operands.found[0][1] if is_tensor(target) else Parts(data)
    _check_writeable(ctx, target, own, operands)
    if not isinstance(data, Array):
        refuse("a write to a tensor with no axes")
    if operands.history != own.history:
        _require_history(ctx, own, histories.possible_bits(ctx, operands.history))
    operands.call(Const(operator.setitem), [data, opened_index(ctx, index), value], {}, direct)
    objects.count_write(ctx, own.counter)
    return NONE


def opened_index(ctx: Context, index: Abstract) -> Abstract:
    if class_of(index) is list and holds_tensor(ctx, index):
        refuse("a list of tensors as an index")
    return Operands(ctx, may_record=False).opened(index)


def _check_writeable(ctx: Context, target: Abstract, own: Parts, operands: Operands) -> None:
    if operands.history == NO_HISTORY:
        return
    if own.counter != NONE:
        refuse("a write to the caller's tensor that needs a gradient")
    if not is_tensor(target) and isinstance(target, Array) and not record_of(ctx).in_jitted_call:
        refuse("a tensor that requires grad as an array or a number")


def _require_history(ctx: Context, target: Parts, bits: int) -> None:
    """Not all aliases of an array can be told of a new history, so it has to have that from where it is made."""
    if not bits & ~histories.certain_bits(ctx, target.history):
        return
    maker = _root(target.data.value).op if isinstance(target.data, Array) else None
    buffers = record_of(ctx).buffers
    if not isinstance(maker, ops.NewArray) or not bits & ~buffers.get(maker.location, 0):
        refuse("a write that gives a history to this array")
    buffers[maker.location] = buffers.get(maker.location, 0) | bits
    raise Restart


def as_buffer(ctx: Context, result: Abstract, since: int) -> Abstract:
    """A new array, which `_require_history` has asked for, with that history."""
    own = Parts(*result.items) if tensors.is_computed(result) else Parts(result)
    if not isinstance(own.data, Array) or own.data.element.kind not in "fc" or own.data.value.serial < since:
        return result
    if not isinstance(without_sizes(own.data.value).op, ops.NewArray):
        return result
    history = ctx.call(Const(operator.or_), own.history, Const(record_of(ctx).buffers[ctx.b.location]))
    return own._replace(history=history).tensor()
