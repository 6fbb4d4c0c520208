"""Lowers hashes, and the probing of Python's own dicts and sets."""

from __future__ import annotations

from jitfront.codegen.llvm.emit import Val, integer
from jitfront.codegen.llvm.lower.context import Join, LoweringContext, lowers
from jitfront.codegen.llvm.lower.in_place import stored
from jitfront.codegen.runtime import hashes, tables
from jitfront.ir import ops
from jitfront.ir.types import F64, I64, U64


@lowers(ops.Hash)
def _hash(op: ops.Hash, context: LoweringContext) -> Val:
    function, value = context.function, context.register(op.value)
    if op.value.type is F64:
        return context.run("i64", hashes.of_float, function.value("i64", f"bitcast {value} to i64"))
    if op.value.type is U64:
        return context.run("i64", hashes.of_unsigned, value)
    if op.value.type is not I64:  # the low bits of an address are 0, so they go to the top
        address = function.value("i64", f"ptrtoint {value} to i64")
        return function.call("i64", "llvm.fshr.i64", address, address, Val("i64", "4"))
    found, wide = Join(function, "hashed", ["i64"]), function.new_block("wide")
    own = function.select(function.compare("eq", value, -1), Val("i64", "-2"), value)
    is_wide = function.compare("uge", function.add(value, hashes.MODULUS - 1), 2 * hashes.MODULUS - 1)
    function.branch(is_wide, wide, found.add_source([own]), unlikely=True)
    function.block = wide
    found.jump([context.run("i64", hashes.of_int, value, cold=True)])
    return found.enter()[0]


@lowers(ops.Find)
def _find(op: ops.Find, context: LoweringContext) -> Val:
    context.hold_gil()
    parts = [stored(context, part) for part in op.parts]
    if op.is_tuple:
        words = [x for word, form in parts for x in (word, integer(form))]
        parts = [(context.pass_words(integer(len(parts)), *words), tables.TUPLE)]
    routine = tables.find_in_set if op.in_set else tables.find_in_dict
    return context.run_inline("i64", routine, *context.registers([op.table, op.code]), *parts[0])


@lowers(ops.Seek)
def _seek(op: ops.Seek, context: LoweringContext) -> Val:
    context.hold_gil()
    routine = tables.seek_in_set if op.in_set else tables.seek_in_dict
    return context.run_inline("i64", routine, *context.registers(op.operands))


@lowers(ops.Insert)
def _insert(op: ops.Insert, context: LoweringContext) -> None:
    context.hold_gil()
    entry = *stored(context, op.key), *stored(context, op.value)
    context.checked(context.run_inline("i64", tables.insert, *context.registers([op.holder, op.code]), *entry))


@lowers(ops.Delete)
def _delete(op: ops.Delete, context: LoweringContext) -> None:
    context.hold_gil()
    context.checked(context.run("i64", tables.delete, *context.registers(op.operands)))
