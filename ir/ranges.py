"""What is known about integers: intervals, affine forms, and inequalities that hold at a point."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Final

from jitfront.ir import ops
from jitfront.ir.graph import Constant, Value
from jitfront.ir.types import I64
from jitfront.records import dataclass

_SERIAL = attrgetter("serial")
_PROOF_STEPS = 48  # bounds the search, and so the compile time

# An order between a and b as `sign * (a - b) - slack >= 0`.
ORDERS = {"less": (-1, 1), "less_equal": (-1, 0), "greater": (1, 1), "greater_equal": (1, 0)}


@dataclass(slots=True)
class Affine:
    """`constant + sum(coefficient * value)`, exact: no step of it has wrapped."""

    terms: Final[dict[Value, int]]
    constant: Final[int]

    def plus(self, other: Affine, factor: int = 1) -> Affine:
        terms = self.terms.copy() if other.terms else self.terms
        for value, coefficient in other.terms.items():
            if total := terms.pop(value, 0) + coefficient * factor:
                terms[value] = total
        return Affine(terms, self.constant + other.constant * factor)

    def times(self, factor: int) -> Affine:
        return Affine({value: n * factor for value, n in self.terms.items() if factor}, self.constant * factor)

    def shifted(self, amount: int) -> Affine:
        return Affine(self.terms, self.constant + amount)

    def bounds(self) -> tuple[int, int]:
        low = high = self.constant
        for value, coefficient in self.terms.items():
            low += coefficient * (value.low if coefficient > 0 else value.high)
            high += coefficient * (value.high if coefficient > 0 else value.low)
        return low, high

    def newest(self) -> Value:
        return max(self.terms, key=_SERIAL)


ZERO = Affine({}, 0)


def affine(value: Value) -> Affine:
    if isinstance(value, Constant):
        return Affine({}, value.low)
    known: Affine | None = value.affine
    return known or Affine({value: 1}, 0)


def difference(a: Value, b: Value, shift: int = 0) -> Affine:
    if type(b) is Constant:
        return affine(a).shifted(shift - b.low)
    if b.affine is None and type(a) is Constant:  # as for an index below a known size
        return Affine({b: -1}, a.low + shift)
    return affine(a).plus(affine(b), -1).shifted(shift)


def new_index(count: Value) -> Value:
    return Value(I64).within(0, max(count.high - 1, 0))


def unclamped(count: Value) -> Value:
    """Where there is an index below `maximum(n, 0)`, that count is `n`."""
    clamp = ops.computing(count, "maximum")
    return clamp.left if clamp and clamp.right == Constant(I64, 0) else count


def order_form(order: str, a: Value, b: Value, holds: bool) -> Affine:
    """The form that is not negative exactly if the comparison gives `holds`."""
    sign, slack = ORDERS[order]
    if not holds:
        sign, slack = -sign, 1 - slack
    return difference(a, b, -slack) if sign > 0 else difference(b, a, -slack)


def index_test(name: str, operands: Sequence[Value]) -> list[Affine]:
    """For `index < size` on unsigned casts, the forms that prove it if none is negative. Else an empty list."""
    signed = [x.op.value if isinstance(x.op, ops.Cast) else x for x in operands]
    if name != "less" or not all(x.type is I64 or isinstance(x, Constant) for x in signed):
        return []
    return [affine(signed[0]), difference(signed[1], signed[0], -1)]


def fits(bounds: tuple[int, int]) -> bool:
    return I64.lowest <= bounds[0] and bounds[1] <= I64.highest


def affine_result(name: str, operands: Sequence[Value]) -> Affine | None:
    """The form of an i64 operation's result, if it has one and cannot wrap."""
    a, b = operands[0], operands[-1]
    if name in ("add", "subtract"):
        form = affine(a).plus(affine(b), 1 if name == "add" else -1)
    elif name == "negative":
        form = affine(a).times(-1)
    elif name == "multiply" and (isinstance(a, Constant) or isinstance(b, Constant)):
        form = affine(b).times(a.low) if isinstance(a, Constant) else affine(a).times(b.low)
    else:
        return None
    return form if fits(form.bounds()) else None


def exact_bounds(name: str, operands: Sequence[Value]) -> tuple[int, int] | None:
    """Bounds on an integer operation's result before it wraps."""
    a, b = operands[0], operands[-1]
    match name:
        case "add":
            return a.low + b.low, a.high + b.high
        case "subtract":
            return a.low - b.high, a.high - b.low
        case "negative":
            return -a.high, -a.low
        case "absolute":
            return max(a.low, -a.high, 0), max(-a.low, a.high)
        case "multiply":
            corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return min(corners), max(corners)
        case "maximum":
            return max(a.low, b.low), max(a.high, b.high)
        case "minimum":
            return min(a.low, b.low), min(a.high, b.high)
        case "floor_divide" if b.low > 0:
            return min(a.low // b.low, a.low // b.high), max(a.high // b.low, a.high // b.high)
        case "floor_divide" | "right_shift" if b.low >= 0:
            return min(a.low, 0), max(a.high, 0)
        case "remainder" if b.low >= 0:
            return 0, max(b.high - 1, 0)
        case "left_shift" if b.low >= 0 and b.high < 64:
            return min(a.low, a.low << b.high, 0), max(a.high << b.high, 0)
        case "bitwise_and" if a.low >= 0 or b.low >= 0:
            return 0, min(x.high for x in (a, b) if x.low >= 0)
        case "bitwise_or" | "bitwise_xor" if a.low >= 0 and b.low >= 0:
            return 0, (1 << max(a.high, b.high).bit_length()) - 1
        case "select" | "broadcast":
            return min(x.low for x in operands[-2:]), max(x.high for x in operands[-2:])
        case "stretch":
            return min(a.low, 0), max(a.high, 0)
        case "cast" if a.scalar_type.kind in "biu":
            return a.low, a.high
    return None


class Facts:
    """Forms known not to be negative, filed under their newest value so that each proof step removes one."""

    def __init__(self) -> None:
        self._by_value: dict[Value, list[Affine]] = {}
        self._added: list[Value] = []
        self._steps_left = 0

    def add(self, form: Affine) -> None:
        if form.terms:
            self._added.append(newest := form.newest())
            self._by_value.setdefault(newest, []).append(form)

    def __len__(self) -> int:
        return len(self._added)

    def forget_after(self, count: int) -> None:
        while len(self._added) > count:
            self._by_value[self._added.pop()].pop()

    def proves(self, form: Affine) -> bool:
        """Whether `form >= 0` is certain."""
        self._steps_left = _PROOF_STEPS
        return self._search(form)

    def _says_more_than_range(self, value: Value) -> bool:
        return bool(self._by_value.get(value)) or (value.op is not None and value.op.name in ("maximum", "minimum"))

    def _search(self, form: Affine) -> bool:
        low, high = form.bounds()
        self._steps_left -= 1
        if low >= 0 or high < 0 or self._steps_left < 0:
            return low >= 0
        if not any(map(self._says_more_than_range, form.terms)):
            return False
        value = form.newest()
        coefficient = form.terms[value]
        for fact in reversed(self._by_value.get(value, ())):
            factor, rest = divmod(coefficient, fact.terms[value])
            if factor > 0 and not rest and self._search(form.plus(fact, -factor)):
                return True
        others = form.plus(Affine({value: 1}, 0), -coefficient)
        if op := ops.computing(value, "maximum", "minimum"):
            either_will_do = (op.function == "maximum") == (coefficient > 0)
            cases = (self._search(others.plus(affine(operand), coefficient)) for operand in op.inputs)
            if any(cases) if either_will_do else all(cases):
                return True
        return self._search(others.shifted(coefficient * (value.low if coefficient > 0 else value.high)))
