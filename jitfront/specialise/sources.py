"""Sources: where an object comes from, as a chain such as "global `np`, attribute `exp`".

A source is plain data. It prints as the user would write it, and it can find its object again from a function and its
arguments, in any process. It keeps no object of the user's alive, and finding runs none of the user's code.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Sequence
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from jitfront.frontend.protocol import Unbound
from jitfront.helpers import OVERLOADS
from jitfront.specialise.packages import is_standard

NOT_FOUND = (AttributeError, ImportError, LookupError, TypeError, ValueError)
"""What `Source.find` raises if there is no such object."""

MISSING = Unbound()
"""What the operation `read` gives where there is nothing."""

SAMPLE = 64
"""How many items of a Python container are looked at, to guess what the others are like."""

MAX_TUPLE_DEPTH = 4
"""How deep a template follows nested tuples. A survey has to look just as deep."""

_BUILT_IN = (FunctionType, CellType, np.ndarray)  # no code of the user's can stand behind their attributes


@dataclass_transform(eq_default=False)
class Source:
    """The annotated fields of a subclass are its constructor's parameters."""

    _text = "{name}"
    _fields: ClassVar[tuple[str, ...]] = ()
    _compared = slice(None)

    def __init_subclass__(cls) -> None:
        cls._fields += tuple(cls.__annotations__)

    def __init__(self, *values: Any) -> None:
        vars(self).update(zip(self._fields, values, strict=True))
        self.values, self._key = values, (type(self), *values[self._compared])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return self._text.format_map(vars(self))

    def find(self, bound: Sequence[Any]) -> Any:
        """`bound` is the function, then an object for each of its parameters."""
        raise LookupError(self)

    def chain(self) -> list[Source]:
        """The sources that its text is made of, from the variable that it starts with up to itself."""
        return [self]


class Argument(Source):
    place: int
    name: str

    def find(self, bound: Sequence[Any]) -> Any:
        return bound[1 + self.place]


class Callee(Source):
    """The function that is compiled."""

    name: str

    def find(self, bound: Sequence[Any]) -> Any:
        return bound[0]


class Imported(Source):
    """A module, or a name in one. Only jitfront's and NumPy's are imported for this, since others may do anything."""

    module: str
    names: tuple[str, ...]

    def find(self, bound: Sequence[Any] = ()) -> Any:
        is_quiet = self.module.partition(".")[0] in ("jitfront", "numpy")
        module = importlib.import_module(self.module) if is_quiet else sys.modules[self.module]
        return functools.reduce(inspect.getattr_static, self.names, module)

    def __repr__(self) -> str:
        return ".".join((self.module, *self.names))


class Implementation(Source):
    """The function of one of the user's overloads, which are numbered as they were registered."""

    number: int
    name: str

    def find(self, bound: Sequence[Any]) -> Any:
        return list(OVERLOADS.values())[self.number].implementation


class Transient(Source):
    """Something that only this process has, and so cannot be found again."""

    name: str


class Lookup(Source):
    """A variable. It prints and compares by its name alone, whichever function, cell or class holds it."""

    owner: Source
    name: str
    _compared = slice(1, None)


class Global(Lookup):
    """A global of a function, or else a builtin."""

    def find(self, bound: Sequence[Any]) -> Any:
        function = self.owner.find(bound)
        namespace = _attribute(function, "__globals__")
        return (namespace if self.name in namespace else function.__builtins__)[self.name]


class FreeVariable(Lookup):
    def find(self, bound: Sequence[Any]) -> Any:
        return _attribute(self.owner.find(bound), "cell_contents")


class ClassAttribute(Lookup):
    """What a class or one of its bases holds, with no descriptor applied."""

    class_name: str
    _text = "{class_name}.{name}"

    def find(self, bound: Sequence[Any]) -> Any:
        return inspect.getattr_static(self.owner.find(bound), self.name)


class Component(Source):
    """What is reached from the object of another source, and printed after it."""

    base: Source

    def chain(self) -> list[Source]:
        return [*self.base.chain(), self]


class Attribute(Component):
    name: str
    _text = "{base}.{name}"

    def find(self, bound: Sequence[Any]) -> Any:
        return _attribute(self.base.find(bound), self.name)


class Field(Component):
    """An attribute that users know by another name."""

    name: str
    shown: str
    _text = "{base}.{shown}"

    def find(self, bound: Sequence[Any]) -> Any:
        return _attribute(self.base.find(bound), self.name)


class Item(Component):
    """Of a tuple, list or dict. A key that is a class or the member of an enum is given by its source."""

    key: Any
    _text = "{base}[{key!r}]"

    def find(self, bound: Sequence[Any]) -> Any:
        return _plain(self.base.find(bound))[self.key.find(bound) if isinstance(self.key, Source) else self.key]


class Keys(Component):
    _text = "{base}.keys()"

    def find(self, bound: Sequence[Any]) -> Any:
        return tuple(_plain(self.base.find(bound)))


class LengthOf(Component):
    _text = "len({base})"

    def find(self, bound: Sequence[Any]) -> Any:
        return len(_plain(self.base.find(bound)))


class Sample(Component):
    """Some of the items of a container, or of the values of a dict."""

    _text = "{base}[...]"

    def find(self, bound: Sequence[Any]) -> Any:
        return sample(self.base.find(bound))


class TypeOf(Component):
    _text = "type({base})"

    def find(self, bound: Sequence[Any]) -> Any:
        return type(self.base.find(bound))


class IsNotNegative(Source):
    """Whether `constant + sum(factor * term) >= 0`, for ints that are found at the sources in `terms`."""

    constant: int
    terms: tuple[tuple[Source, int], ...]
    _text = "whether {constant} + {terms} >= 0"

    def find(self, bound: Sequence[Any]) -> Any:
        numbers = [(source.find(bound), factor) for source, factor in self.terms]
        return self.constant + sum(int.__mul__(number, factor) for number, factor in numbers) >= 0


def size_of(array: Source, axis: int) -> Source:
    return Item(Attribute(array, "shape"), axis)


def is_key(source: Source) -> bool:
    """Whether it is a key of a dict. One that is text counts as a name, and not as data, until it changes."""
    return any(type(part) is Keys for part in source.chain())


def argument_of(source: Source) -> str | None:
    """The parameter that it lies in. None for what the function has captured."""
    start = source.chain()[0]
    return start.name if isinstance(start, Argument) else None


def _attribute(holder: Any, name: str) -> Any:
    cls = type(holder)
    if cls is ModuleType and name in vars(holder):
        return vars(holder)[name]
    if cls in _BUILT_IN or (cls is ModuleType and is_standard(holder.__name__)):  # which may import a submodule
        return getattr(holder, name)
    found = inspect.getattr_static(holder, name)
    is_field = type(found) in (GetSetDescriptorType, MemberDescriptorType)
    return found.__get__(holder) if is_field else found


def _plain(container: Any) -> Any:
    """Its items, without the methods of a subclass."""
    if type(container) in (tuple, list, dict, set, frozenset, deque):
        return container
    if issubclass(type(container), dict):
        return dict(dict.items(container))
    return list(tuple.__iter__(container) if issubclass(type(container), tuple) else list.__iter__(container))


def sample(container: Any) -> list[Any]:
    """The items from which the types of the others are guessed."""
    if issubclass(type(container), dict):
        return list(itertools.islice(dict.values(container), SAMPLE))
    if type(items := _plain(container)) in (list, tuple):
        return list(items[:: max(len(items) // SAMPLE, 1)])
    return list(itertools.islice(items, SAMPLE))
