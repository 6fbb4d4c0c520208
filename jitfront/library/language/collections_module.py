"""`deque`. It is always Python's own, and its methods are in `MODELS`."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Hashable
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.library.language.numbers import left_to_python
from jitfront.library.language.objects import MODELS
from jitfront.library.primitives import guard, unsupported
from jitfront.specialise import containers, externals
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.externals import ANY_INDEX
from jitfront.specialise.materialise import box
from jitfront.specialise.registry import intrinsic, overload
from jitfront.specialise.values import Abstract, Const, External, Virtual, make_tuple

# Deques


@intrinsic
def _new_deque(ctx: Context, maxlen: Abstract) -> Abstract:
    return containers.real_container(ctx, Virtual(deque, (make_tuple([]), maxlen)), deque(), [])


@overload(deque)
def deque_(iterable: Any = (), maxlen: Any = None) -> Any:
    if maxlen is not None and type(maxlen) is not int:
        unsupported(Reason.OPTION, "this maxlen")
    guard(maxlen is None or maxlen >= 0, Reason.OUT_OF_RANGE)
    items, queue = list(iterable), _new_deque(maxlen)
    for item in items:
        queue.append(item)
    return queue


def _changes(queue: External) -> set[Hashable]:
    """The entries of `State.changed` that say: the deque has changed since the last iterator over it was made."""
    return {(deque, id(queue.example))}


@intrinsic
def _begin_iteration(ctx: Context, queue: External) -> None:
    ctx.state = ctx.state._replace(changed=ctx.state.changed - _changes(queue))


@intrinsic
def _require_unchanged(ctx: Context, queue: External) -> None:
    if _changes(queue) <= ctx.state.changed:
        raise Unsupported(Reason.CHANGED_IN_LOOP("a deque"))


def _items_of(queue: Any, items: Any) -> Any:
    _require_unchanged(queue)
    for item in items:
        yield item
        _require_unchanged(queue)


@functools.partial(intrinsic, splits=False)
def _add(ctx: Context, method: Const, queue: External, item: Abstract) -> None:
    externals.store(ctx, method.value, (queue, item), ANY_INDEX, *_changes(queue))


@intrinsic
def _remove(ctx: Context, method: Const, queue: External) -> None:
    externals.write(ctx, method.value, (queue,), ANY_INDEX, *_changes(queue))


@intrinsic
def _peek(ctx: Context, queue: External, index: Abstract) -> Abstract:
    return externals.read_any(ctx, box(ctx, Virtual(operator.getitem, (queue, index))), queue, ANY_INDEX, ())


@intrinsic
def _is_for_library(ctx: Context) -> Abstract:
    """Whether the library called the method, and not the user's code."""
    caller = ctx.position.activation.caller
    return Const(caller is not None and caller.activation.library)


class _Deque:
    def __len__(self) -> Any:
        return left_to_python(len, int, self)

    def __getitem__(self, index: Any) -> Any:
        count = len(self)
        if not -count <= operator.index(index) < count:
            raise IndexError("deque index out of range")
        return _peek(self, operator.index(index))

    def __iter__(self) -> Any:
        if not _is_for_library():  # the body of the loop may change the deque, which is an error
            unsupported(Reason.ITERATION, "a deque")
        _begin_iteration(self)
        return _items_of(self, [_peek(self, place) for place in range(len(self))])

    def append(self, item: Any, /) -> None:
        _add(deque.append, self, item)

    def appendleft(self, item: Any, /) -> None:
        _add(deque.appendleft, self, item)

    def extend(self, iterable: Any, /) -> None:
        """A container is read first: that may take a side exit, and there can be none after a write."""
        for item in list(iterable) if isinstance(iterable, (list, tuple, deque)) else iterable:
            self.append(item)

    def pop(self) -> Any:
        item = self[-1]
        _remove(deque.pop, self)
        return item

    def popleft(self) -> Any:
        item = self[0]
        _remove(deque.popleft, self)
        return item

    def clear(self) -> None:
        _remove(deque.clear, self)


MODELS[deque] = _Deque
