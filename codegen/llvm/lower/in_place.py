"""Lowers the reads and writes of Python's own lists, instances, cells and globals, which work on CPython's layouts."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from jitfront.codegen.layout_checks import holds_only_attributes
from jitfront.codegen.llvm.emit import Val, integer
from jitfront.codegen.llvm.lower.context import LoweringContext, lowers
from jitfront.codegen.runtime import attributes, boxes, items, spares, tables
from jitfront.codegen.runtime import layout as at
from jitfront.ir import ops
from jitfront.ir.builder import known, reference
from jitfront.ir.graph import Value
from jitfront.ir.ops import Materialisation
from jitfront.ir.types import BOOL, F64, I64, OBJECT

_SEQUENCES: dict[str | None, int] = {"list": items.LIST, "tuple": items.TUPLE, None: items.EITHER}
_PLACES: dict[str | None, int] = {"instance": attributes.IN_VALUES, "slots": attributes.IN_SLOT}


def c_symbol(context: LoweringContext, name: str) -> Val:
    """The address of one of CPython's own objects."""
    context.function.module.declare(name, f"@{name} = external global i8")
    return Val("ptr", f"@{name}")


def attribute_caches(
    context: LoweringContext, name: Value, default: Value | None = None, of_globals: bool = False
) -> Val:
    """The caches for a name. Keys are compared by identity, so it is interned."""
    key = context.constant_index(reference(sys.intern(known(name))))
    missing = key if default is None else context.constant_index(reference(known(default)))
    symbol = f"{'global' if of_globals else 'attribute'}{key}.{missing}"
    caches = f"[{attributes.CACHE_BYTES * (1 if of_globals else attributes.CLASSES)} x i8]"
    content = f"{{i64, i64, {caches}}} {{i64 {key}, i64 {missing}, {caches} zeroinitializer}}"
    context.function.module.declare(symbol, f"@{symbol} = internal global {content}")
    return Val("ptr", f"@{symbol}")


def _copy_of_cache(context: LoweringContext) -> Val:
    module = context.function.module
    symbol = f"cache{len(module.texts)}"
    module.declare(symbol, f"@{symbol} = internal global [3 x i64] [i64 {attributes.NO_VERSION}, i64 0, i64 0]")
    return Val("ptr", f"@{symbol}")


def read(op: ops.Read, context: LoweringContext) -> Val:
    """A borrowed reference."""
    context.hold_gil()
    holder = context.register(op.holder)
    if op.kind == "index":
        index, default = context.registers([op.key, op.default])
        return context.run_inline("ptr", items.read, holder, index, default, _SEQUENCES[op.known])
    if op.kind in ("key", "value"):
        operands = context.registers(op.operands)
        if op.known == "set":
            return context.run_inline("ptr", tables.read_member, *operands)
        return context.run_inline("ptr", tables.read_entry, *operands, tables.KEY if op.kind == "key" else tables.VALUE)
    if op.known == "cell":
        return context.run_inline("ptr", attributes.read_cell, holder, context.register(op.default))
    table = attribute_caches(context, op.key, op.default, of_globals=op.kind == "global")
    if op.known not in _PLACES:
        routine = attributes.read_global if op.kind == "global" else attributes.read_class
        return context.run_inline("ptr", routine, holder, table)
    if not context.inlines:
        return context.run("ptr", attributes.read, holder, table, 0, _PLACES[op.known])
    copy = _copy_of_cache(context)
    return context.run_inline("ptr", attributes.read_quickly, holder, table, copy, _PLACES[op.known])


@lowers(ops.HasOwn)
def _has_own(op: ops.HasOwn, context: LoweringContext) -> Val:
    context.hold_gil()
    found = context.run_inline(
        "i64", attributes.has_own, context.register(op.holder), attribute_caches(context, op.key)
    )
    return context.function.compare("ne", found, 0)


def matches_int(op: ops.Matches, context: LoweringContext) -> Val:
    """The test finds the value too, which the `unbox` after it takes."""
    context.hold_gil()
    function = context.function
    result = function.alloca("i64")
    context.tested_ints[op.value] = result
    return function.compare("ne", context.run_inline("i64", boxes.unbox_int, context.register(op.value), result), 0)


def unbox_int(op: ops.Unbox, context: LoweringContext) -> Val:
    if op.value in context.tested_ints:
        return context.function.load("i64", context.tested_ints[op.value])
    return context.run_inline("i64", boxes.int_of, context.register(op.value))


def stored(context: LoweringContext, value: Value) -> tuple[Val, int]:
    """A word and its form, as `boxes.py` takes them."""
    function, register = context.function, context.register(value)
    if value.type is BOOL:
        yes, no = (c_symbol(context, f"_Py_{answer}Struct") for answer in (True, False))
        return function.select(register, yes, no), boxes.OBJECT
    if value.type is F64:
        return function.value("i64", f"bitcast {register} to i64"), boxes.FLOAT
    return register, boxes.INT if value.type is I64 else boxes.OBJECT


@lowers(ops.Write)
def _write(op: ops.Write, context: LoweringContext) -> None:
    context.hold_gil()
    holder, value = context.register(op.holder), stored(context, op.value)
    if op.known == "list":
        status = context.run_inline("i64", items.write, holder, context.register(op.key), *value)
    elif op.known == "cell":
        status = context.run_inline("i64", attributes.write_cell, holder, *value)
    elif op.kind == "global":
        table = attribute_caches(context, op.key, of_globals=True)
        status = context.run_inline("i64", attributes.write_global, holder, table, *value)
    elif context.inlines:
        caches = attribute_caches(context, op.key), _copy_of_cache(context), _PLACES[op.known]
        is_new = op.holder.made_by(ops.Box) is not None and (op.holder, op.key) not in context.written
        context.written.add((op.holder, op.key))
        status = context.run_inline("i64", attributes.write_quickly, holder, *caches, *value, int(is_new))
    else:
        status = context.run(
            "i64", attributes.write, holder, attribute_caches(context, op.key), 0, _PLACES[op.known], *value
        )
    context.checked(status)


@lowers(ops.Append)
def _append(op: ops.Append, context: LoweringContext) -> None:
    context.hold_gil()
    context.checked(context.run_inline("i64", items.append, context.register(op.holder), *stored(context, op.value)))


@lowers(ops.Pop)
def _pop(op: ops.Pop, context: LoweringContext) -> None:
    context.hold_gil()
    context.checked(context.run_inline("i64", items.pop, context.register(op.holder)))


@lowers(ops.Splice)
def _splice(op: ops.Splice, context: LoweringContext) -> None:
    context.hold_gil()
    context.spend(context.checked(context.run("i64", items.splice, *context.registers(op.operands))))


@lowers(ops.Swap)
def _swap(op: ops.Swap, context: LoweringContext) -> None:
    context.hold_gil()
    context.run_inline("i64", items.swap, *context.registers(op.operands))


# New objects

_MOST_ITEMS = 8


def is_simple(materialisation: Materialisation, values: Sequence[Value]) -> bool:
    """Whether `build` can make it: a number, an empty instance, or a short tuple or list of objects and numbers."""
    kind, *rest = materialisation
    if kind in ("tuple", "list"):
        return 0 < len(rest) + (kind == "list") <= _MOST_ITEMS and all(_is_leaf(item, values) for item in rest)
    if _is_named_tuple(materialisation, values):
        return is_simple(rest[2], values)
    if kind == "call" and len(rest) == 2 and all(item[0] == "value" for item in rest):
        maker, cls = (known(values[item[1]]) for item in rest)
        return maker is object.__new__ and isinstance(cls, type) and holds_only_attributes(cls)
    return _is_leaf(materialisation, values)


def _is_named_tuple(materialisation: Materialisation, values: Sequence[Value]) -> bool:
    match materialisation:
        case ("call", ("value", int(maker)), ("value", _), ("tuple", *_)):
            return known(values[maker]) is tuple.__new__
    return False


def _is_leaf(materialisation: Materialisation, values: Sequence[Value]) -> bool:
    kind, *rest = materialisation
    if kind == "python":
        return values[rest[0]].type in (BOOL, I64, F64)
    return kind == "value" and values[rest[0]].type is OBJECT


def build(op: ops.Box, context: LoweringContext) -> None:
    """A container takes its slot while it is still empty, so that an error frees it."""
    context.hold_gil()
    function, (kind, *rest) = context.function, op.materialisation

    def leaf(number: int) -> Val:
        word, form = stored(context, op.values[number])
        boxed = context.run_inline("ptr", boxes.box, word, form)
        return boxed if form == boxes.OBJECT else context.checked(boxed)

    def pair_for(kind: object) -> int:
        numbers = context.unit.spare_kinds
        return numbers.setdefault(kind, len(numbers)) % spares.KINDS

    if _is_named_tuple(op.materialisation, op.values):
        cls, fields = op.values[rest[1][1]], rest[2][1:]
        made = context.checked(context.run("ptr", spares.new_named_tuple, context.register(cls), len(fields)))
        context.define(op.result, made)
        function.store_words(function.offset(made, at.TUPLE_ITEMS), (leaf(item[1]) for item in fields))
    elif kind == "call":
        cls = op.values[rest[1][1]]
        made = context.run("ptr", spares.new_instance, pair_for(cls), *context.registers([cls, reference(())]))
        context.define(op.result, context.checked(made))
    elif kind == "tuple":
        made = context.checked(context.run("ptr", spares.new_tuple, pair_for(len(rest)), len(rest)))
        context.define(op.result, made)
        function.store_words(function.offset(made, at.TUPLE_ITEMS), (leaf(item[1]) for item in rest))
    elif kind == "list":
        context.define(op.result, made := context.checked(function.call("ptr", "PyList_New", integer(len(rest)))))
        function.store_words(function.load("ptr", made, at.LIST_ITEMS), (leaf(item[1]) for item in rest))
    else:
        context.define(op.result, leaf(rest[0]))
