"""The functions of the library that Python can resume after a side exit: generators, and the loops that consume one.

They are plain Python, with no intrinsic in them or in what they call.
"""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

RESUMABLE: set[CodeType] = set()

CONSUMERS: dict[int, tuple[Callable[..., Any], tuple[Any, ...]]] = {}
"""By the `id` of a callable: what to compile in its place if it is given a generator, and leading arguments."""


def resumable(function: F) -> F:
    RESUMABLE.add(function.__code__)
    return function


def consumer(*targets: Any, leading: tuple[Any, ...] = ()) -> Callable[[F], F]:
    def add(function: F) -> F:
        CONSUMERS.update(dict.fromkeys(map(id, targets), (function, leading)))
        return resumable(function)

    return add
