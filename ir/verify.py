"""Checks that a graph is well formed, as `ops.py` defines it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.ir.ops import ELEMENTWISE, KERNELS, OPS, REDUCERS, STRICT, is_terminator
from jitfront.ir.structure import SCALAR_OPS, body
from jitfront.ir.text import parse_type
from jitfront.ir.types import (
    BOOL,
    C64,
    C128,
    F32,
    I64,
    OBJECT,
    PYTHON_TYPES,
    ArrayType,
    ListType,
    ScalarType,
    Type,
    c_order,
)

_READ_KINDS = ("global", "attribute", "class", "item", "index")
_WITH_REGION = (*KERNELS, "block", "if", "loop", "for")
_IN_KERNEL = {*SCALAR_OPS, "load", "reduce", "yield"}
_ATTRIBUTES: dict[str, dict[str, type]] = {
    "bounded": {"low": int, "high": int},
    "alloc": {"zeroed": bool},
    "reduce": {"kind": str},
    "view": {"links": tuple, "readonly": bool},
    "part": {"imaginary": bool},
    "dim": {"axis": int},
    "stride": {"axis": int},
    "apart": {"written": int},
    "gufunc": {"name": str},
    "read": {"kind": str},
    "matches": {"type": str, "python": bool, "writeable": bool},
    "unbox": {"python": bool, "writeable": bool},
    "guard": {"number": int},
    "outdated": {"materialisation": tuple, "number": int, "optional": bool},
    "call": {"function": Graph},
    **{name: {"materialisation": tuple} for name in ("box", "pycall", "raise", "exit")},
}

Signature = tuple[Sequence[Type], Sequence[Type]]
"""The types of an operation's operands and of its results."""

_FIXED: dict[str, Signature] = {
    "bounded": ([I64], [I64]),
    "broadcast": ([I64, I64], [I64]),
    "stretch": ([I64, I64], [I64]),
    "has_type": ([OBJECT, OBJECT], [BOOL]),
    "equals": ([OBJECT, OBJECT], [BOOL]),
    "length": ([OBJECT], [I64]),
    "may_finalise": ([OBJECT], [BOOL]),
    "float_errors_ignored": ([], [BOOL]),
    "float_warnings_wanted": ([], [BOOL]),
    "recursion_limit": ([], [I64]),
    "take_error": ([], [OBJECT]),
    **dict.fromkeys(("try_begin", "poll", "check_signals", "defer_signals", "resume_signals"), ([], [])),
    "stack_is_low": ([], [BOOL]),
    "if": ([BOOL], []),
    "guard": ([BOOL], []),
    "return": ([OBJECT], []),
    "plain": ([], []),
}


class InvalidGraph(ValueError):
    """The graph breaks a rule of the IR."""


class _Broken(Exception):
    """What is wrong with the operation being checked."""


def verify(graph: Graph) -> None:
    """Raise `InvalidGraph` unless `graph` is well formed."""
    for each in graph.with_callees():
        _verify_one(each)


def _verify_one(graph: Graph) -> None:
    verifier = _Verifier()
    try:
        verifier.region(graph.body)
    except _Broken as error:
        path = [op.name for op in verifier.path]
        location = next((op.location for op in reversed(verifier.path) if op.location), None)
        source = f" (from {location.file}:{location.line})" if location else ""
        raise InvalidGraph(f"{' > '.join([graph.name, *path])}{source}: {error}") from None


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
            _require(op.name in OPS, "there is no such operation")
            _require(op is region.ops[-1] or not is_terminator(op.name), "a terminator must end its region")
            self.op(op, in_kernel)
            self.path.pop()
        _require(region.ops and is_terminator(region.ops[-1].name), "the region does not end in a terminator")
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
        _require(
            op.name in _IN_KERNEL if in_kernel else op.name != "yield",
            f"it is {'in' if in_kernel else 'outside'} a kernel",
        )
        if op.name == "reduce":
            _require(not any(self.visible.get(size) for size in op.operands), "its size is defined inside a kernel")
        _require((op.region is not None) == (op.name in _WITH_REGION), "it has a region to spare, or lacks one")
        _require(
            (op.target is not None) == (op.name in ("break", "continue")), "it has a target to spare, or lacks one"
        )
        wanted = {"independent": bool} if op.name == "for" and op.attributes else _ATTRIBUTES.get(op.name, {})
        if {key: type(value) for key, value in op.attributes.items()} != wanted:
            raise _Broken(
                f"the attributes are {op.attributes}, not { {key: cls.__name__ for key, cls in wanted.items()} }"
            )
        if op.region is not None:
            _agree("region's arguments", op.region.arguments, _arguments(op))
            self.region(op.region, op.name in KERNELS)
        operands, results = (self.jumped(op), []) if op.target is not None else _signature(op)
        _agree("operands", op.operands, operands)
        _agree("results", op.results, results)
        self.define(op.results, op, in_kernel)

    def jumped(self, jump: Op) -> list[Type]:
        owner = next((op for op in self.path if op.region is jump.target), None)
        kinds = ("block",) if jump.name == "break" else ("loop", "for")
        if owner is None or owner.name not in kinds:
            raise _Broken(f"its target is no enclosing {' or '.join(kinds)}")
        return _types(owner.operands if owner.name == "loop" else owner.results)


def _check_constant(constant: Constant) -> None:
    type, value = constant.type, constant.value
    if isinstance(type, ScalarType):
        cls = {"b": "bool", "f": "float", "c": "complex"}.get(type.kind, "int")
        if value.__class__.__name__ != cls or (cls == "int" and not type.lowest <= value <= type.highest):
            raise _Broken(f"{value!r} is no constant of type {type}")
    else:
        _require(type == OBJECT or value is None, "an array or list constant must be a placeholder")


def _arguments(op: Op) -> Sequence[Type]:
    if op.name in ("loop", "for"):
        return _types(op.operands)
    return [I64] * (len(op.operands) - (op.name == "fill")) if op.name in KERNELS else []


def _signature(op: Op) -> Signature:
    """What the types must be, given those that are free."""
    if op.name in _FIXED:
        _require(op.name != "bounded" or op.attributes["low"] <= op.attributes["high"], "its range is empty")
        return _FIXED[op.name]
    if op.name in SCALAR_OPS:
        return _scalar_signature(op)
    if op.name.startswith("list_"):
        return _list_signature(op)
    operands, results = _types(op.operands), _types(op.results)
    match op.name:
        case "block":
            return [], results
        case "loop" | "give":
            return operands, []
        case "call":
            callee: Region = op.attributes["function"].body
            for end in callee.walk():
                _require(end.name not in ("return", "plain", "guard"), f"the graph that it calls holds a {end.name}")
                if end.name == "give":
                    _agree("values given", end.operands, results[1:])
            return _types(callee.arguments), [BOOL, *results[1:]]
        case "outdated":
            _check_materialisation(op.attributes["materialisation"], operands)
            return operands, [BOOL]
        case "try_end":
            return operands, [BOOL]
        case "for":
            return [I64, *results], results
        case "yield":
            return [_nth(op.operands, 0, ScalarType)], []
        case "same":
            _require(operands and not isinstance(operands[0], ScalarType), "it compares objects, lists or arrays")
            return [operands[0], _nth(op.operands, 1, type(operands[0]))], [BOOL]
        case "box" | "pycall" | "raise" | "exit":
            _check_materialisation(op.attributes["materialisation"], operands)
            _require(
                op.name != "exit" or op.attributes["materialisation"][0] == "call", "its materialisation must be a call"
            )
            return operands, [OBJECT] if op.name in ("box", "pycall") else []
        case "read":
            _require(op.attributes["kind"] in _READ_KINDS, f"its kind must be one of {_READ_KINDS}")
            return [OBJECT, I64 if op.attributes["kind"] == "index" else OBJECT, OBJECT], [OBJECT]
        case "matches":
            try:
                _check_unboxed(op, parse_type(op.attributes["type"]))
            except ValueError as error:
                raise _Broken(f"its type does not parse: {error}") from None
            return [OBJECT], [BOOL]
        case "unbox":
            _check_unboxed(op, _nth(op.results, 0, object, "result"))
            return [OBJECT], results[:1]
    return _array_signature(op)


def _check_unboxed(op: Op, type: Type) -> None:
    _require(isinstance(type, ScalarType | ArrayType), f"nothing unboxes to {type}")
    _require(not op.attributes["python"] or type in PYTHON_TYPES.values(), f"no Python number is a {type}")


def _scalar_signature(op: Op) -> Signature:
    type: ScalarType = _nth(op.operands, 1 if op.name == "select" else 0, ScalarType)
    match op.name:
        case "cast":
            return [type], [_nth(op.results, 0, ScalarType, "result")]
        case "select":
            return [BOOL, type, type], [type]
        case "complex":
            _require(type.kind == "f", f"it does not take {type}")
            return [type, type], [C64 if type is F32 else C128]
    rule = ELEMENTWISE[op.name]
    _require(type is I64 if op.name.endswith("_overflows") else type.kind in rule.kinds, f"it does not take {type}")
    _require(op.name not in STRICT or type in PYTHON_TYPES.values(), f"no Python number is a {type}")
    return [type] * (rule.arity or max(len(op.operands), 2)), [
        {"same": type, "bool": BOOL, "real": type.real}[rule.result]
    ]


def _list_signature(op: Op) -> Signature:
    if op.name == "list_new":
        return [], [_nth(op.results, 0, ListType, "result")]
    rows: ListType = _nth(op.operands, 0, ListType)
    signatures: dict[str, Signature] = {
        "list_length": ([rows], [I64]),
        "list_get": ([rows, I64], rows.fields),
        "list_set": ([rows, I64, *rows.fields], []),
        "list_append": ([rows, *rows.fields], []),
        "list_reserve": ([rows, I64], []),
        "list_truncate": ([rows, I64], []),
    }
    return signatures[op.name]


def _array_signature(op: Op) -> Signature:
    yielded = body(op).ops[-1].operands[0].scalar_type if op.name in KERNELS else None
    if op.name == "reduce" and yielded:
        _require(op.attributes["kind"] in REDUCERS, f"its kind must be one of {REDUCERS}")
        return [I64] * len(op.operands), [yielded]
    if op.name in ("alloc", "map"):
        new: ArrayType = _nth(op.results, 0, ArrayType, "result")
        return [I64] * new.rank, [ArrayType(yielded or new.element, new.order)]
    array: ArrayType = _nth(op.operands, 0, ArrayType)
    indices = [I64] * array.rank
    match op.name:
        case "fill":
            _require(yielded is array.element, f"it yields {yielded} into an array of {array.element}")
            return [array, *indices], []
        case "load":
            return [array, *indices], [array.element]
        case "store":
            return [array, array.element, *indices], []
        case "sized":
            dense = array.dense and _nth(op.results, 0, ArrayType, "result").dense
            return [array, *indices], [ArrayType(array.element, array.order, dense)]
        case "dim" | "stride":
            _require(0 <= op.attributes["axis"] < array.rank, f"{array} has no axis {op.attributes['axis']}")
            return [array], [I64]
        case "writeable" | "unchanged":
            return [array], [BOOL]
        case "apart":
            _require(0 <= op.attributes["written"] <= len(op.operands), "it has too few operands")
            return [_nth(op.operands, position, ArrayType) for position in range(len(op.operands))], [BOOL]
        case "gufunc":
            _require(op.attributes["name"].count(":") == 1, "its name must be 'module:attribute'")
            return [_nth(op.operands, position, ArrayType) for position in range(max(len(op.operands), 2))], [BOOL]
    result: ArrayType = _nth(op.results, 0, ArrayType, "result")
    if op.name == "part":
        _require(array.element.kind == "c", f"{array} is not complex")
        return [array], [ArrayType(array.element.real, array.order, result.dense and not array.rank)]
    if op.name == "reshape":
        return [array, *[I64] * result.rank], [ArrayType(array.element, c_order(result.rank), result.dense)]
    links = op.attributes["links"]
    pairs = [(axis, base_axis) for axis in range(result.rank) for base_axis in range(array.rank)]
    _require(all(link in pairs for link in links), "a link must be an axis of the result and one of the base")
    rest = [I64] * (result.rank + array.rank + len(links))
    return [array, *rest], [ArrayType(array.element, result.order, result.dense)]


def _check_materialisation(materialisation: Any, types: Sequence[Type]) -> None:
    if type(materialisation) is not tuple or not materialisation:
        raise _Broken(f"{materialisation!r} is no materialisation")
    kind, *items = materialisation
    kind = "rows" if kind == "last_rows" else kind
    if kind in ("value", "python", "choice", "rows"):
        position = items.pop(0) if items else None
        _require(type(position) is int and 0 <= position < len(types), f"a '{kind}' materialisation names no operand")
        assert position is not None
        given = types[position]
        fits = {
            "value": not isinstance(given, ListType),
            "python": given in PYTHON_TYPES.values(),
            "choice": given is I64,
            "rows": isinstance(given, ListType),
        }
        _require(fits[kind], f"a '{kind}' materialisation does not take {given}")
        types = [*types, *given.fields] if isinstance(given, ListType) else types
    counted = {
        **dict.fromkeys(("value", "python"), not items),
        **dict.fromkeys(("call", "choice"), bool(items)),
        **dict.fromkeys(("tuple", "list"), True),
        "rows": len(items) == 1,
        "dict": len(items) % 2 == 0,
    }
    _require(kind in counted, f"{kind!r} is no kind of materialisation")
    _require(counted[kind], f"a '{kind}' materialisation cannot have {len(items)} items")
    for item in items:
        _check_materialisation(item, types)
