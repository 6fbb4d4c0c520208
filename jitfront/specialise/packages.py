"""Whose code something is: Python's or an array library's, another package's, or the user's."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Container, Iterable, Iterator
from types import FunctionType
from typing import Any

from jitfront.helpers import INLINED_MODULES

_STANDARD_FOLDER = os.path.dirname(os.__file__)
_DEEPEST_SEARCH = 3  # calls
_SPARSE = {f"{layout}_{kind}" for layout in ("csr", "csc", "coo") for kind in ("array", "matrix")}


def is_standard(module: str | None) -> bool:
    """Whether the module belongs to Python or to an array library, whose own code is never compiled."""
    package = (module or "").partition(".")[0]
    if package in ("numpy", "scipy", "pandas", "xarray", "dask", "jitfront"):
        return module not in INLINED_MODULES
    if package not in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith(_STANDARD_FOLDER)


def is_sparse(cls: object) -> bool:
    """Whether it is one of SciPy's six classes for CSR, CSC and COO."""
    return _is_named(cls, "scipy.sparse", _SPARSE)


def is_from_scipy(function: object, package: str) -> bool:
    """Whether a package such as `scipy.special` exports it, and the user has not put it there."""
    if (module := sys.modules.get(package)) is None or type(function).__name__ not in ("function", "ufunc"):
        return False
    is_scipys = type(function) is not FunctionType or str(function.__globals__.get("__name__")).startswith("scipy.")
    return is_scipys and vars(module).get(getattr(function, "__name__", "")) is function


def is_numbas(value: object, *names: str) -> bool:
    """Whether it is a class that Numba exports by one of these names."""
    return _is_named(value, "numba", names) or _is_named(value, "numba.core.registry", names)


def _is_named(cls: object, module: str, names: Container[str]) -> bool:
    is_candidate = issubclass(type(cls), type) and (name := getattr(cls, "__name__", "")) in names
    return is_candidate and getattr(sys.modules.get(module), name, None) is cls


def package_of(file: str) -> str | None:
    """The installed package that a file belongs to."""
    folders = itertools.pairwise(file.replace("\\", "/").split("/"))
    return next((inner for outer, inner in folders if outer in ("site-packages", "dist-packages")), None)


def name_of(target: Any) -> str:
    name = getattr(target, "__qualname__", None) or getattr(target, "__name__", None) or type(target).__name__
    module = getattr(target, "__module__", None)
    if not isinstance(module, str) or not is_standard(module) or module.startswith(("builtins", "jitfront")):
        return str(name)
    return str(name) if target is open else f"{module.lstrip('_').partition('._')[0]}.{name}"


def has_a_name(cls: type) -> bool:
    """Whether its module holds it. Any other class may be made anew in every call."""
    found: Any = sys.modules.get(str(cls.__module__))
    for name in cls.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found is cls


def reached_from(found: Iterable[Any]) -> Iterator[FunctionType]:
    """The functions that are not standard, and those that they call by a global name."""
    seen: set[int] = set()
    for _ in range(_DEEPEST_SEARCH):
        level = {id(x): x for x in found if type(x) is FunctionType and id(x) not in seen}
        level = {key: x for key, x in level.items() if not is_standard(x.__module__)}
        yield from level.values()
        seen |= level.keys()
        found = [x.__globals__.get(name) for x in level.values() for name in x.__code__.co_names]


def reads_frames(function: FunctionType) -> bool:
    return not {"f_locals", "getargvalues"}.isdisjoint(function.__code__.co_names)


def may_resize(function: FunctionType) -> bool:
    """Whether it may call `ndarray.resize` on its caller's arrays, which packages are trusted not to."""
    return "resize" in function.__code__.co_names and package_of(function.__code__.co_filename) is None


def can_tell_callers(function: FunctionType) -> bool:
    """Whether it may notice that its caller is not the plain function."""
    return reads_frames(function) or may_resize(function)
