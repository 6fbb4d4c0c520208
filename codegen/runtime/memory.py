"""The allocator of buffers, which NumPy also uses for the arrays that we hand over. It needs no GIL."""

from __future__ import annotations

from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime.machine import atomic_swap, c, inline, static, word
from jitfront.codegen.system import routines as system

MALLOC_ALIGNMENT, ALIGNED_FROM = 16, 1 << 10
SPARE_FROM, KEPT_FROM = 1 << 10, 1 << 16
HUGE_PAGES_FROM = 1 << 22
LAZILY_ZEROED_FROM = 1 << 25
MOST_KEPT_BLOCKS, MOST_KEPT_BYTES = 16, 1 << 28
SPARE_CHAINS, MOST_SPARE_BYTES = 61, 1 << 26

# Freed blocks, oldest first; each holds its capacity in its first word. Nobody waits for the lock: a thread that
# finds it taken goes to malloc, so a fork at any moment is harmless.
kept = static(MOST_KEPT_BLOCKS)
kept_count = static(1)
kept_bytes = static(1)
lock = static(1)

# Many blocks of one size, such as a list's arrays or a gradient's tape, are freed together. malloc would give their
# pages back to the system, and the next call would fault each in again. So those that are too small or too many to be
# kept wait in a chain for their exact capacity, linked by their second words.
spares = static(SPARE_CHAINS)
spare_bytes = static(1)


def allocate(size: int, prefix: int, zeroed: int) -> int:
    """The header, counted once, of `size` new bytes with `prefix`, a multiple of 16, before it; or 0."""
    alignment = 64 if size >= ALIGNED_FROM else MALLOC_ALIGNMENT
    capacity = prefix + at.HEADER + size + alignment - MALLOC_ALIGNMENT
    block = 0
    if capacity >= SPARE_FROM:
        if capacity < KEPT_FROM:
            grain = _grain(capacity)
            capacity = (capacity + grain - 1) & -grain
        block = _reuse(capacity, zeroed and size >= LAZILY_ZEROED_FROM)
    if block:
        capacity = word[block]
    else:
        is_cleared = zeroed and capacity >= SPARE_FROM  # calloc is slow for small blocks
        block = c.calloc(capacity, 1) if is_cleared else c.malloc(capacity)
        if not block:
            return 0
        if capacity >= HUGE_PAGES_FROM:
            system.ask_for_huge_pages(block, capacity)
        zeroed = zeroed and not is_cleared
    if zeroed:
        c.memset(block, 0, capacity)
    header = (block + prefix + alignment - 1) & -alignment
    word[header + at.COUNT] = 1
    word[header + at.ROOT_OBJECT] = 0
    word[header + at.BLOCK] = block
    word[header + at.CAPACITY] = capacity
    word[header + at.LENT] = 0
    word[header + at.ROW_LAYOUT] = 0
    return header


def _grain(capacity: int) -> int:
    """What a small capacity is rounded up to a multiple of, so that a slowly changing size finds its last block."""
    grain = SPARE_FROM >> 5
    while capacity >= grain << 5:
        grain <<= 1
    return grain


def _reuse(capacity: int, must_be_fresh: int) -> int:
    """A kept block that fits. If there is none, as much is freed as the caller is about to ask malloc for."""
    if atomic_swap(lock, 1):
        return 0
    block = 0
    for index in range(word[kept_count] - 1 if capacity >= KEPT_FROM else -1, -1, -1):
        spare = word[word[kept, index]] - capacity
        if spare >= 0 and spare <= capacity >> 3 and not must_be_fresh:
            block = _take(index)
            break
    chain = _chain(capacity)
    if not block and word[chain] and word[word[chain]] == capacity and not must_be_fresh:
        block = _take_spare(chain)
    if not block and capacity >= KEPT_FROM:
        _shrink(max(word[kept_bytes] - capacity, 0))
        _shrink_spares(max(word[spare_bytes] - capacity, 0), capacity)
    elif not block:  # or sizes that never come again would pile up
        _free_spare(capacity - _grain(capacity - 1))
        _free_spare(capacity + _grain(capacity))
        if word[spare_bytes] > KEPT_FROM:
            _shrink_spares(word[spare_bytes] - capacity, capacity)
    atomic_swap(lock, 0)
    return block


def _take(index: int) -> int:
    block: int = word[kept, index]
    word[kept_count] -= 1
    word[kept_bytes] -= word[block]
    c.memmove(kept + 8 * index, kept + 8 * index + 8, 8 * (word[kept_count] - index))
    return block


def _shrink(most_bytes: int) -> None:
    while word[kept_bytes] > most_bytes:
        c.free(_take(0))


@inline
def _chain(capacity: int) -> int:
    address: int = spares + 8 * (capacity % SPARE_CHAINS)
    return address


def _take_spare(chain: int) -> int:
    block: int = word[chain]
    word[chain] = word[block, 1]
    word[spare_bytes] -= word[block]
    return block


def _free_spare(capacity: int) -> None:
    chain = _chain(capacity)
    if word[chain] and word[word[chain]] == capacity:
        c.free(_take_spare(chain))


def _add_spare(block: int) -> None:
    chain = _chain(word[block])
    while word[chain] and word[word[chain]] != word[block]:
        c.free(_take_spare(chain))
    word[block, 1] = word[chain]
    word[chain] = block
    word[spare_bytes] += word[block]
    if word[spare_bytes] > MOST_SPARE_BYTES:
        _shrink_spares(MOST_SPARE_BYTES, word[block])


def _shrink_spares(most_bytes: int, in_use: int) -> None:
    """The chain for the capacity `in_use` comes last."""
    for step in range(SPARE_CHAINS):
        if word[spare_bytes] <= most_bytes:
            break
        chain = _chain(in_use + 1 + step)
        while word[chain] and word[spare_bytes] > most_bytes:
            c.free(_take_spare(chain))


def free(header: int) -> None:
    block = word[header + at.BLOCK]
    capacity = word[header + at.CAPACITY]
    if capacity < SPARE_FROM or capacity > MOST_KEPT_BYTES or atomic_swap(lock, 1):
        c.free(block)
        return
    word[block] = capacity
    if capacity < KEPT_FROM:
        _add_spare(block)
    else:
        _shrink(MOST_KEPT_BYTES - capacity)
        if word[kept_count] == MOST_KEPT_BLOCKS:
            _add_spare(_take(0))
        word[kept, word[kept_count]] = block
        word[kept_count] += 1
        word[kept_bytes] += capacity
    atomic_swap(lock, 0)


def free_kept() -> None:
    """For a library that is being unloaded."""
    if not atomic_swap(lock, 1):
        _shrink(0)
        _shrink_spares(0, 0)
        atomic_swap(lock, 0)


# NumPy's memory handler (NEP 49)


def _lend(size: int, zeroed: int) -> int:
    header = allocate(size, 0, zeroed)
    if not header:
        return 0
    word[header + at.COUNT] = 0
    return header + at.HEADER


def numpy_malloc(context: int, size: int) -> int:
    return _lend(size, 0)


def numpy_calloc(context: int, count: int, itemsize: int) -> int:
    return _lend(count * itemsize, 1)


def numpy_realloc(context: int, data: int, size: int) -> int:
    moved = _lend(size, 0)
    if moved and data:
        header = data - at.HEADER
        c.memcpy(moved, data, min(size, word[header + at.BLOCK] + word[header + at.CAPACITY] - data))
        numpy_free(context, data, 0)
    return moved


def numpy_free(context: int, data: int, size: int) -> None:
    if not data:
        return
    header = data - at.HEADER
    if word[header + at.COUNT]:
        word[header + at.LENT] = 0  # resized under a running graph, which will free it
    else:
        free(header)
