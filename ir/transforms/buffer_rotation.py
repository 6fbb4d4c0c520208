"""Gives the arrays that a loop makes a few buffers that exist before it, as registers are given to values.

A buffer is free once its array has been read for the last time. Those of arrays that are carried on take turns.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from jitfront.ir import ops
from jitfront.ir.arrays import unsized
from jitfront.ir.graph import Value
from jitfront.ir.ranges import affine
from jitfront.ir.structure import reached
from jitfront.ir.types import ArrayType
from jitfront.records import NamedTuple

Sizes = Sequence[Value]


class Rotation(NamedTuple):
    """A buffer is named after the first array that an iteration keeps in it."""

    sizes: dict[Value, Sizes]  # of each buffer
    buffer: dict[Value, Value]  # of each array that is made, or was made by an earlier iteration
    following: dict[Value, Value]  # for a buffer that takes turns, the one that has its name in the next iteration
    family: dict[Value, Value]  # the same for all arrays that may be in one place at some time


def rotate_buffers(loop: ops.For, made: dict[Value, Sizes], uses: Sequence[Sequence[Value]]) -> Rotation | None:
    """`uses` has the arrays of each statement, in order. None if that takes more buffers than were alive at once."""
    passed = zip(loop.carried, loop.body.ops[-1].operands)
    source = {slot: unsized(value) for slot, value in passed if isinstance(slot.type, ArrayType)}
    receiver = {value: slot for slot, value in source.items()}
    if len(receiver) < len(source) or not all(x in source or x in made for x in receiver):
        return None
    shapes = dict(made)
    for array, size in made.items():
        while array in receiver:
            shapes[array := receiver[array]] = size
    last_use = {array: place for place, arrays in enumerate(uses) for array in arrays}
    last_use |= dict.fromkeys(receiver, len(uses))

    def kind(array: Value) -> Hashable:
        return array.type, tuple((frozenset(x.terms.items()), x.constant) for x in map(affine, shapes[array]))

    buffer = {slot: slot for slot in source if slot in shapes}
    holder, most_alive = dict(buffer), len(buffer)
    for place, arrays in enumerate(uses):
        for array in (x for x in arrays if x in made and x not in buffer):
            free = [name for name, held in holder.items() if last_use.get(held, -1) < place]
            most_alive = max(most_alive, len(holder) - len(free) + 1)
            buffer[array] = next((name for name in free if kind(name) == kind(array)), array)
            holder[buffer[array]] = array
    if len(holder) > most_alive:
        return None

    following = {slot: buffer[value] for slot, value in source.items() if slot in buffer}
    left_over = [name for name in holder if name not in source and name in following.values()]
    for name in (x for x in source if x in buffer and x not in following.values()):
        spare = next(x for x in left_over if x not in following and kind(x) == kind(name))
        following[spare] = name
    initial = [(slot, unsized(value)) for slot, value in zip(loop.carried, loop.initial) if slot in source]
    links = defaultdict(list)
    for a, b in (*source.items(), *buffer.items(), *following.items(), *initial):
        links[a].append(b)
        links[b].append(a)
    family = {array: min(reached([array], links.get), key=lambda x: x.serial) for array in links}
    return Rotation({name: shapes[name] for name in holder}, buffer, following, family)
