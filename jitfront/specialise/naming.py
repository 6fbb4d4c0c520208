"""What messages call the user's values and functions. One that only Python has brings its own reason, and so a hint."""

from __future__ import annotations

import operator
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from jitfront.diagnostics.reasons import Diagnostic, Reason
from jitfront.frontend import protocol
from jitfront.frontend.versions import BINARY_NAMES, COMPARISON_NAMES
from jitfront.ir.types import scalar_type
from jitfront.specialise.makers import as_recarray, partial, record_in, unwrapped
from jitfront.specialise.packages import name_of
from jitfront.specialise.registry import is_library
from jitfront.specialise.values import (
    Abstract,
    Const,
    External,
    Object,
    Virtual,
    as_scalar,
    class_of,
    describe,
    made_by,
)

SYMBOLS = {name: symbol for symbol, name in (BINARY_NAMES | COMPARISON_NAMES).items()}
SYMBOLS |= {"neg": "-", "pos": "+", "invert": "~"}

_SYNTAX_BY_NAME: dict[str, list[object]] = {
    "indexing": [operator.getitem],
    "an item assignment": [operator.setitem],
    "iteration": [iter],
    "a test of truth": [operator.truth, operator.not_],
    "an attribute": [getattr, setattr],
    "`in`": [operator.contains],
    "`is`": [operator.is_, operator.is_not],
    "`del`": [operator.delitem, protocol.delete_global],
    "`**`": [protocol.merge_mapping, protocol.merge_keywords],
    "`with`": [protocol.enter_context, protocol.exit_method],
    "`except`": [protocol.exception_matches, protocol.push_exception, protocol.pop_exception],
    "`import`": [protocol.import_name, protocol.import_from],
    "unpacking": [protocol.unpack, protocol.unpack_starred],
    "a pattern": [protocol.is_sequence, protocol.is_mapping, protocol.match_keys, protocol.match_class],
    "a set": [protocol.build_set],
    "a dict": [protocol.build_dict],
    "an f-string": [protocol.join_strings],
}
_SYNTAX = {id(function): words for words, functions in _SYNTAX_BY_NAME.items() for function in functions}
for _name, _symbol in SYMBOLS.items():
    _SYNTAX[id(getattr(operator, f"__{_name}__"))] = f"the operator `{_symbol}`"
    if _in_place := getattr(operator, f"__i{_name}__", None):
        _SYNTAX[id(_in_place)] = f"the operator `{_symbol}=`"

_HOMES = {
    Reason.OUTPUT: "builtins.print builtins.input logging warnings",
    Reason.FILES: "io json pickle csv pathlib os posix numpy.save numpy.savez numpy.savetxt numpy.load numpy.loadtxt"
    " numpy.savez_compressed numpy.genfromtxt numpy.fromfile",
    Reason.CLOCK: "time datetime",
    Reason.EXIT: "sys.exit",
    Reason.TESTING: "numpy.testing",
    Reason.TEXT: "builtins.str re string",
    Reason.EXACT_NUMBER: "fractions decimal",
    Reason.CACHED_FUNCTION: "functools.lru_cache_wrapper",
    Reason.VECTORIZE: "numpy.vectorize numpy.frompyfunc",
    Reason.NDITER: "numpy.nditer",
    Reason.ERRSTATE: "numpy.errstate numpy.seterr numpy.seterrcall",
    Reason.LABELLED_ARRAY: "pandas xarray",
    Reason.SPARSE_MATRIX: "scipy.sparse",
    Reason.MASKED_ARRAY: "numpy.ma",
    Reason.ARRAY_SUBCLASS: "numpy.matrix numpy.memmap numpy.recarray numpy.rec.recarray",
    Reason.TENSOR: "jitfront.autograd",
    Reason.FLOAT_WIDTH: "numpy.float16 numpy.longdouble numpy.clongdouble",
    Reason.DATETIME: "numpy.datetime64 numpy.timedelta64",
}
"""The modules, classes and functions that each reason is about, without leading underscores."""
_BY_HOME = {tuple(home.split(".")): reason for reason, homes in _HOMES.items() for home in homes.split()}

_BY_DTYPE_KIND = {
    **dict.fromkeys("fc", Reason.FLOAT_WIDTH),
    **dict.fromkeys("mM", Reason.DATETIME),
    "V": Reason.STRUCTURED_ARRAY,
}
_ARRAY_WORDS = {"V": "structured", "U": "string", "S": "string", "T": "string"}


def _path_of(target: Any) -> tuple[str, ...]:
    """The module of a class or function, then its qualified name."""
    if not (module := getattr(target, "__module__", None)):  # as for a builtin method
        module = (getattr(target, "__objclass__", None) or type(getattr(target, "__self__", target))).__module__
    return tuple(part.lstrip("_") for part in f"{module}.{getattr(target, '__qualname__', '')}".split("."))


def _reason_about(target: Any) -> Reason | None:
    path = _path_of(target)
    return next((_BY_HOME[path[:end]] for end in range(len(path), 0, -1) if path[:end] in _BY_HOME), None)


def with_article(words: str) -> str:
    return f"an {words}" if words.startswith((*"aeioAEIO8", "nd", "np")) else f"a {words}"


def unsupported_call(function: Any) -> Diagnostic:
    if not is_named(Const(function)):
        return Reason.CONSTRUCT(f"this use of {title(Const(function))}")
    default = Reason.NUMPY_FUNCTION if _path_of(function)[0] in ("numpy", "scipy") else Reason.FUNCTION
    return (_reason_about(function) or default)(title(Const(function)))


def unsupported_dtype(dtype: np.dtype[Any], words: str) -> Diagnostic:
    return _BY_DTYPE_KIND.get(dtype.kind, Reason.DTYPE)(words)


def _instance_of(cls: type, name: str) -> Diagnostic | str:
    reason = _reason_about(cls)
    return reason(with_article(name)) if reason else with_article(name)


def kind_of(example: Any) -> Diagnostic | str:
    """What to call an argument or a global that only Python can take."""
    if type(example) is int:
        return Reason.WIDE_INT("an int")
    if type(example) is not np.ndarray:
        return _instance_of(type(example), name_of(type(example)))
    if not example.dtype.isnative:
        return Reason.ARRAY_BYTES("a byte-swapped array")
    if scalar_type(example.dtype):
        return Reason.SELF_OVERLAP()
    words = _ARRAY_WORDS.get(example.dtype.kind, example.dtype)
    return unsupported_dtype(example.dtype, with_article(f"{words} array"))


def noun(value: Abstract) -> Diagnostic | str:
    if type(value) is Object:
        return value.kind or Reason.PYTHON_OBJECT()
    if value == Const(None):
        return "None"
    if made_by(value, record_in, as_recarray):
        return Reason.STRUCTURED_ARRAY("a record" if value.maker is record_in else "a recarray")
    cls = class_of(value)
    if cls is int and as_scalar(value) is None:
        return Reason.WIDE_INT("an int")
    return _instance_of(cls, describe(value)) if cls else with_article(describe(value))


def is_named(function: Abstract) -> bool:
    """Whether it is a function of Python or NumPy that the user calls by name, and not one behind a piece of syntax."""
    if not isinstance(function, Const):
        return made_by(function, getattr)
    return id(function.value) not in _SYNTAX and not _is_internal(function.value)


def _is_internal(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    return isinstance(function, FunctionType) and (module == protocol.__name__ or is_library(module))


def title(function: Abstract) -> str:
    """A callee as the user wrote it, as in "numpy.sum()" or "the operator `+`"."""
    match function:
        case Const(target) if id(target) in _SYNTAX:
            return _SYNTAX[id(target)]
        case Const(target) if not _is_internal(target):
            return f"{name_of(target)}()"
        case External(example=FunctionType() as target):
            return f"{target.__name__}()"
        case Virtual(items=(receiver, Const(name))) if function.maker is getattr and (cls := class_of(receiver)):
            return f"{cls.__name__}.{name}()"
        case Virtual(items=(inner, *_)) if function.maker in (MethodType, partial, unwrapped):
            return title(inner)
    return "this operation"
