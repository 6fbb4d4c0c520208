"""Making instances, and asking for classes."""

from __future__ import annotations

import abc
import dataclasses
import functools
import inspect
import operator
from types import UnionType
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import reference
from jitfront.ir.graph import Value
from jitfront.library.language.objects import about_to_raise, check_class
from jitfront.specialise import calls, iterators, native_records
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.builders import ObjectBuilder
from jitfront.specialise.class_attributes import guard_class
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.examples import is_readable
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.makers import caught_error
from jitfront.specialise.materialise import box
from jitfront.specialise.naming import title, unsupported_call
from jitfront.specialise.packages import is_standard
from jitfront.specialise.raising import fail_with
from jitfront.specialise.registry import Construction, TailCall, intrinsic, rule
from jitfront.specialise.side_exits import exit_if_possible_unless
from jitfront.specialise.state import EVERYTHING, overriding
from jitfront.specialise.values import (
    MISSING,
    NONE,
    Abstract,
    Choice,
    Const,
    External,
    NativeRecord,
    Object,
    Virtual,
    class_of,
    concrete,
    is_data,
    is_namedtuple,
    lift,
    made_by,
    parts,
    python_number,
    tuple_items,
)


@rule(calls.construct, splits=False)
def construct(ctx: Context, made: Const, /, *arguments: Abstract, **keywords: Abstract) -> Abstract | Construction:
    cls = made.value
    if issubclass(cls, BaseException) and not keywords and about_to_raise(ctx):
        return Virtual(cls, arguments)
    if is_namedtuple(cls):
        try:
            bound = inspect.signature(cls).bind(*arguments, **keywords).arguments
        except TypeError as error:
            fail_with(ctx, error)
        defaults = {name: lift(value) for name, value in cls._field_defaults.items()}
        if all(name in bound or is_data(defaults[name]) for name in cls._fields):
            return Virtual(cls, tuple((defaults | bound)[name] for name in cls._fields))
    elif _is_plain_class(ctx, cls):
        if guard_class(ctx, cls, "__init__") is not object.__init__:
            initialise = ctx.call(Const(getattr), made, Const("__init__"))
            with overriding(ctx, iterations=(*ctx.iterations, -1)):  # the call's own site is for its dict of keywords
                instance = ctx.call(Const(_new_instance), made)
            return Construction(TailCall(initialise, (instance, *arguments), keywords), Const(_initialised))
        if not arguments and not keywords:
            return native_records.initialised(ctx, ctx.call(Const(_new_instance), made))
    raise Unsupported(unsupported_call(cls))


def _is_plain_class(ctx: Context, cls: type) -> bool:
    if type(cls) not in (type, abc.ABCMeta) or inspect.isabstract(cls) or is_standard(cls.__module__):
        return False
    return guard_class(ctx, cls, "__new__") is object.__new__ and guard_class(ctx, cls, "__del__") is MISSING


@intrinsic
def _new_instance(ctx: Context, cls: Const) -> Abstract:
    if instance := native_records.new_instance(ctx, cls.value):
        return instance
    if not is_readable(example := object.__new__(cls.value)):
        raise Unsupported(Reason.SEEN_BY_PYTHON(f"an instance of {cls.value.__name__}", call=title(cls)))
    # A set of the calls, so that all levels of a recursion get the same stand-in, and can share a graph.
    calls_here = frozenset((id(at.activation.cfg.code), at.block, at.step) for at in ctx.position.chain())
    stand_in = ctx.decisions.stand_ins.setdefault((calls_here, ctx.iterations, cls.value), example)
    return External(box(ctx, Virtual(object.__new__, (cls,))), stand_in, None)


@intrinsic
def _initialised(ctx: Context, instance: Abstract, returned: Abstract) -> Abstract:
    if returned != NONE:
        ctx.call(Const(_require_none), returned)
    return native_records.initialised(ctx, instance)


def _require_none(returned: Any) -> None:
    if returned is not None:
        raise TypeError("__init__() should return None")


@rule(object.__init__)
def initialise_object(ctx: Context, instance: Abstract, /) -> Abstract:
    return NONE


@rule(dataclasses.replace, splits=1)
def replace(ctx: Context, instance: Abstract, /, **changes: Abstract) -> Abstract:
    cls: Any = class_of(instance)
    fields = guard_class(ctx, cls, "__dataclass_fields__") if hasattr(cls, "__dataclass_fields__") else {}
    if not fields or len(fields) != sum(field.init for field in dataclasses.fields(cls)):
        raise Unsupported(Reason.OPERAND(instance))
    kept = {name: ctx.call(Const(getattr), instance, Const(name)) for name in fields if name not in changes}
    return ctx.call(Const(cls), **changes, **kept)


@rule(type)
def type_(ctx: Context, value: Abstract, /) -> Abstract:
    if made_by(value, caught_error):
        return value.items[0]
    if (cls := class_of(value)) is None or iterators.is_iterator(value):
        raise Unsupported(Reason.OPERAND(value))
    check_class(ctx, value)
    return Const(cls)


@rule(isinstance, splits=False)
def isinstance_(ctx: Context, value: Abstract, classes: Abstract, /) -> Abstract:
    if isinstance(value, Choice) and not all(
        isinstance(x, External | NativeRecord) or x == NONE for x in value.options
    ):
        return split(ctx, [value], lambda one: isinstance_(ctx, one[0], classes))
    wanted = _classes(classes)
    if isinstance(value, Choice):  # as a test of the tag, from which the builder learns what it is in each branch
        check_class(ctx, value)
        others = (k for k, x in enumerate(value.options) if not _derives(ctx, class_of(x) or object, wanted).value)
        return python_number(ctx.b.all(*(ctx.b.invert(ctx.b.equal(value.tag, k)) for k in others)))
    if made_by(value, caught_error):
        return ctx.call(Const(issubclass), value.items[0], classes)
    is_view_or_method = class_of(value) is None and not isinstance(value, Object)
    if ctx.position.activation.library and (is_view_or_method or iterators.is_iterator(value)):
        return Const(False)  # the library never asks for their classes
    return _derives(ctx, concrete(type_(ctx, value)), wanted)


@rule(issubclass)
def is_subclass(ctx: Context, cls: Abstract, classes: Abstract, /) -> Abstract:
    if not isinstance(cls, Const) or not isinstance(cls.value, type):
        raise Unsupported(Reason.OPERAND(cls))
    return _derives(ctx, cls.value, _classes(classes))


def _derives(ctx: Context, cls: type, classes: tuple[Any, ...]) -> Const:
    """A class that does not derive from an abstract one may be registered with it at any time."""
    if not (found := issubclass(cls, classes)) and not (ctx.position.activation.library or ctx.policy.standalone):
        for base in (x for each in classes for x in (each.__args__ if type(each) is UnionType else [each])):
            if type(base) is abc.ABCMeta:
                _rely_on_unregistered(ctx, cls, base)
    return Const(found)


def _rely_on_unregistered(ctx: Context, cls: type, base: type) -> None:
    entry, key = ctx.entry, ("unregistered", cls, base)

    def holds(b: ObjectBuilder, question: Value) -> Value:
        return b.is_same(b.attribute_of(question, "answer"), False)

    if (question := entry.recall(key)) is None:
        question = entry.remember(key, reference(entry.provenance.make(_subclass_question, base, cls)))
        fact = f"is a subclass of {base.__name__}", False
        entry.guard(holds(entry, question), EntryGuard(Expects.FACT, entry.provenance.source_of(cls), fact))
    if EVERYTHING in ctx.state.changed:
        exit_if_possible_unless(ctx, holds(ctx.b, question), Reason.CHANGED)


class _Question(functools.partial[bool]):
    """Compiled code can read an attribute of it with no Python frame."""

    answer = property(operator.call)


def _subclass_question(base: type, cls: type) -> _Question:
    return _Question(vars(abc)["_abc_subclasscheck"], base, cls)


def _classes(classes: Abstract) -> tuple[Any, ...]:
    candidates = [part for part in parts(classes) if tuple_items(part) is None]
    if not all(isinstance(x, Const) and type(x.value) in (type, abc.ABCMeta, UnionType) for x in candidates):
        raise Unsupported(Reason.OPTION("these classes"))
    return tuple(concrete(x) for x in candidates)
