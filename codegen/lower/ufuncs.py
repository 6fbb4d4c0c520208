"""Lowers `gufunc` to a call of NumPy's own inner loop."""

from __future__ import annotations

import re

from jitfront.codegen import process
from jitfront.codegen.emit import NULL, Val, integer
from jitfront.codegen.lower.context import Context, Rules
from jitfront.codegen.runtime import ufuncs
from jitfront.ir.graph import Op

RULES = Rules()

_CALL_WORK = 256


@RULES.of("gufunc")
def _gufunc(context: Context, op: Op) -> None:
    function, name = context.function, op.attributes["name"]
    operands = [*op.operands[1:], op.operands[0]]
    arrays = [context.array(value) for value in operands]
    signature = process.find_ufunc(name).signature or "()" * len(operands)
    cores = [re.findall(r"\w+", core) for core in re.findall(r"\(([^)]*)\)", signature)]
    if [len(core) for core in cores] != [len(array.sizes) for array in arrays]:
        raise ValueError(f"the operands of {name} do not have the ranks of {signature}")
    sizes: dict[str, Val] = {}  # NumPy numbers the core dimensions as they first appear
    for core, array in zip(cores, arrays):
        for dimension, size in zip(core, array.sizes):
            sizes.setdefault(dimension, size)

    work = integer(1)
    for size in sizes.values():
        work = function.multiply(work, size)
    if len(sizes) < 3 and any(len(core) == 2 for core in cores):  # a factorisation takes cubic time
        work = function.multiply(work, next(iter(sizes.values())))
    context.spend(function.add(work, _CALL_WORK))

    loop = process.loop_symbol(name, "".join(value.array_type.element.dtype.char for value in operands))
    function.module.declare(loop, f"@{loop} = external global i8")
    strides = [integer(0)] * len(arrays) + [stride for array in arrays for stride in array.strides]
    words = context.pass_words(*(array.data for array in arrays), integer(1), *sizes.values(), *strides)
    sizes_at, strides_at = (function.offset(words, 8 * (len(arrays) + skip)) for skip in (0, 1 + len(sizes)))
    status = context.run("i64", ufuncs.run, context.frame, Val("ptr", f"@{loop}"), words, sizes_at, strides_at)
    context.leave_if(function.compare("slt", status, 0), NULL)
    context.define(op.result, function.compare("ne", status, 0))
