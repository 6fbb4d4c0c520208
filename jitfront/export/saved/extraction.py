"""Makes a program of a function and its signature."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import replace
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

import jitfront.dispatch.compiler
from jitfront.codegen.interruptions import compilation
from jitfront.diagnostics.reasons import Reason
from jitfront.dispatch.internal import frozen_by, settings_of
from jitfront.dispatch.jitted import Jitted, JittedInstance
from jitfront.errors import SignatureError
from jitfront.export.saved import binding, checking
from jitfront.export.saved.detaching import Detached, refuse
from jitfront.export.saved.program import ALIGNMENT, Program, TypedParameter
from jitfront.frontend.cfg import parameter_names
from jitfront.ir import ops
from jitfront.ir.builder import reference
from jitfront.ir.graph import Constant, Graph, Location
from jitfront.ir.types import PYTHON_TYPES, SCALAR_TYPES, ArrayType, ScalarType, c_order, scalar_type
from jitfront.signature import Nesting, Signature, Spec, Symbol
from jitfront.specialise.naming import unsupported_dtype
from jitfront.specialise.policy import History, Policy
from jitfront.specialise.program import specialise

_KINDS: dict[object, str] = {kind: name for name, kind in binding.KINDS.items()}


def jitted_in(target: Any) -> Jitted | None:
    function = _unbound(target)[0]
    return function if isinstance(function, Jitted) else None


def _unbound(target: Any) -> tuple[Any, tuple[Any, ...]]:
    target = target.func if type(target) is JittedInstance else target
    return (target.__func__, (target.__self__,)) if type(target) is MethodType else (target, ())


@compilation
def extract(target: Any, input_signature: Sequence[Any] | None = None, name: str | None = None) -> Program:
    (function, receivers), jitted = _unbound(target), jitted_in(target)
    settings = settings_of(jitted)
    function = jitted.py_func if jitted else function
    if not isinstance(function, FunctionType):
        raise TypeError(f"expected a Python function or method, not a {type(target).__name__}")
    signature = settings.signature if input_signature is None else Signature(function, input_signature)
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
    inputs: list[TypedParameter | Constant] = [parameters.get(key) or reference(x) for key, x in examples.items()]
    codes = [code, *(entry[0] for entry in frozen.values() if isinstance(entry, tuple))]
    detached = Detached(found.graph, [reference(function), *inputs], home, _mention(codes, "writeable"))

    stored = zip(detached.graph.body.arguments[len(parameters) :], detached.arrays)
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
            if isinstance(type, ScalarType) and type not in SCALAR_TYPES:
                refuse(Reason.NEEDS_PYTHON(f"the dtype {type.dtype}"), op.location or home)
        if isinstance(op, ops.Reinterpret):
            refuse(Reason.NEEDS_PYTHON("a view with another dtype or other strides"), op.location or home)


def _mention(objects: Iterable[Any], name: str) -> bool:
    return any(name in x.co_names or _mention(x.co_consts, name) for x in objects if isinstance(x, CodeType))


def _arguments(
    function: FunctionType, receivers: tuple[Any, ...], signature: Signature, home: Location
) -> tuple[dict[str, TypedParameter], dict[str, Any]]:
    """The program's parameters, and an object for each of the function's. Those without a spec keep that object."""
    code = function.__code__
    bare = FunctionType(code, {}, None, function.__defaults__, function.__closure__)  # with no `__wrapped__` to follow
    bare.__kwdefaults__ = function.__kwdefaults__
    declared = inspect.signature(bare).parameters
    examples = dict(zip(parameter_names(code), receivers))
    parameters: dict[str, TypedParameter] = {}
    symbols: dict[Symbol, str] = {}
    if not signature.specs.keys().isdisjoint(examples):
        raise SignatureError(f"the first parameter of the method {signature.name} must be called self or cls")
    for name in parameter_names(code)[len(receivers) :]:
        kind, default, spec = declared[name].kind, declared[name].default, signature.specs.get(name)
        if isinstance(spec, Spec):
            if (element := scalar_type(spec.dtype)) not in SCALAR_TYPES or element is None:
                refuse(unsupported_dtype(spec.dtype, f"an argument of dtype {spec.dtype}"), home)
            sizes = [n._smallest if isinstance(n, Symbol) else 1 if n is None else n for n in spec.shape]
            examples[name] = np.zeros(sizes, spec.dtype)
            layout = ArrayType(element, c_order(len(sizes)), dense=not sizes)
            parameters[name] = TypedParameter(name, _KINDS[kind], layout, _shape_text(spec, symbols))
        elif isinstance(spec, Nesting):
            refuse(Reason.NEEDS_PYTHON(f"the {spec.cls.__name__} {name!r} (make each of its items a parameter)"), home)
        elif spec is not None:
            examples[name] = spec()
            usual: Any = default if type(default) is spec else None
            parameters[name] = TypedParameter(name, _KINDS[kind], PYTHON_TYPES[spec], default=usual)
        elif kind not in _KINDS:
            examples[name] = () if kind is inspect.Parameter.VAR_POSITIONAL else {}
        elif default is inspect.Parameter.empty:
            raise SignatureError(f"the parameter {name!r} of {signature.name} has neither a spec nor a default")
        else:
            examples[name] = default
    required = False  # a positional parameter cannot keep its default if a later one has lost its own
    for name, x in reversed(parameters.items()):
        if x.kind != "keyword" and (required := required or x.default is None):
            parameters[name] = replace(x, default=None)
    return parameters, examples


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
