"""The text of the file that a code object came from."""

from __future__ import annotations

import linecache
import weakref
from types import CodeType
from typing import Any

_kept: dict[int, str] = {}


def text_of(code: CodeType, namespace: dict[str, Any] | None) -> str:
    """Empty if there is none. `namespace` is the function's globals, whose loader may have it."""
    return _kept[id(code)] if id(code) in _kept else "".join(linecache.getlines(code.co_filename, namespace))


def keep_text(code: CodeType, text: str) -> None:
    """For code that will only be read later, when its file may have been edited."""
    if id(code) not in _kept:
        weakref.finalize(code, _kept.pop, id(code), None).atexit = False
        _kept[id(code)] = text
