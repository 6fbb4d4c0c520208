"""The operands that a value gives to the phis of a template."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from jitfront.ir.builder import TRUE, as_value, placeholder
from jitfront.ir.graph import Value
from jitfront.ir.types import I64, OBJECT, RECORD, Type
from jitfront.specialise import wide_ints
from jitfront.specialise.context import Context
from jitfront.specialise.lattice import option_kind
from jitfront.specialise.materialise import box, note_merged, select_object
from jitfront.specialise.templates import Phi, is_one_object, is_pooled, kind_of_class, nullable_record, phi_types
from jitfront.specialise.texts import in_form_of, is_text_template, wider_kinds
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    NativeList,
    NativeRecord,
    Object,
    Scalar,
    Virtual,
    VirtualContainer,
    as_scalar,
    children,
    options_of,
)


def phi_operands(ctx: Context, template: Abstract, value: Abstract, present: Value = TRUE) -> list[Value]:
    """What `value` gives to the phis of a template that covers it. Where not `present`, it holds placeholders."""
    if isinstance(template, (Const, VirtualContainer)):
        return []
    if is_text_template(template):
        value = in_form_of(ctx, template, value, present)
    if isinstance(template, Virtual):
        if count := wide_ints.width(template):
            value = wide_ints.extended(value, count, lambda word: wide_ints.sign_word(ctx.b, word))
        operands = []
        for inner, item in zip(template.items, children(value)):
            operands += phi_operands(ctx, inner, item, present)
        return operands + _origin_operands(ctx, template, value)
    if isinstance(template, Choice):
        return _choice_operands(ctx, template, value, present)
    if not isinstance(template.value, Phi):
        return []
    if isinstance(template, Object) and isinstance(value, Object):
        return [value.value]
    if isinstance(template, Object) or (isinstance(template, External) and isinstance(value, Choice)):
        return [box(ctx, value if present == TRUE else Choice(ctx.b.cast(present, I64), (NONE, value)))]
    value = as_scalar(value) or value
    assert isinstance(value, Scalar | Array | NativeList | NativeRecord | External)
    if isinstance(template, Array) and not template.allocation:
        note_merged(ctx, value)
    if isinstance(template, Array) and isinstance(value, Array) and template.type != value.type:
        return [ctx.b.sized(value.value, value.shape, template.type)]
    return [value.value]


def _origin_operands(ctx: Context, template: Virtual, value: Abstract) -> list[Value]:
    assert isinstance(value, Virtual)
    if isinstance(template.origin, Phi):
        return [box(ctx, value)]
    if not template.allocation:
        note_merged(ctx, value)
    if not template.possible_origin:
        return []
    given = (as_value(1), value.origin) if value.origin else value.possible_origin or (as_value(0), placeholder(OBJECT))
    return [operand for slot, operand in zip(template.possible_origin, given) if isinstance(slot, Phi)]


def _place_of(option: Abstract, places: dict[Hashable, int]) -> int:
    keys = (
        option_kind(option),
        *([kind_of_class(option)] if isinstance(option, External) else wider_kinds(option)),
        Object,
    )
    return next((places[key] for key in keys if key in places), 0)


def _pooled_object(ctx: Context, value: Abstract, targets: Sequence[Abstract]) -> Value:
    """What the value gives to the one phi of a choice's external options. Each of its own options has a target."""
    pairs = enumerate(zip(options_of(value), targets))
    given = {k: x for k, (x, target) in pairs if isinstance(x, External) and is_pooled(target)}
    tag = value.tag if isinstance(value, Choice) else as_value(0)
    return select_object(ctx, tag, dict(given)) if given else placeholder(OBJECT)


def _pooled_record(value: Abstract) -> Value:
    """The records among a choice's options are one value, which is a placeholder for its other options."""
    return next((x.value for x in options_of(value) if isinstance(x, NativeRecord)), placeholder(RECORD))


def _choice_operands(ctx: Context, template: Choice, value: Abstract, present: Value) -> list[Value]:
    """The value's tag is renumbered, and the options that it cannot be get placeholders."""
    if nullable_record(template):
        return [_pooled_record(value)]
    b = ctx.b
    places = {option_kind(option): place for place, option in enumerate(template.options)}
    own_tag = value.tag if isinstance(value, Choice) else as_value(0)
    targets = [_place_of(option, places) for option in options_of(value)]
    tag = own_tag
    if targets != list(range(len(targets))):
        tag = as_value(targets[0])
        for number, target in enumerate(targets[1:], 1):
            tag = b.select(b.equal(own_tag, number), target, tag)
    result = [tag] if isinstance(template.tag, Phi) else []
    if is_one_object(template) and all(isinstance(x, External) or x == NONE for x in options_of(value)):
        return [*result, box(ctx, value)]
    pool: dict[Type, int] = {}  # the place in `result` of each phi that options share
    supplied: set[Type] = set()  # those that have more than a placeholder
    for place, option in enumerate(template.options):
        chosen = b.equal(tag, place)
        if isinstance(option, NativeRecord) and is_pooled(option):
            if RECORD not in pool:
                pool[RECORD] = len(result)
                result.append(_pooled_record(value))
            continue
        if isinstance(option, External) and is_pooled(option):
            if OBJECT not in pool:
                pool[OBJECT] = len(result)
                result.append(_pooled_object(ctx, value, [template.options[target] for target in targets]))
            continue
        if place not in targets:
            operands: list[Value] = [placeholder(type) for type in phi_types(option)]
        else:
            source = value if targets.count(place) > 1 else options_of(value)[targets.index(place)]
            operands = phi_operands(ctx, option, source, b.all(present, chosen))
        if not is_pooled(option):
            result += operands
            continue
        type = operands[0].type
        if type not in pool:
            pool[type] = len(result)
            result += operands
        elif place in targets:
            result[pool[type]] = b.select(chosen, operands[0], result[pool[type]]) if type in supplied else operands[0]
        if place in targets:
            supplied.add(type)
    return result
