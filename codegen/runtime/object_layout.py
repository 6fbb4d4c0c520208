"""The insides of CPython's objects, from 3.11 to 3.14, for code that works on them in place.

`layout_checks.py` tries each of these on live objects before any such code is loaded.
"""

from __future__ import annotations

import sys

_VERSION = sys.version_info[:2]

# Any object. An immortal one has a negative count in the low half of its first word.
HAS_IMMORTALS = _VERSION >= (3, 12)
NEXT_TRACKED = -16  # 0 unless the cycle collector knows of it

# A class
BASIC_SIZE, DEALLOCATOR, TRAVERSE, DICT_OFFSET, NEW, VERSION_TAG, FINALISER = 32, 48, 184, 288, 312, 384, 392
COMPARE, BASE = 200, 256
SHARED_KEYS = 872 if _VERSION == (3, 11) else 880
MANAGES_DICT, IS_HEAP_TYPE = 1 << 4, 1 << 9
HAS_VALUES = 1 << 2 if _VERSION >= (3, 13) else MANAGES_DICT

# The descriptor of one of `__slots__`, and the definition that it points to
MEMBER_OWNER, MEMBER, MEMBER_TYPE, MEMBER_OFFSET, MEMBER_FLAGS = 16, 40, 8, 16, 24
OBJECT_MEMBER = 16

# An instance has its attributes in an array of *values*, in the order of its class's shared keys, until it is asked for
# its `__dict__`. 3.11 has a pointer to each. 3.12 has one word for either, which is odd for values. Later versions
# embed the values at the end of the instance.
VALUES_ARE_TAGGED, VALUES_ARE_EMBEDDED = _VERSION == (3, 12), _VERSION >= (3, 13)
VALUES_POINTER, MANAGED_DICT = -32, -24
FIRST_VALUE = 8 if VALUES_ARE_EMBEDDED else 0
# Bytes beside the values. The order of insertion follows embedded values, and runs backwards from before the others.
VALUES_ROOM, VALUES_VALID = 0, 3
VALUES_USED = 1 if VALUES_ARE_EMBEDDED else -2

# A dict and its keys. An entry of keys that are all strings is a key and a value, but a *split* dict has values apart.
DICT_VERSION, DICT_KEYS, DICT_VALUES = 24, 32, 40
DICT_WATCHERS = 255 if _VERSION >= (3, 12) else 0  # bits of its version
DICT_VERSION_STEP = 1 << 40 if _VERSION < (3, 14) else 0  # far ahead of the numbers that CPython hands out
KEYS_LOG_SIZE, KEYS_LOG_INDEX_BYTES, KEYS_ARE_STRINGS, KEYS_COUNT, KEYS_INDICES = 8, 9, 10, 24, 32
STRING_ENTRY, GENERAL_ENTRY = 16, 24  # the latter starts with the hash
NO_ENTRY = -1  # among the indices

# A set, and an entry of its table, which starts with the key
SET_FILLED, SET_USED, SET_MASK, SET_TABLE, SET_FINGER = 16, 24, 32, 40, 56
SET_ENTRY, SET_ENTRY_HASH = 16, 8

LIST_ROOM, CELL_CONTENTS, FIRST_SLOT = 32, 16, 16
TUPLE_HASH = 24 if _VERSION >= (3, 14) else 0

# A deque has its leftmost and its rightmost block, and the place of the outermost item in each.
DEQUE_BLOCKS, DEQUE_PLACES, DEQUE_CHANGES, DEQUE_MAXLEN = 24, 40, 56, 64
DEQUE_BLOCK_ITEMS, DEQUE_BLOCK_LENGTH = 8, 64

# An int has a signed count of digits, or from 3.12 a tag: the count above three bits, and in two of those 1 - its sign.
INTS_ARE_TAGGED = _VERSION >= (3, 12)
INT_SIZE, INT_DIGITS, DIGIT_BITS = 16, 24, 30
LEAST_SMALL_INT, GREATEST_SMALL_INT, SMALL_INT_BYTES = -5, 256, 32

# A str has bits of state, among them the width of its characters in bytes. These follow a header of one of two sizes.
# Only in 3.11 may they lie apart, behind a pointer, and may it hold a copy of them as `wchar_t`.
TEXT_HASH, STR_STATE, STR_WIDTH_SHIFT, STR_IS_COMPACT, STR_IS_ASCII = 24, 32, 2, 1 << 5, 1 << 6
STR_MAY_BE_APART = _VERSION == (3, 11)
ASCII_DATA, WIDE_DATA, STR_UTF8_COPY, STR_WIDE_COPY = (48, 72, 56, 40) if STR_MAY_BE_APART else (40, 56, 48, 0)

# A bytearray, an `array.array` (which is *typed*) with the description of its items, and a memoryview of one axis
BYTEARRAY_ROOM, BYTEARRAY_BLOCK, BYTEARRAY_ITEMS, BYTEARRAY_EXPORTS = 24, 32, 40, 48
TYPED_ITEMS, TYPED_ROOM, TYPED_DESCRIPTION, TYPED_EXPORTS, TYPED_ITEMSIZE = 24, 32, 40, 56, 4
MEMORYVIEW_FLAGS, MEMORYVIEW_ITEMS, MEMORYVIEW_READ_ONLY, MEMORYVIEW_RANK, MEMORYVIEW_FORMAT = 40, 56, 88, 92, 96
MEMORYVIEW_LENGTH, MEMORYVIEW_STRIDE, RELEASED, INDIRECT = 144, 152, 1, 1 << 4
