"""The errors and warnings that users see."""

from __future__ import annotations

import linecache
from typing import Any

_DEFAULT_HINT = "change this line, or drop fullgraph=True to run it in Python"


class CompileError(Exception):
    """Under `fullgraph=True`: the function cannot run without Python."""

    def __init__(self, reason: str, file: str, line: int, hint: str = _DEFAULT_HINT) -> None:
        self.reason, self.file, self.line, self.hint = reason, file, line, hint
        text = linecache.getline(file, line).strip()
        source = f"    {text:.200}\n" if text else ""
        super().__init__(f'{reason}\n  File "{file}", line {line}\n{source}  Hint: {hint}')

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.file, self.line, self.hint)


class SignatureError(TypeError, ValueError):
    """A call does not match the function's `input_signature`."""


class RecompileWarning(UserWarning):
    """A function keeps compiling again."""
