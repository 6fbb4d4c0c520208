"""Which values can be keys of a dict or members of a set: those that hash and compare without Python."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from types import FunctionType, MemberDescriptorType
from typing import Any, TypeGuard

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL
from jitfront.specialise import containers, native_records
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.externals import class_attribute, defines, guard_class
from jitfront.specialise.packages import is_standard
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.values import (
    NONE,
    UNBOUND,
    Abstract,
    Choice,
    Const,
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
    make_tuple,
    options_of,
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
        if not (is_identity := _inherits(ctx, cls, object)) and not _is_frozen_dataclass(ctx, key, cls):
            raise Unsupported(Reason.KEY(key))
        if isinstance(key, VirtualContainer):
            containers.make_native(ctx, key)  # which gives it an address
        if isinstance(key, NativeRecord) and not is_identity:
            _require_value(ctx, key)
    elif cls is slice or not (is_data(key) or isinstance(key, Scalar) or cls in (int, str, bytes) or _is_frozen(key)):
        raise Unsupported(Reason.KEY(key))


def _inherits(ctx: Context, cls: type | None, base: type) -> bool:
    """Whether the class hashes and compares as its base does."""
    assert cls is not None
    return cls is base or all(guard_class(ctx, cls, x) is class_attribute(base, x) for x in ("__hash__", "__eq__"))


def _is_frozen_dataclass(ctx: Context, key: Abstract, cls: type) -> bool:
    """Whether the function has made it, and it hashes and compares as the tuple of its fields."""
    if not isinstance(key, VirtualContainer | NativeRecord) or (names := _compared_fields(cls)) is None:
        return False
    held = (guard_class(ctx, cls, name) for name in names)
    is_stored = all(type(x) is MemberDescriptorType or not defines(x, "__get__") for x in held)
    return is_stored and guard_class(ctx, cls, "__getattribute__") is object.__getattribute__


def _compared_fields(cls: type) -> list[str] | None:
    """None unless its `__hash__` and `__eq__` are those that `dataclass(frozen=True)` writes, and use all fields."""
    owner: Any = next(base for base in cls.__mro__ if "__hash__" in vars(base))
    methods = [class_attribute(cls, name) for name in ("__hash__", "__eq__")]
    if not all(type(x) is FunctionType and x.__code__.co_filename == "<string>" for x in methods):
        return None
    if not getattr(vars(owner).get("__dataclass_params__"), "frozen", False) or methods[1] is not vars(owner).get(
        "__eq__"
    ):
        return None
    fields = dataclasses.fields(owner)
    return [x.name for x in fields] if all(x.compare and x.hash is not False for x in fields) else None


def _require_value(ctx: Context, key: NativeRecord) -> None:
    """It may be on no cycle, as its object must be whole by the time that a table which holds it is materialised."""
    fields = native_records.all_fields(ctx, key)
    inside = [x for x in ctx.decisions.held_by(parts(make_tuple(fields.values()))) if isinstance(x, NativeRecord)]
    is_whole = list(fields) == _compared_fields(key.cls) and all(UNBOUND not in options_of(x) for x in fields.values())
    if not is_whole or any(x.site == key.site or not is_value(x) for x in inside):
        raise Unsupported(Reason.KEY(key))
    for value in fields.values():
        require_key(ctx, value)


def is_value(key: Abstract) -> TypeGuard[NativeRecord]:
    """Whether it is a record that is equal to others with equal fields."""
    return isinstance(key, NativeRecord) and _compared_fields(key.cls) is not None


def items_of(ctx: Context, key: Abstract) -> Sequence[Abstract] | None:
    """For a key that hashes as a tuple of known length."""
    return list(native_records.all_fields(ctx, key).values()) if is_value(key) else tuple_items(key)


def _is_frozen(key: Abstract) -> bool:
    return is_native_table(key) and class_of(key) is frozenset


def check_key(ctx: Context, key: Abstract) -> None:
    """Also exit for a NaN. That is found only by its identity, which a number in a register does not have."""
    require_key(ctx, key)
    exit_unless(ctx, ctx.b.invert(_holds_nan(ctx, key)), Reason.NOT_FINITE)


def _holds_nan(ctx: Context, key: Abstract) -> Value:
    b = ctx.b
    if isinstance(key, Choice):
        return b.any(*(b.all(b.equal(key.tag, k), _holds_nan(ctx, x)) for k, x in enumerate(key.options)))
    if (number := as_scalar(key)) and number.type.kind in "fc":
        return b.apply("isnan", number.value)
    return b.any(*(_holds_nan(ctx, item) for item in items_of(ctx, key) or ()))


def has_native_hash(ctx: Context, key: Abstract) -> bool:
    """For a value that can be a key: whether compiled code knows its hash. If not, its table has to be Python's."""
    if (inside := key.options if isinstance(key, Choice) else items_of(ctx, key)) is not None:
        return all(has_native_hash(ctx, part) for part in inside)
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
