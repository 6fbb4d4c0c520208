"""Write docs/supported.md from the library's registry. Run it with the newest Python and NumPy."""

import bisect
import builtins
import cmath
import collections
import copy
import dataclasses
import functools
import heapq
import inspect
import itertools
import math
import operator
import random
from pathlib import Path

import numpy as np

from jitfront import library
from jitfront.library.language import python_only
from jitfront.specialise import registry

PAGE = Path(__file__).with_name("supported.md")

HEAD = """\
# What compiles

`docs/write_supported.py` generates this page from the compiler's own tables. The parameters in brackets are those that
compile besides the required ones; ufuncs take `out`, `where` and `dtype`. Any other function, keyword or form runs in
Python, as a [fallback](manual.md#what-runs-in-python). [The manual](manual.md#what-compiles) covers syntax and types.

| where | what |
| --- | --- |
"""

OWNERS = {
    "builtins": builtins,
    **{cls.__name__: cls for cls in (int, float, complex, str, list, tuple, dict, set)},
    **{module.__name__: module for module in (math, cmath, operator, itertools, functools, dataclasses, random)},
    **{module.__name__: module for module in (bisect, collections, copy, heapq)},
    "np": np,
    "np.ndarray": np.ndarray,
    "np.ufunc": np.ufunc,
    "np.linalg": np.linalg,
    "np.fft": np.fft,
    "np.lib.stride_tricks": np.lib.stride_tricks,
    "np.random": np.random,
    "np.random.Generator": np.random.Generator,
}


def optional_parameters(meaning):
    return [x.name for x in meaning.signature.parameters.values() if x.default is not inspect.Parameter.empty]


def members(owner):
    return {name: getattr(owner, name, None) for name in dir(owner) if not name.startswith("_")}


def entry(name, target):
    if id(target) in registry.SUBSCRIPTS:
        return f"`{name}[...]`"
    meaning = registry.MEANINGS.get(id(target))
    home = str(getattr(meaning and meaning.function, "__module__", ""))
    if meaning is None or home == python_only.__name__ or home.startswith("jitfront.autograd"):  # only for tensors
        return None
    optional = optional_parameters(meaning)
    shown = optional and not isinstance(target, np.ufunc)
    return f"`{name}`" + (f" ({', '.join(optional)})" if shown else "")


def rows():
    library.load_all()
    for title, owner in OWNERS.items():
        for heading, wanted in ((f"`{title}` ufuncs", True), (f"`{title}`", False)):
            found = (entry(name, x) for name, x in members(owner).items() if isinstance(x, np.ufunc) == wanted)
            if entries := list(filter(None, found)):
                yield heading, entries


if __name__ == "__main__":
    PAGE.write_text(HEAD + "".join(f"| {title} | {', '.join(entries)} |\n" for title, entries in rows()))
