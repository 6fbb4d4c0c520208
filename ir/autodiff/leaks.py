"""Makes sure that nothing which Python has seen of an active value comes back into the result.

A value *leaks* when it is stored in one of Python's objects, or given to a call. That is harmless by itself. What
Python may derive from it is *tainted*, and a tainted value that leads to an output is refused. Objects are told apart
by their *paths*, the reads that led to them. What paths cannot show, such as that two lists are one, is tested at run
time. The `access` of a `pycall` says what it may do:

    READS_ONLY                give a result that depends on all that its operands lead to
    (STORE, holder, name)     put its other operands in the one at `holder`, under a name or anywhere if that is ""
    none                      read, keep and change all that its operands lead to, as a library's function may
    ANYTHING                  do so to every object, as the user's own may
    JOURNAL                   make an object for the compiler's own notes, which leads to nothing
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.analysis.alias import EXTERNAL
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.activity import Activity, NoDerivative, can_vary
from jitfront.ir.autodiff.custom import Custom
from jitfront.ir.autodiff.leak_checks import Holders, Overlaps, refuse_if
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.builder import known, reference
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.ops import ANYTHING, JOURNAL, READS_ONLY
from jitfront.ir.structure import statements
from jitfront.ir.types import BOOL, OBJECT, ArrayType, ListType
from jitfront.records import NamedTuple

Path = tuple[object, ...]
"""A value, and then the keys that were read. None is any key."""


class Leak(NamedTuple):
    op: Op
    holder: Value | None
    """None for every object."""
    name: str | None
    """Where in the holder: a name, "" for any of its items, or None for anywhere in all that it leads to."""


def stored_at(op: Op) -> tuple[Value, str] | None:
    """The holder and the name, if it is a store."""
    match op.access if isinstance(op, ops.Pycall) else None:
        case (_, int(holder), str(name)):
            return op.operands[holder], name
    return None


def guard_leaks(region: Region, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """Raise `NoDerivative`, or add the tests that raise at run time."""
    if any(isinstance(op, (ops.Pycall, ops.Unbox)) for op in statements(region)):
        if (primal := Primal(region, inputs, outputs)).meets_python:
            _Leaks(Activity(primal, inputs, outputs), inputs).guard(region)


class _Leaks:
    def __init__(self, activity: Activity, inputs: Sequence[Value]) -> None:
        self.activity, self.primal, self.control = activity, activity.primal, activity.primal.control
        self._inputs, self._varies = inputs, activity.following(inputs)
        self._tainted: dict[Value, Op] = {}  # each with the statement at which Python may hand it back
        self._arrays = [
            x for x in self.primal.variables if isinstance(x.type, ArrayType) and self.primal.is_reachable(x)
        ]
        self._readers = [op for op in self.primal.statements if _looks_into_objects(op)]
        self._known_paths: dict[Value, set[Path]] = {}
        self._containers: dict[Value, list[tuple[Value, str]]] = defaultdict(list)
        for op in self._readers:
            if place := stored_at(op):
                for value in _given(op):
                    self._containers[value].append(place)
        self._before: dict[Op, list[Op]] = defaultdict(list)
        self._after: dict[Op, list[Op]] = defaultdict(list)
        self._tables: dict[Leak, Op] = {}  # each makes the `Holders` of a leak
        self.leaks: dict[Leak, None] = {}
        self._spread()

    # What objects a value may be, or hold

    def _paths(self, value: Value) -> set[Path]:
        if value not in self._known_paths:
            found = self._known_paths[value] = {(value,)}
            op = value.op
            if isinstance(op, ops.Read):
                key = known(op.key) if isinstance(known(op.key), str | int) and op.kind != "value" else None
                found |= {(*path, key) for path in self._paths(op.holder)}
            elif isinstance(op, (ops.Unbox, ops.Alias)):
                found |= self._paths(op.operands[0])
            elif not isinstance(value.type, ArrayType):
                held = self.activity.sources_of(value)
                found.update(*(self._paths(x) for x in held if _is_object(x) and not _is_journal(x)))
            for holder, name in self._containers.get(value, ()):
                found |= {(*path, name or None) for path in self._paths(holder)}
        return self._known_paths[value]

    def _leads_to(self, outer: Value, inner: Value, exactly: bool = False) -> bool:
        """Whether `inner` may be the object `outer`, or else unless `exactly` be found inside it."""
        return any(
            (len(a) == len(b) if exactly else len(a) <= len(b)) and all(x == y or None in (x, y) for x, y in zip(a, b))
            for a in self._paths(outer)
            for b in self._paths(inner)
        )

    def _arrays_of(self, op: Op) -> list[Value]:
        """The arrays that it can reach."""
        if _access(op) == ANYTHING:
            return self._arrays
        given = _given(op)
        boxed = {self.primal.variable(x) for x in self._parts(given)}
        holders = [x for x in given if _is_object(x)]
        shown = [(x, box) for box in self._containers for x in self._parts([box])]
        boxed.update(self.primal.variable(x) for x, box in shown if any(self._leads_to(one, box) for one in holders))
        return [x for x in self._arrays if x in boxed or any(self._leads_to(one, x) for one in holders)]

    def _parts(self, values: Iterable[Value]) -> Iterator[Value]:
        for value in values:
            yield from self._parts(box.values) if (box := value.made_by(ops.Box)) else [value]

    # The fixpoint

    def _spread(self) -> None:
        progress = None
        while progress != (progress := (len(self.leaks), len(self._tainted))):
            self._varies = self.activity.following([*self._inputs, *self._tainted])
            for op in filter(self._is_informed, self._readers):
                self._note(op)

    def _earlier(self, op: Op, among: Iterable[Leak]) -> list[Leak]:
        """The leaks that it could see, if it had their holders."""
        leaks = [leak for leak in among if self.control.may_follow(leak.op, op)]
        if isinstance(op, ops.Read):
            key = known(op.key) if op.kind != "value" else None
            return [x for x in leaks if x.name is None or _may_match(x.name, key, op.kind)]
        return leaks

    def _sees(self, op: Op, leak: Leak) -> bool:
        if leak.holder is None or _access(op) == ANYTHING:
            return True
        if isinstance(op, ops.Read) and leak.name and (op.kind == "global" or _is_namespace(leak.holder)):
            return True  # functions and modules share globals, and instances and subclasses share a class
        is_deep, is_read = leak.name is None, isinstance(op, ops.Read)
        return any(
            self._leads_to(x, leak.holder, is_read) or (is_deep and self._leads_to(leak.holder, x))
            for x in filter(_is_object, _given(op))
        )

    def _is_informed(self, op: Op) -> bool:
        if any(map(self._varies, _given(op))) or any(self._sees(op, leak) for leak in self._earlier(op, self.leaks)):
            return True
        return (
            not isinstance(op, ops.Read) and not stored_at(op) and any(map(self._is_overwritten, self._arrays_of(op)))
        )

    def _is_overwritten(self, array: Value) -> bool:
        """Whether values that vary are written to it."""
        return self._varies(array) and (array in self._tainted or any(x is array for _, x in self.primal.writes))

    def _note(self, op: Op) -> None:
        """Record what follows if it has been shown something that varies."""
        if place := stored_at(op):
            self.leaks[Leak(op, *place)] = None
            return
        for result in op.results:
            self._tainted.setdefault(result, op)
        if _may_change(op):
            holders = [None] if _access(op) == ANYTHING else filter(_is_object, _given(op))
            self.leaks.update((Leak(op, holder, None), None) for holder in holders)
            for array in self._arrays_of(op):
                if array not in self.activity and self.primal.is_used_after(array, op):
                    self._tainted.setdefault(array, op)

    # Refusing

    def guard(self, region: Region) -> None:
        useful = self.activity.is_useful
        for value, op in self._tainted.items():
            if can_vary(value.type) and useful(value):
                raise NoDerivative(Reason.GRADIENT_RETURNS(), op)
        is_derived = self.activity.following(self._tainted)
        for op in self.primal.statements:
            if isinstance(op, Custom) and any(map(useful, op.outputs)) and any(map(is_derived, op.computed)):
                raise NoDerivative(Reason.RULE_INPUT(op.rule.name), op)
        matters = self._what_matters()
        for op in self._readers:
            for leak in self._earlier(op, self.leaks) if any(map(matters, op.results)) else ():
                for other in filter(_is_object, _given(op)):
                    self._test_identity(leak, op, other)
            for array in self._arrays_of(op) if _may_change(op) else ():
                if array in self.activity and self.primal.is_used_after(array, op):
                    self._watch(array, op)
        region.ops[:0] = [*self._tables.values(), *self._keep_apart()]
        for holder in (region, *(op.region for op in statements(region) if op.region)):
            holder.ops = [x for op in holder.ops for x in (*self._before.get(op, ()), op, *self._after.get(op, ()))]

    def _test_identity(self, leak: Leak, op: Op, other: Value) -> None:
        """Refuse at run time if an operand is the holder of the leak, or lets a call reach that."""
        if (holder := leak.holder) is None:
            return
        is_read = isinstance(op, ops.Read)
        if is_read and self.primal.is_in_scope(holder, op) and not self._changes_in_loop(holder):
            return self._refuse_if(self._before, op, lambda b: b.emit(ops.Same(holder, other), BOOL).result)
        if leak not in self._tables:
            self._tables[leak] = _own_call(JOURNAL, Holders, reference(leak.name))
            self._after[leak.op].append(_own_call(READS_ONLY, Holders.add, self._tables[leak].result, holder))
        details = map(reference, (not is_read, *(op.location or ("?", 0))))
        self._before[op].append(_own_call(READS_ONLY, Holders.check, self._tables[leak].result, other, *details))

    def _changes_in_loop(self, value: Value) -> bool:
        if value.op is None:
            return value in self.control.sources
        return value.op in self.primal.statements and bool(self.control.loops_around(value.op))

    def _what_matters(self) -> Callable[[Value], bool]:
        """A test for whether a value is useful, or is stored where a useful one may be read from."""
        stores = [Leak(op, *place) for op in self._readers if (place := stored_at(op))]
        targets = [x for op in self._readers for x in op.results if self.activity.is_useful(x)]
        while True:
            matters = self.activity.leading_to(targets)
            readers = [op for op in self._readers if any(map(matters, op.results))]
            seen = {x for op in readers for x in self._earlier(op, stores) if self._sees(op, x)}
            if not seen:
                return matters
            targets += (x for store in seen for x in _given(store.op))
            stores = [x for x in stores if x not in seen]

    def _watch(self, array: Value, call: Op) -> None:
        """Python must leave an active array as it is."""
        if not self.primal.is_in_scope(array, call):
            raise NoDerivative(Reason.GRADIENT_RETURNS(), call)
        copy = ArrayBuilder(Region(ops=self._before[call]), call.location).copy_of(array)

        def differs(b: ArrayBuilder, at: list[Value]) -> Value:
            old, new = b.load(copy, at), b.load(array, at)
            return b.invert(b.any(b.equal(old, new), b.all(b.apply("isnan", old), b.apply("isnan", new))))

        self._refuse_if(self._after, call, lambda b: b.reduce("maximum", b.shape(copy), partial(differs, b)))

    def _keep_apart(self) -> list[Op]:
        """An array from Python is a variable of its own, so a write must not show through another. Gives a prologue."""
        primal, family = self.primal, self.primal.family
        writes = {family(x): op for op, x in primal.writes}
        useful, varying = (
            {family(x) for x in filter(test, self._arrays)} for test in (self.activity.is_useful, self._varies)
        )
        foreign = [x for x in self._arrays if isinstance(x.op, ops.Unbox) and primal.aliases.buffers(x) & EXTERNAL]
        given = dict.fromkeys([*foreign, *(x for x in self._arrays if x in primal.outside)])
        made = [x for x in self._arrays if isinstance(x.op, ops.NewArray) and x not in given]
        written, read = dict[Value, None](), dict[Value, None]()
        for one in (x for x in given if family(x) in writes):
            for other in (*given, *(made if self._varies(one) and one in foreign else ())):
                may_meet = one in foreign or other in foreign
                if may_meet and family(other) in useful and not varying.isdisjoint((family(one), family(other))):
                    written[one] = read[other] = None
        if not written:
            return []
        prologue = [table := _own_call(JOURNAL, Overlaps)]
        for array in written | read:
            place = writes[family(array)].location or ("?", 0) if array in written else ()
            roles = reference(tuple(place)), reference(array in read)
            call = _own_call(READS_ONLY, Overlaps.add, table.result, array, *roles)
            (self._after[array.op] if array.op in primal.statements else prologue).append(call)
        return prologue

    def _refuse_if(self, beside: dict[Op, list[Op]], op: Op, condition: Callable[[ArrayBuilder], Value]) -> None:
        b = ArrayBuilder(Region(ops=beside[op]), op.location)
        refuse_if(b, condition(b))


def _own_call(access: ops.Access, function: object, *arguments: Value) -> Op:
    call = ops.Pycall.of_call(reference(function), *arguments).giving(OBJECT)
    call.access = access
    return call


def _is_namespace(value: Value) -> bool:
    return isinstance(value, Constant) or (isinstance(value.op, ops.Read) and known(value.op.key) == "__globals__")


def _access(op: Op) -> ops.Access | None:
    return op.access if isinstance(op, ops.Pycall) else READS_ONLY


def _may_change(op: Op) -> bool:
    return _access(op) in (None, ANYTHING)


def _is_object(value: Value) -> bool:
    return value.type == OBJECT or isinstance(value.type, ListType)


def _is_journal(value: Value) -> bool:
    return value.op is not None and _access(value.op) == JOURNAL


def _looks_into_objects(op: Op) -> bool:
    return isinstance(op, (ops.Read, ops.Pycall, ops.Box, ops.TextCall, ops.Elements))


def _given(op: Op) -> list[Value]:
    """The operands whose contents it takes. The constants of a call are its code."""
    if isinstance(op, ops.Read):
        return [op.holder]
    place = stored_at(op)
    return [
        x for x in op.operands if not isinstance(x, Constant) and not _is_journal(x) and not (place and x is place[0])
    ]


def _may_match(name: str, key: object, kind: ops.ReadKind) -> bool:
    """Whether a read may find what was stored under a name."""
    if kind in ("index", "key", "value") or not isinstance(key, str):
        return not name or kind != "index"
    return key == name or (not name and kind == "item")
