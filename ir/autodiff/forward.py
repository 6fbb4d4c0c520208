"""Forward mode: beside each statement, one that does the same to *tangents*. There is no tape.

A tangent has the type of its value, and its own kernels, arrays and lists. Nothing of the primal depends on it.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.activity import Activity, NoDerivative
from jitfront.ir.autodiff.clusters import couple_clusters
from jitfront.ir.autodiff.companions import Companions
from jitfront.ir.autodiff.containers import ContainerOp, Get
from jitfront.ir.autodiff.custom import Custom
from jitfront.ir.autodiff.leaks import guard_leaks
from jitfront.ir.autodiff.matrices import GufuncDerivative
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.autodiff.rules import FinalBuilder
from jitfront.ir.autodiff.squares import cancel_roots
from jitfront.ir.autodiff.stops import share_memory
from jitfront.ir.autodiff.tangent_kernels import KernelTangent, scalar_tangent
from jitfront.ir.builder import placeholder
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.types import ArrayType, ScalarType, Type


class Linearisation(Companions):
    """Extends `region`, which has no terminator, so that it also computes the `tangents` of the outputs.

    `seeds` are those of the inputs, with their shapes and in any layout. They are only read. The derivative `is_final`
    unless it will be differentiated too.
    """

    def __init__(
        self, region: Region, inputs: Sequence[Value], outputs: Sequence[Value], seeds: Sequence[Value], is_final: bool
    ):
        share_memory(region, inputs, outputs)
        guard_leaks(region, inputs, outputs)
        if not is_final:
            cancel_roots(region, Primal(region, inputs, outputs))
        couple_clusters(region, inputs, outputs)
        super().__init__(Activity(Primal(region, inputs, outputs), inputs, outputs))
        self._seeds, self._builder = dict(zip(inputs, seeds)), FinalBuilder if is_final else ArrayBuilder
        self._strided = {self.primal.family(x) for x in self.primal.outside if _is_strided(x)}
        self._accompany(region, dict.fromkeys([*inputs, *self.primal.outside]))
        self.b = ArrayBuilder(region)
        self.tangents = [self._companion(x) for x in outputs]

    def _needs(self, value: Value) -> bool:
        return not isinstance(value, Constant) and value in self.activity

    def _scalar_type(self, type: ScalarType) -> Type:
        return type

    def _companion(self, value: Value) -> Value:
        if value in self.of:
            return self.of[value]
        if isinstance(value, Constant) or isinstance(value.type, ScalarType):
            return placeholder(self._type(value.type))  # for a scalar, that is zero
        if self._needs(value):  # a view that was made before the region
            assert value.op is not None
            return self.b.emit(self._mirrored(value.op), value.type).result
        return self._zeros_like(value)

    def _from_outside(self, variable: Value) -> Value:
        if (seed := self._seeds.get(variable)) is None:
            return self._zeros_like(variable)
        if isinstance(variable.type, ScalarType):
            return seed
        copy = self.b.map(self.b.shape(variable), lambda at: self.b.load(seed, at), variable.array_type.order)
        return self._typed_like(variable, copy)

    def _tangent(self, value: Value) -> Value | None:
        """None for one that is zero."""
        return self._companion(value) if self._needs(value) else None

    def _statement(self, op: Op) -> None:
        b = self.b = self._builder(self.b.region, op.location)
        is_active = any(map(self._needs, [op.array] if isinstance(op, ops.ArrayWrite) else op.results))
        if is_active and isinstance(op, ops.Fill):  # first, since it may read what the primal overwrites
            b.fill(self._companion(op.array), KernelTangent(b, op, self.activity, self._tangent).body())
        b.region.ops.append(op)
        if isinstance(op, ContainerOp):
            pairs = self._container(op, self._companion)
            return self.of.update(pairs if isinstance(op, Get) else ())
        if not is_active or isinstance(op, ops.Fill):
            return
        match op:
            case _ if not self._seeds.keys().isdisjoint(op.results):
                self.of[op.result] = self._from_outside(op.result)
            case ops.Store():
                b.store(self._companion(op.array), self._companion(op.value), op.indices)
            case Custom():
                tangents = [self._companion(x) for x in op.inputs]
                self.of.update(zip(op.outputs, op.run(b, "jvp", tangents, lambda x: x)))
            case ops.Gufunc():
                self._gufunc(op)
            case _:
                self.of[op.results[0]] = self._definition(op)

    def _definition(self, op: Op) -> Value:
        b = self.b
        match op:
            case ops.ScalarOp():
                return scalar_tangent(b, op, self._tangent)
            case ops.Load():
                return b.load(self._companion(op.array), op.indices)
            case ops.Map():
                body = KernelTangent(b, op, self.activity, self._tangent).body()
                return b.map(op.sizes, body, op.result.array_type.order)
            case ops.Reduce():
                return KernelTangent(b, op, self.activity, self._tangent).total()
            case ops.Alloc():
                return b.emit(op.copy(op.operands), op.result.type).result
            case ops.Reshape() if self._may_differ(op) and not self.primal.is_intact(op):
                raise NoDerivative(Reason.GRADIENT_MEMORY("what may be a view or a copy, and is then written"), op)
            case ops.Alias() | ops.Reshape():
                return b.emit(self._mirrored(op), op.result.type).result
        raise NoDerivative(Reason.NO_DERIVATIVE(f"the operation {op.name!r}"), op)

    def _may_differ(self, op: ops.Reshape) -> bool:
        """Whether it may copy the array and view its tangent. Their strides only differ for an array from outside."""
        return not op.array.array_type.c_contiguous and self.primal.family(op.array) in self._strided

    def _gufunc(self, op: ops.Gufunc) -> None:
        b, tangents = self.b, [self._tangent(x) for x in op.inputs]
        if not any(tangents):
            return b.clear(self._companion(op.array))
        found = GufuncDerivative(b, op, b.shape, lambda array: array).tangent(tangents)
        b.fill(self._companion(op.array), lambda at: b.load(found, at))


def _is_strided(value: Value) -> bool:
    return isinstance(value.type, ArrayType) and not value.type.dense
