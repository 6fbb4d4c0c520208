"""The callable object in front of a function's executables. A warm call runs no Python frame.

LLVM is not imported until the first call.
"""

from __future__ import annotations

import inspect
import struct
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from jitfront.codegen import startup
from jitfront.codegen.interruptions import compilation, may_compile
from jitfront.codegen.system import support
from jitfront.records import NamedTuple

if TYPE_CHECKING:
    from jitfront.codegen.executable import Executable

if not support.UNSUPPORTED:
    from jitfront.codegen import entry_types

if TYPE_CHECKING or support.UNSUPPORTED:

    class _Counter:
        __slots__ = ()

    class _Vectorcall: ...

else:
    _Counter, _Vectorcall = entry_types.Counter, entry_types.Vectorcall


class Variants(_Counter):
    """The executables of one definition, in the order in which they are tried."""

    __slots__ = ("_records", "__dict__", "__weakref__")  # noqa: RUF023 - native code reads the first

    hits: int
    """How many calls an executable has served."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        self.replace(())
        return self

    def replace(self, executables: Iterable[Executable]) -> None:
        """Calls that are under way finish with the executables that they started with."""
        self._records = tuple(executable.record for executable in executables)


class Instead(NamedTuple):
    """From `on_miss`: what the entry is to call with the same arguments, with no frame of ours in between."""

    function: Any


class Entry(_Vectorcall):
    """Binds a call's arguments and tries the variants. A subclass says in `on_miss` what happens if none fits."""

    __slots__ = ("_native_state",)

    _vectorcall: int

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Python withholds the vectorcall flag from a class that defines `__call__`. Ours only serves the first call.
        if cls.__call__ is Entry.__call__ and not support.UNSUPPORTED:
            entry_types.allow_vectorcall(cls)

    def __init__(self, function: FunctionType, variants: Variants, cache: bool = True) -> None:
        """`cache` says whether the first call may use the disk cache for the code that binds arguments."""
        if type(function) is not FunctionType or not isinstance(variants, Variants):
            raise TypeError("an entry needs a Python function and its variants")
        self._native_state = _state(function, variants, cache)
        self._vectorcall = _native_entry

    def on_miss(self, bound: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of a call that no variant took. `bound` holds the function and a value for each parameter."""
        return Instead(bound[0])

    def expect_miss(self) -> None:
        """Get ready for `on_miss`. The first call in a process has time for this while the entry is compiled."""

    def without_native_code(self, obstacle: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of a call that cannot even be bound natively. With no `obstacle`, a later call can."""
        return self._native_state[0](*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not (_native_entry or _obstacle) and may_compile():
            _load_native_entry(self._native_state[-1], self.expect_miss)
        if not _native_entry:
            return self.without_native_code(_obstacle, args, kwargs)
        self._vectorcall = _native_entry
        return entry_types.call_natively(self, args, kwargs)

    def _read_signature(self) -> None:
        """Native code calls this when the function has another `__code__`."""
        function, variants, *_, cache = self._native_state
        self._native_state = _state(function, variants, cache)


def _state(function: FunctionType, variants: Variants, cache: bool) -> tuple[Any, ...]:
    code = function.__code__
    named = code.co_argcount + code.co_kwonlyargcount
    stars = [bool(code.co_flags & flag) for flag in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)]
    signature = struct.pack("6n", code.co_posonlyargcount, code.co_argcount, named, *stars, named + sum(stars))
    return function, variants, code, code.co_varnames, signature, Instead, cache


_ENTER = "jf.calls.enter"
_native_entry, _obstacle = 0, ""


@compilation
def _load_native_entry(cache: bool, meanwhile: Callable[[], None]) -> None:
    global _native_entry, _obstacle
    try:
        startup.require_native_code()
        with support.needed("loading the run-time"):
            from jitfront.codegen import linker

            if linker.prepare(_ENTER, cache):
                meanwhile()
            _native_entry = linker.address_of(_ENTER, cache)
    except support.NoNativeCode as error:
        _obstacle = str(error)
