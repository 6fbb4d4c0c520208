"""Python's own numbers against the running CPython, bit for bit.

NUMBERS=100000 draws more random operands than the usual few hundred, and SEED others.
"""

import cmath
import functools
import itertools
import math
import os
import random
import runpy
import sys
import warnings

import numpy as np
import pytest
from observe import outcome

from jitfront import explain, jit, load_ir, save_ir
from jitfront.codegen.llvm import backend

COUNT, SEED = int(os.environ.get("NUMBERS", 400)), int(os.environ.get("SEED", 0))

_SIZES = [0.0, 5e-324, 3e-309, sys.float_info.min, 1e-160, 0.1, 0.5, 1.0, 1.5, 2.0, 3.0, 100.0, 709.5, 710.3, 2.0**53]
_SIZES += [2.0**63, 1e155, 1e308, sys.float_info.max, math.inf]
_PARTS = [0.0, -0.0, 1.0, -2.0, 1e308, math.inf, -math.inf, math.nan]
_INTS = [0, 1, 2, 3, 10, 63, 64, 101, 2**31, 2**53 + 1, 2**63 - 1]
SPECIAL = {
    bool: [False, True],
    int: [*_INTS, *(-n for n in _INTS[1:]), -(2**63)],
    float: [*_SIZES, *(-x for x in _SIZES), math.nan],
    complex: [complex(*pair) for pair in itertools.product(_PARTS, _PARTS)],
}


def drawn(cls, rng):
    if cls in (complex, np.complex128):
        return cls(complex(drawn(float, rng), drawn(float, rng)))
    if cls in (float, np.float64):
        scale = rng.choice([1, 1, 1, 4, 4, 40, 800, 2.0 ** rng.randrange(-1074, 1024)])
        return cls(rng.choice(SPECIAL[float]) if rng.random() < 0.05 else rng.uniform(-1, 1) * scale)
    return cls(rng.getrandbits(rng.choice([1, 3, 7, 20, 62])) * rng.choice([1, 1, -1]))


def operands(classes):
    rng = random.Random(SEED)
    plain = [next(base for base in SPECIAL if issubclass(cls, base)) for cls in classes]
    special = list(itertools.product(*([cls(x) for x in SPECIAL[base]] for cls, base in zip(classes, plain))))
    special = rng.sample(special, min(len(special), 10 * COUNT))
    return special + [tuple(drawn(cls, rng) for cls in classes) for _ in range(COUNT)]


def exactly(function, *arguments):
    """`repr` tells all floats apart, NaNs aside, and shows the types."""
    with warnings.catch_warnings(action="ignore"):
        return repr(outcome(function, *arguments))


def runs_python(function, *arguments):
    frames = []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return bool(frames)


@pytest.fixture
def define(tmp_path):
    def from_source(source):
        path = tmp_path / f"program{len(list(tmp_path.iterdir()))}.py"
        path.write_text(source)
        return runpy.run_path(str(path), {"math": math, "cmath": cmath, "np": np})["f"]

    return from_source


def calls(module, names, arguments="x"):
    return [f"{module}.{name}({arguments})" for name in names.split()]


def operators(symbols):
    return [f"x {symbol} y" for symbol in symbols.split()]


REAL_FUNCTIONS = calls("math", "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p")
REAL_FUNCTIONS += calls("math", "log2 sin sinh sqrt tan tanh fabs")
POWERS = [f"x ** {exponent}" for exponent in (0, 1, 2, 3, 7, 32, 33, -1, -2, 0.5, -0.5, 1.5, 0.3)]
POWERS += ["2 ** x", "10.0 ** x", "math.pow(x, 2)", "math.pow(x, 0.5)", "math.pow(2, x)"]
COMPLEX_FUNCTIONS = calls("cmath", "acos acosh asin asinh atan atanh cos cosh exp log log10 sin sinh sqrt tan tanh")
COMPARISONS, FIELD = operators("== != < <= > >="), operators("+ - * / **")
ARITHMETIC = [*FIELD, *operators("// %"), "divmod(x, y)"]
ROUNDINGS = [*calls("math", "ceil floor trunc"), "round(x)", "int(x)", "round(x, 2)", "round(x, -1)"]
SUMS = ["sum([x, y, z, x, y])", "sum((x, z, y), z)", "sum([z, 0.1, 3, y, True, x, 0.3])", "math.prod([x, y, z])"]

CASES = {
    "math": ([float], REAL_FUNCTIONS),
    "powers": ([float], POWERS),
    "parts of floats": (
        [float],
        [*ROUNDINGS, *calls("math", "degrees radians frexp modf gamma lgamma isnan isinf isfinite hypot"), "-x"]
        + ["abs(x)", "x.is_integer()", "complex(x)", "bool(x)"],
    ),
    "floats": (
        [float, float],
        [*ARITHMETIC, *COMPARISONS, *calls("math", "atan2 copysign fmod hypot log pow isclose", "x, y")]
        + ["min(x, y)", "max(x, y)", "cmath.rect(x, y)", "complex(x, y)", "abs(complex(x, 1e-9)) > y"],
    ),
    "three floats": (
        [float] * 3,
        [*SUMS, "math.hypot(x, y, z)", "math.dist((x, y), (z, x))", "math.fsum([x, y, z])", "x * y + z"],
    ),
    "int": (
        [int],
        [*ROUNDINGS, *calls("math", "log log2 log10 sqrt isqrt"), "-x", "~x", "abs(x)", "float(x)", "x ** -2"]
        + ["x ** 3", "x.bit_length()", "x.bit_count()", "math.factorial(x % 30 - 1)"],
    ),
    "ints": (
        [int, int],
        [*operators("+ - * / // % >> & | ^"), *calls("math", "gcd lcm log", "x, y"), "x ** (y % 70 - 3)"]
        + ["x << y % 70 - 1", "pow(x, y, 1000003)", "pow(7, x, y)", "round(x, y % 22 - 20)"]
        + calls("math", "comb perm", "x, y % 9 - 1"),
    ),
    "int and float": ([int, float], [*ARITHMETIC, *COMPARISONS, "max(x, y)", "math.ldexp(y, x)", "round(y, x)"]),
    "float and int": ([float, int], [*ARITHMETIC, *COMPARISONS, "min(x, y)"]),
    "bools": ([bool, bool], [*ARITHMETIC, *operators("<< & | ^ <"), "-x", "abs(x)", "round(x)", "math.floor(x)"]),
    "cmath": ([complex], [*COMPLEX_FUNCTIONS, *calls("cmath", "phase polar isnan isinf isfinite")]),
    "complex": (
        [complex],
        [*(f"x ** {n}" for n in (0, 1, 2, 3, 100, 105, -1, -5, 0.5, 1j)), "abs(x)", "-x", "x.conjugate()", "2 ** x"],
    ),
    "complex numbers": ([complex, complex], [*FIELD, "x == y", "x < y", "x // y"]),
    "complex and float": (
        [complex, float],
        [*FIELD, "x == y", "abs(x) > y", "y >= abs(x)", "abs(x) <= 1", "abs(x) < math.hypot(x.real, x.imag)"],
    ),
    "float and complex": ([float, complex], [*FIELD, "x != y"]),
    "complex and int": ([complex, int], [*FIELD, "x == y", "y / x"]),
    "complex sums": ([complex, float, complex], SUMS),
    "NumPy's floats": ([np.float64, np.float64], ["x ** 2", "x ** 3", "x ** -1", "x ** 0.5", "x ** y", "2.0 ** y"]),
    "NumPy's complex numbers": (
        [np.complex128, np.complex128],
        ["x * y", "x / y", "x ** 2", "abs(x)", "abs(x) < abs(y)", "abs(x) > 2"],
    ),
    "mixed sums": ([float, np.float64, float], SUMS),
}


@pytest.mark.parametrize(
    ("case", "mode"), [*zip(CASES, itertools.cycle(["PSJit", "PIJit"]))], ids=lambda name: name.replace(" ", "_")
)
def test_values_and_errors(case, mode, define, monkeypatch):
    monkeypatch.setattr("jitfront.dispatch.tiering.FREE_EXITS", math.inf)  # most of these operands are unusual
    classes, expressions = CASES[case]
    branches = (f"    if k == {k}:\n        return {expression}\n" for k, expression in enumerate(expressions))
    plain = define(f"def f(k, {', '.join('xyz'[: len(classes)])}):\n{''.join(branches)}")
    jitted, wrong = jit(plain, mode=mode, dynamic=True), {}
    for k, expression in enumerate(expressions):
        for given in operands(classes):
            if (want := exactly(plain, k, *given)) != (got := exactly(jitted, k, *given)):
                wrong.setdefault(expression, f"{given}: {want}, not {got}")
        usual = [cls(0.625 if issubclass(cls, float | complex) else 3) for cls in classes]
        if "raised" not in exactly(plain, k, *usual):
            assert not runs_python(jitted, k, *usual), expression
    assert not wrong, "\n".join(map(str, wrong.items()))


@functools.cache
def angles():
    return np.random.default_rng(SEED).uniform(0.01, 1.5, 50 * COUNT)


LOOPS = {
    "kernel": "for i in range(len(a)):\n        x = float(a[i])\n        out[i] = {}",
    "branches": "for i in range(len(a)):\n        if (x := float(a[i])) > 0.1:\n            out[i] = {}",
    "total": "for i in range(1, len(a)):\n        x = float(a[i])\n        out[i] = out[i - 1] * 0.001 + ({})",
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    "expression",
    [
        "math.tanh(x) + math.erf(x) * math.atan2(x, 0.3) - math.hypot(x, 0.7)",
        "math.sin(x) * math.cos(x) + math.exp(x) - math.log(x)",
        "(x**2 - x * x) + (x**0.5 - math.sqrt(x)) + (x**-1 - 1 / x) + (x**3 - x * x * x) + (2**x - math.exp2(x))",
        "(a[i] ** 2 - x**2) + (a[i] ** 3 - x * x * x)",
        "(complex(x, 0.3) * complex(0.7, x)).real + abs(complex(x, 1.1))",
        "((a[i] + 0.3j) * (a[i] - 1.7j)).real + abs(a[i] + 1.1j) + ((a[i] + 0.9j) ** 2).real",
    ],
    ids=["functions", "checked", "powers", "NumPy's powers", "complex", "NumPy's complex"],
)
def test_loops_keep_the_bits(loop, expression, define, mode):
    plain = define(f"def f(a):\n    out = np.zeros(len(a))\n    {LOOPS[loop].format(expression)}\n    return out")
    assert jit(plain, mode=mode, fullgraph=True)(angles()).tobytes() == plain(angles()).tobytes()


def test_a_value_that_only_llvm_knows_is_not_folded_otherwise(mode):
    def powers(a):
        results, exponent = np.empty((len(a), 4)), 0.5
        for k in range(4):
            for i in range(len(a)):
                results[i, k] = float(a[i]) ** exponent
            exponent *= -2
        return results

    assert jit(powers, mode=mode, fullgraph=True)(angles()).tobytes() == powers(angles()).tobytes()


@pytest.mark.parametrize(
    "statement",
    [
        "total += math.sqrt(float(x) ** 2 - x**2)",
        "total += x**2 - float(x) ** 2",
        "if x**2 > x * x: total += 1",
        "total += int((previous - x * x) * 1e20) if i % 2 else 0; previous = a[(i + 1) % len(a)] ** 2",
    ],
)
def test_the_square_of_an_element_is_exact_where_that_can_matter(statement, define, mode):
    plain = define(
        f"def f(a):\n    total = previous = 0\n    for i, x in enumerate(a):\n        {statement}\n    return total"
    )
    assert jit(plain, mode=mode, fullgraph=True)(angles()) == plain(angles())


def test_elsewhere_in_a_loop_it_is_a_product(mode):
    def squares(a, out):
        for i in range(len(a)):
            out[i] = a[i] ** 2

    jit(squares, mode=mode, fullgraph=True)(angles(), out := np.empty_like(angles()))
    assert np.array_equal(out, angles() * angles())


def test_fastmath_keeps_vector_math():
    def waves(a, out):
        for i in range(len(a)):
            out[i] = math.log(a[i]) + math.sin(a[i]) ** 2

    a, out = np.linspace(1, 2, 5000), np.empty(5000)
    kernels = explain(jit(waves, fullgraph=True, fastmath=True), a, out).kernels
    assert any({"log", "sin"} <= set(kernel.operations) and kernel.lanes > 1 for kernel in kernels)


def test_a_loop_that_calls_the_c_library_still_uses_threads():
    def waves(a, out):
        for i in range(len(a)):
            out[i] = math.log(a[i]) + math.sin(a[i])

    a = np.linspace(1, 2, 100_000)
    jitted, expected, actual = jit(waves, fullgraph=True), np.empty_like(a), np.empty_like(a)
    assert "loop: threads" in str(explain(jitted, a, actual))
    waves(a, expected)
    jitted(a, actual)
    assert np.array_equal(actual, expected)


def test_a_saved_graph_keeps_the_bits(tmp_path):
    def mixed(x):
        return math.sin(x) ** 2, math.hypot(x, 0.3, 2), cmath.acos(x * 1j + 0.5) / complex(x, 2) ** 1.5

    save_ir(jit(mixed, input_signature=[float]), tmp_path / "mixed.jfir")
    loaded = load_ir(tmp_path / "mixed.jfir")
    assert all(loaded(x) == mixed(x) for x in angles().tolist())


def test_a_cpu_without_fused_multiply_add_gives_the_same(monkeypatch):
    def lengths(a):
        return [(math.hypot(x, 0.3, x * x), float(x) ** 3) for x in a]

    cpu, _ = backend.host()
    monkeypatch.setattr(backend, "host", lambda: (cpu, ""))
    assert jit(lengths, fullgraph=True, cache=False)(angles()) == lengths(angles())


ODD = [None, "1", True, 1.5, 2j, np.float32(1.5), np.uint8(255), np.array([2])]


@pytest.mark.parametrize(
    "expression",
    [
        *("math.sin(x)", "math.log(2.5, x)", "math.floor(x)", "math.factorial(x)", "cmath.sqrt(x)", "round(15, x)"),
        *("int.bit_count(x)", "float.is_integer(x)", "float.conjugate(x)", "sum([x, x], x)", "pow(2, x, 5)"),
    ],
)
def test_arguments_of_other_types(expression, define):
    for x in ODD:
        plain = define(f"def f(x):\n    return {expression}")
        assert exactly(jit(plain), x) == exactly(plain, x), x


def test_rounding_up_to_infinity_reaches_its_handler(mode):
    def rounded(x):
        try:
            return round(x, -308)
        except OverflowError:
            return 0.0

    jitted = jit(rounded, mode=mode, fullgraph=True)
    assert [jitted(x) for x in (1e300, 1.2e308, 1.7e308)] == [0.0, 1e308, 0.0]
