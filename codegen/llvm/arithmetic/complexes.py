"""Operations on complex numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from jitfront.codegen import process
from jitfront.codegen.llvm.arithmetic import exponential, trigonometric
from jitfront.codegen.llvm.arithmetic.complex_lanes import ComplexLanes, choose, product
from jitfront.codegen.llvm.arithmetic.float_formats import bias
from jitfront.codegen.llvm.arithmetic.floats import FLOAT
from jitfront.codegen.llvm.arithmetic.lanes import PURE, Lanes, per_lane, repeat_while, replaced_if
from jitfront.codegen.llvm.emit import Val, integer
from jitfront.codegen.system.host import HOST

_EXACT_POWERS = 100  # NumPy multiplies out whole exponents below this


Formula = Callable[..., ComplexLanes]


def on_parts(formula: Formula) -> Callable[..., list[Lanes]]:
    return lambda *parts: list(formula(*map(ComplexLanes, parts[::2], parts[1::2])).parts)


def by_lane(stem: str, formula: Formula, *operands: ComplexLanes) -> ComplexLanes:
    parts = [part for z in operands for part in z.parts]
    return ComplexLanes(*per_lane(parts[0].site.helper(stem, on_parts(formula), *(x.lane(0) for x in parts)), *parts))


def _libm(name: str, *operands: ComplexLanes) -> ComplexLanes:
    """The function that NumPy calls for the ufunc of this name, always in double precision."""

    def call(*parts: Lanes) -> list[Lanes]:
        single = parts[0].width == 32
        wide = [x.convert("fpext", "double") if single else x for x in parts]
        results = (_call_c if HOST.has_c99_complex else _call_ufunc)(name, *wide)
        return [x.convert("fptrunc", "float") if single else x for x in results]

    return ComplexLanes(*per_lane(call, *(part for z in operands for part in z.parts)))


def _call_c(name: str, first: Lanes, *rest: Lanes) -> list[Lanes]:
    symbol = "cpow" if name == "power" else "c" + name.replace("arc", "a")
    both = first.site.function.call("{double, double}", symbol, *(x.val for x in (first, *rest)), attributes=PURE)
    return [first.instruction(f"extractvalue {both}, {place}") for place in (0, 1)]


def _call_ufunc(name: str, *parts: Lanes) -> list[Lanes]:
    """Run NumPy's loop on one element."""
    function, count = parts[0].site.function, len(parts) // 2 + 1
    loop = process.loop_symbol(f"numpy:{name}", "D" * count)
    function.module.declare(loop, f"@{loop} = external global i8")
    numbers = function.store_words(function.buffer(16 * count), (x.val for x in parts))
    places = [function.offset(numbers, 16 * k) for k in range(count)]
    pointers, size, strides = (
        function.store_words(function.buffer(8 * len(words)), words)
        for words in (places, [integer(1)], [integer(16)] * count)
    )
    address, data = (function.load("ptr", Val("ptr", f"@{loop}"), offset) for offset in (0, 8))
    function.do(f"call void {address.text}({pointers}, {size}, {strides}, {data}) nounwind")
    return [parts[0].holding(function.load("double", places[-1], offset)) for offset in (0, 8)]


def _exp(z: ComplexLanes) -> tuple[ComplexLanes, Lanes]:
    size, (sine, cosine) = exponential.exp(z.real), trigonometric.sin_and_cos(z.imag)
    rare = exponential.is_near_overflow(z.real) | trigonometric.is_far(z.imag) | z.is_nan()
    return ComplexLanes(size * cosine, size * sine), rare


def _sqrt(z: ComplexLanes) -> tuple[ComplexLanes, Lanes]:
    x, y, limit = abs(z.real), abs(z.imag), 2.0 ** (bias(z.real) * 2 // 5)
    larger = ((x.fma(x, y * y).sqrt() + x) * 0.5).sqrt()
    smaller, left = y / (larger * 2), z.real < 0
    root = ComplexLanes(left.where(smaller, larger), left.where(larger, smaller).with_sign_of(z.imag))
    return root, ~((x + y < limit) & (x + y > 1 / limit))


def _log(z: ComplexLanes) -> tuple[ComplexLanes, Lanes]:
    """Near the unit circle the square of the size, less one, is found without cancelling."""
    x, y, limit = abs(z.real), abs(z.imag), 2.0 ** (bias(z.real) * 2 // 5)
    larger, smaller = x.at_least(y), x.at_most(y)
    square = larger.fma(larger, smaller * smaller)
    near = (square > 0.5) & (square < 2)
    excess = (larger - 1).fma(larger + 1, smaller * smaller)
    rounded = near.where(excess + 1, square)
    size = exponential.log(rounded, near.where((excess - (rounded - 1)) / rounded, 0)) * 0.5
    return ComplexLanes(size, trigonometric.arctan2(z.imag, z.real)), ~((x + y < limit) & (x + y > 1 / limit))


INLINE_COMPLEX = {"exp": _exp, "sqrt": _sqrt, "log": _log}
"""Each gives a result, and the lanes for which the C library is called after all."""


def _math(name: str, z: ComplexLanes) -> ComplexLanes:
    site = z.real.site
    if name not in INLINE_COMPLEX or not site.in_kernel or not site.has_fma:
        return _libm(name, z)
    result, rare = INLINE_COMPLEX[name](z)
    library = site.helper(f"complex_{name}_by_lane", lambda *parts: _libm(name, ComplexLanes(*parts)).parts, *z.parts)
    return result.unless(rare, lambda: ComplexLanes(*library(*z.parts)))


def _absolute(z: ComplexLanes) -> Lanes:
    if not z.real.site.in_kernel:
        return FLOAT["hypot"](z.real, z.imag)
    x, y = abs(z.real), abs(z.imag)
    wide = x > y
    larger, smaller = wide.where(x, y), wide.where(y, x)
    ratio = smaller.equals(0).where(0, smaller / larger)
    return (x.equals(math.inf) | y.equals(math.inf)).where(math.inf, ratio.fma(ratio, 1).sqrt() * larger)


def _sign(z: ComplexLanes) -> ComplexLanes:
    size = FLOAT["hypot"](z.real, z.imag)
    real, imag = ((part > 0).where(1, part.like(-1)) for part in z.parts)
    along_real = choose(z.imag.is_infinite(), z.like(math.nan, math.nan), ComplexLanes(real, real.like(0)))
    far = choose(z.real.is_infinite(), along_real, ComplexLanes(real.like(0), imag))
    near = choose(size.equals(0), z.like(0), ComplexLanes(z.real / size, z.imag / size))
    return choose(size.is_infinite(), far, near)


def _small_power(z: ComplexLanes, exponent: float) -> ComplexLanes:
    return z if exponent == 1 else product(z, _small_power(z, exponent - 1))


def natural_power(z: ComplexLanes, count: Lanes) -> ComplexLanes:
    """By squaring, for one number."""

    def step(rest: Lanes, *parts: Lanes) -> list[Lanes]:
        total, square = ComplexLanes(*parts[:2]), ComplexLanes(*parts[2:])
        total = choose((rest & 1).equals(0), total, product(total, square))
        return [rest >> 1, *total.parts, *product(square, square).parts]

    return ComplexLanes(*repeat_while(lambda rest, *_: rest.differs(0), step, count, *z.like(1).parts, *z.parts)[1:3])


def _whole_power(z: ComplexLanes, exponent: Lanes) -> ComplexLanes:
    result = natural_power(z, abs(exponent))
    result = choose(exponent < 0, z.like(1) / result, result)
    for small in (1, 2, 3):  # multiplying by one would spoil infinities
        result = choose(exponent.equals(small), _small_power(z, small), result)
    return result


def _any_power(z: ComplexLanes, w: ComplexLanes) -> ComplexLanes:
    whole = w.imag.equals(0) & (abs(w.real) < _EXACT_POWERS) & w.real.equals(w.real.intrinsic("trunc"))
    result = _whole_power(z, whole.where(w.real, 0).convert("fptosi", "i32"))
    merged = ComplexLanes(*replaced_if((~whole).val, result.parts, lambda: _libm("power", z, w).parts, rare=False))
    result = choose(z.is_zero(), choose(w.real > 0, z.like(0), z.like(math.nan, math.nan)), merged)
    return choose(w.is_zero(), z.like(1), result)


def _power(z: ComplexLanes, w: ComplexLanes) -> ComplexLanes:
    """NumPy's power never fuses its products."""
    if w.imag.known == 0 and w.real.known in (1, 2, 3):
        return choose(z.is_zero(), z.like(0), _small_power(z, w.real.known))
    return by_lane("complex_power", _any_power, z, w)


Order = Callable[[Lanes, Lanes], Lanes]


def _ordered(strictly: Order, on_tie: Order, z: ComplexLanes, w: ComplexLanes) -> Lanes:
    decided = strictly(z.real, w.real) & z.imag.compare("ord", w.imag)
    return decided | (z.real.equals(w.real) & on_tie(z.imag, w.imag))


def _extreme(order: str, keeps_nan: bool, z: ComplexLanes, w: ComplexLanes) -> ComplexLanes:
    first = COMPLEX[order](z, w)
    assert isinstance(first, Lanes)
    return choose((z if keeps_nan else w).is_nan() | first, z, w)


COMPLEX: dict[str, Callable[..., Lanes | ComplexLanes]] = {
    "add": lambda z, w: ComplexLanes(z.real + w.real, z.imag + w.imag),
    "subtract": lambda z, w: ComplexLanes(z.real - w.real, z.imag - w.imag),
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": _power,
    "negative": operator.neg,
    "conjugate": lambda z: ComplexLanes(z.real, -z.imag),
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
    "isnan": ComplexLanes.is_nan,
    "isinf": ComplexLanes.is_infinite,
    "isfinite": ComplexLanes.is_finite,
    **{
        name: partial(_math, name)
        for name in "sqrt exp log sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh".split()
    },
}
