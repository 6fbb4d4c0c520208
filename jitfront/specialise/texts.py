"""The forms that a *text*, a `str` or `bytes`, can take, and their order in the lattice.

From the narrowest: a constant; a *character*, which is only its code; an object; and an object that is *growing*, with
the room that its memory has for appending.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, TypeGuard

from jitfront.ir.builder import TRUE, Builder, as_value, reference
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, OBJECT
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.decisions import insist_on
from jitfront.specialise.makers import growing
from jitfront.specialise.materialise import box
from jitfront.specialise.sources import Source, is_key
from jitfront.specialise.templates import Phi, kind
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Buffer,
    Choice,
    Const,
    Object,
    Scalar,
    Text,
    Virtual,
    children,
    class_of,
    made_by,
    options_of,
    python_number,
    scalar_value,
)

_ANY_INT = Scalar(Phi(I64), True)
_CHARACTER = Virtual(chr, (_ANY_INT,))


def operate(name: str, in_place: bool, a: Any, b: Any) -> Any:
    """Stands for a binary operator with a text or a buffer on one side."""


def parse(cls: type, text: Any, *base: Any) -> Any:
    """Stands for `int` or `float` of a text."""


def is_text(value: Abstract) -> bool:
    return class_of(value) in (str, bytes)


def is_text_or_buffer(value: Abstract) -> bool:
    return type(value) is Buffer or is_text(value)


def text_object(cls: type | None, value: Value) -> Object:
    return Text(value) if cls is str else Buffer(value)


def character(code: Value) -> Abstract:
    number = python_number(code)
    return Const(chr(number.value)) if isinstance(number, Const) else Virtual(chr, (number,))


def is_character(value: Abstract) -> bool:
    """Whether it is sure to be a `str` of one character, in a form that has its code."""
    if type(value) is Choice:
        return all(map(is_character, value.options))
    return made_by(value, chr) or (type(value) is Const and type(value.value) is str and len(value.value) == 1)


def code_of(b: Builder, value: Abstract) -> Value:
    """For a character. A choice's other options are passed over."""
    if isinstance(value, Choice):
        *others, (_, code) = ((k, code_of(b, x)) for k, x in enumerate(value.options) if is_character(x))
        for tag, other in others:
            code = b.select(b.equal(value.tag, tag), other, code)
        return code
    if isinstance(value, Const):
        return as_value(ord(value.value))
    return b.bounded(scalar_value(children(value)[0]), 0, 0x10FFFF)


def needs_no_split(ctx: Context, name: str, in_place: bool, a: Abstract, b: Abstract) -> bool:
    """Whether an operator is better applied to a choice of texts as a whole. Constants fold if they are taken apart."""
    if type(a) is not Choice and type(b) is not Choice:
        return False
    if name != "add":
        return name in ("eq", "ne", "lt", "le", "gt", "ge") and is_character(a) and is_character(b)
    options = (*options_of(a), *options_of(b))
    is_growing = any(type(x) is not Const for x in options) or (in_place and bool(ctx.position.activation.open_loops))
    return is_growing and {*map(class_of, options)} in ({str}, {bytes}) and has_python(ctx)


def work_on(ctx: Context, text: Abstract, if_changed: bool = False) -> None:
    """A short string argument starts as a constant. Restart with it known only at run time if it is data after all."""
    if type(text) is Const and type(text.value) is str and ctx.policy.generalise and has_python(ctx):
        source, decisions = ctx.origins.get(reference(text.value)), ctx.decisions
        if isinstance(source, Source) and source not in decisions.needed_in_full:
            if source in ctx.history.changes or not (if_changed or is_key(source)):
                insist_on(decisions.varying, {source})


# The lattice


def _templates(cls: type | None) -> tuple[Abstract, Abstract]:
    whole = text_object(cls, Phi(OBJECT))
    return whole, Virtual(growing, (whole, _ANY_INT))


def wider_kinds(option: Abstract) -> list[Hashable]:
    """Those of the templates that cover a text."""
    if not is_text(option):
        return []
    return [*map(kind, [*[_CHARACTER] * is_character(option), *_templates(class_of(option))])]


def merge_texts(options: dict[Hashable, Abstract], most: int) -> None:
    """Replace the texts among a choice's options by one that covers them. Constants stay while there is room."""

    def replace(keys: list[Hashable], template: Abstract) -> None:
        if len(keys) > 1:
            for key in keys:
                del options[key]
            options[kind(template)] = template

    if len(options) > most or kind(_CHARACTER) in options:
        replace([key for key, x in options.items() if is_character(x)], _CHARACTER)
    for cls in (str, bytes):
        texts, (whole, grown) = {key: x for key, x in options.items() if class_of(x) is cls}, _templates(cls)
        if len(options) > most or not all(type(x) is Const or is_character(x) for x in texts.values()):
            replace([*texts], grown if kind(grown) in texts else whole)


def is_text_template(template: Abstract) -> TypeGuard[Object | Virtual]:
    return made_by(template, chr, growing) or (isinstance(template, Object) and is_text(template))


def in_form_of(ctx: Context, template: Abstract, value: Abstract, present: Value) -> Abstract:
    """`value` in the form of a template that covers it. Where it is not `present`, it holds placeholders."""
    if kind(value) == kind(template):
        return value
    if made_by(template, chr):
        return Virtual(chr, (python_number(code_of(ctx.b, value)),))
    cls = class_of(template)
    if isinstance(value, Choice):
        value = Choice(value.tag, tuple(x if class_of(x) is cls else NONE for x in value.options))
    if present != TRUE and not all(type(x) is Const or is_text_template(x) for x in options_of(value)):
        value = Choice(ctx.b.cast(present, I64), (NONE, value))
    whole = text_object(cls, box(ctx, value))
    return Virtual(growing, (whole, Const(0))) if made_by(template, growing) else whole
