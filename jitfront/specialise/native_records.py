"""Instances that have no Python object: virtual ones, and native records.

An instance is virtual until it is stored in a native list or record. There it is copied into a record, to which the
virtual one *forwards* from then on. If it cannot stay virtual where paths meet, its site makes that copy as soon as
`__init__` has returned.

The template of the fields is the record's *layout*. Each class of the user's has one, as has each site of a `Model`.
The IR has one type for all records, so a layout can hold itself, and can widen in the middle of an attempt. The attempt
goes on and finds what else widens. Only at its end is there a restart, if code has used an older layout.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NoReturn, cast

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend.cfg import Immediate
from jitfront.ir import ops
from jitfront.ir.builder import placeholder
from jitfront.ir.graph import Op, Value
from jitfront.ir.types import MAX_RECORD_WORDS, RECORD, ListType, Type, words_in
from jitfront.specialise import hazards
from jitfront.specialise.aborts import Diverged, Restart
from jitfront.specialise.context import Context
from jitfront.specialise.decisions import Layout
from jitfront.specialise.lattice import devirtualise, is_virtual_instance, join, keeps_origins, stored_template
from jitfront.specialise.materialise import emit_materialised
from jitfront.specialise.phis import phi_operands
from jitfront.specialise.record_completion import describe
from jitfront.specialise.side_exits import can_exit, exit_unless
from jitfront.specialise.templates import any_record, instantiate, phi_types, widened
from jitfront.specialise.values import (
    UNBOUND,
    Abstract,
    Choice,
    Const,
    Model,
    NativeList,
    NativeRecord,
    Site,
    Virtual,
    VirtualContainer,
    build_instance,
    class_of,
    concrete,
    fields_of,
    made_by,
    make_instance,
    model_of,
    options_of,
    refs_held,
    substitute,
)


def new_instance(ctx: Context, cls: type) -> VirtualContainer | None:
    """None if it has to be a Python object."""
    ctx.note_use(ctx.site)
    return None if ctx.site in ctx.decisions.escaped else ctx.allocate(cls, make_instance(cls, {}), ctx.site)


def initialised(ctx: Context, instance: Abstract) -> Abstract:
    """The instance once its `__init__` has returned."""
    if isinstance(instance, VirtualContainer):
        is_node = _site_of_class(instance.cls) in ctx.decisions.record_sites and _is_possible_here(ctx)
        if is_node or instance.site in ctx.decisions.record_sites:
            return storable(ctx, instance)
    return resolved(ctx, instance)


def forward(record: Any) -> Any:
    """The maker for the content of a virtual instance that has become a record."""
    return record


def resolved(ctx: Context, value: Abstract) -> Abstract:
    """The record in place of a virtual instance that forwards to one."""
    if isinstance(value, VirtualContainer) and (content := ctx.state.heap[value.number]).maker is forward:
        return content.items[0]
    return value


def storable(ctx: Context, value: Abstract) -> Abstract:
    """The value with records in place of its virtual instances."""
    if not (refs := refs_held([value])):
        return value
    reached = dict.fromkeys(x for x in ctx.reachable(refs) if isinstance(x, VirtualContainer))
    if others := [ref for ref in reached if not is_virtual_instance(ref)]:
        devirtualise(ctx, [(ref, ctx.content(ref).items) for ref in others])
    waiting = {ref: fields_of(ctx.content(ref)) for ref in reversed(reached) if resolved(ctx, ref) is ref}
    stand_ins: dict[Abstract, NativeRecord] = {
        ref: NativeRecord(placeholder(RECORD), _layout_site(ctx, ref), ref.cls) for ref in waiting
    }

    def so_far(held: Abstract) -> Abstract:
        return substitute(held, lambda part: stand_ins.get(part) or resolved(ctx, part))

    unfinished = []  # the fields that hold an instance which has no record yet, as on a cycle
    for ref, fields in waiting.items():
        if stand_ins[ref].site in ctx.decisions.escaped or not _is_possible_here(ctx):
            ctx.escape([ref])
        unfinished += [(ref, name, x) for name, x in fields.items() if stand_ins.keys() & refs_held([x])]
        record = _new_record(ctx, stand_ins[ref], {name: so_far(x) for name, x in fields.items()})
        ctx.update(ref, Virtual(forward, (record,)))
        del stand_ins[ref]
    for ref, name, held in unfinished:
        _store(ctx, cast(NativeRecord, resolved(ctx, ref)), name, so_far(held))
    return so_far(value)


def new_dict(ctx: Context, fields: Mapping[str, Abstract]) -> NativeRecord | None:
    """A dict that keeps these keys. All with the same keys have one layout. None if they have to be Python's."""
    ctx.note_use(site := (dict, *fields))
    if site in ctx.decisions.escaped or not _is_possible_here(ctx):
        return None
    held = {name: storable(ctx, value) for name, value in fields.items()}
    return _new_record(ctx, NativeRecord(placeholder(RECORD), site, dict), held)


def _new_record(ctx: Context, record: NativeRecord, fields: Mapping[str, Abstract]) -> NativeRecord:
    """`record` is only a stand-in, with its site and class."""
    for value in fields.values():
        hazards.before_storing(ctx, record, value)
    own = {name: widened(substitute(value, any_record), keeps_origins(ctx)) for name, value in fields.items()}
    if (template := ctx.decisions.list_items.get(record.site)) is None:
        ctx.decisions.list_items[record.site] = make_instance(record.cls, own)
    else:
        _widen(ctx, record, dict.fromkeys(fields_of(template), UNBOUND) | own)
    layout = _layout(ctx, record)
    if _shows_order(record) and [name for name in layout.fields if name in fields] != list(fields):
        _escape(ctx, record)
    values = [x for name, each in layout.fields.items() for x in phi_operands(ctx, each, fields.get(name, UNBOUND))]
    return NativeRecord(_emit(ctx, layout, ops.RecordNew(values, ""), RECORD)[0], record.site, record.cls)


def field(ctx: Context, instance: Abstract, name: str) -> Abstract:
    """It is `UNBOUND` where it has not been set."""
    if isinstance(instance := resolved(ctx, instance), VirtualContainer):
        return fields_of(ctx.content(instance)).get(name, UNBOUND)
    assert isinstance(instance, NativeRecord)
    layout = _layout(ctx, instance)
    template = layout.fields.get(name, UNBOUND)
    if not (types := phi_types(template)):
        return template
    found = _emit(ctx, layout, ops.RecordGet(instance.value, "", layout.places[name]), *types)
    return instantiate(ctx.b, template, found)


def all_fields(ctx: Context, instance: VirtualContainer | NativeRecord) -> dict[str, Abstract]:
    """Those that it may have, in their order."""
    if isinstance(record := resolved(ctx, instance), VirtualContainer):
        return fields_of(ctx.content(record))
    assert isinstance(record, NativeRecord)
    return {name: field(ctx, record, name) for name in _layout(ctx, record).fields}


def set_field(ctx: Context, instance: Abstract, name: str, value: Abstract) -> None:
    if isinstance(instance := resolved(ctx, instance), VirtualContainer):
        _notice_link(ctx, instance, value)
        return ctx.update(instance, make_instance(instance.cls, fields_of(ctx.content(instance)) | {name: value}))
    assert isinstance(instance, NativeRecord)
    _layout(ctx, instance)
    hazards.before_storing(ctx, instance, value := storable(ctx, value))
    _widen(ctx, instance, {name: widened(value, keeps_origins(ctx))})
    layout = _layout(ctx, instance)
    if _shows_order(instance) and UNBOUND in options_of(layout.fields[name]):
        _require_order(ctx, instance, layout, name)
    _store(ctx, instance, name, value)


def _notice_link(ctx: Context, holder: VirtualContainer, value: Abstract) -> None:
    """A loop that links instances of one class builds a tree or a graph. Each site would restart to find that out."""
    site, sites = _site_of_class(holder.cls), ctx.decisions.record_sites
    if class_of(value) is holder.cls and site not in sites and not model_of(holder) and _is_possible_here(ctx):
        if any(label.repeats for at in ctx.position.chain() for label in at.activation.open_loops.values()):
            sites.add(site)
            raise Restart


def list_site_of_field(ctx: Context) -> Site | None:
    """For a list that is made here and goes straight into a field: the site of those that records have there."""
    at = ctx.position
    match at.basic_block.instructions[at.step : at.step + 3]:
        case [made, holder, store] if store.calls(setattr) and store.operands[1::2] == (holder.target, made.target):
            cls, name = class_of(at.registers.get(holder.name or "", UNBOUND)), store.operands[2]
            layout = ctx.decisions.list_items.get(_site_of_class(cls)) if holder.opcode == "load_local" else None
            held = fields_of(layout).get(name.value) if layout and isinstance(name, Immediate) else None
            if isinstance(held, NativeList) and _is_possible_here(ctx):
                return ctx.decisions.list_site(held.site)
    return None


def classes_without_objects(ctx: Context) -> list[type]:
    """Those of the user's of which there may be virtual instances or records here."""
    contents = [*ctx.state.heap.values(), *filter(None, ctx.decisions.list_items.values())]
    classes = (concrete(x.items[0]) for x in contents if made_by(x, build_instance))
    return [cls for cls in dict.fromkeys(classes) if not issubclass(cls, Model) and cls is not dict]


def _store(ctx: Context, record: NativeRecord, name: str, value: Abstract) -> None:
    layout = _layout(ctx, record)
    if values := phi_operands(ctx, layout.fields[name], value):
        _emit(ctx, layout, ops.RecordSet(record.value, values, "", layout.places[name]))
        ctx.side_effect(record.value)


def _emit(ctx: Context, layout: Layout, op: Op, *types: Type) -> list[Value]:
    """`record_completion.py` fills in its layout at the end, since the type of a list in that may still be open."""
    op.attributes["layout"] = str(layout.type)
    if ctx.transforms and isinstance(op, ops.RecordNew):  # then none is open, and a copy of it would be missed
        describe(ctx, [(layout, op)])
    ctx.layout_uses.append((layout, op))
    return ctx.b.emit(op, *types).results


# Layouts


def _site_of_class(cls: Hashable) -> Site:
    return (cls,)


def _layout_site(ctx: Context, instance: VirtualContainer) -> Site:
    own = instance.site if model_of(instance) else _site_of_class(instance.cls)
    ctx.note_use(site := ctx.decisions.list_site(own))
    return site


def _is_possible_here(ctx: Context) -> bool:
    return not ctx.policy.standalone and ctx.b.kernel is None


def _escape(ctx: Context, record: NativeRecord) -> NoReturn:
    ctx.escape([record])
    raise AssertionError("a record always escapes")


def _layout(ctx: Context, record: NativeRecord) -> Layout:
    """The code here relies on it."""
    if not _is_possible_here(ctx):
        _escape(ctx, record)
    ctx.note_use(record.site)
    template, layout = ctx.decisions.list_items.get(record.site), ctx.layouts.get(record.site)
    if layout is None or layout.template is not template:
        fields, places, types = fields_of(template) if template else {}, {}, list[Type]()
        for name, each in fields.items():
            places[name] = len(types)
            types += phi_types(each)
        if sum(map(words_in, types)) > MAX_RECORD_WORDS:
            _escape(ctx, record)
        layout = ctx.layouts[record.site] = Layout(record.site, template, fields, places, ListType(tuple(types)))
    ctx.layout_uses.append((layout, None))
    if template is None:
        emit_materialised(ctx, ops.Raise, Const(AssertionError))  # not reached, unless one is made later
        raise Diverged
    return layout


def _widen(ctx: Context, record: NativeRecord, templates: Mapping[str, Abstract]) -> None:
    before = ctx.decisions.list_items[record.site]
    assert before is not None
    fields = fields_of(before)
    wider = fields | {name: join(ctx, fields.get(name, UNBOUND), each) for name, each in templates.items()}
    if wider != fields:
        wider = {name: stored_template(ctx, record.site, each) for name, each in wider.items()}
        ctx.decisions.list_items[record.site] = make_instance(record.cls, wider)


def _shows_order(record: NativeRecord) -> bool:
    """An object gets its attributes in the order of the layout, and `vars` shows it."""
    return not issubclass(record.cls, Model) and record.cls.__dictoffset__ != 0


def _require_order(ctx: Context, record: NativeRecord, layout: Layout, name: str) -> None:
    """Before setting a field that the record may lack: it has that already, or else none that comes after it."""

    def lacks(name: str) -> Value:
        value = field(ctx, record, name)
        if isinstance(value, Choice) and UNBOUND in value.options:
            return ctx.b.equal(value.tag, len(value.options) - 1)
        return ctx.b.equal(0, 1)

    if later := list(layout.fields)[list(layout.fields).index(name) + 1 :]:
        if not can_exit(ctx) or any(UNBOUND not in options_of(layout.fields[other]) for other in later):
            _escape(ctx, record)
        exit_unless(ctx, ctx.b.any(ctx.b.invert(lacks(name)), ctx.b.all(*map(lacks, later))), Reason.CHANGED)
