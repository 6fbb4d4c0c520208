"""The array of values in which an instance of a class with shared keys has its attributes. See `object_layout.py`.

`size` is the basic size of the class, after which later versions of CPython embed the values.
"""

from __future__ import annotations

from jitfront.codegen.runtime import layout as at
from jitfront.codegen.runtime import object_layout as py
from jitfront.codegen.runtime.machine import byte, inline, word


@inline
def shared_keys(instance: int) -> int:
    """Those of its class, or 0. It may be any object."""
    cls = word[instance + at.TYPE]
    keys: int = word[cls + at.TYPE_FLAGS] & py.HAS_VALUES and word[cls + py.SHARED_KEYS]
    return keys


@inline
def own_dict(instance: int) -> int:
    """Or 0. It may also be a module or a namespace."""
    cls = word[instance + at.TYPE]
    offset = py.MANAGED_DICT if word[cls + at.TYPE_FLAGS] & py.MANAGES_DICT else word[cls + py.DICT_OFFSET]
    names: int = offset and word[instance + offset]
    return 0 if py.VALUES_ARE_TAGGED and names & 1 else names


@inline
def has_values(instance: int, size: int) -> int:
    """If not, it has a dict."""
    if py.VALUES_ARE_EMBEDDED:
        return byte[instance + size + py.VALUES_VALID] and not word[instance + py.MANAGED_DICT]
    pointer: int = word[instance + py.MANAGED_DICT] & 1 if py.VALUES_ARE_TAGGED else word[instance + py.VALUES_POINTER]
    return pointer


@inline
def values(instance: int, size: int) -> int:
    if py.VALUES_ARE_EMBEDDED:
        return instance + size
    start: int = word[instance + py.MANAGED_DICT] + 1 if py.VALUES_ARE_TAGGED else word[instance + py.VALUES_POINTER]
    return start


@inline
def note_insertion(start: int, offset: int) -> None:
    """The value at this offset from the start has been set for the first time."""
    index, used = (offset - py.FIRST_VALUE) >> 3, byte[start + py.VALUES_USED]
    if py.VALUES_ARE_EMBEDDED:
        byte[start + py.FIRST_VALUE + 8 * byte[start + py.VALUES_ROOM] + used] = index
    else:
        byte[start + py.VALUES_USED - 1 - used] = index
    byte[start + py.VALUES_USED] = used + 1
