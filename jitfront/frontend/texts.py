"""The text from which a code object is read. Once it has been relied on, edits of the file no longer count."""

from __future__ import annotations

import linecache
import weakref
from types import CodeType
from typing import Any

_kept: dict[int, list[str]] = {}  # by the code's `id`


def text_of(code: CodeType, namespace: dict[str, Any] | None) -> str:
    """Empty if there is none. `namespace` is the function's globals, whose loader may have it."""
    return "".join(_kept[id(code)] if id(code) in _kept else linecache.getlines(code.co_filename, namespace))


def keep_text(code: CodeType, namespace: dict[str, Any] | None) -> None:
    if id(code) not in _kept:
        weakref.finalize(code, _kept.pop, id(code), None).atexit = False
        _kept[id(code)] = linecache.getlines(code.co_filename, namespace)
