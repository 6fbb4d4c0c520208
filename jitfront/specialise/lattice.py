"""The lattice of templates: their join, and what it does to containers that cannot stay virtual.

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
from jitfront.ir.graph import Constant
from jitfront.ir.types import I64, OBJECT, ListType
from jitfront.specialise import wide_ints
from jitfront.specialise.aborts import Restart, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.guards import EntryGuard, Expects, identity
from jitfront.specialise.packages import is_standard
from jitfront.specialise.sources import Source
from jitfront.specialise.state import HeapNode
from jitfront.specialise.templates import (
    Phi,
    anonymous,
    any_record,
    generalised,
    kind,
    kind_of_class,
    phi_types,
    possible_object,
    widened,
)
from jitfront.specialise.texts import merge_texts
from jitfront.specialise.values import (
    NONE,
    UNBOUND,
    Abstract,
    Array,
    Choice,
    External,
    NativeList,
    NativeRecord,
    Object,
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
    options = {option_kind(option): option for option in options_of(a)}
    for option in options_of(b):
        key = option_kind(option)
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
    merged = (*(any_record(anonymous(_held_by_phis(ctx, option))) for option in options.values()), *unbound)
    template = merged[0] if len(merged) == 1 else Choice(Phi(I64), merged)
    _require_shallow(template)
    return template


def _held_by_phis(ctx: Context, option: Abstract) -> Abstract:
    """An option's objects must not live on where another option is taken, since a finaliser could show that."""
    found = parts(option) if ctx.fallbacks or ctx.holds_finalisers else ()
    held = {x.value for x in found if type(x) is Object or (isinstance(x, External) and x.source is None)}
    held = {x for x in held if not isinstance(x, Constant | Phi) and x not in ctx.entry.values}
    return generalised(option, lambda x: x not in held) if held else option


def stored_template(ctx: Context, site: Site, template: Abstract) -> Abstract:
    """For what a native list or record holds. There each further string constant would take a restart."""
    if not keeps_origins(ctx) or (merged := _with_texts_merged(template)) == template:
        return template
    return merged if ctx.decisions.leave_to_run_time((stored_template, site)) else template


def _with_texts_merged(template: Abstract) -> Abstract:
    if not isinstance(template, Choice):
        return template.with_items(map(_with_texts_merged, template.items)) if type(template) is Virtual else template
    options = {option_kind(x): _with_texts_merged(x) for x in template.options}
    unbound = [options.pop(UNBOUND)] if UNBOUND in options else []
    merge_texts(options, 0)
    merged = (*options.values(), *unbound)
    return merged[0] if len(merged) == 1 else Choice(template.tag, merged)


def option_kind(option: Abstract) -> Hashable:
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
        kinds = {option_kind(option) for source in sources for option in options_of(source)}
        possible = [option for option in value.options if option_kind(option) in kinds]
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
    is_possible = not ctx.policy.standalone and ctx.b.kernel is None
    for ref, items in found:
        # A dict with names for keys is a record, whose values may each have a type of their own.
        if ref.cls is dict and is_possible and str not in map(class_of, items[::2]):
            decisions.list_loops.setdefault(ref.site, set()).add(ctx.short_loop)
            decisions.list_items.setdefault(ref.site, None)
            continue
        if ref.cls is not list:
            may_be_record = (ref.cls is dict or is_virtual_instance(ref)) and is_possible and ref.site not in too_late
            (decisions.record_sites if may_be_record else decisions.escaped).add(ref.site)
            continue
        decisions.list_loops.setdefault(ref.site, set()).add(ctx.short_loop)
        if decisions.list_items.get(ref.site) is None:  # starting from these items saves an attempt
            simple = [widened(item, keeps_origins(ctx)) for item in items if _is_simple(item)]
            decisions.list_items[ref.site] = reduce(lambda x, y: join(ctx, x, y), simple) if simple else None
            if not simple and not ctx.transforms and (DOES_NOT_GROW, ref.site) not in decisions.fixed:
                decisions.open_lists[ref.site] = ListType(())  # and so does leaving its type to the first item
    restart_for(ctx, *(ref.site for ref, _ in found))


def is_virtual_instance(ref: VirtualContainer) -> bool:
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
