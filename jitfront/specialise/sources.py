"""Sources: where an object comes from, as a chain such as "global `np`, attribute `exp`".

A source is plain data. It prints as the user would write it, and it can find its object again from a function and its
arguments, in any process. It keeps no object of the user's alive, and finding runs none of the user's code.
"""

from __future__ import annotations

import enum
import functools
import importlib
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np

from jitfront.frontend.protocol import Unbound
from jitfront.helpers import OVERLOADS
from jitfront.specialise.packages import is_standard

T = TypeVar("T")

NOT_FOUND = (AttributeError, ImportError, LookupError, TypeError, ValueError)
"""What `Source.find` raises if there is no such object."""

MISSING = Unbound()
"""What the operation `read` gives where there is nothing."""

SAMPLE = 64
"""How many items of a Python container are looked at, to guess what the others are like."""

MAX_TUPLE_DEPTH = 4
"""How deep a template follows nested tuples. A survey has to look just as deep."""

_BUILT_IN = (FunctionType, CellType, np.ndarray)  # no code of the user's can stand behind their attributes
_LEAVES = (type(None), bool, int, float, complex, str, bytes, np.ndarray)  # nothing is read from inside these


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
    if type(container) in (tuple, list, dict, set, deque):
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


def _guessed_values(example: Any, source: Source, depth: int = 0) -> list[Source]:
    """The strings and shapes that a template of it holds."""
    if type(example) in (str, bytes):
        return [source]
    if type(example) is np.ndarray:
        return [Attribute(source, "shape")]
    items = (
        zip(range(SAMPLE), tuple.__iter__(example))
        if issubclass(type(example), tuple) and depth < MAX_TUPLE_DEPTH
        else ()
    )
    return [x for place, item in items for x in _guessed_values(item, Item(source, place), depth + 1)]


class Provenance:
    """What a compilation has looked at, and where the objects that its graph holds as constants came from."""

    def __init__(self) -> None:
        # These two are by `id`, and keep their objects alive.
        self.pinned: dict[int, tuple[Any, list[Source]]] = {}
        self.made: dict[int, tuple[Any, Callable[..., Any], tuple[Any, ...]]] = {}
        self.seen: list[Source] = []
        """Where objects were found that the graph does not hold, but whose types have shaped it."""
        self.valued: list[Source] = []
        """Where ints, shapes and strings were found whose values have shaped it."""
        self.places: dict[int, Source] = {}
        """A source for each object that was at hand, by its `id`, even if the graph reaches it in another way."""
        self._looked_into: set[tuple[Any, ...]] = set()

    def pin(self, value: T, source: Source) -> T:
        """The graph relies on this very object, which it found there."""
        self.pinned.setdefault(id(value), (value, []))[1].append(source)
        return value

    def make(self, maker: Callable[..., T], *arguments: Any) -> T:
        """Call one of our functions, which gives an object that is just as good in another process."""
        value = maker(*arguments)
        self.made[id(value)] = value, maker, arguments
        return value

    def see(self, example: Any, source: Source) -> None:
        self.seen.append(source)
        if type(example) not in _LEAVES:
            self.places.setdefault(id(example), source)

    def see_read(self, holder: Any, kind: str, key: Any, example: Any) -> None:
        """Note that a type, with its sizes, is guessed from what a `read` of this kind finds now."""
        if (base := self._first_look(holder, kind, key)) is None:
            return
        if kind == "class":
            source: Source = ClassAttribute(base, key, holder.__name__)
        elif kind in ("global", "attribute"):
            source = (Global if kind == "global" else Attribute)(base, key)
        else:
            source = Item(base, self.source_of(key) if isinstance(key, type | enum.Enum) else key)
        self.seen.append(source)
        self._place(example, source)
        self.valued += _guessed_values(example, source)

    def see_items(self, container: Any, key: Any) -> None:
        """Note that types are guessed from the item with this key if there is one, and else from a sample."""
        if type(container) is dict and key in container:
            self.see_read(container, "item", key, container[key])
        elif (base := self._first_look(container)) is not None:
            self.seen.append(source := Sample(base))
            for place, item in reversed(list(enumerate(sample(container)))):  # the last of a class stands for all
                self._place(item, Item(source, place))

    def _first_look(self, holder: Any, *part: Any) -> Source | None:
        """The holder's source. None if this has been asked before, or if the compiler has made the holder."""
        if (look := (id(holder), *part)) in self._looked_into:
            return None
        self._looked_into.add(look)
        return self.pinned[id(holder)][1][0] if id(holder) in self.pinned else self.places.get(id(holder))

    def _place(self, example: Any, source: Source, depth: int = 0) -> None:
        """Note where it is, and all that a template of it can hold."""
        if (cls := type(example)) in _LEAVES:
            return
        self.places.setdefault(id(example), source)
        self.places.setdefault(id(cls), TypeOf(source))
        if cls is MethodType:
            for name in ("__func__", "__self__"):
                self._place(getattr(example, name), Attribute(source, name), depth)
        elif issubclass(cls, tuple) and depth < MAX_TUPLE_DEPTH:
            for place, item in zip(range(SAMPLE), tuple.__iter__(example)):
                self._place(item, Item(source, place), depth + 1)

    def source_of(self, value: Any) -> Source:
        """Where it was last pinned, or else first seen, or else where it says that it is defined."""
        if id(value) in self.pinned:
            return self.pinned[id(value)][1][-1]
        name = getattr(value, "__qualname__", type(value).__name__)
        return self.places.get(id(value)) or Imported(str(getattr(value, "__module__", "")), tuple(name.split(".")))
