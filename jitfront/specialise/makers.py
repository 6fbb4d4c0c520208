"""Makers of `Virtual`s that Python has no function for. Each names a kind of value, and builds its object."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from jitfront.frontend.resume import with_traceback_at


def frozen(items: list[Any]) -> tuple[Any, ...]:
    """The maker for a tuple whose length is known only at run time. Nothing else holds the list of its items."""
    return tuple(items)


def growing(text: Any, _room: int) -> Any:
    """The maker for a text that is being appended to."""
    return text


def unwrapped(function: Any) -> Any:
    """The maker for a wrapper, such as a jitted function, that does just what `function` does."""
    return function


def partial(function: Any, arguments: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...]) -> Any:
    """The maker for a `functools.partial`."""
    return functools.partial(function, *arguments, **dict(keywords))


def caught_error(_cls: type, error: Any, places: Any, context: BaseException | None) -> BaseException:
    """The maker for an exception that a compiled handler has received."""
    made = with_traceback_at(error, places)
    if context is None:
        context = sys.exception()  # the Python that called us may be handling one
    if context is not None and context is not made:
        made.__context__ = context
    return made


def record_in(array: Any) -> Any:
    """The maker for a record of a structured array, from a view of it that has no axes."""
    return array[()]


def as_recarray(array: Any) -> Any:
    """The maker for an `np.recarray`, from a plain view of it."""
    return array.view(np.recarray)


def listed(container: Any, _beside: Any) -> Any:
    """The maker for what a cursor goes over: a table with its next position, or a deque with its items."""
    return container


def generator(function: Any, *parameters: Any) -> Any:
    """The maker for a generator that has not started."""
    return function(*parameters)
