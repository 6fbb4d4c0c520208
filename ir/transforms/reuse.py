"""Lets a `map` overwrite an array that it is the last to read, instead of allocating."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.analysis.cost import unstretched
from jitfront.ir.arrays import underlying, unsized
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.structure import loads_in
from jitfront.ir.transforms.analyses import Analyses
from jitfront.ir.transforms.unrolling import is_tiny
from jitfront.ir.types import ArrayType

# What can use an array without making another way to reach it. Uses of a view count as uses of its base.
_BORROWS = (ops.Kernel, ops.Load, ops.Store, ops.Gufunc, ops.Alias, ops.Dim, ops.Stride, ops.Writeable)


def reuse_arrays(analyses: Analyses) -> Graph | None:
    if not (candidates := [(op, array) for op in analyses.all(ops.Map) for array in _could_overwrite(op)]):
        return None
    ownership = Ownership(analyses)
    if not (donors := {op: array for op, array in candidates if ownership.ends_at(underlying(array), op)}):
        return None
    renamed: dict[Value, Value] = {}
    for op, donor in donors.items():  # in place, since there is nothing new for the builder to simplify
        renamed[op.result], load = renamed.get(donor, donor), op.yielded.made_by(ops.Load)
        if load is None or load.array is not donor or load.indices != op.body.arguments:  # else it is a plain copy
            op.become(ops.Fill(op.sizes, op.body, donor))
            op.results = []
    for user in analyses.graph.body.walk():
        user.operands = [renamed.get(x, x) if x.op else x for x in user.operands]
    return analyses.graph


def _could_overwrite(op: ops.Map) -> list[Value]:
    """The arrays of the map's own type and shape that it could overwrite as it reads them."""
    loads = loads_in(op)
    shifted = {underlying(x.array) for x in loads if list(map(unstretched, x.indices)) != op.body.arguments}
    return [
        array
        for array in dict.fromkeys(load.array for load in loads)
        if array.type == op.result.type
        and not underlying(array).made_by(ops.Unbox)
        and _is_whole(array, op.sizes)
        # Unrolling lets a tiny kernel read in any order, and does away with a tiny temporary altogether.
        and (underlying(array).op is None if is_tiny(op) else underlying(array) not in shifted)
    ]


def _is_whole(array: Value, sizes: Sequence[Value]) -> bool:
    """Whether it is an array, not a view, of these sizes."""
    if unsized(array) is not underlying(array):
        return False
    if isinstance(array.op, (ops.Map, ops.Alloc, ops.Sized)):
        return array.op.sizes == sizes
    dims = [size.made_by(ops.Dim) for size in sizes]
    return all(dim and dim.array is array and dim.axis == axis for axis, dim in enumerate(dims))


class Ownership:
    def __init__(self, analyses: Analyses) -> None:
        self.control, self.jumps = analyses.aliases.control, analyses.all(ops.Jump)
        self.loops = {value: loop for loop in analyses.all(ops.AnyLoop) for value in loop.carried}
        self.users: dict[Value, list[Op]] = defaultdict(list)  # once per use
        for op in analyses.statements:
            loads = loads_in(op) if op.region else ()
            for operand in (*op.operands, *[load.array for load in loads]) if loads else op.operands:
                if type(operand.type) is ArrayType:
                    self.users[underlying(operand)].append(op)

    def ends_at(self, array: Value, op: Op) -> bool:
        """Whether nothing can reach the buffer of `array` after `op`."""
        if (loop := self.loops.get(array)) is None:
            return self._is_new_and_ends_at(array, op)
        slot = loop.carried.index(array)
        arrivals = [(loop, loop.initial), *((jump, jump.values) for jump in self.jumps if jump.target is loop.body)]
        is_owned = all(self.is_handed_over(values[slot], jump) for jump, values in arrivals)
        return is_owned and self._is_unshared_until(array, loop, op)

    def is_handed_over(self, array: Value, jump: Op) -> bool:
        """Whether a jump or a loop that is given the array is then the only way to reach it."""
        array = unsized(array)
        return self._is_new_and_ends_at(array, jump) and self.users[array].count(jump) == 1

    def _is_new_and_ends_at(self, array: Value, last: Op) -> bool:
        return isinstance(array.op, ops.NewArray) and self._is_unshared_until(array, array.op, last)

    def _is_unshared_until(self, array: Value, first: Op, last: Op) -> bool:
        """Whether `last` is its last use, and no use on the way there from `first` lets it be reached later."""
        position, between = self.control.position, self.control.between

        def is_harmless(user: Op) -> bool:
            if position[user] >= position[last]:
                return user is last
            if isinstance(user, ops.Jump):
                return position[self.control.owners[user.target]] <= position[first]  # so it does not lead to `last`
            return isinstance(user, _BORROWS) or any(isinstance(op, ops.If) for op in between(first, user))

        return not between(first, last) and all(map(is_harmless, self.users[array]))
