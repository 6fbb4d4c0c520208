"""Says where and why something does not compile, in the user's own terms."""

from __future__ import annotations

import itertools
import os
import re
import sys
from typing import Any

import numpy as np

from jitfront.errors import CompileError
from jitfront.ir.graph import Location
from jitfront.ir.types import scalar_type
from jitfront.specialise.context import Context
from jitfront.specialise.registry import name_of
from jitfront.specialise.values import Abstract, Const

_SYMBOLS = dict(
    zip(
        "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift eq ne lt le gt ge".split(),
        "+ - * / // % ** @ & | ^ << >> == != < <= > >=".split(),
    )
)
_REWORDINGS = {
    r"\ba (?=[aeioAEIO]|8-d|n[dp])": "an ",
    r"\(\) with (?=.* must be known)": "(): ",
    r"(\(\) with the argument '\w+') of \w+\(\)": r"\1",  # the library's own function
    r"__getitem__ of": "indexing",
    r"__setitem__ of": "assigning to an item of",
    r"__(\w+)__ of": r"\1() of",
    r"(\w+)\.__getattr(ibute)?__": r"an attribute that a \1 computes",
    r"to specialise": "to compile",
    # Some reasons are whole clauses.
    r"^(?=it takes|the (keys|types) |this iterator|what this loop|a dict changes|\w+ (\w+ )?c(an|ould )not)": (
        "this, since "
    ),
}
_OUR_FOLDER = os.path.dirname(os.path.dirname(sys._getframe().f_code.co_filename)) + os.sep
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\]([^/\\]+)")


def package_of(file: str) -> str | None:
    """The installed package that a file belongs to."""
    return found[1] if (found := _INSTALLED.search(file)) else None


def is_ours(file: str) -> bool:
    """Such as the wrapper that `grad` makes."""
    return file.startswith(_OUR_FOLDER)


def blame(ctx: Context, reason: str, called: Abstract | None = None) -> tuple[str, list[Location]]:
    """The reason, and the user's lines that led to it, innermost first. Another's package is not the user's."""
    places = [Location(at.activation.cfg.code.co_filename, at.line) for at in ctx.user_positions()]
    places = [place for place in places if not is_ours(place.file)] or places
    own = (None, package_of(places[-1].file))
    theirs = list(itertools.takewhile(lambda place: package_of(place.file) not in own, places))
    if theirs:
        return f"the code of {package_of(theirs[-1].file)} that this line calls", places[len(theirs) :]
    if isinstance(called, Const) and "()" not in reason and (name := name_of(called.value)).startswith("numpy."):
        reason = f"{name}() with {reason}"
    return reworded(reason), places


def refusal(ctx: Context, reason: str, called: Abstract | None = None) -> CompileError:
    reason, (place, *callers) = blame(ctx, reason, called)
    return CompileError(f"cannot compile {reason}", *place, callers=callers)


def reworded(reason: str) -> str:
    """Reasons are put together from parts, which know neither their neighbours nor Python's syntax."""
    reason = re.sub(r"(?<=operator `)\w+", lambda name: _SYMBOLS.get(name[0].rstrip("_"), name[0]), reason)
    for pattern, replacement in _REWORDINGS.items():
        reason = re.sub(pattern, replacement, reason)
    return reason


def kind_of(example: Any) -> str:
    """What to call an argument or a global that only Python can take."""
    if type(example) is int:
        return "int past 64 bits"
    if type(example) is not np.ndarray:
        return name_of(type(example))
    if not example.dtype.isnative or not example.flags.aligned:
        return "unaligned array" if example.dtype.isnative else "byte-swapped array"
    if scalar_type(example.dtype):
        return "writeable array whose elements overlap"
    kinds = {"V": "structured", "U": "string", "S": "string", "T": "string"}
    return f"{kinds.get(example.dtype.kind, example.dtype)} array"
