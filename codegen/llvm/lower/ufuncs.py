"""Lowers `gufunc` to a call of NumPy's own inner loop."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from jitfront.codegen import process
from jitfront.codegen.llvm.emit import LLVMFunction, Val, integer
from jitfront.codegen.llvm.lower.context import LoweringContext, lowers
from jitfront.codegen.llvm.lower.values import LoweredArray
from jitfront.codegen.runtime import ufuncs
from jitfront.ir import ops, packing

_CALL_WORK = 256
_ELEMENT_WORK = 32

_LoopArguments = tuple[list[Val], list[Val], Val]
"""The sizes and the strides that a loop is given, and its work."""


@lowers(ops.Gufunc)
def _gufunc(op: ops.Gufunc, context: LoweringContext) -> Val:
    function, name = context.function, op.ufunc
    ufunc, output, inputs = process.find_ufunc(name), context.array(op.array), [*map(context.array, op.inputs)]
    element, codes = op.array.array_type.element, "".join(x.array_type.element.dtype.char for x in op.inputs)
    if name not in packing.BLOCKS:
        rows = (_block(function, output, integer(row), output.sizes[1:]) for row in range(ufunc.nout))
        outputs = [output] if ufunc.nout == 1 else list(rows)
        return _run(context, name, codes + element.dtype.char * ufunc.nout, inputs + outputs)
    (matrix,), (m, n) = inputs, inputs[0].sizes
    sizes = m, n, function.select(function.compare("slt", m, n), m, n)
    blocks = [_block(function, output, *block) for block in packing.blocks(name, sizes, integer, function.add)]
    if name != packing.QR:
        return _run(context, name, packing.loop_types(ufunc.types, codes), [matrix, *blocks[: ufunc.nout]])
    source = matrix.data, m, n, *matrix.strides, integer(element.itemsize)
    context.run("void", ufuncs.copy_matrix, blocks[1].data, output.strides[0], *source)
    flags = [_run(context, step, codes * len(used), [blocks[k] for k in used]) for step, used in packing.QR_STEPS]
    return function.select(flags[0], *flags)


def _run(context: LoweringContext, name: str, codes: str, arrays: list[LoweredArray]) -> Val:
    function, ufunc = context.function, process.find_ufunc(name)
    sizes, strides, work = _core(function, ufunc, arrays) if ufunc.signature else _along(function, arrays)
    context.spend(function.add(work, _CALL_WORK))
    loop = process.loop_symbol(name, codes)
    function.module.declare(loop, f"@{loop} = external global i8")
    words = context.pass_words(*(array.data for array in arrays), *sizes, *strides)
    sizes_at, strides_at = (function.offset(words, 8 * (len(arrays) + skip)) for skip in (0, len(sizes)))
    status = context.run("i64", ufuncs.run, Val("ptr", f"@{loop}"), words, sizes_at, strides_at)
    context.fail_if(function.compare("slt", status, 0))
    return function.compare("ne", status, 0)


def _block(function: LLVMFunction, output: LoweredArray, row: Val, sizes: Sequence[Val]) -> LoweredArray:
    data = function.offset(output.data, function.multiply(output.strides[0], row))
    return output._replace(data=data, sizes=tuple(sizes), strides=output.strides[len(output.strides) - len(sizes) :])


def _along(function: LLVMFunction, arrays: list[LoweredArray]) -> _LoopArguments:
    """An elementwise loop runs along its operands' only axis, if they have one."""
    if any(len(array.sizes) > min(len(arrays[-1].sizes), 1) for array in arrays):
        raise ValueError("the operands of an elementwise loop have at most one axis, which its output has too")
    count = arrays[-1].sizes[0] if arrays[-1].sizes else integer(1)
    strides = [array.strides[0] if array.sizes else integer(0) for array in arrays]
    return [count], strides, function.multiply(count, _ELEMENT_WORK)


def _core(function: LLVMFunction, ufunc: np.ufunc, arrays: list[LoweredArray]) -> _LoopArguments:
    cores = [re.findall(r"\w+", core) for core in re.findall(r"\(([^)]*)\)", ufunc.signature or "")]
    extra = [len(array.sizes) - len(core) for core, array in zip(cores, arrays)]
    if len(cores) != len(arrays) or not all(0 <= rank <= min(extra[-1], 1) for rank in extra):
        raise ValueError(f"the operands of {ufunc.__name__} do not have the ranks of {ufunc.signature}")
    sizes: dict[str, Val] = {}  # NumPy numbers the core dimensions as they first appear
    for core, array, rank in zip(cores, arrays, extra):
        for dimension, size in zip(core, array.sizes[rank:]):
            sizes.setdefault(dimension, size)

    count = arrays[-1].sizes[0] if extra[-1] else integer(1)
    work = function.product([count, *sizes.values()])
    if len(sizes) < 3 and any(len(core) == 2 for core in cores):  # a factorisation takes cubic time
        work = function.multiply(work, next(iter(sizes.values())))
    outer = [array.strides[0] if rank else integer(0) for array, rank in zip(arrays, extra)]
    inner = [stride for array, rank in zip(arrays, extra) for stride in array.strides[rank:]]
    return [count, *sizes.values()], outer + inner, work
