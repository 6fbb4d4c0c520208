"""Decides whether one of the user's helpers is inlined once more, or compiled once and called.

Inlining pays: kernels fuse across the call, constants fold, and a loop around it can be vectorised. So the first call
with each signature is inlined, which also shows how large the helper is. Later calls are inlined too, unless all the
copies together would be too much code. Wherever calling turns out to cost more than speed, it is inlined after all.
"""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Hashable
from types import CodeType

from jitfront.errors import CompileError
from jitfront.frontend import protocol
from jitfront.frontend.cfg import Immediate
from jitfront.frontend.structure import Structure
from jitfront.ir import ops
from jitfront.ir.graph import Constant, Op, walk
from jitfront.specialise import binding, call_signatures, handlers, outlining
from jitfront.specialise.aborts import GiveUp, Unsupported
from jitfront.specialise.code_size import KERNEL, MAX_COPIED
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.decisions import Copies, Verdict
from jitfront.specialise.externals import may_be_any_instance
from jitfront.specialise.iterators import is_iterator
from jitfront.specialise.lattice import join
from jitfront.specialise.populations import is_linked
from jitfront.specialise.raising import under_handler
from jitfront.specialise.state import Activation, Registers
from jitfront.specialise.templates import kind, widened, with_sizes
from jitfront.specialise.values import (
    Abstract,
    Array,
    Choice,
    Const,
    External,
    NativeList,
    NativeRecord,
    Scalar,
    Virtual,
    as_scalar,
    build_instance,
    class_of,
    make_tuple,
    options_of,
    parts,
)

_SMALL = 40  # operations and instructions. A call, with its side exit and its traceback, costs half of this
_HOT_FACTOR = 4  # so much more code may be copied in a loop or under a handler, where a call costs more
_MAX_VERSIONS = 3  # for different constants and sizes. Past that, those that differ are passed at run time
_MAX_NESTED = 16
_SHORT_AXIS = 8  # whose length stays a constant, as that of a row of coordinates does

_mentions: weakref.WeakKeyDictionary[Structure, Counter[str]] = weakref.WeakKeyDictionary()


def call_helper(ctx: Context, function: Abstract, code: CodeType, parameters: Registers, direct: bool) -> Abstract:
    activation = binding.activate(ctx, function, code, ctx.position, direct)
    if not _may_be_called(ctx, activation) or any(map(is_iterator, ctx.reachable([*parameters.values()]))):
        return ctx.run_inlined(ctx, activation, parameters)
    tree = call_signatures.tree_of(function, parameters, ctx.state.heap)
    signature, constants = (id(code), under_handler(ctx), _signature(tree)), _constants(tree)
    if _follows_links(ctx, activation, parameters) or _loops_inside_recursion(ctx, activation):
        general = make_tuple(_for_any_call(ctx, x) for x in tree.items[1:])
        key = id(code), under_handler(ctx), _signature(make_tuple([tree.items[0], general]))
        if called := _try_calling(ctx, function, code, parameters, key, outlining.first_template(ctx, general)):
            return called
    copies = ctx.decisions.copies.setdefault(signature, Copies())
    copies.sites.add(ctx.site)
    copies.expected = max(copies.expected, len(copies.sites), _expected_calls(ctx, code))
    arguments = outlining.first_template(ctx, make_tuple(tree.items[1:]))
    copies.arguments = join(ctx, arguments, copies.arguments or arguments)
    is_repeat = constants in copies.versions
    copies.versions.add(constants)
    if _is_too_much(ctx, copies):
        result = None
        if len(copies.versions) > _MAX_VERSIONS and not ctx.has(Verdict.KEEP_CONSTANTS, code):
            result = _try_calling(ctx, function, code, parameters, signature, copies.arguments)
        elif is_repeat:
            result = _try_calling(ctx, function, code, parameters, (signature, constants), None)
        if result is not None:
            return result
    start, user_steps, fallbacks = len(ctx.b.region.ops), ctx.user_steps, len(ctx.fallbacks)
    result = ctx.run_inlined(ctx, activation, parameters)
    size = _size_once_fused(ctx.b.region.ops[start:]) + ctx.user_steps - user_steps
    copies.size = size if len(ctx.fallbacks) == fallbacks else 0  # a callee in Python may look at the caller's frame
    return result


def _follows_links(ctx: Context, activation: Activation, parameters: Registers) -> bool:
    """Whether it is a sizeable function on the nodes of a tree or graph, or one with loops on instances that vary.

    Inlining one would fold and fuse nothing.
    """
    options = [option for x in parameters.values() for option in options_of(x)]
    varies = any(isinstance(x, NativeRecord) or may_be_any_instance(x) for x in options)
    if not (varies and activation.structure.loops) and not any(_is_linked(ctx, x) for x in parameters.values()):
        return False
    size = sum(len(block.instructions) + 1 for block in activation.cfg.blocks)
    is_plain = all(isinstance(x, Const | Scalar | External | NativeRecord) for x in options)
    return size > _SMALL and is_plain and not ctx.has(Verdict.KEEP_CONSTANTS, activation.code)


def _loops_inside_recursion(ctx: Context, activation: Activation) -> bool:
    """A recursion is specialised several times on the way to its fixpoint, and a helper that it calls only once."""
    if not activation.structure.loops or _calls_itself(activation) or ctx.has(Verdict.KEEP_CONSTANTS, activation.code):
        return False
    size = sum(len(block.instructions) + 1 for block in activation.cfg.blocks)
    return size > _SMALL and any(_calls_itself(at.activation) for at in ctx.user_positions())


def _calls_itself(activation: Activation) -> bool:
    """Whether it names itself: as a variable, or as a method of its first parameter."""
    code, steps = activation.code, [step for block in activation.cfg.blocks for step in block.instructions]
    if not _mentions_in(activation)[code.co_name]:
        return code.co_name in code.co_freevars
    receivers = {x.target for x in steps if x.opcode == "load_local" and x.name in code.co_varnames[:1]}
    methods = (x.operands[2] for x in steps if x.calls(getattr) and x.operands[1] in receivers)
    return code.co_name in (*(x.name for x in steps), *(x.value for x in methods if isinstance(x, Immediate)))


def _for_any_call(ctx: Context, argument: Abstract) -> Abstract:
    if isinstance(argument, Array):
        return with_sizes(argument, lambda size: size.high <= _SHORT_AXIS)
    return widened(argument) if as_scalar(argument) or _is_linked(ctx, argument) else argument


def _is_linked(ctx: Context, value: Abstract) -> bool:
    return any(is_linked(ctx, class_of(x)) for x in options_of(value))


def _size_once_fused(emitted: list[Op]) -> int:
    kernels = [op for op in walk(emitted) if isinstance(op, ops.Kernel)]
    left = sum(not isinstance(op, ops.Map) for op in kernels) or bool(kernels)
    return sum(1 for _ in walk(emitted)) + KERNEL * left


def _may_be_called(ctx: Context, activation: Activation) -> bool:
    """False where its code would depend on what is around the call."""
    if not activation.resumable or not has_python(ctx) or ctx.has(Verdict.INLINE, activation.code):
        return False
    is_recursive = any(x.remedy and x.remedy[1] is activation.code for x in ctx.open_outlines)
    if is_recursive or len(ctx.open_outlines) >= _MAX_NESTED:
        return False
    return not handlers.open_blocks(ctx, handlers.ManagedBlock, handlers.ExceptBlock)


def _is_too_much(ctx: Context, copies: Copies) -> bool:
    if copies.size < _SMALL:
        return False
    labels = (label for at in ctx.position.chain() for label in at.activation.open_loops.values())
    is_hot = any(label.repeats for label in labels) or under_handler(ctx)
    saved = (copies.size - _SMALL // 2) * (copies.expected - 2)  # the first copy stays, and the callee is another
    return saved > MAX_COPIED * (_HOT_FACTOR if is_hot else 1)


def _try_calling(
    ctx: Context, function: Abstract, code: CodeType, parameters: Registers, key: Hashable, general: Abstract | None
) -> Abstract | None:
    """None if something that was compiled when inlined would have to run in Python."""
    mark, position, location = ctx.mark(), ctx.position, ctx.b.location
    remedy = Verdict.KEEP_CONSTANTS if general else Verdict.INLINE, code
    try:
        return outlining.call_instead(ctx, function, code, parameters, key, general, remedy)
    except (Unsupported, GiveUp, CompileError):
        ctx.decisions.fixed.add(remedy)
        ctx.rewind(mark)
        ctx.position, ctx.b.location = position, location
        return None


def _signature(value: Abstract) -> Hashable:
    """Equal for arguments whose join only turns numbers and sizes into phis."""
    if isinstance(value, Virtual):
        keys = value.items[::2] if value.maker in (protocol.build_dict, build_instance) else ()
        return kind(value), keys, *map(_signature, value.items)
    if isinstance(value, Choice):
        return tuple(map(_signature, value.options))
    if isinstance(value, NativeList | NativeRecord):
        return value.site
    return value.type if isinstance(value, Array) else kind(value)


def _constants(tree: Virtual) -> Hashable:
    """The numbers and sizes in it, with None for each that is known only at run time."""
    found: list[object] = []
    for part in parts(tree):
        if isinstance(part, Array):
            found += (size if isinstance(size, Constant) else None for size in part.shape)
        elif number := as_scalar(part):
            found.append(number.value if isinstance(part, Const) else None)
    return tuple(found)


def _expected_calls(ctx: Context, code: CodeType) -> int:
    """A look ahead: each function on the way here is taken to be called wherever its caller names it."""
    callers = [at.activation for at in ctx.position.chain()]
    callees = [code, *(caller.code for caller in callers)]
    return math.prod(_mentions_in(caller)[callee.co_name] or 1 for caller, callee in zip(callers, callees))


def _mentions_in(activation: Activation) -> Counter[str]:
    """How often the function loads each variable and attribute."""
    if activation.structure not in _mentions:
        steps = [step for block in activation.cfg.blocks for step in block.instructions]
        names = (x.value for step in steps for x in step.operands if isinstance(x, Immediate) and type(x.value) is str)
        _mentions[activation.structure] = Counter([*(step.name for step in steps), *names])
    return _mentions[activation.structure]
