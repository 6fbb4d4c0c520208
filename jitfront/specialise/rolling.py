"""What it takes for one loop body to serve all the items of a container."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from types import FunctionType
from typing import Any

import numpy as np

from jitfront.ir import ops
from jitfront.ir.fold import peek
from jitfront.ir.graph import Value
from jitfront.ir.types import array_type
from jitfront.specialise import externals, real_tables
from jitfront.specialise.context import Context
from jitfront.specialise.examples import is_instance, is_readable, template_of
from jitfront.specialise.heap_profile import field_names
from jitfront.specialise.iterator_states import backwards, forwards
from jitfront.specialise.iterators import sequences, sources, table_of
from jitfront.specialise.makers import listed
from jitfront.specialise.packages import is_standard
from jitfront.specialise.sources import sample
from jitfront.specialise.stores import ANY_INDEX, ANY_KEY
from jitfront.specialise.templates import kind
from jitfront.specialise.values import (
    DICT_VIEWS,
    SETS,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    Object,
    Virtual,
    VirtualContainer,
    as_scalar,
    class_of,
    example_of,
    made_by,
    refs_held,
    tuple_items,
)

_FEW_VIRTUAL = 4  # so many instances stay virtual, like the corners of a shape
_PLAIN = (int, float, bool, complex, str, type(None))
_CURSORS = (forwards, backwards, zip, map, enumerate)


def goes_over_table(at: Virtual) -> bool:
    return any(map(table_of, sequences(at)))


def is_external(sequence: Abstract) -> bool:
    return isinstance(table_of(sequence) or sequence, External)


def holds_containers(ctx: Context, sequence: Abstract) -> bool:
    is_list = isinstance(sequence, External) and sequence.source is not None and class_of(sequence) in (list, tuple)
    return is_list and any(type(x) in (list, tuple, dict) for x in _examples(ctx, example_of(sequence)))


def classes_of_value_objects(ctx: Context, sequence: Abstract) -> set[type]:
    """Empty unless it is a list of instances, or of tuples with some, that hold nothing but numbers and text.

    Knowing those one by one would fuse nothing, and a variable that gets one would be a choice of them all.
    """
    if class_of(sequence) not in (list, tuple) or not isinstance(sequence, External | VirtualContainer):
        return set()
    if any(isinstance(x, Array) for x in ctx.reachable([*ctx.state.registers.values()])):
        return set()  # they may be the steps of a computation on that
    if isinstance(sequence, VirtualContainer):
        rows = ctx.content(sequence).items
        made = (x for row in rows for x in tuple_items(row) or [row] if isinstance(x, VirtualContainer))
        is_plain = len(rows) > _FEW_VIRTUAL and all(_is_plain_part(ctx, x) for x in ctx.reachable(rows))
        return {x.cls for x in made if not is_standard(x.cls.__module__)} if is_plain else set()
    items = [x for item in _examples(ctx, sequence.example) for x in (item if type(item) is tuple else [item])]
    classes = {type(x) for x in items if is_instance(x)}
    return classes if classes and all(_is_plain_data(ctx, x) for x in items) else set()


def _is_plain_part(ctx: Context, part: Abstract) -> bool:
    if isinstance(part, External):
        return _is_plain_data(ctx, part.example)
    return type(part) is not Object and class_of(part) not in (FunctionType, dict)


def _is_plain_data(ctx: Context, example: Any, depth: int = 3) -> bool:
    if type(example) in _PLAIN:
        return True
    if type(example) in (list, tuple):
        return not depth or all(_is_plain_data(ctx, x, depth - 1) for x in _examples(ctx, example))
    return is_instance(example) and (not depth or all(_is_plain_data(ctx, x, depth - 1) for x in _fields(ctx, example)))


def _fields(ctx: Context, instance: Any) -> list[Any]:
    held = {name: peek("attribute", instance, name, None) for name in field_names(type(instance))}
    for name, value in held.items():
        ctx.entry.provenance.see_read(instance, "attribute", name, value)
    return [x for x in held.values() if x is not None]


def has_like_items(ctx: Context, sequence: Abstract) -> bool:
    """Whether one piece of code is likely to suit all the items, with no virtual object among them made real."""
    holder = table_of(sequence) or sequence
    if isinstance(holder, External):
        examples = _examples(ctx, holder.example)
        forms = {(type(x), _form_of_example(ctx, x)) for x in examples}
        is_tree = len({type(x) in (list, tuple, dict) for x in examples}) > 1
        return not is_tree and all(cls is np.ndarray or n == 1 for cls, n in Counter(x for x, _ in forms).items())
    if isinstance(holder, VirtualContainer):
        items = ctx.content(holder).items[:: 2 if holder.cls is dict else 1]
    else:
        items = tuple_items(holder) or ()
    return len(set(map(_form, items))) < 2 and not refs_held(items) and not isinstance(holder, Choice)


def _form(item: Abstract) -> Hashable:
    if (items := tuple_items(item)) is not None:
        return tuple(map(_form, items))
    return "number" if as_scalar(item) else str if class_of(item) is str else kind(item)


def _examples(ctx: Context, container: Any) -> list[Any]:
    ctx.entry.provenance.see_items(container, ANY_KEY)
    return sample(container)


def _form_of_example(ctx: Context, example: Any, depth: int = 2) -> Hashable:
    """Equal for two objects if the types of what one holds can be taken for those of the other's."""
    if (cls := type(example)) in (np.ndarray, FunctionType):
        return array_type(example) if cls is np.ndarray else example.__code__
    held = example
    if depth and is_instance(example) and field_names(cls):
        return tuple(_form_of_example(ctx, x, depth - 1) for x in _fields(ctx, example))
    if cls not in (list, tuple, dict) and depth and is_readable(example):
        held = peek("attribute", example, "__dict__", None)
        ctx.entry.provenance.see_read(example, "attribute", "__dict__", held)
    if type(held) not in (list, tuple, dict) or not depth:
        return id(cls)
    forms = (_form_of_example(ctx, x, depth - 1) for x in _examples(ctx, held))
    return frozenset(forms) if type(held) is list else tuple(forms)


def tests_of_rank(ctx: Context, at: Virtual) -> dict[int, Value]:
    """If a container of the cursor's holds arrays of several ranks: for each, whether the next one has that rank."""
    if at.maker not in (forwards, backwards):
        return next(filter(None, (tests_of_rank(ctx, source) for source in sources(at))), {})
    sequence, b = at.items[0], ctx.b
    holder = table_of(sequence) or sequence
    if not isinstance(holder, External) or not (made_by(sequence, listed) or holder is sequence):
        return {}
    written = externals.written_templates(ctx, holder, ANY_INDEX if holder is sequence else ANY_KEY)
    likely = [*written, *(template_of(x) for x in _examples(ctx, holder.example) if type(x) is np.ndarray)]
    types = dict.fromkeys(x.type for x in likely if isinstance(x, Array))
    if class_of(holder) in SETS or len({layout.rank for layout in types}) < 2:
        return {}
    position = as_scalar(sequence.items[1] if made_by(sequence, listed) else at.items[1])
    assert position is not None
    index = position.value if at.maker is forwards else b.subtract(position.value, 1)
    if made_by(sequence, listed):
        found = real_tables.held_at(ctx, holder, "value", real_tables.next_place(ctx, holder, index))
    else:
        found = b.fetch("index", holder.value, index)
    tests: dict[int, Value] = {}
    for layout in types:
        matches = b.test(ops.Matches(found, type=str(layout), python=False, writeable=True))
        tests[layout.rank] = b.any(tests.get(layout.rank, False), matches)
    return tests


def with_keys_listed(ctx: Context, at: Virtual) -> Virtual:
    """The cursor for a loop that may store at run-time keys, after which no dict's keys are known."""
    if at.maker not in (forwards, backwards):
        return at.with_items(with_keys_listed(ctx, x) if made_by(x, *_CURSORS) else x for x in at.items)
    view, *rest = at.items
    if made_by(view, *DICT_VIEWS) and isinstance(view.items[0], External):
        view = Virtual(listed, (view, Const(0)))
    return at.with_items([view, *rest])
