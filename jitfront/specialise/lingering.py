"""Keeps Python objects for as long as the variables that hold them, since their finalisers may show."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from jitfront.specialise.boxing import emit_recipe
from jitfront.specialise.context import Context, Heap, Registers
from jitfront.specialise.values import NONE, Abstract, External, NativeList, Object, make_tuple, parts


def is_variable(register: str) -> bool:
    return not register.startswith(("$", "."))


def still_needed(ctx: Context, registers: Registers, live: Collection[str], heap: Heap) -> Registers:
    if not ctx.fallbacks:  # then there is no object that the caller does not hold
        return {name: value for name, value in registers.items() if name in live}
    return {
        name: value
        for name, value in registers.items()
        if name in live or (is_variable(name) and _objects(ctx, [value], heap))
    }


def let_go(ctx: Context, registers: Registers, names: Iterable[str]) -> None:
    """The variables end here. Using their objects once more keeps them until now."""
    if ctx.fallbacks:
        values = [registers[name] for name in names if name in registers and is_variable(name)]
        if objects := _objects(ctx, values, ctx.state.heap):
            emit_recipe(ctx, "pycall", make_tuple(objects))


def _objects(ctx: Context, values: list[Abstract], heap: Heap) -> list[Abstract]:
    return [part for part in ctx.reachable(values, heap) if _is_made_by_python(ctx, part)]


def _is_made_by_python(ctx: Context, value: Abstract) -> bool:
    if isinstance(value, NativeList):
        return any(isinstance(item, Object) for item in parts(ctx.decisions.list_items[value.site] or NONE))
    if isinstance(value, External):
        return any(value.example is empty for empty in ctx.decisions.stand_ins.values())
    return isinstance(value, Object) and value.value not in ctx.entry.values
