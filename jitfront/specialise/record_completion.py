"""What can be decided about native records only at the end of an attempt, when all their uses are known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jitfront.errors import CompileError
from jitfront.frontend import protocol
from jitfront.ir import ops
from jitfront.ir.graph import Region, Value
from jitfront.ir.types import OBJECT, RECORD
from jitfront.specialise.aborts import GiveUp, Restart, Unsupported
from jitfront.specialise.context import Context, Layout
from jitfront.specialise.frequencies import UNKNOWN_COUNT, Frequencies
from jitfront.specialise.materialise import describe_record
from jitfront.specialise.templates import instantiate, phi_types
from jitfront.specialise.values import (
    NONE,
    UNBOUND,
    Abstract,
    Choice,
    Const,
    Model,
    NativeList,
    NativeRecord,
    Object,
    Site,
    Virtual,
    children,
    concrete,
    fields_of,
    fill_model,
    make_instance,
    model_of,
    parts,
)

_MANY_USES = UNKNOWN_COUNT / 2  # of one record, which takes a loop beyond the one that makes it


@contextmanager
def doubting_errors(ctx: Context) -> Iterator[None]:
    """What could not be compiled may have come of a layout that was too narrow."""
    try:
        yield
    except (Unsupported, GiveUp, CompileError):
        _restart_if_outdated(ctx)
        raise


def _restart_if_outdated(ctx: Context) -> None:
    if any(layout.template is not ctx.decisions.list_items.get(layout.site) for layout, _ in ctx.layout_uses):
        raise Restart


def complete(ctx: Context, body: Region, returned: Sequence[Abstract]) -> None:
    """Tell the operations the types of the fields, how to box a record, and whether it may be on a cycle.

    `returned` is all that the function's results hold.
    """
    if not ctx.layout_uses:
        return
    _restart_if_outdated(ctx)
    described: dict[Site, ops.RecordNew] = {}
    for layout, op in ctx.layout_uses:
        if op is not None:
            model = described.get(layout.site) or described.setdefault(layout.site, _described(ctx, layout))
            op.attributes["layout"] = model.layout
            if isinstance(op, ops.RecordNew):
                op.operands += model.values[len(op.values) :]
                op.attributes = model.attributes.copy()
    if (many := _in_bulk(ctx, returned)) and not _are_much_used(ctx, body, {record.site for record in many}):
        ctx.escape(many)  # as records they would take memory twice over, and gain little


def _is_cyclic(ctx: Context, site: Site) -> bool:
    held = ctx.decisions.held_by(parts(ctx.decisions.list_items.get(site) or NONE))
    return any(isinstance(part, NativeRecord) and part.site == site for part in held)


def _in_bulk(ctx: Context, values: Sequence[Abstract]) -> list[NativeRecord]:
    """The records of the user's classes of which the values may lead to any number."""
    held = ctx.decisions.held_by(values)
    holders = (x for x in held if isinstance(x, NativeList) or (type(x) is NativeRecord and _is_cyclic(ctx, x.site)))
    records = (x for x in ctx.decisions.held_by(holders) if isinstance(x, NativeRecord))
    return [x for x in records if not model_of(x) and x.site not in ctx.decisions.escaped]


def _are_much_used(ctx: Context, body: Region, sites: set[Site]) -> bool:
    frequencies, made, used = Frequencies(ctx, body).of_op, Counter[Site](), Counter[Site]()
    for layout, op in ctx.layout_uses:
        if op is not None and layout.site in sites:
            (made if isinstance(op, ops.RecordNew) else used)[layout.site] += round(frequencies.get(op, 0))
    return any(used[site] > _MANY_USES * made[site] for site in sites)


def _described(ctx: Context, layout: Layout) -> ops.RecordNew:
    assert layout.template is not None
    made = children(layout.template)[0]
    cls, values, shell = concrete(made), [Value(type) for type in phi_types(layout.template)], Object(Value(OBJECT))
    fields, is_cyclic = fields_of(instantiate(None, layout.template, values)), _is_cyclic(ctx, layout.site)
    fill: Abstract | None = None
    if not issubclass(cls, Model):
        make = Virtual(object.__new__, (made,))
        fill = Virtual(protocol.build_dict, tuple(x for name in fields for x in _attribute(name, fields[name])))
    else:
        make = make_instance(cls, {name: x for name, x in fields.items() if name not in cls.transient})
        if hasattr(cls, "fill"):
            make, fill = Virtual(cls.empty, ()), Virtual(fill_model, (made, shell, *make.items[2:]))
        elif is_cyclic:
            ctx.escape([NativeRecord(Value(RECORD), layout.site, cls)])
    operands, making, filling = describe_record(ctx, values, shell.value, make, fill)
    return ops.RecordNew(operands, str(layout.type), making, filling, is_cyclic)


def _attribute(name: str, value: Abstract) -> tuple[Abstract, Abstract]:
    """Its name is None where it has not been set."""
    if isinstance(value, Choice) and UNBOUND in value.options:
        return Choice(value.tag, tuple(NONE if x == UNBOUND else Const(name) for x in value.options)), value
    return Const(name), value
