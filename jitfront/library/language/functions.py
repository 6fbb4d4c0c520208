"""Closures, globals, imports, and calls with `*` and `**`."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from importlib import import_module
from importlib.util import find_spec
from types import FunctionType, MethodType, ModuleType
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir.builder import reference
from jitfront.library.arrays.operands import fixed_items, is_sequence
from jitfront.library.primitives import constant, guard, unsupported, upto
from jitfront.specialise import binding, containers, external_writes, externals, in_place, makers, stores
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.control import either
from jitfront.specialise.guards import EntryGuard, Expects, Identity
from jitfront.specialise.makers import unwrapped
from jitfront.specialise.materialise import box
from jitfront.specialise.packages import is_standard
from jitfront.specialise.registry import TailCall, overload, rule
from jitfront.specialise.resumable import resumable
from jitfront.specialise.sources import Imported, Item
from jitfront.specialise.values import (
    MISSING,
    NONE,
    UNBOUND,
    Abstract,
    Const,
    External,
    Object,
    Virtual,
    VirtualContainer,
    class_of,
    concrete,
    made_by,
    make_tuple,
)

_MOST_ZIPPED = 8  # lists that each get code of their own
_QUIET_PACKAGES = ("numpy", "math", "cmath", "itertools", "functools", "operator")


@rule(globals)
def globals_(ctx: Context) -> Abstract:
    """Functions with equal code share a variant. A fallback would give the globals of the one first compiled."""
    return binding.globals_of(ctx.position.activation.namespace)


rule(protocol.make_cell, splits=False)(containers.new_cell)
rule(protocol.store_cell, splits=1)(containers.store_cell)


@rule(protocol.load_cell)
def load_cell(ctx: Context, cell: Abstract, name: Const, free: Const) -> Abstract:
    return containers.load_cell(ctx, cell, name.value, free.value)


@rule(protocol.peek_cell)
def peek_cell(ctx: Context, cell: Abstract) -> Abstract:
    """The value is only on its way to Python, so its type is not guarded."""
    if isinstance(cell, VirtualContainer):
        return ctx.content(cell).items[0]
    found = ctx.b.fetch("attribute", box(ctx, cell), reference("cell_contents"))
    return either(ctx, ctx.b.is_same(found, MISSING), lambda: UNBOUND, lambda: Object(found))


@rule(protocol.make_function, splits=False)
def make_function(ctx: Context, *fields: Abstract) -> Abstract:
    if ctx.position.activation.library:
        fields = (*fields[:-1], Const(None))  # annotations
    return Virtual(protocol.make_function, fields)


@rule(protocol.call_unpacked, splits=False)
def call_unpacked(ctx: Context, function: Abstract, arguments: Abstract, keywords: Abstract) -> TailCall:
    pairs = ctx.content(keywords).items if isinstance(keywords, VirtualContainer) else None
    if pairs is None or not all(class_of(name) is str for name in pairs[::2]):
        raise Unsupported(Reason.UNKNOWN("a keyword"))
    if function == Const(zip) and not pairs and _are_many(ctx, arguments):
        return TailCall(Const(_columns), (arguments,), {})
    if function == Const(itertools.chain) and not pairs and _are_many(ctx, arguments):
        return TailCall(Const(vars(itertools.chain)["from_iterable"]), (function, ctx.call(Const(list), arguments)), {})
    listed = arguments if is_sequence(arguments) else ctx.call(Const(tuple), arguments)
    named = {concrete(name): value for name, value in zip(pairs[::2], pairs[1::2])}
    return TailCall(function, tuple(fixed_items(ctx, listed, "the arguments")), named)


def _are_many(ctx: Context, rows: Abstract) -> bool:
    if isinstance(rows, External) and class_of(rows) is list and len(rows.example) > _MOST_ZIPPED and has_python(ctx):
        return type(rows.example[0]) is list or containers.known_items(ctx, rows) is None
    return class_of(rows) is list and containers.known_items(ctx, rows) is None


def _columns(rows: Any) -> Any:
    """`zip(*rows)` for any number of lists or tuples."""
    guard(len(rows) > 0, Reason.EMPTY)
    guard(all(isinstance(row, (list, tuple)) for row in rows), Reason.SHAPES)
    if isinstance(rows[0], list):
        return _columns_of_lists(rows[:])
    if not isinstance(rows[0], tuple):
        unsupported(Reason.ARGUMENT_TYPE, "rows that are not tuples")
    width = constant(len(rows[0]), "the length of a row")
    guard(all(len(row) == width for row in rows), Reason.SHAPES)
    return iter(tuple([tuple([row[place] for row in rows]) for place in upto(width)]))


@resumable
def _columns_of_lists(rows: Any) -> Any:
    """The lists may change meanwhile."""
    place = 0
    while True:
        column = []
        for row in rows:
            if place >= len(row):
                return
            column.append(row[place])
        yield tuple(column)
        place += 1


@rule(functools.partial, splits=False)
def partial(ctx: Context, function: Abstract, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    is_function = class_of(function) in (FunctionType, MethodType) or made_by(function, makers.partial, unwrapped)
    if not is_function and not (isinstance(function, Const) and callable(function.value)):
        raise Unsupported(Reason.OPERAND(function))
    pairs = [make_tuple([Const(name), value]) for name, value in keywords.items()]
    return Virtual(makers.partial, (function, make_tuple(arguments), make_tuple(pairs)))


def store_global(ctx: Context, home: Abstract, name: Abstract, value: Abstract) -> None:
    """The module's functions in the call chain learn of the new type now, and its others by type feedback."""
    assert isinstance(home, External)
    ctx.escape([value])
    for position in ctx.user_positions():
        reader = position.activation.namespace
        if isinstance(reader, External) and reader.example.__globals__ is home.example.__globals__:
            external_writes.note_written(ctx, reader, concrete(name), value)
    subjects = concrete(name), stores.KEY_ADDED
    if in_place.is_possible(ctx):
        external_writes.write(ctx, in_place.set_global, (home, name, value), *subjects)
    else:
        namespace = Object(ctx.b.attribute_of(home.value, "__globals__"))
        external_writes.write(ctx, operator.setitem, (namespace, name, value), *subjects)


@rule(protocol.import_name)
def import_name(ctx: Context, _namespace: Abstract, name: Const, members: Abstract, level: Const) -> Abstract:
    """An import of a loaded module does nothing. Those of `_QUIET_PACKAGES` have no effects, so they are loaded now."""
    if level.value or (name.value not in sys.modules and not _imports_quietly(name.value)):
        ctx.entry.provenance.seen.append(Item(Imported("sys", ("modules",)), name.value))
        raise Unsupported(Reason.IMPORT(name.value))
    modules = externals.fixed_object(ctx, sys.modules, Imported("sys", ("modules",)))
    if externals.may_have_changed(ctx, modules, name.value) and not is_standard(name.value):
        raise Unsupported(Reason.IMPORT(f"{name.value}, after a call to Python"))
    prefixes = itertools.accumulate(name.value.split("."), "{}.{}".format)
    for needed in (*prefixes, *(f"{name.value}.{member}" for member in concrete(members) or ())):
        if getattr(getattr(sys.modules.get(needed), "__spec__", None), "_initializing", False):
            raise Unsupported(Reason.IMPORT(f"{needed}, which is still under way"))  # Python waits
    module, package = _loaded(ctx, name.value), _loaded(ctx, name.value.partition(".")[0])
    return package if members == NONE else module


def _imports_quietly(name: str) -> bool:
    return name.partition(".")[0] in _QUIET_PACKAGES and find_spec(name) is not None and bool(import_module(name))


def _loaded(ctx: Context, name: str) -> Abstract:
    if type(module := sys.modules.get(name)) is not ModuleType:
        raise Unsupported(Reason.IMPORT(name))
    entry, found = ctx.entry, ctx.entry.fetch("item", reference(sys.modules), reference(name))
    source = Imported(name, ())
    entry.guard(entry.is_same(found, module), EntryGuard(Expects.IDENTITY, source, Identity(name, id(module))))
    return externals.fixed_object(ctx, module, source)


@overload(protocol.import_from)
def import_from(module: Any, name: str) -> Any:
    return getattr(module, name)  # a module's missing attribute is left to Python
