"""Single random numbers straight from NumPy's C samplers, without the cost of its methods."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfront.codegen import samplers
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import as_value, reference
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, I64, OBJECT, ArrayType
from jitfront.specialise.context import Context
from jitfront.specialise.control import either
from jitfront.specialise.sources import Imported
from jitfront.specialise.values import Abstract, External


def address_of(ctx: Context, generator: External) -> Value:
    """Asking Python for it takes as long as a draw, so that is done once where possible."""
    b: ArrayBuilder = ctx.b if generator.source is None else ctx.entry
    if (address := b.recall(memo := ("address", generator.value))) is None:
        boxed = b.emit(ops.Box.of_call(reference(id), generator.value), OBJECT)
        address = b.remember(memo, b.emit(ops.Unbox(boxed.result, python=True, writeable=True), I64).result)
    return address


def draw(
    ctx: Context,
    sampler: str,
    generator: External,
    bounds: Sequence[Value],
    then: Callable[[Value], Abstract],
    otherwise: Callable[[], Abstract],
) -> Abstract:
    """`then(number)`, or `otherwise()` if none was drawn. That uses the generator, and so keeps it alive."""
    ctx.entry.provenance.pin(samplers, Imported(samplers.__name__, ()))  # where the linker finds the loop
    b = ctx.b
    values = (address_of(ctx, generator), *(bounds or [as_value(0)] * 2))
    inputs = [b.map([], lambda _, value=value: value) for value in values]  # type: ignore[misc]
    output = b.alloc(ArrayType(samplers.result_type(sampler), ()), [])
    declined = b.emit(ops.Gufunc(output, inputs, f"{samplers.__name__}:{sampler}"), BOOL).result
    ctx.side_effect()
    return either(ctx, declined, otherwise, lambda: then(b.load(output, [])))
