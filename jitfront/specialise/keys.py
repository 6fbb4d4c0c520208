"""Which values can be keys of a dict or members of a set: those that hash and compare without Python."""

from __future__ import annotations

import enum
from types import FunctionType

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL
from jitfront.specialise import containers, hazards
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.class_attributes import class_attribute, guard_class
from jitfront.specialise.context import Context
from jitfront.specialise.packages import is_standard
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Choice,
    Const,
    External,
    NativeList,
    NativeRecord,
    Scalar,
    Virtual,
    VirtualContainer,
    as_scalar,
    children,
    class_of,
    is_data,
    is_native_table,
    parts,
    thawed,
    tuple_items,
)
from jitfront.specialise.wide_ints import is_wide


def require_key(ctx: Context, key: Abstract) -> None:
    cls = class_of(key)
    if isinstance(key, Choice) or (tuple_items(key) is not None and _inherits(ctx, cls, tuple)):
        for part in children(key):
            require_key(ctx, part)
    elif isinstance(rows := thawed(key), NativeList) and cls is tuple:
        require_key(ctx, item := ctx.decisions.list_items[rows.site] or NONE)
        if any(isinstance(part, Scalar) and not part.type.is_integer and part.type is not BOOL for part in parts(item)):
            raise Unsupported(Reason.KEY(key))  # it may hold a NaN
    elif cls is not None and not is_standard(cls.__module__) and not isinstance(key, Const | Virtual):
        if has_own_hash(key):
            guard_class(ctx, cls, "__hash__")
        elif not _inherits(ctx, cls, object):
            raise Unsupported(Reason.KEY(key))
        elif isinstance(key, VirtualContainer):
            containers.make_native(ctx, key)  # which gives it an address
    elif cls is slice or not (is_data(key) or isinstance(key, Scalar) or cls in (int, str, bytes) or _is_frozen(key)):
        raise Unsupported(Reason.KEY(key))


def _inherits(ctx: Context, cls: type | None, base: type) -> bool:
    """Whether the class hashes and compares as its base does."""
    assert cls is not None
    return cls is base or all(guard_class(ctx, cls, x) is class_attribute(base, x) for x in ("__hash__", "__eq__"))


def has_own_hash(key: Abstract) -> bool:
    """Whether it is an instance whose class defines `__hash__`. That, and its `__eq__`, are compiled at each use."""
    cls = class_of(key) if isinstance(key, External | VirtualContainer | NativeRecord) else None
    return bool(cls and not is_standard(cls.__module__) and type(class_attribute(cls, "__hash__")) is FunctionType)


def with_own_hash(ctx: Context, key: Abstract) -> list[Abstract]:
    """Such instances in a key. It does not look inside other instances, which hash by identity."""
    found = []
    for part in parts(key):
        if isinstance(part, NativeList):  # of a tuple's items, or of a frozenset's entries
            found += with_own_hash(ctx, ctx.decisions.list_items[part.site] or NONE)
        elif has_own_hash(part):
            found.append(part)
    return found


def _is_frozen(key: Abstract) -> bool:
    return is_native_table(key) and class_of(key) is frozenset


def check_key(ctx: Context, key: Abstract) -> None:
    """Also exit for a NaN or NaT. That is found only by its identity, which a number in a register does not have."""
    require_key(ctx, key)
    exit_unless(ctx, ctx.b.invert(_holds_nan(ctx, key)), Reason.NOT_FINITE)


def _holds_nan(ctx: Context, key: Abstract) -> Value:
    b = ctx.b
    if isinstance(key, Choice):
        return b.any(*(b.all(b.equal(key.tag, k), _holds_nan(ctx, x)) for k, x in enumerate(key.options)))
    if (number := as_scalar(key)) and number.type.kind in "fcmM":
        return hazards.is_nan(b, number.value)
    return b.any(*(_holds_nan(ctx, item) for item in tuple_items(key) or ()))


def has_native_hash(ctx: Context, key: Abstract) -> bool:
    """For a value that can be a key: whether compiled code knows its hash. If not, its table has to be Python's."""
    if isinstance(key, Choice) or tuple_items(key) is not None:
        return all(has_native_hash(ctx, part) for part in children(key))
    if isinstance(rows := thawed(key), NativeList):
        return has_native_hash(ctx, ctx.decisions.list_items[rows.site] or NONE)
    if number := as_scalar(key):
        return number.type.kind in "biuf"
    if class_of(key) is int:
        return is_wide(key)
    if isinstance(key, Const):
        return key == NONE or type(key.value) in (str, bytes, type) or is_plain_member(key.value)
    return class_of(key) is not range


def is_plain_member(value: object) -> bool:
    """Whether it is a member of an enumeration that is equal only to itself."""
    cls = type(value)
    has_own_equality = class_attribute(cls, "__eq__") is not class_attribute(object, "__eq__")
    return not has_own_equality and class_attribute(cls, "__hash__") is class_attribute(enum.Enum, "__hash__")
