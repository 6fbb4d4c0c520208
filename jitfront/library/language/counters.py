"""`Counter` and `defaultdict`, beyond what they share with `dict`."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from typing import Any

from jitfront.diagnostics.reasons import Reason
from jitfront.library.language.dicts import new_table, store_all
from jitfront.library.primitives import is_iterator, require_type
from jitfront.specialise import tables
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.assumptions import any_changed
from jitfront.specialise.context import Context
from jitfront.specialise.entry_guards import observe
from jitfront.specialise.examples import template_of
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.sources import Attribute
from jitfront.specialise.state import EVERYTHING
from jitfront.specialise.type_feedback import expect
from jitfront.specialise.values import NONE, Abstract, Const, External, class_of, is_native_table


@rule(defaultdict)
def defaultdict_(ctx: Context, factory: Abstract = NONE, /, *source: Abstract, **more: Abstract) -> Abstract:
    is_callable = callable(factory.value) if isinstance(factory, Const) else "__call__" in dir(class_of(factory))
    if not is_callable and factory != NONE:
        raise Unsupported(Reason.OPTION("this default_factory"))
    made = tables.new_table(ctx, defaultdict, factory)
    if source or more:
        ctx.call(Const(dict.update), made, *source, **more)
    return made


@rule(vars(defaultdict)["default_factory"])
def default_factory(ctx: Context, table: Abstract, /) -> Abstract:
    if is_native_table(table):
        return table.items[2]
    assert isinstance(table, External)
    if table.source is None and table.example.default_factory is None:
        raise Unsupported(Reason.UNKNOWN("a default_factory"))
    # Not through `external_writes.py`, for which a store at any key may have changed any attribute.
    name, held, entry = "default_factory", table.example.default_factory, ctx.entry
    if table.source is not None and not any_changed(ctx, EVERYTHING, name):
        if (found := entry.recall(memo := (name, table.value))) is None:
            found = entry.remember(memo, entry.attribute_of(table.value, name))
            entry.observed[found] = observe(ctx, found, held, Attribute(table.source, name))
        return entry.observed[found]
    entry.provenance.see_read(table.example, "attribute", name, held)
    return expect(ctx, (ctx.site, name), ctx.b.attribute_of(table.value, name), [template_of(held)])


# Counter


def _tally(counts: Any, keys: Any, step: int) -> None:
    for key in keys:
        counts[key] = counts.get(key, 0) + step


@overload(Counter)
def counter(source: Any = None, /, **more: Any) -> Any:
    counts = new_table(Counter)
    if isinstance(source, dict):
        dict.update(counts, source)
    elif source is not None:
        _tally(counts, source, 1)
    if more:
        counts.update(more)
    return counts


@overload(Counter.update, leading=(operator.add,))
@overload(Counter.subtract, leading=(operator.sub,))
def _change(combine: Any, counts: Any, source: Any = None, /, **more: Any) -> None:
    """The new counts are all found before any is stored, since there can be no side exit after a write."""
    if is_iterator(source):
        _tally(counts, source, combine(0, 1))
    elif isinstance(source, dict) and combine is operator.add and not counts:
        dict.update(counts, source)
    elif isinstance(source, dict):
        store_all(counts, [(key, combine(counts.get(key, 0), count)) for key, count in source.items()])
    elif source is not None:
        store_all(counts, [(key, combine(_whole(counts.get(key, 0)), n)) for key, n in Counter(source).items()])
    if more:
        _change(combine, counts, more)


def _whole(count: Any) -> Any:
    """Only for an int is adding n the same as adding 1 so many times."""
    require_type(count, int, "an int")
    return count


@overload(Counter.total)
def total(counts: Any, /) -> Any:
    return sum(counts.values())


@overload(Counter.most_common)
def most_common(counts: Any, /, n: Any = None) -> Any:
    return sorted(counts.items(), key=lambda pair: pair[1], reverse=True)[: None if n is None else max(n, 0)]


@overload(Counter.elements)
def elements(counts: Any, /) -> Any:
    return (key for key, count in counts.items() for _ in range(count))


@overload(Counter.__delitem__)
def _delete(counts: Any, key: Any, /) -> None:
    counts.pop(key, None)


@overload(Counter.__eq__, leading=(True,))
@overload(Counter.__ne__, leading=(False,))
def _equal(answer: bool, counts: Any, other: Any, /) -> bool:
    if not isinstance(other, Counter):
        return dict.__eq__(counts, other) is answer
    return _all_pairs(operator.eq, counts, other) is answer


@overload(Counter.__le__, leading=(operator.le,))
@overload(Counter.__ge__, leading=(operator.ge,))
def _all_pairs(test: Any, counts: Any, other: Any, /) -> bool:
    """A missing key counts as 0."""
    require_type(other, Counter, "a Counter")
    return all(test(count, other[key]) for key, count in counts.items()) and all(
        test(counts[key], count) for key, count in other.items()
    )


@overload(Counter.__lt__, leading=(operator.le,))
@overload(Counter.__gt__, leading=(operator.ge,))
def _strictly(test: Any, counts: Any, other: Any, /) -> bool:
    return _all_pairs(test, counts, other) and not _all_pairs(operator.eq, counts, other)


def _keep(made: Any, key: Any, count: Any) -> None:
    if count > 0:
        made[key] = count


def _larger(ours: Any, theirs: Any) -> Any:
    return theirs if ours < theirs else ours


def _smaller(ours: Any, theirs: Any) -> Any:
    return ours if ours < theirs else theirs


@overload(Counter.__add__, leading=(operator.add,))
@overload(Counter.__sub__, leading=(operator.sub,))
@overload(Counter.__or__, leading=(_larger,))
@overload(Counter.__and__, leading=(_smaller,))
def _combined(combine: Any, counts: Any, other: Any, /) -> Any:
    require_type(other, Counter, "a Counter")
    made = new_table(Counter)
    for key, count in counts.items():
        _keep(made, key, combine(count, other[key]))
    for key, count in () if combine is _smaller else other.items():
        if key not in counts:
            _keep(made, key, 0 - count if combine is operator.sub else count)
    return made


@overload(Counter.__pos__, leading=(operator.pos,))
@overload(Counter.__neg__, leading=(operator.neg,))
def _signed(sign: Any, counts: Any, /) -> Any:
    made = new_table(Counter)
    for key, count in counts.items():
        _keep(made, key, count if sign is operator.pos else 0 - count)
    return made


@overload(Counter.__iadd__, leading=(operator.add,))
@overload(Counter.__isub__, leading=(operator.sub,))
def _combined_in_place(combine: Any, counts: Any, other: Any, /) -> Any:
    require_type(other, Counter, "a Counter")
    made = counts.copy()
    for key, count in other.items():
        made[key] = combine(counts[key], count)
    kept = [(key, count) for key, count in made.items() if count > 0]
    counts.clear()
    store_all(counts, kept)
    return counts
