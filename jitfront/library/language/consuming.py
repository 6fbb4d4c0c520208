"""The builtins that take a generator, as loops that Python can resume. So a side exit may follow its writes.

`sum`, `min`, `any` and the like are such loops already.
"""

from __future__ import annotations

from typing import Any

from jitfront.specialise.resumable import consumer


@consumer(list)
def _as_list(items: Any, /) -> Any:
    result = []
    for item in items:
        result.append(item)
    return result


@consumer(set)
def _as_set(items: Any, /) -> Any:
    result: Any = set()
    for item in items:  # not by way of `_add_all`, since Python cannot resume inside a call that the library makes
        result.add(item)
    return result


@consumer(set.update)
def _add_all(result: Any, items: Any, /, *others: Any) -> None:
    for item in items:
        result.add(item)
    if others:
        result.update(*others)


@consumer(dict)
def _as_dict(pairs: Any, /, **more: Any) -> Any:
    result: Any = {}
    for key, value in pairs:
        result[key] = value
    dict.update(result, more)
    return result


@consumer(dict.update)
def _store_all(result: Any, pairs: Any, /, **more: Any) -> None:
    for key, value in pairs:
        result[key] = value
    dict.update(result, more)


@consumer(list.extend)
def _extend(result: Any, items: Any, /) -> None:
    for item in items:
        result.append(item)


@consumer(tuple, leading=(tuple,))
@consumer(sorted, leading=(sorted,))
def _all_at_once(function: Any, items: Any, /, **keywords: Any) -> Any:
    return function(list(items), **keywords) if keywords else function(list(items))


@consumer(str.join)
def _join(separator: Any, items: Any, /) -> Any:
    return separator.join(list(items))
