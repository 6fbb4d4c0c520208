"""What each operation means. Attributes are literals: None, bool, int, str, and tuples of them. The one exception is
the `function` of a `call`, which is a graph.

A *kernel* is a `map`, `fill` or `reduce`. Its region takes one i64 index per axis, holds only scalar operations,
`load` and nested `reduce`s, ends in `yield`, and cannot fail: every load in it is in bounds, and the size of a
nested `reduce` is defined outside the outermost kernel.

A *materialisation* says how to build a Python object from an operation's operands, counted from 0:

    ("value", k)           operand k as a NumPy scalar, an array, or the object that it is
    ("python", k)          operand k, a bool, i64, f64 or c128, as a Python number
    ("tuple", *items)      likewise "list", and "dict" with keys and values in turn
    ("call", f, *items)    the result of calling f; it may raise
    ("choice", k, *items)  only the item that operand k, an i64, selects
    ("rows", k, item)      a list with an item per row of operand k; in `item`, the row's fields are numbered on from
                           the last operand (or enclosing field). One list gives one object within a materialisation.
    ("last_rows", k, item) likewise, for a list that is never written again: it gives that object from now on

An array that came from `unbox`, `alloc` or `map` is a *root*: it always becomes the same object, also after passing
through jumps, lists and `sized`. Any other array becomes a new view of its buffer.
"""

from __future__ import annotations

import enum
from typing import Any

from jitfront.ir.records import dataclass

Materialisation = tuple[Any, ...]


class Effect(enum.Enum):
    PURE = enum.auto()  # depends on its operands alone: may be shared or dropped
    READS = enum.auto()  # reads memory, or makes something with an identity: may be dropped if unused
    WRITES = enum.auto()  # writes to the array or list that is its first operand
    PYTHON = enum.auto()  # may raise, and read or write any array that Python can reach
    CONTROL = enum.auto()  # has the effects of its region, or leaves the function
    TERMINATOR = enum.auto()


@dataclass(frozen=True)
class Elementwise:
    """A scalar operation that means what NumPy's ufunc of its name means, on operands of one type.

    It never fails: integers wrap, integer division by zero gives 0, and `power` is never given a negative integer
    exponent.
    """

    arity: int  # 0 stands for two or more
    kinds: str  # the dtype kinds it takes
    result: str = "same"  # or "bool", or "real": the operand's type, or that of its parts
    cost: int = 1  # roughly, in vector additions


def _table(names: str, rule: Elementwise) -> dict[str, Elementwise]:
    return dict.fromkeys(names.split(), rule)


ELEMENTWISE: dict[str, Elementwise] = {
    **_table("add multiply maximum minimum fmax fmin", Elementwise(2, "biufc")),
    **_table("subtract", Elementwise(2, "iufc")),
    **_table("divide", Elementwise(2, "fc", cost=6)),
    **_table("floor_divide remainder fmod", Elementwise(2, "iuf", cost=30)),
    **_table("power", Elementwise(2, "iufc", cost=80)),
    **_table("negative sign conjugate", Elementwise(1, "iufc")),
    **_table("absolute", Elementwise(1, "biufc", "real")),
    **_table("real imag", Elementwise(1, "c", "real", cost=0)),
    **_table("bitwise_and bitwise_or bitwise_xor", Elementwise(2, "biu")),
    **_table("invert", Elementwise(1, "biu")),
    **_table("left_shift right_shift", Elementwise(2, "iu")),
    **_table("gcd", Elementwise(2, "iu", cost=200)),
    **_table("equal not_equal less less_equal greater greater_equal", Elementwise(2, "biufc", "bool")),
    **_table("isnan isinf isfinite", Elementwise(1, "fc", "bool")),
    **_table("signbit", Elementwise(1, "f", "bool")),
    **_table("floor ceil trunc rint", Elementwise(1, "f")),
    **_table("copysign", Elementwise(2, "f")),
    **_table("sqrt", Elementwise(1, "fc", cost=8)),
    **_table("exp log tanh", Elementwise(1, "fc", cost=25)),
    **_table("sin cos tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh", Elementwise(1, "fc", cost=60)),
    **_table("exp2 expm1 log2 log10 log1p cbrt", Elementwise(1, "f", cost=60)),
    **_table("arctan2 hypot nextafter", Elementwise(2, "f", cost=60)),
    # Not ufuncs: as in Python's `math`.
    **_table("erf erfc", Elementwise(1, "f", cost=60)),
    # Not ufuncs: whether the exact result of two i64 lies outside i64.
    **_table("add_overflows subtract_overflows multiply_overflows", Elementwise(2, "i", "bool")),
}

_STRICT_RULES = {
    **_table("multiply", Elementwise(2, "c")),
    **_table("divide", Elementwise(2, "c", cost=6)),
    **_table("absolute", Elementwise(1, "c", "real", cost=60)),
    **_table("square", Elementwise(1, "f", cost=4)),
    **_table("power", Elementwise(2, "fc", cost=80)),
    **_table("sqrt", Elementwise(1, "c", cost=60)),
    **_table("exp log tanh", Elementwise(1, "fc", cost=60)),
    **_table("sin cos tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh", Elementwise(1, "fc", cost=60)),
    **_table("exp2 expm1 log2 log10 log1p cbrt erf erfc", Elementwise(1, "f", cost=60)),
    **_table("arctan2", Elementwise(2, "f", cost=60)),
    **_table("hypot", Elementwise(0, "f", cost=60)),
}

STRICT = {f"strict_{name}": name for name in _STRICT_RULES}
"""Each strict operation, and the function that it computes, whose derivative it has.

It takes f64 or c128, and gives the very bits that the running CPython does: by the operator, or by `math` or `cmath`.
`strict_square` is `x ** 2`, which is not always `x * x`. Where CPython raises, a real result is NumPy's and a complex
one is not finite. `cmath`'s functions of a number that is not finite may give anything, and a complex power may give
any number that is not finite if one of its steps does.
"""

ELEMENTWISE.update({name: _STRICT_RULES[function] for name, function in STRICT.items()})

REDUCERS = ("add", "multiply", "maximum", "minimum")


@dataclass(frozen=True)
class Rule:
    effect: Effect
    meaning: str


_PURE, _READS, _WRITES, _PYTHON, _CONTROL, _TERMINATOR = Effect

OPS: dict[str, Rule] = {
    **{name: Rule(_PURE, f"numpy.{name}") for name in ELEMENTWISE if name not in STRICT},
    **{name: Rule(_PURE, f"{function}, as CPython computes it") for name, function in STRICT.items()},
    # Scalars
    "cast": Rule(_PURE, "(x) -> x.astype(the result's type). A float out of an integer's range gives some integer"),
    "select": Rule(_PURE, "(condition, a, b) -> a if condition else b, for scalars"),
    "complex": Rule(_PURE, "(real, imaginary) -> the complex number"),
    "bounded": Rule(_PURE, "(x) {low, high} -> x, an i64 that is known to lie in low..high"),
    "broadcast": Rule(_PURE, "(m, n) -> n if m == 1 else m, for sizes that are known to broadcast"),
    "stretch": Rule(_PURE, "(index, size) -> 0 if size == 1 else index: where a broadcast operand is read"),
    # Arrays. Sizes and indices are i64 and already checked.
    "alloc": Rule(_READS, "(*sizes) {zeroed} -> a new dense array. May raise MemoryError, as may `map`"),
    "map": Rule(_READS, "(*sizes) kernel -> a new dense array of what the region yields"),
    "fill": Rule(_WRITES, "(array, *its sizes) kernel: stores what the region yields, as if all loads came first"),
    "reduce": Rule(
        _READS,
        "(*sizes) {kind: one of REDUCERS} kernel -> the yields combined in any fixed order; the last axis is the"
        " innermost. With no elements: 0, 1, the type's lowest or its highest value. maximum and minimum keep NaN",
    ),
    "view": Rule(
        _PURE,
        "(base, *sizes, *starts, *steps) {links, readonly} -> a view. There is a size per axis of the result, a start"
        " per axis of base, and a step per link (result axis, base axis), which adds step * index to that base axis."
        " The starts of an empty view may lie outside base",
    ),
    "reshape": Rule(_READS, "(array, *sizes) -> the elements in C order: a view where NumPy gives one, else a copy"),
    "part": Rule(_PURE, "(array) {imaginary} -> a view of the real or imaginary parts"),
    "sized": Rule(_PURE, "(array, *sizes) -> the same array, known to have these sizes. Its type may drop `dense`"),
    "dim": Rule(_PURE, "(array) {axis} -> its size"),
    "stride": Rule(_PURE, "(array) {axis} -> its stride in bytes"),
    "writeable": Rule(_PURE, "(array) -> whether it may be written"),
    "apart": Rule(
        _PURE,
        "(*arrays) {written} -> whether the bytes spanned by each of the first `written` lie outside those of every"
        " other",
    ),
    "load": Rule(_READS, "(array, *indices) -> the element"),
    "store": Rule(_WRITES, "(array, value, *indices)"),
    "gufunc": Rule(
        _WRITES,
        "(output, *inputs) {name: 'module:attribute'} -> bool: runs NumPy's own inner loop for these element types"
        " once, on arrays that have exactly its core dimensions (optional ones included) and do not overlap the"
        " output. The result says whether the loop raised the floating-point 'invalid' flag. A ufunc with no core"
        " dimensions may run along an output of one axis, with inputs of that shape or of no axis. Several outputs"
        " are the rows of `output`",
    ),
    # Lists. Indices are already checked.
    "list_new": Rule(_READS, "() -> an empty list"),
    "list_length": Rule(_READS, "(list) -> its number of rows"),
    "list_get": Rule(_READS, "(list, index) -> the row's fields"),
    "list_set": Rule(_WRITES, "(list, index, *fields)"),
    "list_append": Rule(_WRITES, "(list, *fields). May raise MemoryError"),
    "list_reserve": Rule(_WRITES, "(list, count): makes room for `count` rows in all, or raises MemoryError at once"),
    "list_truncate": Rule(_WRITES, "(list, length): drops the rows from length on"),
    # Python objects
    "same": Rule(_PURE, "(a, b) -> a is b, for two objects, lists or arrays (views: if all their parts agree)"),
    "box": Rule(
        _READS, "(*values) {materialisation} -> the object, whose calls have no side effect"
    ),
    "pycall": Rule(_PYTHON, "(*values) {materialisation} -> the object, from a materialisation that may do anything"),
    "read": Rule(
        _READS,
        "(holder, key, default) {kind} -> an object, or default if there is none. It runs no Python code. Kinds:"
        " 'global': from the globals, then the builtins, of a function; 'attribute': as object.__getattribute__;"
        " 'class': from the dict of a class or its bases, with no descriptor applied; 'item': from a dict; 'index':"
        " from a list or tuple (or subclass), at key, an i64 that is not negative",
    ),
    "has_type": Rule(_READS, "(object, class) -> type(object) is class"),
    "length": Rule(_READS, "(object) -> the length of a list, tuple, dict or str"),
    "equals": Rule(_READS, "(object, constant) -> whether it has the constant's exact type and equals it"),
    "matches": Rule(
        _READS,
        "(object) {type: as text, python, writeable} -> whether `unbox` can give that type. A scalar must be of exactly"
        " the Python (an int: within i64) or NumPy class. An array must be one that `types.array_type` accepts, of that"
        " element, rank and writeability, and dense in that order if the type is dense; if not, the strides of its"
        " axes that move must not grow along the order",
    ),
    "unbox": Rule(_READS, "(object) {python, writeable} -> the scalar or array, from an object that `matches`"),
    "unchanged": Rule(
        _READS,
        "(array) -> False if it is a root whose object no longer has its data, dtype, shape, strides and writeability",
    ),
    "may_finalise": Rule(
        _CONTROL,
        "(object) -> whether dropping it from its holder may run Python code, as a `__del__` or a weak reference's"
        " callback does, or whether that held for any object that this call has asked about",
    ),
    "outdated": Rule(
        _READS,
        "(*values) {materialisation, number, optional} -> False, but now and then in a long call whether that gives True."
        " It looks for changes by other threads. If it is `optional`, a pass may make it False",
    ),
    "float_errors_ignored": Rule(_READS, "() -> whether numpy.errstate is 'ignore' or 'warn' for every kind of error"),
    "float_warnings_wanted": Rule(
        _READS,
        "() -> whether a filter makes a RuntimeWarning an error or always shows it, and numpy.errstate does not ignore"
        " everything",
    ),
    # Control
    "block": Rule(_CONTROL, "() region -> the values of the `break` that leaves it"),
    "if": Rule(_CONTROL, "(condition) region: runs the region, which never falls through, if condition holds"),
    "loop": Rule(_CONTROL, "(*initial) region(*carried): repeats on `continue`. It is a terminator"),
    "for": Rule(
        _CONTROL,
        "(count, *initial) region(index, *carried) -> the carried values after `count` (at least 0) turns, each ended"
        " by `continue`. With {independent=True} the turns may run in any order or at once, and one that jumps out"
        " leaves any of the others done, in part or in whole. False marks a loop that is rarely reached",
    ),
    "call": Rule(
        _PYTHON,
        "(*arguments) {function} -> (True, *what the graph gives), or False and placeholders if it ends in `exit`. The"
        " graph sees only its arguments, and ends in `give`, `raise` or `exit`",
    ),
    "recursion_limit": Rule(_READS, "() -> sys.getrecursionlimit()"),
    "stack_is_low": Rule(_READS, "() -> whether the thread is in the last quarter of its stack"),
    "guard": Rule(_CONTROL, "(condition) {number}: unless it holds, the call misses. Comes before any side effect"),
    # Errors that the run-time raises: a failed allocation, a call to Python, or a signal handler such as Ctrl-C's
    "try_begin": Rule(_CONTROL, "(): an error up to the next `try_end` of this region goes there. They nest"),
    "try_end": Rule(
        _CONTROL,
        "(*arrays) -> whether there was an error. An `if` on that follows, its landing pad, which starts with"
        " `take_error` and uses nothing from after the `try_begin`. The arrays must exist here, and not be fused away",
    ),
    "take_error": Rule(_READS, "() -> the exception that led to this landing pad"),
    "poll": Rule(_CONTROL, "(): the place in a loop's own region where signal handlers run, in place of its head"),
    "check_signals": Rule(_CONTROL, "(): runs the handlers of the signals that have arrived"),
    "defer_signals": Rule(_CONTROL, "(): no signal handler runs up to the next `resume_signals` of this region"),
    "resume_signals": Rule(_CONTROL, "(): see `defer_signals`. A `fill` needs neither: it is never left half done"),
    # Jumps and ways out
    "break": Rule(_TERMINATOR, "(*values) target: leaves an enclosing block"),
    "continue": Rule(_TERMINATOR, "(*values) target: ends this turn of an enclosing loop or for"),
    "yield": Rule(_TERMINATOR, "(value): ends a kernel's region"),
    "return": Rule(_TERMINATOR, "(object): the function's result"),
    "give": Rule(_TERMINATOR, "(*values): the results of a `call`"),
    "plain": Rule(_TERMINATOR, "(): the call runs the plain function instead. Comes before any side effect"),
    "raise": Rule(
        _TERMINATOR,
        "(*values) {materialisation}: raises that exception",
    ),
    "exit": Rule(
        _TERMINATOR,
        "(*values) {materialisation: a call}: builds the function and its arguments, releases all native values, and"
        " returns what the call returns",
    ),
}

KERNELS = ("map", "fill", "reduce")


def is_terminator(name: str) -> bool:
    return name == "loop" or OPS[name].effect is Effect.TERMINATOR
