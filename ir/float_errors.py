"""Builds the conditions under which NumPy may warn of a floating-point error. They may also hold where it does not.

An operation is suspect if its result is worse than all of its operands: infinite from finite ones, or NaN from numbers.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Collection, Sequence
from functools import reduce

from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import FALSE, TRUE, constant
from jitfront.ir.graph import Graph, Op, Region, Value
from jitfront.ir.ops import ELEMENTWISE, STRICT
from jitfront.ir.passes.rebuild import Rebuilder
from jitfront.ir.structure import body, kernel_sizes, yielded
from jitfront.ir.types import F64, I8, I64, ScalarType

_FINITE, _INFINITE, _NAN, _ERROR = (constant(level, I8) for level in range(4))
_EXACT = frozenset("maximum minimum fmax fmin negative sign conjugate real imag floor ceil trunc rint copysign".split())
_DIVISIONS = ("divide", "floor_divide", "remainder", "fmod")
_POLES = ("log", "log2", "log10", "log1p", "arctanh")
_WRAPPING = ("add", "subtract", "multiply", "negative", "absolute")


def float_warnings_wanted() -> bool:
    """The operation of this name."""
    if getattr(sys.flags, "context_aware_warnings", False):
        return True  # the filters may then differ from task to task
    for action, message, category, module, line in warnings.filters:
        if issubclass(RuntimeWarning, category):
            if action in ("error", "always", "all"):
                return True
            if message is None and module is None and not line:
                return False
    return False


class Conditions:
    """`kinds` are those of `numpy.errstate` that count. With `wrapping`, an integer's overflow does too."""

    def __init__(self, builder: ArrayBuilder, kinds: Collection[str], wrapping: bool) -> None:
        self.b, self.wrapping = builder, wrapping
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
        if name in (*_DIVISIONS, "power"):
            zero = operands[name != "power"]
            at_pole = b.apply("equal", zero, constant(0, zero.scalar_type))
        worst = self._worst([self._level(x) for x in operands])
        return self._worsens(worst, self._level(result), b.select(at_pole, self.divide, self.over))

    def _of_cast(self, number: Value, result: Value) -> Value:
        b, source, type = self.b, number.scalar_type, result.scalar_type
        if source.kind not in "fc" or type.kind == "b":
            return FALSE
        if not type.is_integer:
            narrows = type.real.itemsize < source.real.itemsize
            return self._worsens(self._level(number), self._level(result), self.over) if narrows else FALSE
        real, limit = b.cast(number, F64), 2.0**31 if type.highest < 2**31 else 2.0**63  # as the processor converts
        above = b.apply("greater_equal", real, constant(-limit, F64))
        below = b.apply("less", real, constant(max(limit, type.highest + 1), F64))
        return b.all(self.invalid, b.invert(b.all(above, below)))

    def _of_integers(self, name: str, operands: Sequence[Value], type: ScalarType) -> Value:
        b = self.b
        if name in _DIVISIONS:
            by_zero = b.all(self.divide, b.apply("equal", operands[1], constant(0, type)))
            if type.kind == "u" or name != "floor_divide":
                return by_zero
            extremes = (b.apply("equal", x, constant(n, type)) for x, n in zip(operands, (type.lowest, -1)))
            return b.any(by_zero, b.all(self.over, *extremes))
        if not self.wrapping or name not in _WRAPPING:
            return FALSE
        if type is I64 and len(operands) == 2:
            return b.all(self.over, b.apply(f"{name}_overflows", *operands))
        wide = b.apply(name, *(b.cast(x, F64) for x in operands))
        below = b.apply("less", wide, constant(type.highest + 1, F64))
        return b.all(self.over, b.invert(b.all(below, b.apply("greater_equal", wide, constant(type.lowest, F64)))))

    def _level(self, number: Value) -> Value:
        b = self.b
        if number.scalar_type.kind not in "fc":
            return _FINITE
        return b.select(b.apply("isfinite", number), _FINITE, b.select(b.apply("isnan", number), _NAN, _INFINITE))

    def _worst(self, levels: Sequence[Value]) -> Value:
        return reduce(lambda x, y: self.b.apply("maximum", x, y), levels)

    def _worsens(self, before: Value, after: Value, infinity_counts: Value) -> Value:
        b = self.b
        counts = b.select(b.apply("equal", after, _NAN), self.invalid, infinity_counts)
        return b.all(b.apply("greater", after, before), counts)

    def of_arrays(self, inputs: Sequence[Value], output: Value) -> Value:
        """For a routine that is not looked into."""
        b = self.b

        def worst(array: Value) -> Value:
            def level(indices: list[Value]) -> Value:
                return self._level(b.load(array, indices))

            shape = b.shape(array)
            return b.apply("maximum", b.reduce("maximum", shape, level), _FINITE) if shape else level([])

        before = self._worst([_FINITE, *map(worst, inputs)])
        return self._worsens(before, worst(output), self.over)

    def of_kernel(self, kernel: Op) -> Value:
        """It computes the elements again, so it comes before a `fill`, and after a `reduce`."""
        if not any(op.name in ELEMENTWISE or op.name in ("cast", "reduce") for op in Region(ops=[kernel]).walk()):
            return FALSE
        return self._of_elements(kernel, _Copier(self.b, kernel), kernel.results[0] if kernel.results else None)

    def _of_elements(self, kernel: Op, copier: _Copier, result: Value | None) -> Value:
        b, sizes = self.b, copier.values(kernel_sizes(kernel))
        accumulates = kernel.attributes.get("kind") in ("add", "multiply") and kernel.result.scalar_type.kind in "fc"

        def level(indices: list[Value]) -> Value:
            copier.new.update(zip(body(kernel).arguments, indices))
            suspect: dict[Value, Value] = {}
            for op in body(kernel).ops[:-1]:
                copier.copy([op])
                suspect[op.result] = self._of_step(op, copier, suspect)
            own = self._level(copier.new[yielded(kernel)]) if accumulates else _FINITE
            return b.select(suspect.get(yielded(kernel), FALSE), _ERROR, own)

        worst = b.reduce("maximum", sizes, level) if sizes else level([])
        if (made := worst.made_by("reduce")) and yielded(made) == _FINITE:
            return FALSE
        found = b.apply("equal", worst, _ERROR)
        if not accumulates or result is None:
            return found
        return b.any(found, self._worsens(b.apply("maximum", worst, _FINITE), self._level(result), self.over))

    def _of_step(self, op: Op, copier: _Copier, suspect: dict[Value, Value]) -> Value:
        """Whether an error goes into this value. One in the arm that a `select` does not take is none."""
        b, operands, result = self.b, copier.values(op.operands), copier.new[op.result]
        earlier = [suspect.get(x, FALSE) for x in op.operands]
        if op.name == "select":
            return b.any(earlier[0], b.select(operands[0], earlier[1], earlier[2]))
        if op.name == "reduce":
            used = (suspect[x] for inner in body(op).walk() for x in inner.operands if x in suspect)
            return b.any(self._of_elements(op, copier, result), *used)
        return b.any(*earlier, FALSE if op.name == "load" else self.of_scalar(op.name, operands, result))


class _Unchanged(dict[Value, Value]):
    def __missing__(self, value: Value) -> Value:
        return value


class _Copier(Rebuilder):
    """Builds a kernel's operations again in the graph that holds it."""

    def __init__(self, builder: ArrayBuilder, kernel: Op) -> None:
        super().__init__(Graph("", body(kernel)))
        self.builder, self.new = builder, _Unchanged()
