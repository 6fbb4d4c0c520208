"""A class for each operation, with its meaning. Use them through the module, as in `isinstance(op, ops.Load)`.

In the text form `ListGet` is `list_get`. Attributes are literals: bool, int, str, and tuples of them. The one exception
is the `function` of a `call`, which is a graph.

A *kernel* is a `map`, `fill` or `reduce`. Its region takes one i64 index per axis, holds only scalar operations,
`load` and nested `reduce`s, ends in `yield`, and cannot fail: every load in it is in bounds, and the size of a
nested `reduce` is defined outside the outermost kernel.

A *materialisation* says how to build a Python object from an operation's operands, counted from 0:

    ("value", k)           operand k as a NumPy scalar, an array, or the object that it is
    ("python", k)          operand k, a bool, i64, f64 or c128, as a Python number
    ("tuple", *items)      likewise "list", and "dict" with keys and values in turn
    ("call", f, *items)    the result of calling f; it may raise
    ("choice", k, *items)  only the item that operand k, an i64, selects
    ("once", k, item)      the object that the first of these with the constant k has built. Later ones need no item
    ("rows", k, item)      a list with an item per row of operand k; in `item`, the row's fields are numbered on from
                           the last operand (or enclosing field). One list gives one object within a materialisation.
    ("last_rows", k, item) likewise, for a list that is never written again: it gives that object from now on
    ("table", k, empty, rows)
                           the dict or set `empty`, filled from a native one (`hash_tables.py`) whose slots are operand
                           k. `rows` or `last_rows` gives a tuple of the key, and a dict's value, for each entry.
    ("record", k)          operand k, as its `record_new` says. One record gives one object within a materialisation.
    ("last_record", k)     likewise, once no record or list is written again: each gives that object from now on

An array that came from `unbox`, `alloc` or `map` is a *root*: it always becomes the same object, also after passing
through jumps, lists and `sized`. Any other array becomes a new view of its buffer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, Self

from jitfront.ir.graph import Effect, Graph, Op, Region, Value
from jitfront.ir.scalar_functions import ELEMENTWISE as ELEMENTWISE
from jitfront.ir.scalar_functions import STRICT as STRICT
from jitfront.ir.scalar_functions import Function as Function
from jitfront.ir.scalar_functions import function_named as function_named

Materialisation = tuple[Any, ...]
Access = tuple[str | int, ...]
Links = tuple[tuple[int, int], ...]
Reducer = Literal["add", "multiply", "maximum", "minimum"]
ReadKind = Literal["global", "attribute", "class", "item", "index", "key", "value"]
Holder = Literal["list", "tuple", "instance", "slots", "cell", "set"]

_PURE, _READS, _WRITES, _PYTHON, _CONTROL, _TERMINATOR = Effect


# Scalars


class ScalarOp(Op, effect=_PURE):
    """The operations from scalars to one scalar."""


class Elementwise(ScalarOp):
    """One of the functions of `ELEMENTWISE`, which is also its name in the text form."""

    inputs: Sequence[Value]

    def __init__(self, function: Function, inputs: Sequence[Value]) -> None:
        self.name, self.operands, self.results, self.attributes = function, list(inputs), [], {}

    @property
    def function(self) -> Function:
        return self.name  # type: ignore[return-value]

    @property
    def left(self) -> Value:
        """The first input, which is the only one of a unary function."""
        return self.operands[0]

    @property
    def right(self) -> Value:
        return self.operands[1]


class WideWord(ScalarOp):
    """One word of the exact result of Python's operator on two ints, of which the first has `split` of the words.

    `words.py` says what those are. A shift's count is one word, and unsigned. A divisor's size is below 2**64, and 0
    counts as 1.
    """

    words: Sequence[Value]
    operator: str  # add, sub, mul, floordiv, mod, lshift or rshift
    split: int
    place: int


class Cast(ScalarOp):
    """As `astype` to the result's type. A float out of an integer's range gives some integer."""

    value: Value


class Bitcast(ScalarOp):
    """The same bits as another type of their size. Neither is a bool, a complex number or a record."""

    value: Value


class Select(ScalarOp):
    condition: Value
    if_true: Value
    if_false: Value


class Complex(ScalarOp):
    real: Value
    imaginary: Value


class Bounded(ScalarOp):
    """The value, an i64 that is known to lie in `low..high`."""

    value: Value
    low: int
    high: int


class Broadcast(ScalarOp):
    """`second if first == 1 else first`, for sizes that are known to broadcast."""

    first: Value
    second: Value


class Stretch(ScalarOp):
    """`0 if size == 1 else index`: where a broadcast operand is read."""

    index: Value
    size: Value


# Arrays. Sizes and indices are i64, and already checked.


class Alloc(Op, effect=_READS):
    """A new dense array. It may raise MemoryError, as may `map`."""

    sizes: Sequence[Value]
    zeroed: bool


class Kernel(Op, effect=_READS):
    sizes: Sequence[Value]
    body: Region

    @property
    def yielded(self) -> Value:
        return self.body.ops[-1].operands[0]

    @property
    def output(self) -> Value:
        """Its result, or the array that it fills."""
        return self.array if isinstance(self, Fill) else self.result


class Map(Kernel):
    """A new dense array of what the body yields."""


class Fill(Kernel, effect=_WRITES):
    """Stores what the body yields in an array of these sizes, as if all loads came first."""

    array: Value


class Reduce(Kernel):
    """The yields, combined in any fixed order; the last axis is the innermost. `maximum` and `minimum` keep NaN.

    With no elements it gives 0, 1, or the type's lowest or highest value.
    """

    kind: Reducer


class Alias(Op, effect=_PURE):
    """The operations whose result is certain to share the buffer of `base`."""

    base: Value


class View(Alias):
    """`geometry` is a size per axis of the result, a start per axis of the base, and a step per link.

    A link (result axis, base axis) adds step * index to that axis of the base. An empty view may start outside it.
    """

    geometry: Sequence[Value]
    links: Links
    readonly: bool

    @property
    def sizes(self) -> Sequence[Value]:
        return self.geometry[: self.result.array_type.rank]

    @property
    def starts(self) -> Sequence[Value]:
        return self.geometry[self.result.array_type.rank :][: self.base.array_type.rank]

    @property
    def steps(self) -> Sequence[Value]:
        return self.geometry[self.result.array_type.rank + self.base.array_type.rank :]


class Part(Alias):
    """A view of the real or imaginary parts."""

    imaginary: bool


class Reinterpret(Alias):
    """Elements of any type, among the bytes that the base spans. The first is `offset` bytes after the base's first.

    `geometry` is a size per axis, and then a stride per axis, in bytes. Unless they `may_overlap`, the elements share
    memory only if those of the base do.
    """

    geometry: Sequence[Value]
    offset: int
    may_overlap: bool

    @property
    def sizes(self) -> Sequence[Value]:
        return self.geometry[: self.result.array_type.rank]

    @property
    def strides(self) -> Sequence[Value]:
        return self.geometry[self.result.array_type.rank :]


class Sized(Alias):
    """The same array, known to have these sizes. Its type may drop `dense`."""

    sizes: Sequence[Value]


class Reshape(Op, effect=_READS):
    """The elements in C order: a view where NumPy gives one, else a copy."""

    array: Value
    sizes: Sequence[Value]


class Dim(Op, effect=_PURE):
    array: Value
    axis: int


class Stride(Op, effect=_PURE):
    """In bytes."""

    array: Value
    axis: int


class Writeable(Op, effect=_PURE):
    array: Value


class Apart(Op, effect=_PURE):
    """Whether the bytes spanned by each of the first `written` arrays lie outside those of every other."""

    arrays: Sequence[Value]
    written: int


class Load(Op, effect=_READS, inert=True):
    array: Value
    indices: Sequence[Value]


class Store(Op, effect=_WRITES, inert=True):
    array: Value
    value: Value
    indices: Sequence[Value]


class Gufunc(Op, effect=_WRITES):
    """Runs NumPy's own inner loop once, and gives whether it raised the floating-point 'invalid' flag.

    The arrays have the core dimensions (optional ones included), and no input overlaps the output `array`. All are
    aligned. The output may have one more axis in front, along which the loop then runs, and so may the inputs. Several
    outputs are the rows of `array`, or for a factorisation its blocks (`packing.py`).

    The last four attributes are for the derivative of a factorisation alone (`autodiff/factorisations.py`).
    """

    array: Value
    inputs: Sequence[Value]
    ufunc: str  # "module:attribute"
    single: bool | None = None  # whether the input has been widened from single precision
    symmetric: bool | None = None  # whether its users treat all bases of an eigenspace alike
    unread: int | None = None  # a bit for each block whose derivative nothing needs
    phased: bool | None = None  # whether its users plainly depend on the phases of complex vectors


# Lists. Indices are already checked.


class ListNew(Op, effect=_READS):
    """An empty list. `room` is a hint: the number of rows that it will soon hold."""

    room: int | None = None


class ListOp(Op, effect=_WRITES):
    """The operations on a list that exists."""

    rows: Value


class ListLength(ListOp, effect=_READS, inert=True):
    """The number of rows."""


class ListGet(ListOp, effect=_READS, inert=True):
    """The fields of a row."""

    index: Value


class ListSet(ListOp):
    index: Value
    row: Sequence[Value]


class ListAppend(ListOp, inert=True):
    """It may raise MemoryError."""

    row: Sequence[Value]


class ListReserve(ListOp):
    """Makes room for `count` rows in all, or raises MemoryError at once."""

    count: Value


class ListRemove(ListOp):
    """Drops a row, and closes the gap. Signal handlers may run afterwards."""

    index: Value


class ListInsert(ListOp):
    """It may raise MemoryError, and signal handlers may run afterwards. The same holds for the next two."""

    index: Value
    row: Sequence[Value]


class ListExtend(ListOp):
    """Appends the rows `start + k * step`, for k below `count`, of a list of the same type, which may be this one."""

    source: Value
    start: Value
    step: Value
    count: Value


class ListReplace(ListOp):
    """Puts all the rows of another list of the same type in place of those from `start` to `stop`."""

    source: Value
    start: Value
    stop: Value


class ListSwap(ListOp):
    """Exchanges two rows."""

    first: Value
    second: Value


class ListTruncate(ListOp):
    """Drops the rows from `length` on."""

    length: Value


# Records. Their type says nothing of their fields, so each operation has the `layout`: a list's type, as text.


class RecordNew(Op, effect=_READS):
    """A record, which may raise MemoryError. Its first values are its fields, and the others are object constants.

    It becomes an object by two materialisations of those values, with the fields as they are by then. `make` gives the
    object. `fill` is then built for its effect, with that object as one more operand. If it is a "dict", `make`
    calls `object.__new__`, and each entry whose key is not None becomes an attribute. Only a record that is `cyclic`
    may come to hold itself.
    """

    values: Sequence[Value]
    layout: str
    make: Materialisation | None = None
    fill: Materialisation | None = None
    cyclic: bool | None = None


class RecordGet(Op, effect=_READS, inert=True):
    """As many fields as it has results, from `place` on."""

    record: Value
    layout: str
    place: int


class RecordSet(Op, effect=_WRITES):
    record: Value
    values: Sequence[Value]
    layout: str
    place: int


# Python objects


class Materialise(Op):
    """The operations that build an object from their values."""

    values: Sequence[Value]
    materialisation: Materialisation

    @classmethod
    def of_call(cls, *values: Value) -> Self:
        """For the result of calling the first value with the others."""
        return cls(values, ("call", *(("value", k) for k in range(len(values)))))


class Box(Materialise, effect=_READS):
    """The object. The calls that build it have no side effect."""


class Pycall(Materialise, effect=_PYTHON):
    """The object. The calls that build it may do anything.

    If it is `local`, they run none of the user's code, and change only arrays that this graph has made. In code that
    is differentiated, `access` says more of what they do (`autodiff/leaks.py`).
    """

    local: bool | None = None
    access: Access | None = None


READS_ONLY, ANYTHING, JOURNAL, STORE = ("reads",), ("anything",), ("journal",), "store"


class Outdated(Materialise, effect=_READS):
    """Looks for changes by other threads: False, but now and then in a long call whether the object is True.

    If it is `optional`, a pass may make it False.
    """

    number: int
    optional: bool


class Same(Op, effect=_PURE):
    """`first is second`, for two objects, lists, records or arrays. Views are the same if all their parts agree."""

    first: Value
    second: Value


class Hash(Op, effect=_PURE):
    """`hash()` of an i64, u64 or f64 as a Python number; any for a NaN. For an object or record, `object.__hash__`."""

    value: Value


class Read(Op, effect=_READS, inert=True):
    """An object, or `default` if there is none. It runs no Python code. The kind says where it looks:

    global     in the globals, then the builtins, of a function
    attribute  where `object.__getattribute__` does
    class      in the dict of a class or its bases, with no descriptor applied
    item       in a dict
    index      in a list or tuple (or subclass), at `key`, an i64 that is not negative
    key        in a dict, or in a set if that is `known`, at `key`, a place that `find` or `seek` has just given
    value      likewise, in a dict

    More may be `known` of the holder: that it is a list, a tuple or a cell, that the attribute is among its class's
    `__slots__`, or that it is an `instance` whose class has no descriptor of that name.
    """

    holder: Value
    key: Value
    default: Value
    kind: ReadKind
    known: Holder | None = None

    @property
    def is_in_place(self) -> bool:
        """Whether its holder keeps the object that it gives, where a descriptor might make a new one."""
        return self.known is not None or self.kind not in ("attribute", "item")


class Find(Op, effect=_READS, inert=True):
    """The place of a key in a dict or set, `ABSENT`, or `UNDECIDED` if only Python code could tell (`hash_tables.py`).

    `code` is the key's hash. The key is its one part, or a tuple of them. Each is as the `value` of a `Change`.
    """

    table: Value
    code: Value
    parts: Sequence[Value]
    is_tuple: bool
    in_set: bool


class Seek(Op, effect=_READS, inert=True):
    """The first place from `start` on at which a dict or set has a key, or `ABSENT`. Places rise as in iteration."""

    table: Value
    start: Value
    in_set: bool


class HasOwn(Op, effect=_READS, inert=True):
    """Whether an instance's `__dict__` has a key, which is a constant."""

    holder: Value
    key: Value


class Change(Op, effect=_PYTHON):
    """The operations that change one of Python's objects in place. They may raise MemoryError.

    A `value` is an object, or a bool, i64 or f64 that is stored as a Python number. `may_finalise` hears of the object
    that they drop. Its finaliser is the only Python that they can run, and no pass expects that.
    """

    holder: Value


class Write(Change):
    """Stores where a `read` looks first: a global, an attribute, or an index within a list."""

    key: Value
    value: Value
    kind: ReadKind
    known: Holder | None = None


class Append(Change, inert=True):
    """To a list."""

    value: Value


class Pop(Change):
    """Drops the last item of a list."""


class Splice(Change):
    """Puts the items of a list or tuple, or none for None, in place of a list's from `start` to `stop`."""

    start: Value
    stop: Value
    source: Value


class Swap(Change, inert=True):
    """Exchanges two items of a list."""

    first: Value
    second: Value


class Insert(Change):
    """Stores in a dict. The key is like the value, and has the hash `code`. `may_finalise` hears of any `__eq__`."""

    code: Value
    key: Value
    value: Value


class Delete(Change):
    """Drops the entry of a dict at a place that `find` has just given."""

    place: Value


class HasType(Op, effect=_READS, inert=True):
    """`type(value) is cls`."""

    value: Value
    cls: Value


class Length(Op, effect=_READS, inert=True):
    """Of a list, tuple, deque, dict or str, or else `of_set`."""

    value: Value
    of_set: bool | None = None


class Equals(Op, effect=_READS, inert=True):
    """Whether an object has the constant's exact type, and equals it."""

    value: Value
    constant: Value


class Matches(Op, effect=_READS, inert=True):
    """Whether `unbox` can give this type.

    A scalar must be of exactly the Python (an int: within i64) or NumPy class. An array must be one that
    `types.array_type` accepts, of that element, rank and writeability, and dense in that order if the type is dense.
    If not, the strides of its axes that move must not grow along the order. It must be aligned unless `unaligned`.
    """

    value: Value
    type: str  # as text
    python: bool
    writeable: bool
    unaligned: bool | None = None


class Unbox(Op, effect=_READS, inert=True):
    """The scalar or array in an object that `matches`."""

    value: Value
    python: bool
    writeable: bool


class UnboxNumber(Op, effect=_READS, inert=True):
    """Whether the object is a `float` or an `int` within i64. Then whether it is the `int`, that int, and its float."""

    value: Value


class UnboxWords(Op, effect=_READS):
    """Whether the object is an `int` that fits in the other results, and if so its words."""

    value: Value


class Unchanged(Op, effect=_READS, inert=True):
    """False for a root whose object no longer has its data, dtype, shape, strides and writeability."""

    array: Value


class MayFinalise(Op, effect=_CONTROL, inert=True):
    """Whether dropping an object from its holder may run Python code, such as a `__del__` or a weak reference's
    callback, or whether that held for any object that this call has asked about."""

    value: Value


# Strings and buffers


class ObjectMemory(Op):
    """The items in an object of the builtin class `cls`, as an array of one axis that never becomes an object."""

    value: Value
    cls: str


class Contents(ObjectMemory, effect=_PURE):
    """Of a `bytes`, or of a `str`. There each code fills the highest bytes of a u32, as many as the stride."""


class Elements(ObjectMemory, effect=_READS, inert=True):
    """Of a `bytearray`, an `array` or a `memoryview`, which has none once it is released.

    Other code may resize the object, so the array lasts only until the next loop, kernel, call or `update`.
    """


class TextCall(Op):
    """A call of one of the functions in `text_functions.py`. It runs no Python code."""

    arguments: Sequence[Value]
    function: str


class Builtin(TextCall, effect=_READS, inert=True):
    """It changes nothing. One that gives an object may raise MemoryError."""


class DirectCall(TextCall, effect=_READS):
    """The function `call`, for a callee that changes nothing. It may start the cycle collector."""


class Update(TextCall, effect=_WRITES):
    """It changes the items or the length of a buffer."""


# The state of the interpreter


class FloatErrorsIgnored(Op, effect=_READS):
    """Whether `numpy.errstate` is 'ignore' or 'warn' for every kind of error."""


class FloatWarningsWanted(Op, effect=_READS):
    """Whether a filter makes a RuntimeWarning an error or always shows it, and `numpy.errstate` does not ignore all."""


class SpecialErrorsWanted(Op, effect=_READS):
    """Whether `scipy.special.errstate` heeds any kind of error but a lack of memory. SciPy has been imported."""


class RecursionLimit(Op, effect=_READS, inert=True):
    """`sys.getrecursionlimit()`."""


class StackIsLow(Op, effect=_READS, inert=True):
    """Whether the thread is in the last quarter of its stack."""


# Control flow


class Block(Op, effect=_CONTROL, inert=True):
    """Gives the values of the `break` that leaves it."""

    body: Region

    @property
    def carried(self) -> list[Value]:
        return self.results


class If(Op, effect=_CONTROL, inert=True):
    """Runs its body, which never falls through, if the condition holds."""

    condition: Value
    body: Region


class AnyLoop(Op, effect=_CONTROL):
    """The body's last arguments are carried: they start as `initial`, and each `continue` sets them."""

    initial: Sequence[Value]
    body: Region

    @property
    def carried(self) -> list[Value]:
        return self.body.arguments


class Loop(AnyLoop):
    """Repeats until a jump leaves it, so it is a terminator."""


class For(AnyLoop):
    """Gives the carried values after `count` (at least 0) iterations, each ended by `continue`.

    If `independent`, the iterations may run in any order or at once, and one that jumps out leaves any of the others
    done, in part or in whole. False marks a loop that is rarely reached.
    """

    count: Value
    independent: bool | None = None

    @property
    def index(self) -> Value:
        return self.body.arguments[0]

    @property
    def carried(self) -> list[Value]:
        return self.body.arguments[1:]


class Call(Op, effect=_PYTHON):
    """(True, *what the graph gives), or False and placeholders if it ends in `exit`.

    The graph sees only its arguments, and ends in `give`, `raise` or `exit`. If the call is `atomic`, as all others of
    that graph must then be, it runs no Python and no signal handler.
    """

    arguments: Sequence[Value]
    function: Graph
    atomic: bool | None = None


class Guard(Op, effect=_CONTROL, inert=True):
    """Unless the condition holds, the call misses. It comes before any side effect."""

    condition: Value
    number: int


# Errors that the run-time raises: a failed allocation, a call to Python, or a signal handler such as Ctrl-C's


class TryBegin(Op, effect=_CONTROL, inert=True):
    """An error up to the next `try_end` of this region goes there. They nest."""


class TryEnd(Op, effect=_CONTROL, inert=True):
    """Whether there was an error. The arrays must exist here, and not be fused away.

    An `if` on that follows, its landing pad, which starts with `take_error` and uses nothing from after `try_begin`.
    """

    arrays: Sequence[Value]


class TakeError(Op, effect=_READS):
    """The exception that led to this landing pad."""


class Poll(Op, effect=_CONTROL):
    """The place in a loop's own region where signal handlers run, in place of its head."""


class CheckSignals(Op, effect=_CONTROL):
    """Runs the handlers of the signals that have arrived."""


class DeferSignals(Op, effect=_CONTROL):
    """No signal handler runs up to the next `resume_signals` of this region. A `fill` needs neither."""


class ResumeSignals(Op, effect=_CONTROL):
    """Ends a `defer_signals`."""


# Terminators


class Jump(Op, effect=_TERMINATOR, inert=True):
    values: Sequence[Value]
    target: Region


class Break(Jump):
    """Leaves an enclosing `block`."""


class Continue(Jump):
    """Ends this iteration of an enclosing loop."""


class Yield(Op, effect=_TERMINATOR):
    """Ends a kernel's body."""

    value: Value


class Return(Op, effect=_TERMINATOR, inert=True):
    """The function's result, an object."""

    value: Value


class Give(Op, effect=_TERMINATOR, inert=True):
    """The results of a `call`."""

    values: Sequence[Value]


class Plain(Op, effect=_TERMINATOR):
    """The call runs the plain function instead. It comes before any side effect."""


class Failure(Materialise, effect=_TERMINATOR):
    """The ways out of compiled code that are not expected to be taken."""


class Raise(Failure):
    """Raises the exception that it builds, with its traceback."""


class Exit(Failure):
    """A side exit. Builds a function and its arguments, releases all native values, and returns what that call does."""

    reason: str | None = None  # a code in `diagnostics.reasons`


def _leaves(kind: type[Op]) -> list[type[Op]]:
    return [leaf for subclass in kind.__subclasses__() for leaf in _leaves(subclass)] or [kind]


BY_NAME: dict[str, type[Op]] = {
    **{kind.name: kind for kind in _leaves(Op) if kind is not Elementwise},
    **dict.fromkeys(ELEMENTWISE, Elementwise),
}

NewArray = Alloc | Map
WithSizes = NewArray | View | Reinterpret | Reshape | Sized
ArrayWrite = Store | Fill | Gufunc


def computing(value: Value, *functions: Function) -> Elementwise | None:
    """The operation that defines a value, if it is one of these scalar functions."""
    return value.op if isinstance(value.op, Elementwise) and value.op.function in functions else None


def ends_region(op: Op) -> bool:
    return op.effect is _TERMINATOR or isinstance(op, Loop)
