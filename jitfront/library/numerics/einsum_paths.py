"""What `einsum` with `optimize` does in the installed NumPy, found by running it on tiny arrays while compiling.

Its steps decide the dtype that each product and sum is made in, and how the result lies in memory.
"""

from __future__ import annotations

import itertools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.ir.builder import known
from jitfront.library.arrays import operands as ops
from jitfront.library.arrays.side_exits import can_leave
from jitfront.specialise.context import Context
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.values import Abstract, Array, Built, Const, concrete, lift

SUMS_ALONE_FIRST = hasattr(np._core.einsumfunc, "bmm_einsum")  # type: ignore[attr-defined]
"""Whether each of a pair of operands is first summed over the axes that it alone has."""

_TYPICAL_SIZE = 64

Step = tuple[tuple[int, ...], str]
"""The places of the operands to contract, and the labels of their product, which becomes the last operand."""


def _subscripts(terms: Sequence[str], output: str) -> str:
    """With letters for the axes of an ellipsis too."""
    text = ",".join(terms) + "->" + output
    spare = (letter for letter in string.ascii_letters if letter not in text)
    return text.translate({ord(label): next(spare) for label in dict.fromkeys(text) if not label.isascii()})


def _steps(terms: list[str], output: str, sizes: dict[str, int], optimize: Any) -> list[Step]:
    operands = [np.broadcast_to(False, [sizes[label] for label in term]) for term in terms]
    steps = []
    for places in np.einsum_path(_subscripts(terms, output), *operands, optimize=optimize)[0][1:]:
        rest = [term for place, term in enumerate(terms) if place not in places]
        kept = set("".join(terms[place] for place in places)) & set("".join(rest) + output)
        made = "".join(sorted(kept, key=lambda label: (sizes[label], label))) if rest else output
        steps.append((tuple(sorted(places)), made))
        terms = [*rest, made]
    return steps


def _tiny(array: Array, term: str, ones: str) -> Any:
    """An array with the same layout, whose sizes are 1 or 2."""
    order, gap = array.type.order, 1 if array.type.dense else 2
    shape = [1 if known(size) == 1 or label in ones else 2 for size, label in zip(array.shape, term)]
    return np.zeros([*(shape[axis] for axis in order), gap])[..., 0].transpose(np.argsort(order))


def _form(arrays: list[Array], terms: list[str], steps: list[Step], ones: str) -> tuple[tuple[int, ...], bool]:
    """The result's memory order, and whether it is an array, if the labels `ones` have the size 1."""
    pending = [(_tiny(array, term, ones), term) for array, term in zip(arrays, terms)]
    for places, made in steps:
        operands, labels = zip(*(pending[place] for place in places))
        result = np.einsum(_subscripts(labels, made), *operands, optimize=["einsum_path", tuple(range(len(places)))])
        pending = [*(item for place, item in enumerate(pending) if place not in places), (result, made)]
    return tuple(sorted(range(result.ndim), key=lambda axis: -result.strides[axis])), isinstance(result, np.ndarray)


def _may_wrap(arrays: list[Array]) -> bool:
    """Whether some step could work in integers or booleans that are narrower than the result."""
    dtypes = [array.element.dtype for array in arrays]
    partial = [np.result_type(*pair) for pair in itertools.combinations_with_replacement(dtypes, 2)]
    return any(dtype.kind in "biu" and dtype.itemsize < 8 and dtype != np.result_type(*dtypes) for dtype in partial)


@intrinsic
def planned(
    ctx: Context, operands: Built, inputs: Abstract, output: Const, labels: Const, shape: Abstract, optimize: Const
) -> Abstract:
    """The steps, the result's `_form`, and the summed labels whose symbolic size would change that form by being 1."""
    arrays, terms = [x for x in operands.items if isinstance(x, Array)], list(concrete(inputs))
    if len(arrays) > 2 and _may_wrap(arrays):
        ctx.constant(shape, "the sizes of operands of several dtypes")
    sizes = dict(zip(labels.value, map(known, ops.integers(ctx, shape))))
    likely = {label: _TYPICAL_SIZE if size is None else int(size) for label, size in sizes.items()}
    steps = _steps(terms, output.value, likely, optimize.value)
    form = _form(arrays, terms, steps, "")
    summed = "".join(label for label, size in sizes.items() if size is None and label not in output.value)
    matters = summed and can_leave(ctx) and _form(arrays, terms, steps, summed) != form
    return lift((tuple(steps), *form, summed if matters else ""))
