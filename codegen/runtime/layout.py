"""Byte offsets and codes that generated code and the run-time share. `process.py` checks the foreign ones."""

from __future__ import annotations

import sys

from jitfront.ir.types import MAX_RECORD_WORDS

MOST_THREADS = 256

# CPython's objects
TYPE, LENGTH, NUMBER = 8, 16, 16
TUPLE_ITEMS, LIST_ITEMS, BYTES_DATA, CAPSULE_POINTER = tuple.__basicsize__, 24, bytes.__basicsize__ - 1, 16
FUNCTION_GLOBALS, FUNCTION_BUILTINS, FUNCTION_CODE, FUNCTION_DEFAULTS, FUNCTION_KEYWORD_DEFAULTS = 16, 24, 48, 56, 64
TYPE_FLAGS, TYPE_WEAK_REFERENCES = 168, 208
HAS_VECTORCALL = 1 << 11
IS_SEQUENCE = 1 << 5
IS_LIST, IS_TUPLE, IS_STR, IS_DICT, IS_EXCEPTION, IS_TYPE = (1 << bit for bit in (25, 26, 28, 29, 30, 31))

# NumPy's objects
ARRAY_DATA, ARRAY_RANK, ARRAY_SIZES, ARRAY_STRIDES, ARRAY_DTYPE, ARRAY_FLAGS, ARRAY_HANDLER = 16, 24, 32, 40, 56, 64, 88
ARRAY_BASE, DTYPE_FLAGS, HOLDS_OBJECTS = 48, 32, 1
NUMPY_C_ORDER, NUMPY_F_ORDER, NUMPY_OWNS_DATA, NUMPY_ALIGNED, NUMPY_WRITEABLE = 0x1, 0x2, 0x4, 0x100, 0x400
DTYPE_BYTE_ORDER, DTYPE_NUMBER, DTYPE_METADATA = 26, 28, 56
DTYPE_CLASS, DTYPE_TIME, TIME_UNIT, UNIT = 16, 112, 32, 24  # a unit is one word; UNIT is that of a scalar
RECORD_NUMBER, DATETIME_NUMBER, TIMEDELTA_NUMBER = 20, 21, 22
SWAPPED = ord(">" if sys.byteorder == "little" else "<")
UFUNC_LOOPS, UFUNC_LOOP_DATA, UFUNC_LOOP_COUNT = 32, 40, 48
ERRSTATE_MODES, ERRSTATE_BEYOND_WARN = 0, 0o6666  # three bits for each kind of error: 0 ignores, 1 warns

# The frame of a running graph. Only profiled code sets its SITE. THREAD_STATE is 0 while it holds the GIL.
SITE, THREAD_STATE, GIL_TAKEN_AT, SIGNALS_CHECKED_AT, CONSTANTS, SHARED_OBJECTS, DEFERRED_UNTIL = range(0, 56, 8)
# Some iterations of an independent loop have a frame of their own, whose LAUNCHER is the graph's. That one notes its
# THREAD, and in STOPPED counts the iterations that stopped early, by cause.
LAUNCHER, THREAD, STOPPED = range(56, 80, 8)
# RECHECKS has a bit for each `outdated` that is due. FINALISED is what `may_finalise` gives.
# DROPS counts the objects that writes have dropped, as far as `references.CAREFUL_DROPS`.
# SPARES are those of `spares.py`, if it has any. SPARE_LISTS starts a chain of freed lists, which new ones take over.
# HEAP is that of its records, if it has made any. KEEPS_OBJECTS is set by the first "last_record" materialisation.
# It also has the bit CONSUMES during the last of all, which frees each list and record once it has its object.
RECHECKS, FINALISED, DROPS, SPARES, TRIAL, SPARE_LISTS, HEAP, KEEPS_OBJECTS, SLOTS = range(80, 152, 8)
CONSUMES = 2
# TRIAL is 0 unless the code is a graph's quick code. Then it points to these functions of Python's, which may raise.
TRIAL_POLL, TRIAL_CALL, TRIAL_GIVE_UP = range(3)
JUMPED_OUT, HAD_NO_MEMORY, RAISED = 1, 1 << 20, 1 << 40
NEVER = 1 << 62  # in DEFERRED_UNTIL, the time before which no signal handler runs
WORK_BUDGET = 1 << 18  # between two polls, in vector additions on one element: about 0.1 ms
LONG_OVERDRAFT = -WORK_BUDGET - 1  # a budget so far spent that `poll` always releases the GIL

# The counters of a profile, by index. All but SAMPLES are nanoseconds, and TOTALS has one for each site.
ELAPSED, SAMPLES, LONGEST_GAP, TOTALS = range(4)
IN_PYTHON, MOST_SITES = 0, 1 << 20

# What a word in a slot or a row holds
PLAIN_WORD, COUNTED_WORD, OBJECT_WORD = range(3)

# The header of a buffer. New data follow it, and the root's sizes and strides precede it.
COUNT, ROOT_OBJECT, BLOCK, CAPACITY, LENT, ROOT_ELEMENT, ROW_LAYOUT, ROOT_RANK, HEADER = range(0, 72, 8)
# A list has the same COUNT, and differs from a buffer by having a ROW_LAYOUT. It is no larger than Python's.
# ROWS lies further on in the memory at ROWS_BLOCK once the first rows are removed.
ROWS, ROW_COUNT, ROW_ROOM, ROWS_BLOCK, ROWS_OBJECT = range(8, ROW_LAYOUT, 8)
LIST_HEADER = ROW_LAYOUT + 8
# The layout of a row. ROW_SITE tells apart the operations that make lists. ROW_KINDS has a byte for each word.
ROW_WORDS, ROW_HOLDS_REFERENCES, ROW_SITE, ROW_KINDS = range(0, 32, 8)
# A spare list has its ROW_ROOM in words, and these in place of its counts.
NEXT_SPARE, SPARES_BEHIND = COUNT, ROW_COUNT

# A record has the same COUNT too. It differs from both by an odd second word: the address of its layout plus IS_RECORD.
RECORD_LAYOUT, RECORD_OBJECT, RECORD_FIELDS = range(8, 32, 8)
IS_RECORD = 1
# A layout. LAYOUT_KINDS has a byte for each of the first LAYOUT_COUNTED words, after which no word holds a reference.
# LAYOUT_MAKE and LAYOUT_FILL are the offsets of its materialisations, whose words take LAYOUT_ROOM bytes.
# For an instance of the user's class, the first gives that class, and the second is the dict of its attributes. Then
# LAYOUT_CACHES is the offset of the addresses of their inline caches; otherwise it is 0.
LAYOUT_POOL, LAYOUT_COUNTED, LAYOUT_ROOM, LAYOUT_MAKE, LAYOUT_FILL, LAYOUT_CACHES, LAYOUT_KINDS = range(0, 56, 8)
# A heap starts with the addresses of four routines. The number of a pool is that of the words in its records' fields,
# plus CYCLIC_POOLS if they may form cycles. HEAP_POOLS has the first free cell of each.
HEAP_FREE, HEAP_BOX, HEAP_FORGET, HEAP_CLOSE = range(0, 32, 8)
HEAP_CHUNKS, HEAP_SIZE, HEAP_CYCLIC_CHUNKS, HEAP_CYCLIC_SIZE, HEAP_COLLECT_AT, HEAP_REACHED = range(32, 80, 8)
HEAP_FREEING, HEAP_DYING, HEAP_FILLING, HEAP_CONSUMED = range(80, 112, 8)
HEAP_BOXED, HEAP_UNFILLED, HEAP_POOLS = range(112, 184, 24)  # the first two are stacks of records
CYCLIC_POOLS = MAX_RECORD_WORDS + 1
HEAP_BYTES = HEAP_POOLS + 16 * CYCLIC_POOLS

# An array as words. Its strides follow its sizes.
VIEW_HEADER, VIEW_DATA, VIEW_FLAGS, VIEW_SIZES = range(0, 32, 8)
ROOT, WRITEABLE = 1, 2

# What `matches` asks of an array. WANTED_FLAGS are those of NumPy's that spare a look at the strides.
WANTED_ELEMENT, WANTED_RANK, WANTED_WRITEABLE, WANTED_DENSE, WANTED_FLAGS, WANTED_ALIGNED, WANTED_ORDER = range(
    0, 56, 8
)

# A node of a materialisation. Its items follow it, and NODE_BYTES includes them.
# NODE_DETAIL is an element type, a constant's index, a count of items or the place of a row; in MAKE_SHARED, 1 is for a
# list. In MAKE_ROWS, MAKE_TABLE and MAKE_RECORD, NODE_RANK says whether it keeps its object.
NODE_KIND, NODE_BYTES, NODE_PLACE, NODE_DETAIL, NODE_RANK, NODE_ITEMS = range(0, 48, 8)
# Its kinds. `materialise.py` tells the numbers and the collections by their order.
MAKE_HOLDING = -1  # its last item, while it holds the operands before that; NODE_RANK is added to KEEPS_OBJECTS
MAKE_ARRAY, MAKE_CONSTANT, MAKE_OBJECT = range(3)
MAKE_SCALAR, MAKE_BOOL, MAKE_INT, MAKE_FLOAT, MAKE_COMPLEX = range(3, 8)
MAKE_CHOICE, MAKE_ROWS, MAKE_SHARED, MAKE_RECORD, MAKE_TABLE = range(8, 13)
MAKE_TUPLE, MAKE_LIST, MAKE_DICT, MAKE_CALL = range(13, 17)

# A graph returns an object, 0 for an exception, or a word with one of these tags. A miss has its number above them.
TAG_BITS, TAG_MASK = 2, 3
MISSED, RUN_PLAIN, PENDING_CALL = 1, 2, 3
GAVE, EXITED = 1, 2  # the tags from a graph that another calls

# `Entry` and `Variants` each have one raw word and then one slot.
RAW_WORD, FIRST_SLOT = 16, 24
STATE_FUNCTION, STATE_VARIANTS, STATE_CODE, STATE_NAMES, STATE_SIGNATURE, STATE_INSTEAD = range(6)  # of an entry
POSITIONAL_ONLY, POSITIONAL, NAMED, HAS_ARGS, HAS_KWARGS, PARAMETERS = range(0, 48, 8)  # its signature
RECORD_CODE, RECORD_KEEPER, RECORD_CONSTANTS = range(3)  # items of an executable's record
CODE_ADDRESS, CODE_PARAMETERS, CODE_TRIAL = range(0, 24, 8)
