"""Names a code object in a way that holds in every process, as its `id` does not."""

from __future__ import annotations

import marshal
import weakref
from types import CodeType
from typing import Any

from jitfront.hashing import hash_of

_FIELDS = """co_qualname co_argcount co_posonlyargcount co_kwonlyargcount co_flags co_firstlineno co_code co_names
co_varnames co_freevars co_cellvars co_linetable co_exceptiontable""".split()
_LITERALS = (type(None), type(...), bool, int, float, complex, str, bytes)
_MARSHAL_VERSION = 2  # later ones depend on reference counts

_known: dict[int, str] = {}


def code_digest(code: CodeType) -> str:
    """It covers all but the name of the file, which a notebook changes with each session."""
    if id(code) not in _known:
        parts = [getattr(code, name) for name in _FIELDS], _plain(code.co_consts)
        digest = hash_of(marshal.dumps(parts, _MARSHAL_VERSION)).hex()[:32]
        weakref.finalize(code, _known.pop, id(code), None).atexit = False
        _known[id(code)] = digest
    return _known[id(code)]


def _plain(constant: Any) -> Any:
    cls = type(constant)
    if cls in _LITERALS:
        return constant
    if cls is tuple:
        return tuple(map(_plain, constant))
    if cls is frozenset:  # whose order depends on the process
        return ["frozenset", *sorted(marshal.dumps(_plain(member), _MARSHAL_VERSION) for member in constant)]
    if cls is slice:
        return ["slice", _plain((constant.start, constant.stop, constant.step))]
    return ["code", code_digest(constant)] if cls is CodeType else ["object", cls.__qualname__]
