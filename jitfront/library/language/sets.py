"""Sets and frozensets.

An operation on native sets adds and removes members in the order in which CPython's does, which gives the result the
same order. If one of the sets is Python's own then all have to be, and CPython does the work.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir.types import BOOL
from jitfront.library.language import hash_tables
from jitfront.library.language.numbers import by_python
from jitfront.library.primitives import is_iterator, unsupported
from jitfront.specialise import containers, externals, hazards, iterators, keys, native_tables, real_tables, tables
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.examples import has_finaliser
from jitfront.specialise.hazards import ADDED, REMOVED
from jitfront.specialise.materialise import pycall
from jitfront.specialise.raising import check
from jitfront.specialise.registry import intrinsic, overload, rule, unsplit_intrinsic
from jitfront.specialise.state import overriding
from jitfront.specialise.stores import ANY_INDEX
from jitfront.specialise.subroutines import subroutine
from jitfront.specialise.values import (
    NONE,
    SETS,
    Abstract,
    Const,
    External,
    NativeList,
    Virtual,
    class_of,
    is_native_table,
    python_number,
    thawed,
)

_clear, _take_over = intrinsic(native_tables.clear), intrinsic(native_tables.take_over)
_check_key = unsplit_intrinsic(keys.check_key)
_insert = unsplit_intrinsic(native_tables.put)
"""For a key that has been checked, and a native set."""


def _require_set(value: Abstract, *classes: type) -> None:
    if class_of(value) not in (classes or SETS):
        raise Unsupported(Reason.IN_PLACE_OF(value, "a set"))


# One member


@rule(set.add, splits=1)
def add(ctx: Context, target: Abstract, key: Abstract, /) -> None:
    _require_set(target, set)
    tables.add_member(ctx, target, key)


@rule(set.discard, splits=1)
def discard(ctx: Context, target: Abstract, key: Abstract, /) -> None:
    _require_set(target, set)
    tables.discard_member(ctx, target, key)


@overload(set.remove)
def remove(target: Any, key: Any, /) -> None:
    if key not in target:
        raise KeyError(key)
    target.discard(key)


@rule(set.pop)
def pop(ctx: Context, target: Abstract, /) -> Abstract:
    _require_set(target, set)
    check(ctx, ctx.b.greater(tables.size(ctx, target), 0), KeyError, "pop from an empty set")
    hazards.note_key_change(ctx, target, REMOVED)
    if isinstance(target, External):
        return real_tables.pop_member(ctx, target)
    return ctx.call(Const(hash_tables.pop_member), target)


# What native sets do. The first operand is the set that changes, and another is a native set or any other iterable.


def _is_set(value: Any) -> bool:
    return isinstance(value, (set, frozenset))


def _is_dict(value: Any) -> bool:
    """CPython treats a subclass as any other iterable."""
    return isinstance(value, dict) and type(value) is dict


def _checked(iterable: Any) -> Any:
    """Its items, all of which can be keys. Finding out may take a side exit, and there can be none after a write."""
    items = list(iterable)
    for item in items:
        _check_key(item)
    return items


def _fill(target: Any, source: Any) -> None:
    """`update`, for a set that is new or a source that must be read item by item."""
    if _is_set(source):
        _merge(target, source)
        return
    if _is_dict(source):
        hash_tables.make_room(target, len(source))
    for key in source:
        _check_key(key)
        _insert(target, key)


def _update(target: Any, source: Any) -> None:
    if _is_set(source) or is_iterator(source):
        _fill(target, source)
        return
    items = _checked(source)
    if _is_dict(source):
        hash_tables.make_room(target, len(items))
    for key in items:
        _insert(target, key)


@subroutine
def _merge(target: Any, source: Any) -> None:
    if source is target or not source:
        return
    hash_tables.make_room(target, len(source))
    if hash_tables.fits_slot_for_slot(target, source):
        _take_over(target, source)
        return
    for key in source:
        _insert(target, key)


def _union(made: Any, first: Any, *others: Any) -> None:
    _merge(made, first)
    for other in others:
        if not (_is_set(other) and other is first):
            _fill(made, other)


def _intersection(made: Any, first: Any, other: Any) -> None:
    if _is_set(other):
        _intersect_sets(made, first, other)
        return
    for key in other:
        if key in first:
            _insert(made, key)
            if len(made) >= len(first):
                break


@subroutine
def _intersect_sets(made: Any, first: Any, other: Any) -> None:
    if other is first:
        _merge(made, first)
    elif len(other) > len(first):
        _add_those(made, first, other, operator.truth)
    else:
        _add_those(made, other, first, operator.truth)


def _add_those(made: Any, source: Any, table: Any, wanted: Any) -> None:
    for key in source:
        if wanted(key in table):
            _insert(made, key)


def _difference(made: Any, first: Any, other: Any, *others: Any) -> None:
    is_table = _is_set(other) or _is_dict(other)
    if is_table and len(first) >> 2 <= len(other):
        _add_those(made, first, other, operator.not_)
    else:
        _merge(made, first)
        _difference_update(made, other)
    for other in others:
        _difference_update(made, other)


@unsplit_intrinsic
def _take_out(ctx: Context, target: Virtual, key: Abstract) -> Abstract:
    """Whether the key was there."""
    keys.require_key(ctx, key)
    return python_number(native_tables.discard(ctx, target, key))


def _difference_update(target: Any, other: Any) -> None:
    if _is_set(other) and other is target:
        _clear(target)
        return
    for key in other if _is_set(other) or is_iterator(other) else list(other):
        _take_out(target, key)
    hash_tables.drop_dummies(target)


def _symmetric_difference(made: Any, first: Any, other: Any) -> None:
    _fill(made, other)
    _toggle(made, first)


def _symmetric_difference_update(target: Any, other: Any) -> None:
    if _is_set(other) and other is target:
        _clear(target)
    elif _is_dict(other):
        _toggle(target, _checked(other))
    else:
        _toggle(target, other if _is_set(other) else set(other))


def _toggle(target: Any, members: Any) -> None:
    for key in members:
        if not _take_out(target, key):
            _insert(target, key)


def _intersection_update(target: Any, other: Any) -> None:
    _take_over(target, target.intersection(other))


def _includes(first: Any, other: Any) -> bool:
    if _is_set(other) and len(other) > len(first):
        return False
    for key in other:
        if key not in first:
            return False
    return True


def _is_subset(first: Any, other: Any) -> bool:
    if is_iterator(other):
        unsupported(Reason.ARGUMENT_TYPE, "an iterator")  # how much of it is used up differs between versions
    return _includes(other if _is_set(other) else set(other), first)


def _is_disjoint(first: Any, other: Any) -> bool:
    if _is_set(other) and len(other) > len(first):
        return _has_none(other, first)
    return _has_none(first, other)


def _has_none(table: Any, members: Any) -> bool:
    for key in members:
        if key in table:
            return False
    return True


# Choosing between those and CPython's


def _are_native(ctx: Context, first: Abstract, others: Sequence[Abstract]) -> bool:
    """If not, none of the sets is."""
    _require_set(first)
    sets = [x for x in (first, *others) if class_of(x) in SETS]
    if all(map(is_native_table, sets)) and has_python(ctx):
        return True
    ctx.escape(sets)
    return False


def _for_python(ctx: Context, operands: Sequence[Abstract]) -> tuple[list[Abstract], list[Abstract]]:
    """The operands as CPython's function is given them, and a template of each kind of key in them."""
    given, members = [], []
    for number, operand in enumerate(operands):
        if class_of(operand) in (*SETS, dict):  # whose sizes and stored hashes matter
            ctx.escape([operand])
            members += real_tables.key_templates(ctx, operand)
        elif iterators.is_iterator(operand) and number:
            raise Unsupported(Reason.ARGUMENT_TYPE("an iterator"))  # which may not be used up
        else:
            with overriding(ctx, iterations=(*ctx.iterations, number)):
                operand = ctx.call(Const(tuple), ctx.call(Const(_checked), operand))  # of which Python gets a copy
            ctx.escape(held := _item_templates(ctx, thawed(operand)))
            members += held
        given.append(operand)
    return given, members


def _item_templates(ctx: Context, items: Abstract) -> list[Abstract]:
    if isinstance(items, External):
        return list(filter(None, externals.written_templates(ctx, items, ANY_INDEX)))
    if isinstance(items, NativeList):
        return list(filter(None, [ctx.decisions.list_items[items.site]]))
    return list(containers.known_items(ctx, items) or ())


def _note(ctx: Context, target: Abstract, members: Sequence[Abstract]) -> None:
    assert isinstance(target, External)
    for member in members:
        real_tables.note_key(ctx, target, member)


def _made_by_python(ctx: Context, cls: type, maker: Any, operands: Sequence[Abstract]) -> Abstract:
    given, members = _for_python(ctx, operands)
    _note(ctx, made := tables.real_table(ctx, cls, Virtual(maker, tuple(given))), members)
    return made


def _made(cls: type, ctx: Context, source: Abstract | None = None, /) -> Abstract:
    if source is None:
        return tables.new_table(ctx, cls)
    if class_of(source) is cls is frozenset:
        return source
    is_pythons = class_of(source) in SETS and not is_native_table(source)
    if is_pythons or not tables.may_be_native(ctx):
        return _made_by_python(ctx, cls, cls, [source])
    ctx.call(Const(_fill), made := tables.new_table(ctx, cls), source)
    return made


def _combined(name: str, ctx: Context, first: Abstract, /, *others: Abstract) -> Abstract:
    if not tables.may_be_native(ctx):
        ctx.escape([x for x in (first, *others) if class_of(x) in SETS])
    cls = class_of(first) or set
    if not _are_native(ctx, first, others):
        return _made_by_python(ctx, cls, getattr(cls, name), [first, *others])
    if name == "intersection" and len(others) > 1:
        with overriding(ctx, iterations=(*ctx.iterations, len(others))):
            first, others = _combined(name, ctx, first, *others[:-1]), others[-1:]
    if name == "symmetric_difference" and len(others) != 1:
        raise Unsupported(Reason.SIGNATURE("these arguments"))
    ctx.call(Const(_COMBINATIONS[name] if others else _union), made := tables.new_table(ctx, cls), first, *others)
    return made


def _changed(name: str, ctx: Context, target: Abstract, /, *others: Abstract) -> Abstract:
    _require_set(target, set)
    if len(others) != 1 and name in ("intersection_update", "symmetric_difference_update"):
        raise Unsupported(Reason.SIGNATURE("these arguments"))
    if _are_native(ctx, target, others):
        for number, other in enumerate(others):
            with overriding(ctx, iterations=(*ctx.iterations, number)):
                ctx.call(Const(_CHANGES[name]), target, other)
    elif name == "update" and len(others) == 1 and iterators.is_iterator(others[0]):
        ctx.call(Const(_add_each), target, *others)
    else:
        given, members = _for_python(ctx, [target, *others])
        _note(ctx, target, members)
        _change_in_python(ctx, getattr(set, name), *given)
    hazards.note_key_change(ctx, target, ADDED, REMOVED)  # as it may be resized
    return NONE


def _add_each(target: Any, iterable: Any) -> None:
    for key in iterable:
        target.add(key)


def _change_in_python(ctx: Context, method: Any, target: Abstract, *others: Abstract) -> None:
    assert isinstance(target, External)
    if method is not set.update and (ctx.holds_finalisers or any(map(has_finaliser, target.example))):
        raise Unsupported(Reason.ARGUMENT_TYPE("objects that have finalisers"))
    pycall(ctx, Virtual(method, (target, *others)))
    ctx.side_effect(target.value)


@rule(set.clear)
def clear(ctx: Context, target: Abstract, /) -> None:
    _require_set(target, set)
    if is_native_table(target):
        native_tables.clear(ctx, target)
    else:
        _change_in_python(ctx, set.clear, target)
    hazards.note_key_change(ctx, target, REMOVED)


def _asked(name: str, ctx: Context, first: Abstract, other: Abstract, /) -> Abstract:
    """A question whose answer has no order, so a native set and one of Python's can meet in it."""
    _require_set(first)
    if any(map(is_native_table, (first, other))) or class_of(other) not in SETS:
        return ctx.call(Const(_QUESTIONS[name]), first, other)
    given, _ = _for_python(ctx, [first, other])
    return by_python(ctx, getattr(class_of(first), name), BOOL, *given)


def _operator(method: Callable[..., Abstract], in_place: bool, ctx: Context, a: Abstract, b: Abstract, /) -> Abstract:
    _require_set(b)
    result = method(ctx, a, b)
    return a if in_place else result


@rule(protocol.build_set, splits=False)
def build_set(ctx: Context, *items: Abstract) -> Abstract:
    made = tables.new_table(ctx, set)
    for item in items:
        tables.add_member(ctx, made, item)
    return made


_COMBINATIONS: dict[str, Any] = {
    "union": _union,
    "intersection": _intersection,
    "difference": _difference,
    "symmetric_difference": _symmetric_difference,
}
_CHANGES: dict[str, Any] = {
    "update": _update,
    "intersection_update": _intersection_update,
    "difference_update": _difference_update,
    "symmetric_difference_update": _symmetric_difference_update,
}
_QUESTIONS: dict[str, Any] = {
    "issubset": _is_subset,
    "issuperset": _includes,
    "isdisjoint": _is_disjoint,
    "__le__": lambda a, b: _includes(b, a),
    "__ge__": _includes,
    "__lt__": lambda a, b: len(a) < len(b) and _includes(b, a),
    "__gt__": lambda a, b: len(a) > len(b) and _includes(a, b),
    "__eq__": lambda a, b: len(a) == len(b) and _includes(b, a),
    "__ne__": lambda a, b: not (len(a) == len(b) and _includes(b, a)),
}

for _cls in SETS:
    rule(_cls, splits=True)(functools.partial(_made, _cls))
    rule(_cls.copy)(functools.partial(_made, _cls))
    for _symbol, _name in zip(("or", "and", "sub", "xor"), _COMBINATIONS):
        _method = rule(getattr(_cls, _name))(functools.partial(_combined, _name))
        rule(getattr(_cls, f"__{_symbol}__"))(functools.partial(_operator, _method, False))
    for _name in _QUESTIONS:
        _method = functools.partial(_asked, _name)
        rule(getattr(_cls, _name))(functools.partial(_operator, _method, False) if "__" in _name else _method)
for _symbol, _name in zip(("or", "and", "sub", "xor"), _CHANGES):
    _method = rule(getattr(set, _name))(functools.partial(_changed, _name))
    rule(getattr(set, f"__i{_symbol}__"))(functools.partial(_operator, _method, True))
