"""Sends each operator to the rule for its operands. Those of sets and strings are loaded by their special methods."""

from __future__ import annotations

import functools
import operator
from collections import Counter, deque
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.builder import as_value
from jitfront.ir.graph import Value
from jitfront.ir.ops import function_named
from jitfront.ir.ranges import exact_bounds, fits
from jitfront.ir.types import BOOL, I64
from jitfront.library.arrays import indexing, ufuncs
from jitfront.library.arrays.operands import integer, is_sequence, selected_by, without_enum
from jitfront.library.language import (  # noqa: F401
    comparing,
    consuming,
    functions,
    lists,
    mixed_numbers,
    numbers,
    sequences,
    special_methods,
    strict,
    type_hints,
)
from jitfront.library.language.objects import modelled_method, special_method, user_class
from jitfront.library.language.reducing import is_reduced
from jitfront.specialise import binding, iterators, tables, texts
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import split
from jitfront.specialise.folding import fold
from jitfront.specialise.keys import require_key
from jitfront.specialise.policy import PRODUCTS_FIT
from jitfront.specialise.raising import check, fail, fail_with
from jitfront.specialise.registry import SUBSCRIPTS, TailCall, rule
from jitfront.specialise.values import (
    DICT_VIEWS,
    DICTS,
    NONE,
    SETS,
    TABLES,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    NativeRecord,
    Object,
    Scalar,
    Virtual,
    VirtualContainer,
    as_scalar,
    class_of,
    describe,
    is_data,
    made_by,
    make_tuple,
    options_of,
    parts,
    python_number,
    substitute,
)
from jitfront.specialise.wide_ints import is_wide

_Result = Abstract | TailCall

_ARITHMETIC = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.remainder, "pow": np.power, "lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
_COMPARISONS = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
}
_GROWING = (np.add, np.subtract, np.multiply, np.left_shift, np.power)
_ATOMS = (bool, int, float, str, type(None))
_UNARY = {"neg": np.negative, "pos": np.positive, "invert": np.invert, "abs": np.absolute}


@functools.cache
def _gives_python_number(name: str, left: type, right: type) -> bool:
    """Whether Python's own operator takes the NumPy scalar, as in `1j + np.float64(1)`: that is also a `float`."""
    try:
        return not isinstance(getattr(operator, f"__{name}__")(left(1), right(1)), np.generic)
    except TypeError:
        return False


def _is_big(value: Abstract) -> bool:
    return class_of(value) is int and as_scalar(value) is None


def _is_wide(value: Abstract) -> bool:
    """Or deferred. Few programs have such an int, so `wide_arithmetic.py` is loaded late."""
    return class_of(value) is int if isinstance(value, Virtual) else is_wide(value)


def _is_numpy(value: Abstract) -> bool:
    number = as_scalar(value)
    return isinstance(value, Array) or (number is not None and not number.python)


def _is_array_like(value: Abstract) -> bool:
    return isinstance(value, Array) or as_scalar(value) is not None or _is_big(value) or is_sequence(value)


def _sequence_decides(name: str, in_place: bool, a: Abstract, b: Abstract) -> bool:
    """Whether a list or tuple gives the operator its own meaning, rather than being converted by NumPy."""
    if not is_sequence(a) and not is_sequence(b):
        return False
    repeats = name == "mul" and ((in_place and is_sequence(a)) or not any(isinstance(x, Array) for x in (a, b)))
    return repeats or not (_is_numpy(a) or _is_numpy(b))


def _binary(ctx: Context, name: str, ufunc: np.ufunc, in_place: bool, a: Abstract, b: Abstract) -> Abstract:
    if (folded := fold(ctx, getattr(operator, f"__{name}__"), [a, b], {})) is not None:
        return folded
    if name == "or" and (hint := type_hints.combined(operator.or_, a, b)):
        return hint
    if special_methods.decides(ctx, name, in_place, a, b):
        return special_methods.operate(ctx, name, in_place, a, b)
    if _is_wide(a) or _is_wide(b):
        from jitfront.library.language.wide_arithmetic import computed, operate

        if result := operate(ctx, name, a, b):
            return result
        a, b = computed(ctx, a), computed(ctx, b)
    if name in _ARITHMETIC and (_is_big(a) or _is_big(b)) and float in (class_of(a), class_of(b)):
        a, b = (ctx.call(Const(float), x) for x in (a, b))
    if name in _COMPARISONS and any(as_scalar(x) or isinstance(x, Array) for x in (a, b)):
        a, b = without_enum(a), without_enum(b)
    x, y = as_scalar(a), as_scalar(b)
    if x and y and x.python and y.python and _may_outgrow(ctx, ufunc, x, y):
        if PRODUCTS_FIT in ctx.history.refuted or is_reduced(ctx):
            from jitfront.library.language.wide_arithmetic import binary

            return binary(ctx, name, a, b)
    if x and y and x.python and (y.python or _gives_python_number(name, class_of(x), class_of(y))):
        return numbers.binary(ctx, function_named(ufunc.__name__), x, Scalar(y.value, True))
    if made_by(a, dict.keys) or (made_by(b, dict.keys) and class_of(a) in SETS and not in_place):
        from jitfront.library.language import key_views

        return key_views.operate(ctx, name, a, b)
    if (cls := class_of(a)) in (deque, *TABLES):
        if name in ("eq", "ne") and class_of(b) in (list, tuple, *_ATOMS, *(SETS if cls in DICTS else DICTS)):
            return Const(name == "ne")
        if method := (in_place and getattr(cls, f"__i{name}__", None)) or getattr(cls, f"__{name}__", None):
            return ctx.call(Const(method), a, b)
    if texts.is_text_or_buffer(a) or (texts.is_text_or_buffer(b) and (x or a == NONE)):
        return ctx.call(Const(texts.operate), Const(name), Const(in_place), a, b)
    if _sequence_decides(name, in_place, a, b):
        return sequences.operate(ctx, name, in_place, a, b)
    if (_is_numpy(a) or _is_numpy(b)) and _is_array_like(a) and _is_array_like(b):
        if name == "pow" and isinstance(a, Array) and a.element is BOOL:
            raise Unsupported(Reason.OPERATOR("**", a, b))  # its dtype depends on the exponent's value
        if in_place and isinstance(a, Array):
            return ufuncs.apply_ufunc(ctx, ufunc, [a, b], a)
        return strict.numpy_operator(ctx, ufunc, [a, b])
    if (x or y) and {class_of(a), class_of(b)} & {type(None)} and name in ("eq", "ne"):
        return Const(name == "ne")
    if NONE in (a, b) and name not in ("eq", "ne") and (x or y or _is_numpy(a) or _is_numpy(b)):
        fail_with(ctx, TypeError(f"unsupported operand types: {describe(a)!r} and {describe(b)!r}"))
    return special_methods.operate(ctx, name, in_place, a, b)


def _may_outgrow(ctx: Context, ufunc: np.ufunc, x: Scalar, y: Scalar) -> bool:
    """Whether it is an operator of the user's, on ints, whose result may need more than 64 bits."""
    if ctx.position.activation.library or not x.type is y.type is I64 or ufunc not in _GROWING:
        return False
    return (bounds := exact_bounds(ufunc.__name__, (x.value, y.value))) is None or not fits(bounds)


def _split_binary(name: str, ufunc: np.ufunc, in_place: bool, ctx: Context, a: Abstract, b: Abstract, /) -> Abstract:
    if texts.needs_no_split(ctx, name, in_place, a, b):
        return ctx.call(Const(texts.operate), Const(name), Const(in_place), a, b)
    if result := mixed_numbers.operate(ctx, function_named(ufunc.__name__), a, b):
        return result
    return split(ctx, ufuncs.merge_options(ctx, ufunc, a, b), lambda pair: _binary(ctx, name, ufunc, in_place, *pair))


def _unary(name: str, ctx: Context, a: Abstract, /) -> _Result:
    if (number := as_scalar(a)) and number.python:
        return numbers.unary(ctx, _UNARY[name].__name__, number)
    if _is_wide(a):
        from jitfront.library.language.wide_arithmetic import unary

        return unary(ctx, name, a)
    if number or isinstance(a, Array):
        return strict.numpy_operator(ctx, _UNARY[name], [a])
    if class_of(a) is Counter and name in ("pos", "neg"):
        return ctx.call(Const(getattr(Counter, f"__{name}__")), a)
    return _dispatch(ctx, f"__{name}__", a)


for _name, _ufunc in (_ARITHMETIC | _COMPARISONS).items():
    rule(getattr(operator, f"__{_name}__"), splits=False)(functools.partial(_split_binary, _name, _ufunc, False))
for _name, _ufunc in _ARITHMETIC.items():
    rule(getattr(operator, f"__i{_name}__"), splits=False)(functools.partial(_split_binary, _name, _ufunc, True))
for _name in _UNARY:
    rule(getattr(operator, _name))(functools.partial(_unary, _name))
rule(abs)(functools.partial(_unary, "abs"))


def _dispatch(ctx: Context, name: str, receiver: Abstract, *arguments: Abstract) -> TailCall:
    if (method := special_method(ctx, receiver, name)) is None:
        if receiver == NONE or (as_scalar(receiver) and class_of(receiver) in (bool, int, float, complex)):
            fail_with(ctx, TypeError(f"{describe(receiver)!r} object has no {name}"))
        raise Unsupported(Reason.INDEXING(receiver) if name == "__getitem__" else Reason.OPERAND(receiver))
    return TailCall(method, (receiver, *arguments), {})


@rule(operator.matmul)
def matmul(ctx: Context, a: Abstract, b: Abstract, /) -> Abstract:
    if method := modelled_method(a, "__matmul__"):
        return ctx.call(method, a, b)
    if isinstance(a, Array) and (method := modelled_method(b, "__rmatmul__")):
        return ctx.call(method, b, a)
    if user_class(a) or (not isinstance(a, Array) and not isinstance(b, Array)):
        return special_methods.operate(ctx, "matmul", False, a, b)
    return ctx.call(Const(np.matmul), a, b)


@rule(divmod)
def divmod_(ctx: Context, a: Abstract, b: Abstract, /) -> Abstract:
    if not all(as_scalar(x) or isinstance(x, Array) or is_wide(x) for x in (a, b)):
        raise Unsupported(Reason.OPERAND(b if as_scalar(a) or isinstance(a, Array) else a))
    return make_tuple([ctx.call(Const(part), a, b) for part in (operator.floordiv, operator.mod)])


def truth_of(ctx: Context, value: Abstract) -> Value:
    b, cls = ctx.b, class_of(value)
    if number := as_scalar(value):
        return b.cast(number.value, BOOL) if number.type is not I64 else b.apply("not_equal", number.value, 0)
    if isinstance(value, Virtual) and cls is int:
        return truth_of(ctx, ctx.call(Const(operator.ne), value, Const(0)))
    if isinstance(value, Array):
        message = "The truth value of an array that does not have one element is ambiguous. Use a.any() or a.all()"
        check(ctx, b.equal(b.count(value.shape), 1), ValueError, message)
        return b.cast(b.load(value.value, [0] * value.rank), BOOL)
    if isinstance(value, Const) and (is_data(value) or (callable(value.value) and not isinstance(value.value, type))):
        return as_value(bool(value.value))
    if cls in (FunctionType, MethodType, ModuleType, slice) or iterators.is_iterator(value):
        return as_value(True)
    if cls in (deque, *TABLES) or made_by(value, *DICT_VIEWS) or is_sequence(value) or texts.is_text_or_buffer(value):
        return b.greater(integer(ctx, length(ctx, value)), 0)
    if isinstance(value, External | VirtualContainer | NativeRecord):
        if method := special_method(ctx, value, "__bool__"):
            if class_of(result := ctx.call(method, value)) is bool:
                return truth_of(ctx, result)
        else:
            return truth_of(ctx, length(ctx, value)) if special_method(ctx, value, "__len__") else as_value(True)
    raise Unsupported(Reason.OPERAND(value, call="a test of truth"))


@rule(operator.truth, bool)
def truth(ctx: Context, value: Abstract, /) -> Abstract:
    return python_number(truth_of(ctx, value))


@rule(operator.not_)
def not_(ctx: Context, value: Abstract, /) -> Abstract:
    return python_number(ctx.b.invert(truth_of(ctx, value)))


@rule(operator.contains)
def contains(ctx: Context, container: Abstract, value: Abstract, /) -> Abstract:
    if made_by(container, dict.keys):
        container = container.items[0]
    if class_of(container) in TABLES and not isinstance(container, Const):
        return python_number(tables.has_entry(ctx, container, value))
    if made_by(container, dict.items):
        return ctx.call(Const(type({}.items()).__contains__), container, value)
    if method := special_method(ctx, container, "__contains__"):
        return ctx.call(Const(bool), ctx.call(method, container, value))
    if isinstance(container, Const) and isinstance(container.value, frozenset):
        require_key(ctx, value)
        container = make_tuple([Const(member) for member in container.value])
    if is_sequence(container) or made_by(container, dict.values):
        return ctx.call(Const(comparing.contains), container, value)
    if isinstance(container, Array):
        return truth(ctx, ctx.call(Const(np.any), ctx.call(Const(operator.eq), container, value)))
    raise Unsupported(Reason.OPERAND(container))


@rule(len)
def length(ctx: Context, value: Abstract, /) -> Abstract:
    if class_of(value) in TABLES:
        return python_number(tables.size(ctx, value))
    if (isinstance(value, Array) and not value.rank) or as_scalar(value) or value == NONE:
        fail_with(ctx, TypeError("len() of unsized object"))
    if method := special_method(ctx, value, "__len__"):
        count = integer(ctx, ctx.call(method, value))
        check(ctx, ctx.b.at_least(count, 0), ValueError, "__len__() should return >= 0")
        return python_number(count)
    if type(value) is Object:
        raise Unsupported(Reason.OPERAND(value))
    return python_number(iterators.length(ctx, value))


def _split_index(ctx: Context, container: Abstract, index: Abstract, then: Callable[..., _Result]) -> _Result:
    """Like `split`, but it does not split the items of a tuple, and joins ints of different classes."""
    if isinstance(container, Array):
        index = substitute(index, lambda part: _one_index(ctx, part))
    if isinstance(container, Choice):
        return split(ctx, [container, index], lambda pair: _finish(ctx, then(*pair)))
    if not any(isinstance(part, Choice) for part in parts(index)):
        return then(container, index)
    return split(ctx, [index], lambda one: _finish(ctx, then(container, one[0])))


def _finish(ctx: Context, result: _Result) -> Abstract:
    return ctx.call(result.function, *result.arguments) if isinstance(result, TailCall) else result


def _one_index(ctx: Context, part: Abstract) -> Abstract:
    """A choice among signed integers as one int."""
    options = [as_scalar(option) for option in options_of(part)]
    if not isinstance(part, Choice) or not all(x and x.type.kind == "i" for x in options):
        return part
    return Scalar(selected_by(ctx, part, [ctx.b.cast(x.value, I64) for x in options if x]), True)


@rule(operator.getitem, splits=False)
def get_item(ctx: Context, container: Abstract, index: Abstract, /) -> _Result:
    def apply(container: Abstract, index: Abstract) -> _Result:
        if isinstance(container, Array):
            return indexing.get_item(ctx, container, index)
        if isinstance(container, Const) and id(container.value) in SUBSCRIPTS:
            return ctx.call(Const(SUBSCRIPTS[id(container.value)]), index)
        if class_of(container) is dict:
            return tables.entry(ctx, container, index, lambda: fail(ctx, Virtual(KeyError, (index,))))
        if class_of(container) in DICTS:
            return ctx.call(Const(dict.__getitem__), container, index)
        if is_sequence(container):
            return sequences.get_item(ctx, container, index)
        if hint := type_hints.combined(operator.getitem, container, index):
            return hint
        return fold(ctx, operator.getitem, [container, index], {}) or _dispatch(ctx, "__getitem__", container, index)

    return _split_index(ctx, container, index, apply)


@rule(operator.setitem, splits=False)
def set_item(ctx: Context, container: Abstract, index: Abstract, value: Abstract, /) -> _Result:
    def apply(container: Abstract, index: Abstract) -> _Result:
        if isinstance(container, Array):
            array = container
            return split(ctx, [value], lambda one: indexing.set_item(ctx, array, index, without_enum(one[0])))
        if class_of(container) in DICTS:
            tables.set_entry(ctx, container, index, value)
        elif class_of(container) is list:
            sequences.set_item(ctx, container, index, value)
        elif made_by(container, binding.namespace):
            functions.store_global(ctx, container.items[0], index, value)
        else:
            return _dispatch(ctx, "__setitem__", container, index, value)
        return NONE

    return _split_index(ctx, container, index, apply)


@rule(operator.delitem)
def delete_item(ctx: Context, container: Abstract, index: Abstract, /) -> Abstract:
    if texts.is_text_or_buffer(container) or class_of(container) is deque:
        return _finish(ctx, _dispatch(ctx, "__delitem__", container, index))
    if (cls := class_of(container)) in DICTS:
        return ctx.call(Const(vars(Counter if cls is Counter else dict)["__delitem__"]), container, index)
    if cls is not list:
        raise Unsupported(Reason.OPERAND(container))
    if class_of(container) is list and made_by(index, slice):
        return lists.delete_slice(ctx, container, index)
    ctx.call(Const(list.pop), container, index)
    return NONE
