"""Templates: abstract values in which some IR values are phis.

A template is what several values have in common: at a label, at the head of a loop, or as the items of a list. Each
phi in it is a *slot*, which takes one IR value when the template is instantiated.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from types import MethodType
from typing import Any, TypeVar

from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.graph import Constant, Value
from jitfront.ir.types import OBJECT, Type
from jitfront.specialise.values import (
    DICT_VIEWS,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    NativeList,
    Object,
    Scalar,
    Virtual,
    VirtualContainer,
    as_scalar,
    listed,
)

_V = TypeVar("_V", bound=Value)

_NEVER_A_CHOICE: dict[Any, int] = {**dict.fromkeys((*DICT_VIEWS, listed, MethodType), 0), getattr: 1, super: 1}
"""For each of these makers, the item that decides what the value means: a view's dict, a method's function or name."""


class Phi(Value):
    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Phi) and self.type == other.type

    def __hash__(self) -> int:
        return hash(self.type)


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
            return External, id(value.example)
        case NativeList():
            return NativeList
        case Object():
            return Object
    return value


def hidden(value: Abstract, keep: Callable[[Value], bool]) -> Abstract:
    """The template of `value` in which only the IR values to `keep` are not phis."""

    def leaf(held: Value) -> Value:
        return held if isinstance(held, Constant | Phi) or keep(held) else Phi(held.type)

    def kept(held: _V | None) -> _V | None:
        return held if held is not None and keep(held) else None

    match value:
        case Const() | VirtualContainer():
            return value
        case Array():
            return Array(leaf(value.value), tuple(map(leaf, value.shape)), kept(value.allocation))
        case Virtual():
            items = tuple(hidden(item, keep) for item in value.items)
            origin, allocation = kept(value.origin), kept(value.allocation)
            if allocation and value.origin and not origin:  # it was boxed so as to stay one object
                origin = Phi(OBJECT)
            return Virtual(value.maker, items, origin, allocation)
        case Choice():
            return Choice(leaf(value.tag), tuple(hidden(option, keep) for option in value.options))
        case External() if not keep(value.value):
            return External(Phi(value.value.type), value.example, None)
    return replace(value, value=leaf(value.value))


def anonymous(value: Abstract) -> Abstract:
    """Without the identities of its views, tuples and closures."""
    if isinstance(value, Virtual):
        return Virtual(value.maker, tuple(map(anonymous, value.items)), None if value.allocation else value.origin)
    return Array(value.value, value.shape) if isinstance(value, Array) and value.allocation else value


def widened(value: Abstract) -> Abstract:
    """The template of `value` that holds no IR value and no particular number."""
    if number := as_scalar(value):
        return Scalar(Phi(number.type), number.python)
    if isinstance(value, Virtual):
        return Virtual(value.maker, tuple(map(widened, value.items)))
    if isinstance(value, Choice):
        return Choice(Phi(value.tag.type), tuple(map(widened, value.options)))
    return hidden(value, lambda _: False)


def filled(builder: ArrayBuilder | None, template: Abstract, values: Iterator[Value]) -> Abstract:
    """`template` with its slots taken from `values`. Without a builder, the shapes of arrays are left open."""
    return _fill(builder, template, lambda _: next(values))


def slot_types(template: Abstract) -> list[Type]:
    types: list[Type] = []

    def note(phi: Value) -> Value:
        types.append(phi.type)
        return phi

    _fill(None, template, note)
    return types


def is_pooled(option: Abstract) -> bool:
    """Options such as `float` and `np.float64` share a slot, so that their branches compile to the same code."""
    return isinstance(option, Scalar) and isinstance(option.value, Phi)


def _fill(builder: ArrayBuilder | None, template: Abstract, take: Callable[[Value], Value]) -> Abstract:
    match template:
        case Const() | VirtualContainer():
            return template
        case Virtual():
            items = tuple(_fill(builder, item, take) for item in template.items)
            origin = take(template.origin) if isinstance(template.origin, Phi) else template.origin
            return Virtual(template.maker, items, origin, template.allocation)
        case Choice():
            tag = take(template.tag) if isinstance(template.tag, Phi) else template.tag
            pool: dict[Type, Value] = {}

            def take_once(phi: Value) -> Value:
                return pool.get(phi.type) or pool.setdefault(phi.type, take(phi))

            options = tuple(_fill(builder, x, take_once if is_pooled(x) else take) for x in template.options)
            return Choice(builder.bounded(tag, 0, len(options) - 1) if builder else tag, options)
    if not isinstance(template.value, Phi):
        return template
    value = take(template.value)
    if not isinstance(template, Array) or builder is None:
        return replace(template, value=value)
    shape = tuple(builder.dim(value, axis) if isinstance(n, Phi) else n for axis, n in enumerate(template.shape))
    sized = value if all(isinstance(n, Phi) for n in template.shape) else builder.sized(value, shape)
    return Array(sized, shape, template.allocation)
