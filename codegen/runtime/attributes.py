"""Attributes and globals, in place. All of it needs the GIL, and what it reads is borrowed.

Where an attribute lies differs from class to class and from process to process, so the first access notes it in an
inline cache. The accesses to one name share a *table* of caches, found by the version tag of the class. CPython gives a
class a new tag after any change, and never uses one again. An access in a hot loop also has a copy of the cache that it
used last, whose address does not wait for the tag.
"""

from __future__ import annotations

from jitfront.codegen.runtime import boxes, instances, namespaces
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import c, c_int, inline, int32, optimised, word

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


def _search_shared_keys(keys: int, name: int, cache: int) -> None:
    for index in range(word[keys + py.KEYS_COUNT]):
        if not c_int.PyUnicode_Compare(word[namespaces.first_entry(keys) + py.STRING_ENTRY * index], name):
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


# Attributes of an object of any class. `copy` may be 0.


@inline
def _own(frame: int, holder: int, table: int, cache: int) -> int:
    address, names = _address(frame, holder, table, cache), instances.own_dict(holder)
    if address:
        found: int = word[address]
        return found
    return names and namespaces.look_up(names, _constant(frame, table, NAME), cache + HINT)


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
def _write_slowly(frame: int, holder: int, table: int, copy: int, place: int, value: int, form: int) -> int:
    cache = _cache_for(frame, word[holder + at.TYPE], table)
    address = _address(frame, holder, table, cache)
    _copy(cache, copy, place)
    if not address:
        names, name = instances.own_dict(holder), _constant(frame, table, NAME)
        old = names and namespaces.look_up(names, name, cache + HINT)
        address = old and namespaces.replaceable(names, name, cache + HINT, form)
        if not address:
            return namespaces.set_by(frame, c.PyObject_GenericSetAttr, holder, name, old, value, form)
    if word[address]:
        return boxes.put(frame, address, value, form)
    return _write_first(frame, holder, cache, address, value, form)


@optimised
def _write_first(frame: int, holder: int, cache: int, address: int, value: int, form: int) -> int:
    return _fill(frame, holder, cache, word[cache + PLACE], address, value, form)


@inline
def _fill(frame: int, holder: int, cache: int, place: int, address: int, value: int, form: int) -> int:
    """Set an attribute that has had no value."""
    first = boxes.box(frame, value, form)
    if form != boxes.OBJECT and not first:
        return 0
    word[address] = first
    if place == IN_VALUES:
        instances.note_insertion(_values(holder, cache), word[cache + OFFSET])
    return 1


# Their fast paths, by way of the table. `place` is where the attribute is expected.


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
    cache = _cache_at(table, _version(holder))
    if _is_known_absent(holder, cache):
        return 0
    if names := instances.own_dict(holder):
        return namespaces.look_up(names, _constant(frame, table, NAME), cache + HINT)
    return _has_own_slowly(frame, holder, table)


@optimised
def read(frame: int, holder: int, table: int, copy: int, place: int) -> int:
    cache, names = _cache_at(table, _version(holder)), place == IN_VALUES and instances.own_dict(holder)
    if names:
        address = namespaces.at_hint(names, _constant(frame, table, NAME), cache + HINT)
    elif address := _known_address(holder, cache):
        _copy(cache, copy, place)
    found: int = word[address] if address else _is_known_absent(holder, cache) and word[cache + INHERITED]
    return found or _read_slowly(frame, holder, table, copy, place)


@optimised
def write(frame: int, holder: int, table: int, copy: int, place: int, value: int, form: int) -> int:
    cache, names = _cache_at(table, _version(holder)), place == IN_VALUES and instances.own_dict(holder)
    if names:
        address = namespaces.replaceable(names, _constant(frame, table, NAME), cache + HINT, form)
    elif address := _known_address(holder, cache):
        _copy(cache, copy, place)
    if not address:
        return _write_slowly(frame, holder, table, copy, place, value, form)
    if not word[address]:
        return _write_first(frame, holder, cache, address, value, form)
    return boxes.put(frame, address, value, form)


# Their fast paths for hot loops, by way of a copy


def read_quickly(frame: int, holder: int, table: int, copy: int, place: int) -> int:
    if _version(holder) == word[copy + VERSION] and (place == IN_SLOT or _has_values(holder, copy)):
        found: int = word[_cached_address(holder, copy, place)]
        if found:
            return found
    return read(frame, holder, table, copy, place)


def write_quickly(
    frame: int, holder: int, table: int, copy: int, place: int, value: int, form: int, is_new: int
) -> int:
    """An instance that `is_new` is expected to lack the attribute."""
    if _version(holder) == word[copy + VERSION] and (place == IN_SLOT or _has_values(holder, copy)):
        address = _cached_address(holder, copy, place)
        if is_new and not word[address]:
            return _fill(frame, holder, copy, place, address, value, form)
        if not is_new and word[address] and boxes.put_quickly(frame, address, value, form):
            return 1
    return write(frame, holder, table, copy, place, value, form)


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
    found: int = namespaces.read(word[function + at.FUNCTION_GLOBALS], name, table + CACHES + HINT)
    return found or c.PyDict_GetItem(word[function + at.FUNCTION_BUILTINS], name) or _constant(frame, table, DEFAULT)


@optimised
def write_global(frame: int, function: int, table: int, value: int, form: int) -> int:
    names, name = word[function + at.FUNCTION_GLOBALS], _constant(frame, table, NAME)
    if address := namespaces.replaceable(names, name, table + CACHES + HINT, form):
        return boxes.put(frame, address, value, form)
    old = namespaces.look_up(names, name, table + CACHES + HINT)
    return namespaces.set_by(frame, c.PyDict_SetItem, names, name, old, value, form)
