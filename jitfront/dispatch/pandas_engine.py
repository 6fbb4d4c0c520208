"""What pandas calls for `Series.map(f, engine=jit)` and `DataFrame.apply(f, engine=jit)`.

One compiled loop calls `f` on every element or row. Results that are not plain numbers are then played back to
pandas, which so decides the dtype and shape as it always does. Where the loop cannot stand in for
pandas, pandas itself calls the jitted `f`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from jitfront.dispatch.pandas_items import Elements, is_numeric, rows_for
from jitfront.helpers import INLINED_MODULES
from jitfront.specialise.packages import is_standard
from jitfront.specialise.registry import overload

INLINED_MODULES.add(__name__)

_CLASSES: tuple[Any, ...] = (float, np.float64, int, np.int64, bool, np.bool_)
_OTHER = len(_CLASSES)


def map_series(data: Any, func: Any, args: Any, kwargs: Any, decorator: Any, skip_na: bool) -> Any:
    action = "ignore" if skip_na else None
    if not _has_a_loop(func, decorator) or not is_numeric(data.dtype) or data.empty:
        return data.map(_by_itself(func, decorator), action, **kwargs)
    results = _run(decorator, func, Elements(data.to_numpy()), len(data), args, kwargs, skip_na)
    if isinstance(results, np.ndarray) or {*map(type, results)} == {str}:
        return data._constructor(results, index=data.index, copy=False)
    return data.map(_played_back(results))


def apply_to_frame(data: Any, func: Any, args: Any, kwargs: Any, decorator: Any, axis: Any) -> Any:
    pandas, by_rows = sys.modules["pandas"], axis in (1, "columns")
    items: Any
    if raw := isinstance(data, np.ndarray):
        frame = pandas.DataFrame(data, dtype=data.dtype, copy=False)
        items = (data if by_rows else data.T) if is_numeric(data.dtype) and _has_a_loop(func, decorator) else None
    else:
        frame, items = data, rows_for(_plain(func), data) if by_rows and _has_a_loop(func, decorator) else None
    if items is None:
        result = frame.apply(_by_itself(func, decorator), axis, raw, args=args, **kwargs)
    else:
        results = _run(decorator, func, items, frame.shape[not by_rows], args, kwargs, promotes=not raw)
        if raw and isinstance(results, np.ndarray):
            return results
        if not raw and not isinstance(results[0], pandas.Series):
            return frame._constructor_sliced(results, index=frame.index, copy=False).__finalize__(frame, method="apply")
        result = frame.apply(_played_back(results), axis, raw)
    return result.to_numpy() if raw else result


def _plain(func: Any) -> Any:
    return getattr(func, "py_func", func)


def _by_itself(func: Any, decorator: Any) -> Any:
    return decorator(func) if type(func) is FunctionType and not is_standard(func.__module__) else func


def _has_a_loop(func: Any, decorator: Any) -> bool:
    """A signature describes the function's own calls."""
    is_users = type(plain := _plain(func)) is FunctionType and not is_standard(plain.__module__)
    return is_users and getattr(decorator, "input_signature", None) is None


def _played_back(results: list[Any]) -> Callable[[Any], Any]:
    return functools.partial(next, iter(results))


# The loop


def _run(
    decorator: Any,
    func: Any,
    items: Any,
    count: int,
    args: Any,
    kwargs: Any,
    skip_na: bool = False,
    promotes: bool = True,
) -> Any:
    """The results: an array if they are numbers of one class, or if it `promotes`, ints and floats. Else a list."""
    loop = _jitted_loop(_plain(func).__code__, decorator)
    kinds, reals, wholes, others = loop(func, items, count, tuple(args), kwargs, skip_na)
    if not others and kinds.min() == kinds.max():
        return reals if kinds[0] < 2 else wholes.astype(_CLASSES[kinds[0]], copy=False)
    if promotes and kinds.min() < 2 and kinds.max() < 4:
        return np.where(kinds < 2, reals, wholes)
    if len(others) == count:
        return others
    results = np.empty(count, object)
    for kind, cls in enumerate(_CLASSES):
        numbers = (reals if kind < 2 else wholes)[chosen := kinds == kind].astype(cls)
        results[chosen] = np.fromiter(numbers, object) if issubclass(cls, np.generic) else numbers
    results[kinds == _OTHER] = np.fromiter(others, object)
    return results.tolist()


@functools.lru_cache(128)
def _jitted_loop(code: CodeType, decorator: Any) -> Any:
    return decorator(_loop_for(code))


@functools.lru_cache(128)
def _loop_for(code: CodeType) -> FunctionType:
    """Each function has a copy, so that it has its own variants and its own limit on them."""
    return FunctionType(_loop.__code__.replace(co_qualname=f"the loop over {code.co_qualname}"), globals())


def _loop(function: Any, items: Any, count: int, args: Any, kwargs: Any, skip_na: bool) -> Any:
    results: Any = np.empty(count, np.int8), np.empty(count), np.empty(count, np.int64), []
    for i in range(count):
        item = items[i]
        _keep(item if skip_na and item != item else function(item, *args, **kwargs), i, results)
    return results


def _keep(result: Any, i: int, results: Any) -> None:
    kinds, reals, wholes, others = results
    for kind, cls in enumerate(_CLASSES):
        if type(result) is cls and (cls is not int or -(2**63) <= result < 2**63):
            kinds[i], (reals if kind < 2 else wholes)[i] = kind, result
            return
    kinds[i] = _OTHER
    others.append(result)


overload(_keep)(_keep)  # so that it is compiled once for each class that a result may have
