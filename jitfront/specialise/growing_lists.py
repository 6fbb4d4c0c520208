"""Saves specialising a loop twice for the sake of `results = []` before it and `results.append(x)` inside.

Left to the fixpoint, the list would be seen to grow only after the whole body, and everything would restart. Instead
it is made native before the body is looked at. If it is empty, its type is *open* until the first `append`.
"""

from __future__ import annotations

import operator
from collections import Counter, defaultdict

from jitfront.frontend import protocol
from jitfront.frontend.cfg import Immediate, Register, registers_read
from jitfront.ir import ops
from jitfront.ir.graph import Region
from jitfront.ir.types import ListType
from jitfront.specialise.aborts import Restart
from jitfront.specialise.context import Context
from jitfront.specialise.lattice import DOES_NOT_GROW, devirtualise, keeps_origins
from jitfront.specialise.materialise import describe_rows
from jitfront.specialise.state import Position
from jitfront.specialise.templates import phi_types
from jitfront.specialise.values import (
    Abstract,
    Array,
    Choice,
    NativeList,
    Scalar,
    Site,
    VirtualContainer,
    made_by,
    parts,
    refs_held,
)


def expect_growth(ctx: Context) -> list[Site]:
    """At the head of a loop, make the lists that it appends to native. Gives their sites, for `check_growth`."""
    if ctx.transforms:
        return []
    filling, growing = _appended_to(ctx.position)
    refs = {name: x for name, x in ctx.state.registers.items() if isinstance(x, VirtualContainer) and x.cls is list}
    items = {ref: ctx.content(ref).items for name, ref in refs.items() if name in filling or name in growing}
    started = [refs[name] for name in growing if name in refs and items[refs[name]]]
    empty = [ref for ref in dict.fromkeys(map(refs.get, filling)) if ref and not items[ref]]
    empty = [ref for ref in empty if (DOES_NOT_GROW, ref.site) not in ctx.decisions.fixed]
    ctx.decisions.open_lists.update((ref.site, ListType(())) for ref in empty)
    if started or not all(_is_local(ctx, ref) for ref in empty):
        devirtualise(ctx, [(ref, items[ref]) for ref in (*empty, *started)])
    for ref in empty:
        _make_native_here(ctx, ref)
    return [x.site for x in map(ctx.state.registers.get, filling) if isinstance(x, NativeList)]


def _appended_to(head: Position) -> tuple[list[Register], list[Register]]:
    """The registers that the loop uses only to append; and those that each iteration appends to, and at most reads."""
    structure, blocks = head.activation.structure, head.activation.cfg.blocks
    members = sorted(structure.loops.get(head.block, ()))
    steps = [(number, step) for number in members for step in blocks[number].instructions]
    loads = {step.target: step.name for _, step in steps if step.opcode == "load_local"}
    if head.activation.library:  # whose variables need no loading
        loads |= {name: name for name in head.registers}
    lengths = {step.target for _, step in steps if step.opcode == "load_global" and step.name == "len"}
    appends: defaultdict[Register, list[int]] = defaultdict(list)  # the block of each
    reads: Counter[Register] = Counter()
    for number, step in steps:
        match step.operands:
            case (Immediate(function), str(owner), Immediate("append")) if function is getattr and owner in loads:
                appends[loads[owner]].append(number)
            case (Immediate(function), str(owner), _) if function is list.append:  # in a comprehension
                appends[owner].append(number)
            case (Immediate(function), str(owner), _) if function is operator.getitem and owner in loads:
                reads[loads[owner]] += 1
            case (str(function), str(owner)) if function in lengths and owner in loads:
                reads[loads[owner]] += 1
    if not (names := [name for name in appends if name not in structure.assigned[head.block]]):
        return [], []
    uses = Counter(register for _, step in steps for register in registers_read(step))
    unavoidable = structure.in_each_iteration(head.block)
    only_read = (name for name in names if uses[name] == len(appends[name]) + reads[name])
    filling = [name for name in names if uses[name] == len(appends[name])]
    return filling, [name for name in only_read if not unavoidable.isdisjoint(appends[name])]


def _is_local(ctx: Context, ref: VirtualContainer) -> bool:
    """Whether this call has made the list, and holds it in nothing but variables, on the only path that has it."""
    activation, state = ctx.position.activation, ctx.state
    if ref.site[0] is not activation.site or ref.site in ctx.decisions.list_items:
        return False
    holders = [*(x for x in state.registers.values() if x != ref), *state.heap.values()]
    return ref not in refs_held(holders) and not any(ref.number in edge.state.heap for edge in ctx.edges)


def _make_native_here(ctx: Context, ref: VirtualContainer) -> None:
    """The code before the loop stays as it is, which saves a restart. A later try makes the list native at its site."""
    decisions, state = ctx.decisions, ctx.state
    decisions.list_items[ref.site] = None
    decisions.list_loops.setdefault(ref.site, set()).add(ctx.short_loop)
    made = NativeList(ctx.b.emit(ops.ListNew(), decisions.open_lists[ref.site]).result, ref.site)
    registers = {name: made if x == ref else x for name, x in state.registers.items()}
    heap = {number: content for number, content in state.heap.items() if number != ref.number}
    ctx.state, ctx.position = state._replace(registers=registers, heap=heap), ctx.position._replace(registers=registers)


def check_growth(ctx: Context, expected: list[Site]) -> None:
    """After the loop. Restart with a virtual list if constants have ruled out each `append`."""
    decisions = ctx.decisions
    sites = {site for site in expected if site in decisions.open_lists and decisions.list_items[site] is None}
    sites = {site for site in sites if (DOES_NOT_GROW, site) not in decisions.fixed}  # the library's are native anyway
    for site in sites:
        del decisions.open_lists[site], decisions.list_items[site]
        decisions.fixed.add((DOES_NOT_GROW, site))
    if sites:
        raise Restart(*sites)


def close_type(ctx: Context, site: Site, template: Abstract | None = None) -> bool:
    """Fill in an open type, which all the values that have it share. False if that cannot be done.

    With no template, code is about to rely on there being no items, so the first `append` has to restart after all.
    """
    type = ctx.decisions.open_lists.pop(site, None)
    if type is None or template is None:
        return False
    if (ctx.fallbacks or ctx.holds_finalisers or not keeps_origins(ctx)) and not all(map(_is_inert, parts(template))):
        return False  # Python may have been given a copy of the list, or it may have had to be kept alive
    object.__setattr__(type, "fields", tuple(phi_types(template)))
    ctx.decisions.filled_lists.append((type, template))
    return True


def _is_inert(part: Abstract) -> bool:
    return isinstance(part, Scalar | Array | Choice) or made_by(part, protocol.build_tuple)


def complete_materialisations(ctx: Context, body: Region) -> None:
    """Those that were written while a list's type was open do not say how to box its items."""
    templates = {id(type): template for type, template in ctx.decisions.filled_lists}
    for region in (body, *(outline.graph.body for outline in ctx.outlines)) if templates else ():
        for op in region.walk():
            if isinstance(op, ops.Materialise):
                if filled := {k: templates[id(x.type)] for k, x in enumerate(op.values) if id(x.type) in templates}:
                    describe_rows(ctx, op, filled)
