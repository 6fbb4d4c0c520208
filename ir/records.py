"""A `dataclass` for the compiler's own classes, which are all made during a process's first call.

The standard one compiles up to six methods for each class, which is a third of the time that importing takes.
"""

from __future__ import annotations

import dataclasses
import operator
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]


def _describe(self: Any) -> str:
    shown = (f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _make(cls: Any, frozen: bool, eq: bool, options: dict[str, bool]) -> Any:
    cls.__doc__ = cls.__doc__ or cls.__name__  # else one is worked out from the signature
    cls = dataclasses.dataclass(cls, repr=False, eq=False, **options)
    methods: dict[str, Any] = {"__repr__": _describe}
    if eq:
        key = operator.attrgetter("__class__", *(field.name for field in dataclasses.fields(cls) if field.compare))
        methods["__eq__"] = lambda a, b: key(a) == key(b) if type(a) is type(b) else NotImplemented
        methods["__hash__"] = (lambda self: hash(key(self))) if frozen else None
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


if TYPE_CHECKING:
    from dataclasses import dataclass
else:

    def dataclass(cls=None, /, *, frozen=False, eq=True, **options):
        """Only the type checker enforces `frozen`, which also makes instances three times as quick to create."""
        return _make(cls, frozen, eq, options) if cls else lambda cls: _make(cls, frozen, eq, options)
