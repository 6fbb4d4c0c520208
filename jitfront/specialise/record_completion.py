"""What can be decided about native records only at the end of an attempt, when all their uses are known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jitfront.errors import CompileError
from jitfront.frontend import protocol
from jitfront.ir import ops
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.types import OBJECT, RECORD
from jitfront.specialise.aborts import GiveUp, Restart, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.decisions import Layout
from jitfront.specialise.frequencies import UNKNOWN_COUNT, Frequencies
from jitfront.specialise.makers import frozen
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
    made_by,
    make_dict,
    model_of,
    thawed,
)

_USES_OF_AN_ITEM, _USES_OF_A_NODE = 2, UNKNOWN_COUNT / 2  # the latter takes a loop beyond the one that makes it


@contextmanager
def doubting_errors(ctx: Context) -> Iterator[None]:
    """What could not be compiled may have come of a layout that was too narrow."""
    try:
        yield
    except (Unsupported, GiveUp, CompileError):
        _restart_if_outdated(ctx)
        raise


def _restart_if_outdated(ctx: Context) -> None:
    if any(ctx.decisions.is_outdated(layout) for layout, _ in ctx.layout_uses):
        raise Restart


def complete(ctx: Context, body: Region, returned: Sequence[Abstract]) -> None:
    """Tell the operations the types of the fields, how to box a record, and whether it may be on a cycle.

    `returned` is all that the function's results hold.
    """
    if not ctx.layout_uses:
        return
    _restart_if_outdated(ctx)
    describe(ctx, ctx.layout_uses)
    if unfit := _better_as_objects(ctx, body, returned):
        ctx.escape(unfit)


def describe(ctx: Context, uses: Sequence[tuple[Layout, Op | None]]) -> None:
    described: dict[Site, ops.RecordNew] = {}
    for layout, op in uses:
        if op is not None:
            model = described.get(layout.site) or described.setdefault(layout.site, _described(ctx, layout))
            op.attributes["layout"] = model.layout
            if isinstance(op, ops.RecordNew):
                op.operands += model.values[len(op.values) :]
                op.attributes = model.attributes.copy()


def _better_as_objects(ctx: Context, body: Region, returned: Sequence[Abstract]) -> list[Abstract]:
    """The records that may be returned in any number, and that the function does too little with.

    An object is made more quickly at once than from a record. And a tree's records are freed in time only if its
    nodes are older than their children, or else both they and the objects may be held in full.
    """
    held = ctx.decisions.held_by(returned)
    linked = [x for x in held if isinstance(x, NativeRecord) and _leads_to(ctx, [x], x.site)]
    listed = ctx.decisions.held_by([x for x in held if isinstance(x, NativeList)])
    for group, uses in ((linked, _USES_OF_A_NODE), (listed, _USES_OF_AN_ITEM)):
        records = [x for x in group if isinstance(x, NativeRecord) and not model_of(x)]
        if (sites := {x.site for x in records} - ctx.decisions.escaped) and not _are_much_used(ctx, body, sites, uses):
            return [*records]
    return []


def _held_by(ctx: Context, holders: Sequence[Abstract]) -> list[Abstract]:
    return ctx.decisions.held_by(holders)[len(holders) :]


def _leads_to(ctx: Context, holders: Sequence[Abstract], site: Site) -> bool:
    return any(isinstance(part, NativeRecord) and part.site == site for part in _held_by(ctx, holders))


def _are_much_used(ctx: Context, body: Region, sites: set[Site], uses: float) -> bool:
    frequencies, made, used = Frequencies(ctx, body).of_op, Counter[Site](), Counter[Site]()
    for layout, op in ctx.layout_uses:
        if op is not None and layout.site in sites:
            (made if isinstance(op, ops.RecordNew) else used)[layout.site] += round(frequencies.get(op, 0))
    return any(used[site] > uses * made[site] for site in sites)


def _described(ctx: Context, layout: Layout) -> ops.RecordNew:
    assert layout.template is not None
    made = children(layout.template)[0]
    cls, values, shell = concrete(made), [Value(type) for type in phi_types(layout.template)], Object(Value(OBJECT))
    fields, record = (
        fields_of(instantiate(None, layout.template, values)),
        NativeRecord(Value(RECORD), layout.site, cls),
    )
    is_cyclic = _leads_to(ctx, [record], layout.site)
    if _leads_to(ctx, [thawed(x) for x in _held_by(ctx, [record]) if made_by(x, frozen)], layout.site):
        ctx.escape([record])  # a tuple on a cycle would be needed before it has all its items
    if cls is dict:
        make, fill = make_dict({}), Virtual(dict.update, (shell, make_dict(fields)))
    elif issubclass(cls, Model):
        make, fill = Virtual(cls.empty, ()), Virtual(cls.fill, (shell, *fields.values()))
    else:
        make = Virtual(object.__new__, (made,))
        fill = Virtual(protocol.build_dict, tuple(x for name in fields for x in _attribute(name, fields[name])))
    operands, making, filling = describe_record(ctx, values, shell.value, make, fill)
    return ops.RecordNew(operands, str(layout.type), making, filling, is_cyclic)


def _attribute(name: str, value: Abstract) -> tuple[Abstract, Abstract]:
    """Its name is None where it has not been set."""
    if isinstance(value, Choice) and UNBOUND in value.options:
        return Choice(value.tag, tuple(NONE if x == UNBOUND else Const(name) for x in value.options)), value
    return Const(name), value
