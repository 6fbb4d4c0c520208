"""Growable lists of rows."""

from __future__ import annotations

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import c, word

_MOST_ROWS = 1 << 44  # more than any memory holds, and few enough that their size in bytes cannot overflow


def new(frame: int, kinds: int, width: int, holds_references: int) -> int:
    rows: int = c.calloc(at.HEADER, 1)
    if not rows:
        return frames.out_of_memory(frame)
    word[rows + at.COUNT] = 1
    word[rows + at.ROW_KINDS] = kinds
    word[rows + at.ROW_WORDS] = width
    word[rows + at.ROWS_HOLD_REFERENCES] = holds_references
    return rows


def reserve(frame: int, rows: int, count: int) -> int:
    """Rows without fields get a word too, so that no list is longer than Python's could be."""
    room = word[rows + at.ROW_ROOM]
    if count <= room:
        return 1
    if count > _MOST_ROWS:
        return frames.out_of_memory(frame)
    room = max(count, room + (room >> 1) + 8)
    moved = c.realloc(word[rows + at.ROWS], 8 * max(word[rows + at.ROW_WORDS], 1) * room)
    if not moved:
        return frames.out_of_memory(frame)
    word[rows + at.ROWS] = moved
    word[rows + at.ROW_ROOM] = room
    return 1


def truncate(frame: int, rows: int, length: int) -> None:
    if length < word[rows + at.ROW_COUNT]:
        frames.release_rows(frame, rows, length, word[rows + at.ROW_COUNT])
        word[rows + at.ROW_COUNT] = length
