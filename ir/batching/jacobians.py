"""A Jacobian is a loop over the rows of the identity: forward mode gives a column for each, and reverse mode a row."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder, ViewLayout
from jitfront.ir.autodiff.activity import NoDerivative
from jitfront.ir.autodiff.custom import erase_rules
from jitfront.ir.autodiff.forward import Linearisation
from jitfront.ir.autodiff.linear import ONE, ZERO
from jitfront.ir.autodiff.primal import Primal, free_values
from jitfront.ir.autodiff.reverse import Reversal
from jitfront.ir.batching.divergence import aliases_in, has_effects
from jitfront.ir.batching.stacks import Raising, Stacks
from jitfront.ir.batching.strips import can_run_at_once, size_estimate, stack_in_one_strip, stack_iterations
from jitfront.ir.builder import known
from jitfront.ir.graph import Op, Region, Value
from jitfront.ir.transforms.copying import Copier, copied
from jitfront.ir.types import I64, MAX_SIZE, ArrayType, ScalarType
from jitfront.records import NamedTuple

_FEW = 32  # directions, which are not worth compiling the other mode for
_TAPE = 3, 2  # what a direction costs in reverse mode, against forward mode


class Variable(NamedTuple):
    """A number, or an array."""

    value: Value
    shape: Sequence[Value]

    @property
    def element(self) -> ScalarType:
        return self.value.type.element if isinstance(self.value.type, ArrayType) else self.value.scalar_type


class Problem(NamedTuple):
    region: Region
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    is_final: bool
    is_read_later: bool
    """Whether the code after it may use the values of the region."""
    raising: Raising

    def copy(self) -> Problem:
        region, copier = copied(self.region.ops)
        inputs, outputs = (
            [Variable(copier.value(x.value), copier.values(x.shape)) for x in each]
            for each in (self.inputs, self.outputs)
        )
        return self._replace(region=region, inputs=inputs, outputs=outputs)

    def has_effects(self) -> bool:
        return has_effects(aliases_in(self.region.ops))

    def has_few_inputs(self, b: ArrayBuilder) -> Value:
        inputs, outputs = (_offsets(b, each)[-1] for each in (self.inputs, self.outputs))
        return b.at_most(b.multiply(inputs, _TAPE[1]), b.multiply(outputs, _TAPE[0]))


def prefers_columns(problem: Problem) -> bool | None:
    """None if only the run can tell."""
    b = ArrayBuilder(Region())
    if (decided := known(problem.has_few_inputs(b))) is not None:
        return bool(decided)
    inputs, outputs = (_offsets(b, each)[-1] for each in (problem.inputs, problem.outputs))
    if min(inputs.high, outputs.high) <= _FEW:
        return inputs.high <= _FEW
    if problem.is_read_later or problem.has_effects():  # so it cannot run first, for its sizes
        size = size_estimate()
        counts = [sum(math.prod(map(size, x.shape)) for x in each) for each in (problem.inputs, problem.outputs)]
        return counts[0] * _TAPE[1] <= counts[1] * _TAPE[0]
    return None


def _offsets(b: ArrayBuilder, variables: Sequence[Variable]) -> list[Value]:
    """Where the elements of each start among all of them, and then their number."""
    found: list[Value] = [ZERO]
    for variable in variables:
        found.append(b.bounded(b.add(found[-1], b.count(variable.shape)), 0, MAX_SIZE))
    return found


def _seeds(b: ArrayBuilder, variables: Sequence[Variable], index: Value) -> list[Value]:
    """One row of the identity. Fusion computes its elements where they are read, so that it is not stored."""

    def element(variable: Variable, offset: Value, at: Sequence[Value]) -> Value:
        place: Value = ZERO
        for size, position in zip(variable.shape, at):
            place = b.add(b.multiply(place, size), position)
        return b.cast(b.equal(b.add(place, offset), index), variable.element)

    bodies = (functools.partial(element, *pair) for pair in zip(variables, _offsets(b, variables)))
    return [
        b.map(x.shape, body) if isinstance(x.value.type, ArrayType) else body([]) for x, body in zip(variables, bodies)
    ]


class Mode(ABC):
    """Making one raises `NoDerivative` if a rule is missing."""

    primal: Primal

    def __init__(self, problem: Problem, seeded: Sequence[Variable]) -> None:
        self.problem, self.index = problem, Value(I64).within(0, MAX_SIZE)
        self.start = Region()
        self.seeds = _seeds(ArrayBuilder(self.start), seeded, self.index)

    @abstractmethod
    def _blocks(self, b: ArrayBuilder) -> Iterator[Value]: ...

    def build(self, b: ArrayBuilder, in_c_order: bool) -> list[Value]:
        """For each output in turn, its derivatives by each input, with that input's dtype."""

        def converted(block: Value, element: ScalarType) -> Value:
            type = block.array_type
            if type.element is element and (type.c_contiguous or not in_c_order):
                return block
            return b.map(b.shape(block), lambda at: b.cast(b.load(block, at), element))

        inputs = [*self.problem.inputs] * len(self.problem.outputs)
        return [converted(block, x.element) for block, x in zip(self._blocks(b), inputs)]

    def _with_seeds(self, derivative: Region) -> list[Op]:
        if self.problem.is_final:
            erase_rules(derivative)
            erase_rules(self.problem.region)
        return self.start.ops + derivative.ops

    def _loop(self, b: ArrayBuilder, body: Sequence[Op], stacks: Stacks) -> list[Value]:
        region = Region([self.index], list(body))
        region.ops.append(ops.Continue([], region))
        return stack_iterations(b, ops.For([], region, stacks.count), stacks, self.problem.is_final)


def _part(b: ArrayBuilder, stack: Value, offset: Value, shape: Sequence[Value]) -> Value:
    """The rows that belong to one variable, with its axes in place of theirs."""
    count, *rest = b.shape(stack)
    if count != (own := b.count(shape)):
        stack = b.window(stack, [offset, *[ZERO] * len(rest)], [own, *rest])
    return stack if len(shape) == 1 else b.reshape(stack, [*shape, *rest])


class Columns(Mode):
    """The primal runs again in each strip, as far as it cannot be hoisted. If that could show, there is one strip.

    It changes `problem`, a copy of the `original`.
    """

    def __init__(self, original: Problem, problem: Problem) -> None:
        super().__init__(problem, problem.inputs)
        self.is_once = problem.has_effects()
        inputs, outputs = ([x.value for x in each] for each in (problem.inputs, problem.outputs))
        linearisation = Linearisation(problem.region, inputs, outputs, self.seeds, problem.is_final)
        self.primal, self.tangents = linearisation.primal, linearisation.tangents
        self.body = self._with_seeds(problem.region)
        if self.is_once and (problem.is_read_later or not can_run_at_once(self.body, self.index, self._stacks(ZERO))):
            raise NoDerivative(Reason.NO_DERIVATIVE("a function with these effects"), self.body[-1])
        self.first = original.region.ops[:] if problem.is_read_later else []

    def _stacks(self, count: Value) -> Stacks:
        return Stacks(count, self.tangents, [x.shape for x in self.problem.outputs], self.problem.raising)

    def _blocks(self, b: ArrayBuilder) -> Iterator[Value]:
        b.region.ops += self.first
        *offsets, count = _offsets(b, self.problem.inputs)
        if self.is_once:
            stacks = stack_in_one_strip(b, self.body, self.index, self._stacks(count))
        else:
            stacks = self._loop(b, self.body, self._stacks(count))
        for stack in stacks:
            for variable, offset in zip(self.problem.inputs, offsets):
                part, rank = _part(b, stack, offset, variable.shape), len(variable.shape)
                axes = [*range(rank, part.array_type.rank), *range(rank)]
                links = [(place, axis, ONE) for place, axis in enumerate(axes)]
                sizes = [b.dim(part, axis) for axis in axes]
                yield part if axes == sorted(axes) else b.view(ViewLayout(part, sizes, [ZERO] * len(axes), links))


class Rows(Mode):
    """The forward pass runs once, and each strip pops its own copy of the tape."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, problem.outputs)
        self.is_once = problem.has_effects()
        inputs, outputs = ([x.value for x in each] for each in (problem.inputs, problem.outputs))
        self.reversal = Reversal(problem.region, inputs, outputs, self.seeds, problem.is_final)
        self.primal = self.reversal.primal

    def _blocks(self, b: ArrayBuilder) -> Iterator[Value]:
        problem, backward = self.problem, self._with_seeds(self.reversal.backward)
        b.region.ops += problem.region.ops
        *offsets, count = _offsets(b, problem.outputs)
        copier = Copier(ArrayBuilder(body := Region()))
        for rows in filter(self.reversal.tape.rows.__contains__, free_values(backward)):
            copier.new[rows] = _copy_of_list(copier.builder, rows)
        copier.copy(backward)
        if not self.is_once and has_effects(aliases_in(body.ops)):  # each lane needs the shadows for itself
            body, copier = copied(problem.region.ops + backward)
        stacks = Stacks(
            count, copier.values(self.reversal.gradients), [x.shape for x in problem.inputs], problem.raising
        )
        arrays = self._loop(b, body.ops, stacks)
        for variable, offset in zip(problem.outputs, offsets):
            yield from (_part(b, stack, offset, variable.shape) for stack in arrays)


def _copy_of_list(b: ArrayBuilder, rows: Value) -> Value:
    copy = b.emit(ops.ListNew(), rows.type).result
    b.emit(ops.ListExtend(copy, rows, ZERO, ONE, b.emit(ops.ListLength(rows), I64).result))
    return copy
