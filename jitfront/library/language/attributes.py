"""`getattr`, `setattr` and `super`: what an attribute means, for each kind of value."""

from __future__ import annotations

import enum
from collections import _tuplegetter, deque  # type: ignore[attr-defined]
from collections.abc import Hashable
from functools import cached_property, partial
from types import ClassMethodDescriptorType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from jitfront.codegen.layout_checks import own_names
from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.graph import Value
from jitfront.library.arrays import views
from jitfront.library.language.objects import (
    check_class,
    guarded_member,
    is_function,
    modelled_method,
    special_method,
    user_class,
)
from jitfront.library.language.reshaping import set_shape
from jitfront.library.primitives import unsupported
from jitfront.specialise import calls, class_attributes, external_writes, externals, native_records, registry
from jitfront.specialise.aborts import GiveUp, Unsupported
from jitfront.specialise.builders import ObjectBuilder
from jitfront.specialise.class_attributes import class_attribute, defines, guard_class
from jitfront.specialise.containers import present
from jitfront.specialise.context import Context
from jitfront.specialise.control import each_group, each_option, split
from jitfront.specialise.examples import is_constant
from jitfront.specialise.externals import ABSENT
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.makers import caught_error
from jitfront.specialise.packages import is_sparse, is_standard
from jitfront.specialise.raising import fail_with
from jitfront.specialise.registry import TailCall, rule
from jitfront.specialise.values import (
    MISSING,
    NONE,
    TABLES,
    UNBOUND,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    NativeRecord,
    Virtual,
    VirtualContainer,
    bound_method,
    class_of,
    concrete,
    describe,
    is_data,
    is_namedtuple,
    lift,
    made_by,
)

_CONTAINERS = (list, tuple, deque, *TABLES)
_HOOKS = ("__getattribute__", "__getattr__", "__setattr__")


def _is_generator(cls: type | None) -> bool:
    """The test of the module comes first, since importing `np.random` takes as long as compiling a small function."""
    return cls is not None and "random" in str(cls.__module__) and cls in (np.random.Generator, np.random.RandomState)


def _way_to(name: str, option: Abstract) -> Hashable:
    """Equal for the options of a choice whose attribute is reached by the same code, as an inherited one is."""
    if not isinstance(option, External) or option.source or not (cls := user_class(option)):
        return id(option)
    is_plain = all(class_attribute(cls, hook) is class_attribute(object, hook) for hook in _HOOKS)
    held = class_attribute(cls, name)
    is_shared = held is MISSING or type(held) in (FunctionType, property, MemberDescriptorType)
    return (option.value, id(held), bool(cls.__dictoffset__)) if is_plain and is_shared else id(option)


def _representative(ctx: Context, value: Choice, name: str) -> External:
    """One option that stands for all, which have the same `_way_to` the attribute."""
    options = [x for x in value.options if isinstance(x, External)]
    for option in options:
        ctx.decisions.groups.merge(options[0].example, option.example)
        for fixed in (*_HOOKS, name):
            guard_class(ctx, type(option.example), fixed)
    return options[0]


def _replace_fields(self: Any, /, **changes: Any) -> Any:
    if not all([name in self._fields for name in changes]):
        unsupported(Reason.OPTION, "an unknown field")
    return type(self)(*[changes.get(name, value) for name, value in zip(self._fields, self)])


_NAMEDTUPLE_METHODS = {"_replace": _replace_fields, "_asdict": lambda self: dict(zip(self._fields, self))}


def _bind(ctx: Context, held: Any, receiver: Abstract | None, cls: type, name: str) -> Abstract | TailCall:
    """What a class's attribute gives, seen from an instance or (with no `receiver`) from the class."""
    if receiver and held is class_attribute(object, "__class__"):
        return Const(cls)
    if receiver and name in _NAMEDTUPLE_METHODS and getattr(held, "__module__", None) == "collections":
        return bound_method(Const(_NAMEDTUPLE_METHODS[name]), receiver)
    if is_function(held):
        return bound_method(guarded_member(ctx, held), receiver) if receiver else guarded_member(ctx, held)
    if type(held) in (staticmethod, classmethod):
        function = guarded_member(ctx, held, "__func__")
        return function if isinstance(held, staticmethod) else bound_method(function, Const(cls))
    if type(held) is property and receiver and held.fget:
        if class_attribute(cls, "__getattr__") is MISSING:  # which an AttributeError in the getter would lead to
            return TailCall(guarded_member(ctx, held, "fget"), (receiver,), {})
    if isinstance(held, _tuplegetter) and isinstance(receiver, Virtual):
        return receiver.items[int(held.__reduce__()[1][0])]
    if type(held) is ClassMethodDescriptorType and registry.meaning_of(held):
        return bound_method(Const(held), Const(cls))
    if receiver and defines(held, "__get__") and registry.meaning_of(held):
        return bound_method(Const(held), receiver)
    is_descriptor = defines(held, "__get__")
    if held is MISSING or (is_descriptor and (receiver or not is_constant(held))):
        raise Unsupported(Reason.ATTRIBUTE(name, f"the class {cls.__name__}"))
    return class_attributes.read_class_variable(ctx, cls, name) or guarded_member(ctx, held)


def _instance_attribute(ctx: Context, receiver: Abstract, name: str) -> Abstract | TailCall:
    check_class(ctx, receiver)
    value = _representative(ctx, receiver, name) if isinstance(receiver, Choice) else receiver
    cls = class_of(value) or object
    if guard_class(ctx, cls, "__getattribute__") not in (object.__getattribute__, tuple.__getattribute__):
        raise Unsupported(Reason.COMPUTED_ATTRIBUTE(value))
    member = class_attributes.read_class(ctx, cls, name) if isinstance(value, External) else None
    held = class_attribute(cls, name) if member else guard_class(ctx, cls, name)
    described = defines(held, "__get__") and not isinstance(held, MemberDescriptorType)
    if isinstance(value, VirtualContainer | NativeRecord) and not (described and defines(held, "__set__")):
        return present(ctx, native_records.field(ctx, value, name), UNBOUND, partial(_unset, ctx, held, value, name))
    if isinstance(value, External) and not described:
        return externals.read_attribute(ctx, value, name)
    if isinstance(value, External) and not defines(held, "__set__") and cls.__dictoffset__:
        if name in own_names(value.example):
            raise Unsupported(Reason.CONSTRUCT(f"an attribute that hides {cls.__name__}.{name}"))

        def not_hidden(b: ObjectBuilder) -> Value:
            return b.invert(b.test(ops.HasOwn(value.value, reference(name))))

        class_attributes.rely_on(ctx, value, name, not_hidden, EntryGuard(Expects.NO_OWN_ATTRIBUTE, value.source, name))
    return bound_method(member, receiver) if member else _bind(ctx, held, receiver, cls, name)


def _unset(ctx: Context, held: Any, instance: VirtualContainer | NativeRecord, name: str) -> Abstract:
    """An attribute that the instance lacks, where its class has what is `held`."""
    cls = instance.cls
    if held is MISSING or type(held) is MemberDescriptorType:
        return ABSENT
    is_cached = type(held) is cached_property and held.attrname == name and cls.__dictoffset__
    if is_cached and guard_class(ctx, cls, "__getattr__") is MISSING and ctx.position.activation.resumable:
        native_records.set_field(ctx, instance, name, value := ctx.call(guarded_member(ctx, held, "func"), instance))
        return value
    found = _bind(ctx, held, instance, cls, name)
    assert not isinstance(found, TailCall)  # only a property gives one
    return found


def _descriptor(cls: type, name: str) -> Any:
    """NumPy's scalars share the rules of its arrays."""
    held = class_attribute(cls, name)
    shared = class_attribute(np.ndarray, name) if issubclass(cls, np.generic) and held is not MISSING else MISSING
    return held if shared is MISSING else shared


def _traceback_of(error: BaseException) -> object:
    return error.__traceback__


def _attribute(ctx: Context, value: Abstract, name: str) -> Abstract | TailCall:
    """`ABSENT` if the object has none."""
    if isinstance(value, Array) and name in ("ndim", "shape", "dtype"):  # most of what the library asks for
        return ctx.call(Const(getattr(np.ndarray, name)), value)
    cls, found = class_of(value), None
    if isinstance(value, Const) and isinstance(value.value, ModuleType):  # the library's own, which needs no guard
        return lift(getattr(value.value, name))
    if made_by(value, caught_error) and name == "__traceback__":
        return Virtual(_traceback_of, (value,))
    if made_by(value, views.array_flags):
        return views.read_flag(ctx, value.items[0], name)
    if made_by(value, slice, range) and name in ("start", "stop", "step"):
        return value.items[("start", "stop", "step").index(name)]
    if made_by(value, super):
        return _inherited(ctx, concrete(value.items[0]), value.items[1], name)
    if modelled_method(value, name) or (_is_generator(cls) and registry.meaning_of(getattr(cls, name, None))):
        return Virtual(getattr, (value, Const(name)))
    if isinstance(value, Virtual) and (method := modelled_method(value, "__getattr__")):
        return ctx.call(method, value, Const(name))
    if isinstance(value, External) and is_sparse(cls):
        return ctx.call(Const(calls.sparse_attribute), value, Const(name))
    fields = getattr(cls, "_fields", ()) if is_namedtuple(cls) and not user_class(value) else ()
    if isinstance(value, Virtual) and name in fields:  # one of NumPy's named results
        return value.items[fields.index(name)]
    if isinstance(value, Const) and isinstance(value.value, type):
        found = _of_class(ctx, value.value, name)
    elif cls and user_class(value) and not issubclass(cls, BaseException):
        found = _instance_attribute(ctx, value, name)
    elif isinstance(value, External) and cls not in _CONTAINERS:
        found = _of_standard_object(ctx, value, name)
    elif cls and (is_data(value) or cls is np.ufunc) and not callable(class_attribute(cls, name)):
        found = _of_constant(concrete(value), name)
    elif cls and (cls.__module__ in ("builtins", "numpy", "array") or cls in _CONTAINERS):
        found = _of_builtin(ctx, value, cls, name)
    if found is None:
        raise Unsupported(Reason.MODULE_ATTRIBUTE(name) if cls is ModuleType else Reason.ATTRIBUTE(name, value))
    return found


def _of_class(ctx: Context, owner: type, name: str) -> Abstract | TailCall | None:
    if type(held := class_attribute(owner, name)) is ClassMethodDescriptorType and registry.meaning_of(held):
        return bound_method(Const(held), Const(owner)) if owner is held.__objclass__ else None
    if is_standard(owner.__module__) and is_constant(held := getattr(owner, name, MISSING)):
        return Const(held)
    if isinstance(owner, enum.EnumMeta) and name in owner.__members__:
        return Const(owner.__members__[name])
    of_metaclass = class_attribute(type(owner), name)
    is_hidden = class_attribute(owner, name) is not MISSING and not defines(of_metaclass, "__set__")
    if of_metaclass is not MISSING and not is_hidden:
        return None
    return _bind(ctx, guard_class(ctx, owner, name), None, owner, name)


def _of_standard_object(ctx: Context, value: External, name: str) -> Abstract | None:
    """A module, a function or a namespace."""
    is_module = isinstance(value.example, ModuleType)
    if is_module and is_standard(value.example.__name__):
        getattr(value.example, name, None)  # NumPy imports its submodules at their first use
    if (held := class_attribute(type(value.example), name)) is not MISSING:
        if not registry.meaning_of(held):
            return None
        return bound_method(Const(held), value) if callable(held) else ctx.call(Const(held), value)
    found = externals.read_attribute(ctx, value, name)
    return None if found == ABSENT and is_module else found


def _of_constant(owner: Any, name: str) -> Abstract | None:
    held = lift(getattr(owner, name, MISSING))
    may_change = isinstance(owner, enum.Enum) and name not in ("name", "value")
    return held if held == ABSENT or (is_data(held) and not may_change) else None


def _of_builtin(ctx: Context, value: Abstract, cls: type, name: str) -> Abstract | None:
    descriptor = _descriptor(cls, name)
    if descriptor is MISSING and not cls.__dictoffset__:
        return ABSENT
    if type(descriptor) is staticmethod:
        return Const(descriptor.__func__)
    if callable(descriptor):
        return Virtual(getattr, (value, Const(name)))
    return ctx.call(Const(descriptor), value) if registry.meaning_of(descriptor) else None


@rule(super)
def super_(ctx: Context, cls: Abstract, receiver: Abstract, /) -> Abstract:
    own = user_class(receiver)
    if not isinstance(cls, Const) or own is None or cls.value not in own.__mro__:
        raise Unsupported(Reason.OPERAND(receiver))
    return Virtual(super, (cls, receiver))


def _inherited(ctx: Context, after: type, receiver: Abstract, name: str) -> Abstract | TailCall:
    cls = class_of(receiver) or object
    for base in cls.__mro__[cls.__mro__.index(after) + 1 :]:
        held = guard_class(ctx, base, name)
        if name in vars(base):
            return _bind(ctx, held, receiver, cls, name)
    raise Unsupported(Reason.ATTRIBUTE(name, "super()"))


def _name(ctx: Context, name: Abstract) -> str:
    if not isinstance(text := ctx.constant(name, "the attribute's name"), str):
        raise Unsupported(Reason.IN_PLACE_OF(name, "a name"))
    return text


def _or_else(ctx: Context, value: Abstract, found: Abstract, name: str, default: Abstract | None) -> Abstract:
    def missing() -> Abstract:
        if (cls := user_class(value)) and guard_class(ctx, cls, "__getattr__") is not MISSING:
            raise Unsupported(Reason.COMPUTED_ATTRIBUTE(value))
        return default or each_option(ctx, value, lacks)

    def lacks(one: Abstract) -> Abstract:
        fail_with(ctx, AttributeError(f"{describe(one)!r} object has no attribute {name!r}"))

    return present(ctx, found, ABSENT, missing)


def _method_in(name: str, option: Abstract) -> Hashable:
    """Equal for the instances that have one function for this method, in whatever way they are held."""
    cls = user_class(option) if isinstance(option, External | NativeRecord) else None
    if cls and class_attribute(cls, "__getattribute__") is object.__getattribute__:
        return id(held) if type(held := class_attribute(cls, name)) is FunctionType else None
    return None


def _shared_method(ctx: Context, receiver: Choice, name: str) -> Abstract:
    """The receiver stays a choice, so that the method is compiled once."""
    functions: list[Abstract] = []

    def look_up(part: Abstract) -> Abstract:
        found = _instance_attribute(ctx, part, name)
        if isinstance(found, TailCall) or not made_by(found, MethodType) or found.items[1] != part:
            raise Unsupported(Reason.CONSTRUCT(f"an attribute that hides the method {name}"))
        functions.append(found.items[0])
        return NONE

    for option in receiver.options:
        guard_class(ctx, class_of(option) or object, name)
    each_group(ctx, receiver, partial(_way_to, name), look_up)
    return bound_method(functions[0], receiver)


def _is_one_group(value: Choice, name: str) -> bool:
    return len({_way_to(name, option) for option in value.options}) == 1


@rule(getattr, splits=False)
def get_attribute(
    ctx: Context, value: Abstract, name: Abstract, default: Abstract | None = None, /
) -> Abstract | TailCall:
    if isinstance(name, Choice):
        return each_option(ctx, name, lambda one: ctx.call(Const(getattr), value, one, *([default] if default else [])))
    text = _name(ctx, name)
    if isinstance(value, Choice) and not _is_one_group(value, text):
        rest = [name, default] if default else [name]

        def of_part(part: Abstract) -> Abstract:
            if isinstance(part, Choice) and _method_in(text, part.options[0]):
                return _shared_method(ctx, part, text)
            return ctx.call(Const(getattr), part, *rest)

        return each_group(ctx, value, lambda option: _method_in(text, option) or _way_to(text, option), of_part)
    found = _instance_attribute(ctx, value, text) if isinstance(value, Choice) else _attribute(ctx, value, text)
    if isinstance(found, TailCall) and default is not None:
        raise Unsupported(Reason.OPTION("a property and a default", call="getattr()"))
    return found if isinstance(found, TailCall) else _or_else(ctx, value, found, text, default)


@registry.overload(hasattr)
def has_attribute(value: Any, name: str, /) -> bool:
    return getattr(value, name, MISSING) is not MISSING


@rule(calls.method_of, splits=False)
def method_of(ctx: Context, receiver: Abstract, name: Const) -> Abstract:
    if isinstance(receiver, Choice):
        return split(ctx, [receiver], lambda one: method_of(ctx, one[0], name))
    return modelled_method(receiver, name.value) or Const(_descriptor(class_of(receiver) or object, name.value))


@rule(object.__setattr__, splits=2)
def store_attribute(ctx: Context, target: Abstract, name: Abstract, value: Abstract, /) -> Abstract | TailCall:
    text, cls = _name(ctx, name), class_of(target)
    if text == "__class__" or (cls is FunctionType and text in ("__code__", "__defaults__", "__kwdefaults__")):
        raise GiveUp(Reason.SET_ATTRIBUTE(text, target))  # which the code from here on takes for granted
    if text == "names" and isinstance(target, Const) and isinstance(target.value, np.dtype):
        raise GiveUp(Reason.SET_ATTRIBUTE(text, target))  # likewise, and this dtype is only a copy of the array's
    if target == NONE:  # as an option of a choice, which is hardly ever taken
        fail_with(ctx, AttributeError(f"'NoneType' object has no attribute {text!r}"))
    is_instance = isinstance(target, External | VirtualContainer | NativeRecord)
    if cls is None or not is_instance or cls in (*_CONTAINERS, FunctionType):
        raise Unsupported(Reason.SET_ATTRIBUTE(text, target))
    held = guard_class(ctx, cls, text)
    if type(held) is property and held.fset:
        return TailCall(guarded_member(ctx, held, "fset"), (target, value), {})
    if not isinstance(held, MemberDescriptorType) and (defines(held, "__set__") or not cls.__dictoffset__):
        raise Unsupported(Reason.SET_ATTRIBUTE(text, target))
    if isinstance(target, VirtualContainer | NativeRecord):
        native_records.set_field(ctx, target, text, value)
    else:
        setter = cls.__setattr__ if is_standard(cls.__module__) else object.__setattr__
        external_writes.store(ctx, setter, (target, name, value), text)
    return NONE


@rule(setattr, splits=False)
def set_attribute(ctx: Context, target: Abstract, name: Abstract, value: Abstract, /) -> Abstract | TailCall:
    if isinstance(name, Choice):
        return each_option(ctx, name, lambda one: ctx.call(Const(setattr), target, one, value))
    if isinstance(target, Choice):
        text = _name(ctx, name)
        if not _is_one_group(target, text):
            return each_group(ctx, target, partial(_way_to, text), lambda x: ctx.call(Const(setattr), x, name, value))
        check_class(ctx, target)
        first = _representative(ctx, target, text)
        if isinstance(outcome := store_attribute(ctx, first, name, value), TailCall):  # to a property's setter
            return outcome._replace(arguments=(target, value))
        return outcome
    if isinstance(target, Array) and name == Const("shape"):
        return set_shape(ctx, target, value)
    if isinstance(target, Const) and isinstance(target.value, type):
        class_attributes.write_class_variable(ctx, target.value, _name(ctx, name), value)
        return NONE
    if method := special_method(ctx, target, "__setattr__"):
        return TailCall(method, (target, name, value), {})
    return store_attribute(ctx, target, name, value)
