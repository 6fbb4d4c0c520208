"""Keeps Python objects for as long as the variables that hold them, since their finalisers may show."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from jitfront.specialise.boxing import emit_recipe
from jitfront.specialise.context import DROPPED, EVERYTHING, Context, Heap, Registers
from jitfront.specialise.values import NONE, Abstract, External, NativeList, Object, make_tuple, parts


def is_variable(register: str) -> bool:
    return not register.startswith(("$", "."))


def has_finaliser(example: object) -> bool:
    return hasattr(type(example), "__del__")


def still_needed(ctx: Context, registers: Registers, live: Collection[str], heap: Heap) -> Registers:
    if not ctx.fallbacks and not ctx.holds_finalisers:  # then there is no object that the caller does not hold
        return {name: value for name, value in registers.items() if name in live}
    return {
        name: value
        for name, value in registers.items()
        if name in live or (is_variable(name) and _objects(ctx, [value], heap))
    }


def let_go(ctx: Context, registers: Registers, names: Iterable[str]) -> None:
    """The variables end here. Using their objects once more keeps them until now."""
    if ctx.fallbacks or ctx.holds_finalisers:
        values = [registers[name] for name in names if name in registers and is_variable(name)]
        if objects := _objects(ctx, values, ctx.state.heap):
            ctx.b.emit("defer_signals")  # no landing pad is around this
            emit_recipe(ctx, "pycall", make_tuple(objects))
            ctx.b.emit("resume_signals")
            if ctx.position.activation.resumable and EVERYTHING in ctx.state.changed:
                ctx.state = ctx.state._replace(changed=ctx.state.changed | {DROPPED}, checkpoint=None)


def _objects(ctx: Context, values: list[Abstract], heap: Heap) -> list[Abstract]:
    return [part for part in ctx.reachable(values, heap) if _is_made_by_python(ctx, part)]


def _is_made_by_python(ctx: Context, value: Abstract) -> bool:
    if isinstance(value, NativeList):
        return any(isinstance(item, Object) for item in parts(ctx.decisions.list_items[value.site] or NONE))
    if isinstance(value, External):
        is_local = any(value.example is empty for empty in ctx.decisions.stand_ins.values())
        return is_local or (ctx.holds_finalisers and has_finaliser(value.example))
    return isinstance(value, Object) and value.value not in ctx.entry.values
