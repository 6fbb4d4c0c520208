"""Makes objects that compiled code holds. A variant from disk makes them again, without the compiler."""

from __future__ import annotations

import contextvars
import functools

import numpy as np


def array_from_bytes(data: bytes, dtype: str, shape: tuple[int, ...]) -> object:
    return np.frombuffer(data, dtype).reshape(shape).copy()


@functools.cache
def error_state(failure: str | None) -> contextvars.Context:
    """A context for a ufunc, in which an invalid operation raises a `LinAlgError` if there is a message for it."""

    def fail(*_: object) -> None:
        raise np.linalg.LinAlgError(failure)

    state = contextvars.Context()
    state.run(np.seterrcall, fail)
    state.run(np.seterr, all="ignore", invalid="call" if failure else "ignore")
    return state
