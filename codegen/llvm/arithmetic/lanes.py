"""LLVM values with Python's operators, so that one formula serves scalars and vectors of any width."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from jitfront.codegen.llvm.emit import LLVMFunction, Val, floating, integer
from jitfront.ir.target import Target
from jitfront.records import NamedTuple

_FLOAT_BITS = {"float": 32, "double": 64}
PURE = "nounwind willreturn memory(none)"  # nothing reads errno


def vector_type(element: str, count: int) -> str:
    return element if count == 1 else f"<{count} x {element}>"


@functools.cache
def _lanes_and_element(type: str) -> tuple[int, str]:
    count, _, element = type.strip("<>").rpartition(" x ")
    return int(count or 1), element


def lane_count(value: Val) -> int:
    return _lanes_and_element(value.type)[0]


@functools.lru_cache(maxsize=256)
def _mask(picks: tuple[int, ...]) -> str:
    return f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"


def shuffle(function: LLVMFunction, a: Val, picks: Sequence[int], b: Val | None = None) -> Val:
    """The lanes `picks` of `a` followed by `b`. One lane of a scalar is that scalar."""
    count, element = _lanes_and_element(a.type)
    if len(picks) == 1 and b is None:
        return a if count == 1 else function.value(element, f"extractelement {a}, i32 {picks[0]}")
    operands = f"{a}, {a.type} {b.text if b else 'poison'}, {_mask(tuple(picks))}"
    return function.value(vector_type(element, len(picks)), f"shufflevector {operands}")


class Uniform(Val):
    """A vector that is known to hold one scalar in every lane."""

    scalar: Val


def splat(function: LLVMFunction, value: Val, count: int) -> Val:
    """`value` in every lane, unless it is a vector already."""
    if count == lane_count(value):
        return value
    type = vector_type(value.type, count)
    if not value.text.startswith("%"):
        return Val(type, f"splat ({value})")
    first = function.value(type, f"insertelement {type} poison, {value}, i32 0")
    result = Uniform(*shuffle(function, first, [0] * count))
    result.scalar = value
    return result


def assemble(function: LLVMFunction, elements: Sequence[Val]) -> Val:
    if len(elements) == 1:
        return elements[0]
    result = Val(vector_type(elements[0].type, len(elements)), "poison")
    for lane, element in enumerate(elements):
        result = function.value(result.type, f"insertelement {result}, {element}, i32 {lane}")
    return result


class CodeSite(NamedTuple):
    """Where code is being written."""

    function: LLVMFunction
    target: Target
    in_kernel: bool = False

    @property
    def has_fma(self) -> bool:
        return self.target.fused_multiply_add

    def helper(self, stem: str, body: Callable[..., Sequence[Lanes]], *operands: Lanes, inline: bool = False) -> Call:
        """Define `body`, which may branch, as a function of numbers like these."""
        function = LLVMFunction(self.function.module, attributes=f"{PURE} {'alwaysinline' if inline else 'noinline'}")
        site = self._replace(function=function)
        results = body(*(Lanes(site, function.parameter(x.val.type), x.signed) for x in operands))
        function.give([x.val for x in results])
        name = function.module.define_private(function, stem)

        def call(*arguments: Lanes) -> list[Lanes]:
            returned = self.function.invoke(name, [x.val for x in arguments], [x.val.type for x in results])
            return [Lanes(self, val, x.signed) for val, x in zip(returned, results)]

        return call


class Lanes:
    """A real number, an integer or a bool in each lane. An operation's operands also say what is known of them."""

    def __init__(
        self,
        site: CodeSite,
        val: Val,
        signed: bool = True,
        bounds: tuple[int, int] | None = None,
        known: float | None = None,
    ) -> None:
        self.site, self.val, self.signed, self.bounds, self.known = site, val, signed, bounds, known
        self.count, self.element = _lanes_and_element(val.type)
        self.is_float = self.element in _FLOAT_BITS

    @property
    def width(self) -> int:
        return _FLOAT_BITS.get(self.element) or int(self.element[1:])

    def holding(self, val: Val) -> Lanes:
        return Lanes(self.site, val, self.signed)

    def instruction(self, text: str, element: str | None = None) -> Lanes:
        return self.holding(self.site.function.value(vector_type(element or self.element, self.count), text))

    def like(self, number: Operand) -> Lanes:
        """A constant of the same type."""
        if isinstance(number, Lanes):
            return number
        if self.is_float:
            scalar = floating(float(np.float32(number)) if self.width == 32 else number, self.element)
        else:
            scalar = integer(int(number), self.element)
        return self.holding(splat(self.site.function, scalar, self.count))

    def lane(self, lane: int) -> Lanes:
        return self.holding(shuffle(self.site.function, self.val, [lane]))

    def mapped(self, formula: Callable[[Lanes], Lanes]) -> Lanes:
        """`formula(self)`, computed only once if all lanes are known to be equal."""
        if not isinstance(self.val, Uniform):
            return formula(self)
        result = formula(self.holding(self.val.scalar))
        return result.holding(splat(self.site.function, result.val, self.count))

    # Arithmetic

    def binary(self, opcode: str, other: Operand) -> Lanes:
        text = f"{opcode} {self.val}, {self.like(other).val.text}"
        return Lanes(self.site, self.site.function.value(self.val.type, text), self.signed)

    @property
    def suffix(self) -> str:
        """Its type, as the name of an intrinsic has it."""
        return f"{f'v{self.count}' if self.count > 1 else ''}{'f' if self.is_float else 'i'}{self.width}"

    def intrinsic(self, name: str, *others: Operand) -> Lanes:
        arguments = [self.val, *(self.like(x).val for x in others)]
        return self.holding(self.site.function.call(self.val.type, f"llvm.{name}.{self.suffix}", *arguments))

    def __add__(self, other: Operand) -> Lanes:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> Lanes:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Lanes:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Lanes:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return self.instruction(f"fneg {self.val}") if self.is_float else 0 - self

    def __abs__(self) -> Lanes:
        if self.is_float:
            return self.intrinsic("fabs")
        return (self < 0).where(-self, self) if self.signed else self

    def fma(self, factor: Operand, addend: Operand) -> Lanes:
        """`self * factor + addend`, rounded once if the CPU can, else twice."""
        return self.intrinsic("fma", factor, addend) if self.site.has_fma else self * factor + addend

    def sqrt(self) -> Lanes:
        return self.intrinsic("sqrt")

    def with_sign_of(self, other: Lanes) -> Lanes:
        return self.intrinsic("copysign", other)

    def at_least(self, low: Operand) -> Lanes:
        """NaN stays."""
        return (self < low).where(self.like(low), self)

    def at_most(self, high: Operand) -> Lanes:
        """NaN stays."""
        return (self > high).where(self.like(high), self)

    # Bits

    def __and__(self, other: Operand) -> Lanes:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Lanes:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Lanes:
        return self.binary("xor", other)

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Lanes:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Lanes:
        return self.binary("ashr" if self.signed else "lshr", other)

    def convert(self, opcode: str, element: str) -> Lanes:
        return self.instruction(f"{opcode} {self.val} to {vector_type(element, self.count)}", element)

    def as_signed(self, signed: bool) -> Lanes:
        return Lanes(self.site, self.val, signed)

    def bits(self) -> Lanes:
        """A float's bits, as an unsigned integer."""
        return self.convert("bitcast", f"i{self.width}").as_signed(False)

    def as_float(self) -> Lanes:
        return self.convert("bitcast", "float" if self.width == 32 else "double")

    # Conditions

    def compare(self, predicate: str, other: Operand) -> Lanes:
        opcode = "fcmp" if self.is_float else "icmp"
        return self.instruction(f"{opcode} {predicate} {self.val}, {self.like(other).val.text}", "i1").as_signed(False)

    def _order(self, order: str, other: Operand) -> Lanes:
        return self.compare(("o" if self.is_float else "s" if self.signed else "u") + order, other)

    def __lt__(self, other: Operand) -> Lanes:
        return self._order("lt", other)

    def __le__(self, other: Operand) -> Lanes:
        return self._order("le", other)

    def __gt__(self, other: Operand) -> Lanes:
        return self._order("gt", other)

    def __ge__(self, other: Operand) -> Lanes:
        return self._order("ge", other)

    def equals(self, other: Operand) -> Lanes:
        return self.compare("oeq" if self.is_float else "eq", other)

    def differs(self, other: Operand) -> Lanes:
        return self.compare("une" if self.is_float else "ne", other)

    def is_nan(self) -> Lanes:
        return self.compare("uno", 0)

    def is_infinite(self) -> Lanes:
        return abs(self).equals(np.inf)

    def sign_bit(self) -> Lanes:
        return self.bits().compare("slt", 0)

    def where(self, a: Operand, b: Operand) -> Lanes:
        """`a` in the lanes where this holds, else `b`. At most one of them is a plain number."""
        model = a if isinstance(a, Lanes) else b
        assert isinstance(model, Lanes)
        return model.instruction(f"select {self.val}, {model.like(a).val}, {model.like(b).val}")

    def unless(self, exceptional: Lanes, repair: Callable[[], Lanes], rare: bool = True) -> Lanes:
        """This, but `repair()` in the exceptional lanes. It runs only if there are any."""
        return repaired([self], exceptional, lambda: [repair()], rare)[0]


Operand = Lanes | float
Call = Callable[..., list[Lanes]]


def repaired(
    usual: Sequence[Lanes], exceptional: Lanes, repair: Callable[[], Sequence[Lanes]], rare: bool = True
) -> list[Lanes]:
    """`Lanes.unless` for several values at once."""
    mask = exceptional.val
    if exceptional.count > 1:
        mask = exceptional.site.function.call("i1", f"llvm.vector.reduce.or.{exceptional.suffix}", mask)
    return replaced_if(mask, usual, lambda: [exceptional.where(new, old) for new, old in zip(repair(), usual)], rare)


def replaced_if(condition: Val, usual: Sequence[Lanes], make: Callable[[], Sequence[Lanes]], rare: bool) -> list[Lanes]:
    """`make()` if the condition holds, and else `usual`."""
    function = usual[0].site.function
    before = function.block
    with function.when(condition, unlikely=rare):
        made, source = make(), function.block
    results = [old.holding(function.fresh(old.val.type)) for old in usual]
    for result, old, new in zip(results, usual, made):
        function.phi(function.block, result.val, [(old.val, before), (new.val, source)])
    return results


def per_lane(call: Call, *operands: Lanes) -> list[Lanes]:
    """Apply a function of scalars to one lane after another."""
    rows = [call(*(x.lane(lane) for x in operands)) for lane in range(operands[0].count)]
    return [column[0].holding(assemble(column[0].site.function, [x.val for x in column])) for column in zip(*rows)]


C_NAMES = {
    "power": "pow",
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p cbrt erf erfc hypot nextafter fmod".split()},
    **{name: name.replace("arc", "a") for name in "sin cos tan arcsin arccos arctan arctan2".split()},
    **{name: name.replace("arc", "a") for name in "sinh cosh tanh arcsinh arccosh arctanh".split()},
}
"""What C calls each function that `libm` may be asked for."""


def libm(name: str, *operands: Lanes) -> Lanes:
    """The C library's function of this name, on floats. LLVM must not fold or rewrite it, which may round otherwise."""

    def call(*scalars: Lanes) -> list[Lanes]:
        first = scalars[0]
        symbol = f"{name}f" if first.width == 32 else name
        types, arguments = ", ".join(x.element for x in scalars), ", ".join(str(x.val) for x in scalars)
        first.site.function.module.declare(symbol, f"declare {first.element} @{symbol}({types}) {PURE}")
        return [first.instruction(f"call {first.element} @{symbol}({arguments}) nobuiltin")]

    result = per_lane(call, *operands)[0]
    if name != "pow":
        return result
    # With a signalling NaN `pow` gives NaN for these, unlike Python. And LLVM may or may not have made that NaN quiet.
    return (operands[0].equals(1) | operands[1].equals(0)).where(1, result)


def repeat_while(holds: Callable[..., Lanes], step: Callable[..., Sequence[Lanes]], *initial: Lanes) -> Sequence[Lanes]:
    """A loop over a state of scalars; the result is the first state that fails `holds`."""
    function = initial[0].site.function
    head, body, after = (function.new_block(stem) for stem in ("head", "body", "after"))
    state, before = [x.holding(function.fresh(x.val.type)) for x in initial], function.block
    function.jump(head)
    function.block = head
    function.branch(holds(*state).val, body, after)
    function.block = body
    for phi, first, later in zip(state, initial, step(*state)):
        function.phi(head, phi.val, [(first.val, before), (later.val, function.block)])
    function.jump(head)
    function.block = after
    return state
