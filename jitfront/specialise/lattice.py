"""The lattice of templates: their join, and the operands that a value gives to a template's phis.

Going up, constants become phis, different kinds become a `Choice`, and too many options become an `Object`. Virtual
containers have no join unless their layouts agree, so they are devirtualised, and specialising restarts.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from types import FunctionType
from typing import Any, NoReturn

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir.builder import TRUE, as_value, placeholder
from jitfront.ir.graph import Constant, Value
from jitfront.ir.types import I64, OBJECT, RECORD, ListType, Type
from jitfront.specialise import wide_ints
from jitfront.specialise.aborts import Restart, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.guards import EntryGuard, Expects, identity
from jitfront.specialise.materialise import box, note_merged, select_object
from jitfront.specialise.packages import is_standard
from jitfront.specialise.sources import Source
from jitfront.specialise.state import HeapNode
from jitfront.specialise.templates import (
    Phi,
    anonymous,
    any_record,
    is_one_object,
    is_pooled,
    kind,
    kind_of_class,
    nullable_record,
    phi_types,
    possible_object,
    widened,
)
from jitfront.specialise.texts import in_form_of, is_text_template, merge_texts, wider_kinds
from jitfront.specialise.values import (
    NONE,
    UNBOUND,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    NativeList,
    NativeRecord,
    Object,
    Scalar,
    Site,
    Virtual,
    VirtualContainer,
    allocation_of,
    as_scalar,
    build_instance,
    children,
    class_of,
    fields_of,
    made_by,
    model_of,
    options_of,
    parts,
)

MAX_OPTIONS = 8
"""A variable of more kinds than this is a Python object."""
_MAX_NESTED_CHOICES = 4
DOES_NOT_GROW = "does not grow"  # with a list's site, in `Decisions.fixed`


def join(ctx: Context, a: Abstract, b: Abstract) -> Abstract:
    """The least upper bound: the narrowest template that covers both."""
    if a == b:
        return a
    if (first := wide_ints.width(a)) and (second := wide_ints.width(b)) and (count := max(first, second)) > 1:
        a, b = (wide_ints.extended(x, count, lambda _: Phi(I64)) for x in (a, b))
    if not isinstance(a, Choice) and not isinstance(b, Choice) and kind(a) == kind(b):
        return _join_alike(ctx, a, b)
    if containers := _containers(parts(a) + parts(b)):  # which no `Choice` may hold
        devirtualise(ctx, containers)
    options = {_option_kind(option): option for option in options_of(a)}
    for option in options_of(b):
        key = _option_kind(option)
        options[key] = join(ctx, options[key], option) if key in options else option
    for key, option in list(options.items()):  # one object, and any of its class, need no tag to tell them apart
        if isinstance(option, External) and (wider := kind_of_class(option)) != key and wider in options:
            options[wider] = _join_alike(ctx, options[wider], options.pop(key))
    unbound = [options.pop(UNBOUND)] if UNBOUND in options else []
    if keeps_origins(ctx):
        merge_texts(options, MAX_OPTIONS)
    if len(options) > MAX_OPTIONS or Object in options:
        ctx.escape(list(options.values()))
        options = {Object: Object(Phi(OBJECT))}
    # An option may hold placeholders, and so cannot be boxed. All its records share a phi.
    merged = (*(any_record(anonymous(option)) for option in options.values()), *unbound)
    template = merged[0] if len(merged) == 1 else Choice(Phi(I64), merged)
    _require_shallow(template)
    return template


def stored_template(ctx: Context, site: Site, template: Abstract) -> Abstract:
    """For what a native list or record holds. There each further string constant would take a restart."""
    if not keeps_origins(ctx) or (merged := _with_texts_merged(template)) == template:
        return template
    return merged if ctx.decisions.leave_to_run_time((stored_template, site)) else template


def _with_texts_merged(template: Abstract) -> Abstract:
    if not isinstance(template, Choice):
        return template.with_items(map(_with_texts_merged, template.items)) if type(template) is Virtual else template
    options = {_option_kind(x): _with_texts_merged(x) for x in template.options}
    unbound = [options.pop(UNBOUND)] if UNBOUND in options else []
    merge_texts(options, 0)
    merged = (*options.values(), *unbound)
    return merged[0] if len(merged) == 1 else Choice(template.tag, merged)


def _option_kind(option: Abstract) -> Hashable:
    """Ints of all widths are one option of a choice."""
    return int if wide_ints.width(option) else kind(option)


def _join_alike(ctx: Context, a: Abstract, b: Abstract) -> Abstract:
    if as_scalar(a):
        return widened(a)
    allocation = allocation_of(a) if allocation_of(a) is allocation_of(b) else None
    match a, b:
        case Array(), Array():
            shape = tuple(m if m == n else Phi(I64) for m, n in zip(a.shape, b.shape))
            return Array(Phi(replace(a.type, dense=a.type.dense and b.type.dense)), shape, allocation)
        case Virtual(), Virtual():
            if isinstance(a.maker, HeapNode) and a.items and _layout(a.items[0]) != _layout(b.items[0]):
                devirtualise(ctx, _containers([a, b]))
            items = tuple(join(ctx, x, y) for x, y in zip(a.items, b.items))
            if allocation:
                return Virtual(a.maker, items, a.origin if a.origin == b.origin else Phi(OBJECT), allocation)
            if a.origin is b.origin and a.possible_origin == b.possible_origin and not a.allocation:
                return a.with_items(items)
            return one_of(ctx, items, a, b)
        case NativeList() | NativeRecord(), NativeList() | NativeRecord() if a.site != b.site:
            restart_for(ctx, *_merge_sites(ctx, a, b))
        case External(example=FunctionType(), source=Source() as source), External() if _are_at_entry(ctx, a, b):
            # A method that is found by way of two classes stays the entry's, where its code and globals are guarded.
            ctx.entry.guard(
                ctx.entry.identical(a.value, b.value), EntryGuard(Expects.IDENTITY, source, identity(a.example))
            )
            return a
        case External(), External():
            ctx.decisions.groups.unify([a.example, b.example])
            return External(Phi(OBJECT), a.example, None)
    assert isinstance(a, NativeList | NativeRecord | Object)
    return replace(a, value=Phi(a.value.type))


def _are_at_entry(ctx: Context, *values: Abstract) -> bool:
    """A template that has outlasted a restart holds values of an earlier entry."""
    held = [x.value if isinstance(x, External) and x.source else None for x in values]
    return all(x is not None and (isinstance(x, Constant) or x in ctx.entry.values) for x in held)


def keeps_origins(ctx: Context) -> bool:
    """Whether a tuple from Python stays that object where paths meet, and in a native list."""
    return not ctx.policy.standalone and not ctx.transforms and ctx.b.kernel is None


def one_of(ctx: Context, items: tuple[Abstract, ...], *alike: Virtual) -> Virtual:
    """The template with these items for a value that may be any of several objects."""
    is_kept = keeps_origins(ctx) or any(x.possible_origin for x in alike)
    objects = {*filter(None, map(possible_object, alike))} if is_kept else set()
    candidate = Phi(OBJECT) if len(objects) > 1 else next(iter(objects), None)  # with one, no reference is counted
    return Virtual(alike[0].maker, items, possible_origin=(Phi(I64), candidate) if candidate else None)


def _layout(content: Abstract) -> tuple[Any, ...]:
    assert isinstance(content, Virtual)
    keys = content.items[::2] if content.maker in (protocol.build_dict, build_instance) else ()
    return content.maker, len(content.items), keys


def _require_shallow(template: Abstract, depth: int = 0) -> None:
    """The template of a tree that is built at run time would grow, or even double, with each step to the fixpoint."""
    if depth > _MAX_NESTED_CHOICES:
        raise Unsupported(Reason.CHANGING_TYPES("an ever more deeply nested value"))
    for item in children(template):
        _require_shallow(item, depth + 1 if isinstance(template, Choice) else depth)


def narrowed(value: Abstract, sources: Sequence[Abstract]) -> Abstract:
    """`value`, which is known to be one of the `sources`. A `Choice` on whose option they all agree is that option."""
    if isinstance(value, Choice) and not any(isinstance(option, Object) for option in value.options):
        kinds = {_option_kind(option) for source in sources for option in options_of(source)}
        possible = [option for option in value.options if _option_kind(option) in kinds]
        return possible[0] if len(kinds) == len(possible) == 1 else value
    if isinstance(value, Virtual) and not wide_ints.is_wide(value):
        alike = [source.items for source in sources if made_by(source, value.maker)]
        if len(alike) == len(sources):
            return value.with_items(narrowed(item, each) for item, *each in zip(value.items, *alike, strict=True))
    return value


# Containers that cannot stay virtual


def devirtualise(ctx: Context, found: Sequence[tuple[VirtualContainer, Sequence[Abstract]]]) -> NoReturn:
    """Restart with these containers, each given with items that it holds, as native lists, records or objects."""
    decisions = ctx.decisions
    too_late = decisions.record_sites.copy()  # these are still in `__init__`, or have been seen from there
    for ref, items in found:
        # A dict with names for keys is a record, whose values may each have a type of their own.
        if ref.cls is dict and keeps_origins(ctx) and str not in map(class_of, items[::2]):
            decisions.list_loops.setdefault(ref.site, set()).add(ctx.short_loop)
            decisions.list_items.setdefault(ref.site, None)
            continue
        if ref.cls is not list:
            may_be_record = (ref.cls is dict or is_instance(ref)) and keeps_origins(ctx) and ref.site not in too_late
            (decisions.record_sites if may_be_record else decisions.escaped).add(ref.site)
            continue
        decisions.list_loops.setdefault(ref.site, set()).add(ctx.short_loop)
        if decisions.list_items.get(ref.site) is None:  # starting from these items saves an attempt
            simple = [widened(item, keeps_origins(ctx)) for item in items if _is_simple(item)]
            decisions.list_items[ref.site] = reduce(lambda x, y: join(ctx, x, y), simple) if simple else None
            if not simple and not ctx.transforms and (DOES_NOT_GROW, ref.site) not in decisions.fixed:
                decisions.open_lists[ref.site] = ListType(())  # and so does leaving its type to the first item
    restart_for(ctx, *(ref.site for ref, _ in found))


def is_instance(ref: VirtualContainer) -> bool:
    """Of a `Model` or of one of the user's classes."""
    return bool(model_of(ref)) or not is_standard(ref.cls.__module__)


def _containers(nodes: Sequence[Abstract]) -> list[tuple[VirtualContainer, Sequence[Abstract]]]:
    """Those among the nodes of a tree, each with its items if this is its first mention."""
    mentions = ((x.maker.ref, x.items) for x in nodes if isinstance(x, Virtual) and isinstance(x.maker, HeapNode))
    return [(ref, children(content[0]) if content else ()) for ref, content in mentions]


def _is_simple(item: Abstract) -> bool:
    if made_by(item, protocol.build_tuple) or isinstance(item, Choice):
        return all(map(_is_simple, children(item)))
    return isinstance(item, Array) or as_scalar(item) is not None


def devirtualise_grown_lists(ctx: Context, before: Abstract, after: Abstract) -> None:
    """For all lists whose lengths differ between two trees at once. `join` would restart once for each."""
    old, new = (dict(reversed(_containers(parts(tree)))) for tree in (before, after))  # so that first mentions count
    if grown := [ref for ref in reversed(old) if ref.cls is list and ref in new and len(old[ref]) != len(new[ref])]:
        devirtualise(ctx, [(ref, items[ref]) for ref in grown for items in (old, new)])


def restart_for(ctx: Context, *sites: Site) -> NoReturn:
    """Restart, as the layout of these sites' lists may have changed, and with it that of the lists that hold them."""
    templates, changed = ctx.decisions.list_items, list(sites)
    for site in changed:
        for outer, template in templates.items():
            if template and any(_is_outdated(ctx, part, site) for part in parts(template)):
                templates[outer] = None
                changed.append(outer)
    raise Restart(*changed)


def _is_outdated(ctx: Context, template: Abstract, site: Site) -> bool:
    if not isinstance(template, NativeList | NativeRecord) or template.site != site:
        return False
    is_merged = ctx.decisions.list_site(site) != site
    return is_merged or (isinstance(template, NativeList) and template.value.type != list_type(ctx, site))


def list_type(ctx: Context, site: Site) -> ListType:
    template = ctx.decisions.list_items[site]
    return ListType(tuple(phi_types(template)) if template else ())


def _merge_sites(ctx: Context, a: NativeList | NativeRecord, b: NativeList | NativeRecord) -> list[Site]:
    """The lists in two records' fields are merged at once, as each would take a restart. Gives all these sites."""
    decisions = ctx.decisions
    kept, dropped = sites = [decisions.list_site(a.site), decisions.list_site(b.site)]
    if kept != dropped:
        decisions.merged_lists[dropped] = kept
        if isinstance(a, NativeRecord):
            ours, theirs = (fields_of(decisions.list_items.get(site) or NONE) for site in sites)
            for x, y in ((ours[name], theirs[name]) for name in ours if name in theirs):
                if isinstance(x, NativeList) and isinstance(y, NativeList):
                    sites += _merge_sites(ctx, x, y)
    return sites


# Phis


def phi_operands(ctx: Context, template: Abstract, value: Abstract, present: Value = TRUE) -> list[Value]:
    """What `value` gives to the phis of a template that covers it. Where not `present`, it holds placeholders."""
    if isinstance(template, (Const, VirtualContainer)):
        return []
    if is_text_template(template):
        value = in_form_of(ctx, template, value, present)
    if isinstance(template, Virtual):
        if count := wide_ints.width(template):
            value = wide_ints.extended(value, count, lambda word: wide_ints.sign_word(ctx.b, word))
        operands = []
        for inner, item in zip(template.items, children(value)):
            operands += phi_operands(ctx, inner, item, present)
        return operands + _origin_operands(ctx, template, value)
    if isinstance(template, Choice):
        return _choice_operands(ctx, template, value, present)
    if not isinstance(template.value, Phi):
        return []
    if isinstance(template, Object) and isinstance(value, Object):
        return [value.value]
    if isinstance(template, Object) or (isinstance(template, External) and isinstance(value, Choice)):
        return [box(ctx, value if present == TRUE else Choice(ctx.b.cast(present, I64), (NONE, value)))]
    value = as_scalar(value) or value
    assert isinstance(value, Scalar | Array | NativeList | NativeRecord | External)
    if isinstance(template, Array) and not template.allocation:
        note_merged(ctx, value)
    if isinstance(template, Array) and isinstance(value, Array) and template.type != value.type:
        return [ctx.b.sized(value.value, value.shape, template.type)]
    return [value.value]


def _origin_operands(ctx: Context, template: Virtual, value: Abstract) -> list[Value]:
    assert isinstance(value, Virtual)
    if isinstance(template.origin, Phi):
        return [box(ctx, value)]
    if not template.allocation:
        note_merged(ctx, value)
    if not template.possible_origin:
        return []
    given = (as_value(1), value.origin) if value.origin else value.possible_origin or (as_value(0), placeholder(OBJECT))
    return [operand for slot, operand in zip(template.possible_origin, given) if isinstance(slot, Phi)]


def _place_of(option: Abstract, places: dict[Hashable, int]) -> int:
    keys = (
        _option_kind(option),
        *([kind_of_class(option)] if isinstance(option, External) else wider_kinds(option)),
        Object,
    )
    return next((places[key] for key in keys if key in places), 0)


def _pooled_object(ctx: Context, value: Abstract, targets: Sequence[Abstract]) -> Value:
    """What the value gives to the one phi of a choice's external options. Each of its own options has a target."""
    pairs = enumerate(zip(options_of(value), targets))
    given = {k: x for k, (x, target) in pairs if isinstance(x, External) and is_pooled(target)}
    tag = value.tag if isinstance(value, Choice) else as_value(0)
    return select_object(ctx, tag, dict(given)) if given else placeholder(OBJECT)


def _pooled_record(value: Abstract) -> Value:
    """The records among a choice's options are one value, which is a placeholder for its other options."""
    return next((x.value for x in options_of(value) if isinstance(x, NativeRecord)), placeholder(RECORD))


def _choice_operands(ctx: Context, template: Choice, value: Abstract, present: Value) -> list[Value]:
    """The value's tag is renumbered, and the options that it cannot be get placeholders."""
    if nullable_record(template):
        return [_pooled_record(value)]
    b = ctx.b
    places = {_option_kind(option): place for place, option in enumerate(template.options)}
    own_tag = value.tag if isinstance(value, Choice) else as_value(0)
    targets = [_place_of(option, places) for option in options_of(value)]
    tag = own_tag
    if targets != list(range(len(targets))):
        tag = as_value(targets[0])
        for number, target in enumerate(targets[1:], 1):
            tag = b.select(b.equal(own_tag, number), target, tag)
    result = [tag] if isinstance(template.tag, Phi) else []
    if is_one_object(template) and all(isinstance(x, External) or x == NONE for x in options_of(value)):
        return [*result, box(ctx, value)]
    pool: dict[Type, int] = {}  # the place in `result` of each phi that options share
    supplied: set[Type] = set()  # those that have more than a placeholder
    for place, option in enumerate(template.options):
        chosen = b.equal(tag, place)
        if isinstance(option, NativeRecord) and is_pooled(option):
            if RECORD not in pool:
                pool[RECORD] = len(result)
                result.append(_pooled_record(value))
            continue
        if isinstance(option, External) and is_pooled(option):
            if OBJECT not in pool:
                pool[OBJECT] = len(result)
                result.append(_pooled_object(ctx, value, [template.options[target] for target in targets]))
            continue
        if place not in targets:
            operands: list[Value] = [placeholder(type) for type in phi_types(option)]
        else:
            source = value if targets.count(place) > 1 else options_of(value)[targets.index(place)]
            operands = phi_operands(ctx, option, source, b.all(present, chosen))
        if not is_pooled(option):
            result += operands
            continue
        type = operands[0].type
        if type not in pool:
            pool[type] = len(result)
            result += operands
        elif place in targets:
            result[pool[type]] = b.select(chosen, operands[0], result[pool[type]]) if type in supplied else operands[0]
        if place in targets:
            supplied.add(type)
    return result
