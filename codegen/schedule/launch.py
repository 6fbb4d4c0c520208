"""Schedules a kernel, and builds the code that runs it: at once or in chunks, into its destination or into scratch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from jitfront.codegen.remarks import remark
from jitfront.codegen.schedule import loop_ir
from jitfront.codegen.schedule.accumulators import Accumulator, identity, keeps_order
from jitfront.codegen.schedule.addresses import AccessPattern, Linear
from jitfront.codegen.schedule.builder import ONE, ZERO, LoopBuilder, State
from jitfront.codegen.schedule.heuristics import ENOUGH_CHUNKS, MOST_LANES, choose_schedule
from jitfront.codegen.schedule.loop_ir import NULL_POINTER, POINTER
from jitfront.codegen.schedule.loops import KernelLoops
from jitfront.codegen.schedule.overlap import may_write_directly
from jitfront.codegen.schedule.parameters import Layout, LoopProgram, Parameters, Surroundings, dense_strides
from jitfront.codegen.schedule.plan import KernelPlan
from jitfront.codegen.schedule.steps import Action
from jitfront.codegen.schedule.strip_mining import Bounds
from jitfront.ir import ops
from jitfront.ir.analysis.cost import LONG_WORK
from jitfront.ir.builder import TRUE, as_value, known
from jitfront.ir.graph import Value
from jitfront.ir.structure import inputs_of
from jitfront.ir.target import SHARED_FROM, Target
from jitfront.ir.types import BOOL, I64, ArrayType, LogicalType, c_order

CHUNK_WORK = 1 << 15
_MOST_CHUNKS, _MOST_LONG_CHUNKS = 128, 1 << 20  # of a reduction, which keeps a result for each
_PREFIX = 16 * MOST_LANES
_PIECES = 4  # per thread; but a streamed reduction wants rows as long as they can be


def schedule_kernel(kernel: ops.Kernel, target: Target, surroundings: Surroundings | None = None) -> LoopProgram:
    """The program of a `reduce` gives its value. That of a `map` stores to its result, which must exist."""
    parameters = Parameters(surroundings or Surroundings())
    return parameters.finish(kernel.name, _build(kernel, target, parameters))


def _build(kernel: ops.Kernel, target: Target, parameters: Parameters) -> State:
    builder, result = parameters.builder, None
    if isinstance(kernel, ops.Reduce):
        result = builder.emit(loop_ir.StackBuffer(kernel.result.scalar_type.itemsize, 8), POINTER).result
        builder.store(result, identity(kernel))

    def launch() -> State:
        _hoist(kernel, target, parameters)
        return Launch(KernelPlan(kernel, parameters), target).run(result)

    builder.choose(builder.all(*(builder.less(0, parameters.scalar(size)) for size in kernel.sizes)), launch, list)
    return [] if result is None else [builder.load(result, kernel.result.scalar_type)]


def _hoist(kernel: ops.Kernel, target: Target, parameters: Parameters) -> None:
    """Compute what is the same for every element. Loading it before the launch also puts it out of reach of stores."""
    builder, hoisted = parameters.builder, parameters.hoisted
    hoisted.update({axis: ZERO for axis, size in zip(kernel.body.arguments, kernel.sizes) if size.high == 1})
    varying = {axis for axis in kernel.body.arguments if axis not in hoisted}
    for op in kernel.body.ops[:-1]:
        if not varying.isdisjoint(inputs_of(op)):
            varying.add(op.result)
        elif isinstance(op, ops.Reduce):
            (hoisted[op.result],) = _build(op, target, parameters)
        elif isinstance(op, ops.Load):
            address, _, strides = parameters.layout(op.array)
            for index, stride in zip(op.indices, strides):
                address = builder.offset(address, parameters.scalar(index), stride)
            hoisted[op.result] = builder.load(address, op.result.scalar_type)
        else:
            hoisted[op.result] = builder.copy(op, [parameters.scalar(x) for x in op.operands])


class Launch:
    """The loops are a subroutine. It takes a frame, the bounds of each axis that may be split, and the *outputs*.

    Those are where a `reduce` leaves its value, or the address and strides of a destination that may be scratch.
    """

    def __init__(self, plan: KernelPlan, target: Target) -> None:
        self.plan, self.builder, self.axes = plan, plan.builder, plan.axes[plan.kernel]
        self.may_be_long = plan.most_work >= LONG_WORK
        self.in_order = keeps_order(plan.kernel)  # then each chunk goes on from the result so far
        self.direct = may_write_directly(plan) if isinstance(plan.kernel, ops.Fill) else TRUE
        if isinstance(plan.kernel, ops.Fill) and self.may_be_long and plan.reduces:
            # Ctrl-C has to wait for a direct `fill`, so long reductions go into scratch.
            self.direct = self.builder.all(self.direct, self.builder.less(plan.work, LONG_WORK))
        self.destination = None
        if plan.destination is not None and self.direct != TRUE:
            self.destination = self._free_destination(plan.destination)
        self.schedule = choose_schedule(plan, target)
        self.grains = self.schedule[Action.PARALLELISE]
        self.uses_pool = bool(self.grains or self.schedule[Action.POLL])
        self.loops = self._define_loops()
        remark(plan.kernel, threads=bool(self.grains) and not self.in_order and target.parallel)

    def run(self, result: Value | None) -> State:
        if (destination := self.destination) is None:
            return self._run([] if result is None else [result])
        return self.builder.choose(
            self.direct, lambda: self._run(self._outputs(destination)), lambda: self._through_scratch(destination)
        )

    def _define_loops(self) -> Value:
        plan, frame, outputs = self.plan, Value(POINTER), list[Value]()
        most = {axis: plan.size[axis].high for axis in self.grains}
        chunk = {axis: (Value(I64).within(0, high), Value(I64).within(0, high)) for axis, high in most.items()}
        if plan.destination is None:
            outputs = [Value(POINTER)]
        elif self.destination is not None:
            outputs = self._outputs(Layout(plan.destination.data, [], list(plan.destination.address.terms.values())))
        builder = LoopBuilder(frame, *chain(*chunk.values()), *outputs, jammed=self.schedule.jammed)
        loops = KernelLoops(self.schedule, builder, chunk, frame)
        if isinstance(plan.kernel, ops.Reduce):
            loops.reduce_into(plan.kernel, *outputs)
        else:
            loops.store_all()
        may_inline, steps = plan.most_work < 2 * CHUNK_WORK, tuple(map(str, self.schedule.steps))
        return self.builder.emit(loop_ir.Subroutine(builder.region, "kernel", may_inline, steps), POINTER).result

    def _invoke(self, builder: LoopBuilder, frame: Value, chunk: Iterable[Bounds], outputs: Sequence[Value]) -> State:
        return builder.emit(loop_ir.Invoke(self.loops, [frame, *chain(*chunk), *outputs])).results

    # Overlap

    def _free_destination(self, access: AccessPattern) -> Layout:
        """Let each call say where the kernel stores, and give where it would have."""
        terms, offset, constant = access.address
        data = self.builder.offset(access.data, self.builder.add(offset, constant))
        strides = [terms.get(axis, ZERO) for axis in self.axes]
        free = {axis: Value(I64) for axis in self.axes}
        last = known(strides[-1]) if self.axes else None
        if last == access.element.itemsize:  # as it is in scratch
            free[self.axes[-1]] = strides[-1]
        along_rows = access.along_rows if last is None else set()
        self.plan.destination = access._replace(data=Value(POINTER), address=Linear(free), along_rows=along_rows)
        return Layout(data, [self.plan.size[axis] for axis in self.axes], strides)

    def _outputs(self, array: Layout) -> list[Value]:
        assert self.plan.destination is not None
        pairs = zip(self.plan.destination.address.terms.values(), array.strides)
        return [array.data, *(stride for free, stride in pairs if known(free) is None)]

    def _through_scratch(self, destination: Layout) -> State:
        builder, element, sizes = self.builder, self.plan.kernel.yielded.scalar_type, destination.sizes
        padded = list(sizes)
        if self.schedule[Action.NONTEMPORAL] and self.schedule.jammed is not None:  # so that the rows are aligned alike
            padded[-1] = builder.multiply(builder.divide_up(sizes[-1], MOST_LANES), MOST_LANES)
        strides = dense_strides(builder.multiply, ArrayType(element, c_order(len(sizes))), padded)

        def run_and_copy(data: Value) -> None:
            outputs = self._outputs(Layout(data, sizes, strides))
            if self.uses_pool:  # one way to launch is enough here, and less to compile
                self._in_chunks(outputs, atomic=False)
            else:
                self._run(outputs)
            shape = [*sizes, *destination.strides, *strides]
            for offset, size in element.spans if isinstance(element, LogicalType) else [(0, element.itemsize)]:
                target, source = builder.offset(destination.data, offset), builder.offset(data, offset)
                builder.emit(loop_ir.Copy(target, source, shape, size))

        return builder.with_scratch(builder.product([element.itemsize, *padded]), run_and_copy)

    # Threads

    def _run(self, outputs: Sequence[Value]) -> State:
        def whole() -> State:
            self.builder.emit(loop_ir.Spend(self.plan.work))
            return self._invoke(self.builder, NULL_POINTER, [(ZERO, self.plan.size[x]) for x in self.grains], outputs)

        small = self.builder.less(self.plan.work, SHARED_FROM) if self.uses_pool else TRUE
        atomic = isinstance(self.plan.kernel, ops.Fill)
        return self.builder.choose(
            small, whole, lambda: self._unless_decided(outputs, lambda: self._in_chunks(outputs, atomic))
        )

    def _unless_decided(self, outputs: Sequence[Value], run: Callable[[], State]) -> State:
        """`any` and `all` of a long row look at its start first, which often spares them every chunk."""
        builder, kernel = self.builder, self.plan.kernel
        is_one_row = len(self.axes) == len(self.grains) == 1 and not self.plan.reduces
        if not (isinstance(kernel, ops.Reduce) and kernel.result.type is BOOL and is_one_row):
            return run()
        self._invoke(builder, NULL_POINTER, [(ZERO, builder.minimum(self.plan.size[self.axes[0]], _PREFIX))], outputs)
        return builder.choose(builder.equal(builder.load(outputs[0], BOOL), identity(kernel)), run, list)

    def _cut(self) -> tuple[Value, Value, Value]:
        """Which axis is split, the length of a chunk, and their number.

        These follow from the sizes alone, so a sum is the same on any number of threads.
        """
        builder, work = self.builder, self.plan.work
        enough = builder.maximum(builder.divide_up(work, LONG_WORK // 4) if self.may_be_long else 0, ENOUGH_CHUNKS)
        best, chosen, size, grain = ZERO, ZERO, ONE, ONE
        for place, (axis, each) in enumerate(self.grains.items()):
            offered = builder.minimum(builder.divide_up(self.plan.size[axis], each), enough)
            better = builder.less(best, offered) if place else TRUE
            old, new = (best, chosen, size, grain), (offered, as_value(place), self.plan.size[axis], as_value(each))
            best, chosen, size, grain = (builder.select(better, a, b) for a, b in zip(new, old))
        wanted = builder.divide_up(work, CHUNK_WORK)
        if self.plan.destination is None:
            slabs = builder.divide_up(work, LONG_WORK // _MOST_CHUNKS) if self.may_be_long else 0
            wanted = builder.minimum(wanted, builder.minimum(builder.maximum(slabs, _MOST_CHUNKS), _MOST_LONG_CHUNKS))
        length = builder.multiply(builder.divide_up(builder.divide_up(size, grain), wanted), grain)
        return chosen, length, builder.divide_up(size, length)

    def _in_chunks(self, outputs: Sequence[Value], atomic: bool) -> State:
        builder, kernel, (chosen, length, count) = self.builder, self.plan.kernel, self._cut()
        task = LoopBuilder(frame := Value(POINTER), first := Value(I64), end := Value(I64))
        pieces = 0 if self.in_order else 1 if self.schedule[Action.STREAM] else _PIECES
        parallel = loop_ir.Parallel(count, self.plan.work, task.region, pieces, atomic)

        def run_chunks(first: Value, end: Value, outputs: Sequence[Value]) -> State:
            start, stop, chunk = task.multiply(first, length), task.multiply(end, length), []
            for place, axis in enumerate(self.grains):
                split, size = task.equal(chosen, place), self.plan.size[axis]
                chunk.append((task.select(split, start, 0), task.select(split, task.minimum(stop, size), size)))
            return self._invoke(task, frame, chunk, outputs)

        if not isinstance(kernel, ops.Reduce) or self.in_order:
            run_chunks(first, end, outputs)
            return builder.emit(parallel).results
        itemsize = kernel.result.scalar_type.itemsize

        def run_and_merge(results: Value) -> None:
            def run_one(index: Value, _: State) -> State:
                return run_chunks(index, task.add(index, 1), [task.offset(results, index, itemsize)])

            task.loop(first, end, 1, [], run_one, may_be_empty=True)
            builder.emit(parallel)
            builder.emit(loop_ir.Invoke(builder.emit(_merge(kernel), POINTER).result, [*outputs, results, count]))

        most_chunks = count if self.may_be_long else _MOST_CHUNKS
        return builder.with_scratch(builder.multiply(most_chunks, itemsize), run_and_merge)


def _merge(reduce: ops.Reduce) -> loop_ir.Subroutine:
    """Reduces the chunks' results in order."""
    builder = LoopBuilder(result := Value(POINTER), results := Value(POINTER), count := Value(I64))
    total, type = Accumulator(builder, reduce, _MOST_CHUNKS), reduce.result.scalar_type

    def add(index: Value, state: State) -> State:
        term = builder.load(builder.offset(results, index, type.itemsize), type)
        return total.add(state, total.term(term))

    builder.store(result, total.finish(builder.loop(ZERO, count, 1, total.start(1), add)))
    return loop_ir.Subroutine(builder.region, "merge")
