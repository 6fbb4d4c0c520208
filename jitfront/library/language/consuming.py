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
    result = set()
    for item in items:
        result.add(item)
    return result


@consumer(dict)
def _as_dict(pairs: Any, /, **more: Any) -> Any:
    result = {}
    for key, value in pairs:
        result[key] = value
    result.update(more)
    return result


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
