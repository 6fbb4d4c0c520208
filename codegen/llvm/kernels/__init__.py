"""Lowers `map`, `fill` and `reduce` to loops over explicit vectors. docs/kernels.md says how they are scheduled."""

from __future__ import annotations

from jitfront.codegen.llvm.emit import Number, Strided, Val
from jitfront.codegen.llvm.host import Host
from jitfront.codegen.llvm.kernels.launch import Launch
from jitfront.codegen.llvm.kernels.nest import Nest, State
from jitfront.codegen.llvm.kernels.plan import Plan, region_of, sizes_of
from jitfront.codegen.llvm.kernels.totals import identity
from jitfront.codegen.llvm.kernels.words import ZERO
from jitfront.codegen.llvm.scalars import emit_scalar, load_number, parts, store_number
from jitfront.ir.graph import Op, Value


def emit_kernel(host: Host, op: Op, destination: Strided | None) -> Number | None:
    """Run a kernel. A `map` or `fill` stores to `destination`; a `reduce` has none, and returns its value."""
    return _emit(host, op, destination, {})


def _emit(host: Host, kernel: Op, destination: Strided | None, hoisted: dict[Value, Number]) -> Number | None:
    function, nest, result = host.function, Nest(host.function), None
    if kernel.name == "reduce":
        result = function.alloca(f"[{kernel.result.scalar_type.itemsize} x i8], align 8")
        store_number(function, result, identity(kernel), kernel.result.scalar_type)

    def launch() -> State:
        _hoist(host, kernel, hoisted)
        Launch(Plan(host, nest.words, kernel, destination, hoisted), nest).run(result)
        return []

    sizes = [parts(host.number(size))[0] for size in sizes_of(kernel) if size.low < 1]
    nest.choose(nest.words.all(nest.words.less(0, size) for size in sizes), launch, list)
    return None if result is None else load_number(function, result, kernel.result.scalar_type)


def _hoist(host: Host, kernel: Op, hoisted: dict[Value, Number]) -> None:
    """Compute what is the same for every element. Loading it before the launch also puts it out of reach of stores."""
    function, region = host.function, region_of(kernel)
    hoisted.update({axis: ZERO for axis, size in zip(region.arguments, sizes_of(kernel)) if size.high == 1})
    varying = {axis for axis in region.arguments if axis not in hoisted}

    def number(value: Value) -> Number:
        return hoisted.get(value) or host.number(value)

    for op in region.ops[:-1]:
        inner = op.region.walk() if op.region else ()
        if any(x in varying for user in (op, *inner) for x in user.operands):
            varying.add(op.result)
        elif op.name == "reduce":
            total = _emit(host, op, None, hoisted)
            assert total is not None
            hoisted[op.result] = total
        elif op.name == "load":
            array = host.array(op.operands[0])
            address: Val = array.data
            for index, stride in zip(op.operands[1:], array.strides):
                address = function.offset(address, function.multiply(parts(number(index))[0], stride))
            hoisted[op.result] = load_number(function, address, op.result.scalar_type)
        else:
            hoisted[op.result] = emit_scalar(function, host.target, op, list(map(number, op.operands)), in_kernel=True)
