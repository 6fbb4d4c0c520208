"""The layout of a native dict or set, which the library, the evaluator and the run-time share.

It is two lists. A row of its *entries* is the hash of a key, the key, and for a dict the value. A dict's entries are in
the order of insertion, and one that was deleted has the hash `DELETED`. A set has no such gaps.

Its *slots* are a list of i64: a header, and then an open-addressed index whose size is a power of two. A slot is
`EMPTY`, a `DUMMY` that a deletion has left, or 1 more than the place of an entry. A set's slots are taken just as those
of CPython's set would be, so they give its order.
"""

# The header: the number of keys, that of the slots that are not empty, and 1 less than that of all slots. A set's
# FINGER is where `pop` starts to look. A dict's is the place of its first entry that was not deleted.
USED, FILLED, MASK, FINGER, FIRST_SLOT = range(5)

EMPTY, DUMMY = 0, -1
DELETED = -1  # which Python never gives as a hash

LEAST_SLOTS = 8
FIRST_DICT_SLOTS = 2  # but a new dict has room for one key only, which is all that most nodes of a trie get
LINEAR_PROBES = 9  # a set tries so many neighbours of a slot before it jumps
PERTURB_SHIFT = 5  # each jump takes in so many more bits of the hash
SHIFTED_BITS = (1 << 64 - PERTURB_SHIFT) - 1  # makes that shift an unsigned one

ABSENT, UNDECIDED = -1, -2
"""What `ops.Find` gives in place of a place in one of Python's own tables."""
