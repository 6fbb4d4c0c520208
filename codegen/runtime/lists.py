"""Growable lists of rows."""

from __future__ import annotations

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import c, word

_MOST_ROWS = 1 << 44  # more than any memory holds, and few enough that their size in bytes cannot overflow


def new(frame: int, kinds: int, width: int, holds_references: int) -> int:
    rows: int = c.calloc(at.LIST_HEADER, 1)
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
    block = word[rows + at.ROWS_BLOCK]
    if block != word[rows + at.ROWS]:
        c.memmove(block, word[rows + at.ROWS], 8 * word[rows + at.ROW_WORDS] * word[rows + at.ROW_COUNT])
        word[rows + at.ROWS] = block
    moved = c.realloc(block, 8 * max(word[rows + at.ROW_WORDS], 1) * room)
    if not moved:
        return frames.out_of_memory(frame)
    word[rows + at.ROWS] = moved
    word[rows + at.ROWS_BLOCK] = moved
    word[rows + at.ROW_ROOM] = room
    return 1


def remove(frame: int, rows: int, index: int) -> int:
    """The rows on its shorter side move, so a queue costs nothing for its length. Returns how many they are."""
    frames.release_rows(frame, rows, index, index + 1)
    first, size = word[rows + at.ROWS], 8 * word[rows + at.ROW_WORDS]
    word[rows + at.ROW_COUNT] -= 1
    after: int = word[rows + at.ROW_COUNT] - index
    if after <= index:
        c.memmove(first + size * index, first + size * (index + 1), size * after)
        return after
    c.memmove(first + size, first, size * index)
    word[rows + at.ROWS] = first + size
    word[rows + at.ROW_ROOM] -= 1
    return index


def rotate(rows: int, index: int, spare: int) -> int:
    """`spare` has room for a row. Returns how many others move."""
    size = 8 * word[rows + at.ROW_WORDS]
    place = word[rows + at.ROWS] + size * index
    count: int = word[rows + at.ROW_COUNT] - 1 - index
    c.memcpy(spare, place + size * count, size)
    c.memmove(place + size, place, size * count)
    c.memcpy(place, spare, size)
    return count


def truncate(frame: int, rows: int, length: int) -> None:
    if length < word[rows + at.ROW_COUNT]:
        frames.release_rows(frame, rows, length, word[rows + at.ROW_COUNT])
        word[rows + at.ROW_COUNT] = length
