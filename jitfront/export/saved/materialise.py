"""Rewrites materialisations in a saved program's terms: numbers, arrays, containers, text and errors."""

from __future__ import annotations

import os
import string
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from jitfront.autograd.tensor import Tensor, array_of, left_by_step
from jitfront.diagnostics.reasons import Reason, Refusal
from jitfront.errors import CompileError, SignatureError
from jitfront.export.saved import binding
from jitfront.export.saved.program import Name
from jitfront.frontend import protocol
from jitfront.frontend.resume import with_traceback_at
from jitfront.ir import ops
from jitfront.ir.builder import constant, known, reference
from jitfront.ir.graph import Constant, Value
from jitfront.ir.types import I64, OBJECT, PYTHON_TYPES, ListType, array_type, scalar_type
from jitfront.ir.words import from_words
from jitfront.specialise.handlers import caused_by, copied_error
from jitfront.specialise.makers import caught_error
from jitfront.specialise.naming import noun
from jitfront.specialise.packages import name_of
from jitfront.specialise.values import Const, is_namedtuple

_TEXTS: dict[int, str] = {id(function): name for name, function in binding.TEXTS.items()}
_TEXTS[id(protocol.join_strings)] = "join"
# Functions that add a traceback, cause or context, which programs do without, to the error at this argument.
_WRAPPERS = {id(with_traceback_at): 0, id(copied_error): 0, id(caused_by): 0, id(caught_error): 1}
_CONVERSIONS = {"s": "str", "r": "repr", "a": "ascii"}
_ERRORS = {binding.error_class(name, SignatureError): name for name in binding.ERRORS if name != "NeedsPython"}


class NeedsPython(Refusal):
    """An operation or a value has no form without Python."""


@dataclass(eq=False)
class ObjectTree:
    """A materialisation that holds its operands, not their numbers. As a constant it stands for a `box`'s result."""

    kind: str
    value: Value | None = None
    items: Sequence[ObjectTree] = ()
    fields: Sequence[Value] = ()  # what the items of a "rows" call the fields of a row

    @property
    def held(self) -> Any:
        """The object of a constant. Anything else stands for itself."""
        return self.value.value if isinstance(self.value, Constant) and self.value.type == OBJECT else self


def tree_of(op: ops.Materialise) -> ObjectTree:
    def read(materialisation: ops.Materialisation, operands: Sequence[Value]) -> ObjectTree:
        kind, *rest = materialisation
        value = operands[rest.pop(0)] if rest and isinstance(rest[0], int) else None
        if kind == "value" and value:
            return leaf_of(value)
        fields = [Value(type) for type in value.type.fields] if value and isinstance(value.type, ListType) else []
        return ObjectTree(kind, value, [read(item, [*operands, *fields]) for item in rest], fields)

    return read(op.materialisation, op.values)


def leaf_of(value: Value) -> ObjectTree:
    """For a constant that holds a tree, that tree."""
    return held if isinstance(held := known(value), ObjectTree) else ObjectTree("value", value)


def numbered(tree: ObjectTree) -> tuple[list[Value], ops.Materialisation]:
    """The inverse of `tree_of`: the operands, and the materialisation that names them by number."""

    def gather(node: ObjectTree, fields: Sequence[Value]) -> list[Value]:
        own = [node.value] if node.value and node.value not in fields else []
        return own + [value for item in node.items for value in gather(item, [*fields, *node.fields])]

    def write(node: ObjectTree, values: Sequence[Value]) -> ops.Materialisation:
        own = [values.index(node.value)] if node.value else []
        return node.kind, *own, *(write(item, [*values, *node.fields]) for item in node.items)

    operands = list(dict.fromkeys(gather(tree, [])))
    return operands, write(tree, operands)


def _example(tree: ObjectTree) -> Any:
    """The object, with 0 for each number that only the run shows."""
    if tree.value is None:
        return tuple(map(_example, tree.items))
    return tree.value.value if isinstance(tree.value, Constant) else 0


def _with_place(text: str, error: CompileError) -> str:
    return f"{text}, at {os.path.basename(error.file)}, line {error.line}"


class Translator:
    """Rewrites trees so that their only objects are None, strings and `Name`s."""

    def __init__(self, constant_array: Callable[[Any], Value], in_arguments: Container[int]) -> None:
        """`in_arguments` has the ids of the containers that stand for those of the arguments."""
        self._constant_array, self._in_arguments = constant_array, in_arguments
        self._objects: dict[object, object] = {}  # equal objects become one, so that equal functions give equal files

    def result(self, tree: ObjectTree) -> ObjectTree:
        return self._data(tree, set())

    def error(self, tree: ObjectTree) -> ObjectTree:
        """The call of a listed class, or a choice between such trees."""
        maker, *arguments = tree.items if tree.kind == "call" else [tree]
        if maker.kind == "choice":
            options = (x if maker is tree else ObjectTree("call", None, [x, *arguments]) for x in maker.items)
            return ObjectTree("choice", maker.value, [self.error(option) for option in options])
        found = maker.held
        if id(found) in _WRAPPERS:
            return self.error(arguments[_WRAPPERS[id(found)]])
        if found is protocol.unbound_error:
            found = found(*(argument.held for argument in arguments))
        elif isinstance(found, FunctionType) and found.__module__.startswith("jitfront.autograd."):
            return self._of_transform(found, arguments)
        if isinstance(found, CompileError):  # as where a gradient would need Python
            return self.failure("NeedsPython", _with_place(found.reason, found))
        if isinstance(found, BaseException):
            one_text = len(found.args) == 1 and type(found.args[0]) is str
            arguments = [self._leaf(found.args[0] if one_text else str(found))] if found.args else []
            found = type(found)
        if not (isinstance(found, type) and issubclass(found, Exception)):
            raise NeedsPython(Reason.NEEDS_PYTHON("raising anything but a known subclass of Exception"))
        name = next(_ERRORS[cls] for cls in found.__mro__ if cls in _ERRORS)
        return self._call(Name("error", name), [self._data(argument, None) for argument in arguments])

    def _of_transform(self, make: FunctionType, arguments: Sequence[ObjectTree]) -> ObjectTree:
        """`make` words the error for a transform's bad input, from constants and sizes. A program lists the sizes."""
        sizes = [x.value for tree in arguments for x in tree.items or [tree] if x.value and x.value.type is I64]
        error = make(*(_example(x) for x in arguments))
        if all(isinstance(size, Constant) for size in sizes):
            return self.failure("ValueError", _with_place(error.reason, error))
        return self.failure("ValueError", "the sizes ", sizes, _with_place(f" do not fit [{error.code}]", error))

    def failure(self, error: str, *parts: str | Sequence[Value]) -> ObjectTree:
        """An error whose message is made of texts and shapes."""
        items = [self._leaf(part) if isinstance(part, str) else self._shape(part) for part in parts]
        return self._call(Name("error", error), [self._text("join", *items) if len(items) > 1 else items[0]])

    def _shape(self, sizes: Sequence[Value]) -> ObjectTree:
        return self._text("str", ObjectTree("tuple", None, [ObjectTree("python", size) for size in sizes]))

    def _data(self, tree: ObjectTree, containers: set[ObjectTree] | None) -> ObjectTree:
        """`containers` are those met so far in a result. It is None in an error, where any object may become text."""
        if tree.kind == "call":
            maker, *arguments = tree.items
            if maker.held is str.format:
                return self._formatted(arguments[0].held, [self._data(x, containers) for x in arguments[1:]])
            if maker.held is left_by_step:  # a tensor
                return self._data(arguments[0], containers)
            if maker.held is tuple.__new__:
                return self._named_tuple(arguments[0].held, self._data(arguments[1], containers))
            if id(maker.held) not in _TEXTS:
                is_wide = maker.held is from_words
                what = "an int that may pass 64 bits" if is_wide else f"what {name_of(maker.held)}() gives"
                raise NeedsPython(Reason.UNSAVED_RESULT(what))
            return self._text(_TEXTS[id(maker.held)], *(self._data(x, containers) for x in arguments))
        if tree.held is not tree:
            return self._constant(tree.held, containers is not None)
        if containers is not None and tree.kind in ("list", "dict"):
            if tree in containers:
                raise NeedsPython(Reason.NEEDS_PYTHON(f"a {tree.kind} that is twice in the result"))
            containers.add(tree)
        return ObjectTree(tree.kind, tree.value, [self._data(item, containers) for item in tree.items], tree.fields)

    def _constant(self, held: Any, exact: bool) -> ObjectTree:
        cls = type(held)
        if held is None or cls in (str, Name):
            return self._leaf(held)
        if cls in PYTHON_TYPES and (cls is not int or I64.lowest <= held <= I64.highest):
            return ObjectTree("python", constant(held, PYTHON_TYPES[cls]))
        if isinstance(held, np.generic) and (element := scalar_type(held.dtype)):
            return ObjectTree("value", constant(held, element))
        if isinstance(held, ObjectTree):  # a leaf of an argument
            return self._data(held, None)
        if issubclass(cls, Tensor):
            return self._constant(array_of(held), exact)
        if cls is tuple or is_namedtuple(cls):
            items = ObjectTree("tuple", None, [self._constant(item, exact) for item in held])
            return items if cls is tuple else self._named_tuple(cls, items)
        if cls in (list, dict) and id(held) in self._in_arguments:
            parts = held if cls is list else [x for entry in held.items() for x in entry]
            return ObjectTree(cls.__name__, None, [self._constant(part, exact) for part in parts])
        if cls is np.ndarray and array_type(held):
            return ObjectTree("value", self._constant_array(held))
        if exact:
            raise NeedsPython(Reason.UNSAVED_RESULT(noun(Const(held))))
        return self._leaf(str(held))

    def _named_tuple(self, cls: Any, items: ObjectTree) -> ObjectTree:
        name = Name("namedtuple", " ".join([cls.__name__, *cls._fields]))
        if not name.is_allowed:
            raise NeedsPython(Reason.UNSAVED_RESULT("a named tuple with such names"))
        return self._call(name, items.items)

    def _formatted(self, template: str, arguments: Sequence[ObjectTree]) -> ObjectTree:
        parts, unnumbered = [], iter(arguments)
        for literal, field, spec, conversion in string.Formatter().parse(template):
            parts.append(self._leaf(literal))
            if field is not None:
                value = arguments[int(field)] if field else next(unnumbered)
                value = self._text(_CONVERSIONS[conversion], value) if conversion else value
                parts.append(self._text("format", value, self._leaf(spec)))
        return self._text("join", *parts)

    def _text(self, name: str, *items: ObjectTree) -> ObjectTree:
        return self._call(Name("text", name), items)

    def _call(self, name: Name, items: Sequence[ObjectTree]) -> ObjectTree:
        return ObjectTree("call", None, [self._leaf(name), *items])

    def _leaf(self, held: object) -> ObjectTree:
        return ObjectTree("value", reference(self._objects.setdefault(held, held)))
