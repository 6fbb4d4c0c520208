"""Gives each call in a step that has a tensor among its operands the meaning that `Tensor` has for it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from jitfront.autograd.compiled.steps import backpropagation, holders, methods, objects, operations, tensors
from jitfront.autograd.compiled.steps.tensors import Record, is_tensor, may_be_tensor
from jitfront.autograd.compiled.trees import AbstractTree
from jitfront.autograd.conversions import HARMLESS
from jitfront.autograd.function import Function
from jitfront.autograd.stopping import stop_gradient
from jitfront.autograd.tensor import Tensor
from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir import ops
from jitfront.ir.graph import Region, next_serial
from jitfront.library.arrays.operands import is_sequence
from jitfront.library.language.objects import special_method
from jitfront.specialise import binding, calls
from jitfront.specialise.class_attributes import guard_class
from jitfront.specialise.context import Context
from jitfront.specialise.control import each_option
from jitfront.specialise.decisions import Verdict
from jitfront.specialise.makers import unwrapped
from jitfront.specialise.materialise import box
from jitfront.specialise.registry import overload
from jitfront.specialise.side_exits import can_exit, side_exit
from jitfront.specialise.state import Registers, overriding
from jitfront.specialise.values import (
    MISSING,
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    Object,
    Virtual,
    as_scalar,
    class_of,
    concrete,
    is_data,
    made_by,
    options_of,
    tuple_items,
)

_Call = Callable[[Context, Any, Sequence[Abstract], Registers, bool], Abstract | None]

_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor matmul".split()
_OF_ITERABLES = ("dist", "fsum", "prod", "sumprod")
_OF_SEQUENCES = "block choose column_stack concatenate dstack hstack multi_dot select stack vstack".split()
_OTHER_OPERATORS = "eq ne lt le gt ge neg pos invert abs".split()


class Step(Record):
    """The `Interceptor` that the specialiser shows each call first."""

    makes_buffer = False

    def call(
        self, ctx: Context, function: Abstract, arguments: Sequence[Abstract], keywords: Registers, direct: bool
    ) -> Abstract | None:
        if direct and ctx.b.location in self.buffers and not self.makes_buffer and _is_numpys(function):
            with overriding(self, makes_buffer=True):
                since = next_serial()
                return operations.as_buffer(ctx, calls.call(ctx, function, arguments, keywords, direct), since)
        if isinstance(function, Const):
            handle = _CALLS.get(id(function.value)) or _for_kind(function.value)
            return handle(ctx, function.value, arguments, keywords, direct) if handle else None
        if made_by(function, getattr) and may_be_tensor(function.items[0]):
            return _method(ctx, concrete(function.items[1]), [function.items[0], *arguments], keywords, direct)
        if made_by(function, unwrapped):  # a jitted function
            with overriding(self, in_jitted_call=True):
                result = calls.call(ctx, function.items[0], arguments, keywords, direct)
            return result if self.in_jitted_call else operations.leaving_jitted_call(ctx, result)
        if class_of(function) is FunctionType:  # a backward pass cannot follow a call to a graph
            ctx.decisions.fixed.add((Verdict.INLINE, binding.code_of(ctx, function)))
        return None

    def template_of(self, example: Any) -> Abstract | None:
        return holders.template(example)

    def needs_items(self, ctx: Context, sequence: Abstract) -> bool:
        if isinstance(sequence, External):
            return holders.is_model(sequence.example)
        return any(
            is_tensor(x) or (isinstance(x, External) and holders.is_model(x.example)) for x in ctx.reachable([sequence])
        )

    def enter_loop(self) -> None:
        self.events["loop"] += 1

    def can_resume(self) -> bool:
        return not self.is_open

    def finish(self, ctx: Context, body: Region) -> None:
        holders.refuse_new_attributes(ctx)
        objects.guard_distinct(ctx)
        backpropagation.complete(ctx, body)


def _is_numpys(function: Abstract) -> bool:
    """Whether it is a function of NumPy's, an operator, or a method of an array."""
    if not isinstance(function, Const):
        return made_by(function, getattr)
    return _for_kind(function.value) is not None or _CALLS.get(id(function.value)) is _operator


def _each_choice(handle: _Call) -> _Call:
    """Makes the call anew for each option of an argument that may be a tensor, and leaves it alone if none is."""

    def call(
        ctx: Context, target: Any, arguments: Sequence[Abstract], keywords: Registers, direct: bool
    ) -> Abstract | None:
        if not any(operations.holds_tensor(ctx, x) for x in (*arguments, *keywords.values())):
            return None
        choice = next((x for x in arguments if isinstance(x, Choice) and may_be_tensor(x)), None)
        if choice is None:
            return handle(ctx, target, arguments, keywords, direct)

        def given(option: Abstract) -> Abstract:
            if option == NONE and _for_kind(target) and can_exit(ctx):  # a `.grad` that should have been there
                side_exit(ctx, Reason.ERROR)
            narrowed = [option if x is choice else x for x in arguments]
            callee = Virtual(getattr, (narrowed.pop(0), Const(target))) if isinstance(target, str) else Const(target)
            return calls.call(ctx, callee, narrowed, keywords, direct)

        return each_option(ctx, choice, given)

    return call


_method = _each_choice(methods.call_method)
_converted = _each_choice(operations.converted)


@_each_choice
def _dispatched(ctx: Context, target: Any, arguments: Sequence[Abstract], named: Registers, direct: bool) -> Abstract:
    """NumPy looks for tensors inside a list only where it expects a sequence of arrays."""
    is_seen = target.__name__ in _OF_SEQUENCES or any(map(is_tensor, (*arguments, *named.values())))
    return (operations.apply if is_seen else operations.converted)(ctx, target, arguments, named, direct)


@_each_choice
def _of_numbers(ctx: Context, target: Any, arguments: Sequence[Abstract], named: Registers, direct: bool) -> Abstract:
    """As `Tensor.__float__`, which allows it once the graph has been freed."""
    record, is_harmless = tensors.record_of(ctx), target.__name__ in HARMLESS and any(map(is_tensor, arguments))
    is_plain = all(tensors.is_computed(x) or as_scalar(x) for x in arguments) and not named
    if not is_harmless and ((record.in_jitted_call and record.is_open) or not is_plain):
        return operations.converted(ctx, target, arguments, named, direct)
    for tensor in () if is_harmless or tensors.is_paused(ctx) else arguments:
        box(ctx, tensor)  # only so that `backpropagation` checks it
    numbers = [methods.to_number(float, ctx, x) if is_tensor(x) else x for x in arguments]
    return calls.call(ctx, Const(target), numbers, named, direct)


def _for_kind(target: Any) -> _Call | None:
    if isinstance(target, np.ufunc | type(np.sum)):
        return _dispatched
    if isinstance(target, MethodDescriptorType):
        return _converted if target.__objclass__ is np.ndarray else None
    if (module := getattr(target, "__module__", None)) == "math":
        return None if target.__name__ in _OF_ITERABLES else _of_numbers
    return _converted if module == "numpy" and target is not np.isscalar else None


def _is_operand(value: Abstract) -> bool:
    """Whether NumPy takes it. Any other class has its own meaning for an operator."""
    is_number = bool(as_scalar(value)) or value == NONE
    return is_number or is_tensor(value) or type(value) in (Array, Object, Choice) or is_sequence(value)


@_each_choice
def _operator(ctx: Context, target: Any, operands: Sequence[Abstract], _: Registers, direct: bool) -> Abstract | None:
    if not any(map(is_tensor, operands)) or not all(map(_is_operand, operands)):
        return None
    return operations.apply(ctx, target, operands, {}, direct)


@_each_choice
def _augmented(ctx: Context, target: Any, operands: Sequence[Abstract], _: Registers, direct: bool) -> Abstract | None:
    if not any(map(is_tensor, operands)) or not all(map(_is_operand, operands)) or is_sequence(operands[0]):
        return None
    if isinstance(operands[0], Choice):
        return each_option(ctx, operands[0], lambda one: ctx.call(Const(target), one, operands[1]))
    return operations.update(ctx, target, operands[0], operands[1], direct)


@_each_choice
def _get_item(ctx: Context, target: Any, operands: Sequence[Abstract], _: Registers, direct: bool) -> Abstract | None:
    container, index = operands
    if is_tensor(container):
        return operations.apply(ctx, target, [container, operations.opened_index(ctx, index)], {}, direct)
    if operations.holds_tensor(ctx, index) and (isinstance(container, Array) or is_sequence(container)):
        return ctx.call(Const(target), container, operations.opened_index(ctx, index))
    return None


@_each_choice
def _set_item(ctx: Context, target: Any, operands: Sequence[Abstract], _: Registers, direct: bool) -> Abstract | None:
    holder, key, value = operands
    if is_tensor(holder) or isinstance(holder, Array):
        return operations.set_item(ctx, holder, key, value, direct)
    if made_by(holder, binding.namespace) and holders.is_there(ctx, "global", holder.items[0], key, value):
        return NONE
    kind: ops.ReadKind = "index" if class_of(holder) is list else "item"
    if class_of(holder) in (list, dict) and holders.is_there(ctx, kind, holder, key, value):
        return NONE
    return _stored(ctx, target, operands, {}, direct)


def _named(ctx: Context, name: Abstract) -> str:
    return str(ctx.constant(name, "the attribute's name"))


def _get_attribute(
    ctx: Context, target: Any, operands: Sequence[Abstract], named: Registers, direct: bool
) -> Abstract | None:
    if list(operands[1:]) == [Const("__dict__")] and (found := holders.attributes(ctx, operands[0])):
        return found
    return _tensors_attribute(ctx, target, operands, named, direct) if operands and may_be_tensor(operands[0]) else None


@_each_choice
def _tensors_attribute(ctx: Context, _: Any, operands: Sequence[Abstract], __: Registers, ___: bool) -> Abstract | None:
    return methods.get_attribute(ctx, operands[0], _named(ctx, operands[1])) if is_tensor(operands[0]) else None


@_each_choice
def _set_attribute(
    ctx: Context, target: Any, operands: Sequence[Abstract], _: Registers, direct: bool
) -> Abstract | None:
    holder, name, value = operands
    if is_tensor(holder) and (done := methods.set_attribute(ctx, holder, _named(ctx, name), value)):
        return done
    if isinstance(holder, External) and isinstance(value, External) and is_data(name):
        is_property = hasattr(guard_class(ctx, type(holder.example), concrete(name)), "fset")
        is_plain = not is_property and not special_method(ctx, holder, "__setattr__")
        if is_plain and holders.is_there(ctx, "attribute", holder, name, value):
            return NONE
    return _stored(ctx, target, operands, {}, direct)


def _store_cell(ctx: Context, target: Any, operands: Sequence[Abstract], _: Registers, direct: bool) -> Abstract | None:
    if holders.is_there(ctx, "attribute", operands[0], Const("cell_contents"), operands[1]):
        return NONE
    return _stored(ctx, target, operands, {}, direct)


def _stored(ctx: Context, target: Any, operands: Sequence[Abstract], _: Registers, direct: bool) -> Abstract | None:
    is_display = target in (protocol.build_list, protocol.build_dict)
    if not (ctx.site in ctx.decisions.escaped if is_display else isinstance(operands[0], External)):
        return None
    given = [holders.storable(ctx, x) for x in operands]
    return None if given == list(operands) else calls.call(ctx, Const(target), given, {}, direct)


def _keyed(access: Callable[..., Abstract], otherwise: _Call | None = None) -> _Call:
    """For a function of a dict and a key, and perhaps a value."""

    def call(
        ctx: Context, target: Any, operands: Sequence[Abstract], named: Registers, direct: bool
    ) -> Abstract | None:
        if len(operands) in (2, 3) and (entry := holders.Entry.of(ctx, *operands[:2])):
            return access(entry, *operands[2:])
        return otherwise(ctx, target, operands, named, direct) if otherwise else None

    return call


def _contains(entry: holders.Entry) -> Abstract:
    return entry.ctx.call(Const(operator.is_not), entry.find(lambda: Const(MISSING)), Const(MISSING))


def _set_entry(entry: holders.Entry, value: Abstract) -> Abstract:
    entry.set(value)
    return NONE


def _stop_gradient(ctx: Context, _: Any, operands: Sequence[Abstract], named: Registers, __: bool) -> Abstract | None:
    tree = AbstractTree(ctx, [*operands, *named.values()][0])
    if not any(map(may_be_tensor, tree.leaves)):
        return None

    def stopped(leaf: Abstract) -> Abstract:
        return methods.detach(ctx, leaf) if is_tensor(leaf) else ctx.call(Const(stop_gradient), leaf)

    return tree.rebuild([each_option(ctx, leaf, stopped) for leaf in tree.leaves], 0)


@_each_choice
def _format(ctx: Context, _: Any, operands: Sequence[Abstract], __: Registers, ___: bool) -> Abstract | None:
    if len(operands) != 2 or not is_tensor(operands[0]) or not is_data(operands[1]) or not concrete(operands[1]):
        return None
    if methods.get_attribute(ctx, operands[0], "ndim") != Const(0):
        return None
    return ctx.call(Const(format), methods.call_method(ctx, "item", operands[:1], {}, False), operands[1])


@_each_choice
def _function(ctx: Context, target: Any, operands: Sequence[Abstract], named: Registers, direct: bool) -> Abstract:
    if any(operations.holds_tensor(ctx, x) and not is_tensor(x) for x in operands):
        tensors.refuse("a Function that is given tensors inside another object")
    result = operations.apply(ctx, target, operands, named)
    if any(x in operands for x in tuple_items(result) or [result] if is_tensor(x)):
        tensors.refuse("a Function that writes to a tensor")
    return result


def _id(ctx: Context, _: Any, operands: Sequence[Abstract], __: Registers, ___: bool) -> Abstract | None:
    is_callers = len(operands) == 1 and isinstance(operands[0], External) and is_tensor(operands[0])
    return Virtual(id, tuple(operands)) if is_callers else None


def _of_tensor(function: Callable[[Context, Abstract], Abstract]) -> _Call:
    """For a builtin of one argument."""

    def call(ctx: Context, _: Any, operands: Sequence[Abstract], keywords: Registers, __: bool) -> Abstract | None:
        return function(ctx, operands[0]) if len(operands) == 1 and is_tensor(operands[0]) and not keywords else None

    return _each_choice(call)


def _construct(ctx: Context, _: Any, arguments: Sequence[Abstract], keywords: Registers, __: bool) -> Abstract | None:
    if not arguments or len(options_of(arguments[0])) > 1 or len(arguments) + len(keywords) > 2:
        return None
    return methods.construct(ctx, *arguments, *keywords.values())


def _rows(tensor: Any) -> Iterator[Any]:
    return map(lambda place: tensor[place], range(len(tensor)))


overload(_rows)(_rows)


@_each_choice
def _iterating(
    ctx: Context, target: Any, operands: Sequence[Abstract], named: Registers, direct: bool
) -> Abstract | None:
    iterated = len(operands) if target is zip else 1
    if not any(map(is_tensor, operands[:iterated])):
        return None
    given = []
    for place, operand in enumerate(operands):
        with overriding(ctx, iterations=(*ctx.iterations, -2 - place)):
            given.append(ctx.call(Const(_rows), operand) if place < iterated and is_tensor(operand) else operand)
    return calls.call(ctx, Const(target), given, named, direct)


_HANDLERS: dict[Any, _Call] = {
    **{getattr(operator, f"__{name}__"): _operator for name in (*_ARITHMETIC, *_OTHER_OPERATORS)},
    **{getattr(operator, name): _operator for name in ("neg", "pos", "invert", "abs")},
    **{getattr(operator, f"__i{name}__"): _augmented for name in _ARITHMETIC},
    **{cls: _of_tensor(partial(methods.to_number, cls)) for cls in (float, int, bool, operator.truth, operator.not_)},
    **dict.fromkeys((list.append, protocol.build_list, protocol.build_dict), _stored),
    **dict.fromkeys((iter, zip, enumerate, list, tuple, sum, protocol.unpack), _iterating),
    abs: _operator,
    getattr: _get_attribute,
    len: _of_tensor(methods.length),
    format: _format,
    id: _id,
    vars: lambda ctx, _, operands, *__: holders.attributes(ctx, operands[0]) if operands else None,
    dict.get: _keyed(lambda entry, default=NONE: entry.find(lambda: default)),
    dict.setdefault: _keyed(lambda entry, default=NONE: entry.find(lambda: entry.set(default))),
    operator.contains: _keyed(_contains),
    operator.getitem: _keyed(holders.Entry.get, _get_item),
    operator.setitem: _keyed(_set_entry, _set_item),
    stop_gradient: _stop_gradient,
    protocol.store_cell: _store_cell,
    setattr: _set_attribute,
    Tensor: _construct,
    vars(Function)["apply"].__func__: _function,
}
_CALLS = {id(target): handle for target, handle in _HANDLERS.items()}
