"""Builds the conditions under which NumPy may warn of a floating-point error. They may also hold where it does not.

An operation is suspect if its result is worse than all of its operands: infinite from finite ones, or NaN from numbers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import reduce

from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import FALSE, TRUE, constant
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.ops import ELEMENTWISE, STRICT
from jitfront.ir.transforms.rebuild import Rebuilder
from jitfront.ir.types import F64, I8, I64, ScalarType

_FINITE, _INFINITE, _NAN, _ERROR = (constant(level, I8) for level in range(4))
_EXACT = frozenset("maximum minimum fmax fmin negative sign conjugate real imag floor ceil trunc rint copysign".split())
DIVISIONS = ("divide", "floor_divide", "remainder", "fmod")
_POLES = ("log", "log2", "log10", "log1p", "arctanh")
_WRAPPING = ("add", "subtract", "multiply", "negative", "absolute")


class Conditions:
    """`kinds` are those of `numpy.errstate` that count. With `wrapping`, an integer's overflow does too."""

    def __init__(self, builder: ArrayBuilder, kinds: Collection[str], wrapping: bool) -> None:
        self.b, self.kinds, self.wrapping = builder, kinds, wrapping
        self.divide, self.over, self.invalid = (TRUE if x in kinds else FALSE for x in ("divide", "over", "invalid"))

    def of_scalar(self, name: str, operands: Sequence[Value], result: Value) -> Value:
        b, name, type = self.b, STRICT.get(name, name), result.scalar_type
        if name == "cast":
            return self._of_cast(operands[0], result)
        if name in _EXACT or type.kind == "b" or (name not in ELEMENTWISE and name != "square"):
            return FALSE
        if type.is_integer:
            return self._of_integers(name, operands, type)
        if name == "absolute" and operands[0].type is type:
            return FALSE
        at_pole: Value = TRUE if name in _POLES else FALSE
        if name in (*DIVISIONS, "power"):
            zero = operands[0] if name == "power" else operands[1]
            at_pole = b.equal(zero, constant(0, zero.scalar_type))
        return self._of_floats(operands, result, b.select(at_pole, self.divide, self.over))

    def _of_floats(self, operands: Sequence[Value], result: Value, infinity_counts: Value) -> Value:
        b = self.b
        from_finite = b.all(infinity_counts, *(b.apply("isfinite", x) for x in operands))
        from_numbers = b.all(self.invalid, *(b.invert(b.apply("isnan", x)) for x in operands))
        return b.any(b.all(b.apply("isinf", result), from_finite), b.all(b.apply("isnan", result), from_numbers))

    def _of_cast(self, number: Value, result: Value) -> Value:
        b, source, type = self.b, number.scalar_type, result.scalar_type
        if source.kind not in "fc" or type.kind == "b":
            return FALSE
        if not type.is_integer:
            narrows = type.real.itemsize < source.real.itemsize
            return self._of_floats([number], result, self.over) if narrows else FALSE
        real, limit = b.cast(number, F64), 2.0**31 if type.highest < 2**31 else 2.0**63  # as the processor converts
        above = b.at_least(real, constant(-limit, F64))
        below = b.less(real, constant(max(limit, type.highest + 1), F64))
        return b.all(self.invalid, b.invert(b.all(above, below)))

    def _of_integers(self, name: str, operands: Sequence[Value], type: ScalarType) -> Value:
        b = self.b
        if name in DIVISIONS:
            by_zero = b.all(self.divide, b.equal(operands[1], constant(0, type)))
            if type.kind == "u" or name != "floor_divide":
                return by_zero
            extremes = (b.equal(x, constant(n, type)) for x, n in zip(operands, (type.lowest, -1)))
            return b.any(by_zero, b.all(self.over, *extremes))
        if not self.wrapping or name not in _WRAPPING:
            return FALSE
        if type is I64 and len(operands) == 2:
            return b.all(self.over, b.apply(ops.function_named(f"{name}_overflows"), *operands))
        wide = b.apply(ops.function_named(name), *(b.cast(x, F64) for x in operands))
        below = b.less(wide, constant(type.highest + 1, F64))
        return b.all(self.over, b.invert(b.all(below, b.at_least(wide, constant(type.lowest, F64)))))

    def _level(self, number: Value) -> Value:
        b = self.b
        if number.scalar_type.kind not in "fc":
            return _FINITE
        return b.select(b.apply("isfinite", number), _FINITE, b.select(b.apply("isnan", number), _NAN, _INFINITE))

    def _worst(self, levels: Sequence[Value]) -> Value:
        return reduce(self.b.maximum, levels)

    def _worsens(self, before: Value, after: Value) -> Value:
        b = self.b
        counts = b.select(b.equal(after, _NAN), self.invalid, self.over)
        return b.all(b.greater(after, before), counts)

    def of_routine(self, inputs: Sequence[Value], output: Value) -> Value:
        """For one of NumPy's own, which is not looked into."""
        b = self.b

        def worst(array: Value) -> Value:
            def level(indices: list[Value]) -> Value:
                return self._level(b.load(array, indices))

            shape = b.shape(array)
            return b.maximum(b.reduce("maximum", shape, level), _FINITE) if shape else level([])

        before = self._worst([_FINITE, *map(worst, inputs)])
        return self._worsens(before, worst(output))

    def of_elements(self, kernels: Sequence[ops.Kernel]) -> Value:
        """For maps and fills, before any has been stored. Those of one shape are computed again in one pass."""
        groups: dict[tuple[Value, ...], list[ops.Kernel]] = defaultdict(list)
        for kernel in kernels:
            groups[tuple(kernel.sizes)].append(kernel)
        return self.b.any(*map(self._of_group, groups.values()))

    def _of_group(self, kernels: Sequence[ops.Kernel]) -> Value:
        b, last = self.b, kernels[-1]
        sizes, order = last.sizes, last.output.array_type.order

        def anywhere(in_order: list[Value]) -> Value:
            indices = [in_order[order.index(axis)] for axis in range(len(order))]
            return b.any(*(self._of_element(kernel, _KernelCopier(b), indices) for kernel in kernels))

        found = b.reduce("maximum", [sizes[axis] for axis in order], anywhere) if sizes else anywhere([])
        return FALSE if (made := found.made_by(ops.Reduce)) and made.yielded == FALSE else found

    def of_reduction(self, reduction: ops.Reduce, result: Value, copier: _KernelCopier | None = None) -> Value:
        b, copies = self.b, copier or _KernelCopier(self.b)
        sizes = copies.values(reduction.sizes)
        accumulates = reduction.kind in ("add", "multiply") and result.scalar_type.kind in "fc"

        def level(indices: list[Value]) -> Value:
            is_suspect = self._of_element(reduction, copies, indices)
            return b.select(is_suspect, _ERROR, self._level(copies.new[reduction.yielded]) if accumulates else _FINITE)

        worst = b.reduce("maximum", sizes, level)
        if (made := worst.made_by(ops.Reduce)) and made.yielded == _FINITE:
            return FALSE
        grew = self._worsens(self._worst([worst, _FINITE]), self._level(result)) if accumulates else FALSE
        return b.any(b.equal(worst, _ERROR), grew)

    def _of_element(self, kernel: ops.Kernel, copier: _KernelCopier, indices: Sequence[Value]) -> Value:
        copier.new.update(zip(kernel.body.arguments, indices))
        suspect: dict[Value, Value] = {}
        for op in kernel.body.ops[:-1]:
            copier.copy([op])
            suspect[op.result] = self._of_step(op, copier, suspect)
        return suspect.get(kernel.yielded, FALSE)

    def _of_step(self, op: Op, copier: _KernelCopier, suspect: dict[Value, Value]) -> Value:
        """Whether an error goes into this value. One in the arm that a `select` does not take is none."""
        b, operands, result = self.b, copier.values(op.operands), copier.new[op.result]
        earlier = [suspect.get(x, FALSE) for x in op.operands]
        if isinstance(op, ops.Select):
            in_condition, if_true, if_false = earlier
            return b.any(in_condition, b.select(copier.value(op.condition), if_true, if_false))
        if isinstance(op, ops.Reduce):
            used = (suspect[x] for inner in op.body.walk() for x in inner.operands if x in suspect)
            return b.any(self.of_reduction(op, result, copier), *used)
        return b.any(*earlier, FALSE if isinstance(op, ops.Load) else self.of_scalar(op.name, operands, result))


class _Unchanged(dict[Value, Value]):
    def __missing__(self, value: Value) -> Value:
        return value


class _KernelCopier(Rebuilder):
    """Builds a kernel's operations again in the graph that holds it."""

    def __init__(self, builder: ArrayBuilder) -> None:
        super().__init__(Graph("", Region()))
        self.builder, self.new = builder, _Unchanged()
