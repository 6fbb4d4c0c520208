"""Decides what a call means: a constant, a rule of the library, or a function to inline."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Reason
from jitfront.frontend import protocol
from jitfront.frontend.cfg import parameter_names
from jitfront.frontend.resume import CONSTRUCTED
from jitfront.helpers import OVERLOADS
from jitfront.ir.builder import reference
from jitfront.records import NamedTuple
from jitfront.specialise import binding, externals, generators, inlining, iterators, outlining, provisional, registry
from jitfront.specialise.aborts import GiveUp, Unsupported
from jitfront.specialise.context import Context
from jitfront.specialise.control import first_choice, split
from jitfront.specialise.folding import fold
from jitfront.specialise.handlers import ManagedBlock
from jitfront.specialise.logical_dtypes import checked_call
from jitfront.specialise.makers import generator, partial, unwrapped
from jitfront.specialise.materialise import allocated, box, is_root, is_view, object_for
from jitfront.specialise.naming import noun, unsupported_call
from jitfront.specialise.packages import is_from_scipy, is_numbas, is_sparse, is_standard
from jitfront.specialise.registry import Construction, Meaning, TailCall
from jitfront.specialise.resumable import CONSUMERS
from jitfront.specialise.side_exits import can_exit, exit_unless
from jitfront.specialise.sources import Implementation
from jitfront.specialise.state import EVERYTHING, Activation, Heap, Registers, overriding
from jitfront.specialise.templates import kind
from jitfront.specialise.values import (
    DICT_VIEWS,
    NONE,
    Abstract,
    Array,
    Choice,
    Const,
    External,
    NativeRecord,
    Scalar,
    Virtual,
    VirtualContainer,
    allocation_of,
    children,
    class_of,
    concrete,
    home_of,
    is_data,
    make_list,
    options_of,
    tuple_items,
)

_MAX_SPLIT_ITEMS = 3  # the code doubles with each
_MAY_HOLD_CHOICES = frozenset((Choice, Virtual, VirtualContainer))
_MAKERS = {id(x) for x in (protocol.build_tuple, protocol.make_function, functools.partial, *DICT_VIEWS)}


def construct(cls: type, *arguments: Any, **keywords: Any) -> Any:
    """Stands for calling a class that has no rule of its own."""


def call_instance(instance: Any, *arguments: Any, **keywords: Any) -> Any:
    """Stands for calling an object through its `__call__`."""


def call_getter(getter: Any, value: Any) -> Any:
    """Stands for calling an `operator.attrgetter` or `itemgetter`."""


def call_numba(direct: bool, helper: Any, *arguments: Any, **keywords: Any) -> Any:
    """Stands for calling a function that is under Numba's `jit`."""


def call_special(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Stands for calling a function of `scipy.special`."""


def call_scipy_linalg(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Stands for calling a function of `scipy.linalg` under a transform."""


def construct_sparse(cls: type, *arguments: Any, **keywords: Any) -> Any:
    """Stands for making one of SciPy's sparse matrices under a transform."""


def sparse_attribute(matrix: Any, name: str) -> Any:
    """Stands for reading an attribute of one of SciPy's sparse matrices."""


def method_of(receiver: Any, name: str) -> Any:
    """Stands for finding the descriptor behind a builtin method."""


_ENTERING = {id(construct), id(call_instance), id(call_numba)}  # they pass their arguments on to the user's code


@functools.cache
def _constant_places(rule: Callable[..., Any]) -> list[int]:
    """The places of the arguments, after the context, that a rule annotates as `Const`."""
    code, annotations = getattr(rule, "__code__", None), getattr(rule, "__annotations__", {})
    names = code.co_varnames[1 : code.co_argcount] if code else ()
    return [place for place, name in enumerate(names) if annotations.get(name) == "Const"]


def _is_numpys(function: Any) -> bool:
    return (getattr(function, "__module__", "") or "").startswith("numpy")


def _lacks_object(value: Abstract) -> bool:
    """Whether each materialisation may make a new object for it."""
    return any(
        not is_root(x) if isinstance(x, Array) else isinstance(x, Scalar) or (isinstance(x, Virtual) and not x.origin)
        for x in options_of(value)
    )


def _recurs_without_end(ctx: Context, code: CodeType, parameters: Registers) -> bool:
    """Generators are always inlined. That never ends if one is entered again with arguments that look the same."""

    def known(value: Abstract, heap: Heap) -> Hashable:
        if isinstance(value, VirtualContainer):
            return value.cls, len(heap[value.number].items)
        if isinstance(value, Virtual | Choice):
            return tuple(known(part, heap) for part in children(value))
        return value if isinstance(value, Const) else kind(value)

    starts = (at.activation.start for at in ctx.position.chain() if at.code is code)
    now = {name: known(value, ctx.state.heap) for name, value in parameters.items()}
    return any(now == {name: known(start.registers[name], start.heap) for name in now} for start in starts)


def _check_keywords(ctx: Context, function: Virtual, keywords: Registers) -> None:
    """Python may have changed the keywords of a `partial` that it has been given."""
    if EVERYTHING not in ctx.state.changed or not can_exit(ctx):
        return
    if (given := function.origin or object_for(ctx, function)) is None:
        return
    b, table = ctx.b, ctx.b.attribute_of(given, "keywords")
    require = functools.partial(exit_unless, ctx, reason=Reason.CHANGED)
    require(b.equal(b.length_of(table), len(keywords)))
    for name, value in keywords.items():
        found = b.fetch("item", table, reference(name))
        if isinstance(value, Scalar):  # a number has no identity to compare
            require(b.equal(b.unbox(found, value.type, require, value.python), value.value))
        else:
            require(b.identical(found, box(ctx, value)))


class Invocation(NamedTuple):
    """A function to inline."""

    activation: Activation
    parameters: Registers


def call(
    ctx: Context, function: Abstract, arguments: Sequence[Abstract], keywords: Registers, direct: bool
) -> Abstract:
    """`direct` says that the result is that of the current instruction, so that Python could resume the callee."""
    return _finish(ctx, resolve(ctx, function, arguments, keywords, direct))


def _finish(ctx: Context, result: Abstract | Invocation) -> Abstract:
    return ctx.run_inlined(ctx, result.activation, result.parameters) if isinstance(result, Invocation) else result


def resolve(
    ctx: Context, function: Abstract, arguments: Sequence[Abstract], keywords: Registers, direct: bool
) -> Abstract | Invocation:
    """As `call`, but what remains to be inlined is left to the caller, so that the recursion is shallower."""
    if ctx.interceptor and (intercepted := ctx.interceptor.call(ctx, function, arguments, keywords, direct)):
        return intercepted
    if ctx.dialect and direct and not ctx.position.activation.library:
        if translated := ctx.dialect(ctx, function, arguments):
            return translated
    if not isinstance(function, Const):
        return _resolve_value(ctx, function, arguments, keywords, direct)
    target = function.value
    if id(target) in OVERLOADS and (helper := _users_overload(ctx, target, direct)) is not None:
        return _enter(ctx, helper, arguments, keywords, direct)
    if direct and ctx.entry.provisional and not ctx.position.activation.library and id(target) not in _ENTERING:
        if not keywords and (derived := provisional.derive(ctx, function, arguments)):
            return derived
        arguments, keywords = provisional.demand(ctx, target, arguments, keywords)
    if (folded := fold(ctx, target, arguments, keywords)) is not None:
        return folded
    if is_from_scipy(target, "scipy.special"):
        return resolve(ctx, Const(call_special), [function, *arguments], keywords, direct)
    if ctx.transforms and is_from_scipy(target, "scipy.linalg"):
        return resolve(ctx, Const(call_scipy_linalg), [function, *arguments], keywords, direct)
    if (meaning := registry.meaning_of(target)) is not None:
        if direct and id(target) in CONSUMERS and any(generators.can_resume(ctx, x) for x in arguments[:2]):
            loop, leading = CONSUMERS[id(target)]
            return _enter(ctx, Const(loop), [*map(Const, leading), *arguments], keywords, direct)
        result = _resolve_meaning(ctx, meaning, arguments, keywords, direct)
        if direct and not ctx.position.activation.library and not ctx.transforms:
            return _with_identity(ctx, _finish(ctx, result), target, [*arguments, *keywords.values()])
        return result
    if isinstance(target, FunctionType) and registry.is_library(target.__module__):
        return _enter(ctx, function, arguments, keywords, False)
    if is_numbas(target, "prange"):
        return resolve(ctx, Const(range), arguments, keywords, direct)
    if isinstance(target, type):
        maker = construct_sparse if ctx.transforms and is_sparse(target) else construct
        return resolve(ctx, Const(maker), [function, *arguments], keywords, direct)
    if isinstance(target, np.ufunc):
        return resolve(ctx, Const(np.ufunc.__call__), [function, *arguments], keywords, direct)
    if target is id and any(map(_lacks_object, arguments)):  # each call would see a copy, which is then freed
        raise GiveUp(Reason.IDENTITY(f"id() of {noun(arguments[0])}"))
    raise Unsupported(unsupported_call(target))


def _resolve_meaning(
    ctx: Context, meaning: Meaning, arguments: Sequence[Abstract], keywords: Registers, direct: bool
) -> Abstract | Invocation:
    if meaning.is_of_arrays and not ctx.b.in_numpy:
        return checked_call(
            ctx,
            meaning.target,
            [*arguments, *keywords.values()],
            lambda: _finish(ctx, _resolve_meaning(ctx, meaning, arguments, keywords, direct)),
        )
    merged = _split(ctx, meaning, arguments, keywords, direct) if meaning.splits else None
    return merged or _apply(ctx, meaning, arguments, keywords, direct)


def _resolve_value(
    ctx: Context, function: Abstract, arguments: Sequence[Abstract], keywords: Registers, direct: bool
) -> Abstract | Invocation:
    """For what is not a constant: a closure, a method, a wrapper, or a function or object of the user's."""
    match function:
        case Virtual() if function.maker is protocol.make_function:
            return _enter(ctx, function, arguments, keywords, direct)
        case Choice():
            return split(ctx, [function], lambda one: call(ctx, one[0], arguments, keywords, direct))
        case Virtual() if function.maker is MethodType:
            return resolve(ctx, function.items[0], [function.items[1], *arguments], keywords, direct)
        case Virtual() if function.maker is unwrapped:
            return resolve(ctx, function.items[0], arguments, keywords, direct)
        case Virtual(items=(inner, Virtual(items=leading), Virtual(items=pairs))) if function.maker is partial:
            named = {concrete(pair.items[0]): pair.items[1] for pair in pairs if isinstance(pair, Virtual)}
            _check_keywords(ctx, function, named)
            return resolve(ctx, inner, [*leading, *arguments], named | keywords, direct)
        case Virtual() if function.maker in (operator.attrgetter, operator.itemgetter):
            return resolve(ctx, Const(call_getter), [function, *arguments], keywords, direct)
        case Virtual() if function.maker is ManagedBlock:
            return NONE  # the `__exit__` of a manager that Python was never told of
        case Virtual() if function.maker is getattr:
            receiver, name = function.items
            descriptor = call(ctx, Const(method_of), [receiver, name], {}, False)
            return resolve(ctx, descriptor, [receiver, *arguments], keywords, direct)
        case External() if is_numbas(class_of(function), "CPUDispatcher"):
            return resolve(ctx, Const(call_numba), [Const(direct), function, *arguments], keywords, direct)
        case External(example=FunctionType() as example) if not is_standard(example.__module__):
            return _enter(ctx, function, arguments, keywords, direct)
        case External() | VirtualContainer() | NativeRecord() if not is_standard(class_of(function).__module__):
            return resolve(ctx, Const(call_instance), [function, *arguments], keywords, direct)
    raise Unsupported(Reason.NOT_CALLABLE(function))


def _with_identity(ctx: Context, result: Abstract, function: Any, operands: Sequence[Abstract]) -> Abstract:
    """Give an `Allocation` to a view, tuple or closure that the user's call has just made."""
    if allocation_of(result):
        return result
    if isinstance(result, Array) and is_view(result):
        given = (part for part in ctx.reachable(operands) if isinstance(part, Array) and not part.allocation)
        return result if result in given else allocated(ctx, result)
    if isinstance(result, VirtualContainer) and result.cls is list and _is_numpys(function):  # as from `np.split`
        views = (_with_identity(ctx, item, function, operands) for item in ctx.content(result).items)
        ctx.update(result, make_list(views))
    if not isinstance(result, Virtual) or result.origin or is_data(result):
        return result
    is_method = function is getattr and result.maker in (getattr, MethodType)
    is_new = is_method or id(function) in _MAKERS or (function is construct and tuple_items(result))
    return allocated(ctx, result) if is_new else result


def _split(
    ctx: Context, meaning: Meaning, arguments: Sequence[Abstract], keywords: Registers, direct: bool
) -> Abstract | None:
    """Apply a meaning to each option of the choices among its arguments. None if there are none."""
    values = [*arguments, *keywords.values()]
    if _MAY_HOLD_CHOICES.isdisjoint(map(type, values)):
        return None
    count = len(values) if meaning.splits is True else meaning.splits
    lists = _lists_to_split(ctx, meaning, values) if meaning.inlined else []
    if not lists and first_choice(values[:count]) is None:
        return None

    def apply(options: Sequence[Abstract]) -> Abstract:
        leading = options[len(lists) :]
        for ref, content in zip(lists, options):
            assert isinstance(content, Virtual)
            ctx.update(ref, content)
        narrowed = [*leading, *values[count:]]
        positional, named = narrowed[: len(arguments)], dict(zip(keywords, narrowed[len(arguments) :]))
        if any(x is not y for x, y in zip(leading, values)):
            if (folded := fold(ctx, meaning.target, positional, named)) is not None:
                return folded
        return _finish(ctx, _apply(ctx, meaning, positional, named, direct))

    return split(ctx, [*map(ctx.content, lists), *values[:count]], apply)


def _lists_to_split(ctx: Context, meaning: Meaning, values: Sequence[Abstract]) -> list[VirtualContainer]:
    """NumPy's functions take a list of arrays as they take a tuple, and need to know each one's type."""
    lists = [x for x in values if isinstance(x, VirtualContainer) and x.cls is list]
    if not lists or not _is_numpys(meaning.target):
        return []
    choices = {x: {item for item in ctx.content(x).items if isinstance(item, Choice)} for x in lists}
    return [
        ref
        for ref, found in choices.items()
        if 0 < len(found) <= _MAX_SPLIT_ITEMS and all(isinstance(choice.options[0], Array) for choice in found)
    ]


def _apply(
    ctx: Context, meaning: Meaning, arguments: Sequence[Abstract], keywords: Registers, direct: bool
) -> Abstract | Invocation:
    if meaning.shortcut and not keywords and (known := meaning.shortcut(ctx, arguments)):
        return known
    if meaning.inlined:
        return _enter(ctx, Const(meaning.function), [*map(Const, meaning.leading), *arguments], keywords, False)
    for place in _constant_places(meaning.function):  # even a rank may vary, after a `Choice` of arrays
        if place < len(arguments) and isinstance(arguments[place], (Scalar, Choice)):
            ctx.constant(arguments[place], "an argument")
    try:
        result = meaning.function(ctx, *arguments, **keywords)
    except TypeError:
        try:
            meaning.signature.bind(ctx, *arguments, **keywords)
        except TypeError as error:
            raise Unsupported(Reason.SIGNATURE(f"these arguments ({error})")) from None
        raise
    if isinstance(result, Construction):
        return _construct(ctx, result, direct)
    return resolve(ctx, *result, direct) if isinstance(result, TailCall) else result or NONE


def _construct(ctx: Context, construction: Construction, direct: bool) -> Abstract:
    instance, position = construction.initialise.arguments[0], ctx.position
    with overriding(ctx, position=position._replace(registers=position.registers | {CONSTRUCTED: instance})):
        returned = call(ctx, *construction.initialise, direct)
    return ctx.call(construction.finish, instance, returned)


def _enter(
    ctx: Context, function: Abstract, arguments: Sequence[Abstract], keywords: Registers, direct: bool
) -> Abstract | Invocation:
    code = binding.code_of(ctx, function)
    parameters = binding.bind(ctx, function, code, arguments, keywords)
    if not code.co_flags & inspect.CO_GENERATOR:
        if isinstance(home_of(function), Const):
            return Invocation(binding.activate(ctx, function, code, ctx.position, direct), parameters)
        enter = outlining.call if outlining.is_outlined(ctx, function, code, parameters) else inlining.call_helper
        return enter(ctx, function, code, parameters, direct)
    if len(parameters) > code.co_argcount:
        raise Unsupported(Reason.GENERATOR("`*` or `**` parameters"))
    if not isinstance(home_of(function), Const) and _recurs_without_end(ctx, code, parameters):
        raise Unsupported(Reason.RECURSION(code.co_name))
    in_order = (parameters[name] for name in parameter_names(code))
    return iterators.new_iterator(ctx, Virtual(generator, (function, *in_order)))


def _users_overload(ctx: Context, target: Any, direct: bool) -> External | None:
    """The function to inline for the target, guarded like any helper. None if the target keeps its meaning."""
    if (not direct or ctx.position.activation.library) and registry.meaning_of(target):
        return None  # the library relies on its own
    function = OVERLOADS[id(target)].implementation
    if any(position.code is function.__code__ for position in ctx.position.chain()):
        if not isinstance(target, FunctionType) or is_standard(target.__module__):
            return None
        return externals.fixed_object(ctx, target)  # as in Python, where the implementation's call reaches the original
    return externals.fixed_object(ctx, function, Implementation(list(OVERLOADS).index(id(target)), function.__name__))
