"""Random numbers from NumPy's own generators, in the same stream as its methods give."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from jitfront.codegen import samplers
from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.builder import as_value, constant, reference
from jitfront.ir.graph import Value
from jitfront.ir.types import BOOL, F64, I64, OBJECT, U64, ArrayType, ScalarType
from jitfront.library.arrays import operands
from jitfront.library.numerics.c_calls import array_result, call_with_effect, number_result
from jitfront.library.numerics.shapes import gufunc_order, in_order
from jitfront.library.primitives import at, scalar_if_0d, tabulate
from jitfront.specialise.aborts import Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import either
from jitfront.specialise.externals import fixed_object
from jitfront.specialise.makers import partial
from jitfront.specialise.registry import overload, rule
from jitfront.specialise.side_exits import exit_if_possible_unless
from jitfront.specialise.sources import Imported
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    External,
    Scalar,
    as_scalar,
    class_of,
    concrete,
    is_data,
    lift,
)

Arguments = dict[str, Abstract]
_Meaning = Callable[[Context, Any, Arguments], Abstract]

_REALS = """beta chisquare exponential f gamma gumbel laplace logistic lognormal noncentral_chisquare noncentral_f
normal pareto power random random_sample rayleigh standard_cauchy standard_exponential standard_gamma standard_normal
standard_t triangular uniform vonmises wald weibull""".split()
_COUNTS = "binomial geometric hypergeometric logseries negative_binomial poisson zipf".split()
_RANGES = ["integers", "randint"]
_VECTORS = {"dirichlet": "alpha", "multinomial": "pvals", "multivariate_normal": "mean"}
"""With the parameter that is as long as one draw."""
_SETTINGS = ("dtype", "out", "method", "endpoint", "check_valid", "tol")
_OPTIONS = ("self", "size", *_SETTINGS)

_SCALED: dict[type, dict[str, str]] = {
    Generator: {
        **dict.fromkeys(("random", "uniform"), "uniform"),
        **dict.fromkeys(("standard_normal", "normal"), "normal"),
        **dict.fromkeys(("standard_exponential", "exponential"), "exponential"),
    },
    RandomState: dict.fromkeys(("random", "random_sample", "uniform"), "uniform"),
}
"""The methods that only shift and scale what one of the `samplers` gives."""

_GLOBAL_STATE = Imported("numpy.random.mtrand", ("_rand",))


def _bound(method: Any, arguments: Sequence[Abstract], keywords: Arguments) -> Arguments:
    signature = inspect.signature(method)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise Unsupported(Reason.SIGNATURE(f"these arguments ({error})")) from None
    return {name: given.get(name) or lift(parameter.default) for name, parameter in signature.parameters.items()}


def _call(ctx: Context, method: Any, bound: Arguments) -> Value:
    may_raise = any(name not in _OPTIONS for name in bound) or bound.get("size", NONE) != NONE
    by_name = [name for name, x in inspect.signature(method).parameters.items() if x.kind is x.KEYWORD_ONLY]
    keywords = tuple((name, concrete(bound[name])) for name in by_name)
    function = ctx.entry.provenance.make(partial, method, (), keywords) if keywords else method
    return call_with_effect(ctx, function, [value for name, value in bound.items() if name not in by_name], may_raise)


def _size(ctx: Context, bound: Arguments) -> list[Value] | None:
    if (size := bound["size"]) == NONE:
        return None
    for item in operands.fixed_items(ctx, size, "a shape") if operands.is_sequence(size) else [size]:
        if item == NONE or ((number := as_scalar(item)) and not number.type.is_integer):
            # NumPy may find fault with a parameter first.
            raise Unsupported(Reason.ARGUMENT_TYPE("a size that is not an integer"))
    if not (sizes := operands.integers(ctx, size)):
        raise Unsupported(Reason.OPTION("an empty size"))
    return sizes


def _parameter(ctx: Context, value: Abstract) -> operands.Numeric:
    number = as_scalar(value) or operands.as_array(ctx, value)
    if operands.type_of(number).kind == "c" or (isinstance(number, Array) and not number.rank):
        raise Unsupported(Reason.ARGUMENT_TYPE("a parameter that is complex, or an array with no axes"))
    return number


def _type_of_ints(generator: Abstract) -> ScalarType:
    """The old generator gives C's `long`, which has 32 bits on Windows."""
    return I64 if class_of(generator) is Generator else operands.native_type(np.dtype(np.long))


def _sample(ctx: Context, method: Any, bound: Arguments) -> Abstract:
    name = method.__name__
    if not all(is_data(bound[key]) for key in _SETTINGS if key in bound):
        raise Unsupported(Reason.OPTION("`out`, or options that are not known when compiling"))
    natural = int if name in _COUNTS or name == "multinomial" else float
    dtype = ctx.constant(bound.get("dtype", Const(natural)), "the dtype")
    element = _type_of_ints(bound["self"]) if dtype is int else operands.element_type(ctx, Const(dtype))
    if element.kind not in ("biu" if name in _RANGES else "if" if natural is int else "f"):
        raise Unsupported(Reason.OPTION("this dtype"))
    parameters = {key: _parameter(ctx, x) for key, x in bound.items() if key not in _OPTIONS and x != NONE}
    shape = _size(ctx, bound)
    if name in _VECTORS:
        vector = parameters.pop(_VECTORS[name], None)
        parameters.pop("cov", None)  # which does not broadcast
        if not isinstance(vector, Array) or vector.rank != 1 or any(map(operands.shape_of, parameters.values())):
            raise Unsupported(Reason.ARGUMENT_SHAPE("parameters of these shapes"))
        shape = [*(shape or ()), *vector.shape]
    if shape := shape or operands.broadcast_shape(ctx, list(parameters.values())):
        return array_result(ctx, _call(ctx, method, bound), element, shape)
    cls = natural if name not in _RANGES else dtype if dtype is int or dtype is bool else element.dtype.type

    def by_method() -> Abstract:
        return number_result(ctx, _call(ctx, method, bound), cls)

    generator, numbers = bound["self"], {key: x for key, x in parameters.items() if isinstance(x, Scalar)}
    assert isinstance(generator, External)
    if name in _RANGES and (element is I64 or cls is int) and "low" in numbers:
        closed = operands.flag(ctx, bound.get("endpoint", Const(False)), "endpoint")
        return _one_integer(ctx, generator, list(numbers.values()), closed, cls is int, by_method)
    sampler = _SCALED[type(generator.example)].get(name)
    complete = len(numbers) == len(bound.keys() - set(_OPTIONS))
    if sampler and element is F64 and complete and bound.get("method", Const("zig")) == Const("zig"):
        given = {key: ctx.b.cast(x.value, F64) for key, x in numbers.items()}
        return _one_real(ctx, sampler, generator, given, by_method)
    return by_method()


def _address_of(ctx: Context, generator: External) -> Value:
    """Asking Python for it takes as long as a draw, so that is done once where possible."""
    b: ArrayBuilder = ctx.b if generator.source is None else ctx.entry
    if (address := b.recall(memo := ("address", generator.value))) is None:
        boxed = b.emit(ops.Box.of_call(reference(id), generator.value), OBJECT)
        address = b.remember(memo, b.emit(ops.Unbox(boxed.result, python=True, writeable=True), I64).result)
    return address


def _draw(
    ctx: Context,
    sampler: str,
    generator: External,
    bounds: Sequence[Value],
    then: Callable[[Value], Abstract],
    otherwise: Callable[[], Abstract],
) -> Abstract:
    """One number straight from NumPy's C sampler, without the cost of its method.

    Gives `then(number)`, or `otherwise()` if none was drawn. That uses the generator, and so keeps it alive.
    """
    ctx.entry.provenance.pin(samplers, Imported(samplers.__name__, ()))  # where the linker finds the loop
    b = ctx.b
    values = (_address_of(ctx, generator), *(bounds or [as_value(0)] * 2))
    inputs = [b.map([], lambda _, value=value: value) for value in values]  # type: ignore[misc]
    output = b.alloc(ArrayType(samplers.result_type(sampler), ()), [])
    declined = b.emit(ops.Gufunc(output, inputs, f"{samplers.__name__}:{sampler}"), BOOL).result
    ctx.side_effect()
    return either(ctx, declined, otherwise, lambda: then(b.load(output, [])))


def _one_integer(
    ctx: Context, generator: External, ends: list[Scalar], closed: bool, python: bool, by_method: Callable[[], Abstract]
) -> Abstract:
    b, sampler = ctx.b, "integer" if isinstance(generator.example, Generator) else "masked_integer"
    if not all(end.type.is_integer and end.type is not U64 for end in ends) or not samplers.is_available(sampler):
        return by_method()
    low, high = b.cast(ends[0].value, I64) if len(ends) > 1 else as_value(0), b.cast(ends[-1].value, I64)

    def direct() -> Abstract:
        span = b.subtract(b.subtract(b.cast(high, U64), b.cast(low, U64)), constant(int(not closed), U64))
        return _draw(ctx, sampler, generator, (low, b.cast(span, I64)), lambda x: Scalar(x, python), by_method)

    type = _type_of_ints(generator) if python else I64
    return either(
        ctx, b.all(b.less(low, high), b.at_least(low, type.lowest), b.at_most(high, type.highest)), direct, by_method
    )


def _one_real(
    ctx: Context, sampler: str, generator: External, given: dict[str, Value], by_method: Callable[[], Abstract]
) -> Abstract:
    if not samplers.is_available(sampler):
        return by_method()
    b, shift = ctx.b, given.get("loc") or given.get("low")
    scale = b.subtract(given["high"], given["low"]) if "high" in given else given.get("scale", constant(1, F64))

    def scaled(x: Value) -> Abstract:
        return Scalar(b.multiply(scale, x) if shift is None else b.add(shift, b.multiply(scale, x)), True)

    ordinary = b.all(b.greater(scale, constant(0, F64)), b.apply("isfinite", scale))
    return either(ctx, ordinary, lambda: _draw(ctx, sampler, generator, (), scaled, by_method), by_method)


def _shuffle(ctx: Context, method: Any, bound: Arguments) -> Abstract:
    if class_of(items := bound["x"]) is list and bound.get("axis", Const(0)) == Const(0):
        permutation = Const((Generator if class_of(bound["self"]) is Generator else RandomState).permutation)
        before = ctx.call(Const(list), items)
        places = ctx.call(permutation, bound["self"], ctx.call(Const(len), items))
        return ctx.call(Const(_reorder), items, before, places)
    if not isinstance(bound["x"], Array) or not is_data(bound.get("axis", NONE)):
        raise Unsupported(Reason.ARGUMENT_TYPE("something other than a list or an array, or an unknown axis"))
    _call(ctx, method, bound)
    return NONE


def _permutation(ctx: Context, method: Any, bound: Arguments) -> Abstract:
    if bound.get("axis", Const(0)) != Const(0):
        raise Unsupported(Reason.OPTION("this axis"))
    if (count := as_scalar(bound["x"])) is None:
        length, order = _length(ctx, bound["x"]), ctx.call(Const(_order_of_rows), bound["x"])
        exit_if_possible_unless(ctx, ctx.b.greater(length.value, 0), Reason.EMPTY)  # else NumPy makes no copy
        drawn = ctx.call(Const(_drawn_rows), bound["x"], _permutation(ctx, method, bound | {"x": length}))
        return ctx.call(Const(in_order), drawn, order)
    if count.type.kind != "i":
        raise Unsupported(Reason.ARGUMENT_TYPE("a number that is not an integer"))
    count = Scalar(operands.integer(ctx, count), True)
    return array_result(
        ctx, _call(ctx, method, bound | {"x": count}), _type_of_ints(bound["self"]), [ctx.b.maximum(count.value, 0)]
    )


def _choice(ctx: Context, method: Any, bound: Arguments) -> Abstract:
    """Places are drawn, and the values are gathered here, where a gradient can follow them."""
    population, generator = bound["a"], bound["self"]
    flags = (bound.get(key, Const(0)) for key in ("replace", "shuffle"))
    if bound.get("axis", Const(0)) != Const(0) or not all(map(as_scalar, flags)):
        raise Unsupported(Reason.OPTION("these options"))
    if (count := as_scalar(population)) is None:
        if class_of(generator) is RandomState and operands.as_array(ctx, population).rank != 1:
            raise Unsupported(Reason.ARGUMENT_SHAPE("a population with several axes"))
        return ctx.call(Const(_drawn_rows), population, _choice(ctx, method, bound | {"a": _length(ctx, population)}))
    if count.type.kind != "i":
        raise Unsupported(Reason.ARGUMENT_TYPE("a number that is not an integer"))
    if bound["p"] != NONE:
        _parameter(ctx, bound["p"])
    if shape := _size(ctx, bound):
        return array_result(ctx, _call(ctx, method, bound), _type_of_ints(bound["self"]), shape)

    def by_method() -> Abstract:
        return number_result(ctx, _call(ctx, method, bound), int)

    assert isinstance(generator, External)
    uniform = bound["p"] == NONE and bound["replace"] == Const(True)
    return _one_integer(ctx, generator, [count], False, True, by_method) if uniform else by_method()


def _length(ctx: Context, population: Abstract) -> Scalar:
    if not (array := operands.as_array(ctx, population)).rank:
        raise Unsupported(Reason.ARGUMENT_SHAPE("a population with no axes"))
    return Scalar(array.shape[0], True)


def _drawn_rows(population: Any, places: Any) -> Any:
    """Not `np.take`, which may take a side exit: Python would draw again."""
    rows, places = np.asarray(population), np.asarray(places)
    rank = places.ndim
    drawn = tabulate(places.shape + rows.shape[1:], lambda i: at(rows, (at(places, i[:rank]),) + i[rank:]))
    return scalar_if_0d(drawn)


def _order_of_rows(population: Any) -> Any:
    """In a permutation the rows lie one after another, and each keeps its order in memory."""
    rows = np.moveaxis(np.asarray(population), 0, -1)
    return (0,) + tuple([axis + 1 for axis in gufunc_order(rows.ndim - 1, (1,), rows)])


def _reorder(items: Any, before: Any, places: Any) -> None:
    for place, source in enumerate(places):
        items[place] = before[source]


def _as_method(
    cls: type, method: Any, meaning: _Meaning, ctx: Context, /, *arguments: Abstract, **keywords: Abstract
) -> Abstract:
    if not arguments or not isinstance(arguments[0], External) or class_of(arguments[0]) is not cls:
        raise Unsupported(Reason.OPERAND("this object"))
    return meaning(ctx, method, _bound(method, arguments, keywords))


def _as_function(method: Any, ctx: Context, /, *arguments: Abstract, **keywords: Abstract) -> Abstract:
    """The functions of `numpy.random` are the methods of one `RandomState`."""
    return ctx.call(Const(method), fixed_object(ctx, _GLOBAL_STATE.find(), _GLOBAL_STATE), *arguments, **keywords)


_MEANINGS: dict[str, _Meaning] = {"shuffle": _shuffle, "permutation": _permutation, "choice": _choice}
_MEANINGS |= dict.fromkeys((*_REALS, *_COUNTS, *_RANGES, *_VECTORS), _sample)
for _name, _cls in itertools.product(_MEANINGS, (Generator, RandomState)):
    if _method := getattr(_cls, _name, None):
        rule(_method)(functools.partial(_as_method, _cls, _method, _MEANINGS[_name]))
for _name in (*_MEANINGS, "rand", "randn"):
    if _method := getattr(RandomState, _name, None):
        rule(getattr(np.random, _name))(functools.partial(_as_function, _method))


@overload(RandomState.rand, leading=(RandomState.random_sample,))
@overload(RandomState.randn, leading=(RandomState.standard_normal,))
def _with_sizes(method: Any, state: Any, /, *sizes: Any) -> Any:
    return method(state, sizes or None)


def _seeded(ctx: Context, function: Any, seed: Abstract) -> Value:
    if seed != NONE and class_of(seed) is not int and not isinstance(seed, Scalar):
        raise Unsupported(Reason.ARGUMENT_TYPE("a seed that is not a number"))
    return call_with_effect(ctx, function, [seed], may_raise=True)


@rule(np.random.seed)
def seed_(ctx: Context, seed: Abstract = NONE) -> None:
    _seeded(ctx, np.random.seed, seed)


@rule(RandomState)
def random_state(ctx: Context, seed: Abstract = NONE) -> Abstract:
    return _new_generator(ctx, RandomState, seed)


@rule(np.random.default_rng)
def default_rng(ctx: Context, seed: Abstract = NONE) -> Abstract:
    return seed if class_of(seed) is Generator else _new_generator(ctx, np.random.default_rng, seed)


def _new_generator(ctx: Context, make: Any, seed: Abstract) -> Abstract:
    generator = External(_seeded(ctx, make, seed), make(0), None)
    _address_of(ctx, generator)  # here, and not at each draw of a loop
    return generator
