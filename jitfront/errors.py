"""The errors and warnings that users see."""

from __future__ import annotations

import linecache
import textwrap
from collections.abc import Sequence
from typing import Any

from jitfront.diagnostics.reasons import remedy_for

_WIDTH = 116
_MOST_CALLERS = 2


class CompileError(Exception):
    """Under `fullgraph=True`: the function cannot run without Python. The message takes under 12 lines."""

    def __init__(
        self, reason: str, file: str, line: int, hint: str | None = None, callers: Sequence[tuple[str, int]] = ()
    ) -> None:
        """`callers` are the places that led to a helper, innermost first."""
        hint = hint or f"{remedy_for(reason)}; or drop fullgraph=True, and this part runs in Python"
        self.reason, self.file, self.line, self.hint, self._callers = reason, file, line, hint, tuple(callers)
        lines = [" ".join(reason.split()), f'  File "{file}", line {line}']
        if text := linecache.getline(file, line).strip():
            lines.append(f"    {text:.200}")
        shown = callers if len(callers) <= _MOST_CALLERS else (callers[0], callers[-1])
        lines += [f'  Called from "{caller}", line {number}' for caller, number in shown]
        lines += textwrap.wrap(hint, _WIDTH, initial_indent="  Hint: ", subsequent_indent=" " * 8, max_lines=5)
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.file, self.line, self.hint, self._callers)


class SignatureError(TypeError, ValueError):
    """A call does not match the function's `input_signature`."""


class RecompileWarning(UserWarning):
    """A function keeps compiling again."""
