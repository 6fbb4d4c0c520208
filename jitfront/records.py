"""`NamedTuple` and `dataclass`, made several times quicker to apply. A first call defines some 140 such classes.

The standard ones compile a piece of text for each annotation or method. These give classes that behave alike and are
as fast, and type checkers see the standard ones. Classes that users get hold of do not use them.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import MISSING
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple", "dataclass"]

_Field: Any = type(vars(collections.namedtuple("_Sample", "first"))["first"])
_GLOBALS = {"__name__": __name__, "new": tuple.__new__}


@functools.cache
def _constructor(count: int) -> CodeType:
    """The code of `__new__`, which is the same for all classes with so many fields, but for their names."""
    items = "".join(f"item{index}, " for index in range(count))
    code: CodeType = eval(f"lambda cls, {items}: new(cls, ({items}))").__code__
    return code


def _replace(self: Any, /, **changes: Any) -> Any:
    changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
    if changes:
        raise TypeError(f"{type(self).__name__} has no field {next(iter(changes))!r}")
    return changed


def _asdict(self: Any) -> dict[str, Any]:
    return dict(zip(self._fields, self))


def _as_text(self: Any) -> str:
    return f"{type(self).__name__}({', '.join(f'{name}={item!r}' for name, item in zip(self._fields, self))})"


def _items(self: Any) -> tuple[Any, ...]:
    return tuple(self)


_SHARED = {"__slots__": (), "_replace": _replace, "_asdict": _asdict, "__repr__": _as_text, "__getnewargs__": _items}


class _Maker(type):
    def __new__(maker, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        cls: Any = type(name, (tuple,), _SHARED | body)
        fields = tuple(cls.__annotations__)
        defaults = tuple(body[field] for field in fields if field in body)
        code = _constructor(len(fields)).replace(co_varnames=("_cls", *fields), co_qualname=f"{name}.__new__")
        members = {field: _Field(index, None) for index, field in enumerate(fields)}
        members["__new__"] = staticmethod(FunctionType(code, _GLOBALS, "__new__", defaults))
        members["_fields"] = members["__match_args__"] = fields
        for key, member in members.items():
            setattr(cls, key, member)
        return cls


def _dataclass(
    cls: Any = None,
    /,
    *,
    eq: bool = True,
    repr: bool = True,
    frozen: bool = False,
    slots: bool = False,
    unsafe_hash: bool = False,
) -> Any:
    """The standard one only collects the fields. There is no `__post_init__`, and no field is keyword-only."""
    if cls is None:
        return functools.partial(_dataclass, eq=eq, repr=repr, frozen=frozen, slots=slots, unsafe_hash=unsafe_hash)
    assert not hasattr(cls, "__post_init__")
    cls.__doc__ = cls.__doc__ or cls.__name__  # or else one is made from its signature
    cls = dataclasses.dataclass(cls, init=False, repr=False, eq=False, slots=slots)
    fields, is_hashed = dataclasses.fields(cls), unsafe_hash or (eq and frozen)
    methods: dict[str, Any] = {"__hash__": None} if eq else {}
    names = {"__name__": cls.__module__, "_fields": fields, "_MISSING": MISSING, "_set": object.__setattr__}
    exec("\n".join([*_initialiser(fields, frozen), *_comparisons(fields, eq, is_hashed)]), names, methods)
    methods["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    if repr:
        methods["__repr__"] = _fields_as_text
    if frozen:
        methods["__setattr__"] = methods["__delattr__"] = _refuse_change
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


def _initialiser(fields: Sequence[dataclasses.Field[Any]], frozen: bool) -> Iterator[str]:
    parameters, values = [], {}
    for index, field in enumerate(fields):
        name, default, made = field.name, f"_fields[{index}].default", f"_fields[{index}].default_factory()"
        has_factory, has_default = field.default_factory is not MISSING, field.default is not MISSING
        if field.init:
            parameters.append(f"{name}={default}" if has_factory or has_default else name)
            values[name] = f"{made} if {name} is _MISSING else {name}" if has_factory else name
        elif has_factory or has_default:
            values[name] = made if has_factory else default
    yield f"def __init__(self, {', '.join(parameters)}):\n pass"
    for name, value in values.items():
        yield f" _set(self, {name!r}, {value})" if frozen else f" self.{name} = {value}"


def _comparisons(fields: Sequence[dataclasses.Field[Any]], eq: bool, is_hashed: bool) -> Iterator[str]:
    own, others = ("".join(f"{whose}.{x.name}, " for x in fields if x.compare) for whose in ("self", "other"))
    if eq:
        yield "def __eq__(self, other):"
        yield f" return ({own}) == ({others}) if other.__class__ is self.__class__ else NotImplemented"
    if is_hashed:
        yield f"def __hash__(self): return hash(({own}))"


@reprlib.recursive_repr()
def _fields_as_text(self: Any) -> str:
    shown = (f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse_change(self: Any, name: str, value: Any = None) -> None:
    raise dataclasses.FrozenInstanceError(f"cannot change the field {name!r}")


if TYPE_CHECKING:
    from dataclasses import dataclass
    from typing import NamedTuple
else:
    NamedTuple = type.__new__(_Maker, "NamedTuple", (), {})
    dataclass = _dataclass
