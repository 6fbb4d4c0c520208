"""Builds the backward pass of a region: its statements last to first, along the path that the forward pass took."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfront.diagnostics.reasons import Reason
from jitfront.ir.arrays import ArrayBuilder
from jitfront.ir.autodiff.activity import Activity, NoDerivative
from jitfront.ir.autodiff.adjoints import Adjoints, gradient_type
from jitfront.ir.autodiff.branches import merge_equal_arms
from jitfront.ir.autodiff.kernels import KernelReverser
from jitfront.ir.autodiff.matrices import MATRIX_RULES, Matrix
from jitfront.ir.autodiff.names import Names
from jitfront.ir.autodiff.rules import LastBuilder, operand_gradient
from jitfront.ir.autodiff.shadow_memory import ShadowMemory
from jitfront.ir.autodiff.squares import cancel_roots
from jitfront.ir.autodiff.surrogates import differentiated_places
from jitfront.ir.autodiff.tape import Stretch, Tape
from jitfront.ir.builder import constant, placeholder
from jitfront.ir.graph import Constant, Op, Region, Value
from jitfront.ir.ops import KERNELS
from jitfront.ir.structure import LOOPS, SCALAR_OPS, body, carried, initial, statements
from jitfront.ir.types import ArrayType


class Reversal:
    """Extends `forward`, a region with no terminator, by what `backward` needs from it.

    `backward` may run anywhere after it. It turns a seed for each output into the `gradients` of the inputs.
    It `is_last` unless it will be differentiated too.
    """

    def __init__(
        self, forward: Region, inputs: Sequence[Value], outputs: Sequence[Value], seeds: Sequence[Value], is_last: bool
    ):
        merge_equal_arms(forward)
        if not is_last:
            cancel_roots(forward, Names(forward, inputs, outputs))
        self.names = Names(forward, inputs, outputs)
        # The seed of a lone scalar is finite: `Backward` sees to that.
        is_loss = len(outputs) == 1 and not isinstance(outputs[0].type, ArrayType)
        self.activity = Activity(self.names, inputs, outputs, () if is_loss else outputs)
        self.backward = Region()
        self.b = (LastBuilder if is_last else ArrayBuilder)(self.backward)
        self._relevant = self._relevant_statements()
        self._twins = ShadowMemory(forward, self.activity)
        self.tape = Tape(forward, self._twins)
        self._shadows = Adjoints(self.b, self.tape, self._twins)
        self._arriving: dict[Region, list[Value | None]] = {}  # the gradients of what a jump to each label carries
        for output, seed in zip(outputs, seeds):
            if output in self.activity:
                self._shadows.add(output, seed)
        self._stretch(self.tape.first[forward])
        self.gradients = [self._release(x) or self._shadows.zeros(x) for x in inputs]
        for name in self.names.outside:
            if name not in self.names.inputs:
                self._release(name)
        self.tape.finish()

    def _relevant_statements(self) -> set[Op]:
        found: set[Op] = {op for op, name in self.names.writes if name in self.activity}
        for op in reversed(self.names.moments):
            values = carried(self.names.owners[op.target]) if op.target else [*op.results]
            if op.name in LOOPS:
                values += carried(op)
            elif op.name in ("list_append", "list_set"):
                values += op.operands[:1]
            holds = op.region is not None and any(inner in found for inner in op.region.ops)
            if holds or any(value in self.activity for value in values):
                found.add(op)
        return found

    def _release(self, name: Value) -> Value | None:
        """The complete gradient of a name or scalar. A twin is left zero, so that the pass can run again."""
        if name not in self._twins.of:
            return self._shadows.pop(name)
        taken = self._shadows.take(name)
        assert taken is not None and taken[1] is not None
        self._shadows.clear(taken[1])
        return taken[0]

    def _is_local(self, value: Value) -> bool:
        """Whether its gradient goes back through jumps, rather than lying in a twin."""
        return not isinstance(value, Constant) and value in self.activity and self.names.of(value) not in self._twins.of

    def _hand_back(self, values: Sequence[Value], gradients: Sequence[Value | None]) -> None:
        for value, gradient in zip(values, gradients):
            if gradient is not None and self._is_local(value):
                self._shadows.add(value, gradient, owned=True)

    # Control flow

    def _matters(self, stretch: Stretch | None) -> bool:
        while stretch is not None:
            if stretch.end in self._relevant or not self._relevant.isdisjoint(stretch.ops):
                return True
            stretch = stretch.rest
        return False

    def _stretch(self, stretch: Stretch) -> None:
        self.tape.enter(stretch, self.b)
        end, rest = stretch.end, stretch.rest
        if end is not None and rest is not None and end.name == "if":
            if end in self._relevant or self._matters(rest):
                taken = self.tape.first[body(end)]
                condition = self.tape.value(end.operands[0])
                self._either(condition, lambda: self._stretch(taken), lambda: self._stretch(rest))
        elif end is not None:
            if rest is not None and (self._matters(rest) or any(map(self._is_local, end.results))):
                self._after_completion(end, rest)
            self._statement(end)
        for op in reversed(stretch.ops):
            self._statement(op)

    def _after_completion(self, construct: Op, rest: Stretch) -> None:
        def completed() -> None:
            self._stretch(rest)
            for result in filter(self._is_local, construct.results if construct.name == "for" else ()):
                self._shadows.require(result)

        first = [*rest.ops, rest.end][0]
        assert first is not None
        condition = self.b.apply("greater", self.tape.passes(construct, first, self.b), 0)
        self._either(condition, completed, lambda: None, construct.results)

    def _either(
        self, condition: Value, yes: Callable[[], None], no: Callable[[], None], undefined: Sequence[Value] = ()
    ) -> None:
        """Merge the gradients of two paths. On the second, the `undefined` values do not exist."""
        b, shadows = self.b, self._shadows
        shadows.settle()
        before = shadows.held
        with b.inside(Region()) as label:
            with b.when(condition) as side:
                shadows.held = dict(before)
                yes()
                shadows.settle()
            first, shadows.held = shadows.held, before
            no()
            shadows.settle()
        second = shadows.held
        merged = [name for name in first | second if first.get(name) is not second.get(name)]
        for region, held in ((side, first), (label, second)):
            with b.inside(region):
                values = [
                    held.get(x) or (placeholder(gradient_type(x.type)) if x in undefined else shadows.zeros(x))
                    for x in merged
                ]
                b.emit("break", values, target=label)
        results = b.emit("block", (), [gradient_type(x.type) for x in merged], label).results
        for name, result in zip(merged, results):
            if name in undefined:
                shadows.held[name] = result
            else:
                shadows.hold(name, result)

    def _loop(self, op: Op) -> None:
        b, shadows, region = self.b, self._shadows, body(op)
        shadows.settle()
        places = [place for place, slot in enumerate(carried(op)) if self._is_local(slot)]
        slots = [carried(op)[place] for place in places]
        if op.name == "for":
            starts = [self._release(op.results[place]) or shadows.zeros(op.results[place]) for place in places]
        else:
            starts = [placeholder(gradient_type(slot.type)) for slot in slots]  # the last turn jumps out
        touched = self._touched_from_outside(region)
        scalars = [x for x in touched if not isinstance(x.type, ArrayType)]
        for name in touched:
            shadows.require(name)
        starts += [shadows.held[x] for x in scalars]
        runs_whole = op.name == "for" and not self.names.escapes[op]
        count = self.tape.value(op.operands[0]) if runs_whole else self.tape.passes(op, region.ops[0], b)
        outer, fixed = shadows.held, shadows.fixed
        shadows.held, shadows.fixed = dict(outer), fixed.union(touched)
        with b.inside(Region()) as turn:
            index = b.subtract(b.subtract(count, 1), b.index_below(count))
            if op.name == "for":
                self.tape.provide(region.arguments[0], index)
            turn.arguments += (incoming := [Value(x.type) for x in starts])
            self._arriving[region] = [dict(zip(places, incoming)).get(k) for k in range(len(carried(op)))]
            shadows.held.update(zip(scalars, incoming[len(slots) :]))
            self._stretch(self.tape.first[region])
            shadows.settle()
            b.emit("continue", [shadows.require(x) for x in (*slots, *scalars)], target=turn)
        results = b.emit("for", [count, *starts], [x.type for x in starts], turn).results
        shadows.held, shadows.fixed = outer | dict(zip(scalars, results[len(slots) :])), fixed
        self._hand_back([initial(op)[place] for place in places], results)

    def _touched_from_outside(self, region: Region) -> list[Value]:
        inside = set(region.arguments)
        for op in region.walk():
            inside.update(op.results, op.region.arguments if op.region else ())
        users = (
            inner
            for op in statements(region)
            if op in self._relevant
            for inner in (op, *(body(op).walk() if op.name in KERNELS else ()))
        )
        used = dict.fromkeys(self.names.of(x) for op in users for x in op.operands if self._is_local(x))
        return [name for name in used if name not in inside]

    # Statements

    def _statement(self, op: Op) -> None:
        if op not in self._relevant or any(x in self.names.inputs for x in op.results):
            return
        b, shadows = self.b, self._shadows
        b.location = op.location
        if op.target is not None:
            self._hand_back(op.operands, self._arriving[op.target])
        elif op.name in LOOPS:
            self._loop(op)
        elif op.name == "block":
            self._arriving[body(op)] = [shadows.pop(result) for result in op.results]
            self._stretch(self.tape.first[body(op)])
        elif op.name.startswith("list_"):
            self._list(op)
        elif op.name in ("store", "fill", "gufunc"):
            self._write(op)
        elif op.name not in (*SCALAR_OPS, "load", "map", "reduce", "alloc", "reshape", "sized", "view", "part"):
            raise NoDerivative(Reason.NO_DERIVATIVE(f"the operation {op.name!r}"), op)
        elif self.names.of(op.result) is op.result and not self._is_alias(op):
            if (gradient := self._release(op.result)) is not None:
                self._definition(op, gradient)

    def _is_alias(self, op: Op) -> bool:
        """Whether its result's twin is a view of its operand's."""
        twin = self._twins.of.get(op.result)
        source = op.name == "sized" or (op.name == "reshape" and op.operands[0].array_type.c_contiguous)
        return twin is not None and source

    def _definition(self, op: Op, gradient: Value) -> None:
        b, shadows, tape = self.b, self._shadows, self.tape
        if op.name in KERNELS:
            KernelReverser(op, shadows).reverse(gradient)
        elif op.name == "load":
            indices = [tape.value(index) for index in op.operands[1:]]
            shadows.add_at(shadows.require(self.names.of(op.operands[0])), indices, gradient)
        elif op.name == "reshape":
            shadows.add(op.operands[0], b.reshape(gradient, tape.shape(op.operands[0])))
        elif op.name == "sized":
            shadows.add(op.operands[0], gradient, owned=True)
        elif op.name != "alloc":
            is_steep = self.activity.is_steep(op.result)
            for place in differentiated_places(op):
                operand = op.operands[place]
                if operand in self.activity and (
                    part := operand_gradient(b, op, place, gradient, is_steep, tape.value)
                ):
                    shadows.add(operand, part)

    def _write(self, op: Op) -> None:
        shadows, target = self._shadows, op.operands[0]
        if op.name == "store":
            if (shadow := shadows.get(self.names.of(target))) is not None:
                self._move_out(shadow, [self.tape.value(index) for index in op.operands[2:]], op.operands[1])
        elif op.name == "fill":
            if taken := shadows.take(target):
                KernelReverser(op, shadows).reverse(*taken)
        elif taken := shadows.take(target, copy=False):
            self._gufunc(op, *taken)

    def _move_out(self, shadow: Value, indices: Sequence[Value], stored: Value) -> None:
        if stored in self.activity:
            self._shadows.add(stored, self.b.load(shadow, indices))
        self.b.store(shadow, constant(0, stored.scalar_type), indices)

    def _gufunc(self, op: Op, gradient: Value, stale: Value | None) -> None:
        name, (output, *inputs) = op.attributes["name"], op.operands
        active = [place for place, x in enumerate(inputs) if x in self.activity]
        if active and (name not in MATRIX_RULES or inputs[0].array_type.element.kind == "c"):
            raise NoDerivative(
                Reason.NO_DERIVATIVE(f"{name.partition(':')[2]} of {inputs[0].array_type.element.dtype}"), op
            )

        def saved(array: Value) -> Matrix:
            tape = self.tape
            return Matrix(self.b, lambda: self.b.sized(tape.contents(array, op, array is output), tape.shape(array)))

        arrays = Matrix(self.b, lambda: gradient), *map(saved, (*inputs, output))
        parts = MATRIX_RULES[name](*arrays) if active else ()
        found = [(inputs[place], parts[place].value) for place in active]
        if stale is not None:
            self._shadows.clear(stale)
        for array, part in found:
            self._shadows.add(array, part, owned=not part.made_by("view"))

    def _list(self, op: Op) -> None:
        for number, twin in self._twins.cells.get(op, ()):
            if op.name != "list_get":
                self._move_out(self.tape.value(twin), [], number)
            elif (gradient := self._release(number)) is not None:
                self._shadows.add_at(self.tape.value(twin), [], gradient)
