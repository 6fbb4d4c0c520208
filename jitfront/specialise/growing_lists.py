"""Saves specialising a loop twice for the sake of `results = []` before it and `results.append(x)` inside.

Left to the fixpoint, the list would be seen to grow only after the whole body, and everything would restart. Instead
it is made native before the body is looked at. Its type is then *open*, and is filled in by the first `append`.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

from jitfront.frontend import protocol
from jitfront.frontend.cfg import Immediate, Register, registers_read
from jitfront.ir import ops
from jitfront.ir.graph import Region
from jitfront.ir.ops import Materialisation
from jitfront.ir.types import ListType
from jitfront.specialise.aborts import Restart
from jitfront.specialise.context import Context
from jitfront.specialise.lattice import devirtualise
from jitfront.specialise.state import Position
from jitfront.specialise.templates import phi_types
from jitfront.specialise.values import (
    Abstract,
    Array,
    NativeList,
    Scalar,
    Site,
    Virtual,
    VirtualContainer,
    made_by,
    parts,
)

_DOES_NOT_GROW = "does not grow"  # with a site, in `Decisions.fixed`


def appended_to(head: Position) -> list[Register]:
    """The registers that the loop which starts here appends to, and uses in no other way."""
    structure, blocks = head.activation.structure, head.activation.cfg.blocks
    steps = [step for number in sorted(structure.loops.get(head.block, ())) for step in blocks[number].instructions]
    loads = {step.target: step.name for step in steps if step.opcode == "load_local"}
    appends: Counter[Register] = Counter()
    for step in steps:
        match step.operands:
            case (Immediate(function), str(owner), Immediate("append")) if function is getattr and owner in loads:
                appends[loads[owner]] += 1
            case (Immediate(function), str(owner), _) if function is list.append:  # in a comprehension
                appends[owner] += 1
    uses = Counter(itertools.chain.from_iterable(map(registers_read, steps)) if appends else ())
    return [
        name for name, count in appends.items() if uses[name] == count and name not in structure.assigned[head.block]
    ]


def expect_growth(ctx: Context, values: list[Abstract]) -> None:
    """Restart with those that are empty virtual lists as native ones."""
    lists = (x for x in values if isinstance(x, VirtualContainer) and x.cls is list and not ctx.content(x).items)
    if not ctx.transforms and (found := [x for x in lists if (_DOES_NOT_GROW, x.site) not in ctx.decisions.fixed]):
        ctx.decisions.open_lists.update((x.site, ListType(())) for x in found)
        devirtualise(ctx, [(x, ()) for x in found])


def check_growth(ctx: Context, values: list[Abstract]) -> None:
    """After the loop. Restart with a virtual list if constants have ruled out each `append`."""
    decisions = ctx.decisions
    sites = {x.site for x in values if isinstance(x, NativeList) and x.site in decisions.open_lists}
    for site in (sites := {site for site in sites if decisions.list_items[site] is None}):
        del decisions.open_lists[site], decisions.list_items[site]
        decisions.fixed.add((_DOES_NOT_GROW, site))
    if sites:
        raise Restart(*sites)


def close_type(ctx: Context, site: Site, template: Abstract | None = None) -> bool:
    """Fill in an open type, which all the values that have it share. False if that cannot be done.

    With no template, code is about to rely on there being no items, so the first `append` has to restart after all.
    """
    type = ctx.decisions.open_lists.pop(site, None)
    if type is None or template is None or not all(map(_is_simple, parts(template))):
        return False
    object.__setattr__(type, "fields", tuple(phi_types(template)))
    ctx.decisions.filled_lists.append((type, template))
    return True


def _is_simple(part: Abstract) -> bool:
    return isinstance(part, Scalar | Array) or made_by(part, protocol.build_tuple)


def complete_materialisations(ctx: Context, body: Region) -> None:
    """Those that were written while a list's type was open do not say how to box its items."""
    templates = {id(type): template for type, template in ctx.decisions.filled_lists}

    def completed(op: ops.Materialise, node: Materialisation) -> Materialisation:
        kind, *rest = node
        if kind not in ("rows", "last_rows"):
            return kind, *(completed(op, x) if isinstance(x, tuple) else x for x in rest)
        template = templates.get(id(op.values[rest[0]].type))
        return (kind, rest[0], _of_row(template, itertools.count(len(op.values)))) if template else node

    for region in (body, *(outline.graph.body for outline in ctx.outlines)) if templates else ():
        for op in region.walk():
            if isinstance(op, ops.Materialise) and any(id(x.type) in templates for x in op.values):
                op.materialisation = completed(op, op.materialisation)


def _of_row(template: Abstract, fields: Iterator[int]) -> Materialisation:
    if isinstance(template, Virtual):
        return "tuple", *(_of_row(item, fields) for item in template.items)
    return "python" if isinstance(template, Scalar) and template.python else "value", next(fields)
