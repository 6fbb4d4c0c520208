"""Gives the specialiser what `heap_profile.py` has seen: templates with examples, and which classes are linked."""

from __future__ import annotations

from collections.abc import Iterable

from jitfront.ir.fold import peek
from jitfront.ir.types import OBJECT
from jitfront.specialise.context import Context
from jitfront.specialise.heap_profile import CONTAINERS
from jitfront.specialise.stores import ANY_KEY, KEYS
from jitfront.specialise.templates import Phi
from jitfront.specialise.values import Abstract, External, Object, Virtual


def is_linked(ctx: Context, cls: type | None) -> bool:
    """Whether its instances form lists, trees or graphs. A gradient needs even those to be read at the entry."""
    if cls is None or ctx.transforms or ctx.decisions.run_body or not ctx.history.profile.functions:
        return False
    linked = ctx.decisions.groups.linked
    if id(cls) not in linked:
        linked[id(cls)] = ctx.history.profile.heap.is_linked(cls)
    return linked[id(cls)]


def with_stand_ins(ctx: Context, templates: Iterable[Abstract | None]) -> list[Abstract | None]:
    """The templates of a profile, with an empty object as the example of each population."""
    return [x and _with_stand_ins(ctx, x) for x in templates]


def _with_stand_ins(ctx: Context, template: Abstract) -> Abstract | None:
    if not isinstance(template, Virtual):
        return template
    if (population := ctx.history.profile.heap.of_template(template)) is None:
        return template.with_items(_with_stand_ins(ctx, x) or Object(Phi(OBJECT)) for x in template.items)
    groups, cls = ctx.decisions.groups, population.cls()
    if cls is None or ctx.policy.standalone or peek("class", cls, "__del__", None):
        return None
    if cls not in CONTAINERS:
        return External(Phi(OBJECT), groups.stand_in(cls), None)
    if population not in groups.stand_ins:
        empty = groups.stand_ins.setdefault(population, cls())
        for subject, seen in list(population.held.items()):
            templates = with_stand_ins(ctx, seen)
            holder, subject = (groups.of(empty).keys, ANY_KEY) if subject is KEYS else (empty, subject)
            groups.of(holder).add(subject, templates)
    return External(Phi(OBJECT), groups.stand_ins[population], None)
