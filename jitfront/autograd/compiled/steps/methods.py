"""The attributes and methods of tensors in a step."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jitfront.autograd.compiled.steps import histories, objects, operations, tensors
from jitfront.autograd.compiled.steps.tensors import NO_HISTORY, Parts, is_tensor, record_of, refuse
from jitfront.autograd.graph import VersionCounter
from jitfront.autograd.tensor import DESCRIPTIONS, VIEWS, Tensor, dense_gradient
from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.builder import constant
from jitfront.ir.graph import Value
from jitfront.library.language.operators import truth_of
from jitfront.specialise.context import Context
from jitfront.specialise.control import each_option, either, only_if
from jitfront.specialise.materialise import box, pycall
from jitfront.specialise.raising import check
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.state import Registers
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    Object,
    Virtual,
    as_scalar,
)


def data_of(ctx: Context, tensor: Abstract) -> Abstract:
    """Its values, with no gradient."""
    return histories.parts_of(ctx, tensor, False).data


def _described(ctx: Context, tensor: Abstract) -> Abstract:
    """Its array, of which no element will be read."""
    return tensor.items[0] if isinstance(tensor, Virtual) else data_of(ctx, tensor)


def _history(ctx: Context, tensor: Abstract) -> Abstract:
    if isinstance(tensor, External):
        return NO_HISTORY if (number := objects.leaf_number(ctx, tensor)) is None else Const(1 << number)
    assert isinstance(tensor, Virtual)
    return Parts(*tensor.items).history


def get_attribute(ctx: Context, tensor: Abstract, name: str) -> Abstract | None:
    """None for one that the user may have set, which is read as any object's is."""
    if name in _METHODS or (callable(getattr(np.ndarray, name, None)) and not name.startswith("_")):
        return Virtual(getattr, (tensor, Const(name)))
    if name in DESCRIPTIONS:
        return ctx.call(Const(getattr), _described(ctx, tensor), Const(name))
    if name in VIEWS:
        return operations.apply(ctx, getattr, [tensor, Const(name)], {})
    if name == "data":
        return detach(ctx, tensor)
    if name == "grad":
        return objects.grad_of(ctx, tensor) if isinstance(tensor, External) else NONE
    if name in ("requires_grad", "is_leaf"):
        needs = ctx.call(Const(bool), _history(ctx, tensor))
        is_leaf = Const(True) if isinstance(tensor, External) else ctx.call(Const(operator.not_), needs)
        return needs if name == "requires_grad" else is_leaf
    if hasattr(Tensor, name) or not isinstance(tensor, External):
        refuse(f"the attribute {name} of a tensor")
    return None


def set_attribute(ctx: Context, tensor: Abstract, name: str, value: Abstract) -> Abstract | None:
    if isinstance(value, Choice) and name in ("grad", "data"):
        return each_option(ctx, value, lambda one: set_attribute(ctx, tensor, name, one) or NONE)
    if name == "data" and _is_own_data(ctx, tensor, value):  # as after `tensor.data -= ...`
        return NONE
    if not isinstance(tensor, External) or (hasattr(Tensor, name) and name not in ("grad", "data")):
        refuse(f"an assignment to the attribute {name} of a tensor")
    if name in ("grad", "data"):
        (_set_grad if name == "grad" else _set_data)(ctx, tensor, value)
        return NONE
    return None


def _is_own_data(ctx: Context, tensor: Abstract, value: Abstract) -> bool:
    array = _described(ctx, value) if is_tensor(value) else value
    return isinstance(array, Array) and array == _described(ctx, tensor)


def _require_like(ctx: Context, new: Array, tensor: External) -> None:
    """Python handles any other shape or dtype."""
    old = objects.array_of(ctx, tensor)
    if (new.element, new.rank) != (old.element, old.rank):
        refuse("an assignment that changes the dtype or the shape of a tensor")
    exit_unless(ctx, ctx.b.all(*map(ctx.b.equal, new.shape, old.shape)), Reason.CHANGED)


def _set_grad(ctx: Context, tensor: External, value: Abstract) -> None:
    if isinstance(value, External) and value == objects.grad_of(ctx, tensor):  # as after `tensor.grad *= ...`
        return
    if value != NONE:
        value = value if is_tensor(value) else construct(ctx, value)
        if isinstance(value, Virtual) and _history(ctx, value) != NO_HISTORY:
            refuse("a gradient that has a history")
        value = objects.made(ctx, value) if isinstance(value, Virtual) else value
        assert isinstance(value, External)
        _require_like(ctx, objects.array_of(ctx, value), tensor)
    objects.set_grad(ctx, tensor, value)


def _set_data(ctx: Context, tensor: External, value: Abstract) -> None:
    data, _, counter = construct(ctx, value).items
    _require_like(ctx, array := objects.as_array(ctx, data), tensor)

    def assign() -> None:
        objects.set_array(ctx, tensor, array)
        objects.store(
            ctx, tensor, "_counter", objects.new_instance(ctx, VersionCounter) if counter == NONE else counter
        )
        objects.store(ctx, tensor, "_base", NONE)

    if isinstance(underlying(array.value).op, ops.NewArray):
        return assign()
    only_if(ctx, ctx.b.invert(ctx.b.identical(box(ctx, array), objects.read(ctx.b, tensor, "_array"))), assign)


def construct(ctx: Context, data: Abstract, requires_grad: Abstract = Const(False)) -> Virtual:
    if requires_grad != Const(False) or (not is_tensor(data) and operations.holds_tensor(ctx, data)):
        refuse("a new leaf, or a tensor of tensors")
    if is_tensor(data):
        return detach(ctx, data)
    if (array := objects.as_array(ctx, data)).element.kind not in "biufc":
        refuse("a tensor of this dtype, or of several")
    return Parts(array).tensor()


def detach(ctx: Context, tensor: Abstract) -> Virtual:
    if ctx.policy.standalone and tensors.is_computed(tensor):  # it has no history, but may get a derivative
        return Parts(histories.stopped_data(ctx, tensor.items[0])).tensor()
    return histories.parts_of(ctx, tensor, False).tensor()


def _numpy(ctx: Context, tensor: Abstract) -> Abstract:
    operands = operations.Operands(ctx)
    data = operands.opened(tensor)
    if operands.history != NO_HISTORY:
        refuse("a tensor that requires grad as an array or a number")
    return objects.as_array(ctx, data)


def _of_values(name: str, ctx: Context, tensor: Abstract, *arguments: Abstract) -> Abstract:
    return ctx.call(ctx.call(Const(getattr), data_of(ctx, tensor), Const(name)), *arguments)


def _zero(ctx: Context, tensor: Abstract) -> Abstract:
    operations.set_item(ctx, tensor, Const(...), Const(0), False)
    return tensor


def _backward(ctx: Context, tensor: Abstract, gradient: Abstract = NONE, retain_graph: Abstract = NONE) -> Abstract:
    if ctx.policy.standalone:
        refuse("backward()")
    b, record, (data, history, _) = ctx.b, record_of(ctx), histories.parts_of(ctx, tensor, True)
    message = "cannot run backward from a tensor that does not require grad"
    check(ctx, truth_of(ctx, history), RuntimeError, message)
    if gradient == NONE:
        if isinstance(data, Array) and b.count(data.shape).low == b.count(data.shape).high == 1:
            loss = b.load(data.value, [0] * data.rank)
        elif number := as_scalar(data):
            loss = number.value
        else:
            refuse("backward() of anything but a scalar")
        seed: Value = constant(1, loss.scalar_type)
    else:
        given = objects.as_array(ctx, data_of(ctx, gradient) if is_tensor(gradient) else gradient)
        if not isinstance(data, Array) or not data.rank or given.rank != data.rank or given.element.kind == "c":
            refuse("backward() with this gradient")
        message = "the gradient must be real and of the tensor's shape"
        check(ctx, b.all(*map(b.equal, given.shape, data.shape)), RuntimeError, message)
        loss, seed = data.value, b.map(data.shape, lambda at: b.cast(b.load(given.value, at), data.element))
    possible, certain = histories.possible_bits(ctx, history), histories.certain_bits(ctx, history)
    certain |= 0 if isinstance(history, Const) else record.spilled
    leaves = {k: leaf for k, leaf in enumerate(objects.listed(ctx, "leaf")) if possible >> k & 1}
    arrays = {k: objects.array_of(ctx, leaf) for k, leaf in leaves.items()}
    gradients = {k: b.alloc(objects.gradient_type(array), array.shape) for k, array in arrays.items()}
    record.backwards.append(tensors.Backward(loss, seed, gradients, bool(ctx.constant(retain_graph, "retain_graph"))))
    record.is_open = False
    for k, leaf in leaves.items():
        accumulate = partial(_accumulate, ctx, leaf, Array(gradients[k], arrays[k].shape))
        if certain >> k & 1:
            accumulate()
        else:
            only_if(ctx, truth_of(ctx, ctx.call(Const(operator.and_), history, Const(1 << k))), accumulate)
    return NONE


def _accumulate(ctx: Context, leaf: External, gradient: Array) -> None:
    """It has no side exit, as Python could not finish a backward pass. NumPy's loop adds whatever is there already."""
    if objects.recalled(ctx, leaf, "_grad") != NONE:
        earlier = External(objects.read(ctx.b, leaf, "_grad"), leaf.example, None)

        def add() -> None:
            array = either(
                ctx,
                ctx.b.has_type(earlier.value, Tensor),
                lambda: Object(objects.read(ctx.b, earlier, "_array")),
                lambda: Object(box(ctx, Virtual(dense_gradient, (earlier,)))),
            )
            pycall(ctx, Virtual(np.add, (array, gradient, gradient)))

        only_if(ctx, ctx.b.invert(ctx.b.is_same(earlier.value, None)), add)
    objects.set_grad(ctx, leaf, objects.made(ctx, Parts(gradient).tensor()))


_METHODS: dict[str, Callable[..., Abstract]] = {
    "backward": _backward,
    "clone": lambda ctx, tensor: operations.apply(ctx, "copy", [tensor], {}),
    "detach": detach,
    "item": partial(_of_values, "item"),
    "numpy": _numpy,
    "tolist": partial(_of_values, "tolist"),
    "zero_": _zero,
}


def call_method(ctx: Context, name: str, arguments: Sequence[Abstract], keywords: Registers, direct: bool) -> Abstract:
    if name in _METHODS:
        return _METHODS[name](ctx, *arguments, **keywords)
    return operations.apply(ctx, name, arguments, keywords, direct)


def length(ctx: Context, tensor: Abstract) -> Abstract:
    return ctx.call(Const(len), _described(ctx, tensor))


def to_number(cls: Any, ctx: Context, tensor: Abstract) -> Abstract:
    """`float`, `int`, `bool` and the like."""
    return ctx.call(Const(cls), _of_values("item", ctx, tensor))
