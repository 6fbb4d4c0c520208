"""Python's dicts and sets, in place. All of it needs the GIL, and what it reads is borrowed.

A key is a word and its form, as in `boxes.py`. For the form `TUPLE`, the word is the address of the number of items,
which a word and a form for each follow. A *place* counts a dict's entries, or a set's slots.
"""

from __future__ import annotations

from jitfront.codegen.runtime import boxes, counts, namespaces, references, text
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import byte, c, c_int, inline, optimised, stack, word
from jitfront.ir.hash_tables import ABSENT, LINEAR_PROBES, PERTURB_SHIFT, SHIFTED_BITS, UNDECIDED

TUPLE = 3
KEY, VALUE = 0, 8  # within a dict's entry, after its hash

_EQUAL = 2  # among CPython's comparisons

# Comparing keys whose hashes agree. These give 1, 0 or `UNDECIDED`.


@inline
def _matches(frame: int, held: int, key: int, form: int) -> int:
    if form == TUPLE:
        return _matches_tuple(frame, held, key)
    return _matches_item(frame, held, key, form)


@inline
def _matches_item(frame: int, held: int, key: int, form: int) -> int:
    if form == boxes.OBJECT and held == key:
        return 1
    if form == boxes.INT and word[held + at.TYPE] == c.PyLong_Type and boxes.is_compact(held):
        return boxes.compact_value(held) == key
    return _is_equal(frame, held, key, form)


@optimised
def _matches_tuple(frame: int, held: int, key: int) -> int:
    if word[word[held + at.TYPE] + py.COMPARE] != word[c.PyTuple_Type + py.COMPARE]:
        return 0 if _compares_in_c(word[held + at.TYPE]) else UNDECIDED
    if word[held + at.LENGTH] != word[key]:
        return 0
    for index in range(word[key]):
        item = key + 8 + 16 * index
        answer = _matches_item(frame, word[held + at.TUPLE_ITEMS, index], word[item], word[item, 1])
        if answer != 1:
            return answer
    return 1


@optimised
def _is_equal(frame: int, held: int, key: int, form: int) -> int:
    cls = word[held + at.TYPE]
    if form == boxes.OBJECT and cls == c.PyUnicode_Type and word[key + at.TYPE] == cls:
        return word[held + at.LENGTH] == word[key + at.LENGTH] and text.equal_at(held, 0, key)
    if form == boxes.FLOAT and cls == c.PyFloat_Type and word[held + at.NUMBER] == key:
        return 1
    boxed = _compares_in_c(cls) and boxes.box(frame, key, form)
    answer: int = c_int.PyObject_RichCompareBool(held, boxed, _EQUAL) if boxed else -1
    c.Py_DecRef(boxed)
    if answer < 0:
        c.PyErr_Clear()
    return UNDECIDED if answer < 0 else answer


@inline
def _compares_in_c(cls: int) -> int:
    base = cls
    while word[base + at.TYPE_FLAGS] & py.IS_HEAP_TYPE:
        base = word[base + py.BASE]
    answer: int = word[cls + py.COMPARE] == word[base + py.COMPARE]
    return answer


# Dicts


@inline
def _entry(keys: int, place: int) -> int:
    """The address of its key."""
    first: int = namespaces.first_entry(keys)
    if byte[keys + py.KEYS_ARE_STRINGS]:
        return first + py.STRING_ENTRY * place
    return first + py.GENERAL_ENTRY * place + 8


@inline
def _probe_dict(frame: int, table: int, code: int, key: int, form: int) -> int:
    if not word[table + at.LENGTH]:
        return ABSENT
    if word[table + py.DICT_VALUES]:
        return _scan_split(frame, table, code, key, form)
    keys = word[table + py.DICT_KEYS]
    mask = (1 << byte[keys + py.KEYS_LOG_SIZE]) - 1
    slot, perturb = code & mask, code
    while (place := namespaces.place_in(keys, slot)) != py.NO_ENTRY:
        if place >= 0:
            entry = _entry(keys, place)
            if word[word[entry] + py.TEXT_HASH if byte[keys + py.KEYS_ARE_STRINGS] else entry - 8] == code:
                if answer := _matches(frame, word[entry], key, form):
                    return place if answer > 0 else UNDECIDED
        perturb = perturb >> PERTURB_SHIFT & SHIFTED_BITS
        slot = 5 * slot + 1 + perturb & mask
    return ABSENT


@optimised
def find_in_dict(frame: int, table: int, code: int, key: int, form: int) -> int:
    return _probe_dict(frame, table, code, key, form)


@inline
def _held(table: int, place: int, part: int) -> int:
    """The `KEY` or `VALUE` at a place, or 0."""
    if word[table + py.DICT_VALUES]:
        return _held_in_split(table, place, part)
    keys = word[table + py.DICT_KEYS]
    found: int = word[_entry(keys, place) + part] if place < word[keys + py.KEYS_COUNT] else 0
    return found


@optimised
def read_entry(table: int, place: int, default: int, part: int) -> int:
    return (place >= 0 and _held(table, place, part)) or default


@optimised
def seek_in_dict(table: int, place: int) -> int:
    if word[table + py.DICT_VALUES]:
        return place if place < word[table + at.LENGTH] else ABSENT
    keys = word[table + py.DICT_KEYS]
    while place < word[keys + py.KEYS_COUNT]:
        if word[_entry(keys, place) + VALUE]:
            return place
        place = place + 1
    return ABSENT


# A split dict is an instance's. It has few keys, all strings, and its places are those of `PyDict_Next`.


@optimised
def _held_in_split(table: int, place: int, part: int) -> int:
    words = stack(3)
    word[words] = place
    found: int = word[words + 8 + part] if c_int.PyDict_Next(table, words, words + 8 + KEY, words + 8 + VALUE) else 0
    return found


@optimised
def _scan_split(frame: int, table: int, code: int, key: int, form: int) -> int:
    for place in range(word[table + at.LENGTH]):
        held = _held_in_split(table, place, KEY)
        if word[held + py.TEXT_HASH] == code and _matches(frame, held, key, form) > 0:
            return place
    return ABSENT


@optimised
def insert(frame: int, table: int, code: int, key: int, key_form: int, value: int, form: int) -> int:
    """Gives 0 if it raised."""
    place = _probe_dict(frame, table, code, key, key_form)
    if place >= 0 and not word[table + py.DICT_VALUES] and namespaces.may_overwrite(table, form):
        return boxes.put(frame, _entry(word[table + py.DICT_KEYS], place) + VALUE, value, form)
    return _insert_by_python(frame, table, place, key, key_form, value, form)


@optimised
def _insert_by_python(frame: int, table: int, place: int, key: int, key_form: int, value: int, form: int) -> int:
    if place == UNDECIDED:
        word[frame + at.FINALISED] = 1  # since Python code is about to run
    old = _held(table, place, VALUE) if place >= 0 else 0
    boxed = boxes.box(frame, key, key_form)
    done: int = boxed and namespaces.set_by(frame, c.PyDict_SetItem, table, boxed, old, value, form)
    c.Py_DecRef(boxed)
    return done


@optimised
def delete(frame: int, table: int, place: int) -> int:
    """Gives 0 if it raised."""
    key, value = _held(table, place, KEY), _held(table, place, VALUE)
    if not key:
        return 1
    counts.retain(key)
    counts.retain(value)
    failed = c_int.PyDict_DelItem(table, key)
    references.drop(frame, key)
    references.drop(frame, value)
    return not failed


# Sets


@optimised
def find_in_set(frame: int, members: int, code: int, key: int, form: int) -> int:
    mask = word[members + py.SET_MASK]
    start, step, perturb = code & mask, 0, code
    while held := word[(slot := word[members + py.SET_TABLE] + py.SET_ENTRY * (start + step))]:
        if word[slot + py.SET_ENTRY_HASH] == code and (answer := _matches(frame, held, key, form)):
            return start + step if answer > 0 else UNDECIDED
        if step < LINEAR_PROBES and start + LINEAR_PROBES <= mask:
            step = step + 1
        else:
            perturb = perturb >> PERTURB_SHIFT & SHIFTED_BITS
            start, step = 5 * start + 1 + perturb & mask, 0
    return ABSENT


@inline
def _member(members: int, place: int) -> int:
    slot = word[members + py.SET_TABLE] + py.SET_ENTRY * place
    found: int = 0 if word[slot + py.SET_ENTRY_HASH] == -1 else word[slot]  # which marks a dummy
    return found


@optimised
def read_member(members: int, place: int, default: int) -> int:
    return (place <= word[members + py.SET_MASK] and _member(members, place)) or default


@optimised
def seek_in_set(members: int, place: int) -> int:
    while place <= word[members + py.SET_MASK]:
        if _member(members, place):
            return place
        place = place + 1
    return ABSENT
