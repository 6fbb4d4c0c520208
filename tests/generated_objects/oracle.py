"""Compares a generated program with plain Python, down to which objects are the same and how many hold them."""

import array
import collections
import gc
import itertools
import linecache
import re
import runpy
import sys
import types
import warnings
from pathlib import Path

import numpy as np

from jitfront import CompileError

CALLS = ("first", "first", "second", "first", "second")
"""A call is repeated so that type feedback recompiles, and then come arguments that the variants do not expect."""

_PATH = Path(__file__).with_name("prelude.py")
_PRELUDE = compile(_PATH.read_text(), str(_PATH), "exec")
_VIEWS = tuple(type(view) for view in ({}.keys(), {}.values(), {}.items()))
_ATOMS = {int, float, bool, str, bytes, type(None)}
_CONTAINERS = (list, dict, set, collections.deque, bytearray, array.array)
_heap_bytes = runpy.run_path(str(_PATH.parents[2] / "benchmarks" / "peak.py"))["heap_bytes"]
# CPython's cache of class attributes gathers references to their names.
_clear_caches = getattr(sys, "_clear_internal_caches", sys._clear_type_cache)
_numbers = itertools.count()


class Mismatch(AssertionError):
    """Its arguments are the kind of difference, and the details."""


Raised = collections.namedtuple("Raised", "name arguments")  # the messages of Python's own errors may differ


def compiled(source):
    file = f"<objects {next(_numbers)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    return compile(source, file, "exec")


def load(code, name):
    """A module of its own, since a program may change its classes."""
    module = sys.modules[name] = types.ModuleType(name)
    exec(_PRELUDE, vars(module))
    module.OWN = set(vars(module)) - {"COUNT", "EVENTS"} | {"OWN", "__warningregistry__", "f", "first", "second"}
    exec(code, vars(module))
    return module


def _text(value):
    return re.sub(r" at 0x\w+", "", repr(value)).replace("jitted.", "plain.")


def _is_instance(value):
    return type(value).__module__ in ("plain", "jitted") and not isinstance(value, tuple | BaseException)


def _contents(value):
    if isinstance(value, dict):
        return [x for item in value.items() for x in item]
    if isinstance(value, (*_CONTAINERS, tuple, frozenset)):
        return [*value, getattr(value, "maxlen", None) or getattr(value, "typecode", None)]
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()) if name != "__weakref__"]
    fields = [(name, getattr(value, name, "unset")) for name in slots] + list(getattr(value, "__dict__", {}).items())
    return [x for item in fields for x in item]


def _describe(value, numbers, queue):
    """A mutable object is a number, and waits in the queue to be described."""
    if type(value) in _ATOMS:
        return repr(value)
    if isinstance(value, (*_CONTAINERS, np.ndarray)) or (_is_instance(value) and type(value).__name__ != "Cell"):
        if id(value) not in numbers:
            numbers[id(value)] = len(queue)
            queue.append(value)
        return f"#{numbers[id(value)]}"
    if isinstance(value, (tuple, frozenset, *_VIEWS)):
        return f"{type(value).__name__}({', '.join(_describe(item, numbers, queue) for item in value)})"
    if isinstance(value, memoryview) and "released" not in repr(value):
        return f"memoryview({value.format}, {value.readonly}, {value.tolist()})"
    if isinstance(value, BaseException):
        return type(value).__name__
    return _text(value)


def _snapshot(roots, queue):
    """A line for each root, and for each mutable object that they reach. Those objects are left in the queue."""
    numbers = {}
    lines = [f"{name} = {_describe(value, numbers, queue)}" for name, value in roots.items()]
    for number, value in enumerate(queue):
        if isinstance(value, np.ndarray):
            contents = f"{value.dtype}, {_text(value.tolist())}"
        else:
            contents = ", ".join([_describe(item, numbers, queue) for item in _contents(value)])
        lines.append(f"#{number} = {type(value).__name__}({contents})")
    return lines


def _references(roots, objects):
    """Those from tuples are left out, since a tuple may be there in several copies."""
    tuples = [x for x in _reachable(roots.values()) if isinstance(x, tuple | frozenset)]
    holders = collections.Counter(id(x) for holder in tuples for x in holder)
    shown = [x for x in enumerate(objects) if not isinstance(x[1], np.ndarray)]
    return [f"#{number} has {sys.getrefcount(value) - holders[id(value)]}" for number, value in shown]


def _reachable(roots):
    """Without asking for any instance's `__dict__`, which would change its layout."""
    found, queue = {}, list(roots)
    for value in queue:
        if type(value) not in _ATOMS and id(value) not in found:
            found[id(value)] = value
            if isinstance(value, (*_CONTAINERS, tuple, frozenset, *_VIEWS)) or _is_instance(value):
                queue += gc.get_referents(value)
    return found.values()


def _call(function, module, maker):
    """The result or the error, the arguments and the globals."""
    module.COUNT, module.EVENTS = 0, []
    given = getattr(module, maker)()
    module.EVENTS.clear()
    try:
        result = function(*given)
    except CompileError:
        raise
    except Exception as error:
        if any("fault in jitfront" in note for note in getattr(error, "__notes__", ())):
            raise
        result = Raised(type(error).__name__, error.args if isinstance(error, module.Refused) else ())
    names = sorted(vars(module).keys() - module.OWN)
    return {"result": result, "arguments": given} | {name: getattr(module, name) for name in names}


def behaviour(function, module, maker):
    roots, objects = _call(function, module, maker), []
    lines = _snapshot(roots, objects)  # before the collector runs the finalisers of cycles
    gc.collect(0)
    return lines, _references(roots, objects)


def _measure(function, module, constants, into, generation):
    """What is in use after some more calls. It goes into an array, so as to hold no object itself."""
    for maker in ("first", "second"):
        _call(function, module, maker)
    gc.collect(generation)
    _clear_caches()
    into[:] = sys.getallocatedblocks(), _heap_bytes(), *map(sys.getrefcount, constants)


def _drift(function, module, code, rounds, generation):
    """The figures that move the same way in every round.

    The literals of a program are shared by all its calls, so their counts show what is lost or freed too often.
    """
    literals = [x for inner in code.co_consts if isinstance(inner, types.CodeType) for x in inner.co_consts]
    classes = [x for x in vars(module).values() if isinstance(x, type)]
    constants = [*literals, *classes, True, False, None]
    names = ["blocks", "bytes", *(f"references to {x!r}" for x in constants)]
    before, after = np.zeros((2, len(names)), int)
    rises, falls = np.ones((2, len(names)), bool)
    falls[:2] = False
    _measure(function, module, constants, after, generation)
    for _ in range(rounds):
        before[:] = after
        _measure(function, module, constants, after, generation)
        rises &= after > before
        falls &= after < before
        if not (rises | falls).any():
            break
    return [f"{name}: {step:+}" for name, step, wrong in zip(names, after - before, rises | falls) if wrong]


def _check_flat(function, module, code):
    """Collecting only young objects is quick, and mostly enough. Else it takes many rounds, while caches fill."""
    if _drift(function, module, code, 3, 0) and (changed := _drift(function, module, code, 40, 2)):
        raise Mismatch("leak", f"in every two calls: {', '.join(dict.fromkeys(changed))}")


def _compare(kind, expected, got, maker):
    if different := [(a, b) for a, b in itertools.zip_longest(expected, got, fillvalue="") if a != b]:
        shown = "".join(f"\n  want {a:.300}\n  got  {b:.300}" for a, b in different[:3])
        raise Mismatch(kind, f"for {maker}():{shown}")


def check(source, wrap, calls=CALLS, counts=False, fullgraph=False):
    """Raise `Mismatch` unless `wrap(f, fullgraph)` does what `f` does. Give the former, and whether `f` ever raised.

    With `counts`, also compare reference counts, and see that more calls take no more memory.
    """
    code = compiled(source)
    plain, module = load(code, "plain"), load(code, "jitted")
    jitted, has_raised = wrap(module.f, fullgraph), False
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            for number, maker in enumerate(calls):
                lines, references = behaviour(plain.f, plain, maker)
                has_raised |= lines[0].startswith("result = Raised")
                try:
                    got = behaviour(jitted, module, maker)
                except CompileError:
                    got = None
                # Under `fullgraph`, an int past 64 bits is an error.
                if fullgraph and (got is None or (got[0] != lines and "OverflowError" in got[0][0])):
                    return check(source, wrap, calls, counts)
                _compare("value", lines, got[0], f"call {number}, {maker}")
                if counts:
                    _compare("references", references, got[1], f"call {number}, {maker}")
            if counts:
                _check_flat(jitted, module, code)
    finally:
        if was_enabled:
            gc.enable()
    return jitted, has_raised
