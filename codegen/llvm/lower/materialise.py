"""Encodes a materialisation as a constant table and the words of its operands, for `runtime/materialise.py`."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from jitfront.codegen.llvm.emit import Val
from jitfront.codegen.llvm.lower.arrays import element_code
from jitfront.codegen.llvm.lower.context import LoweringContext
from jitfront.codegen.llvm.lower.values import byte_size, store_value
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import wide_ints
from jitfront.codegen.runtime.symbols import symbol
from jitfront.ir import ops
from jitfront.ir.graph import Constant, Value
from jitfront.ir.ops import Materialisation
from jitfront.ir.types import BOOL, C128, F64, I64, OBJECT, RECORD, ArrayType, ListType, ScalarType, Type
from jitfront.ir.words import from_words
from jitfront.records import NamedTuple

_PYTHON_NUMBERS: dict[Type, int] = {BOOL: at.MAKE_BOOL, I64: at.MAKE_INT, F64: at.MAKE_FLOAT, C128: at.MAKE_COMPLEX}
_COLLECTIONS = {"tuple": at.MAKE_TUPLE, "list": at.MAKE_LIST, "dict": at.MAKE_DICT, "call": at.MAKE_CALL}


class _Encoded(NamedTuple):
    type: Type
    place: int  # among the words, in bytes
    constant: int | None = None  # an object's index among the constants, in which case it has no words
    shared: bool = False  # an array that is mentioned twice, and must be one object
    held: Any = None  # the constant itself


def encode(context: LoweringContext, op: ops.Materialise) -> tuple[Val, Val]:
    """Store the operands, and return the addresses of the table and the words. An exit's call is left as a tuple."""
    materialisation = ("tuple", *op.materialisation[1:]) if isinstance(op, ops.Exit) else op.materialisation
    values = op.values
    encoder, spills = _Encoder(context), context.spills
    mentioned = (values[index] for index in _mentioned(materialisation) if index < len(values))
    mentions = Counter(value for value in mentioned if type(value.type) is ArrayType)
    operands: dict[Value, _Encoded] = {}
    for value in dict.fromkeys(values):
        if isinstance(value, Constant) and value.type is OBJECT:
            operands[value] = _constant(context, value)
        elif value in spills.stored:
            operands[value] = _Encoded(value.type, spills.places[value], None, mentions[value] > 1)
        else:
            operands[value] = operand = encoder.reserve(value.type, shared=mentions[value] > 1)
            address = context.function.offset(context.spills_and_words(encoder.size), operand.place)
            store_value(context.function, address, context.lowered(value), value.type)
    table = encoder.node(materialisation, [operands[value] for value in values])
    held = [_node(at.MAKE_OBJECT, operands[value].place) for value in operands if value in context.lifetimes.lent]
    counted = [x for x in operands.values() if x.type == RECORD or isinstance(x.type, ListType)]
    if consumes := bool(counted) and _is_last(context, op):
        held += [_node(at.MAKE_RECORD, operand.place) for operand in counted]
    if held:
        table = _node(at.MAKE_HOLDING, 0, len(held), at.CONSUMES * consumes, [*itertools.chain(*held), *table])
    return context.function.module.table("i64", table), context.spills_and_words(encoder.size)


def _is_last(context: LoweringContext, op: ops.Materialise) -> bool:
    """Whether no list or record is read after it. A called graph's exit is followed by those of its callers."""
    outermost = next(iter(context.unit.symbols))
    if context.aliases is not context.unit.aliases[outermost]:
        return False
    if isinstance(op, ops.Exit):
        return True
    pairs = itertools.pairwise(outermost.body.walk() if isinstance(op, ops.Box) else ())
    return any(before is op and isinstance(end, ops.Return) and end.value is op.result for before, end in pairs)


def encode_for_record(
    context: LoweringContext, op: ops.RecordNew, count: int, node: Materialisation
) -> tuple[list[int], int]:
    """A table, and the size of its words. They start with the `count` fields, and then the record's object."""
    encoder = _Encoder(context)
    encoder.size = 0
    fields = [encoder.reserve(value.type) for value in op.values[:count]]
    constants = [_constant(context, x) for x in op.values[count:] if isinstance(x, Constant)]
    return encoder.node(node, [*fields, *constants, encoder.reserve(OBJECT)]), encoder.size


def _constant(context: LoweringContext, value: Constant) -> _Encoded:
    return _Encoded(OBJECT, 0, context.constant_index(value), held=value.value)


def _mentioned(materialisation: Materialisation) -> list[int]:
    found, pending = [], [materialisation]
    for item in pending:  # which grows
        if item[0] == "value":
            found.append(item[1])
        else:
            pending += [inner for inner in item if type(inner) is tuple]
    return found


def _node(kind: int, place: int = 0, detail: int = 0, rank: int = 0, items: Sequence[int] = ()) -> list[int]:
    """`layout.py` says what `detail` and `rank` hold for each kind."""
    return [kind, at.NODE_ITEMS + 8 * len(items), place, detail, rank, *items]


class _Encoder:
    def __init__(self, context: LoweringContext) -> None:
        self.context, self.size = context, context.spills.size
        self.keys: dict[int | None, _Encoded] = {}

    def reserve(self, type: Type, shared: bool = False) -> _Encoded:
        place, self.size = self.size, self.size + byte_size(type)
        return _Encoded(type, place, None, shared)

    def nodes(self, materialisations: Sequence[Materialisation], operands: Sequence[_Encoded]) -> list[int]:
        words: list[int] = []
        for materialisation in materialisations:
            words += self.node(materialisation, operands)
        return words

    def node(self, materialisation: Materialisation, operands: Sequence[_Encoded]) -> list[int]:
        kind, *rest = materialisation
        if kind == "call" and rest[0][0] == "value" and operands[rest[0][1]].held is from_words:
            return self.wide_int([operands[number] for _, number in rest[1:]])
        if kind in _COLLECTIONS:
            return _node(_COLLECTIONS[kind], detail=len(rest), items=self.nodes(rest, operands))
        type, place, constant, shared, _ = operands[rest[0]]
        if kind == "choice":
            return _node(at.MAKE_CHOICE, place, items=self.nodes(rest[1:], operands))
        if kind == "once":  # the run-time knows each by an address
            self.keys[constant] = self.keys.get(constant) or self.reserve(OBJECT)
            return _node(at.MAKE_SHARED, self.keys[constant].place, items=self.nodes(rest[1:], operands))
        if kind == "python":
            return _node(_PYTHON_NUMBERS[type], place)
        if kind in ("record", "last_record"):
            return _node(at.MAKE_RECORD, place, rank=int(kind == "last_record"))
        if kind == "table":
            return self.table(place, rest[1], rest[2], operands)
        if isinstance(type, ListType):
            row = self.size
            item = self.node(rest[1], [*operands, *map(self.reserve, type.fields)])
            rows = _node(at.MAKE_ROWS, place, detail=row, rank=int(kind == "last_rows"), items=item)
            return _node(at.MAKE_SHARED, place, detail=1, items=rows)
        if isinstance(type, ArrayType):
            array = _node(at.MAKE_ARRAY, place, element_code(self.context, type.element), type.rank)
            return _node(at.MAKE_SHARED, place, items=array) if shared else array
        if isinstance(type, ScalarType):
            return _node(at.MAKE_SCALAR, place, element_code(self.context, type))
        return _node(at.MAKE_OBJECT, place) if constant is None else _node(at.MAKE_CONSTANT, detail=constant)

    def address_of(self, routine: Callable[[int, int, int], int]) -> Any:
        name = symbol(routine)
        self.context.unit.module.declare(name, f"declare i64 @{name}(i64, i64, i64)")
        return f"ptrtoint (ptr @{name} to i64)"

    def wide_int(self, words: Sequence[_Encoded]) -> list[int]:
        pairs = [n for x in words for n in ((0, x.place) if x.constant is None else (1, x.held))]
        return _node(at.MAKE_INT, detail=len(words), items=[self.address_of(wide_ints.box), *pairs])

    def table(
        self, slots: int, empty: Materialisation, rows: Materialisation, operands: Sequence[_Encoded]
    ) -> list[Any]:
        from jitfront.codegen.layout_checks import require_known_layouts  # only code with tables pays for these
        from jitfront.codegen.runtime import native_tables

        require_known_layouts()
        kind, number, (_, key, *value) = rows
        entries, row, is_last = operands[number], self.size, kind == "last_rows"
        assert isinstance(entries.type, ListType)
        nodes = self.nodes([empty, key, *value], [*operands, *map(self.reserve, entries.type.fields)])
        flags = native_tables.IS_DICT * len(value)
        if not _holds_record(key):  # whose object has another address
            flags |= native_tables.KEEPS_HASHES
        if is_last and all(isinstance(field, ScalarType) or field is OBJECT for field in entries.type.fields):
            flags |= native_tables.IS_CONSUMED
        items: list[Any] = [self.address_of(native_tables.build), slots, flags, *nodes]
        table = _node(at.MAKE_TABLE, entries.place, detail=row, rank=int(is_last), items=items)
        return _node(at.MAKE_SHARED, entries.place, detail=1, items=table)


def _holds_record(node: Materialisation) -> bool:
    return node[0] in ("record", "last_record") or any(_holds_record(x) for x in node if type(x) is tuple)
