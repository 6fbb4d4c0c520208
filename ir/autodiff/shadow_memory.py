"""Gives each shared array a *twin* for its gradient, which goes wherever the array goes in the forward pass.

So two names have the same twin exactly when they are the same array. A list's twin is a list of its items' twins, with
an array of no axes, a *cell*, for each float.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.activity import Activity, NoDerivative, can_vary
from jitfront.ir.autodiff.names import is_storage
from jitfront.ir.builder import placeholder
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.ops import KERNELS
from jitfront.ir.structure import LOOPS, carried, initial
from jitfront.ir.types import OBJECT, ArrayType, ListType, ScalarType, Type


def _has_twin(type: Type) -> bool:
    return can_vary(type) and type != OBJECT


def _twin_type(type: Type) -> Type:
    if isinstance(type, ListType):
        return ListType(tuple(_twin_type(field) for field in type.fields if _has_twin(field)))
    return ArrayType(type, ()) if isinstance(type, ScalarType) else type


class ShadowMemory:
    def __init__(self, region: Region, activity: Activity) -> None:
        self.activity, self.names = activity, activity.names
        self.of: dict[Value, Value] = {}
        self.cells: dict[Op, list[tuple[Value, Value]]] = {}  # the floats that each puts in or gets, with their cells
        self.repeating: set[Value] = set()  # families in which several elements of a name may be one
        self._slots: dict[Region, list[int]] = {}
        self.b = ArrayBuilder(Region())
        start = self.b.region.ops
        self._inputs = {name.op for name in self.names.inputs if name.op in self.names.moments}
        for name in self.names.outside:
            if self._needs(name) and name.op not in self._inputs:
                if isinstance(name.type, ListType):
                    writer = next(op for op in self.names.moments if name in op.operands)
                    raise NoDerivative(Reason.GRADIENT_MEMORY("a list from outside the function"), writer)
                self._root(name)
        self._extend(region)
        region.ops[:0] = start

    def _needs(self, value: Value) -> bool:
        return is_storage(value) and value in self.activity and self.names.is_shared(self.names.of(value))

    def _root(self, name: Value) -> None:
        type, shape = name.array_type, self.b.shape(name)
        twin = self.b.alloc(ArrayType(type.element, type.order), shape, zeroed=True)
        self.of[name] = twin if type.dense else self.b.sized(twin, shape, type)

    def _twin(self, value: Value) -> Value:
        """The twin of a name, or a new view of it."""
        if isinstance(value, Constant):
            return placeholder(_twin_type(value.type))
        if value in self.of:
            return self.of[value]
        assert value.op is not None
        return self._derived(value.op)

    def _derived(self, op: Op) -> Value:
        if op.attributes.get("readonly"):
            self.repeating.add(self.activity.holder(op.result))
        attributes = op.attributes | {"readonly": False} if op.name == "view" else op.attributes
        operands = [self._twin(op.operands[0]), *op.operands[1:]]
        return self.b.emit(op.name, operands, [op.result.type], **attributes).result

    def _extend(self, region: Region) -> None:
        ops, region.ops = region.ops, []
        for op in ops:
            if op not in self.names.moments:
                region.ops.append(op)
                continue
            self.b = ArrayBuilder(region)
            self.b.location = op.location
            if op.target is not None:
                op.operands += [self._twin(op.operands[slot]) for slot in self._slots[op.target]]
            elif op.region is not None and op.name not in KERNELS:
                self._construct(op, op.region)
            region.ops.append(op)
            if op.name.startswith("list_"):
                self._list(op)
            elif op.target is None and (op.region is None or op.name == "map"):
                self._statement(op)

    def _construct(self, op: Op, region: Region) -> None:
        slots = self._slots[region] = [k for k, x in enumerate(carried(op)) if self._needs(x)]
        if op.name in LOOPS:
            op.operands += [self._twin(initial(op)[slot]) for slot in slots]
            region.arguments += self._new_slots([carried(op)[slot] for slot in slots], None)
        op.results += self._new_slots([op.results[slot] for slot in slots if op.results], op)
        self._extend(region)

    def _new_slots(self, values: Sequence[Value], op: Op | None) -> list[Value]:
        return [self.of.setdefault(value, Value(_twin_type(value.type), op)) for value in values]

    def _statement(self, op: Op) -> None:
        for name in op.results:
            if not self._needs(name) or self.names.of(name) is not name:
                continue
            if op.name not in ("sized", "reshape") or op in self._inputs:
                self._root(name)
            elif op.name == "sized" or op.operands[0].array_type.c_contiguous:
                self.of[name] = self._derived(op)
            elif self.names.is_overwritten(name, op):
                raise NoDerivative(Reason.GRADIENT_MEMORY("what may be a view or a copy, and is then written"), op)
            else:
                self._root(name)

    def _list(self, op: Op) -> None:
        b, rows = self.b, op.result if op.name == "list_new" else op.operands[0]
        if not self._needs(rows) or op.name == "list_length":
            return
        if op.name == "list_new":
            self.of[rows] = b.emit("list_new", (), [_twin_type(rows.type)]).result
            return
        first = 1 if op.name == "list_append" else 2
        items = [x for x in op.results or op.operands[first:] if _has_twin(x.type)]
        head = [self.of[rows], *op.operands[1:first]]
        if op.name == "list_get":
            twins = b.emit(op.name, head, [_twin_type(x.type) for x in items]).results
            self.of.update((x, twin) for x, twin in zip(items, twins) if is_storage(x))
        else:
            twins = [
                b.alloc(ArrayType(x.type, ()), (), zeroed=True) if isinstance(x.type, ScalarType) else self._twin(x)
                for x in items
            ]
            b.emit(op.name, [*head, *twins])
        self.cells[op] = [(x, cell) for x, cell in zip(items, twins) if isinstance(x.type, ScalarType)]
