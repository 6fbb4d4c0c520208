"""Builds the backward pass of a region: its statements last to first, along the path that the forward pass took."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfront.diagnostics.reasons import Reason
from jitfront.ir import ops
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.activity import Activity, NoDerivative
from jitfront.ir.autodiff.adjoints import Adjoints, adjoint_type
from jitfront.ir.autodiff.checkpoints import add_checkpoints
from jitfront.ir.autodiff.clusters import couple_clusters
from jitfront.ir.autodiff.containers import ContainerOp, Get, container_of, items_of
from jitfront.ir.autodiff.custom import Custom
from jitfront.ir.autodiff.equal_arms import merge_equal_arms
from jitfront.ir.autodiff.kernels import KernelReverser
from jitfront.ir.autodiff.leaks import guard_leaks
from jitfront.ir.autodiff.matrices import GufuncDerivative
from jitfront.ir.autodiff.primal import Primal, free_values
from jitfront.ir.autodiff.rules import FinalBuilder, operand_cotangent
from jitfront.ir.autodiff.shadow_memory import ShadowMemory
from jitfront.ir.autodiff.squares import cancel_roots
from jitfront.ir.autodiff.stops import share_memory
from jitfront.ir.autodiff.surrogates import differentiated_operands
from jitfront.ir.autodiff.tape import Segment, Tape
from jitfront.ir.builder import constant, placeholder
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.structure import statements
from jitfront.ir.types import ArrayType


class Reversal:
    """Extends `forward`, a region with no terminator, by what `backward` needs from it.

    `backward` may run anywhere after it. It turns a cotangent for each output, its *seed*, into the `gradients` of the
    inputs. It `is_final` unless it will be differentiated too. If it `may_recompute`, long loops get checkpoints.
    """

    def __init__(
        self,
        forward: Region,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        seeds: Sequence[Value],
        is_final: bool,
        may_recompute: bool = True,
    ):
        merge_equal_arms(forward)
        share_memory(forward, inputs, outputs)
        guard_leaks(forward, inputs, outputs)
        if not is_final:
            cancel_roots(forward, Primal(forward, inputs, outputs))
        couple_clusters(forward, inputs, outputs)
        self.primal = Primal(forward, inputs, outputs)
        # The seed of a lone scalar is finite: `Backward` sees to that.
        is_loss = len(outputs) == 1 and not isinstance(outputs[0].type, ArrayType)
        self.activity = Activity(self.primal, inputs, outputs, () if is_loss else outputs)
        self.backward = Region()
        self.b = (FinalBuilder if is_final else ArrayBuilder)(self.backward)
        self._relevant = self._relevant_statements()
        self._shadows = ShadowMemory(forward, self.activity)
        self.tape = Tape(forward, self._shadows)
        self._adjoints = Adjoints(self.b, self.tape, self._shadows)
        self._arriving: dict[Region, list[Value | None]] = {}  # the cotangents of what a jump to each target carries
        for output, seed in zip(outputs, seeds):
            if output in self.activity:
                self._adjoints.add(output, seed)
        self._segment(self.tape.first[forward])
        self.gradients = [self._adjoints.release(x) or self._adjoints.zeros(x) for x in inputs]
        for variable in self.primal.outside:
            if variable not in self.primal.inputs:
                self._adjoints.release(variable)
        self.tape.finish()
        if may_recompute:
            add_checkpoints(self.tape, self.backward, outputs, is_final)

    def _relevant_statements(self) -> set[Op]:
        """Those that define or write something active, and those that hold one."""
        found: set[Op] = {op for op, variable in self.primal.writes if variable in self.activity}
        for op in reversed(self.primal.statements):
            values = self.primal.control.owners[op.target].carried if isinstance(op, ops.Jump) else [*op.results]
            if isinstance(op, ops.AnyLoop):
                values += op.carried
            elif isinstance(op, ContainerOp) and items_of(op) and not isinstance(op, Get):
                values.append(container_of(op))
            if any(x in self.activity for x in values) or (op.region and not found.isdisjoint(op.region.ops)):
                found.add(op)
        return found

    def _is_local(self, value: Value) -> bool:
        """Whether its adjoint goes back through jumps, rather than lying in shadow memory."""
        return not isinstance(value, Constant) and value in self.activity and not self.primal.is_shadowed(value)

    def _hand_back(self, values: Sequence[Value], cotangents: Sequence[Value | None]) -> None:
        for value, cotangent in zip(values, cotangents):
            if cotangent is not None and self._is_local(value):
                self._adjoints.add(value, cotangent, owned=True)

    # Control flow

    def _matters(self, segment: Segment | None) -> bool:
        while segment is not None and self._relevant.isdisjoint([segment.end, *segment.statements]):
            segment = segment.rest
        return segment is not None

    def _segment(self, segment: Segment) -> None:
        self.tape.enter(segment, self.b)
        end, rest = segment.end, segment.rest
        if isinstance(end, ops.If) and rest is not None:
            if end in self._relevant or self._matters(rest):
                taken, condition = self.tape.first[end.body], self.tape.value(end.condition)
                self._either(condition, lambda: self._segment(taken), lambda: self._segment(rest))
        elif end is not None:
            if rest is not None and (self._matters(rest) or self._results_with_adjoints(end)):
                self._if_completed(end, rest)
            self._statement(end)
        for op in reversed(segment.statements):
            self._statement(op)

    def _results_with_adjoints(self, construct: Op) -> list[Value]:
        """The reverse of a `for` starts from one for each carried value, even if nothing uses the last."""
        phis = construct.carried if isinstance(construct, ops.For) else construct.results
        return [result for phi, result in zip(phis, construct.results) if self._is_local(phi)]

    def _if_completed(self, construct: Op, rest: Segment) -> None:
        """Reverse what follows a block or loop, if the forward pass did not jump past that."""

        def completed() -> None:
            self._segment(rest)
            for result in self._results_with_adjoints(construct) if isinstance(construct, ops.For) else ():
                self._adjoints.require(result)

        first = rest.statements[0] if rest.statements else rest.end
        assert first is not None
        condition = self.b.greater(self.tape.passes(construct, first, self.b), 0)
        self._either(condition, completed, lambda: None, construct.results)

    def _either(
        self, condition: Value, yes: Callable[[], None], no: Callable[[], None], undefined: Sequence[Value] = ()
    ) -> None:
        """Merge the adjoints of two paths. On the second, the `undefined` values do not exist."""
        b, adjoints = self.b, self._adjoints
        adjoints.flush()
        before = adjoints.held
        with b.inside(Region()) as label:
            with b.when(condition) as side:
                adjoints.held = dict(before)
                yes()
                adjoints.flush()
            first, adjoints.held = adjoints.held, before
            no()
            adjoints.flush()
        second = adjoints.held
        merged = [x for x in first | second if first.get(x) is not second.get(x)]
        for region, held in ((side, first), (label, second)):
            with b.inside(region):
                values = [
                    held.get(x) or (placeholder(adjoint_type(x.type)) if x in undefined else adjoints.zeros(x))
                    for x in merged
                ]
                b.emit(ops.Break(values, label))
        for variable, result in zip(merged, b.emit(ops.Block(label), *(adjoint_type(x.type) for x in merged)).results):
            if variable in undefined:
                adjoints.held[variable] = result
            else:
                adjoints.hold(variable, result)

    def _loop(self, op: ops.AnyLoop) -> None:
        b, adjoints = self.b, self._adjoints
        adjoints.flush()
        slots = [slot for slot, phi in enumerate(op.carried) if self._is_local(phi)]
        phis = [op.carried[slot] for slot in slots]
        if isinstance(op, ops.For):
            starts = [adjoints.release(op.results[slot]) or adjoints.zeros(op.results[slot]) for slot in slots]
        else:
            starts = [placeholder(adjoint_type(phi.type)) for phi in phis]  # the last iteration jumps out
        outer = self._outer_variables(op)
        scalars = [x for x in outer if not isinstance(x.type, ArrayType)]
        for variable in outer:
            adjoints.require(variable)
        starts += [adjoints.held[x] for x in scalars]
        if isinstance(op, ops.For) and not self.primal.control.ways_out[op]:
            count = self.tape.value(op.count)
        else:
            count = self.tape.passes(op, op.body.ops[0], b)

        def iteration(done: Value, *incoming: Value) -> list[Value]:
            index = b.subtract(b.subtract(count, 1), done)
            if isinstance(op, ops.For):
                self.tape.provide(op.index, index)
            self._arriving[op.body] = [dict(zip(slots, incoming)).get(slot) for slot in range(len(op.carried))]
            adjoints.held.update(zip(scalars, incoming[len(phis) :]))
            self._segment(self.tape.first[op.body])
            adjoints.flush()
            return [adjoints.require(x) for x in (*phis, *scalars)]

        held, fixed = adjoints.held, adjoints.fixed
        adjoints.held, adjoints.fixed = dict(held), fixed.union(outer)
        results = b.repeat(count, starts, iteration)
        self.tape.loops[op] = b.region.ops[-1]
        adjoints.held, adjoints.fixed = held | dict(zip(scalars, results[len(phis) :])), fixed
        self._hand_back([op.initial[slot] for slot in slots], results)

    def _outer_variables(self, loop: ops.AnyLoop) -> list[Value]:
        """Those from before the loop whose adjoints it changes."""
        control, users = self.primal.control, (op for op in statements(loop.body) if op in self._relevant)
        used = (x for op in users for x in (free_values([op]) if isinstance(op, ops.Kernel) else op.operands))
        variables = dict.fromkeys(map(self.primal.variable, filter(self._is_local, used)))
        return [x for x in variables if control.defined_at(x) < control.position[loop]]

    # Statements

    def _statement(self, op: Op) -> None:
        if op not in self._relevant or not self.primal.inputs.isdisjoint(op.results):
            return
        adjoints, self.b.location = self._adjoints, op.location
        match op:
            case ops.Jump():
                self._hand_back(op.values, self._arriving[op.target])
            case ops.AnyLoop():
                self._loop(op)
            case ops.Block():
                self._arriving[op.body] = [adjoints.pop(result) for result in op.results]
                self._segment(self.tape.first[op.body])
            case _ if isinstance(op, ContainerOp):
                self._items(op)
            case ops.Store():
                if (adjoint := adjoints.get(self.primal.variable(op.array))) is not None:
                    self._move_out(adjoint, [self.tape.value(index) for index in op.indices], op.value)
            case ops.Fill():
                if taken := adjoints.take(op.array):
                    KernelReverser(op, adjoints).reverse(*taken)
            case ops.Gufunc():
                if taken := adjoints.take(op.array, copy=False):
                    self._gufunc(op, *taken)
            case Custom():
                self._custom(op)
            case ops.ScalarOp() | ops.Load() | ops.Kernel() | ops.Alloc() | ops.Reshape() | ops.Alias():
                has_own_adjoint = self.primal.variable(op.result) is op.result and not self._shadows.is_view(op)
                if has_own_adjoint and (cotangent := adjoints.release(op.result)) is not None:
                    self._definition(op, cotangent)
            case _:
                raise NoDerivative(Reason.NO_DERIVATIVE(f"the operation {op.name!r}"), op)

    def _definition(self, op: Op, cotangent: Value) -> None:
        b, adjoints, tape = self.b, self._adjoints, self.tape
        match op:
            case ops.Kernel():
                KernelReverser(op, adjoints).reverse(cotangent)
            case ops.Load():
                indices = [tape.value(index) for index in op.indices]
                adjoints.add_at(adjoints.require(self.primal.variable(op.array)), indices, cotangent)
            case ops.Reshape():
                adjoints.add(op.array, b.reshape(cotangent, tape.shape(op.array)), owned=True)
            case ops.Sized():
                adjoints.add(op.base, cotangent, owned=True)
            case ops.Part():
                zero, turn = constant(0, op.result.array_type.element), -1 if op.imaginary else 1
                adjoints.scatter_add(
                    adjoints.index_map(op.base), lambda at: b.complex(*(b.load(cotangent, at), zero)[::turn])
                )
            case ops.ScalarOp():
                is_steep = self.activity.is_steep(op.result)
                for place, x in differentiated_operands(op).items():
                    if x not in self.activity:
                        continue
                    if part := operand_cotangent(b, op, place, cotangent, is_steep, tape.value):
                        adjoints.add(x, part)

    def _move_out(self, adjoint: Value, indices: Sequence[Value], stored: Value) -> None:
        """Reverse a store: the element's adjoint goes to the value, and what the element held before had no effect."""
        if stored in self.activity:
            self._adjoints.add(stored, self.b.load(adjoint, indices))
        self.b.store(adjoint, constant(0, stored.scalar_type), indices)

    def _gufunc(self, op: ops.Gufunc, cotangent: Value, stale: Value | None) -> None:
        b, tape, active = self.b, self.tape, [place for place, x in enumerate(op.inputs) if x in self.activity]

        def saved(array: Value) -> Value:
            return b.sized(tape.contents(array, op), tape.shape(array))

        parts = GufuncDerivative(b, op, tape.shape, saved).cotangents(cotangent, active) if active else []
        if stale is not None:
            b.clear(stale)
        for place, part in zip(active, parts):
            self._adjoints.add(op.inputs[place], part, owned=True)

    def _custom(self, op: Custom) -> None:
        adjoints, found = self._adjoints, [self._adjoints.release(x) for x in op.outputs]
        if any(found):
            cotangents = [cotangent or adjoints.zeros(x) for x, cotangent in zip(op.outputs, found)]
            gradients = op.run(self.b, "backward", cotangents, lambda x: self.tape.contents(x, op))
            for x, gradient in zip(op.inputs, gradients):
                if x in self.activity:
                    adjoints.add(x, gradient, owned=True)

    def _items(self, op: Op) -> None:
        b, adjoints = self.b, self._adjoints
        for item, cell in self._shadows.cells.get(op, ()):
            if isinstance(op, Get):
                if (cotangent := adjoints.pop(item)) is not None:
                    adjoints.add_at(self.tape.value(cell), [], cotangent)
            elif not isinstance(item.type, ArrayType):
                self._move_out(self.tape.value(cell), [], item)
            elif item in self.activity:
                taken = b.copy_of(shadow := b.sized(self.tape.value(cell), self.tape.shape(item)))
                b.clear(shadow)
                adjoints.add(item, taken, owned=True)
