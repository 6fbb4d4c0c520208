"""Whether operations on tensors are recorded, per thread."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class _State(threading.local):
    pauses = 0


state = _State()


class no_grad:
    """A context manager and decorator, under which this thread records nothing."""

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        self = super().__new__(cls)
        return self if function is None else self(function)

    def __enter__(self) -> None:
        state.pauses += 1

    def __exit__(self, *_: object) -> None:
        state.pauses -= 1

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def paused(*args: Any, **kwargs: Any) -> Any:
            with no_grad():
                return function(*args, **kwargs)

        return cast(F, paused)
