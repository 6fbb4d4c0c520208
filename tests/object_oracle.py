"""Compares a program of `object_programs` with plain Python, down to which of its objects are one and the same."""

import collections
import itertools
import linecache
import re
import warnings

import numpy as np
from object_programs import PRELUDE, arguments

from jitfront import CompileError

_VIEWS = tuple(type(view) for view in ({}.keys(), {}.values(), {}.items()))
_numbers = itertools.count()


def compiled(source):
    file = f"<objects {next(_numbers)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    return compile(source, file, "exec")


_PRELUDE = compiled(PRELUDE)


def _text(value):
    return re.sub(r" at 0x\w+", "", repr(value))


def snapshot(value, seen):
    """A value that compares by `==`, in which a mutable object that is met again is the number of its first meeting."""
    name = type(value).__name__
    if isinstance(value, np.ndarray):
        return name, str(value.dtype), _text(value.tolist())
    if isinstance(value, tuple):
        return name, [snapshot(item, seen) for item in value]
    if isinstance(value, _VIEWS):
        return name, _text(value)  # it may hold itself
    if not isinstance(value, list | dict | set | collections.deque) and name not in ("Node", "Leaf", "Point"):
        return name, _text(value)
    if id(value) in seen:
        return "object", list(seen).index(id(value))
    seen[id(value)] = value
    items = value.items() if isinstance(value, dict) else value if hasattr(value, "__iter__") else vars(value).items()
    return name, [snapshot(item, seen) for item in items]


def behaviour(function, namespace, seed):
    """The result or the class of the error, and the arguments and the global afterwards."""
    given, namespace["COUNT"] = arguments(namespace, seed), 0
    with warnings.catch_warnings(action="ignore"):
        try:
            result = function(*given)
        except CompileError:
            raise
        except Exception as error:
            result = f"raised {type(error).__name__}"
    seen = {}
    return [snapshot(value, seen) for value in (result, *given, namespace["COUNT"])]


def check(source, wrap, seeds):
    """Assert that `wrap(f, fullgraph)` does what `f` does, for the arguments of each seed."""
    namespace = {"__name__": __name__}
    exec(_PRELUDE, namespace)
    exec(compiled(source), namespace)
    function = namespace["f"]
    jitted = wrap(function, True)
    for seed in seeds:
        try:
            got = behaviour(jitted, namespace, seed)
        except CompileError:
            jitted = wrap(function, False)
            got = behaviour(jitted, namespace, seed)
        expected = behaviour(function, namespace, seed)
        for want, have in zip(expected, got):
            assert want == have, f"{source}\nfor {arguments(namespace, seed)}: want {want}, got {have}"
