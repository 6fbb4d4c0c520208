"""Specialises a whole function for one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.errors import CompileError
from jitfront.frontend.cfg import parameter_names
from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.graph import Graph, Location, Region, Value
from jitfront.ir.outcome import OTHER_FILTERS, float_warnings_wanted
from jitfront.ir.transforms.squares import round_squares
from jitfront.ir.types import OBJECT
from jitfront.records import NamedTuple
from jitfront.specialise import anticipation, provisional
from jitfront.specialise.aborts import GiveUp, NeedsProfile, Restart, Unsupported
from jitfront.specialise.context import FILTERS, Context, Fallback
from jitfront.specialise.decisions import Decisions
from jitfront.specialise.entry_guards import observe, pin
from jitfront.specialise.externals import observe_nesting
from jitfront.specialise.guards import EntryGuard
from jitfront.specialise.interpreter import interpret
from jitfront.specialise.policy import Assessment, History, Policy
from jitfront.specialise.profitability import WIDE_MARGIN, estimate
from jitfront.specialise.provenance import Provenance
from jitfront.specialise.reporting import compile_error
from jitfront.specialise.sources import Argument, Attribute, Callee, Source, Transient
from jitfront.specialise.values import External

MAX_ATTEMPTS = 200
WORK_PER_OPERATION = 10
"""What the passes, lowering and LLVM take for an operation, in the unit of `Context.spend`."""


class Specialised(NamedTuple):
    graph: Graph
    guards: list[EntryGuard]
    """What each guard expects, by its number."""
    provenance: Provenance
    fallbacks: list[Fallback]
    read_from_bytecode: set[str]
    learning: bool
    """Whether running it may show the types of objects, and so lead to better code."""
    reached: dict[Location, CodeType]
    """The lines that were compiled, each with its function."""
    assessment: Assessment
    symbols: dict[Value, Source]
    """Where the entry's symbolic ints and sizes come from, but for those that the user has declared."""


class _Attempt(NamedTuple):
    ctx: Context
    body: Region
    assessment: Assessment
    is_finished: bool


def specialise(bound: Sequence[Any], policy: Policy, history: History) -> Specialised:
    """`bound` is the function, then an object for each of its parameters."""
    is_guarded = not policy.standalone and FILTERS not in history.refuted
    checks_floats = float_warnings_wanted() if is_guarded else not policy.standalone
    specialise_after = partial(_until_no_restart, bound, policy, history, Decisions(), checks_floats)
    ctx, body, assessment, _ = _for_later_calls_too(specialise_after(0), specialise_after)
    provisional.propagate(ctx, body)
    if assessment.runs != "native":
        body = Region(ops=[ops.Plain()])
        if ctx.argument_guards and policy.budget is not None:  # the others would only slow down the plain function
            del ctx.entry.region.ops[ctx.argument_guards[0] :], ctx.entry.guards[ctx.argument_guards[1] :]
    else:
        assessment = assessment._replace(work=assessment.work + _work_after_specialising(ctx, body))
    if assessment.runs == "native" and is_guarded:
        wanted = ctx.entry.test(ops.FloatWarningsWanted())
        ctx.entry.emit(ops.Guard(wanted if checks_floats else ctx.entry.invert(wanted), OTHER_FILTERS.number))
    entry = ctx.entry.region
    entry.ops += body.ops
    graph = Graph(bound[0].__name__, entry)
    round_squares(graph)
    guards, provenance = ctx.entry.guards, ctx.entry.provenance
    symbols = {value: x for value, x in ctx.origins.items() if isinstance(x, Source) and value in ctx.entry.values}
    notes = ctx.fallbacks, ctx.read_from_bytecode, ctx.learning, ctx.reached
    return Specialised(graph, guards, provenance, *notes, assessment, symbols)


def _for_later_calls_too(found: _Attempt, specialise_after: Callable[[int], _Attempt]) -> _Attempt:
    """The code for this call alone is kept if serving the next would leave more to Python."""
    for _ in range(anticipation.MAX_ROUNDS):
        if not found.is_finished or found.assessment.runs == "observed" or not anticipation.anticipate(found.ctx):
            break
        try:
            wider = specialise_after(found.assessment.work)
        except CompileError:
            break
        lines, more = ({(x.file, x.line) for x in attempt.ctx.fallbacks} for attempt in (found, wider))
        is_as_good = wider.is_finished and more <= lines and wider.assessment.runs in ("native", found.assessment.runs)
        if not is_as_good and wider.assessment.runs != "observed":
            break
        found = wider
    return found


def _until_no_restart(
    bound: Sequence[Any], policy: Policy, history: History, decisions: Decisions, checks_floats: bool, work: int
) -> _Attempt:
    """`work` has been spent already, and counts against the budget."""
    is_finished = False
    for attempt in range(MAX_ATTEMPTS + 1):
        entry = Region([Value(OBJECT) for _ in bound])
        ctx = Context(entry, policy, history, decisions, checks_floats)
        body, ctx.work = ctx.b.region, work
        try:
            if attempt == MAX_ATTEMPTS:
                raise GiveUp(Reason.CHANGING_TYPES("a function"))
            with np.errstate(all="ignore"):  # for the calls that are folded
                _run_in_full_if_needed(ctx, bound)
            anticipation.require_steady_types(ctx)
            assessment = _assess(ctx, body)
            if assessment.runs == "native" and not ctx.must_be_native:
                _require_room(ctx, _work_after_specialising(ctx, body))
            is_finished = True
        except Restart:
            continue
        except NeedsProfile:
            assessment = Assessment("observed")
        except (Unsupported, GiveUp, RecursionError) as error:
            why = Reason.TOO_DEEP("code") if isinstance(error, RecursionError) else error.why
            if isinstance(error, RecursionError):
                decisions.provenance.seen.append(Transient("the depth of the stack"))
            code = bound[0].__code__
            location = ctx.b.location or Location(code.co_filename, code.co_firstlineno)
            if policy.fullgraph:
                raise compile_error(ctx, why, [location]) from None
            ctx.fallbacks = [Fallback(*location, Reason.WHOLE_FUNCTION(why))]
            over_budget, needs_identity = why.reason is Reason.OVER_BUDGET, why.reason is Reason.IDENTITY
            assessment = Assessment("python", over_budget=over_budget, needs_identity=needs_identity)
            ctx.learning = False
        finally:
            work = int(ctx.work)
            ctx.b.unchecked = ()  # tests that still wait refer back to the context
            ctx.ledger.clear()  # and so do the positions in generators
            for outline in ctx.outlines:
                outline.logs, outline.callees = None, {}
        break
    return _Attempt(ctx, body, assessment._replace(work=work), is_finished)


def _work_after_specialising(ctx: Context, body: Region) -> int:
    regions = (body, *(outline.graph.body for outline in ctx.outlines))
    return WORK_PER_OPERATION * sum(1 for region in regions for _ in region.walk())


def _require_room(ctx: Context, work: int) -> None:
    """Finished code may also use the share of the budget that was kept for its parts, which now need none."""
    if ctx.policy.budget is not None and ctx.work + work > ctx.policy.budget_in_all:
        raise GiveUp(Reason.OVER_BUDGET())


def _assess(ctx: Context, body: Region) -> Assessment:
    """Code that guesses at types can only be judged once it has run, unless the Python tier has observed it."""
    policy = ctx.policy
    if policy.fullgraph or ctx.must_be_native or (ctx.learning and policy.budget is None):
        return Assessment()
    costs = estimate(ctx, body)
    if policy.may_observe:  # the frequencies are guesses, so a close call waits for a profile
        return Assessment("native" if costs.pays_with(WIDE_MARGIN) else "observed", python_ns=costs.python)
    return Assessment("native" if costs.pays else "python", python_ns=costs.python)


def _run_in_full_if_needed(ctx: Context, bound: Sequence[Any]) -> None:
    """Under `fullgraph`, a long wait is better than an error about something that was only too large to be known."""
    try:
        _run(ctx, bound)
    except (CompileError, Unsupported, GiveUp):
        if ctx.policy.fullgraph and ctx.decisions.too_large:
            ctx.decisions.take_back(*ctx.decisions.too_large)
        raise


def _run(ctx: Context, bound: Sequence[Any]) -> None:
    (itself, *inputs), code = ctx.entry.region.arguments, bound[0].__code__
    function = External(itself, bound[0], source := Callee(bound[0].__name__))
    own_code = ctx.entry.attribute_of(itself, "__code__")
    ctx.entry.guard(ctx.entry.is_same(own_code, code), pin(ctx, code, Attribute(source, "__code__")))
    if ctx.policy.frozen is not None:
        first = ctx.policy.frozen.setdefault(id(code), bound[0])
        ctx.entry.provenance.pin(first, Transient("what compile_once has frozen"))
        function = External(reference(first), first, source)
    parameters = {}
    for place, name in enumerate(parameter_names(code)):
        example, argument = bound[1 + place], Argument(place, name)
        parameters[name] = observe(ctx, inputs[place], example, argument)
        observe_nesting(ctx, parameters[name], example, argument, ctx.policy.specs.get(name))
    ctx.argument_guards = len(ctx.entry.region.ops), len(ctx.entry.guards)
    if ctx.policy.refusal:
        raise GiveUp(ctx.policy.refusal)
    interpret(ctx, function, code, parameters)
