"""`deque`, `defaultdict` and `Counter`. Like sets, they are always Python's own, and their methods are `MODELS`."""

from __future__ import annotations

import functools
import operator
from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.graph import Value
from jitfront.ir.types import I64
from jitfront.library.language.numbers import left_to_python
from jitfront.library.language.objects import MODELS
from jitfront.library.primitives import guard, unsupported
from jitfront.specialise import containers, externals
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.externals import ANY_INDEX, ANY_KEY
from jitfront.specialise.materialise import box
from jitfront.specialise.registry import intrinsic, overload, rule
from jitfront.specialise.values import Abstract, Const, External, Scalar, Virtual, as_scalar, make_tuple

_FACTORIES = tuple(map(Const, (int, float, list, set, dict)))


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


# Dicts with defaults


def _as_dict(ctx: Context, table: External) -> External:
    return External(table.value, ctx.decisions.stand_ins.setdefault(("entries", id(table.example)), {}), None)


_entries, _check_key = intrinsic(_as_dict), intrinsic(containers.check_key)


@rule(defaultdict)
def defaultdict_(ctx: Context, factory: Abstract, /) -> Abstract:
    if not isinstance(factory, Const) or factory not in _FACTORIES:
        raise Unsupported(Reason.OPTION("a factory other than int, float, list, set or dict"))
    return containers.real_container(ctx, Virtual(defaultdict, (factory,)), defaultdict(factory.value), [])


@intrinsic
def _default(ctx: Context, table: External) -> Abstract:
    """All of a table's lists, say, share a stand-in, so that each is expected to hold what any of them was given."""
    factory = externals.read_attribute(ctx, table, "default_factory")
    if not isinstance(factory, Const) or factory not in _FACTORIES:
        raise Unsupported(Reason.OPTION("this default_factory"))
    if as_scalar(empty := Const(factory.value())):
        return empty
    example = ctx.decisions.stand_ins.setdefault(("default", id(table.example), factory.value), empty.value)
    return External(box(ctx, Virtual(factory.value, ())), example, None)


@intrinsic
def _counter(ctx: Context, keys: Abstract) -> Abstract:
    example = ctx.decisions.stand_ins.setdefault(containers.creation_site(ctx), Counter())
    table = External(box(ctx, Virtual(Counter, (keys,))), example, None)
    externals.note_written(ctx, _as_dict(ctx, table), ANY_KEY, Scalar(Value(I64), True))
    return table


@intrinsic
def _note_key(ctx: Context, table: External, key: Abstract) -> None:
    externals.note_written(ctx, containers.key_holder(ctx, table), ANY_KEY, key)


@overload(Counter)
def counter(iterable: Any = (), /) -> Any:
    if iterable is None or isinstance(iterable, dict):
        unsupported(Reason.ARGUMENT_TYPE, "a mapping")
    keys = list(iterable)
    for key in keys:
        _check_key(key)
    table = _counter(keys)
    for key in keys:
        _note_key(_entries(table), key)
    return table


class _Table:
    def __len__(self) -> int:
        return len(_entries(self))

    def __iter__(self) -> Any:
        return iter(_entries(self))

    def __contains__(self, key: Any) -> bool:
        return key in _entries(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        _entries(self)[key] = value

    def get(self, key: Any, default: Any = None, /) -> Any:
        return _entries(self).get(key, default)

    def pop(self, key: Any, /, *default: Any) -> Any:
        return _entries(self).pop(key, *default)

    def keys(self) -> Any:
        return _entries(self).keys()

    def values(self) -> Any:
        return _entries(self).values()

    def items(self) -> Any:
        return _entries(self).items()


def _added(table: Any, key: Any) -> Any:
    table[key] = value = _default(table)
    return value


@intrinsic
def _found_or_added(ctx: Context, table: External, key: Abstract) -> Abstract:
    return containers.entry(ctx, _as_dict(ctx, table), key, lambda: ctx.call(Const(_added), table, key))


class _DefaultDict(_Table):
    def __getitem__(self, key: Any) -> Any:
        return _found_or_added(self, key)


class _Counter(_Table):
    def __getitem__(self, key: Any) -> Any:
        return _entries(self).get(key, 0)

    def total(self) -> Any:
        return sum(self.values())

    def most_common(self, n: Any = None) -> Any:
        return sorted(self.items(), key=lambda pair: pair[1], reverse=True)[: None if n is None else max(n, 0)]


MODELS.update({deque: _Deque, defaultdict: _DefaultDict, Counter: _Counter})
