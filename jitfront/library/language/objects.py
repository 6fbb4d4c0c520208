"""Finds the special methods of the user's classes, and of the models that stand for other classes."""

from __future__ import annotations

import inspect
from collections import deque
from types import FunctionType
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.cfg import Throw
from jitfront.helpers import WRAPPERS
from jitfront.ir.builder import reference
from jitfront.specialise import calls, class_attributes, registry
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.class_attributes import class_attribute, guard_class
from jitfront.specialise.context import Context
from jitfront.specialise.entry_guards import observe
from jitfront.specialise.keep_alive import is_variable
from jitfront.specialise.naming import unsupported_call
from jitfront.specialise.packages import is_sparse, is_standard
from jitfront.specialise.registry import TailCall, rule
from jitfront.specialise.side_exits import can_exit, exit_unless
from jitfront.specialise.sources import Attribute
from jitfront.specialise.state import EVERYTHING
from jitfront.specialise.texts import is_text_or_buffer
from jitfront.specialise.values import (
    MISSING,
    Abstract,
    Choice,
    Const,
    External,
    NativeRecord,
    Virtual,
    VirtualContainer,
    class_of,
    options_of,
)

_OF_SEQUENCES = ("__len__", "__getitem__", "__setitem__", "__delitem__", "__contains__")

MODELS: dict[Any, type] = {}
"""By the class of an object or the maker of a `Virtual`: a class whose methods are compiled in place of its own.

Only compiled code makes such objects, so the module that holds the model is always loaded by then.
"""


def user_class(value: Abstract) -> type | None:
    """The class of an instance or a named tuple, if it is one of the user's."""
    cls = class_of(value)
    is_instance = isinstance(value, (External, VirtualContainer, NativeRecord, Virtual))
    return cls if cls and is_instance and not is_standard(cls.__module__) else None


def check_class(ctx: Context, value: Abstract) -> None:
    """Python may have given an instance another `__class__`."""
    if EVERYTHING not in ctx.state.changed or not can_exit(ctx):
        return
    b, tag = ctx.b, value.tag if isinstance(value, Choice) else 0
    if options := [(k, x) for k, x in enumerate(options_of(value)) if isinstance(x, External) and user_class(x)]:
        tests = (b.any(b.invert(b.equal(tag, k)), b.has_type(x.value, class_of(x))) for k, x in options)
        exit_unless(ctx, b.all(*tests), Reason.CHANGED)


def guarded_member(ctx: Context, held: Any, field: str | None = None) -> Abstract:
    """The abstract value of what `guard_class` has fixed, or of the function in one of its fields."""
    source = ctx.entry.provenance.source_of(held)
    if field is not None:
        source = Attribute(source, field)
        held = ctx.entry.provenance.pin(getattr(held, field), source)
    if (known := ctx.entry.recall(memo := ("fixed", id(held)))) is None:
        known = ctx.entry.remember(memo, reference(held))
        ctx.entry.observed[known] = observe(ctx, known, held, source)
    return ctx.entry.observed[known]


def is_function(held: Any) -> bool:
    return isinstance(held, FunctionType) or type(held) in WRAPPERS


def modelled_method(receiver: Abstract, name: str) -> Const | None:
    if not isinstance(receiver, External | Virtual):
        return None
    key = receiver.maker if isinstance(receiver, Virtual) else class_of(receiver)
    model = MODELS.get(calls.sparse_attribute if is_sparse(key) and registry.is_known(calls.sparse_attribute) else key)
    method = class_attribute(model, name) if model else None
    return Const(method) if isinstance(method, FunctionType) else None


def special_method(ctx: Context, receiver: Abstract, name: str) -> Abstract | None:
    """A method such as `__len__` that a user's class defines in Python, or that the library models."""
    if is_text_or_buffer(receiver):
        return Const(held) if (held := vars(class_of(receiver)).get(name)) and name in _OF_SEQUENCES else None
    if class_of(receiver) is deque:
        return Const(vars(deque)[name]) if name in _OF_SEQUENCES else None
    if (cls := user_class(receiver)) is None:
        return modelled_method(receiver, name)
    check_class(ctx, receiver)
    if is_function(class_attribute(cls, name)) and (method := class_attributes.read_class(ctx, cls, name)):
        return method
    held = guard_class(ctx, cls, name)
    if held is MISSING or held is class_attribute(tuple if issubclass(cls, tuple) else object, name):
        return None
    if not is_function(held):
        raise Unsupported(Reason.OPERAND(receiver))
    return guarded_member(ctx, held)


@rule(calls.call_instance, splits=False)
def call_instance(ctx: Context, instance: Abstract, /, *arguments: Abstract, **keywords: Abstract) -> TailCall:
    if isinstance(instance, External) and inspect.isroutine(instance.example):  # one written in C or Cython
        raise Unsupported(unsupported_call(instance.example))
    if (method := special_method(ctx, instance, "__call__")) is None:
        raise Unsupported(Reason.NOT_CALLABLE(instance))
    return TailCall(method, (instance, *arguments), keywords)


def about_to_raise(ctx: Context) -> bool:
    """Whether what is being computed goes into a `raise`, so that building it can wait until then."""
    position = ctx.position
    block, live = position.activation.cfg.blocks[position.block], position.activation.structure.live[position.block]
    rest = list(enumerate(block.instructions))[position.step :]
    in_one_statement = all(x.target in live[step + 1] and not is_variable(x.target or "") for step, x in rest)
    return isinstance(block.terminator, Throw) and (in_one_statement or position.activation.library)
