"""Lowers scalar operations, loads and stores, for one number or a vector of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from jitfront.codegen.llvm.arithmetic.complex_lanes import ComplexLanes, choose
from jitfront.codegen.llvm.arithmetic.floats import FLOAT
from jitfront.codegen.llvm.arithmetic.integers import EXACT_BELOW, INTEGER, LOGICAL, as_float
from jitfront.codegen.llvm.arithmetic.lanes import CodeSite, Lanes, lane_count, vector_type
from jitfront.codegen.llvm.emit import LLVMFunction, Number, Pair, Val, register_type
from jitfront.codegen.llvm.emit import from_parts as from_parts
from jitfront.codegen.llvm.emit import parts as parts
from jitfront.codegen.system.host import HOST
from jitfront.ir import ops
from jitfront.ir.graph import Constant, Value
from jitfront.ir.types import F16, I64, LogicalType, ScalarType

Wrapped = Lanes | ComplexLanes

_COMPARISONS: dict[str, Callable[..., Lanes]] = {
    "equal": Lanes.equals,
    "not_equal": Lanes.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

_RULES: dict[str, dict[str, Callable[..., Wrapped]]] = {
    "b": {**LOGICAL, **_COMPARISONS},
    "i": {**INTEGER, **_COMPARISONS},
    "u": {**INTEGER, **_COMPARISONS},
    "f": {**FLOAT, **_COMPARISONS},
}

_WRAPPING = {"add": "add", "subtract": "sub", "multiply": "mul"}

_OTHER_RULES: dict[type[ops.ScalarOp], Callable[..., Wrapped]] = {
    ops.Select: lambda holds, a, b: choose(holds, a, b) if isinstance(a, ComplexLanes) else holds.where(a, b),
    ops.Complex: ComplexLanes,
    ops.Broadcast: lambda first, second: first.equals(1).where(second, first),
    ops.Stretch: lambda index, size: size.equals(1).where(0, index),
}


def emit_scalar(site: CodeSite, op: ops.ScalarOp, operands: Sequence[Number]) -> Number:
    """The result of `op`. All operands have the same number of lanes. Outside a kernel no block is added."""
    if isinstance(op, ops.Bounded) or (isinstance(op, ops.Cast) and op.value.type is op.result.type):
        return operands[0]
    if op.name in _WRAPPING and op.result.type is I64:  # a short cut for half of all operations
        a, b = operands
        assert isinstance(b, Val)
        return site.function.value("i64", f"{_WRAPPING[op.name]} {a}, {b.text}")
    if isinstance(op, ops.Bitcast):
        (bits,), element = parts(operands[0]), register_type(op.result.scalar_type)
        return Lanes(site, bits).convert("bitcast", element).val
    if isinstance(op, ops.Select) and op.result.scalar_type.kind == "V":
        (holds,), if_true, if_false = map(parts, operands)
        return from_parts([site.function.select(holds, *pair) for pair in zip(if_true, if_false)])
    first, *rest = [_wrap(site, number, value.scalar_type, value) for number, value in zip(operands, op.operands)]
    if isinstance(op, ops.Elementwise):
        return _unwrap(_rule(op.function, op.inputs[0].scalar_type)(first, *rest))
    if isinstance(op, ops.WideWord):
        from jitfront.codegen.llvm.arithmetic.wide_integers import wide_word  # few programs have one

        return wide_word(op, *(x for x in (first, *rest) if isinstance(x, Lanes))).val
    if isinstance(op, ops.Cast):
        if isinstance(first, Lanes) and F16.dtype in (op.value.scalar_type.dtype, op.result.scalar_type.dtype):
            return _cast_half(first).val
        return _unwrap(_cast(first, op.result.scalar_type))
    return _unwrap(_OTHER_RULES[type(op)](first, *rest))


def apply(site: CodeSite, name: str, type: ScalarType, *operands: Number) -> Number:
    """One of `ops.ELEMENTWISE`, on numbers of `type` about which nothing is known."""
    return _unwrap(_rule(name, type)(*(_wrap(site, number, type) for number in operands)))


def _rule(name: str, type: ScalarType) -> Callable[..., Wrapped]:
    """Most programs have no complex or strict operation, so those are loaded late."""
    if type.kind == "c":
        from jitfront.codegen.llvm.arithmetic import complexes, strict_complexes

        return strict_complexes.STRICT_COMPLEX[name] if name in ops.STRICT else complexes.COMPLEX[name]
    if name in ops.STRICT:
        from jitfront.codegen.llvm.arithmetic import strict

        return strict.STRICT_FLOAT[name]
    return _RULES[type.kind][name]


def load_number(function: LLVMFunction, address: Val, type: ScalarType, count: int = 1, tag: str = "") -> Number:
    """One element, or a vector of `count` adjacent real ones. It may lie at any address, as in a packed record."""
    part, alignment = register_type(type), f", align 1{tag}"
    if isinstance(type, LogicalType) and type.kind == "V":
        return from_parts([function.load(f"i{8 * size}", address, offset, alignment) for offset, size in type.pieces])
    if type.kind == "b":
        stored = function.load(vector_type("i8", count), address, suffix=alignment)
        return function.value(vector_type("i1", count), f"icmp ne {stored}, zeroinitializer")
    if type.kind != "c":
        return function.load(vector_type(part, count), address, suffix=alignment)
    return Pair(*(function.load(part, address, at, alignment) for at in (0, type.real.itemsize)))


def store_number(
    function: LLVMFunction, address: Val, number: Number, type: ScalarType, tag: str = "", nontemporal: bool = False
) -> None:
    """Store one element, or a vector of adjacent real ones. A `nontemporal` one must be aligned as a whole."""
    count, alignment = lane_count(parts(number)[0]), f", align 1{tag}"
    if nontemporal:
        alignment = f", align {type.itemsize * count}{tag}, !nontemporal !{{i32 1}}"
    if isinstance(type, LogicalType):
        for piece, (offset, _) in zip(parts(number), type.pieces):
            function.store(piece, address, offset, alignment)
    elif isinstance(number, Val):
        if type.kind == "b":
            number = function.value(vector_type("i8", count), f"zext {number} to {vector_type('i8', count)}")
        function.store(number, address, suffix=alignment)
    else:
        for place, part in enumerate(number):
            function.store(part, address, place * type.real.itemsize, alignment)


def _wrap(site: CodeSite, number: Number, type: ScalarType, value: Value | None = None) -> Wrapped:
    known = value.value if isinstance(value, Constant) else None
    if isinstance(number, Pair):
        real, imag = (None, None) if known is None else (known.real, known.imag)
        return ComplexLanes(Lanes(site, number.real, known=real), Lanes(site, number.imag, known=imag))
    assert isinstance(number, Val)
    bounds = (value.low, value.high) if value is not None and type.is_integer else None
    return Lanes(site, number, type.kind not in "bu", bounds, known)


def _unwrap(number: Wrapped) -> Number:
    return Pair(number.real.val, number.imag.val) if isinstance(number, ComplexLanes) else number.val


def _cast(x: Wrapped, type: ScalarType) -> Wrapped:
    if isinstance(x, ComplexLanes):
        if type.kind == "c":
            return ComplexLanes(_cast_real(x.real, type.real), _cast_real(x.imag, type.real))
        return ~x.is_zero() if type.kind == "b" else _cast_real(x.real, type)
    real = _cast_real(x, type.real)
    return ComplexLanes(real, real.like(0)) if type.kind == "c" else real


def _cast_half(x: Lanes) -> Lanes:
    from jitfront.codegen.llvm.arithmetic import halves

    return halves.narrow(x) if x.is_float else halves.widen(x)


def _cast_real(x: Lanes, type: ScalarType) -> Lanes:
    element, wider = register_type(type), type.itemsize * 8 > x.width
    if element == x.element:
        return x
    if type.kind == "b":
        return x.differs(0)
    if type.kind == "f":
        if x.is_float:
            return x.convert("fpext" if wider else "fptrunc", element)
        if x.width == 64 and x.bounds and -(2**31) <= x.bounds[0] and x.bounds[1] < 2**31:
            return x.convert("trunc", "i32").convert("sitofp", element)  # AVX2 converts only 32-bit lanes
        if x.width == 64 and x.count > 1 and x.bounds and max(map(abs, x.bounds)) < EXACT_BELOW:  # as an index is
            return _cast_real(as_float(x), type)
        return x.convert("sitofp" if x.signed else "uitofp", element)
    if x.is_float:
        return _float_to_integer(x, type)
    return x.convert(("sext" if x.signed else "zext") if wider else "trunc", element)


def _float_to_integer(x: Lanes, type: ScalarType) -> Lanes:
    """As the CPU does it. x86 goes through the narrowest signed integer that holds the type, whose lowest value means
    failure. Arm gives the nearest of 32 or 64 bits, and 0 for a NaN.
    """
    if HOST.float_to_integer == "saturating":
        wide = x.convert("fptosi", "i64" if type.itemsize == 8 else "i32")
        name = f"llvm.fpto{'u' if type.kind == 'u' else 's'}i.sat.{wide.suffix}.{x.suffix}"
        whole = wide.holding(x.site.function.call(wide.val.type, name, x.val))
        return whole if type.itemsize >= 4 else whole.convert("trunc", register_type(type))

    def truncated(number: Lanes, width: int) -> Lanes:
        return (abs(number) < 2.0 ** (width - 1)).where(number.convert("fptosi", f"i{width}"), 1 << width - 1)

    if type.highest >= 2**63:
        high = (x >= 2.0**63) & (x < 2.0**64) if HOST.float_to_integer == "msvc" else x >= 2.0**63
        low_bits = truncated(high.where(x - 2.0**63, x), 64)
        return high.where(low_bits ^ 1 << 63, low_bits)
    whole = truncated(x, 32 if type.highest < 2**31 else 64)
    return whole if whole.width == type.itemsize * 8 else whole.convert("trunc", register_type(type))
