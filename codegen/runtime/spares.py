"""Keeps the numbers, tuples and instances that compiled code frees, for the next ones that it makes.

A loop that replaces an object with a new one of its kind then never calls CPython's allocator. A call gets its spares
when it first allocates, and frees them at its end. All of it needs the GIL, and a routine that raises gives 0.
"""

from __future__ import annotations

from jitfront.codegen.runtime import counts, instances
from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import byte, c, call, inline, optimised, word

# The spares start with the routine that frees them. Numbers are in chains: each has the next in place of its value,
# and the chain's length in place of its count. Then come pairs of a kind, which is a class or the length of a tuple,
# and perhaps one emptied object of that kind.
FLOATS, INTS, PAIRS = range(8, 32, 8)
KINDS, PAIR = 8, 16
_MOST_NUMBERS = 1024


@optimised
def start(frame: int) -> int:
    """The call's spares, or 0 if there is no memory for them."""
    if not word[frame + at.SPARES]:
        spares: int = c.calloc(1, PAIRS + KINDS * PAIR)
        word[frame + at.SPARES] = spares
        if spares:
            word[spares] = _free
    found: int = word[frame + at.SPARES]
    return found


@optimised
def _free(frame: int) -> None:
    spares = word[frame + at.SPARES]
    for chain in range(FLOATS, PAIRS, 8):
        while word[spares + chain]:
            number = take_number(frame, chain)
            word[number + py.INT_SIZE] = 8 if py.INTS_ARE_TAGGED else 1  # one digit, as it had
            c.Py_DecRef(number)
    for kind in range(KINDS):
        c.Py_DecRef(word[spares + PAIRS + PAIR * kind + 8])
    c.free(spares)
    word[frame + at.SPARES] = 0


# Numbers


@inline
def take_number(frame: int, chain: int) -> int:
    """One whose value has yet to be set, or 0."""
    spares = word[frame + at.SPARES]
    number: int = spares and word[spares + chain]
    if number:
        word[spares + chain] = word[number + at.NUMBER]
        word[number] = 1
    return number


@inline
def _chain_for(value: int) -> int:
    cls = word[value + at.TYPE]
    if cls == c.PyFloat_Type:
        return FLOATS
    size: int = word[value + py.INT_SIZE] if cls == c.PyLong_Type else 1 << 8
    return INTS if (size < 16 if py.INTS_ARE_TAGGED else size >= -1 and size <= 1) else 0


@inline
def _keep_number(spares: int, number: int, chain: int) -> int:
    latest = word[spares + chain]
    length = word[latest] + 1 if latest else 1
    if length > _MOST_NUMBERS:
        return 0
    word[number] = length
    word[number + at.NUMBER] = latest
    word[spares + chain] = number
    return 1


# Tuples and instances. `number` says which pair is for their kind.


@inline
def _take(frame: int, number: int, kind: int) -> int:
    spares = word[frame + at.SPARES] or start(frame)
    if not spares:
        return 0
    pair = spares + PAIRS + PAIR * number
    spare: int = word[pair, 1]
    word[pair, 1] = 0
    if spare and word[pair] == kind and counts.is_unique(spare):  # `gc.get_objects` may have given an instance out
        return spare
    word[pair] = kind
    c.Py_DecRef(spare)
    return 0


@optimised
def new_tuple(frame: int, number: int, length: int) -> int:
    """Its items have yet to be set."""
    made = _take(frame, number, length)
    if not made:
        new: int = c.PyTuple_New(length)
        return new
    if py.TUPLE_HASH:
        word[made + py.TUPLE_HASH] = -1
    c.PyObject_GC_Track(made)
    return made


@optimised
def new_named_tuple(cls: int, length: int) -> int:
    """Its items have yet to be set. No such object is kept as a spare."""
    made: int = c.PyType_GenericAlloc(cls, length)
    if py.TUPLE_HASH and made:
        word[made + py.TUPLE_HASH] = -1
    return made


@optimised
def new_instance(frame: int, number: int, cls: int, no_arguments: int) -> int:
    """`object.__new__(cls)`, for a class whose instances hold nothing but attributes and weak references."""
    made: int = _take(frame, number, cls) or call(word[c.PyBaseObject_Type + py.NEW], cls, no_arguments, 0)
    return made


@inline
def keep(frame: int, value: int) -> int:
    """Take over the last reference to an object, if it is of use and freeing it would free nothing but numbers."""
    spares = word[frame + at.SPARES]
    if not spares:
        return 0
    chain = _chain_for(value)
    return _keep_number(spares, value, chain) if chain else _keep_container(spares, value)


@optimised
def _keep_container(spares: int, value: int) -> int:
    cls = word[value + at.TYPE]
    is_tuple = cls == c.PyTuple_Type
    kind = word[value + at.LENGTH] if is_tuple else cls
    for number in range(KINDS if kind else 0):
        pair = spares + PAIRS + PAIR * number
        if word[pair] == kind and not word[pair, 1]:
            if not (_empty_tuple(spares, value) if is_tuple else _empty_instance(spares, value, cls)):
                return 0
            word[pair, 1] = value
            return 1
    return 0


@inline
def _empty_tuple(spares: int, value: int) -> int:
    if not _empty(spares, value + at.TUPLE_ITEMS, word[value + at.LENGTH]):
        return 0
    c.PyObject_GC_UnTrack(value)  # or else `gc.get_objects` could give out a tuple with gaps
    return 1


@inline
def _empty_instance(spares: int, value: int, cls: int) -> int:
    weak_references, size = word[cls + at.TYPE_WEAK_REFERENCES], word[cls + py.BASIC_SIZE]
    if word[cls + py.FINALISER] or (weak_references and word[value + weak_references]):
        return 0
    keys = instances.shared_keys(value)
    if not keys:
        return _empty(spares, value + py.FIRST_SLOT, (size - py.FIRST_SLOT) >> 3)
    if not instances.has_values(value, size):
        return 0
    start_of_values = instances.values(value, size)
    if not _empty(spares, start_of_values + py.FIRST_VALUE, word[keys + py.KEYS_COUNT]):
        return 0
    byte[start_of_values + py.VALUES_USED] = 0
    return 1


@optimised
def _empty(spares: int, words: int, count: int) -> int:
    """Release the objects among some words, unless one of those might go on to run a finaliser."""
    for index in range(count):
        held = word[words, index]
        if held and (not _chain_for(held) if counts.is_unique(held) else word[word[held + at.TYPE] + py.FINALISER]):
            return 0
    for index in range(count):
        held = word[words, index]
        word[words, index] = 0
        if held and not counts.is_unique(held):
            counts.release_shared(held)
        elif held and not (_chain_for(held) and _keep_number(spares, held, _chain_for(held))):
            c.Py_DecRef(held)
    return 1
