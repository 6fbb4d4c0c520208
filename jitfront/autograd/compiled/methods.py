"""Specialises the methods of a `Function`. Each is native as a whole, or else one call to Python."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from jitfront.autograd import array_context, array_methods
from jitfront.autograd.compiled import tracing
from jitfront.autograd.compiled.leaves import (
    Leaf,
    as_leaf,
    shape_of,
    with_value,
)
from jitfront.autograd.sparse import SparseGrad
from jitfront.autograd.tensor import Tensor
from jitfront.diagnostics.reasons import Reason
from jitfront.errors import CompileError, GradientError
from jitfront.ir import ops
from jitfront.ir.autodiff.custom import MethodName
from jitfront.ir.autodiff.primal import Primal
from jitfront.ir.builder import as_value, constant, known
from jitfront.ir.graph import Effect, Region, Value
from jitfront.ir.types import ArrayType, c_order
from jitfront.library.arrays.elementwise import GRADIENT
from jitfront.library.arrays.operands import shape_tuple, type_of
from jitfront.specialise import externals
from jitfront.specialise.aborts import Diverged, GiveUp, Unsupported
from jitfront.specialise.context import Context, Fallback, never_resumes
from jitfront.specialise.control import each_option, unless
from jitfront.specialise.materialise import emit_materialised, pycall
from jitfront.specialise.naming import noun
from jitfront.specialise.reporting import compile_error
from jitfront.specialise.state import overriding
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    Object,
    Scalar,
    Virtual,
    concrete,
    is_data,
    lift,
    made_by,
    make_tuple,
    tuple_items,
)

T = TypeVar("T")

_SPARSE_PARTS: list[Abstract] = [Const(name) for name in ("indices", "values", "shape")]


def each_of(returned: Abstract) -> Sequence[Abstract]:
    return (returned,) if (items := tuple_items(returned)) is None else items


def are_tensors(ctx: Context) -> bool:
    """Whether arrays stand for tensors here. Then Python has its own way to apply a `Function`."""
    return ctx.decisions.run_body is not None or ctx.interceptor is not None


def attempt(ctx: Context, build: Callable[[], T]) -> T | Unsupported | GiveUp | CompileError:
    """What `build` gives, or its failure, with all that it had built taken back."""
    mark, position, location = ctx.mark(), ctx.position, ctx.b.location
    try:
        return build()
    except (Unsupported, GiveUp, CompileError) as error:
        ctx.rewind(mark)
        ctx.position, ctx.b.location = position, location
        return error.with_traceback(None)


def call_natively(ctx: Context, method: Abstract, arguments: Sequence[Abstract]) -> Abstract:
    """Under a dialect nothing falls back, so this raises `Unsupported` if any of the method needs Python."""
    with overriding(ctx, dialect=_as_on_tensors):
        if never_resumes(ctx):
            return tracing.call_as_written(ctx, method, arguments, {})
        return ctx.call(method, *arguments)


def _as_on_tensors(ctx: Context, function: Abstract, arguments: Sequence[Abstract]) -> Abstract | None:
    """Lets arrays pass for tensors that need no gradient. None for a call that means what it always does."""
    if function == Const(Tensor) and len(arguments) == 1:
        return arguments[0] if as_leaf(arguments[0]) else ctx.call(Const(np.asarray), *arguments)
    if function == Const(SparseGrad) and len(arguments) == 3 and not are_tensors(ctx):
        return Virtual(SparseGrad, tuple(each_of(_call_ours(ctx, array_context.sparse_parts, arguments))))
    if function == Const(getattr) and len(arguments) == 2:
        owner, name = arguments
        if made_by(owner, SparseGrad) and name in _SPARSE_PARTS:
            return owner.items[_SPARSE_PARTS.index(name)]
        if made_by(owner, SparseGrad) and name == Const("to_dense"):
            return Virtual(getattr, (owner, name))
        if as_leaf(owner) and isinstance(name, Const) and name.value in array_methods.TENSOR_NAMES:
            return {"data": owner, "requires_grad": Const(False)}.get(name.value, Virtual(getattr, (owner, name)))
    if made_by(function, getattr) and not arguments:
        owner, name = function.items
        if made_by(owner, SparseGrad):
            return _call_ours(ctx, array_context.densified, owner.items)
        if as_leaf(owner) and isinstance(name, Const) and name.value in array_methods.TENSOR_NAMES:
            return ctx.call(Const(np.copy), owner) if name.value == "clone" and isinstance(owner, Array) else owner
    return None


def _call_ours(ctx: Context, function: Any, arguments: Sequence[Abstract]) -> Abstract:
    return call_natively(ctx, externals.fixed_object(ctx, function), arguments)


class Derivative:
    """One of `backward` and `jvp`, as a region from the differentials of some values to those of others.

    Of the `sources` and `targets`, None is no number, and a `Leaf` whose place is not listed has no differential.
    """

    def __init__(self, ctx: Context, cls: Any, name: MethodName, context: Abstract) -> None:
        self.ctx, self.cls, self.name, self.context = ctx, cls, name, context
        self.place = ctx.location()

    def specialise(
        self, sources: Sequence[Leaf | None], given: Sequence[int], targets: Sequence[Leaf | None]
    ) -> Region | Exception:
        """An error is not raised here, since no transform may need this method."""
        ctx, name = self.ctx, self.name
        method = ctx.call(Const(getattr), Const(self.cls), Const(name))
        if isinstance(method, Const):  # the base class's
            return GradientError(Reason.NO_METHOD(self.cls.__name__, name), *self.place)
        build = partial(self._region, sources, given, targets)
        found: Region | Exception = Unsupported(Reason.CONSTRUCT("a rule whose forward needs Python"))
        if not made_by(self.context, operator.getitem):  # which takes it from Python
            found = attempt(ctx, partial(build, lambda x: call_natively(ctx, method, [self.context, *x]), True))
        if not isinstance(found, Unsupported | GiveUp):
            return found
        if are_tensors(ctx):
            return found
        if ctx.policy.fullgraph:
            return compile_error(ctx, found.why, [self.place])
        ctx.fallbacks.append(Fallback(*self.place, Reason.INSIDE(found.why, f"{self.cls.__name__}.{name}()")))
        return build(partial(self._in_python, targets), False)

    def _region(
        self,
        sources: Sequence[Leaf | None],
        given: Sequence[int],
        targets: Sequence[Leaf | None],
        call: Callable[[Sequence[Abstract]], Abstract],
        is_native: bool,
    ) -> Region:
        ctx, state, progress = self.ctx, self.ctx.state, (len(self.ctx.edges), len(self.ctx.layout_uses))
        try:
            with ctx.transformed_by(GRADIENT) as region:
                differentials = [self._differential(x, k in given) if x else NONE for k, x in enumerate(sources)]
                ctx.b.emit(ops.Give(self._results(call(differentials), targets)))
        except Diverged:
            raise Unsupported(Reason.CONSTRUCT("a method that can only fail")) from None
        ctx.state = state
        tracing.refuse_exits(region)
        if is_native and (progress != (len(ctx.edges), len(ctx.layout_uses)) or _has_side_effect(region)):
            raise Unsupported(Reason.CONSTRUCT("a side effect"))
        return region

    def _differential(self, like: Leaf, is_given: bool) -> Abstract:
        b, type = self.ctx.b, ArrayType(like.element, like.type.order) if isinstance(like, Array) else like.type
        if is_given:
            b.region.arguments.append(value := Value(type))
        else:
            value = b.alloc(type, shape_of(like), True) if isinstance(type, ArrayType) else constant(0, type)
        return with_value(like, b.sized(value, like.shape) if isinstance(like, Array) else value)

    def _in_python(self, targets: Sequence[Leaf | None], differentials: Sequence[Abstract]) -> Abstract:
        ctx, b = self.ctx, self.ctx.b
        wanted = [make_tuple([shape_tuple(shape_of(x)), Const(type_of(x).dtype)]) if x else NONE for x in targets]
        operands = Const(self.cls), Const(self.name), lift(tuple(self.place)), self.context, make_tuple(wanted)
        thunk = externals.caller_for(ctx, ctx.user_positions()[0])
        found = pycall(ctx, Virtual(thunk, (Const(array_methods.run_method), *operands, *differentials)))
        tracing.only_reads(found)
        numbers = iter(range(len(targets)))

        def taken(like: Leaf) -> Array:
            item, shape = b.fetch("index", found, as_value(next(numbers))), shape_of(like)
            unbox = b.emit(ops.Unbox(item, python=False, writeable=True), ArrayType(type_of(like), c_order(len(shape))))
            return Array(b.sized(unbox.result, shape), shape)

        return make_tuple([taken(x) if x else NONE for x in targets])

    def _results(self, returned: Abstract, targets: Sequence[Leaf | None]) -> list[Value]:
        def fitted(option: Abstract) -> Abstract:
            values, count = each_of(option), len(targets)
            if len(values) < count or any(value != NONE for value in values[count:]):
                if isinstance(option, Object):
                    raise Unsupported(Reason.PYTHON_OBJECT())
                raise array_methods.count_error(self.cls, self.name, self.place, len(values), count)
            pairs = ((k, values[k], like) for k, like in enumerate(targets) if like)
            return make_tuple([each_option(self.ctx, x, partial(self._fitted, k, like)) for k, x, like in pairs])

        return [x.value for x in each_of(each_option(self.ctx, returned, fitted)) if isinstance(x, Array | Scalar)]

    def _fitted(self, number: int, like: Leaf, value: Abstract) -> Leaf:
        """A new value of the type and shape of `like`. A gradient that is a broadcast of that is summed down."""
        ctx, b, type, shape = self.ctx, self.ctx.b, type_of(like), shape_of(like)
        if value == NONE:
            return self._made(like, lambda at: constant(0, type))
        if made_by(value, SparseGrad):
            value = _call_ours(ctx, array_context.densified, value.items)
        if (leaf := as_leaf(value)) is None:
            raise Unsupported(Reason.NESTED(value, "a derivative"))
        if not np.can_cast(type_of(leaf).dtype, type.dtype, "same_kind"):
            raise array_methods.type_error(self.cls, self.name, self.place, number, str(noun(value)))
        own, sums = shape_of(leaf), self.name == "backward"
        if (extra := len(own) - len(shape)) < 0 or (extra and not sums):
            fits, kept = as_value(False), {}
        else:
            kept = {extra + axis: axis for axis, size in enumerate(shape) if not sums or known(size) != 1}
            fits = b.all(*(b.equal(own[k], shape[axis]) for k, axis in kept.items()))
        fields = Const(self.cls), Const(self.name), lift(tuple(self.place)), Const(number)
        self._require(fits, Virtual(array_methods.shape_error, (*fields, shape_tuple(own), shape_tuple(shape))))
        summed = [k for k in range(len(own)) if k not in kept]

        def element(at: list[Value], offsets: list[Value]) -> Value:
            indices = [at[kept[k]] if k in kept else offsets[summed.index(k)] for k in range(len(own))]
            return b.cast(b.load(leaf.value, indices) if isinstance(leaf, Array) else leaf.value, type)

        if summed:
            return self._made(like, lambda at: b.reduce("add", [own[k] for k in summed], partial(element, at)))
        return self._made(like, lambda at: element(at, []))

    def _require(self, condition: Value, error: Virtual) -> None:
        def fail() -> None:
            emit_materialised(self.ctx, ops.Raise, error)
            raise Diverged

        if known(self.ctx.b.decided(condition)) is False and all(map(is_data, error.items)):
            raise error.maker(*map(concrete, error.items))
        unless(self.ctx, condition, fail)

    def _made(self, like: Leaf, element: Callable[[list[Value]], Value]) -> Leaf:
        if isinstance(like, Scalar):
            return Scalar(element([]), False)
        return Array(self.ctx.b.map(like.shape, element, like.type.order), like.shape)


def _has_side_effect(region: Region) -> bool:
    """Writes to its own arguments do not count."""
    primal = Primal(Region(ops=region.ops[:-1]), region.arguments, ())
    older = primal.aliases.buffers(*(x for x in primal.aliases.apart if x not in region.arguments))
    return bool(primal.aliases.written & older) or any(op.effect is Effect.PYTHON for op in primal.statements)
