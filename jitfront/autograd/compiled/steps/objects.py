"""Tensors that are Python's objects: their guards at the entry, their fields, and making new ones.

Writes go straight through, so Python can take over at any time. What has been written or read is also remembered,
since reading it again would lose what is known of it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable

import numpy as np

from jitfront.autograd.compiled.steps.tensors import record_of, refuse
from jitfront.autograd.graph import Leaf, VersionCounter
from jitfront.autograd.mode import state
from jitfront.autograd.tensor import Tensor
from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import TRUE, as_value, known, reference
from jitfront.ir.graph import Op, Value
from jitfront.ir.types import I64, OBJECT, ArrayType, array_type
from jitfront.specialise.assumptions import any_changed
from jitfront.specialise.builders import ObjectBuilder
from jitfront.specialise.context import Context
from jitfront.specialise.decisions import insist_on
from jitfront.specialise.entry_guards import observe
from jitfront.specialise.examples import template_of
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.materialise import box, object_for
from jitfront.specialise.side_exits import exit_unless
from jitfront.specialise.sources import Field, Transient
from jitfront.specialise.state import EVERYTHING
from jitfront.specialise.templates import Phi, widened, with_object
from jitfront.specialise.type_feedback import expect
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    Object,
    Virtual,
)

_TEMPLATE = "the template of its array"  # an attribute of a stand-in
_FILLED = "gets a gradient"  # with the `id` of a tensor, in `Decisions.fixed`


# The tensors at the entry


def listed(ctx: Context, kind: str) -> list[External]:
    """Each "tensor" or "leaf" that has been met, in order. The entry's builder keeps them, so a rewind forgets some."""
    found: list[External] = []
    while value := ctx.entry.recall((kind, len(found))):
        found.append(_at_entry(ctx, value))
    return found


def _at_entry(ctx: Context, value: Value) -> External:
    tensor = record_of(ctx).remembered[value]
    assert isinstance(tensor, External)
    return tensor


def number_of(ctx: Context, kind: str, tensor: External) -> int:
    if (number := ctx.entry.recall(memo := ("number", kind, tensor.value))) is None:
        number = ctx.entry.remember(memo, as_value(len(listed(ctx, kind))))
        ctx.entry.remember((kind, known(number)), tensor.value)
    return int(known(number))


def introduce(ctx: Context, tensor: External) -> External:
    """One that is reached in several ways, as a parameter that two layers share, has one abstract value."""
    entry, memo = ctx.entry, ("tensor of", id(tensor.example))
    if (first := entry.recall(memo) or entry.remember(memo, tensor.value)) != tensor.value:
        fact = f"is {_at_entry(ctx, first).source}", True
        entry.guard(entry.identical(first, tensor.value), EntryGuard(Expects.FACT, tensor.source, fact))
        return _at_entry(ctx, first)
    record_of(ctx).remembered[first] = tensor
    number_of(ctx, "tensor", tensor)
    return tensor


def guard_distinct(ctx: Context) -> None:
    """What is remembered of one tensor outlasts writes to the others."""
    entry, tensors = ctx.entry, listed(ctx, "tensor")
    if len(tensors) > 1 and not ctx.policy.standalone:
        operands = [*map(reference, (len, set, map, id)), *(x.value for x in tensors)]
        length, unique, each, address, *items = (("value", k) for k in range(len(operands)))
        count = ops.Box(operands, ("call", length, ("call", unique, ("call", each, address, ("tuple", *items)))))
        expected = EntryGuard(Expects.FACT, tensors[-1].source, ("and the other tensors are distinct", True))
        entry.guard(entry.is_same(entry.emit(count, OBJECT).result, len(tensors)), expected)


def rely_on(ctx: Context, tensor: External, fact: tuple[str, bool], holds: Callable[[ObjectBuilder], Value]) -> None:
    """Guard it at the entry, or test it here if Python may have run, or if the entry does not have the tensor."""
    memo = fact, tensor.value
    if tensor.source is not None and ctx.entry.recall(memo) is None:
        ctx.entry.guard(ctx.entry.remember(memo, holds(ctx.entry)), EntryGuard(Expects.FACT, tensor.source, fact))
    if (tensor.source is None or EVERYTHING in ctx.state.changed) and not ctx.b.recall(key := (memo, _era(ctx))):
        exit_unless(ctx, holds(ctx.b), Reason.CHANGED)
        ctx.b.remember(key, TRUE)


def _slot(b: ObjectBuilder, holder: Value, name: str) -> Value:
    """None if the holder has no such attribute."""
    return b.emit(ops.Read(holder, reference(name), reference(None), "attribute"), OBJECT).result


def _has_no_history(b: ObjectBuilder, tensor: Value) -> Value:
    return b.all(*(b.is_same(_slot(b, x, "_edge"), None) for x in (tensor, _slot(b, tensor, "_base"))))


def _is_plain_leaf(b: ObjectBuilder, tensor: Value) -> Value:
    """Whether it requires grad, and has no hooks."""
    node = _slot(b, _slot(b, tensor, "_edge"), "node")
    hooked = b.emit(ops.Box.of_call(reference(bool), _slot(b, node, "_hooks")), OBJECT).result
    return b.all(b.has_type(node, Leaf), b.is_same(hooked, False))


def guard_mode(ctx: Context, tensor: External) -> None:
    """Rely on whether the caller's thread is under `no_grad`."""
    pauses = state.pauses

    def holds(b: ObjectBuilder) -> Value:
        found = b.emit(ops.Box.of_call(*map(reference, (getattr, state, "pauses"))), OBJECT).result
        return b.is_same(found, pauses)

    tensors = listed(ctx, "tensor")
    if not ctx.policy.standalone:
        rely_on(ctx, tensors[0] if tensors else tensor, ("is used under no_grad", bool(pauses)), holds)


def leaf_number(ctx: Context, tensor: External) -> int | None:
    """None if it does not require grad."""
    example = tensor.example
    if ctx.policy.standalone:  # where it is a constant
        return None
    is_plain = tensor.value in record_of(ctx).gradients or tensor.value.made_by(ops.Box)
    if is_plain and not any_changed(ctx, EVERYTHING):
        return None
    if tensor.source is not None:
        ctx.entry.provenance.see(example._edge, Field(tensor.source, "_edge", "requires_grad"))
    if example._edge is None and (example._base is None or example._base._edge is None):
        rely_on(ctx, tensor, ("needs a gradient", False), lambda b: _has_no_history(b, tensor.value))
        return None
    is_leaf = example._edge is not None and isinstance(example._edge.node, Leaf)
    if not is_leaf or example._edge.node._hooks:
        ctx.entry.provenance.seen.append(Transient("the record of a tensor"))
        refuse("a tensor with a hook" if is_leaf else "a tensor whose history is older than the call")
    if tensor.source is None:
        refuse("a leaf that only the run can name")
    rely_on(ctx, tensor, ("is a leaf with no hooks", True), lambda b: _is_plain_leaf(b, tensor.value))
    return number_of(ctx, "leaf", tensor)


# Fields


def _era(ctx: Context) -> Hashable:
    """It changes with each loop, and once Python may have run."""
    return record_of(ctx).events["loop"], EVERYTHING in ctx.state.changed and ctx.revalidations


def _subject(ctx: Context, tensor: External, name: str) -> str:
    """For `State.changed`. A tensor that the entry does not have may be any."""
    return name if tensor.source is None else f"{name} of tensor {number_of(ctx, 'tensor', tensor)}"


def _key(ctx: Context, tensor: External, name: str) -> Hashable:
    events, subject = record_of(ctx).events, _subject(ctx, tensor, name)
    may_be_any = tensor.source is None and not tensor.value.made_by(ops.Box)
    return tensor.value, name, _era(ctx), events[name], events[("any", name) if may_be_any else subject]


def recalled(ctx: Context, tensor: External, name: str) -> Abstract | None:
    token = ctx.b.recall(_key(ctx, tensor, name))
    return record_of(ctx).remembered[token] if token else None


def _remember(ctx: Context, tensor: External, name: str, value: Abstract) -> Abstract:
    record_of(ctx).remembered[ctx.b.remember(_key(ctx, tensor, name), Value(OBJECT))] = value
    return value


def _is_as_at_entry(ctx: Context, tensor: External, name: str) -> bool:
    return tensor.source is not None and not any_changed(ctx, EVERYTHING, name, _subject(ctx, tensor, name))


def read(b: ObjectBuilder, tensor: External, name: str) -> Value:
    return b.emit(ops.Read(tensor.value, reference(name), reference(None), "attribute", "slots"), OBJECT).result


def _write(ctx: Context, holder: Value, name: str, value: Value, kind: ops.Holder = "slots") -> Op:
    if ctx.transforms:
        refuse("a write to a tensor inside a derivative")
    return ctx.b.emit(ops.Write(holder, reference(name), value, "attribute", kind))


def store(ctx: Context, tensor: External, name: str, value: Abstract, is_regular: bool = True) -> None:
    """It `is_regular` if a later read can rely on what the entry's guards say of the field, as `_like_entry` does."""
    _write(ctx, tensor.value, name, box(ctx, value))
    if not (name == "_grad" and value == NONE and _may_clear_again(ctx)):
        ctx.side_effect()
    subjects = [_subject(ctx, tensor, name), *([] if is_regular else [name])]
    ctx.note_changes(*subjects)
    record_of(ctx).events.update([*subjects, ("any", name)])
    _remember(ctx, tensor, name, value)


def _may_clear_again(ctx: Context) -> bool:
    """Whether Python could redo all since the snapshot, with a `.grad` that is already None.

    Programs clear them between the loss and `backward`, where Python cannot resume.
    """
    if (snapshot := ctx.state.snapshot) is None or snapshot in record_of(ctx).grads_read:
        return False
    loops = (x.region for at in ctx.position.chain() for x in at.activation.open_loops.values() if x.repeats)
    in_generator = any(at.activation.inlined_iterators for at in ctx.position.chain())
    return not in_generator and all(x.arguments and x.arguments[0].serial < snapshot.serial for x in loops)


def _observed(ctx: Context, tensor: External, name: str, public_name: str) -> Abstract:
    """A field at the entry."""
    assert tensor.source is not None
    if (found := (entry := ctx.entry).recall(memo := (name, tensor.value))) is None:
        found = entry.remember(memo, read(entry, tensor, name))
        entry.observed[found] = observe(
            ctx, found, getattr(tensor.example, name), Field(tensor.source, name, public_name)
        )
    return entry.observed[found]


def array_of(ctx: Context, tensor: External) -> Array:
    array = recalled(ctx, tensor, "_array")
    if array is None and _is_as_at_entry(ctx, tensor, "_array"):
        array = _observed(ctx, tensor, "_array", "data")
    elif array is None:
        found = read(ctx.b, tensor, "_array")
        if like := _like_entry(ctx, tensor):
            unboxed = ctx.b.emit(ops.Unbox(found, python=False, writeable=True), like.type).result
            array = Array(ctx.b.sized(unboxed, like.shape), like.shape)
        else:
            array = expect(ctx, (ctx.site, "_array"), found, [_likely_array(tensor)], lambda _: True)
        _remember(ctx, tensor, "_array", array)
    if not isinstance(array, Array):
        refuse("a tensor of this dtype, or of several")
    return array


def _like_entry(ctx: Context, tensor: External) -> Array | None:
    """An array of the same type and sizes as its own, so that reading that needs no side exit."""
    if any_changed(ctx, EVERYTHING, "_array"):
        return None
    like = _observed(ctx, tensor, "_array", "data") if tensor.source else record_of(ctx).gradients.get(tensor.value)
    return like if isinstance(like, Array) and (not tensor.source or tensor.example._array.flags.writeable) else None


def set_array(ctx: Context, tensor: External, array: Array) -> None:
    """The new array must have the sizes of the old one."""
    is_regular = array.type == array_of(ctx, tensor).type and ctx.b.writeable(array.value) == TRUE
    store(ctx, tensor, "_array", array, is_regular)


def counter_of(ctx: Context, tensor: External) -> Abstract:
    if counter := recalled(ctx, tensor, "_counter"):
        return counter
    if not _is_as_at_entry(ctx, tensor, "_counter"):
        return _remember(ctx, tensor, "_counter", Object(read(ctx.b, tensor, "_counter")))
    memo = "counter of", tensor.value
    return Object(ctx.entry.recall(memo) or ctx.entry.remember(memo, read(ctx.entry, tensor, "_counter")))


def grad_of(ctx: Context, tensor: External) -> Abstract:
    record_of(ctx).grads_read.add(ctx.state.snapshot)
    if gradient := recalled(ctx, tensor, "_grad"):
        return gradient
    if (_FILLED, id(tensor.example)) not in ctx.decisions.fixed and _is_as_at_entry(ctx, tensor, "_grad"):
        return _observed(ctx, tensor, "_grad", "grad")
    array, found = array_of(ctx, tensor), read(ctx.b, tensor, "_grad")
    example = _stand_in(ctx, gradient_type(array), array.shape)
    if (like := _like_entry(ctx, tensor)) and not any_changed(ctx, "_grad") and _guard_grad(ctx, tensor, like):
        record_of(ctx).gradients[found] = Array(Phi(gradient_type(like)), like.shape)
        is_there = ctx.b.cast(ctx.b.invert(ctx.b.is_same(found, None)), I64)
        gradient = with_object(ctx.b, Choice(is_there, (NONE, External(found, example, None))), found)
    else:
        gradient = expect(ctx, (ctx.site, "_grad"), found, [NONE, External(Phi(OBJECT), example, None)])
    return _remember(ctx, tensor, "_grad", gradient)


def _guard_grad(ctx: Context, tensor: External, like: Array) -> bool:
    """Whether its `.grad` at the entry is None, or such as `backward` gives."""
    given, wanted = tensor.example._grad, gradient_type(like)
    is_plain = type(given) is Tensor and given._edge is None and given._base is None and given._array.flags.writeable
    if tensor.source is None or not (given is None or (is_plain and array_type(given._array) == wanted)):
        return False
    if given is not None and given.shape != tensor.example.shape:
        return False

    def holds(b: ObjectBuilder) -> Value:
        array = _slot(b, found := read(b, tensor, "_grad"), "_array")
        shapes = (_slot(b, x, "shape") for x in (array, read(b, tensor, "_array")))
        same_shape = b.is_same(b.emit(ops.Box.of_call(reference(operator.eq), *shapes), OBJECT).result, True)
        fits = b.test(ops.Matches(array, str(wanted), False, True, None))
        return b.any(
            b.is_same(found, None), b.all(b.has_type(found, Tensor), _has_no_history(b, found), fits, same_shape)
        )

    rely_on(ctx, tensor, ("has a plain .grad or none", True), holds)
    return True


def set_grad(ctx: Context, tensor: External, value: Abstract) -> None:
    """One that the step fills is never taken from the entry, as it may be None in the first call only."""
    if not isinstance(value, External):
        return store(ctx, tensor, "_grad", value)
    if tensor.source is not None and tensor.example._grad is None and ctx.entry.recall(("_grad", tensor.value)):
        insist_on(ctx.decisions.fixed, {(_FILLED, id(tensor.example))})
    array, is_new = array_of(ctx, value), bool(value.value.made_by(ops.Box))
    fits = array.type == gradient_type(array_of(ctx, tensor)) and ctx.b.writeable(array.value) == TRUE
    return store(ctx, tensor, "_grad", value, is_new and fits)


def gradient_type(array: Array) -> ArrayType:
    return ArrayType(array.element, array.type.order)


def count_write(ctx: Context, counter: Abstract) -> None:
    """As `VersionCounter.note_write`."""
    if counter == NONE:
        return
    if not isinstance(counter, Object):
        refuse("a write to a tensor that is new on some paths only")
    b, holder = ctx.b, counter.value
    found = b.emit(ops.Read(holder, reference("version"), reference(0), "attribute", "instance"), OBJECT).result
    version = b.emit(ops.Unbox(found, python=True, writeable=True), I64).result
    record_of(ctx).versions[_write(ctx, holder, "version", b.add(version, 1), "instance")] = counter
    _write(ctx, holder, "written_at", reference(tuple(ctx.location())), "instance")
    ctx.side_effect()


# New objects


def _stand_in(ctx: Context, type: ArrayType, shape: tuple[Value, ...]) -> Tensor:
    """The example for a tensor that the step makes. It holds the template of its array."""
    template = widened(Array(Phi(type), shape))
    if (example := ctx.decisions.stand_ins.get((template,))) is None:
        example = ctx.decisions.stand_ins[template,] = Tensor(0)
        vars(example)[_TEMPLATE] = template
    assert isinstance(example, Tensor)
    return example


def _likely_array(tensor: External) -> Abstract | None:
    template = getattr(tensor.example, _TEMPLATE, None)
    return template if isinstance(template, Array) else template_of(tensor.example._array)


def new_instance(ctx: Context, cls: type) -> Object:
    return Object(box(ctx, Virtual(object.__new__, (Const(cls),))))


def as_array(ctx: Context, data: Abstract) -> Array:
    if not isinstance(array := ctx.call(Const(np.asarray), data), Array):
        refuse("a tensor of this dtype, or of several")
    return array


def made(ctx: Context, tensor: Virtual) -> External:
    """The object for one with no history, without a call to Python."""
    if (whole := object_for(ctx, tensor)) and (earlier := record_of(ctx).remembered.get(whole)):
        assert isinstance(earlier, External)
        return earlier
    data, _, counter = tensor.items
    array = as_array(ctx, data)
    held = {"_array": array, "_counter": new_instance(ctx, VersionCounter) if counter == NONE else counter}
    new = External(new_instance(ctx, Tensor).value, _stand_in(ctx, array.type, array.shape), None)
    for name, value in (held | dict.fromkeys(("_edge", "_base", "_seen", "_grad"), NONE)).items():
        _write(ctx, new.value, name, box(ctx, value))
        _remember(ctx, new, name, value)
    record_of(ctx).remembered[ctx.b.remember(("object", tensor), new.value)] = new
    return new
