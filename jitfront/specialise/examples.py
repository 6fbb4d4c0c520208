"""What can be told from an example of an object. The Python tier uses it without the abstract interpreter."""

from __future__ import annotations

import enum
from array import array
from collections import deque
from struct import Struct
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from jitfront.frontend import protocol
from jitfront.helpers import OVERLOADS
from jitfront.ir.builder import as_value
from jitfront.ir.fold import peek
from jitfront.ir.text_functions import FORMATS, READ_ONLY, format_of
from jitfront.ir.types import OBJECT, array_type
from jitfront.specialise import registry
from jitfront.specialise.packages import has_a_name, is_numbas, is_sparse, is_standard
from jitfront.specialise.sources import MAX_TUPLE_DEPTH
from jitfront.specialise.templates import Phi, widened
from jitfront.specialise.values import (
    TABLES,
    Abstract,
    Array,
    Buffer,
    Const,
    External,
    Object,
    Text,
    Virtual,
    as_scalar,
    bound_method,
    is_data,
    is_namedtuple,
)
from jitfront.specialise.wide_ints import is_wide

MAX_TEMPLATES = 4
"""An object that comes in more templates than this stays an object."""
MAX_TUPLE = 64
"""A longer tuple is read item by item, like a list."""

MAX_NESTED_ITEMS = 512
"""The most items in all the nested tuples of one template."""


class ReadOnly(Phi):
    """For an array such as those that pandas hands out."""

    __slots__ = ()
    __hash__ = Phi.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReadOnly) and self.type == other.type


def has_finaliser(example: object) -> bool:
    return peek("class", type(example), "__del__", None) is not None


def has_plain_class(example: object) -> bool:
    """Whether its class can be hashed and compared without running a metaclass's code."""
    meta = type(type(example))
    return meta is type or all(peek("class", meta, x, None) is vars(object)[x] for x in ("__hash__", "__eq__"))


def is_constant(example: Any) -> bool:
    """Whether the object is best compiled in, and guarded by value or identity."""
    return _is_constant_by_kind(example) or id(example) in OVERLOADS or registry.is_known(example)


def _is_constant_by_kind(example: Any) -> bool:
    if example is NotImplemented or type(example) is protocol.Unbound or issubclass(type(example), type | np.ufunc):
        return True
    if not is_standard(type(example).__module__) and not issubclass(type(example), enum.Enum):
        return False  # whatever its `__class__` claims
    if type(example).__name__ == "_HAS_DEFAULT_FACTORY_CLASS":  # what a dataclass's `__init__` has as a default
        return True
    if type(example).__module__ == "typing":
        return True
    if isinstance(example, np.dtype):
        return example.metadata is None and example.names is None  # equality ignores the one, and the other can change
    if isinstance(example, FunctionType):
        return is_standard(example.__module__) and "<locals>" not in example.__qualname__
    if isinstance(example, BuiltinFunctionType):
        return example.__self__ is None or isinstance(example.__self__, ModuleType)
    if isinstance(example, type(np.sum) | CodeType | MethodDescriptorType | WrapperDescriptorType):
        return True
    return is_data(Const(example)) and not isinstance(example, int | float | complex | np.generic | frozenset)


def is_readable(example: Any) -> bool:
    """Whether what the object holds can be read without running Python."""
    cls = type(example)
    if cls in (list, tuple, deque, *TABLES, FunctionType, CellType, ModuleType, SimpleNamespace, Struct):
        return True
    if cls.__module__.startswith("numpy.random") and cls.__name__ in ("Generator", "RandomState"):
        return True
    return is_instance(example) or is_sparse(cls) or is_numbas(cls, "CPUDispatcher")


def is_instance(example: Any) -> bool:
    """Whether it is of one of the user's classes, and has nothing but attributes."""
    cls = type(example)
    bases = (base for base in cls.__mro__[:-1] if base.__module__ not in ("abc", "typing"))
    own = all(base.__flags__ & protocol.HEAP_TYPE_FLAG and not is_standard(base.__module__) for base in bases)
    return own and cls is not object and cls.__getattribute__ is object.__getattribute__  # type: ignore[comparison-overlap]


def buffer_template(example: Any) -> Buffer | None:
    """For a buffer whose items compiled code can read."""
    if not any(type(example) is cls for cls in (bytes, bytearray, array, memoryview)):
        return None
    format = format_of(example)
    return Buffer(Phi(OBJECT), cls=type(example), format=format) if chr(format % READ_ONLY) in FORMATS else None


def template_of(
    example: Any, keep_examples: bool = True, depth: int = 0, room: int = MAX_NESTED_ITEMS
) -> Abstract | None:
    """The template in which native code takes an object like `example`, if there is one."""
    if not has_plain_class(example):
        return None
    if as_scalar(number := Const(example)) or is_wide(number):
        return widened(number)
    if type(example) is np.ndarray:
        layout, phi = array_type(example), Phi if example.flags.writeable else ReadOnly
        return Array(phi(layout), tuple(map(as_value, example.shape))) if layout else None
    if example is None or (keep_examples and type(example) is not bytes and is_constant(example)):
        return Const(example)
    if type(example) is str:
        return Text(Phi(OBJECT))
    if buffer := buffer_template(example):
        return buffer
    is_lasting_namedtuple = is_namedtuple(type(example)) and (keep_examples or has_a_name(type(example)))
    if (
        (type(example) is tuple or is_lasting_namedtuple)
        and len(example) <= min(MAX_TUPLE, room)
        and depth < MAX_TUPLE_DEPTH
    ):
        room //= max(len(example), 1)
        items = (template_of(item, keep_examples, depth + 1, room) or Object(Phi(OBJECT)) for item in example)
        return Virtual(protocol.build_tuple if type(example) is tuple else type(example), tuple(items))
    if keep_examples and type(example) is MethodType and is_readable(example.__self__):
        return bound_method(*(External(Phi(OBJECT), part, None) for part in (example.__func__, example.__self__)))
    return External(Phi(OBJECT), example, None) if keep_examples and is_readable(example) else None
