"""Copies ranges of rows between native lists at once. Gradients and saved graphs need loops instead."""

from __future__ import annotations

from jitfront.ir import ops
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import ListType
from jitfront.specialise import containers, hazards
from jitfront.specialise.context import Context
from jitfront.specialise.growing_lists import close_type
from jitfront.specialise.values import Abstract, NativeList, thawed


def rows_of(ctx: Context, sequence: Abstract) -> NativeList | None:
    """The native list that holds a list's or tuple's items, if its rows can be copied at once."""
    hazards.require_not_being_sorted(ctx, sequence)
    return rows if isinstance(rows := thawed(sequence), NativeList) and not ctx.policy.standalone else None


def new_list_for(ctx: Context, *sources: Abstract) -> Abstract:
    """An empty list that is native from the start, which saves a restart. It will get items from the sources."""
    decisions, site = ctx.decisions, containers.creation_site(ctx)
    models = [rows for source in sources if (rows := rows_of(ctx, source))]
    loops = decisions.list_loops.setdefault(site, set())
    loops.update([ctx.short_loop], *(decisions.list_loops.get(rows.site, ()) for rows in models))
    if site not in decisions.list_items:
        decisions.list_items[site] = next(filter(None, (decisions.list_items[rows.site] for rows in models)), None)
        if decisions.list_items[site] is None and not ctx.transforms:
            decisions.open_lists[site] = ListType(())
    return containers.new_list(ctx, [])


def is_laid_out_like(ctx: Context, rows: NativeList, source: NativeList) -> bool:
    """Whether they have one template, once that of `rows` covers the other's."""
    template = ctx.decisions.list_items[source.site]
    return template is not None and containers.template_covering(ctx, rows, template) == template


def extend(ctx: Context, target: Abstract, source: Abstract, start: Value, step: Value, count: Value) -> bool:
    """Append the items at `start + k * step`, for k below `count`. False if that takes a loop."""
    if not (rows := rows_of(ctx, target)) or not (given := rows_of(ctx, source)):
        return False
    if ctx.decisions.list_items[given.site] is None:  # so it is empty
        close_type(ctx, given.site)
        return True
    if not is_laid_out_like(ctx, rows, given):
        return False
    ctx.b.emit(ops.ListExtend(rows.value, given.value, start, step, count))
    ctx.side_effect(rows.value)
    return True


def replace(ctx: Context, rows: NativeList, start: Value, count: Value, source: NativeList) -> None:
    """Put the items of another list, which is laid out alike, in place of `count` of these."""
    start = (
        ctx.b.minimum(start, containers.length(ctx, rows)) if start != as_value(0) else start
    )  # it may lie past the end
    ctx.b.emit(ops.ListReplace(rows.value, source.value, start, ctx.b.add(start, count)))
    ctx.side_effect(rows.value)
