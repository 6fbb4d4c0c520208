"""Which array each view belongs to, which arrays may be one, and what is overwritten when.

A *name* is an array or list that is not a view: one that is made, comes from outside, is reshaped, or arrives by a jump
or out of a list. Each name gets a gradient of its own, as if it were a copy of what it came from. That is right unless
a write through one name is read through another. Names for which that may happen are *shared*.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jitfront.ir.autodiff.footprints import Footprints
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.ops import KERNELS, OPS, Effect
from jitfront.ir.structure import LOOPS, body, carried, initial, loads_in
from jitfront.ir.types import ArrayType, ListType

DESCRIBING = ("view", "part", "sized", "dim", "stride", "writeable", "same", "unchanged")


class Moment(NamedTuple):
    position: int  # in the order of the text
    loops: tuple[Op, ...]  # around it, outermost first


_START = Moment(0, ())


def is_storage(value: Value) -> bool:
    return isinstance(value.type, ArrayType | ListType) and not isinstance(value, Constant)


class Names:
    def __init__(self, region: Region, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self.inputs, self._region = set(inputs), region
        self.moments: dict[Op, Moment] = {}  # of each statement, except those that can only lead to an error
        self.escapes: dict[Op, set[Region]] = {}  # the labels outside each construct that it jumps to
        self.owners: dict[Region, Op] = {}
        self.sources: dict[Value, list[Value]] = defaultdict(list)  # what may arrive in each slot
        self.writes: list[tuple[Op, Value]] = []
        self.meddlers: list[Op] = []  # calls of Python, and the reading of arrays that may be any other
        self._python: set[Value] = set()  # names that go to or come from Python on the way
        self._born: dict[Value, Moment] = {}
        self._uses: dict[Value, list[Moment]] = defaultdict(list)
        self._arrivals: list[tuple[Op, Sequence[Value], Sequence[Value]]] = []
        self._parents: dict[Value, Value] = {}
        self._survey(region, ())
        for output in filter(is_storage, outputs):
            self._uses[self.of(output)].append(Moment(len(self.moments) + 1, ()))
        self.outside = [name for name in {**self._uses, **dict.fromkeys(inputs)} if self.is_outside(name)]
        self._link()
        self._family_writes: dict[Value, list[tuple[Op, Value]]] = defaultdict(list)
        for op, name in self.writes:
            self._family_writes[self.family(name)].append((op, name))
        self._shared = {self.family(name) for name in self._uses if isinstance(name.type, ListType)}
        self._shared |= {self.family(name) for name in self._read_through_another()}
        self._reachable = {self.family(name) for name in (*self.outside, *self._python)}
        self._exposed = self._reachable | {self.family(self.of(x)) for x in outputs}

    def of(self, value: Value) -> Value:
        """The name that `value` is, or is one view of. A scalar stands for itself."""
        while value not in self.inputs and (op := value.made_by("view", "part", "sized")):
            if op.name == "sized" and op.operands[0].made_by("view"):
                break
            value = op.operands[0]
        return value

    def family(self, name: Value) -> Value:
        """One name for all that jumps, reshapes and lists connect."""
        while name in self._parents:
            name = self._parents[name]
        return name

    def is_shared(self, name: Value) -> bool:
        return self.family(name) in self._shared

    def is_reachable(self, name: Value) -> bool:
        """Whether Python can reach it during the forward pass."""
        return self.family(name) in self._reachable

    def is_exposed(self, array: Value) -> bool:
        """Whether the caller can reach it once the forward pass is over."""
        return self.family(self.of(array)) in self._exposed

    def is_overwritten(
        self, array: Value, reader: Op, by_itself: bool = True, indices: Sequence[Value] | None = None
    ) -> bool:
        """Whether what `reader` finds in the array, or just at the `indices`, may be gone at the end."""
        name, now = self.of(array), self.moments[reader]
        family = self.family(name)
        for op, target in self._family_writes[family]:
            if target.made_by("alloc", "map") and target in self._born:  # new each time, so no older name is it
                if self._born.get(name, _START).position < self._born[target].position:
                    continue
                life = self._born[target]
            else:
                life = _START
            if _may_follow(now, self.moments[op], life, by_itself):
                if target is not name or not self._misses(op, array, indices, now, life):
                    return True
        return family in self._reachable and any(_may_follow(now, self.moments[op], _START) for op in self._unseen())

    def is_lost(self, load: Op, reader: Op) -> bool:
        """`is_overwritten` for a load, which is `reader` or lies in it."""
        return self.is_overwritten(load.operands[0], reader, indices=load.operands[1:])

    def maker_of(self, value: Value) -> Op | None:
        """For a load, the map in this region that gave the element, if nothing writes to its array."""
        maker = self.of(load.operands[0]).made_by("map") if (load := value.made_by("load")) else None
        return maker if maker and maker in self.moments and not self.is_overwritten(maker.result, maker) else None

    def _misses(self, write: Op, array: Value, indices: Sequence[Value] | None, now: Moment, life: Moment) -> bool:
        """Whether a write through the same name never touches what is read `now`."""
        name, then, footprints = self.of(array), self.moments[write], self._footprints
        if not isinstance(name.type, ArrayType) or not name.type.dense or write.name not in ("store", "fill", "gufunc"):
            return False
        if len(self._born.get(name, _START).loops) > len(life.loops):  # it may be another view in each turn
            return False
        read = footprints.of(name, array, indices)
        written = footprints.of(name, write.operands[0], write.operands[2:] if write.name == "store" else None)
        if read is None or written is None:
            return False
        if then.position >= now.position and not footprints.are_apart(read, written):
            return False

        def is_inside(loop: Op, value: Value) -> bool:
            return loop in self._born.get(value, _START).loops

        common = [loop for loop in now.loops[len(life.loops) :] if loop in then.loops]
        later = (footprints.in_a_later_turn(written, loop, functools.partial(is_inside, loop)) for loop in common)
        return all(footprints.are_apart(read, each) for each in later)

    @functools.cached_property
    def _footprints(self) -> Footprints:
        return Footprints(self._region)

    def _unseen(self) -> Iterator[Op]:
        """The statements that may write any array that Python can reach."""
        if any(op.name == "unbox" for op in self.meddlers):
            yield from (op for op, name in self.writes if self.is_reachable(name))
        yield from (op for op in self.meddlers if op.name == "pycall")

    def is_outside(self, name: Value) -> bool:
        return is_storage(name) and (name in self.inputs or name not in self._born)

    def is_used(self, name: Value) -> bool:
        return bool(self._uses.get(name))

    # Reading the region

    def _survey(self, region: Region, loops: tuple[Op, ...]) -> None:
        for op in region.ops:
            if op.name == "if" and not self._escapes_of(op):
                continue
            now = self.moments[op] = Moment(len(self.moments) + 1, loops)
            if op.name in KERNELS or op.region is None:
                self._note(op, now)
            else:
                self.owners[op.region] = op
                self._escapes_of(op)
                inner = (*loops, op) if op.name in LOOPS else loops
                self._born.update(dict.fromkeys(op.region.arguments, Moment(now.position, inner)))
                self._arrive(op, initial(op) if op.name in LOOPS else None, now)
                self._survey(op.region, inner)
            self._born.update(dict.fromkeys(op.results, Moment(len(self.moments), loops)))

    def _escapes_of(self, op: Op) -> set[Region]:
        if op not in self.escapes:
            labels = {inner.target for inner in body(op).ops if inner.target is not None}
            for inner in body(op).ops:
                if inner.region is not None and inner.name not in KERNELS:
                    labels |= self._escapes_of(inner)
            self.escapes[op] = labels - {body(op)}
        return self.escapes[op]

    def _note(self, op: Op, now: Moment) -> None:
        if op.target is not None:
            return self._arrive(self.owners[op.target], op.operands, now)
        if op.name in ("reshape", "sized") and self.of(op.result) is op.result and op.result not in self.inputs:
            self._arrivals.append((op, op.results, op.operands[:1]))
        elif op.name in DESCRIBING or op.name in ("raise", "exit"):
            return None
        used = [self.of(x) for x in (*op.operands, *(load.operands[0] for load in loads_in(op))) if is_storage(x)]
        for name in used:
            self._uses[name].append(now)
        if op.name.startswith("list_"):
            for value in filter(is_storage, (*op.operands[1:], *op.results)):
                self._join(self.of(value), op.operands[0] if op.operands else value)
        elif op.name in ("box", "pycall", "unbox"):
            fetched = op.name == "unbox" and is_storage(op.result) and not op.operands[0].made_by("box")
            self._python.update(used, op.results if fetched else ())
            self.meddlers += [op] if fetched or op.name == "pycall" else []
        elif OPS[op.name].effect is Effect.WRITES:
            self.writes.append((op, self.of(op.operands[0])))
        elif op.name not in ("map", "reduce", "load", "alloc", "reshape", "sized"):  # it may do anything to them
            self.writes += [(op, name) for name in used]
            for value in filter(is_storage, op.results):
                for name in used:
                    self._join(value, name)
        return None

    def _arrive(self, owner: Op, values: Sequence[Value] | None, now: Moment) -> None:
        if values is not None:
            self._arrivals.append((owner, carried(owner), values))
            if owner.name == "for":
                self._arrivals.append((owner, owner.results, values))
            for value in filter(is_storage, values):
                self._uses[self.of(value)].append(now)

    def _link(self) -> None:
        for _, slots, values in self._arrivals:
            for slot, value in zip(slots, values):
                self.sources[slot].append(value)
                if is_storage(value):
                    self._join(slot, self.of(value))

    def _join(self, a: Value, b: Value) -> None:
        if (first := self.family(a)) is not (second := self.family(b)):
            self._parents[first] = second

    # Aliases

    def _aliases(self) -> dict[Value, set[Value]]:
        """The other names that may be the same memory as each, while both are in scope."""
        aliases: dict[Value, set[Value]] = defaultdict(set)
        unsettled = True
        while unsettled:
            unsettled = False
            for op, slots, values in self._arrivals:
                moved = [(slot, self.of(value)) for slot, value in zip(slots, values) if is_storage(value)]
                start = self.moments[op].position
                pairs = [
                    (slot, other)
                    for slot, source in moved
                    for other in (source, *aliases[source])
                    if self._born.get(other, _START).position < start
                ]
                pairs += [(s, t) for (s, x), (t, y) in itertools.combinations(moved, 2) if x is y or x in aliases[y]]
                for a, b in pairs:
                    unsettled |= b not in aliases[a]
                    aliases[a].add(b)
                    aliases[b].add(a)
        return aliases

    def _read_through_another(self) -> Iterator[Value]:
        aliases = self._aliases() if self.writes else {}
        for op, name in self.writes:
            now = self.moments[op]
            for other in aliases.get(name, ()):
                life = self._born.get(other, _START)
                if life.position < now.position and any(_may_follow(now, x, life, False) for x in self._uses[other]):
                    yield name


def _may_follow(first: Moment, second: Moment, life: Moment, or_with: bool = True) -> bool:
    """Whether `second` may come after `first` before the name that was born at `life` is born again."""
    depth = len(life.loops)
    in_one_loop = len(first.loops) > depth and first.loops[: depth + 1] == second.loops[: depth + 1]
    return in_one_loop or second.position > first.position - or_with
