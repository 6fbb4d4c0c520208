"""Sets. They are always Python's own, so that they have its order, and hold only keys that hash without Python."""

from __future__ import annotations

import functools
import operator
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir.types import BOOL
from jitfront.library.language.numbers import by_python
from jitfront.specialise import containers, externals, hazards
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.examples import has_finaliser, template_of
from jitfront.specialise.externals import ANY_KEY
from jitfront.specialise.hazards import ADDED, REMOVED
from jitfront.specialise.materialise import pycall
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.values import NONE, Abstract, Const, External, Virtual, class_of, lift

_OPERATORS = {"or": "union", "and": "intersection", "sub": "difference", "xor": "symmetric_difference"}
_CHANGES: dict[Any, list[object]] = {set.add: [ADDED], set.discard: [REMOVED], set.clear: [REMOVED]}


def _is_set(value: Abstract) -> bool:
    return class_of(value) is set or (isinstance(value, Const) and type(value.value) is frozenset)


def _own(value: Abstract) -> External:
    if not isinstance(value, External) or class_of(value) is not set:
        raise Unsupported(Reason.IN_PLACE_OF(value, "a set"))
    return value


def _members(ctx: Context, value: Abstract) -> list[Abstract]:
    """A value of each template that the set may hold."""
    if isinstance(value, Const) and _is_set(value):
        return [lift(member) for member in value.value]
    holder = containers.key_holder(ctx, _own(value))
    templates = [*externals.written_templates(ctx, holder, ANY_KEY), *map(template_of, _own(value).example)]
    if any(template is None or isinstance(template, External) for template in templates):
        raise Unsupported(Reason.KEY(Reason.PYTHON_OBJECT()))
    return [template for template in templates if template is not None]


def _note(ctx: Context, target: External, members: list[Abstract]) -> External:
    for member in members:
        externals.note_written(ctx, containers.key_holder(ctx, target), ANY_KEY, member)
    return target


def _change(ctx: Context, method: Any, target: Abstract, *arguments: Abstract) -> Abstract:
    pycall(ctx, Virtual(method, (target, *arguments)))
    ctx.side_effect(_own(target).value)
    hazards.note_key_change(ctx, target, *_CHANGES.get(method, (ADDED, REMOVED)))
    return NONE


def _new(ctx: Context, maker: Any, *sources: Abstract) -> External:
    members = [member for source in sources for member in _members(ctx, source)]
    return _note(ctx, containers.real_container(ctx, Virtual(maker, sources), set(), []), members)


@rule(protocol.build_set, splits=False)
def build_set(ctx: Context, *items: Abstract) -> Abstract:
    made = _new(ctx, set)
    for item in items:
        split(ctx, [item], lambda one: add(ctx, made, one[0]))
    return made


@rule(set.add)
def add(ctx: Context, target: Abstract, key: Abstract, /) -> Abstract:
    containers.check_key(ctx, key)
    return _change(ctx, set.add, _note(ctx, _own(target), [key]), containers.boxed_key(ctx, key))


@rule(set.discard)
def discard(ctx: Context, target: Abstract, key: Abstract, /) -> Abstract:
    containers.check_key(ctx, key)
    return _change(ctx, set.discard, target, containers.boxed_key(ctx, key))


@rule(set.clear)
def clear(ctx: Context, target: Abstract, /) -> Abstract:
    if any(map(has_finaliser, _own(target).example)):
        raise Unsupported(Reason.ARGUMENT_TYPE("objects that have finalisers"))
    return _change(ctx, set.clear, target)


@rule(set.copy)
def copy(ctx: Context, source: Abstract, /) -> Abstract:
    return _new(ctx, set.copy, _own(source))


@overload(set.remove)
def remove(target: Any, key: Any, /) -> None:
    if key not in target:
        raise KeyError(key)
    target.discard(key)


@rule(set.update)
def update(ctx: Context, target: Abstract, source: Abstract, /) -> Abstract:
    if class_of(source) is dict:
        raise Unsupported(Reason.ARGUMENT_TYPE("a dict"))  # which is sized in advance, and so has another order
    if not _is_set(source):
        return ctx.call(Const(_add_each), target, source)
    return _change(ctx, set.update, _note(ctx, _own(target), _members(ctx, source)), source)


def _add_each(target: Any, iterable: Any) -> None:
    for key in iterable:
        target.add(key)


@rule(set)
def set_(ctx: Context, iterable: Abstract | None = None, /) -> Abstract:
    made = _new(ctx, set)
    if iterable is not None:
        update(ctx, made, iterable)
    return made


@rule(set.__contains__)
def contains(ctx: Context, container: Abstract, key: Abstract, /) -> Abstract:
    containers.check_key(ctx, key)
    return by_python(ctx, operator.contains, BOOL, _own(container), containers.boxed_key(ctx, key))


def _compared(name: str, ctx: Context, a: Abstract, b: Abstract, /) -> Abstract:
    for operand in (_own(a), b):
        _members(ctx, operand)  # which checks that they compare without Python
    return by_python(ctx, getattr(operator, name), BOOL, a, b)


def _combined(name: str, ctx: Context, a: Abstract, b: Abstract, /) -> Abstract:
    return _new(ctx, getattr(operator, name), _own(a), b)


def _updated(name: str, ctx: Context, a: Abstract, b: Abstract, /) -> Abstract:
    _change(ctx, getattr(operator, name), _note(ctx, _own(a), _members(ctx, a) + _members(ctx, b)), b)
    return a


for _name, _method in _OPERATORS.items():
    rule(vars(set)[f"__{_name}__"], vars(set)[_method])(functools.partial(_combined, f"__{_name}__"))
    rule(vars(set)[f"__i{_name}__"])(functools.partial(_updated, f"__i{_name}__"))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(vars(set)[f"__{_name}__"])(functools.partial(_compared, _name))
rule(set.issubset)(functools.partial(_compared, "le"))
rule(set.issuperset)(functools.partial(_compared, "ge"))
