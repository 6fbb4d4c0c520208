"""Reads the tables, and makes calls from their rows.

A row is `names | arguments`, and may go on in indented lines. The names are those of `docs/supported.md`, such as
`np.sum`, `np.ndarray.sum` (or just `.sum`) and `np.r_[...]`. A method takes its receiver first. The arguments are
Python, over NumPy, the methods of `Arguments`, and the table's module, where `d` is the `Arguments` itself:

    np.sum .sum | a := array(), axis=axes(a), out=OUT, keepdims=flag()

Each keyword is left out of some calls, unless its value is `always(...)`, and in others is passed by position.
`OUT` is an array that suits the result. These keywords are for the test, and not for the function:

    _then="f({})" compile this expression of the call's result, such as `list({})` of an iterator
    _view=f       compare `f(result)`, where parts of a result are arbitrary
    _slack=n      allow n times the usual error, relative to the largest element
    _zeros=False  ignore the signs of zeros
"""

import builtins
import importlib
import inspect
import linecache
import operator
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from generated_calls.arguments import Arguments

OUT = object()
MODULES = {"np": np, "operator": operator, "builtins": builtins, "nan": np.nan, "inf": np.inf}


class Always(NamedTuple):
    value: object


class Source(str):
    """An argument that is written into the call as it stands, such as a lambda."""


class Row(NamedTuple):
    name: str
    arguments: object  # code
    module: object

    @property
    def target(self):
        return eval(self.name.removesuffix("[...]"), dict(MODULES))


def _rows(module):
    for line in re.sub(r"\n +", " ", module.TABLE).strip().splitlines():
        if line and not line.startswith("#"):
            names, _, arguments = line.partition(" | ")
            code = compile(f"_collect({arguments})", names, "eval")
            yield from (Row("np.ndarray" * name.startswith(".") + name, code, module) for name in names.split())


def load():
    """The rows for each name."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("table_*.py")):
        for row in _rows(importlib.import_module(f"{__package__}.{path.stem}")):
            found.setdefault(row.name, []).append(row)
    return found


@dataclass
class Call:
    source: str
    """A function, `call`, that makes it."""
    inputs: list
    """The arguments of that function."""
    positional: list
    keywords: dict
    options: dict

    def function(self):
        file, namespace = f"<call {hash(self.source)}>", {**MODULES, "__name__": "generated"}
        linecache.cache[file] = (len(self.source), None, self.source.splitlines(True), file)
        exec(compile(self.source, file, "exec"), namespace)
        return namespace["call"]


def make_call(rows, seed, run=0, symbolic=False, mended=False, family=None):
    """The same seed and run give an equal call, with arrays of its own."""
    d = Arguments(seed, run, symbolic, mended, family)
    row = d.one(*rows)
    scope = {name: getattr(d, name) for name in dir(Arguments) if not name.startswith("_")}
    scope |= {"d": d, "OUT": OUT, "always": Always, "Source": Source}
    scope["_collect"] = lambda *items, **named: (list(items), named)
    positional, named = eval(row.arguments, {**MODULES, **vars(row.module), **scope})
    options = {key[1:]: named.pop(key) for key in list(named) if key.startswith("_")}
    share = d.one(0.2, 0.5, 0.8) if len(named) > 1 else 0.75
    keywords = {key: x for key, x in named.items() if isinstance(x, Always) or d.chance(share)}
    keywords = {key: x.value if isinstance(x, Always) else x for key, x in keywords.items()}
    if keywords.get("out") is OUT:
        del keywords["out"]
        keywords["out"] = _output(d, _written(d, row, positional, keywords, options))
    while d.chance(0.4) and (key := _next_parameter(row, len(positional))) in keywords:
        positional.append(keywords.pop(key))
    return _written(d, row, positional, keywords, options)


def _next_parameter(row, count):
    try:
        parameter = list(inspect.signature(row.target).parameters.values())[count]
    except (TypeError, ValueError, IndexError):
        return None
    return parameter.name if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else None


def _output(d, call):
    try:
        with warnings.catch_warnings(action="ignore"):
            like = np.asarray(call.function()(*call.inputs)[0])
    except Exception:
        like = np.zeros(2)
    return d.target(shape=d.about(like.shape), dtype=d.one(*[like.dtype] * 5, d.dtype()), special=False)


def _written(d, row, positional, keywords, options):
    inputs, names, setup = [], {}, []

    def text(value):
        if type(value) in (list, tuple):
            items = "".join(f"{text(item)}, " for item in value)
            return f"[{items}]" if type(value) is list else f"({items})"
        if type(value) is slice:
            return f"slice({text(value.start)}, {text(value.stop)}, {text(value.step)})"
        if isinstance(value, Source):
            return str(value)
        if value is None or value is ... or type(value) in (bool, str):
            return repr(value)
        if isinstance(value, type | np.ufunc):
            return value.__name__ if value in (int, float, bool, complex) else f"np.{value.__name__}"
        if type(value) in (int, float) and d.chance(0.25):
            return repr(value)
        if not isinstance(value, np.ndarray) or id(value) not in names:
            names[id(value)] = name = f"x{len(inputs)}"
            inputs.append(value)
            if isinstance(value, np.ndarray) and d.chance(0.15):  # a temporary, which the call may fuse with
                setup.append(f"    {name} = {name}.copy('K')\n")
        return names[id(value)]

    items = [*map(text, positional), *(f"{key}={text(value)}" for key, value in keywords.items())]
    owner, _, attribute = row.name.rpartition(".")
    if row.name.endswith("[...]"):
        expression = f"{row.name.removesuffix('[...]')}[{', '.join(items)}]"
    elif inspect.isdatadescriptor(row.target):
        expression = f"({items[0]}).{attribute}"
    elif isinstance(eval(owner, dict(MODULES)), type):
        expression = f"({items[0]}).{attribute}({', '.join(items[1:])})"
    else:
        expression = f"{row.name}({', '.join(items)})"
    expression = options.get("then", "{}").format(expression)
    if not {"then", "view"} & options.keys() and d.chance(0.25):  # the order that the compiler believes it to have
        setup.append(f"    y = {expression}\n")
        expression = "(y, np.zeros_like(y), y != y) if isinstance(y, np.ndarray) else y"
    parameters = ", ".join(f"x{place}" for place in range(len(inputs)))
    source = f"def call({parameters}):\n{''.join(setup)}    return ({expression}), [{parameters}]\n"
    return Call(source, inputs, positional, keywords, options)
