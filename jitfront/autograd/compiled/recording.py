"""Compiles a function that meets tensors as one on their arrays, which records one node.

That is only done where it cannot tell the two apart. Any other is compiled as a step (`steps/`).
"""

from __future__ import annotations

import copy
import dis
import functools
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NoReturn

from jitfront.autograd import operations
from jitfront.autograd.backward import Backward
from jitfront.autograd.compiled import tracing
from jitfront.autograd.compiled.steps.holders import is_model
from jitfront.autograd.compiled.steps.interception import Step
from jitfront.autograd.compiled.steps.objects import introduce
from jitfront.autograd.compiled_node import Recorder, needs_gradient
from jitfront.autograd.mode import no_grad
from jitfront.autograd.operations import is_among
from jitfront.autograd.tensor import Tensor, array_of, zero_grad
from jitfront.diagnostics.reasons import Reason
from jitfront.errors import CompileError, GradientError
from jitfront.ir import ops
from jitfront.ir.autodiff.activity import DataFlow, NoDerivative, can_vary
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.autodiff.separate import Separation
from jitfront.ir.autodiff.stops import is_stop
from jitfront.ir.builder import as_value, known, reference
from jitfront.ir.graph import Constant, Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import OBJECT
from jitfront.library.arrays.elementwise import GRADIENT
from jitfront.specialise import calls, handlers, registry
from jitfront.specialise.aborts import Diverged, GiveUp, Restart, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.entry_guards import observe
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.interpreter import run_inlined
from jitfront.specialise.materialise import box
from jitfront.specialise.naming import unsupported_call, unsupported_dtype
from jitfront.specialise.sources import Field
from jitfront.specialise.state import Activation, Position, Registers
from jitfront.specialise.values import NONE, Abstract, Array, Const, External, Object, Scalar, Virtual, lift, make_tuple

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_DESCRIPTIONS = (ops.Dim, ops.Stride, ops.Writeable)
_IS_ONE_OPERATION = "the function is an operation on tensors"  # in `Decisions.fixed`
_REVEALING = (isinstance, hasattr, type, id, copy.copy, copy.deepcopy)


@registry.rule(operations.only_compiled)
def only_compiled(ctx: Context) -> Abstract:
    ctx.decisions.fixed.add(_IS_ONE_OPERATION)
    ctx.must_be_native = True
    return NONE


registry.overload(zero_grad)(zero_grad)


@registry.rule(no_grad)
def pause(ctx: Context) -> Abstract:
    if ctx.interceptor is None and not ctx.policy.standalone:
        _restart_as_step(ctx)
    return Virtual(handlers.manager, (lift(()), Const(no_grad)))


@registry.rule(Tensor)
def wrap(ctx: Context, /, *arguments: Abstract, **keywords: Abstract) -> registry.TailCall:
    if ctx.interceptor is None and ctx.policy.standalone:
        _restart_as_step(ctx)
    return registry.TailCall(Const(calls.construct), (Const(Tensor), *arguments), keywords)


@registry.rule(vars)
def attributes(ctx: Context, model: Abstract, /) -> Abstract:
    """A model may list its parameters before the function has met any."""
    if ctx.interceptor is None and isinstance(model, External) and is_model(model.example):
        _restart_as_step(ctx)
    raise Unsupported(unsupported_call(vars))


def _restart_as_step(ctx: Context) -> NoReturn:
    ctx.decisions.interceptor = functools.partial(Step, {})
    ctx.decisions.start_afresh()


@registry.rule(array_of)
def observe_tensor(ctx: Context, tensor: External) -> Abstract:
    if ctx.interceptor:
        return introduce(ctx, tensor)
    if ctx.policy.standalone:  # where there is no node to record
        _restart_as_step(ctx)
    if ctx.decisions.run_body is None:
        ctx.decisions.run_body = run_on_tensors
        raise Restart
    entry, found, example, source = ctx.entry, tensor.value, tensor.example, tensor.source
    assert source is not None
    array = observe(ctx, entry.attribute_of(found, "_array"), example._array, Field(source, "_array", "data"))
    if not isinstance(array, Array):
        raise GiveUp(unsupported_dtype(example.dtype, f"a tensor of {example.dtype}"))
    needed = needs_gradient(example)
    actual = entry.emit(ops.Box.of_call(reference(needs_gradient), found), OBJECT).result
    entry.guard(entry.is_same(actual, needed), EntryGuard(Expects.FACT, source, ("needs a gradient", needed)))
    own = entry.emit(ops.Sized(array.value, array.shape), array.type).result
    number = len(_tensors(ctx))
    entry.remember(("tensor", number), own)
    entry.remember(("its object", own), found)
    entry.remember(("its need", own), as_value(needed))
    return Array(own, array.shape)


def _tensors(ctx: Context) -> list[Value]:
    """The arrays of the tensors met so far. The entry's builder keeps them, so a rewind forgets them too."""
    found: list[Value] = []
    while array := ctx.entry.recall(("tensor", len(found))):
        found.append(array)
    return found


def run_on_tensors(ctx: Context, activation: Activation, parameters: Registers) -> Abstract:
    try:
        return _run_as_node(ctx, activation, parameters)
    except (GiveUp, Unsupported, CompileError) as error:
        is_final = isinstance(error, GiveUp) and error.why.reason in (Reason.TENSOR_GRADIENT, Reason.OVER_BUDGET)
        if is_final or isinstance(error, GradientError) or _IS_ONE_OPERATION in ctx.decisions.fixed:
            raise
    _restart_as_step(ctx)


def _run_as_node(ctx: Context, activation: Activation, parameters: Registers) -> Abstract:
    """Specialise the whole function on arrays, and end it with a call of a `Recorder`."""
    ctx.position = Position(activation, 0, 0, {}, activation.cfg.code.co_firstlineno)
    try:
        with ctx.transformed_by(GRADIENT) as forward:
            result = run_inlined(ctx, activation, parameters)
            outputs = tracing.Outputs(ctx, result)
    except Diverged:
        raise GiveUp(Reason.TENSOR("this use of a tensor")) from None
    numbers = dict(zip(outputs.places, outputs.values))
    leaves = [Scalar(numbers[k], False) if _is_mixed(x, k in numbers) else x for k, x in enumerate(outputs.tree.leaves)]
    values = {
        k: x.value for k, x in enumerate(leaves) if isinstance(x, Array) or (isinstance(x, Scalar) and not x.python)
    }
    tensors = _tensors(ctx)
    primal = Primal(forward, tensors, list(values.values()))
    used = [x for x in tensors if primal.is_used(x)]
    inputs = [x for x in used if ctx.entry.recall(("its need", x)) == as_value(True)]
    _refuse_differences(ctx, forward, primal, result, list(values.values()), bool(inputs))
    derived = DataFlow(primal, lambda type: True, lambda op: isinstance(op, _DESCRIPTIONS)).following(tensors)
    varying = DataFlow(primal, can_vary, is_stop).following(inputs)
    # Results become tensors if they derive from one, or cannot have a gradient, such as that of `argmax`.
    places = [place for place, value in values.items() if derived(value) or not can_vary(value.type)]
    results = [values[place] for place in places]
    floats = [k for k, value in enumerate(results) if varying(value)]
    try:
        separation = Separation(forward, inputs, [results[k] for k in floats]) if floats else None
    except NoDerivative as error:
        ctx.b.location = error.location
        raise GiveUp(Reason.TENSOR_GRADIENT(error.why)) from None
    ctx.b.region.ops += forward.ops
    recorder = Recorder(None, ctx.policy.config)
    if separation:
        family = separation.reversal.primal.family
        read = set(map(family, separation.saved))
        saved = [k for k, x in enumerate([*used, *results]) if family(x) in read]
        backward = Backward(separation.graph, floats, [results[k] for k in floats])
        recorder = Recorder(backward, ctx.policy.config, [used.index(x) for x in inputs], saved)
    residuals = Object(separation.box_residuals(ctx.b)) if separation else NONE
    operands = make_tuple([Object(ctx.entry.recall(("its object", x)) or x) for x in used])
    made = box(ctx, Virtual(recorder, (operands, make_tuple([leaves[k] for k in places]), residuals)))
    for number, place in enumerate(places):
        leaves[place] = Object(ctx.b.fetch("index", made, as_value(number)))
    return outputs.tree.rebuild(leaves, 0)


def _guarded(ctx: Context) -> list[Any]:
    """The constants that the function was seen to use, with the code of its helpers."""
    return [x.value for op in ctx.entry.region.ops for x in op.operands if isinstance(x, Constant)]


def _is_mixed(leaf: Abstract, is_float: bool) -> bool:
    """Whether it is a float whose type differs from one path to another."""
    return is_float and not isinstance(leaf, Array | Scalar | Const)


def _refuse_differences(
    ctx: Context, forward: Region, primal: Primal, result: Abstract, outputs: list[Value], differentiated: bool
) -> None:
    """Give up if it could behave differently on arrays. Else it has no side effect, so a failure reruns it plainly."""
    outside = {primal.family(name) for name in primal.outside}
    writers = {op for op, x in primal.writes if primal.family(x) in outside and not isinstance(x.op, ops.NewArray)}
    for op in statements(forward):
        if isinstance(op, ops.Pycall) or op in writers:
            ctx.b.location = op.location
            raise GiveUp(Reason.BESIDE_TENSORS("a side effect or a call to Python"))
        if isinstance(op, ops.Failure):
            if any(isinstance(known(x), AttributeError) for x in op.values):
                raise GiveUp(Reason.TENSOR("this use of a tensor"))
            op.become(ops.Plain())
    guarded = _guarded(ctx)
    families = [family for value in outputs if (family := primal.family(value)) not in outside]
    if differentiated and _detaches(guarded):
        raise GiveUp(Reason.BESIDE_TENSORS("a conversion to a Python number"))
    if any(is_among(function, guarded) for function in _REVEALING):
        raise GiveUp(Reason.BESIDE_TENSORS("a test of types, or `copy`,"))
    if len(set(families)) < len(families) or any(isinstance(part, External) for part in ctx.reachable([result])):
        raise GiveUp(Reason.BESIDE_TENSORS("results that share memory, or are older than the call,"))


def _detaches(guarded: list[Any]) -> bool:
    """Whether it may take a number out of the record, which on arrays would keep its gradient."""
    instructions = [x for _, x in _instructions(guarded)]
    if any(x.opname in _ATTRIBUTES and x.argval in ("item", "tolist") for x in instructions):
        return True
    for cls in (float, complex):  # harmless only as a dtype: named, not called, and not mapped
        mentions = [x for x in instructions if x.opname == "LOAD_GLOBAL" and x.argval == cls.__name__]
        is_dtype = mentions and not any("NULL" in x.argrepr for x in mentions) and not is_among(map, guarded)
        if is_among(cls, guarded) and not is_dtype:
            return True
    return False


def _instructions(objects: Iterable[Any]) -> Iterator[tuple[CodeType, dis.Instruction]]:
    """Those of the code objects among them, and of the code nested in these."""
    for code in (x for x in objects if isinstance(x, CodeType)):
        yield from ((code, x) for x in dis.get_instructions(code))
        yield from _instructions(code.co_consts)
