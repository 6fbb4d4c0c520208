"""Lets a `map` overwrite an array that it is the last to read, instead of allocating."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from jitfront.ir.analysis.alias import AliasAnalysis
from jitfront.ir.analysis.cost import unstretched
from jitfront.ir.arrays import underlying
from jitfront.ir.graph import Graph, Op, Value
from jitfront.ir.ops import KERNELS
from jitfront.ir.structure import LOOPS, body, carried, initial, jumps_by_target, loads_in, statements, yielded
from jitfront.ir.transforms.dead_code import remove_dead_code
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.transforms.unrolling import is_tiny
from jitfront.ir.types import ArrayType

# What can use an array without making another way to reach it. Uses of a view count as uses of its base.
_BORROWS = frozenset((*KERNELS, "load", "store", "gufunc", "view", "part", "sized", "dim", "stride", "writeable"))


def reuse_arrays(graph: Graph) -> Graph:
    candidates = [(op, array) for op in statements(graph.body) if op.name == "map" for array in _like_its_result(op)]
    if not candidates:
        return graph
    ownership = _Ownership(graph)
    donors = {op: array for op, array in candidates if ownership.ends_at(underlying(array), op)}
    return remove_dead_code(_Reuser(graph, donors).run()) if donors else graph


def _like_its_result(op: Op) -> list[Value]:
    """The arrays of the map's own type and shape that it could overwrite as it reads them."""
    loads = loads_in(op)
    shifted = {underlying(x.operands[0]) for x in loads if [*map(unstretched, x.operands[1:])] != body(op).arguments}
    return [
        array
        for array in dict.fromkeys(load.operands[0] for load in loads)
        if array.type == op.result.type
        and not underlying(array).made_by("unbox")
        and _has_shape(array, op.operands)
        # Unrolling lets a tiny kernel read in any order, and does away with a tiny temporary altogether.
        and (underlying(array).op is None if is_tiny(op) else underlying(array) not in shifted)
    ]


def _has_shape(array: Value, sizes: list[Value]) -> bool:
    """Whether it is a whole array, not a view, of these sizes."""
    whole = array
    while op := whole.made_by("sized"):
        whole = op.operands[0]
    if whole is not underlying(array):
        return False
    if op := array.made_by("map", "alloc", "sized"):
        return op.operands[op.name == "sized" :] == sizes
    dims = [size.made_by("dim") for size in sizes]
    return all(dim and dim.operands[0] is array and dim.attributes["axis"] == axis for axis, dim in enumerate(dims))


class _Ownership:
    def __init__(self, graph: Graph) -> None:
        self.aliases = AliasAnalysis(graph.body)
        self.jumps = jumps_by_target(graph.body)
        self.owners = {op.region: op for op in self.aliases.control.position if op.region is not None}
        self.loops = {value: op for op in self.owners.values() if op.name in LOOPS for value in carried(op)}
        self.users: dict[Value, list[Op]] = defaultdict(list)  # once per use
        for op in self.aliases.control.position:
            for part in (op, *loads_in(op)) if op.name in KERNELS else (op,):
                for operand in part.operands:
                    if isinstance(operand.type, ArrayType):
                        self.users[underlying(operand)].append(op)

    def ends_at(self, array: Value, op: Op) -> bool:
        """Whether nothing can reach the buffer of `array` after `op`."""
        if (loop := self.loops.get(array)) is None:
            return self._is_new_and_ends_at(array, op)
        slot = carried(loop).index(array)
        arrivals = [(initial(loop)[slot], loop), *((jump.operands[slot], jump) for jump in self.jumps[body(loop)])]
        return self._unshared_until(array, loop, op) and all(self._handed_over(*arrival) for arrival in arrivals)

    def _handed_over(self, array: Value, jump: Op) -> bool:
        while op := array.made_by("sized"):
            array = op.operands[0]
        return self._is_new_and_ends_at(array, jump) and self.users[array].count(jump) == 1

    def _is_new_and_ends_at(self, array: Value, last: Op) -> bool:
        maker = array.made_by("map", "alloc")
        return maker is not None and self._unshared_until(array, maker, last)

    def _unshared_until(self, array: Value, first: Op, last: Op) -> bool:
        """Whether `last` is its last use, and no use on the way there from `first` lets it be reached later."""
        position, between = self.aliases.control.position, self.aliases.control.between

        def harmless(user: Op) -> bool:
            if position[user] >= position[last]:
                return user is last
            if user.target is not None:
                return position[self.owners[user.target]] <= position[first]  # so this path does not reach `last`
            return user.name in _BORROWS or any(op.name == "if" for op in between(first, user))

        return not between(first, last) and all(map(harmless, self.users[array]))


class _Reuser(Rebuilder):
    def __init__(self, graph: Graph, donors: dict[Op, Value]) -> None:
        super().__init__(graph)
        self.donors = donors

    def build(self, op: Op) -> Sequence[Value]:
        if op not in self.donors:
            return super().build(op)
        load = yielded(op).made_by("load")
        if load is None or load.operands != [self.donors[op], *body(op).arguments]:  # else it is a plain copy
            super().build(Op("fill", [self.donors[op], *op.operands], region=op.region))
        return [self.new[self.donors[op]]]
