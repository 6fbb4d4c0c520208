"""Branches, labels and loops: where paths part, and where their states are joined."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import compress
from operator import is_not
from types import MappingProxyType
from typing import NoReturn

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.frontend.cfg import Next
from jitfront.ir import ops
from jitfront.ir.builder import FALSE, TRUE
from jitfront.ir.graph import Region, Value, next_serial
from jitfront.specialise import assumptions, growing_lists
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.code_size import MAX_COPIED, CodeSize
from jitfront.specialise.context import WORK_PER_JOINED, Context
from jitfront.specialise.forecasts import Forecast
from jitfront.specialise.lattice import devirtualise_grown_lists, join, narrowed
from jitfront.specialise.loop_heads import Assigned, LoopHead
from jitfront.specialise.phis import phi_operands
from jitfront.specialise.state import Label, PendingJump, Position, Registers, State, as_tree, from_tree
from jitfront.specialise.templates import generalised, instantiate, object_of, phi_types, with_object
from jitfront.specialise.values import (
    NONE,
    UNBOUND,
    Abstract,
    Array,
    Choice,
    Const,
    Scalar,
    Site,
    Virtual,
    children,
    made_by,
    make_tuple,
    parts,
    refs_held,
    substitute,
)

RESULT = "$result"
"""The register in which a branch hands over its value."""

_MAX_LOOP_TRIES = 16
_FEW_COMBINATIONS = 8
_BRANCH = 4  # operations
_MAX_SPLIT = 2 * MAX_COPIED


def jump(ctx: Context, label: Label, result: Abstract | None = None) -> NoReturn:
    if ctx.b.unchecked and not _falls_through(ctx, label):
        ctx.b.flush()
    if result is not None:
        ctx.set_registers(ctx.state.registers | {RESULT: result})
    ctx.edges.append(PendingJump(label, ctx.b.region, ctx.state))
    raise Diverged


def _falls_through(ctx: Context, label: Label) -> bool:
    """Whether a jump from here is the only way to the label, and so leaves no trace."""
    return ctx.b.region is label.region and not label.repeats and all(edge.label is not label for edge in ctx.edges)


@contextmanager
def when(ctx: Context, condition: Value) -> Iterator[None]:
    """A side path, taken if the condition holds. It must diverge."""
    if ctx.b.kernel is not None:
        raise Unsupported(Reason.VARYING_TYPE("an operand"))  # a kernel cannot branch on it
    state, position, location = ctx.state, ctx.position, ctx.b.location
    with ctx.b.when(condition):
        try:
            yield
        except Diverged as diverged:
            diverged.__traceback__ = None  # in Python 3.13 it closes a cycle, which would keep the arguments alive
        else:
            raise AssertionError("a side path fell through")
    ctx.state, ctx.position, ctx.b.location = state, position, location


def unless(ctx: Context, condition: Value, otherwise: Callable[[], object]) -> None:
    """Go on only where `condition` holds. `otherwise` must diverge."""
    if (condition := ctx.b.decided(condition)) == FALSE:
        otherwise()
    elif condition != TRUE:
        with when(ctx, ctx.b.invert(condition)):
            otherwise()


class Merge:
    """A label where paths meet. `with Merge(ctx) as label` runs code that must diverge, then goes on from there."""

    def __init__(self, ctx: Context) -> None:
        self.ctx, self.label, self.position = ctx, Label(Region()), ctx.position
        self.outer, self.scope = ctx.b.region, ctx.b.scope()
        self.serial, self.first_edge, self.start = next_serial(), len(ctx.edges), ctx.state
        ctx.b.region = self.label.region

    def __enter__(self) -> Label:
        return self.label

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> bool:
        if raised is Diverged and self.close():
            return True
        assert raised is not None, "the code before a label fell through"
        return False

    def close(self) -> bool:
        """Go on from the label, in the join of the states that jump to it. False if none does."""
        ctx, region, first = self.ctx, self.label.region, self.first_edge
        ctx.b.region, ctx.position = self.outer, self.position
        edges = _take_edges(ctx, self.label, first)
        if len(edges) > 1 or (edges and edges[0].source is not region):
            self._join(edges)
            return True
        self.outer.ops += region.ops  # the IR needs no block for a label that is only reached by falling through
        for place, edge in enumerate(ctx.edges[first:], first):
            if edge.source is region:
                ctx.edges[place] = PendingJump(edge.label, self.outer, edge.state)
        if edges:
            ctx.state = edges[0].state
        return bool(edges)

    def _join(self, edges: Sequence[PendingJump]) -> None:
        ctx, b = self.ctx, self.ctx.b
        b.forget_after(self.scope)
        states = [edge.state for edge in edges]
        kept, keeps_heap = self._untouched(states)
        names = sorted(set().union(*(state.registers for state in states)).difference(kept))
        ctx.spend(WORK_PER_JOINED * len(edges) * (2 + len(names) // 2))
        trees = [_as_tree(ctx, state, names, keeps_heap) for state in states]
        template = reduce(partial(join, ctx), (_outside(ctx, tree, self.serial) for tree in trees))
        passed = [_finish_edge(ctx, ops.Break, edge, template, tree) for edge, tree in zip(edges, trees)]
        results = b.emit(ops.Block(self.label.region), *phi_types(template)).results
        for result, sources in zip(results, zip(*passed)):
            result.within(min(x.low for x in sources), max(x.high for x in sources))
        merged = _merge_effects(states)
        if merged.snapshot and merged.snapshot.serial > self.serial:
            merged = merged._replace(snapshot=None)
        registers, heap, *_ = _from_tree(instantiate(b, template, results), names, merged)
        ctx.state = merged._replace(registers=kept | registers, heap=self.start.heap if keeps_heap else heap)

    def _untouched(self, states: Sequence[State]) -> tuple[Registers, bool]:
        """The registers that need no join, and whether the heap needs none. So a join costs only what has changed."""
        kept = dict(self.start.registers)
        for state in states:  # few of many registers differ, so Python's own loops find them
            for name in list(compress(kept, map(is_not, map(state.registers.get, kept), kept.values()))):
                del kept[name]
        changed = (state.registers[name] for state in states for name in set(state.registers).difference(kept))
        if all(state.heap is self.start.heap for state in states) and not refs_held(changed):
            return kept, True
        return {name: value for name, value in kept.items() if not refs_held([value])}, False


def take_result(ctx: Context) -> Abstract:
    """Just after a label: the value that came with the jumps to it."""
    registers = dict(ctx.state.registers)
    result = registers.pop(RESULT)
    ctx.set_registers(registers)
    return result


def cases(ctx: Context, arms: Sequence[tuple[Value, Callable[[], Abstract]]]) -> Abstract:
    """The value of the first arm whose condition holds. One of them must."""
    with Merge(ctx) as label:
        for number, (condition, arm) in enumerate(arms, 1):
            if (condition := ctx.b.decided(condition)) == TRUE or number == len(arms):
                jump(ctx, label, arm())
            if condition != FALSE:
                with when(ctx, condition):
                    jump(ctx, label, arm())
    return take_result(ctx)


def either(ctx: Context, condition: Value, yes: Callable[[], Abstract], no: Callable[[], Abstract]) -> Abstract:
    return cases(ctx, [(condition, yes), (TRUE, no)])


def only_if(ctx: Context, condition: Value, action: Callable[[], object]) -> None:
    """A side path that comes back."""

    def then() -> Abstract:
        action()
        return NONE

    either(ctx, condition, then, lambda: NONE)


def each_option(ctx: Context, value: Abstract, then: Callable[[Abstract], Abstract]) -> Abstract:
    """Apply `then` to each option of a choice. Unlike `split`, it leaves the items of a tuple alone."""
    if not isinstance(value, Choice):
        return then(value)
    tests = [*(ctx.b.equal(value.tag, k) for k in range(len(value.options) - 1)), TRUE]
    return cases(ctx, [(test, partial(then, x)) for test, x in zip(tests, value.options)])


def each_group(
    ctx: Context, value: Choice, key: Callable[[Abstract], Hashable], then: Callable[[Abstract], Abstract]
) -> Abstract:
    """As `each_option`, but the options that have equal keys stay together in a smaller choice."""
    b, groups = ctx.b, dict[Hashable, list[int]]()
    for place, option in enumerate(value.options):
        if b.equal(value.tag, place) != FALSE:
            groups.setdefault(key(option), []).append(place)

    def arm(places: list[int]) -> Abstract:
        return then(only(ctx, value, places))

    arms = sorted(groups.values(), key=len) or [[0]]  # the last needs no test
    tests = [*(b.any(*(b.equal(value.tag, k) for k in places)) for places in arms[:-1]), TRUE]
    return cases(ctx, [(test, partial(arm, places)) for test, places in zip(tests, arms)])


def only(ctx: Context, value: Choice, places: Sequence[int]) -> Abstract:
    """The choice, where it is known to be one of these options."""
    if len(places) in (1, len(value.options)):
        return value.options[places[0]] if len(places) == 1 else value
    b, tag = ctx.b, ctx.b.subtract(value.tag, places[0])
    for number, (before, place) in enumerate(itertools.pairwise(places), 1):
        if place > before + 1:
            tag = b.select(b.at_least(value.tag, place), b.subtract(value.tag, place - number), tag)
    choice = Choice(b.bounded(tag, 0, len(places) - 1), tuple(value.options[k] for k in places))
    return with_object(b, choice, whole) if (whole := object_of(b, value)) else choice


def split(ctx: Context, values: Sequence[Abstract], then: Callable[[Sequence[Abstract]], Abstract]) -> Abstract:
    """Call `then` once for each combination of the options in `values`, unless that makes too much code."""
    if first_choice(values) is None:
        return then(values)
    count = math.prod(len(x.options) for x in {x for x in parts(make_tuple(values)) if type(x) is Choice})
    if count <= _FEW_COMBINATIONS or ctx.transforms:
        return _split(ctx, values, then)

    def limited(options: Sequence[Abstract]) -> Abstract:
        require_small(_BRANCH)
        size, result = CodeSize(ctx), then(options)
        require_small(_BRANCH + size.so_far())
        return result

    def require_small(each: int) -> None:
        if each * count > _MAX_SPLIT and ctx.decisions.leave_to_run_time(split):
            raise Unsupported(Reason.VARYING_TYPE(f"one of {count:,} combinations of operands"))

    return _split(ctx, values, limited)


def _split(ctx: Context, values: Sequence[Abstract], then: Callable[[Sequence[Abstract]], Abstract]) -> Abstract:
    if (choice := first_choice(values)) is None:
        return then(values)

    def given(option: Abstract) -> Abstract:
        return _split(ctx, [substitute(value, lambda x: option if x == choice else x) for value in values], then)

    return each_option(ctx, choice, given)


def first_choice(values: Sequence[Abstract]) -> Choice | None:
    for value in values:
        if type(value) is Choice:
            return value
        if type(value) is Virtual and (inner := first_choice(value.items)):
            return inner
    return None


def loop_tries(
    ctx: Context,
    site: Site,
    count: Value | None = None,
    assigned: Assigned = MappingProxyType({}),
    ignored: str | None = None,
    advanced: Registers | None = None,
) -> Iterator[Label]:
    """Emit a loop that runs `count` times and then goes on, or without end. Its index is its region's first argument.

    For each label, the caller specialises the body until it has diverged; a jump to the label ends an iteration. That
    goes on until a fixpoint, where the template at the head covers all that comes round to it. The register `ignored`
    starts each iteration as it started the first. `advanced` is what some registers are known to hold in the second.
    """
    ctx.b.flush()
    growing = growing_lists.expect_growth(ctx) if assigned else []
    b, position, start, location = ctx.b, ctx.position, ctx.state, ctx.b.location
    names = sorted(start.registers)
    initial = _as_tree(ctx, start, names)
    loop_head = LoopHead(ctx, site, initial, names, assigned)

    forecast = Forecast(ctx, bool(assigned))
    second = forecast.second_state()
    second = second._replace(registers=second.registers | advanced) if advanced else second
    outputs = _outputs(position, start) if assigned and count is not None else []

    def guessed() -> Abstract:
        return loop_head.guess() if second is start else join(ctx, loop_head.guess(), _as_tree(ctx, second, names))

    template = guess = guessed()
    effects, assumed = start, dict(ctx.accesses.unchanged)
    for _ in range(_MAX_LOOP_TRIES):
        mark = ctx.mark()
        operands = phi_operands(ctx, template, initial)
        label, serial = Label(Region(), repeats=True), next_serial()
        outer, scope, b.region = b.region, b.scope(), label.region
        if count is not None:
            b.index_below(count)
        carried = [Value(type) for type in phi_types(template)]
        label.region.arguments += carried
        if ctx.short_loop == site:
            ctx.origins.update(dict.fromkeys(label.region.arguments, site))
        ctx.state = first = _from_tree(head := instantiate(b, template, carried), names, effects)
        yield label
        b.forget_after(scope)
        b.region, ctx.position = outer, position
        edges = _take_edges(ctx, label, mark.edges)
        forecast.check(mark, first, [edge.state for edge in edges])
        lasts = [make_tuple(edge.state.registers.get(name, UNBOUND) for name in outputs) for edge in edges]
        if ctx.decisions.lent or not all(_is_plain(part) for last in lasts for part in parts(last)):
            outputs, lasts = [], [make_tuple(())] * len(edges)
        reset = {name: start.registers[name] for name in (*outputs, ignored) if name}
        trees = [_as_tree(ctx, edge.state._replace(registers=edge.state.registers | reset), names) for edge in edges]
        for tree in trees:
            devirtualise_grown_lists(ctx, template, tree)
        if template is guess and loop_head.keeps_arrays(head, trees):
            template = guess = guessed()
            ctx.rewind(mark)
            continue
        wider = reduce(partial(join, ctx), (_outside(ctx, tree, serial) for tree in trees), template)
        later = _merge_effects([effects, *(edge.state for edge in edges)])
        is_steady = wider == template and later.snapshot == effects.snapshot
        changes = later.changed - effects.changed
        keeps_entry = not changes or assumptions.survive(ctx, assumptions.made_since(ctx, serial), changes)
        if is_steady and keeps_entry:
            _tell_ways_out(ctx, changes, mark.edges)
            effects = later
            break
        template, effects = wider, later
        loop_head.remember(template)
        ctx.rewind(mark, keeps_outlines=keeps_entry)
        ctx.accesses.unchanged = dict(assumed)  # or what this try has assumed would fail the loops around it too
    else:
        raise Unsupported(Reason.CHANGING_TYPES("a loop"))
    growing_lists.check_growth(ctx, growing)
    if outputs:  # their phis follow the others, and the body has no use for them
        unbound: Abstract = make_tuple([UNBOUND] * len(outputs))
        last = reduce(partial(join, ctx), (_outside(ctx, last, serial) for last in lasts), unbound)
        operands += phi_operands(ctx, last, unbound)
        label.region.arguments += map(Value, phi_types(last))
        template = make_tuple((*children(template), *children(last)))
        trees = [make_tuple((*tree.items, *last.items)) for tree, last in zip(trees, lasts)]
        names += outputs
    for edge, tree in zip(edges, trees):
        _finish_edge(ctx, ops.Continue, edge, template, tree)
    b.location = location
    if count is None:
        b.emit(ops.Loop(operands, label.region))
        raise Diverged
    results = b.emit(ops.For(operands, label.region, count), *(x.type for x in label.region.arguments[1:])).results
    if ctx.short_loop == site:
        ctx.origins.update(dict.fromkeys(results, site))
    after = instantiate(b, template, results)
    ctx.state = _from_tree(narrowed(after, trees) if count.low > 0 else after, names, effects)


def _tell_ways_out(ctx: Context, changes: frozenset[Hashable], first_edge: int) -> None:
    """A jump out of a loop may come after iterations that have made these changes."""
    for place, edge in enumerate(ctx.edges[first_edge:] if changes else (), first_edge):
        ctx.edges[place] = edge._replace(state=edge.state._replace(changed=edge.state.changed | changes))


def _outputs(head: Position, start: State) -> list[str]:
    """The variables that a `for` loop is the first to bind, and only for the code after it. They need no fixpoint."""
    if not isinstance(end := head.basic_block.terminator, Next) or head.basic_block.handler:
        return []
    if any(made_by(part, map) for part in parts(start.registers[end.iterator])):  # its function may end the loop
        return []
    live = head.activation.structure.live
    after = live[head.block][0] - (live[end.body][0] - {end.target})
    return sorted(name for name in after if start.registers.get(name) == UNBOUND)


def _is_plain(part: Abstract) -> bool:
    """Whether nothing could show that it is dropped at the loop's head, before its variable is assigned again."""
    return isinstance(part, Const | Scalar | Array | Choice) or made_by(part, protocol.build_tuple)


def _take_edges(ctx: Context, label: Label, first: int) -> list[PendingJump]:
    recent = ctx.edges[first:]
    ctx.edges[first:] = [edge for edge in recent if edge.label is not label]
    return [edge for edge in recent if edge.label is label]


def _finish_edge(
    ctx: Context, cls: type[ops.Jump], edge: PendingJump, template: Abstract, tree: Abstract
) -> Sequence[Value]:
    with ctx.b.inside(edge.source):
        return ctx.b.emit(cls(phi_operands(ctx, template, tree), edge.label.region)).values


def _outside(ctx: Context, tree: Abstract, serial: int) -> Abstract:
    """The template of `tree` as seen from outside the region that began at `serial`."""
    return generalised(tree, lambda value: value.serial < serial or value in ctx.entry.values)


def _merge_effects(states: Sequence[State]) -> State:
    """The join of all but the registers and the heap."""
    snapshots = {state.snapshot for state in states}
    changed = frozenset().union(*(state.changed for state in states))
    return State({}, {}, changed, snapshots.pop() if len(snapshots) == 1 else None)


def _as_tree(ctx: Context, state: State, names: Sequence[str], without_heap: bool = False) -> Virtual:
    held = () if without_heap else ctx.position.activation.held
    return as_tree([*held, *(state.registers.get(name, UNBOUND) for name in names)], state.heap)


def _from_tree(tree: Abstract, names: Sequence[str], effects: State) -> State:
    roots, heap = from_tree(tree)
    return effects._replace(registers=_registers_in(roots, names), heap=heap)


def _registers_in(roots: Sequence[Abstract], names: Sequence[str]) -> Registers:
    """The roots of a state's tree are the containers that the callers hold, and then the registers."""
    return dict(zip(names, roots[len(roots) - len(names) :]))
