"""The intrinsics of the run-time subset. They mean something only to `translate`, and cannot be run.

Every value is a signed 64-bit word; addresses and Python objects are words too. `//` and `%` truncate, as in C.
A string stands for the address of its bytes, and a function for its address. A variable that is assigned in one
place only must be assigned on every path to its uses.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from jitfront.records import NamedTuple

Routine = TypeVar("Routine", bound=Callable[..., Any])

INLINED: set[Callable[..., Any]] = set()
OPTIMISED: set[Callable[..., Any]] = set()


class Intrinsic(NamedTuple):
    name: str


class Static(NamedTuple):
    words: int


def static(words: int) -> Any:
    """At module level: the address of zeroed memory that lasts as long as the process."""
    return Static(words)


def inline(routine: Routine) -> Routine:
    """Have the run-time's own calls of a function replaced by its body."""
    INLINED.add(routine)
    return routine


def optimised(routine: Routine) -> Routine:
    """Have LLVM optimise a routine that hot code calls. Its unit must have no `static` memory."""
    OPTIMISED.add(routine)
    return routine


# Memory: `word[address]`, or `word[address, index]` for an element of an array.
word: Any = Intrinsic("word")
int32: Any = Intrinsic("int32")
byte: Any = Intrinsic("byte")

# Symbols: `c.name(...)` calls one, and `c.name` is its address.
c: Any = Intrinsic("c")  # of the C library or Python; the result is a word, if there is one
c_int: Any = Intrinsic("c_int")  # likewise, but the result is a C int
provided: Any = Intrinsic("provided")  # by `process.py`

stack: Any = Intrinsic("stack")  # (constant number of words) -> their address, until the function returns
call: Any = Intrinsic("call")  # (address of a function, *arguments)
as_double: Any = Intrinsic("as_double")  # (word) -> an argument for a C function that takes a double

# Sequentially consistent. Each returns what the address held before.
atomic_load: Any = Intrinsic("atomic_load")  # (address)
atomic_add: Any = Intrinsic("atomic_add")  # (address, amount)
atomic_swap: Any = Intrinsic("atomic_swap")  # (address, value)
