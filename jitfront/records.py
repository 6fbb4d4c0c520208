"""`NamedTuple`, made several times quicker to define. A first call loads about a hundred of them.

That of `typing` compiles each annotation and a constructor for each class. This one gives classes that behave alike
and are as fast, and type checkers see the standard one.
"""

from __future__ import annotations

import collections
import functools
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple"]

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


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = type.__new__(_Maker, "NamedTuple", (), {})
