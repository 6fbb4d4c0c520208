"""Moves vectors of complex numbers between memory, where their parts alternate, and a register for each part.

AVX shuffles quickly only within each half of a register. So its halves are loaded and stored one by one, in an order
that leaves no number to cross the middle.
"""

from __future__ import annotations

from collections.abc import Sequence

from jitfront.codegen.llvm.arithmetic.lanes import CodeSite, lane_count, shuffle, vector_type
from jitfront.codegen.llvm.emit import LLVMFunction, Pair, Val, register_type
from jitfront.ir.types import ScalarType

_HALF = 16  # bytes
_ANY_ADDRESS = ", align 1"


def _lanes_per_piece(site: CodeSite, type: ScalarType, count: int) -> int:
    """How many floats are moved at once, for `count` numbers."""
    by_halves = site.target.vector_bytes == 2 * _HALF and count.bit_count() == 1 and count * type.itemsize >= 4 * _HALF
    return _HALF // type.real.itemsize if by_halves and not site.target.many_registers else 2 * count


def _places(count: int, lanes: int) -> list[int]:
    """Where each float in memory is, once the even pieces have been put before the odd ones."""
    return [place // lanes % 2 * count + place // lanes // 2 * lanes + place % lanes for place in range(2 * count)]


def _joined(function: LLVMFunction, pieces: Sequence[Val]) -> Val:
    if len(pieces) == 1:
        return pieces[0]
    low, high = (_joined(function, half) for half in (pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]))
    return shuffle(function, low, range(2 * lane_count(low)), high)


def load_parts(site: CodeSite, address: Val, type: ScalarType, count: int) -> Pair:
    function, lanes = site.function, _lanes_per_piece(site, type, count)
    offsets = range(0, count * type.itemsize, lanes * type.real.itemsize)
    pieces = [function.load(vector_type(register_type(type), lanes), address, at, _ANY_ADDRESS) for at in offsets]
    even, *odd = (_joined(function, pieces[first::2]) for first in range(min(len(pieces), 2)))
    return Pair(*(shuffle(function, even, _places(count, lanes)[part::2], *odd) for part in (0, 1)))


def store_parts(site: CodeSite, address: Val, number: Pair, type: ScalarType) -> None:
    function, count = site.function, lane_count(number.real)
    lanes, picks = _lanes_per_piece(site, type, count), [lane + part for lane in range(count) for part in (0, count)]
    places = _places(count, lanes)
    both = shuffle(function, number.real, [pick for _, pick in sorted(zip(places, picks))], number.imag)
    for first in range(0, 2 * count, lanes):
        piece = shuffle(function, both, places[first : first + lanes])
        function.store(piece, address, first * type.real.itemsize, _ANY_ADDRESS)
