"""What a program returns: as a fixed list of outputs for C, and as an annotation for Python."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.errors import CompileError
from jitfront.export.saved.materialise import ObjectTree, tree_of
from jitfront.export.saved.program import Name, Program
from jitfront.ir.graph import Constant
from jitfront.ir.types import PYTHON_TYPES, ArrayType, ScalarType, Type, scalar_type

_PYTHON_NAMES = {type: cls.__name__ for cls, type in PYTHON_TYPES.items()}


class Output(NamedTuple):
    path: str  # from Python's result, such as "[0]['loss']"
    element: ScalarType
    rank: int | None  # None for a number


class _Unfit(Exception):
    """Its message is a result that C cannot take."""


def outputs(program: Program) -> list[Output]:
    found: list[Output] | None = None
    for box in program.returns():
        try:
            given = _outputs_in(tree_of(box), "")
            found = given if found is None else _common(found, given)
        except _Unfit as error:
            raise CompileError(Reason.C_RESULT(program.graph.name, str(error)), *(box.location or ("", 0))) from None
    return found or []


def _outputs_in(tree: ObjectTree, path: str) -> list[Output]:
    if tree.kind in ("tuple", "list"):
        return [x for place, item in enumerate(tree.items) for x in _outputs_in(item, f"{path}[{place}]")]
    if (fields := _fields_of(tree)) is not None:
        return [x for field, item in zip(fields, tree.items[1:]) for x in _outputs_in(item, f"{path}.{field}")]
    if tree.kind == "dict":
        keys = [key.value.value for key in tree.items[::2] if isinstance(key.value, Constant)]
        if 2 * len(keys) < len(tree.items):
            raise _Unfit("a dict whose keys vary, or are not strings or numbers")
        return [x for key, item in zip(keys, tree.items[1::2]) for x in _outputs_in(item, f"{path}[{key!r}]")]
    if tree.kind == "choice":
        return functools.reduce(_common, [_outputs_in(item, path) for item in tree.items])
    type = tree.value.type if tree.value else None
    if isinstance(type, ArrayType):
        return [Output(path, type.element, type.rank)]
    if isinstance(type, ScalarType):
        return [Output(path, type, None)]
    if tree.held is None:
        return []
    raise _Unfit("a list whose length varies" if tree.kind.endswith("rows") else "a string")


def _fields_of(tree: ObjectTree) -> list[str] | None:
    """None unless it makes a named tuple."""
    maker = tree.items[0].held if tree.kind == "call" else None
    return maker.name.split()[1:] if isinstance(maker, Name) and maker.kind == "namedtuple" else None


def _common(first: Sequence[Output], second: Sequence[Output]) -> list[Output]:
    """Only the types of numbers may differ."""

    def outline(found: Sequence[Output]) -> list[object]:
        return [x.path if x.rank is None else x for x in found]

    if outline(first) != outline(second):
        raise _Unfit("results of different kinds")
    common = (scalar_type(np.promote_types(a.element.dtype, b.element.dtype)) for a, b in zip(first, second))
    return [x._replace(element=element or x.element) for x, element in zip(first, common)]


def annotation(program: Program) -> str:
    """In the names that the stub imports."""
    return _union([tree_of(box) for box in program.returns()])


def type_annotation(type: Type, python: bool) -> str:
    if isinstance(type, ArrayType):
        return f"_NDArray[{type_annotation(type.element, False)}]"
    assert isinstance(type, ScalarType)
    return f"_builtins.{_PYTHON_NAMES[type]}" if python else f"_numpy.{type.dtype.name}"


def _union(trees: Sequence[ObjectTree]) -> str:
    return " | ".join(dict.fromkeys(map(_annotation, trees))) or "_typing.Never"


def _annotation(tree: ObjectTree) -> str:
    match tree.kind:
        case "tuple":
            return f"_builtins.tuple[{', '.join(map(_annotation, tree.items)) or '()'}]"
        case "list":
            return f"_builtins.list[{_union(tree.items)}]"
        case "dict":
            return f"_builtins.dict[{_union(tree.items[::2])}, {_union(tree.items[1::2])}]"
        case "choice":
            return _union(tree.items)
        case "call":
            return "_builtins.str" if _fields_of(tree) is None else "_typing.Any"
    if tree.held is not tree:
        return "None" if tree.held is None else "_builtins.str"
    assert tree.value is not None
    return type_annotation(tree.value.type, tree.kind == "python")
