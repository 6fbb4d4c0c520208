"""Type legalisation: arithmetic on an `ir.types.LogicalType` is built from operations on the machine's types.

What has no meaning here is `Unsupported`, so no rule of the library can compute with one as if it were its storage.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, Body
from jitfront.ir.builder import Operand, as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, F16, I64, ScalarType
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.naming import unsupported_dtype


def refusal(type: ScalarType) -> Unsupported:
    words = "records" if type.kind == "V" else f"{type.dtype} elements"
    return Unsupported(unsupported_dtype(type.dtype, f"this use of {words}"))


class LegalisingBuilder(ArrayBuilder):
    """Any builder computes on float16, by way of float32. `library/dtypes/` computes on times."""

    legalised: frozenset[ScalarType] = frozenset()
    """The logical types that it has computed with."""

    def apply(self, name: ops.Function, *operands: Operand) -> Value:
        if isinstance(first := operands[0], Value) and first.scalar_type.is_logical:
            if first.type is not F16 or name == "nextafter":
                raise refusal(first.scalar_type)
        return super().apply(name, *operands)

    def cast(self, operand: Operand, type: ScalarType) -> Value:
        value = as_value(operand)
        if (source := value.scalar_type) is type or not (source.is_logical or type.is_logical):
            return super().cast(value, type)
        self.legalised |= {x for x in (source, type) if x.is_logical}
        if source.kind in "biufc" and type.kind in "biufc":
            return super().cast(value, type)
        if source.kind in "mM" and type is BOOL:
            return self.cast(self.bitcast(value, I64), BOOL)
        if source.kind in "biu" and type.kind in "mM" and type.dtype != "M8":  # a date with no unit can only be NaT
            return self.bitcast(self.cast(value, I64), type)
        raise refusal(source if source.is_logical else type)

    def bitcast(self, value: Value, type: ScalarType) -> Value:
        self.legalised |= {x for x in (value.scalar_type, type) if x.is_logical}
        return super().bitcast(value, type)

    def reduce(self, kind: ops.Reducer, sizes: Sequence[Value], body: Body) -> Value:
        own = I64
        shift = int(kind == "maximum")  # which wraps NaT, the lowest of all, round to the highest

        def term(indices: list[Value]) -> Value:
            nonlocal own
            if not (own := (value := body(indices)).scalar_type).is_logical or own is F16:
                return value
            if own.kind == "V" or kind not in ("minimum", "maximum"):
                raise refusal(own)
            return self.subtract(self.bitcast(value, I64), shift)

        result = super().reduce(kind, sizes, term)
        return self.bitcast(self.add(result, shift), own) if own.kind in "mM" else result
