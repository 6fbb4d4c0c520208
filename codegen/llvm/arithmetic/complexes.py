"""Operations on complex numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from jitfront.codegen.llvm.arithmetic import exponential, trigonometric
from jitfront.codegen.llvm.arithmetic.floats import FLOAT
from jitfront.codegen.llvm.arithmetic.lanes import PURE, Lanes, per_lane, repaired, repeat_while
from jitfront.codegen.llvm.arithmetic.series import bias
from jitfront.ir.records import dataclass

_EXACT_POWERS = 100  # NumPy multiplies out whole exponents below this


@dataclass(frozen=True)
class Complex:
    real: Lanes
    imag: Lanes

    @property
    def parts(self) -> tuple[Lanes, Lanes]:
        return self.real, self.imag

    def like(self, real: float, imag: float = 0.0) -> Complex:
        return Complex(self.real.like(real), self.real.like(imag))

    def is_nan(self) -> Lanes:
        return self.real.compare("uno", self.imag)

    def is_infinite(self) -> Lanes:
        return self.real.is_infinite() | self.imag.is_infinite()

    def is_finite(self) -> Lanes:
        return (abs(self.real) < math.inf) & (abs(self.imag) < math.inf)

    def is_zero(self) -> Lanes:
        return self.real.equals(0) & self.imag.equals(0)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        if a.site.in_kernel:  # NumPy's array loop fuses these two products, and its scalars do not
            return Complex(a.fma(c, -(b * d)), a.fma(d, b * c))
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method: scaling by the larger part of the divisor avoids overflow."""
        a, b, c, d = self.real, self.imag, other.real, other.imag
        wide = abs(c) >= abs(d)
        larger, smaller = wide.where(c, d), wide.where(d, c)
        ratio = smaller / larger
        scale = 1 / (larger + smaller * ratio)
        turned = choose(wide, Complex(a + b * ratio, b - a * ratio), Complex(a * ratio + b, b * ratio - a))
        by_zero = Complex(a * math.inf, b * math.inf)
        return choose(other.is_zero(), by_zero, Complex(turned.real * scale, turned.imag * scale))


def choose(condition: Lanes, a: Complex, b: Complex) -> Complex:
    return Complex(condition.where(a.real, b.real), condition.where(a.imag, b.imag))


def _libm(name: str, *operands: Complex) -> Complex:
    """Always in double precision, whose complex numbers the 64-bit Unix ABIs pass as two doubles."""

    def call(*parts: Lanes) -> list[Lanes]:
        single = parts[0].width == 32
        arguments = [(x.convert("fpext", "double") if single else x).val for x in parts]
        both = parts[0].site.function.call("{double, double}", name, *arguments, attributes=PURE)
        results = [parts[0].instruction(f"extractvalue {both}, {place}", "double") for place in (0, 1)]
        return [x.convert("fptrunc", "float") if single else x for x in results]

    return Complex(*per_lane(call, *(part for z in operands for part in (z.real, z.imag))))


def _exp(z: Complex) -> tuple[Complex, Lanes]:
    size, (sine, cosine) = exponential.exp(z.real), trigonometric.sin_and_cos(z.imag)
    rare = exponential.is_near_overflow(z.real) | trigonometric.is_far(z.imag) | z.is_nan()
    return Complex(size * cosine, size * sine), rare


def _sqrt(z: Complex) -> tuple[Complex, Lanes]:
    x, y, limit = abs(z.real), abs(z.imag), 2.0 ** (bias(z.real) * 2 // 5)
    larger = ((x.fma(x, y * y).sqrt() + x) * 0.5).sqrt()
    smaller, left = y / (larger * 2), z.real < 0
    root = Complex(left.where(smaller, larger), left.where(larger, smaller).with_sign_of(z.imag))
    return root, ~((x + y < limit) & (x + y > 1 / limit))


def _log(z: Complex) -> tuple[Complex, Lanes]:
    """Near the unit circle the square of the size, less one, is found without cancelling."""
    x, y, limit = abs(z.real), abs(z.imag), 2.0 ** (bias(z.real) * 2 // 5)
    larger, smaller = x.at_least(y), x.at_most(y)
    square = larger.fma(larger, smaller * smaller)
    near = (square > 0.5) & (square < 2)
    excess = (larger - 1).fma(larger + 1, smaller * smaller)
    rounded = near.where(excess + 1, square)
    size = exponential.log(rounded, near.where((excess - (rounded - 1)) / rounded, 0)) * 0.5
    return Complex(size, trigonometric.arctan2(z.imag, z.real)), ~((x + y < limit) & (x + y > 1 / limit))


INLINE_COMPLEX = {"exp": _exp, "sqrt": _sqrt, "log": _log}
"""Each gives a result, and the lanes for which the C library is called after all."""


def _math(name: str, z: Complex) -> Complex:
    site, symbol = z.real.site, "c" + name.replace("arc", "a")
    if name not in INLINE_COMPLEX or not site.in_kernel or not site.has_fma:
        return _libm(symbol, z)
    result, rare = INLINE_COMPLEX[name](z)
    library = site.helper(f"{symbol}_by_lane", lambda *parts: _libm(symbol, Complex(*parts)).parts, *z.parts)
    return Complex(*repaired(result.parts, rare, lambda: library(*z.parts)))


def _absolute(z: Complex) -> Lanes:
    if not z.real.site.in_kernel:
        return FLOAT["hypot"](z.real, z.imag)
    x, y = abs(z.real), abs(z.imag)
    wide = x > y
    larger, smaller = wide.where(x, y), wide.where(y, x)
    ratio = smaller.equals(0).where(0, smaller / larger)
    return (x.equals(math.inf) | y.equals(math.inf)).where(math.inf, ratio.fma(ratio, 1).sqrt() * larger)


def _sign(z: Complex) -> Complex:
    size = FLOAT["hypot"](z.real, z.imag)
    real, imag = ((part > 0).where(1, part.like(-1)) for part in (z.real, z.imag))
    along_real = choose(z.imag.is_infinite(), z.like(math.nan, math.nan), Complex(real, real.like(0)))
    far = choose(z.real.is_infinite(), along_real, Complex(real.like(0), imag))
    return choose(size.is_infinite(), far, choose(size.equals(0), z.like(0), Complex(z.real / size, z.imag / size)))


def _small_power(z: Complex, exponent: float) -> Complex:
    return z if exponent == 1 else z * _small_power(z, exponent - 1)


def _whole_power(z: Complex, exponent: Lanes) -> Complex:
    def step(rest: Lanes, *parts: Lanes) -> list[Lanes]:
        total, square = Complex(*parts[:2]), Complex(*parts[2:])
        total, square = choose((rest & 1).equals(0), total, total * square), square * square
        return [rest >> 1, total.real, total.imag, square.real, square.imag]

    one = z.like(1)
    state = repeat_while(lambda rest, *_: rest.differs(0), step, abs(exponent), one.real, one.imag, z.real, z.imag)
    result = Complex(*state[1:3])
    result = choose(exponent < 0, one / result, result)
    for small in (1, 2, 3):  # multiplying by one would spoil infinities
        result = choose(exponent.equals(small), _small_power(z, small), result)
    return result


def _scalar_power(*parts: Lanes) -> list[Lanes]:
    z, w = Complex(*parts[:2]), Complex(*parts[2:])
    whole = w.imag.equals(0) & (abs(w.real) < _EXACT_POWERS) & w.real.equals(w.real.intrinsic("trunc"))
    result = _whole_power(z, whole.where(w.real, 0).convert("fptosi", "i32"))
    function, before = z.real.site.function, z.real.site.function.block
    with function.when((~whole).val):
        general, source = _libm("cpow", z, w), function.block
    merged = Complex(*(z.real.holding(function.fresh(z.real.val.type)) for _ in range(2)))
    function.phi(function.block, merged.real.val, [(result.real.val, before), (general.real.val, source)])
    function.phi(function.block, merged.imag.val, [(result.imag.val, before), (general.imag.val, source)])
    result = choose(z.is_zero(), choose(w.real > 0, z.like(0), z.like(math.nan, math.nan)), merged)
    result = choose(w.is_zero(), z.like(1), result)
    return [result.real, result.imag]


def _power(z: Complex, w: Complex) -> Complex:
    site = replace(z.real.site, in_kernel=False)  # NumPy's power never fuses its products
    z = Complex(replace(z.real, site=site), replace(z.imag, site=site))
    if w.imag.known == 0 and w.real.known in (1, 2, 3):
        return choose(z.is_zero(), z.like(0), _small_power(z, w.real.known))
    parts = (z.real, z.imag, w.real, w.imag)
    return Complex(*per_lane(site.helper("complex_power", _scalar_power, *(x.lane(0) for x in parts)), *parts))


Order = Callable[[Lanes, Lanes], Lanes]


def _ordered(strictly: Order, on_tie: Order, z: Complex, w: Complex) -> Lanes:
    decided = strictly(z.real, w.real) & z.imag.compare("ord", w.imag)
    return decided | (z.real.equals(w.real) & on_tie(z.imag, w.imag))


def _extreme(order: str, keeps_nan: bool, z: Complex, w: Complex) -> Complex:
    first = COMPLEX[order](z, w)
    assert isinstance(first, Lanes)
    return choose((z if keeps_nan else w).is_nan() | first, z, w)


COMPLEX: dict[str, Callable[..., Lanes | Complex]] = {
    "add": lambda z, w: Complex(z.real + w.real, z.imag + w.imag),
    "subtract": lambda z, w: Complex(z.real - w.real, z.imag - w.imag),
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": _power,
    "negative": lambda z: Complex(-z.real, -z.imag),
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "sign": _sign,
    "absolute": _absolute,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "equal": lambda z, w: z.real.equals(w.real) & z.imag.equals(w.imag),
    "not_equal": lambda z, w: z.real.differs(w.real) | z.imag.differs(w.imag),
    "less": partial(_ordered, operator.lt, operator.lt),
    "less_equal": partial(_ordered, operator.lt, operator.le),
    "greater": partial(_ordered, operator.gt, operator.gt),
    "greater_equal": partial(_ordered, operator.gt, operator.ge),
    "maximum": partial(_extreme, "greater_equal", True),
    "minimum": partial(_extreme, "less_equal", True),
    "fmax": partial(_extreme, "greater_equal", False),
    "fmin": partial(_extreme, "less_equal", False),
    "isnan": Complex.is_nan,
    "isinf": Complex.is_infinite,
    "isfinite": Complex.is_finite,
    **{
        name: partial(_math, name)
        for name in "sqrt exp log sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh".split()
    },
}
