"""The types of IR values."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfront.records import dataclass

MAX_SIZE = 2**48
"""No array has more elements, or a longer axis, so index arithmetic cannot overflow."""


class _NoNumber:
    lowest = highest = 0  # every value has a range


class ScalarType:
    """A machine number with NumPy's meaning. There is one instance per dtype."""

    def __init__(self, name: str, dtype: str) -> None:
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


BOOL = ScalarType("bool", "bool")
I8, I16, I32, I64 = (ScalarType(f"i{bits}", f"int{bits}") for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (ScalarType(f"u{bits}", f"uint{bits}") for bits in (8, 16, 32, 64))
F32, F64 = ScalarType("f32", "float32"), ScalarType("f64", "float64")
C64, C128 = ScalarType("c64", "complex64"), ScalarType("c128", "complex128")
SCALAR_TYPES = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, C64, C128)

PYTHON_TYPES: dict[type, ScalarType] = {bool: BOOL, int: I64, float: F64, complex: C128}

_BY_NUMBER = {scalar.dtype.num: scalar for scalar in SCALAR_TYPES}


def scalar_type(dtype: np.dtype[Any]) -> ScalarType | None:
    """The type for `dtype`, if it has one. `longlong` has none: its scalars are of another class than int64's."""
    return _BY_NUMBER.get(dtype.num) if dtype.isnative and dtype.metadata is None else None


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


def array_type(array: np.ndarray[Any, Any]) -> ArrayType | None:
    """The narrowest type that `array` matches, or None if native code cannot take it."""
    element = scalar_type(array.dtype)
    if type(array) is not np.ndarray or element is None or not array.flags.aligned:
        return None
    if max(array.size, *array.shape, 0) > MAX_SIZE:
        return None
    if array.flags.c_contiguous:
        return ArrayType(element, c_order(array.ndim))
    if array.flags.f_contiguous:
        return ArrayType(element, c_order(array.ndim)[::-1])
    moving = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.strides[axis]]
    if array.flags.writeable and len(moving) < sum(size > 1 for size in array.shape):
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
class ObjectType(_NoNumber):
    """A reference to a Python object."""

    def __repr__(self) -> str:
        return "object"


OBJECT = ObjectType()

Type = ScalarType | ArrayType | ListType | ObjectType
