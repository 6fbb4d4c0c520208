"""The table through which the library says what a callable means."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, TypeVar

from jitfront.helpers import WRAPPERS
from jitfront.records import NamedTuple, dataclass
from jitfront.specialise.packages import is_standard
from jitfront.specialise.values import Abstract, is_namedtuple

F = TypeVar("F", bound=Callable[..., Any])


class TailCall(NamedTuple):
    """What a rule returns to be replaced by another call. Unlike one by `ctx.call`, Python can resume inside it."""

    function: Abstract
    arguments: tuple[Abstract, ...]
    keywords: dict[str, Abstract]


class Construction(NamedTuple):
    """What a rule returns to have an instance initialised. Python can resume inside `__init__`, as in a `TailCall`."""

    initialise: TailCall  # whose first argument is the instance
    finish: Abstract  # is called with the instance and what `__init__` has returned


@dataclass(frozen=True, repr=False)
class Meaning:
    """The function of the library that stands for a callable."""

    target: Any
    function: Callable[..., Any]
    inlined: bool
    """Whether `function` is Python to compile, not a rule that takes the context and abstract values."""
    splits: bool | int
    """Whether it is applied to each option of a `Choice`; a number limits that to so many leading arguments."""
    leading: tuple[Any, ...] = ()
    shortcut: Callable[..., Abstract | None] | None = None

    @functools.cached_property
    def is_of_arrays(self) -> bool:
        """Whether it is a public function that works on arrays, as opposed to the language or an intrinsic."""
        home = str(getattr(self.function, "func", self.function).__module__).removeprefix("jitfront.library.")
        is_own = type(self.target) is FunctionType and self.target.__module__.startswith("jitfront.")
        return home.startswith(("arrays.", "numerics.", "dtypes.")) and not is_own

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(functools.partial(self.function, *self.leading))


MEANINGS: dict[int, Meaning] = {}
"""By `id`, since not every callable is hashable. `meaning_of` also finds those that are not loaded yet."""

SUBSCRIPTS: dict[int, Callable[..., Any]] = {}
"""For objects such as `np.mgrid`, by `id`: Python to compile in place of indexing them."""

LOADERS: list[Callable[[Callable[[], bool], str], None]] = []
"""`load_until(is_found, name)` adds to these tables, from modules that have not been imported yet."""


def meaning_of(target: Any) -> Meaning | None:
    if id(target) not in MEANINGS and not (type(target) is FunctionType and is_library(target.__module__)):
        is_known(target)  # which loads the module that describes it
    return MEANINGS.get(id(target))


def is_known(target: Any) -> bool:
    """Whether calling or indexing the object has a meaning."""

    def is_found() -> bool:
        return id(target) in MEANINGS or id(target) in SUBSCRIPTS

    if not is_found() and _may_be_known(target):
        for load_until in LOADERS:
            load_until(is_found, getattr(target, "__name__", ""))
    return is_found()


def _may_be_known(target: Any) -> bool:
    """False for what programs often use and the library never describes: a search in vain loads all of it."""
    cls = type(target)
    if issubclass(cls, type):
        is_generic = issubclass(target, BaseException) or is_namedtuple(target)
        return is_standard(str(target.__module__)) and not is_generic
    if cls in WRAPPERS or not (is_standard(str(cls.__module__)) or cls.__name__.startswith("cython_")):
        return False
    if callable(target) or cls in (GetSetDescriptorType, MemberDescriptorType):
        module = getattr(target, "__module__", None)
        return not isinstance(module, str) or is_standard(module)
    return cls.__module__.startswith("numpy.lib")


def _register(
    targets: tuple[Any, ...], inlined: bool, splits: bool | int, leading: tuple[Any, ...] = ()
) -> Callable[[F], F]:
    def add(function: F) -> F:
        for target in targets:
            MEANINGS[id(target)] = Meaning(target, function, inlined, splits, leading)
        return function

    return add


def rule(*targets: Any, splits: bool | int = True) -> Callable[[F], F]:
    """Give the targets a meaning as `function(ctx, *abstract arguments)`. A method is its descriptor.

    It returns an abstract value, a `TailCall`, or None for Python's None.
    """
    return _register(targets, False, splits)


def overload(*targets: Any, leading: tuple[Any, ...] = ()) -> Callable[[F], F]:
    """Give the targets a meaning as Python, which is compiled in their place. A call that does not bind falls back.

    The constants `leading` go before the call's own arguments, so that one function can serve several targets.
    """
    return _register(targets, True, True, leading)


def shortcut(*targets: Any) -> Callable[[F], F]:
    """Give the targets, which already have overloads, a quick way round interpreting those for common calls.

    `function(ctx, arguments)` gives just what the overload would for a call without keywords, or else None.
    """

    def add(function: F) -> F:
        for target in targets:
            MEANINGS[id(target)] = replace(MEANINGS[id(target)], shortcut=function)
        return function

    return add


def subscript(target: Any) -> Callable[[F], F]:
    """Give `target[index]` a meaning as Python."""

    def add(function: F) -> F:
        SUBSCRIPTS[id(target)] = function  # an import that Ctrl-C cut short is run again
        return function

    return add


def intrinsic(function: Callable[..., Any], splits: bool = True) -> Callable[..., Any]:
    """Make a rule that the library's own Python can call."""

    @functools.wraps(function)
    def marker(*arguments: Any, **keywords: Any) -> Any:
        raise RuntimeError(f"{function.__name__} only exists in compiled code")

    rule(marker, splits=splits)(function)
    return marker


def unsplit_intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """One that takes a `Choice` as it is."""
    return intrinsic(function, splits=False)


def is_library(module: str | None) -> bool:
    return (module or "").startswith("jitfront.library.")
