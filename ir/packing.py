"""Where the outputs of a factorisation lie in the one array of its `gufunc`.

Each is a *block* of rows, from the first column on. A vector or a number takes one row, and a real output lies in the
real parts of a complex array. The loops do not write the last two blocks of `eigh` and `svd`, which only have
derivatives (`autodiff/clusters.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

LINALG = "numpy.linalg._umath_linalg:"
QR = LINALG + "qr_reduced"

# The axes of each block, for an input of m rows and n columns, of which p is the lesser.
BLOCKS = {
    LINALG + "slogdet": ("", ""),
    LINALG + "eigh_lo": ("p", "pp", "pp", ""),
    LINALG + "eigh_up": ("p", "pp", "pp", ""),
    LINALG + "eig": ("p", "pp"),
    LINALG + "svd_s": ("mp", "p", "pn", "pp", ""),
    LINALG + "svd_f": ("mm", "p", "nn", "pp", ""),
    QR: ("mp", "mn", "p"),
}

QR_STEPS = ((LINALG + "qr_r_raw", (1, 2)), (QR, (1, 2, 0)))
"""QR copies its input to block 1, and runs these loops on these blocks. That leaves Q, and R in the upper triangle."""

Size = TypeVar("Size")


def blocks(
    ufunc: str, sizes: Sequence[Size], number: Callable[[int], Size], add: Callable[[Size, Size], Size]
) -> list[tuple[Size, list[Size]]]:
    """The first row and the shape of each, from the `sizes` m, n and p."""
    found, start = [], number(0)
    for axes in BLOCKS[ufunc]:
        found.append((start, shape := [sizes["mnp".index(axis)] for axis in axes]))
        start = add(start, shape[0] if len(shape) == 2 else number(1))
    return found


def loop_types(types: Sequence[str], inputs: str) -> str:
    """Of the `types` of a ufunc, the codes of all operands of the first loop that takes these inputs."""
    return next(loop for loop in types if loop.startswith(inputs + "->")).replace("->", "")
