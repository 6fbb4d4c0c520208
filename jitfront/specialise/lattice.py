"""Finds the template that values have in common, and takes a value apart into that template's slots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import reduce
from typing import Any, NoReturn

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir.builder import TRUE, as_value, placeholder
from jitfront.ir.graph import Value
from jitfront.ir.records import dataclass
from jitfront.ir.types import I64, OBJECT, ListType, Type
from jitfront.specialise.aborts import Restart, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.materialise import box, note_merged
from jitfront.specialise.state import USED_UP, Heap
from jitfront.specialise.templates import Phi, anonymous, is_pooled, kind, slot_types, widened
from jitfront.specialise.values import (
    NONE,
    UNBOUND,
    Abstract,
    Allocation,
    Array,
    Choice,
    Const,
    External,
    NativeList,
    Object,
    Scalar,
    Site,
    Virtual,
    VirtualContainer,
    as_scalar,
    build_instance,
    made_by,
    make_tuple,
    options_of,
    parts,
    substitute,
)

MAX_OPTIONS = 8
"""A variable of more kinds than this is a Python object."""
_MAX_NESTED_CHOICES = 4


@dataclass(frozen=True)
class Place:
    """The maker of a `Virtual` that stands for a heap object while states are compared.

    Objects are numbered in the order in which they are reached. The first mention holds the content as its item.
    """

    number: int
    ref: VirtualContainer = field(compare=False)

    def __call__(self, *content: Any) -> Any:
        raise AssertionError("a place is never built")


def as_tree(roots: Sequence[Abstract], heap: Heap) -> Virtual:
    """The roots, with each heap object that they reach written out where it is first met."""
    places: dict[int, Place] = {}

    def expand(value: Abstract) -> Abstract:
        if not isinstance(value, VirtualContainer):
            return value
        if value.number in places:
            return Virtual(places[value.number], ())
        place = places[value.number] = Place(len(places), value)
        return Virtual(place, (substitute(heap[value.number], expand),))

    return make_tuple([substitute(root, expand) for root in roots])


def from_tree(
    tree: Abstract, ref_at: Callable[[Place], VirtualContainer] = lambda place: place.ref
) -> tuple[tuple[Abstract, ...], Heap]:
    heap: Heap = {}

    def collapse(value: Abstract) -> Abstract:
        if not isinstance(value, Virtual):
            return value
        items = tuple(map(collapse, value.items))
        if not isinstance(value.maker, Place):
            return Virtual(value.maker, items, value.origin, value.allocation)
        ref = ref_at(value.maker)
        for content in items:
            assert isinstance(content, Virtual)
            heap[ref.number] = USED_UP if content == USED_UP else content
        return ref

    roots = collapse(tree)
    assert isinstance(roots, Virtual)
    return roots.items, heap


def _require_shallow(template: Abstract, depth: int = 0) -> None:
    """The template of a tree that is built at run time would grow with every try, and may double."""
    if depth > _MAX_NESTED_CHOICES:
        raise Unsupported(Reason.CHANGING_TYPES("an ever more deeply nested value"))
    for item in (
        template.items if isinstance(template, Virtual) else template.options if isinstance(template, Choice) else ()
    ):
        _require_shallow(item, depth + isinstance(template, Choice))


def refs_in(tree: Abstract) -> tuple[VirtualContainer, ...]:
    """The tree's heap objects, in the order of their numbers."""
    makers = (part.maker for part in parts(tree) if isinstance(part, Virtual) and part.items)
    return tuple(maker.ref for maker in makers if isinstance(maker, Place))


def join(ctx: Context, a: Abstract, b: Abstract) -> Abstract:
    """The narrowest template that covers two templates."""
    if a == b:
        return a
    if not isinstance(a, Choice) and not isinstance(b, Choice) and kind(a) == kind(b):
        return _join_alike(ctx, a, b)
    _loosen_containers(ctx, a, b)
    options = {kind(option): option for option in options_of(a)}
    for option in options_of(b):
        key = kind(option)
        options[key] = join(ctx, options[key], option) if key in options else option
    unbound = [options.pop(UNBOUND)] if UNBOUND in options else []
    if len(options) > MAX_OPTIONS or Object in options:
        ctx.escape(list(options.values()))
        options = {Object: Object(Phi(OBJECT))}
    merged = (*map(anonymous, options.values()), *unbound)  # an option may hold placeholders, and so cannot be boxed
    template = merged[0] if len(merged) == 1 else Choice(Phi(I64), merged)
    _require_shallow(template)
    return template


def narrowed(value: Abstract, sources: Sequence[Abstract]) -> Abstract:
    """`value`, which is one of the `sources`, without each `Choice` that they settle alike."""
    if isinstance(value, Choice) and not any(isinstance(option, Object) for option in value.options):
        kinds = {kind(option) for source in sources for option in options_of(source)}
        possible = [option for option in value.options if kind(option) in kinds]
        return possible[0] if len(kinds) == len(possible) == 1 else value
    if isinstance(value, Virtual):
        alike = [source.items for source in sources if isinstance(source, Virtual)]
        if len(alike) == len(sources):
            return replace(
                value, items=tuple(narrowed(item, each) for item, *each in zip(value.items, *alike, strict=True))
            )
    return value


def _join_alike(ctx: Context, a: Abstract, b: Abstract) -> Abstract:
    if as_scalar(a):
        return widened(a)
    match a, b:
        case Array(), Array():
            shape = tuple(m if m == n else Phi(I64) for m, n in zip(a.shape, b.shape))
            return Array(Phi(replace(a.type, dense=a.type.dense and b.type.dense)), shape, _common_allocation(a, b))
        case Virtual(maker=Place(), items=(Virtual() as x,)), Virtual(items=(Virtual() as y,)) if _layout(x) != _layout(
            y
        ):
            _loosen_containers(ctx, a, b, outermost=True)
        case Virtual(), Virtual():
            items = tuple(join(ctx, x, y) for x, y in zip(a.items, b.items))
            if allocation := _common_allocation(a, b):
                return Virtual(a.maker, items, a.origin if a.origin == b.origin else Phi(OBJECT), allocation)
            return Virtual(a.maker, items, a.origin if a.origin is b.origin and not a.allocation else None)
        case NativeList(), NativeList() if a.site != b.site:
            _merge_lists(ctx, a, b)
        case External(), _:
            return External(Phi(OBJECT), a.example, None)
    assert isinstance(a, NativeList | Object)
    return replace(a, value=Phi(a.value.type))


def _common_allocation(a: Array | Virtual, b: Array | Virtual) -> Allocation | None:
    return a.allocation if a.allocation is b.allocation else None


def _layout(content: Virtual) -> tuple[Any, ...]:
    keys = content.items[::2] if content.maker in (protocol.build_dict, build_instance) else ()
    return content.maker, len(content.items), keys


def _loosen_containers(ctx: Context, a: Abstract, b: Abstract, outermost: bool = False) -> None:
    """Containers that differ from one path to another have to exist at run time."""
    candidates = (a, b) if outermost else (*parts(a), *parts(b))
    places = [part for part in candidates if isinstance(part, Virtual) and isinstance(part.maker, Place)]
    sites = []
    for place in places:
        assert isinstance(place.maker, Place)
        content = place.items[0] if place.items else None
        loosen(ctx, place.maker.ref, content.items if isinstance(content, Virtual) else ())
        sites.append(place.maker.ref.site)
    if sites:
        restart_for(ctx, *sites)


def loosen(ctx: Context, ref: VirtualContainer, items: Sequence[Abstract]) -> None:
    """Decide that a container exists at run time. The caller restarts."""
    if ref.cls is not list:
        ctx.decisions.escaped.add(ref.site)
        return
    ctx.decisions.list_loops.setdefault(ref.site, set()).update(ctx.short_loops[-1:])
    ctx.decisions.list_items.setdefault(ref.site, None)
    simple = [widened(item) for item in items if _is_simple(item)]
    if simple and ctx.decisions.list_items[ref.site] is None:  # a head start, which saves an attempt
        ctx.decisions.list_items[ref.site] = reduce(lambda x, y: join(ctx, x, y), simple)


def _is_simple(item: Abstract) -> bool:
    if made_by(item, protocol.build_tuple):
        return all(map(_is_simple, item.items))
    return isinstance(item, Array) or as_scalar(item) is not None


def _lists_in(tree: Abstract) -> dict[VirtualContainer, tuple[Abstract, ...]]:
    found = {}
    for part in parts(tree):
        match part:
            case Virtual(Place(ref=ref), (Virtual(items=items),)) if ref.cls is list:
                found[ref] = items
    return found


def loosen_grown_lists(ctx: Context, before: Abstract, after: Abstract) -> None:
    """`join` would find the lists whose lengths differ between two trees too, but with a restart for each."""
    old, new = _lists_in(before), _lists_in(after)
    grown = [ref for ref in old if ref in new and len(old[ref]) != len(new[ref])]
    for ref in grown:
        loosen(ctx, ref, old[ref])
        loosen(ctx, ref, new[ref])
    if grown:
        restart_for(ctx, *(ref.site for ref in grown))


def restart_for(ctx: Context, *sites: Site) -> NoReturn:
    """The layout of the lists from these sites may have changed, and with it that of the lists that hold them."""
    templates, changed = ctx.decisions.list_items, list(sites)
    for site in changed:
        for outer, template in templates.items():
            if template and any(_is_outdated(ctx, part, site) for part in parts(template)):
                templates[outer] = None
                changed.append(outer)
    raise Restart(*changed)


def _is_outdated(ctx: Context, template: Abstract, site: Site) -> bool:
    if not isinstance(template, NativeList) or template.site != site:
        return False
    return ctx.decisions.list_site(site) != site or template.value.type != list_type(ctx, site)


def list_type(ctx: Context, site: Site) -> ListType:
    template = ctx.decisions.list_items[site]
    return ListType(tuple(slot_types(template)) if template else ())


def _merge_lists(ctx: Context, a: NativeList, b: NativeList) -> NoReturn:
    decisions = ctx.decisions
    kept, dropped = decisions.list_site(a.site), decisions.list_site(b.site)
    if kept != dropped:
        decisions.merged_lists[dropped] = kept
    restart_for(ctx, kept, dropped)


def pack(ctx: Context, template: Abstract, value: Abstract, present: Value = TRUE) -> list[Value]:
    """The IR values for the slots of `template`, which covers `value`. Unless `present`, `value` holds placeholders."""
    match template:
        case Const() | VirtualContainer():
            return []
        case Virtual():
            assert isinstance(value, Virtual)
            slots = [slot for x, y in zip(template.items, value.items) for slot in pack(ctx, x, y, present)]
            return [*slots, box(ctx, value)] if isinstance(template.origin, Phi) else slots
        case Choice():
            return _pack_choice(ctx, template, value, present)
    if not isinstance(template.value, Phi):
        return []
    if isinstance(template, Object):
        return [box(ctx, value if present == TRUE else Choice(ctx.b.cast(present, I64), (NONE, value)))]
    value = as_scalar(value) or value
    assert isinstance(value, Scalar | Array | NativeList | External)
    if isinstance(template, Array) and not template.allocation:
        note_merged(ctx, value)
    if isinstance(template, Array) and isinstance(value, Array) and template.type != value.type:
        return [ctx.b.sized(value.value, value.shape, template.type)]
    return [value.value]


def _pack_choice(ctx: Context, template: Choice, value: Abstract, present: Value) -> list[Value]:
    b = ctx.b
    places = {kind(option): place for place, option in enumerate(template.options)}
    own_tag = value.tag if isinstance(value, Choice) else as_value(0)
    targets = [places.get(kind(option), places.get(Object, 0)) for option in options_of(value)]
    tag = own_tag
    if targets != list(range(len(targets))):
        tag = as_value(targets[0])
        for number, target in enumerate(targets[1:], 1):
            tag = b.select(b.apply("equal", own_tag, number), target, tag)
    result = [tag] if isinstance(template.tag, Phi) else []
    pool: dict[Type, int] = {}
    supplied: set[Type] = set()
    for place, option in enumerate(template.options):
        chosen = b.apply("equal", tag, place)
        if place not in targets:
            slots: list[Value] = [placeholder(type) for type in slot_types(option)]
        elif isinstance(option, Object):
            slots = pack(
                ctx,
                option,
                value if targets.count(place) > 1 else options_of(value)[targets.index(place)],
                b.all(present, chosen),
            )
        else:
            slots = pack(ctx, option, options_of(value)[targets.index(place)], b.all(present, chosen))
        if not is_pooled(option):
            result += slots
            continue
        type = slots[0].type
        if type not in pool:
            pool[type] = len(result)
            result += slots
        elif place in targets:
            result[pool[type]] = b.select(chosen, slots[0], result[pool[type]]) if type in supplied else slots[0]
        if place in targets:
            supplied.add(type)
    return result
