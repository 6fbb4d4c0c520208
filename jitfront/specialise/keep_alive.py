"""Keep-alive: an object lasts as long as the variable that holds it, since a finaliser could show otherwise."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable, Sequence, Set

from jitfront.frontend import protocol
from jitfront.ir.arrays import underlying
from jitfront.ir.fold import peek
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.decisions import insist_on
from jitfront.specialise.examples import has_finaliser
from jitfront.specialise.materialise import pycall_uninterrupted
from jitfront.specialise.state import DROPPED, EVERYTHING, Heap, Registers
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    External,
    NativeList,
    NativeRecord,
    Object,
    VirtualContainer,
    children,
    class_of,
    example_of,
    is_native_table,
    made_by,
    make_tuple,
    parts,
)

_FREES_LAST_VARIABLE_FIRST = sys.version_info >= (3, 14)
_ADDRESSES = [Const(name) for name in ("ctypes", "__array_interface__", "__array_struct__")]


def is_variable(register: str) -> bool:
    return not register.startswith(("$", "."))


def still_needed(ctx: Context, registers: Registers, live: Set[str], heap: Heap) -> Registers:
    """The live registers, and the dead variables that keep an object alive."""
    kept, holds_any = dict(registers), _holds_any(ctx)
    for name in registers.keys() - live:  # few die at once, however many there are
        if not (holds_any and is_variable(name) and _objects(ctx, [registers[name]], heap)):
            del kept[name]
    return kept


def note_lending(ctx: Context, operands: Sequence[Abstract]) -> None:
    """A call to Python that takes an array's address, or a weak reference to it, relies on a variable to hold it."""
    function, *arguments = operands
    callee = example_of(function)
    is_weak = callee is weakref.ref or callee is weakref.proxy or callee is weakref.finalize
    if is_weak or (callee is getattr and arguments[1] in _ADDRESSES):
        roots = [underlying(x.value) for x in arguments[:1] if isinstance(x, Array)]
        insist_on(ctx.decisions.lent, {root.op.location for root in roots if root.op and root not in ctx.entry.values})


def note_construction(ctx: Context, function: Abstract) -> None:
    """A call to Python may make an object that has a finaliser."""
    if isinstance(cls := example_of(function), type) and has_python(ctx) and peek("class", cls, "__del__", None):
        ctx.makes_finalisers = True


def _holds_any(ctx: Context) -> bool:
    """Whether there may be anything to keep alive. If not, the caller holds every object that this code has."""
    return bool(ctx.fallbacks or ctx.holds_finalisers or ctx.decisions.lent)


def may_hold_objects(ctx: Context, arguments: list[Abstract]) -> bool:
    """Whether a function of the library that is given these may have to keep anything alive."""
    reached = ctx.reachable(arguments) if ctx.fallbacks else ()
    return any(isinstance(part, External) or _needs_keeping(ctx, part) for part in reached)


def release(ctx: Context, registers: Registers, names: Iterable[str]) -> None:
    """These variables end here, so their objects must last until now."""
    if _holds_any(ctx):
        places = {name: place for place, name in enumerate(ctx.position.code.co_varnames)}
        names = sorted(filter(is_variable, registers.keys() & names), key=lambda x: (places.get(x, len(places)), x))
        values = [registers[name] for name in (names[::-1] if _FREES_LAST_VARIABLE_FIRST else names)]
        _keep_until_now(ctx, _objects(ctx, values, ctx.state.heap))


def release_items(ctx: Context, before: Heap) -> None:
    """Likewise for the objects that an instruction has taken out of containers."""
    if _holds_any(ctx) and (heap := ctx.state.heap) is not before:
        changed = [number for number in before if heap.get(number, before[number]) is not before[number]]
        staying = _objects(ctx, [heap[number] for number in changed], heap)
        _keep_until_now(ctx, [x for x in _objects(ctx, [before[n] for n in changed], before) if x not in staying])


def _keep_until_now(ctx: Context, objects: list[Abstract]) -> None:
    """Use the objects once more, unless something else is sure to hold them."""
    _, *callers = ctx.position.chain()
    held = [value for at in callers for name, value in at.registers.items() if is_variable(name)]
    if EVERYTHING not in ctx.state.changed:  # so the caller still holds what the entry read
        held += [x for x in objects if isinstance(x, Object | External) and x.value in ctx.entry.values]
    if objects := [x for x in objects if x not in held]:
        ctx.escape([x for x in objects if _has_records_to_keep(ctx, x)])  # or all that they reach would be boxed
        last_holder = make_tuple(objects[::-1])  # which is freed from its end
        pycall_uninterrupted(ctx, last_holder)  # a signal handler's error would have no landing pad here
        if ctx.position.activation.resumable and EVERYTHING in ctx.state.changed:
            ctx.state = ctx.state._replace(changed=ctx.state.changed | {DROPPED}, snapshot=None)


def _objects(ctx: Context, values: list[Abstract], heap: Heap) -> list[Abstract]:
    """Those to keep alive, in the order in which CPython frees them: a list's or a tuple's items go from the last."""
    found, pending, entered = list[Abstract](), values[::-1], set()
    while pending:
        value = pending.pop()
        if isinstance(value, VirtualContainer):
            pending += [] if value.number in entered else [heap[value.number]]
            entered.add(value.number)
        elif is_native_table(value):  # whose entries are no list of their own
            found += [value] * any(_needs_keeping(ctx, part) for part in parts(value))
        elif held := children(value):
            pending += held if made_by(value, protocol.build_list, protocol.build_tuple) else held[::-1]
        elif _needs_keeping(ctx, value):
            found.append(value)
    return found


def _needs_keeping(ctx: Context, value: Abstract) -> bool:
    if isinstance(value, NativeList | NativeRecord) and _has_records_to_keep(ctx, value):
        return True
    if isinstance(value, NativeList):
        return any(type(item) is Object for item in parts(ctx.decisions.list_items[value.site] or NONE))
    if isinstance(value, External):
        may_be_seen = EVERYTHING in ctx.state.changed or ctx.holds_finalisers
        is_local = may_be_seen and any(value.example is empty for empty in ctx.decisions.stand_ins.values())
        return is_local or (ctx.holds_finalisers and has_finaliser(value.example))
    if isinstance(value, Array):
        root = underlying(value.value)
        return root.op is not None and root.op.location in ctx.decisions.lent and root not in ctx.entry.values
    if class_of(value) in (str, bytes, bytearray):  # whose end nothing can see
        return False
    return isinstance(value, Object) and (ctx.holds_finalisers or value.value not in ctx.entry.values)


def _has_records_to_keep(ctx: Context, value: Abstract) -> bool:
    """Whether it leads to records, and to an object that may have a finaliser."""
    held = ctx.decisions.held_by([value])
    unknown = (x for x in held if type(x) is Object or (isinstance(x, External) and has_finaliser(x.example)))
    return any(isinstance(x, NativeRecord) for x in held) and any(unknown)
