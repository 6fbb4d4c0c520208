"""Growable lists of rows. A block has spare room at both ends, so a list also serves as a queue or a deque."""

from __future__ import annotations

from jitfront.codegen.runtime import frames
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import byte, c, word

_MOST_ROWS = 1 << 44  # more than any memory holds, and few enough that their size in bytes cannot overflow


def new_spare(frame: int, words: int) -> int:
    """A list as `frames.free_list` would leave it, in place of the latest spare one, if there is any.

    Its first block follows its header, so a list display needs no other.
    """
    if word[frame + at.SPARE_LISTS]:
        frames.free_spare_list(frame)
    rows: int = c.malloc(at.LIST_HEADER + 8 * words)
    if not rows:
        return frames.out_of_memory(frame)
    c.memset(rows, 0, at.LIST_HEADER)
    word[rows + at.NEXT_SPARE] = word[frame + at.SPARE_LISTS]
    word[rows + at.ROWS] = rows + at.LIST_HEADER
    word[rows + at.ROWS_BLOCK] = rows + at.LIST_HEADER
    word[rows + at.ROW_ROOM] = words
    return rows


def reserve(frame: int, rows: int, count: int) -> int:
    """Rows without fields get a word too, so that no list is longer than Python's could be."""
    room = word[rows + at.ROW_ROOM]
    if count <= room:
        return 1
    if count > _MOST_ROWS:
        return frames.out_of_memory(frame)
    room = max(count, room + (room >> 1) + 3)  # malloc rounds up to an odd number of words
    block = word[rows + at.ROWS_BLOCK]
    if block != word[rows + at.ROWS]:
        c.memmove(block, word[rows + at.ROWS], 8 * frames.row_words(rows) * word[rows + at.ROW_COUNT])
        word[rows + at.ROWS] = block
    is_first = block == rows + at.LIST_HEADER
    moved = c.realloc(0 if is_first else block, 8 * max(frames.row_words(rows), 1) * room)
    if not moved:
        return frames.out_of_memory(frame)
    if is_first:
        c.memcpy(moved, block, 8 * frames.row_words(rows) * word[rows + at.ROW_COUNT])
    word[rows + at.ROWS] = moved
    word[rows + at.ROWS_BLOCK] = moved
    word[rows + at.ROW_ROOM] = room
    return 1


def splice(frame: int, rows: int, start: int, stop: int, count: int) -> int:
    """Drop the rows from `start` to `stop`, and leave `count` in their place for the caller to write.

    The rows on the shorter side move. Returns one more than their number, or 0 if there is no memory.
    """
    size = 8 * frames.row_words(rows)
    growth, after = count - (stop - start), word[rows + at.ROW_COUNT] - stop
    moves_front = start < after and size
    if moves_front:
        if word[rows + at.ROWS] - word[rows + at.ROWS_BLOCK] < size * growth and not _move_up(frame, rows, growth):
            return 0
    elif stop + after + growth > word[rows + at.ROW_ROOM] and not reserve(frame, rows, stop + after + growth):
        return 0
    if frames.holds_references(rows):
        frames.release_rows(frame, rows, start, stop)
    first = word[rows + at.ROWS]
    word[rows + at.ROW_COUNT] += growth
    if not growth:
        return 1
    if moves_front:
        if start:
            c.memmove(first - size * growth, first, size * start)
        word[rows + at.ROWS] = first - size * growth
        word[rows + at.ROW_ROOM] += growth
    elif after:
        c.memmove(first + size * (start + count), first + size * stop, size * after)
    moved: int = start if moves_front else after
    return 1 + moved


def _move_up(frame: int, rows: int, least: int) -> int:
    """Make room before the first row. As much is left after the last, or each end would keep taking it."""
    count, size = word[rows + at.ROW_COUNT], 8 * frames.row_words(rows)
    spare = least + (count >> 2) + 2
    if not reserve(frame, rows, count + 2 * spare):
        return 0
    first = word[rows + at.ROWS]
    c.memmove(first + size * spare, first, size * count)
    word[rows + at.ROWS] = first + size * spare
    word[rows + at.ROW_ROOM] -= spare
    return 1


def retain_rows(frame: int, rows: int, start: int, count: int) -> None:
    width = frames.row_words(rows)
    for column in range(width):
        kind = byte[frames.row_kinds(rows), column]
        for row in range(start, start + count if kind != at.PLAIN_WORD else start):
            value = word[word[rows + at.ROWS], width * row + column]
            if value and kind == at.OBJECT_WORD:
                frames.retain_object(frame, value)
            elif value:
                word[value + at.COUNT] += 1
