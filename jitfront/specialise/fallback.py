"""Compiles an instruction as a call to Python, and picks up again after it."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Sequence
from types import BuiltinMethodType, FunctionType
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.frontend import protocol
from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.graph import Value
from jitfront.specialise import externals, handlers, introspection, keep_alive, unwinding
from jitfront.specialise.aborts import GiveUp, NeedsProfile, Unsupported
from jitfront.specialise.context import FILTERS, FINALISERS, Context, Fallback
from jitfront.specialise.control import either
from jitfront.specialise.examples import is_instance
from jitfront.specialise.materialise import box, give_identity, pycall, pycall_uninterrupted
from jitfront.specialise.native_records import classes_without_objects
from jitfront.specialise.packages import is_standard, package_of
from jitfront.specialise.partial_escape import escape_here
from jitfront.specialise.reporting import compile_error, locate
from jitfront.specialise.side_exits import can_exit, exit_unless, side_exit, speculate, take_snapshot
from jitfront.specialise.state import DROPPED, EVERYTHING, Position
from jitfront.specialise.type_feedback import expect, feedback, sizes_in_hand
from jitfront.specialise.values import (
    MISSING,
    NONE,
    Abstract,
    Array,
    Buffer,
    Const,
    External,
    NativeList,
    NativeRecord,
    Object,
    Site,
    Text,
    Virtual,
    VirtualContainer,
    class_of,
    example_of,
    is_data,
    made_by,
    make_dict,
    make_tuple,
    parts,
)

_READING_BUILTINS = {id(getattr(builtins, name)) for name in "print repr str format sorted sum min max len".split()}
_RESHAPING = [Const(name) for name in ("resize", "setflags", "__setstate__")]


def call_python(ctx: Context, why: Diagnostic, operands: Sequence[Abstract], keywords: tuple[str, ...] = ()) -> Value:
    """Call the first operand with the others. `revalidate` must follow, at the next instruction."""
    location, activation = ctx.location(), ctx.position.activation
    why, places = locate(ctx, why)
    if ctx.policy.fullgraph:
        raise compile_error(ctx, why, places) from None
    if ctx.dialect:  # Python would not do what Numba does, so the whole helper is left to that
        raise Unsupported(why)
    *_, outermost = ctx.position.chain()
    package = package_of(activation.code.co_filename)
    if package is not None and package != package_of(outermost.code.co_filename):
        # Going on through the insides of a large library takes minutes, and gains nothing.
        raise Unsupported(Reason.OTHER_PACKAGE(activation.code.co_qualname))
    harmless = _is_harmless(ctx, operands)
    if _is_better_left_out(ctx, harmless):
        side_exit(ctx, Reason.UNTRACED)
    ctx.fallbacks.append(Fallback(*places[0], why))
    introspection.refuse_observers(ctx, operands, keywords)
    keep_alive.note_lending(ctx, operands)
    if not harmless:
        operands = unwinding.protected(ctx, lambda: escape_here(ctx, operands))
    variables = {} if harmless and operands[0] != Const(np.bmat) else introspection.variables_for(ctx, operands)
    ctx.shown = ()
    if not harmless:
        ctx.escape([*operands, handlers.being_handled(ctx)])
        ctx.shown = tuple(operands)
        for operand in operands:
            give_identity(ctx, operand)
    thunk = externals.caller_for(ctx, ctx.position, keywords)
    blocks = handlers.open_blocks(ctx, handlers.ManagedBlock)
    if blocks and operands[0] in (Const(np.seterr), Const(np.seterrcall)):
        raise GiveUp(Reason.ERRSTATE("np.seterr() inside np.errstate()"))

    def placed(*operands: Abstract) -> Virtual:
        """The call as it is made from a stand-in for the user's frame."""
        call = Virtual(thunk, operands)
        if variables:
            frame = introspection.FrameWithVariables(activation.code, location.line, thunk.__globals__, keywords)
            call = Virtual(frame, (make_dict(variables), *operands))
        for block in reversed(blocks):
            call = Virtual(handlers.under_manager, (block.items[1], block.items[3], Const(call.maker), *call.items))
        return call

    function, *arguments = operands
    if function == Const(protocol.enter_context):
        method = _call(ctx, placed(Const(protocol.context_method), *arguments, Const("__enter__")))
        result = _call_uninterrupted(ctx, method, (), placed(Object(method)))
    elif isinstance(function, Object) and ctx.b.recall(("exit method", function.value)):
        result = _call_uninterrupted(ctx, function.value, arguments, placed(*operands))
    else:
        result = _call(ctx, placed(*operands))
    if ctx.transforms and isinstance(result.op, ops.Pycall):
        result.op.access = _access(ctx, operands, why)
        if function == Const(getattr):
            ctx.b.remember(("output" if why.code == Reason.OUTPUT.code else "attribute", result), result)
    keep_alive.note_construction(ctx, function)
    if function == Const(protocol.exit_method):
        ctx.b.remember(("exit method", result), result)
    ctx.side_effect()
    if not harmless:
        ctx.note_changes(EVERYTHING)
    return result


def _access(ctx: Context, operands: Sequence[Abstract], why: Diagnostic) -> ops.Access | None:
    """What a transform must expect of a call. A method of an object that is not the user's is a library's."""
    callee = operands[operands[0] == Const(protocol.call_unpacked)]
    is_output = why.code == Reason.OUTPUT.code or (
        isinstance(callee, Object) and ctx.b.recall(("output", callee.value))
    )
    if is_output or (isinstance(callee, Const) and id(callee.value) in _READING_BUILTINS):
        return ops.READS_ONLY
    is_unknown = isinstance(callee, Object) and not ctx.b.recall(("attribute", callee.value))
    functions = (example_of(x) for x in ctx.reachable(operands) if class_of(x) is FunctionType)
    has_own = any(x is None or not (is_standard(x.__module__) or package_of(x.__code__.co_filename)) for x in functions)
    return ops.ANYTHING if is_unknown or has_own or is_instance(example_of(callee)) else None


def _is_better_left_out(ctx: Context, is_harmless: bool) -> bool:
    """For a call that has never run. It would make all code on linked objects check each class again, or be inlined."""
    is_costly = ctx.accesses.foreseen and (ctx.outline or not is_harmless)
    has_run = (ctx.history.profile.has_run(at.basic_block) for at in ctx.position.chain())
    return bool(is_costly and can_exit(ctx) and ctx.policy.budget is not None and False in has_run)


def _call(ctx: Context, call: Virtual) -> Value:
    return unwinding.protected(ctx, lambda: pycall(ctx, call))


def _call_uninterrupted(ctx: Context, method: Value, arguments: Sequence[Abstract], otherwise: Virtual) -> Value:
    """No signal handler runs between a `with` and a built-in `__enter__` or `__exit__`, as one could in a thunk."""

    def directly() -> Abstract:
        call = Virtual(operator.call, (Object(method), *arguments))
        return Object(unwinding.protected(ctx, lambda: pycall_uninterrupted(ctx, call)))

    is_builtin = ctx.b.has_type(method, BuiltinMethodType)
    return box(ctx, either(ctx, is_builtin, directly, lambda: Object(_call(ctx, otherwise))))


def expect_result(ctx: Context, site: Site, position: Position, found: Value) -> Abstract:
    """The result of the call to Python at `position`, which stays an object until its type has been seen."""
    profiled = ctx.history.profile.results(position.basic_block, position.step)
    if profiled or ctx.history.results.get(site) or ctx.transforms:  # transformed code needs the type at once
        return expect(ctx, site, found, profiled, sizes_in_hand(position).__contains__)
    if ctx.policy.may_observe:
        raise NeedsProfile
    ctx.learning = True
    _call(ctx, feedback(ctx, site, found, first=True))
    return Object(found)


def revalidate(ctx: Context) -> None:
    """Exit if a call to Python has changed what compiled code relies on: an array's shape, say, or `np.errstate`."""
    ctx.revalidations += 1
    ctx.forget_changes(DROPPED)
    take_snapshot(ctx)
    if ctx.interceptor and not ctx.interceptor.can_resume() and EVERYTHING not in ctx.state.changed:
        return  # the call was harmless, as `print` is
    conditions = [ctx.b.test(ops.FloatErrorsIgnored())]
    if EVERYTHING in ctx.state.changed:
        held = [value for position in ctx.position.chain() for value in position.registers.values()]
        in_hand, ctx.shown = parts(make_tuple([*held, *ctx.shown, *ctx.state.heap.values()])), ()
        arrays = dict.fromkeys(ctx.b.recall(("root", x)) or x.value for x in in_hand if isinstance(x, Array))
        conditions += [
            ctx.b.test(ops.Unchanged(x)) for x in arrays if not isinstance(x.op, (ops.View, ops.Part, ops.Reinterpret))
        ]
        for cls in classes_without_objects(ctx):  # whose instances are freed without a look for a finaliser
            conditions.append(ctx.b.is_same(ctx.b.fetch("class", reference(cls), reference("__del__")), MISSING))
    exit_unless(ctx, ctx.b.all(*conditions), Reason.CHANGED)
    if EVERYTHING in ctx.state.changed and not ctx.checks_floats:
        speculate(ctx, ctx.b.invert(ctx.b.test(ops.FloatWarningsWanted())), Reason.WARNING, FILTERS)


def after_dropping(ctx: Context) -> None:
    """At the instruction after one that may have freed an object. A finaliser is Python, and may change anything."""
    if EVERYTHING in ctx.state.changed:
        return revalidate(ctx)
    ctx.forget_changes(DROPPED)
    quiet = ctx.b.invert(ctx.b.test(ops.MayFinalise(reference(None))))
    if ctx.policy.fullgraph:
        exit_unless(ctx, quiet, Reason.FINALISER)
    else:
        speculate(ctx, quiet, Reason.FINALISER, FINALISERS)


def _is_harmless(ctx: Context, operands: Sequence[Abstract]) -> bool:
    """Whether the call can change nothing but the elements of arrays, and keeps no container that it is given."""
    function, *arguments = operands
    if made_by(function, getattr) and class_of(function.items[0]) is np.ndarray:
        known = function.items[1] not in _RESHAPING
    else:
        known = isinstance(function, Const) and _only_reads(function.value)
    return known and all(_is_inert(ctx, part, part is x) for x in arguments for part in ctx.reachable([x]))


def _is_inert(ctx: Context, value: Abstract, outermost: bool) -> bool:
    """Whether Python can be given a copy, and runs none of the user's code to read it."""
    match value:
        case Const():
            return is_data(value)
        case Virtual():
            return value.maker is not protocol.make_function
        case VirtualContainer():
            return outermost and value.cls is list
        case NativeList():
            items = parts(ctx.decisions.list_items[value.site] or NONE)
            return outermost and all(_is_inert(ctx, item, False) for item in items)
    return isinstance(value, Text | Buffer) or not isinstance(value, Object | External | NativeRecord)


def _only_reads(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    computes = module.partition(".")[0] in ("numpy", "math", "cmath", "re") and not module.startswith("numpy.random")
    return id(function) in _READING_BUILTINS or isinstance(function, np.ufunc) or computes
