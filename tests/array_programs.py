"""A Hypothesis strategy for programs over dtypes, ranks, strides, overlap and control flow.

Whatever feeds a later step is exact in NumPy and in compiled code alike. Operations that may round in another way
(float sums, `exp`) only appear in the result, where they are compared with a tolerance.
"""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

DTYPES = ["f8", "f8", "i8", "f4", "i4", "u1", "?", "i1", "i2", "u2", "u4", "u8"]
LAYOUTS = ["C", "C", "F", "every other", "reversed", "read-only"]
NUMBERS = [0, 1, 2, 3, -1, -2, 5, 100, 300, 2**31, 2**62, 0.5, -1.5, 0.0, 1e30, True]
ARITHMETIC = ["+", "+", "-", "*", "*", "/", "//", "%"]
COMPARISONS = ["<", "<=", "==", "!=", ">", ">="]
BITS = ["&", "|", "^", ">>"]
UNARY = ["-{}", "abs({})", "np.square({})", "np.sign({})", "np.floor({})", "np.isnan({})", "{}.copy()", "{}.T"]
REARRANGING = [
    "np.roll({}, n)",
    "np.flip({})",
    "np.cumsum({}, -1)",
    "np.diff({})",
    "np.clip({}, 0, 2)",
    "np.sort({} + 0)",
    "np.zeros_like({})",
    "{}.astype(np.float32)",
    "({} > 1).astype(np.int16)",
    "{}.ravel()",
    "np.concatenate([{0}, {0}[::-1]])",
    "np.pad({}, 1)",
    "np.repeat({}, 2, 0)",
    "np.stack([{0}, {0}])[n % 2]",
    "{0}[{0} > 1]",
    "{}[[0, -1, 0]]",
    "({} != 0).sum(-1, keepdims=True)",
    "({} + 0).max(0, keepdims=True)",
]
RESULTS = ["{}", "{}", "{}", "abs({} / 3).sum()", "abs({} / 3).mean(0)", "np.tanh({} / 2)", "{}.argmax()", "{}.any(-1)"]


@dataclass
class Program:
    source: str
    arrays: list  # (dtype, layout, which earlier array it overlaps)
    shapes: list
    numbers: tuple
    dynamic: bool
    seed: int

    def arguments(self, shape):
        rng, made, buffers = np.random.default_rng(self.seed), [], []
        for dtype, layout, shares in self.arrays:
            values = rng.integers(-3, 7, 2 * int(np.prod(shape)) + 2) / (2 if dtype[0] == "f" else 1)
            if dtype[0] == "f" and self.seed % 4 == 0:
                values[rng.integers(len(values), size=2)] = rng.choice([np.nan, np.inf, -np.inf], 2)
            own = values.astype(dtype) if dtype[0] == "f" else values.astype(int).astype(dtype)
            buffers.append(own if shares is None else buffers[shares])
            flat = buffers[-1][self.seed % 3 if shares is not None else 0 :]
            flat = {"every other": flat[::2], "reversed": flat[::-1]}.get(layout, flat)[: int(np.prod(shape))]
            made.append(flat.reshape(shape, order="F" if layout == "F" else "C"))
            made[-1].flags.writeable = layout != "read-only"
        return (*made, *self.numbers)


class Writer:
    def __init__(self, draw, rank):
        self.draw, self.rank = draw, rank
        self.arrays, self.scalars, self.ints = ["a", "b"], ["x", "s"], ["n", "k"]
        self.lines = ["s = 0", "k = 1", "log = []"]

    def pick(self, options):
        return self.draw(st.sampled_from(options))

    def choose(self, *makers):
        return self.pick(makers)()

    def integer(self, depth=1):
        leaf = [lambda: self.pick(self.ints), lambda: str(self.pick([0, 1, -1, 2])), lambda: "len(a)"]
        compound = [
            lambda: (
                f"({self.integer(depth - 1)} {self.pick(['+', '-', '*', '//', '%', *BITS])} {self.integer(depth - 1)})"
            ),
            lambda: f"{self.pick(['min', 'max'])}({self.integer(depth - 1)}, {self.integer(depth - 1)})",
        ]
        return self.choose(*leaf, *(compound if depth else []))

    def index(self):
        return self.choose(
            lambda: f"{self.integer()} % 3 - 1", lambda: self.pick(["0", "-1"]), lambda: self.pick(self.ints)
        )

    def element(self):
        return f"{self.pick(['a', 'b'])}[{', '.join(self.index() for _ in range(self.rank))}]"

    def scalar(self, depth=1):
        leaf = [lambda: self.pick(self.scalars), lambda: repr(self.pick(NUMBERS)), self.element, self.integer]
        compound = [
            lambda: f"({self.scalar(depth - 1)} {self.pick(ARITHMETIC + COMPARISONS)} {self.scalar(depth - 1)})",
            lambda: f"{self.pick(['min', 'max'])}({self.scalar(depth - 1)}, {self.scalar(depth - 1)})",
            lambda: f"{self.pick(['abs', 'float', 'int', 'bool', '-'])}({self.scalar(depth - 1)})",
            lambda: f"({self.scalar(depth - 1)} if {self.condition()} else {self.scalar(depth - 1)})",
        ]
        return self.choose(*leaf, *(compound if depth else []))

    def condition(self):
        return self.choose(
            lambda: f"{self.scalar(0)} {self.pick(COMPARISONS)} {self.scalar(0)}",
            lambda: f"({self.pick(self.arrays)} > {self.scalar(0)}).any()",
            lambda: f"{self.pick(self.ints)} % 2 {self.pick(['and', 'or'])} not {self.scalar(0)}",
        )

    def window(self):
        """Slices that all have the same shape."""
        return self.pick(
            [
                [":", "::-1"],
                ["1:", ":-1", ":0:-1"],
                ["2:", "1:-1", ":-2"],
                ["..., 1:", "..., :-1"],
                ["n:", "n:", ":n", "::n"],
                [":1", "-1:"],
            ]
        )

    def array(self, window, depth=2):
        def operand():
            return self.choose(*[lambda: self.array(window, depth - 1)] * 2, lambda: self.scalar(0))

        leaf = lambda: f"{self.pick(self.arrays)}[{self.pick(window)}]"  # noqa: E731
        if not depth:
            return leaf()
        return self.choose(
            leaf,
            lambda: f"({self.array(window, depth - 1)} {self.pick(ARITHMETIC)} {operand()})",
            lambda: f"({operand()} {self.pick(ARITHMETIC + COMPARISONS + BITS[:1])} {self.array(window, depth - 1)})",
            lambda: f"np.where({leaf()} > 1, {self.array(window, depth - 1)}, {leaf()})",
            lambda: f"(np.{self.pick(['maximum', 'minimum'])}({leaf()}, {operand()}) + 0)",
            lambda: f"({self.pick(UNARY).format(self.array(window, depth - 1))})",
        )

    def statement(self, indent, depth, in_loop):
        def emit(text):
            self.lines.append("    " * indent + text)

        def nested(head, in_loop, variable=None):
            emit(head)
            self.ints += [variable] * 2 if variable else []
            for _ in range(self.pick([1, 1, 2])):
                self.statement(indent + 1, depth - 1, in_loop)
            self.ints = [name for name in self.ints if name != variable]

        def branch():
            nested(f"if {self.condition()}:", in_loop)
            if self.pick([False, True]):
                nested("else:", in_loop)

        def assign_array():
            whole = self.array([":", "::-1"])
            emit(f"t = {self.pick(['{}', '{}', self.pick(REARRANGING)]).format(whole)}")
            self.arrays += ["t"] if not indent else []

        def handled():
            nested("try:", in_loop)
            nested(f"except {self.pick(['IndexError', 'ValueError', 'ArithmeticError'])}:", in_loop)

        window, update = self.window(), self.pick(["=", "=", "+=", "-=", "*="])
        # Only exact casts: a float that is out of an integer's range has no defined result.
        safely = "np.clip(np.nan_to_num({}), 0, 100)" if update == "=" else "{}"
        simple = [
            lambda: emit(f"{self.pick(self.arrays)}[{self.pick(window)}] {update} {safely.format(self.array(window))}"),
            lambda: emit(f"{self.pick(self.arrays)}[{self.pick(window)}] += {self.array(window)}"),
            lambda: emit(f"{self.element()} = {self.scalar()} % 7 > 2"),
            lambda: emit(f"{self.element()} = {self.integer()}"),
            lambda: emit(f"s {update} {self.scalar()}"),
            lambda: emit(f"k {update} {self.integer()}"),
            lambda: emit(f"log.append({self.scalar()})"),
            lambda: emit(f"a[{self.pick(['a', 'b'])} > {self.scalar(0)}] {update} 2"),
            lambda: emit("a, b = b, a"),
            assign_array,
        ]
        jumps = [lambda: emit(f"if {self.condition()}: {self.pick(['break', 'continue', 'return s, log'])}")]
        compound = [
            branch,
            lambda: nested(
                f"for i{indent} in range({self.pick(['n', 'len(a)', '1, 4', 'n, -1, -2'])}):", True, f"i{indent}"
            ),
            lambda: nested(f"for x in {self.pick(['a', 'b'])}[{'0, ' * (self.rank - 1)}:3]:", True),
            handled,
        ]
        self.choose(*simple, *(jumps if in_loop else []), *(compound * 2 if depth else []))


@st.composite
def programs(draw):
    rank = draw(st.sampled_from([1, 2, 2, 3]))
    writer = Writer(draw, rank)
    for _ in range(draw(st.integers(1, 3))):
        writer.statement(0, 2, False)
    result = writer.pick(RESULTS).format(writer.array(writer.window(), 1))
    source = "def f(a, b, n, x):\n" + "".join(
        f"    {line}\n" for line in [*writer.lines, f"return {result}, s, k, log"]
    )
    dtypes = [writer.pick(DTYPES), writer.pick(DTYPES)]
    shares = writer.pick([None, None, 0])
    arrays = [(dtypes[0], writer.pick(LAYOUTS[:-1]), None), (dtypes[shares is None], writer.pick(LAYOUTS), shares)]
    sizes = st.sampled_from([3, 4, 5, 2, 1, 0, 9, 21])
    dynamic = draw(st.booleans())
    shapes = draw(st.lists(st.tuples(*[sizes] * rank), min_size=1 + dynamic, max_size=1 + 2 * dynamic))
    numbers = writer.pick([2, 1, 3, 0, -1]), writer.pick([1.5, -2.0, 0.0, 3, np.float32(0.25), np.int8(3)])
    return Program(source, arrays, shapes, numbers, dynamic, draw(st.integers(0, 99)))
