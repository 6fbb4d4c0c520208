"""Templates: abstract values in which some IR values are phis.

A template is what several values have in common: at a label, at the head of a loop, or as the items of a list. It is
an element of the lattice, and becomes a value again when it is instantiated with an IR value for each phi.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from itertools import repeat
from types import MethodType
from typing import Any

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import placeholder
from jitfront.ir.graph import Constant, Value
from jitfront.ir.types import BOOL, I64, OBJECT, RECORD, Type
from jitfront.specialise import wide_ints
from jitfront.specialise.makers import growing, listed
from jitfront.specialise.packages import is_standard
from jitfront.specialise.values import (
    DICT_VIEWS,
    NONE,
    Abstract,
    Array,
    Buffer,
    Choice,
    Const,
    External,
    NativeList,
    NativeRecord,
    Object,
    Scalar,
    Text,
    Virtual,
    VirtualContainer,
    as_scalar,
    tuple_items,
)

_NEVER_A_CHOICE: dict[Any, int] = {**dict.fromkeys((*DICT_VIEWS, growing, listed, MethodType), 0), getattr: 1, super: 1}
"""For these makers, the place of an item that is part of the kind: a view's dict, or a method's function or name."""


class Phi(Value):
    """Stands for any IR value of its type."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Phi) and self.type == other.type

    def __hash__(self) -> int:
        return hash(self.type)


ANY_ORIGIN = Phi(I64), Phi(OBJECT)
"""The widest template of a `possible_origin`."""


def possible_object(value: Virtual) -> Value | None:
    """The object that a tuple is, on some paths or on all."""
    if value.possible_origin:
        return value.possible_origin[1]
    return value.origin if value.origin and tuple_items(value) is not None else None


def kind(value: Abstract) -> Hashable:
    """Values of one kind share a template; values of different kinds are options of a `Choice`."""
    if number := as_scalar(value):
        return number.type, number.python
    match value:
        case Array():
            return value.element, value.type.order
        case Virtual() if value.maker in _NEVER_A_CHOICE:
            return value.maker, kind(value.items[_NEVER_A_CHOICE[value.maker]])
        case Virtual():
            return value.maker, len(value.items)
        case External():
            return kind_of_class(value) if value.source is None else (External, id(value.example))
        case NativeList():
            return NativeList
        case NativeRecord():
            return NativeRecord, value.site if value.cls is dict else value.cls  # a dict's has its keys
        case Buffer():
            return value.cls, value.format
        case Object():
            return Text if type(value) is Text else Object
    return value


def kind_of_class(value: External) -> Hashable:
    """Its kind once it has lost its source. All lists are then of one kind, as are the instances of a class."""
    cls = type(value.example)
    return External, id(cls if cls is list or not is_standard(cls.__module__) else value.example)


def generalised(value: Abstract, keep: Callable[[Value], bool]) -> Abstract:
    """The template of `value` with a phi for each IR value that is neither constant nor one to `keep`."""
    if isinstance(value, (Const, VirtualContainer)):
        return value
    if isinstance(value, Choice):
        return Choice(_phi_unless(keep, value.tag), tuple(generalised(option, keep) for option in value.options))
    if isinstance(value, External):
        return value if keep(value.value) else External(Phi(value.value.type), value.example, None)
    if not isinstance(value, (Array, Virtual)):
        return value if (held := _phi_unless(keep, value.value)) is value.value else replace(value, value=held)
    allocation = value.allocation if value.allocation and keep(value.allocation) else None
    if isinstance(value, Array):
        return Array(_phi_unless(keep, value.value), tuple(_phi_unless(keep, n) for n in value.shape), allocation)
    origin, possible = value.origin, value.possible_origin
    if origin and not keep(origin):
        origin = Phi(OBJECT) if allocation else None  # with an allocation, it was boxed so as to stay one object
    if possible:
        possible = _phi_unless(keep, possible[0]), _phi_unless(keep, possible[1])
    elif not origin and possible_object(value):
        possible = ANY_ORIGIN
    return Virtual(value.maker, tuple(map(generalised, value.items, repeat(keep))), origin, allocation, possible)


def _phi_unless(keep: Callable[[Value], bool], held: Value) -> Value:
    return held if isinstance(held, (Constant, Phi)) or keep(held) else Phi(held.type)


def anonymous(value: Abstract) -> Abstract:
    """Without the identities of its views, tuples and closures."""
    if isinstance(value, Virtual):
        items = tuple(map(anonymous, value.items))
        if not value.allocation:
            return value.with_items(items)
        return Virtual(value.maker, items, possible_origin=ANY_ORIGIN if possible_object(value) else None)
    return Array(value.value, value.shape) if isinstance(value, Array) and value.allocation else value


def widened(value: Abstract, keeps_origins: bool = False) -> Abstract:
    """The widest template of the same kind: it holds no IR value and no particular number."""
    if number := as_scalar(value):
        return Scalar(Phi(number.type), number.python)
    if wide_ints.is_wide(value):
        return wide_ints.wide_int([Phi(I64)] * wide_ints.width(value))
    if isinstance(value, Virtual) and value.maker is growing:
        return widened(value.items[0])
    if isinstance(value, Text | Buffer | NativeList | NativeRecord):  # which may be a constant, or a placeholder
        return replace(value, value=Phi(value.value.type))
    if isinstance(value, Virtual):
        items = tuple(widened(item, keeps_origins) for item in value.items)
        possible = value.possible_origin or (keeps_origins and possible_object(value))
        return Virtual(value.maker, items, possible_origin=ANY_ORIGIN if possible else None)
    if isinstance(value, Choice):
        return Choice(Phi(value.tag.type), tuple(widened(option, keeps_origins) for option in value.options))
    return generalised(value, _never)


def with_sizes(template: Abstract, keep: Callable[[Value], bool]) -> Abstract:
    """With a phi for each size of an array that is not one to `keep`."""
    if isinstance(template, Virtual):
        return template.with_items(with_sizes(item, keep) for item in template.items)
    if isinstance(template, Array):
        return Array(template.value, tuple(n if keep(n) else Phi(n.type) for n in template.shape))
    return template


def distinct(templates: Iterable[Abstract | None]) -> list[Abstract | None]:
    """Externals of one class count as one, the last. So do arrays of one type, with the sizes on which they agree."""
    found: dict[object, Abstract | None] = {}
    for template in templates:
        key = template and _form(template)
        found[key] = _with_common_sizes(template, other) if template and (other := found.get(key)) else template
    widest = max((wide_ints.width(x) for x in found.values() if x), default=0)  # which takes narrower ints too
    return [x for x in found.values() if widest < 2 or not x or wide_ints.width(x) in (0, widest)]


def _form(template: Abstract) -> Hashable:
    if isinstance(template, Virtual) and tuple_items(template):
        return template.maker, *map(_form, template.items)
    return id(type(template.example)) if isinstance(template, External) else with_sizes(template, _never)


def _never(_: Value) -> bool:
    return False


def _with_common_sizes(a: Abstract, b: Abstract) -> Abstract:
    if isinstance(a, Virtual) and isinstance(b, Virtual):
        return a.with_items(map(_with_common_sizes, a.items, b.items))
    if isinstance(a, Array) and isinstance(b, Array):
        return Array(a.value, tuple(m if m == n else Phi(m.type) for m, n in zip(a.shape, b.shape)))
    return a


def instantiate(builder: ArrayBuilder | None, template: Abstract, values: Iterable[Value]) -> Abstract:
    """`template` with `values` in place of its phis. Without a builder, the shapes of arrays are left open."""
    remaining = iter(values)
    return _fill(builder, lambda _: next(remaining), template)


def phi_types(template: Abstract) -> list[Type]:
    """The types of the values that `instantiate` takes."""
    types: list[Type] = []

    def note(phi: Value) -> Value:
        types.append(phi.type)
        return phi

    _fill(None, note, template)
    return types


def is_pooled(option: Abstract) -> bool:
    """Options such as `float` and `np.float64` share a phi, so that their branches compile to the same code."""
    return isinstance(option, Scalar | External | NativeRecord) and isinstance(option.value, Phi)


def is_one_object(template: Choice) -> bool:
    """Whether a single phi holds its object, whichever option it is."""
    return all(x == NONE or (isinstance(x, External) and is_pooled(x)) for x in template.options)


def nullable_record(template: Choice) -> NativeRecord | None:
    """If its other option is None, it has no phi for a tag: the record is a placeholder just where that is taken."""
    if len(template.options) != 2 or NONE not in template.options or not isinstance(template.tag, Phi):
        return None
    other = template.options[template.options[0] == NONE]
    return other if isinstance(other, NativeRecord) and is_pooled(other) else None


def any_record(value: Abstract) -> Abstract:
    return replace(value, value=Phi(RECORD)) if isinstance(value, NativeRecord) else value


def with_object(builder: ArrayBuilder, choice: Choice, whole: Value) -> Choice:
    """Note the object that the choice is, so that boxing it takes no code."""
    builder.remember(("object of a choice", choice), whole)
    return choice


def object_of(builder: ArrayBuilder, choice: Choice) -> Value | None:
    is_plain = all(type(x) is External or type(x) is Const for x in choice.options)
    return builder.recall(("object of a choice", choice)) if is_plain else None


def _fill(builder: ArrayBuilder | None, take: Callable[[Value], Value], template: Abstract) -> Abstract:
    if isinstance(template, (Const, VirtualContainer)):
        return template
    if isinstance(template, Virtual):
        items = tuple(map(partial(_fill, builder, take), template.items))
        origin = take(template.origin) if isinstance(template.origin, Phi) else template.origin
        if possible := template.possible_origin:
            has_origin, candidate = (take(x) if isinstance(x, Phi) else x for x in possible)
            possible = has_origin, candidate
        return Virtual(template.maker, items, origin, template.allocation, possible)
    if isinstance(template, Choice) and (nullable := nullable_record(template)):
        record = replace(nullable, value=take(nullable.value))
        if builder is None:
            return record  # a placeholder is materialised as None
        is_none = builder.pure(ops.Same(record.value, placeholder(RECORD)), BOOL)
        tag = builder.cast(builder.invert(is_none) if template.options[0] == NONE else is_none, I64)
        return Choice(tag, tuple(x if x == NONE else record for x in template.options))
    if isinstance(template, Choice):
        tag = take(template.tag) if isinstance(template.tag, Phi) else template.tag
        pool: dict[Type, Value] = {}

        def take_once(phi: Value) -> Value:
            return pool.get(phi.type) or pool.setdefault(phi.type, take(phi))

        options = tuple(_fill(builder, take_once if is_pooled(x) else take, x) for x in template.options)
        choice = Choice(builder.bounded(tag, 0, len(options) - 1) if builder else tag, options)
        return with_object(builder, choice, pool[OBJECT]) if builder and is_one_object(template) else choice
    if not isinstance(template.value, Phi):
        return template
    value = take(template.value)
    if not isinstance(template, Array) or builder is None:
        return replace(template, value=value)
    shape = tuple(builder.dim(value, axis) if isinstance(n, Phi) else n for axis, n in enumerate(template.shape))
    sized = value if all(isinstance(n, Phi) for n in template.shape) else builder.sized(value, shape)
    return Array(sized, shape, template.allocation)
