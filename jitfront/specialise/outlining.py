"""Compiles a function as a graph of its own: one that is recursive, marked by `lazy_inline`, or too large to copy.

The heap that its arguments reach goes in as further arguments, and comes back with the result. As in a loop, the body
is specialised again until a fixpoint, where the templates of both cover every call.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from types import CodeType

from jitfront.diagnostics.reasons import Reason
from jitfront.errors import CompileError
from jitfront.helpers import is_lazy_inline
from jitfront.ir import ops
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Graph, Region, Value, next_serial
from jitfront.ir.types import BOOL, I64, OBJECT
from jitfront.specialise import assumptions, binding, handlers, identities, watching
from jitfront.specialise.aborts import Diverged, Unsupported
from jitfront.specialise.call_signatures import are_alike, call_signature, note_varying, tree_of, widened_as_before
from jitfront.specialise.context import Context, Logs, Outlined, Returned, Summary
from jitfront.specialise.control import only_if, unless, when
from jitfront.specialise.decisions import Verdict
from jitfront.specialise.guards import EntryGuard, Expects, identity
from jitfront.specialise.lattice import join
from jitfront.specialise.materialise import emit_materialised
from jitfront.specialise.phis import phi_operands
from jitfront.specialise.populations import is_linked, with_stand_ins
from jitfront.specialise.raising import check, fail, under_handler
from jitfront.specialise.side_exits import exit_after_callee, exit_unless
from jitfront.specialise.state import (
    EVERYTHING,
    HeapNode,
    Position,
    Registers,
    Snapshot,
    State,
    as_tree,
    from_tree,
    overriding,
    refs_in,
)
from jitfront.specialise.templates import generalised, instantiate, phi_types, widened
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Const,
    External,
    NativeList,
    NativeRecord,
    Object,
    Scalar,
    Virtual,
    VirtualContainer,
    children,
    class_of,
    make_tuple,
    parts,
    tuple_items,
)

_MAX_TRIES = 24
_MAX_NESTED = 6
_MAX_UNROLLED_CALLS = 256
_MAX_UNROLLED_DEPTH = 16
_STACK_CHECK_MASK = 15  # the stack is looked at in every sixteenth frame


class _Widened(Exception):
    """A recursive call has widened the parameters of an outlined function that is still being built."""

    def __init__(self, outline: Outlined) -> None:
        self.outline = outline


def is_outlined(ctx: Context, function: Abstract, code: CodeType, parameters: Registers) -> bool:
    """Recursion is outlined if it comes with arguments of the same kinds. With others, as in nested layers, it ends."""
    entered = [at.activation for at in ctx.position.chain() if at.code is code]
    if entered and ctx.has(Verdict.RECURSE_IN_PYTHON, code):
        raise Unsupported(Reason.RECURSION(code.co_name))
    if ctx.b.kernel is None and not ctx.transforms and not ctx.has(Verdict.INLINE, code):
        marked = isinstance(function, External) and is_lazy_inline(function.example)
        if (marked and not entered) or ctx.has(Verdict.OUTLINE, code):
            return True
        for activation in entered:
            before = tree_of(activation.function, activation.start.registers, activation.start.heap)
            if not are_alike(before, now := tree_of(function, parameters, ctx.state.heap)):
                continue
            if call_signature(before, exact=False) == call_signature(now, exact=False):
                note_varying(ctx, code, before, now)
                ctx.decide(Verdict.OUTLINE, code)
            ctx.decisions.fixed.add((Verdict.OUTLINE, code))  # they need a graph each, so the begun copy may stay
            return True
    if len(entered) > 1:
        ctx.unrolled_calls += 1
        if ctx.unrolled_calls > _MAX_UNROLLED_CALLS or len(entered) > _MAX_UNROLLED_DEPTH:
            ctx.decide(Verdict.RECURSE_IN_PYTHON, code)
    return False


def call(ctx: Context, function: Abstract, code: CodeType, parameters: Registers, direct: bool) -> Abstract:
    tree = tree_of(_same_each_time(ctx, function), parameters, ctx.state.heap)
    resumable, is_handled = direct and ctx.position.activation.takes_snapshots, under_handler(ctx)
    setting = id(code), resumable, is_handled
    template, changed = first_template(ctx, tree, (float, complex)), ctx.state.changed
    loose, exact = (setting, call_signature(tree, exact=False)), (setting, call_signature(tree, exact=True))
    outline = next((x for x in ctx.open_outlines if x.signature == loose), None)
    outline = outline or _built_for(ctx, exact)
    if outline is not None:
        template, changed = join(ctx, outline.parameters, template), outline.changed | changed
        if template == outline.parameters and _takes_changes(ctx, outline, changed):
            return _emit_call(ctx, outline, tree)
        if outline in ctx.open_outlines:
            outline.parameters, outline.changed = template, changed
            raise _Widened(outline)
    if len(ctx.open_outlines) >= _MAX_NESTED + sum(bool(x.remedy) for x in ctx.open_outlines):
        ctx.decide(Verdict.INLINE, code)
    template = widened_as_before(ctx, code, tree, template)
    outline = Outlined(loose, Graph(code.co_name, Region()), template, changed, resumable, is_handled)
    if direct and resumable and (result := _profiled_result(ctx, tree)):
        untouched = as_tree(refs_in(template), from_tree(template)[1])
        outline.summary = Summary(make_tuple([*untouched.items, result]), changed, writes=True, exits=True)
    try:
        _define(ctx, outline, code, sorted(parameters))
    except (Unsupported, CompileError):
        ctx.decide(Verdict.INLINE, code)  # it may need its arguments to be constant
    outline.signature = exact
    return _emit_call(ctx, outline, tree)


def _profiled_result(ctx: Context, arguments: Abstract) -> Abstract | None:
    """A recursion that starts from the right template of its result is built only once."""
    seen = ctx.history.profile.results(ctx.position.basic_block, ctx.position.step)
    templates = with_stand_ins(ctx, seen)
    if ctx.position.basic_block.instructions[ctx.position.step :][:1] and _is_unused(ctx.position):
        return NONE if ctx.history.profile.has_run(ctx.position.basic_block) else None
    if not templates or not all(x and all(_is_foreseen(ctx, y, arguments) for y in parts(x)) for x in templates):
        return None
    return reduce(partial(join, ctx), filter(None, templates))


def _is_unused(position: Position) -> bool:
    return position.basic_block.instructions[position.step].target is None


def _is_foreseen(ctx: Context, part: Abstract, arguments: Abstract) -> bool:
    """False for what the function may well keep virtual or native, such as nodes when it is given no real one."""
    if isinstance(part, External):
        given = (x for x in parts(arguments) if isinstance(x, External))
        return is_linked(ctx, type(part.example)) and any(is_linked(ctx, type(x.example)) for x in given)
    return isinstance(part, Scalar) or part == NONE or tuple_items(part) is not None


def call_instead(
    ctx: Context,
    function: Abstract,
    code: CodeType,
    parameters: Registers,
    signature: Hashable,
    arguments: Abstract | None,
    remedy: tuple[Verdict, CodeType],
) -> Abstract:
    """Call a helper in place of inlining it. Its graph also covers the template `arguments`, and runs no Python.

    The `remedy` is decided if a constant is needed that passing it as an argument or a result has hidden.
    """
    tree = tree_of(_same_each_time(ctx, function), parameters, ctx.state.heap)
    template, changed = first_template(ctx, tree), ctx.state.changed
    if arguments is not None:
        template = join(ctx, template, make_tuple([*children(template)[:1], *children(arguments)]))
    if outline := _built_for(ctx, signature):
        template, changed = join(ctx, template, outline.parameters), outline.changed | changed
    if outline is None or template != outline.parameters or not _takes_changes(ctx, outline, changed):
        graph, fallbacks = Graph(code.co_name, Region()), len(ctx.fallbacks)
        outline = Outlined(signature, graph, template, changed, True, under_handler(ctx), remedy)
        _define(ctx, outline, code, sorted(parameters))
        if len(ctx.fallbacks) > fallbacks:
            raise Unsupported(ctx.fallbacks[-1].why)
    shared, end = refs_in(tree), outline.end
    if identities.would_lose_one(ctx, [function, *parameters.values()], shared, outline.graph, end):
        raise Unsupported(Reason.IDENTITY("an object that crosses a call"))
    result = _emit_call(ctx, outline, tree)
    assert end is not None
    return identities.with_allocations(ctx, result, end.value, {})


def _built_for(ctx: Context, signature: Hashable) -> Outlined | None:
    return next((x for x in reversed(ctx.outlines) if x.signature == signature and not x.is_outdated), None)


def _takes_changes(ctx: Context, outline: Outlined, changed: frozenset[Hashable]) -> bool:
    """Whether its graph is right after these changes too. One that is being built is asked when it is done."""
    for caller in ctx.open_outlines:  # which it is, or may call
        if caller is outline or caller.is_called:
            caller.changed_in_calls |= changed
    if outline.assumptions is None:
        return (EVERYTHING in changed) == (EVERYTHING in outline.changed)
    return assumptions.survive(ctx, outline.assumptions, changed - outline.changed)


def _same_each_time(ctx: Context, function: Abstract) -> Abstract:
    """Each read of a function's name gives a new value, whose join would lose its source. So all use the first."""
    if not isinstance(function, External) or function.source is None:
        return function
    entry, memo = ctx.entry, ("outlined", id(function.example))
    first = entry.recall(memo) or entry.remember(memo, function.value)
    if first is not function.value:
        is_first = entry.pure(ops.Same(first, function.value), BOOL)
        entry.guard(is_first, EntryGuard(Expects.IDENTITY, function.source, identity(function.example)))
    return entry.observed.setdefault(first, function)


def first_template(ctx: Context, tree: Virtual, varying: tuple[type, ...] = ()) -> Abstract:
    """Numbers of the `varying` classes are expected to differ from call to call, which saves a try."""
    tree = make_tuple([widened(root) if class_of(root) in varying else root for root in tree.items])
    return generalised(tree, lambda value: value.type in (OBJECT, I64) and value in ctx.entry.values)


def _define(ctx: Context, outline: Outlined, code: CodeType, names: Sequence[str]) -> None:
    mark = ctx.mark()
    for _ in range(_MAX_TRIES):
        ctx.outlines.append(outline)
        assumed, outline.is_called, outline.assumptions, serial = outline.summary, False, None, next_serial()
        try:
            _build(ctx, outline, code, names)
            outline.assumptions = assumptions.made_since(ctx, serial)
            if not outline.is_called:
                break
            later = outline.changed_in_calls | (outline.summary.changed - assumed.changed)
            is_steady = outline.summary._replace(changed=assumed.changed) == assumed
            if not _takes_changes(ctx, outline, later):
                outline.changed |= outline.changed_in_calls
            elif is_steady:
                _note_recursion(ctx.outlines[mark.outlines + 1 :], outline)
                break
        except _Widened as widened:
            if widened.outline is not outline:
                raise
        ctx.rewind(mark, keeps_outlines=True)
        outline.callees.clear()
    else:
        raise Unsupported(Reason.CHANGING_TYPES("a recursion"))
    held = ctx.decisions.held_by(parts(make_tuple([outline.parameters, outline.summary.result or NONE])))
    outline.uses.update(x.site for x in held if isinstance(x, NativeList | NativeRecord))
    if len(ctx.fallbacks) == mark.fallbacks:
        reached = dict(islice(ctx.reached.items(), mark.reached, None))
        outline.logs = Logs(
            ctx.ledger[mark.ledger :],
            reached,
            list({(id(x), op): (x, op) for x, op in ctx.layout_uses[mark.layout_uses :]}.values()),
        )
        del ctx.ledger[mark.ledger :]


def _note_recursion(inner: Sequence[Outlined], outline: Outlined) -> None:
    """The functions that were built inside it may call it, and so change and assume all that it does."""
    for other in inner:
        if outline in other.with_callees():
            other.uses |= outline.uses
            other.summary = other.summary._replace(changed=other.summary.changed | outline.summary.changed)
            other.assumptions = outline.assumptions


def _build(ctx: Context, outline: Outlined, code: CodeType, names: Sequence[str]) -> None:
    outline.first_watched, outline.shared = len(ctx.watched), refs_in(outline.parameters)
    outline.calls_left, phis = Value(I64), [Value(type) for type in phi_types(outline.parameters)]
    outline.graph.body = Region([outline.calls_left, *phis])
    _note_origin(ctx, outline, phis)
    (result, changed, writes, _, runs_python, touched), revalidations = outline.summary, ctx.revalidations
    b, inside = ctx.new_builder(outline.graph.body), (*ctx.open_outlines, outline)
    (function, *arguments), heap = from_tree(instantiate(b, outline.parameters, phis))
    callers = None if outline.resumable else Snapshot(ctx.position, heap, next_serial(), is_callers=True)
    state = State({}, heap, outline.changed, callers)
    with overriding(ctx, b=b, state=state, position=ctx.position, iterations=(), short_loop=None, open_outlines=inside):
        with suppress(Diverged):
            activation = binding.activate(ctx, function, code, None, outline.resumable)
            activation.held = outline.shared
            returned = ctx.run_inlined(ctx, activation, dict(zip(names, arguments)))
            tree = as_tree([*outline.shared, returned], ctx.state.heap)
            untouched = [ctx.state.heap[ref.number] == heap[ref.number] for ref in outline.shared]
            kept = {ref.number for ref, is_untouched in zip(outline.shared, untouched) if is_untouched}
            changes = {ref.number: ctx.state.heap[ref.number] for ref in refs_in(tree) if ref.number not in kept}
            outline.end = Returned(returned, changes, untouched)
            touched |= {place for place, is_untouched in enumerate(untouched) if not is_untouched}
            template = first_template(ctx, tree, (bool, int, float, complex) if ctx.has(Verdict.OUTLINE, code) else ())
            result = template if result is None else join(ctx, result, template)
            ctx.b.emit(ops.Give(phi_operands(ctx, result, tree)))
            changed |= ctx.state.changed
            writes |= callers is None or ctx.state.snapshot is not callers
    outline.watched = ctx.watched[outline.first_watched :]
    runs_python |= ctx.revalidations > revalidations
    outline.summary = Summary(result, changed, writes, outline.has_exit, runs_python, touched)


def _note_origin(ctx: Context, outline: Outlined, values: Sequence[Value]) -> None:
    if outline.remedy:
        ctx.origins.update(dict.fromkeys(values, outline.remedy))


def check_depth(ctx: Context, outline: Outlined) -> None:
    """At the start of a recursive function. Python's calls need no C stack, so it takes over when that runs low."""
    b, calls_left, message = ctx.b, outline.calls_left, "maximum recursion depth exceeded"
    outline.recurses = True
    check(ctx, b.greater(calls_left, 0), RecursionError, message)

    def look_at_stack() -> None:
        enough = b.invert(b.test(ops.StackIsLow()))
        if outline.resumable:
            exit_unless(ctx, enough, Reason.DEEP_RECURSION)
        else:
            check(ctx, enough, RecursionError, message)

    only_if(ctx, b.equal(b.apply("bitwise_and", calls_left, _STACK_CHECK_MASK), 0), look_at_stack)


def _emit_call(ctx: Context, outline: Outlined, tree: Virtual) -> Abstract:
    b, summary, shared = ctx.b, outline.summary, refs_in(tree)
    outline.is_called = True
    _note_call(ctx, outline)
    if outline in ctx.open_outlines:
        watching.before_recursive_call(ctx, outline.first_watched)
    else:
        ctx.watched += dict.fromkeys(outline.watched)
    if summary.runs_python and ctx.position.activation.exits_only:
        raise Unsupported(Reason.IN_CALLBACK("a call to Python"))  # whose StopIteration would have to be replaced
    if summary.runs_python and handlers.being_handled(ctx) != NONE:
        ctx.decide(Verdict.HANDLE_IN_PYTHON)
    operands = [_calls_left(ctx, outline), *phi_operands(ctx, outline.parameters, tree)]
    types = phi_types(summary.result) if summary.result else []
    with _adding_callers(ctx) if outline.remedy and outline.has_raise else nullcontext():
        gave, *results = b.emit(ops.Call(operands, outline.graph), BOOL, *types).results
    _note_origin(ctx, outline, results)
    if summary.exits and outline.resumable:
        unless(ctx, gave, lambda: exit_after_callee(ctx, shared))
    elif summary.exits:
        exit_unless(ctx, gave, Reason.CALLEE_EXIT)
    if summary.result is None:
        emit_materialised(ctx, ops.Raise, Const(AssertionError))  # not reached
        raise Diverged
    if summary.writes:
        ctx.side_effect()
    ctx.must_revalidate |= summary.runs_python
    refs = dict(zip((ref.number for ref in outline.shared), shared))

    def own(node: HeapNode) -> VirtualContainer:
        if node.ref.number not in refs:
            refs[node.ref.number] = replace(node.ref, number=ctx.new_number())
        return refs[node.ref.number]

    roots, heap = from_tree(instantiate(b, summary.result, results), own)
    for place, ref in enumerate(shared):
        if place not in summary.touched:  # so a loop around the call has nothing to widen
            del heap[ref.number]
    ctx.state = ctx.state._replace(heap=ctx.state.heap | heap, changed=ctx.state.changed | summary.changed)
    return roots[-1]


def _note_call(ctx: Context, outline: Outlined) -> None:
    """The code here depends on all that the callee does."""
    if ctx.outline:
        ctx.outline.callees[outline] = None
    if outline.assumptions:
        assumptions.renew(ctx, outline.assumptions)
        for subject in outline.uses:
            ctx.note_use(subject)
    if outline.logs:
        ctx.reached.update(outline.logs.reached)
        ctx.layout_uses += outline.logs.layout_uses


def _calls_left(ctx: Context, callee: Outlined) -> Value:
    """Only recursion needs the limit, which takes the GIL to read."""
    if not callee.recurses and callee not in ctx.open_outlines:
        return as_value(0)
    if ctx.outline is None:
        return ctx.b.subtract(ctx.b.emit(ops.RecursionLimit(), I64).result, 1)
    ctx.outline.recurses = True
    return ctx.b.subtract(ctx.outline.calls_left, 1)


@contextmanager
def _adding_callers(ctx: Context) -> Iterator[None]:
    """An error's traceback starts at the outlined function that raised it. This puts the frames here before that."""
    b = ctx.b
    b.emit(ops.TryBegin())
    yield
    with when(ctx, b.emit(ops.TryEnd([]), BOOL).result):
        fail(ctx, Object(b.emit(ops.TakeError(), OBJECT).result))
