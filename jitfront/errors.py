"""The errors and warnings that users see."""

from __future__ import annotations

import linecache
import textwrap
from collections.abc import Sequence
from typing import Any

from jitfront.diagnostics.reasons import Diagnostic

_WIDTH = 116
_MOST_CALLERS = 2


class CompileError(Exception):
    """Under `fullgraph=True`: the function cannot run without Python. The message takes under 12 lines."""

    def __init__(self, why: Diagnostic, file: str, line: int, callers: Sequence[tuple[str, int]] = ()) -> None:
        """`callers` are the places that led to a helper, innermost first."""
        self.reason, self.code, self.hint, self.file, self.line = str(why), why.code, why.hint, file, line
        lines = [f"{' '.join(self.reason.split())} [{self.code}]", f'  File "{file}", line {line}']
        if text := linecache.getline(file, line).strip():
            lines.append(f"    {text:.200}")
        shown = callers if len(callers) <= _MOST_CALLERS else (callers[0], callers[-1])
        lines += [f'  Called from "{caller}", line {number}' for caller, number in shown]
        lines += textwrap.wrap(self.hint, _WIDTH, initial_indent="  Hint: ", subsequent_indent=" " * 8)
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[Any, ...]:
        """The message travels as text, since the fields of a reason may not pickle."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class GradientError(CompileError, TypeError):
    """A function has no gradient as it is written, or as it is called."""


class MappingError(CompileError, ValueError):
    """The axes of a `vmap` do not fit its arguments or results, or it writes to what it does not map."""


class SignatureError(TypeError, ValueError):
    """A call does not match the function's `input_signature`."""


class RecompileWarning(UserWarning):
    """A function keeps compiling again."""
