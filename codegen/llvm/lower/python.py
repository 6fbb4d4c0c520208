"""Lowers everything that needs Python: objects, unboxing, materialisations and the ways to end a call."""

from __future__ import annotations

from jitfront.codegen.llvm import scalars
from jitfront.codegen.llvm.emit import NULL, Val, integer
from jitfront.codegen.llvm.lower.containers import call_directly
from jitfront.codegen.llvm.lower.context import Context, Join, Rules, tagged
from jitfront.codegen.llvm.lower.materialise import encode
from jitfront.codegen.llvm.lower.values import Array, byte_size, make_array, store_value, store_words
from jitfront.codegen.runtime import arrays, filters, finalisers, frames, materialise, objects
from jitfront.codegen.runtime import layout as at
from jitfront.ir.builder import reference
from jitfront.ir.graph import Op, Value
from jitfront.ir.text.parser import parse_type
from jitfront.ir.types import BOOL, I64, MAX_SIZE, PYTHON_TYPES, ArrayType, ScalarType, c_order

RULES = Rules()

_PYTHON_CLASSES = {type: cls for cls, type in PYTHON_TYPES.items()}
_PYCALL_WORK = at.WORK_BUDGET // 32  # unknown, so assumed large: other threads get their turn at a poll


def _field(context: Context, address: Val, offset: int, type: str = "ptr", suffix: str = "") -> Val:
    return context.function.load(type, context.function.offset(address, offset), suffix)


def _has_type(context: Context, value: Value, cls: Value) -> Val:
    return context.function.compare("eq", _field(context, context.register(value), at.TYPE), context.register(cls))


@RULES.of("has_type")
def _type_test(context: Context, op: Op) -> None:
    context.define(op.result, _has_type(context, *op.operands))


@RULES.of("read")
def _read(context: Context, op: Op) -> None:
    routine = getattr(objects, f"read_{op.attributes['kind']}")
    context.define(op.result, context.run("ptr", routine, context.frame, *map(context.register, op.operands)))


@RULES.of("length")
def _length(context: Context, op: Op) -> None:
    context.define(op.result, context.run("i64", objects.length, context.frame, context.register(op.operands[0])))


@RULES.of("equals", "float_errors_ignored")
def _test(context: Context, op: Op) -> None:
    operands = map(context.register, op.operands)
    context.define(op.result, context.ask(getattr(objects, op.name), context.frame, *operands))


@RULES.of("float_warnings_wanted")
def _float_warnings_wanted(context: Context, op: Op) -> None:
    context.define(op.result, context.ask(filters.float_warnings_wanted, context.frame))


@RULES.of("may_finalise")
def _may_finalise(context: Context, op: Op) -> None:
    context.define(op.result, context.ask(finalisers.may_finalise, context.frame, context.register(op.operands[0])))


@RULES.of("outdated")
def _outdated(context: Context, op: Op) -> None:
    function, bit = context.function, 1 << op.attributes["number"] % 63
    address, answer = function.offset(context.frame, at.RECHECKS), Join(function, "rechecked", ["i1"])
    due, look = function.load("i64", address), function.new_block("recheck")
    is_due = function.compare("ne", function.value("i64", f"and {due}, {bit}"), 0)
    function.branch(is_due, look, answer.add_source([integer(0, "i1")]), unlikely=True)
    function.block = look
    function.store(function.value("i64", f"xor {due}, {bit}"), address)
    encoded = encode(context, op.attributes["materialisation"], op.operands)
    outcome = context.checked(context.run("i64", materialise.recheck, context.frame, *encoded, cold=True))
    answer.jump([function.compare("eq", outcome, 2)])
    answer.close()
    function.block = answer.label
    context.define(op.result, *answer.registers)


@RULES.of("same")
def _same(context: Context, op: Op) -> None:
    function, (a, b) = context.function, op.operands
    if not isinstance(a.type, ArrayType):
        context.define(op.result, function.compare("eq", context.register(a), context.register(b)))
    elif (a.type.element, a.type.rank) != (b.array_type.element, b.array_type.rank):
        context.define(op.result, integer(0, "i1"))
    else:
        first = context.words(byte_size(a.type, b.type))
        second = function.offset(first, byte_size(a.type))
        store_value(function, first, context.array(a), a.type)
        store_value(function, second, context.array(b), b.type)
        context.define(op.result, context.ask(arrays.same, first, second, a.type.rank))


def _wanted(type: ArrayType, writeable: bool) -> list[int]:
    # An empty array is in both orders and may have an axis of any length, so past rank 1 it gets the closer look.
    c_flag = at.NUMPY_C_ORDER * (type.order == c_order(type.rank))
    f_flag = at.NUMPY_F_ORDER * (type.order == c_order(type.rank)[::-1])
    flags = c_flag | f_flag | at.NUMPY_ALIGNED | at.NUMPY_WRITEABLE * writeable if c_flag | f_flag else -1
    return [type.element.dtype.num, type.rank, int(writeable), int(type.dense), flags, *type.order]


@RULES.of("matches")
def _matches(context: Context, op: Op) -> None:
    type, (value,) = parse_type(op.attributes["type"]), op.operands
    if isinstance(type, ArrayType):
        table = context.function.module.table("i64", _wanted(type, op.attributes["writeable"]))
        result = context.ask(arrays.matches, context.frame, context.register(value), table, type.element.itemsize)
    elif type is I64 and op.attributes["python"]:
        result = context.ask(objects.is_small_int, context.frame, context.register(value))
    else:
        assert isinstance(type, ScalarType)
        cls = _PYTHON_CLASSES.get(type) if op.attributes["python"] else type.dtype.type
        result = _has_type(context, value, reference(cls))
    context.define(op.result, result)


@RULES.of("unbox")
def _unbox(context: Context, op: Op) -> None:
    function, type, boxed = context.function, op.result.type, context.register(op.operands[0])
    if isinstance(type, ArrayType):
        context.define(op.result, _unbox_array(context, op, boxed, type))
    elif type is I64 and op.attributes["python"]:
        context.run("void", frames.hold_gil, context.frame)
        context.define(op.result, function.call("i64", "PyLong_AsLongLong", boxed))
    elif type is BOOL and op.attributes["python"]:
        context.define(op.result, function.compare("eq", boxed, context.register(reference(True))))
    else:
        context.define(
            op.result, scalars.load_number(function, function.offset(boxed, at.NUMBER), op.result.scalar_type)
        )


def _unbox_array(context: Context, op: Op, boxed: Val, type: ArrayType) -> Array:
    function = context.function
    if op in context.lifetimes.repeated:
        header = context.checked(context.run("ptr", arrays.adopt, context.frame, boxed, NULL))
    else:
        header = function.alloca(f"[{at.HEADER} x i8], align 8")
        if op.result in context.lifetimes.borrowed:
            store_words(function, header, [integer(1), boxed])  # its count never falls to 0, so nothing else is read
        else:
            context.run("ptr", arrays.adopt, context.frame, boxed, header)
    sizes_at, strides_at = _field(context, boxed, at.ARRAY_SIZES), _field(context, boxed, at.ARRAY_STRIDES)
    in_range = f", !range !{{i64 0, i64 {MAX_SIZE + 1}}}"
    sizes = [_field(context, sizes_at, 8 * axis, "i64", in_range) for axis in range(type.rank)]
    strides = [_field(context, strides_at, 8 * axis, "i64") for axis in range(0 if type.dense else type.rank)]
    flags = integer(at.ROOT | (at.WRITEABLE if op.attributes["writeable"] else 0))
    return make_array(function, type, header, _field(context, boxed, at.ARRAY_DATA), flags, sizes, strides)


def _described(context: Context, array: Value) -> tuple[Val, Val, int, int]:
    """The arguments of the run-time's routines on one array."""
    type = array.array_type
    words = context.words(byte_size(type))
    store_value(context.function, words, context.array(array), type)
    return context.frame, words, type.element.dtype.num, type.rank


@RULES.of("unchanged")
def _unchanged(context: Context, op: Op) -> None:
    context.define(op.result, context.ask(arrays.unchanged, *_described(context, op.operands[0])))


@RULES.of("box", "pycall")
def _build(context: Context, op: Op) -> None:
    materialisation = op.attributes["materialisation"]
    if result := call_directly(context, op):
        return context.define(op.result, result)
    if op.name == "pycall" and op in context.lifetimes.repeated:
        context.charge(integer(_PYCALL_WORK))
    only = op.operands[materialisation[1]] if materialisation[0] == "value" else None
    if only is not None and isinstance(only.type, ArrayType):
        result = context.run("ptr", arrays.box, *_described(context, only))
    else:
        routine = materialise.pycall if op.name == "pycall" and not context.deferrals else materialise.box
        result = context.run("ptr", routine, context.frame, *encode(context, materialisation, op.operands))
    context.define(op.result, context.checked(result))


@RULES.of("raise")
def _raise(context: Context, op: Op) -> None:
    context.run(
        "void",
        materialise.throw,
        context.frame,
        *encode(context, op.attributes["materialisation"], op.operands),
        cold=True,
    )
    context.leave(NULL)


@RULES.of("exit")
def _exit(context: Context, op: Op) -> None:
    encoded = encode(context, ("tuple", *op.attributes["materialisation"][1:]), op.operands)
    context.leave(context.run("ptr", materialise.prepare_call, context.frame, *encoded, cold=True))


@RULES.of("return")
def _return(context: Context, op: Op) -> None:
    context.leave(context.take(op.operands[0]))


@RULES.of("plain")
def _plain(context: Context, op: Op) -> None:
    context.leave(tagged(at.RUN_PLAIN))
