"""Lowers hashes."""

from __future__ import annotations

from jitfront.codegen.llvm.emit import Val
from jitfront.codegen.llvm.lower.context import Join, LoweringContext, lowers
from jitfront.codegen.runtime import hashes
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
