"""Operations on real floats."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from jitfront.codegen.llvm.arithmetic.lanes import C_NAMES, Lanes
from jitfront.codegen.system.host import HOST
from jitfront.ir.scalar_functions import GAMMA_FAMILY


def _basic(opcode: str, a: Lanes, b: Lanes) -> Lanes:
    return a.binary(f"{opcode} reassoc contract" if a.site.target.fastmath else opcode, b)


def _divmod(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """C's remainder, and whether its sign is not the divisor's."""
    rest = _math("fmod", a, b)
    return rest, rest.differs(0) & ((b < 0) ^ (rest < 0))


def _remainder(a: Lanes, b: Lanes) -> Lanes:
    rest, opposed = _divmod(a, b)
    return opposed.where(rest + b, rest).with_sign_of(b)


def _floor_divide(a: Lanes, b: Lanes) -> Lanes:
    rest, opposed = _divmod(a, b)
    near = (a - rest) / b
    near = opposed.where(near - 1, near)
    floor, ratio = near.intrinsic("floor"), a / b
    whole = (near - floor > 0.5).where(floor + 1, floor)
    return b.equals(0).where(ratio, near.equals(0).where(a.like(0).with_sign_of(ratio), whole))


def _extreme(beats: Callable[[Lanes, Lanes], Lanes], keeps_nan: bool, a: Lanes, b: Lanes) -> Lanes:
    """Of two zeros NumPy takes the second on x86."""
    if HOST.orders_zeros:
        name = "max" if beats is operator.gt else "min"
        return a.intrinsic(f"{name}imum" if keeps_nan else f"{name}imumnum", b)
    best = beats(a, b).where(a, b)  # one instruction
    if a.site.in_kernel:  # or LLVM merges the two tests, into a branch that the data decides
        best = best.intrinsic("arithmetic.fence")
    return (a if keeps_nan else b).is_nan().where(a, best)


def _math(name: str, *operands: Lanes) -> Lanes:
    from jitfront.codegen.llvm.arithmetic import math_functions  # many programs need none, and they are slow to load

    return math_functions.power(*operands) if name == "power" else math_functions.apply(name, *operands)


def _special(name: str, x: Lanes) -> Lanes:
    from jitfront.codegen.llvm.arithmetic import special

    return special.apply(name, x)


FLOAT: dict[str, Callable[..., Lanes]] = {
    **{name: partial(_math, name) for name in C_NAMES},
    **{name: partial(_special, name) for name in ("erfcx", "i0e", "i1e", *GAMMA_FAMILY)},
    "add": partial(_basic, "fadd"),
    "subtract": partial(_basic, "fsub"),
    "multiply": partial(_basic, "fmul"),
    "divide": partial(_basic, "fdiv"),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "maximum": partial(_extreme, operator.gt, True),
    "minimum": partial(_extreme, operator.lt, True),
    "fmax": partial(_extreme, operator.gt, False),
    "fmin": partial(_extreme, operator.lt, False),
    "negative": operator.neg,
    "absolute": abs,
    "conjugate": lambda a: a,
    "sign": lambda a: a.compare("one", 0).where(a.like(1).with_sign_of(a), abs(a)),
    "isnan": Lanes.is_nan,
    "isinf": Lanes.is_infinite,
    "isfinite": lambda a: abs(a) < math.inf,
    "signbit": Lanes.sign_bit,
    **{name: operator.methodcaller("intrinsic", name) for name in ("floor", "ceil", "trunc", "rint")},
    "copysign": Lanes.with_sign_of,
    "sqrt": Lanes.sqrt,
}
