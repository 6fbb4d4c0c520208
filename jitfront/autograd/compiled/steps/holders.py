"""Tensors in the caller's objects. A leaf must be read at the entry, so these must stay known there."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitfront.autograd.compiled.steps import objects, tensors
from jitfront.autograd.compiled.steps.tensors import NO_HISTORY, Parts, is_tensor, record_of, refuse
from jitfront.codegen.layout_checks import own_names
from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.fold import peek
from jitfront.ir.types import OBJECT
from jitfront.specialise import external_writes, externals
from jitfront.specialise.assumptions import any_changed
from jitfront.specialise.containers import present
from jitfront.specialise.context import Context
from jitfront.specialise.entry_guards import observe
from jitfront.specialise.examples import MAX_TUPLE, is_instance, template_of
from jitfront.specialise.materialise import box
from jitfront.specialise.side_exits import side_exit
from jitfront.specialise.sources import Item, Source, sample
from jitfront.specialise.state import EVERYTHING
from jitfront.specialise.stores import ANY_KEY, KEY_ADDED, KEY_REMOVED, KeyChange
from jitfront.specialise.templates import Phi
from jitfront.specialise.type_feedback import expect
from jitfront.specialise.values import (
    DICTS,
    MISSING,
    Abstract,
    External,
    Object,
    concrete,
    is_data,
    made_by,
    make_tuple,
)

_DEEPEST = 3  # of the containers and instances between a list of layers and their parameters


def template(example: Any) -> Abstract | None:
    """For a tensor, or a batch that is a tuple with one."""
    if type(example) is tuple and len(example) <= MAX_TUPLE and any(type(x) in tensors.CLASSES for x in example):
        return make_tuple(template(x) or template_of(x) or Object(Phi(OBJECT)) for x in example)
    return External(Phi(OBJECT), example, None) if type(example) in tensors.CLASSES else None


def is_model(example: Any) -> bool:
    """Whether it holds leaves, or an optimiser's state of several ranks. A list of batches does neither."""
    held = list(_tensors_in(example, _DEEPEST))
    ranks = {x.ndim for x in _items(example) if type(x) in (np.ndarray, *tensors.CLASSES)}
    return len(ranks) > 1 or any(x._edge is not None for x in held)


def _items(example: Any) -> Sequence[Any]:
    if is_instance(example):
        return [peek("attribute", example, name, None) for name in own_names(example)]
    return list(sample(example)) if type(example) in (list, tuple, dict) else ()


def _tensors_in(example: Any, depth: int) -> Any:
    if type(example) in tensors.CLASSES:
        return [example]
    return itertools.chain.from_iterable(_tensors_in(x, depth - 1) for x in _items(example)) if depth >= 0 else ()


def is_there(ctx: Context, kind: ops.ReadKind, holder: Abstract, key: Abstract, value: Abstract) -> bool:
    """Whether a store changes nothing, as in `self.weight -= ...`. After it the entry would no longer name the leaf."""
    if not (isinstance(holder, External) and isinstance(value, External) and is_tensor(value) and is_data(key)):
        return False
    place = concrete(key)
    if holder.source is None or (kind == "index" and (type(place) is not int or place < 0)):
        return False
    return (
        peek(kind, holder.example, place, MISSING) is value.example
        and externals.read(ctx, kind, holder, place) == value
    )


def storable(ctx: Context, value: Abstract) -> Abstract:
    """A tensor that goes into one of Python's objects becomes one here, so that it can be read back as a tensor."""
    return (
        objects.made(ctx, value) if tensors.is_computed(value) and Parts(*value.items).history == NO_HISTORY else value
    )


# The attributes of a model


def attributes(ctx: Context, model: Abstract) -> Abstract | None:
    """`vars(model)`, as a method that lists the parameters often takes."""
    if not isinstance(model, External) or model.source is None or not is_instance(model.example):
        return None
    if not hasattr(model.example, "__dict__"):
        return None
    record_of(ctx).listed_models[id(model.example)] = set(vars(model.example))
    return externals.read_attribute(ctx, model, "__dict__")


def refuse_new_attributes(ctx: Context) -> None:
    """The keys of such a dict have been taken from the entry."""
    listed = record_of(ctx).listed_models
    if any(owner in listed and name not in listed[owner] for owner, name in ctx.accesses.stored):
        refuse("vars() of an object that gains an attribute")


# Dicts whose keys are tensors or their ids, as an optimiser's state


class Entry:
    def __init__(self, ctx: Context, table: External, key: Abstract, tensor: External) -> None:
        self.ctx, self.table, self.key, self.tensor = ctx, table, key, tensor
        self.example_key = tensor.example if key is tensor else id(tensor.example)
        self.subject = f"the entry of tensor {objects.number_of(ctx, 'tensor', tensor)}"

    @classmethod
    def of(cls, ctx: Context, table: Abstract, key: Abstract) -> Entry | None:
        tensor = key.items[0] if made_by(key, id) else key
        if not (isinstance(table, External) and type(table.example) in DICTS):
            return None
        return (
            cls(ctx, table, key, tensor)
            if isinstance(tensor, External) and is_tensor(tensor) and tensor.source
            else None
        )

    def find(self, missing: Callable[[], Abstract]) -> Abstract:
        return present(self.ctx, self._read(), externals.ABSENT, missing)

    def _read(self) -> Abstract:
        ctx, table, example = self.ctx, self.table, dict.get(self.table.example, self.example_key, MISSING)
        stored = externals.written_templates(ctx, table, self.subject)
        if table.source and not stored and not any_changed(ctx, EVERYTHING, ANY_KEY, KEY_REMOVED, self.subject):
            return self._at_entry(table.source, example)
        found = ctx.b.fetch("item", table.value, box(ctx, self.key))
        likely = [*stored, template(example) or template_of(example)]
        return expect(ctx, (ctx.site, self.subject), found, likely, lambda _: True)

    def _at_entry(self, table: Source, example: Any) -> Abstract:
        entry, tensor = self.ctx.entry, self.tensor
        assert tensor.source is not None
        if (found := entry.recall(memo := (self.table.value, self.key))) is None:
            key = tensor.value
            if self.key is not tensor:
                key = entry.emit(ops.Box.of_call(reference(id), key), OBJECT).result
            found = entry.remember(memo, entry.fetch("item", self.table.value, key))
            entry.observed[found] = observe(self.ctx, found, example, Item(table, tensor.source))
        return entry.observed[found]

    def get(self) -> Abstract:
        """Python makes the entry of a `defaultdict`, or raises."""
        return self.find(lambda: side_exit(self.ctx, Reason.ERROR))

    def set(self, value: Abstract) -> Abstract:
        ctx, value = self.ctx, storable(self.ctx, value)
        added = KEY_ADDED, KeyChange("added", id(self.table.example))
        external_writes.store(ctx, operator.setitem, (self.table, self.key, value), self.subject, *added)
        return value
