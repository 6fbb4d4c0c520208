"""The types of IR values."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.ir.dtypes import Description, Span, as_text, describe, dtype_from, used_spans
from jitfront.records import dataclass

MAX_SIZE = 2**48
"""No array has more elements, or a longer axis, so index arithmetic cannot overflow."""
MAX_RECORD = 1024
"""In bytes. A record is moved through registers."""


class _NoNumber:
    lowest = highest = 0  # every value has a range


class ScalarType:
    """A machine number with NumPy's meaning. There is one instance per dtype."""

    is_logical = False

    def __init__(self, name: str, dtype: str | np.dtype[Any]) -> None:
        self.name = name
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.kind = self.dtype.kind
        self.itemsize = self.dtype.itemsize
        self.is_integer = self.kind in "iu"
        self.lowest = int(np.iinfo(self.dtype).min) if self.is_integer else 0
        self.highest = int(np.iinfo(self.dtype).max) if self.is_integer else 1

    @property
    def real(self) -> ScalarType:
        """The type of one part of a complex number; any other type itself."""
        return F32 if self is C64 else F64 if self is C128 else self

    def __repr__(self) -> str:
        return self.name


class LogicalType(ScalarType):
    """A dtype that the machine only stores: float16, a date, a duration or a record. There is one instance for each.

    Its values are loaded, stored and selected as integers, its `pieces`. No other operation takes them but `bitcast`,
    and `cast` between f16 and the other floats, so none can be mistaken for a number of another type.
    """

    is_logical = True

    def __init__(self, name: str, description: Description) -> None:
        super().__init__(name, dtype_from(description))
        self.description, self.spans = description, used_spans(self.dtype)
        self.pieces = [piece for span in self.spans for piece in _pieces(*span)]
        self.private_dtype = dtype_from(description)
        """For machine code. Python never gets it, and so cannot rename its fields."""


def _pieces(offset: int, size: int) -> list[Span]:
    first = min(8, 1 << size.bit_length() >> 1)
    return [(offset, first), *_pieces(offset + first, size - first)] if size else []


BOOL = ScalarType("bool", "bool")
I8, I16, I32, I64 = (ScalarType(f"i{bits}", f"int{bits}") for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (ScalarType(f"u{bits}", f"uint{bits}") for bits in (8, 16, 32, 64))
F32, F64 = ScalarType("f32", "float32"), ScalarType("f64", "float64")
C64, C128 = ScalarType("c64", "complex64"), ScalarType("c128", "complex128")
SCALAR_TYPES = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, C64, C128)
TWINS = {
    name: next((x for x in (I32, I64) if x.dtype.type is getattr(np, name)), None) or ScalarType(name, name)
    for name in ("intc", "longlong")
}
"""C's `long` is as wide as one of these, which is then a type of its own only in that its scalars have another class.

On Unix that is `longlong`, as from dividing one duration by another. On Windows it is `intc`, as from `frexp`.
"""
F16 = LogicalType("f16", np.dtype(np.float16).str)

PYTHON_TYPES: dict[type, ScalarType] = {bool: BOOL, int: I64, float: F64, complex: C128}

_BY_NUMBER = {scalar.dtype.num: scalar for scalar in (*SCALAR_TYPES, *TWINS.values())}
_LOGICAL = {F16.description: F16}


def scalar_type(dtype: np.dtype[Any]) -> ScalarType | None:
    """The type for `dtype`, if it has one."""
    if dtype.num not in _BY_NUMBER:
        return logical_type(dtype)
    return _BY_NUMBER[dtype.num] if dtype.isnative and dtype.metadata is None else None


def logical_type(dtype: np.dtype[Any]) -> LogicalType | None:
    if not (dtype.names or (dtype.char in "emM" and dtype.isnative)) or dtype.itemsize > MAX_RECORD:
        return None
    try:
        description = describe(dtype)
        if (type := _LOGICAL.get(description)) is None:
            type = _LOGICAL[description] = LogicalType(f"dtype({as_text(description)})", description)
    except ValueError:
        return None
    if type.dtype != dtype:  # Python has been given it, and has renamed a field
        type.dtype = dtype_from(description)
    return type if type.pieces else None


@dataclass(frozen=True)
class ArrayType(_NoNumber):
    """A strided view of a reference-counted buffer.

    `order` lists the axes from the longest stride to the shortest. If `dense`, the strides follow from it and the
    sizes. If not, it only guides the order of loops and of new arrays.
    """

    element: ScalarType
    order: tuple[int, ...]
    dense: bool = True

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def c_contiguous(self) -> bool:
        return self.dense and self.order == c_order(self.rank)

    def __repr__(self) -> str:
        return f"{'array' if self.dense else 'strided'}<{', '.join(map(str, (self.element, *self.order)))}>"


def c_order(rank: int) -> tuple[int, ...]:
    return tuple(range(rank))


def array_type(array: np.ndarray[Any, Any], unaligned: bool = False) -> ArrayType | None:
    """The narrowest type that `array` matches, or None if native code cannot take it. See `ops.Matches`."""
    element = scalar_type(array.dtype)
    if type(array) is not np.ndarray or element is None or not (unaligned or array.flags.aligned):
        return None
    if max(array.size, *array.shape, 0) > MAX_SIZE:
        return None
    if array.flags.c_contiguous:
        return ArrayType(element, c_order(array.ndim))
    if array.flags.f_contiguous:
        return ArrayType(element, c_order(array.ndim)[::-1])
    moving = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.strides[axis]]
    steps = (abs(stride) for stride, size in zip(array.strides, array.shape) if size > 1)
    if array.flags.writeable and any(step < array.itemsize for step in steps):
        return None  # its elements share memory, so the order of writes would show
    by_stride = iter(sorted(moving, key=lambda axis: -abs(array.strides[axis])))
    order = tuple(next(by_stride) if axis in moving else axis for axis in range(array.ndim))
    return ArrayType(element, order, bool(array.transpose(order).flags.c_contiguous))


@dataclass(frozen=True)
class ListType(_NoNumber):
    """A growable, reference-counted list whose every row holds one value per field."""

    fields: tuple[Type, ...]

    def __repr__(self) -> str:
        return f"list<{', '.join(map(str, self.fields))}>"


@dataclass(frozen=True)
class RecordType(_NoNumber):
    """A reference-counted block of fields. One type serves them all, so a record can hold one of its own kind."""

    def __repr__(self) -> str:
        return "record"


@dataclass(frozen=True)
class ObjectType(_NoNumber):
    """A reference to a Python object."""

    def __repr__(self) -> str:
        return "object"


RECORD, OBJECT = RecordType(), ObjectType()

Type = ScalarType | ArrayType | ListType | RecordType | ObjectType

MAX_RECORD_WORDS = 47
"""What all the fields of a record may take."""


def words_in(type: Type) -> int:
    """How many words of memory a value takes. An array has three, and its sizes and strides."""
    if isinstance(type, ScalarType):
        return (type.itemsize + 7) // 8
    return 3 + 2 * type.rank if isinstance(type, ArrayType) else 1
