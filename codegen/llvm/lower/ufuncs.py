"""Lowers `gufunc` to a call of NumPy's own inner loop."""

from __future__ import annotations

import re

import numpy as np

from jitfront.codegen import process
from jitfront.codegen.llvm.emit import LLVMFunction, Val, integer
from jitfront.codegen.llvm.lower.context import LoweringContext, lowers
from jitfront.codegen.llvm.lower.values import LoweredArray
from jitfront.codegen.runtime import ufuncs
from jitfront.ir import ops

_CALL_WORK = 256
_ELEMENT_WORK = 32

_LoopArguments = tuple[list[Val], list[Val], Val]
"""The sizes and the strides that a loop is given, and its work."""


@lowers(ops.Gufunc)
def _gufunc(op: ops.Gufunc, context: LoweringContext) -> Val:
    function, name = context.function, op.ufunc
    ufunc, output, inputs = process.find_ufunc(name), op.array, op.inputs
    arrays = [*map(context.array, inputs), *_outputs(function, context.array(output), ufunc.nout)]
    sizes, strides, work = _core(function, ufunc, arrays) if ufunc.signature else _along(function, arrays)
    context.spend(function.add(work, _CALL_WORK))

    codes = "".join(value.array_type.element.dtype.char for value in (*inputs, *[output] * ufunc.nout))
    loop = process.loop_symbol(name, codes)
    function.module.declare(loop, f"@{loop} = external global i8")
    words = context.pass_words(*(array.data for array in arrays), *sizes, *strides)
    sizes_at, strides_at = (function.offset(words, 8 * (len(arrays) + skip)) for skip in (0, len(sizes)))
    status = context.run("i64", ufuncs.run, Val("ptr", f"@{loop}"), words, sizes_at, strides_at)
    context.fail_if(function.compare("slt", status, 0))
    return function.compare("ne", status, 0)


def _outputs(function: LLVMFunction, output: LoweredArray, count: int) -> list[LoweredArray]:
    """Several outputs are the rows of one array."""
    if count == 1:
        return [output]
    starts = (function.offset(output.data, function.multiply(output.strides[0], row)) for row in range(count))
    return [output._replace(data=start, sizes=output.sizes[1:], strides=output.strides[1:]) for start in starts]


def _along(function: LLVMFunction, arrays: list[LoweredArray]) -> _LoopArguments:
    """An elementwise loop runs along its operands' only axis, if they have one."""
    if any(len(array.sizes) > min(len(arrays[-1].sizes), 1) for array in arrays):
        raise ValueError("the operands of an elementwise loop have at most one axis, which its output has too")
    count = arrays[-1].sizes[0] if arrays[-1].sizes else integer(1)
    strides = [array.strides[0] if array.sizes else integer(0) for array in arrays]
    return [count], strides, function.multiply(count, _ELEMENT_WORK)


def _core(function: LLVMFunction, ufunc: np.ufunc, arrays: list[LoweredArray]) -> _LoopArguments:
    cores = [re.findall(r"\w+", core) for core in re.findall(r"\(([^)]*)\)", ufunc.signature or "")]
    if [len(core) for core in cores] != [len(array.sizes) for array in arrays]:
        raise ValueError(f"the operands of {ufunc.__name__} do not have the ranks of {ufunc.signature}")
    sizes: dict[str, Val] = {}  # NumPy numbers the core dimensions as they first appear
    for core, array in zip(cores, arrays):
        for dimension, size in zip(core, array.sizes):
            sizes.setdefault(dimension, size)

    work = function.product(sizes.values())
    if len(sizes) < 3 and any(len(core) == 2 for core in cores):  # a factorisation takes cubic time
        work = function.multiply(work, next(iter(sizes.values())))
    strides = [integer(0)] * len(arrays) + [stride for array in arrays for stride in array.strides]
    return [integer(1), *sizes.values()], strides, work
