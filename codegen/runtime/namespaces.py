"""The dicts of instances and modules, in place, and the insides of any dict. All of it needs the GIL.

A name is an interned string. A *hint* is the address of a word that says where among the keys it was last found.
"""

from __future__ import annotations

from jitfront.codegen.runtime import boxes, references
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import byte, c, call, inline, optimised, word
from jitfront.ir.hash_tables import PERTURB_SHIFT, SHIFTED_BITS


@inline
def first_entry(keys: int) -> int:
    index_bytes: int = 1 << byte[keys + py.KEYS_LOG_INDEX_BYTES]
    return keys + py.KEYS_INDICES + index_bytes


@inline
def place_in(keys: int, slot: int) -> int:
    """What a slot holds, which is as narrow as the size of the dict allows."""
    width = byte[keys + py.KEYS_LOG_INDEX_BYTES] - byte[keys + py.KEYS_LOG_SIZE] + 3  # the logarithm of its bits
    start, spare = slot << width, 64 - (1 << width)
    place: int = word[keys + py.KEYS_INDICES, start >> 6] << spare - (start & 63) >> spare
    return place


@inline
def _value_address(names: int, entry: int, place: int) -> int:
    values: int = word[names + py.DICT_VALUES]
    return values + py.FIRST_VALUE + 8 * place if values else entry + 8


@inline
def at_hint(names: int, name: int, hint: int) -> int:
    """The address of the name's value, which a split dict may lack, or 0 if the name is not at the hint."""
    keys, place = word[names + py.DICT_KEYS], word[hint]
    if not byte[keys + py.KEYS_ARE_STRINGS] or place >= word[keys + py.KEYS_COUNT]:
        return 0
    entry = first_entry(keys) + py.STRING_ENTRY * place
    return _value_address(names, entry, place) if word[entry] == name else 0


@inline
def read(names: int, name: int, hint: int) -> int:
    """The name's value, or 0."""
    address = at_hint(names, name, hint)
    return word[address] if address else look_up(names, name, hint)


@optimised
def look_up(names: int, name: int, hint: int) -> int:
    """The slow path of `read`. It leaves a key that may be an equal copy of the name to CPython."""
    keys, code = word[names + py.DICT_KEYS], word[name + py.TEXT_HASH]
    slot, perturb = code, code
    while byte[keys + py.KEYS_ARE_STRINGS]:
        place = place_in(keys, slot & (1 << byte[keys + py.KEYS_LOG_SIZE]) - 1)
        if place == py.NO_ENTRY:
            return 0
        if place >= 0:
            entry = first_entry(keys) + py.STRING_ENTRY * place
            if word[entry] == name:
                word[hint] = place
                found: int = word[_value_address(names, entry, place)]
                return found
            if word[word[entry] + py.TEXT_HASH] == code:
                break
        perturb = perturb >> PERTURB_SHIFT & SHIFTED_BITS
        slot = 5 * slot + 1 + perturb
    held: int = c.PyDict_GetItem(names, name)
    return held


@inline
def replaceable(names: int, name: int, hint: int, form: int) -> int:
    """The address of the name's value, if that is at the hint and may be overwritten."""
    address = at_hint(names, name, hint)
    return address if address and word[address] and may_overwrite(names, form) else 0


@inline
def may_overwrite(table: int, form: int) -> int:
    """Whether CPython need not hear of a new value in a dict. If so, the dict counts as changed."""
    if word[table + py.DICT_VERSION] & py.DICT_WATCHERS or (form == boxes.OBJECT and not word[table + py.NEXT_TRACKED]):
        return 0
    word[table + py.DICT_VERSION] += py.DICT_VERSION_STEP
    return 1


def set_by(frame: int, setter: int, holder: int, name: int, old: int, value: int, form: int) -> int:
    """Have CPython set an attribute or an item. Its allocations may free whatever is only borrowed."""
    new = boxes.box(frame, value, form)
    if not new:
        return 0
    c.Py_IncRef(holder)
    c.Py_IncRef(old)
    failed = call(setter, holder, name, new) & 1  # it gives 0 or -1, as a C int
    c.Py_DecRef(new)
    if old:
        references.drop(frame, old)
    c.Py_DecRef(holder)
    return not failed
