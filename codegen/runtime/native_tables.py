"""Materialises a native dict or set, whose layout `ir/hash_tables.py` describes."""

from __future__ import annotations

from jitfront.codegen.runtime import frames, materialise
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import c, c_int, inline, word
from jitfront.ir import hash_tables as native

# The items of the node: the address of `build`, the place of the slots among the words, and these flags. Then come the
# nodes of the empty object, a key and a dict's value.
SLOTS, FLAGS, EMPTY_OBJECT = at.NODE_ITEMS + 8, at.NODE_ITEMS + 16, at.NODE_ITEMS + 24
IS_DICT, KEEPS_HASHES, IS_CONSUMED = 1, 2, 4


@inline
def _following(node: int) -> int:
    following: int = node + word[node + at.NODE_BYTES]
    return following


def build(frame: int, node: int, words: int) -> int:
    """A table that is consumed gives back its memory as the object grows, so that the two are never held in full."""
    entries, slots = word[words + word[node + at.NODE_PLACE]], word[words + word[node + SLOTS]]
    flags, fields = word[node + FLAGS], words + word[node + at.NODE_DETAIL]
    flags |= word[frame + at.KEEPS_OBJECTS] & at.CONSUMES and IS_CONSUMED
    made: int = materialise.build(frame, node + EMPTY_OBJECT, words)
    word[entries + at.ROWS_OBJECT] = made  # at once, since a record in it may hold the table
    if not made:
        return 0
    is_placed = flags & (IS_DICT | KEEPS_HASHES) == KEEPS_HASHES
    is_good = _lay_out(frame, made, entries, word[slots + at.ROWS]) if is_placed else 1
    is_placed &= is_good
    if flags & IS_CONSUMED:
        materialise.give_back(frame, slots, word[slots + at.ROW_COUNT])
    size, number = 8 * frames.row_words(entries), 0
    while number < word[entries + at.ROW_COUNT]:
        row, slot = word[entries + at.ROWS] + size * number, 0
        if is_placed:
            slot = word[row]
            word[row] = word[slot + py.SET_ENTRY_HASH]
        if is_good and word[row] != native.DELETED:
            c.memcpy(fields, row, size)
            is_good = _insert(frame, made, slot, node, words)
        number += 1
        if number == materialise.ROWS_AT_ONCE and flags & IS_CONSUMED:
            materialise.give_back(frame, entries, number)
            number = 0
    if not is_good:
        c.Py_DecRef(made)
    return made if is_good else 0


def _insert(frame: int, made: int, slot: int, node: int, words: int) -> int:
    key_node = _following(node + EMPTY_OBJECT)
    key = materialise.build(frame, key_node, words)
    if not key:
        return 0
    if slot:
        word[slot] = key
        word[made + py.SET_USED] += 1
        return 1
    failed = 1
    if word[node + FLAGS] & IS_DICT:
        value = _value(frame, key_node, key, words)
        if word[node + FLAGS] & KEEPS_HASHES and word[key + at.TYPE] != c.PyUnicode_Type:  # which must note its own
            code = word[words + word[node + at.NODE_DETAIL]]  # the key may have changed since
            failed = not value or c_int._PyDict_SetItem_KnownHash(made, key, value, code)
        else:
            failed = not value or c_int.PyDict_SetItem(made, key, value)
        c.Py_DecRef(value)
    elif single := c.PyTuple_New(1):  # `PySet_Add` refuses a frozenset that one of its members refers to
        c.Py_IncRef(key)
        word[single + at.TUPLE_ITEMS] = key
        failed = c_int._PySet_Update(made, single)
        c.Py_DecRef(single)
    c.Py_DecRef(key)
    return not failed


@inline
def _value(frame: int, key_node: int, key: int, words: int) -> int:
    """After `table[k] = k` Python has one object for both."""
    node = _following(key_node)
    if word[node + at.NODE_KIND] == at.MAKE_INT and word[key_node + at.NODE_KIND] == at.MAKE_INT:
        if word[words + word[node + at.NODE_PLACE]] == word[words + word[key_node + at.NODE_PLACE]]:
            c.Py_IncRef(key)
            return key
    value: int = materialise.build(frame, node, words)
    return value


def _lay_out(frame: int, made: int, entries: int, header: int) -> int:
    """Give an empty set the same slots, with hashes and dummies. Each entry gets its slot's address for its hash."""
    count = word[header, native.MASK] + 1
    if count > native.LEAST_SLOTS:
        larger = c.PyMem_Calloc(count, py.SET_ENTRY)
        if not larger:
            return frames.out_of_memory(frame)
        word[made + py.SET_TABLE] = larger
    word[made + py.SET_MASK] = count - 1
    word[made + py.SET_FILLED] = word[header, native.FILLED]
    word[made + py.SET_FINGER] = word[header, native.FINGER]
    for position in range(count):
        held, slot = word[header, native.FIRST_SLOT + position], word[made + py.SET_TABLE] + py.SET_ENTRY * position
        if held == native.DUMMY:
            word[slot] = word[c._PySet_Dummy]
            word[slot + py.SET_ENTRY_HASH] = -1
        elif held:
            row = word[entries + at.ROWS] + 8 * frames.row_words(entries) * (held - 1)
            word[slot + py.SET_ENTRY_HASH] = word[row]
            word[row] = slot
    return 1
