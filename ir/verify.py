"""Checks that a graph is well formed, as `ops.py` defines it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

from jitfront.ir import ops
from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.ir.text import parse_type
from jitfront.ir.text_functions import BUFFER_CLASSES, BUILTINS, UPDATES
from jitfront.ir.types import (
    BOOL,
    C64,
    C128,
    F16,
    F32,
    F64,
    I64,
    OBJECT,
    PYTHON_TYPES,
    RECORD,
    U64,
    ArrayType,
    ListType,
    ScalarType,
    Type,
    c_order,
)

_IN_KERNEL = (ops.ScalarOp, ops.Load, ops.Reduce, ops.Yield)
_HALF_CASTS = ((F16, F32), (F32, F16), (F64, F16), (F16, F16))
_CHOICES = {"Reducer": get_args(ops.Reducer), "ReadKind": get_args(ops.ReadKind), "Holder | None": get_args(ops.Holder)}
_ATTRIBUTE_CLASSES: dict[str, type] = {
    **{cls.__name__: cls for cls in (bool, int, str, Graph)},
    **dict.fromkeys(_CHOICES, str),
    **dict.fromkeys(("Materialisation", "Materialisation | None", "Links", "Access | None"), tuple),
    "bool | None": bool,
    "int | None": int,
    "str | None": str,
}
"""By the annotation of an attribute's field."""

Signature = tuple[Sequence[Type], Sequence[Type]]
"""The types of an operation's operands and of its results."""

_FIXED: dict[type[Op], Signature] = {
    ops.Bounded: ([I64], [I64]),
    **dict.fromkeys((ops.Broadcast, ops.Stretch), ([I64, I64], [I64])),
    **dict.fromkeys((ops.HasType, ops.HasOwn, ops.Equals), ([OBJECT, OBJECT], [BOOL])),
    ops.Length: ([OBJECT], [I64]),
    ops.UnboxNumber: ([OBJECT], [BOOL, BOOL, I64, F64]),
    ops.Pop: ([OBJECT], []),
    ops.Splice: ([OBJECT, I64, I64, OBJECT], []),
    ops.Swap: ([OBJECT, I64, I64], []),
    ops.Seek: ([OBJECT, I64], [I64]),
    ops.Delete: ([OBJECT, I64], []),
    ops.MayFinalise: ([OBJECT], [BOOL]),
    **dict.fromkeys((ops.FloatErrorsIgnored, ops.FloatWarningsWanted, ops.StackIsLow), ([], [BOOL])),
    ops.SpecialErrorsWanted: ([], [BOOL]),
    ops.RecursionLimit: ([], [I64]),
    ops.TakeError: ([], [OBJECT]),
    **dict.fromkeys((ops.TryBegin, ops.Poll, ops.CheckSignals, ops.DeferSignals, ops.ResumeSignals), ([], [])),
    **dict.fromkeys((ops.If, ops.Guard), ([BOOL], [])),
    ops.Return: ([OBJECT], []),
    ops.Plain: ([], []),
}


class InvalidGraph(ValueError):
    """The graph breaks a rule of the IR."""


class _Broken(Exception):
    """What is wrong with the operation being checked."""


def verify(graph: Graph) -> None:
    """Raise `InvalidGraph` unless `graph` is well formed."""
    for each in graph.with_callees():
        verifier = _Verifier()
        try:
            verifier.region(each.body)
        except _Broken as error:
            path = " > ".join([each.name, *(op.name for op in verifier.path)])
            location = next((op.location for op in reversed(verifier.path) if op.location), None)
            source = f" (from {location.file}:{location.line})" if location else ""
            raise InvalidGraph(f"{path}{source}: {error}") from None


def _require(condition: object, message: str) -> None:
    if not condition:
        raise _Broken(message)


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _agree(what: str, values: Sequence[Value], wanted: Sequence[Type]) -> None:
    if _types(values) != list(wanted):
        raise _Broken(f"the {what} are {_types(values)}, not {list(wanted)}")


def _nth(values: Sequence[Value], position: int, kind: Any, what: str = "operand") -> Any:
    if position >= len(values) or not isinstance(values[position].type, kind):
        raise _Broken(f"{what} {position} must be there, and of {getattr(kind, '__name__', 'another type')}")
    return values[position].type


class _Verifier:
    def __init__(self) -> None:
        self.path: list[Op] = []  # the operation being checked, after those around it
        self.defined: set[Value] = set()
        self.visible: dict[Value, bool] = {}  # whether each is defined in a kernel
        self.regions: set[Region] = set()

    def region(self, region: Region, in_kernel: bool = False) -> None:
        _require(region not in self.regions, "the region is used twice")
        self.regions.add(region)
        count = len(self.visible)
        self.define(region.arguments, None, in_kernel)
        for op in region.ops:
            self.path.append(op)
            _require(ops.BY_NAME.get(op.name) is type(op), "there is no such operation")
            _require(op is region.ops[-1] or not ops.ends_region(op), "a terminator must end its region")
            self.op(op, in_kernel)
            self.path.pop()
        _require(region.ops and ops.ends_region(region.ops[-1]), "the region does not end in a terminator")
        while len(self.visible) > count:
            self.visible.popitem()

    def define(self, values: Sequence[Value], op: Op | None, in_kernel: bool) -> None:
        for value in values:
            _require(value not in self.defined and not isinstance(value, Constant), "a value is defined twice")
            _require(value.op is op, "a value names another operation as its definition")
            self.defined.add(value)
            self.visible[value] = in_kernel

    def op(self, op: Op, in_kernel: bool) -> None:
        for position, operand in enumerate(op.operands):
            if isinstance(operand, Constant):
                _check_constant(operand)
            elif operand not in self.visible:
                raise _Broken(f"operand {position}, of type {operand.type}, is not in scope")
        if in_kernel:
            _require(isinstance(op, _IN_KERNEL), "it is in a kernel")
        else:
            _require(not isinstance(op, ops.Yield), "it is outside a kernel")
        if isinstance(op, ops.Reduce):
            _require(not any(self.visible.get(size) for size in op.sizes), "its size is defined inside a kernel")
        _require((op.region is not None) == ("body" in op.fields), "it has a region to spare, or lacks one")
        _require((op.target is not None) == ("target" in op.fields), "it has a target to spare, or lacks one")
        _check_attributes(op)
        if op.region is not None:
            _agree("region's arguments", op.region.arguments, _arguments(op))
            self.region(op.region, isinstance(op, ops.Kernel))
        operands, results = (self.jumped(op), []) if op.target is not None else _signature(op)
        _agree("operands", op.operands, operands)
        _agree("results", op.results, results)
        self.define(op.results, op, in_kernel)

    def jumped(self, jump: Op) -> list[Type]:
        owner = next((op for op in self.path if op.region is jump.target), None)
        if isinstance(jump, ops.Break):
            _require(isinstance(owner, ops.Block), "its target is no enclosing block")
        else:
            _require(isinstance(owner, ops.AnyLoop), "its target is no enclosing loop or for")
        assert owner is not None
        return _types(owner.initial if isinstance(owner, ops.Loop) else owner.results)


def _check_attributes(op: Op) -> None:
    wanted = {
        key: _ATTRIBUTE_CLASSES[annotation]
        for key, annotation in op.fields.items()
        if annotation in _ATTRIBUTE_CLASSES and (key in op.attributes or not annotation.endswith("| None"))
    }
    if {key: type(value) for key, value in op.attributes.items()} != wanted:
        raise _Broken(f"the attributes are {op.attributes}, not { {key: cls.__name__ for key, cls in wanted.items()} }")
    for key, value in op.attributes.items():
        if (choices := _CHOICES.get(op.fields.get(key, ""))) and value not in choices:
            raise _Broken(f"its {key} must be one of {choices}")


def _check_constant(constant: Constant) -> None:
    type, value = constant.type, constant.value
    if isinstance(type, ScalarType):
        cls = {"b": "bool", "f": "float", "c": "complex"}.get(type.kind, "int")
        low, high = (I64.lowest, I64.highest) if type.kind in "mM" else (type.lowest, type.highest * type.is_integer)
        if value.__class__.__name__ != cls or (cls == "int" and not low <= value <= high):
            raise _Broken(f"{value!r} is no constant of type {type}")
    else:
        _require(type == OBJECT or value is None, "an array or list constant must be a placeholder")


def _arguments(op: Op) -> Sequence[Type]:
    if isinstance(op, ops.Kernel):
        return [I64] * len(op.sizes)
    return _types(op.operands) if isinstance(op, ops.AnyLoop) else []


def _signature(op: Op) -> Signature:
    """What the types must be, given those that are free."""
    if isinstance(op, ops.Bounded):
        _require(op.low <= op.high, "its range is empty")
    if isinstance(op, ops.Materialise):
        _check_materialisation(op.materialisation, _types(op.values))
    if type(op) in _FIXED:
        return _FIXED[type(op)]
    operands, results = _types(op.operands), _types(op.results)
    match op:
        case ops.WideWord():
            _require(op.operator in "add sub mul floordiv mod lshift rshift".split(), "there is no such operator")
            _require(0 < op.split < len(operands) and op.place >= 0, "each of its two ints needs a word")
            return [I64] * len(operands), [I64]
        case ops.UnboxWords():
            return [OBJECT], [BOOL, *[I64] * max(len(results) - 1, 1)]
        case ops.ScalarOp():
            return _scalar_signature(op)
        case ops.ListNew():
            return [], [_nth(op.results, 0, ListType, "result")]
        case ops.ListOp():
            return _list_signature(op)
        case ops.RecordNew() | ops.RecordGet() | ops.RecordSet():
            return _record_signature(op)
        case ops.Block():
            return [], results
        case ops.Loop() | ops.Give() | ops.Raise():
            return operands, []
        case ops.Call(function=Graph(body=callee)):
            for end in callee.walk():
                ends_the_call = isinstance(end, (ops.Return, ops.Plain, ops.Guard))
                _require(not ends_the_call, f"the graph that it calls holds a {end.name}")
                if isinstance(end, ops.Give):
                    _agree("values given", end.values, results[1:])
            return _types(callee.arguments), [BOOL, *results[1:]]
        case ops.Outdated() | ops.TryEnd():
            return operands, [BOOL]
        case ops.For():
            return [I64, *results], results
        case ops.Yield():
            return [_nth(op.operands, 0, ScalarType)], []
        case ops.Hash():
            _require(operands and operands[0] in (I64, U64, F64, OBJECT, RECORD), "its operand has no hash")
            return operands[:1], [I64]
        case ops.Same():
            _require(operands and not isinstance(operands[0], ScalarType), "it compares objects, lists or arrays")
            return [operands[0], _nth(op.operands, 1, type(operands[0]))], [BOOL]
        case ops.Box() | ops.Pycall():
            return operands, [OBJECT]
        case ops.Exit():
            _require(op.materialisation[0] == "call", "its materialisation must be a call")
            return operands, []
        case ops.Write() | ops.Append():
            stored = _nth(op.operands, len(operands) - 1, object)
            _require(stored in (OBJECT, BOOL, I64, F64), f"it does not store {stored}")
            if isinstance(op, ops.Append):
                return [OBJECT, stored], []
            _require(op.kind == "global" or op.known is not None, "it must know its holder")
            return [OBJECT, I64 if op.kind == "index" else OBJECT, stored], []
        case ops.Find() | ops.Insert():
            _require(set(given := operands[2:]) <= {OBJECT, BOOL, I64, F64}, "it takes objects and Python's numbers")
            count = 2 if isinstance(op, ops.Insert) else len(given) if op.is_tuple else 1
            _require(len(given) == count, f"it takes {count + 2} operands")
            return [OBJECT, I64, *given], [I64] * isinstance(op, ops.Find)
        case ops.Read():
            return [OBJECT, I64 if op.kind in ("index", "key", "value") else OBJECT, OBJECT], [OBJECT]
        case ops.ObjectMemory():
            _require(op.cls in BUFFER_CLASSES, f"it cannot look into a {op.cls}")
            _require(_nth(op.results, 0, ArrayType, "result").rank == 1, "its result must have one axis")
            return [OBJECT], results[:1]
        case ops.TextCall():
            function = (UPDATES if isinstance(op, ops.Update) else BUILTINS).get(op.function)
            _require(function, f"there is no function {op.function!r}")
            assert function is not None
            return function.operands or [OBJECT] * max(len(operands), 1), function.results
        case ops.Matches():
            try:
                _check_unboxed(op, parse_type(op.type))
            except ValueError as error:
                raise _Broken(f"its type does not parse: {error}") from None
            return [OBJECT], [BOOL]
        case ops.Unbox():
            _check_unboxed(op, _nth(op.results, 0, object, "result"))
            return [OBJECT], results[:1]
    return _array_signature(op)


def _check_unboxed(op: ops.Matches | ops.Unbox, type: Type) -> None:
    _require(isinstance(type, ScalarType | ArrayType), f"nothing unboxes to {type}")
    _require(not op.python or type in PYTHON_TYPES.values(), f"no Python number is a {type}")


def _scalar_signature(op: ops.ScalarOp) -> Signature:
    type: ScalarType = _nth(op.operands, 1 if isinstance(op, ops.Select) else 0, ScalarType)
    match op:
        case ops.Cast():
            result: ScalarType = _nth(op.results, 0, ScalarType, "result")
            is_stored_only = (type.is_logical or result.is_logical) and (type, result) not in _HALF_CASTS
            _require(not is_stored_only, f"{type} cannot be cast to {result}")
            return [type], [result]
        case ops.Bitcast():
            result = _nth(op.results, 0, ScalarType, "result")
            fits = type.itemsize == result.itemsize and type.kind not in "bcV" and result.kind not in "bcV"
            _require(fits, f"the bits of {type} are no {result}")
            return [type], [result]
        case ops.Select():
            return [BOOL, type, type], [type]
        case ops.Complex():
            _require(type in (F32, F64), f"it does not take {type}")
            return [type, type], [C64 if type is F32 else C128]
    assert isinstance(op, ops.Elementwise)
    rule = ops.ELEMENTWISE[op.function]
    _require(not type.is_logical, f"it does not take {type}")
    _require(type is I64 if op.function.endswith("_overflows") else type.kind in rule.kinds, f"it does not take {type}")
    _require(op.function not in ops.STRICT or type in PYTHON_TYPES.values(), f"no Python number is a {type}")
    return [type] * (rule.arity or max(len(op.inputs), 2)), [rule.result_type(type)]


def _list_signature(op: ops.ListOp) -> Signature:
    rows: ListType = _nth(op.operands, 0, ListType)
    signatures: dict[type[Op], Signature] = {
        ops.ListLength: ([rows], [I64]),
        ops.ListGet: ([rows, I64], rows.fields),
        ops.ListSet: ([rows, I64, *rows.fields], []),
        ops.ListAppend: ([rows, *rows.fields], []),
        ops.ListReserve: ([rows, I64], []),
        ops.ListRemove: ([rows, I64], []),
        ops.ListInsert: ([rows, I64, *rows.fields], []),
        ops.ListExtend: ([rows, rows, I64, I64, I64], []),
        ops.ListReplace: ([rows, rows, I64, I64], []),
        ops.ListSwap: ([rows, I64, I64], []),
        ops.ListTruncate: ([rows, I64], []),
    }
    return signatures[type(op)]


def _record_signature(op: ops.RecordNew | ops.RecordGet | ops.RecordSet) -> Signature:
    try:
        row = parse_type(op.layout)
    except ValueError as error:
        raise _Broken(f"its layout does not parse: {error}") from None
    if not isinstance(row, ListType):
        raise _Broken("its layout must be the type of a list")
    if isinstance(op, ops.RecordNew):
        constants = op.values[len(row.fields) :]
        _require(all(isinstance(x, Constant) for x in constants), "only constants may follow its fields")
        operands = [*row.fields, *[OBJECT] * len(constants)]
        _check_materialisation(op.make, operands)
        if op.fill is not None:
            _check_materialisation(op.fill, [*operands, OBJECT])
        return operands, [RECORD]
    _require(0 <= op.place < len(row.fields), f"{op.layout} has no field {op.place}")
    if isinstance(op, ops.RecordGet):
        return [RECORD], row.fields[op.place :][: len(op.results)]
    return [RECORD, *row.fields[op.place :][: len(op.values)]], []


def _array_signature(op: Op) -> Signature:
    if isinstance(op, ops.Reduce):
        _require(not op.yielded.scalar_type.is_logical, f"it does not take {op.yielded.type}")
        return [I64] * len(op.sizes), [op.yielded.type]
    if isinstance(op, ops.NewArray):
        new: ArrayType = _nth(op.results, 0, ArrayType, "result")
        element = op.yielded.scalar_type if isinstance(op, ops.Map) else new.element
        return [I64] * new.rank, [ArrayType(element, new.order)]
    array: ArrayType = _nth(op.operands, 0, ArrayType)
    indices = [I64] * array.rank
    match op:
        case ops.Fill():
            _require(op.yielded.type is array.element, f"it yields {op.yielded.type} into an array of {array.element}")
            return [array, *indices], []
        case ops.Load():
            return [array, *indices], [array.element]
        case ops.Store():
            return [array, array.element, *indices], []
        case ops.Sized():
            dense = array.dense and _nth(op.results, 0, ArrayType, "result").dense
            return [array, *indices], [ArrayType(array.element, array.order, dense)]
        case ops.Dim() | ops.Stride():
            _require(0 <= op.axis < array.rank, f"{array} has no axis {op.axis}")
            return [array], [I64]
        case ops.Writeable() | ops.Unchanged():
            return [array], [BOOL]
        case ops.Apart():
            _require(0 <= op.written <= len(op.arrays), "it has too few operands")
            return [_nth(op.arrays, position, ArrayType) for position in range(len(op.arrays))], [BOOL]
        case ops.Gufunc():
            _require(op.ufunc.count(":") == 1, "its ufunc must be 'module:attribute'")
            return [_nth(op.operands, position, ArrayType) for position in range(max(len(op.operands), 2))], [BOOL]
    result: ArrayType = _nth(op.results, 0, ArrayType, "result")
    if isinstance(op, ops.Part):
        _require(array.element.kind == "c", f"{array} is not complex")
        return [array], [ArrayType(array.element.real, array.order, result.dense and not array.rank)]
    if isinstance(op, ops.Reinterpret):
        _require(not (op.may_overlap and result.dense and result.rank), "the elements of a dense array do not overlap")
        return [array, *[I64] * (2 * result.rank)], [result]
    if isinstance(op, ops.Reshape):
        return [array, *[I64] * result.rank], [ArrayType(array.element, c_order(result.rank), result.dense)]
    assert isinstance(op, ops.View)
    pairs = [(axis, base_axis) for axis in range(result.rank) for base_axis in range(array.rank)]
    _require(all(link in pairs for link in op.links), "a link must be an axis of the result and one of the base")
    geometry = [I64] * (result.rank + array.rank + len(op.links))
    return [array, *geometry], [ArrayType(array.element, result.order, result.dense)]


def _check_materialisation(materialisation: Any, types: Sequence[Type]) -> None:
    if type(materialisation) is not tuple or not materialisation:
        raise _Broken(f"{materialisation!r} is no materialisation")
    kind, *items = materialisation
    kind = kind.removeprefix("last_") if kind in ("last_rows", "last_record") else kind
    if kind in ("value", "python", "choice", "once", "rows", "record", "table"):
        position = items.pop(0) if items else None
        if type(position) is not int or not 0 <= position < len(types):
            raise _Broken(f"a '{kind}' materialisation names no operand")
        given = types[position]
        fits = {
            "value": not isinstance(given, ListType) and given != RECORD,
            "record": given == RECORD,
            "python": given in PYTHON_TYPES.values(),
            "choice": given is I64,
            "once": given == OBJECT,
            "rows": isinstance(given, ListType),
            "table": given == ListType((I64,)),
        }
        _require(fits[kind], f"a '{kind}' materialisation does not take {given}")
        types = [*types, *given.fields] if kind == "rows" and isinstance(given, ListType) else types
    counted = {
        **dict.fromkeys(("value", "python", "record"), not items),
        **dict.fromkeys(("call", "choice"), bool(items)),
        **dict.fromkeys(("tuple", "list"), True),
        "once": len(items) <= 1,
        "rows": len(items) == 1,
        "table": len(items) == 2,
        "dict": len(items) % 2 == 0,
    }
    _require(kind in counted, f"{kind!r} is no kind of materialisation")
    _require(counted[kind], f"a '{kind}' materialisation cannot have {len(items)} items")
    for item in items:
        _check_materialisation(item, types)
