"""Type feedback: guesses the type of an object that turns up while the code runs, and records a wrong guess."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import field, replace
from functools import partial
from types import MethodType
from typing import Any, NoReturn

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.ir import ops
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, F64, I64, OBJECT
from jitfront.records import dataclass
from jitfront.specialise import wide_ints
from jitfront.specialise.context import SIZES, Context, has_python
from jitfront.specialise.control import Merge, jump, take_result, unless
from jitfront.specialise.examples import MAX_TEMPLATES, ReadOnly
from jitfront.specialise.lattice import MAX_OPTIONS
from jitfront.specialise.populations import with_stand_ins
from jitfront.specialise.profile import Profile
from jitfront.specialise.side_exits import can_exit, side_exit, speculate
from jitfront.specialise.state import Position
from jitfront.specialise.templates import Phi, distinct, widened, with_object, with_sizes
from jitfront.specialise.values import (
    MISSING,
    NONE,
    Abstract,
    Array,
    Buffer,
    Choice,
    Const,
    External,
    Object,
    Scalar,
    Site,
    Text,
    Virtual,
    as_scalar,
    children,
    class_of,
    made_by,
    make_tuple,
    parts,
    tuple_items,
)

_ANY_TEXT = Text(Phi(OBJECT))
_INT_OR_FLOAT = {Scalar(Phi(I64), True), Scalar(Phi(F64), True)}


class LikelyRank(int):
    """In `Context.iterations`: this copy of a loop's body is for the arrays of one rank, among those of several."""


def templates_of(value: Abstract) -> list[Abstract | None]:
    """The templates in which native code can take `value` back, once it has become an object."""
    if isinstance(value, Choice):
        return [template for option in value.options for template in templates_of(option)]
    if wide_ints.is_wide(value):
        return [widened(value)]
    if (items := tuple_items(value)) is not None:
        assert isinstance(value, Virtual)
        inner = (found[0] if len(found) == 1 else None for found in map(templates_of, items))
        return [Virtual(value.maker, tuple(template or Object(Phi(OBJECT)) for template in inner))]
    if not isinstance(value, Const) and class_of(value) is str:
        return [_ANY_TEXT]
    if class_of(value) is bytes:
        return [Buffer(Phi(OBJECT))]
    return [widened(value) if isinstance(value, Const | Scalar | Array | External | Buffer) else None]


def _is_external(template: Abstract | None) -> bool:
    return isinstance(template, External)


def is_too_varied(templates: list[Abstract | None]) -> bool:
    """Instances count for less, since most operations treat those of several classes alike."""
    return len(templates) > MAX_OPTIONS or sum(not _is_external(x) for x in templates) > MAX_TEMPLATES


@dataclass(eq=False, repr=False)
class TypeFeedback:
    """Called by compiled code with an object that it has no template for."""

    seen: list[Abstract | None]
    profile: Profile
    on_learning: Callable[[], None]
    first: bool
    """Whether the code has no template at all, and so is right for an object that has none."""
    classes: weakref.WeakSet[type] = field(init=False, default_factory=weakref.WeakSet)

    def __call__(self, example: Any) -> None:
        if self.first:  # it may be called in every iteration of a long loop, so it looks at each class only once
            if type(example) in self.classes:
                return
            self.classes.add(type(example))
        if self.profile.heap.record(self.seen, example) and (self.seen[-1] is not None or not self.first):
            self.on_learning()


def feedback(ctx: Context, site: Site, found: Value, first: bool = False) -> Virtual:
    """The call that records the type of `found`, for the next compilation of this site."""
    seen = ctx.history.results.setdefault(site, [])
    return Virtual(TypeFeedback(seen, ctx.history.profile, ctx.policy.on_learning, first), (Object(found),))


def expect(
    ctx: Context,
    site: Site,
    found: Value,
    likely: Iterable[Abstract | None],
    is_stable: Callable[[Value], bool] = lambda size: False,
) -> Abstract:
    """The object `found` in one of the templates that are likely or were seen here. Any other is left to Python.

    A size on which they agree stays a constant if it `is_stable`. One wrong guess ends that for the whole function.
    """
    likely, learnt = with_stand_ins(ctx, likely), with_stand_ins(ctx, ctx.history.results.get(site, ()))
    ctx.decisions.groups.unify(
        x.example for x in parts(make_tuple(filter(None, [*likely, *learnt]))) if isinstance(x, External)
    )
    may_guess = can_exit(ctx) and SIZES not in ctx.history.refuted
    templates = distinct([*_of_likely_rank(ctx, likely), *learnt, *filter(_is_external, likely)])
    templates = [x and with_sizes(x, lambda size: may_guess and is_stable(size)) for x in templates]
    if len(templates) > MAX_TEMPLATES or _ANY_TEXT in templates:
        templates = distinct(_ANY_TEXT if x and class_of(x) is str else x for x in templates)
    if None in templates or is_too_varied(templates):
        return Object(found)

    if not has_python(ctx) and any(isinstance(x, Buffer) for x in parts(make_tuple(filter(None, templates)))):
        return Object(found)

    def give_up() -> NoReturn:
        side_exit(ctx, Reason.NEW_TYPE, feedback(ctx, site, found))

    if not templates:
        give_up()
    return _take_any(ctx, list(filter(None, templates)), found, give_up)


def _take_any(ctx: Context, templates: list[Abstract], found: Value, give_up: Callable[[], NoReturn]) -> Abstract:
    # An operation on a None mostly raises. With that option first, the code for the other stays in line.
    *others, last = templates = sorted(templates, key=lambda x: x not in (NONE, Const(MISSING)))

    def require(condition: Value) -> None:
        unless(ctx, condition, give_up)

    if not others:
        return _take(ctx, last, found, require)
    if all(isinstance(x, External) or x == NONE for x in templates):
        return _take_one_of(ctx, templates, found, give_up)
    if set(templates) == _INT_OR_FLOAT and has_python(ctx):
        fits, is_int, whole, inexact = ctx.b.emit(ops.UnboxNumber(found), BOOL, BOOL, I64, F64).results
        require(fits)
        return Choice(ctx.b.cast(is_int, I64), (Scalar(inexact, True), Scalar(whole, True)))
    if columns := _columns(templates):
        items = _items(ctx, last, found, require)
        taken = (_take_any(ctx, column, item, give_up) for column, item in zip(columns, items))
        return Virtual(protocol.build_tuple, tuple(taken), found)
    with Merge(ctx) as done:
        for template in others:
            with Merge(ctx) as skip:
                jump(ctx, done, _take(ctx, template, found, lambda holds: unless(ctx, holds, partial(jump, ctx, skip))))
        jump(ctx, done, _take(ctx, last, found, require))
    return take_result(ctx)


def _columns(templates: list[Abstract]) -> list[list[Abstract]] | None:
    """For tuples of one length: the templates of each item. Their join would allow all combinations anyway."""
    rows = [x.items for x in templates if made_by(x, protocol.build_tuple)]
    if len(rows) < len(templates) or len(set(map(len, rows))) > 1:
        return None
    columns = [list(filter(None, distinct(column))) for column in zip(*rows)]
    return columns if all(len(x) == 1 or Object not in map(type, x) for x in columns) else None


def _take_one_of(ctx: Context, templates: list[Abstract], found: Value, give_up: Callable[[], NoReturn]) -> Choice:
    """Options that need no unboxing need no branches either."""
    b = ctx.b
    tests = [b.is_same(found, None) if x == NONE else b.has_type(found, class_of(x)) for x in templates]
    unless(ctx, b.any(*tests), give_up)
    tag = b.cast(b.invert(tests[0]), I64)
    for place, test in list(enumerate(tests))[2:]:
        tag = b.select(test, place, tag)
    options = (External(found, x.example, None) if isinstance(x, External) else x for x in templates)
    return with_object(b, Choice(tag, tuple(options)), found)


def sizes_in_hand(position: Position) -> set[Value]:
    """The sizes and ints at a call. A size of its result that is none of them likely depends on the data."""
    held = parts(make_tuple(position.registers.values()))
    ints = (number.value for x in held if class_of(x) is int and (number := as_scalar(x)))
    return {*ints, *(size for x in held if isinstance(x, Array) for size in x.shape)}


def _of_likely_rank(ctx: Context, templates: list[Abstract | None]) -> list[Abstract | None]:
    rank = next((x for x in reversed(ctx.iterations) if type(x) is LikelyRank), None)
    if rank is None or not any(isinstance(x, Array) and x.rank == rank for x in templates):
        return templates
    return [x for x in templates if not isinstance(x, Array) or x.rank == rank]


def _take(ctx: Context, template: Abstract, found: Value, require: Callable[[Value], None]) -> Abstract:
    b = ctx.b
    match template:
        case Const():
            require(b.is_same(found, template.value))
            return template
        case Scalar():
            return Scalar(b.unbox(found, template.type, require, template.python), template.python)
        case Array():
            array = b.unbox(found, template.type, require, False, not isinstance(template.value, ReadOnly))
            actual = b.shape(array)
            shape = [size if isinstance(guess, Phi) else guess for size, guess in zip(actual, template.shape)]
            if shape != actual:
                speculate(ctx, b.all(*map(b.equal, actual, shape)), Reason.NEW_TYPE, SIZES)
                array = b.sized(array, shape)
            return Array(array, tuple(shape))
        case Text():
            require(b.has_type(found, str))
            return Text(found)
        case Virtual() if count := wide_ints.width(template):
            return wide_ints.unboxed(b, found, count, require)
        case Buffer():
            require(b.has_type(found, template.cls))
            require(b.has_format(found, template))
            return replace(template, value=found)
        case Object():
            return Object(found)
        case External():
            require(b.has_type(found, class_of(template)))
            return External(found, template.example, None)
    assert isinstance(template, Virtual)
    fields = _items(ctx, template, found, require)
    items = (_take(ctx, item, held, require) for item, held in zip(template.items, fields))
    return Virtual(template.maker, tuple(items), found)


def _items(ctx: Context, template: Abstract, found: Value, require: Callable[[Value], None]) -> list[Value]:
    """The objects in a tuple or a bound method."""
    b, count = ctx.b, len(children(template))
    require(b.has_type(found, class_of(template)))
    if made_by(template, MethodType):
        return [b.attribute_of(found, name) for name in ("__func__", "__self__")]
    require(b.equal(b.length_of(found), count))
    return [b.fetch("index", found, as_value(place)) for place in range(count)]
