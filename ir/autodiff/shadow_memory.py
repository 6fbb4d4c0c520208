"""Gives each shadowed array a *shadow* for its adjoint, which goes wherever the array goes in the forward pass.

So two variables have the same shadow exactly when they are the same array. A list's shadow is a list of its items'
shadows, with an array of no axes, a *cell*, for each float.
"""

from __future__ import annotations

from collections.abc import Iterable

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.analysis.alias import holds_memory
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.activity import Activity, NoDerivative, can_vary
from jitfront.ir.builder import placeholder
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.types import OBJECT, ArrayType, ListType, ScalarType, Type


def _has_shadow(type: Type) -> bool:
    return can_vary(type) and type != OBJECT


def _shadow_type(type: Type) -> Type:
    if isinstance(type, ListType):
        return ListType(tuple(_shadow_type(field) for field in type.fields if _has_shadow(field)))
    return ArrayType(type, ()) if isinstance(type, ScalarType) else type


class ShadowMemory:
    def __init__(self, region: Region, activity: Activity) -> None:
        self.activity, self.primal = activity, activity.primal
        self.of: dict[Value, Value] = {}
        self.cells: dict[Op, list[tuple[Value, Value]]] = {}  # the floats that each puts in or gets, with their cells
        self.repeating: set[Value] = set()  # families in which several elements of a variable may be one
        self._slots: dict[Region, list[int]] = {}  # which of the values of a jump have shadows
        self.b = ArrayBuilder(start := Region())
        for variable in self.primal.outside:
            if self._needs(variable) and variable.op not in self.primal.statements:
                if isinstance(variable.type, ListType):
                    user = next(op for op in self.primal.statements if variable in op.operands)
                    raise NoDerivative(Reason.GRADIENT_MEMORY("a list from outside the function"), user)
                self._allocate(variable)
        self._extend(region)
        region.ops[:0] = start.ops

    def is_view(self, op: Op) -> bool:
        """Whether the shadow of its result is a view of its operand's, rather than new memory."""
        shares = isinstance(op, ops.Sized) or (isinstance(op, ops.Reshape) and op.array.array_type.c_contiguous)
        return shares and self._needs(op.result) and op.result not in self.primal.inputs

    def _needs(self, value: Value) -> bool:
        return self.primal.is_shadowed(value) and value in self.activity

    def _allocate(self, variable: Value) -> None:
        type, shape = variable.array_type, self.b.shape(variable)
        shadow = self.b.alloc(ArrayType(type.element, type.order), shape, zeroed=True)
        self.of[variable] = shadow if type.dense else self.b.sized(shadow, shape, type)

    def _shadow(self, value: Value) -> Value:
        """That of a variable, or a new view of it."""
        if isinstance(value, Constant):
            return placeholder(_shadow_type(value.type))
        if value in self.of:
            return self.of[value]
        assert value.op is not None
        copy = self._on_shadow(value.op)
        if isinstance(copy, ops.View) and copy.readonly:
            copy.readonly = False
            self.repeating.add(self.activity.holder(value))
        return self.b.emit(copy, value.type).result

    def _on_shadow(self, op: Op) -> Op:
        """The same operation on the shadow of its first operand."""
        return op.copy([self._shadow(op.operands[0]), *op.operands[1:]])

    def _extend(self, region: Region) -> None:
        old, region.ops = region.ops, []
        for op in old:
            if op not in self.primal.statements:
                region.ops.append(op)
                continue
            self.b = ArrayBuilder(region, op.location)
            if isinstance(op, ops.Jump):
                op.values = [*op.values, *(self._shadow(op.values[slot]) for slot in self._slots[op.target])]
            elif isinstance(op, (ops.Block, ops.AnyLoop)):
                self._add_phis(op)
            if op.region is not None and not isinstance(op, ops.Kernel):
                self._extend(op.region)
            region.ops.append(op)
            if isinstance(op, ops.ListOp):
                self._list(op)
            elif op.region is None or isinstance(op, ops.Map):
                for result in op.results:
                    if self._needs(result) and self.primal.variable(result) is result:
                        self._define(result, op)

    def _add_phis(self, op: ops.Block | ops.AnyLoop) -> None:
        slots = self._slots[op.body] = [k for k, x in enumerate(op.carried) if self._needs(x)]
        if isinstance(op, ops.AnyLoop):
            op.initial = [*op.initial, *(self._shadow(op.initial[slot]) for slot in slots)]
            op.body.arguments += self._phis([op.carried[slot] for slot in slots], None)
        op.results += self._phis([op.results[slot] for slot in slots if op.results], op)

    def _phis(self, values: Iterable[Value], op: Op | None) -> list[Value]:
        return [self.of.setdefault(value, Value(_shadow_type(value.type), op)) for value in values]

    def _define(self, variable: Value, op: Op) -> None:
        if isinstance(op, ops.ListNew):
            self.of[variable] = self.b.emit(ops.ListNew(), _shadow_type(variable.type)).result
        elif self.is_view(op):
            self.of[variable] = self._shadow(variable)
        elif isinstance(op, ops.Reshape) and not self.primal.is_intact(op):
            raise NoDerivative(Reason.GRADIENT_MEMORY("what may be a view or a copy, and is then written"), op)
        else:
            self._allocate(variable)

    def _list(self, op: ops.ListOp) -> None:
        if not self._needs(op.rows) or isinstance(op, ops.ListLength):
            return
        b, copy = self.b, self._on_shadow(op)
        if isinstance(copy, (ops.ListAppend, ops.ListSet)):
            items = [x for x in copy.row if _has_shadow(x.type)]
            copy.row = shadows = [
                b.alloc(ArrayType(x.type, ()), (), zeroed=True) if isinstance(x.type, ScalarType) else self._shadow(x)
                for x in items
            ]
            b.emit(copy)
        else:
            items = [x for x in op.results if _has_shadow(x.type)]
            shadows = b.emit(copy, *(_shadow_type(x.type) for x in items)).results
            self.of.update((x, shadow) for x, shadow in zip(items, shadows) if holds_memory(x))
        self.cells[op] = [(x, cell) for x, cell in zip(items, shadows) if isinstance(x.type, ScalarType)]
