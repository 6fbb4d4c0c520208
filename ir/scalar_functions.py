"""The functions that `ops.Elementwise` computes: their operands, results and costs."""

from __future__ import annotations

from typing import Literal

from jitfront.ir.types import BOOL, ScalarType
from jitfront.records import NamedTuple


class ScalarFunction(NamedTuple):
    """A scalar operation that means what NumPy's ufunc of its name means, on operands of one type.

    It never fails: integers wrap, integer division by zero gives 0, and `power` is never given a negative integer
    exponent.
    """

    arity: int  # 0 stands for two or more
    kinds: str  # the dtype kinds it takes
    result: str = "same"  # or "bool", or "real": the operand's type, or that of its parts
    cost: int = 1  # roughly, in vector additions

    def result_type(self, operand: ScalarType) -> ScalarType:
        return operand if self.result == "same" else BOOL if self.result == "bool" else operand.real


Function = Literal[
    "add", "multiply", "maximum", "minimum", "fmax", "fmin", "subtract", "divide", "floor_divide", "remainder",
    "fmod", "power", "negative", "sign", "conjugate", "absolute", "real", "imag", "bitwise_and", "bitwise_or",
    "bitwise_xor", "invert", "left_shift", "right_shift", "gcd", "equal", "not_equal", "less", "less_equal",
    "greater", "greater_equal", "isnan", "isinf", "isfinite", "signbit", "floor", "ceil", "trunc", "rint",
    "copysign", "sqrt", "exp", "log", "tanh", "sin", "cos", "tan", "sinh", "cosh", "arcsin", "arccos", "arctan",
    "arcsinh", "arccosh", "arctanh", "exp2", "expm1", "log2", "log10", "log1p", "cbrt", "arctan2", "hypot",
    "nextafter", "erf", "erfc", "add_overflows", "subtract_overflows", "multiply_overflows", "strict_multiply",
    "strict_divide", "strict_absolute", "strict_square", "strict_power", "strict_sqrt", "strict_exp", "strict_log",
    "strict_tanh", "strict_sin", "strict_cos", "strict_tan", "strict_sinh", "strict_cosh", "strict_arcsin",
    "strict_arccos", "strict_arctan", "strict_arcsinh", "strict_arccosh", "strict_arctanh", "strict_exp2",
    "strict_expm1", "strict_log2", "strict_log10", "strict_log1p", "strict_cbrt", "strict_erf", "strict_erfc",
    "strict_arctan2", "strict_hypot", "erfcx", "lgamma", "digamma", "polygamma1", "polygamma2", "polygamma3",
    "i0e", "i1e",
    "polygamma4",
]  # fmt: skip
"""The keys of `ELEMENTWISE`."""

GAMMA_FAMILY: tuple[Function, ...] = ("lgamma", "digamma", "polygamma1", "polygamma2", "polygamma3", "polygamma4")
"""The logarithm of the size of the gamma function, which is infinite at a pole, and then its derivatives in turn."""


def _table(names: str, rule: ScalarFunction) -> dict[str, ScalarFunction]:
    return dict.fromkeys(names.split(), rule)


ELEMENTWISE: dict[str, ScalarFunction] = {
    **_table("add multiply maximum minimum fmax fmin", ScalarFunction(2, "biufc")),
    **_table("subtract", ScalarFunction(2, "iufc")),
    **_table("divide", ScalarFunction(2, "fc", cost=6)),
    **_table("floor_divide remainder fmod", ScalarFunction(2, "iuf", cost=30)),
    **_table("power", ScalarFunction(2, "iufc", cost=80)),
    **_table("negative sign conjugate", ScalarFunction(1, "iufc")),
    **_table("absolute", ScalarFunction(1, "biufc", "real")),
    **_table("real imag", ScalarFunction(1, "c", "real", cost=0)),
    **_table("bitwise_and bitwise_or bitwise_xor", ScalarFunction(2, "biu")),
    **_table("invert", ScalarFunction(1, "biu")),
    **_table("left_shift right_shift", ScalarFunction(2, "iu")),
    **_table("gcd", ScalarFunction(2, "iu", cost=200)),
    **_table("equal not_equal less less_equal greater greater_equal", ScalarFunction(2, "biufc", "bool")),
    **_table("isnan isinf isfinite", ScalarFunction(1, "fc", "bool")),
    **_table("signbit", ScalarFunction(1, "f", "bool")),
    **_table("floor ceil trunc rint", ScalarFunction(1, "f")),
    **_table("copysign", ScalarFunction(2, "f")),
    **_table("sqrt", ScalarFunction(1, "fc", cost=8)),
    **_table("exp log tanh", ScalarFunction(1, "fc", cost=25)),
    **_table("sin cos tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh", ScalarFunction(1, "fc", cost=60)),
    **_table("exp2 expm1 log2 log10 log1p cbrt", ScalarFunction(1, "f", cost=60)),
    **_table("arctan2 hypot nextafter", ScalarFunction(2, "f", cost=60)),
    # Not ufuncs: as in Python's `math`.
    **_table("erf erfc", ScalarFunction(1, "f", cost=60)),
    # Not ufuncs: `exp(x * x) * erfc(x)`, and the others as in `special_values.py`.
    **dict.fromkeys(("erfcx", "i0e", "i1e", *GAMMA_FAMILY), ScalarFunction(1, "f", cost=70)),
    # Not ufuncs: whether the exact result of two i64 lies outside i64.
    **_table("add_overflows subtract_overflows multiply_overflows", ScalarFunction(2, "i", "bool")),
}


_STRICT_RULES = {
    **_table("multiply", ScalarFunction(2, "c")),
    **_table("divide", ScalarFunction(2, "c", cost=6)),
    **_table("absolute", ScalarFunction(1, "c", "real", cost=60)),
    **_table("square", ScalarFunction(1, "f", cost=4)),
    **_table("power", ScalarFunction(2, "fc", cost=80)),
    **_table("sqrt", ScalarFunction(1, "c", cost=60)),
    **_table("exp log tanh", ScalarFunction(1, "fc", cost=60)),
    **_table("sin cos tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh", ScalarFunction(1, "fc", cost=60)),
    **_table("exp2 expm1 log2 log10 log1p cbrt erf erfc", ScalarFunction(1, "f", cost=60)),
    **_table("arctan2", ScalarFunction(2, "f", cost=60)),
    **_table("hypot", ScalarFunction(0, "f", cost=60)),
}

STRICT = {f"strict_{name}": name for name in _STRICT_RULES}
"""Each strict operation, and the function that it computes, whose derivative it has.

It takes f64 or c128, and gives the very bits that the running CPython does: by the operator, or by `math` or `cmath`.
`strict_square` is `x ** 2`, which is not always `x * x`. Where CPython raises, a real result is NumPy's and a complex
one is not finite. `cmath`'s functions of a number that is not finite may give anything, and a complex power may give
any number that is not finite if one of its steps does.
"""

ELEMENTWISE.update({name: _STRICT_RULES[function] for name, function in STRICT.items()})


def function_named(name: str) -> Function:
    """For a name that is computed, as from a ufunc's."""
    assert name in ELEMENTWISE, name
    return name  # type: ignore[return-value]
