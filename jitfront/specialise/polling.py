"""The run-time half of `watching.py`. It is apart so that a variant from disk can poll without the specialiser."""

from __future__ import annotations

from typing import Any

from jitfront.ir.fold import peek
from jitfront.specialise.sources import MISSING


def has_changed(*reads: tuple[Any, ...]) -> bool:
    for kind, holder, key, before in reads:
        now = len(holder) if kind == "length" else peek(kind, holder, key, MISSING)
        by_value = type(now) is type(before) and type(now) in (int, float, str)
        if now is not before and not (by_value and now == before):
            return True
    return False
