"""Records: their memory, their objects, and the collector of their cycles.

No record outlives its call, so each call has a heap of its own, which needs no lock. The rest of the run-time reaches
these routines only through that heap, so a program without records does not compile them.
"""

from __future__ import annotations

from jitfront.codegen.runtime import attributes, boxes, frames, materialise, memory
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import byte, c, c_int, call, inline, optimised, stack, word
from jitfront.codegen.system import routines as system

FIRST_CHUNK, CHUNK, FEW_BYTES = 3 << 8, 7 << 13, 1 << 12
DEEPEST = 32  # past this, freeing and filling wait for the outermost record, so a long chain takes no stack
MANY_BYTES = 1 << 20  # past this, all linked records that are consumed wait, so that their chunks empty in turn
FEW_WORDS = 24
_SETTER_SLOT = 55  # Py_tp_descr_set
TRIMS = 32  # how often a heap is searched for empty chunks while it is consumed

# A chunk is a buffer that starts with these words. Its cells follow, and those that are free have no layout.
NEXT_CHUNK, CELL_BYTES, CELLS_END, CELLS = range(at.HEADER, at.HEADER + 32, 8)
LINK = at.RECORD_OBJECT  # chains the cells that are free, and the records that wait for something
ITEMS, COUNT, ROOM = range(0, 24, 8)  # of a stack


def open_heap(frame: int) -> int:
    heap: int = c.calloc(at.HEAP_BYTES, 1)
    if not heap:
        return frames.out_of_memory(frame)
    word[heap + at.HEAP_FREE] = _free
    word[heap + at.HEAP_BOX] = _box
    word[heap + at.HEAP_FORGET] = _forget
    word[heap + at.HEAP_CLOSE] = _close
    word[frame + at.HEAP] = heap
    return heap


def refill(frame: int, pool: int) -> int:
    """Give the pool a free cell. Returns 0 if there is no memory."""
    heap = word[frame + at.HEAP]
    head = heap + at.HEAP_POOLS + 8 * pool
    if pool >= at.CYCLIC_POOLS and word[heap + at.HEAP_CYCLIC_SIZE] > word[heap + at.HEAP_COLLECT_AT] + CHUNK:
        # All collections take linear time, since between two the records that last can grow several times over.
        freed = _collect(frame)
        word[heap + at.HEAP_COLLECT_AT] = (word[heap + at.HEAP_CYCLIC_SIZE] - freed) * (2 if freed else 4)
        if word[head]:
            return 1
    size = FIRST_CHUNK if word[heap + at.HEAP_SIZE] < FEW_BYTES else CHUNK
    chunk = memory.allocate(size, 0, 0)
    if not chunk:
        return frames.out_of_memory(frame)
    word[heap + at.HEAP_SIZE] += size
    chain = heap + at.HEAP_CHUNKS
    if pool >= at.CYCLIC_POOLS:
        word[heap + at.HEAP_CYCLIC_SIZE] += size
        chain = heap + at.HEAP_CYCLIC_CHUNKS
    word[chunk + NEXT_CHUNK] = word[chain]
    word[chain] = chunk
    step = _cell_bytes(pool)
    end = chunk + CELLS + (at.HEADER + size - CELLS) // step * step
    word[chunk + CELL_BYTES] = step
    word[chunk + CELLS_END] = end
    cell = chunk + CELLS
    word[head] = cell
    while cell < end:
        word[cell + at.RECORD_LAYOUT] = 0
        word[cell + LINK] = cell + step
        cell += step
    word[end - step + LINK] = 0
    return 1


@inline
def _cell_bytes(pool: int) -> int:
    return at.RECORD_FIELDS + 8 * (pool % at.CYCLIC_POOLS)


@inline
def _layout(record: int) -> int:
    layout: int = word[record + at.RECORD_LAYOUT] - at.IS_RECORD
    return layout


@inline
def _is_cyclic(record: int) -> int:
    pool: int = word[_layout(record) + at.LAYOUT_POOL]
    return pool >= at.CYCLIC_POOLS


def _close(frame: int) -> None:
    """At the end of the call, when only cycles can be left."""
    heap = word[frame + at.HEAP]
    _collect(frame)
    _free_chunks(word[heap + at.HEAP_CHUNKS])
    _free_chunks(word[heap + at.HEAP_CYCLIC_CHUNKS])
    c.free(word[heap + at.HEAP_BOXED + ITEMS])
    c.free(word[heap + at.HEAP_UNFILLED + ITEMS])
    c.free(heap)


def _free_chunks(chunk: int) -> None:
    while chunk:
        following = word[chunk + NEXT_CHUNK]
        memory.free(chunk)
        chunk = following


# Freeing


@optimised
def _free(frame: int, record: int) -> None:
    """Its count has reached 0."""
    heap = word[frame + at.HEAP]
    if word[record + at.RECORD_OBJECT]:
        frames.release_object(frame, word[record + at.RECORD_OBJECT])
    if not word[_layout(record) + at.LAYOUT_COUNTED]:
        _recycle(heap, record)
        return
    if word[heap + at.HEAP_FREEING] == DEEPEST:
        word[record + LINK] = word[heap + at.HEAP_DYING]
        word[heap + at.HEAP_DYING] = record
        return
    word[heap + at.HEAP_FREEING] += 1
    while record:
        _release_fields(frame, record)
        _recycle(heap, record)
        record = word[heap + at.HEAP_DYING] if word[heap + at.HEAP_FREEING] == 1 else 0
        if record:
            word[heap + at.HEAP_DYING] = word[record + LINK]
    word[heap + at.HEAP_FREEING] -= 1


@inline
def _recycle(heap: int, record: int) -> None:
    head = heap + at.HEAP_POOLS + 8 * word[_layout(record) + at.LAYOUT_POOL]
    word[record + at.RECORD_LAYOUT] = 0
    word[record + LINK] = word[head]
    word[head] = record


@inline
def _release_fields(frame: int, record: int) -> None:
    layout = _layout(record)
    frames.release_words(frame, record + at.RECORD_FIELDS, layout + at.LAYOUT_KINDS, word[layout + at.LAYOUT_COUNTED])


# Cycles


def _collect(frame: int) -> int:
    """Free the records that only cycles hold, by trial deletion. Returns their size in bytes.

    Each record that may be on a cycle takes its references off the counts. What still has a count is held from outside,
    and puts its references back, as does all that is reached in this way.
    """
    heap = word[frame + at.HEAP]
    everything = _records_in(frame, word[heap + at.HEAP_CYCLIC_CHUNKS])
    record = everything
    while record:
        _recount(heap, record, -1)
        record = word[record + LINK]
    while everything:
        record = everything
        everything = word[record + LINK]
        word[record + LINK] = 0
        if word[record + at.COUNT]:
            _reach(heap, record)
    while word[heap + at.HEAP_REACHED]:
        record = word[heap + at.HEAP_REACHED]
        word[heap + at.HEAP_REACHED] = word[record + LINK]
        word[record + LINK] = 0
        _recount(heap, record, 1)
    return _free_unreached(frame)


@optimised
def _records_in(frame: int, chunk: int) -> int:
    """All of them, as a chain. Only at the end of a call can they have objects, which they give up."""
    chain = 0
    while chunk:
        cell = chunk + CELLS
        while cell < word[chunk + CELLS_END]:
            if word[cell + at.RECORD_LAYOUT]:
                if word[cell + at.RECORD_OBJECT]:
                    frames.release_object(frame, word[cell + at.RECORD_OBJECT])
                word[cell + LINK] = chain
                chain = cell
            cell += word[chunk + CELL_BYTES]
        chunk = word[chunk + NEXT_CHUNK]
    return chain


@inline
def _reach(heap: int, record: int) -> None:
    word[record + LINK] = word[heap + at.HEAP_REACHED]
    word[heap + at.HEAP_REACHED] = record


@optimised
def _recount(heap: int, holder: int, change: int) -> None:
    """Add 1 or -1 to the count of each thing that it holds.

    Lists and the other records pass that on when they lose their last reference, or get it back. Their types bound how
    deeply they nest.
    """
    words = holder + at.RECORD_FIELDS
    rows = 1
    if word[holder + at.RECORD_LAYOUT] & at.IS_RECORD:
        kinds = _layout(holder) + at.LAYOUT_KINDS
        width = word[_layout(holder) + at.LAYOUT_COUNTED]
    elif word[holder + at.ROW_LAYOUT] and frames.holds_references(holder):
        words = word[holder + at.ROWS]
        rows = word[holder + at.ROW_COUNT]
        kinds = frames.row_kinds(holder)
        width = frames.row_words(holder)
    else:
        return
    for row in range(rows):
        for place in range(width):
            held = word[words, row * width + place]
            if held and byte[kinds, place] == at.COUNTED_WORD:
                word[held + at.COUNT] += change
                if word[held + at.COUNT] == (change > 0):
                    if not word[held + at.RECORD_LAYOUT] & at.IS_RECORD:
                        _recount(heap, held, change)
                    elif not _is_cyclic(held):
                        _recount(heap, held, change)
                    elif change > 0:
                        _reach(heap, held)


def _free_unreached(frame: int) -> int:
    """They get their counts back, and one more that holds them while their fields are emptied."""
    heap = word[frame + at.HEAP]
    garbage = 0
    others = _records_in(frame, word[heap + at.HEAP_CYCLIC_CHUNKS])
    while others:
        record = others
        others = word[record + LINK]
        word[record + LINK] = 0
        if not word[record + at.COUNT]:
            word[record + at.COUNT] = 1
            word[record + LINK] = garbage
            garbage = record
    record = garbage
    while record:
        _recount(heap, record, 1)
        record = word[record + LINK]
    record = garbage
    while record:
        _release_fields(frame, record)
        record = word[record + LINK]
    freed = 0
    while garbage:
        record = garbage
        garbage = word[record + LINK]
        freed += _cell_bytes(word[_layout(record) + at.LAYOUT_POOL])
        _recycle(heap, record)
    return freed


# Objects


@optimised
def _box(frame: int, record: int) -> int:
    """Its object is made first and filled afterwards, so what its fields hold may lead back to it."""
    heap = word[frame + at.HEAP]
    made: int = word[record + at.RECORD_OBJECT]
    if not made:
        if not word[frame + at.KEEPS_OBJECTS] and not _push(frame, heap + at.HEAP_BOXED, record):
            return 0
        made = _make(frame, record)
        word[record + at.RECORD_OBJECT] = made
        if not made:
            return 0
        is_large = word[frame + at.KEEPS_OBJECTS] & at.CONSUMES and word[heap + at.HEAP_CYCLIC_SIZE] > MANY_BYTES
        may_wait = word[heap + at.HEAP_FILLING] >= (1 if is_large else DEEPEST) and _is_cyclic(record)
        if not (_enqueue(frame, heap + at.HEAP_UNFILLED, record) if may_wait else _fill(frame, record)):
            return 0
        while not word[heap + at.HEAP_FILLING] and word[heap + at.HEAP_UNFILLED + COUNT]:
            waiting = _dequeue(heap + at.HEAP_UNFILLED)
            is_filled = _fill(frame, waiting)
            frames.release(frame, waiting)
            if not is_filled:
                return 0
    c.Py_IncRef(made)
    return made


@inline
def _make(frame: int, record: int) -> int:
    layout = _layout(record)
    if not word[layout + at.LAYOUT_CACHES]:
        return _build(frame, record, at.LAYOUT_MAKE)
    cls, no_arguments = _constant(frame, layout + word[layout + at.LAYOUT_MAKE]), c.PyTuple_New(0)
    made: int = call(word[c.PyBaseObject_Type + py.NEW], cls, no_arguments, 0)
    c.Py_DecRef(no_arguments)
    return made


@inline
def _constant(frame: int, node: int) -> int:
    value: int = word[word[frame + at.CONSTANTS], word[node + at.NODE_DETAIL]]
    return value


def _push(frame: int, records: int, record: int) -> int:
    """The stack holds a reference to it."""
    count = word[records + COUNT]
    if count == word[records + ROOM]:
        moved = c.realloc(word[records + ITEMS], 8 * (2 * count + 16))
        if not moved:
            return frames.out_of_memory(frame)
        word[records + ITEMS] = moved
        word[records + ROOM] = 2 * count + 16
    word[word[records + ITEMS], count] = record
    word[records + COUNT] = count + 1
    word[record + at.COUNT] += 1
    return 1


@inline
def _pop(records: int) -> int:
    word[records + COUNT] -= 1
    record: int = word[word[records + ITEMS], word[records + COUNT]]
    return record


@optimised
def _enqueue(frame: int, records: int, record: int) -> int:
    """The stack is kept as a priority queue, with the lowest address first."""
    if not _push(frame, records, record):
        return 0
    items, place = word[records + ITEMS], word[records + COUNT] - 1
    while place and word[items, (place - 1) >> 1] > record:
        word[items, place] = word[items, (place - 1) >> 1]
        place = (place - 1) >> 1
    word[items, place] = record
    return 1


@optimised
def _dequeue(records: int) -> int:
    items, last = word[records + ITEMS], _pop(records)
    lowest: int = word[items]
    place = 0
    child = 1
    while child < word[records + COUNT]:
        child += word[items, child + 1] < word[items, child]  # `last` still lies just past the end
        if word[items, child] >= last:
            break
        word[items, place] = word[items, child]
        place = child
        child = 2 * child + 1
    word[items, place] = last
    return lowest


@optimised
def _fill(frame: int, record: int) -> int:
    heap = word[frame + at.HEAP]
    if not word[_layout(record) + at.LAYOUT_FILL]:
        return 1
    word[heap + at.HEAP_FILLING] += 1
    outcome = _build(frame, record, at.LAYOUT_FILL)
    word[heap + at.HEAP_FILLING] -= 1
    c.Py_DecRef(outcome)
    if outcome and word[frame + at.KEEPS_OBJECTS] & at.CONSUMES:
        _release_fields(frame, record)
        c.memset(record + at.RECORD_FIELDS, 0, 8 * word[_layout(record) + at.LAYOUT_COUNTED])
        word[heap + at.HEAP_CONSUMED] += _cell_bytes(word[_layout(record) + at.LAYOUT_POOL])
        if word[heap + at.HEAP_CONSUMED] > CHUNK * TRIMS // 8 + word[heap + at.HEAP_SIZE] // TRIMS:
            word[heap + at.HEAP_CONSUMED] = 0
            _trim(word[heap + at.HEAP_CHUNKS])
            _trim(word[heap + at.HEAP_CYCLIC_CHUNKS])
    return outcome


def _trim(chunk: int) -> None:
    """Give back the memory of the empty chunks. That breaks the chains of free cells, but no record is made again."""
    while chunk:
        cell = chunk + CELLS
        while cell < word[chunk + CELLS_END] and not word[cell + at.RECORD_LAYOUT]:
            cell += word[chunk + CELL_BYTES]
        if cell == word[chunk + CELLS_END]:
            system.give_back(chunk + CELLS, cell)
            word[chunk + CELLS_END] = chunk + CELLS
        chunk = word[chunk + NEXT_CHUNK]


@optimised
def _build(frame: int, record: int, which: int) -> int:
    """One of its layout's two materialisations. Their words are its fields, its object, and room for rows."""
    layout, nearby = _layout(record), stack(FEW_WORDS)
    words = nearby if word[layout + at.LAYOUT_ROOM] <= 8 * FEW_WORDS else c.malloc(word[layout + at.LAYOUT_ROOM])
    if not words:
        return frames.out_of_memory(frame)
    width, node = word[layout + at.LAYOUT_POOL] % at.CYCLIC_POOLS, layout + word[layout + which]
    c.memcpy(words, record + at.RECORD_FIELDS, 8 * width)
    word[words, width] = word[record + at.RECORD_OBJECT]
    if word[layout + at.LAYOUT_CACHES]:
        made = _set_attributes(frame, word[words, width], node, words, layout + word[layout + at.LAYOUT_CACHES])
    else:
        made = materialise.build(frame, node, words)
    if words != nearby:
        c.free(words)
    return made


@inline
def _set_attributes(frame: int, instance: int, entries: int, words: int, caches: int) -> int:
    name = entries + at.NODE_ITEMS
    while name < entries + word[entries + at.NODE_BYTES]:
        value = name + word[name + at.NODE_BYTES]
        if word[name + at.NODE_KIND] == at.MAKE_CHOICE:  # each of whose options is one node
            name += at.NODE_ITEMS * (1 + word[words + word[name + at.NODE_PLACE]])
        key = _constant(frame, name)
        if key != c._Py_NoneStruct and not _set_attribute(frame, instance, key, word[caches], value, words):
            return 0
        name = value + word[value + at.NODE_BYTES]
        caches += 8
    c.Py_IncRef(instance)
    return instance


@inline
def _set_attribute(frame: int, instance: int, name: int, caches: int, node: int, words: int) -> int:
    """The class may have gained a property since the field was set, which must not hear of it."""
    cls, kind = word[instance + at.TYPE], word[node + at.NODE_KIND]
    held = attributes.read_class(frame, cls, caches)
    is_slot = word[held + at.TYPE] == c.PyMemberDescr_Type
    if not (is_slot or word[cls + py.DICT_OFFSET] or word[cls + at.TYPE_FLAGS] & py.MANAGES_DICT):
        return 1  # the class has lost the slot, which nothing can read any more
    is_plain = held == name or is_slot
    if is_plain and (kind == at.MAKE_INT or kind == at.MAKE_FLOAT):
        number, form = word[words + word[node + at.NODE_PLACE]], boxes.INT if kind == at.MAKE_INT else boxes.FLOAT
        return attributes.write(frame, instance, caches, 0, attributes.UNKNOWN, number, form)
    value = materialise.build(frame, node, words)
    if not value:
        return 0
    if is_plain or not c.PyType_GetSlot(word[held + at.TYPE], _SETTER_SLOT):
        is_set = attributes.write(frame, instance, caches, 0, attributes.UNKNOWN, value, boxes.OBJECT)
    else:
        names = c.PyObject_GenericGetDict(instance, 0)
        is_set = names and not c_int.PyDict_SetItem(names, name, value)
        c.Py_DecRef(names)
    c.Py_DecRef(value)
    return is_set


def _forget(frame: int) -> None:
    """At the end of a materialisation. The records may change again, so their objects were only copies."""
    heap = word[frame + at.HEAP]
    while word[heap + at.HEAP_UNFILLED + COUNT]:  # after an error
        frames.release(frame, _pop(heap + at.HEAP_UNFILLED))
    while word[heap + at.HEAP_BOXED + COUNT]:
        record = _pop(heap + at.HEAP_BOXED)
        c.Py_DecRef(word[record + at.RECORD_OBJECT])
        word[record + at.RECORD_OBJECT] = 0
        frames.release(frame, record)
