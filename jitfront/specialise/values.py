"""Abstract values: what the specialiser knows about a Python value. `lattice.py` joins them.

They are immutable. Their fields are `Final` because a frozen dataclass takes three times as long to create.
"""

from __future__ import annotations

import enum
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import field
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any, ClassVar, Final, TypeGuard

import numpy as np

from jitfront.diagnostics.reasons import Diagnostic
from jitfront.frontend import protocol
from jitfront.ir.builder import constant
from jitfront.ir.fold import peek
from jitfront.ir.graph import Constant, Value
from jitfront.ir.types import I64, OBJECT, PYTHON_TYPES, ArrayType, ScalarType, scalar_type
from jitfront.ir.words import from_words
from jitfront.records import dataclass
from jitfront.specialise.makers import frozen, growing
from jitfront.specialise.sources import MISSING as MISSING
from jitfront.specialise.sources import Source

Site = tuple[Hashable, ...]
"""An instruction, with the calls that led to it."""

_COMPARED_BY_VALUE = (int, float, complex, str, bytes, np.generic)


@dataclass(slots=True, eq=False)
class Const:
    """An object that is immutable, or of which only the identity is relied on."""

    value: Final[Any]

    def __eq__(self, other: object) -> bool:
        if type(other) is not Const or type(self.value) is not type(other.value):
            return False
        if self.value is other.value or not isinstance(self.value, _COMPARED_BY_VALUE):
            return self.value is other.value
        inexact = isinstance(self.value, (float, complex, np.inexact))  # NaN and the sign of zero count
        return repr(self.value) == repr(other.value) if inexact else bool(self.value == other.value)

    def __hash__(self) -> int:
        return hash(type(self.value))


@dataclass(slots=True, unsafe_hash=True)
class Scalar:
    """A Python number or, if not `python`, a NumPy scalar."""

    value: Final[Value]
    python: Final[bool]

    @property
    def type(self) -> ScalarType:
        return self.value.scalar_type


class Allocation(Value):
    """The identity of a view, tuple or closure: it stands for one run of the instruction that made the object.

    No operation uses it, so it is in scope everywhere (its serial is -1). A join of different allocations has none.
    """

    __slots__ = ("is_boxed", "is_merged", "loops", "moment", "site")

    def __init__(self, site: Site, loops: frozenset[object]) -> None:
        super().__init__(OBJECT)
        self.site, self.loops, self.is_boxed, self.is_merged = site, loops, False, False
        self.moment, self.serial = self.serial, -1


@dataclass(slots=True, unsafe_hash=True)
class Array:
    """A NumPy array, with its sizes."""

    value: Final[Value]
    shape: Final[tuple[Value, ...]]
    allocation: Final[Allocation | None] = None

    @property
    def type(self) -> ArrayType:
        return self.value.array_type

    @property
    def element(self) -> ScalarType:
        return self.type.element

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(slots=True, unsafe_hash=True)
class Virtual:
    """A virtual object, such as a tuple, slice, closure or exception: what `maker(*items)` would give.

    That call materialises it if Python comes to need it, unless it already has an object, its `origin`.
    """

    maker: Final[Callable[..., Any]]
    items: Final[tuple[Abstract, ...]]
    origin: Final[Value | None] = None
    allocation: Final[Allocation | None] = None
    possible_origin: Final[tuple[Value, Value] | None] = None
    """For a tuple that has an origin on some paths: 1 or 0 for whether it has on this one, and that object."""

    def with_items(self, items: Iterable[Abstract]) -> Virtual:
        return Virtual(self.maker, tuple(items), self.origin, self.allocation, self.possible_origin)


@dataclass(slots=True, unsafe_hash=True)
class VirtualContainer:
    """A list, dict, cell or iterator that exists only at compile time. The heap holds its content as a `Virtual`."""

    number: Final[int]
    site: Final[Site]
    cls: Final[type]


@dataclass(slots=True, unsafe_hash=True)
class NativeList:
    """A list whose length is known only at run time. The template of its items is decided per `site`."""

    value: Final[Value]
    site: Final[Site]


@dataclass(frozen=True)
class NativeTable:
    """The maker of a native dict or set. Its items are two native lists, and then the arguments of its class."""

    cls: type

    def __call__(self, *items: Any) -> Any:
        raise AssertionError("a table has a materialisation of its own")


@dataclass(slots=True, unsafe_hash=True)
class NativeRecord:
    """An instance of the user's class or of a `Model`, in native memory. Its layout is decided per `site`."""

    value: Final[Value]
    site: Final[Site]
    cls: Final[type]


class Model:
    """The base of a class of the library's whose instances stand for one of Python's, as `_Deque` does for `deque`.

    They are virtual or native records. Their fields, which only the library sees, are the arguments of that class.
    """

    empty: ClassVar[Any]
    fill: ClassVar[Any]
    """Puts the fields into what `empty` gave, which they may lead back to."""

    def __init_subclass__(cls, reports: Any) -> None:
        _REPORTED[cls], cls.empty, cls.fill = reports, reports, reports.__init__


_REPORTED: dict[type, type] = {}


@dataclass(slots=True, eq=False)
class External:
    """A mutable Python object of a known class. What is read from it is expected to be like `example`'s.

    With a `source` it is at hand from the function's entry, where it can be guarded.
    """

    value: Final[Value]
    example: Final[Any]
    source: Final[Source | None]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, External):
            return False
        return self.example is other.example and (self.value, self.source) == (other.value, other.source)

    def __hash__(self) -> int:
        return hash(self.value)


@dataclass(slots=True, unsafe_hash=True)
class Object:
    """A Python object of which nothing is known."""

    value: Final[Value]
    kind: Final[Diagnostic | str | None] = field(default=None, compare=False)
    """What messages call it, if that is more than "a Python object"."""


class Text(Object):
    """A `str` that is known only at run time. `texts.py` has its other forms."""

    __slots__ = ()


@dataclass(slots=True, unsafe_hash=True)
class Buffer(Object):
    """A `bytes`, `bytearray`, `array.array` or `memoryview`, with what `text_functions.format_of` says of its items."""

    cls: Final[Any] = bytes
    format: Final[int] = ord("B")


@dataclass(slots=True, unsafe_hash=True)
class Choice:
    """`options[tag]`. No option is a `Choice` or holds a `VirtualContainer`, and `UNBOUND` can only be the last."""

    tag: Final[Value]
    options: Final[tuple[Abstract, ...]]


Abstract = Const | Scalar | Array | Virtual | VirtualContainer | NativeList | NativeRecord | External | Object | Choice

NONE, UNBOUND = Const(None), Const(protocol.UNBOUND)

DICTS, SETS = (dict, defaultdict, Counter), (set, frozenset)
TABLES = (*DICTS, *SETS)
DICT_VIEWS = (dict.keys, dict.values, dict.items)

INT_OPERATORS = {name: vars(int)[f"__{name}__"] for name in "add sub mul floordiv mod and or xor lshift rshift".split()}
"""The makers of the deferred expressions in `library/language/wide_arithmetic.py`."""

_PYTHON_DATA = (int, bool, type(None), str, float, complex, bytes, frozenset, type, type(...))
_OTHER_DATA = (np.number, np.bool_, np.dtype, np.finfo, np.iinfo, enum.Enum)
_DATA_MAKERS = (protocol.build_tuple, slice, range)
_PYTHON_CLASSES = {type: cls for cls, type in PYTHON_TYPES.items()}
MADE_CLASSES: dict[Any, type] = {
    **dict.fromkeys((from_words, *INT_OPERATORS.values()), int),
    protocol.build_tuple: tuple,
    frozen: tuple,
    protocol.make_function: FunctionType,
    protocol.join_strings: str,
    chr: str,
    format: str,
    repr: str,
    ascii: str,
    **{NativeTable(cls): cls for cls in TABLES},
    **{view: type(view({})) for view in DICT_VIEWS},
}


def thawed(value: Abstract) -> Abstract:
    """The list behind a `frozen` tuple, or else the value itself."""
    return value.items[0] if type(value) is Virtual and value.maker is frozen else value


def lift(value: Any) -> Abstract:
    """The abstract value of an object that cannot change."""
    cls = type(value)
    if cls is tuple:
        return make_tuple(map(lift, value))
    if cls is slice or cls is range:
        return Virtual(cls, (lift(value.start), lift(value.stop), lift(value.step)))
    return Const(value)


def make_tuple(items: Iterable[Abstract]) -> Virtual:
    return Virtual(protocol.build_tuple, tuple(items))


def make_list(items: Iterable[Abstract]) -> Virtual:
    return Virtual(protocol.build_list, tuple(items))


def make_dict(entries: Mapping[Any, Abstract]) -> Virtual:
    return Virtual(protocol.build_dict, tuple(x for key, value in entries.items() for x in (lift(key), value)))


def scalar(value: Value, python: bool) -> Scalar | Const:
    """A time stays a `Scalar`: equal ones may differ in their unit, and NumPy's operators on them may warn."""
    if not isinstance(value, Constant) or value.scalar_type.kind in "mMV":
        return Scalar(value, python)
    return Const(value.value if python else value.scalar_type.dtype.type(value.value))


def python_number(value: Value) -> Scalar | Const:
    return scalar(value, True)


def as_scalar(value: Abstract) -> Scalar | None:
    """A number, constant or not, as a `Scalar`. None for anything else, and for an int past 64 bits."""
    if not isinstance(value, Const):
        return value if isinstance(value, Scalar) else None
    number = value.value
    if (known := PYTHON_TYPES.get(type(number))) is not None:
        fits = known is not I64 or I64.lowest <= number <= I64.highest
        return Scalar(Constant(known, number), True) if fits else None
    if isinstance(number, np.generic) and (known := scalar_type(number.dtype)) and type(number) is known.dtype.type:
        if known.kind != "V":  # a record is a view
            return Scalar(constant(number.view(np.int64) if known.kind in "mM" else number, known), False)
    return None


def scalar_value(number: Abstract) -> Value:
    """The IR value of what is known to be a number."""
    found = as_scalar(number)
    assert found is not None
    return found.value


def is_namedtuple(cls: Any) -> bool:
    """Whether `cls(*items)` makes a tuple of just those items, with no other state."""
    return (
        isinstance(cls, type)
        and issubclass(cls, tuple)
        and hasattr(cls, "_fields")
        and getattr(cls.__new__, "__module__", "").startswith("namedtuple_")
        and cls.__init__ is tuple.__init__
        and not cls.__dictoffset__
        and all(getattr(cls, name) is getattr(tuple, name) for name in ("__getitem__", "__iter__", "__len__"))
    )


def class_of(value: Abstract) -> type | None:
    if type(value) is Array:
        return np.ndarray
    if type(value) is Const:
        return type(value.value)
    if type(value) is Virtual and value.maker is growing:
        return class_of(value.items[0])
    if type(value) is Buffer:
        return value.cls  # type: ignore[no-any-return]
    if type(value) is Virtual:
        return value.maker if isinstance(value.maker, type) else MADE_CLASSES.get(value.maker)
    if type(value) is Scalar:
        return _PYTHON_CLASSES[value.type] if value.python else value.type.dtype.type
    if type(value) is VirtualContainer or type(value) is NativeRecord:
        return _REPORTED.get(value.cls, value.cls)
    if type(value) is External:
        return type(value.example)
    return list if type(value) is NativeList else str if type(value) is Text else None


def model_of(value: Abstract) -> type[Model] | None:
    is_instance = type(value) is VirtualContainer or type(value) is NativeRecord
    return value.cls if is_instance and value.cls in _REPORTED else None  # type: ignore[union-attr]


def example_of(value: Abstract) -> Any:
    """The object that it is in this call, or None if that is not known."""
    return value.example if isinstance(value, External) else value.value if isinstance(value, Const) else None


def tuple_items(value: Abstract) -> tuple[Abstract, ...] | None:
    if isinstance(value, Virtual) and value.maker is not frozen and issubclass(class_of(value) or object, tuple):
        return value.items
    return None


def is_data(value: Abstract) -> bool:
    """Whether it is a constant on which Python's operators have no side effect and always give the same."""
    if type(value) is Const:
        return type(value.value) in _PYTHON_DATA or isinstance(value.value, _OTHER_DATA)
    return type(value) is Virtual and value.maker in _DATA_MAKERS and all(map(is_data, value.items))


def concrete(value: Abstract) -> Any:
    """The Python object for a value of which `is_data` holds."""
    if type(value) is Const:
        return value.value
    assert isinstance(value, Virtual)
    return value.maker(*map(concrete, value.items))


def bound_method(function: Abstract, receiver: Abstract) -> Virtual:
    return Virtual(MethodType, (function, receiver))


def children(value: Abstract) -> tuple[Abstract, ...]:
    return value.items if type(value) is Virtual else value.options if type(value) is Choice else ()


def parts(value: Abstract) -> list[Abstract]:
    """The value and all that it holds, apart from the heap, in preorder."""
    found, pending = [], [value]
    while pending:
        found.append(part := pending.pop())
        if type(part) is Virtual or type(part) is Choice:
            pending += reversed(children(part))
    return found


def options_of(value: Abstract) -> tuple[Abstract, ...]:
    return value.options if isinstance(value, Choice) else (value,)


def allocation_of(value: Abstract) -> Allocation | None:
    return value.allocation if isinstance(value, (Array, Virtual)) else None


def refs_held(values: Iterable[Abstract]) -> list[VirtualContainer]:
    """The virtual containers in the values, without looking into the heap."""
    return [part for part in parts(make_tuple(values)) if type(part) is VirtualContainer]


def substitute(value: Abstract, change: Callable[[Abstract], Abstract]) -> Abstract:
    """Apply `change` to everything in `value` that is not a `Virtual`."""
    if type(value) is not Virtual:
        return change(value)
    return value.with_items(map(substitute, value.items, itertools.repeat(change)))


def describe(value: Abstract) -> str:
    """The name of its type, for messages."""
    if isinstance(value, Array):
        return f"{value.rank}-d {value.element.dtype} array"
    if isinstance(value, Choice):
        return " or ".join(map(describe, value.options))
    cls = class_of(value)
    return cls.__name__ if cls else "Python object"


def build_instance(cls: type, _: None, *names_and_values: Any) -> Any:
    """An instance with these attributes. `_` is padding, so that the class and names are at even places, like keys."""
    if issubclass(cls, Model):
        return _REPORTED[cls](*names_and_values[1::2])
    instance: Any = object.__new__(cls)
    for name, value in zip(names_and_values[::2], names_and_values[1::2]):
        held = peek("class", cls, name, None) if hasattr(cls, name) else None
        if type(held) is MemberDescriptorType or (cls.__dictoffset__ and not _intercepts(held)):
            object.__setattr__(instance, name, value)
        elif cls.__dictoffset__:  # or else the class has lost the slot, which nothing can read any more
            vars(instance)[name] = value
    return instance


def _intercepts(held: object) -> bool:
    """Whether it is a property or the like, which a class must have gained after the attribute was set."""
    return held is not None and hasattr(type(held), "__set__")


def make_instance(cls: type, fields: Mapping[str, Abstract]) -> Virtual:
    return Virtual(build_instance, (Const(cls), NONE, *(x for name in fields for x in (Const(name), fields[name]))))


def fields_of(instance: Abstract) -> dict[str, Abstract]:
    """The inverse of `make_instance`."""
    items = children(instance)
    return dict(zip(map(concrete, items[2::2]), items[3::2]))


def made_by(value: Abstract, *makers: Any) -> TypeGuard[Virtual]:
    return isinstance(value, Virtual) and value.maker in makers


def is_native_table(value: Abstract) -> TypeGuard[Virtual]:
    return type(value) is Virtual and type(value.maker) is NativeTable


def home_of(function: Abstract) -> Abstract:
    """A function that exists outside compiled code, and has the same globals."""
    while isinstance(function, Virtual):
        function = function.items[1 if function.maker is protocol.make_function else 0]
    return function
