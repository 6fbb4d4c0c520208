"""Makes a program of a function and its signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

import jitfront.dispatch.compiler
from jitfront.codegen.interruptions import compilation
from jitfront.diagnostics.reasons import Reason
from jitfront.dispatch.forwarding import only_forwards, with_named_parameters
from jitfront.dispatch.internal import frozen_by, settings_of
from jitfront.dispatch.jitted import Jitted, JittedInstance
from jitfront.errors import SignatureError
from jitfront.export.saved import binding, checking
from jitfront.export.saved.detaching import Arguments, Detached, refuse
from jitfront.export.saved.program import ALIGNMENT, Holds, Input, Parameter, Program
from jitfront.frontend.cfg import parameter_names
from jitfront.ir import ops
from jitfront.ir.graph import Graph, Location
from jitfront.ir.types import PYTHON_TYPES, SCALAR_TYPES, ArrayType, ScalarType, c_order, scalar_type
from jitfront.signature import Entry, Nesting, Signature, Spec, Symbol, specs_in
from jitfront.specialise.naming import unsupported_dtype
from jitfront.specialise.policy import History, Policy
from jitfront.specialise.program import specialise
from jitfront.user_code import names_in

_KINDS: dict[object, str] = {kind: name for name, kind in binding.KINDS.items()}


def jitted_in(target: Any) -> Jitted | None:
    function = _unbound(target)[0]
    return function if isinstance(function, Jitted) else None


def signature_of(target: Any) -> Signature | None:
    """Its own, or that of the function whose derivative it is."""
    if (jitted := jitted_in(target)) is None:
        return None
    return settings_of(jitted).signature or signature_of(getattr(jitted.py_func, "takes_arguments_of", None))


def _unbound(target: Any) -> tuple[Any, tuple[Any, ...]]:
    target = target.func if type(target) is JittedInstance else target
    method = inspect.getattr_static(type(target), "__call__", None)
    if isinstance(method, FunctionType | Jitted) and not isinstance(target, Jitted | type):
        return method, (target,)
    return (target.__func__, (target.__self__,)) if type(target) is MethodType else (target, ())


@compilation
def extract(target: Any, input_signature: Sequence[Any] | None = None, name: str | None = None) -> Program:
    (function, receivers), jitted = _unbound(target), jitted_in(target)
    settings = settings_of(jitted)
    function = jitted.py_func if jitted else function
    if isinstance(function, FunctionType) and only_forwards(function):
        function, receivers = with_named_parameters(target), ()
    if not isinstance(function, FunctionType):
        raise TypeError(f"expected a Python function or method, not a {type(target).__name__}")
    signature = signature_of(target) if input_signature is None else Signature(function, input_signature)
    if signature is None:
        raise SignatureError(f"{function.__qualname__} has no input_signature, and none was given")
    code = function.__code__
    home = Location(code.co_filename, code.co_firstlineno)
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        refuse(Reason.NEEDS_PYTHON("a generator or coroutine"), home)
    parameters, examples = _arguments(function, receivers, signature, home)

    jitfront.library.finish_loading()
    frozen = frozen_by(jitted)
    policy = Policy(
        fullgraph=True,
        mode=settings.mode,
        generalise=False,
        generalise_all=False,
        on_learning=lambda: None,
        config=settings.config,
        specs=signature.specs,
        frozen=frozen,
        standalone=True,
    )
    found = specialise([function, *examples.values()], policy, History())
    _refuse_other_dtypes(found.graph, home)
    found.graph.name = name or function.__name__
    arguments = Arguments()
    arguments.objects.append(function)
    for key, x in examples.items():
        is_fixed = key not in parameters
        arguments.objects.append(x if is_fixed else _stand_in(signature.specs[key], parameters[key], arguments))
    codes = [code, *(entry[0] for entry in frozen.values() if isinstance(entry, tuple))]
    reads_flag = any("writeable" in names_in(x) for x in codes if isinstance(x, CodeType))
    detached = Detached(found.graph, arguments, home, reads_flag)

    stored = zip(detached.graph.body.arguments[len(arguments.inputs) :], detached.arrays)
    blocks = [array.transpose(value.array_type.order).tobytes() for value, array in stored]
    program = Program(
        detached.graph,
        tuple(parameters.values()),
        tuple(array.shape for array in detached.arrays),
        b"".join(block + bytes(-len(block) % ALIGNMENT) for block in blocks),
        inspect.cleandoc(function.__doc__) if isinstance(function.__doc__, str) else "",
        settings.config.parallel,
        settings.config.fastmath,
    )
    try:
        checking.check(program)  # so that what is saved can be loaded
    except ValueError as error:
        refuse(Reason.NEEDS_PYTHON(f"{found.graph.name}() ({error})"), home)
    return program


def _refuse_other_dtypes(graph: Graph, home: Location) -> None:
    for op in (op for each in graph.with_callees() for op in each.body.walk()):
        for value in (*op.operands, *op.results):
            type = value.type.element if isinstance(value.type, ArrayType) else value.type
            if isinstance(type, ScalarType) and type not in checking.SAVED_TYPES:
                refuse(Reason.NEEDS_PYTHON(f"the dtype {type.dtype}"), op.location or home)
        if isinstance(op, ops.Reinterpret):
            refuse(Reason.NEEDS_PYTHON("a view with another dtype or other strides"), op.location or home)


def _arguments(
    function: FunctionType, receivers: tuple[Any, ...], signature: Signature, home: Location
) -> tuple[dict[str, Parameter], dict[str, Any]]:
    """The program's parameters, and an object for each of the function's. Those without a spec keep that object."""
    code = function.__code__
    bare = FunctionType(code, {}, None, function.__defaults__, function.__closure__)  # with no `__wrapped__` to follow
    bare.__kwdefaults__ = function.__kwdefaults__
    declared = inspect.signature(bare).parameters
    examples = dict(zip(parameter_names(code), receivers))
    parameters: dict[str, Parameter] = {}
    symbols: dict[Symbol, str] = {}
    if not signature.specs.keys().isdisjoint(examples):
        raise SignatureError(f"the first parameter of the method {signature.name} must be called self or cls")
    for name in parameter_names(code)[len(receivers) :]:
        kind, default, spec = declared[name].kind, declared[name].default, signature.specs.get(name)
        if spec is not None:
            for dtype in (x.dtype for x in specs_in(spec) if scalar_type(x.dtype) not in SCALAR_TYPES):
                refuse(unsupported_dtype(dtype, f"an argument of dtype {dtype}"), home)
            examples[name] = _nested_like(spec, _example, set())
            usual: Any = default if type(default) is spec else None
            parameters[name] = Parameter(name, _KINDS[kind], _holds(spec, symbols), usual)
        elif kind not in _KINDS:
            examples[name] = () if kind is inspect.Parameter.VAR_POSITIONAL else {}
        elif default is inspect.Parameter.empty:
            raise SignatureError(f"the parameter {name!r} of {signature.name} has neither a spec nor a default")
        else:
            examples[name] = default
    required = False  # a positional parameter cannot keep its default if a later one has lost its own
    for name, x in reversed(parameters.items()):
        if x.kind != "keyword" and (required := required or x.default is None):
            parameters[name] = x._replace(default=None)
    return parameters, examples


def _nested_like(entry: Entry, leaf: Callable[[Any], Any], containers: set[int]) -> Any:
    """The nesting of a signature's entry, with `leaf` of each spec or class. Adds the ids of its `containers`."""
    if not isinstance(entry, Nesting):
        return leaf(entry)
    items = [_nested_like(inner, leaf, containers) for inner in entry.entries.values()]
    made = dict(zip(entry.entries, items)) if entry.cls is dict else getattr(entry.cls, "_make", entry.cls)(items)
    containers.add(id(made))
    return made


def _example(spec: Spec | type) -> Any:
    if not isinstance(spec, Spec):
        return spec()
    return np.zeros([n._smallest if isinstance(n, Symbol) else 1 if n is None else n for n in spec.shape], spec.dtype)


def _stand_in(entry: Entry, parameter: Parameter, arguments: Arguments) -> Any:
    leaves = iter(parameter.leaves())

    def leaf(spec: Spec | type) -> Any:
        if not isinstance(spec, Spec):
            return arguments.leaf(Input(next(leaves), PYTHON_TYPES[spec]))
        element = scalar_type(spec.dtype)
        assert element is not None
        return arguments.leaf(Input(next(leaves), ArrayType(element, c_order(len(spec.shape)), not spec.shape)))

    return _nested_like(entry, leaf, arguments.containers)


def _holds(entry: Entry, symbols: dict[Symbol, str]) -> Holds:
    if not isinstance(entry, Nesting):
        return _shape_text(entry, symbols) if isinstance(entry, Spec) else ""
    items = [_holds(inner, symbols) for inner in entry.entries.values()]
    if (fields := getattr(entry.cls, "_fields", None)) is not None:
        return ["namedtuple", list(fields), items]
    return [entry.cls.__name__, list(entry.entries), items]


def _shape_text(spec: Spec, symbols: dict[Symbol, str]) -> str:
    sizes, rules = [], {}
    for size in spec.shape:
        if not isinstance(size, Symbol):
            sizes.append("any" if size is None else str(size))
            continue
        rule = f"{size._smallest} to {size.max}" if size.max else f"{size._smallest} or more"
        if size.divisor > 1:
            rule += f" in steps of {size.divisor}"
        sizes.append(symbols.setdefault(size, f"n{len(symbols) + 1}") if size.unique else rule)
        if size.unique:
            rules[size] = f", where {symbols[size]} is {rule} and the same in all its uses"
    return f"({', '.join(sizes)}{',' if len(sizes) == 1 else ''}){''.join(rules.values())}"
