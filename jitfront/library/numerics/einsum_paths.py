"""What `einsum` with `optimize` does in the installed NumPy, found by running it on tiny arrays while compiling.

Its steps decide the dtype that each product and sum is made in, and how the result lies in memory.
"""

from __future__ import annotations

import functools
import itertools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfront.ir import ops
from jitfront.ir.builder import known, reference
from jitfront.ir.graph import Value
from jitfront.ir.types import OBJECT
from jitfront.library.arrays.operands import integers
from jitfront.library.arrays.orders import example_size
from jitfront.records import NamedTuple
from jitfront.specialise.context import Context, has_python
from jitfront.specialise.guards import EntryGuard, Expects
from jitfront.specialise.registry import intrinsic
from jitfront.specialise.values import Abstract, Array, Const, Virtual, concrete, lift

SUMS_ALONE_FIRST = hasattr(np._core.einsumfunc, "bmm_einsum")  # type: ignore[attr-defined]
"""Whether each of a pair of operands is first summed over the axes that it alone has."""

_TYPICAL_SIZE = 64
_REMEMBERED = 1024

Step = tuple[tuple[int, ...], str]
"""The places of the operands to contract, and the labels of their product, which becomes the last operand."""


class _Operand(NamedTuple):
    term: str
    is_one: tuple[bool, ...]
    """For each axis, whether it is known to have one element."""
    order: tuple[int, ...]
    dense: bool


class _Plan(NamedTuple):
    steps: tuple[Step, ...]
    order: tuple[int, ...]
    is_array: bool
    """Not a scalar, even if it has no axes."""


def _subscripts(terms: Sequence[str], output: str) -> str:
    """With letters for the axes of an ellipsis too."""
    text = ",".join(terms) + "->" + output
    spare = (letter for letter in string.ascii_letters if letter not in text)
    return text.translate({ord(label): next(spare) for label in dict.fromkeys(text) if not label.isascii()})


def _steps(terms: Sequence[str], output: str, sizes: dict[str, int], optimize: Any) -> tuple[Step, ...]:
    operands = [np.broadcast_to(False, [sizes[label] for label in term]) for term in terms]
    steps = []
    for places in np.einsum_path(_subscripts(terms, output), *operands, optimize=optimize)[0][1:]:
        rest = [term for place, term in enumerate(terms) if place not in places]
        kept = set("".join(terms[place] for place in places)) & set("".join(rest) + output)
        made = "".join(sorted(kept, key=lambda label: (sizes[label], label))) if rest else output
        steps.append((tuple(sorted(places)), made))
        terms = [*rest, made]
    return tuple(steps)


def _tiny(operand: _Operand, ones: str) -> Any:
    shape = [1 if is_one or label in ones else 2 for is_one, label in zip(operand.is_one, operand.term)]
    spaced = np.zeros([*(shape[axis] for axis in operand.order), 1 if operand.dense else 2])
    return spaced[..., 0].transpose(np.argsort(operand.order))


@functools.lru_cache(_REMEMBERED)
def _layout(operands: tuple[_Operand, ...], steps: tuple[Step, ...], ones: str) -> tuple[tuple[int, ...], bool]:
    """The result's memory order, and whether it is an array, if the labels `ones` have the size 1."""
    pending = [(_tiny(operand, ones), operand.term) for operand in operands]
    for places, made in steps:
        arrays, terms = zip(*(pending[place] for place in places))
        result = np.einsum(_subscripts(terms, made), *arrays, optimize=["einsum_path", tuple(range(len(places)))])
        pending = [*(item for place, item in enumerate(pending) if place not in places), (result, made)]
    return tuple(sorted(range(result.ndim), key=lambda axis: -result.strides[axis])), isinstance(result, np.ndarray)


class _Problem(NamedTuple):
    operands: tuple[_Operand, ...]
    output: str
    labels: str
    optimize: bool | str
    steps_matter: bool
    """Whether some step could work in a narrower dtype than the result's, and so wrap around or round."""

    def plan(self, sizes: Sequence[int]) -> _Plan:
        by_label = dict(zip(self.labels, sizes))
        steps = _steps([operand.term for operand in self.operands], self.output, by_label, self.optimize)
        return _Plan(steps, *_layout(self.operands, steps, "".join(x for x in self.labels if by_label[x] == 1)))

    def agrees(self, plan: _Plan, *sizes: int) -> bool:
        """Whether a plan for other sizes gives what NumPy gives for these."""
        own, long = self.plan(sizes), [sizes[self.labels.index(label)] > 1 for label in self.output]
        if self.steps_matter and own.steps != plan.steps:
            return False
        return own.is_array == plan.is_array and [x for x in own.order if long[x]] == [x for x in plan.order if long[x]]


def _steps_matter(arrays: Sequence[Array], terms: Sequence[str], output: str) -> bool:
    dtypes, used = [array.element.dtype for array in arrays], "".join(terms) + output
    partial = [np.result_type(*pair) for pair in itertools.combinations(dtypes, 2)]
    partial += [dtype for dtype, term in zip(dtypes, terms) if any(used.count(x) == term.count(x) for x in term)]
    return any(dtype != np.result_type(*dtypes) for dtype in partial)


def _test_of_sizes(problem: _Problem, plan: _Plan) -> object:
    return functools.lru_cache(_REMEMBERED)(functools.partial(problem.agrees, plan))


def _guard(ctx: Context, problem: _Problem, plan: _Plan, sizes: Sequence[Value]) -> None:
    """Each call asks whether the plan suits its sizes. For two operands it only matters which of those are 1."""
    b, agrees = ctx.entry, ctx.entry.provenance.make(_test_of_sizes, problem, plan)
    sizes = sizes if len(problem.operands) > 2 else [b.minimum(size, 2) for size in sizes]
    materialisation = ("call", ("value", 0), *(("python", place + 1) for place in range(len(sizes))))
    answer = b.emit(ops.Box([reference(agrees), *sizes], materialisation), OBJECT).result
    b.guard(
        b.is_same(answer, True),
        EntryGuard(Expects.EINSUM_PLAN, None, plan.order, ctx.location().line),
    )


@intrinsic
def planned(
    ctx: Context, operands: Virtual, inputs: Abstract, output: Const, labels: Const, shape: Abstract, optimize: Const
) -> Abstract:
    """The fields of a `_Plan`, and whether its steps are sure to be NumPy's."""
    arrays, terms = [x for x in operands.items if isinstance(x, Array)], concrete(inputs)
    described = tuple(
        _Operand(term, tuple(known(size) == 1 for size in a.shape), a.type.order, a.type.dense)
        for a, term in zip(arrays, terms)
    )
    steps_matter = _steps_matter(arrays, terms, output.value)
    problem = _Problem(described, output.value, labels.value, optimize.value, steps_matter)
    sizes = integers(ctx, shape)
    fixed, examples = all(known(size) is not None for size in sizes), [example_size(ctx, size) for size in sizes]
    # A signature promises one compilation.
    guarded = not fixed and None not in examples and has_python(ctx) and not ctx.policy.specs
    likely = examples if guarded else map(known, sizes)
    plan = problem.plan([_TYPICAL_SIZE if size is None else int(size) for size in likely])
    if guarded:
        _guard(ctx, problem, plan, sizes)
    return lift((*plan, fixed or len(arrays) < 3 or (guarded and problem.steps_matter)))
