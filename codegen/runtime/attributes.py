"""Attributes and globals, in place. All of it needs the GIL, and what it reads is borrowed.

Where an attribute lies differs from class to class and from process to process, so the first access notes it in an
inline cache. The accesses to one name share a *table* of caches, found by the version tag of the class. CPython gives a
class a new tag after any change, and never uses one again. An access in a hot loop also has a copy of the cache that it
used last, whose address does not wait for the tag.
"""

from __future__ import annotations

from jitfront.codegen.runtime import boxes, instances, references
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import byte, c, c_int, call, inline, int32, optimised, word

# A table has the numbers of two constants, and then caches that start as zeros.
NAME, DEFAULT, CACHES = range(0, 24, 8)
CLASSES = 16
# The attribute is at the OFFSET from an instance's values, or if it is a slot from the instance. VALUES_AT is where the
# class embeds values. A copy has no more than these.
VERSION, OFFSET, VALUES_AT, COPY_BYTES = range(0, 32, 8)
NO_VERSION = 1 << 32
# Shared keys are only ever added to. While the name is not among them, ABSENT_AMONG is one more than their number.
# HINT is its place among the keys of the latest dict, and INHERITED the class's own attribute, or the default.
PLACE, ABSENT_AMONG, HINT, INHERITED = range(COPY_BYTES, COPY_BYTES + 32, 8)
CACHE_BYTES = 64
UNKNOWN, IN_VALUES, IN_SLOT = range(3)  # the PLACE

_LONGEST_SEARCH = 2048  # entries of a dict


@inline
def _constant(frame: int, table: int, field: int) -> int:
    value: int = word[word[frame + at.CONSTANTS], word[table + field]]
    return value


# The caches


@inline
def _version(holder: int) -> int:
    version: int = int32[word[holder + at.TYPE] + py.VERSION_TAG]
    return version


@inline
def _cache_at(table: int, number: int) -> int:
    return table + CACHES + CACHE_BYTES * (number & CLASSES - 1)


@inline
def _cache_for(frame: int, cls: int, table: int) -> int:
    version = int32[cls + py.VERSION_TAG]
    cache = _cache_at(table, version)
    return cache if version and version == word[cache + VERSION] else _find_cache(frame, cls, table)


@optimised
def _find_cache(frame: int, cls: int, table: int) -> int:
    """A class has the first cache from its usual place on that was free."""
    version = int32[cls + py.VERSION_TAG]
    for step in range(CLASSES if version else 0):
        if word[_cache_at(table, version + step) + VERSION] == version:
            return _cache_at(table, version + step)
    return _new_cache(frame, cls, table)


def _new_cache(frame: int, cls: int, table: int) -> int:
    """A full table starts afresh. A class that has run out of versions gets a new cache each time."""
    held = c._PyType_Lookup(cls, _constant(frame, table, NAME))  # which gives the class a version
    version, step = int32[cls + py.VERSION_TAG], 0
    while step < CLASSES and word[_cache_at(table, version + step) + VERSION]:
        step += 1
    if step == CLASSES:
        c.memset(table + CACHES, 0, CLASSES * CACHE_BYTES)
    cache = _cache_at(table, version + step)
    c.memset(cache, 0, CACHE_BYTES)
    word[cache + VERSION] = version or NO_VERSION
    word[cache + VALUES_AT] = word[cls + py.BASIC_SIZE]
    word[cache + INHERITED] = held if held else _constant(frame, table, DEFAULT)
    if held and word[held + at.TYPE] == c.PyMemberDescr_Type:
        member = word[held + py.MEMBER]
        is_plain = int32[member + py.MEMBER_TYPE] == py.OBJECT_MEMBER and not int32[member + py.MEMBER_FLAGS]
        if is_plain and c_int.PyType_IsSubtype(cls, word[held + py.MEMBER_OWNER]):
            word[cache + OFFSET] = word[member + py.MEMBER_OFFSET]
            word[cache + PLACE] = IN_SLOT
    return cache


@inline
def _copy(cache: int, copy: int, place: int) -> None:
    if copy and word[cache + PLACE] == place:
        word[copy + VERSION] = word[cache + VERSION]
        word[copy + OFFSET] = word[cache + OFFSET]
        word[copy + VALUES_AT] = word[cache + VALUES_AT]


# An instance's values


@inline
def _has_values(holder: int, cache: int) -> int:
    return instances.has_values(holder, word[cache + VALUES_AT])


@inline
def _values(holder: int, cache: int) -> int:
    return instances.values(holder, word[cache + VALUES_AT])


@inline
def _cached_address(holder: int, cache: int, place: int) -> int:
    offset: int = word[cache + OFFSET]
    return (holder if place == IN_SLOT else _values(holder, cache)) + offset


@inline
def first_entry(keys: int) -> int:
    index_bytes: int = 1 << byte[keys + py.KEYS_LOG_INDEX_BYTES]
    return keys + py.KEYS_INDICES + index_bytes


def _search_shared_keys(keys: int, name: int, cache: int) -> None:
    for index in range(word[keys + py.KEYS_COUNT]):
        if not c_int.PyUnicode_Compare(word[first_entry(keys) + py.STRING_ENTRY * index], name):
            word[cache + OFFSET] = py.FIRST_VALUE + 8 * index
            word[cache + PLACE] = IN_VALUES
            return
    word[cache + ABSENT_AMONG] = word[keys + py.KEYS_COUNT] + 1


@inline
def _address(frame: int, holder: int, table: int, cache: int) -> int:
    """Of the attribute's word in a slot or among the values, or 0."""
    if word[cache + PLACE] == UNKNOWN:
        keys = instances.shared_keys(holder)
        if keys and word[cache + ABSENT_AMONG] != word[keys + py.KEYS_COUNT] + 1:
            _search_shared_keys(keys, _constant(frame, table, NAME), cache)
    if word[cache + PLACE] == IN_VALUES:
        return _cached_address(holder, cache, IN_VALUES) if _has_values(holder, cache) else 0
    return _cached_address(holder, cache, IN_SLOT) if word[cache + PLACE] == IN_SLOT else 0


# A dict whose keys are strings


@inline
def _dict_of(holder: int, cache: int) -> int:
    """An object's dict, if it has one that may hold the name. `_address` has found none for it."""
    cls = word[holder + at.TYPE]
    offset = py.MANAGED_DICT if word[cls + at.TYPE_FLAGS] & py.MANAGES_DICT else word[cls + py.DICT_OFFSET]
    names: int = word[holder + offset] if offset else 0
    if not names or (py.VALUES_ARE_TAGGED and names & 1):
        return 0
    return names if word[cache + PLACE] or word[names + py.DICT_KEYS] != instances.shared_keys(holder) else 0


@inline
def _hinted(names: int, name: int, cache: int) -> int:
    """The address of the name's value, which a split dict may lack, or 0 if the name is not at the hint."""
    keys, hint = word[names + py.DICT_KEYS], word[cache + HINT]
    if not byte[keys + py.KEYS_ARE_STRINGS] or hint >= word[keys + py.KEYS_COUNT]:
        return 0
    entry: int = first_entry(keys) + py.STRING_ENTRY * hint
    if word[entry] != name:
        return 0
    values: int = word[names + py.DICT_VALUES]
    return values + py.FIRST_VALUE + 8 * hint if values else entry + 8


@inline
def _entry(names: int, name: int, cache: int) -> int:
    """The name's value, or 0."""
    address = _hinted(names, name, cache)
    return word[address] if address else _look_up(names, name, cache)


@optimised
def _look_up(names: int, name: int, cache: int) -> int:
    found: int = c.PyDict_GetItem(names, name)
    keys = word[names + py.DICT_KEYS]
    if found and byte[keys + py.KEYS_ARE_STRINGS]:
        for index in range(min(word[keys + py.KEYS_COUNT], _LONGEST_SEARCH)):
            if word[first_entry(keys) + py.STRING_ENTRY * index] == name:
                word[cache + HINT] = index
                break
    return found


@inline
def _replaceable(names: int, name: int, cache: int, form: int) -> int:
    """The address of the name's value, if that may be overwritten."""
    address = _hinted(names, name, cache)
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


# Attributes of an object of any class. `copy` may be 0.


@inline
def _own(frame: int, holder: int, table: int, cache: int) -> int:
    address = _address(frame, holder, table, cache)
    if address:
        found: int = word[address]
        return found
    names = _dict_of(holder, cache)
    return names and _entry(names, _constant(frame, table, NAME), cache)


@optimised
def _has_own_slowly(frame: int, holder: int, table: int) -> int:
    return _own(frame, holder, table, _cache_for(frame, word[holder + at.TYPE], table))


@optimised
def _read_slowly(frame: int, holder: int, table: int, copy: int, place: int) -> int:
    cache = _cache_for(frame, word[holder + at.TYPE], table)
    found = _own(frame, holder, table, cache)
    _copy(cache, copy, place)
    if found:
        return found
    return _constant(frame, table, DEFAULT) if word[cache + PLACE] == IN_SLOT else word[cache + INHERITED]


@optimised
def _write_slowly(frame: int, holder: int, table: int, copy: int, value: int, form: int, place: int) -> int:
    cache = _cache_for(frame, word[holder + at.TYPE], table)
    address = _address(frame, holder, table, cache)
    _copy(cache, copy, place)
    if not address:
        names, name = _dict_of(holder, cache), _constant(frame, table, NAME)
        address = names and _replaceable(names, name, cache, form)
        if not address:
            old = names and _look_up(names, name, cache)
            return set_by(frame, c.PyObject_GenericSetAttr, holder, name, old, value, form)
    if word[address]:
        return boxes.put(frame, address, value, form)
    return _write_first(frame, holder, cache, address, value, form)


@optimised
def _write_first(frame: int, holder: int, cache: int, address: int, value: int, form: int) -> int:
    first = boxes.box(frame, value, form)
    word[address] = first
    if first and word[cache + PLACE] == IN_VALUES:
        instances.note_insertion(_values(holder, cache), word[cache + OFFSET])
    return first


# Their fast paths, by way of the table


@inline
def _known_address(holder: int, cache: int) -> int:
    """Like `_address`, but 0 unless this is the class's cache, and has the place."""
    if _version(holder) == word[cache + VERSION]:
        if word[cache + PLACE] == IN_VALUES and _has_values(holder, cache):
            return _cached_address(holder, cache, IN_VALUES)
        if word[cache + PLACE] == IN_SLOT:
            return _cached_address(holder, cache, IN_SLOT)
    return 0


@inline
def _is_known_absent(holder: int, cache: int) -> int:
    among = word[cache + ABSENT_AMONG]
    if _version(holder) != word[cache + VERSION] or not among:
        return 0
    return among == word[word[word[holder + at.TYPE] + py.SHARED_KEYS] + py.KEYS_COUNT] + 1 and _has_values(
        holder, cache
    )


@optimised
def has_own(frame: int, holder: int, table: int) -> int:
    """It hardly ever has, since the name is a method's."""
    return 0 if _is_known_absent(holder, _cache_at(table, _version(holder))) else _has_own_slowly(frame, holder, table)


@optimised
def read(frame: int, holder: int, table: int) -> int:
    cache = _cache_at(table, _version(holder))
    address = _known_address(holder, cache)
    found: int = word[address] if address else _is_known_absent(holder, cache) and word[cache + INHERITED]
    return found or _read_slowly(frame, holder, table, 0, UNKNOWN)


@optimised
def write(frame: int, holder: int, table: int, value: int, form: int) -> int:
    cache = _cache_at(table, _version(holder))
    address = _known_address(holder, cache)
    if not address:
        return _write_slowly(frame, holder, table, 0, value, form, UNKNOWN)
    if not word[address]:
        return _write_first(frame, holder, cache, address, value, form)
    return boxes.put(frame, address, value, form)


# Their fast paths for hot loops, by way of a copy. `place` is where the attribute is expected.


@inline
def _hits(holder: int, copy: int, place: int) -> int:
    return _version(holder) == word[copy + VERSION] and (place == IN_SLOT or _has_values(holder, copy))


def read_quickly(frame: int, holder: int, table: int, copy: int, place: int) -> int:
    if _hits(holder, copy, place):
        found: int = word[_cached_address(holder, copy, place)]
        if found:
            return found
    return _read_slowly(frame, holder, table, copy, place)


def write_first_quickly(frame: int, holder: int, table: int, copy: int, place: int, value: int, form: int) -> int:
    """For a new instance."""
    if not _hits(holder, copy, place) or word[_cached_address(holder, copy, place)]:
        return _write_slowly(frame, holder, table, copy, value, form, place)
    first = boxes.box(frame, value, form)
    word[_cached_address(holder, copy, place)] = first
    if place == IN_VALUES and (form == boxes.OBJECT or first):
        instances.note_insertion(_values(holder, copy), word[copy + OFFSET])
    return form == boxes.OBJECT or first


def write_quickly(frame: int, holder: int, table: int, copy: int, place: int, value: int, form: int) -> int:
    if _hits(holder, copy, place):
        address = _cached_address(holder, copy, place)
        if word[address] and boxes.put_quickly(frame, address, value, form):
            return 1
    return _write_slowly(frame, holder, table, copy, value, form, place)


# Classes, cells and globals


@optimised
def read_class(frame: int, cls: int, table: int) -> int:
    inherited: int = word[_cache_for(frame, cls, table) + INHERITED]
    return inherited


@optimised
def read_cell(cell: int, default: int) -> int:
    found: int = word[cell + py.CELL_CONTENTS]
    return found if found else default


@optimised
def write_cell(frame: int, cell: int, value: int, form: int) -> int:
    if word[cell + py.CELL_CONTENTS]:
        return boxes.put(frame, cell + py.CELL_CONTENTS, value, form)
    first = boxes.box(frame, value, form)
    word[cell + py.CELL_CONTENTS] = first
    return first


@optimised
def read_global(frame: int, function: int, table: int) -> int:
    name = _constant(frame, table, NAME)
    found: int = _entry(word[function + at.FUNCTION_GLOBALS], name, table + CACHES)
    return found or c.PyDict_GetItem(word[function + at.FUNCTION_BUILTINS], name) or _constant(frame, table, DEFAULT)


@optimised
def write_global(frame: int, function: int, table: int, value: int, form: int) -> int:
    names, name = word[function + at.FUNCTION_GLOBALS], _constant(frame, table, NAME)
    address = _replaceable(names, name, table + CACHES, form)
    if address:
        return boxes.put(frame, address, value, form)
    return set_by(frame, c.PyDict_SetItem, names, name, _look_up(names, name, table + CACHES), value, form)
