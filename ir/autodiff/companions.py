"""Gives values *companions*, which go wherever they go: through jumps, into containers and out again.

Tangents are companions, and so are the shadows that hold adjoints. Two arrays that have them share memory exactly
where their companions do, so writes through aliases need no analysis.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.activity import Activity, NoDerivative, can_vary
from jitfront.ir.autodiff.containers import ContainerOp, Get, RecordOp, container_of, fields_of, is_container, items_of
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.types import MAX_RECORD_WORDS, OBJECT, ArrayType, ListType, ScalarType, Type, words_in


def holds_floats(type: Type) -> bool:
    """Whether a container's field of this type has one in the companion of the container."""
    return can_vary(type) and type != OBJECT


class Companions(ABC):
    def __init__(self, activity: Activity) -> None:
        self.activity, self.primal = activity, activity.primal
        self.of: dict[Value, Value] = {}
        self._slots: dict[Region, list[int]] = {}  # which of the values of a jump have companions

    @abstractmethod
    def _needs(self, value: Value) -> bool:
        """Whether it has a companion."""

    @abstractmethod
    def _companion(self, value: Value) -> Value:
        """What goes with it into a jump or a list, even if it needs none itself."""

    @abstractmethod
    def _scalar_type(self, type: ScalarType) -> Type:
        """That of a scalar's companion."""

    @abstractmethod
    def _from_outside(self, variable: Value) -> Value:
        """Build the companion of a variable from before the region."""

    @abstractmethod
    def _statement(self, op: Op) -> None:
        """Append a statement that is no control flow to the builder's region, with what it means for companions."""

    def _type(self, type: Type) -> Type:
        if isinstance(type, ListType):
            return ListType(tuple(self._type(field) for field in type.fields if holds_floats(field)))
        return self._scalar_type(type) if isinstance(type, ScalarType) else type

    def _zeros_like(self, array: Value) -> Value:
        type = array.array_type
        return self._typed_like(array, self.b.alloc(ArrayType(type.element, type.order), self.b.shape(array), True))

    def _typed_like(self, array: Value, dense: Value) -> Value:
        return dense if array.array_type.dense else self.b.sized(dense, self.b.shape(dense), array.array_type)

    def _mirrored(self, op: Op) -> Op:
        """The same operation on the companion of its first operand."""
        return op.copy([self._companion(op.operands[0]), *op.operands[1:]])

    def _container(self, op: ContainerOp, put: Callable[[Value], Value]) -> list[tuple[Value, Value]]:
        """Do the same to the companion of the container. Gives each item that has one there, with that."""
        container = container_of(op)
        if not self._needs(container):  # an array from it may still meet active ones at a jump
            given = [x for x in op.results if (op, x) in self.primal.frozen and self._needs(x)]
            self.of.update((x, self._zeros_like(x)) for x in given)
            return []
        items = [x for x in items_of(op) if holds_floats(x.type)]
        if isinstance(op, ops.ListLength) or (isinstance(op, (Get, ops.RecordSet)) and not items):
            return []
        companions = [] if isinstance(op, Get) else list(map(put, items))
        others = op.operands[: len(op.operands) - len(items_of(op))] if not isinstance(op, Get) else op.operands
        if isinstance(op, ops.RecordNew):
            copy: Op = ops.RecordNew(companions, op.layout, ("tuple",), None, op.cyclic)  # it never becomes an object
        else:
            copy = op.copy([*(self._companion(x) if is_container(x.type) else x for x in others), *companions])
        if isinstance(copy, RecordOp):
            self._lay_out(copy, op)
        given = items if isinstance(op, Get) else op.results
        results = self.b.emit(copy, *(self._type(x.type) for x in given)).results
        if container in op.results:
            self.of[container] = results[0]
        return list(zip(items, results if isinstance(op, Get) else companions))

    def _lay_out(self, copy: RecordOp, op: Op) -> None:
        fields = fields_of(copy)
        kept = [self._type(field) for field in fields if holds_floats(field)]
        if sum(map(words_in, kept)) > MAX_RECORD_WORDS:
            raise NoDerivative(Reason.GRADIENT_MEMORY("an instance with so many floats, in a container"), op)
        copy.layout = str(ListType(tuple(kept)))
        if not isinstance(copy, ops.RecordNew):
            copy.place = sum(map(holds_floats, fields[: copy.place]))

    def _accompany(self, region: Region, outside: Iterable[Value]) -> None:
        self.b = ArrayBuilder(start := Region())
        for variable in outside:
            if self._needs(variable) and variable.op not in self.primal.statements:
                if is_container(variable.type):
                    user = next(op for op in self.primal.statements if variable in op.operands)
                    raise NoDerivative(
                        Reason.GRADIENT_MEMORY("a container or an instance from outside the function"), user
                    )
                self.of[variable] = self._from_outside(variable)
        self._extend(region)
        region.ops[:0] = start.ops

    def _extend(self, region: Region) -> None:
        old, region.ops = region.ops, []
        for op in old:
            self.b = ArrayBuilder(region, op.location)
            if op not in self.primal.statements:
                region.ops.append(op)
            elif isinstance(op, ops.Jump):
                op.values = [*op.values, *(self._companion(op.values[slot]) for slot in self._slots[op.target])]
                region.ops.append(op)
            elif isinstance(op, (ops.If, ops.Block, ops.AnyLoop)):
                if not isinstance(op, ops.If):
                    self._add_phis(op)
                self._extend(op.body)
                region.ops.append(op)
            else:
                self._statement(op)

    def _add_phis(self, op: ops.Block | ops.AnyLoop) -> None:
        slots = self._slots[op.body] = [k for k, x in enumerate(op.carried) if self._needs(x)]
        if isinstance(op, ops.AnyLoop):
            op.initial = [*op.initial, *(self._companion(op.initial[slot]) for slot in slots)]
            op.body.arguments += self._phis([op.carried[slot] for slot in slots], None)
        op.results += self._phis([op.results[slot] for slot in slots if op.results], op)

    def _phis(self, values: Iterable[Value], op: Op | None) -> list[Value]:
        return [self.of.setdefault(value, Value(self._type(value.type), op)) for value in values]
