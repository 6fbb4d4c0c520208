"""Gives each shadowed array a *shadow* for its adjoint, which is its companion in the forward pass.

So two variables have the same shadow exactly when they are the same array. A container's shadow holds its items'
shadows. A float, or an array that never changes again, is put in with a new one of its own: a *cell*.
"""

from __future__ import annotations

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.analysis.alias import holds_memory
from jitfront.ir.autodiff.activity import Activity, NoDerivative
from jitfront.ir.autodiff.companions import Companions
from jitfront.ir.autodiff.containers import ContainerOp, Get
from jitfront.ir.builder import placeholder
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.types import ArrayType, ScalarType, Type


class ShadowMemory(Companions):
    def __init__(self, region: Region, activity: Activity) -> None:
        super().__init__(activity)
        self.cells: dict[Op, list[tuple[Value, Value]]] = {}  # the items that each puts in or gets, with their cells
        self.repeating: set[Value] = set()  # groups in which several elements of a variable may be one
        self._accompany(region, self.primal.outside)

    def is_view(self, op: Op) -> bool:
        """Whether the shadow of its result is a view of its operand's, rather than new memory."""
        shares = op.array.array_type.c_contiguous if isinstance(op, ops.Reshape) else isinstance(op, ops.Alias)
        return shares and self._needs(op.result) and op.result not in self.primal.inputs

    def _needs(self, value: Value) -> bool:
        return self.primal.is_shadowed(value) and value in self.activity

    def _scalar_type(self, type: ScalarType) -> Type:
        return ArrayType(type, ())

    def _from_outside(self, variable: Value) -> Value:
        return self._zeros_like(variable)

    def _companion(self, value: Value) -> Value:
        """The shadow of a variable, or a new view of it."""
        if isinstance(value, Constant):
            return placeholder(self._type(value.type))
        if value in self.of:
            return self.of[value]
        assert value.op is not None
        copy = self._mirrored(value.op)
        if isinstance(copy, ops.View) and copy.readonly:
            copy.readonly = False
            self.repeating.add(self.activity.holder(value))
        return self.b.emit(copy, value.type).result

    def _statement(self, op: Op) -> None:
        self.b.region.ops.append(op)
        if isinstance(op, ContainerOp):
            return self._items(op)
        for result in op.results:
            if self._needs(result) and self.primal.variable(result) is result:
                self.of[result] = self._definition(result, op)

    def _definition(self, variable: Value, op: Op) -> Value:
        if self.is_view(op):
            return self._companion(variable)
        if isinstance(op, ops.Reshape) and not self.primal.is_intact(op):
            raise NoDerivative(Reason.GRADIENT_MEMORY("what may be a view or a copy, and is then written"), op)
        return self._zeros_like(variable)

    def _items(self, op: ContainerOp) -> None:
        def has_cell(item: Value) -> bool:
            return isinstance(item.type, ScalarType) or (op, item) in self.primal.frozen

        def put(item: Value) -> Value:
            if isinstance(item.type, ScalarType):
                return self.b.alloc(ArrayType(item.type, ()), (), zeroed=True)
            return self._zeros_like(item) if has_cell(item) else self._companion(item)

        pairs = self._container(op, put)
        self.of.update(pair for pair in pairs if isinstance(op, Get) and holds_memory(pair[0]))
        self.cells[op] = [pair for pair in pairs if has_cell(pair[0])]
